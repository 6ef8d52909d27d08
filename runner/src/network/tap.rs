//! The operations on a tap device that require no capability.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::Result;
use bellows_protocol::node_agent::PRIMARY_TAP_NAME;
use bellows_protocol::tun::{TUN_PATH, TapMode, attach_tap, build_interface_request, open_tun};
use nix::errno::Errno;

use crate::qemu;
use crate::qemu::devices::VIRTIO_NET_DRIVER;

pub const VHOST_NET_PATH: &str = "/dev/vhost-net";
/// The size of `struct virtio_net_hdr`, which precedes each frame unless a larger header has been negotiated.
pub const VIRTIO_HEADER_BYTES: usize = 10;

nix::ioctl_write_int_bad!(set_offloads, libc::TUNSETOFFLOAD);
nix::ioctl_read_bad!(get_header_size, libc::TUNGETVNETHDRSZ, libc::c_int);
nix::ioctl_write_ptr_bad!(set_queue, libc::TUNSETQUEUE, libc::ifreq);
nix::ioctl_write_ptr_bad!(set_mac_filter, libc::TUNSETTXFILTER, [u16; 5]);
nix::ioctl_write_int_bad!(set_owner, libc::TUNSETOWNER);
nix::ioctl_write_int_bad!(set_persistent_flag, libc::TUNSETPERSIST);

/// Adds queues to the primary tap device until it has `queue_count` queues, and returns them all.
pub fn open_queues(first_queue: OwnedFd, queue_count: u32) -> Result<Vec<OwnedFd>> {
    // Without NET_ADMIN, only the device's owner may add a queue.
    // SAFETY: the call takes no pointer.
    unsafe { set_owner(first_queue.as_raw_fd(), nix::unistd::geteuid().as_raw().try_into()?) }?;
    [Ok(first_queue)].into_iter().chain((1..queue_count).map(|_| open_queue())).collect()
}

/// Creates the primary tap device if it does not exist, which requires `NET_ADMIN`.
pub fn open_queue() -> Result<OwnedFd> {
    let tun_descriptor = open_tun()?;
    attach_tap(&tun_descriptor, PRIMARY_TAP_NAME, TapMode::Virtio { is_multiqueue: true })?;
    Ok(tun_descriptor)
}

/// Whether a NIC with `driver` uses vhost-net. An administrator's patch may remove [`VHOST_NET_PATH`] from the pod.
pub fn uses_vhost(driver: &str, is_emulated: bool) -> bool {
    !is_emulated && driver == VIRTIO_NET_DRIVER && Path::new(VHOST_NET_PATH).exists()
}

/// Makes `tap_descriptor` persistent and closes it, so that a running QEMU can open it by name.
pub(super) fn release_tap_to_qemu(tap_descriptor: OwnedFd) -> Result<()> {
    qemu::chown_to_qemu(TUN_PATH)?;
    // SAFETY: these calls take no pointers.
    unsafe {
        set_owner(tap_descriptor.as_raw_fd(), qemu::QEMU_USER_ID.try_into()?)?;
        set_persistent_flag(tap_descriptor.as_raw_fd(), 1)?;
    }
    Ok(())
}

/// Makes the whole device drop the frames that the pod sends through it, or deliver them again.
pub fn set_drop_filter(queue: impl AsFd, should_drop: bool) -> nix::Result<()> {
    // `struct tun_filter`: no flags, and the number of accepted addresses. No frame has the address 00:00:00:00:00:00.
    let filter = [0, should_drop.into(), 0, 0, 0];
    // SAFETY: the call reads the header and at most one address.
    unsafe { set_mac_filter(queue.as_fd().as_raw_fd(), &filter) }.map(drop)
}

/// Lets the device deliver a frame without segmenting it or computing its checksum.
pub(super) fn enable_offloads(queue: impl AsFd) -> Result<()> {
    let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
    // SAFETY: the call takes no pointer.
    unsafe { set_offloads(queue.as_fd().as_raw_fd(), offloads.try_into()?) }?;
    Ok(())
}

/// Attaches `queue` and discards its frames. An earlier QEMU has made `queue` non-blocking, and may have left it
/// detached, which a new QEMU does not expect.
pub fn reset_queue(queue: &OwnedFd) -> nix::Result<()> {
    // SAFETY: the call reads only the request.
    match unsafe { set_queue(queue.as_raw_fd(), &build_interface_request("", libc::IFF_ATTACH_QUEUE)) } {
        // `EINVAL` means that the queue is attached.
        Ok(_) | Err(Errno::EINVAL) => {}
        Err(error) => return Err(error),
    }
    while nix::unistd::read(queue, &mut [0; 64]).is_ok() {}
    Ok(())
}

/// Makes the pod receive `frame` as if the guest had sent it.
pub fn write_frame(queue: impl AsFd, frame: &[u8]) -> Result<()> {
    let mut header_bytes = 0;
    // SAFETY: the call writes one integer.
    unsafe { get_header_size(queue.as_fd().as_raw_fd(), &mut header_bytes) }?;
    nix::unistd::write(queue, &[&vec![0; header_bytes.try_into()?], frame].concat())?;
    Ok(())
}
