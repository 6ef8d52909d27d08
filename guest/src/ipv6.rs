//! The guest's static IPv6 address and default route, which are usable before any router advertisement arrives.

use std::fs;
use std::net::{Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use bellows_protocol::guest_link::{GUEST_IPV6_ADDRESS, ROUTER_IPV6_ADDRESS};
use nix::net::if_::if_nametoindex;

use crate::tools_disk::get_tools_path;

/// The kernel's `in6_ifreq`.
#[repr(C)]
struct AddressRequest {
    address: [u8; 16],
    prefix_length: u32,
    interface_index: u32,
}

/// The kernel's `in6_rtmsg`.
#[repr(C)]
#[derive(Default)]
struct RouteRequest {
    destination: [u8; 16],
    source: [u8; 16],
    gateway: [u8; 16],
    route_type: u32,
    destination_length: u16,
    source_length: u16,
    metric: u32,
    info: libc::c_ulong,
    flags: u32,
    interface_index: u32,
}

nix::ioctl_write_ptr_bad!(add_address, libc::SIOCSIFADDR, AddressRequest);
nix::ioctl_write_ptr_bad!(add_route, libc::SIOCADDRT, RouteRequest);

/// Calls `bring_up_interface` once duplicate address detection is off, as detection would delay the first connection.
pub fn configure_interface(interface_name: &str, bring_up_interface: impl FnOnce() -> Result<()>) -> Result<()> {
    let sysctl_path = get_tools_path(format!("proc/sys/net/ipv6/conf/{interface_name}/accept_dad"));
    fs::write(&sysctl_path, "0").with_context(|| format!("cannot write {}", sysctl_path.display()))?;
    bring_up_interface()?;
    let interface_index = if_nametoindex(interface_name)?;
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
    let address_request = AddressRequest { address: GUEST_IPV6_ADDRESS.octets(), prefix_length: 128, interface_index };
    let route_request = RouteRequest {
        gateway: ROUTER_IPV6_ADDRESS.octets(),
        metric: 1,
        flags: (libc::RTF_UP | libc::RTF_GATEWAY).into(),
        interface_index,
        ..RouteRequest::default()
    };
    // SAFETY: each ioctl only reads its request, which has the kernel's layout.
    unsafe {
        add_address(socket.as_raw_fd(), &address_request)
            .with_context(|| format!("cannot add the address {GUEST_IPV6_ADDRESS}"))?;
        add_route(socket.as_raw_fd(), &route_request)
            .with_context(|| format!("cannot add the default route via {ROUTER_IPV6_ADDRESS}"))?;
    }
    Ok(())
}
