//! Helper pods, which run a job with the runner's image and have no guest.

use std::collections::BTreeMap;

use bellows_protocol::pod;
use bellows_shared::config::Workloads;
use bellows_shared::names::{FINALIZER, HELPER_FOR_LABEL, NODE_AGENT_RESOURCE, RUNNER_CONTAINER, VM_UID_LABEL};
use bellows_shared::run_config::{PvcMount, RunConfig, build_json_env};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceRequirements, SecurityContext, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use serde::Serialize;

use super::container::{pin_image, request_devices, to_non_empty_vec};
use super::runner::RunnerImage;
use super::security::{DISK_CAPABILITIES, build_security_context};
use super::{placement, service_mesh, volumes};

#[derive(Clone, Debug)]
pub struct HelperPod {
    pub metadata: ObjectMeta,
    /// Has exactly one container.
    pub spec: PodSpec,
}

impl HelperPod {
    /// Builds a pod that runs `command` once, as root with only [`DISK_CAPABILITIES`].
    pub fn new(name: &str, labels: &[(&str, &str)], command: &[&str]) -> Self {
        let build_quantities = |cpu: &str, memory: &str| {
            Some(BTreeMap::from([("cpu".into(), Quantity(cpu.into())), ("memory".into(), Quantity(memory.into()))]))
        };
        let container = Container {
            name: RUNNER_CONTAINER.into(),
            command: Some(command.iter().map(ToString::to_string).collect()),
            resources: Some(ResourceRequirements {
                requests: build_quantities("10m", "32Mi"),
                limits: build_quantities("2", "512Mi"),
                claims: None,
            }),
            security_context: Some(SecurityContext {
                run_as_user: Some(0),
                ..build_security_context(&DISK_CAPABILITIES)
            }),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..Container::default()
        };
        Self {
            metadata: ObjectMeta {
                name: Some(name.into()),
                labels: Some(labels.iter().map(|&(key, value)| (key.into(), value.into())).collect()),
                finalizers: Some(vec![FINALIZER.into()]),
                ..ObjectMeta::default()
            },
            spec: PodSpec {
                containers: vec![container],
                restart_policy: Some("Never".into()),
                automount_service_account_token: Some(false),
                enable_service_links: Some(false),
                termination_grace_period_seconds: Some(5),
                ..PodSpec::default()
            },
        }
    }

    /// Builds a helper pod owned by the VM, with its service account, image pull secrets and priority class.
    pub fn for_vm(run_config: &RunConfig, name: &str, command: &[&str]) -> Self {
        let mut helper =
            Self::new(name, &[(HELPER_FOR_LABEL, &run_config.name), (VM_UID_LABEL, &run_config.uid)], command);
        helper.metadata.owner_references = Some(vec![run_config.to_owner_reference()]);
        helper.spec.image_pull_secrets = to_non_empty_vec(&run_config.spec.image_pull_secrets);
        helper.spec.service_account_name = run_config.spec.service_account_name.clone();
        helper.spec.priority_class_name = run_config.spec.priority_class_name.clone();
        helper
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn container_mut(&mut self) -> &mut Container {
        &mut self.spec.containers[0]
    }

    pub fn with_job_spec(mut self, job_spec: &impl Serialize) -> Self {
        self.container_mut().env.get_or_insert_default().push(build_json_env(pod::JOB_SPEC_ENV, job_spec));
        self
    }

    /// Mounts `pvc` at [`pod::get_pvc_path`] of `disk_name`.
    pub fn with_pvc(mut self, disk_name: &str, pvc: &PvcMount) -> Self {
        volumes::add_pvc(&mut self.spec, disk_name, pvc);
        self
    }

    /// Mounts the TLS credentials in the Secret `secret_name`.
    pub fn with_credentials(mut self, secret_name: String) -> Self {
        let (volume, mount) = volumes::build_credentials_volume(secret_name);
        self.spec.volumes.get_or_insert_default().push(volume);
        self.container_mut().volume_mounts.get_or_insert_default().push(mount);
        self
    }

    /// Gives the pod the node agent's socket and the image `runner_image_id`, to pass a disk to that runner.
    pub fn with_runner_access(mut self, runner_image_id: Option<&str>) -> Self {
        request_devices(self.container_mut(), [NODE_AGENT_RESOURCE]);
        if let Some(image_id) = runner_image_id {
            pin_image(self.container_mut(), image_id);
        }
        self
    }

    /// Adds `constraints` to the pod's scheduling constraints.
    pub fn with_constraints(mut self, constraints: &Workloads) -> Self {
        self.spec = placement::add_constraints(self.spec, constraints);
        self
    }

    /// Pins the pod to `node_name`, even if that node is cordoned. Uses affinity rather than `nodeName`, so that the
    /// scheduler still binds the pod's PVCs.
    pub fn with_node(mut self, node_name: &str) -> Self {
        self.spec.tolerations = Some(vec![Toleration { operator: Some("Exists".into()), ..Toleration::default() }]);
        self.with_constraints(&placement::build_node_name_constraint("In", node_name))
    }

    pub fn into_pod(mut self, runner_image: &RunnerImage) -> Pod {
        self.container_mut().image.get_or_insert_with(|| runner_image.image.clone());
        self.container_mut().image_pull_policy.get_or_insert_with(|| runner_image.pull_policy.clone());
        runner_image.add_pull_secrets(&mut self.spec);
        let opt_out_metadata = service_mesh::build_opt_out(&self.metadata);
        self.metadata.labels.get_or_insert_default().extend(opt_out_metadata.labels);
        self.metadata.annotations.get_or_insert_default().extend(opt_out_metadata.annotations);
        Pod { metadata: self.metadata, spec: Some(self.spec), status: None }
    }
}
