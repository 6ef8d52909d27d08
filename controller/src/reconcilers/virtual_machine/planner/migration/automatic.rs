//! The migrations that the controller itself requests.

use std::time::Duration;

use bellows_shared::migration::VirtualMachineMigration as Migration;
use bellows_shared::vm::{EvictionStrategy, condition};
use kube::ResourceExt;

use crate::model::Drain;
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::plan::Step;

/// The minimum time between two attempts to migrate a guest to a node with sufficient resources.
const SCALE_UP_RETRY_DELAY: Duration = Duration::from_secs(120);

/// Migrates a guest away from a node that a node autoscaler is removing. A failed evacuation is created again once it
/// has expired.
pub fn evacuate_removed_node(builder: &mut PlanBuilder) {
    let (Some(pod_name), Some(node_name)) = (&builder.status.pod_name, &builder.status.node) else { return };
    if builder.observed.drains.get(node_name) == Some(&Drain::Removal) {
        let evacuation = Migration::build_evacuation(builder.vm, pod_name, Some(node_name));
        request_migration(builder, evacuation);
    }
}

/// Migrates the guest in `pod_name`, because its node has insufficient resources.
pub fn request_scale_up_migration(builder: &mut PlanBuilder, pod_name: &str) {
    let migration = Migration::build_scale_up(builder.vm, pod_name);
    let last_record = builder.status.migration.as_ref().filter(|record| record.name == migration.name_any());
    let last_attempt_time = last_record.map(|record| record.started_at.0);
    if last_attempt_time.is_none_or(|start_time| builder.timer.has_elapsed(start_time, SCALE_UP_RETRY_DELAY)) {
        request_migration(builder, migration);
    }
}

fn request_migration(builder: &mut PlanBuilder, migration: Migration) {
    let (observed, migration_name) = (builder.observed, migration.name_any());
    let should_migrate = observed.config.get_eviction_strategy(&builder.vm.spec) != EvictionStrategy::None
        && builder.status.is_condition_true(condition::LIVE_MIGRATABLE)
        && !builder.is_stopping()
        && observed.migrations.iter().all(|other| other.is_finished() && other.name_any() != migration_name)
        && builder.may_create_object(&migration_name);
    if should_migrate {
        builder.steps.push(Step::CreateMigration(Box::new(migration)));
    }
}
