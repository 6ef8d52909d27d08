//! The `VirtualMachineConfig` kind: cluster-wide settings. Only its schema validates it at admission, so that it can be
//! installed before the webhook runs. If other validation fails, the last valid settings stay in effect.

mod feature_gates;
mod hardware;
mod patches;
mod proxy;

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

pub use self::feature_gates::{FeatureGate, FeatureGates};
pub use self::hardware::*;
pub use self::patches::{PatchOp, PodPatch};
pub use self::proxy::Proxy;
use crate::units::size::ByteSize;
use crate::v1::vm::{EvictionStrategy, HOST_MODEL, VirtualMachineSpec};

/// The name of the only object of this kind.
pub const SINGLETON_NAME: &str = "default";

const NAMESPACED_NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

/// Cluster-wide settings. Changing them does not affect running guests.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "vm.neon.tech",
    version = "v1",
    kind = "VirtualMachineConfig",
    shortname = "vmconfig",
    status = "ConfigStatus",
    derive = "PartialEq",
    doc = "Settings for all virtual machines of the cluster. There is one object, named `default`.",
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Available", type_ = "string", json_path = ".status.conditions[?(@.type=='Available')].status"),
    printcolumn(name = "Degraded", type_ = "string", json_path = ".status.conditions[?(@.type=='Degraded')].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase", default)]
pub struct VirtualMachineConfigSpec {
    /// Emulates every guest instead of using KVM. This is slow, and meant for clusters that have no KVM.
    pub use_emulation: bool,
    /// A runner pod requests its guest's CPUs divided by this number.
    #[schemars(range(min = 1, max = 1000))]
    pub cpu_allocation_ratio: i32,
    /// A runner pod requests, as ephemeral storage, the sizes that its VM declares for local disks divided by this
    /// number.
    #[schemars(range(min = 1, max = 1000))]
    pub storage_allocation_ratio: i32,
    /// The memory that a runner pod gets in addition to its guest's. By default it is calculated from the VM's size.
    #[schemars(extend("x-kubernetes-validations" = build_integer_size_rule()))]
    pub memory_overhead: Option<ByteSize>,
    /// Whether a runner pod is resized with its guest. If false, it is sized for the guest's `max`.
    pub resize_pods: bool,
    /// Whether VMs with NeonVM's label `autoscaling.neon.tech/enabled` are autoscaled by Bellows. If false, they are
    /// left to NeonVM's autoscaler.
    pub neonvm_autoscaling: bool,
    /// The number of failed runner pods of each VM that are retained for inspection.
    #[schemars(range(min = 0, max = 100))]
    pub keep_failed_pods: i32,
    /// The timeout, in seconds, after which a node that is not ready is treated as powered off, for VMs with no PVC or
    /// overlay address. If the node is only partitioned, such a VM then runs twice. By default VMs wait until the node
    /// is fenced.
    #[schemars(range(min = 1))]
    pub lost_node_timeout_seconds: Option<i32>,
    /// Scheduling constraints for all runner pods, in addition to each VM's own.
    pub workloads: Option<Workloads>,

    /// The features that admission allows. Disabling a gate does not change existing objects.
    pub feature_gates: FeatureGates,
    /// The maximum guest size that admission allows.
    pub largest_vm: Option<LargestVm>,
    /// An unset `max` defaults to `min` times this ratio. Defaults to 1, and to 4 for a VM with an instance type.
    #[schemars(range(min = 1, max = 64))]
    pub max_hotplug_ratio: Option<i32>,
    /// `LiveUpdate` applies changes to size, disks and networks to the running guest. `Stage` defers them to its next
    /// start.
    pub rollout_strategy: RolloutStrategy,
    /// The eviction strategy of VMs that set no `evictionStrategy`. Defaults to `LiveMigrateIfPossible`.
    pub eviction_strategy: Option<EvictionStrategy>,
    /// Limits on live migrations.
    pub migrations: Migrations,
    /// The network of VMs with an `extraNetwork`.
    pub overlay_network: OverlayNetwork,

    /// The link-local and cloud metadata addresses that guests and importers may connect to. All others are blocked,
    /// because clouds serve the node's credentials there. DNS queries to the pod's name servers are always allowed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub allowed_link_local_addresses: Vec<IpAddr>,
    /// The HTTP proxy through which importers download, and runners read a plain image's entrypoint.
    pub proxy: Option<Proxy>,
    /// QEMU's machine type, a version of `pc-q35`.
    #[schemars(pattern(r"^pc-q35-[0-9]{1,2}\.[0-9]$"))]
    pub machine_type: String,
    /// The SMBIOS system information that guests see.
    pub smbios: Smbios,
    /// The CPU model of VMs that set none: `host-model`, `host-passthrough` or one of QEMU's models.
    pub cpu_model: String,
    /// The cache mode of PVC-backed disks: `None`, `WriteThrough` or `WriteBack`.
    pub disk_cache: DiskCache,
    /// The host devices that VMs may request.
    pub permitted_host_devices: PermittedHostDevices,
    /// A JSON Patch for every new runner pod, applied last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub runner_pod_patches: Vec<PodPatch>,
}

fn build_integer_size_rule() -> Value {
    json!([{
        "rule": "type(self) == int ? self >= 0 : self.matches('^[0-9]{1,6}([KMGT]i|[kMGT])?$')",
        "message": "must be a non-negative integer quantity such as 256Mi",
    }])
}

impl Default for VirtualMachineConfigSpec {
    fn default() -> Self {
        Self {
            use_emulation: false,
            cpu_allocation_ratio: 1,
            storage_allocation_ratio: 1,
            memory_overhead: None,
            resize_pods: true,
            neonvm_autoscaling: false,
            keep_failed_pods: 0,
            lost_node_timeout_seconds: None,
            workloads: None,
            feature_gates: FeatureGates::default(),
            largest_vm: None,
            max_hotplug_ratio: None,
            rollout_strategy: RolloutStrategy::default(),
            eviction_strategy: None,
            migrations: Migrations::default(),
            overlay_network: OverlayNetwork::default(),
            allowed_link_local_addresses: Vec::new(),
            proxy: None,
            machine_type: DEFAULT_MACHINE_TYPE.into(),
            smbios: Smbios::default(),
            cpu_model: HOST_MODEL.into(),
            disk_cache: DiskCache::default(),
            permitted_host_devices: PermittedHostDevices::default(),
            runner_pod_patches: Vec::new(),
        }
    }
}

impl VirtualMachineConfigSpec {
    /// Returns the effective eviction strategy of a VM.
    pub fn get_eviction_strategy(&self, spec: &VirtualMachineSpec) -> EvictionStrategy {
        match spec.eviction_strategy.or(self.eviction_strategy).unwrap_or_default() {
            EvictionStrategy::LiveMigrateIfPossible if !self.feature_gates.live_migration => EvictionStrategy::None,
            strategy => strategy,
        }
    }
}

impl Default for Hardware {
    fn default() -> Self {
        VirtualMachineConfigSpec::default().build_hardware(None)
    }
}

impl VirtualMachineConfigSpec {
    pub fn resolve_hardware(&self, spec: &VirtualMachineSpec) -> Hardware {
        self.build_hardware(spec.guest.cpu_model.as_deref())
    }

    fn build_hardware(&self, cpu_model: Option<&str>) -> Hardware {
        Hardware {
            machine_type: self.machine_type.clone(),
            smbios: self.smbios.clone(),
            cpu_model: cpu_model.unwrap_or(&self.cpu_model).into(),
            disk_cache: self.disk_cache,
        }
    }
}

/// The state of the installation.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigStatus {
    /// The controller's version.
    pub version: Option<String>,
    /// The generation of the spec that was last validated.
    pub observed_generation: Option<i64>,
    /// The settings in effect. While the spec is invalid, these are the last valid settings.
    pub settings: Option<VirtualMachineConfigSpec>,
    /// `Available`, `Progressing` and `Degraded`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LargestVm {
    /// The maximum value of `guest.cpus.max`.
    #[schemars(range(min = 1))]
    pub cpus: Option<i32>,
    /// The maximum memory that a guest may be scaled to.
    #[schemars(extend("x-kubernetes-validations" = build_integer_size_rule()))]
    pub memory: Option<ByteSize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutStrategy {
    #[default]
    LiveUpdate,
    Stage,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Migrations {
    /// The maximum number of concurrent migrations. Others are queued.
    #[schemars(range(min = 1))]
    pub parallel_per_cluster: i32,
    /// The maximum number of concurrent migrations from one node.
    #[schemars(range(min = 1))]
    pub parallel_outbound_per_node: i32,
    /// The bandwidth limit of each migration, in bytes per second. It caps a migration's `maxBandwidth`.
    #[schemars(extend("x-kubernetes-validations" = build_integer_size_rule()))]
    pub bandwidth: Option<ByteSize>,
    /// A migration's timeout, in seconds per GiB to copy.
    #[serde(rename = "completionTimeoutPerGiB")]
    #[schemars(range(min = 1))]
    pub completion_timeout_per_gib: i32,
    /// The timeout, in seconds, after which a migration without progress is aborted.
    #[schemars(range(min = 1))]
    pub progress_timeout: i32,
}

impl Default for Migrations {
    fn default() -> Self {
        Self {
            parallel_per_cluster: 5,
            parallel_outbound_per_node: 2,
            bandwidth: None,
            completion_timeout_per_gib: 150,
            progress_timeout: 150,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OverlayNetwork {
    /// The NetworkAttachmentDefinition that lists the ranges of addresses, as `namespace/name`.
    #[schemars(pattern(NAMESPACED_NAME_PATTERN))]
    pub ipam: String,
    /// The NetworkAttachmentDefinition of VMs that set no `multusNetwork`, as `namespace/name`.
    #[schemars(pattern(NAMESPACED_NAME_PATTERN))]
    pub network: String,
}

impl Default for OverlayNetwork {
    fn default() -> Self {
        Self { ipam: "neonvm-system/neonvm-ipam".into(), network: "neonvm-system/neonvm-overlay-for-vms".into() }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workloads {
    /// Labels that every VM's node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Scheduling constraints for every VM.
    pub affinity: Option<Affinity>,
    /// Node taints that every VM tolerates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The priority class of VMs that set none.
    pub priority_class_name: Option<String>,
}
