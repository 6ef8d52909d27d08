//! The rules and warnings that compare a spec with its previous version.

use std::collections::HashMap;

use super::error::ValidationError;
use super::field::Field;
use crate::resolve::changes::{list_live_changes, list_restart_required_paths};
use crate::v1::config::{RolloutStrategy, VirtualMachineConfigSpec};
use crate::v1::vm::VirtualMachineSpec;

/// The schema's default, which therefore does not indicate that the user expects the port to be open.
const DEFAULT_QMP_MANUAL_PORT: i32 = 20184;

/// Returns the errors of `new_object` that `old_object`, the object before an update, did not have.
pub fn find_new_errors<T>(
    new_object: T,
    old_object: Option<T>,
    rules: impl Fn(T) -> Vec<ValidationError>,
) -> Vec<ValidationError> {
    let mut errors = rules(new_object);
    if let Some(old_object) = old_object.filter(|_| !errors.is_empty()) {
        remove_existing_errors(&mut errors, rules(old_object));
    }
    errors
}

/// Removes the errors that are also in `old_errors`. Errors are compared without list indexes, so reordering does not
/// make an existing error new.
pub(super) fn remove_existing_errors(errors: &mut Vec<ValidationError>, old_errors: Vec<ValidationError>) {
    let build_error_key =
        |error: &ValidationError| (error.path.replace(|c: char| c.is_ascii_digit(), ""), error.detail.clone());
    let mut existing_counts = HashMap::new();
    for error in &old_errors {
        *existing_counts.entry(build_error_key(error)).or_insert(0) += 1;
    }
    errors.retain(|error| {
        let remaining_count = existing_counts.entry(build_error_key(error)).or_insert(0);
        *remaining_count -= 1;
        *remaining_count < 0
    });
}

pub(super) fn check_immutable_fields(
    old_spec: &VirtualMachineSpec,
    new_spec: &VirtualMachineSpec,
) -> Vec<ValidationError> {
    fn check_immutable_field<T: Default + PartialEq + serde::Serialize>(
        field: Field,
        old_value: Option<T>,
        new_value: Option<T>,
    ) {
        let new_value = new_value.unwrap_or_default();
        if let Some(old_value) = old_value.filter(|old_value| *old_value != new_value) {
            field.report_invalid_value(
                serde_json::json!(new_value),
                format_args!("cannot change from {}", serde_json::json!(old_value)),
            );
        }
    }
    Field::collect_errors(|root| {
        check_immutable_field(
            root.get_child("spec.cpuScalingMode"),
            old_spec.cpu_scaling_mode,
            new_spec.cpu_scaling_mode,
        );
        check_immutable_field(
            root.get_child("spec.targetArchitecture"),
            old_spec.target_architecture,
            new_spec.target_architecture,
        );
    })
}

/// Returns the admission warnings for `new_spec`. `old_spec` is the spec before an update.
pub fn list_warnings(
    new_spec: &VirtualMachineSpec,
    old_spec: Option<&VirtualMachineSpec>,
    is_running: bool,
    config: &VirtualMachineConfigSpec,
) -> Vec<String> {
    let running_spec = old_spec.filter(|_| is_running);
    let mut deferred_changes =
        running_spec.map(|old_spec| list_restart_required_paths(old_spec, new_spec)).unwrap_or_default();
    if let (Some(old_spec), RolloutStrategy::Stage) = (running_spec, config.rollout_strategy) {
        deferred_changes
            .extend(list_live_changes(old_spec, new_spec).map(|live_field| live_field.to_path().to_owned()));
    }
    let deferral_warnings =
        deferred_changes.iter().map(|path| format!("{path}: the change applies at the VM's next start"));
    let fraction_warning = explain_unenforced_fraction(new_spec, config)
        .filter(|reason| old_spec.and_then(|old_spec| explain_unenforced_fraction(old_spec, config)) != Some(reason));
    let fraction_warning = fraction_warning
        .map(|reason| format!("spec.guest.cpus.use: a fraction of a CPU is not enforced, because {reason}"));
    let has_unused_port =
        |spec: &VirtualMachineSpec| !spec.enable_qmp_manual && spec.qmp_manual != DEFAULT_QMP_MANUAL_PORT;
    let unused_port_warning = (has_unused_port(new_spec) && !old_spec.is_some_and(has_unused_port))
        .then(|| "spec.qmpManual: QEMU does not listen on this port unless spec.enableQmpManual is true".into());
    deferral_warnings.chain(fraction_warning).chain(unused_port_warning).collect()
}

/// The pod's CPU limit enforces a fractional `cpus.use`. Returns the reason if that limit will differ from `cpus.use`.
fn explain_unenforced_fraction(spec: &VirtualMachineSpec, config: &VirtualMachineConfigSpec) -> Option<&'static str> {
    let desired_cpus = spec
        .guest
        .cpus?
        .used
        .filter(|desired_cpus| desired_cpus.to_millis().is_some_and(|millicpus| millicpus % 1000 != 0))?;
    let pod_resources = spec.pod_resources.as_ref();
    match (
        pod_resources.and_then(|pod_resources| pod_resources.limits.get("cpu")),
        pod_resources.and_then(|pod_resources| pod_resources.requests.get("cpu")),
    ) {
        (Some(limit), _) => (*limit != desired_cpus).then_some("podResources.limits.cpu is fixed"),
        (None, Some(request)) if *request > desired_cpus => Some("podResources.requests.cpu exceeds cpus.use"),
        _ => (!config.resize_pods).then_some("the setting resizePods is false"),
    }
}
