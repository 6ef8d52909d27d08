//! Validates CPUs, memory and disk sizes.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::field::Field;
use crate::resolve::limits::{
    MAX_MEMORY, MAX_SLOTS, MAX_VCPUS, SLOT_ALIGNMENT, cpu_count_to_quantity, get_max_memory, mib_to_quantity,
};
use crate::units::quantity::Quantity;
use crate::units::size::Range;
use crate::v1::vm::{DEFAULT_CPUS, DEFAULT_MEMORY_SLOT_SIZE, DEFAULT_MEMORY_SLOTS, Guest};

const CPU_RANGE: RangeInclusive<Quantity> = Quantity::from_millis(1)..=cpu_count_to_quantity(MAX_VCPUS);
const SLOT_RANGE: RangeInclusive<i32> = 1..=MAX_SLOTS;
/// A guest boots with `memorySlots.min`, and virtio-mem hotplugs the rest. 64Mi is too little to boot.
const MIN_MEMORY: Quantity = mib_to_quantity(96);
/// 1 MiB to 15 TiB, which is below ext4's maximum file size of 16 TiB.
const STORAGE_RANGE: RangeInclusive<Quantity> = mib_to_quantity(1)..=mib_to_quantity(15 << 20);

pub(super) fn check_guest_size(field: Field, guest: &Guest, is_emulated: bool) {
    let cpus = guest.cpus.unwrap_or_default().with_defaults(DEFAULT_CPUS);
    check_bounds(field.get_child("cpus"), "cpus", cpus, CPU_RANGE);
    let slot_range = guest.memory_slots.unwrap_or_default().with_defaults(DEFAULT_MEMORY_SLOTS);
    check_bounds(field.get_child("memorySlots"), "memorySlots", slot_range, SLOT_RANGE);

    let slot_size = guest.memory_slot_size.unwrap_or(DEFAULT_MEMORY_SLOT_SIZE);
    let max_memory = get_max_memory(is_emulated);
    if !field.get_child("memorySlotSize").check_range(slot_size, SLOT_ALIGNMENT..=max_memory) {
        return;
    }
    check_alignment(field.get_child("memorySlotSize"), slot_size);
    if SLOT_RANGE.contains(&slot_range.min) && slot_size.as_nanos() * i128::from(slot_range.min) < MIN_MEMORY.as_nanos()
    {
        let message = format_args!("slots of {slot_size} must total at least {MIN_MEMORY}, the minimum boot memory");
        field.get_child("memorySlots.min").report_invalid_value(slot_range.min, message);
    }
    if SLOT_RANGE.contains(&slot_range.max) && slot_size.as_nanos() * i128::from(slot_range.max) > max_memory.as_nanos()
    {
        field
            .get_child("memorySlots.max")
            .report_invalid_value(slot_range.max, format_args!("slots of {slot_size} must total at most {max_memory}"));
    }
}

/// Checks the memory that a guest boots with.
pub(super) fn check_boot_memory(field: Field, size: Quantity) {
    if field.check_range(size, MIN_MEMORY..=MAX_MEMORY) {
        check_alignment(field, size);
    }
}

fn check_alignment(field: Field, size: Quantity) {
    if size.as_nanos() % SLOT_ALIGNMENT.as_nanos() != 0 {
        field.report_invalid_value(size, format_args!("must be a multiple of {SLOT_ALIGNMENT}"));
    }
}

/// Checks the size of a disk, a swap area or a file system.
pub(super) fn check_storage_size(field: Field, size: Quantity) {
    field.check_range(size, STORAGE_RANGE);
}

fn check_bounds<T: Copy + Ord + Display>(
    field: Field,
    range_name: &str,
    Range { min, used: use_value, max }: Range<T>,
    bounds: RangeInclusive<T>,
) {
    let is_min_valid = field.get_child("min").check_range(min, bounds.clone());
    // A value that equals an invalid `min` was most likely defaulted from it, and is not reported again.
    let check_bound = |field_name, value| {
        (value != min || is_min_valid) && field.get_child(field_name).check_range(value, bounds.clone())
    };
    let (is_use_valid, is_max_valid) = (check_bound("use", use_value), check_bound("max", max));
    if is_min_valid && is_max_valid && max < min {
        field.get_child("max").report_invalid_value(max, format_args!("must be at least {range_name}.min ({min})"));
    } else if is_use_valid && is_max_valid && use_value > max {
        field
            .get_child("use")
            .report_invalid_value(use_value, format_args!("must be at most {range_name}.max ({max})"));
    }
    if is_min_valid && is_use_valid && use_value < min {
        field
            .get_child("use")
            .report_invalid_value(use_value, format_args!("must be at least {range_name}.min ({min})"));
    }
}
