//! The addresses on which a server in a pod listens.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

/// Returns the addresses to try in order. The first accepts both IP families, unless the kernel has no IPv6.
pub fn list_wildcard_addresses(port: u16) -> [SocketAddr; 2] {
    [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()]
}
