//! The machines of the embedded cluster, and their addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use clap::ValueEnum;

use super::ip_family::IpVersion;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Machine {
    ControlPlane,
    #[value(name = "node-1")]
    Node1,
    #[value(name = "node-2")]
    Node2,
}

impl Machine {
    pub const NODES: [Self; 2] = [Self::Node1, Self::Node2];
    pub const ALL: [Self; 3] = [Self::ControlPlane, Self::Node1, Self::Node2];

    pub fn get_address(self, version: IpVersion) -> IpAddr {
        match version {
            IpVersion::V4 => Ipv4Addr::new(172, 30, 0, 10 + self as u8).into(),
            IpVersion::V6 => Ipv6Addr::new(0xfd00, 0x172, 0x30, 0, 0, 0, 0, 0x10 + self as u16).into(),
        }
    }

    /// Returns the address for NFS and `node exec`, which a machine has in every IP family.
    pub fn get_management_address(self) -> IpAddr {
        self.get_address(IpVersion::V4)
    }

    pub fn get_pod_cidr(self, version: IpVersion) -> String {
        match version {
            IpVersion::V4 => format!("10.244.{}.0/24", self as u8),
            IpVersion::V6 => format!("fd00:10:244:{}::/64", self as u8),
        }
    }

    /// The MAC address is fixed, so that other machines' ARP caches remain valid when a node restarts.
    pub fn get_mac_address(self, network_index: u8) -> String {
        format!("02:be:11:00:{network_index:02x}:{:02x}", self as u8)
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
