//! Attaches a `/dev/net/tun` descriptor to a tap device. The agent and the runner must use the same flags.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

pub const TUN_PATH: &str = "/dev/net/tun";

nix::ioctl_readwrite_bad!(set_tun_interface, libc::TUNSETIFF, libc::ifreq);

#[derive(Clone, Copy)]
pub enum TapMode {
    /// Plain Ethernet frames.
    Ethernet,
    /// Frames with a virtio-net header, for QEMU.
    Virtio { is_multiqueue: bool },
}

pub fn open_tun() -> io::Result<OwnedFd> {
    let open_result = File::options().read(true).write(true).open(TUN_PATH);
    open_result.map(Into::into).map_err(|error| io::Error::other(format!("cannot open {TUN_PATH}: {error}")))
}

/// Creates the device if it does not exist, which requires `NET_ADMIN`.
pub fn attach_tap(tun_descriptor: impl AsFd, tap_name: &str, mode: TapMode) -> nix::Result<()> {
    let mode_flags = match mode {
        TapMode::Ethernet => 0,
        TapMode::Virtio { is_multiqueue: false } => libc::IFF_VNET_HDR,
        TapMode::Virtio { is_multiqueue: true } => libc::IFF_VNET_HDR | libc::IFF_MULTI_QUEUE,
    };
    let mut request = build_interface_request(tap_name, libc::IFF_TAP | libc::IFF_NO_PI | mode_flags);
    // SAFETY: the call reads and writes only `request`.
    unsafe { set_tun_interface(tun_descriptor.as_fd().as_raw_fd(), &mut request) }.map(drop)
}

pub fn build_interface_request(interface_name: &str, flags: i32) -> libc::ifreq {
    libc::ifreq {
        ifr_name: std::array::from_fn(|index| interface_name.as_bytes().get(index).map_or(0, |&byte| byte as _)),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags as _ },
    }
}
