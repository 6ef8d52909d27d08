//! The files and devices of provisioned volumes. Every operation is idempotent.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::cluster::loop_devices;
use crate::process::RunCommand;

const VOLUME_DIRECTORY: &str = "/shared/provisioned-volumes";
/// The minimum that `mkfs.xfs` accepts.
const MIN_XFS_SIZE_MIB: u64 = 300;

#[derive(Debug, PartialEq)]
pub struct Volume {
    /// The name of the PersistentVolume.
    pub name: String,
    pub is_block: bool,
    pub size_mib: u64,
}

impl Volume {
    /// Returns the path of the volume's directory, or of a symlink to its loop device.
    pub fn get_local_path(&self) -> PathBuf {
        self.get_path("volume")
    }

    fn get_path(&self, file_name: &str) -> PathBuf {
        Path::new(VOLUME_DIRECTORY).join(&self.name).join(file_name)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    /// A loop device on a sparse file. Container nodes share a kernel, so their mounts of it share one superblock. The
    /// file system is XFS, because growing a mounted ext4 requires `CAP_SYS_RESOURCE`, which some sandboxes drop.
    LoopDevice,
    /// A directory, which VM nodes reach over NFS. Its size is not enforced.
    Directory,
}

impl Backend {
    pub fn get_min_size_mib(self, is_block: bool) -> u64 {
        if self == Self::LoopDevice && !is_block { MIN_XFS_SIZE_MIB } else { 1 }
    }

    pub fn create_volume(self, volume: &Volume) -> Result<()> {
        let local_path = volume.get_local_path();
        if self == Self::Directory {
            fs::create_dir_all(&local_path)?;
            return Ok(fs::set_permissions(local_path, Permissions::from_mode(0o777))?);
        }
        // The symlink is created last, so it marks a complete volume.
        if local_path.is_symlink() {
            return Ok(());
        }
        create_loop_device(volume).inspect_err(|_| drop(delete_volume(&volume.name)))
    }

    pub fn expand_volume(self, volume: &Volume) -> Result<()> {
        if self == Self::Directory {
            return Ok(());
        }
        grow_backing_file(volume)?;
        Command::new("losetup").arg("--set-capacity").arg(volume.get_local_path()).capture_stdout()?;
        if volume.is_block {
            return Ok(());
        }
        let mount_point = volume.get_path("mount");
        Command::new("mount")
            .args(["--mkdir", "-txfs"])
            .args([&volume.get_local_path(), &mount_point])
            .capture_stdout()?;
        let grow_result = Command::new("xfs_growfs").arg("-d").arg(&mount_point).capture_stdout();
        Command::new("umount").arg(&mount_point).capture_stdout().and(grow_result).map(drop)
    }
}

fn create_loop_device(volume: &Volume) -> Result<()> {
    fs::create_dir_all(volume.get_path(""))?;
    grow_backing_file(volume)?;
    let mut losetup = Command::new("losetup");
    let device_path = losetup.args(["--find", "--show"]).arg(volume.get_path("backing")).capture_text()?;
    if !volume.is_block {
        // Linux before 5.19 cannot mount a file system with large extent counters.
        Command::new("mkfs.xfs").args(["-f", "-q", "-i", "nrext64=0", &device_path]).capture_stdout()?;
    }
    Ok(symlink(device_path, volume.get_local_path())?)
}

fn grow_backing_file(volume: &Volume) -> Result<()> {
    let path = volume.get_path("backing");
    let grow_file = |file: File| file.set_len(file.metadata()?.len().max(volume.size_mib << 20));
    let grow_result = File::options().create(true).append(true).open(&path).and_then(grow_file);
    grow_result.with_context(|| format!("cannot grow {} to {} MiB", path.display(), volume.size_mib))
}

/// A loop device that a node still has open is detached when it is closed.
pub fn delete_volume(volume_name: &str) -> Result<()> {
    let directory = Path::new(VOLUME_DIRECTORY).join(volume_name);
    if !directory.exists() {
        return Ok(());
    }
    loop_devices::detach_devices_under(&directory)?;
    fs::remove_dir_all(&directory).with_context(|| format!("cannot remove {}", directory.display()))
}
