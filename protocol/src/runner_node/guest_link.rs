//! The addresses of the point-to-point link between a pod and its guest. They are the same in every pod, so a migrated
//! guest keeps its configuration and its neighbor cache.

use std::net::{Ipv4Addr, Ipv6Addr};

pub const GATEWAY_MAC: [u8; 6] = [0x0a, 0xbe, 0x11, 0, 0, 1];

pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(169, 254, 254, 253);
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 254, 254);
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 252);

/// The pod's own address on the link.
pub const POD_IPV6_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfdbe, 0x1105, 0x7e57, 0, 0, 0, 0, 1);
pub const GUEST_IPV6_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfdbe, 0x1105, 0x7e57, 0, 0, 0, 0, 2);
pub const IPV6_PREFIX_LENGTH: u8 = 64;
/// The guest's default router, which has [`GATEWAY_MAC`]. The runner answers neighbor discovery for it.
pub const ROUTER_IPV6_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

/// The loopback address whose ports are never forwarded to the guest.
pub const RUNNER_LOOPBACK_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// The IPv6 networks, as address and prefix length, of cloud metadata services: EC2's, Google Cloud's, and
/// 169.254.0.0/16 behind NAT64.
pub const IPV6_METADATA_NETWORKS: [(Ipv6Addr, u8); 3] = [
    (Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0), 32),
    (Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254), 128),
    (Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0xa9fe, 0), 112),
];
