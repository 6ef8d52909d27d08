//! Mounting and unmounting, and the mount table.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bellows_protocol::agent::{Init, Mount, SHM_DEVICE_FILE, Source};
use nix::mount::{MntFlags, MsFlags, umount2};

use crate::tools_disk::get_tools_path;
use crate::{disk_writes, disks, files};

const NOSUID_NODEV: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Mounts `source` on `target`, which is created if it is missing.
pub fn mount_file_system(
    source: impl AsRef<Path>,
    target: impl AsRef<Path>,
    file_system_type: &str,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    let (source, target) = (source.as_ref(), target.as_ref());
    disk_writes::create_directory(target)
        .and_then(|()| Ok(nix::mount::mount(Some(source), target, Some(file_system_type), flags, Some(options))?))
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

/// Resolves the absolute `path` relative to `root_directory`.
pub fn join_root(root_directory: &Path, path: impl AsRef<Path>) -> PathBuf {
    root_directory.join(path.as_ref().components().skip(1).collect::<PathBuf>())
}

/// Mounts the `dev`, `proc` and `sys` that the agent itself uses.
pub fn mount_agent_file_systems(root_directory: &Path) -> Result<()> {
    mount_file_system("devtmpfs", root_directory.join("dev"), "devtmpfs", MsFlags::MS_NOSUID, "")?;
    mount_file_system("proc", join_root(root_directory, get_tools_path("proc")), "proc", NOSUID_NODEV, "")?;
    mount_file_system("sysfs", join_root(root_directory, get_tools_path("sys")), "sysfs", NOSUID_NODEV, "")
}

/// Mounts the pseudo file systems that programs expect on Linux.
pub fn mount_pseudo_file_systems(init: Init, shm_bytes: Option<u64>) -> Result<()> {
    mount_file_system("proc", "/proc", "proc", NOSUID_NODEV, "")?;
    mount_file_system("sysfs", "/sys", "sysfs", NOSUID_NODEV, "")?;
    mount_file_system("devpts", "/dev/pts", "devpts", MsFlags::MS_NOSUID, "gid=5,mode=0620,ptmxmode=0666")?;
    mount_shm(shm_bytes)?;
    mount_file_system("/dev", get_tools_path("dev"), "", MsFlags::MS_BIND | MsFlags::MS_REC, "")?;
    // An image's init mounts its own cgroup hierarchy.
    if init == Init::Command {
        mount_file_system("cgroup2", "/sys/fs/cgroup", "cgroup2", NOSUID_NODEV, "")?;
    }
    for (link_name, target_suffix) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target_suffix}"), format!("/dev/{link_name}"))?;
    }
    Ok(())
}

fn mount_shm(shm_bytes: Option<u64>) -> Result<()> {
    mount_file_system(
        "tmpfs",
        "/dev/shm",
        "tmpfs",
        NOSUID_NODEV,
        &shm_bytes.map(|size_bytes| format!("size={size_bytes}")).unwrap_or_default(),
    )
}

/// Like [`mount_disks`], before the init of a NeonVM image runs. That init mounts over `/dev/shm`, and its `mounts.sh`
/// reverts that mount.
pub fn mount_disks_for_neonvm(mounts: &[Mount], shm_bytes: Option<u64>) -> Result<()> {
    if !mounts.iter().any(|mount| Path::new(&mount.path).starts_with("/dev/shm")) {
        return mount_disks(mounts);
    }
    mount_shm(shm_bytes)?;
    mount_disks(mounts)?;
    Ok(fs::write(SHM_DEVICE_FILE, format!("{}\n", fs::metadata("/dev/shm")?.dev()))?)
}

/// Mounts the VM's disks, parents before nested paths. Read-only remounts come last, so that nested mount points can be
/// created.
pub fn mount_disks(mounts: &[Mount]) -> Result<()> {
    let mut mounts: Vec<_> = mounts.iter().collect();
    mounts.sort_by_key(|mount| Path::new(&mount.path));
    for Mount { path, source, .. } in &mounts {
        match source {
            // The kernel treats the option "ro" like `MS_RDONLY`.
            Source::Disk { serial, options } => {
                mount_file_system(disks::find_device(serial)?, path, "ext4", MsFlags::empty(), &options.join(","))
                    .with_context(|| format!("disk {serial} may contain no ext4 file system"))?
            }
            Source::Tmpfs { size_bytes } => {
                mount_file_system("tmpfs", path, "tmpfs", NOSUID_NODEV, &format!("size={size_bytes},mode=0777"))?
            }
            Source::Files(volume) => {
                mount_file_system(files::get_volume_directory(&volume.disk_name), path, "", MsFlags::MS_BIND, "")?
            }
        }
    }
    let read_only_flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    mounts
        .iter()
        .filter(|disk| disk.read_only)
        .try_for_each(|disk| mount_file_system("", &disk.path, "", read_only_flags, ""))
}

/// Returns the source and target of each mount, in mount order.
fn read_mount_table() -> Result<Vec<(PathBuf, PathBuf)>> {
    let parse_entry = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').map(unescape_path);
        Some((fields.next()?, fields.next()?))
    };
    Ok(fs::read(get_tools_path("proc/self/mounts"))?.split(|&byte| byte == b'\n').filter_map(parse_entry).collect())
}

/// Returns the mount points of attached block devices, in mount order.
pub fn list_disk_mount_points() -> Result<Vec<PathBuf>> {
    let mounts = read_mount_table()?.into_iter();
    let is_attached_disk = |source: &Path| source.starts_with("/dev") && source.exists();
    Ok(mounts.filter(|(source, path)| is_attached_disk(source) && path.is_dir()).map(|(_, path)| path).collect())
}

/// Removes the mount that a forced detach has left on `path`, if there is one.
pub fn unmount_detached_disk(path: &Path) -> Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if let Some((source, _)) = read_mount_table()?.into_iter().rfind(|(_, target)| *target == path)
        && source.starts_with("/dev")
        && !source.exists()
    {
        umount2(&path, MntFlags::MNT_DETACH).with_context(|| format!("cannot unmount {}", path.display()))?;
    }
    Ok(())
}

/// Remounts every disk read-only. That leaves a clean journal: a VM that attaches the disk read-only cannot replay
/// one.
pub fn remount_disks_read_only() -> Result<()> {
    for path in list_disk_mount_points()?.iter().rev() {
        if let Err(error) = mount_file_system("", path, "", MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, "") {
            eprintln!("cannot remount {} read-only: {}", path.display(), error.root_cause());
        }
    }
    Ok(())
}

pub fn is_mounted(device_path: &Path, mount_path: &str) -> Result<bool> {
    let Ok(mount_path) = fs::canonicalize(mount_path) else { return Ok(false) };
    Ok(read_mount_table()?.contains(&(device_path.into(), mount_path)))
}

/// The kernel escapes whitespace and backslashes as a backslash and three octal digits.
fn unescape_path(field: &[u8]) -> PathBuf {
    let mut segments = field.split(|&byte| byte == b'\\');
    let mut path = segments.next().unwrap_or_default().to_vec();
    for (digits, suffix) in segments.filter_map(|segment| segment.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(suffix);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unescape_path_decodes_spaces_and_backslashes() {
        assert_eq!(unescape_path(br"/my\040data\134040"), Path::new(r"/my data\040"));
    }
}
