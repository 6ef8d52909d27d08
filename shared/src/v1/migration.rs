//! The `VirtualMachineMigration` kind.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::NodeAffinity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::names::{DRAIN_ANNOTATION, EVACUATION_LABEL};
use crate::units::quantity::Quantity;
use crate::v1::field_defaults::{default_i32, default_true};
use crate::v1::vm::VirtualMachine;

/// The VM to migrate, the constraints on the target node, and the transfer options.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "vm.neon.tech",
    version = "v1",
    kind = "VirtualMachineMigration",
    singular = "neonvmm",
    plural = "virtualmachinemigrations",
    namespaced,
    shortname = "vmm",
    status = "MigrationStatus",
    derive = "PartialEq",
    doc = "A request to live-migrate a running virtual machine to another node. Deleting it cancels the migration.",
    printcolumn(name = "VM", type_ = "string", json_path = ".spec.vmName"),
    printcolumn(name = "Source", type_ = "string", json_path = ".status.sourcePodName"),
    printcolumn(name = "SourceIP", type_ = "string", json_path = ".status.sourcePodIP", priority = "1"),
    printcolumn(name = "Target", type_ = "string", json_path = ".status.targetPodName"),
    printcolumn(name = "TargetIP", type_ = "string", json_path = ".status.targetPodIP", priority = "1"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = serde_json::json!([
    { "rule": "self.vmName == oldSelf.vmName", "message": "vmName cannot be changed; create another migration" },
])))]
pub struct VirtualMachineMigrationSpec {
    /// The VM, in the migration's namespace.
    #[schemars(length(min = 1))]
    pub vm_name: String,
    /// Labels that the target node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Constraints on the target node.
    pub node_affinity: Option<NodeAffinity>,
    /// Whether the target node must differ from the source node.
    #[serde(default = "default_true")]
    pub prevent_migration_to_same_host: bool,
    /// The timeout, in seconds, after which an unfinished migration is aborted.
    #[serde(default = "default_i32::<3600>")]
    pub completion_timeout: i32,
    /// Whether only the disk blocks that differ from the backing image are copied.
    #[serde(default = "default_true")]
    pub incremental: bool,
    /// Whether post-copy is allowed, in which the guest runs on the target before all its memory is transferred. A
    /// failure during post-copy terminates the guest.
    #[serde(default)]
    pub allow_post_copy: bool,
    /// Whether the guest's vCPUs are throttled if it dirties memory faster than it can be copied.
    #[serde(default = "default_true")]
    pub auto_converge: bool,
    /// The bandwidth limit, in bytes per second.
    #[serde(default = "default_bandwidth")]
    pub max_bandwidth: Quantity,
}

fn default_bandwidth() -> Quantity {
    Quantity::from_bytes(1 << 30)
}

/// The values of a migration's `status.phase`.
pub mod phase {
    pub const PENDING: &str = "Pending";
    pub const RUNNING: &str = "Running";
    pub const SUCCEEDED: &str = "Succeeded";
    pub const FAILED: &str = "Failed";
}

impl VirtualMachineMigration {
    pub fn format_evacuation_name(pod_name: &str) -> String {
        format!("evacuate-{pod_name}")
    }

    /// Builds the migration that moves `vm` out of `pod_name`. It is cancelled if the drain of `drained_node_name` ends
    /// before it starts.
    pub fn build_evacuation(vm: &VirtualMachine, pod_name: &str, drained_node_name: Option<&str>) -> Self {
        let spec = serde_json::from_value(serde_json::json!({ "vmName": vm.name_any() }));
        let mut migration = Self::new(&Self::format_evacuation_name(pod_name), spec.expect("only vmName is required"));
        migration.owner_references_mut().extend(vm.owner_ref(&()));
        migration.labels_mut().insert(EVACUATION_LABEL.into(), "true".into());
        migration
            .annotations_mut()
            .extend(drained_node_name.map(|node_name| (DRAIN_ANNOTATION.into(), node_name.into())));
        migration
    }

    pub fn format_scale_up_name(pod_name: &str) -> String {
        format!("scale-up-{pod_name}")
    }

    /// Builds the migration that moves an autoscaled `vm` out of `pod_name`, to a node that fits its desired size.
    pub fn build_scale_up(vm: &VirtualMachine, pod_name: &str) -> Self {
        let mut migration = Self::build_evacuation(vm, pod_name, None);
        migration.metadata.name = Some(Self::format_scale_up_name(pod_name));
        migration
    }

    pub fn get_phase(&self) -> Option<&str> {
        self.status.as_ref()?.phase.as_deref()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.get_phase(), Some(phase::SUCCEEDED | phase::FAILED))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationTransition {
    /// The phase that was entered.
    pub phase: String,
    /// When it was entered.
    pub phase_transition_timestamp: Time,
}

/// The migration's progress.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationStatus {
    /// `Pending`, `Running`, `Succeeded` or `Failed`.
    pub phase: Option<String>,
    /// A machine-readable reason for the current phase.
    pub reason: Option<String>,
    /// A human-readable description of `reason`.
    pub message: Option<String>,
    /// When the migration entered each phase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phase_transition_timestamps: Vec<MigrationTransition>,
    /// `Available` once it has succeeded, or `Degraded` once it has failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The source node.
    pub source_node: Option<String>,
    /// The source pod.
    pub source_pod_name: Option<String>,
    /// The source pod's IP address.
    #[serde(rename = "sourcePodIP")]
    pub source_pod_ip: Option<String>,
    /// The target node.
    pub target_node: Option<String>,
    /// The target pod.
    pub target_pod_name: Option<String>,
    /// The target pod's IP address.
    #[serde(rename = "targetPodIP")]
    pub target_pod_ip: Option<String>,
    /// The transfer's statistics, as reported by QEMU.
    pub info: Option<MigrationInfo>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationInfo {
    /// QEMU's name for the transfer's state.
    pub status: Option<String>,
    /// Milliseconds since the transfer began.
    pub total_time_ms: Option<i64>,
    /// Milliseconds spent in the setup phase.
    pub setup_time_ms: Option<i64>,
    /// Milliseconds for which the guest was paused.
    pub downtime_ms: Option<i64>,
    /// The progress of the memory transfer.
    pub ram: Option<MigrationRam>,
    /// Compression statistics.
    pub compression: Option<MigrationCompression>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MigrationRam {
    /// Bytes sent.
    pub transferred: Option<i64>,
    /// Bytes still to send.
    pub remaining: Option<i64>,
    /// Total bytes.
    pub total: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationCompression {
    /// Bytes after compression.
    pub compressed_size: Option<i64>,
    /// The ratio of bytes before and after compression.
    pub compression_rate: Option<i64>,
}
