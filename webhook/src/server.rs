//! Serves HTTP/2 and HTTP/1.1 over TLS, with timeouts for slow clients and a graceful shutdown that drops no request.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::{CONNECTION, HeaderValue};
use axum::http::{Request, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use futures::TryFutureExt;
use hyper::body::{Body, Incoming};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, info};

/// Bodies above this size, or of unknown size, are read with limited concurrency, which bounds memory usage.
const LARGE_BODY_BYTES: u64 = 256 << 10;
const MAX_CONCURRENT_LARGE_BODIES: usize = 4;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// The timeout from accepting a connection to its first request, and from any request's headers to its response.
    pub request_timeout: Duration,
    /// The timeout between requests. It exceeds the API server's 90 s idle timeout, so that the API server never reuses
    /// a closing connection.
    pub idle_timeout: Duration,
    /// How long new connections are accepted after the shutdown signal, while the pod is removed from the Service.
    pub drain_period: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(120),
            drain_period: Duration::from_secs(4),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ServerStage {
    Serving,
    Draining,
    Closing,
}

struct Server {
    routes: TowerToHyperService<Router>,
    timeouts: Timeouts,
    stage: watch::Sender<ServerStage>,
    large_body_permits: Semaphore,
}

/// Serves until `shutdown_signal` resolves, and then drains. `get_tls_config` is called for each new connection.
pub async fn serve_https(
    mut listener: TcpListener,
    get_tls_config: impl Fn() -> Arc<rustls::ServerConfig>,
    routes: Router,
    timeouts: Timeouts,
    shutdown_signal: impl Future<Output = ()>,
) {
    let server = Arc::new(Server {
        routes: TowerToHyperService::new(routes),
        timeouts,
        stage: watch::Sender::new(ServerStage::Serving),
        large_body_permits: Semaphore::new(MAX_CONCURRENT_LARGE_BODIES),
    });
    let mut drain_timer = pin!(async {
        shutdown_signal.await;
        info!("received the shutdown signal; draining connections");
        server.stage.send_replace(ServerStage::Draining);
        sleep(timeouts.drain_period).await;
    });
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, peer_address) = Listener::accept(&mut listener) => {
                let connection = server.clone().serve_connection(stream, get_tls_config().into());
                connections.spawn(connection.inspect_err(move |error| debug!(peer = %peer_address, %error, "connection failed")));
            }
            Some(_) = connections.join_next() => {}
            () = &mut drain_timer => break,
        }
    }
    drop(listener);
    server.stage.send_replace(ServerStage::Closing);
    while connections.join_next().await.is_some() {}
}

impl Server {
    async fn serve_connection(self: Arc<Self>, stream: TcpStream, acceptor: TlsAcceptor) -> Result<(), axum::BoxError> {
        let first_request_deadline = Instant::now() + self.timeouts.request_timeout;
        stream.set_nodelay(true)?;
        let stream = timeout_at(first_request_deadline, acceptor.accept(stream))
            .await
            .map_err(|_| format!("the TLS handshake timed out after {:?}", self.timeouts.request_timeout))??;

        let next_request_deadline = watch::Sender::new(first_request_deadline);
        let service = service_fn(|request| {
            next_request_deadline.send_replace(Instant::now() + self.timeouts.idle_timeout);
            self.clone().handle_request(request)
        });
        let connection_builder = auto::Builder::new(TokioExecutor::new());
        let mut connection = pin!(connection_builder.serve_connection(TokioIo::new(stream), service));
        let mut stage = self.stage.subscribe();
        loop {
            let deadline = *next_request_deadline.borrow();
            tokio::select! {
                result = &mut connection => return result,
                _ = stage.wait_for(|stage| *stage == ServerStage::Closing) => break,
                () = sleep_until(deadline) => if deadline == *next_request_deadline.borrow() { break },
            }
        }
        connection.as_mut().graceful_shutdown();
        timeout(self.timeouts.request_timeout, connection)
            .await
            .map_err(|_| format!("the graceful shutdown timed out after {:?}", self.timeouts.request_timeout))?
    }

    async fn handle_request(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, !> {
        let is_http1 = request.version() < Version::HTTP_2;
        let response_future = async {
            let is_large_body =
                request.body().size_hint().upper().is_none_or(|body_bytes| body_bytes > LARGE_BODY_BYTES);
            let _permit = if is_large_body { Some(self.large_body_permits.acquire().await) } else { None };
            self.routes.call(request).await
        };
        let mut response = timeout(self.timeouts.request_timeout, response_future)
            .await
            .unwrap_or(Ok(StatusCode::REQUEST_TIMEOUT.into_response()))?;
        // `Connection: close` is the only way to close an HTTP/1.1 connection without racing the client's next request.
        if is_http1 && *self.stage.borrow() != ServerStage::Serving {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests;
