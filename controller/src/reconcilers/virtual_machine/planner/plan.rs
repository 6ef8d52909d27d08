//! The planner's output: the API writes to make, and the state to request from the runner.

use std::sync::Arc;

use bellows_shared::data_volume::DataVolume;
use bellows_shared::holders::Holders;
use bellows_shared::migration::{MigrationStatus, VirtualMachineMigration};
use bellows_shared::operation::{OperationStatus, VirtualMachineOperation};
use bellows_shared::run_config::VolumeContent;
use bellows_shared::vm::VirtualMachineStatus;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use crate::model::{DisruptionBudget, PodSize, Pvc, RequeueTimer, RunnerControl, RunnerPod, SizingState};
use crate::pods::helper::HelperPod;
use crate::pods::metadata::MetadataChange;
use crate::pods::runner::NewPod;
use crate::services::migration_scheduler::QueueRequest;

#[derive(Debug, Default)]
pub struct Plan {
    /// Applied in order. The first failure aborts the plan.
    pub steps: Vec<Step>,
    pub control: Option<RunnerControl>,
    /// When to reconcile again even if nothing has changed.
    pub requeue_at: Option<Timestamp>,
    /// Whether a resize of the guest is in progress.
    pub is_resizing: bool,
    /// Whether the guest was observed at the size in the spec.
    pub is_at_desired_size: bool,
    /// Replaces the worker's sizing state.
    pub sizing: Option<SizingState>,
    /// Whether to request an overlay address from IPAM.
    pub needs_overlay_address: bool,
    /// The VM's entry in the migration scheduler, if it is migrating or waiting to.
    pub queue_request: Option<QueueRequest>,
}

impl Plan {
    pub(super) fn new(steps: Vec<Step>, timer: &RequeueTimer) -> Self {
        Self { steps, requeue_at: timer.get_deadline(), ..Self::default() }
    }
}

/// One API write. A write to a VM, an operation, a migration or a PVC is conditional on its observed `resourceVersion`.
#[derive(Debug)]
pub enum Step {
    WriteOperation(Arc<VirtualMachineOperation>, Box<OperationStatus>),
    DeleteOperation(Arc<VirtualMachineOperation>),
    /// Annotates the operation with its own UID, so that a restored copy can be detected.
    MarkOperationStarted(Arc<VirtualMachineOperation>),
    MarkMigrationStarted(Arc<VirtualMachineMigration>),
    AddVmFinalizer,
    RemoveVmFinalizer,
    WriteStatus(Box<VirtualMachineStatus>),
    CreatePod(Box<NewPod>),
    CreateHelperPod(Box<HelperPod>),
    ResizePod(Arc<RunnerPod>, PodSize),
    RelabelPod(Arc<RunnerPod>, MetadataChange),
    DeletePod {
        pod: Arc<RunnerPod>,
        grace_seconds: Option<i64>,
    },
    /// Sets the condition of the pod's readiness gate.
    SetGuestReady(Arc<RunnerPod>, bool),
    AddPodFinalizer(Arc<RunnerPod>),
    RemovePodFinalizer(Arc<RunnerPod>),
    /// Adds a migration to the pod's owner references.
    AddMigrationOwner(Arc<RunnerPod>, OwnerReference),
    /// Makes the VM the pod's only owner, and its controller.
    RestoreVmOwner(Arc<RunnerPod>),
    LockPvc(Arc<Pvc>, Holders),
    UnlockPvc(Arc<Pvc>, Holders),
    /// Writes holders that include the shared entry. If they equal the observed holders, it changes only the PVC's
    /// `resourceVersion`, and fails only if the shared entry has been removed.
    LockPvcShared(Arc<Pvc>, Holders),
    /// Writes holders without the shared entry, unless a consistent read finds another reader.
    ReplaceSharedPvcLock(Arc<Pvc>, Holders),
    /// Annotates the PVC with its content, unless the annotation already has that value or a greater one.
    RecordDiskContent(Arc<Pvc>, VolumeContent),
    /// Annotates the PVC with the description of a memory dump.
    RecordDump(Arc<Pvc>, Value),
    CreateDataVolume(Box<DataVolume>),
    AdoptDataVolume(Arc<DataVolume>),
    CreateRevision {
        name: String,
        spec: Value,
    },
    DeleteRevision(String),
    CreateMigration(Box<VirtualMachineMigration>),
    WriteMigration(Arc<VirtualMachineMigration>, Box<MigrationStatus>),
    DeleteMigration(Arc<VirtualMachineMigration>),
    SetDisruptionBudget(Option<DisruptionBudget>),
}

impl Step {
    /// Returns true if the step is unsafe when it was planned from a stale VM.
    pub fn needs_current_vm(&self) -> bool {
        use Step::*;
        matches!(
            self,
            CreatePod(_)
                | DeletePod { .. }
                | RemovePodFinalizer(_)
                | UnlockPvc(..)
                | LockPvcShared(..)
                | DeleteRevision(_)
        )
    }

    /// Returns true if the step runs before `WriteStatus`: the status refers to its result, or it is latency-sensitive.
    pub fn precedes_status(&self) -> bool {
        use Step::*;
        matches!(
            self,
            WriteOperation(..)
                | RecordDump(..)
                | WriteMigration(..)
                | LockPvc(..)
                | LockPvcShared(..)
                | ReplaceSharedPvcLock(..)
                | RecordDiskContent(..)
                | CreateRevision { .. }
                | ResizePod(..)
        )
    }
}
