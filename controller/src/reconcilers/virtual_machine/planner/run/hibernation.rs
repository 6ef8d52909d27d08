//! Configures the runner's hibernation, reports it in the status, and resizes the pod of a guest that is not awake.

use std::sync::Arc;

use bellows_protocol::hibernation::{HibernationRequest, HibernationState, Phase, SetHibernation};
use bellows_shared::operation::{Action, OperationPhase};
use bellows_shared::run_config::RunConfig;
use bellows_shared::size::MilliCpu;
use bellows_shared::vm::{self, GuestSize, condition};
use kube::ResourceExt;

use crate::model::{Cause, PodSize, Reason, RunnerPod, RunnerReport};
use crate::pods::size::{compute_hibernated_size, compute_pod_size, preserve_qos_class};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::scaling::{self, ResizeRequest};

const MAX_RESIZE_ATTEMPTS: u32 = 8;

/// Sets the condition `Hibernated`, and returns the runner's settings if they must change.
pub fn reconcile_hibernation(
    builder: &mut PlanBuilder,
    pod: &RunnerPod,
    run_config: &RunConfig,
    report: &RunnerReport,
) -> Option<Box<SetHibernation>> {
    let state = report.state.hibernation.as_deref()?;
    let is_hibernated = !matches!(state.phase, Phase::Awake | Phase::Saving);
    builder.set_condition(condition::HIBERNATED, is_hibernated, describe_phase(state, pod));
    let spec_settings = builder.vm.spec.hibernation.unwrap_or_default();
    let settings = SetHibernation {
        idle_timeout_seconds: spec_settings.idle_timeout_seconds.map(i32::unsigned_abs),
        wakes_on_connection: spec_settings.wake_on_connection,
        inhibit_reason: find_inhibit_reason(builder).map(Into::into),
        is_memory_allocated: state.phase == Phase::WaitingForMemory
            && pod.is_size_allocated
            && pod.size.covers(compute_awake_size(builder, pod, run_config, report)),
        request: find_request(builder, pod),
    };
    // A wake that has waited for memory must not wait again at the next segment of the saved state.
    let is_memory_allocated = settings.is_memory_allocated || (is_hibernated && state.settings.is_memory_allocated);
    Some(SetHibernation { is_memory_allocated, ..settings })
        .filter(|settings| *settings != state.settings)
        .map(Box::new)
}

fn describe_phase(state: &HibernationState, pod: &RunnerPod) -> Cause {
    if state.phase != Phase::WaitingForMemory {
        return Cause::new(state.reason.to_string(), &state.message);
    }
    let detail = pod.resize_pending_cause.as_ref().map_or(String::new(), |cause| format!(": {}", cause.message));
    Cause::new(Reason::WaitingForMemory, format!("the guest wakes when its node has enough free memory{detail}"))
}

fn find_inhibit_reason(builder: &PlanBuilder) -> Option<&'static str> {
    let observed = builder.observed;
    let next_operation = observed.operations.iter().find(|operation| !operation.is_finished());
    let reasons = [
        (builder.vm.spec.hibernation.is_none(), "spec.hibernation is not set"),
        (builder.vm.spec.is_paused(), "spec.paused is true"),
        (observed.migrations.iter().any(|migration| !migration.is_finished()), "the VM has an unfinished migration"),
        (
            next_operation.is_some_and(|operation| operation.spec.action == Action::MemoryDump),
            "a memory dump was requested",
        ),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

/// Returns the request of an operation that is stored as `Running` for `pod`.
fn find_request(builder: &PlanBuilder, pod: &RunnerPod) -> Option<HibernationRequest> {
    let operation = builder.observed.operations.iter().find(|operation| {
        let status = operation.status.as_ref().filter(|status| status.phase == OperationPhase::Running);
        matches!(operation.spec.action, Action::Hibernate | Action::Wake)
            && operation.metadata.uid == builder.status.last_operation_uid
            && status.is_some_and(|status| status.pod_name.as_ref() == Some(&pod.name))
    })?;
    Some(HibernationRequest { id: operation.uid()?, should_hibernate: operation.spec.action == Action::Hibernate })
}

/// Returns the pod's size with the requests that the saved guest needs when it runs.
fn compute_awake_size(
    builder: &PlanBuilder,
    pod: &RunnerPod,
    run_config: &RunConfig,
    report: &RunnerReport,
) -> PodSize {
    let cpus = MilliCpu::from_cpus(report.vcpu_count).min(pod.size.cpu_limit);
    let memory = report.memory.max(report.requested_memory);
    let size = compute_pod_size(run_config, builder.vm.spec.overcommit, cpus, cpus, memory);
    PodSize { cpu_request: size.cpu_request, memory_request: size.memory_request, ..pod.size }
}

/// Whether the pod still has the requests of a hibernated guest.
pub fn has_hibernated_size(pod: &RunnerPod, run_config: &RunConfig) -> bool {
    run_config.spec.hibernation.is_some() && pod.size == compute_hibernated_size(run_config, pod.size)
}

/// Lowers or restores the pod's requests. Returns whether the saved guest has the size in its spec.
pub fn reconcile_saved_size(
    builder: &mut PlanBuilder,
    pod: &Arc<RunnerPod>,
    run_config: &RunConfig,
    report: &RunnerReport,
) -> bool {
    let desired_size = match report.state.hibernation.as_ref().map(|state| state.phase) {
        _ if !run_config.pod_sizing.resize_in_place => pod.size,
        Some(Phase::Hibernated) => compute_hibernated_size(run_config, pod.size),
        Some(Phase::Waking | Phase::WaitingForMemory) => compute_awake_size(builder, pod, run_config, report),
        Some(Phase::Awake | Phase::Saving) | None => pod.size,
    };
    let desired_size = preserve_qos_class(run_config, pod.qos_class.as_deref(), desired_size);
    // A LimitRange may reject lower resource requests, so `MAX_RESIZE_ATTEMPTS` bounds the API requests for them.
    let max_attempts = if desired_size.covers(pod.size) { u32::MAX } else { MAX_RESIZE_ATTEMPTS };
    let failed_resize =
        builder.observed.worker_state.failed_resize.as_ref().filter(|failure| failure.size == desired_size);
    let retry_at = failed_resize.map(scaling::compute_retry_time);
    if desired_size != pod.size && failed_resize.is_none_or(|failure| failure.failure_count < max_attempts) {
        match retry_at.filter(|&retry_at| builder.observed.now < retry_at) {
            Some(retry_at) => builder.timer.requeue_at(retry_at),
            None => builder.steps.push(Step::ResizePod(pod.clone(), desired_size)),
        }
    }

    let saved_size = GuestSize { cpus: scaling::compute_usable_cpus(run_config, pod, report), memory: report.memory };
    let has_spec_size = builder.status.autoscaling.is_some() && builder.vm.spec.autoscaling.is_some()
        || ResizeRequest::from_spec(&builder.vm.spec, run_config).size == saved_size;
    let cause = if has_spec_size {
        Cause::new(Reason::Resized, "")
    } else {
        Cause::new(Reason::Hibernated, "the guest is resized when it wakes")
    };
    builder.set_condition(condition::RESIZED, has_spec_size, cause);
    builder.set_phase(vm::Phase::Running);
    has_spec_size
}
