//! Validates `spec.autoscaling`.

use super::error::Reason;
use super::field::Field;
use crate::resolve::autoscaling::{SCALE_DOWN_DELAY_SECONDS_RANGE, TARGET_PERCENT_RANGE};
use crate::v1::vm::VirtualMachineSpec;

pub(super) fn check_autoscaling(field: Field, spec: &VirtualMachineSpec) {
    let Some(settings) = spec.autoscaling else { return };
    field.get_child("cpuTargetPercent").check_range(settings.cpu_target_percent, TARGET_PERCENT_RANGE);
    field.get_child("memoryTargetPercent").check_range(settings.memory_target_percent, TARGET_PERCENT_RANGE);
    field
        .get_child("scaleDownDelaySeconds")
        .check_range(settings.scale_down_delay_seconds, SCALE_DOWN_DELAY_SECONDS_RANGE);
    let has_fixed_size = spec
        .guest
        .resolve_size()
        .is_ok_and(|size| size.cpus.min == size.cpus.max && size.memory.min == size.memory.max);
    if has_fixed_size && spec.instancetype.is_none() {
        field.report_error(Reason::Forbidden, "requires guest.cpus.max or guest.memorySlots.max to exceed its min");
    }
}
