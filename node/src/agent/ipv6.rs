//! IPv6 NAT between a pod and its guest, without the kernel's forwarding path.
//!
//! IPv6 forwarding can be enabled only in `/proc/sys`, which is read-only in a pod and inaccessible to the agent. So a
//! packet to forward takes the input path, where connection tracking and NAT apply too, and is then sent as a copy:
//!
//! ```text
//! prerouting: DNAT, set the mark ─▶ routed as local by the mark ─▶ input: filter, SNAT, confirm, `dup` and drop
//! ```

use std::net::Ipv6Addr;

use anyhow::{Context, Result};
use bellows_protocol::guest_link::{
    GUEST_IPV6_ADDRESS, IPV6_METADATA_NETWORKS, IPV6_PREFIX_LENGTH, POD_IPV6_ADDRESS, ROUTER_IPV6_ADDRESS,
};
use bellows_protocol::node_agent::{PRIMARY_TAP_NAME, ROUTER_TAP_NAME, TAP_NAME_PREFIX, TrafficPolicy};
use bellows_protocol::tun::TapMode;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::LinkFlags;
use netlink_packet_route::route::{RouteAttribute, RouteMessage, RouteProtocol, RouteType};
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::descriptors::PodDescriptors;
use super::netlink::{NetlinkSocket, ignore_errno};
use super::nftables::Statement::*;
use super::nftables::{Batch, Family, Hook, Icmpv6, Table};
use super::rulesets::{
    FORWARDING_MARK, LINK_LOCAL_CHAIN, PORTS_CHAIN, TABLE_NAME, add_link_local_chain, add_ports_chain,
};

const LOCAL_DELIVERY_TABLE: u8 = 100;
const LOCAL_DELIVERY_RULE_PRIORITY: u32 = 100;
/// The first byte of a link-local address, and of a multicast address.
const LINK_SCOPE_PREFIXES: [u16; 2] = [0xfe00, 0xff00];

pub fn set_up_ipv6(pod_address: Ipv6Addr, policy: &TrafficPolicy, descriptors: &PodDescriptors) -> Result<()> {
    let route_socket = &descriptors.route_socket;
    descriptors.attach_tap(ROUTER_TAP_NAME, TapMode::Ethernet)?;
    route_socket.configure_link(ROUTER_TAP_NAME, LinkFlags::Up, Vec::new())?;
    let mut address_message = AddressMessage::default();
    address_message.header.family = AddressFamily::Inet6;
    address_message.header.prefix_len = IPV6_PREFIX_LENGTH;
    address_message.header.flags = AddressHeaderFlags::NoDad;
    address_message.attributes = vec![AddressAttribute::Local(POD_IPV6_ADDRESS.into())];
    route_socket.add_address(PRIMARY_TAP_NAME, address_message)?;
    route_marked_packets_locally(route_socket)?;
    let primary_tap_index = route_socket.get_interface_index(PRIMARY_TAP_NAME)?;
    let router_tap_index = route_socket.get_interface_index(ROUTER_TAP_NAME)?;
    descriptors
        .install_rules(&build_ipv6_rules(pod_address, policy, primary_tap_index, router_tap_index))
        .context("IPv6 requires the kernel modules nft_dup_ipv6 and nft_fwd_netdev")
}

fn route_marked_packets_locally(route_socket: &NetlinkSocket) -> Result<()> {
    let mut route = RouteMessage::default();
    route.header.address_family = AddressFamily::Inet6;
    route.header.table = LOCAL_DELIVERY_TABLE;
    route.header.protocol = RouteProtocol::Static;
    route.header.kind = RouteType::Local;
    route.attributes = vec![RouteAttribute::Oif(route_socket.get_interface_index("lo")?)];
    route_socket
        .execute_route_request(RouteNetlinkMessage::NewRoute(route), NLM_F_CREATE | NLM_F_REPLACE)
        .with_context(|| format!("cannot add a local route to IPv6 routing table {LOCAL_DELIVERY_TABLE}"))?;
    let mut rule = RuleMessage::default();
    rule.header.family = AddressFamily::Inet6;
    rule.header.table = LOCAL_DELIVERY_TABLE;
    rule.header.action = RuleAction::ToTable;
    rule.attributes =
        vec![RuleAttribute::Priority(LOCAL_DELIVERY_RULE_PRIORITY), RuleAttribute::FwMark(FORWARDING_MARK)];
    let result = route_socket.execute_route_request(RouteNetlinkMessage::NewRule(rule), NLM_F_CREATE | NLM_F_EXCL);
    ignore_errno(result, libc::EEXIST)
        .with_context(|| format!("cannot add the rule for IPv6 routing table {LOCAL_DELIVERY_TABLE}"))
}

pub fn build_ipv6_rules(
    pod_address: Ipv6Addr,
    policy: &TrafficPolicy,
    primary_tap_index: u32,
    router_tap_index: u32,
) -> Vec<u8> {
    let mut batch = Batch::default();
    let mut table = batch.replace_table(Family::Ipv6, TABLE_NAME);
    add_nat_rules(&mut table, pod_address, policy);
    add_forwarding_rules(&mut table, pod_address, policy);

    // The pod's own network stack would answer as a host, and the guest would then delete its default route.
    let mut table = batch.replace_table(Family::Netdev, ROUTER_TAP_NAME);
    table
        .add_chain("from_guest", Some(Hook::Ingress(PRIMARY_TAP_NAME)))
        .add_rule(&[Icmpv6Type(Icmpv6::RouterSolicitation), Forward(router_tap_index)])
        .add_rule(&[
            Icmpv6Type(Icmpv6::NeighborSolicitation),
            NeighborTarget(ROUTER_IPV6_ADDRESS),
            Forward(router_tap_index),
        ]);
    table.add_chain("to_guest", Some(Hook::Ingress(ROUTER_TAP_NAME))).add_rule(&[Forward(primary_tap_index)]);
    batch.into_bytes()
}

fn add_nat_rules(table: &mut Table, pod_address: Ipv6Addr, policy: &TrafficPolicy) {
    add_ports_chain(table, policy, GUEST_IPV6_ADDRESS.into());
    let forward_ports = [DestinationAddress(pod_address.into()), Jump(PORTS_CHAIN)];
    table.add_chain("prerouting", Some(Hook::NatPrerouting)).add_rule(&forward_ports);
    table.add_chain("output", Some(Hook::NatOutput)).add_rule(&forward_ports);
    table.add_chain("input", Some(Hook::NatInput)).add_rule(&[
        HasMark(FORWARDING_MARK),
        InputInterface(PRIMARY_TAP_NAME),
        SourceNat(pod_address.into()),
    ]);
}

fn add_forwarding_rules(table: &mut Table, pod_address: Ipv6Addr, policy: &TrafficPolicy) {
    let mut mark_chain = table.add_chain("mark", Some(Hook::Prerouting));
    for local_address in [pod_address, POD_IPV6_ADDRESS] {
        mark_chain.add_rule(&[DestinationAddress(local_address.into()), Accept]);
    }
    for prefix in LINK_SCOPE_PREFIXES {
        mark_chain.add_rule(&[DestinationNetwork((Ipv6Addr::new(prefix, 0, 0, 0, 0, 0, 0, 0).into(), 8)), Accept]);
    }
    let (guest_address, set_mark) = (GUEST_IPV6_ADDRESS.into(), SetMark(FORWARDING_MARK));
    mark_chain.add_rule(&[InputInterface(PRIMARY_TAP_NAME), SourceAddress(guest_address), IsValidConnection, set_mark]);
    for connection_match in [IsEstablishedOrRelated, HasDestinationNat] {
        let input_match = InputLacksPrefix(TAP_NAME_PREFIX);
        mark_chain.add_rule(&[input_match, DestinationAddress(guest_address), connection_match, set_mark]);
    }

    add_link_local_chain(table, policy, Family::Ipv6);
    let mut filter_chain = table.add_chain("filter", Some(Hook::Input));
    for (address, prefix_length) in IPV6_METADATA_NETWORKS {
        filter_chain.add_rule(&[
            InputInterface(PRIMARY_TAP_NAME),
            DestinationNetwork((address.into(), prefix_length)),
            IsOriginalDirection,
            Jump(LINK_LOCAL_CHAIN),
        ]);
    }
    table.add_chain("forward", Some(Hook::InputAfterConntrack)).add_rule(&[HasMark(FORWARDING_MARK), Duplicate, Drop]);
}
