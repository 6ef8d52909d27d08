//! A runner pod with its metadata.

use bellows_protocol::devices::Devices;
use bellows_protocol::pod;
use bellows_shared::config::{Proxy, Workloads};
use bellows_shared::names::{FINALIZER, PROTOCOL_LABEL};
use bellows_shared::run_config::{RunConfig, build_json_env};
use bellows_shared::vm::VirtualMachine;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;

use super::spec::{RunnerImage, build_pod_spec};
use crate::model::PodSize;
use crate::pods::container::get_runner_container;
use crate::pods::metadata::{self, Metadata};
use crate::pods::{service_mesh, size};

/// Tells the descheduler that an eviction which is denied may have started a migration.
const REQUEST_EVICT_ONLY_ANNOTATION: &str = "descheduler.alpha.kubernetes.io/request-evict-only";

#[derive(Debug)]
pub(crate) struct NewPod {
    pub name: String,
    pub attempt: i32,
    pub run_config: RunConfig,
    pub devices: Devices,
    /// The value of the Multus networks annotation.
    pub networks_annotation: Option<String>,
    pub migration_target: Option<MigrationTarget>,
}

/// The settings in which a migration's target pod differs from its source pod.
#[derive(Debug)]
pub(crate) struct MigrationTarget {
    pub migration: OwnerReference,
    pub source_pod_name: String,
    pub constraints: Vec<Workloads>,
    pub uses_post_copy: bool,
    /// Replaces the size of the source pod.
    pub size: Option<PodSize>,
}

impl NewPod {
    /// Builds the pod of a run that boots the guest. For a migration target, use [`MigrationTarget::copy_source_pod`].
    pub fn build_pod(&self, vm: &VirtualMachine, runner_image: &RunnerImage, proxy: Option<&Proxy>) -> Pod {
        let run_config = &self.run_config;
        let mut spec = build_pod_spec(
            run_config,
            runner_image,
            size::build_resources(run_config, size::compute_initial_size(run_config)),
        );
        let env = get_runner_container(&mut spec).env.get_or_insert_default();
        env.push(build_json_env(pod::DEVICES_ENV, &self.devices));
        // Only the entrypoint lookup uses the proxy.
        env.extend(proxy.filter(|_| run_config.spec.guest.command.is_empty()).into_iter().flat_map(Proxy::to_env));
        let mut base_metadata = service_mesh::build_opt_out(&vm.metadata);
        base_metadata.labels.insert(PROTOCOL_LABEL.into(), bellows_protocol::VERSION.to_string());
        base_metadata.annotations.insert(REQUEST_EVICT_ONLY_ANNOTATION.into(), String::new());
        let metadata = self.build_metadata(vm, base_metadata);
        Pod { metadata, spec: Some(spec), status: None }
    }

    /// Adds the pod's name, its owner and the VM's labels and annotations to `base_metadata`.
    pub(super) fn build_metadata(&self, vm: &VirtualMachine, mut base_metadata: Metadata) -> ObjectMeta {
        let vm = VirtualMachine { metadata: vm.metadata.clone(), spec: self.run_config.spec.clone(), status: None };
        let Metadata { labels, annotations } = metadata::build_desired_metadata(&vm, self.networks_annotation.clone());
        base_metadata.labels.extend(labels);
        base_metadata.annotations.extend(annotations);
        ObjectMeta {
            name: Some(self.name.clone()),
            labels: Some(base_metadata.labels),
            annotations: Some(base_metadata.annotations),
            finalizers: Some(vec![FINALIZER.into()]),
            owner_references: Some(vec![self.run_config.to_owner_reference()]),
            ..ObjectMeta::default()
        }
    }
}
