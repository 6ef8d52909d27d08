//! The device files that any number of VMs share, and the detection of those usable on this node.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bellows_shared::names::{
    HOST_CPU_ENV, HOST_CPU_MODEL_ENV, KVM_RESOURCE, TUN_RESOURCE, USERFAULTFD_RESOURCE, VHOST_NET_RESOURCE,
};
use bellows_shared::node_features::NodeFeatures;
use tracing::{info, warn};

use crate::inventory::{Inventory, SHARED_DEVICE_COUNT};
use crate::probe::{self, Accelerator};

const SHARED_DEVICE_PATHS: [(&str, &str); 4] = [
    (KVM_RESOURCE, "/dev/kvm"),
    (TUN_RESOURCE, "/dev/net/tun"),
    (VHOST_NET_RESOURCE, "/dev/vhost-net"),
    (USERFAULTFD_RESOURCE, "/dev/userfaultfd"),
];

/// Returns the resource names of the devices that exist and pass their probe.
pub async fn detect_usable_resources(probe_timeout: Duration) -> Vec<String> {
    let mut usable_resources = Vec::new();
    for (resource, device_path) in SHARED_DEVICE_PATHS {
        match probe_device(resource, device_path, probe_timeout).await {
            Ok(()) => {
                info!(resource, "device is usable");
                usable_resources.push(resource.into());
            }
            Err(error) => warn!(resource, reason = format!("{error:#}"), "device is unusable"),
        }
    }
    usable_resources
}

async fn probe_device(resource: &str, device_path: &str, probe_timeout: Duration) -> Result<()> {
    ensure!(Path::new(device_path).exists(), "{device_path} does not exist on the node");
    if resource == KVM_RESOURCE {
        probe::boot_guest(Accelerator::Kvm, probe_timeout).await?;
    }
    Ok(())
}

/// An unusable device is advertised with a capacity of 0, which replaces any capacity advertised earlier.
pub fn build_inventories(node_features: &NodeFeatures) -> [(String, Inventory); SHARED_DEVICE_PATHS.len()] {
    SHARED_DEVICE_PATHS.map(|(resource, path)| {
        let device_count = if node_features.devices.contains(resource) { SHARED_DEVICE_COUNT } else { 0 };
        let env = if resource == KVM_RESOURCE { build_cpu_env(node_features) } else { BTreeMap::new() };
        (resource.into(), Inventory::Shared { path, device_count, env })
    })
}

fn build_cpu_env(node_features: &NodeFeatures) -> BTreeMap<String, String> {
    let model_variable = node_features.host_cpu_model.clone().map(|model| (HOST_CPU_MODEL_ENV.into(), model));
    let cpu_variable =
        node_features.host_cpu.as_ref().map(|host_cpu| (HOST_CPU_ENV.into(), serde_json::json!(host_cpu).to_string()));
    model_variable.into_iter().chain(cpu_variable).collect()
}
