//! Decides whether the plan writes the VM's status, and at which position.

use bellows_shared::vm::{VirtualMachineStatus, condition};

use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::plan::Step;

/// Inserts `WriteStatus` before the steps that depend on it, if the status changed or a step requires a
/// `resourceVersion` check of the VM.
pub fn insert_status_write(builder: &mut PlanBuilder, is_resizing: bool) {
    let has_status_changed = match &builder.vm.status {
        Some(stored_status) if *stored_status == builder.status => false,
        Some(stored_status) if is_update_imminent(builder, is_resizing) => {
            strip_progress_fields(stored_status) != strip_progress_fields(&builder.status)
        }
        _ => true,
    };
    let steps = &mut builder.steps;
    if has_status_changed || steps.iter().any(Step::needs_current_vm) {
        steps.sort_by_key(|step| !step.precedes_status());
        steps.insert(steps.partition_point(Step::precedes_status), Step::WriteStatus(Box::new(builder.status.clone())));
    }
}

/// Returns true if the pod is about to be scheduled or a resize is about to complete. Either causes a status write that
/// can include the progress fields.
fn is_update_imminent(builder: &PlanBuilder, is_resizing: bool) -> bool {
    builder.find_run_pod().is_some_and(|pod| pod.node_name.is_none() && pod.unschedulable_cause.is_none())
        || (is_resizing && builder.observed.is_within_scaling_delay())
}

fn strip_progress_fields(status: &VirtualMachineStatus) -> VirtualMachineStatus {
    let mut status = VirtualMachineStatus { cpus: None, memory_size: None, desired_generation: None, ..status.clone() };
    status.autoscaling = None;
    status.conditions.retain(|entry| entry.type_ != condition::RESIZED);
    for entry in &mut status.conditions {
        entry.observed_generation = None;
    }
    if let Some(run) = &mut status.run {
        run.creation = None;
        run.max_grace_period_seconds = None;
    }
    status
}
