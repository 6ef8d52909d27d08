//! `bellows-runner probe`: the readiness probe of a guest that can hibernate. It does not wake the guest or count as
//! traffic, and succeeds while the guest is hibernated, so that the pod stays an endpoint of its Services.

use std::future::ready;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bellows_protocol::control::{Exec, State};
use bellows_protocol::guest_link::{GATEWAY, GUEST_ADDRESS};
use bellows_protocol::qmp::{Client, Event};
use bellows_shared::run_config::{RUN_CONFIG_ENV, RunConfig};
use bellows_shared::vm::VirtualMachineSpec;
use futures::StreamExt;
use hyper::header::{ACCEPT, HOST, HeaderName, USER_AGENT};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{ExecAction, HTTPGetAction, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::net::{TcpSocket, TcpStream};

use super::local::{connect_to_runner, execute_in_guest};
use crate::environment::parse_json_variable;
use crate::hibernation::PROBE_SOURCE_PORTS;
use crate::hibernation::sessions::keep_guest_awake;

/// Returns the exit code.
pub async fn probe_guest() -> Result<i32> {
    let run_config: RunConfig = parse_json_variable(RUN_CONFIG_ENV)?;
    let (runner_client, events) = connect_to_runner().await?;
    let is_hibernated = |event: Event| ready(event.parse().is_some_and(|state: State| !state.is_awake()));
    let result = tokio::select! {
        biased;
        true = events.any(is_hibernated) => return Ok(0),
        result = run_probe(&run_config.spec, &runner_client) => result,
    };
    if !matches!(result, Ok(0)) {
        // A failure restarts the idle timeout. Otherwise a guest that is not ready would become ready by hibernating.
        let _ = keep_guest_awake().await;
    }
    result
}

async fn run_probe(spec: &VirtualMachineSpec, runner_client: &Client) -> Result<i32> {
    let probe = spec.readiness_probe.as_deref().context("spec.readinessProbe is not set")?;
    let timeout_seconds = probe.timeout_seconds.unwrap_or(1).max(1).unsigned_abs();
    let probe_network = async {
        match probe {
            Probe { tcp_socket: Some(action), .. } => {
                connect_to_guest(resolve_port(spec, &action.port)?).await.map(drop)
            }
            Probe { http_get: Some(action), .. } => send_http_request(resolve_port(spec, &action.port)?, action).await,
            _ => bail!("spec.readinessProbe has none of exec, httpGet and tcpSocket"),
        }
    };
    if let Some(ExecAction { command: Some(command) }) = probe.exec.clone() {
        return execute_in_guest(runner_client, Exec { command, timeout_seconds }).await;
    }
    let probe_result = tokio::time::timeout(Duration::from_secs(timeout_seconds.into()), probe_network).await;
    probe_result.with_context(|| format!("the probe timed out after {timeout_seconds} s"))?.map(|()| 0)
}

fn resolve_port(spec: &VirtualMachineSpec, port: &IntOrString) -> Result<u16> {
    let port_number = match port {
        IntOrString::Int(port_number) => *port_number,
        IntOrString::String(port_name) => {
            let named_port = spec.guest.ports.iter().find(|port| port.name.as_ref() == Some(port_name));
            named_port.with_context(|| format!("spec.guest.ports has no port named {port_name}"))?.port
        }
    };
    Ok(port_number.try_into()?)
}

async fn connect_to_guest(port: u16) -> Result<TcpStream> {
    // Consecutive probes have different process IDs, so they do not reuse a port that is in `TIME_WAIT`.
    let source_port = PROBE_SOURCE_PORTS.start() + (std::process::id() as usize % PROBE_SOURCE_PORTS.len()) as u16;
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((GATEWAY, source_port).into()).with_context(|| format!("cannot bind port {source_port}"))?;
    socket
        .connect((GUEST_ADDRESS, port).into())
        .await
        .with_context(|| format!("cannot connect to port {port} of the guest"))
}

/// Like kubelet, accepts a status from 200 to 399.
async fn send_http_request(port: u16, action: &HTTPGetAction) -> Result<()> {
    let path = format!("/{}", action.path.as_deref().unwrap_or_default().trim_start_matches('/'));
    let mut request = hyper::Request::get(&path)
        .header(HOST, format!("{GUEST_ADDRESS}:{port}"))
        .header(USER_AGENT, "kube-probe/bellows")
        .header(ACCEPT, "*/*")
        .body(String::new())
        .with_context(|| format!("spec.readinessProbe.httpGet.path {path:?} is not a valid URI"))?;
    for header in action.http_headers.iter().flatten() {
        request.headers_mut().insert(HeaderName::try_from(&header.name)?, header.value.parse()?);
    }
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(connect_to_guest(port).await?)).await?;
    tokio::spawn(connection);
    let status = sender.send_request(request).await?.status();
    ensure!(status.is_success() || status.is_redirection(), "GET {path} on port {port} returned {status}");
    Ok(())
}
