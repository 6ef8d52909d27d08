//! A VM's status: its observed state, and the state that the controller persists across its restarts.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::autoscaling::AutoscalingStatus;
use super::component_status::{InterfaceStatus, MigrationRecord, PinnedReference, RootImageStatus, VolumeStatus};
use super::revision::RevisionWithTime;
use super::strategy::RunStrategy;
use crate::units::size::{ByteSize, MilliCpu};

/// The types of a VM's conditions.
pub mod condition {
    pub const AVAILABLE: &str = "Available";
    pub const DEGRADED: &str = "Degraded";
    pub const FAILURE: &str = "Failure";
    pub const FREEZE_EXPIRED: &str = "FreezeExpired";
    pub const HIBERNATED: &str = "Hibernated";
    pub const LIVE_MIGRATABLE: &str = "LiveMigratable";
    pub const PAUSED: &str = "Paused";
    pub const POD_SCHEDULED: &str = "PodScheduled";
    pub const READY: &str = "Ready";
    pub const RESIZED: &str = "Resized";
    pub const RESTART_REQUIRED: &str = "RestartRequired";
}

/// The observed state of the VM.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineStatus {
    /// The stage of the VM's current run, or how its last one terminated.
    pub phase: Option<Phase>,
    /// A summary of the VM's state, as `kubectl get` shows it.
    pub printable_status: Option<PrintableStatus>,
    /// Whether the guest runs, is not paused, and passes its readiness probe. A hibernated guest is ready.
    pub ready: Option<bool>,
    /// `Ready`, `Available`, `Degraded`, `PodScheduled`, `Resized` and `LiveMigratable`; `Paused`, `RestartRequired`,
    /// `FreezeExpired` and `Failure` while they are true; `Hibernated` if the guest can hibernate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub conditions: Vec<Condition>,
    /// When the current or last run first entered each phase.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub phase_transition_timestamps: Vec<PhaseTransition>,

    /// The CPUs that the guest can use: those online in it, within its quota.
    pub cpus: Option<MilliCpu>,
    /// The memory that the guest has.
    pub memory_size: Option<ByteSize>,
    /// The size that autoscaling has chosen for the running guest.
    pub autoscaling: Option<Box<AutoscalingStatus>>,
    /// The newest generation of the spec that is fully applied to the guest.
    pub observed_generation: Option<i64>,
    /// The newest generation of the spec that the controller has acted on.
    pub desired_generation: Option<i64>,
    /// The last `targetRevision` that was applied to the guest.
    pub current_revision: Option<RevisionWithTime>,

    /// The pod of the current run.
    pub pod_name: Option<String>,
    /// The pod's IP address, at which the guest's ports are reachable.
    #[serde(rename = "podIP")]
    pub pod_ip: Option<String>,
    /// The pod's node.
    pub node: Option<String>,
    /// The pod's quality-of-service class.
    pub qos_class: Option<String>,
    /// The guest's interfaces on additional networks, and all interfaces that qemu-guest-agent reports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<InterfaceStatus>,
    /// The guest's PVC-backed disks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_status: Vec<VolumeStatus>,
    /// The PVCs that the VM may have open for reading only. No writer can use them while they are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read_only_claims: Vec<String>,
    /// The entrypoint of the plain root image that last ran. A start with the same image needs no registry.
    pub root_image: Option<Box<RootImageStatus>>,
    /// The pinned revision of the VM's instance type.
    pub instancetype_ref: Option<PinnedReference>,
    /// The pinned revision of the VM's preference.
    pub preference_ref: Option<PinnedReference>,
    /// The VM's current or last migration.
    pub migration: Option<Box<MigrationRecord>>,
    /// The guest's address on the overlay network.
    #[serde(rename = "extraNetIP")]
    pub extra_net_ip: Option<String>,
    /// The mask of the overlay network.
    pub extra_net_mask: Option<String>,
    /// The Secret with the guest's SSH key.
    pub ssh_secret_name: Option<String>,
    /// Never set, since `tls` is not supported.
    pub tls_secret_name: Option<String>,

    /// The number of times that the VM has been restarted.
    #[serde(default)]
    pub restart_count: i32,
    /// How the last run terminated.
    pub last_exit: Option<Box<LastExit>>,
    /// Set while consecutive runs terminate shortly after their start.
    pub start_failure: Option<StartFailure>,
    /// The strategy that the controller last acted on.
    pub run_strategy: Option<RunStrategy>,
    /// Whether a start has been requested and has not begun yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_requested: bool,
    /// The UID of the last operation that took effect.
    #[serde(rename = "lastOperationUID")]
    pub last_operation_uid: Option<String>,
    /// The controller's record of the current run.
    pub run: Option<Run>,
}

impl VirtualMachineStatus {
    pub fn find_condition(&self, condition_type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == condition_type)
    }

    /// Whether the condition `condition_type` is present and has the status `True`.
    pub fn is_condition_true(&self, condition_type: &str) -> bool {
        self.find_condition(condition_type).is_some_and(|condition| condition.status == "True")
    }

    /// Whether the phase is one in which a guest runs.
    pub fn has_running_phase(&self) -> bool {
        matches!(self.phase, Some(Phase::Running | Phase::Scaling | Phase::PreMigrating | Phase::Migrating))
    }

    /// Returns the migration that is in progress.
    pub fn get_active_migration(&self) -> Option<&MigrationRecord> {
        self.migration.as_deref().filter(|record| record.is_in_progress())
    }

    /// Returns the time at which the current or last run first entered `phase`.
    pub fn get_phase_transition_time(&self, phase: Phase) -> Option<&Time> {
        let transition = self.phase_transition_timestamps.iter().find(|transition| transition.phase == phase)?;
        Some(&transition.phase_transition_timestamp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Running,
    Scaling,
    PreMigrating,
    Migrating,
    Succeeded,
    Failed,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PrintableStatus {
    Terminating,
    Stopping,
    Migrating,
    Paused,
    Hibernated,
    Running,
    ErrorPvcNotFound,
    DataVolumeError,
    ErrorUnschedulable,
    Provisioning,
    WaitingForVolumeBinding,
    ErrImagePull,
    ImagePullBackOff,
    Starting,
    CrashLoopBackOff,
    Stopped,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PhaseTransition {
    /// The phase that was entered.
    pub phase: Phase,
    /// When it was entered.
    pub phase_transition_timestamp: Time,
}

/// The [`LastExit::reason`] of a guest that was killed at the end of its grace period.
pub const SHUTDOWN_TIMED_OUT: &str = "ShutdownTimedOut";
/// The limit on [`LastExit::log_tail`].
pub const MAX_LOG_TAIL_BYTES: usize = 4096;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastExit {
    /// The pod of that run.
    pub pod_name: String,
    /// Whether the run failed.
    pub failed: bool,
    /// A machine-readable reason for the exit.
    pub reason: String,
    /// A human-readable description of the exit.
    pub message: String,
    /// The exit code of the guest's command, or 128 plus the number of the signal that killed it.
    pub exit_code: Option<i32>,
    /// The end of the pod's log, at most 4096 bytes. Absent after a clean stop.
    pub log_tail: Option<String>,
    /// Whether the guest ran from an image, so that its writes to the root disk were discarded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root_disk_discarded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StartFailure {
    /// The number of consecutive runs that terminated shortly after their start.
    pub consecutive_fail_count: i32,
    /// When the next start is tried.
    pub retry_after_timestamp: Time,
    /// The generation of the spec that failed. A newer generation is tried immediately.
    pub generation: i64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// The latest request to create the pod. Cleared once the pod is observed.
    pub creation: Option<PodCreateRequest>,
    /// Until this time a create request that timed out may still create the pod, so the pod's name stays reserved.
    #[serde(rename = "inDoubtUntil")]
    pub create_pending_until: Option<Time>,
    /// The maximum time, in seconds, that kubelet may keep the guest running after the pod is deleted.
    #[serde(rename = "longestGraceSeconds")]
    pub max_grace_period_seconds: Option<i64>,
    /// When the pod was first found missing, with no evidence that its guest stopped.
    pub missing_since: Option<Time>,
    /// Why the run is being stopped.
    pub stop: Option<Stop>,
    /// The size that the guest keeps while the cluster's `rolloutStrategy` is `Stage`.
    pub staged: Option<GuestSize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GuestSize {
    /// The guest's CPUs.
    pub cpus: MilliCpu,
    /// The guest's memory.
    pub memory: ByteSize,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodCreateRequest {
    /// The attempt number, starting at 1.
    pub attempt: i32,
    /// When the request was sent.
    pub sent_at: Time,
    /// The generation of the spec that the pod was built from.
    pub generation: i64,
    /// Whether the request was rejected, and so created no pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "refused")]
    pub rejected: bool,
    /// The error of the last failed request.
    pub error: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    /// The cause of the stop.
    pub cause: StopCause,
    /// Replaces the VM's grace period.
    pub grace_period_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StopCause {
    Halted,
    StopOperation,
    RestartOperation,
    SpecChanged,
    BootTimeout,
    GuestNotReceived,
    Deleted,
}
