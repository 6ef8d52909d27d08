//! VirtualMachineOperations. They run one at a time, oldest first, and each takes effect exactly once.
//!
//! An operation takes effect in the VM status write that records its UID. That write directly follows a conditional
//! write to the operation, which proves that it is unfinished. No later operation takes effect until it is finished.

mod hibernation;
mod memory_dump;
mod start;

use std::sync::Arc;
use std::time::Duration;

use bellows_shared::operation::{Action, OperationPhase, OperationStatus, VirtualMachineOperation as Operation};
use bellows_shared::vm::{Phase, RunStrategy, StopCause, VirtualMachineStatus, condition};

use self::memory_dump::DumpProgress;
use self::start::start_operation;
use super::builder::PlanBuilder;
use super::plan::Step;
use super::storage::PvcLocks;
use super::{replay, strategy};
use crate::kubernetes::conditions::truncate_to_seconds;
use crate::model::{Cause, Observed, Reason, RequeueTimer};

/// Why an operation succeeded or failed.
type Outcome = Result<Cause, Cause>;

/// Returns the steps that delete operations whose `ttlSecondsAfterFinished` has elapsed.
pub fn delete_expired_operations(observed: &Observed, timer: &mut RequeueTimer) -> Vec<Step> {
    let mut steps = Vec::new();
    for operation in observed.operations.iter().filter(|operation| operation.metadata.deletion_timestamp.is_none()) {
        let ttl = Duration::from_secs(operation.spec.ttl_seconds_after_finished.unsigned_abs().into());
        let finished_at = operation.status.as_ref().and_then(|status| status.finished_at.as_ref());
        if finished_at.is_some_and(|finished_at| timer.has_elapsed(finished_at.0, ttl)) {
            steps.push(Step::DeleteOperation(operation.clone()));
        }
    }
    steps
}

/// Returns the steps that fail the unfinished operations of a VM that does not exist.
pub fn reject_all_operations(observed: &Observed) -> impl Iterator<Item = Step> {
    list_unfinished_operations(observed)
        .map(|operation| finish_operation(observed, operation, Err(describe_missing_vm(operation, "does not exist"))))
}

/// Advances the oldest unfinished operation. Returns the name of a memory dump pod to retain.
pub fn reconcile_operations(builder: &mut PlanBuilder, locks: &mut PvcLocks) -> Option<String> {
    let observed = builder.observed;
    let mut unfinished_operations = list_unfinished_operations(observed);
    let operation = unfinished_operations.next()?;
    let bound_vm_uid = operation.status.as_ref().and_then(|status| status.vm_uid.as_ref());

    let initial_step_count = builder.steps.len();
    let mut dump_pod_name = None;
    let outcome = if builder.is_deleting() || bound_vm_uid.is_some_and(|uid| Some(uid) != builder.get_vm_uid()) {
        Some(Err(describe_missing_vm(operation, "was deleted")))
    } else if let Some(cause) = replay::detect_replay(&operation.metadata) {
        Some(Err(cause))
    } else if operation.spec.action == Action::MemoryDump {
        match memory_dump::advance_dump(builder, locks, operation) {
            DumpProgress::Finished(outcome) => Some(outcome),
            DumpProgress::Unfinished { pod_name } => {
                dump_pod_name = pod_name;
                None
            }
        }
    } else if matches!(operation.spec.action, Action::Hibernate | Action::Wake) {
        hibernation::advance_operation(builder, operation)
    } else if builder.status.last_operation_uid == operation.metadata.uid {
        find_outcome(operation, &builder.status)
    } else if let Some(cause) = find_rejection_cause(builder, operation.spec.action) {
        Some(Err(cause))
    } else {
        apply_operation(builder, operation);
        None
    };
    // An operation that this plan starts is superseded in the next one, because a second write to it would conflict.
    let is_starting = builder.steps[initial_step_count..].iter().any(|step| matches!(step, Step::WriteOperation(..)));
    let outcome = outcome.or_else(|| {
        unfinished_operations.find_map(|later| find_superseded_outcome(later, &builder.status)).filter(|_| !is_starting)
    });
    builder.steps.extend(outcome.map(|outcome| finish_operation(observed, operation, outcome)));
    dump_pod_name
}

/// Returns true if a `Start` or a `Restart` has taken effect and is waiting for its guest.
pub fn is_start_in_progress(builder: &PlanBuilder) -> bool {
    let status = &builder.status;
    let is_start_or_restart =
        |operation: &Arc<Operation>| matches!(operation.spec.action, Action::Start | Action::Restart);
    (status.start_requested || status.pod_name.is_some())
        && list_unfinished_operations(builder.observed)
            .any(|operation| is_start_or_restart(operation) && operation.metadata.uid == status.last_operation_uid)
}

fn list_unfinished_operations(observed: &Observed) -> impl Iterator<Item = &Arc<Operation>> {
    observed.operations.iter().filter(|operation| !operation.is_finished())
}

fn describe_missing_vm(operation: &Operation, vm_state: &str) -> Cause {
    Cause::new(Reason::NotFound, format!("VirtualMachine {} {vm_state}", operation.spec.vm_name))
}

fn find_rejection_cause(builder: &PlanBuilder, action: Action) -> Option<Cause> {
    let run_strategy = builder.vm.spec.get_run_strategy();
    let error_hint = match (action, run_strategy) {
        (Action::Start, RunStrategy::Always) => "the VM starts automatically",
        (Action::Stop, RunStrategy::Always) => "set spec.runStrategy to Halted or Manual",
        (Action::Start | Action::Restart, RunStrategy::Once | RunStrategy::Halted) => "change spec.runStrategy",
        (Action::Restart, _) if builder.status.pod_name.is_none() && !strategy::should_start(builder) => {
            return Some(Cause::new(Reason::NotRunning, "the VM is not running; use Start"));
        }
        _ => return None,
    };
    let message = format!("{action:?} conflicts with the run strategy {run_strategy:?}: {error_hint}");
    Some(Cause::new(Reason::RunStrategy, message))
}

fn apply_operation(builder: &mut PlanBuilder, operation: &Arc<Operation>) {
    let running_status = start_operation(builder, operation);
    let spec = &operation.spec;
    let grace_seconds = if spec.force == Some(true) { Some(0) } else { spec.grace_period_seconds };
    let targets_current_run = builder.status.pod_name.is_none() || builder.status.pod_name == running_status.pod_name;
    match spec.action {
        Action::Stop if targets_current_run => strategy::request_stop(builder, StopCause::StopOperation, grace_seconds),
        Action::Restart if targets_current_run && builder.status.pod_name.is_some() => {
            strategy::request_stop(builder, StopCause::RestartOperation, grace_seconds);
        }
        _ => {}
    }
    if spec.action != Action::Stop {
        builder.status.start_failure = None;
        strategy::request_start(builder);
    }
}

/// Returns the outcome of an operation that has taken effect, or `None` while it is in progress.
fn find_outcome(operation: &Operation, vm_status: &VirtualMachineStatus) -> Option<Outcome> {
    let last_exit = vm_status.last_exit.as_ref();
    if operation.spec.action == Action::Stop {
        let pod_name = operation.status.as_ref().and_then(|status| status.pod_name.as_ref());
        let has_stopped = pod_name.is_none() || vm_status.pod_name.as_ref() != pod_name;
        let timeout_cause = last_exit
            .filter(|exit| Some(&exit.pod_name) == pod_name)
            .map(|exit| Cause::new(&exit.reason, &exit.message))
            .filter(|cause| cause.reason == Reason::ShutdownTimedOut);
        return has_stopped.then(|| Ok(timeout_cause.unwrap_or(Cause::new(Reason::Stopped, "the guest has stopped"))));
    }
    if vm_status.run_strategy == Some(RunStrategy::Halted) {
        Some(Err(Cause::new(Reason::RunStrategy, "the run strategy became Halted")))
    } else if vm_status.start_requested {
        None
    } else if vm_status.get_phase_transition_time(Phase::Running).is_some() || vm_status.phase == Some(Phase::Succeeded)
    {
        Some(Ok(Cause::new(Reason::Started, "the guest has started")))
    } else {
        let exit = last_exit.filter(|_| vm_status.pod_name.is_none())?;
        Some(Err(Cause::new(&exit.reason, &exit.message)))
    }
}

/// Returns a failure for the current operation if `later_operation` is forced, or the VM has the `Failure` condition,
/// so that the current operation does not block the queue.
fn find_superseded_outcome(later_operation: &Operation, vm_status: &VirtualMachineStatus) -> Option<Outcome> {
    let message =
        format!("operation {} superseded this one before it finished", later_operation.metadata.name.as_deref()?);
    (later_operation.spec.force == Some(true) || vm_status.is_condition_true(condition::FAILURE))
        .then(|| Err(Cause::new(Reason::Superseded, message)))
}

fn finish_operation(observed: &Observed, operation: &Arc<Operation>, outcome: Outcome) -> Step {
    let phase = if outcome.is_ok() { OperationPhase::Succeeded } else { OperationPhase::Failed };
    let (Ok(cause) | Err(cause)) = outcome;
    let status = OperationStatus {
        phase,
        reason: Some(cause.reason.to_string()),
        message: Some(cause.message),
        finished_at: Some(truncate_to_seconds(observed.now)),
        ..operation.status.clone().unwrap_or_default()
    };
    Step::WriteOperation(operation.clone(), Box::new(status))
}
