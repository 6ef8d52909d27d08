//! The cluster's networks. One bridge in the control plane's namespace connects the machines, and a second carries the
//! overlay. No machine has a default route.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};

use super::ip_family::{IpFamily, IpVersion};
use super::machine::Machine;
use crate::cache::write_file;
use crate::process::RunCommand;

/// The overlay bridge of every machine. These bridges are connected into one layer-2 network.
pub const OVERLAY_BRIDGE: &str = "neon-br0";
pub const API_PORT: u16 = 6443;
/// The control plane's overlay address, from which tests connect to guests.
const OVERLAY_ADDRESS: &str = "10.100.0.1/16";

/// The control plane's bridges, for the node network and for the overlay.
pub const BRIDGES: [&str; 2] = ["eth0", OVERLAY_BRIDGE];

pub fn create_bridge(ip_family: IpFamily) -> Result<()> {
    run_ip(&format!("link add eth0 address {} type bridge", Machine::ControlPlane.get_mac_address(0)))?;
    configure_interfaces(Machine::ControlPlane, ip_family)?;
    run_ip(&format!("address add {OVERLAY_ADDRESS} dev {OVERLAY_BRIDGE}"))
}

pub fn join_bridge(node: Machine, ip_family: IpFamily, control_plane_namespace: File) -> Result<()> {
    let namespace_path = format!("/proc/1/fd/{}", control_plane_namespace.as_raw_fd());
    let run_ip_on_control_plane = |arguments: String| {
        Command::new("nsenter")
            .arg(format!("--net={namespace_path}"))
            .arg("ip")
            .args(arguments.split(' '))
            .capture_stdout()
    };
    // The kernel deletes the veth pairs of the node's previous boot asynchronously.
    run_ip_on_control_plane(format!("link delete {node}")).ok();
    run_ip_on_control_plane(format!("link delete overlay-{node}")).ok();
    run_ip(&format!(
        "link add eth0 address {} type veth peer name {node} netns {namespace_path}",
        node.get_mac_address(0)
    ))?;
    run_ip_on_control_plane(format!("link set {node} master eth0 up"))?;
    configure_interfaces(node, ip_family)?;
    run_ip(&format!(
        "link add overlay up master {OVERLAY_BRIDGE} type veth peer name overlay-{node} netns {namespace_path}"
    ))?;
    run_ip_on_control_plane(format!("link set overlay-{node} master {OVERLAY_BRIDGE} up")).map(drop)
}

/// Runs inside a VM node, whose two NICs are attached to [`BRIDGES`].
pub fn configure_vm_node(node: Machine, ip_family: IpFamily) -> Result<()> {
    configure_interfaces(node, ip_family)?;
    run_ip(&format!("link set eth1 master {OVERLAY_BRIDGE} up"))
}

fn configure_interfaces(machine: Machine, ip_family: IpFamily) -> Result<()> {
    let forwarding = if machine == Machine::ControlPlane { "0" } else { "1" };
    write_file("/proc/sys/net/ipv4/ip_forward".as_ref(), forwarding)?;
    if ip_family.has_ipv6() {
        configure_ipv6(forwarding).context("cannot configure IPv6; if the kernel lacks it, use `--ip-family ipv4`")?;
    }
    // A node's conntrack would see only part of a connection whose guest migrates. Without br_netfilter, the files do
    // not exist.
    write_file("/proc/sys/net/bridge/bridge-nf-call-iptables".as_ref(), "0").ok();
    write_file("/proc/sys/net/bridge/bridge-nf-call-ip6tables".as_ref(), "0").ok();
    run_ip(&format!("link add {OVERLAY_BRIDGE} address {} up type bridge", machine.get_mac_address(2)))?;
    run_ip("link set lo up")?;
    run_ip("link set eth0 up")?;
    run_ip(&format!("address add {}/24 dev eth0", machine.get_management_address()))?;
    if ip_family.has_ipv6() {
        run_ip(&format!("address add {}/64 dev eth0 nodad", machine.get_address(IpVersion::V6)))?;
    }
    ip_family.list_versions().iter().try_for_each(|&version| add_routes(machine, version))
}

/// Disables duplicate address detection, during which a node cannot solicit a neighbor for a packet that it forwards.
/// These sysctls belong to the machine's network namespace.
fn configure_ipv6(forwarding: &str) -> Result<()> {
    let sysctls = [
        ("all/accept_dad", "0"),
        ("default/accept_dad", "0"),
        ("eth0/accept_dad", "0"),
        ("all/forwarding", forwarding),
    ];
    sysctls.iter().try_for_each(|(name, value)| write_file(format!("/proc/sys/net/ipv6/conf/{name}").as_ref(), value))
}

fn add_routes(machine: Machine, version: IpVersion) -> Result<()> {
    if machine != Machine::ControlPlane {
        run_ip(&format!("route add {} dev eth0", version.get_service_cidr()))?;
    }
    for node in Machine::NODES.into_iter().filter(|node| *node != machine) {
        run_ip(&format!("route add {} via {}", node.get_pod_cidr(version), node.get_address(version)))?;
    }
    Ok(())
}

pub fn run_ip(arguments: &str) -> Result<()> {
    Command::new("ip").args(arguments.split(' ')).run_checked()
}

/// Proxies each connection to the API server. A listener stays in the network namespace in which it was created, so one
/// on the host's loopback interface exposes the API server to the host.
pub fn relay_to_api_server(listener: TcpListener) {
    thread::spawn(move || {
        for client_stream in listener.incoming().flatten() {
            thread::spawn(move || relay_connection(&client_stream));
        }
    });
}

fn relay_connection(client_stream: &TcpStream) -> io::Result<()> {
    let server_stream = &TcpStream::connect((Ipv4Addr::LOCALHOST, API_PORT))?;
    let copy_stream = |mut source: &TcpStream, mut destination: &TcpStream| {
        let copy_result = destination.set_nodelay(true).and_then(|()| io::copy(&mut source, &mut destination));
        destination.shutdown(if copy_result.is_ok() { Shutdown::Write } else { Shutdown::Both })
    };
    thread::scope(|scope| {
        scope.spawn(|| copy_stream(client_stream, server_stream));
        copy_stream(server_stream, client_stream)
    })
}
