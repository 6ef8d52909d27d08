//! The configuration of one run of a VM. It is stored in the runner container's environment, which is immutable, so the
//! pod is the record of the run.
//!
//! Controllers must parse the format of older releases: see `tests/fixtures/*/runner-pod.json`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::core::v1::{EnvVar, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::names::RUNNER_CONTAINER;
use crate::units::size::{ByteSize, Size};
use crate::v1::config::{Hardware, VirtualMachineConfigSpec};
use crate::v1::instancetype::PreferenceSpec;
use crate::v1::vm::{InvalidSizeError, RootImageStatus, VirtualMachine, VirtualMachineSpec};

/// The environment variable that contains a [`RunConfig`] as JSON.
pub const RUN_CONFIG_ENV: &str = "BELLOWS_BOOT";
/// Linux's limit on one `NAME=value` string with its terminating null byte.
const MAX_ENV_STRING_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunConfig {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The VM's spec when the run began, with its defaults.
    pub spec: VirtualMachineSpec,
    /// The size in `spec`, resolved.
    pub size: Size,
    /// Whether QEMU emulates the CPU rather than using KVM.
    #[serde(rename = "emulated")]
    pub is_emulated: bool,
    pub firmware_uuid: Uuid,
    pub pod_sizing: PodSizing,
    /// The PVCs that the runner pod mounts directly, by disk name.
    #[serde(rename = "claims")]
    pub pvcs: BTreeMap<String, PvcMount>,
    pub hardware: Hardware,
    /// Defaults for the fields that `spec` leaves unset. Most depend on the boot mode, which only the runner can
    /// detect.
    pub preference: PreferenceSpec,
    /// Whether the pod is a migration's target, which receives the guest instead of booting it.
    #[serde(rename = "incoming")]
    pub is_migration_target: bool,
    /// The setting `allowedLinkLocalAddresses`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_link_local_addresses: Vec<IpAddr>,
    /// The image configuration cached by an earlier run. It applies only if the node pulls an image with the same ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_root_image: Option<Box<RootImageStatus>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PvcMount {
    pub name: String,
    /// Whether the PVC is a block device, rather than a file system with `disk.img`.
    #[serde(rename = "block")]
    pub is_block_device: bool,
    /// The maximum size of `disk.img` on this PVC.
    #[serde(rename = "bytes")]
    pub capacity_bytes: u64,
    pub read_only: bool,
    #[serde(default)]
    pub content: VolumeContent,
}

/// The known content of a PVC, derived from its data source and its earlier use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum VolumeContent {
    #[default]
    Unknown,
    /// The volume was provisioned for this PVC with no data source, and no VM or DataVolume has used it. Its content is
    /// arbitrary.
    New,
    /// The volume has contained a disk, so a missing `disk.img` is an error.
    Disk,
    /// The volume's disk has been mounted or booted from, so it is never formatted again.
    FormattedDisk,
}

/// How the pod's resources are derived from the guest's. It is fixed for a run, so changed settings do not affect
/// running guests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSizing {
    /// Whether the pod is resized with the guest, rather than sized for its `max`.
    #[serde(rename = "followsGuest")]
    pub resize_in_place: bool,
    pub cpu_allocation_ratio: u32,
    pub memory_overhead: ByteSize,
    /// Absent means 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage_allocation_ratio: Option<u32>,
}

impl RunConfig {
    /// Uses the default cluster settings, with no PVCs and no preference.
    pub fn new(namespace: &str, vm_name: &str, uid: &str, spec: VirtualMachineSpec) -> Result<Self, InvalidSizeError> {
        let (size, config) = (spec.guest.resolve_size()?, VirtualMachineConfigSpec::default());
        let is_emulated = config.is_emulated(&spec);
        let memory_overhead = config.compute_memory_overhead(&spec, &size);
        Ok(Self {
            namespace: namespace.into(),
            name: vm_name.into(),
            uid: uid.into(),
            size,
            is_emulated,
            firmware_uuid: derive_firmware_uuid(namespace, vm_name),
            pod_sizing: PodSizing {
                resize_in_place: true,
                cpu_allocation_ratio: 1,
                memory_overhead,
                storage_allocation_ratio: None,
            },
            pvcs: BTreeMap::new(),
            hardware: config.resolve_hardware(&spec),
            preference: PreferenceSpec::default(),
            is_migration_target: false,
            allowed_link_local_addresses: Vec::new(),
            cached_root_image: None,
            spec,
        })
    }

    pub fn to_env(&self) -> EnvVar {
        let env_var = build_json_env(RUN_CONFIG_ENV, self);
        // The cached entrypoint can be arbitrarily long. Without it, the runner queries the registry.
        let is_too_long =
            RUN_CONFIG_ENV.len() + env_var.value.as_ref().map_or(0, String::len) + 2 > MAX_ENV_STRING_BYTES;
        if is_too_long {
            build_json_env(RUN_CONFIG_ENV, &Self { cached_root_image: None, ..self.clone() })
        } else {
            env_var
        }
    }

    /// Returns the address of the runner's control port at `pod_ip`.
    pub fn get_control_address(&self, pod_ip: IpAddr) -> SocketAddr {
        SocketAddr::new(pod_ip, self.spec.qmp as u16)
    }

    /// Builds the controller reference to the VM, so that an object is garbage-collected with it.
    pub fn to_owner_reference(&self) -> OwnerReference {
        build_vm_owner_reference(&self.name, &self.uid)
    }

    /// Returns `None` for a pod that Bellows did not create.
    pub fn from_pod(pod: &Pod) -> Result<Option<Self>, EnvParseError> {
        read_json_env(pod, RUN_CONFIG_ENV)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot parse the variable {name} of container {RUNNER_CONTAINER}: {error}")]
pub struct EnvParseError {
    name: &'static str,
    error: serde_json::Error,
}

/// Parses the JSON in the runner container's environment variable `name`. Returns `None` only if it is not set.
pub fn read_json_env<T: DeserializeOwned>(pod: &Pod, name: &'static str) -> Result<Option<T>, EnvParseError> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let runner_containers = containers.filter(|container| container.name == RUNNER_CONTAINER);
    let variable =
        runner_containers.flat_map(|runner| runner.env.iter().flatten()).find(|variable| variable.name == name);
    let parse_result = variable.map(|variable| serde_json::from_str(variable.value.as_deref().unwrap_or_default()));
    parse_result.transpose().map_err(|error| EnvParseError { name, error })
}

/// Builds the controller reference to the VM with `vm_name` and `uid`.
pub fn build_vm_owner_reference(vm_name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: VirtualMachine::api_version(&()).into(),
        kind: VirtualMachine::kind(&()).into(),
        name: vm_name.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

/// Builds an environment variable that contains `value` as JSON.
pub fn build_json_env(name: &str, value: &impl Serialize) -> EnvVar {
    let json = serde_json::to_string(value).expect("the value has only string keys");
    // Kubelet expands `$(NAME)` and `$$` in values. Escaping every dollar sign in the JSON prevents that.
    EnvVar { name: name.into(), value: Some(json.replace('$', "\\u0024")), value_from: None }
}

/// Derives the firmware UUID of a VM whose spec sets none. It is stable across restarts and restores from a backup.
pub fn derive_firmware_uuid(namespace: &str, vm_name: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("vm.neon.tech/{namespace}/{vm_name}").as_bytes())
}
