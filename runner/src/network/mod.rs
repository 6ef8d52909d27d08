//! The guest's network: a tap device behind NAT in the pod, and one for each extra interface.

pub mod capture;
mod dhcp;
mod dhcpv6;
pub mod extra;
mod ipv6_router;
mod metrics;
pub mod neighbor_discovery;
mod pod_interface;
mod ports;
mod settings;
pub mod ssh;
pub mod tap;

use std::fs;
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use bellows_protocol::agent::IpFamilies;
use bellows_protocol::node_agent::{NetworkRequest, POD_INTERFACE, PRIMARY_TAP_NAME, TrafficPolicy};
use bellows_shared::run_config::RunConfig;
use bellows_shared::vm::Protocol;

use self::dhcp::Lease;
use self::pod_interface::{find_ipv4_address, find_ipv6_address, read_interface_attribute};
pub use self::settings::Settings;
use crate::node_agent;

/// Linux's `HOST_NAME_MAX`.
const MAX_HOSTNAME_BYTES: usize = 64;

pub struct Network {
    /// The first queue of the tap device, which is deleted when its last queue is closed.
    pub first_tap_queue: OwnedFd,
    pub settings: Settings,
}

/// Calls `on_os_dhcp_request` whenever the guest's operating system, not its firmware, requests the DHCP lease.
pub async fn set_up_network(run_config: &RunConfig, on_os_dhcp_request: impl Fn() + Send + 'static) -> Result<Network> {
    let spec = &run_config.spec;
    let ipv4_address = find_ipv4_address(POD_INTERFACE)?.map(|address| address.ip);
    let ipv6_address = find_ipv6_address(POD_INTERFACE)?;
    let pod_hostname = nix::unistd::gethostname()?;
    let mut settings = Settings {
        hostname: format!("{:.MAX_HOSTNAME_BYTES$}", format!("vm-{}", pod_hostname.display()))
            .trim_end_matches(['-', '.'])
            .into(),
        mtu: read_interface_attribute(POD_INTERFACE, "mtu")?,
        resolv_conf: fs::read_to_string("/etc/resolv.conf").context("cannot read /etc/resolv.conf")?,
        ip_families: IpFamilies { has_ipv4: ipv4_address.is_some(), has_ipv6: false },
    };
    let policy = TrafficPolicy {
        tcp_ports: ports::list_forwarded_ports(spec, Protocol::Tcp)?,
        udp_ports: ports::list_forwarded_ports(spec, Protocol::Udp)?,
        name_servers: settings.list_name_servers(),
        allowed_link_local_addresses: run_config.allowed_link_local_addresses.clone(),
    };
    let request =
        NetworkRequest::SetUpPrimaryInterface { mtu: settings.mtu, pod_address: ipv4_address, policy: policy.clone() };
    let first_tap_queue = node_agent::configure_network(request).await?;
    if let Some(ipv6_address) = ipv6_address {
        match set_up_ipv6(ipv6_address, policy, &settings).await {
            Ok(()) => settings.ip_families.has_ipv6 = true,
            // The node's kernel may lack a module that only IPv6 requires.
            Err(error) if ipv4_address.is_some() => tracing::warn!("the guest has only IPv4: {error:#}"),
            Err(error) => return Err(error),
        }
    }
    dhcp::start_server(PRIMARY_TAP_NAME, Lease::for_pod_network(&settings), on_os_dhcp_request)
        .with_context(|| format!("cannot start the DHCP server on {PRIMARY_TAP_NAME}"))?
        .detach_all();
    if spec.enable_network_monitoring {
        metrics::start_server(spec.runner_port.try_into()?)
            .await
            .with_context(|| format!("cannot listen on spec.runnerPort {}", spec.runner_port))?;
    }
    Ok(Network { first_tap_queue, settings })
}

async fn set_up_ipv6(pod_address: Ipv6Addr, policy: TrafficPolicy, settings: &Settings) -> Result<()> {
    let router_tap = node_agent::configure_network(NetworkRequest::SetUpIpv6 { pod_address, policy }).await?;
    dhcpv6::start_server(settings.clone())
        .with_context(|| format!("cannot start the DHCPv6 server on {PRIMARY_TAP_NAME}"))?;
    ipv6_router::start_router(router_tap, settings.mtu).context("cannot start sending router advertisements")
}
