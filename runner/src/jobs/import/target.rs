//! The disk that an import writes. Its head is written last, so a guest cannot boot or mount an incomplete disk. On a
//! file system it is renamed to `disk.img` only then.
//!
//! An existing disk is only compared with the source. An attempt that was interrupted after its last write leaves an
//! identical disk, which counts as imported.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use bellows_protocol::import::Import;
use bellows_protocol::pod::DISK_FILE;
use bellows_shared::data_volume::OVERWRITE_ANNOTATION;
use nix::fcntl::{FallocateFlags, PosixFadviseAdvice, fallocate, posix_fadvise};

use crate::qemu;
use crate::storage::capacity::measure_capacity;
use crate::storage::content::{is_zero, is_zero_from_offset};
use crate::storage::signature::has_signature;

/// The size of a disk's head, the prefix that contains partition tables and file system superblocks.
pub const HEAD_BYTES: usize = 1 << 20;
const PARTIAL_FILE_NAME: &str = ".bellows-import.partial";
const EXISTING_FILE_DESCRIPTION: &str = "a disk.img";
const EXISTING_HEAD_DESCRIPTION: &str = "data in its first MiB";
pub const MISMATCH_MESSAGE: &str = "the existing disk differs from the source";
const PAGE_BYTES: usize = 4096;
/// Writeback is started at this interval, instead of only by the final fsync.
const WRITEBACK_INTERVAL_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Head {
    /// The first [`HEAD_BYTES`] of the source's disk.
    pub content: Vec<u8>,
    pub disk_bytes: u64,
}

/// How the source's data is processed.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// The data is written. `unwritten_reads_as_zero` is true if unwritten ranges read as zeros.
    Write { unwritten_reads_as_zero: bool },
    /// The data is compared with the volume's content, which must not be replaced. `existing_content` describes that
    /// content in errors.
    Compare { existing_content: &'static str },
}

pub struct Target {
    pub file: File,
    pub capacity_bytes: u64,
    /// The size that a clone may have. On a file system it is the PVC's limit, which may exceed the free space.
    max_clone_bytes: u64,
    pub mode: Mode,
    /// The volume's mount point, or `None` for a block device.
    directory: Option<PathBuf>,
}

impl Target {
    pub fn open(volume_path: &Path, job: &Import) -> Result<Self> {
        let target = if job.is_block_device {
            Self::open_device(volume_path, job)
        } else {
            Self::open_in_directory(volume_path, job)
        }?;
        // qemu-img reopens the file as QEMU's user. An existing file keeps its owner.
        if target.is_device() || matches!(target.mode, Mode::Write { .. }) {
            // Where chown fails, as on NFS with `root_squash`, qemu-img relies on the group's permissions.
            let _ = target.file.set_permissions(Permissions::from_mode(0o660));
            let _ = qemu::fchown_to_qemu(&target.file);
        }
        Ok(target)
    }

    fn open_in_directory(directory: &Path, job: &Import) -> Result<Self> {
        let disk_path = directory.join(DISK_FILE);
        if !job.overwrite && path_exists(&disk_path)? {
            let metadata = fs::symlink_metadata(&disk_path)?;
            ensure!(
                metadata.is_file() && (1..=job.capacity_bytes).contains(&metadata.len()),
                format_overwrite_error(EXISTING_FILE_DESCRIPTION)
            );
            let file = File::options()
                .read(true)
                .custom_flags(libc::O_NOFOLLOW)
                .open(disk_path)
                .context(format_overwrite_error(EXISTING_FILE_DESCRIPTION))?;
            let mode = Mode::Compare { existing_content: EXISTING_FILE_DESCRIPTION };
            let capacity_bytes = metadata.len();
            return Ok(Self {
                file,
                capacity_bytes,
                max_clone_bytes: capacity_bytes,
                mode,
                directory: Some(directory.into()),
            });
        }
        let partial_path = directory.join(PARTIAL_FILE_NAME);
        if path_exists(&partial_path)? {
            fs::remove_file(&partial_path)
                .with_context(|| format!("cannot remove {PARTIAL_FILE_NAME} of an earlier attempt"))?;
        }
        let capacity_bytes = measure_capacity(directory, job.capacity_bytes)?;
        ensure!(capacity_bytes > 0, "cannot create {DISK_FILE}: the volume has no free space");
        let file = File::options().read(true).write(true).create_new(true).mode(0o660).open(&partial_path);
        let file = file.with_context(|| format!("cannot create {}", partial_path.display()))?;
        file.set_len(capacity_bytes)
            .with_context(|| format!("cannot set the disk's size to {capacity_bytes} bytes"))?;
        let mode = Mode::Write { unwritten_reads_as_zero: true };
        Ok(Self { file, capacity_bytes, max_clone_bytes: job.capacity_bytes, mode, directory: Some(directory.into()) })
    }

    fn open_device(device_path: &Path, job: &Import) -> Result<Self> {
        let format_open_error = || format!("cannot open the block device {}", device_path.display());
        let mut file = File::options().read(true).write(true).open(device_path).with_context(format_open_error)?;
        let capacity_bytes = file.seek(SeekFrom::End(0))?;
        let mut head = vec![0; capacity_bytes.min(HEAD_BYTES as u64) as usize];
        file.read_exact_at(&mut head, 0).context("cannot read the first MiB of the volume")?;
        if !is_zero(&head) {
            // A new device may contain random data, as an encrypted one does.
            let is_unused = job.is_new && !has_signature(&file).context("cannot scan the volume for signatures")?;
            if !job.overwrite && !is_unused {
                let file = File::open(device_path).with_context(format_open_error)?;
                let mode = Mode::Compare { existing_content: EXISTING_HEAD_DESCRIPTION };
                return Ok(Self { file, capacity_bytes, max_clone_bytes: capacity_bytes, mode, directory: None });
            }
            file.write_all_at(&vec![0; head.len()], 0).and_then(|()| file.sync_data())?;
        }
        // `fallocate` fails, rather than writing zeros, on a device that cannot zero a range efficiently.
        let punch_hole_flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let unwritten_reads_as_zero = fallocate(&file, punch_hole_flags, 0, capacity_bytes.try_into()?).is_ok();
        Ok(Self {
            file,
            capacity_bytes,
            max_clone_bytes: capacity_bytes,
            mode: Mode::Write { unwritten_reads_as_zero },
            directory: None,
        })
    }

    pub fn is_device(&self) -> bool {
        self.directory.is_none()
    }

    /// Whether zeros may be left unwritten.
    pub fn skips_zeros(&self) -> bool {
        self.mode == Mode::Write { unwritten_reads_as_zero: true }
    }

    pub fn check_capacity(&self, disk_bytes: u64) -> Result<()> {
        let format_size = |bytes: u64| format!("{bytes} bytes ({:.1}Mi)", bytes as f64 / f64::from(1 << 20));
        ensure!(
            disk_bytes <= self.capacity_bytes,
            "the disk's virtual size of {} exceeds the PVC's capacity of {}",
            format_size(disk_bytes),
            format_size(self.capacity_bytes)
        );
        Ok(())
    }

    /// Like [`Self::check_capacity`], but a clone must fit a PVC of its source's size even if that has less free space.
    pub fn reserve_clone_capacity(&self, disk_bytes: u64) -> Result<()> {
        if disk_bytes <= self.capacity_bytes || disk_bytes > self.max_clone_bytes {
            return self.check_capacity(disk_bytes);
        }
        tracing::warn!(
            "the disk's virtual size of {disk_bytes} bytes exceeds the usable capacity of {} bytes; expand the PVC",
            self.capacity_bytes
        );
        self.file.set_len(disk_bytes).with_context(|| format!("cannot set the disk's size to {disk_bytes} bytes"))
    }

    /// Makes the disk read as zeros from `offset` to its end, without a timeout.
    pub fn zero_from_offset(&self, offset: u64) -> Result<()> {
        match self.mode {
            Mode::Write { unwritten_reads_as_zero: true } => {}
            Mode::Write { unwritten_reads_as_zero: false } => {
                // A device zeroes only whole sectors. The kernel writes them if the device has no command for it.
                let aligned_offset = offset.next_multiple_of(PAGE_BYTES as u64).min(self.capacity_bytes);
                self.write_sparse_data(&[0; PAGE_BYTES][..(aligned_offset - offset) as usize], offset)?;
                if aligned_offset < self.capacity_bytes {
                    let flags = FallocateFlags::FALLOC_FL_ZERO_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
                    fallocate(
                        &self.file,
                        flags,
                        aligned_offset.try_into()?,
                        (self.capacity_bytes - aligned_offset).try_into()?,
                    )
                    .with_context(|| format!("cannot zero the volume from offset {aligned_offset}"))?;
                }
            }
            Mode::Compare { .. } => ensure!(is_zero_from_offset(&self.file, offset)?, MISMATCH_MESSAGE),
        }
        Ok(())
    }

    pub fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        match self.mode {
            Mode::Write { .. } => self.write_sparse_data(data, offset),
            Mode::Compare { .. } => self.compare_data_at(data, offset),
        }
    }

    fn compare_data_at(&self, data: &[u8], offset: u64) -> Result<()> {
        let mut existing_data = vec![0; data.len()];
        self.file
            .read_exact_at(&mut existing_data, offset)
            .with_context(|| format!("cannot read the volume at offset {offset}"))?;
        ensure!(existing_data == data, MISMATCH_MESSAGE);
        Ok(())
    }

    /// Leaves holes for pages of zeros.
    fn write_sparse_data(&self, data: &[u8], offset: u64) -> Result<()> {
        let pages: Vec<_> =
            data.chunks(PAGE_BYTES).map(|page| (self.skips_zeros() && is_zero(page), page.len())).collect();
        let mut start_index = 0;
        for page_group in pages.chunk_by(|previous_page, next_page| previous_page.0 == next_page.0) {
            let end_index = start_index + page_group.iter().map(|(_, page_bytes)| page_bytes).sum::<usize>();
            if !page_group[0].0 {
                self.file
                    .write_all_at(&data[start_index..end_index], offset + start_index as u64)
                    .with_context(|| format!("cannot write to the volume at offset {}", offset + start_index as u64))?;
            }
            start_index = end_index;
        }
        if offset.is_multiple_of(WRITEBACK_INTERVAL_BYTES) && offset > 0 {
            let start_offset = offset.saturating_sub(8 * WRITEBACK_INTERVAL_BYTES);
            let _ = posix_fadvise(
                &self.file,
                start_offset as i64,
                (offset - start_offset) as i64,
                PosixFadviseAdvice::POSIX_FADV_DONTNEED,
            );
        }
        Ok(())
    }

    pub fn commit_disk(&self, head: &Head) -> Result<()> {
        let sync_file = || self.file.sync_all().context("cannot write to the volume: fsync failed");
        sync_file()?;
        self.write_at(&head.content, 0)?;
        sync_file()?;
        if let Some(directory) = &self.directory {
            if let Mode::Write { .. } = self.mode {
                fs::rename(directory.join(PARTIAL_FILE_NAME), directory.join(DISK_FILE))
                    .with_context(|| format!("cannot rename {PARTIAL_FILE_NAME} to {DISK_FILE}"))?;
            }
            File::open(directory)?.sync_all()?;
        }
        Ok(())
    }

    /// Deletes the partial file, and returns the error to report.
    pub fn abort_import(&self, cause: Error) -> Error {
        if let Mode::Compare { existing_content } = self.mode {
            return cause.context(format_overwrite_error(existing_content));
        }
        if let Some(directory) = &self.directory {
            let _ = fs::remove_file(directory.join(PARTIAL_FILE_NAME));
        }
        cause
    }
}

fn format_overwrite_error(existing_content: &str) -> String {
    format!(
        "the volume already contains {existing_content}; to replace that, annotate the DataVolume with \
         {OVERWRITE_ANNOTATION}=true"
    )
}

/// A symlink counts as existing, even if its target does not exist.
fn path_exists(path: &Path) -> Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        result => result.map(|_| true).with_context(|| format!("cannot stat {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use bellows_protocol::import::Origin;

    use super::*;

    fn build_job(is_block_device: bool, disk_bytes: u64) -> Import {
        let allowed_link_local_addresses = Vec::new();
        let origin = Origin::Blank;
        Import {
            origin,
            secret: None,
            is_block_device,
            capacity_bytes: disk_bytes,
            overwrite: false,
            is_new: false,
            allowed_link_local_addresses,
        }
    }

    #[test]
    fn a_device_with_data_is_overwritten_only_if_it_is_new_and_has_no_signature() {
        for (is_new, header, is_write_expected) in
            [(true, "random", true), (true, "XFSB", false), (false, "random", false)]
        {
            let device = tempfile::NamedTempFile::new().unwrap();
            fs::write(&device, header).and_then(|()| device.as_file().set_len(2 << 20)).unwrap();
            let target = Target::open(device.path(), &Import { is_new, ..build_job(true, 0) }).unwrap();
            assert_eq!(
                matches!(target.mode, Mode::Write { .. }),
                is_write_expected,
                "is_new: {is_new}, header: {header}"
            );
            assert_eq!(is_zero_from_offset(&target.file, 0).unwrap(), is_write_expected);
        }
    }

    #[test]
    fn a_retry_accepts_an_identical_disk_and_never_modifies_a_different_one() {
        for is_block_device in [false, true] {
            let directory = tempfile::tempdir().unwrap();
            let disk_path = directory.path().join(DISK_FILE);
            let disk_bytes = 2 * HEAD_BYTES as u64;
            if is_block_device {
                File::create(&disk_path).unwrap().set_len(disk_bytes).unwrap();
            }
            let job = build_job(is_block_device, disk_bytes);
            let open_target =
                || Target::open(if is_block_device { &disk_path } else { directory.path() }, &job).unwrap();
            let run_import = |head: &[u8], body: &[u8]| {
                let target = open_target();
                target
                    .write_at(body, HEAD_BYTES as u64)
                    .and_then(|()| target.commit_disk(&Head { content: head.into(), disk_bytes }))
            };
            run_import(b"head", b"body").unwrap();
            let imported_disk = fs::read(&disk_path).unwrap();
            run_import(b"head", b"body").unwrap();
            for result in
                [run_import(b"head", b"diff"), run_import(b"diff", b"body"), open_target().zero_from_offset(0)]
            {
                assert_eq!(result.unwrap_err().to_string(), MISMATCH_MESSAGE);
            }
            assert!(fs::read(&disk_path).unwrap() == imported_disk);
        }
    }
}
