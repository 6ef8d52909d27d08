//! The requests through which a runner without `NET_ADMIN` configures its own network namespace, and receives a disk
//! from an attachment pod.
//!
//! A connection to the pod's `SOCK_SEQPACKET` socket carries one [`Request`] and one [`Reply`], each a JSON packet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// The mount point of the directory that the device plugin allocates with `neonvm/node-agent`.
pub const SOCKET_DIRECTORY: &str = "/run/bellows-node";
pub const SOCKET_FILE_NAME: &str = "agent.sock";
/// The maximum size of a request or a reply.
pub const MAX_PACKET_BYTES: usize = 16 << 10;

pub const POD_INTERFACE: &str = "eth0";
/// The prefix of every tap device's name.
pub const TAP_NAME_PREFIX: &str = "tap";
pub const PRIMARY_TAP_NAME: &str = "tap0";
/// The tap device over which the runner exchanges router discovery frames with the guest. A raw socket would require
/// `NET_RAW`.
pub const ROUTER_TAP_NAME: &str = "tap-router";

/// `Err` has the agent's error message.
pub type Reply = Result<(), String>;

/// A random number that only the two ends of a disk transfer know.
pub type DiskToken = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Has three descriptors that the runner opened: a `NETLINK_ROUTE` socket, a `NETLINK_NETFILTER` socket and
    /// `/dev/net/tun`.
    Network(NetworkRequest),
    /// Has the descriptor of a disk. The agent holds it until it is taken or the connection closes.
    OfferDisk(DiskToken),
    /// The reply has the descriptor that was offered with the same token.
    TakeDisk(DiskToken),
}

/// Every network request is idempotent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum NetworkRequest {
    /// Attaches the tun descriptor to a new multiqueue [`PRIMARY_TAP_NAME`], behind IPv4 NAT on [`POD_INTERFACE`].
    SetUpPrimaryInterface { mtu: u32, pod_address: Option<Ipv4Addr>, policy: TrafficPolicy },
    /// Adds IPv6 NAT to the primary interface, and attaches the tun descriptor to a new [`ROUTER_TAP_NAME`].
    SetUpIpv6 { pod_address: Ipv6Addr, policy: TrafficPolicy },
    /// Attaches the tun descriptor to the tap device of the pod's `interface`, and redirects frames between the two.
    AttachInterface(ExtraInterface),
    /// Deletes the tap device of the interface that had `interface_index`, and its rules.
    DetachInterface { interface_index: u32 },
    /// Attaches the tun descriptor to a capture tap device, for the primary interface or for `extra_interface`.
    ///
    /// The device gets a copy of every frame that is sent to the guest. A frame that is written to it is sent to the
    /// guest or, if its source is the `mac` of `extra_interface`, to that interface's network.
    CaptureFrames { extra_interface: Option<CapturedInterface> },
}

/// The first and the last port of a range.
pub type PortRange = (u16, u16);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrafficPolicy {
    pub tcp_ports: Vec<PortRange>,
    pub udp_ports: Vec<PortRange>,
    /// The guest may reach a link-local name server on the DNS port only.
    pub name_servers: Vec<IpAddr>,
    pub allowed_link_local_addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExtraInterface {
    pub interface: String,
    /// The guest's MAC address.
    pub mac: [u8; 6],
    pub mtu: u32,
    pub is_multiqueue: bool,
    /// Whether the guest's DHCP requests go to the runner, instead of to `interface`.
    pub serves_dhcp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CapturedInterface {
    pub interface_index: u32,
    /// The guest's MAC address.
    pub mac: [u8; 6],
}

pub fn format_tap_name(interface_index: u32) -> String {
    format!("{TAP_NAME_PREFIX}{interface_index}")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_str, json};

    use super::*;

    #[test]
    fn serialized_requests_and_replies_do_not_change() {
        for request in [
            r#"{"network": {"setUpPrimaryInterface": {"mtu": 1500, "podAddress": "10.0.0.1", "policy": {
                "tcpPorts": [[80, 81]], "udpPorts": [], "nameServers": ["10.96.0.10"], "allowedLinkLocalAddresses": []
                }}}}"#,
            r#"{"network": {"setUpIpv6": {"podAddress": "fd00::1", "policy": {
                "tcpPorts": [], "udpPorts": [[53, 53]], "nameServers": [], "allowedLinkLocalAddresses": ["fd00::2"]
                }}}}"#,
            r#"{"network": {"attachInterface": {"interface": "net1", "mac": [2, 0, 0, 0, 0, 1], "mtu": 1500,
                "isMultiqueue": true, "servesDhcp": false}}}"#,
            r#"{"network": {"detachInterface": {"interfaceIndex": 3}}}"#,
            r#"{"network": {"captureFrames": {"extraInterface": {"interfaceIndex": 3, "mac": [2, 0, 0, 0, 0, 1]}}}}"#,
            r#"{"offerDisk": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]}"#,
            r#"{"takeDisk": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]}"#,
        ] {
            assert_eq!(json!(from_str::<Request>(request).unwrap()), from_str::<serde_json::Value>(request).unwrap());
        }
        assert_eq!(json!([Reply::Ok(()), Reply::Err("cause".into())]), json!([{ "Ok": null }, { "Err": "cause" }]));
    }
}
