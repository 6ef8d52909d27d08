//! The source's connections to the target: the switchover protocol, and the tunnels for QEMU's sockets.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bellows_protocol::qmp::{self, Client, Events};
use bellows_protocol::switchover::{Run, TargetExit};
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout};

use crate::server::peer_tls::{ConnectionType, Peers};
use crate::server::tunnel::Tunnel;
use crate::state_transfer::failure::{Failure, FailureReason};
use crate::state_transfer::sockets::{get_disk_socket_path, get_memory_socket_path};

const CONNECT_RETRY_DELAY: Duration = Duration::from_millis(50);
const RUN_RETRY_DELAY: Duration = Duration::from_millis(200);
/// The timeout for the first connection, as the target's runner may still be starting.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the [`TargetExit`] event. The source has already resumed the guest.
const TARGET_EXIT_TIMEOUT: Duration = Duration::from_secs(10);

async fn open_switchover_connection(peers: &Peers, target_address: SocketAddr) -> Result<(Client, Events)> {
    let (client, events) = Client::for_runner(peers.connect(target_address, ConnectionType::Switchover).await?);
    Ok((client.with_timeout(Duration::MAX), events))
}

pub fn open_tunnels(peers: &Arc<Peers>, target_address: SocketAddr) -> Result<Vec<Tunnel>> {
    let open_tunnel = |(socket_path, connection_type): (PathBuf, _)| {
        Tunnel::open(peers.clone(), &socket_path, connection_type, target_address)
    };
    [(get_disk_socket_path(), ConnectionType::Disk), (get_memory_socket_path(), ConnectionType::Memory)]
        .into_iter()
        .map(open_tunnel)
        .collect()
}

/// Connects to the target's control port at `target_address`, with retries for [`FIRST_CONNECT_TIMEOUT`].
pub async fn connect_to_target(peers: &Peers, target_address: SocketAddr) -> Result<(Client, Events), Failure> {
    let deadline = Instant::now() + FIRST_CONNECT_TIMEOUT;
    loop {
        match open_switchover_connection(peers, target_address).await {
            Ok(connection) => return Ok(connection),
            Err(error) if Instant::now() > deadline => return Err(Failure::new(FailureReason::TargetLost, error)),
            Err(_) => sleep(CONNECT_RETRY_DELAY).await,
        }
    }
}

/// Retries `run_command`, with reconnects, until the target replies. An error proves that it never ran the guest.
pub async fn send_run_command(
    peers: &Peers,
    target_address: SocketAddr,
    mut client: Client,
    run_command: &Run,
) -> Result<(), Failure> {
    loop {
        match client.execute(run_command).await {
            Ok(_) => return Ok(()),
            Err(error @ qmp::Error::Rejected { .. }) => return Err(classify_target_error(error)),
            Err(_) => sleep(RUN_RETRY_DELAY).await,
        }
        if let Ok((new_client, _)) = open_switchover_connection(peers, target_address).await {
            client = new_client;
        }
    }
}

pub fn classify_target_error(error: qmp::Error) -> Failure {
    match error {
        qmp::Error::Rejected { description, .. } => Failure::new(FailureReason::TargetFailed, description),
        error => {
            Failure::new(FailureReason::TargetLost, format!("the switchover connection to the target failed: {error}"))
        }
    }
}

/// Returns `None` if the connection closes without a [`TargetExit`] event.
pub async fn read_target_exit(events: &mut Events) -> Option<Failure> {
    let exit: TargetExit = events.filter_map(|event| std::future::ready(event.parse())).next().await?;
    Some(Failure::new(FailureReason::TargetFailed, format!("on the target, {}", exit.message)))
}

/// Adds the message of the [`TargetExit`] event on `connection` to `failure`. A failing target closes its sockets
/// before it reports the cause, so `failure` describes only the resulting I/O error.
pub async fn append_target_exit_message(failure: Failure, connection: Option<(Client, Events)>) -> Failure {
    if matches!(failure.reason, FailureReason::TargetLost | FailureReason::TransferFailed)
        // Dropping the client would close the connection.
        && let Some((_client, mut events)) = connection
        && let Ok(Some(exit)) = timeout(TARGET_EXIT_TIMEOUT, read_target_exit(&mut events)).await
    {
        return match failure.reason {
            FailureReason::TargetLost => exit,
            reason => Failure::new(reason, format!("{}; {}", failure.message, exit.message)),
        };
    }
    failure
}
