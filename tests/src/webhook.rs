//! Access to the webhook's replicas, certificates and HTTPS port.

use std::io;
use std::net::IpAddr;

use bellows_certs::{Authority, CA_SECRET, Lifetimes, tls};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use crate::cluster::{SYSTEM_NAMESPACE, create_client};
use crate::network_namespace::run_in_control_plane;

/// The DNS name in the serving certificate.
pub const HOST: &str = "bellows-webhook.bellows-system.svc";
const HTTPS_PORT: u16 = 10250;
/// The lifetimes of certificates that tests issue.
pub const LIFETIMES: Lifetimes =
    Lifetimes { ca: SignedDuration::from_hours(48), certificate: SignedDuration::from_hours(1) };

/// Lists the webhook pods that are not terminating.
pub async fn list_replicas() -> Vec<Pod> {
    let selector = ListParams::default().labels("app.kubernetes.io/component=webhook");
    let pods = get_pod_api().await.list(&selector).await.unwrap();
    pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).collect()
}

/// Reads the CA from its Secret. Returns `None` if the Secret is missing or empty.
pub async fn get_authority() -> Option<Authority> {
    let secret =
        Api::<Secret>::namespaced(create_client().await, SYSTEM_NAMESPACE).get_opt(CA_SECRET).await.unwrap()?;
    Some(Authority::from_secret_data(&secret.data?, LIFETIMES).unwrap())
}

/// Connects to `replica` by a port-forward. Fails unless a CA of `trusted_authority` signed its certificate.
pub async fn connect_by_port_forward(replica: &Pod, trusted_authority: &Authority) -> io::Result<Connection> {
    let mut forwarder = get_pod_api().await.portforward(&replica.name_any(), &[HTTPS_PORT]).await.unwrap();
    open_connection(forwarder.take_stream(HTTPS_PORT).unwrap(), trusted_authority).await
}

/// Like [`connect_by_port_forward`], but from the API server's network namespace, without port-forward latency.
/// Requires root privileges.
pub async fn connect_directly(replica: &Pod, trusted_authority: &Authority) -> io::Result<Connection> {
    let pod_ip: IpAddr = replica.status.as_ref().unwrap().pod_ip.as_ref().unwrap().parse().unwrap();
    let stream = run_in_control_plane(move || std::net::TcpStream::connect((pod_ip, HTTPS_PORT)))?;
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    open_connection(tokio::net::TcpStream::from_std(stream)?, trusted_authority).await
}

/// Uses HTTP/1.1, as the API server does for a Service.
async fn open_connection(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    trusted_authority: &Authority,
) -> io::Result<Connection> {
    let credentials = trusted_authority.issue_credentials("test.example", Timestamp::now()).unwrap();
    let connector = TlsConnector::from(tls::build_client_config(&credentials).unwrap());
    let stream = connector.connect(HOST.try_into().unwrap(), stream).await?;
    let (request_sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    Ok(Connection(request_sender))
}

pub struct Connection(SendRequest<String>);

impl Connection {
    /// Sends a POST request, and returns the response's status code and body.
    pub async fn post(&mut self, path: &str, body: &str) -> (u16, String) {
        self.send_request(http::Request::post(path).header("content-type", "application/json"), body).await
    }

    pub async fn get(&mut self, path: &str) -> (u16, String) {
        self.send_request(http::Request::get(path), "").await
    }

    async fn send_request(&mut self, request: http::request::Builder, body: &str) -> (u16, String) {
        let request = request.header("host", HOST);
        self.0.ready().await.unwrap();
        let (response_parts, body) =
            self.0.send_request(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        (response_parts.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
    }
}

async fn get_pod_api() -> Api<Pod> {
    Api::namespaced(create_client().await, SYSTEM_NAMESPACE)
}
