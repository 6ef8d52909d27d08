//! An HTTP proxy in the control plane's network namespace, which records its requests. Requires root privileges.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::network_namespace::run_in_control_plane;

type RequestLog = Arc<Mutex<Vec<String>>>;

pub struct HttpProxy {
    pub url: String,
    request_lines: RequestLog,
    _accept_task: JoinSet<()>,
}

impl HttpProxy {
    /// Starts a proxy that pods can reach at the control plane's `address`.
    pub fn start_for_pods(address: IpAddr) -> Self {
        Self::from_listener(run_in_control_plane(move || std::net::TcpListener::bind((address, 0))).unwrap())
    }

    /// Starts a proxy through which programs on the host can reach the cluster's Services.
    pub fn start_for_host() -> Self {
        Self::from_listener(std::net::TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn from_listener(listener: std::net::TcpListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (listener, request_lines) = (TcpListener::from_std(listener).unwrap(), RequestLog::default());
        let (mut accept_task, task_request_lines) = (JoinSet::new(), request_lines.clone());
        accept_task.spawn(async move {
            while let Ok((client_stream, _)) = listener.accept().await {
                tokio::spawn(relay_request(client_stream, task_request_lines.clone()));
            }
        });
        Self { url, request_lines, _accept_task: accept_task }
    }

    /// Whether any request line started with `prefix`, such as `CONNECT 10.0.0.1:443`.
    pub fn has_received(&self, prefix: &str) -> bool {
        self.request_lines.lock().unwrap().iter().any(|request_line| request_line.starts_with(prefix))
    }
}

/// Handles a `CONNECT` request, or a `GET` request for an absolute URL. The host must be an IP address with a port.
async fn relay_request(client_stream: TcpStream, request_lines: RequestLog) -> io::Result<()> {
    let (mut client_stream, mut request_head) = (BufReader::new(client_stream), String::new());
    while client_stream.read_line(&mut request_head).await? > "\r\n".len() {}
    request_lines.lock().unwrap().extend(request_head.lines().next().map(String::from));
    let request_target = request_head.split(' ').nth(1).unwrap_or_default().trim_start_matches("http://");
    let authority = request_target.split('/').next().unwrap_or_default();
    let server_address: std::net::SocketAddr = authority.parse().map_err(io::Error::other)?;
    let server_stream = run_in_control_plane(move || std::net::TcpStream::connect(server_address))?;
    server_stream.set_nonblocking(true)?;
    let mut server_stream = TcpStream::from_std(server_stream)?;
    if request_head.starts_with("CONNECT ") {
        client_stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server_stream.write_all(request_head.replacen(&format!("http://{authority}"), "", 1).as_bytes()).await?;
    }
    tokio::io::copy_bidirectional(&mut client_stream, &mut server_stream).await.map(drop)
}
