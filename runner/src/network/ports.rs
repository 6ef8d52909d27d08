//! The ports that are forwarded from the pod to the guest.

use std::ops::RangeInclusive;

use anyhow::Result;
use bellows_protocol::agent::SSH_PORT;
use bellows_protocol::node_agent::PortRange;
use bellows_shared::vm::{Protocol, VirtualMachineSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Returns the guest's declared ports and its readiness probe's port, except the ports that the runner listens on. The
/// port of the agent's SSH server is never forwarded as part of a range.
pub fn list_forwarded_ports(spec: &VirtualMachineSpec, protocol: Protocol) -> Result<Vec<PortRange>> {
    let mut is_forwarded = vec![false; 1 << u16::BITS];
    let mut set_forwarded = |ports: RangeInclusive<i32>, value| {
        is_forwarded[usize::from(u16::try_from(*ports.start())?)..=usize::from(u16::try_from(*ports.end())?)]
            .fill(value);
        anyhow::Ok(())
    };
    let declared_ports = spec.guest.ports.iter().filter(|port| port.protocol == protocol);
    declared_ports.clone().try_for_each(|port| set_forwarded(port.to_range(), true))?;
    if protocol == Protocol::Tcp {
        set_forwarded(SSH_PORT.into()..=SSH_PORT.into(), false)?;
        let single_ports = declared_ports.filter(|port| port.end_port.is_none()).map(|port| port.port);
        single_ports.chain(find_probe_port(spec)).try_for_each(|port| set_forwarded(port..=port, true))?;
        list_listening_ports(spec).try_for_each(|port| set_forwarded(port..=port, false))?;
    }
    let mut ranges = Vec::<PortRange>::new();
    for port in (0..=u16::MAX).filter(|&port| is_forwarded[usize::from(port)]) {
        match ranges.last_mut() {
            Some((_, last_port)) if *last_port + 1 == port => *last_port = port,
            _ => ranges.push((port, port)),
        }
    }
    Ok(ranges)
}

fn find_probe_port(spec: &VirtualMachineSpec) -> Option<i32> {
    spec.readiness_probe.as_ref().and_then(|probe| {
        let port = probe
            .http_get
            .as_ref()
            .map(|http_get| &http_get.port)
            .or(probe.tcp_socket.as_ref().map(|tcp_socket| &tcp_socket.port));
        match port {
            Some(IntOrString::Int(port_number)) => Some(*port_number),
            // A named port refers to one of the declared ports.
            _ => probe.grpc.as_ref().map(|grpc| grpc.port),
        }
    })
}

fn list_listening_ports(spec: &VirtualMachineSpec) -> impl Iterator<Item = i32> {
    let runner_ports = [
        Some(spec.qmp),
        spec.enable_qmp_manual.then_some(spec.qmp_manual),
        spec.enable_network_monitoring.then_some(spec.runner_port),
    ];
    runner_ports.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn list_tcp_and_udp_ports(spec: Value) -> [Vec<PortRange>; 2] {
        let spec = serde_json::from_value(spec).unwrap();
        [Protocol::Tcp, Protocol::Udp].map(|protocol| list_forwarded_ports(&spec, protocol).unwrap())
    }

    #[test]
    fn a_probes_port_is_forwarded_but_never_the_runners_own() {
        let list_ports = |probe_port: i32| {
            list_tcp_and_udp_ports(json!({
                "guest": { "ports": [{ "port": 53, "protocol": "UDP" }] },
                "readinessProbe": { "tcpSocket": { "port": probe_port } },
            }))
        };
        assert_eq!(list_ports(80), [vec![(80, 80)], vec![(53, 53)]]);
        assert_eq!(list_ports(20183), [vec![], vec![(53, 53)]]);
        assert_eq!(list_ports(20184), [vec![(20184, 20184)], vec![(53, 53)]]);
    }

    #[test]
    fn a_range_excludes_the_control_port_and_the_agents_ssh_port() {
        let ports = ["TCP", "UDP"].map(|protocol| json!({ "port": 1, "endPort": 65535, "protocol": protocol }));
        assert_eq!(
            list_tcp_and_udp_ports(json!({ "guest": { "ports": ports } })),
            [vec![(1, 20021), (20023, 20182), (20184, 65535)], vec![(1, 65535)]]
        );
    }
}
