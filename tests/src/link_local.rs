//! A mock of a link-local service, in the control plane's network namespace. Requires root privileges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::cluster::{NODES, run_on_node};
use crate::network_namespace::run_in_control_plane;

/// The control plane's address on the node network.
const CONTROL_PLANE_ADDRESS: &str = "172.30.0.10";
const CONTROL_PLANE_IPV6_ADDRESS: &str = "fd00:172:30::10";
/// The server also serves HTTP on the DNS port, so that one client can test both ports.
const PORTS: [u16; 2] = [80, 53];

/// The server's address and the nodes' routes to it are removed on drop.
pub struct LinkLocalServer {
    /// A random address in a blocked network, at which no cloud provider has a service.
    pub address: IpAddr,
    connection_count: Arc<AtomicUsize>,
    listeners: JoinSet<()>,
}

impl LinkLocalServer {
    /// Starts a server that responds to every HTTP request with `body`.
    pub fn start(body: impl Into<Vec<u8>>) -> Self {
        Self::start_at(Ipv4Addr::new(169, 254, fastrand::u8(1..100), fastrand::u8(1..255)).into(), body)
    }

    /// Like [`Self::start`], at an IPv6 address.
    pub fn start_ipv6(body: impl Into<Vec<u8>>) -> Self {
        Self::start_at(Ipv6Addr::new(0xfd00, 0xec2, 0x7e57, 0, 0, 0, 0, fastrand::u16(1..)).into(), body)
    }

    fn start_at(address: IpAddr, body: impl Into<Vec<u8>>) -> Self {
        let mut server = Self { address, connection_count: Arc::default(), listeners: JoinSet::new() };
        assert!(server.configure_address_and_routes("add"), "cannot route {address} to the control plane");
        let body: Arc<[u8]> = body.into().into();
        for port in PORTS {
            let listener = run_in_control_plane(move || std::net::TcpListener::bind((address, port))).unwrap();
            listener.set_nonblocking(true).unwrap();
            let listener = TcpListener::from_std(listener).unwrap();
            let (body, connection_count) = (body.clone(), server.connection_count.clone());
            server.listeners.spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    connection_count.fetch_add(1, Ordering::Relaxed);
                    tokio::spawn(send_response(stream, body.clone()));
                }
            });
        }
        server
    }

    pub fn get_url(&self) -> String {
        format!("http://{}/", SocketAddr::new(self.address, PORTS[0]))
    }

    pub fn get_connection_count(&self) -> usize {
        self.connection_count.load(Ordering::Relaxed)
    }

    /// Adds or deletes the address and its routes: `operation` is `add` or `delete`.
    /// Returns whether every command succeeded.
    fn configure_address_and_routes(&self, operation: &'static str) -> bool {
        let (prefix_length, gateway) =
            if self.address.is_ipv4() { (32, CONTROL_PLANE_ADDRESS) } else { (128, CONTROL_PLANE_IPV6_ADDRESS) };
        let address_cidr = format!("{}/{prefix_length}", self.address);
        let route_command = format!("ip route {operation} {address_cidr} via {gateway}");
        let change_address =
            move || Command::new("ip").args(["address", operation, &address_cidr, "dev", "lo"]).status();
        let is_address_changed = run_in_control_plane(change_address).is_ok_and(|status| status.success());
        is_address_changed && NODES.map(|node| run_on_node(node, &route_command).success) == [true; NODES.len()]
    }
}

impl Drop for LinkLocalServer {
    fn drop(&mut self) {
        self.configure_address_and_routes("delete");
    }
}

async fn send_response(stream: TcpStream, body: Arc<[u8]>) -> std::io::Result<()> {
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut request).await? > "\r\n".len() {}
    let response_head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all(&[response_head.as_bytes(), &body].concat()).await?;
    stream.shutdown().await
}
