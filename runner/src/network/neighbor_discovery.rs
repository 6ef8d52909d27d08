//! Builds IPv6 neighbor discovery messages (RFC 4861).

use std::net::Ipv6Addr;

use etherparse::icmpv6::NeighborAdvertisementHeader;
use etherparse::{Icmpv6Type, PacketBuilder};

/// A host ignores neighbor discovery messages with any other hop limit.
const HOP_LIMIT: u8 = 255;
/// The option's type, and its length in units of 8 bytes.
const TARGET_MAC_OPTION: [u8; 2] = [2, 1];

/// A MAC address and an IPv6 address.
pub type Endpoint = ([u8; 6], Ipv6Addr);

/// Builds the reply to a solicitation from `client` for the address of `target`.
pub fn build_neighbor_advertisement(target: Endpoint, client: Endpoint, is_router: bool) -> Vec<u8> {
    let flags = NeighborAdvertisementHeader { router: is_router, solicited: true, r#override: true };
    let payload = [&target.1.octets()[..], &TARGET_MAC_OPTION, &target.0].concat();
    build_frame(target, client, Icmpv6Type::NeighborAdvertisement(flags), &payload)
}

pub fn build_frame(source: Endpoint, destination: Endpoint, icmp_type: Icmpv6Type, payload: &[u8]) -> Vec<u8> {
    let builder = PacketBuilder::ethernet2(source.0, destination.0)
        .ipv6(source.1.octets(), destination.1.octets(), HOP_LIMIT)
        .icmpv6(icmp_type);
    let mut frame = Vec::new();
    builder.write(&mut frame, payload).expect("the payload fits an IPv6 packet");
    frame
}
