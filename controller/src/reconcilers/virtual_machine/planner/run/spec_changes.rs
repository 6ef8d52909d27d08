//! Reports which spec changes are in effect in a running guest: the `RestartRequired` condition and
//! `status.observedGeneration`.

use bellows_protocol::control::State;
use bellows_shared::changes::{self, LiveField};
use bellows_shared::instancetype::PreferenceSpec;
use bellows_shared::run_config::RunConfig;
use bellows_shared::size::Size;
use bellows_shared::vm::{GuestSize, RevisionWithTime, condition};

use super::devices::list_desired_devices;
use crate::model::devices::are_devices_ready;
use crate::model::{Cause, Reason, RunnerPod};
use crate::reconcilers::virtual_machine::planner::builder::PlanBuilder;
use crate::reconcilers::virtual_machine::planner::instancetypes::PreferenceResult;

/// Updates the `RestartRequired` condition and `status.run.staged`.
pub fn update_restart_required_condition(
    builder: &mut PlanBuilder,
    preference: &PreferenceResult,
    pod: &RunnerPod,
    run_config: &RunConfig,
) {
    let deferred_paths = match preference {
        Ok(preference) => {
            let size = builder.vm.spec.guest.resolve_size().unwrap_or(run_config.size);
            let desired_size = GuestSize { cpus: size.cpus.used, memory: size.memory.used };
            let is_rollout_staged = builder.is_rollout_staged();
            let run = builder.status.run.get_or_insert_default();
            run.staged = is_rollout_staged.then(|| run.staged.unwrap_or(desired_size));
            list_deferred_paths(builder, preference, pod, run_config, desired_size)
        }
        Err(_) => Vec::new(),
    };
    let message = format!("these changes apply at the next start: {}", deferred_paths.join(", "));
    let cause = (!deferred_paths.is_empty()).then(|| Cause::new(Reason::SpecChanged, message));
    builder.set_or_remove_condition(condition::RESTART_REQUIRED, cause);
}

/// Returns the paths of the changed fields that take effect at the next start.
fn list_deferred_paths(
    builder: &PlanBuilder,
    preference: &PreferenceSpec,
    pod: &RunnerPod,
    run_config: &RunConfig,
    desired_size: GuestSize,
) -> Vec<String> {
    let spec = &builder.vm.spec;
    let Size { cpus, memory } = run_config.size;
    let is_within_bounds = desired_size.cpus <= cpus.max && (memory.min..=memory.max).contains(&desired_size.memory);
    let mut path_changes = vec![
        (LiveField::Instancetype.to_path(), spec.instancetype.is_some() && !is_within_bounds),
        ("spec.preference", *preference != run_config.preference),
    ];
    if let Some(staged_size) = builder.status.run.as_ref().and_then(|run| run.staged) {
        path_changes.extend([
            (LiveField::Cpus.to_path(), staged_size.cpus != desired_size.cpus),
            (LiveField::Memory.to_path(), staged_size.memory != desired_size.memory),
        ]);
        if let Some(report) = builder.observed.connection.get_report().filter(|report| report.is_booted) {
            let desired_devices = list_desired_devices(builder.vm, pod);
            path_changes.push((
                LiveField::Disks.to_path(),
                !are_devices_ready(&report.state.volumes, &desired_devices.volumes),
            ));
            path_changes.push((
                LiveField::Networks.to_path(),
                !are_devices_ready(&report.state.networks, &desired_devices.networks),
            ));
        }
    }
    let mut deferred_paths = changes::list_restart_required_paths(&run_config.spec, spec);
    deferred_paths
        .extend(path_changes.into_iter().filter(|(_, has_changed)| *has_changed).map(|(path, _)| path.into()));
    deferred_paths
}

/// For a guest that has its desired size and pause state: advances `status.observedGeneration` and
/// `status.currentRevision` if the rest of the spec is in effect too.
pub fn update_observed_generation(
    builder: &mut PlanBuilder,
    preference: &PreferenceResult,
    pod: &RunnerPod,
    state: &State,
) {
    let desired_devices = list_desired_devices(builder.vm, pod);
    let has_desired_devices = are_devices_ready(&state.volumes, &desired_devices.volumes)
        && are_devices_ready(&state.networks, &desired_devices.networks);
    if !has_desired_devices || preference.is_err() || builder.status.is_condition_true(condition::RESTART_REQUIRED) {
        return;
    }
    builder.status.observed_generation = Some(builder.get_generation());
    if let Some(target_revision) = &builder.vm.spec.target_revision
        && builder
            .status
            .current_revision
            .as_ref()
            .is_none_or(|current_revision| current_revision.revision != target_revision.revision)
    {
        let updated_at = builder.get_current_time();
        builder.status.current_revision = Some(RevisionWithTime { revision: target_revision.revision, updated_at });
    }
}
