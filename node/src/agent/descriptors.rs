//! Checks that a request's descriptors have the expected types, and belong to the requester's network namespace.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use anyhow::{Context, Result, anyhow, ensure};
use bellows_protocol::tun::{self, TapMode};
use socket2::Socket;

use super::netlink::NetlinkSocket;

const SIOCGSKNS: libc::c_ulong = 0x894c;
const TUN_DEVICE_NUMBER: u64 = libc::makedev(10, 200);

nix::ioctl_none_bad!(open_network_namespace, SIOCGSKNS);

/// Identifies a network namespace by its inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkNamespace(u64);

impl NetworkNamespace {
    /// `descriptor` must be a socket or `/dev/net/tun`. An accepted Unix socket is in the namespace of its peer.
    pub fn from_descriptor(descriptor: impl AsFd) -> Result<Self> {
        // SAFETY: the ioctl takes no argument, and returns a new descriptor.
        let namespace_file = unsafe { File::from_raw_fd(open_network_namespace(descriptor.as_fd().as_raw_fd())?) };
        Ok(Self(namespace_file.metadata()?.ino()))
    }
}

pub struct PodDescriptors {
    pub route_socket: NetlinkSocket,
    netfilter_socket: NetlinkSocket,
    tun_file: File,
}

impl PodDescriptors {
    pub fn from_descriptors(
        descriptors: Vec<OwnedFd>,
        connection: &Socket,
        host_namespace: NetworkNamespace,
    ) -> Result<Self> {
        let [route_socket, netfilter_socket, tun_file] = <[OwnedFd; 3]>::try_from(descriptors)
            .map_err(|descriptors| anyhow!("expected 3 descriptors, received {}", descriptors.len()))?;
        let route_socket = NetlinkSocket::from_descriptor(route_socket, libc::NETLINK_ROUTE)
            .context("invalid descriptor 1 (route socket)")?;
        let netfilter_socket = NetlinkSocket::from_descriptor(netfilter_socket, libc::NETLINK_NETFILTER)
            .context("invalid descriptor 2 (netfilter socket)")?;
        let tun_file = File::from(tun_file);
        let metadata = tun_file.metadata()?;
        ensure!(
            metadata.file_type().is_char_device() && metadata.rdev() == TUN_DEVICE_NUMBER,
            "descriptor 3 is not /dev/net/tun"
        );
        let peer_namespace = NetworkNamespace::from_descriptor(connection)?;
        ensure!(peer_namespace != host_namespace, "the requester is in the node's network namespace");
        for (descriptor_number, descriptor) in
            (1..).zip([route_socket.as_fd(), netfilter_socket.as_fd(), tun_file.as_fd()])
        {
            ensure!(
                NetworkNamespace::from_descriptor(descriptor)? == peer_namespace,
                "descriptor {descriptor_number} is not in the requester's network namespace"
            );
        }
        Ok(Self { route_socket, netfilter_socket, tun_file })
    }

    pub fn install_rules(&self, batch: &[u8]) -> Result<()> {
        self.netfilter_socket.execute_messages(batch).context("cannot update the pod's nftables rules")
    }

    /// Creates the device if it does not exist.
    pub fn attach_tap(&self, tap_name: &str, mode: TapMode) -> Result<()> {
        tun::attach_tap(&self.tun_file, tap_name, mode)
            .with_context(|| format!("cannot create the tap device {tap_name}"))
    }
}
