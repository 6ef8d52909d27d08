//! Advances the migration that is recorded in the VM's `status.migration`.

use std::sync::Arc;
use std::time::Duration;

use bellows_protocol::Reason as ExitReason;
use bellows_protocol::migration::{MigrationCommand, Stage, Transfer};
use bellows_shared::migration::VirtualMachineMigration as Migration;
use bellows_shared::vm::{MigrationRecord, MigrationStage, Phase};

use super::object_status::get_recorded_cause;
use super::target_pod;
use crate::model::fencing::{self, StopProof};
use crate::model::{Cause, Reason, RunnerPod, RunnerState};
use crate::reconcilers::virtual_machine::planner::builder::{PlanBuilder, truncate_message};
use crate::reconcilers::virtual_machine::planner::plan::Step;

const UNSCHEDULABLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Shorter than [`UNSCHEDULABLE_TIMEOUT`], because the guest cannot be resized during a migration.
const SCALE_UP_UNSCHEDULABLE_TIMEOUT: Duration = Duration::from_secs(15);
const TARGET_START_TIMEOUT: Duration = Duration::from_secs(900);
/// How long after the source terminated the target may still confirm that it has received the guest.
const TARGET_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(15);
const TARGET_POLL_INTERVAL: Duration = Duration::from_secs(1);
const BYTES_PER_GIB: u64 = 1 << 30;
/// The transfer rate, in bytes per second, if no bandwidth limit is configured.
const UNLIMITED_BYTES_PER_SECOND: u64 = 1 << 40;

/// Whether the run can be reconciled in this plan.
pub enum RunAccess {
    /// `migration_command` is the active migration's UID, and the command for its source.
    Reconcile { migration_command: Option<(String, MigrationCommand)> },
    /// The run is switching to the target pod, or may be about to.
    Skip,
}

impl RunAccess {
    const WITHOUT_COMMAND: Self = Self::Reconcile { migration_command: None };
}

/// The recorded migration, with the objects that it references.
struct ActiveMigration<'a> {
    record: MigrationRecord,
    migration_object: Option<&'a Arc<Migration>>,
    source: Option<&'a Arc<RunnerPod>>,
    source_stop_proof: Option<StopProof>,
    target: Option<&'a Arc<RunnerPod>>,
}

pub fn advance_active_migration(builder: &mut PlanBuilder) -> RunAccess {
    let Some(record) = builder.status.get_active_migration().cloned() else { return RunAccess::WITHOUT_COMMAND };
    let observed = builder.observed;
    if observed.get_pod_name() != Some(&record.source_pod_name) {
        return fail_migration(builder, describe_lost_source(&record, None));
    }
    let source = observed.find_pod(&record.source_pod_name);
    let migration = ActiveMigration {
        migration_object: observed.migrations.iter().find(|object| object.metadata.uid.as_ref() == Some(&record.uid)),
        source_stop_proof: source.and_then(|source| fencing::find_stop_proof(observed, source, &mut builder.timer)),
        source,
        target: observed.find_pod(&record.target_pod_name),
        record,
    };
    if migration.record.stage != MigrationStage::Scheduling {
        return monitor_transfer(builder, &migration);
    }
    match schedule_target(builder, &migration) {
        Ok(()) => RunAccess::WITHOUT_COMMAND,
        Err(cause) => fail_migration(builder, cause),
    }
}

/// Returns the VirtualMachineMigration, or the cause for aborting it.
fn ensure_migration_not_aborted<'a>(
    builder: &mut PlanBuilder,
    migration: &ActiveMigration<'a>,
) -> Result<&'a Arc<Migration>, Cause> {
    let migration_object = migration.migration_object.filter(|object| object.metadata.deletion_timestamp.is_none());
    let migration_object = migration_object
        .ok_or_else(|| Cause::new(Reason::Cancelled, format!("migration {} was deleted", migration.record.name)))?;
    if migration.source_stop_proof.is_some() {
        return Err(describe_lost_source(&migration.record, migration.source_stop_proof.as_ref()));
    }
    if builder.is_stopping() || migration.source.is_none_or(|source| source.deletion.is_some()) {
        return Err(Cause::new(Reason::Stopping, "the VM is being stopped"));
    }
    let timeout_seconds = migration_object.spec.completion_timeout.unsigned_abs();
    if builder.timer.has_elapsed(migration.record.started_at.0, Duration::from_secs(timeout_seconds.into())) {
        return Err(Cause::new(Reason::Timeout, format!("the migration did not complete in {timeout_seconds} s")));
    }
    Ok(migration_object)
}

/// Creates the target pod, and advances the stage to `Transferring` once that pod is running.
fn schedule_target(builder: &mut PlanBuilder, migration: &ActiveMigration) -> Result<(), Cause> {
    let migration_object = ensure_migration_not_aborted(builder, migration)?;
    let record = &migration.record;
    let Some(target) = migration.target else {
        let failure = builder.observed.worker_state.failed_creation.as_ref();
        return match (failure.filter(|failure| failure.pod_name == record.target_pod_name), migration.source) {
            (Some(failure), _) => Err(Cause::new(Reason::FailedCreate, &failure.error)),
            (None, Some(source)) => target_pod::create_target_pod(builder, migration_object, record, source),
            (None, None) => Ok(()),
        };
    };
    if target.deletion.is_some() || fencing::has_stop_proof(builder.observed, target) {
        return Err(describe_failed_target(target));
    }
    let start_timeout = match target.unschedulable_cause {
        Some(_) if target_pod::is_scale_up(record) => SCALE_UP_UNSCHEDULABLE_TIMEOUT,
        Some(_) => UNSCHEDULABLE_TIMEOUT,
        None => TARGET_START_TIMEOUT,
    };
    if builder.timer.has_elapsed(target.created_at, start_timeout) {
        let message = format!("target pod {} did not start within {} s", target.name, start_timeout.as_secs());
        return Err(target.get_blocking_reason().cloned().unwrap_or(Cause::new(Reason::Timeout, message)));
    }
    if target.get_running_ip().is_some()
        && target.get_blocking_reason().is_none()
        && let Some(record) = &mut builder.status.migration
    {
        record.stage = MigrationStage::Transferring;
    }
    if let Some(source) = migration.source.filter(|pod| pod.migration_owner_uid.is_none() && pod.owner_uid.is_some()) {
        builder
            .steps
            .push(Step::AddMigrationOwner(source.clone(), target_pod::build_owner_reference(migration_object)));
    }
    Ok(())
}

/// Completes or fails a migration in the stage `Transferring`, or chooses the command for its source.
fn monitor_transfer(builder: &mut PlanBuilder, migration: &ActiveMigration) -> RunAccess {
    let observed = builder.observed;
    let ActiveMigration { record, target, source_stop_proof, .. } = migration;
    let outgoing_migration = observed.connection.get_report().and_then(|report| report.state.migration.as_ref());
    let stage = outgoing_migration
        .filter(|outgoing_migration| outgoing_migration.id == record.uid)
        .map(|outgoing_migration| &outgoing_migration.stage);
    let target_stop_proof = target.and_then(|target| fencing::find_stop_proof(observed, target, &mut builder.timer));
    let target_never_ran = get_exit_reason(&target_stop_proof) == Some(ExitReason::MigrationNotReceived);
    // After a post-copy switchover, the target runs while it still needs the source. It exits if the source
    // disconnects.
    let target_may_have_guest =
        (!record.post_copy || source_stop_proof.is_some()) && observed.find_unconfirmed_target().is_some();
    // If the target does not respond, trust its startup probe only when the source pod has terminated.
    let target_has_guest = target_may_have_guest && observed.target_has_guest.unwrap_or(source_stop_proof.is_some());
    if target_has_guest
        || stage == Some(&Stage::Completed)
        || get_exit_reason(source_stop_proof) == Some(ExitReason::Migrated)
    {
        return switch_to_target(builder, migration, None);
    }
    if target_may_have_guest {
        builder.timer.requeue_at(observed.now + TARGET_POLL_INTERVAL);
    }

    let is_target_lost = target_stop_proof.is_some() || target.is_none_or(|target| target.deletion.is_some());
    let target_failure = is_target_lost.then(|| match target {
        Some(target) => describe_failed_target(target),
        None => Cause::new(Reason::TargetFailed, format!("target pod {} does not exist", record.target_pod_name)),
    });
    let abort_check_result = get_recorded_cause(record)
        .or(target_failure)
        .map_or_else(|| ensure_migration_not_aborted(builder, migration), Err);
    match (stage, source_stop_proof) {
        (Some(Stage::Failed { reason, message }), _) => {
            return fail_migration(builder, abort_check_result.err().unwrap_or(Cause::new(reason, message)));
        }
        (_, Some(StopProof::Terminated(termination)))
            if !is_target_lost
                && !builder.is_stopping()
                && !builder.timer.has_elapsed(termination.finished_at, TARGET_CONFIRMATION_TIMEOUT) =>
        {
            return RunAccess::Skip;
        }
        (_, Some(proof)) => return fail_migration(builder, describe_lost_source(record, Some(proof))),
        (Some(Stage::Switching), _) if target_stop_proof.is_some() && !target_never_ran => {
            let message = format!(
                "target pod {} terminated when it may already have run the guest, so the source cannot resume",
                record.target_pod_name
            );
            return switch_to_target(builder, migration, Some(Cause::new(Reason::TargetLost, message)));
        }
        _ => {}
    }
    let command = match abort_check_result {
        Ok(migration_object) => {
            target.and_then(|target| build_transfer(builder, migration_object, target)).map(MigrationCommand::Start)
        }
        Err(cause) => {
            set_migration_stage(builder, MigrationStage::Transferring, Some(cause));
            Some(if target_never_ran { MigrationCommand::TargetNeverRan } else { MigrationCommand::Cancel })
        }
    };
    RunAccess::Reconcile { migration_command: command.map(|command| (record.uid.clone(), command)) }
}

fn build_transfer(builder: &PlanBuilder, migration_object: &Migration, target: &RunnerPod) -> Option<Transfer> {
    let spec = &migration_object.spec;
    let migration_config = builder.observed.config.migrations;
    let run_config = target.run_config.as_ref()?;
    let bandwidth_limits = [spec.max_bandwidth.to_units(), migration_config.bandwidth.map(|limit| limit.0)];
    let empty_disk_sizes = run_config.spec.disks.iter().filter_map(|disk| disk.empty_disk.as_ref()?.size.to_units());
    let size_gib = empty_disk_sizes.fold(target.size.memory_limit.0, u64::saturating_add).div_ceil(BYTES_PER_GIB);
    let size_timeout_seconds =
        size_gib.saturating_mul(migration_config.completion_timeout_per_gib.unsigned_abs().into());
    Some(Transfer {
        target: run_config.get_control_address(target.ip?),
        max_bytes_per_second: bandwidth_limits
            .into_iter()
            .flatten()
            .filter(|&bytes_per_second| bytes_per_second > 0)
            .min()
            .unwrap_or(UNLIMITED_BYTES_PER_SECOND),
        auto_converge: spec.auto_converge,
        post_copy: builder.status.migration.as_ref()?.post_copy,
        is_incremental: spec.incremental,
        completion_timeout_seconds: size_timeout_seconds.min(spec.completion_timeout.unsigned_abs().into()),
        progress_timeout_seconds: migration_config.progress_timeout.unsigned_abs().into(),
    })
}

/// Sets `status.podName` to the target pod. The source pod becomes stale.
fn switch_to_target(builder: &mut PlanBuilder, migration: &ActiveMigration, failure: Option<Cause>) -> RunAccess {
    set_migration_stage(
        builder,
        if failure.is_some() { MigrationStage::Failed } else { MigrationStage::Succeeded },
        failure,
    );
    let status = &mut builder.status;
    status.pod_name = Some(migration.record.target_pod_name.clone());
    status.pod_ip = migration.target.and_then(|target| Some(target.ip?.to_string()));
    status.node = migration.target.and_then(|target| target.node_name.clone());
    // The target pod mounts every PVC itself, so it needs no attachment pods.
    for volume in &mut status.volume_status {
        volume.attach_pod_name = None;
    }
    builder.set_phase(Phase::Running);
    RunAccess::Skip
}

fn fail_migration(builder: &mut PlanBuilder, cause: Cause) -> RunAccess {
    set_migration_stage(builder, MigrationStage::Failed, Some(cause));
    RunAccess::WITHOUT_COMMAND
}

fn set_migration_stage(builder: &mut PlanBuilder, stage: MigrationStage, cause: Option<Cause>) {
    if let Some(record) = &mut builder.status.migration {
        record.stage = stage;
        record.reason = cause.as_ref().map(|cause| cause.reason.to_string());
        record.message = cause.map(|cause| truncate_message(cause.message));
    }
}

fn get_exit_reason(proof: &Option<StopProof>) -> Option<ExitReason> {
    let Some(StopProof::Terminated(termination)) = proof else { return None };
    Some(termination.parse_exit()?.reason)
}

fn describe_lost_source(record: &MigrationRecord, proof: Option<&StopProof>) -> Cause {
    let detail = if let Some(StopProof::Terminated(termination)) = proof { &termination.cause.message } else { "" };
    let message = format!("source pod {} terminated before the switchover. {detail}", record.source_pod_name);
    Cause::new(Reason::SourceLost, message.trim())
}

fn describe_failed_target(target: &RunnerPod) -> Cause {
    let cause = match &target.runner_state {
        RunnerState::Terminated(termination) => Some(&termination.cause),
        _ => target.terminal_cause.as_ref(),
    };
    let detail = cause.map_or("", |cause| &cause.message);
    let pod_state = if target.deletion.is_some() { "was deleted" } else { "terminated" };
    Cause::new(Reason::TargetFailed, format!("target pod {} {pod_state}. {detail}", target.name).trim())
}
