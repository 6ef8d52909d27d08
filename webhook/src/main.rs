//! The admission server. It defaults and validates the API's objects, applies cluster policy to runner pods, and
//! converts their evictions into migrations.

mod access_checks;
mod ca_bundle;
mod certificate;
mod evictions;
mod instancetypes;
mod metrics;
mod other_kinds;
mod pods;
mod review;
mod routes;
mod server;
mod state;
mod trusted_cas;
mod virtual_machines;
mod watches;

use std::sync::Arc;

use anyhow::{Context, Result};
use bellows_certs::Lifetimes;
use bellows_shared::listen::list_wildcard_addresses;
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::metrics::Metrics;
use crate::server::Timeouts;
use crate::state::WebhookState;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
struct Options {
    /// The port for admission reviews and /readyz, over TLS.
    #[arg(long, default_value_t = 10250)]
    port: u16,
    /// The port for /metrics and /healthz, over plain HTTP.
    #[arg(long, default_value_t = 8080)]
    metrics_port: u16,
    /// A Secret with tls.crt, tls.key and ca.crt, to serve instead of a certificate from Bellows's CA.
    #[arg(long, env = "BELLOWS_CERTIFICATE_SECRET")]
    certificate_secret: Option<String>,
    /// The most verbose level that is logged.
    #[arg(long, default_value = "info")]
    log_level: tracing::Level,
    #[command(flatten)]
    lifetimes: Lifetimes,
}

/// A single thread's throughput exceeds an API server's review rate, and no task migrates between CPUs.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_max_level(options.log_level).json().init();
    let mut sigterm = signal(SignalKind::terminate())?;

    let metrics = Arc::new(Metrics::default());
    let health_server = axum::serve(bind_listener(options.metrics_port).await?, metrics::build_router(metrics.clone()));
    tokio::spawn(health_server.into_future());

    let state = tokio::select! {
        state = initialize_state(&options, metrics) => state?,
        _ = sigterm.recv() => return Ok(()),
    };
    let listener = bind_listener(options.port).await?;
    info!(port = options.port, "serving admission reviews");
    let certificate = state.serving_certificate.clone();
    let shutdown_signal = async move { _ = sigterm.recv().await };
    server::serve_https(
        listener,
        move || certificate.borrow().tls_config.clone(),
        routes::build_router(state),
        Timeouts::default(),
        shutdown_signal,
    )
    .await;
    Ok(())
}

/// Returns once reviews can be handled and the API server trusts the serving certificate. The TLS port is bound only
/// afterwards.
async fn initialize_state(options: &Options, metrics: Arc<Metrics>) -> Result<WebhookState> {
    let client = kube::Client::try_default().await.context("cannot configure the Kubernetes client")?;
    let namespace = client.default_namespace().to_owned();
    let authority = bellows_certs::spawn_ca_reconciler(client.clone(), &namespace, options.lifetimes).await;
    let serving_certificate =
        certificate::spawn_certificate_watch(&client, options.certificate_secret.as_deref(), authority.clone()).await;
    metrics.watch_certificate_expiry(authority.clone(), serving_certificate.clone());
    let (config, ()) = tokio::join!(
        watches::watch_config(&client),
        ca_bundle::spawn_reconcilers(&client, &authority, &serving_certificate)
    );
    Ok(WebhookState { client, namespace, config, serving_certificate, metrics })
}

async fn bind_listener(port: u16) -> Result<TcpListener> {
    TcpListener::bind(&list_wildcard_addresses(port)[..]).await.with_context(|| format!("cannot listen on port {port}"))
}
