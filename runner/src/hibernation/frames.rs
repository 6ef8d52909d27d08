//! Decides whether a frame is traffic for the guest, and builds the replies that keep its peers connected while it is
//! hibernated. Performs no I/O.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bellows_protocol::agent::SSH_PORT;
use bellows_protocol::guest_link::GATEWAY;
use bellows_shared::vm::{Port, Protocol};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacket, Icmpv6Type, NetHeaders, PacketBuilder, PacketHeaders, PayloadSlice,
    TcpHeader, TcpOptionElement, TransportHeader,
};

use crate::network::capture::GuestInterface;
use crate::network::neighbor_discovery::build_neighbor_advertisement;

/// The source ports of the runner's readiness probes. They are outside Linux's ephemeral range.
pub const PROBE_SOURCE_PORTS: RangeInclusive<u16> = 61_000..=61_999;
/// The ports of an image's own SSH server, and of the agent's.
const SSH_PORTS: [u16; 2] = [22, SSH_PORT];
const MAX_CONNECTION_COUNT: usize = 4096;
/// A peer may answer the reply to an ACK that was not a keep-alive. This interval prevents a loop.
const MIN_REPLY_INTERVAL: Duration = Duration::from_millis(500);
/// The guest's real window is unknown. With 0, the peer could not send the data that wakes it.
const REPLY_WINDOW_SIZE: u16 = 1024;
const REPLY_HOP_LIMIT: u8 = 64;

#[derive(Debug, PartialEq)]
pub enum FrameClass {
    /// TCP or UDP to a port in `spec.guest.ports`.
    ListedPort,
    /// TCP from the runner's container to the guest's SSH server.
    Ssh,
    /// An address resolution request or a TCP keep-alive, with the guest's reply.
    NeedsReply(Vec<u8>),
    OtherUnicast,
    Ignored,
}

struct Connection {
    acknowledgment_number: u32,
    replied_at: Option<Instant>,
}

pub struct FrameClassifier {
    ports: Vec<Port>,
    /// Keyed by the peer's address, the peer's port and the guest's port.
    connections: HashMap<(IpAddr, u16, u16), Connection>,
}

impl FrameClassifier {
    pub fn new(ports: Vec<Port>) -> Self {
        Self { ports, connections: HashMap::new() }
    }

    /// Must be called after any frame was missed.
    pub fn clear_connections(&mut self) {
        self.connections = HashMap::new();
    }

    pub fn classify_frame(&mut self, guest: &GuestInterface, frame: &[u8], now: Instant) -> FrameClass {
        self.try_classify_frame(guest, frame, now).unwrap_or(FrameClass::Ignored)
    }

    fn try_classify_frame(&mut self, guest: &GuestInterface, frame: &[u8], now: Instant) -> Option<FrameClass> {
        let PacketHeaders { link, net, transport, payload, .. } = PacketHeaders::from_ethernet_slice(frame).ok()?;
        let (ethernet, network_headers) = (link?.ethernet2()?, net?);
        let (source_address, guest_address): (IpAddr, IpAddr) = match &network_headers {
            NetHeaders::Arp(request) => return build_arp_reply(guest, request).map(FrameClass::NeedsReply),
            NetHeaders::Ipv4(header, _) => (header.source.into(), header.destination.into()),
            NetHeaders::Ipv6(header, _) => (header.source.into(), header.destination.into()),
        };
        let (protocol, source_port, guest_port) = match (&transport, source_address) {
            (Some(TransportHeader::Icmpv6(header)), IpAddr::V6(client_address))
                if header.icmp_type == Icmpv6Type::NeighborSolicitation =>
            {
                let target_address = Ipv6Addr::from(*payload.slice().first_chunk::<16>()?);
                let reply =
                    build_neighbor_advertisement((guest.mac, target_address), (ethernet.source, client_address), false);
                return guest.addresses.contains(&target_address.into()).then_some(FrameClass::NeedsReply(reply));
            }
            _ if ethernet.destination != guest.mac => return None,
            (Some(TransportHeader::Tcp(header)), _) => (Protocol::Tcp, header.source_port, header.destination_port),
            (Some(TransportHeader::Udp(header)), _) => (Protocol::Udp, header.source_port, header.destination_port),
            // The ports of a fragment are unknown.
            _ if matches!(&payload, PayloadSlice::Ip(payload) if payload.fragmented) => {
                return Some(FrameClass::ListedPort);
            }
            _ => return Some(FrameClass::OtherUnicast),
        };
        let is_from_runner =
            guest.extra_interface_index.is_none() && source_address == GATEWAY && protocol == Protocol::Tcp;
        if is_from_runner && PROBE_SOURCE_PORTS.contains(&source_port) {
            return None;
        }
        if let Some(TransportHeader::Tcp(header)) = &transport
            && let Some(connection) = self.record_segment(source_address, header, payload.slice().len())
        {
            if connection.replied_at.is_some_and(|replied_at| now - replied_at < MIN_REPLY_INTERVAL) {
                return None;
            }
            connection.replied_at = Some(now);
            let reply = build_keep_alive_reply((guest.mac, guest_address), (ethernet.source, source_address), header);
            return reply.map(FrameClass::NeedsReply);
        }
        let is_listed = |port: &Port| port.protocol == protocol && port.to_range().contains(&guest_port.into());
        Some(if is_from_runner && SSH_PORTS.contains(&guest_port) {
            FrameClass::Ssh
        } else if self.ports.iter().any(is_listed) {
            FrameClass::ListedPort
        } else {
            FrameClass::OtherUnicast
        })
    }

    /// Returns the segment's connection if the segment is a keep-alive: it has at most one byte and no PSH flag, and is not
    /// known to acknowledge new data.
    fn record_segment(
        &mut self,
        source_address: IpAddr,
        header: &TcpHeader,
        payload_bytes: usize,
    ) -> Option<&mut Connection> {
        if self.connections.len() >= MAX_CONNECTION_COUNT {
            self.connections.clear();
        }
        let TcpHeader { source_port, destination_port, acknowledgment_number, .. } = *header;
        let connection = self
            .connections
            .entry((source_address, source_port, destination_port))
            .or_insert(Connection { acknowledgment_number, replied_at: None });
        let has_progressed =
            std::mem::replace(&mut connection.acknowledgment_number, acknowledgment_number) != acknowledgment_number;
        let is_plain_ack = header.ack && !(header.syn || header.fin || header.rst || header.psh) && payload_bytes <= 1;
        (is_plain_ack && !has_progressed).then_some(connection)
    }
}

fn build_arp_reply(guest: &GuestInterface, request: &ArpPacket) -> Option<Vec<u8>> {
    let request = request.try_eth_ipv4().ok().filter(|request| {
        request.operation == ArpOperation::REQUEST && guest.addresses.contains(&request.target_ipv4.into())
    })?;
    let reply = ArpEthIpv4Packet {
        operation: ArpOperation::REPLY,
        sender_mac: guest.mac,
        sender_ipv4: request.target_ipv4,
        target_mac: request.sender_mac,
        target_ipv4: request.sender_ipv4,
    };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(guest.mac, request.sender_mac).arp(reply.into()).write(&mut frame).ok()?;
    Some(frame)
}

/// A keep-alive repeats the last byte that the guest has acknowledged (RFC 9293, section 3.8.4).
fn build_keep_alive_reply(
    guest: ([u8; 6], IpAddr),
    peer: ([u8; 6], IpAddr),
    keep_alive: &TcpHeader,
) -> Option<Vec<u8>> {
    let builder = PacketBuilder::ethernet2(guest.0, peer.0);
    let builder = match (guest.1, peer.1) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            builder.ipv4(source.octets(), destination.octets(), REPLY_HOP_LIMIT)
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => {
            builder.ipv6(source.octets(), destination.octets(), REPLY_HOP_LIMIT)
        }
        _ => return None,
    };
    // The guest's last timestamp is repeated, because its clock has stopped.
    let timestamps = keep_alive.options_iterator().flatten().filter_map(|option| match option {
        TcpOptionElement::Timestamp(peer_time, guest_time) => Some(TcpOptionElement::Timestamp(guest_time, peer_time)),
        _ => None,
    });
    let builder = builder
        .tcp(keep_alive.destination_port, keep_alive.source_port, keep_alive.acknowledgment_number, REPLY_WINDOW_SIZE)
        .ack(keep_alive.sequence_number.wrapping_add(1));
    let mut frame = Vec::new();
    builder.options(&Vec::from_iter(timestamps)).ok()?.write(&mut frame, &[]).ok()?;
    Some(frame)
}

#[cfg(test)]
mod tests {
    use bellows_protocol::guest_link::{GATEWAY_MAC, GUEST_ADDRESS, GUEST_IPV6_ADDRESS, POD_IPV6_ADDRESS};
    use etherparse::{IpHeaders, PacketBuilderStep};
    use serde_json::json;

    use super::*;
    use crate::network::neighbor_discovery::build_frame;

    const GUEST_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
    const CLIENT_ADDRESS: [u8; 4] = [10, 0, 0, 9];

    fn create_classifier() -> impl FnMut(&[u8], u64) -> FrameClass {
        let ports = serde_json::from_value(json!([{ "port": 80 }, { "port": 53, "protocol": "UDP" }])).unwrap();
        let (mut classifier, start_time) = (FrameClassifier::new(ports), Instant::now());
        move |frame, elapsed_seconds| {
            let now = start_time + Duration::from_secs(elapsed_seconds);
            classifier.classify_frame(&GuestInterface::new_primary(GUEST_MAC), frame, now)
        }
    }

    fn build_ip_packet(source_address: [u8; 4]) -> PacketBuilderStep<IpHeaders> {
        PacketBuilder::ethernet2(GATEWAY_MAC, GUEST_MAC).ipv4(source_address, GUEST_ADDRESS.octets(), 64)
    }

    fn serialize_segment(builder: PacketBuilderStep<TcpHeader>, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        builder.write(&mut frame, payload).unwrap();
        frame
    }

    fn build_ack(acknowledgment_number: u32, payload: &[u8]) -> Vec<u8> {
        serialize_segment(build_ip_packet(CLIENT_ADDRESS).tcp(40_000, 80, 99, 500).ack(acknowledgment_number), payload)
    }

    #[test]
    fn only_listed_ports_and_the_runners_ssh_are_traffic_and_its_probes_are_not() {
        let mut classify = create_classifier();
        for (source_address, source_port, guest_port, expected_class) in [
            (CLIENT_ADDRESS, 40_000, 80, FrameClass::ListedPort),
            (CLIENT_ADDRESS, 61_000, 80, FrameClass::ListedPort),
            (CLIENT_ADDRESS, 40_000, 53, FrameClass::OtherUnicast),
            (CLIENT_ADDRESS, 40_000, 22, FrameClass::OtherUnicast),
            (GATEWAY.octets(), 40_000, SSH_PORT, FrameClass::Ssh),
            (GATEWAY.octets(), 40_000, 80, FrameClass::ListedPort),
            (GATEWAY.octets(), 61_000, 80, FrameClass::Ignored),
        ] {
            let frame =
                serialize_segment(build_ip_packet(source_address).tcp(source_port, guest_port, 1, 500).syn(), &[]);
            assert_eq!(classify(&frame, 0), expected_class, "{source_address:?}:{source_port} to port {guest_port}");
        }
        for (guest_port, expected_class) in [(53, FrameClass::ListedPort), (80, FrameClass::OtherUnicast)] {
            let mut frame = Vec::new();
            build_ip_packet(CLIENT_ADDRESS).udp(40_000, guest_port).write(&mut frame, b"query").unwrap();
            assert_eq!(classify(&frame, 0), expected_class);
        }
    }

    #[test]
    fn a_keep_alive_is_replied_at_a_limited_rate_and_an_acknowledgment_of_new_data_is_traffic() {
        let mut classify = create_classifier();
        let FrameClass::NeedsReply(reply) = classify(&build_ack(500, &[]), 0) else {
            panic!("the keep-alive has no reply")
        };
        let header = PacketHeaders::from_ethernet_slice(&reply).unwrap().transport.unwrap().tcp().unwrap();
        assert_eq!((header.destination_port, header.sequence_number, header.acknowledgment_number), (40_000, 500, 100));
        assert_eq!(classify(&build_ack(500, &[]), 0), FrameClass::Ignored);
        assert_eq!(classify(&build_ack(500, &[0]), 1), FrameClass::NeedsReply(reply));
        assert_eq!(classify(&build_ack(501, &[]), 2), FrameClass::ListedPort);
        assert_eq!(classify(&build_ack(501, b"data"), 3), FrameClass::ListedPort);
    }

    #[test]
    fn address_resolution_is_answered_only_for_the_guests_addresses() {
        let mut classify = create_classifier();
        for (target_address, is_answered) in [(GUEST_ADDRESS, true), (GATEWAY, false)] {
            let request = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: GATEWAY_MAC,
                sender_ipv4: CLIENT_ADDRESS,
                target_mac: [0; 6],
                target_ipv4: target_address.octets(),
            };
            let mut frame = Vec::new();
            PacketBuilder::ethernet2(GATEWAY_MAC, [0xff; 6]).arp(request.into()).write(&mut frame).unwrap();
            assert_eq!(matches!(classify(&frame, 0), FrameClass::NeedsReply(_)), is_answered, "{target_address}");
        }
        for (target_address, is_answered) in [(GUEST_IPV6_ADDRESS, true), (POD_IPV6_ADDRESS, false)] {
            let (source, destination) = ((GATEWAY_MAC, POD_IPV6_ADDRESS), ([0x33; 6], target_address));
            let frame = build_frame(source, destination, Icmpv6Type::NeighborSolicitation, &target_address.octets());
            assert_eq!(matches!(classify(&frame, 0), FrameClass::NeedsReply(_)), is_answered, "{target_address}");
        }
    }

    #[test]
    fn a_mutated_frame_never_gets_a_reply_with_another_source_mac() {
        let (mut classify, mut rng, mut reply_count) = (create_classifier(), fastrand::Rng::with_seed(1), 0);
        for iteration in 0..20_000 {
            let mut frame = build_ack(500, &[]);
            for _ in 0..rng.usize(1..4) {
                let index = rng.usize(..frame.len());
                frame[index] = rng.u8(..);
            }
            frame.truncate(rng.usize(40..100));
            if let FrameClass::NeedsReply(reply) = classify(&frame, iteration) {
                assert_eq!(reply[6..12], GUEST_MAC);
                reply_count += 1;
            }
        }
        assert!(reply_count > 1000, "{reply_count} replies");
    }
}
