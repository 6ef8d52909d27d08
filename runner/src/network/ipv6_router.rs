//! Advertises the guest's IPv6 default router, and answers neighbor solicitations for it (RFC 4861).
//!
//! The node agent redirects those solicitations to a tap device, and that device's frames to the guest.

use std::fs::File;
use std::io::{Read, Write};
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Result;
use bellows_protocol::guest_link::{GATEWAY_MAC, ROUTER_IPV6_ADDRESS};
use etherparse::icmpv6::RouterAdvertisementHeader;
use etherparse::{Icmpv6Type, PacketHeaders, TransportHeader};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::neighbor_discovery::{Endpoint, build_frame, build_neighbor_advertisement};

const ROUTER: Endpoint = (GATEWAY_MAC, ROUTER_IPV6_ADDRESS);
const ROUTER_LIFETIME_SECONDS: u16 = 9000;
const ADVERTISEMENT_INTERVAL: Duration = Duration::from_secs(1800);
const ALL_NODES_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_NODES_MAC: [u8; 6] = [0x33, 0x33, 0, 0, 0, 1];
/// The type of each option, and its length in units of 8 bytes.
const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
const MTU_OPTION: [u8; 2] = [5, 1];

pub fn start_router(router_tap: OwnedFd, mtu: u32) -> Result<()> {
    fcntl(&router_tap, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // SAFETY: a `File` owns its descriptor, and never replaces it.
    let router_tap = unsafe { AsyncFd::register(File::from(router_tap)) }.map_err(std::io::Error::from)?;
    tokio::spawn(async move {
        let mut advertisement_timer = tokio::time::interval(ADVERTISEMENT_INTERVAL);
        let mut frame = [0; 256];
        loop {
            let reply = tokio::select! {
                _ = advertisement_timer.tick() => Some(build_router_advertisement(mtu)),
                Ok(frame_bytes) = router_tap.async_io(Interest::READABLE, |mut tap| tap.read(&mut frame)) => {
                    build_reply(&frame[..frame_bytes], mtu)
                }
            };
            if let Some(reply) = reply {
                let _ = router_tap.get_ref().write(&reply);
            }
        }
    });
    Ok(())
}

fn build_reply(frame: &[u8], mtu: u32) -> Option<Vec<u8>> {
    let headers = PacketHeaders::from_ethernet_slice(frame).ok()?;
    let Some(TransportHeader::Icmpv6(icmp_header)) = headers.transport else { return None };
    match icmp_header.icmp_type {
        Icmpv6Type::RouterSolicitation => Some(build_router_advertisement(mtu)),
        Icmpv6Type::NeighborSolicitation if headers.payload.slice().starts_with(&ROUTER_IPV6_ADDRESS.octets()) => {
            let client = (headers.link?.ethernet2()?.source, headers.net?.ipv6_ref()?.0.source_addr());
            Some(build_neighbor_advertisement(ROUTER, client, true))
        }
        _ => None,
    }
}

/// Advertises no prefix, so the guest's only routable address is the one from DHCPv6.
fn build_router_advertisement(mtu: u32) -> Vec<u8> {
    let header = RouterAdvertisementHeader {
        cur_hop_limit: 64,
        managed_address_config: true,
        other_config: true,
        router_lifetime: ROUTER_LIFETIME_SECONDS,
    };
    let unspecified_timers = [0; 8];
    let payload =
        [&unspecified_timers[..], &SOURCE_MAC_OPTION, &GATEWAY_MAC, &MTU_OPTION, &[0; 2], &mtu.to_be_bytes()].concat();
    build_frame(ROUTER, (ALL_NODES_MAC, ALL_NODES_ADDRESS), Icmpv6Type::RouterAdvertisement(header), &payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send_solicitation(icmp_type: Icmpv6Type, payload: &[u8]) -> Option<Icmpv6Type> {
        let reply = build_reply(&build_frame(ROUTER, (ALL_NODES_MAC, ALL_NODES_ADDRESS), icmp_type, payload), 1500)?;
        Some(PacketHeaders::from_ethernet_slice(&reply).unwrap().transport?.icmpv6()?.icmp_type)
    }

    #[test]
    fn a_router_advertisement_directs_the_guest_to_dhcpv6() {
        let reply = send_solicitation(Icmpv6Type::RouterSolicitation, &[]);
        assert!(matches!(reply, Some(Icmpv6Type::RouterAdvertisement(header)) if header.managed_address_config));
    }

    #[test]
    fn only_the_routers_address_is_advertised_and_with_the_router_flag() {
        let solicit_address =
            |address: Ipv6Addr| send_solicitation(Icmpv6Type::NeighborSolicitation, &address.octets());
        let reply = solicit_address(ROUTER_IPV6_ADDRESS);
        assert!(matches!(reply, Some(Icmpv6Type::NeighborAdvertisement(flags)) if flags.router));
        assert_eq!(solicit_address(Ipv6Addr::LOCALHOST), None);
    }
}
