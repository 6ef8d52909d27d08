//! Prometheus metrics of the guest's traffic, from the tap device's counters.

use std::time::Duration;

use anyhow::Result;
use bellows_protocol::node_agent::PRIMARY_TAP_NAME;
use bellows_shared::listen::list_wildcard_addresses;
use futures::{StreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::pod_interface::read_interface_attribute;

/// The port is unauthenticated, and connections count against the memory limit that the runner shares with the guest.
const MAX_CONNECTIONS: usize = 8;
const MAX_REQUEST_BYTES: usize = 8192;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn start_server(port: u16) -> Result<()> {
    let listener = TcpListener::bind(&list_wildcard_addresses(port)[..]).await?;
    let connections = stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
    tokio::spawn(connections.for_each_concurrent(MAX_CONNECTIONS, async |accept_result| {
        let Ok((connection, _)) = accept_result else { return tokio::time::sleep(REQUEST_TIMEOUT).await };
        let mut http_builder = http1::Builder::new();
        http_builder.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
        let _ = timeout(
            REQUEST_TIMEOUT,
            http_builder.serve_connection(TokioIo::new(connection), service_fn(handle_request)),
        )
        .await;
    }));
    Ok(())
}

async fn handle_request(request: Request<Incoming>) -> Result<Response<String>> {
    let response = Response::builder().header("content-type", "text/plain; version=0.0.4");
    Ok(match request.uri().path() {
        "/metrics" => response.body(render_metrics()?),
        _ => response.status(StatusCode::NOT_FOUND).body(String::new()),
    }?)
}

fn render_metrics() -> Result<String> {
    let render_counter = |direction: &str, statistic_name: &str, help_text: &str| {
        let byte_count: u64 = read_interface_attribute(PRIMARY_TAP_NAME, &format!("statistics/{statistic_name}"))?;
        let metric_name = format!("runner_vm_{direction}_bytes_total");
        anyhow::Ok(format!(
            "# HELP {metric_name} {help_text}\n# TYPE {metric_name} counter\n{metric_name} {byte_count}\n"
        ))
    };
    Ok(render_counter("ingress", "tx_bytes", "Bytes sent to the guest.")?
        + &render_counter("egress", "rx_bytes", "Bytes sent by the guest.")?)
}
