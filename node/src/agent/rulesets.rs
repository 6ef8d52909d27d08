//! The nftables rules of a runner pod.

use std::net::{IpAddr, Ipv4Addr};

use bellows_protocol::guest_link::{GATEWAY, GUEST_ADDRESS, POD_IPV6_ADDRESS, RUNNER_LOOPBACK_ADDRESS};
use bellows_protocol::node_agent::{
    CapturedInterface, ExtraInterface, PRIMARY_TAP_NAME, TAP_NAME_PREFIX, TrafficPolicy, format_tap_name,
};

use super::nftables::Statement::*;
use super::nftables::{Batch, Family, Hook, Icmpv6, Protocol, Table};

pub const TABLE_NAME: &str = "bellows";
pub const PORTS_CHAIN: &str = "ports";
pub const LINK_LOCAL_CHAIN: &str = "link_local";
/// The packet mark of an IPv6 packet that passes through the input hook only to be forwarded.
pub const FORWARDING_MARK: u32 = 0xbe11;
const DNS_PORT: u16 = 53;
const DHCP_SERVER_PORT: u16 = 67;
const DHCPV6_SERVER_PORT: u16 = 547;
const LOOPBACK_NETWORK: (IpAddr, u8) = (IpAddr::V4(Ipv4Addr::new(127, 0, 0, 0)), 8);
const LINK_LOCAL_NETWORK: (IpAddr, u8) = (IpAddr::V4(Ipv4Addr::new(169, 254, 0, 0)), 16);

/// Forwards the guest's ports, masquerades its traffic, and isolates it from its pod and from link-local addresses.
pub fn build_primary_rules(pod_address: Option<Ipv4Addr>, policy: &TrafficPolicy) -> Vec<u8> {
    let mut batch = Batch::default();
    let mut table = batch.replace_table(Family::Ipv4, TABLE_NAME);
    add_nat_rules(&mut table, pod_address, policy);
    add_forwarding_rules(&mut table, policy);
    add_input_rules(&mut batch.replace_table(Family::Inet, TABLE_NAME));
    batch.into_bytes()
}

/// Adds [`PORTS_CHAIN`], which translates the destination of a connection to a forwarded port to `guest_address`.
pub fn add_ports_chain(table: &mut Table, policy: &TrafficPolicy, guest_address: IpAddr) {
    let mut ports_chain = table.add_chain(PORTS_CHAIN, None);
    for (protocol, port_ranges) in [(Protocol::Tcp, &policy.tcp_ports), (Protocol::Udp, &policy.udp_ports)] {
        for &port_range in port_ranges {
            ports_chain.add_rule(&[DestinationPorts(protocol, port_range), DestinationNat(guest_address)]);
        }
    }
}

/// Adds [`LINK_LOCAL_CHAIN`], which rejects every destination in `family` except those that `policy` allows.
pub fn add_link_local_chain(table: &mut Table, policy: &TrafficPolicy, family: Family) {
    let is_in_family = |address: &&IpAddr| Family::from(**address) == family;
    let mut link_local_chain = table.add_chain(LINK_LOCAL_CHAIN, None);
    // On some clouds the name server is also the metadata server.
    for &name_server in policy.name_servers.iter().filter(is_in_family) {
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            link_local_chain.add_rule(&[DestinationAddress(name_server), DestinationPort(protocol, DNS_PORT), Accept]);
        }
    }
    for &address in policy.allowed_link_local_addresses.iter().filter(is_in_family) {
        link_local_chain.add_rule(&[DestinationAddress(address), Accept]);
    }
    link_local_chain.add_rule(&[Reject]);
}

fn add_nat_rules(table: &mut Table, pod_address: Option<Ipv4Addr>, policy: &TrafficPolicy) {
    add_ports_chain(table, policy, GUEST_ADDRESS.into());
    let mut prerouting_chain = table.add_chain("prerouting", Some(Hook::NatPrerouting));
    prerouting_chain.add_rule(&[InputLacksPrefix(TAP_NAME_PREFIX), Jump(PORTS_CHAIN)]);
    if let Some(pod_address) = pod_address {
        let destination_match = DestinationAddress(pod_address.into());
        prerouting_chain.add_rule(&[InputInterface(PRIMARY_TAP_NAME), destination_match, Jump(PORTS_CHAIN)]);
    }
    table
        .add_chain("output", Some(Hook::NatOutput))
        .add_rule(&[DestinationAddress(RUNNER_LOOPBACK_ADDRESS.into()), Accept])
        .add_rule(&[OutputInterface("lo"), Jump(PORTS_CHAIN)]);
    table
        .add_chain("postrouting", Some(Hook::NatPostrouting))
        .add_rule(&[OutputInterface("lo"), Accept])
        .add_rule(&[SourceAddress(GUEST_ADDRESS.into()), Masquerade])
        .add_rule(&[SourceNetwork(LOOPBACK_NETWORK), Masquerade]);
}

fn add_forwarding_rules(table: &mut Table, policy: &TrafficPolicy) {
    add_link_local_chain(table, policy, Family::Ipv4);
    // Replies are exempt: with some CNI plugins, kubelet's probes come from a link-local address. Packets to the guest
    // are also exempt: DNAT rewrites the pod's address to the link-local `GUEST_ADDRESS`.
    table.add_chain("filter", Some(Hook::Forward)).add_rule(&[OutputInterface(PRIMARY_TAP_NAME), Accept]).add_rule(&[
        DestinationNetwork(LINK_LOCAL_NETWORK),
        IsOriginalDirection,
        Jump(LINK_LOCAL_CHAIN),
    ]);
    table
        .add_chain("forward", Some(Hook::Forward))
        .add_rule(&[InputInterface(PRIMARY_TAP_NAME), SourceAddress(GUEST_ADDRESS.into()), IsValidConnection, Accept])
        .add_rule(&[OutputInterface(PRIMARY_TAP_NAME), IsEstablishedOrRelated, Accept])
        .add_rule(&[OutputInterface(PRIMARY_TAP_NAME), HasDestinationNat, Accept])
        .add_rule(&[Drop]);
}

/// From the guest, its pod accepts only replies, forwarded connections, DHCP, DHCPv6, NDP and ICMP echo requests.
fn add_input_rules(table: &mut Table) {
    table
        .add_chain("input", Some(Hook::Input))
        .add_rule(&[InputLacksPrefix(TAP_NAME_PREFIX), Accept])
        .add_rule(&[IsEstablishedOrRelated, Accept])
        .add_rule(&[HasMark(FORWARDING_MARK), Accept])
        .add_rule(&[IsIpv4, DestinationPort(Protocol::Udp, DHCP_SERVER_PORT), Accept])
        .add_rule(&[IsIpv4, DestinationAddress(GATEWAY.into()), IsEchoRequest, Accept])
        .add_rule(&[IsIpv6, DestinationPort(Protocol::Udp, DHCPV6_SERVER_PORT), Accept])
        .add_rule(&[IsIpv6, DestinationAddress(POD_IPV6_ADDRESS.into()), Icmpv6Type(Icmpv6::EchoRequest), Accept])
        .add_rule(&[Icmpv6Type(Icmpv6::NeighborSolicitation), Accept])
        .add_rule(&[Icmpv6Type(Icmpv6::NeighborAdvertisement), Accept])
        .add_rule(&[Reject]);
}

/// Redirects frames between a pod's interface and its tap device at ingress, before the pod's network stack. So neither
/// side can reach the pod, and its NAT and connection tracking do not apply, as they would on a bridge.
pub fn build_redirect_rules(extra_interface: &ExtraInterface, interface_index: u32, tap_index: u32) -> Vec<u8> {
    let tap_name = &format_tap_name(interface_index);
    let mut batch = Batch::default();
    let mut table = batch.replace_table(Family::Netdev, tap_name);
    table.add_chain("to_guest", Some(Hook::Ingress(&extra_interface.interface))).add_rule(&[Forward(tap_index)]);
    let mut from_guest_chain = table.add_chain("from_guest", Some(Hook::Ingress(tap_name)));
    if extra_interface.serves_dhcp {
        let dhcp_port_match = DestinationPort(Protocol::Udp, DHCP_SERVER_PORT);
        from_guest_chain.add_rule(&[IsIpv4, DestinationAddress(Ipv4Addr::BROADCAST.into()), dhcp_port_match, Accept]);
    }
    from_guest_chain.add_rule(&[Forward(interface_index)]);
    batch
        .replace_table(Family::Inet, tap_name)
        .add_chain("postrouting", Some(Hook::Postrouting))
        .add_rule(&[OutputInterface(tap_name), SourcePort(Protocol::Udp, DHCP_SERVER_PORT), Accept])
        .add_rule(&[OutputInterface(tap_name), Drop])
        .add_rule(&[OutputInterface(&extra_interface.interface), Drop]);
    batch.into_bytes()
}

pub fn build_redirect_removal(tap_name: &str) -> Vec<u8> {
    let mut batch = Batch::default();
    batch.delete_table(Family::Netdev, tap_name);
    batch.delete_table(Family::Inet, tap_name);
    batch.delete_table(Family::Netdev, &format_capture_tap_name(tap_name));
    batch.into_bytes()
}

pub fn format_capture_tap_name(tap_name: &str) -> String {
    format!("{tap_name}c")
}

/// Mirrors the frames that `tap_name` sends to the guest, and forwards those that the runner writes.
pub fn build_capture_rules(
    tap_name: &str,
    tap_index: u32,
    capture_tap_index: u32,
    extra_interface: Option<CapturedInterface>,
) -> Vec<u8> {
    let capture_tap_name = &format_capture_tap_name(tap_name);
    let mut batch = Batch::default();
    let mut table = batch.replace_table(Family::Netdev, capture_tap_name);
    table.add_chain("to_runner", Some(Hook::Egress(tap_name))).add_rule(&[Mirror(capture_tap_index)]);
    let mut from_runner_chain = table.add_chain("from_runner", Some(Hook::Ingress(capture_tap_name)));
    if let Some(CapturedInterface { interface_index, mac }) = extra_interface {
        from_runner_chain.add_rule(&[SourceMac(mac), Forward(interface_index)]);
    }
    from_runner_chain.add_rule(&[Forward(tap_index)]);
    batch.into_bytes()
}
