//! Forwards QEMU's unix sockets over mutual TLS, so that QEMU needs neither the network nor the pod's keys.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::UnixStream;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use super::peer_tls::{ConnectionType, Peers, Stream};
use crate::qemu;

const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 256 << 10;

/// A unix socket whose connections are forwarded to a peer. Dropping it closes them.
pub struct Tunnel {
    accept_task: AbortHandle,
}

impl Tunnel {
    /// A connection to `socket_path` waits while `peer_address` is unreachable.
    pub fn open(
        peers: Arc<Peers>,
        socket_path: &Path,
        connection_type: ConnectionType,
        peer_address: SocketAddr,
    ) -> Result<Self> {
        let listener = qemu::bind_socket(socket_path)?;
        let accept_loop = async move {
            let mut connections = JoinSet::new();
            while let Ok((local_stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let peers = peers.clone();
                connections.spawn(async move {
                    loop {
                        match peers.connect(peer_address, connection_type).await {
                            Ok(remote_stream) => return copy_streams(local_stream, remote_stream).await,
                            Err(_) => sleep(RECONNECT_DELAY).await,
                        }
                    }
                });
            }
        };
        Ok(Self { accept_task: tokio::spawn(accept_loop).abort_handle() })
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.accept_task.abort();
    }
}

/// The remote end of a [`Tunnel`]: forwards a peer's `stream` to a `socket_path` on which QEMU listens.
pub async fn forward_to_socket(stream: Stream, socket_path: PathBuf) -> std::io::Result<()> {
    copy_streams(UnixStream::connect(socket_path).await?, stream).await
}

async fn copy_streams(mut local_stream: UnixStream, mut remote_stream: Stream) -> std::io::Result<()> {
    copy_bidirectional_with_sizes(&mut local_stream, &mut remote_stream, BUFFER_BYTES, BUFFER_BYTES).await.map(drop)
}
