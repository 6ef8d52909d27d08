//! Finds and edits the runner container of a pod.

use std::collections::BTreeMap;

use bellows_protocol::handover;
use bellows_shared::names::RUNNER_CONTAINER;
use bellows_shared::quantity::Quantity;
use k8s_openapi::api::core::v1::{Container, PodSpec};

pub(crate) const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// Finds the runner container by name, because an injected sidecar may precede it. A helper pod's container has the
/// same name.
pub(super) fn get_runner_container(spec: &mut PodSpec) -> &mut Container {
    let mut containers = spec.containers.iter_mut();
    containers.find(|container| container.name == RUNNER_CONTAINER).expect("the pod has a runner container")
}

/// Whether `container` exposes an image's files to the runner, rather than being the runner or an injected sidecar.
pub(super) fn is_image_container(container: &Container) -> bool {
    let program = container.command.iter().flatten().next();
    program.is_some_and(|program| program.trim_start_matches('/').starts_with(handover::MOUNT_DIRECTORY_PREFIX))
}

/// Adds a limit for each extended resource in `resource_names`, equal to its number of occurrences.
pub(crate) fn request_devices<'a>(container: &mut Container, resource_names: impl IntoIterator<Item = &'a str>) {
    let mut device_counts = BTreeMap::<String, u64>::new();
    resource_names.into_iter().for_each(|resource_name| *device_counts.entry(resource_name.into()).or_default() += 1);
    let limits = container.resources.get_or_insert_default().limits.get_or_insert_default();
    limits.extend(
        device_counts
            .into_iter()
            .map(|(resource_name, device_count)| (resource_name, Quantity::from_millis(device_count * 1000).into())),
    );
}

/// Makes `container` run the image with kubelet's `image_id`, because a tag may later resolve to another image.
pub(crate) fn pin_image(container: &mut Container, image_id: &str) {
    let image_id = image_id.trim_start_matches("docker-pullable://");
    container.image = Some(image_id.into());
    // An image that was never pulled has an ID that no registry resolves.
    if !image_id.contains('@') {
        container.image_pull_policy = Some("Never".into());
    }
}

/// Returns `None` for an empty slice, so that the manifest omits the field.
pub(super) fn to_non_empty_vec<T: Clone>(items: &[T]) -> Option<Vec<T>> {
    (!items.is_empty()).then(|| items.to_vec())
}
