//! The containers that expose an image's files to the runner. They run the disk helper instead of the image's
//! entrypoint.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use bellows_protocol::handover;
use bellows_shared::names::ROOT_DISK_CONTAINER;
use bellows_shared::vm::{PullPolicy, VirtualMachineSpec};
use k8s_openapi::api::core::v1::{Container, ResourceRequirements, SecurityContext, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::pods::container::EPHEMERAL_STORAGE;
use crate::pods::security::build_security_context;
use crate::pods::volumes;

pub fn build_image_containers(spec: &VirtualMachineSpec) -> Vec<Container> {
    let (guest, root_disk) = (&spec.guest, spec.guest.root_disk.as_ref());
    let kernel_container = guest.kernel_image.as_ref().map(|image| {
        build_image_container(
            "bellows-kernel".into(),
            handover::KERNEL_IMAGE_NAME,
            image,
            root_disk.map(|root_disk| root_disk.image_pull_policy).unwrap_or_default(),
        )
    });
    let root_disk_container = root_disk.and_then(|root_disk| {
        Some(build_image_container(
            ROOT_DISK_CONTAINER.into(),
            handover::ROOT_DISK_NAME,
            root_disk.image.as_ref()?,
            root_disk.image_pull_policy,
        ))
    });
    let disk_containers = spec.disks.iter().filter_map(|disk| {
        let source = disk.container_disk.as_ref()?;
        let pull_policy = source.image_pull_policy.unwrap_or_default();
        Some(build_image_container(format!("disk-{}", disk.name), &disk.name, &source.image, pull_policy))
    });
    let mut containers: Vec<_> =
        root_disk_container.into_iter().chain(kernel_container).chain(disk_containers).collect();
    // The CPU manager assigns exclusive CPUs only if all containers of the pod are Guaranteed.
    let resources = containers.iter_mut().filter_map(|container| container.resources.as_mut());
    resources
        .filter(|_| guest.has_dedicated_cpus())
        .for_each(|resources| resources.requests = resources.limits.clone());
    containers
}

/// The container runs as the image's user, so that the runner can determine that user's ID.
fn build_image_container(name: String, handover_name: &str, image: &str, pull_policy: PullPolicy) -> Container {
    let build_quantities = |cpu: &str, memory: &str, storage: &str| {
        let quantities = [("cpu", cpu), ("memory", memory), (EPHEMERAL_STORAGE, storage)];
        Some(BTreeMap::from(quantities.map(|(resource, quantity)| (resource.into(), Quantity(quantity.into())))))
    };
    let mount_path = generate_mount_path();
    Container {
        name,
        image: Some(image.into()),
        image_pull_policy: Some(format!("{pull_policy:?}")),
        command: Some(vec![format!("{mount_path}/{}", handover::HELPER_FILE_NAME), handover_name.into()]),
        // These limits also apply to the container runtime while it starts the container.
        resources: Some(ResourceRequirements {
            requests: build_quantities("1m", "1Mi", "1Mi"),
            limits: build_quantities("250m", "32Mi", "1Mi"),
            claims: None,
        }),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            ..build_security_context(&[])
        }),
        volume_mounts: Some(vec![VolumeMount {
            name: volumes::HANDOVER_VOLUME.into(),
            mount_path,
            read_only: Some(true),
            ..Default::default()
        }]),
        ..Default::default()
    }
}

/// Returns an unpredictable path. `RandomState` is seeded by the operating system, whereas the output of `fastrand`
/// could be predicted from the names of earlier pods.
fn generate_mount_path() -> String {
    format!("/{}{:016x}", handover::MOUNT_DIRECTORY_PREFIX, RandomState::new().hash_one(()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn disk_helper_path_differs_between_pods() {
        let spec = serde_json::from_value(json!({ "guest": { "rootDisk": { "image": "root" } } })).unwrap();
        let get_mount_path = || {
            let container = build_image_containers(&spec).remove(0);
            let mount_path = container.volume_mounts.unwrap().remove(0).mount_path;
            assert_eq!(container.command.unwrap()[0], format!("{mount_path}/disk-helper"));
            mount_path
        };
        assert_ne!(get_mount_path(), get_mount_path());
    }
}
