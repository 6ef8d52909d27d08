//! Writes to runner pods and helper pods.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use bellows_shared::names::{GUEST_READY_CONDITION, RUNNER_CONTAINER};
use bellows_shared::run_config::build_vm_owner_reference;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::{Value, json};

use super::Applier;
use crate::kubernetes::conditions::{format_condition_status, truncate_to_seconds};
use crate::kubernetes::errors::{format_error, get_api_status, is_not_found};
use crate::kubernetes::patch::build_patch_params;
use crate::model::{FailedCreation, FailedResize, PodSize, RunnerPod};
use crate::pods::helper::HelperPod;
use crate::pods::runner::NewPod;
use crate::reconcilers::virtual_machine::events;

impl Applier<'_> {
    /// Creates a runner pod, after the Secrets that it mounts. A failure is recorded for the planner.
    pub(super) async fn create_pod(&mut self, new_pod: NewPod) {
        let context = self.context;
        let vm = self.get_vm();
        let create_request = async {
            let pod = self.prepare_pod(&new_pod).await.map_err(|error| (true, error))?;
            context.create_pod(&self.entry.key.namespace, pod).await.map_err(|error| {
                let error = anyhow::Error::from(error);
                // After any other error, the pod may have been created.
                let is_rejected = get_api_status(&error).is_some_and(|status| {
                    (400..500).contains(&status.code) || status.message.contains("failed calling webhook")
                });
                (is_rejected, error)
            })
        };
        match create_request.await {
            Ok(pod) => {
                if new_pod.migration_target.is_none() {
                    context.metrics.record_pod_creation(&vm);
                }
                context.events.publish_event(&*vm, events::build_pod_created_event(&new_pod.name));
                if let Some(pod) = RunnerPod::from_pod(pod) {
                    self.entry.lock_objects().pods.insert(pod);
                }
            }
            Err((is_rejected, error)) => {
                let NewPod { name: pod_name, attempt, .. } = new_pod;
                self.worker_state.failed_creation =
                    Some(FailedCreation { pod_name, attempt, is_rejected, error: format_error(&error) });
            }
        }
    }

    async fn prepare_pod(&mut self, new_pod: &NewPod) -> Result<Pod> {
        let context = self.context;
        let vm = self.get_vm();
        if let Some(target) = &new_pod.migration_target {
            let source_pod = self
                .get_api::<Pod>()
                .get(&target.source_pod_name)
                .await
                .with_context(|| format!("cannot get source pod {}", target.source_pod_name))?;
            let mut target_pod = target.copy_source_pod(source_pod, new_pod, &vm)?;
            self.context.runner_image.add_pull_secrets(target_pod.spec.get_or_insert_default());
            return Ok(target_pod);
        }
        let ((), credentials) = tokio::try_join!(
            context.secrets.ensure_ssh_secret(&new_pod.run_config),
            context.secrets.ensure_runner_secret(&new_pod.run_config)
        )?;
        self.worker_state.secret_credentials = Some(Arc::new(credentials));
        Ok(new_pod.build_pod(&vm, &context.runner_image, context.cache.get_config().proxy.as_ref()))
    }

    pub(super) async fn create_helper_pod(&mut self, helper: HelperPod) -> Result<()> {
        let pod_name = helper.name().to_owned();
        let response =
            self.context.create_pod(&self.entry.key.namespace, helper.into_pod(&self.context.runner_image)).await;
        if let Some(pod) =
            self.record_write_failure(pod_name, response.map_err(Into::into))?.and_then(RunnerPod::from_pod)
        {
            self.entry.lock_objects().helpers.insert(pod);
        }
        Ok(())
    }

    pub(super) async fn restore_vm_owner(&self, pod: &RunnerPod) -> Result<()> {
        let vm = self.get_vm();
        let owner_removals = pod.migration_owner_uid.iter().map(|uid| json!({ "$patch": "delete", "uid": uid }));
        let owner_references: Vec<_> = owner_removals
            .chain([json!(build_vm_owner_reference(&vm.name_any(), &vm.uid().unwrap_or_default()))])
            .collect();
        // `resourceVersion` is a precondition, because the pod may have been orphaned since it was observed.
        self.patch_pod_metadata(
            pod,
            json!({ "resourceVersion": pod.resource_version, "ownerReferences": owner_references }),
        )
        .await
    }

    pub(super) async fn resize_pod(&mut self, pod: &RunnerPod, size: PodSize) -> Result<()> {
        let container = json!({ "name": RUNNER_CONTAINER, "resources": ResourceRequirements::from(size) });
        let patch = Patch::Strategic(json!({ "metadata": { "uid": pod.uid }, "spec": { "containers": [container] } }));
        let response = self.get_api().patch_resize(&pod.name, &build_patch_params(), &patch).await;
        let failure_count = self
            .worker_state
            .failed_resize
            .take()
            .filter(|previous_failure| previous_failure.size == size)
            .map_or(1, |previous_failure| previous_failure.failure_count + 1);
        if let Err(error) = self.cache_pod(pod, response) {
            self.worker_state.failed_resize =
                Some(FailedResize { size, error: format_error(&error), failure_count, failed_at: Timestamp::now() });
        }
        Ok(())
    }

    pub(super) async fn set_guest_ready(&self, pod: &RunnerPod, is_ready: bool) -> Result<()> {
        let condition = json!({
            "type": GUEST_READY_CONDITION,
            "status": format_condition_status(is_ready),
            "lastTransitionTime": truncate_to_seconds(Timestamp::now()),
        });
        let patch = json!({ "metadata": { "uid": pod.uid }, "status": { "conditions": [condition] } });
        self.cache_pod(
            pod,
            self.get_api().patch_status(&pod.name, &build_patch_params(), &Patch::Strategic(patch)).await,
        )
    }

    pub(super) async fn patch_pod_metadata(&self, pod: &RunnerPod, mut metadata: Value) -> Result<()> {
        metadata["uid"] = json!(pod.uid);
        let response = self
            .get_api::<Pod>()
            .patch(&pod.name, &build_patch_params(), &Patch::Strategic(json!({ "metadata": metadata })))
            .await;
        let is_deleted = response.as_ref().is_ok_and(|response| {
            response.finalizers().is_empty() && response.metadata.deletion_grace_period_seconds == Some(0)
        });
        self.cache_pod(pod, response)?;
        if is_deleted {
            self.entry.lock_objects().select_pod_list(pod).remove(&pod.uid);
        }
        Ok(())
    }

    /// Deletes `pod` if its `resourceVersion` is unchanged, because it may have been orphaned since it was observed.
    pub(super) async fn delete_pod(&self, pod: &RunnerPod, grace_seconds: Option<i64>) -> Result<()> {
        let preconditions =
            Preconditions { uid: Some(pod.uid.clone()), resource_version: Some(pod.resource_version.clone()) };
        let params = DeleteParams {
            grace_period_seconds: grace_seconds.and_then(|grace_seconds| grace_seconds.try_into().ok()),
            ..DeleteParams::default().preconditions(preconditions)
        };
        match self.get_api::<Pod>().delete(&pod.name, &params).await.map(|response| response.left()).transpose() {
            Some(response) => self.cache_pod(pod, response)?,
            None => {
                self.entry.lock_objects().select_pod_list(pod).remove(&pod.uid);
            }
        }
        if let Some(vm) = self.vm.as_ref().filter(|_| pod.deletion.is_none()) {
            self.context.events.publish_event(vm.as_ref(), events::build_pod_deleted_event(&pod.name));
        }
        Ok(())
    }

    /// Caches the response to a write. `NotFound` is not an error, because a deleted pod needs no further step.
    fn cache_pod(&self, pod: &RunnerPod, response: kube::Result<Pod>) -> Result<()> {
        if is_not_found(&response) {
            self.entry.lock_objects().select_pod_list(pod).remove(&pod.uid);
        } else if let Some(pod) = RunnerPod::from_pod(response?) {
            self.entry.lock_objects().select_pod_list(&pod).update(pod);
        }
        Ok(())
    }
}
