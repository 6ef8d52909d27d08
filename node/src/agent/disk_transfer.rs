//! Relays a disk's descriptor from an attachment pod to a runner on the same node.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bellows_protocol::node_agent::DiskToken;

/// A pod's socket serves one connection at a time, so each pod has at most one entry.
static OFFERED_DISKS: Mutex<BTreeMap<DiskToken, Option<File>>> = Mutex::new(BTreeMap::new());

/// Dropping the offer closes the disk, unless `take_disk` has returned it.
pub struct DiskOffer(DiskToken);

impl DiskOffer {
    pub fn new(token: DiskToken, descriptors: Vec<OwnedFd>) -> Result<Self> {
        let [descriptor] = <[OwnedFd; 1]>::try_from(descriptors)
            .map_err(|descriptors| anyhow!("expected 1 descriptor, received {}", descriptors.len()))?;
        let disk = File::from(descriptor);
        let file_type = disk.metadata().context("cannot stat the offered descriptor")?.file_type();
        ensure!(
            file_type.is_file() || file_type.is_block_device(),
            "the offered descriptor is neither a regular file nor a block device"
        );
        match lock_offered_disks().entry(token) {
            Entry::Vacant(entry) => entry.insert(Some(disk)),
            Entry::Occupied(_) => bail!("another disk is offered with the same token"),
        };
        Ok(Self(token))
    }
}

impl Drop for DiskOffer {
    fn drop(&mut self) {
        // Closing a tenant's file can block, so the lock must be released first.
        let _disk = lock_offered_disks().remove(&self.0);
    }
}

pub fn take_disk(token: DiskToken) -> Result<File> {
    lock_offered_disks().get_mut(&token).and_then(Option::take).context("no disk is offered with this token")
}

fn lock_offered_disks() -> MutexGuard<'static, BTreeMap<DiskToken, Option<File>>> {
    OFFERED_DISKS.lock().expect("the mutex is not poisoned")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer_temporary_file(token: DiskToken) -> Result<DiskOffer> {
        DiskOffer::new(token, vec![tempfile::tempfile().unwrap().into()])
    }

    #[test]
    fn a_disk_is_taken_once_and_only_with_its_token() {
        let _offer = offer_temporary_file([1; 16]).unwrap();
        assert!(offer_temporary_file([1; 16]).is_err());
        assert!(take_disk([2; 16]).is_err());
        assert!(take_disk([1; 16]).is_ok());
        assert!(take_disk([1; 16]).is_err());
    }

    #[test]
    fn a_dropped_offer_cannot_be_taken() {
        drop(offer_temporary_file([3; 16]).unwrap());
        assert!(take_disk([3; 16]).is_err());
    }

    #[test]
    fn a_directory_or_a_pipe_cannot_be_offered() {
        let directory = tempfile::tempdir().unwrap();
        for descriptor in [OwnedFd::from(File::open(directory.path()).unwrap()), std::io::pipe().unwrap().0.into()] {
            assert!(DiskOffer::new([4; 16], vec![descriptor]).is_err());
        }
    }
}
