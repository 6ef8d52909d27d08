//! The summary fields of the status: `printableStatus`, and the conditions `Ready`, `Available`, `Failure` and
//! `Degraded`.

use bellows_shared::vm::{Phase, PrintableStatus, condition};

use crate::model::{Cause, Reason, RunnerPod, RunnerState};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::{operations, strategy};

enum Readiness {
    Ready,
    NotReady(Cause),
    /// The runner has sent no state report, or a switchover is in progress. The stored value is left unchanged.
    Unknown,
}

/// `blocking_reason` is why the VM is not running, or is not known to be running.
pub fn summarize_status(builder: &mut PlanBuilder, blocking_reason: Option<&Cause>) {
    let pod = builder.find_run_pod();
    let will_start = builder.status.pod_name.is_none() && strategy::should_start(builder);
    builder.status.desired_generation = Some(builder.get_generation());
    if builder.status.pod_name.is_none() && !will_start {
        builder.status.observed_generation = Some(builder.get_generation());
        builder.status.start_failure = None;
    }

    let printable_status = compute_printable_status(builder, pod, blocking_reason, will_start);
    builder.status.printable_status = Some(printable_status);
    let is_transient = |cause: &Cause| {
        matches!(cause.reason, Reason::Provisioning | Reason::WaitingForVolumeBinding | Reason::Detaching)
    };
    let failure = blocking_reason.filter(|cause| !is_transient(cause)).cloned().or_else(|| find_last_failure(builder));
    builder.set_or_remove_condition(condition::FAILURE, failure.clone());

    match compute_readiness(builder, pod, printable_status) {
        Readiness::Ready => set_readiness(builder, true, Cause::new(Reason::GuestRunning, "")),
        Readiness::NotReady(cause) => {
            set_readiness(builder, false, failure.as_ref().or(blocking_reason).cloned().unwrap_or(cause));
        }
        Readiness::Unknown => {}
    }
    let is_degraded = failure.is_some();
    let reason = failure.map_or(Reason::AsExpected, |failure| failure.reason);
    builder.set_condition(condition::DEGRADED, is_degraded, Cause::new(reason, ""));
}

fn set_readiness(builder: &mut PlanBuilder, is_ready: bool, cause: Cause) {
    builder.status.ready = Some(is_ready);
    builder.set_condition(condition::READY, is_ready, cause.clone());
    builder.set_condition(condition::AVAILABLE, is_ready, Cause::new(cause.reason, ""));
}

/// A failed run is reported until the next run has booted, or an operation stops or starts the VM.
fn find_last_failure(builder: &PlanBuilder) -> Option<Cause> {
    let is_failure_current = matches!(builder.status.phase, Some(Phase::Failed | Phase::Pending))
        && !operations::is_start_in_progress(builder);
    let exit = builder.status.last_exit.as_ref().filter(|exit| exit.failed && is_failure_current)?;
    Some(Cause::new(&exit.reason, &exit.message))
}

/// Uses KubeVirt's values and its order of precedence.
fn compute_printable_status(
    builder: &PlanBuilder,
    pod: Option<&RunnerPod>,
    blocking_reason: Option<&Cause>,
    will_start: bool,
) -> PrintableStatus {
    let status = &builder.status;
    match blocking_reason.map(|cause| &cause.reason) {
        _ if builder.is_deleting() => PrintableStatus::Terminating,
        Some(Reason::NodeLost | Reason::NotFound | Reason::RunnerUnreachable) => PrintableStatus::Unknown,
        _ if builder.is_stopping() || pod.is_some_and(|pod| pod.deletion.is_some()) => PrintableStatus::Stopping,
        Some(Reason::PodCreatePending) => PrintableStatus::Stopping,
        _ if status.get_active_migration().is_some() => PrintableStatus::Migrating,
        _ if status.is_condition_true(condition::PAUSED) => PrintableStatus::Paused,
        _ if status.is_condition_true(condition::HIBERNATED) => PrintableStatus::Hibernated,
        Some(Reason::RebootLoop) => PrintableStatus::CrashLoopBackOff,
        _ if matches!(status.phase, Some(Phase::Running | Phase::Scaling)) => PrintableStatus::Running,
        Some(Reason::PvcNotFound) => PrintableStatus::ErrorPvcNotFound,
        Some(Reason::DataVolumeError) => PrintableStatus::DataVolumeError,
        Some(Reason::Provisioning) => PrintableStatus::Provisioning,
        Some(Reason::WaitingForVolumeBinding) => PrintableStatus::WaitingForVolumeBinding,
        Some(Reason::Unschedulable) => PrintableStatus::ErrorUnschedulable,
        Some(Reason::ErrImagePull | Reason::ErrImageNeverPull | Reason::InvalidImageName) => {
            PrintableStatus::ErrImagePull
        }
        Some(Reason::ImagePullBackOff) => PrintableStatus::ImagePullBackOff,
        None if will_start && status.start_failure.is_some() => PrintableStatus::CrashLoopBackOff,
        _ if will_start || status.pod_name.is_some() => PrintableStatus::Starting,
        _ => PrintableStatus::Stopped,
    }
}

/// Without a readiness probe, a running container counts as ready even before kubelet reports it as ready.
fn passes_readiness_probe(pod: &RunnerPod) -> bool {
    let has_no_probe = pod.run_config.as_ref().is_some_and(|run_config| run_config.spec.readiness_probe.is_none());
    matches!(pod.runner_state, RunnerState::Running { is_ready, .. } if is_ready || has_no_probe)
}

fn compute_readiness(builder: &PlanBuilder, pod: Option<&RunnerPod>, printable_status: PrintableStatus) -> Readiness {
    let is_migrating_live =
        printable_status == PrintableStatus::Migrating && !builder.status.is_condition_true(condition::PAUSED);
    // The migration target's startup probe has not succeeded yet, or the source is about to exit.
    let is_in_switchover = |pod: &RunnerPod| {
        !pod.has_started
            && (is_migrating_live || pod.run_config.as_ref().is_some_and(|run_config| run_config.is_migration_target))
    };
    if !matches!(printable_status, PrintableStatus::Running | PrintableStatus::Hibernated) && !is_migrating_live {
        Readiness::NotReady(Cause::new(to_reason(printable_status), "the guest is not running"))
    } else if pod.is_some_and(is_in_switchover) {
        Readiness::Unknown
    } else if !pod.is_some_and(passes_readiness_probe) {
        Readiness::NotReady(Cause::new(Reason::ProbeFailing, "the guest does not pass its readiness probe"))
    } else if pod.is_some_and(|pod| pod.get_supported_run_config().is_none()) {
        Readiness::Ready
    } else {
        match builder.observed.connection.get_report() {
            Some(report) if report.is_os_running() => Readiness::Ready,
            Some(_) => Readiness::NotReady(Cause::new(Reason::Booting, "the guest is booting")),
            None => Readiness::Unknown,
        }
    }
}

/// Returns the reason of a false `Ready` condition. The spellings are stored in the cluster and must not change.
fn to_reason(printable_status: PrintableStatus) -> &'static str {
    match printable_status {
        PrintableStatus::Terminating => "Terminating",
        PrintableStatus::Stopping => "Stopping",
        PrintableStatus::Migrating => "Migrating",
        PrintableStatus::Paused => "Paused",
        PrintableStatus::Hibernated => "Hibernated",
        PrintableStatus::Running => "Running",
        PrintableStatus::ErrorPvcNotFound => "ErrorPvcNotFound",
        PrintableStatus::DataVolumeError => "DataVolumeError",
        PrintableStatus::ErrorUnschedulable => "ErrorUnschedulable",
        PrintableStatus::Provisioning => "Provisioning",
        PrintableStatus::WaitingForVolumeBinding => "WaitingForVolumeBinding",
        PrintableStatus::ErrImagePull => "ErrImagePull",
        PrintableStatus::ImagePullBackOff => "ImagePullBackOff",
        PrintableStatus::Starting => "Starting",
        PrintableStatus::CrashLoopBackOff => "CrashLoopBackOff",
        PrintableStatus::Stopped => "Stopped",
        PrintableStatus::Unknown => "Unknown",
    }
}
