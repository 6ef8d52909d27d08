//! The device plugin, through which an unprivileged runner pod gets /dev/kvm, /dev/net/tun and host devices, and the
//! node agent, which configures that pod's network.
//!
//! Probing the devices requires privileges and advertising them does not, so `survey` runs as an init container before
//! `serve`.

mod agent;
mod api;
mod cpu_models;
mod device_plugin;
mod feature_detection;
mod host_devices;
mod inventory;
mod probe;
mod shared_devices;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use bellows_shared::names::NODE_AGENT_RESOURCE;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::inventory::{Inventory, SHARED_DEVICE_COUNT};
use crate::probe::Accelerator;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Detect the shared devices and the CPU models that are usable on this node
    #[command(name = "survey")]
    DetectFeatures {
        features_file: PathBuf,
        /// Boot timeout of the KVM probe guest, in seconds
        #[arg(long = "probe-seconds", value_name = "PROBE_SECONDS")]
        probe_timeout_seconds: u64,
    },
    /// Write the detected host CPU to the container's termination message
    ReportCpu { features_file: PathBuf },
    /// Advertise the detected shared devices and the permitted host devices to kubelet
    Serve {
        features_file: PathBuf,
        /// The directory that contains the `sys` and `dev` of host devices; defaults to the node's root
        #[arg(long, default_value = "")]
        host_root: String,
    },
    /// Boot the probe guest, and fail if it does not run
    Probe {
        accelerator: Accelerator,
        #[arg(long = "seconds", value_name = "SECONDS", default_value_t = 30)]
        timeout_seconds: u64,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).init();
    match Command::parse() {
        Command::DetectFeatures { features_file, probe_timeout_seconds } => {
            feature_detection::detect_features(&features_file, Duration::from_secs(probe_timeout_seconds)).await
        }
        Command::ReportCpu { features_file } => feature_detection::report_cpu(&features_file),
        Command::Probe { accelerator, timeout_seconds } => {
            probe::boot_guest(accelerator, Duration::from_secs(timeout_seconds)).await
        }
        Command::Serve { features_file, host_root } => run_device_plugins(&features_file, &host_root).await,
    }
}

async fn run_device_plugins(features_file: &Path, host_root: &str) -> Result<()> {
    let mut sigterm = signal(SignalKind::terminate())?;
    let (kubelet_namespace_sender, kubelet_namespace) = watch::channel(None);
    let _shared_plugins = shared_devices::build_inventories(&feature_detection::read_features(features_file)?)
        .map(|(resource, inventory)| device_plugin::spawn_plugin(resource, inventory, None));
    let _agent_plugin = device_plugin::spawn_plugin(
        NODE_AGENT_RESOURCE.into(),
        Inventory::AgentSockets,
        Some(kubelet_namespace_sender),
    );
    tokio::select! {
        result = agent::serve_pods(SHARED_DEVICE_COUNT, kubelet_namespace) => result?,
        result = host_devices::advertise_host_devices(host_root) => result,
        _ = sigterm.recv() => Ok(()),
    }
}
