//! Reads the addresses and attributes of the pod's network interfaces.

use std::fs;
use std::net::Ipv6Addr;

use anyhow::{Context, Result};
use bellows_protocol::network::Address;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

fn list_addresses(interface: &str) -> Result<impl Iterator<Item = InterfaceAddress>> {
    let entries = getifaddrs().context("cannot list the pod's addresses")?;
    Ok(entries.filter(move |entry| entry.interface_name == interface))
}

pub fn find_ipv4_address(interface: &str) -> Result<Option<Address>> {
    Ok(list_addresses(interface)?.find_map(|entry| {
        let prefix_length = entry.netmask?.as_sockaddr_in()?.ip().to_bits().count_ones().try_into().ok()?;
        Some(Address { ip: entry.address?.as_sockaddr_in()?.ip(), prefix_length })
    }))
}

/// Ignores the link-local address, which an interface also has in an IPv4-only cluster.
pub fn find_ipv6_address(interface: &str) -> Result<Option<Ipv6Addr>> {
    let mut addresses = list_addresses(interface)?.filter_map(|entry| Some(entry.address?.as_sockaddr_in6()?.ip()));
    Ok(addresses.find(|address| !address.is_unicast_link_local()))
}

pub fn read_interface_attribute<T: std::str::FromStr>(interface: &str, attribute_name: &str) -> Result<T> {
    let path = format!("/sys/class/net/{interface}/{attribute_name}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    text.trim().parse::<T>().ok().with_context(|| format!("cannot parse {text:?} in {path}"))
}
