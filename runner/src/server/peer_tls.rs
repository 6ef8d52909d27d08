//! Mutual TLS between the pods of one VM, which all use its runner's certificate.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_certs::{Credentials, tls};
use bellows_protocol::pod;
use bellows_shared::listen::list_wildcard_addresses;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// At this limit the oldest handshake is aborted, so that idle unauthenticated clients cannot block other clients.
const MAX_PENDING_HANDSHAKES: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Closes a connection whose data stays unacknowledged for this duration. Guest writes may be blocked on it.
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(15);

pub type Stream = TlsStream<TcpStream>;

/// The traffic type of a connection. It is negotiated through ALPN, so that peers and the controller share one port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConnectionType {
    Disk,
    Dump,
    Memory,
    Switchover,
}

impl ConnectionType {
    const ALL: [Self; 4] = [Self::Disk, Self::Dump, Self::Memory, Self::Switchover];

    fn to_alpn_protocol(self) -> &'static [u8] {
        match self {
            Self::Disk => b"bellows-disk",
            Self::Dump => b"bellows-dump",
            Self::Memory => b"bellows-memory",
            Self::Switchover => b"bellows-switchover",
        }
    }
}

/// Opens and accepts TLS connections with the VM's current credentials.
pub struct Peers {
    vm_uid: String,
    credentials: Mutex<Credentials>,
}

impl Peers {
    /// Reads the credentials from the mounted Secret.
    pub fn load(vm_uid: &str) -> Result<Self> {
        Ok(Self {
            vm_uid: vm_uid.into(),
            credentials: Credentials::load(Path::new(pod::CREDENTIALS_DIRECTORY))?.into(),
        })
    }

    /// Switches to the mounted Secret if it is newer, as after an outage during which the certificate expired.
    fn get_credentials(&self) -> Credentials {
        let mut current_credentials = self.credentials.lock().expect("the mutex is not poisoned");
        if let Ok(mounted_credentials) = Credentials::load(Path::new(pod::CREDENTIALS_DIRECTORY))
            && mounted_credentials.is_newer_than(&current_credentials)
            && tls::build_runner_server_config(&mounted_credentials, &self.vm_uid).is_ok()
        {
            *current_credentials = mounted_credentials;
        }
        current_credentials.clone()
    }

    pub fn renew_credentials(&self, credentials: Credentials) -> Result<()> {
        tls::build_runner_server_config(&credentials, &self.vm_uid)?;
        *self.credentials.lock().expect("the mutex is not poisoned") = credentials;
        Ok(())
    }

    pub async fn connect(&self, address: SocketAddr, connection_type: ConnectionType) -> Result<Stream> {
        let connect_future = async {
            let protocol = connection_type.to_alpn_protocol();
            let (config, server_name) = tls::build_peer_client_config(&self.get_credentials(), &self.vm_uid, protocol)?;
            let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address))
                .await
                .with_context(|| format!("the TCP connection timed out after {CONNECT_TIMEOUT:?}"))??;
            stream.set_nodelay(true)?;
            enable_keepalive(&stream)?;
            let handshake = TlsConnector::from(config).connect(server_name, stream);
            let tls_stream = timeout(HANDSHAKE_TIMEOUT, handshake)
                .await
                .with_context(|| format!("the TLS handshake timed out after {HANDSHAKE_TIMEOUT:?}"))??;
            anyhow::Ok(tls_stream.into())
        };
        connect_future.await.with_context(|| format!("cannot connect to the peer at {address}"))
    }

    /// Passes each authenticated connection to `handle_connection`, until the returned task is aborted. A connection
    /// without a [`ConnectionType`] is the controller's.
    pub async fn listen<F>(self: Arc<Self>, port: u16, handle_connection: F) -> Result<AbortHandle>
    where
        F: Fn(Option<ConnectionType>, Stream) + Clone + Send + 'static,
    {
        let listener = TcpListener::bind(&list_wildcard_addresses(port)[..]).await?;
        let accept_loop = async move {
            let mut handshakes = VecDeque::<AbortHandle>::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                };
                handshakes.retain(|handshake| !handshake.is_finished());
                if handshakes.len() == MAX_PENDING_HANDSHAKES
                    && let Some(oldest_handshake) = handshakes.pop_front()
                {
                    oldest_handshake.abort();
                }
                let peers = self.clone();
                let handle_connection = handle_connection.clone();
                let handshake = async move {
                    if let Ok((connection_type, stream)) = peers.accept_handshake(stream).await {
                        handle_connection(connection_type, stream);
                    }
                };
                handshakes.push_back(tokio::spawn(timeout(HANDSHAKE_TIMEOUT, handshake)).abort_handle());
            }
        };
        Ok(tokio::spawn(accept_loop).abort_handle())
    }

    async fn accept_handshake(&self, stream: TcpStream) -> Result<(Option<ConnectionType>, Stream)> {
        stream.set_nodelay(true)?;
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let protocol = handshake.client_hello().alpn().and_then(|mut protocols| protocols.next()).map(<[u8]>::to_vec);
        let connection_type = ConnectionType::ALL
            .into_iter()
            .find(|connection_type| protocol.as_deref() == Some(connection_type.to_alpn_protocol()));
        let config = match connection_type {
            Some(connection_type) => tls::build_peer_server_config(
                &self.get_credentials(),
                &self.vm_uid,
                connection_type.to_alpn_protocol(),
            )?,
            None => tls::build_runner_server_config(&self.get_credentials(), &self.vm_uid)?,
        };
        let stream = handshake.into_stream(config).await?;
        if connection_type.is_some() {
            enable_keepalive(stream.get_ref().0)?;
        }
        Ok((connection_type, stream.into()))
    }
}

fn enable_keepalive(stream: &TcpStream) -> std::io::Result<()> {
    let socket = SockRef::from(stream);
    let probe_interval = TCP_USER_TIMEOUT / 3;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe_interval).with_interval(probe_interval))?;
    socket.set_tcp_user_timeout(Some(TCP_USER_TIMEOUT))
}
