//! The VirtualMachineMigrations of a VM. They run one at a time, oldest first.

use std::sync::Arc;
use std::time::Duration;

use bellows_shared::migration::{VirtualMachineMigration as Migration, phase};
use bellows_shared::names::{DRAIN_ANNOTATION, EVACUATION_LABEL};
use bellows_shared::operation::{Action, OperationPhase};
use bellows_shared::vm::{MigrationRecord, MigrationStage, Phase, condition};
use jiff::Timestamp;
use kube::ResourceExt;

use super::object_status::{build_status, build_status_from_record, describe_scheduling, write_status_if_changed};
use crate::model::{Cause, ConnectionState, Observed, Reason, RunnerControl};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::plan::Step;
use crate::reconcilers::virtual_machine::planner::{replay, strategy};
use crate::services::migration_scheduler::QueueRequest;

/// A retried eviction creates a new evacuation only after the failed one is deleted.
const FAILED_EVACUATION_TTL: Duration = Duration::from_secs(15);
const SUCCEEDED_EVACUATION_TTL: Duration = Duration::from_secs(3600);
/// The maximum delay between the webhook and the controller's cache observing that a node is cordoned.
const MAX_CORDON_CACHE_LAG: Duration = Duration::from_secs(2);
/// How long a migration waits for a resize in progress.
const RESIZE_WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a migration counts against the cluster's limits while its source is unreachable.
const UNREACHABLE_SLOT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a migration counts against the cluster's limits in total.
const SLOT_TIMEOUT: Duration = Duration::from_secs(3600);

/// The state of the VM's next migration.
enum AdmissionResult {
    /// The migration's drain annotation names a node that the cache does not yet show as cordoned.
    AwaitingCordon,
    Rejected(Cause),
    /// An earlier migration, or an operation in the guest, must complete first.
    Blocked(Cause),
    /// The migration can start once the migration scheduler admits it.
    Eligible,
}

/// Returns the steps that fail the unfinished migrations of a VM that does not exist.
pub fn reject_all_migrations(observed: &Observed) -> impl Iterator<Item = Step> {
    observed.migrations.iter().filter(|migration| !migration.is_finished()).filter_map(|migration| {
        let message = format!("VirtualMachine {} does not exist", observed.vm_name);
        write_status_if_changed(
            migration,
            build_status(observed, migration, phase::FAILED, Cause::new(Reason::NotFound, message)),
        )
    })
}

/// Updates each migration's status and starts the next migration, which clears the size and device changes in
/// `control`. Returns the VM's request to the migration scheduler.
pub fn reconcile_migrations(
    builder: &mut PlanBuilder,
    mut control: Option<&mut RunnerControl>,
    is_resizing: bool,
) -> Option<QueueRequest> {
    let observed = builder.observed;
    // Use the stored record, so that a migration's status is never newer than its VM's `status.migration`.
    let stored_record = builder.vm.status.as_ref().and_then(|status| status.migration.as_deref());
    let find_record =
        |migration: &Migration| stored_record.filter(|record| Some(&record.uid) == migration.metadata.uid.as_ref());
    let mut has_earlier_migration = stored_record.is_some_and(MigrationRecord::is_in_progress)
        || observed.migrations.iter().any(|migration| !migration.is_finished() && find_record(migration).is_some());
    let is_hotplugging = control.as_ref().is_some_and(|control| control.desired_state.devices.is_some());
    let mut pending_request = None;
    for migration in &observed.migrations {
        if migration.is_finished() {
            delete_expired_evacuation(builder, migration);
            continue;
        }
        if let Some(record) = find_record(migration) {
            builder
                .steps
                .extend(write_status_if_changed(migration, build_status_from_record(observed, migration, record)));
            continue;
        }
        let admission_result = if std::mem::replace(&mut has_earlier_migration, true) {
            AdmissionResult::Blocked(Cause::new(Reason::Queued, "the VM has an earlier migration"))
        } else {
            check_admission(builder, migration, is_hotplugging, is_resizing)
        };
        let (phase, cause) = match admission_result {
            AdmissionResult::AwaitingCordon => continue,
            AdmissionResult::Rejected(cause) => (phase::FAILED, cause),
            AdmissionResult::Blocked(cause) => (phase::PENDING, cause),
            AdmissionResult::Eligible => {
                pending_request = builder.status.node.clone().map(|source_node| QueueRequest {
                    source_node,
                    requested_at: get_creation_time(migration),
                    is_in_progress: false,
                });
                if observed.is_migration_admitted {
                    start_migration(builder, migration);
                    if let Some(control) = &mut control {
                        control.desired_state.clear_changes();
                    }
                    continue;
                }
                (phase::PENDING, Cause::new(Reason::Queued, "waiting for a slot within the cluster's migration limits"))
            }
        };
        builder.steps.extend(write_status_if_changed(migration, build_status(observed, migration, phase, cause)));
    }

    // Keep the queue slot until the final stage is persisted; otherwise the stored migrations could exceed the limit.
    let active_request = QueueRequest::from_active_migration(&builder.status)
        .or_else(|| QueueRequest::from_active_migration(builder.vm.status.as_ref()?));
    match active_request {
        Some(request) => (!has_slot_expired(builder, &request)).then_some(request),
        None => pending_request,
    }
}

fn get_creation_time(migration: &Migration) -> Timestamp {
    migration.creation_timestamp().map(|time| time.0).unwrap_or_default()
}

/// Returns true if `request` no longer counts against the limits, so that a stalled migration cannot block other VMs.
fn has_slot_expired(builder: &mut PlanBuilder, request: &QueueRequest) -> bool {
    let timer = &mut builder.timer;
    let connection = &builder.observed.connection;
    matches!(*connection, ConnectionState::Down { disconnected_at, .. }
        if timer.has_elapsed(disconnected_at, UNREACHABLE_SLOT_TIMEOUT))
        || timer.has_elapsed(request.requested_at, SLOT_TIMEOUT)
}

fn check_admission(
    builder: &mut PlanBuilder,
    migration: &Migration,
    is_hotplugging: bool,
    is_resizing: bool,
) -> AdmissionResult {
    let created_at = get_creation_time(migration);
    if let Some(cause) = replay::detect_replay(&migration.metadata) {
        return AdmissionResult::Rejected(cause);
    }
    if let Some(node_name) = migration.annotations().get(DRAIN_ANNOTATION)
        && !builder.observed.drains.contains_key(node_name)
    {
        if !builder.timer.has_elapsed(created_at, MAX_CORDON_CACHE_LAG) {
            return AdmissionResult::AwaitingCordon;
        }
        return AdmissionResult::Rejected(Cause::new(
            Reason::Uncordoned,
            format!("node {node_name} is no longer cordoned"),
        ));
    }
    if builder.is_stopping() || (builder.status.pod_name.is_none() && !strategy::should_start(builder)) {
        return AdmissionResult::Rejected(Cause::new(Reason::NotRunning, "the VM is not running"));
    }
    if let Some(migratable_condition) = builder.status.find_condition(condition::LIVE_MIGRATABLE)
        && migratable_condition.status == "False"
    {
        return AdmissionResult::Rejected(Cause::new(&migratable_condition.reason, &migratable_condition.message));
    }
    let Some(message) = find_migration_blocker(builder, is_hotplugging, is_resizing) else {
        return AdmissionResult::Eligible;
    };
    let completion_timeout = Duration::from_secs(migration.spec.completion_timeout.unsigned_abs().into());
    if builder.timer.has_elapsed(created_at, completion_timeout) {
        AdmissionResult::Rejected(Cause::new(Reason::Timeout, message))
    } else {
        AdmissionResult::Blocked(Cause::new(Reason::Waiting, message))
    }
}

fn start_migration(builder: &mut PlanBuilder, migration: &Arc<Migration>) {
    // This conditional write proves that the migration is unfinished, even if the cache is stale.
    let status = build_status(builder.observed, migration, phase::PENDING, describe_scheduling());
    builder.steps.push(Step::WriteMigration(migration.clone(), Box::new(status)));
    builder.status.migration = Some(Box::new(MigrationRecord {
        name: migration.name_any(),
        uid: migration.uid().unwrap_or_default(),
        source_pod_name: builder.status.pod_name.clone().unwrap_or_default(),
        target_pod_name: builder.generate_pod_name(),
        started_at: builder.get_current_time(),
        post_copy: migration.spec.allow_post_copy,
        stage: MigrationStage::Scheduling,
        reason: None,
        message: None,
    }));
    builder.set_phase(Phase::PreMigrating);
}

/// Returns a description of the guest state or operation that blocks a migration, if any.
fn find_migration_blocker(builder: &mut PlanBuilder, is_hotplugging: bool, is_resizing: bool) -> Option<&'static str> {
    let observed = builder.observed;
    let is_running = builder.has_reached_running() && builder.status.pod_name.as_deref() == observed.get_pod_name();
    let report = match observed.connection.get_report() {
        Some(report) if report.is_booted && is_running => report,
        None if is_running => return Some("the runner is unreachable"),
        _ => return Some("the guest has not booted"),
    };
    let state = &report.state;
    let resize_started_at = observed.worker_state.resizing_since.unwrap_or(observed.now);
    if !state.is_awake() {
        Some("the guest is waking from hibernation")
    } else if is_hotplugging || state.is_hotplug_in_progress() {
        Some("a device hotplug is in progress")
    } else if is_resizing && !builder.timer.has_elapsed(resize_started_at, RESIZE_WAIT_TIMEOUT) {
        Some("the guest is being resized")
    } else if state.is_frozen {
        Some("the guest's file systems are frozen")
    } else {
        let is_dumping = observed.operations.iter().any(|operation| {
            operation.spec.action == Action::MemoryDump && operation.get_phase() == OperationPhase::Running
        });
        is_dumping.then_some("the guest's memory is being dumped")
    }
}

fn delete_expired_evacuation(builder: &mut PlanBuilder, migration: &Arc<Migration>) {
    let last_transition = migration.status.as_ref().and_then(|status| status.phase_transition_timestamps.last());
    let finished_at = last_transition.map(|transition| transition.phase_transition_timestamp.0);
    let ttl =
        if migration.get_phase() == Some(phase::FAILED) { FAILED_EVACUATION_TTL } else { SUCCEEDED_EVACUATION_TTL };
    if migration.labels().contains_key(EVACUATION_LABEL)
        && migration.metadata.deletion_timestamp.is_none()
        && finished_at.is_some_and(|finished_at| builder.timer.has_elapsed(finished_at, ttl))
    {
        builder.steps.push(Step::DeleteMigration(migration.clone()));
    }
}
