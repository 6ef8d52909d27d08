//! Mounting and growing the root file system.

use std::env::set_current_dir;
use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, chroot};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bellows_protocol::agent::{
    Attribute, ROOT_DISK_NAME, RootResizePolicy, SetAttributes, TOOLS_DIRECTORY, TOOLS_DISK_SERIAL,
};
use nix::mount::MsFlags;
use nix::sys::statvfs::fstatvfs;
use nix::unistd::syncfs;
use qapi::Empty;

use crate::mounts::{self, mount_file_system};
use crate::tools_disk::get_tools_path;
use crate::{disk_writes, disks};

const SUPERBLOCK_OFFSET: u64 = 1024;

nix::ioctl_write_ptr!(resize_ext4, b'f', 16, u64);

/// Switches from the initramfs to the root disk, and mounts the tools disk in it. Returns the disk's root directory.
pub fn switch_root() -> Result<File> {
    let mount_point = Path::new("/disk");
    // Blocks that were never written read as zeros, so zeroing inode tables would only fill the node's disk.
    mount_file_system(disks::find_device(ROOT_DISK_NAME)?, mount_point, "ext4", MsFlags::empty(), "noinit_itable")
        .context("the root disk is not an ext4 file system without a partition table, or it is corrupt")?;
    // Opened now, because a tmpfs is mounted over a root directory that is read-only and lacks a mount point.
    let root_directory = File::open(mount_point)?;
    mount_file_system(
        disks::find_device(TOOLS_DISK_SERIAL)?,
        mounts::join_root(mount_point, TOOLS_DIRECTORY),
        "ext4",
        MsFlags::MS_RDONLY,
        "",
    )?;
    mounts::mount_agent_file_systems(mount_point)?;
    let run_directory = mounts::join_root(mount_point, get_tools_path("run"));
    mount_file_system("tmpfs", &run_directory, "tmpfs", MsFlags::MS_NOSUID | MsFlags::MS_NODEV, "mode=0700")?;
    // The tools disk has links to this copy.
    std::fs::copy("/init", run_directory.join("bellows-guest"))?;
    set_current_dir(mount_point)?;
    mount_file_system(".", "/", "", MsFlags::MS_MOVE, "")?;
    chroot(".")?;
    Ok(root_directory)
}

/// Grows the file system to fill its disk.
pub fn grow_file_system(root_directory: &File, resize_policy: RootResizePolicy) -> Result<()> {
    match resize_file_system_to_disk(root_directory) {
        Err(error)
            if resize_policy == RootResizePolicy::IfPossible
                || error.downcast_ref().is_some_and(disk_writes::is_unwritable) =>
        {
            eprintln!("{error:#}");
            Ok(())
        }
        result => result,
    }
}

fn resize_file_system_to_disk(root_directory: &File) -> Result<()> {
    let device_path = disks::find_device(ROOT_DISK_NAME)?;
    let block_count = disks::get_size_bytes(&device_path)? / fstatvfs(root_directory)?.block_size();
    // Some file systems reject the ioctl even if the size would not change.
    if block_count <= read_block_count(&File::open(device_path)?)? {
        return Ok(());
    }
    // SAFETY: the ioctl only reads the block count behind the pointer.
    let resize_file_system = || Ok(unsafe { resize_ext4(root_directory.as_raw_fd(), &block_count) }.map(drop)?);
    disk_writes::retry_with_reserved_blocks(Path::new("/"), resize_file_system)
        .with_context(|| format!("cannot grow the root file system to {block_count} blocks"))?;
    Ok(())
}

/// Reads the superblock, because `statvfs` excludes ext4's metadata blocks.
fn read_block_count(disk_file: &File) -> Result<u64> {
    let mut count_bytes = [0; 8];
    disk_file.read_exact_at(&mut count_bytes[..4], SUPERBLOCK_OFFSET + 0x4)?;
    disk_file.read_exact_at(&mut count_bytes[4..], SUPERBLOCK_OFFSET + 0x150)?;
    Ok(u64::from_le_bytes(count_bytes))
}

/// Sets extended attributes, at the first boot of a disk that the runner has just built.
pub fn set_extended_attributes(root_directory: &File, SetAttributes { attributes }: SetAttributes) -> Result<Empty> {
    for Attribute { path, name, value } in &attributes {
        let (path, name) = (Path::new(OsStr::from_bytes(&path.0)), OsStr::from_bytes(&name.0));
        disk_writes::retry_with_reserved_blocks(Path::new("/"), || xattr::set(path, name, &value.0)).map_err(
            |error| {
                let is_disk_full = error.kind() == ErrorKind::StorageFull;
                let hint = if is_disk_full { "; increase spec.guest.rootDisk.size" } else { "" };
                anyhow!("cannot set the attribute {} of {}: {error}{hint}", name.display(), path.display())
            },
        )?;
    }
    // The runner does not send the attributes again after a guest reset.
    syncfs(root_directory)?;
    Ok(Empty {})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn block_count_is_read_from_the_superblock() {
        let disk_file = tempfile::tempfile().unwrap();
        disk_file.write_all_at(&[0xff; 4096], 0).unwrap();
        // The offsets of `s_blocks_count_lo` and `s_blocks_count_hi`.
        disk_file.write_all_at(&4000_u32.to_le_bytes(), 1028).unwrap();
        disk_file.write_all_at(&2_u32.to_le_bytes(), 1360).unwrap();
        assert_eq!(read_block_count(&disk_file).unwrap(), (2 << 32) + 4000);
    }
}
