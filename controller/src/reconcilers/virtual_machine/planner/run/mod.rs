//! The current run, from the choice of its pod's name until that pod has provably stopped.

mod autoscaling;
mod creation;
mod devices;
mod guest;
mod hibernation;
mod inputs_and_outcome;
mod pod;
mod resize;
mod spec_changes;
mod start;
mod termination;

use std::time::Duration;

use bellows_shared::vm::Phase;

pub use self::creation::may_have_unobserved_pod;
pub use self::inputs_and_outcome::{RunInputs, RunOutcome};
pub use self::termination::is_crash_reason;
use self::termination::{MIN_HEALTHY_RUN_TIME, RunEnd};
use super::builder::PlanBuilder;
use super::storage::PvcLocks;
use crate::model::{Cause, Reason, RunnerState, fencing};

/// An upper bound on the time for which a failed node can still have the `Ready` condition.
const NODE_FAILURE_DETECTION_TIME: Duration = Duration::from_secs(60);

pub fn reconcile_run(builder: &mut PlanBuilder, locks: &mut PvcLocks, inputs: &RunInputs) -> RunOutcome {
    reset_start_backoff(builder);
    let Some(pod_name) = builder.status.pod_name.clone() else {
        return RunOutcome::from_blocking_reason(start::start_run(builder, locks, inputs));
    };
    let pod = builder.observed.find_pod(&pod_name).filter(|pod| pod.get_vm_uid() == builder.vm.metadata.uid.as_deref());
    let blocking_reason = match (pod, builder.status.run.as_ref().and_then(|run| run.creation.clone())) {
        (Some(pod), _) => return pod::reconcile_pod(builder, locks, inputs, pod),
        (None, Some(request)) => start::reconcile_unobserved_pod(builder, locks, inputs, &pod_name, request),
        (None, None) => reconcile_missing_pod(builder, &pod_name),
    };
    RunOutcome::from_blocking_reason(blocking_reason)
}

/// Clears `status.startFailure` once the spec has changed, or the guest has run for [`MIN_HEALTHY_RUN_TIME`].
fn reset_start_backoff(builder: &mut PlanBuilder) {
    let observed = builder.observed;
    let Some(failure) = &builder.status.start_failure else { return };
    let pod = observed.get_pod_name().and_then(|name| observed.find_pod(name));
    let is_healthy = builder.status.ready == Some(true)
        && pod.is_some_and(|pod| matches!(pod.runner_state, RunnerState::Running { .. }));
    let booted_at = builder.status.get_phase_transition_time(Phase::Running).filter(|_| is_healthy).map(|time| time.0);
    if failure.generation != builder.get_generation()
        || booted_at.is_some_and(|booted_at| builder.timer.has_elapsed(booted_at, MIN_HEALTHY_RUN_TIME))
    {
        builder.status.start_failure = None;
    }
}

/// Handles a pod that was removed without a stop proof, because its finalizer was removed externally. Kubelet kills it
/// within the grace period, so the run ends once that has elapsed on a ready node. Returns the blocking reason until
/// the run ends.
fn reconcile_missing_pod(builder: &mut PlanBuilder, pod_name: &str) -> Option<Cause> {
    let observed = builder.observed;
    let now = builder.get_current_time();
    let run = builder.status.run.get_or_insert_default();
    let missing_since = run.missing_since.get_or_insert(now).0;
    let grace_seconds = run.max_grace_period_seconds.unwrap_or(builder.vm.spec.termination_grace_period_seconds);
    let kill_timeout = Duration::from_secs(grace_seconds.unsigned_abs()).saturating_add(NODE_FAILURE_DETECTION_TIME);
    let node = builder.status.node.as_ref();
    let node_loss_cause = node.and_then(|node| fencing::describe_lost_node(observed, node));

    let is_fenced = node.is_some_and(|node| fencing::is_node_fenced(observed, node, None, &mut builder.timer));
    let was_killed = node_loss_cause.is_none()
        && observed.connection.get_report().is_none()
        && builder.timer.has_elapsed(missing_since, kill_timeout);
    if (is_fenced || was_killed) && creation::has_no_pending_create(builder) {
        termination::end_run(builder, RunEnd::Missing);
        return None;
    }
    let message = format!("pod {pod_name} was removed, but its guest may still run; waiting for kubelet to stop it");
    node_loss_cause.or(Some(Cause::new(Reason::NotFound, message)))
}
