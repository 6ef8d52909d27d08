//! Validates scheduling constraints by the API server's rules for pods, so that errors appear before a pod is created.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{
    Affinity, NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm, PodAffinityTerm, Toleration,
    WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::field::Field;
use super::syntax;
use crate::resolve::placement::REQUIRED_DURING_SCHEDULING;
use crate::v1::vm::VirtualMachineSpec;

const PREFERRED_DURING_SCHEDULING: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const NODE_OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub fn check_placement(field: Field, spec: &VirtualMachineSpec) {
    check_constraints(field, &spec.node_selector, &spec.tolerations, spec.affinity.as_deref());
    for (field_name, object_name) in
        [("schedulerName", &spec.scheduler_name), ("priorityClassName", &spec.priority_class_name)]
    {
        field.get_child(field_name).check_if_set(
            object_name.as_deref().filter(|object_name| !object_name.is_empty()),
            syntax::check_object_name,
        );
    }
}

pub fn check_constraints(
    field: Field,
    node_selector: &BTreeMap<String, String>,
    tolerations: &[Toleration],
    affinity: Option<&Affinity>,
) {
    syntax::check_labels(field.get_child("nodeSelector"), node_selector);
    field.get_child("tolerations").check_each_item(tolerations, check_toleration);
    field.get_child("affinity").check_if_set(affinity, check_affinity);
}

fn check_toleration(field: Field, toleration: &Toleration) {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    let [key, operator, value, effect] = [key, operator, value, effect].map(|text| text.as_deref().unwrap_or_default());
    field.get_child("operator").check_one_of(operator, &["Equal", "Exists", ""]);
    field.get_child("effect").check_one_of(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute", ""]);
    syntax::check_label_value(field.get_child("value"), value);
    if key.is_empty() {
        field.get_child("operator").require(operator, operator == "Exists", "must be Exists when key is empty");
    } else {
        syntax::check_label_key(field.get_child("key"), key);
    }
    if operator == "Exists" {
        field.get_child("value").require(value, value.is_empty(), "must be empty when operator is Exists");
    }
    if toleration_seconds.is_some() {
        field.get_child("effect").require(
            effect,
            effect == "NoExecute",
            "must be NoExecute when tolerationSeconds is set",
        );
    }
}

fn check_affinity(field: Field, affinity: &Affinity) {
    field.get_child("nodeAffinity").check_if_set(affinity.node_affinity.as_ref(), check_node_affinity);
    field.get_child("podAffinity").check_if_set(affinity.pod_affinity.as_ref(), |field, terms| {
        check_pod_terms(
            field,
            terms.required_during_scheduling_ignored_during_execution.as_deref(),
            terms.preferred_during_scheduling_ignored_during_execution.as_deref(),
        );
    });
    field.get_child("podAntiAffinity").check_if_set(affinity.pod_anti_affinity.as_ref(), |field, terms| {
        check_pod_terms(
            field,
            terms.required_during_scheduling_ignored_during_execution.as_deref(),
            terms.preferred_during_scheduling_ignored_during_execution.as_deref(),
        );
    });
}

pub fn check_node_affinity(field: Field, affinity: &NodeAffinity) {
    field.get_child(REQUIRED_DURING_SCHEDULING).check_if_set(
        affinity.required_during_scheduling_ignored_during_execution.as_ref(),
        |field, selector| {
            field.get_child("nodeSelectorTerms").check_each_item(&selector.node_selector_terms, check_node_term);
        },
    );
    field.get_child(PREFERRED_DURING_SCHEDULING).check_each_item(
        affinity.preferred_during_scheduling_ignored_during_execution.iter().flatten(),
        |field, term| {
            check_weight(field, term.weight);
            check_node_term(field.get_child("preference"), &term.preference);
        },
    );
}

fn check_node_term(field: Field, term: &NodeSelectorTerm) {
    field.get_child("matchExpressions").check_each_item(
        term.match_expressions.iter().flatten(),
        |field, requirement| {
            check_requirement(
                field,
                &requirement.key,
                &requirement.operator,
                requirement.values.as_deref(),
                &NODE_OPERATORS,
            );
        },
    );
    field.get_child("matchFields").check_each_item(term.match_fields.iter().flatten(), |field, requirement| {
        let NodeSelectorRequirement { key, operator, values } = requirement;
        field.get_child("key").check_one_of(key, &["metadata.name"]);
        field.get_child("operator").check_one_of(operator, &["In", "NotIn"]);
        match values.as_deref() {
            Some([node_name]) => syntax::check_object_name(field.get_child("values").get_item(0), node_name),
            _ => field.get_child("values").report_required_field("must be the name of one node"),
        }
    });
}

fn check_pod_terms(
    field: Field,
    required_terms: Option<&[PodAffinityTerm]>,
    preferred_terms: Option<&[WeightedPodAffinityTerm]>,
) {
    field.get_child(REQUIRED_DURING_SCHEDULING).check_each_item(required_terms.unwrap_or_default(), check_pod_term);
    field.get_child(PREFERRED_DURING_SCHEDULING).check_each_item(preferred_terms.unwrap_or_default(), |field, term| {
        check_weight(field, term.weight);
        check_pod_term(field.get_child("podAffinityTerm"), &term.pod_affinity_term);
    });
}

fn check_pod_term(field: Field, term: &PodAffinityTerm) {
    syntax::check_label_key(field.get_child("topologyKey"), &term.topology_key);
    field.get_child("labelSelector").check_if_set(term.label_selector.as_ref(), check_label_selector);
    field.get_child("namespaceSelector").check_if_set(term.namespace_selector.as_ref(), check_label_selector);
    field.get_child("namespaces").check_each_item(term.namespaces.iter().flatten(), |field, namespace| {
        syntax::check_dns_label(field, namespace, 63)
    });
    let mut existing_keys = BTreeSet::new();
    for (field_name, keys) in
        [("matchLabelKeys", &term.match_label_keys), ("mismatchLabelKeys", &term.mismatch_label_keys)]
    {
        field.get_child(field_name).check_each_item(keys.iter().flatten(), |field, key| {
            syntax::check_label_key(field, key);
            field.check_uniqueness(key, &mut existing_keys);
            field.require(key, term.label_selector.is_some(), "requires labelSelector");
        });
    }
}

pub fn check_label_selector(field: Field, selector: &LabelSelector) {
    field.get_child("matchLabels").check_if_set(selector.match_labels.as_ref(), syntax::check_labels);
    field.get_child("matchExpressions").check_each_item(
        selector.match_expressions.iter().flatten(),
        |field, requirement| {
            check_requirement(
                field,
                &requirement.key,
                &requirement.operator,
                requirement.values.as_deref(),
                &NODE_OPERATORS[..4],
            );
        },
    );
}

fn check_requirement(field: Field, key: &str, operator: &str, values: Option<&[String]>, allowed_operators: &[&str]) {
    syntax::check_label_key(field.get_child("key"), key);
    field.get_child("operator").check_one_of(operator, allowed_operators);
    let (field, values) = (field.get_child("values"), values.unwrap_or_default());
    field.check_each_item(values, |field, value| syntax::check_label_value(field, value));
    match (operator, values.len()) {
        ("In" | "NotIn", 0) => field.report_required_field(format_args!("{operator} requires at least one value")),
        ("Exists" | "DoesNotExist", 1..) => field.report_forbidden_field(format_args!("{operator} takes no values")),
        ("Gt" | "Lt", 0 | 2..) => field.report_required_field(format_args!("{operator} requires exactly one value")),
        _ => {}
    }
}

fn check_weight(field: Field, weight: i32) {
    field.get_child("weight").check_range(weight, 1..=100);
}
