//! Starts a replica: syncs the cache, acquires the Lease, spawns the reconcilers, and releases the Lease on SIGTERM.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use bellows_certs::Lifetimes;
use kube::{Api, Client};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::cache;
use crate::context::Context;
use crate::kubernetes::events::EventPublisher;
use crate::pods::runner::RunnerImage;
use crate::reconcilers::virtual_machine::worker;
use crate::reconcilers::{data_volume, installation};
use crate::runtime::health;
use crate::runtime::leader_election::Leadership;
use crate::runtime::metrics::Metrics;
use crate::services::ipam::PoolClient;
use crate::services::vm_secrets::VmSecrets;

#[derive(clap::Args)]
pub struct Options {
    /// The image of runner pods.
    #[arg(long)]
    runner_image: String,
    /// The pull policy of the runner image.
    #[arg(long, default_value = "IfNotPresent")]
    runner_pull_policy: String,
    /// A Secret, in each VM's namespace, for pulling the runner image.
    #[arg(long = "runner-pull-secret")]
    runner_pull_secrets: Vec<String>,
    /// Leaves the SELinux levels of runner and helper pods to the platform's admission.
    #[arg(long = "platform-selinux-levels")]
    uses_platform_selinux_levels: bool,
    /// The name of this replica's pod.
    #[arg(long, env)]
    pod_name: String,
    /// The address that serves /healthz, /readyz and /metrics.
    #[arg(long, env)]
    pod_ip: std::net::IpAddr,
    /// The port that serves /healthz, /readyz and /metrics.
    #[arg(long, default_value_t = 8080)]
    http_port: u16,
    /// The most verbose level that is logged.
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,
    #[command(flatten)]
    lifetimes: Lifetimes,
}

pub async fn run_replica(client: Client, options: Options) -> Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let metrics = Arc::new(Metrics::default());
    let (ready_sender, ready_receiver) = watch::channel(false);
    let listener = TcpListener::bind((options.pod_ip, options.http_port))
        .await
        .with_context(|| format!("cannot listen on {} port {}", options.pod_ip, options.http_port))?;
    tokio::spawn(health::serve_endpoints(listener, metrics.clone(), ready_receiver));

    let context = tokio::select! {
        context = wait_for_leadership(client, options, metrics, ready_sender) => Arc::new(context?),
        _ = sigterm.recv() => return Ok(()),
    };
    context.metrics.is_leader.set(1);
    tokio::spawn(worker::spawn_workers(context.clone()));
    tokio::spawn(data_volume::spawn_workers(context.clone()));
    let pool_client = PoolClient {
        client: context.client.clone(),
        cache: context.cache.clone(),
        leadership: context.leadership.clone(),
    };
    tokio::spawn(context.ipam.clone().run_allocation_loop(pool_client));
    tokio::spawn(installation::run_reconcilers(context.clone()));
    tokio::select! {
        result = context.leadership.renew_until_lost() => result,
        _ = sigterm.recv() => context.leadership.release().await.context("cannot release the Lease"),
    }
}

async fn wait_for_leadership(
    client: Client,
    options: Options,
    metrics: Arc<Metrics>,
    ready_sender: watch::Sender<bool>,
) -> Result<Context> {
    let core_resources = client.list_core_api_resources("v1").await.context("cannot list the core API resources")?;
    let cache = Arc::default();
    let (authority, ()) = tokio::join!(
        bellows_certs::spawn_ca_reconciler(client.clone(), client.default_namespace(), options.lifetimes),
        cache::start_watches(&client, &cache),
    );
    ready_sender.send_replace(true);
    Ok(Context {
        leadership: Leadership::acquire(Api::default_namespaced(client.clone()), options.pod_name).await,
        events: EventPublisher::start(client.clone()),
        runner_image: RunnerImage {
            image: options.runner_image,
            pull_policy: options.runner_pull_policy,
            pull_secrets: options.runner_pull_secrets,
        },
        are_pods_resizable: core_resources.resources.iter().any(|resource| resource.name == "pods/resize"),
        assigns_selinux_levels: !options.uses_platform_selinux_levels,
        ipam: Default::default(),
        secrets: VmSecrets::new(client.clone(), authority.clone()),
        node_reader: Default::default(),
        migration_scheduler: Default::default(),
        client,
        cache,
        authority,
        metrics,
    })
}
