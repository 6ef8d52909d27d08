//! A migration's target is a copy of the source pod, with its scheduling fields reset.
//!
//! The target runs the source's runner image, which may be of an earlier release. Only the source pod shows which
//! capabilities, mounts and environment that runner needs, so those fields are not rendered again.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bellows_protocol::pod;
use bellows_shared::run_config::{RunConfig, build_json_env};

use bellows_shared::names::{
    DEFAULT_PRIORITY_CLASS_ANNOTATION, PATCHED_ANNOTATION, PLACEMENT_PATCHES_PENDING, USERFAULTFD_RESOURCE,
};
use bellows_shared::vm::VirtualMachine;
use k8s_openapi::api::core::v1::{Container, ContainerStatus, ExecAction, Pod, PodSpec, Probe, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;

use super::manifest::{MigrationTarget, NewPod};
use crate::pods::container::{get_runner_container, pin_image, request_devices};
use crate::pods::metadata::{self, Metadata, NETWORK_STATUS_ANNOTATION};
use crate::pods::{placement, volumes};

impl MigrationTarget {
    pub fn copy_source_pod(&self, source_pod: Pod, new_pod: &NewPod, vm: &VirtualMachine) -> Result<Pod> {
        let source_config = RunConfig::from_pod(&source_pod)?
            .with_context(|| format!("source pod {} has no run configuration", self.source_pod_name))?;
        let mut spec = PodSpec { ephemeral_containers: None, ..source_pod.spec.unwrap_or_default() };
        pin_images(
            &mut spec.containers,
            &source_pod.status.and_then(|status| status.container_statuses).unwrap_or_default(),
        );
        source_config.pvcs.keys().for_each(|disk_name| volumes::remove_pvc(&mut spec, disk_name));
        new_pod.run_config.pvcs.iter().for_each(|(disk_name, pvc)| volumes::add_pvc(&mut spec, disk_name, pvc));
        self.configure_runner(get_runner_container(&mut spec), new_pod);
        let spec = self
            .constraints
            .iter()
            .fold(placement::reset_placement(spec, &new_pod.run_config), placement::add_constraints);

        let mut metadata = new_pod.build_metadata(vm, inherit_metadata(source_pod.metadata)?);
        metadata.owner_references = Some(vec![
            OwnerReference { controller: None, ..new_pod.run_config.to_owner_reference() },
            OwnerReference { controller: Some(true), ..self.migration.clone() },
        ]);
        Ok(Pod { metadata, spec: Some(spec), status: None })
    }

    fn configure_runner(&self, runner_container: &mut Container, new_pod: &NewPod) {
        let env = runner_container.env.get_or_insert_default();
        for new_variable in [new_pod.run_config.to_env(), build_json_env(pod::DEVICES_ENV, &new_pod.devices)] {
            match env.iter_mut().find(|variable| variable.name == new_variable.name) {
                Some(variable) => *variable = new_variable,
                None => env.push(new_variable),
            }
        }
        // The startup probe keeps the pod out of Services until the guest has migrated. It does not depend on the
        // controller, and stops running once it has succeeded.
        runner_container.startup_probe = Some(Probe {
            exec: Some(ExecAction { command: Some(vec![pod::RUNNER_BINARY.into(), "await-guest".into()]) }),
            period_seconds: Some(1),
            timeout_seconds: Some(100),
            failure_threshold: Some(i32::MAX),
            ..Probe::default()
        });
        let resources = runner_container.resources.get_or_insert_default();
        if let Some(ResourceRequirements { requests, limits, .. }) = self.size.map(ResourceRequirements::from) {
            resources.requests.get_or_insert_default().extend(requests.unwrap_or_default());
            resources.limits.get_or_insert_default().extend(limits.unwrap_or_default());
        }
        // The source pod has `USERFAULTFD_RESOURCE` if it was the target of a post-copy migration.
        for quantities in resources.requests.iter_mut().chain(&mut resources.limits) {
            quantities.remove(USERFAULTFD_RESOURCE);
        }
        request_devices(runner_container, self.uses_post_copy.then_some(USERFAULTFD_RESOURCE));
    }
}

/// Pins each image to the ID that the source pod runs.
fn pin_images(containers: &mut [Container], statuses: &[ContainerStatus]) {
    for container in containers {
        if let Some(status) =
            statuses.iter().find(|status| status.name == container.name && !status.image_id.is_empty())
        {
            pin_image(container, &status.image_id);
        }
    }
}

/// Returns the source pod's labels and annotations that the controller or admission set, except copies of the VM's.
///
/// Keys set at admission show sidecar injectors that their sidecar is already present. Keys that another field manager
/// wrote later apply only to the source: a CNI plugin would read its address annotation as the target's address.
fn inherit_metadata(source_metadata: ObjectMeta) -> Result<Metadata> {
    let managers = source_metadata.managed_fields.unwrap_or_default();
    let foreign_managers = managers.iter().filter(|entry| entry.manager.as_deref() != Some(crate::CONTROLLER_NAME));
    let foreign_fields: Vec<_> = foreign_managers.filter_map(|entry| entry.fields_v1.as_ref()).collect();
    let remove_foreign_keys = |field: &str, entries: Option<BTreeMap<String, String>>| {
        let mut entries = entries.unwrap_or_default();
        entries.retain(|key, _| {
            foreign_fields.iter().all(|fields| fields.0["f:metadata"][field][format!("f:{key}")].is_null())
        });
        entries
    };
    let mut metadata = metadata::remove_copied_keys(Metadata {
        labels: remove_foreign_keys("f:labels", source_metadata.labels),
        annotations: remove_foreign_keys("f:annotations", source_metadata.annotations),
    })?;
    metadata.annotations.remove(NETWORK_STATUS_ANNOTATION);
    metadata.annotations.remove(DEFAULT_PRIORITY_CLASS_ANNOTATION);
    if let Some(patched_annotation) = metadata.annotations.get_mut(PATCHED_ANNOTATION) {
        *patched_annotation = PLACEMENT_PATCHES_PENDING.into();
    }
    Ok(metadata)
}
