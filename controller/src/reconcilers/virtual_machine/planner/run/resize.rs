//! Applies the scaling sub-planner's result to the plan, the status and the runner's desired state.

use std::sync::Arc;

use bellows_shared::run_config::RunConfig;
use bellows_shared::vm::{GuestSize, Phase, condition};

use super::autoscaling::AutoscalingDecision;
use super::inputs_and_outcome::ResizeState;
use super::{autoscaling, hibernation};
use crate::model::{Cause, DesiredState, Reason, RunnerPod, RunnerReport, SCALING_PHASE_DELAY, SizingState};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::instancetypes::PreferenceResult;
use crate::reconcilers::virtual_machine::planner::migration;
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::scaling::{self, ResizeHistory, ResizeRequest, ResizeStatus};

/// Sets the size fields of `desired_state`, and the phase `Running` or `Scaling`.
pub fn reconcile_size(
    builder: &mut PlanBuilder,
    preference: &PreferenceResult,
    pod: &Arc<RunnerPod>,
    run_config: &RunConfig,
    report: &RunnerReport,
    desired_state: &mut DesiredState,
) -> ResizeState {
    let now = builder.observed.now;
    let worker_state = &builder.observed.worker_state;
    let sizing = Some(&worker_state.sizing).filter(|sizing| sizing.pod_uid == pod.uid).cloned().unwrap_or_default();
    let current_size = GuestSize { cpus: scaling::compute_usable_cpus(run_config, pod, report), memory: report.memory };
    let is_size_unknown = preference.is_err() && builder.vm.spec.instancetype.is_some();
    let mut decision = if is_size_unknown {
        None
    } else {
        autoscaling::decide_size(builder, sizing.autoscaler, run_config, report, current_size, desired_state)
    };
    let size_override = decision.as_ref().map(|decision| decision.requested_size);
    let size_override = size_override.or_else(|| find_retained_size(builder, is_size_unknown, run_config));
    let mut request = ResizeRequest::from_spec(&builder.vm.spec, run_config);
    request.size = size_override.unwrap_or(request.size);
    let history = ResizeHistory {
        failed_resize: worker_state.failed_resize.as_ref(),
        allocation: sizing.allocation,
        // A migration's target pod has the size of its source.
        allows_headroom: builder.observed.migrations.iter().all(|migration| migration.is_finished())
            && !hibernation::has_hibernated_size(pod, run_config)
            && decision.as_ref().is_none_or(|decision| decision.autoscaler.find_limiting_cause().is_none()),
    };
    let mut scaling_plan = scaling::plan_scaling(request, run_config, pod, report, history, now);
    if let Some(decision) = &mut decision {
        scaling_plan.status = decision.record_resize_status(builder, pod, scaling_plan.status);
    }
    // After a wake, kubelet may defer the resize that restores the requests.
    if let Some(cause) =
        pod.resize_pending_cause.as_ref().filter(|cause| cause.reason == Reason::InsufficientNodeResources)
        && run_config.spec.hibernation.is_some()
        && (&scaling_plan.status, scaling_plan.new_pod_size) == (&ResizeStatus::Reached, None)
    {
        if decision.as_ref().is_none_or(AutoscalingDecision::allows_migration) {
            migration::request_scale_up_migration(builder, &pod.name);
        }
        scaling_plan.status = ResizeStatus::Deferred(cause.clone());
    }
    builder.status.cpus = Some(scaling_plan.usable_cpus);
    builder.status.memory_size = Some(report.memory);
    builder.steps.extend(scaling_plan.new_pod_size.map(|size| Step::ResizePod(pod.clone(), size)));
    if let Some(requeue_time) = scaling_plan.requeue_at {
        builder.timer.requeue_at(requeue_time);
    }
    desired_state.vcpu_count = scaling_plan.desired_state.vcpu_count;
    desired_state.memory = scaling_plan.desired_state.memory;
    desired_state.cpu_quota = scaling_plan.desired_state.cpu_quota;

    let is_in_progress = matches!(scaling_plan.status, ResizeStatus::InProgress | ResizeStatus::Blocked(_));
    let has_scaling_delay_elapsed =
        is_in_progress && builder.timer.has_elapsed(worker_state.resizing_since.unwrap_or(now), SCALING_PHASE_DELAY);
    // `resizing_since` is lost on a leader change, so a stored phase `Scaling` is kept.
    let was_scaling = is_in_progress && builder.status.phase == Some(Phase::Scaling);
    builder.set_phase(Phase::Running);
    if has_scaling_delay_elapsed || was_scaling {
        builder.set_phase(Phase::Scaling);
    }

    let is_at_desired_size = scaling_plan.status == ResizeStatus::Reached;
    let cause = match scaling_plan.status {
        ResizeStatus::Reached => Cause::new(Reason::Resized, ""),
        ResizeStatus::InProgress => Cause::new(Reason::Resizing, ""),
        ResizeStatus::Deferred(cause) | ResizeStatus::Blocked(cause) => cause,
    };
    builder.set_condition(condition::RESIZED, is_at_desired_size, cause);
    let autoscaler = decision.map(|decision| decision.autoscaler);
    let sizing = SizingState { pod_uid: pod.uid.clone(), allocation: scaling_plan.allocation, autoscaler };
    ResizeState { is_in_progress, is_at_desired_size, sizing: Some(sizing) }
}

/// Returns the staged size, or the guest's current size if the instance type cannot be resolved.
fn find_retained_size(builder: &PlanBuilder, is_size_unknown: bool, run_config: &RunConfig) -> Option<GuestSize> {
    let status = &builder.status;
    let current_size = GuestSize {
        cpus: status.cpus.unwrap_or(run_config.size.cpus.used),
        memory: status.memory_size.unwrap_or(run_config.size.memory.used),
    };
    let staged_size = status.run.as_ref().and_then(|run| run.staged);
    staged_size.or(is_size_unknown.then_some(current_size))
}
