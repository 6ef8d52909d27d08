//! The client of the node agent, which makes the changes to the pod's network that require `NET_ADMIN`, and relays
//! disks between pods.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bellows_protocol::descriptor_passing::{receive_with_descriptors, send_with_descriptors};
use bellows_protocol::node_agent::{
    DiskToken, MAX_PACKET_BYTES, NetworkRequest, Reply, Request, SOCKET_DIRECTORY, SOCKET_FILE_NAME,
};
use bellows_protocol::tun::open_tun;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::time::{Instant, sleep};

/// Long enough for the node agent's pod to restart.
const AGENT_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// A successful request.
struct Exchange {
    connection: Socket,
    sent_descriptors: Vec<OwnedFd>,
    received_descriptors: Vec<OwnedFd>,
}

/// Returns the tun descriptor that was passed with `request`.
pub async fn configure_network(request: NetworkRequest) -> Result<OwnedFd> {
    let open_netlink_socket = |protocol: i32| Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, Some(protocol.into()));
    let open_descriptors = || {
        let route_socket = open_netlink_socket(libc::NETLINK_ROUTE)?;
        Ok(vec![route_socket.into(), open_netlink_socket(libc::NETLINK_NETFILTER)?.into(), open_tun()?])
    };
    let mut exchange = execute_request(Request::Network(request), open_descriptors).await?;
    Ok(exchange.sent_descriptors.pop().expect("the tun descriptor was sent last"))
}

/// The offer lasts until the returned connection is closed, and at most a few seconds.
pub async fn offer_disk(token: DiskToken, disk: &File) -> Result<Socket> {
    Ok(execute_request(Request::OfferDisk(token), || Ok(vec![disk.try_clone()?.into()])).await?.connection)
}

pub async fn take_disk(token: DiskToken) -> Result<OwnedFd> {
    let mut exchange = execute_request(Request::TakeDisk(token), || Ok(Vec::new())).await?;
    exchange.received_descriptors.pop().context("the node agent's reply has no descriptor")
}

/// Retries until the agent replies. Each attempt has new descriptors, as an interrupted one may have changed them.
async fn execute_request(
    request: Request,
    open_descriptors: impl Fn() -> io::Result<Vec<OwnedFd>>,
) -> Result<Exchange> {
    ensure!(
        Path::new(SOCKET_DIRECTORY).exists(),
        "the pod has no {SOCKET_DIRECTORY}: it does not request neonvm/node-agent"
    );
    let deadline = Instant::now() + AGENT_TIMEOUT;
    loop {
        let (packet, descriptors) = (serde_json::to_vec(&request)?, open_descriptors()?);
        match tokio::task::spawn_blocking(move || exchange_packets(&packet, descriptors)).await? {
            Ok(result) => return result.map_err(|message| anyhow!("the node agent's request failed: {message}")),
            Err(_) if Instant::now() < deadline => sleep(RETRY_DELAY).await,
            Err(error) => {
                return Err(error).context(format!(
                    "the node agent did not reply within {AGENT_TIMEOUT:?}; check the node's bellows-node pod"
                ));
            }
        }
    }
}

/// The inner error is the agent's message.
fn exchange_packets(packet: &[u8], sent_descriptors: Vec<OwnedFd>) -> io::Result<Result<Exchange, String>> {
    let connection = Socket::new(Domain::UNIX, Type::SEQPACKET, None)?;
    connection.set_write_timeout(Some(AGENT_TIMEOUT))?;
    connection.set_read_timeout(Some(AGENT_TIMEOUT))?;
    connection.connect(&SockAddr::unix(Path::new(SOCKET_DIRECTORY).join(SOCKET_FILE_NAME))?)?;
    send_with_descriptors(&connection, packet, &Vec::from_iter(sent_descriptors.iter().map(AsFd::as_fd)))?;
    let (reply, received_descriptors) = receive_with_descriptors(&connection, MAX_PACKET_BYTES)?;
    if reply.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(serde_json::from_slice::<Reply>(&reply)?.map(|()| Exchange {
        connection,
        sent_descriptors,
        received_descriptors,
    }))
}
