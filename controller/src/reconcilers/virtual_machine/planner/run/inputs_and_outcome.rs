//! The run sub-planner's inputs from earlier sub-planners, and its outputs for later ones.

use std::collections::BTreeSet;

use bellows_protocol::migration::MigrationCommand;

use crate::model::{Cause, RunnerControl, SizingState};
use crate::reconcilers::virtual_machine::planner::instancetypes::PreferenceResult;
use crate::reconcilers::virtual_machine::planner::storage::VolumeSource;

pub struct RunInputs<'a> {
    pub preference: &'a PreferenceResult,
    /// Why the VM has no overlay address.
    pub address_blocking_reason: Option<Cause>,
    /// Why the VM's PVCs are not bound.
    pub binding_blocking_reason: Option<Cause>,
    /// The active migration's UID, and the command for its source.
    pub migration_command: Option<(String, MigrationCommand)>,
}

#[derive(Default)]
pub struct RunOutcome {
    /// Why the VM is not running, or is not known to be running.
    pub blocking_reason: Option<Cause>,
    pub control: Option<RunnerControl>,
    pub resize: ResizeState,
    /// The attachment pods to retain. `None` if the guest's volumes were not reconciled.
    pub attachment_pod_names: Option<BTreeSet<String>>,
    pub volume_source: VolumeSource,
}

impl RunOutcome {
    /// The outcome for a run that has no guest to control.
    pub fn from_blocking_reason(blocking_reason: Option<Cause>) -> Self {
        Self { blocking_reason, ..Self::default() }
    }
}

/// All fields have their defaults if the guest's size was not reconciled.
#[derive(Default)]
pub struct ResizeState {
    pub is_in_progress: bool,
    pub is_at_desired_size: bool,
    pub sizing: Option<SizingState>,
}
