//! The IP families of a cluster, and its address ranges in each.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use clap::ValueEnum;

/// The address families of a cluster's nodes, pods and Services.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum IpFamily {
    Ipv4,
    #[default]
    DualStack,
    Ipv6,
}

impl IpFamily {
    /// Returns the cluster's IP versions, the primary one first.
    pub fn list_versions(self) -> &'static [IpVersion] {
        match self {
            Self::Ipv4 => &[IpVersion::V4],
            Self::DualStack => &[IpVersion::V4, IpVersion::V6],
            Self::Ipv6 => &[IpVersion::V6],
        }
    }

    pub fn get_primary_version(self) -> IpVersion {
        self.list_versions()[0]
    }

    pub fn has_ipv6(self) -> bool {
        self != Self::Ipv4
    }

    /// Returns the value of `get_value` for each IP version, as text.
    pub fn format_values<T: ToString>(self, get_value: impl Fn(IpVersion) -> T) -> Vec<String> {
        self.list_versions().iter().map(|&version| get_value(version).to_string()).collect()
    }
}

impl fmt::Display for IpFamily {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum IpVersion {
    V4,
    V6,
}

impl IpVersion {
    /// Returns the range that contains every node's pod CIDR.
    pub fn get_pod_cidr(self) -> &'static str {
        match self {
            Self::V4 => "10.244.0.0/16",
            Self::V6 => "fd00:10:244::/48",
        }
    }

    pub fn get_service_cidr(self) -> &'static str {
        match self {
            Self::V4 => "10.96.0.0/16",
            Self::V6 => "fd00:10:96::/112",
        }
    }

    /// Returns the address at `index` in [`Self::get_service_cidr`].
    pub fn get_service_address(self, index: u8) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::new(10, 96, 0, index).into(),
            Self::V6 => Ipv6Addr::new(0xfd00, 0x10, 0x96, 0, 0, 0, 0, index.into()).into(),
        }
    }

    pub fn get_default_route(self) -> &'static str {
        match self {
            Self::V4 => "0.0.0.0/0",
            Self::V6 => "::/0",
        }
    }
}
