//! A SOCKS5 proxy on the loopback interface that applies a [`LinkLocalFilter`] to the registry client.
//!
//! That client accepts no resolver and no redirect policy, but it does accept a proxy. Redirects, token servers and
//! layers' foreign URLs therefore all go through this proxy. It tunnels them through `HTTPS_PROXY`, if that is set.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bellows_protocol::guest_link::RUNNER_LOOPBACK_ADDRESS;
use futures::future::select_ok;
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ring::rand::{SystemRandom, generate};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tower::ServiceExt;

use super::LinkLocalFilter;

const SOCKS_VERSION: u8 = 5;
const PASSWORD_METHOD: u8 = 2;
const PASSWORD_ACCEPTED_REPLY: [u8; 2] = [1, 0];
const CONNECTED_REPLY: [u8; 10] = [SOCKS_VERSION, 0, 0, 1, 0, 0, 0, 0, 0, 0];
const BUFFER_BYTES: usize = 256 << 10;
/// The delay between attempts to connect to the addresses of one host (RFC 8305).
const CONNECTION_ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// A running proxy. Dropping it closes its connections.
pub struct FilteringProxy {
    /// The proxy's URL. It includes a password, because the pod's other containers share the loopback interface.
    pub url: String,
    state: Arc<ProxyState>,
    _accept_task: JoinSet<()>,
}

struct ProxyState {
    filter: LinkLocalFilter,
    password: String,
    /// The last error in connecting to a destination, as SOCKS cannot carry an error message to the client.
    connect_error: Mutex<Option<Error>>,
}

impl FilteringProxy {
    pub async fn start(filter: LinkLocalFilter) -> Result<Self> {
        let listener = TcpListener::bind((RUNNER_LOOPBACK_ADDRESS, 0)).await;
        let listener = listener.with_context(|| format!("cannot listen on {RUNNER_LOOPBACK_ADDRESS}"))?;
        let random_bytes = generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| anyhow!("getrandom failed"))?;
        let password = BASE64_URL_SAFE_NO_PAD.encode(random_bytes.expose());
        let url = format!("socks5h://bellows:{password}@{}", listener.local_addr()?);
        let state = Arc::new(ProxyState { filter, password, connect_error: Mutex::default() });
        let mut tasks = JoinSet::new();
        tasks.spawn(accept_connections(listener, state.clone()));
        Ok(Self { url, state, _accept_task: tasks })
    }

    /// Replaces the client's `error` with the cause, if the proxy could not connect.
    pub fn replace_with_connect_error(&self, error: impl Into<Error>) -> Error {
        self.state.connect_error.lock().unwrap().take().unwrap_or_else(|| error.into())
    }
}

async fn accept_connections(listener: TcpListener, state: Arc<ProxyState>) {
    let mut connections = JoinSet::new();
    while let Ok((client_stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(serve_connection(client_stream, state.clone()));
    }
}

async fn serve_connection(mut client_stream: TcpStream, state: Arc<ProxyState>) -> Result<()> {
    client_stream.set_nodelay(true)?;
    authenticate_client(&mut client_stream, &state.password).await?;
    let (host, port) = read_destination(&mut client_stream).await?;
    match connect_to_host(&state.filter, &host, port).await {
        Ok(mut server_stream) => {
            client_stream.write_all(&CONNECTED_REPLY).await?;
            copy_bidirectional_with_sizes(&mut client_stream, &mut server_stream, BUFFER_BYTES, BUFFER_BYTES).await?;
        }
        Err(error) => {
            *state.connect_error.lock().unwrap() = Some(error.context(format!("cannot connect to {host}:{port}")));
        }
    }
    Ok(())
}

/// Performs username/password authentication (RFC 1929).
async fn authenticate_client(client_stream: &mut TcpStream, expected_password: &str) -> Result<()> {
    let version = client_stream.read_u8().await?;
    ensure!(version == SOCKS_VERSION, "the client uses SOCKS version {version}, not {SOCKS_VERSION}");
    let _auth_methods = read_field(client_stream).await?;
    client_stream.write_all(&[SOCKS_VERSION, PASSWORD_METHOD]).await?;
    let _auth_version = client_stream.read_u8().await?;
    let _user = read_field(client_stream).await?;
    ensure!(
        read_field(client_stream).await? == expected_password.as_bytes(),
        "the SOCKS5 client sent an invalid password"
    );
    Ok(client_stream.write_all(&PASSWORD_ACCEPTED_REPLY).await?)
}

/// Reads a CONNECT request (RFC 1928).
async fn read_destination(client_stream: &mut TcpStream) -> Result<(String, u16)> {
    let host = match client_stream.read_u32().await?.to_be_bytes() {
        [SOCKS_VERSION, 1, 0, 1] => Ipv4Addr::from_bits(client_stream.read_u32().await?).to_string(),
        [SOCKS_VERSION, 1, 0, 3] => String::from_utf8(read_field(client_stream).await?)?,
        [SOCKS_VERSION, 1, 0, 4] => format!("[{}]", Ipv6Addr::from_bits(client_stream.read_u128().await?)),
        header => bail!("the SOCKS request {header:?} is not supported"),
    };
    Ok((host, client_stream.read_u16().await?))
}

/// Reads a length byte and that many bytes.
async fn read_field(client_stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut field = vec![0; client_stream.read_u8().await?.into()];
    client_stream.read_exact(&mut field).await?;
    Ok(field)
}

async fn connect_to_host(filter: &LinkLocalFilter, host: &str, port: u16) -> Result<TcpStream> {
    let url = format!("https://{host}:{port}");
    if let Ok(destination) = url.parse()
        && let Some(http_proxy) = Matcher::from_env().intercept(&destination)
    {
        // The HTTP proxy resolves names, so only a literal address can be checked.
        filter.check_url(&url.parse()?)?;
        return open_tunnel(&http_proxy, destination).await;
    }
    let connection_attempts = filter.resolve_host(host, port).await?.into_iter().zip(0..).map(|(address, index)| {
        Box::pin(async move {
            tokio::time::sleep(CONNECTION_ATTEMPT_DELAY * index).await;
            TcpStream::connect(address).await
        })
    });
    let (server_stream, _) = select_ok(connection_attempts).await?;
    server_stream.set_nodelay(true)?;
    Ok(server_stream)
}

async fn open_tunnel(http_proxy: &Intercept, destination: Uri) -> Result<TcpStream> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut tunnel = Tunnel::new(http_proxy.uri().clone(), connector);
    if let Some(authorization) = http_proxy.basic_auth() {
        tunnel = tunnel.with_auth(authorization.clone());
    }
    let stream = tunnel.oneshot(destination).await;
    Ok(stream.with_context(|| format!("the CONNECT request to the proxy {} failed", http_proxy.uri()))?.into_inner())
}

#[cfg(test)]
mod tests {
    use reqwest::{Client, Proxy};

    use super::*;

    #[tokio::test]
    async fn only_a_client_with_the_password_is_relayed() {
        bellows_certs::tls::install_crypto_provider();
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let server_url = format!("http://{}/", server.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((mut connection, _)) = server.accept().await {
                assert_ne!(connection.read(&mut [0; 1024]).await.unwrap(), 0);
                connection.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nbody").await.unwrap();
            }
        });
        let proxy = FilteringProxy::start(LinkLocalFilter::new(&[])).await.unwrap();
        let fetch_through_proxy = async |proxy_url: &str| {
            let client = Client::builder().proxy(Proxy::all(proxy_url)?).build()?;
            client.get(&server_url).send().await?.text().await
        };
        assert_eq!(fetch_through_proxy(&proxy.url).await.unwrap(), "body");
        assert!(fetch_through_proxy(&proxy.url.replace('@', "x@")).await.is_err());
    }
}
