//! A web server for disk images, in the control plane's network namespace, reachable from pods. Requires root
//! privileges.
//!
//! `/MODE/NAME` serves the file `NAME` from the server's directory:
//!
//! | `MODE` | Response |
//! |---|---|
//! | `complete`, or any other value | The complete file. With `v2`, the directory acts as a registry. |
//! | `private` | Requires basic authentication as [`USER`] with [`PASSWORD`] |
//! | `private-redirect` | A redirect to `private` |
//! | `redirect` | A redirect to `http://NAME` |
//! | `delayed-redirect` | Like `redirect`, but sent after [`WebServer::release_responses`] |
//! | `unframed` | No content-length; the body ends when the connection closes |
//! | `chunked` | The complete file, with chunked transfer encoding |
//! | `truncated` | The first half, then the connection closes |
//! | `delayed` | The first half, and the rest after [`WebServer::release_responses`] |

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bellows_certs::{Credentials, tls};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::Output;
use crate::cluster::create_client;
use crate::environment::get_env_var;
use crate::network_namespace::run_in_control_plane;

pub const USER: &str = "tenant";
pub const PASSWORD: &str = "it's $(secret): 100%";

pub struct WebServer {
    /// The server's self-signed certificate, in PEM format.
    pub ca_certificate: String,
    http_address: SocketAddr,
    https_address: SocketAddr,
    directory: TempDir,
    is_released: watch::Sender<bool>,
    _listeners: JoinSet<()>,
}

impl WebServer {
    pub async fn start() -> Self {
        let api_server_endpoints =
            Api::<EndpointSlice>::namespaced(create_client().await, "default").get("kubernetes").await.unwrap();
        let control_plane_ip: IpAddr =
            serde_json::json!(api_server_endpoints)["endpoints"][0]["addresses"][0].as_str().unwrap().parse().unwrap();
        let certified_key = rcgen::generate_simple_self_signed([control_plane_ip.to_string()]).unwrap();
        let (ca_certificate, key) = (certified_key.cert.pem(), certified_key.signing_key.serialize_pem());
        let credentials =
            Credentials { certificate: ca_certificate.clone(), key, trust_bundle: ca_certificate.clone() };
        let mut tls_config = tls::build_https_server_config(&credentials).unwrap().as_ref().clone();
        tls_config.alpn_protocols.clear();

        let directory = tempfile::tempdir_in(get_env_var("BELLOWS_SHARED")).unwrap();
        let (is_released, mut listeners) = (watch::Sender::new(false), JoinSet::new());
        let [http_address, https_address] =
            [None, Some(TlsAcceptor::from(std::sync::Arc::new(tls_config)))].map(|acceptor| {
                let listener =
                    run_in_control_plane(move || std::net::TcpListener::bind((control_plane_ip, 0))).unwrap();
                listener.set_nonblocking(true).unwrap();
                let (address, listener) = (listener.local_addr().unwrap(), TcpListener::from_std(listener).unwrap());
                listeners.spawn(accept_connections(
                    listener,
                    acceptor,
                    directory.path().into(),
                    is_released.subscribe(),
                ));
                address
            });
        Self { ca_certificate, http_address, https_address, directory, is_released, _listeners: listeners }
    }

    pub fn get_address(&self) -> IpAddr {
        self.http_address.ip()
    }

    pub fn get_directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn get_http_url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.http_address)
    }

    pub fn get_https_url(&self, path: &str) -> String {
        format!("https://{}/{path}", self.https_address)
    }

    pub fn release_responses(&self) {
        self.is_released.send_replace(true);
    }

    /// Runs `script` in the server's directory and network namespace. In it, `tool NAME` runs a program from the
    /// runner's image.
    pub async fn run_script(&self, script: &str) -> String {
        let script = format!(
            r#"set -e; L="$BELLOWS_RUNNER_ROOT/usr/lib/x86_64-linux-gnu"
            tool() {{ P="$BELLOWS_RUNNER_ROOT/usr/bin/$1"; shift; "$L/ld-linux-x86-64.so.2" --library-path "$L" "$P" "$@"; }}
            {script}"#
        );
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &script]).current_dir(self.get_directory());
        let output = tokio::task::spawn_blocking(move || run_in_control_plane(move || shell.output())).await;
        let output = output.unwrap().unwrap();
        Output::new(output.status.success(), &output.stdout, &output.stderr).unwrap_stdout()
    }
}

async fn accept_connections(
    listener: TcpListener,
    acceptor: Option<TlsAcceptor>,
    directory: PathBuf,
    is_released: watch::Receiver<bool>,
) {
    while let Ok((stream, _)) = listener.accept().await {
        let (acceptor, directory, is_released) = (acceptor.clone(), directory.clone(), is_released.clone());
        tokio::spawn(async move {
            match acceptor {
                Some(acceptor) => handle_request(acceptor.accept(stream).await?, &directory, is_released).await,
                None => handle_request(stream, &directory, is_released).await,
            }
        });
    }
}

/// Writes the response manually, because HTTP libraries cannot send a body shorter than its content-length.
async fn handle_request(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    directory: &Path,
    mut is_released: watch::Receiver<bool>,
) -> io::Result<()> {
    let (mut stream, mut request_head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut request_head).await? > "\r\n".len() {}
    let (mode, file_name) =
        request_head.split(' ').nth(1).and_then(|path| path[1..].split_once('/')).unwrap_or_default();
    let has_valid_credentials = request_head.contains(&BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
    let (status, file) = match (mode, tokio::fs::File::open(directory.join(file_name)).await) {
        ("private-redirect", _) => (format!("302 Found\r\nlocation: /private/{file_name}"), None),
        ("redirect" | "delayed-redirect", _) => (format!("302 Found\r\nlocation: http://{file_name}"), None),
        ("private", _) if !has_valid_credentials => ("401 Unauthorized".into(), None),
        (_, Ok(file)) if !file_name.is_empty() => ("200 OK".into(), Some(file)),
        _ => ("404 Not Found".into(), None),
    };
    let content_length = if file.is_some() { directory.join(file_name).metadata()?.len() } else { 0 };
    let (framing_header, trailer) = match mode {
        "unframed" => ("\r\n".into(), ""),
        "chunked" => (format!("transfer-encoding: chunked\r\n\r\n{content_length:x}\r\n"), "\r\n0\r\n\r\n"),
        _ => (format!("content-length: {content_length}\r\n\r\n"), ""),
    };
    let response_head = format!("HTTP/1.1 {status}\r\nconnection: close\r\n{framing_header}");
    if mode == "delayed-redirect" {
        is_released.wait_for(|is_released| *is_released).await.map_err(io::Error::other)?;
    }
    stream.write_all(response_head.as_bytes()).await?;
    if let Some(file) = file {
        let mut file = BufReader::with_capacity(1 << 20, file);
        tokio::io::copy_buf(&mut (&mut file).take(content_length / 2), &mut stream).await?;
        if mode == "delayed" {
            is_released.wait_for(|is_released| *is_released).await.map_err(io::Error::other)?;
        }
        if mode != "truncated" {
            tokio::io::copy_buf(&mut file, &mut stream).await?;
        }
    }
    stream.write_all(trailer.as_bytes()).await?;
    stream.shutdown().await
}
