//! A VM's spec: its run strategy, its placement and its pod's settings.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Container, LocalObjectReference, Probe, ResourceClaim, Toleration};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::autoscaling::Autoscaling;
use super::disk::{Disk, PvcUse, RootDisk};
use super::guest::Guest;
use super::hibernation::Hibernation;
use super::network::{ExtraNetwork, Network};
use super::revision::RevisionWithTime;
use super::status::VirtualMachineStatus;
use super::strategy::{EvictionStrategy, RestartPolicy, RunStrategy};
use crate::units::quantity::Quantity;
use crate::v1::data_volume::DataVolumeTemplate;
use crate::v1::field_defaults::{default_i32, default_true};

/// The desired state of the VM. Changes to `guest.cpus.use`, `guest.memorySlots.use`, `autoscaling`, `paused`, the
/// strategies, `overcommit`, `targetRevision`, `networks` and PVC-backed `disks` act on a running guest; any other
/// change applies at the next start.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "vm.neon.tech",
    version = "v1",
    kind = "VirtualMachine",
    singular = "neonvm",
    plural = "virtualmachines",
    shortname = "vm",
    shortname = "vms",
    namespaced,
    status = "VirtualMachineStatus",
    derive = "PartialEq",
    selectable = ".status.node",
    selectable = ".status.phase",
    doc = "A QEMU virtual machine that runs in a pod and can be resized while it runs.",
    printcolumn(name = "Status", type_ = "string", json_path = ".status.printableStatus"),
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(name = "Cpus", type_ = "string", json_path = ".status.cpus"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.memorySize"),
    printcolumn(name = "Pod", type_ = "string", json_path = ".status.podName"),
    printcolumn(name = "Restarts", type_ = "integer", json_path = ".status.restartCount"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "IP", type_ = "string", json_path = ".status.podIP", priority = "1"),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.node", priority = "1"),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.guest.rootDisk.image", priority = "1")
)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSpec {
    /// The guest's virtual hardware and workload.
    pub guest: Guest,
    /// Disks and file systems besides the root disk.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disks: Vec<Disk>,
    /// DataVolumes that the VM creates and owns. Deleting the VM deletes them, with their data. One that already exists
    /// is used and not owned, unless it has the annotation `vm.neon.tech/adopt: "true"`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_volume_templates: Vec<DataVolumeTemplate>,
    /// Additional interfaces on Multus networks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub networks: Vec<Network>,
    /// The instance type that sets the guest's size. Its `kind` is `VirtualMachineClusterInstancetype`, the default, or
    /// `VirtualMachineInstancetype`.
    pub instancetype: Option<Matcher>,
    /// The preference that sets defaults for devices. Its `kind` is `VirtualMachineClusterPreference`, the default, or
    /// `VirtualMachinePreference`.
    pub preference: Option<Matcher>,

    /// When the VM runs. `Always`: it is restarted whenever it exits. `RerunOnFailure`: unless it exited cleanly or was
    /// stopped. `Once`: it is never restarted. `Manual`: only operations start it. `Halted`: it does not run.
    /// When absent, `restartPolicy` applies.
    pub run_strategy: Option<RunStrategy>,
    /// Whether a VM with no `runStrategy` is restarted when it exits: `Always`, `OnFailure` or `Never`.
    #[serde(default)]
    pub restart_policy: RestartPolicy,
    /// How an eviction is handled. `None` stops the guest. `LiveMigrate` migrates the VM, and blocks the eviction while
    /// that is impossible. `LiveMigrateIfPossible` stops the guest only if it cannot be migrated. The cluster's
    /// configuration has the default.
    pub eviction_strategy: Option<EvictionStrategy>,
    /// Pauses the vCPUs. If set before a start, the VM starts paused.
    pub paused: Option<bool>,
    /// The guest's shutdown timeout, in seconds. After that it is killed, and `status.lastExit.reason` is
    /// `ShutdownTimedOut`.
    #[serde(default = "default_grace_period_seconds")]
    pub termination_grace_period_seconds: i64,
    /// Determines, as on a pod, when the VM is ready and receives traffic from Services. The probe targets the guest.
    pub readiness_probe: Option<Box<Probe>>,

    /// Sizes the running guest by its load, between `min` and `max`. `{}` enables it. `use` is then the size at boot.
    pub autoscaling: Option<Autoscaling>,
    /// Allows the guest to be saved to its pod's storage, and restored on demand. `{}` enables it, from the next start.
    /// Its fields can change while the guest runs.
    pub hibernation: Option<Hibernation>,
    /// How the number of CPUs changes. `QmpScaling`, the default, plugs and unplugs vCPUs. `SysfsScaling` gives the
    /// guest all of them and takes them online and offline. Cannot change once set.
    pub cpu_scaling_mode: Option<CpuScalingMode>,
    /// Divides the pod's requests, so that more VMs fit on a node. Limits are not affected.
    pub overcommit: Option<Overcommit>,
    /// Requests and limits of the runner container. An entry set here is fixed and is not resized with the guest.
    pub pod_resources: Option<PodResources>,
    /// A revision of this spec. It becomes `status.currentRevision` once the spec is applied to the guest.
    pub target_revision: Option<RevisionWithTime>,

    /// Labels that the VM's node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Scheduling constraints, as on a pod.
    pub affinity: Option<Box<Affinity>>,
    /// Node taints that the VM tolerates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The scheduler for the VM's pod.
    pub scheduler_name: Option<String>,
    /// The priority class of the VM's pod.
    pub priority_class_name: Option<String>,
    /// The guest's processor architecture. Only `amd64`, the default, is supported. Cannot change once set.
    pub target_architecture: Option<Architecture>,
    /// Whether the guest runs under KVM. If false, it is emulated, which is slow but does not require `/dev/kvm`.
    #[serde(default = "default_true")]
    pub enable_acceleration: bool,

    /// Whether `ssh guest-vm` in the runner container logs in to the guest as root.
    #[serde(rename = "enableSSH", default = "default_true")]
    pub enable_ssh: bool,
    /// Whether `/metrics` on `runnerPort` counts the guest's traffic.
    #[serde(default)]
    pub enable_network_monitoring: bool,
    /// A second interface on an overlay network.
    pub extra_network: Option<ExtraNetwork>,
    /// The pod's port for the controller's connection, which requires the controller's certificate.
    #[serde(default = "default_i32::<20183>")]
    pub qmp: i32,
    /// Whether QEMU listens on `qmpManual`. That port has no authentication, so every container of the pod, and every
    /// user who may forward its ports, then controls the guest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enable_qmp_manual: bool,
    /// The port of `enableQmpManual`, on the pod's loopback only. Connect with `kubectl port-forward`.
    #[serde(default = "default_i32::<20184>")]
    pub qmp_manual: i32,
    /// The pod's port for the runner's metrics.
    #[serde(default = "default_i32::<25183>")]
    pub runner_port: i32,
    /// A certificate for the guest. Not supported.
    pub tls: Option<Box<Tls>>,

    /// Secrets for pulling the VM's images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// The pod's service account. Its token is not mounted. Requires permission to create pods.
    pub service_account_name: Option<String>,
    /// Whether the namespace's Services appear in the runner's environment.
    #[serde(rename = "service_links")]
    pub service_links: Option<bool>,
    /// Replaces the runner's image. Requires permission to create pods.
    pub runner_image: Option<String>,
    /// A shell script that the runner runs before it starts QEMU. Requires permission to create pods.
    pub init_script: Option<String>,
    /// Containers that run before the runner. Requires permission to create pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_init_containers: Vec<Container>,
}

fn default_grace_period_seconds() -> i64 {
    60
}

impl VirtualMachineSpec {
    /// Returns `runStrategy` or, if it is unset, the equivalent of `restartPolicy`.
    pub fn get_run_strategy(&self) -> RunStrategy {
        self.run_strategy.unwrap_or(match self.restart_policy {
            RestartPolicy::Always => RunStrategy::Always,
            RestartPolicy::OnFailure => RunStrategy::RerunOnFailure,
            RestartPolicy::Never => RunStrategy::Once,
        })
    }

    /// Lists every disk that is backed by a PVC, the root disk first.
    pub fn list_pvc_uses(&self) -> impl Iterator<Item = PvcUse<'_>> {
        let root_pvc_use = self.guest.root_disk.as_ref().and_then(RootDisk::get_pvc_use);
        root_pvc_use.into_iter().chain(self.disks.iter().filter_map(Disk::get_pvc_use))
    }

    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }

    pub fn has_overlay_address(&self) -> bool {
        self.extra_network.as_ref().is_some_and(|network| network.enable)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Matcher {
    /// The object's name. Its spec is pinned when the VM first resolves it.
    pub name: String,
    /// The object's kind.
    pub kind: Option<String>,
}

impl Matcher {
    /// Whether it references the namespaced kind, rather than the cluster-scoped kind.
    pub fn is_namespaced(&self) -> bool {
        self.kind.as_ref().is_some_and(|kind| !kind.starts_with("VirtualMachineCluster"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CpuScalingMode {
    #[default]
    QmpScaling,
    SysfsScaling,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overcommit {
    /// The CPU request is divided by this factor.
    pub cpu: Option<Quantity>,
    /// The memory request is divided by this factor.
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodResources {
    /// The resource requests, by resource name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// The resource limits, by resource name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
    /// Dynamically allocated resources. Not supported, since a VM has no way to declare them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<ResourceClaim>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// The issuer that signs the certificate.
    pub certificate_issuer: Option<String>,
    /// The name in the certificate.
    pub server_name: Option<String>,
    /// How long the certificate is valid.
    pub expire_after: Option<String>,
    /// How long before its expiry the certificate is renewed.
    pub renew_before: Option<String>,
    /// The certificate's directory in the guest.
    #[serde(default = "default_tls_mount_path")]
    pub mount_path: String,
}

fn default_tls_mount_path() -> String {
    "/var/tls".into()
}
