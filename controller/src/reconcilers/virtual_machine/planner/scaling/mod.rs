//! Plans how a running guest and its pod are resized to the size in the spec. Performs no I/O.
//!
//! The pod grows before the guest and shrinks after it, so a guest never has memory that its node has not reserved.

mod headroom;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bellows_shared::run_config::RunConfig;
use bellows_shared::size::{ByteSize, MilliCpu};
use bellows_shared::vm::{GuestSize, Overcommit, VirtualMachineSpec};
use jiff::Timestamp;

use self::headroom::HeadroomInputs;
use crate::model::{
    Cause, DesiredState, FailedResize, PodAllocation, PodSize, Reason, RunnerPod, RunnerReport, is_quota_for_limit,
};
use crate::pods::size::{compute_pod_size, is_quota_scaled, preserve_qos_class};
use crate::runtime::backoff;

/// While kubelet has allocated only part of a scale-up, the guest's memory grows in steps of this size.
const PARTIAL_MEMORY_STEP: usize = 128 << 20;

/// The outcome of earlier resizes of the pod.
#[derive(Clone, Copy, Default)]
pub struct ResizeHistory<'a> {
    pub failed_resize: Option<&'a FailedResize>,
    pub allocation: PodAllocation,
    /// Whether the pod may be larger than its guest requires.
    pub allows_headroom: bool,
}

#[derive(Debug, PartialEq)]
pub struct ScalingPlan {
    /// The CPUs that the guest can use now.
    pub usable_cpus: MilliCpu,
    pub desired_state: DesiredState,
    pub new_pod_size: Option<PodSize>,
    pub allocation: PodAllocation,
    pub requeue_at: Option<Timestamp>,
    pub status: ResizeStatus,
}

#[derive(Debug, PartialEq)]
pub enum ResizeStatus {
    Reached,
    InProgress,
    /// The resize is blocked, and is being retried.
    Blocked(Cause),
    /// The resize is deferred until the VM is unpaused, has booted or is restarted.
    Deferred(Cause),
}

#[derive(Clone, Copy)]
pub struct ResizeRequest {
    pub size: GuestSize,
    pub overcommit: Option<Overcommit>,
}

impl ResizeRequest {
    pub fn from_spec(spec: &VirtualMachineSpec, run_config: &RunConfig) -> Self {
        let size = spec.guest.resolve_size().unwrap_or(run_config.size);
        Self { size: GuestSize { cpus: size.cpus.used, memory: size.memory.used }, overcommit: spec.overcommit }
    }

    /// Returns the size, clamped to the range that the guest booted with.
    fn clamp_size(self, run_config: &RunConfig) -> GuestSize {
        GuestSize {
            cpus: self.size.cpus.min(run_config.size.cpus.max),
            memory: self.size.memory.clamp(run_config.size.memory.min, run_config.size.memory.max),
        }
    }
}

pub fn plan_scaling(
    request: ResizeRequest,
    run_config: &RunConfig,
    pod: &RunnerPod,
    report: &RunnerReport,
    history: ResizeHistory,
    now: Timestamp,
) -> ScalingPlan {
    let guest_size = request.clamp_size(run_config);
    let compute_size = |cpus, quota, memory| {
        if run_config.pod_sizing.resize_in_place {
            compute_pod_size(run_config, request.overcommit, cpus, quota, memory)
        } else {
            pod.size
        }
    };
    let apply_qos_class = |size| preserve_qos_class(run_config, pod.qos_class.as_deref(), size);
    let required_pod_size = apply_qos_class(compute_size(guest_size.cpus, guest_size.cpus, guest_size.memory));
    // Unless `pod.is_size_allocated`, kubelet may have allocated any size that was requested since the last confirmation.
    let allocated_size = if pod.is_size_allocated || !run_config.pod_sizing.resize_in_place {
        pod.size
    } else {
        history.allocation.allocated_size.compute_min(pod.size)
    };
    let desired_state = compute_desired_state(guest_size, pod, report, allocated_size, |cpus, memory| {
        apply_qos_class(compute_size(cpus, cpus, memory))
    });

    // The memory limit is never resized, even if another client has changed it.
    let memory_limit = pod.size.memory_limit;
    let normalize_size = |size: PodSize| {
        apply_qos_class(PodSize { memory_request: size.memory_request.min(memory_limit), memory_limit, ..size })
    };
    let compute_pod_size_for = |cpus, memory| normalize_size(compute_size(cpus, cpus, memory));
    let exact_size =
        compute_pod_size_for(guest_size.cpus, guest_size.memory.max(report.memory).max(report.requested_memory));
    // The pod does not shrink until the guest's resize has finished, so that a resize needs only one patch.
    let is_running = report.is_booted && !report.is_paused;
    let is_guest_resize_finished =
        report.attempted_vcpus == desired_state.vcpu_count && report.attempted_memory == desired_state.memory;
    let has_desired_memory = report.memory == guest_size.memory && report.requested_memory == guest_size.memory;
    let is_paused_at_size =
        report.is_booted && report.is_paused && has_desired_memory && report.vcpu_count <= guest_size.cpus.to_vcpus();
    // A pending resize is reduced immediately, so that only the rejection of the exact size is reported.
    let may_shrink =
        (is_guest_resize_finished && is_running) || is_paused_at_size || pod.resize_pending_cause.is_some();
    let min_size = if may_shrink { exact_size } else { required_pod_size.compute_max(pod.size) };
    let (padded_cpus, padded_memory) = headroom::pad_guest_size(guest_size.cpus, guest_size.memory, run_config.size);
    let headroom_inputs = HeadroomInputs {
        current_size: pod.size,
        min_size: normalize_size(min_size),
        exact_size,
        padded_size: compute_pod_size_for(padded_cpus, padded_memory),
        has_desired_size_increased: !history.allocation.required_size.covers(required_pod_size),
        is_allowed: history.allows_headroom
            && is_running
            && history.failed_resize.is_none()
            && pod.resize_pending_cause.is_none(),
        is_cpu_limit_redundant: guest_size.cpus == MilliCpu::from_cpus(guest_size.cpus.to_vcpus())
            && report.vcpu_count <= guest_size.cpus.to_vcpus(),
    };
    let headroom_plan = headroom::plan_headroom(&headroom_inputs, history.allocation.headroom_since, now);
    let desired_pod_size = normalize_size(headroom_plan.pod_size);
    let allocation = PodAllocation {
        allocated_size,
        required_size: required_pod_size,
        headroom_since: headroom_plan.retained_since,
    };

    let failed_resize = history
        .failed_resize
        .filter(|failed_resize| failed_resize.size == desired_pod_size && desired_pod_size != pod.size);
    let retry_at = failed_resize.map(compute_retry_time).filter(|&retry_at| now < retry_at);
    let quota = get_cpu_quota(run_config, pod, report);
    let usable_cpus = compute_usable_cpus(run_config, pod, report);
    let whole_cpus = MilliCpu::from_cpus(guest_size.cpus.to_vcpus());
    let has_desired_cpus = usable_cpus == quota.map_or(whole_cpus, |_| required_pod_size.cpu_limit.min(whole_cpus));

    let status = if has_desired_cpus
        && has_desired_memory
        && pod.size.covers(desired_pod_size)
        && failed_resize.is_none()
        && report.vcpus_error.is_none()
    {
        if guest_size == request.size {
            ResizeStatus::Reached
        } else {
            ResizeStatus::Deferred(describe_exceeded_range(run_config))
        }
    } else if report.is_paused {
        ResizeStatus::Deferred(Cause::new(Reason::Paused, "the guest is resized when it is unpaused"))
    } else if !report.is_booted {
        ResizeStatus::Deferred(Cause::new(Reason::Booting, "the guest is resized when it has booted"))
    } else if desired_pod_size != pod.size && failed_resize.is_none() && pod.resize_pending_cause.is_some() {
        // The pending resize is about to be replaced.
        ResizeStatus::InProgress
    } else {
        find_blocking_cause(guest_size, pod, report, quota.is_some(), failed_resize)
            .map_or(ResizeStatus::InProgress, ResizeStatus::Blocked)
    };
    let new_pod_size = (desired_pod_size != pod.size && retry_at.is_none()).then_some(desired_pod_size);
    let requeue_at = retry_at.or(headroom_plan.expires_at);
    ScalingPlan { usable_cpus, desired_state, new_pod_size, allocation, requeue_at, status }
}

fn describe_exceeded_range(run_config: &RunConfig) -> Cause {
    let message = format!(
        "the size in spec.guest is outside the range that the guest booted with (at most {} CPUs, and {} to {} of memory); \
         restart the VM to apply it",
        run_config.size.cpus.max, run_config.size.memory.min, run_config.size.memory.max
    );
    Cause::new(Reason::RestartRequired, message)
}

/// Returns the CPU quota in effect, if the pod's limit follows the guest's size.
fn get_cpu_quota(run_config: &RunConfig, pod: &RunnerPod, report: &RunnerReport) -> Option<MilliCpu> {
    let quota = report.cpu_quota.filter(|_| is_quota_scaled(run_config))?;
    Some(if is_quota_for_limit(quota, pod.size.cpu_limit) { pod.size.cpu_limit } else { quota })
}

/// Returns the CPUs that are online in the guest, within its quota.
pub fn compute_usable_cpus(run_config: &RunConfig, pod: &RunnerPod, report: &RunnerReport) -> MilliCpu {
    let online_cpus = MilliCpu::from_cpus(report.vcpu_count);
    get_cpu_quota(run_config, pod, report).map_or(online_cpus, |quota| quota.min(online_cpus))
}

/// The guest may shrink at any time, but may grow only up to `allocated_size`.
fn compute_desired_state(
    guest_size: GuestSize,
    pod: &RunnerPod,
    report: &RunnerReport,
    allocated_size: PodSize,
    compute_required_size: impl Fn(MilliCpu, ByteSize) -> PodSize,
) -> DesiredState {
    let required_size = compute_required_size(guest_size.cpus, guest_size.memory);
    let are_cpus_allocated =
        required_size.cpu_limit <= allocated_size.cpu_limit && required_size.cpu_request <= allocated_size.cpu_request;
    let vcpu_count = guest_size.cpus.to_vcpus();
    let larger_memory_sizes = (report.requested_memory.0 + 1..=guest_size.memory.0).rev().step_by(PARTIAL_MEMORY_STEP);
    let allocated_memory = larger_memory_sizes
        .map(ByteSize)
        .find(|&memory| compute_required_size(guest_size.cpus, memory).memory_request <= allocated_size.memory_request);
    DesiredState {
        vcpu_count: Some(if are_cpus_allocated { vcpu_count } else { vcpu_count.min(report.vcpu_count) }),
        memory: Some(allocated_memory.unwrap_or(guest_size.memory.min(report.requested_memory))),
        cpu_quota: pod.resize_pending_cause.is_none().then_some(pod.size.cpu_limit),
        ..DesiredState::default()
    }
}

pub fn compute_retry_time(FailedResize { failed_at, failure_count, .. }: &FailedResize) -> Timestamp {
    *failed_at + backoff::compute_exponential_delay(*failure_count, Duration::from_millis(250), Duration::from_secs(10))
}

fn find_blocking_cause(
    guest_size: GuestSize,
    pod: &RunnerPod,
    report: &RunnerReport,
    has_quota: bool,
    failed_resize: Option<&FailedResize>,
) -> Option<Cause> {
    let plugged_memory = report.memory;
    let desired_memory = guest_size.memory;
    let is_memory_stalled = report.attempted_memory == Some(desired_memory) && plugged_memory != desired_memory;
    if let Some(failed_resize) = failed_resize {
        Some(Cause::new(Reason::PodResizeRejected, &failed_resize.error))
    } else if let Some(cause) = &pod.resize_pending_cause {
        Some(cause.clone())
    } else if let Some(error) = &pod.resize_error {
        Some(Cause::new(Reason::PodResizeFailed, error))
    } else if let Some(error) = &report.memory_error {
        Some(Cause::new(Reason::HotplugFailed, error))
    } else if is_memory_stalled && plugged_memory > desired_memory {
        Some(Cause::new(
            Reason::MemoryInUse,
            format!("the guest still has {plugged_memory} and cannot release more memory to reach {desired_memory}"),
        ))
    } else if is_memory_stalled {
        let message = format!(
            "memory hotplug stalled at {plugged_memory} of the requested {desired_memory}; check that the guest's \
             virtio-mem driver is loaded"
        );
        Some(Cause::new(Reason::HotplugUnsupported, message))
    } else if report.attempted_vcpus == Some(guest_size.cpus.to_vcpus()) {
        let has_excess_vcpus = !has_quota && report.vcpu_count != guest_size.cpus.to_vcpus();
        let message = format!(
            "the guest still has {} vCPUs online; taking vCPUs offline requires a guest agent",
            report.vcpu_count
        );
        report.vcpus_error.clone().or(has_excess_vcpus.then(|| Cause::new(Reason::HotplugUnsupported, message)))
    } else {
        None
    }
}
