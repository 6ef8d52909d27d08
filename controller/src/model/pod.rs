//! The cached form of a runner pod or helper pod.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use bellows_protocol::devices::Devices;
use bellows_protocol::network::Network;
use bellows_protocol::pod::DEVICES_ENV;
use bellows_protocol::{Exit, Reason as ExitReason};
use bellows_shared::names::{
    FINALIZER, GUEST_READY_CONDITION, HELPER_FOR_LABEL, OVERLAY_INTERFACE, PROTOCOL_LABEL, ROOT_DISK_CONTAINER,
    RUNNER_CONTAINER,
};
use bellows_shared::quantity::Quantity;
use bellows_shared::run_config::{EnvParseError, RunConfig, read_json_env};
use bellows_shared::size::{ByteSize, MilliCpu};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
use kube::ResourceExt;

use super::reason::{Cause, Reason};

/// The cached fields of a runner pod, or of a helper pod, whose container is also named `RUNNER_CONTAINER`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunnerPod {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created_at: Timestamp,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub deletion: Option<Deletion>,
    /// The UID of the VM that owns the pod.
    pub owner_uid: Option<String>,
    /// `None` if Bellows did not create the pod, or if `environment_error` is set.
    pub run_config: Option<Arc<RunConfig>>,
    /// Why the environment variables for `run_config` and `devices` cannot be parsed.
    pub environment_error: Option<String>,
    /// The hotpluggable devices that the pod's guest started with.
    pub devices: Devices,
    /// The names of the PVCs that the pod mounts, each with its read-only flag.
    pub pvcs: BTreeMap<String, bool>,
    /// The UID of a migration that also owns the pod.
    pub migration_owner_uid: Option<String>,
    /// Whether the VM owns the pod but is not its controller, as with a migration's target.
    pub is_not_controlled_by_vm: bool,
    /// Whether kubelet reports that the startup probe passed. A migration's target passes it once it has the guest.
    pub has_started: bool,

    /// The value of the pod's readiness gate, if it has one.
    pub is_guest_ready: Option<bool>,
    /// Kubelet's ID of the root disk's image, once that image's container exists.
    pub root_image_id: Option<String>,
    /// Kubelet's ID of the runner container's image, once that container exists.
    pub runner_image_id: Option<String>,
    pub node_name: Option<String>,
    pub ip: Option<IpAddr>,
    pub qos_class: Option<String>,
    pub unschedulable_cause: Option<Cause>,
    /// Why a container cannot be started.
    pub waiting_error: Option<Cause>,
    /// The reason and message of the pod's terminal phase, once it has one.
    pub terminal_cause: Option<Cause>,
    pub runner_state: RunnerState,

    /// The runner container's resources in the pod's spec.
    pub size: PodSize,
    /// Whether kubelet has allocated `size`.
    pub is_size_allocated: bool,
    /// Why kubelet cannot allocate `size`.
    pub resize_pending_cause: Option<Cause>,
    /// Why kubelet cannot apply the allocated size.
    pub resize_error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deletion {
    pub requested_at: Timestamp,
    pub grace_seconds: i64,
}

/// The state of the runner container. Other containers do not affect the VM's state.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum RunnerState {
    /// It has not started, or its status is unknown to kubelet.
    #[default]
    Absent,
    Running {
        /// When the pod's last container started, which is after its images were pulled.
        started_at: Timestamp,
        is_ready: bool,
    },
    Terminated(Termination),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Termination {
    pub exit_code: i32,
    pub cause: Cause,
    pub finished_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodSize {
    pub cpu_request: MilliCpu,
    pub cpu_limit: MilliCpu,
    pub memory_request: ByteSize,
    pub memory_limit: ByteSize,
}

impl RunnerPod {
    /// Returns `None` for a pod that has a runner's labels but no runner container.
    pub fn from_pod(pod: Pod) -> Option<Self> {
        let environment = read_environment(&pod);
        let environment_error = environment.as_ref().err().map(ToString::to_string);
        let (run_config, devices) = environment.unwrap_or_default();
        let find_owner = |kind: &str| pod.owner_references().iter().find(|owner| owner.kind == kind).cloned();
        let owner = find_owner("VirtualMachine");
        let migration_owner = find_owner("VirtualMachineMigration");
        let metadata = pod.metadata;
        let spec = pod.spec?;
        let status = pod.status.unwrap_or_default();
        let container = spec.containers.into_iter().find(|container| container.name == RUNNER_CONTAINER)?;
        let runner_status = list_container_statuses(&status).find(|container| container.name == RUNNER_CONTAINER);
        let pvcs = spec.volumes.into_iter().flatten().filter_map(|volume| volume.persistent_volume_claim);
        let has_readiness_gate =
            spec.readiness_gates.iter().flatten().any(|gate| gate.condition_type == GUEST_READY_CONDITION);
        let root_disk_status = list_container_statuses(&status).find(|container| container.name == ROOT_DISK_CONTAINER);
        let size = PodSize::from_resources(&container.resources.unwrap_or_default());
        let allocated_resources = runner_status.and_then(|runner_status| runner_status.allocated_resources.as_ref());
        let resize_pending_cause = find_condition(&status, "PodResizePending", "True").map(classify_pending_resize);
        let is_status_current =
            status.observed_generation.is_none_or(|generation| Some(generation) >= metadata.generation);

        Some(Self {
            name: metadata.name?,
            uid: metadata.uid?,
            resource_version: metadata.resource_version?,
            created_at: metadata.creation_timestamp?.0,
            labels: metadata.labels.unwrap_or_default(),
            annotations: metadata.annotations.unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            deletion: metadata.deletion_timestamp.map(|deadline| {
                let grace_seconds = metadata.deletion_grace_period_seconds.unwrap_or(0);
                let requested_at = deadline.0.checked_sub(SignedDuration::from_secs(grace_seconds));
                Deletion { requested_at: requested_at.unwrap_or(deadline.0), grace_seconds }
            }),
            is_not_controlled_by_vm: owner.as_ref().is_some_and(|owner| owner.controller != Some(true)),
            owner_uid: owner.map(|owner| owner.uid),
            migration_owner_uid: migration_owner.map(|migration_owner| migration_owner.uid),
            devices,
            pvcs: pvcs.map(|pvc| (pvc.claim_name, pvc.read_only == Some(true))).collect(),
            has_started: runner_status.is_some_and(|runner_status| runner_status.started == Some(true)),
            is_guest_ready: has_readiness_gate
                .then(|| find_condition(&status, GUEST_READY_CONDITION, "True").is_some()),
            root_image_id: root_disk_status.and_then(get_image_id),
            runner_image_id: runner_status.and_then(get_image_id),
            run_config: run_config.map(Arc::new),
            environment_error,
            node_name: spec.node_name,
            ip: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            unschedulable_cause: find_condition(&status, "PodScheduled", "False"),
            waiting_error: list_container_statuses(&status).find_map(get_waiting_error),
            terminal_cause: get_terminal_cause(&status),
            runner_state: runner_status
                .and_then(|runner_status| RunnerState::from_container_status(runner_status, &status))
                .unwrap_or_default(),
            size,
            is_size_allocated: is_status_current
                && resize_pending_cause.is_none()
                && (parse_resource(allocated_resources, "cpu"), parse_resource(allocated_resources, "memory"))
                    == (size.cpu_request, size.memory_request),
            // A status of an earlier generation describes an earlier resize.
            resize_pending_cause: resize_pending_cause.filter(|_| is_status_current),
            resize_error: find_condition(&status, "PodResizeInProgress", "True")
                .filter(|cause| cause.reason == Reason::Error)
                .map(|cause| cause.message),
            qos_class: status.qos_class.clone(),
        })
    }

    /// Returns the UID of the VM that the pod was created for, even if the pod has been orphaned.
    pub fn get_vm_uid(&self) -> Option<&str> {
        self.run_config.as_ref().map(|run_config| &*run_config.uid).or(self.owner_uid.as_deref())
    }

    pub fn is_helper(&self) -> bool {
        self.labels.contains_key(HELPER_FOR_LABEL)
    }

    /// Returns the interface on the overlay network, which is fixed for the whole run.
    pub fn find_overlay_network(&self) -> Option<&Network> {
        self.devices.networks.iter().find(|network| network.name == OVERLAY_INTERFACE)
    }

    /// Returns the pod's IP address if the runner container is running.
    pub fn get_running_ip(&self) -> Option<IpAddr> {
        self.ip.filter(|_| matches!(self.runner_state, RunnerState::Running { .. }))
    }

    /// Returns why the pod cannot start.
    pub fn get_blocking_reason(&self) -> Option<&Cause> {
        self.unschedulable_cause.as_ref().or(self.waiting_error.as_ref())
    }

    /// Whether the runner has exited other than by a requested shutdown or a migration.
    pub fn has_unrequested_exit(&self) -> bool {
        let RunnerState::Terminated(termination) = &self.runner_state else { return false };
        termination.parse_exit().is_none_or(|exit| !matches!(exit.reason, ExitReason::ShutDown | ExitReason::Migrated))
    }

    /// Whether kubelet may still start the pod, as on a fenced node that rejoins. Its PVCs must then stay locked.
    pub fn may_still_start(&self) -> bool {
        self.deletion.is_none() && !matches!(self.runner_state, RunnerState::Terminated(_))
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Returns `run_config` if this controller supports the runner's protocol version.
    pub fn get_supported_run_config(&self) -> Option<&Arc<RunConfig>> {
        let protocol_version =
            self.labels.get(PROTOCOL_LABEL).and_then(|protocol_version| protocol_version.parse().ok());
        self.run_config.as_ref().filter(|_| {
            protocol_version.is_none_or(|protocol_version: u32| protocol_version <= bellows_protocol::VERSION)
        })
    }
}

fn get_image_id(container_status: &ContainerStatus) -> Option<String> {
    Some(container_status.image_id.clone()).filter(|image_id| !image_id.is_empty())
}

impl RunnerState {
    fn from_container_status(container_status: &ContainerStatus, pod_status: &PodStatus) -> Option<Self> {
        let state = container_status.state.as_ref()?;
        if state.running.is_some() {
            let start_times = list_container_statuses(pod_status)
                .filter_map(|status| status.state.as_ref()?.running.as_ref()?.started_at.as_ref());
            return Some(Self::Running { started_at: start_times.max()?.0, is_ready: container_status.ready });
        }
        let terminated_state = state
            .terminated
            .as_ref()
            .filter(|terminated_state| terminated_state.reason.as_deref() != Some("ContainerStatusUnknown"))?;
        Some(Self::Terminated(Termination {
            exit_code: terminated_state.exit_code,
            cause: build_cause(&terminated_state.reason, &terminated_state.message),
            finished_at: terminated_state.finished_at.as_ref().map(|time| time.0).unwrap_or_default(),
        }))
    }
}

impl Termination {
    /// `None` if the runner was killed before it could write its termination message.
    pub fn parse_exit(&self) -> Option<Exit> {
        self.cause.message.parse().ok()
    }
}

impl PodSize {
    /// Whether the requests and the CPU limit are at least those of `other`.
    pub fn covers(self, other: Self) -> bool {
        self.cpu_request >= other.cpu_request
            && self.cpu_limit >= other.cpu_limit
            && self.memory_request >= other.memory_request
    }

    pub fn compute_max(self, other: Self) -> Self {
        Self {
            cpu_request: self.cpu_request.max(other.cpu_request),
            cpu_limit: self.cpu_limit.max(other.cpu_limit),
            memory_request: self.memory_request.max(other.memory_request),
            memory_limit: self.memory_limit.max(other.memory_limit),
        }
    }

    pub fn compute_min(self, other: Self) -> Self {
        Self {
            cpu_request: self.cpu_request.min(other.cpu_request),
            cpu_limit: self.cpu_limit.min(other.cpu_limit),
            memory_request: self.memory_request.min(other.memory_request),
            memory_limit: self.memory_limit.min(other.memory_limit),
        }
    }

    fn from_resources(resources: &ResourceRequirements) -> Self {
        let requests = resources.requests.as_ref();
        let limits = resources.limits.as_ref();
        Self {
            cpu_request: parse_resource(requests, "cpu"),
            cpu_limit: parse_resource(limits, "cpu"),
            memory_request: parse_resource(requests, "memory"),
            memory_limit: parse_resource(limits, "memory"),
        }
    }
}

impl From<PodSize> for ResourceRequirements {
    fn from(size: PodSize) -> Self {
        let build_resource_list = |cpu: MilliCpu, memory: ByteSize| {
            Some([("cpu".into(), Quantity::from(cpu).into()), ("memory".into(), Quantity::from(memory).into())].into())
        };
        Self {
            requests: build_resource_list(size.cpu_request, size.memory_request),
            limits: build_resource_list(size.cpu_limit, size.memory_limit),
            claims: None,
        }
    }
}

fn read_environment(pod: &Pod) -> Result<(Option<RunConfig>, Devices), EnvParseError> {
    // Only the controller can set this label, so no other pod's variables are trusted.
    if !pod.labels().contains_key(PROTOCOL_LABEL) {
        return Ok(Default::default());
    }
    Ok((RunConfig::from_pod(pod)?, read_json_env(pod, DEVICES_ENV)?.unwrap_or_default()))
}

fn parse_resource<T: Default + TryFrom<Quantity>>(
    resource_list: Option<&BTreeMap<String, QuantityText>>,
    resource_name: &str,
) -> T {
    let quantity = resource_list.and_then(|resource_list| resource_list.get(resource_name)?.0.parse::<Quantity>().ok());
    quantity.and_then(|quantity| quantity.try_into().ok()).unwrap_or_default()
}

fn build_cause(reason: &Option<String>, message: &Option<String>) -> Cause {
    Cause::new(reason.clone().unwrap_or_default(), message.as_deref().unwrap_or_default().trim())
}

fn list_container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

/// Kubelet also reports a resize as `Infeasible` where the node does not support it, as with swap.
fn classify_pending_resize(Cause { reason, message }: Cause) -> Cause {
    let is_unsupported = reason.as_str() == "Infeasible" && !message.contains("enough");
    Cause::new(if is_unsupported { Reason::PodResizeUnsupported } else { Reason::InsufficientNodeResources }, message)
}

fn find_condition(status: &PodStatus, condition_type: &str, expected_status: &str) -> Option<Cause> {
    let condition = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == condition_type && condition.status == expected_status)?;
    Some(build_cause(&condition.reason, &condition.message))
}

fn get_waiting_error(container: &ContainerStatus) -> Option<Cause> {
    let waiting_state = container.state.as_ref()?.waiting.as_ref()?;
    let is_starting = matches!(waiting_state.reason.as_deref(), None | Some("ContainerCreating" | "PodInitializing"));
    (!is_starting).then(|| build_cause(&waiting_state.reason, &waiting_state.message))
}

fn get_terminal_cause(status: &PodStatus) -> Option<Cause> {
    if !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
        return None;
    }
    let init_failure = status.init_container_statuses.iter().flatten().find_map(|container| {
        let exit_code = container
            .state
            .as_ref()?
            .terminated
            .as_ref()
            .map(|terminated_state| terminated_state.exit_code)
            .filter(|&exit_code| exit_code != 0)?;
        Some(Cause::new(
            Reason::InitContainerFailed,
            format!("init container {} exited with code {exit_code}", container.name),
        ))
    });
    Some(
        init_failure
            .filter(|_| status.reason.is_none())
            .unwrap_or_else(|| build_cause(&status.reason, &status.message)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pending_resize_is_unsupported_unless_the_node_lacks_resources() {
        for (reason, message, expected_reason) in [
            ("Deferred", "Node didn't have enough resource: cpu", Reason::InsufficientNodeResources),
            ("Infeasible", "Node didn't have enough capacity: memory", Reason::InsufficientNodeResources),
            ("Infeasible", "In-place resize of containers with swap is not supported.", Reason::PodResizeUnsupported),
        ] {
            assert_eq!(classify_pending_resize(Cause::new(reason, message)).reason, expected_reason, "{message}");
        }
    }
}
