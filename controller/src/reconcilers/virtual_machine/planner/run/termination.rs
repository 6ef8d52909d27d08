//! Ends a run: classifies its exit, and sets the backoff before the next run.

use std::time::Duration;

use bellows_protocol::{Exit, Reason as ExitReason};
use bellows_shared::vm::{LastExit, Phase, StartFailure, Stop, StopCause, condition};
use jiff::Timestamp;

use crate::kubernetes::conditions::truncate_to_seconds;
use crate::model::fencing::StopProof;
use crate::model::{Cause, Reason, RunnerPod, Termination};
use crate::reconcilers::virtual_machine::planner::builder::{PlanBuilder, truncate_message};
use crate::runtime::backoff::compute_restart_delay;

/// A guest that exits within this duration after it booted counts as a failed start.
pub const MIN_HEALTHY_RUN_TIME: Duration = Duration::from_secs(30);

const SIGKILL_EXIT_CODE: i32 = 137;

/// The final state of the run's pod.
pub enum RunEnd<'a> {
    Stopped(&'a RunnerPod, StopProof),
    NeverCreated,
    Missing,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// The guest exited cleanly without a stop request.
    Succeeded,
    /// The guest failed, or failed to start.
    Failed,
    /// The pod was deleted or its node was fenced. This does not count as a failed start.
    Disrupted,
    /// The run was stopped on request.
    Stopped,
}

/// Replaces the run in the status with `status.lastExit`.
pub fn end_run(builder: &mut PlanBuilder, run_end: RunEnd) {
    let stop = builder.status.run.take().and_then(|run| run.stop);
    let (outcome, cause) =
        stop.map_or_else(|| classify_unrequested_end(&run_end), |stop| classify_stop(stop, &run_end));
    let (pod, termination) = match &run_end {
        RunEnd::Stopped(pod, StopProof::Terminated(termination)) => (Some(*pod), Some(termination)),
        RunEnd::Stopped(pod, _) => (Some(*pod), None),
        RunEnd::NeverCreated | RunEnd::Missing => (None, None),
    };
    let spec = pod.and_then(|pod| pod.run_config.as_ref()).map_or(&builder.vm.spec, |run_config| &run_config.spec);
    let has_image_root_disk = spec.guest.root_disk.as_ref().is_some_and(|root_disk| root_disk.image.is_some());
    let root_disk_discarded = has_image_root_disk && builder.has_reached_running();
    if stop.is_some_and(|stop| stop.cause == StopCause::RestartOperation) {
        builder.status.restart_count += 1;
    }

    update_start_backoff(
        builder,
        outcome,
        termination.map_or(builder.observed.now, |termination| termination.finished_at),
    );
    builder.set_phase(match outcome {
        Outcome::Succeeded => Phase::Succeeded,
        Outcome::Failed | Outcome::Disrupted => Phase::Failed,
        Outcome::Stopped => Phase::Stopped,
    });

    let status = &mut builder.status;
    status.last_exit = status.pod_name.take().map(|pod_name| {
        Box::new(LastExit {
            pod_name,
            failed: status.phase == Some(Phase::Failed),
            reason: cause.reason.to_string(),
            message: truncate_message(cause.message),
            exit_code: termination.and_then(|termination| termination.parse_exit()?.get_command_exit_code()),
            log_tail: builder.observed.log_tail.clone(),
            root_disk_discarded,
        })
    });
    clear_run_fields(builder);
}

fn clear_run_fields(builder: &mut PlanBuilder) {
    let status = &mut builder.status;
    status.pod_ip = None;
    status.node = None;
    status.qos_class = None;
    status.cpus = None;
    status.memory_size = None;
    status.autoscaling = None;
    status.interfaces.clear();
    status.volume_status.clear();
    for condition_type in [
        condition::FREEZE_EXPIRED,
        condition::HIBERNATED,
        condition::LIVE_MIGRATABLE,
        condition::POD_SCHEDULED,
        condition::PAUSED,
        condition::RESIZED,
        condition::RESTART_REQUIRED,
    ] {
        builder.set_or_remove_condition(condition_type, None);
    }
}

fn update_start_backoff(builder: &mut PlanBuilder, outcome: Outcome, ended_at: Timestamp) {
    let observed = builder.observed;
    let booted_at = builder.status.get_phase_transition_time(Phase::Running);
    let was_healthy = booted_at.is_some_and(|booted_at| booted_at.0 + MIN_HEALTHY_RUN_TIME <= ended_at);
    match outcome {
        Outcome::Succeeded | Outcome::Failed if !was_healthy => {
            let failure_count =
                builder.status.start_failure.as_ref().map_or(0, |failure| failure.consecutive_fail_count) + 1;
            builder.status.start_failure = Some(StartFailure {
                consecutive_fail_count: failure_count,
                retry_after_timestamp: truncate_to_seconds(
                    observed.now + compute_restart_delay(failure_count, observed.seed),
                ),
                generation: builder.get_generation(),
            });
        }
        Outcome::Disrupted if !was_healthy => {}
        _ => builder.status.start_failure = None,
    }
}

/// Classifies a run that was stopped on request. A kill or a crash during the stop changes the cause but not the
/// outcome, so it triggers no restart.
fn classify_stop(stop: Stop, run_end: &RunEnd) -> (Outcome, Cause) {
    let (outcome, requested_cause) = describe_stop(stop.cause);
    let RunEnd::Stopped(pod, StopProof::Terminated(termination)) = run_end else { return (outcome, requested_cause) };
    let (_, exit_cause) = classify_runner_exit(termination, termination.parse_exit());
    let cause = match describe_kill(pod, termination) {
        _ if outcome == Outcome::Failed => requested_cause,
        Some(_) if stop.grace_period_seconds == Some(0) => Cause::new(
            requested_cause.reason,
            format!("{} by force, and the guest was killed", requested_cause.message),
        ),
        Some(kill_cause) => kill_cause,
        None if is_crash_reason(exit_cause.reason.as_str()) => exit_cause,
        None => requested_cause,
    };
    (outcome, cause)
}

/// Returns true if `reason`, as spelled in `status.lastExit`, means that the guest, QEMU or the runner crashed.
pub fn is_crash_reason(reason: &str) -> bool {
    let is_crash = |exit: Exit| !exit.reason.is_success() && exit.reason != ExitReason::StartFailed;
    reason == Reason::OomKilled.as_str() || reason.parse().is_ok_and(is_crash)
}

/// Returns `Some` if kubelet killed the runner at the end of the deleted pod's grace period.
fn describe_kill(pod: &RunnerPod, termination: &Termination) -> Option<Cause> {
    let was_killed = termination.exit_code == SIGKILL_EXIT_CODE
        && termination.cause.reason != Reason::OomKilled
        && termination.parse_exit().is_none();
    let message = "the guest did not shut down within its grace period and was killed, so unsaved data is lost; \
                   make it handle the stop signal or power button, or increase spec.terminationGracePeriodSeconds";
    (was_killed && pod.deletion.is_some()).then(|| Cause::new(Reason::ShutdownTimedOut, message))
}

/// Maps `cause` to an outcome and a reason. The reasons are stored in `status.lastExit`, so they must not change.
fn describe_stop(cause: StopCause) -> (Outcome, Cause) {
    let (outcome, reason, message) = match cause {
        StopCause::Halted => (Outcome::Stopped, "Halted", "the run strategy is Halted"),
        StopCause::StopOperation => (Outcome::Stopped, "StopOperation", "an operation stopped the VM"),
        StopCause::RestartOperation => (Outcome::Stopped, "RestartOperation", "an operation restarted the VM"),
        StopCause::SpecChanged => (Outcome::Stopped, "SpecChanged", "the spec changed while the pod could not start"),
        StopCause::Deleted => (Outcome::Stopped, "Deleted", "the VM was deleted"),
        StopCause::GuestNotReceived => {
            (Outcome::Failed, "GuestNotReceived", "the migration's target never received the guest")
        }
        StopCause::BootTimeout => {
            (Outcome::Failed, "BootTimeout", "the guest boot timed out; see its console output in the pod's log")
        }
    };
    (outcome, Cause::new(reason, message))
}

fn classify_unrequested_end(run_end: &RunEnd) -> (Outcome, Cause) {
    let RunEnd::Stopped(pod, proof) = run_end else {
        return (Outcome::Disrupted, Cause::new(Reason::NotFound, "the runner pod no longer exists"));
    };
    let deletion_result = (Outcome::Disrupted, Cause::new(Reason::PodDeleted, format!("pod {} was deleted", pod.name)));
    let kubelet_cause = pod.terminal_cause.clone().filter(|cause| cause.reason != Reason::default());
    match proof {
        StopProof::NodeFenced(node_name) => {
            (Outcome::Disrupted, Cause::new(Reason::NodeLost, format!("node {node_name} was fenced")))
        }
        StopProof::Terminated(termination) => {
            let exit = termination.parse_exit();
            let was_signaled = exit.as_ref().is_none_or(|exit| exit.reason == ExitReason::ShutDown);
            match (pod.deletion, kubelet_cause) {
                (Some(_), _) if was_signaled => describe_kill(pod, termination)
                    .map_or(deletion_result, |kill_cause| (Outcome::Disrupted, kill_cause)),
                (None, Some(cause)) if was_signaled => (Outcome::Failed, cause),
                _ => classify_runner_exit(termination, exit),
            }
        }
        StopProof::NeverScheduled => deletion_result,
        StopProof::TerminalPhase(_) if pod.deletion.is_some() => deletion_result,
        StopProof::TerminalPhase(_) => {
            let message = format!("pod {} terminated without a container exit code", pod.name);
            let fallback_cause = Cause::new(Reason::PodFailed, message);
            (Outcome::Failed, kubelet_cause.unwrap_or(fallback_cause))
        }
    }
}

fn classify_runner_exit(termination: &Termination, exit: Option<Exit>) -> (Outcome, Cause) {
    let Termination { exit_code, cause, .. } = termination;
    let is_clean_exit = *exit_code == 0 && exit.as_ref().is_none_or(|exit| exit.reason != ExitReason::ShutDown);
    let cause = match exit {
        // The OOM killer kills QEMU, so the runner's termination message does not identify the cause.
        _ if cause.reason == Reason::OomKilled => {
            Cause::new(Reason::OomKilled, "the runner container ran out of memory")
        }
        Some(exit) => Cause::new(exit.reason.to_string(), exit.text),
        None => {
            let message = format!("the runner exited with code {exit_code}. {}", cause.message);
            Cause::new(Reason::RunnerExited, message.trim())
        }
    };
    (if is_clean_exit { Outcome::Succeeded } else { Outcome::Failed }, cause)
}
