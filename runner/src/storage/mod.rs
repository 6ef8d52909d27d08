//! The backing files of the guest's disks.

pub mod attachment;
pub mod capacity;
pub mod cloud_init;
pub mod content;
pub mod ephemeral;
mod ext4;
pub mod files;
pub mod foreign_format;
pub mod format;
pub mod iso;
pub mod neonvm_runtime;
pub mod plain_image;
pub mod pvc;
pub mod qcow2;
#[cfg(test)]
mod random_headers;
pub mod signature;

use std::path::PathBuf;

use bellows_protocol::pod::{CacheMode, DISKS_DIRECTORY};
use bellows_shared::config::DiskCache;
use bellows_shared::run_config::RunConfig;

use crate::qemu::block::File;
use crate::qemu::description::Disk;

/// Returns the cache mode of the VM's disks on PVCs.
pub fn get_cache_mode(run_config: &RunConfig) -> CacheMode {
    match run_config.hardware.disk_cache {
        DiskCache::None => CacheMode::None,
        DiskCache::WriteThrough => CacheMode::WriteThrough,
        DiskCache::WriteBack => CacheMode::WriteBack,
    }
}

/// Returns the path of `disk` if it is deleted with the pod, so that a migration must copy it.
pub fn get_local_file_path(disk: &Disk) -> Option<&PathBuf> {
    let File::Path(path) = &disk.top.file else { return None };
    (path.starts_with(DISKS_DIRECTORY) || path.starts_with(iso::ISO_DIRECTORY)).then_some(path)
}
