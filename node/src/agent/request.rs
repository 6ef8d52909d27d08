//! Parses a request, and checks it against the agent's limits.

use anyhow::{Context, Result, ensure};
use bellows_protocol::node_agent::{
    CapturedInterface, NetworkRequest, POD_INTERFACE, Request, TAP_NAME_PREFIX, TrafficPolicy,
};

/// Each port range and each address is a rule, whose kernel memory is charged to the agent. Both limits exceed
/// those of admission.
const MAX_PORT_RANGE_COUNT: usize = 320;
const MAX_ADDRESS_COUNT: usize = 96;

pub fn parse_request(packet: &[u8]) -> Result<Request> {
    let request = serde_json::from_slice(packet)
        .with_context(|| format!("cannot parse the request of {} bytes", packet.len()))?;
    match &request {
        Request::Network(
            NetworkRequest::SetUpPrimaryInterface { policy, .. } | NetworkRequest::SetUpIpv6 { policy, .. },
        ) => check_policy_size(policy)?,
        Request::Network(NetworkRequest::AttachInterface(extra_interface)) => ensure!(
            is_attachable(&extra_interface.interface),
            "invalid name for an extra interface: {:?}",
            extra_interface.interface
        ),
        Request::Network(
            NetworkRequest::DetachInterface { interface_index }
            | NetworkRequest::CaptureFrames { extra_interface: Some(CapturedInterface { interface_index, .. }) },
        ) => {
            ensure!(*interface_index != 0, "interfaceIndex must not be 0");
        }
        Request::Network(NetworkRequest::CaptureFrames { extra_interface: None })
        | Request::OfferDisk(_)
        | Request::TakeDisk(_) => {}
    }
    Ok(request)
}

fn check_policy_size(policy: &TrafficPolicy) -> Result<()> {
    let range_count = policy.tcp_ports.len() + policy.udp_ports.len();
    ensure!(
        range_count <= MAX_PORT_RANGE_COUNT,
        "{range_count} forwarded port ranges exceed the limit of {MAX_PORT_RANGE_COUNT}"
    );
    let address_count = policy.name_servers.len() + policy.allowed_link_local_addresses.len();
    ensure!(
        address_count <= MAX_ADDRESS_COUNT,
        "{address_count} name servers and link-local addresses exceed the limit of {MAX_ADDRESS_COUNT}"
    );
    Ok(())
}

fn is_attachable(interface_name: &str) -> bool {
    (1..libc::IFNAMSIZ).contains(&interface_name.len())
        && interface_name.chars().all(|character| character.is_ascii_alphanumeric() || "_.-".contains(character))
        && !["lo", POD_INTERFACE].contains(&interface_name)
        && !interface_name.starts_with(TAP_NAME_PREFIX)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use bellows_protocol::node_agent::{ExtraInterface, MAX_PACKET_BYTES};

    use super::*;
    use crate::agent::{ipv6, rulesets};

    /// Linux's default `net.core.wmem_default`, which limits a batch.
    const SEND_BUFFER_BYTES: usize = 212_992;

    fn build_attach_packet(interface: &str) -> Vec<u8> {
        let (interface, mac) = (interface.into(), [2, 0, 0, 0, 0, 1]);
        let extra_interface = ExtraInterface { interface, mac, mtu: 1500, is_multiqueue: true, serves_dhcp: true };
        serde_json::to_vec(&Request::Network(NetworkRequest::AttachInterface(extra_interface))).unwrap()
    }

    fn build_setup_packets(range_count: usize, address_count: usize) -> [Vec<u8>; 2] {
        let build_policy = |name_server: &str| TrafficPolicy {
            tcp_ports: vec![(65534, 65535); range_count],
            name_servers: vec![name_server.parse().unwrap(); address_count],
            ..Default::default()
        };
        let ipv4_policy = build_policy("169.254.100.100");
        let ipv6_policy = build_policy("fd00:1111:2222:3333:4444:5555:6666:7777");
        [
            NetworkRequest::SetUpPrimaryInterface { mtu: 1500, pod_address: None, policy: ipv4_policy },
            NetworkRequest::SetUpIpv6 { pod_address: Ipv6Addr::LOCALHOST, policy: ipv6_policy },
        ]
        .map(|request| serde_json::to_vec(&Request::Network(request)).unwrap())
    }

    /// Returns `None` if `packet` is rejected, or installs no rule.
    fn build_rule_batch(packet: &[u8]) -> Option<Vec<u8>> {
        let Request::Network(request) = parse_request(packet).ok()? else { return None };
        match request {
            NetworkRequest::SetUpPrimaryInterface { pod_address, policy, .. } => {
                Some(rulesets::build_primary_rules(pod_address, &policy))
            }
            NetworkRequest::SetUpIpv6 { pod_address, policy } => {
                Some(ipv6::build_ipv6_rules(pod_address, &policy, 3, 4))
            }
            NetworkRequest::AttachInterface(interface) => Some(rulesets::build_redirect_rules(&interface, 3, 4)),
            NetworkRequest::CaptureFrames { extra_interface } => {
                Some(rulesets::build_capture_rules("tap3", 4, 5, extra_interface))
            }
            NetworkRequest::DetachInterface { .. } => None,
        }
    }

    #[test]
    fn only_a_pods_extra_interface_can_be_attached() {
        assert!(parse_request(&build_attach_packet("net1")).is_ok());
        for interface in ["", "lo", "eth0", "eth0\0", "eth0:1", "tap0", "0123456789abcdef"] {
            assert!(parse_request(&build_attach_packet(interface)).is_err(), "interface {interface:?} was accepted");
        }
        let error = parse_request(br#"{"network": {"detachInterface": {"interfaceIndex": 0}}}"#).unwrap_err();
        assert_eq!(error.to_string(), "interfaceIndex must not be 0");
    }

    #[test]
    fn the_largest_request_fits_a_packet_and_a_batch_and_a_larger_one_is_rejected() {
        for packet in build_setup_packets(MAX_PORT_RANGE_COUNT, MAX_ADDRESS_COUNT) {
            assert!(packet.len() <= MAX_PACKET_BYTES, "the packet has {} bytes", packet.len());
            let batch = build_rule_batch(&packet).unwrap();
            assert!(batch.len() < SEND_BUFFER_BYTES - 32, "the batch has {} bytes", batch.len());
        }
        let oversized_packets =
            [build_setup_packets(MAX_PORT_RANGE_COUNT + 1, 0), build_setup_packets(0, MAX_ADDRESS_COUNT + 1)];
        assert!(oversized_packets.iter().flatten().all(|packet| parse_request(packet).is_err()));
    }

    #[test]
    fn randomly_mutated_requests_are_rejected_or_encoded_without_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let [ipv4_packet, ipv6_packet] = build_setup_packets(3, 2);
        let disk_packet = serde_json::to_vec(&Request::TakeDisk([7; 16])).unwrap();
        let extra_interface = Some(CapturedInterface { interface_index: 3, mac: [2; 6] });
        let capture_packet =
            serde_json::to_vec(&Request::Network(NetworkRequest::CaptureFrames { extra_interface })).unwrap();
        let packets = [build_attach_packet("net1"), ipv4_packet, ipv6_packet, disk_packet, capture_packet];
        let mut accepted_count = 0;
        for _ in 0..50_000 {
            let mut packet = rng.choice(&packets).unwrap().clone();
            for _ in 0..rng.usize(1..4) {
                let index = rng.usize(..packet.len());
                match rng.u8(..3) {
                    0 => packet[index] = rng.u8(..),
                    1 => packet.insert(index, *rng.choice(b"0123456789-.,\"\\[]{}").unwrap()),
                    _ => drop(packet.remove(index)),
                }
            }
            let Some(batch) = build_rule_batch(&packet) else { continue };
            assert!(batch.len() < SEND_BUFFER_BYTES);
            accepted_count += 1;
        }
        assert!((100..25_000).contains(&accepted_count), "{accepted_count} requests were accepted");
    }
}
