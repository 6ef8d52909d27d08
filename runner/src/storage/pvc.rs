//! The disk on a PVC: a block device, or the file `disk.img`. The PVC's content is untrusted, and is never overwritten.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::pod::{self, CacheMode, DISK_FILE};
use bellows_shared::names::DISK_ANNOTATION;
use bellows_shared::run_config::VolumeContent;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::capacity::measure_capacity;
use super::content::{ScanResult, scan_for_data};
use super::ext4::{WORLD_WRITABLE_ROOT, build_mke2fs_command};
use super::signature::has_signature;
use crate::qemu;
use crate::qemu::block::{GUEST_SECTOR_BYTES, PvcDisk};
use crate::subprocess;

/// The largest alignment that direct I/O may require.
const DIRECT_IO_ALIGNMENT: u64 = 4096;

#[derive(Clone, Copy)]
pub struct PvcOptions {
    pub is_block: bool,
    /// A `disk.img` is created or grown up to this size. If `None`, it must exist, and keeps its size.
    pub max_bytes: Option<u64>,
    pub read_only: bool,
    pub usage: DiskUsage,
    pub content: VolumeContent,
    pub cache: CacheMode,
}

/// How the guest uses a disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DiskUsage {
    Raw,
    Mounted,
    Root,
}

pub struct OpenedPvc {
    /// The open disk, whose descriptor QEMU must inherit.
    pub file: File,
    pub disk: PvcDisk,
    pub has_boot_sector: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Preparation {
    Keep,
    Format { is_zeroed: bool },
}

pub async fn open_pvc(disk_name: &str, options: PvcOptions) -> Result<OpenedPvc> {
    let file = open_disk_file(Path::new(&pod::get_pvc_path(disk_name, options.is_block)), options)?;
    let cloned_file = file.try_clone()?;
    let preparation = tokio::task::spawn_blocking(move || choose_preparation(&cloned_file, options)).await??;
    if let Preparation::Format { is_zeroed } = preparation {
        subprocess::run_command(&mut build_mke2fs_command(&get_proc_path(&file), is_zeroed, WORLD_WRITABLE_ROOT))
            .await?;
    }
    let has_boot_sector = super::format::has_boot_sector(&file);
    let is_direct_io = options.cache == CacheMode::None && fcntl(&file, FcntlArg::F_SETFL(OFlag::O_DIRECT)).is_ok();
    let cache = if options.cache == CacheMode::None && !is_direct_io { CacheMode::WriteBack } else { options.cache };
    // Each container has its own device node, so a lock on it would not exclude other pods.
    let uses_locks = !options.is_block && supports_locks(&file);
    let sector_bytes = if options.is_block { read_sector_size(&file)? } else { GUEST_SECTOR_BYTES };
    let disk = PvcDisk { descriptor: file.as_raw_fd(), is_block: options.is_block, cache, uses_locks, sector_bytes };
    Ok(OpenedPvc { file, disk, has_boot_sector })
}

nix::ioctl_read_bad!(get_logical_sector_size, libc::BLKSSZGET, libc::c_int);

fn read_sector_size(device: &File) -> Result<u32> {
    let mut sector_bytes = 0;
    // SAFETY: the call writes one integer.
    unsafe { get_logical_sector_size(device.as_raw_fd(), &mut sector_bytes) }.context("the BLKSSZGET ioctl failed")?;
    Ok(sector_bytes.try_into()?)
}

/// Whether `file` supports OFD locks. Some network file systems do not, and QEMU would then fail to open the disk.
fn supports_locks(file: &File) -> bool {
    let mut lock = libc::flock { l_type: libc::F_RDLCK as _, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok()
}

fn choose_preparation(disk: &File, options: PvcOptions) -> Result<Preparation> {
    let PvcOptions { is_block, read_only, usage, content, .. } = options;
    if content == VolumeContent::FormattedDisk && usage != DiskUsage::Raw {
        ensure!(
            scan_for_data(disk)? == ScanResult::Data,
            "the PVC previously contained a file system, but its disk now reads as zeros; {}",
            describe_recovery(options)
        );
        return Ok(Preparation::Keep);
    }
    if usage != DiskUsage::Mounted || read_only {
        return Ok(Preparation::Keep);
    }
    // A new device may contain random data, as an encrypted one does. A new `disk.img` never does.
    if is_block && content == VolumeContent::New {
        return Ok(if has_signature(disk)? { Preparation::Keep } else { Preparation::Format { is_zeroed: false } });
    }
    Ok(match scan_for_data(disk)? {
        ScanResult::Data => Preparation::Keep,
        scan_result => Preparation::Format { is_zeroed: scan_result == ScanResult::AllZeros },
    })
}

fn describe_recovery(options: PvcOptions) -> String {
    if options.usage == DiskUsage::Root || options.read_only {
        return "restore the volume from a backup".into();
    }
    format!("restore the volume, or remove the PVC's annotation {DISK_ANNOTATION} to start with an empty disk")
}

fn open_disk_file(volume_path: &Path, options: PvcOptions) -> Result<File> {
    let PvcOptions { is_block, read_only, .. } = options;
    let path = if is_block { volume_path.into() } else { volume_path.join(DISK_FILE) };
    let max_bytes = options
        .max_bytes
        .filter(|_| !is_block && !read_only)
        .map(|max_bytes| max_bytes / DIRECT_IO_ALIGNMENT * DIRECT_IO_ALIGNMENT);
    let capacity_bytes = max_bytes.map(|max_bytes| measure_capacity(volume_path, max_bytes)).transpose()?;
    if !is_block && is_missing_or_empty(&path)? {
        check_disk_creation_allowed(options, capacity_bytes)?;
        create_empty_file(volume_path, &path)?;
    }
    // Check the type first: opening a FIFO could block, and opening a device could have side effects.
    let open_result = File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(&path);
    let path_descriptor = open_result.with_context(|| format!("cannot open {}", path.display()))?;
    let file_type = path_descriptor.metadata()?.file_type();
    ensure!(!file_type.is_symlink(), "{DISK_FILE} is a symlink, which is never followed");
    ensure!(is_block || file_type.is_file(), "{DISK_FILE} is not a regular file");
    ensure!(!is_block || file_type.is_block_device(), "{} is not a block device", path.display());

    let file = fs::OpenOptions::new().read(true).write(!read_only).open(get_proc_path(&path_descriptor))?;
    if let Some(capacity_bytes) = capacity_bytes
        && file.metadata()?.len() < capacity_bytes
    {
        let resize_result = file.set_len(capacity_bytes).and_then(|()| file.sync_all());
        resize_result.with_context(|| format!("cannot grow {DISK_FILE} to {capacity_bytes} bytes"))?;
    }
    Ok(file)
}

fn is_missing_or_empty(path: &Path) -> Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Ok(metadata.is_file() && metadata.len() == 0),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error).with_context(|| format!("cannot stat {}", path.display())),
    }
}

/// `capacity_bytes` is `None` if the volume must not be changed.
fn check_disk_creation_allowed(options: PvcOptions, capacity_bytes: Option<u64>) -> Result<()> {
    ensure!(
        options.content < VolumeContent::Disk,
        "the PVC previously contained a disk, but its {DISK_FILE} is missing or empty; {}",
        describe_recovery(options)
    );
    match capacity_bytes {
        Some(0) if options.usage != DiskUsage::Root => {
            bail!("cannot create {DISK_FILE}: the volume has no free space; expand the PVC or delete files from it")
        }
        Some(_) if options.usage != DiskUsage::Root => Ok(()),
        _ => bail!("the PVC contains no disk, as its {DISK_FILE} is missing or empty; populate it with a DataVolume"),
    }
}

fn create_empty_file(directory: &Path, path: &Path) -> Result<()> {
    match File::options().write(true).create_new(true).mode(0o660).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        create_result => {
            // A network file system may reject chown. That is harmless, as QEMU inherits the open file.
            let _ = qemu::fchown_to_qemu(&create_result.with_context(|| format!("cannot create {DISK_FILE}"))?);
            Ok(File::open(directory)?.sync_all()?)
        }
    }
}

/// Returns a path under `/proc` by which other processes can open `file`.
fn get_proc_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, symlink};

    use VolumeContent::{Disk, FormattedDisk, New, Unknown};

    use super::*;

    fn build_options(usage: DiskUsage, content: VolumeContent) -> PvcOptions {
        PvcOptions {
            is_block: false,
            max_bytes: Some(1 << 20),
            read_only: false,
            usage,
            content,
            cache: CacheMode::None,
        }
    }

    #[test]
    fn a_disk_is_created_and_grown_but_never_shrunk() {
        let volume = tempfile::tempdir().unwrap();
        for (max_bytes, expected_bytes) in [(1 << 20, 1 << 20), (8 << 20, 8 << 20), (1 << 20, 8 << 20)] {
            let options = PvcOptions { max_bytes: Some(max_bytes), ..build_options(DiskUsage::Raw, Unknown) };
            assert_eq!(open_disk_file(volume.path(), options).unwrap().metadata().unwrap().len(), expected_bytes);
        }
    }

    #[test]
    fn a_missing_used_disk_or_root_disk_is_never_created() {
        for (options, expected_message) in [
            (build_options(DiskUsage::Raw, Disk), "remove the PVC's annotation vm.neon.tech/disk"),
            (build_options(DiskUsage::Mounted, FormattedDisk), "previously contained a disk"),
            (build_options(DiskUsage::Root, FormattedDisk), "previously contained a disk"),
            (build_options(DiskUsage::Root, New), "contains no disk"),
            (PvcOptions { read_only: true, ..build_options(DiskUsage::Raw, Unknown) }, "contains no disk"),
        ] {
            let volume = tempfile::tempdir().unwrap();
            let path = volume.path().join(DISK_FILE);
            assert!(
                open_disk_file(volume.path(), options).unwrap_err().to_string().contains(expected_message),
                "{expected_message}"
            );
            File::create_new(&path).unwrap();
            assert!(
                open_disk_file(volume.path(), options).unwrap_err().to_string().contains(expected_message),
                "{expected_message}"
            );
            assert_eq!(path.metadata().unwrap().len(), 0);
        }
    }

    #[test]
    fn only_a_blank_disk_or_a_new_device_without_a_signature_is_formatted() {
        let zeros = b"\0\0\0\0";
        let random_data = b"\x9c\x12\xe7\x45";
        let xfs_magic = b"XFSB";
        let keep_result = Some(Preparation::Keep);
        let error_result = None;
        let build_format_result = |is_zeroed| Some(Preparation::Format { is_zeroed });
        for (is_block, usage, content, header, expected_preparation) in [
            (true, DiskUsage::Mounted, Unknown, zeros, build_format_result(true)),
            (true, DiskUsage::Mounted, Unknown, random_data, keep_result),
            (true, DiskUsage::Mounted, New, random_data, build_format_result(false)),
            (true, DiskUsage::Mounted, New, xfs_magic, keep_result),
            (false, DiskUsage::Mounted, New, random_data, keep_result),
            (true, DiskUsage::Raw, New, random_data, keep_result),
            (false, DiskUsage::Mounted, Disk, zeros, build_format_result(true)),
            (true, DiskUsage::Mounted, Disk, random_data, keep_result),
            (false, DiskUsage::Mounted, FormattedDisk, zeros, error_result),
            (true, DiskUsage::Root, FormattedDisk, zeros, error_result),
            (true, DiskUsage::Mounted, FormattedDisk, random_data, keep_result),
            (true, DiskUsage::Raw, FormattedDisk, zeros, keep_result),
            (true, DiskUsage::Root, Disk, zeros, keep_result),
        ] {
            let disk = tempfile::tempfile().unwrap();
            disk.set_len(1 << 20).and_then(|()| disk.write_all_at(header, 0)).unwrap();
            let preparation = choose_preparation(&disk, PvcOptions { is_block, ..build_options(usage, content) });
            assert_eq!(preparation.ok(), expected_preparation, "{is_block} {usage:?} {content:?} {header:?}");
        }
    }

    #[test]
    fn a_dangling_symlink_is_not_followed() {
        let volume = tempfile::tempdir().unwrap();
        symlink("link-target", volume.path().join(DISK_FILE)).unwrap();
        let error = open_disk_file(volume.path(), build_options(DiskUsage::Raw, Unknown)).unwrap_err();
        assert!(error.to_string().contains("is a symlink"));
        assert!(!volume.path().join("link-target").exists());
    }
}
