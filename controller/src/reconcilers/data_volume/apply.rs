//! Applies a DataVolume's plan.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use bellows_certs::Identity;
use bellows_shared::data_volume::DataVolume;
use bellows_shared::holders::{self, Holders};
use bellows_shared::names::{DATA_VOLUME_LABEL, DISK_ANNOTATION, POPULATION_PENDING_ANNOTATION};
use bellows_shared::run_config::VolumeContent;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ObjectMeta, Patch, PostParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::{info, warn};

use super::objects::{self, VOLUME_ANNOTATION};
use super::observe::{ObservedDataVolume, ObservedHelperPod};
use super::plan::{self, Step};
use crate::cache::Key;
use crate::context::Context;
use crate::kubernetes::errors::{format_error, get_status_code, ignore_not_found};
use crate::kubernetes::finalizers::{build_finalizer_patch, build_pod_finalizer_metadata};
use crate::kubernetes::patch::{build_conditional_patch, build_delete_params, build_patch_params};
use crate::model::{Pvc, RAW_DISK};
use crate::pods::helper::HelperPod;
use crate::reconcilers::pvc::{acquire_read_lock, patch_pvc_metadata};

pub async fn apply_steps(context: &Context, observed: &ObservedDataVolume, steps: Vec<Step>) -> Result<()> {
    let _write_guard = context.leadership.begin_write().await;
    let applier = Applier { context, observed };
    for step in steps {
        let object_description = match step {
            Step::CreatePvc => Some("the PVC"),
            Step::CreateServerPod => Some("the clone source pod"),
            Step::CreateImporterPod(_) => Some("the importer pod"),
            _ => None,
        };
        match (applier.apply_step(step).await, object_description) {
            (Err(error), Some(description)) if matches!(get_status_code(&error), Some(400 | 403 | 422)) => {
                for step in plan::plan_after_rejection(
                    observed,
                    format!("cannot create {description}: {}", format_error(&error)),
                )
                .steps
                {
                    applier.apply_step(step).await?;
                }
            }
            (result, _) => result?,
        }
    }
    Ok(())
}

/// Removes a pod whose DataVolume was deleted, by manual removal of its finalizer, while no controller ran.
pub async fn remove_orphaned_pod(context: Arc<Context>, pod: Pod) {
    let removal_future = async {
        let Some((namespace, volume_name)) =
            pod.annotations().get(VOLUME_ANNOTATION).and_then(|key| key.split_once('/'))
        else {
            return Ok(());
        };
        let volume = context.get_api::<DataVolume>(namespace).get_metadata_opt(volume_name).await?;
        if volume.and_then(|volume| volume.uid()).as_ref() == pod.labels().get(DATA_VOLUME_LABEL) {
            return Ok(());
        }
        match ObservedHelperPod::from_pod(&context, pod.clone()).await?.as_ref().and_then(plan::plan_pod_removal) {
            Some(Step::DeletePod(helper)) => delete_pod(&context, &helper).await,
            Some(Step::RemovePodFinalizer(helper)) => remove_pod_finalizer(&context, &helper).await,
            _ => Ok(()),
        }
    };
    if let Err(error) = removal_future.await {
        warn!(namespace = pod.namespace(), pod = pod.name_any(), "cannot remove an orphaned pod: {error:#}");
    }
}

struct Applier<'a> {
    context: &'a Context,
    observed: &'a ObservedDataVolume,
}

impl Applier<'_> {
    async fn apply_step(&self, step: Step) -> Result<()> {
        let Self { context, observed } = *self;
        ensure!(context.leadership.is_held(), "the leader Lease has expired");
        let volume = &*observed.volume;
        let namespace = observed.namespace();
        let volume_api = context.get_api::<DataVolume>(namespace);
        let volume_key = Key::from_metadata(&volume.metadata);
        let get_pvc = || observed.pvc.as_deref().with_context(|| format!("PVC {volume_key} does not exist"));
        let get_source_pvc = || {
            let source_pvc = observed.source_pvc.as_deref().zip(observed.get_source_key());
            source_pvc.with_context(|| format!("the source PVC of DataVolume {volume_key} does not exist"))
        };
        match step {
            Step::WriteStatus(status) => {
                let patch = build_conditional_patch(volume, "/status", &status);
                let patch_result = volume_api.patch_status(&volume.name_any(), &build_patch_params(), &patch).await;
                self.cache_volume(
                    patch_result.with_context(|| format!("cannot write the status of DataVolume {volume_key}"))?,
                );
                if status.phase != volume.get_phase() {
                    info!(phase = ?status.phase, "{}", status.message.unwrap_or_default());
                }
            }
            Step::SetFinalizer(is_present) => {
                let patch = build_finalizer_patch(volume, is_present);
                let patch_result = volume_api.patch(&volume.name_any(), &build_patch_params(), &patch).await;
                self.cache_volume(
                    patch_result.with_context(|| format!("cannot update the finalizers of DataVolume {volume_key}"))?,
                );
            }
            Step::CreatePvc => {
                let created_pvc =
                    context.get_api(namespace).create(&PostParams::default(), &objects::build_pvc(observed)?).await?;
                context.cache.insert_pvc(&created_pvc);
            }
            Step::MarkPvcPopulated => {
                let holders = get_pvc()?.holders.without_holder(observed.uid()).to_annotation();
                let mut annotations = json!({ POPULATION_PENDING_ANNOTATION: null, holders::ANNOTATION: holders });
                if get_pvc()?.content < VolumeContent::Disk {
                    annotations[DISK_ANNOTATION] = json!(RAW_DISK);
                }
                annotate_pvc(context, namespace, get_pvc()?, annotations).await?;
            }
            Step::UnlockPvc => {
                set_holders(context, namespace, get_pvc()?, get_pvc()?.holders.without_holder(observed.uid())).await?
            }
            Step::LockSourceShared(holders) => {
                let (source_pvc, source_key) = get_source_pvc()?;
                let lock_result = acquire_read_lock(context, &source_key.namespace, source_pvc, &holders).await;
                lock_result.with_context(|| format!("cannot lock PVC {source_key} for reading"))?;
            }
            Step::UnlockSource => {
                let (source_pvc, source_key) = get_source_pvc()?;
                set_holders(
                    context,
                    &source_key.namespace,
                    source_pvc,
                    source_pvc.holders.without_holder(observed.uid()),
                )
                .await?;
            }
            Step::DeleteSecrets => {
                self.delete_secret(namespace).await?;
                if let Some(source_key) =
                    observed.get_source_key().filter(|source_key| source_key.namespace != namespace)
                {
                    self.delete_secret(&source_key.namespace).await?;
                }
            }
            Step::CreateServerPod => {
                let (source_pvc, source_key) = get_source_pvc()?;
                let api_version = "v1".into();
                let kind = PersistentVolumeClaim::kind(&()).into();
                let owner = OwnerReference {
                    api_version,
                    kind,
                    name: source_key.name,
                    uid: source_pvc.uid.clone(),
                    ..Default::default()
                };
                self.issue_certificate(&source_key.namespace, Some(owner)).await?;
                if source_key.namespace != namespace {
                    self.issue_certificate(namespace, volume.owner_ref(&())).await?;
                }
                self.create_pod(&source_key.namespace, objects::build_server_pod(observed, source_pvc)).await?;
            }
            Step::CreateImporterPod(server_ip) => {
                self.create_pod(namespace, objects::build_importer_pod(observed, get_pvc()?, server_ip)?).await?
            }
            Step::DeletePod(helper) => delete_pod(context, &helper).await?,
            Step::RemovePodFinalizer(helper) => remove_pod_finalizer(context, &helper).await?,
        }
        Ok(())
    }

    fn cache_volume(&self, volume: DataVolume) {
        self.context.cache.data_volumes.update(&volume.metadata.clone(), volume);
    }

    /// Replaces the clone's Secret in `namespace`. Each attempt has a new certificate, so no renewal is needed.
    async fn issue_certificate(&self, namespace: &str, owner: Option<OwnerReference>) -> Result<()> {
        let authority = self.context.authority.borrow().clone();
        let secret_data = authority
            .issue_credentials(&Identity::for_runner(self.observed.uid()).to_dns_name(), Timestamp::now())?
            .to_secret_data();
        let name = Some(objects::format_secret_name(self.observed));
        let owner_references = Some(owner.into_iter().collect());
        let metadata = ObjectMeta { name, owner_references, ..ObjectMeta::default() };
        self.delete_secret(namespace).await?;
        let secret = Secret { metadata, data: Some(secret_data), ..Secret::default() };
        Ok(self.context.get_api(namespace).create(&PostParams::default(), &secret).await.map(drop)?)
    }

    async fn delete_secret(&self, namespace: &str) -> Result<()> {
        let secret_api = self.context.get_api::<Secret>(namespace);
        ignore_not_found(secret_api.delete(&objects::format_secret_name(self.observed), &DeleteParams::default()).await)
    }

    /// Copies the tolerations of the VMs that use the DataVolume, because a volume that was bound for one of them may
    /// be on a tainted node.
    async fn create_pod(&self, namespace: &str, mut helper: HelperPod) -> Result<()> {
        let Self { context, observed } = *self;
        if namespace == observed.namespace() {
            helper.spec.tolerations =
                Some(context.cache.list_consumer_tolerations(namespace, &observed.volume.name_any()));
        }
        let pod = helper.with_constraints(&context.cache.get_config().workloads.clone().unwrap_or_default());
        context.create_pod(namespace, pod.into_pod(&context.runner_image)).await?;
        Ok(())
    }
}

pub async fn set_holders(context: &Context, namespace: &str, pvc: &Pvc, holders: Holders) -> Result<()> {
    annotate_pvc(context, namespace, pvc, json!({ holders::ANNOTATION: holders.to_annotation() })).await
}

/// Fails with a conflict if the `resourceVersion` of `pvc` has changed since it was observed.
async fn annotate_pvc(context: &Context, namespace: &str, pvc: &Pvc, annotations: Value) -> Result<()> {
    let metadata = json!({ "resourceVersion": pvc.resource_version, "annotations": annotations });
    let patch_result = patch_pvc_metadata(context, namespace, &pvc.name, metadata).await;
    patch_result.with_context(|| format!("cannot annotate PVC {namespace}/{}", pvc.name))?;
    Ok(())
}

async fn delete_pod(context: &Context, ObservedHelperPod { namespace, pod, .. }: &ObservedHelperPod) -> Result<()> {
    let params = build_delete_params(Some(pod.uid.clone()));
    ignore_not_found(context.get_api::<Pod>(namespace).delete(&pod.name, &params).await)
}

async fn remove_pod_finalizer(
    context: &Context,
    ObservedHelperPod { namespace, pod, .. }: &ObservedHelperPod,
) -> Result<()> {
    let mut metadata = build_pod_finalizer_metadata(false);
    metadata["uid"] = json!(pod.uid);
    let patch = json!({ "metadata": metadata });
    ignore_not_found(
        context.get_api::<Pod>(namespace).patch(&pod.name, &build_patch_params(), &Patch::Strategic(patch)).await,
    )
}
