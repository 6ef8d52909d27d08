//! Classifies changes to a VM's spec: applied to the running guest, or deferred to the next start.

use k8s_openapi::api::core::v1::Container;
use serde::Deserialize;
use serde_json::Value;

use super::defaults::apply_defaults;
use crate::units::quantity::Quantity;
use crate::v1::config::FeatureGate;
use crate::v1::vm::{Disk, Hibernation, Network, VirtualMachineSpec};

/// A field whose changes are applied to a running guest, unless the cluster's `rolloutStrategy` is `Stage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveField {
    Cpus,
    Memory,
    Instancetype,
    Disks,
    Networks,
}

impl LiveField {
    pub fn to_path(self) -> &'static str {
        match self {
            Self::Cpus => "spec.guest.cpus.use",
            Self::Memory => "spec.guest.memorySlots.use",
            Self::Instancetype => "spec.instancetype",
            Self::Disks => "spec.disks",
            Self::Networks => "spec.networks",
        }
    }

    /// Returns the feature gate that must be enabled to change this field of a running VM.
    pub fn get_feature_gate(self) -> Option<FeatureGate> {
        match self {
            Self::Disks => Some(FeatureGate::HotplugVolumes),
            Self::Networks => Some(FeatureGate::HotplugInterfaces),
            Self::Cpus | Self::Memory | Self::Instancetype => None,
        }
    }
}

/// Lists the live fields in which `new_spec` differs from `old_spec`.
pub fn list_live_changes(
    old_spec: &VirtualMachineSpec,
    new_spec: &VirtualMachineSpec,
) -> impl Iterator<Item = LiveField> {
    fn has_live_item_changed<T: PartialEq>(old_items: &[T], new_items: &[T], is_live: fn(&T) -> bool) -> bool {
        [(old_items, new_items), (new_items, old_items)]
            .iter()
            .any(|(items, other_items)| items.iter().any(|item| is_live(item) && !other_items.contains(item)))
    }
    let [(old_cpus, old_memory), (new_cpus, new_memory)] = [old_spec, new_spec]
        .map(|spec| spec.guest.resolve_size().map(|size| (size.cpus.used, size.memory.used)).unwrap_or_default());
    let field_changes = [
        (LiveField::Cpus, old_cpus != new_cpus),
        (LiveField::Memory, old_memory != new_memory),
        (LiveField::Instancetype, old_spec.instancetype != new_spec.instancetype),
        (LiveField::Disks, has_live_item_changed(&old_spec.disks, &new_spec.disks, Disk::is_hotpluggable)),
        (LiveField::Networks, has_live_item_changed(&old_spec.networks, &new_spec.networks, Network::is_enabled)),
    ];
    field_changes.into_iter().filter_map(|(field, is_changed)| is_changed.then_some(field))
}

/// Lists the paths of the fields in which `new_spec` differs from `booted_spec`, and which apply only at the next
/// start.
pub fn list_restart_required_paths(booted_spec: &VirtualMachineSpec, new_spec: &VirtualMachineSpec) -> Vec<String> {
    // Each instance type has its own bounds. The caller checks that the new size is within the booted bounds.
    let has_instancetype = new_spec.instancetype.is_some();
    let (mut booted_spec, mut new_spec) =
        (normalize_boot_fields(booted_spec), normalize_boot_fields(new_spec).with_placement_of(booted_spec));
    for guest in [&mut booted_spec.guest, &mut new_spec.guest].into_iter().filter(|_| has_instancetype) {
        guest.cpus = None;
        guest.memory_slots = None;
        guest.memory_slot_size = None;
    }
    // Only enabling hibernation requires a new pod.
    new_spec.hibernation = new_spec.hibernation.or(booted_spec.hibernation);
    let mut changed_paths = Vec::new();
    if booted_spec != new_spec {
        let to_json = |spec| serde_json::to_value(spec).expect("a spec has only string keys");
        collect_differences("spec", &to_json(booted_spec), &to_json(new_spec), &mut changed_paths);
    }
    changed_paths
}

/// Whether the two specs differ in a placement field.
pub fn has_placement_changed(booted_spec: &VirtualMachineSpec, new_spec: &VirtualMachineSpec) -> bool {
    booted_spec.clone().with_placement_of(new_spec) != *booted_spec
}

/// Clears the fields that need no restart, except the placement fields, and normalizes equivalent values.
fn normalize_boot_fields(spec: &VirtualMachineSpec) -> VirtualMachineSpec {
    let mut spec = VirtualMachineSpec {
        run_strategy: None,
        restart_policy: Default::default(),
        eviction_strategy: None,
        paused: None,
        data_volume_templates: Vec::new(),
        networks: Vec::new(),
        instancetype: None,
        preference: None,
        disks: spec.disks.iter().filter(|disk| !disk.is_hotpluggable()).cloned().collect(),
        autoscaling: None,
        hibernation: spec.hibernation.map(|_| Hibernation::default()),
        overcommit: None,
        target_revision: None,
        target_architecture: Some(spec.target_architecture.unwrap_or_default()),
        pod_resources: Some(spec.pod_resources.clone().unwrap_or_default()),
        extra_init_containers: normalize_init_containers(spec),
        ..apply_defaults(spec)
    };
    let guest = &mut spec.guest;
    guest.cpus.get_or_insert_default().used = None;
    guest.memory_slots.get_or_insert_default().used = None;
    if let Some(disk) = &mut guest.root_disk {
        disk.size = disk.get_size_bytes().map(Quantity::from_bytes);
    }
    spec
}

/// Returns the init containers with their quantities normalized, because a round trip through a Go client reformats
/// them.
pub(crate) fn normalize_init_containers(spec: &VirtualMachineSpec) -> Vec<Container> {
    let mut containers = spec.extra_init_containers.clone();
    for resources in containers.iter_mut().map(|container| container.resources.get_or_insert_default()) {
        for quantity_text in
            resources.requests.iter_mut().chain(&mut resources.limits).flat_map(|list| list.values_mut())
        {
            if let Ok(quantity) = quantity_text.0.parse::<Quantity>() {
                quantity_text.0 = format!("{}n", quantity.as_nanos());
            }
        }
    }
    containers
}

fn collect_differences(path: &str, old_value: &Value, new_value: &Value, changed_paths: &mut Vec<String>) {
    match (old_value, new_value) {
        (Value::Object(old_value), Value::Object(new_value)) => {
            for key in old_value.keys().chain(new_value.keys().filter(|key| !old_value.contains_key(*key))) {
                let [old_value, new_value] =
                    [old_value, new_value].map(|fields| fields.get(key).unwrap_or(&Value::Null));
                collect_differences(&format!("{path}.{key}"), old_value, new_value, changed_paths);
            }
        }
        _ if old_value == new_value || is_equal_quantity(path, old_value, new_value) => {}
        _ => changed_paths.push(path.to_owned()),
    }
}

fn is_equal_quantity(path: &str, old_value: &Value, new_value: &Value) -> bool {
    let quantity_paths =
        ["guest.cpus", "guest.memorySlotSize", "guest.rootDisk.size", "guest.settings.swap", "podResources"];
    quantity_paths.iter().any(|prefix| path.starts_with(&format!("spec.{prefix}")))
        && Quantity::deserialize(old_value)
            .is_ok_and(|old_value| Quantity::deserialize(new_value).is_ok_and(|new_value| old_value == new_value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn list_changed_paths(patch: Value) -> Vec<String> {
        let mut spec = json!({ "guest": { "cpus": { "min": 1, "max": 4 }, "rootDisk": { "image": "a" } } });
        let booted_spec = serde_json::from_value(spec.clone()).unwrap();
        json_patch::merge(&mut spec, &patch);
        list_restart_required_paths(&booted_spec, &serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn live_fields_and_equal_quantities_need_no_restart() {
        let patch = json!({
            "paused": true,
            "runStrategy": "Manual",
            "nodeSelector": { "zone": "b" },
            "cpuScalingMode": "QmpScaling",
            "podResources": {},
            "guest": {
                "rootDisk": { "size": "0" },
                "cpus": { "use": "250m", "max": "4000m" },
                "memorySlotSize": 1073741824,
            },
        });
        assert_eq!(list_changed_paths(patch), [""; 0]);
    }

    #[test]
    fn text_that_looks_like_a_quantity_is_compared_as_text() {
        let build_spec =
            |serial| serde_json::from_value(json!({ "guest": { "firmware": { "serial": serial } } })).unwrap();
        assert_eq!(list_restart_required_paths(&build_spec("01"), &build_spec("1")), ["spec.guest.firmware.serial"]);
    }

    #[test]
    fn hibernation_needs_a_restart_only_to_be_enabled() {
        let build_spec =
            |hibernation| serde_json::from_value(json!({ "guest": {}, "hibernation": hibernation })).unwrap();
        let [disabled, enabled, with_timeout] =
            [Value::Null, json!({}), json!({ "idleTimeoutSeconds": 60 })].map(build_spec);
        assert_eq!(list_restart_required_paths(&disabled, &with_timeout), ["spec.hibernation"]);
        assert_eq!(list_restart_required_paths(&enabled, &with_timeout), [""; 0]);
        assert_eq!(list_restart_required_paths(&with_timeout, &disabled), [""; 0]);
    }

    #[test]
    fn other_changes_are_listed_by_path() {
        let patch = json!({ "guest": { "cpus": { "max": 8 }, "rootDisk": { "image": "b" }, "args": ["x"] } });
        assert_eq!(list_changed_paths(patch), ["spec.guest.cpus.max", "spec.guest.rootDisk.image", "spec.guest.args"]);
    }
}
