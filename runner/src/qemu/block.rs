//! The backing files of disks, as QEMU block nodes.

use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;

use bellows_protocol::pod::CacheMode;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const GUEST_SECTOR_BYTES: u32 = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub file: File,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum File {
    Path(PathBuf),
    Descriptor(RawFd),
    Pvc(PvcDisk),
}

/// An open disk on a PVC.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PvcDisk {
    /// The descriptor, or the ID of its fdset in QEMU. `O_DIRECT` is set exactly if `cache` is [`CacheMode::None`].
    pub descriptor: RawFd,
    pub is_block: bool,
    pub cache: CacheMode,
    /// Whether QEMU acquires its image locks, which it transfers in a migration.
    #[serde(rename = "locking")]
    pub uses_locks: bool,
    /// A block device's logical sector size. The guest always sees [`GUEST_SECTOR_BYTES`].
    #[serde(rename = "sector_size")]
    pub sector_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Raw,
    Qcow2,
}

impl Format {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Raw => "raw",
            Self::Qcow2 => "qcow2",
        }
    }
}

/// Returns the node name of the boot-time disk at `index`.
pub fn format_disk_node_name(index: usize) -> String {
    format!("disk{index}")
}

/// Returns the path by which QEMU opens an inherited `descriptor`.
pub(super) fn format_fdset_path(descriptor: RawFd) -> String {
    format!("/dev/fdset/{descriptor}")
}

/// Takes the locks with which QEMU marks a writable disk as written and not shared, so that no other QEMU or `qemu-img`
/// opens it. A QEMU that inherits `descriptor` becomes their owner.
pub fn lock_writable_disk(descriptor: BorrowedFd) -> nix::Result<()> {
    const WRITE_LOCK_OFFSETS: [i64; 2] = [101, 201];
    if !OFlag::from_bits_retain(fcntl(descriptor, FcntlArg::F_GETFL)?).contains(OFlag::O_RDWR) {
        return Ok(());
    }
    WRITE_LOCK_OFFSETS.into_iter().try_for_each(|l_start| {
        let lock =
            libc::flock { l_type: libc::F_RDLCK as _, l_whence: libc::SEEK_SET as _, l_start, l_len: 1, l_pid: 0 };
        fcntl(descriptor, FcntlArg::F_OFD_SETLK(&lock)).map(drop)
    })
}

/// A PVC's disk is always raw. Its format is never probed, because the guest controls its content.
impl From<PvcDisk> for Layer {
    fn from(pvc: PvcDisk) -> Self {
        Self { file: File::Pvc(pvc), format: Format::Raw }
    }
}

impl Layer {
    pub(super) fn get_descriptor(&self) -> Option<RawFd> {
        match self.file {
            File::Path(_) => None,
            File::Descriptor(descriptor) | File::Pvc(PvcDisk { descriptor, .. }) => Some(descriptor),
        }
    }

    /// Like [`Self::build_node`], but returns the file as a separate node, followed by the node that refers to it.
    pub fn build_separate_nodes(&self, file_node_name: &str, node_name: &str, read_only: bool) -> [Value; 2] {
        let mut node = self.build_node(Some(node_name), read_only);
        let mut file_node = std::mem::replace(&mut node["file"], json!(file_node_name));
        file_node["node-name"] = json!(file_node_name);
        for inherited_option in ["read-only", "discard", "cache"] {
            file_node[inherited_option] = node[inherited_option].clone();
        }
        [file_node, node]
    }

    /// Builds the arguments of `blockdev-add`.
    pub fn build_node(&self, node_name: Option<&str>, read_only: bool) -> Value {
        // An ephemeral disk is deleted with the pod, so flushes are unnecessary.
        let no_flush_cache = json!({ "no-flush": true });
        let (driver, filename, cache) = match &self.file {
            File::Path(path) => ("file", path.display().to_string(), no_flush_cache),
            File::Descriptor(descriptor) => ("file", format_fdset_path(*descriptor), no_flush_cache),
            File::Pvc(PvcDisk { descriptor, is_block, cache, .. }) => {
                let driver = if *is_block { "host_device" } else { "file" };
                (driver, format_fdset_path(*descriptor), json!({ "direct": *cache == CacheMode::None }))
            }
        };
        let locking_mode = if matches!(self.file, File::Pvc(PvcDisk { uses_locks: true, .. })) { "on" } else { "off" };
        let mut node = json!({
            "driver": self.format.as_str(),
            "read-only": read_only,
            "discard": "unmap",
            "cache": cache,
            "file": { "driver": driver, "filename": filename, "locking": locking_mode },
        });
        if let File::Pvc(PvcDisk { sector_bytes, .. }) = self.file
            && sector_bytes > GUEST_SECTOR_BYTES
        {
            // QEMU 10.0 passes the unaligned ends of a discard to the device, whose `EINVAL` would pause the guest
            // permanently. The `blkdebug` filter drops them. It divides by `opt-discard`, which must be set.
            let image = node["file"].take();
            node["file"] =
                json!({ "driver": "blkdebug", "align": sector_bytes, "opt-discard": sector_bytes, "image": image });
        }
        if let Some(node_name) = node_name {
            node["node-name"] = json!(node_name);
        }
        if self.format == Format::Qcow2 {
            // Never open a backing file that the qcow2 header names.
            node["backing"] = Value::Null;
        }
        node
    }
}
