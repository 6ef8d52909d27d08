//! The current run's guest: copies the runner's report into the status, and builds the runner's desired state.

use std::sync::Arc;
use std::time::Duration;

use bellows_protocol::control::{RootImage, State};
use bellows_shared::names::FORCE_SHRINK_ANNOTATION;
use bellows_shared::vm::{MigrationStage, Phase, RootImageStatus, StopCause, condition};

use super::devices::{self, DevicePlan, NetworksAnnotation};
use super::inputs_and_outcome::{RunInputs, RunOutcome};
use super::{autoscaling, hibernation, resize, spec_changes};
use crate::model::{Cause, ConnectionState, Reason, RunnerControl, RunnerPod, RunnerReport, RunnerState};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::storage::PvcLocks;
use crate::reconcilers::virtual_machine::planner::{migration, strategy};

/// How long a runner may be unreachable before the status reports it.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(15);
const BOOT_TIMEOUT: Duration = Duration::from_secs(600);

/// `pod_blocking_reason` takes precedence over the blocking reasons that this function finds.
pub fn reconcile_guest(
    builder: &mut PlanBuilder,
    locks: &mut PvcLocks,
    inputs: &RunInputs,
    pod: &Arc<RunnerPod>,
    pod_blocking_reason: Option<Cause>,
) -> (RunOutcome, NetworksAnnotation) {
    let Some(run_config) = pod.get_supported_run_config() else {
        let cause = describe_unsupported_runner(pod);
        builder.set_or_remove_condition(condition::RESTART_REQUIRED, Some(cause.clone()));
        return (RunOutcome::from_blocking_reason(pod_blocking_reason.or(Some(cause))), NetworksAnnotation::Unchanged);
    };
    spec_changes::update_restart_required_condition(builder, inputs.preference, pod, run_config);

    let connection = &builder.observed.connection;
    let is_stopping = pod.deletion.is_some() || builder.is_stopping();
    let has_reached_running = builder.has_reached_running();
    let report = connection.get_report().filter(|report| report.has_started() || has_reached_running);
    let is_migrating = builder.status.get_active_migration().is_some();
    let may_hotplug = !is_stopping && !is_migrating && !builder.is_rollout_staged();
    let DevicePlan { mut desired_state, attachment_pod_names, volume_source, networks_annotation } =
        devices::reconcile_devices(builder, locks, pod, run_config, report.map(|report| &report.state), may_hotplug);
    let mut outcome = RunOutcome {
        blocking_reason: pod_blocking_reason.or(inputs.preference.as_ref().err().cloned()),
        attachment_pod_names: Some(attachment_pod_names),
        volume_source,
        ..RunOutcome::default()
    };

    let (RunnerState::Running { started_at, .. }, Some(ip)) = (&pod.runner_state, pod.ip) else {
        return (outcome, networks_annotation);
    };
    let should_pause =
        if is_migrating { builder.status.is_condition_true(condition::PAUSED) } else { builder.vm.spec.is_paused() };
    let needs_entrypoint = !has_reached_running && run_config.spec.guest.command.is_empty();
    desired_state.is_paused = should_pause && !is_stopping;
    desired_state.migration = inputs.migration_command.clone();
    desired_state.is_shrink_forced = builder.is_change_forced(FORCE_SHRINK_ANNOTATION, "memory");
    desired_state.root_image_id = pod.root_image_id.clone().filter(|_| needs_entrypoint);
    match (connection, report) {
        (ConnectionState::Connecting, _) => {}
        (ConnectionState::Down { disconnected_at, error }, _) => {
            if !is_stopping && builder.timer.has_elapsed(*disconnected_at, UNREACHABLE_TIMEOUT) {
                let message = format!("cannot reach the runner of pod {}: {error}", pod.name);
                outcome.blocking_reason.get_or_insert(Cause::new(Reason::RunnerUnreachable, message));
            }
        }
        // A switchover that the target did not confirm can leave it waiting for a source that has exited.
        (ConnectionState::Up(report), _) if report.state.is_awaiting_migration => {
            if !is_stopping {
                strategy::request_stop(builder, StopCause::GuestNotReceived, None);
            }
        }
        (ConnectionState::Up(_), Some(report)) => {
            builder.status.pod_ip = Some(ip.to_string());
            if report.state.is_reboot_looping {
                let message =
                    "the guest resets repeatedly shortly after it boots; see its console output in the pod's log";
                outcome.blocking_reason.get_or_insert(Cause::new(Reason::RebootLoop, message));
            }
            copy_runner_state(builder, &report.state);
            desired_state.hibernation = hibernation::reconcile_hibernation(builder, pod, run_config, report);
            migration::update_live_migratable_condition(builder, run_config, report);
            match builder.status.get_active_migration().map(|record| record.stage) {
                Some(MigrationStage::Transferring) => builder.set_phase(Phase::Migrating),
                Some(_) => {
                    builder.set_phase(Phase::PreMigrating);
                    desired_state.autoscaling = autoscaling::build_suspend_command(report);
                }
                None => {
                    builder.set_or_remove_condition(condition::PAUSED, describe_pause(report));
                    if !is_stopping {
                        let preference = inputs.preference;
                        let is_at_desired_size = if report.state.is_awake() {
                            outcome.resize = resize::reconcile_size(
                                builder,
                                preference,
                                pod,
                                run_config,
                                report,
                                &mut desired_state,
                            );
                            outcome.resize.is_at_desired_size
                        } else {
                            hibernation::reconcile_saved_size(builder, pod, run_config, report)
                        };
                        if is_at_desired_size && report.is_paused == desired_state.is_paused {
                            spec_changes::update_observed_generation(builder, preference, pod, &report.state);
                        }
                    }
                }
            }
        }
        (ConnectionState::Up(_), None) => {
            if !is_stopping && outcome.blocking_reason.is_none() && builder.timer.has_elapsed(*started_at, BOOT_TIMEOUT)
            {
                strategy::request_stop(builder, StopCause::BootTimeout, None);
            }
        }
    }
    outcome.control =
        Some(RunnerControl { pod_name: pod.name.clone(), ip, run_config: run_config.clone(), desired_state });
    (outcome, networks_annotation)
}

fn describe_unsupported_runner(pod: &RunnerPod) -> Cause {
    let error = pod.environment_error.as_deref().unwrap_or("this controller does not support its control protocol");
    let message = format!("cannot control the runner of pod {}: {error}; restart the VM", pod.name);
    Cause::new(Reason::RunnerUnsupported, message)
}

fn copy_runner_state(builder: &mut PlanBuilder, state: &State) {
    let message = "the last freeze expired before a thaw request, so a backup taken during it may be inconsistent";
    let freeze_expiry_cause = state.is_freeze_expired.then(|| Cause::new(Reason::FreezeExpired, message));
    builder.set_or_remove_condition(condition::FREEZE_EXPIRED, freeze_expiry_cause);
    if let Some(RootImage { id, entrypoint, cmd }) = state.root_image.as_deref().cloned() {
        builder.status.root_image = Some(Box::new(RootImageStatus { id, entrypoint, cmd }));
    }
}

fn describe_pause(report: &RunnerReport) -> Option<Cause> {
    report.describe_disk_error().or(report.is_paused.then(|| Cause::new(Reason::Paused, "the vCPUs are paused")))
}
