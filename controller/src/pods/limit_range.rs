//! Adjusts the resources that Bellows chooses for its helper containers to a namespace's LimitRanges.

use std::collections::BTreeMap;

use bellows_shared::quantity::Quantity;
use k8s_openapi::api::core::v1::{Container, LimitRange, LimitRangeItem, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;

use super::container::is_image_container;

/// Adjusts a helper pod's only container, or a runner pod's image containers. A runner container is sized by its VM.
pub fn fit_helper_containers(spec: &mut PodSpec, is_helper_pod: bool, limit_ranges: &[LimitRange]) {
    let items = limit_ranges.iter().filter_map(|limit_range| limit_range.spec.as_ref()).flat_map(|spec| &spec.limits);
    let items: Vec<_> =
        items.filter(|item| item.type_ == "Container" || (is_helper_pod && item.type_ == "Pod")).collect();
    for container in spec.containers.iter_mut().filter(|container| is_helper_pod || is_image_container(container)) {
        fit_container(container, &items);
    }
}

fn fit_container(container: &mut Container, items: &[&LimitRangeItem]) {
    let resources = container.resources.get_or_insert_default();
    let (requests, limits) = (resources.requests.get_or_insert_default(), resources.limits.get_or_insert_default());
    for (resource_name, request_text) in requests {
        let Some(limit_text) = limits.get_mut(resource_name) else { continue };
        let (Some(request), Some(limit)) = (parse_millis(request_text), parse_millis(limit_text)) else { continue };
        let list_bounds = |select_field: fn(&LimitRangeItem) -> &Option<BTreeMap<String, QuantityText>>| {
            items.iter().filter_map(move |item| parse_millis(select_field(item).as_ref()?.get(resource_name)?))
        };
        let min = list_bounds(|item| &item.min).max().unwrap_or(0);
        let max = list_bounds(|item| &item.max).min().unwrap_or(u64::MAX);
        let max_ratio_millis = list_bounds(|item| &item.max_limit_request_ratio).min().unwrap_or(u64::MAX).max(1000);
        let limit = limit.max(min).min(max);
        // Only CPU has fractions of a unit.
        let step_millis = if resource_name == "cpu" { 1 } else { 1000 };
        let min_request = limit.saturating_mul(1000).div_ceil(max_ratio_millis).next_multiple_of(step_millis);
        *request_text = Quantity::from_millis(request.max(min).max(min_request).min(limit)).into();
        *limit_text = Quantity::from_millis(limit).into();
    }
}

fn parse_millis(text: &QuantityText) -> Option<u64> {
    text.0.parse::<Quantity>().ok()?.to_millis()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pods::helper::HelperPod;

    #[test]
    fn a_helper_container_meets_the_strictest_minimum_maximum_and_ratio() {
        let limit_ranges = [
            json!({ "type": "Container", "min": { "cpu": "50m", "memory": "64Mi" }, "max": { "cpu": "1" } }),
            json!({ "type": "Pod", "maxLimitRequestRatio": { "cpu": "3" } }),
            json!({ "type": "PersistentVolumeClaim", "min": { "memory": "1Gi" } }),
        ]
        .map(|item| serde_json::from_value(json!({ "spec": { "limits": [item] } })).unwrap());
        let mut spec = HelperPod::new("helper", &[], &[]).spec;
        fit_helper_containers(&mut spec, true, &limit_ranges);
        let resources = spec.containers.remove(0).resources.unwrap();
        let amounts = [resources.requests, resources.limits]
            .map(|quantities| Vec::from_iter(quantities.unwrap().values().filter_map(parse_millis)));
        assert_eq!(amounts, [[334, (64 << 20) * 1000], [1000, (512 << 20) * 1000]]);
    }
}
