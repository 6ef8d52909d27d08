//! Decides, without I/O, the next steps for one VM.
//!
//! A VM has at most one *run*: a pod whose name is in `status.podName` from before the pod exists until its guest has
//! provably stopped.
//!
//! ```text
//!                     ┌───────────── run strategy or operation, after any backoff ────────────────┐
//!                     ▼                                                                           │
//!   new ─▶ pod name stored ─▶ pod observed ─▶ guest booted ⇄ resizing ─▶ proven stopped ─▶ no run ┘
//!          ╰────────── Pending ──────────╯      Running      Scaling       Succeeded, Failed or Stopped
//! ```
//!
//! [`Observed`] may be stale, so a plan that creates or deletes anything first writes the status, conditional on the
//! VM's `resourceVersion`.
//!
//! Each directory is a sub-planner. `run` uses `storage`, `network`, `scaling` and `migration`; `migration` uses
//! `network`; `status` uses `operations`, which uses `storage`. The other modules depend on no sub-planner.

mod builder;
mod disruption_budget;
mod helper_pods;
mod instancetypes;
mod migration;
mod network;
mod operations;
pub mod plan;
mod pod_garbage_collection;
mod replay;
mod run;
mod run_config;
pub mod scaling;
mod status;
mod storage;
mod strategy;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use bellows_shared::names::FINALIZER;
use bellows_shared::vm::VirtualMachine;
use kube::ResourceExt;

use self::builder::PlanBuilder;
use self::migration::RunAccess;
use self::plan::{Plan, Step};
pub use self::run::is_crash_reason;
use self::run::{RunInputs, RunOutcome};
use self::storage::PvcLocks;
pub use self::storage::{list_read_only_pvcs, list_uncached_attachments};
use crate::model::{Observed, RequeueTimer};

pub fn plan_vm(observed: &Observed) -> Plan {
    let mut timer = RequeueTimer::new(observed.now);
    let steps = operations::delete_expired_operations(observed, &mut timer);
    let Some(vm) = observed.vm.as_deref() else { return plan_cleanup(observed, steps, timer) };

    let mut builder = PlanBuilder { observed, vm, status: vm.status.clone().unwrap_or_default(), steps, timer };
    let has_finalizer = vm.finalizers().iter().any(|finalizer| finalizer == FINALIZER);
    if !has_finalizer && !builder.is_deleting() {
        builder.steps.push(Step::AddVmFinalizer);
        return Plan::new(builder.steps, &builder.timer);
    }

    let resolved_references = instancetypes::resolve_references(&mut builder);
    let resolved_vm = resolved_references.spec.map(|spec| VirtualMachine { spec, ..vm.clone() });
    let preference = resolved_references.preference;
    let mut builder = PlanBuilder { vm: resolved_vm.as_ref().unwrap_or(vm), ..builder };
    let mut pvc_locks = PvcLocks::default();

    // The prerequisites of a run.
    strategy::apply_run_strategy(&mut builder);
    let address_state = network::reconcile_overlay_address(&mut builder);
    let volume_binding = storage::reconcile_data_volumes(&mut builder, &preference);
    let dump_pod_name = operations::reconcile_operations(&mut builder, &mut pvc_locks);

    // The run. An active migration comes first, because it decides which pod is the run's.
    let mut run_outcome = match migration::advance_active_migration(&mut builder) {
        RunAccess::Skip => RunOutcome::default(),
        RunAccess::Reconcile { migration_command } => {
            let inputs = RunInputs {
                preference: &preference,
                address_blocking_reason: address_state.blocking_reason,
                binding_blocking_reason: volume_binding.blocking_reason,
                migration_command,
            };
            run::reconcile_run(&mut builder, &mut pvc_locks, &inputs)
        }
    };
    let queue_request =
        migration::reconcile_migrations(&mut builder, run_outcome.control.as_mut(), run_outcome.resize.is_in_progress);
    migration::evacuate_removed_node(&mut builder);

    // Release the pods and PVC locks that no sub-planner retained.
    builder.steps.extend(pod_garbage_collection::collect_stale_pods(
        observed,
        Some(&builder.status),
        &mut builder.timer,
    ));
    let mut retained_pod_names =
        run_outcome.attachment_pod_names.unwrap_or_else(|| storage::list_live_attachment_pods(&builder));
    retained_pod_names.extend(volume_binding.binder_pod_name.into_iter().chain(dump_pod_name));
    builder.steps.extend(helper_pods::collect_unused_pods(observed, &retained_pod_names, &mut builder.timer));
    let may_have_unobserved_pod = run::may_have_unobserved_pod(&mut builder);
    pvc_locks.reconcile_locks(&mut builder, run_outcome.volume_source, may_have_unobserved_pod);

    // Derive the PodDisruptionBudget, the readiness gate and the summary fields from the new status.
    disruption_budget::reconcile_disruption_budget(&mut builder);
    status::sync_readiness_gate(&mut builder);
    status::summarize_status(&mut builder, run_outcome.blocking_reason.as_ref());
    let is_finalized = builder.is_deleting() && (builder.status.pod_name.is_none() || builder.is_orphaning());

    status::insert_status_write(&mut builder, run_outcome.resize.is_in_progress);
    if builder.steps.is_empty() {
        builder.steps.extend(replay::mark_started_requests(observed));
    }
    if has_finalizer && is_finalized {
        builder.steps.push(Step::RemoveVmFinalizer);
    }
    Plan {
        control: run_outcome.control,
        is_resizing: run_outcome.resize.is_in_progress,
        is_at_desired_size: run_outcome.resize.is_at_desired_size,
        sizing: run_outcome.resize.sizing,
        needs_overlay_address: address_state.needs_allocation,
        queue_request,
        ..Plan::new(builder.steps, &builder.timer)
    }
}

/// Plans for a VM that does not exist: fails its operations and migrations, and releases its pods and PVC locks.
fn plan_cleanup(observed: &Observed, mut steps: Vec<Step>, mut timer: RequeueTimer) -> Plan {
    steps.extend(operations::reject_all_operations(observed));
    steps.extend(migration::reject_all_migrations(observed));
    steps.extend(pod_garbage_collection::collect_stale_pods(observed, None, &mut timer));
    steps.extend(helper_pods::collect_unused_pods(observed, &BTreeSet::new(), &mut timer));
    storage::release_all_locks(observed, &mut steps);
    Plan::new(steps, &timer)
}
