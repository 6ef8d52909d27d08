//! Collects the input of a DataVolume's planner. A DataVolume without pods is observed from the cache if its plan
//! tolerates stale input.

use std::sync::Arc;

use anyhow::Result;
use bellows_protocol::import::PROGRESS_PREFIX;
use bellows_shared::config::VirtualMachineConfigSpec;
use bellows_shared::data_volume::{DataVolume, Source};
use bellows_shared::names::{DATA_VOLUME_LABEL, HELPER_FOR_LABEL, PROTOCOL_LABEL};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use tokio::sync::Notify;

use super::objects::{self, ATTEMPT_ANNOTATION};
use crate::cache::Key;
use crate::context::Context;
use crate::kubernetes::finalizers::has_finalizer;
use crate::kubernetes::list::list_selected_objects;
use crate::model::{Pvc, RunnerPod};

#[derive(Clone)]
pub struct ObservedDataVolume {
    /// The last known version if `is_deleted`.
    pub volume: Arc<DataVolume>,
    pub is_deleted: bool,
    pub pvc: Option<Arc<Pvc>>,
    /// Whether the PVC's storage class has `volumeBindingMode: WaitForFirstConsumer`.
    pub waits_for_first_consumer: bool,
    pub importer: Option<ObservedHelperPod>,
    /// The progress in the importer's last log line.
    pub progress: Option<String>,
    pub source_pvc: Option<Arc<Pvc>>,
    /// The pod that serves the source PVC.
    pub server: Option<ObservedHelperPod>,
    /// The name of a pod that may write to the source PVC.
    pub source_writer_name: Option<String>,
    pub is_namespace_terminating: bool,
    pub config: Arc<VirtualMachineConfigSpec>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ObservedHelperPod {
    pub namespace: String,
    pub pod: RunnerPod,
    /// True if the pod has provably stopped.
    pub has_stopped: bool,
}

impl ObservedDataVolume {
    pub fn new(volume: Arc<DataVolume>, now: Timestamp) -> Self {
        Self {
            volume,
            is_deleted: false,
            pvc: None,
            waits_for_first_consumer: false,
            importer: None,
            progress: None,
            source_pvc: None,
            server: None,
            source_writer_name: None,
            is_namespace_terminating: false,
            config: Arc::default(),
            now,
        }
    }

    pub fn uid(&self) -> &str {
        self.volume.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.volume.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Pods are created, and the source is locked, only while the DataVolume has the finalizer.
    pub fn has_finalizer(&self) -> bool {
        !self.is_deleted && has_finalizer(&*self.volume)
    }

    pub fn list_pods(&self) -> impl Iterator<Item = &ObservedHelperPod> {
        self.server.iter().chain(&self.importer)
    }

    /// Returns the key of the PVC to clone.
    pub fn get_source_key(&self) -> Option<Key> {
        let Source::Pvc(source) = &self.volume.spec.source else { return None };
        Some(Key {
            namespace: source.namespace.as_deref().unwrap_or(self.namespace()).into(),
            name: source.name.clone(),
        })
    }

    /// Sets `pvc`, and the fields that the cache supplies.
    fn set_fields_from_cache(&mut self, context: &Context, pvc: Option<Arc<Pvc>>, subscriber: &Arc<Notify>) {
        let cache = &context.cache;
        let storage_class = pvc
            .as_ref()
            .and_then(|pvc| cache.storage_classes.get_and_subscribe("", pvc.storage_class_name.as_ref()?, subscriber));
        let storage_class = storage_class.as_deref().copied().unwrap_or_default();
        self.waits_for_first_consumer = storage_class.waits_for_first_consumer;
        self.pvc = pvc.map(|pvc| pvc.with_class(storage_class));
        // A finished clone does not subscribe to its source.
        let is_finished = self.volume.status.as_ref().is_some_and(|status| status.finished_at.is_some());
        let source_key = self.get_source_key().filter(|_| !is_finished);
        self.source_pvc = source_key
            .and_then(|source_key| cache.pvcs.get_and_subscribe(&source_key.namespace, &source_key.name, subscriber));
        self.is_namespace_terminating = cache.is_namespace_terminating(self.namespace(), Some(subscriber));
        self.config = cache.get_config();
    }
}

impl ObservedHelperPod {
    /// Returns the number of attempts that had failed when the pod was created.
    pub fn get_failed_attempt_count(&self) -> Option<i32> {
        self.pod.annotations.get(ATTEMPT_ANNOTATION)?.parse().ok()
    }

    pub async fn from_pod(context: &Context, pod: Pod) -> Result<Option<Self>> {
        let (Some(namespace), Some(pod)) = (pod.namespace(), RunnerPod::from_pod(pod)) else { return Ok(None) };
        Ok(Some(Self { namespace, has_stopped: context.has_pod_stopped(&pod).await?, pod }))
    }
}

/// Returns `None` if the DataVolume may have pods. Regardless of the result, `subscriber` is notified of the next
/// change to the DataVolume or its PVC.
pub fn observe_from_cache(
    context: &Context,
    last_known_volume: &DataVolume,
    subscriber: &Arc<Notify>,
) -> Option<ObservedDataVolume> {
    let Key { namespace, name } = Key::from_metadata(&last_known_volume.metadata);
    let pvc = context.cache.pvcs.get_and_subscribe(&namespace, &name, subscriber);
    let volume = context
        .cache
        .data_volumes
        .get_and_subscribe(&namespace, &name, subscriber)
        .filter(|volume| volume.uid() == last_known_volume.uid())?;
    let mut observed = ObservedDataVolume::new(volume, Timestamp::now());
    observed.set_fields_from_cache(context, pvc, subscriber);
    Some(observed).filter(|observed| !observed.has_finalizer())
}

pub async fn observe_from_api_server(
    context: &Context,
    last_known_volume: &Arc<DataVolume>,
    subscriber: &Arc<Notify>,
) -> Result<ObservedDataVolume> {
    let key = Key::from_metadata(&last_known_volume.metadata);
    let volume = context.get_api::<DataVolume>(&key.namespace).get_opt(&key.name).await?;
    let volume = volume.filter(|volume| volume.uid() == last_known_volume.uid()).map(Arc::new);
    let mut observed = ObservedDataVolume {
        is_deleted: volume.is_none(),
        ..ObservedDataVolume::new(volume.unwrap_or(last_known_volume.clone()), Timestamp::now())
    };
    observed.set_fields_from_cache(context, read_pvc(context, &key).await?, subscriber);
    if !observed.has_finalizer() && !observed.is_deleted && observed.volume.metadata.deletion_timestamp.is_none() {
        return Ok(observed);
    }

    observed.importer = read_helper_pod(context, &key.namespace, &objects::format_importer_name(&observed)).await?;
    if let Some(importer) = observed.importer.as_ref().filter(|importer| importer.pod.get_running_ip().is_some()) {
        observed.progress = read_progress(context, importer).await;
    }
    if let Some(source_key) = observed.get_source_key() {
        observed.source_pvc = read_pvc(context, &source_key).await?;
        observed.server =
            read_helper_pod(context, &source_key.namespace, &objects::format_server_name(&observed)).await?;
    }
    Ok(observed)
}

async fn read_pvc(context: &Context, key: &Key) -> Result<Option<Arc<Pvc>>> {
    let pvc = context.get_api::<PersistentVolumeClaim>(&key.namespace).get_opt(&key.name).await?;
    Ok(pvc.as_ref().map(Pvc::from_pvc).map(Arc::new))
}

async fn read_helper_pod(context: &Context, namespace: &str, name: &str) -> Result<Option<ObservedHelperPod>> {
    match context.get_api::<Pod>(namespace).get_opt(name).await? {
        Some(pod) => ObservedHelperPod::from_pod(context, pod).await,
        None => Ok(None),
    }
}

/// Returns `None` if kubelet does not respond within 2 s.
async fn read_progress(context: &Context, importer: &ObservedHelperPod) -> Option<String> {
    let log_params = LogParams { tail_lines: Some(1), limit_bytes: Some(32), ..LogParams::default() };
    let pod_api = context.get_api::<Pod>(&importer.namespace);
    let log_result =
        tokio::time::timeout(std::time::Duration::from_secs(2), pod_api.logs(&importer.pod.name, &log_params)).await;
    Some(log_result.ok()?.ok()?.trim_end().strip_prefix(PROGRESS_PREFIX)?.to_owned())
}

/// Returns the name of a pod that may write to the source PVC. Pods that Bellows did not create acquire no lock, and
/// are not watched.
pub async fn find_source_writer(context: &Context, observed: &ObservedDataVolume) -> Result<Option<String>> {
    let Some(source_key) = observed.get_source_key() else { return Ok(None) };
    let params = ListParams::default()
        .fields("status.phase!=Succeeded,status.phase!=Failed")
        .labels(&format!("!{PROTOCOL_LABEL},!{HELPER_FOR_LABEL},!{DATA_VOLUME_LABEL}"));
    let select_writer = |pod: Pod| {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        let mut pvc_sources = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
        pvc_sources
            .any(|pvc_source| pvc_source.claim_name == source_key.name && pvc_source.read_only != Some(true))
            .then(|| pod.name_any())
    };
    Ok(list_selected_objects(context.get_api(&source_key.namespace), params, select_writer).await?.into_iter().next())
}
