//! Executes a network request: creates or deletes a tap device, and installs its rules.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use bellows_protocol::guest_link::{GATEWAY, GATEWAY_MAC, NETMASK};
use bellows_protocol::node_agent::{
    CapturedInterface, ExtraInterface, NetworkRequest, POD_INTERFACE, PRIMARY_TAP_NAME, TrafficPolicy, format_tap_name,
};
use bellows_protocol::tun::TapMode;
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{AfSpecInet, AfSpecUnspec, InetDevConfRequest, LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::descriptors::PodDescriptors;
use super::netlink::ignore_errno;
use super::{ipv6, rulesets};

pub fn execute_request(request: &NetworkRequest, descriptors: &PodDescriptors) -> Result<()> {
    match request {
        NetworkRequest::SetUpPrimaryInterface { mtu, pod_address, policy } => {
            set_up_primary_interface(*mtu, *pod_address, policy, descriptors)
        }
        NetworkRequest::SetUpIpv6 { pod_address, policy } => ipv6::set_up_ipv6(*pod_address, policy, descriptors),
        NetworkRequest::AttachInterface(extra_interface) => attach_interface(extra_interface, descriptors),
        NetworkRequest::DetachInterface { interface_index } => {
            detach_interface(&format_tap_name(*interface_index), descriptors)
        }
        NetworkRequest::CaptureFrames { extra_interface } => capture_frames(*extra_interface, descriptors),
    }
}

fn set_up_primary_interface(
    mtu: u32,
    pod_address: Option<Ipv4Addr>,
    policy: &TrafficPolicy,
    descriptors: &PodDescriptors,
) -> Result<()> {
    let route_socket = &descriptors.route_socket;
    descriptors.install_rules(&rulesets::build_primary_rules(pod_address, policy))?;
    descriptors.attach_tap(PRIMARY_TAP_NAME, TapMode::Virtio { is_multiqueue: true })?;
    let mut address_message = AddressMessage::default();
    address_message.header.family = AddressFamily::Inet;
    address_message.header.prefix_len = NETMASK.to_bits().count_ones().try_into()?;
    address_message.attributes =
        vec![AddressAttribute::Local(GATEWAY.into()), AddressAttribute::Broadcast(GATEWAY | !NETMASK)];
    route_socket.add_address(PRIMARY_TAP_NAME, address_message)?;
    // `route_localnet` lets connections to the pod's localhost be forwarded to the guest.
    let tap_attributes =
        vec![LinkAttribute::Address(GATEWAY_MAC.into()), LinkAttribute::Mtu(mtu), build_forwarding_attribute(true)];
    route_socket.configure_link(PRIMARY_TAP_NAME, LinkFlags::Up, tap_attributes)?;
    route_socket.configure_link(POD_INTERFACE, LinkFlags::empty(), vec![build_forwarding_attribute(false)])
}

fn attach_interface(extra_interface: &ExtraInterface, descriptors: &PodDescriptors) -> Result<()> {
    let route_socket = &descriptors.route_socket;
    let interface_index = route_socket.get_interface_index(&extra_interface.interface)?;
    let tap_name = format_tap_name(interface_index);
    descriptors.attach_tap(&tap_name, TapMode::Virtio { is_multiqueue: extra_interface.is_multiqueue })?;
    route_socket.configure_link(&tap_name, LinkFlags::Up, vec![LinkAttribute::Mtu(extra_interface.mtu)])?;
    let tap_index = route_socket.get_interface_index(&tap_name)?;
    descriptors.install_rules(&rulesets::build_redirect_rules(extra_interface, interface_index, tap_index))?;
    // Some interface types, such as macvlan, accept only frames for their own MAC address. The rules already drop the
    // pod's egress, so a migration's target does not attract the source's traffic.
    let mac_attribute = LinkAttribute::Address(extra_interface.mac.into());
    route_socket.configure_link(&extra_interface.interface, LinkFlags::Up | LinkFlags::Promisc, vec![mac_attribute])
}

fn capture_frames(extra_interface: Option<CapturedInterface>, descriptors: &PodDescriptors) -> Result<()> {
    let route_socket = &descriptors.route_socket;
    let tap_name =
        extra_interface.map_or(PRIMARY_TAP_NAME.into(), |interface| format_tap_name(interface.interface_index));
    let tap_index = route_socket.get_interface_index(&tap_name)?;
    let capture_tap_name = rulesets::format_capture_tap_name(&tap_name);
    descriptors.attach_tap(&capture_tap_name, TapMode::Virtio { is_multiqueue: false })?;
    route_socket.configure_link(&capture_tap_name, LinkFlags::Up, Vec::new())?;
    let capture_tap_index = route_socket.get_interface_index(&capture_tap_name)?;
    descriptors
        .install_rules(&rulesets::build_capture_rules(&tap_name, tap_index, capture_tap_index, extra_interface))
        .context("capturing frames requires Linux 5.16, and the kernel modules nft_dup_netdev and nft_fwd_netdev")
}

fn detach_interface(tap_name: &str, descriptors: &PodDescriptors) -> Result<()> {
    descriptors.install_rules(&rulesets::build_redirect_removal(tap_name))?;
    let mut link_message = LinkMessage::default();
    link_message.attributes.push(LinkAttribute::IfName(tap_name.into()));
    let result = descriptors.route_socket.execute_route_request(RouteNetlinkMessage::DelLink(link_message), 0);
    ignore_errno(result, libc::ENODEV).with_context(|| format!("cannot delete the tap device {tap_name}"))
}

/// A pod's `/proc/sys` is read-only, but netlink can change these settings for each interface.
fn build_forwarding_attribute(route_localnet: bool) -> LinkAttribute {
    let settings = vec![InetDevConfRequest::Forwarding(1), InetDevConfRequest::RouteLocalnet(route_localnet.into())];
    LinkAttribute::AfSpecUnspec(vec![AfSpecUnspec::Inet(vec![AfSpecInet::DevConfRequest(settings)])])
}
