//! Connects an extra interface of the pod to the guest.

use anyhow::{Context, Result};
use bellows_protocol::network::{Address, Configure, Network};
use bellows_protocol::node_agent::{ExtraInterface, NetworkRequest, format_tap_name};
use nix::net::if_::if_nametoindex;

use super::capture::GuestInterface;
use super::dhcp::{self, Lease};
use super::pod_interface::{find_ipv4_address, read_interface_attribute};
use super::tap;
use crate::node_agent;

pub struct AttachedInterface {
    /// The name of the tap device, which QEMU's user may open.
    pub tap_name: String,
    /// The index of the pod's interface.
    pub interface_index: u32,
    pub mtu: u32,
    pub address: Option<Address>,
    /// Whether the CNI plugin assigned `address` to the pod, so that it would differ in another pod.
    pub is_address_from_pod: bool,
    mac: String,
    _dhcp_server: Option<dhcp::Server>,
}

/// Connects the pod's interface for `network` to a new tap device. Fails while the pod lacks that interface.
/// Idempotent, so the caller may retry.
pub async fn attach_interface(network: &Network, queue_count: u32) -> Result<AttachedInterface> {
    let Network { interface, attachment, .. } = network;
    let mac = parse_mac(&network.mac)
        .with_context(|| format!("network {}: {:?} is not a MAC address", network.name, network.mac))?;
    let interface_index = if_nametoindex(&**interface)
        .ok()
        .with_context(|| format!("the pod has no interface {interface}: Multus has not attached {attachment}"))?;

    let tap_name = format_tap_name(interface_index);
    let mtu = read_interface_attribute(interface, "mtu")?;
    let address = network.address.or(find_ipv4_address(interface)?);
    let request = NetworkRequest::AttachInterface(ExtraInterface {
        interface: interface.clone(),
        mac,
        mtu,
        // The kernel rejects a later open whose multiqueue flag differs, and QEMU sets it only for several queues.
        is_multiqueue: queue_count > 1,
        serves_dhcp: address.is_some(),
    });
    let tap_descriptor =
        node_agent::configure_network(request).await.with_context(|| format!("cannot attach {attachment}"))?;
    tap::release_tap_to_qemu(tap_descriptor)
        .with_context(|| format!("cannot make the tap device {tap_name} persistent"))?;

    let dhcp_server =
        address.map(|address| dhcp::start_server(&tap_name, Lease::for_extra_network(address, mtu), || {}));
    let _dhcp_server =
        dhcp_server.transpose().with_context(|| format!("cannot start the DHCP server on {tap_name}"))?;
    Ok(AttachedInterface {
        tap_name,
        interface_index,
        mtu,
        address,
        is_address_from_pod: address != network.address,
        mac: network.mac.clone(),
        _dhcp_server,
    })
}

impl AttachedInterface {
    pub fn to_guest_interface(&self) -> Option<GuestInterface> {
        Some(GuestInterface {
            extra_interface_index: Some(self.interface_index),
            mac: parse_mac(&self.mac)?,
            addresses: Vec::from_iter(self.address.map(|address| address.ip.into())),
        })
    }

    pub fn to_configure_command(&self) -> Configure {
        Configure { mac: self.mac.clone(), mtu: self.mtu, address: self.address }
    }
}

/// Deletes the interface's tap device, which QEMU must have closed. The interface itself may already be deleted.
pub async fn detach_interface(interface_index: u32) -> Result<()> {
    node_agent::configure_network(NetworkRequest::DetachInterface { interface_index }).await.map(drop)
}

pub fn parse_mac(mac_text: &str) -> Option<[u8; 6]> {
    let bytes: Option<Vec<_>> = mac_text.split(':').map(|hex_byte| u8::from_str_radix(hex_byte, 16).ok()).collect();
    bytes?.try_into().ok()
}
