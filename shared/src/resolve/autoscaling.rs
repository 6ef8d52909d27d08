//! Resolves a VM's autoscaling policy from `spec.autoscaling`, or from NeonVM's labels and annotations.

use std::ops::RangeInclusive;

use kube::ResourceExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::units::size::{ByteSize, MilliCpu, Size};
use crate::v1::config::VirtualMachineConfigSpec;
use crate::v1::vm::{Autoscaling, DEFAULT_MEMORY_SLOT_SIZE, VirtualMachine};

pub const TARGET_PERCENT_RANGE: RangeInclusive<i32> = 10..=100;
pub const SCALE_DOWN_DELAY_SECONDS_RANGE: RangeInclusive<i32> = 5..=86_400;

const ENABLED_LABEL: &str = "autoscaling.neon.tech/enabled";
const MIGRATION_LABEL: &str = "autoscaling.neon.tech/auto-migration-enabled";
const BOUNDS_ANNOTATION: &str = "autoscaling.neon.tech/bounds";
const CONFIG_ANNOTATION: &str = "autoscaling.neon.tech/config";

#[derive(Clone, Debug, PartialEq)]
pub struct AutoscalingPolicy {
    pub settings: Autoscaling,
    pub cpus: RangeInclusive<MilliCpu>,
    pub memory: RangeInclusive<ByteSize>,
    pub memory_slot_size: ByteSize,
    /// Whether the VM may be migrated when its node has insufficient resources.
    pub allows_migration: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("annotation {annotation} is invalid: {detail}")]
pub struct InvalidAnnotationError {
    annotation: &'static str,
    detail: String,
}

#[derive(Deserialize)]
struct NeonVmBounds {
    min: NeonVmSize,
    max: NeonVmSize,
}

#[derive(Deserialize)]
struct NeonVmSize {
    cpu: MilliCpu,
    mem: ByteSize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NeonVmConfig {
    load_average_fraction_target: f64,
    memory_usage_fraction_target: f64,
}

impl Default for NeonVmConfig {
    fn default() -> Self {
        Self { load_average_fraction_target: 0.9, memory_usage_fraction_target: 0.75 }
    }
}

/// Returns `None` if the VM is not autoscaled. The policy's bounds are within `booted_size`.
pub fn resolve_policy(
    vm: &VirtualMachine,
    booted_size: Size,
    config: &VirtualMachineConfigSpec,
) -> Result<Option<AutoscalingPolicy>, InvalidAnnotationError> {
    let is_label_true = |label: &str| vm.labels().get(label).is_some_and(|value| value == "true");
    if vm.spec.autoscaling.is_none() && !(config.neonvm_autoscaling && is_label_true(ENABLED_LABEL)) {
        return Ok(None);
    }
    let size = vm.spec.guest.resolve_size().unwrap_or(booted_size);
    let slot_size = ByteSize::try_from(vm.spec.guest.memory_slot_size.unwrap_or(DEFAULT_MEMORY_SLOT_SIZE));
    let mut policy = AutoscalingPolicy {
        settings: vm.spec.autoscaling.unwrap_or_default(),
        cpus: clamp_range(size.cpus.min, size.cpus.max, &(MilliCpu(1)..=booted_size.cpus.max)),
        memory: clamp_range(size.memory.min, size.memory.max, &(booted_size.memory.min..=booted_size.memory.max)),
        memory_slot_size: slot_size.unwrap_or_default().max(ByteSize(1)),
        allows_migration: vm.spec.autoscaling.is_some() || is_label_true(MIGRATION_LABEL),
    };
    if vm.spec.autoscaling.is_none() {
        apply_neonvm_annotations(vm, &mut policy)?;
    }
    Ok(Some(policy))
}

fn apply_neonvm_annotations(vm: &VirtualMachine, policy: &mut AutoscalingPolicy) -> Result<(), InvalidAnnotationError> {
    if let Some(NeonVmBounds { min, max }) = parse_annotation(vm, BOUNDS_ANNOTATION)? {
        if min.cpu > max.cpu || min.mem > max.mem {
            return Err(InvalidAnnotationError { annotation: BOUNDS_ANNOTATION, detail: "min exceeds max".into() });
        }
        let slot_bytes = policy.memory_slot_size.0;
        let [min_memory, max_memory] = [min.mem, max.mem].map(|size| ByteSize(size.0 / slot_bytes * slot_bytes));
        policy.cpus = clamp_range(min.cpu, max.cpu, &policy.cpus);
        policy.memory = clamp_range(min_memory, max_memory, &policy.memory);
    }
    let config: NeonVmConfig = parse_annotation(vm, CONFIG_ANNOTATION)?.unwrap_or_default();
    let to_percent = |key: &str, fraction: f64| {
        let percent = (fraction * 100.0).round() as i32;
        TARGET_PERCENT_RANGE.contains(&percent).then_some(percent).ok_or_else(|| InvalidAnnotationError {
            annotation: CONFIG_ANNOTATION,
            detail: format!("{key} is {fraction}, but must be from 0.1 to 1"),
        })
    };
    policy.settings.cpu_target_percent = to_percent("loadAverageFractionTarget", config.load_average_fraction_target)?;
    policy.settings.memory_target_percent =
        to_percent("memoryUsageFractionTarget", config.memory_usage_fraction_target)?;
    Ok(())
}

fn parse_annotation<T: DeserializeOwned>(
    vm: &VirtualMachine,
    annotation: &'static str,
) -> Result<Option<T>, InvalidAnnotationError> {
    let parse_result = vm.annotations().get(annotation).map(|text| serde_json::from_str(text)).transpose();
    parse_result.map_err(|error| InvalidAnnotationError { annotation, detail: error.to_string() })
}

fn clamp_range<T: Copy + Ord>(min: T, max: T, limits: &RangeInclusive<T>) -> RangeInclusive<T> {
    let [min, max] = [min, max].map(|value| value.max(*limits.start()).min(*limits.end()));
    min..=max.max(min)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resolve_labelled_vm(
        annotations: Value,
        neonvm_autoscaling: bool,
    ) -> Result<Option<AutoscalingPolicy>, InvalidAnnotationError> {
        let vm: VirtualMachine = serde_json::from_value(json!({
            "metadata": { "labels": { ENABLED_LABEL: "true" }, "annotations": annotations },
            "spec": { "guest": { "cpus": { "min": 0.25, "max": 4 }, "memorySlots": { "min": 1, "max": 8 } } },
        }))
        .unwrap();
        let config = VirtualMachineConfigSpec { neonvm_autoscaling, ..Default::default() };
        resolve_policy(&vm, vm.spec.guest.resolve_size().unwrap(), &config)
    }

    #[test]
    fn neonvm_annotations_apply_only_with_the_setting_and_within_the_spec_bounds() {
        let annotations = json!({
            BOUNDS_ANNOTATION: r#"{"min":{"cpu":0.5,"mem":"2Gi"},"max":{"cpu":"1250m","mem":"64Gi"}}"#,
            CONFIG_ANNOTATION: r#"{"memoryUsageFractionTarget":0.6,"enableLFCMetrics":true}"#,
        });
        assert_eq!(resolve_labelled_vm(annotations.clone(), false), Ok(None));
        let expected_policy = AutoscalingPolicy {
            settings: Autoscaling { cpu_target_percent: 90, memory_target_percent: 60, scale_down_delay_seconds: 60 },
            cpus: MilliCpu(500)..=MilliCpu(1250),
            memory: ByteSize::from_gib(2)..=ByteSize::from_gib(8),
            memory_slot_size: ByteSize::from_gib(1),
            allows_migration: false,
        };
        assert_eq!(resolve_labelled_vm(annotations, true), Ok(Some(expected_policy)));
    }

    #[test]
    fn an_invalid_annotation_is_named_in_the_error() {
        for (annotation, text, expected_detail) in [
            (BOUNDS_ANNOTATION, r#"{"min":{"cpu":1,"mem":"1Gi"}}"#, "missing field `max`"),
            (BOUNDS_ANNOTATION, r#"{"min":{"cpu":2,"mem":"1Gi"},"max":{"cpu":1,"mem":"1Gi"}}"#, "min exceeds max"),
            (CONFIG_ANNOTATION, r#"{"loadAverageFractionTarget":0}"#, "loadAverageFractionTarget is 0"),
        ] {
            let message = resolve_labelled_vm(json!({ annotation: text }), true).unwrap_err().to_string();
            assert!(message.contains(annotation) && message.contains(expected_detail), "{message}");
        }
    }
}
