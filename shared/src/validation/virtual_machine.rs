//! Runs all rules on a VirtualMachine.

use super::decode::DecodedSpec;
use super::error::{ValidationError, ValidationErrors};
use super::field::Field;
use super::spec_size::{MAX_SPEC_BYTES, build_size_error, estimate_env_bytes};
use super::update::{self, find_new_errors};
use super::{
    autoscaling, containers, cpu_and_devices, data_volumes, disks, guest, hibernation, instancetype_references,
    networks, placement, policy, ports, probe, resources, secrets, sizes, unsupported_fields,
};
use crate::names::POD_SUFFIX_LEN;
use crate::units::size::ByteSize;
use crate::v1::config::VirtualMachineConfigSpec;
use crate::v1::vm::VirtualMachineSpec;

/// The guest's host name, `vm-<name>-<suffix>`, is the longest derived name, and must fit a DNS label.
const MAX_NAME_BYTES: usize = 63 - "vm--".len() - POD_SUFFIX_LEN;
const MAX_GRACE_PERIOD_SECONDS: i64 = 86_400;

/// Returns the errors of a new VM or, if `old_spec` is given, the errors that the update introduces.
pub fn validate_vm(
    vm_name: &str,
    new_spec: &DecodedSpec,
    old_spec: Option<&DecodedSpec>,
    config: &VirtualMachineConfigSpec,
) -> Vec<ValidationError> {
    let collect_decoded_errors = |decoded_spec: &DecodedSpec| {
        decoded_spec.collect_errors(|spec| collect_admission_errors(vm_name, spec, config))
    };
    let mut errors = find_new_errors(new_spec, old_spec, collect_decoded_errors);
    if let Some((old_spec, new_spec)) = old_spec.and_then(DecodedSpec::get_spec).zip(new_spec.get_spec()) {
        errors.extend(update::check_immutable_fields(old_spec, new_spec));
    }
    errors
}

/// Returns the errors of an update that apply only while the VM runs.
pub fn validate_hotplug(
    new_spec: &VirtualMachineSpec,
    old_spec: &VirtualMachineSpec,
    config: &VirtualMachineConfigSpec,
) -> Vec<ValidationError> {
    Field::collect_errors(|root| policy::check_hotplug(root, old_spec, new_spec, config))
}

/// Checks a spec that may have been stored before Bellows, or under an older version's rules.
pub fn validate_stored_spec(vm_name: &str, spec: &VirtualMachineSpec) -> Result<(), ValidationErrors> {
    // The overhead is an estimate. Raising it must not prevent existing VMs from starting.
    let config = VirtualMachineConfigSpec { memory_overhead: Some(ByteSize(0)), ..Default::default() };
    ValidationErrors::ensure_empty(collect_errors(vm_name, spec, &config))
}

/// Adds the rules that apply only at admission: the cluster's policy, and conflicts with an instance type.
pub(super) fn collect_admission_errors(
    vm_name: &str,
    spec: &VirtualMachineSpec,
    config: &VirtualMachineConfigSpec,
) -> Vec<ValidationError> {
    let mut errors = collect_errors(vm_name, spec, config);
    errors.extend(Field::collect_errors(|root| {
        policy::check_policy(root.get_child("spec"), spec, config);
        if spec.instancetype.is_some() {
            instancetype_references::check_no_size(root.get_child("spec"), spec);
        }
    }));
    errors
}

pub(super) fn collect_errors(
    vm_name: &str,
    spec: &VirtualMachineSpec,
    config: &VirtualMachineConfigSpec,
) -> Vec<ValidationError> {
    let mut errors = Field::collect_errors(|root| {
        root.get_child("metadata.name").check_max_bytes(vm_name.len(), MAX_NAME_BYTES);
        let field = root.get_child("spec");
        unsupported_fields::check_unsupported_fields(field, spec);
        sizes::check_guest_size(field.get_child("guest"), &spec.guest, config.is_emulated(spec));
        autoscaling::check_autoscaling(field.get_child("autoscaling"), spec);
        hibernation::check_hibernation(field.get_child("hibernation"), spec);
        guest::check_guest(field.get_child("guest"), &spec.guest);
        guest::check_boot_mode(root, spec);
        ports::check_ports(field, spec);
        disks::check_disks(field.get_child("disks"), &spec.disks);
        disks::check_pvcs(field, spec);
        data_volumes::check_templates(field.get_child("dataVolumeTemplates"), spec);
        networks::check_networks(field, spec);
        cpu_and_devices::check_cpu_and_devices(field, spec);
        instancetype_references::check_references(field, spec);
        resources::check_resources(field, spec, config);
        placement::check_placement(field, spec);
        containers::check_containers(field, spec);
        probe::check_probe(field.get_child("readinessProbe"), spec);
        field
            .get_child("terminationGracePeriodSeconds")
            .check_range(spec.termination_grace_period_seconds, 0..=MAX_GRACE_PERIOD_SECONDS);
        secrets::check_secrets(field, spec);
    });
    if estimate_env_bytes(spec) > MAX_SPEC_BYTES {
        errors.insert(0, build_size_error());
    }
    errors
}
