//! The placement fields of VMs and pods, and how two sets of scheduling constraints are merged so that both apply.
//!
//! Pods are edited as JSON, to preserve the fields of a newer Kubernetes. Merging is idempotent.

use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use crate::v1::config::{PodPatch, Workloads};
use crate::v1::vm::VirtualMachineSpec;

pub const REQUIRED_DURING_SCHEDULING: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The JSON names of the fields that [`reset_pod_placement`] resets, except `nodeName`.
const POD_PLACEMENT_FIELDS: [&str; 8] = [
    "affinity",
    "nodeSelector",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
];

impl VirtualMachineSpec {
    /// Replaces the placement fields with those of `other_spec`.
    pub fn with_placement_of(self, other_spec: &Self) -> Self {
        Self {
            node_selector: other_spec.node_selector.clone(),
            affinity: other_spec.affinity.clone(),
            tolerations: other_spec.tolerations.clone(),
            scheduler_name: other_spec.scheduler_name.clone(),
            priority_class_name: other_spec.priority_class_name.clone(),
            ..self
        }
    }
}

impl PodPatch {
    /// Whether the patch changes a field that a migration's target pod does not copy from its source pod.
    pub fn changes_placement(&self) -> bool {
        let field = self.path.strip_prefix("/spec/").and_then(|path| path.split('/').next());
        field.is_some_and(|field| POD_PLACEMENT_FIELDS.contains(&field))
    }
}

/// Replaces all placement fields of `pod` with those of `vm_spec`.
pub fn reset_pod_placement(pod: PodSpec, vm_spec: &VirtualMachineSpec) -> PodSpec {
    PodSpec {
        node_name: None,
        node_selector: Some(vm_spec.node_selector.clone()),
        affinity: vm_spec.affinity.as_deref().cloned(),
        tolerations: Some(vm_spec.tolerations.clone()),
        scheduler_name: vm_spec.scheduler_name.clone(),
        priority_class_name: vm_spec.priority_class_name.clone(),
        priority: None,
        // The API server has merged each constraint's `matchLabelKeys` into its selector, and rejects duplicate keys.
        topology_spread_constraints: None,
        preemption_policy: None,
        ..pod
    }
}

/// Narrows the JSON `pod_spec` to the nodes that `workloads` allows, and adds its tolerations and preferences.
pub fn apply_workloads(pod_spec: &mut Value, workloads: &Workloads) {
    let mut policy = json!({ "affinity": workloads.affinity, "tolerations": workloads.tolerations });
    let policy_terms =
        policy["affinity"]["nodeAffinity"][REQUIRED_DURING_SCHEDULING].take()["nodeSelectorTerms"].take();
    merge_lists(pod_spec, &policy);

    // As node affinity, the cluster's selector cannot be overridden by a VM's `nodeSelector` with the same key.
    let platform_labels = [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64")];
    let selector = workloads.node_selector.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    require_labels(pod_spec, platform_labels.into_iter().chain(selector));
    intersect_terms(get_required_terms(pod_spec), get_array_items(&policy_terms));
}

/// Narrows the JSON `pod_spec` to the nodes that have `labels`.
pub fn require_labels<'a>(pod_spec: &mut Value, labels: impl IntoIterator<Item = (&'a str, &'a str)>) {
    let build_requirement = |(key, value)| json!({ "key": key, "operator": "In", "values": [value] });
    let requirements: Vec<_> = labels.into_iter().map(build_requirement).collect();
    if !requirements.is_empty() {
        intersect_terms(get_required_terms(pod_spec), &[json!({ "matchExpressions": requirements })]);
    }
}

fn get_required_terms(pod_spec: &mut Value) -> &mut Value {
    &mut pod_spec["affinity"]["nodeAffinity"][REQUIRED_DURING_SCHEDULING]["nodeSelectorTerms"]
}

/// Narrows node selector `terms`, of which a node must match one, so that it must also match one of `other_terms`.
fn intersect_terms(terms: &mut Value, other_terms: &[Value]) {
    if other_terms.is_empty() {
        return;
    }
    let narrow_term = |term: &Value| {
        let combined_terms: Vec<_> = other_terms.iter().map(|other_term| merge_terms(term, other_term)).collect();
        // An empty term matches no node. Adding requirements would make it match some.
        let is_empty_term =
            get_array_items(&term["matchExpressions"]).is_empty() && get_array_items(&term["matchFields"]).is_empty();
        if is_empty_term || combined_terms.contains(term) { vec![term.clone()] } else { combined_terms }
    };
    *terms = match get_array_items(terms) {
        [] => json!(other_terms),
        existing_terms => existing_terms.iter().flat_map(narrow_term).collect(),
    };
}

fn merge_terms(term: &Value, other_term: &Value) -> Value {
    let mut merged_term = term.clone();
    merge_lists(&mut merged_term, other_term);
    merged_term
}

/// Appends to each array in `value` the missing items of the array at the same path in `additions`.
fn merge_lists(value: &mut Value, additions: &Value) {
    match additions {
        Value::Object(fields) => {
            for (name, additions) in
                fields.iter().filter(|(_, field)| field.is_object() || !get_array_items(field).is_empty())
            {
                merge_lists(&mut value[name], additions);
            }
        }
        list => {
            let missing_items = get_array_items(list).iter().filter(|item| !get_array_items(value).contains(item));
            *value = get_array_items(value).iter().chain(missing_items).cloned().collect();
        }
    }
}

fn get_array_items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_changes_exactly_the_listed_pod_fields() {
        let old_pod = json!({
            "containers": [], "hostname": "a", "affinity": {}, "nodeSelector": { "a": "b" }, "tolerations": [{}],
            "preemptionPolicy": "Never", "priority": 1, "priorityClassName": "a", "schedulerName": "a",
            "topologySpreadConstraints": [],
        });
        let vm_spec = serde_json::from_value(json!({ "guest": {} })).unwrap();
        let new_pod = json!(reset_pod_placement(serde_json::from_value(old_pod.clone()).unwrap(), &vm_spec));
        let mut changed_fields =
            Vec::from_iter(old_pod.as_object().unwrap().keys().filter(|key| old_pod[key] != new_pod[key]));
        changed_fields.sort();
        assert_eq!(changed_fields, POD_PLACEMENT_FIELDS);
    }
}
