//! Applies a plan's steps. No other code writes to a VM or to the objects that it owns.

mod dependents;
mod pods;
mod storage;
mod write_lock;

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::names::{MEMORY_DUMP_ANNOTATION, STARTED_UID_ANNOTATION};
use bellows_shared::vm::{VirtualMachine, VirtualMachineStatus};
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::api::Patch;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;

use super::events;
use super::planner::plan::Step;
use crate::cache::{VersionedList, VmEntry, VmObjects};
use crate::context::Context;
use crate::kubernetes::errors::{format_error, get_status_code, ignore_not_found, is_not_found};
use crate::kubernetes::finalizers::{build_finalizer_patch, build_pod_finalizer_metadata};
use crate::kubernetes::patch::{build_conditional_patch, build_delete_params, build_patch_params, build_post_params};
use crate::model::{WorkerState, WriteFailure};
use crate::reconcilers::pvc::acquire_read_lock;

/// The timeout for all steps of a plan. The planner's `CREATE_REQUEST_TIMEOUT` includes this value.
const APPLY_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Applier<'a> {
    pub context: &'a Context,
    pub entry: &'a VmEntry,
    /// The VM that the plan was computed from, updated by each step that writes it.
    pub vm: Option<Arc<VirtualMachine>>,
    pub worker_state: &'a mut WorkerState,
}

impl Applier<'_> {
    pub async fn apply_steps(mut self, steps: Vec<Step>) -> Result<()> {
        let context = self.context;
        let _write_guard = context.leadership.begin_write().await;
        let apply_future = async {
            for step in steps {
                ensure!(context.leadership.is_held(), "the leader Lease has expired");
                self.apply_step(step).await?;
            }
            Ok(())
        };
        timeout(APPLY_TIMEOUT, apply_future)
            .await
            .with_context(|| format!("timed out applying the plan after {APPLY_TIMEOUT:?}"))?
    }

    async fn apply_step(&mut self, step: Step) -> Result<()> {
        let entry = self.entry;
        let vm_name = &entry.key.name;
        match step {
            Step::WriteStatus(status) => {
                self.write_status(&status).await.with_context(|| format!("cannot write the status of VM {vm_name}"))
            }
            Step::AddVmFinalizer => {
                self.set_vm_finalizer(true).await.with_context(|| format!("cannot add the finalizer to VM {vm_name}"))
            }
            Step::RemoveVmFinalizer => self
                .set_vm_finalizer(false)
                .await
                .with_context(|| format!("cannot remove the finalizer from VM {vm_name}")),
            Step::CreatePod(new_pod) => {
                self.create_pod(*new_pod).await;
                Ok(())
            }
            Step::CreateHelperPod(helper) => {
                let error_context = format!("cannot create helper pod {}", helper.name());
                self.create_helper_pod(*helper).await.context(error_context)
            }
            Step::AddMigrationOwner(pod, owner) => self
                .patch_pod_metadata(&pod, json!({ "ownerReferences": [owner] }))
                .await
                .with_context(|| format!("cannot add the migration as an owner of pod {}", pod.name)),
            Step::RestoreVmOwner(pod) => self
                .restore_vm_owner(&pod)
                .await
                .with_context(|| format!("cannot restore the VM as the only owner of pod {}", pod.name)),
            Step::LockPvc(pvc, holders) => {
                self.set_holders(&pvc, &holders).await.with_context(|| format!("cannot lock PVC {}", pvc.name))
            }
            Step::UnlockPvc(pvc, holders) => {
                self.set_holders(&pvc, &holders).await.with_context(|| format!("cannot unlock PVC {}", pvc.name))
            }
            Step::LockPvcShared(pvc, holders) => {
                acquire_read_lock(self.context, &self.entry.key.namespace, &pvc, &holders)
                    .await
                    .with_context(|| format!("cannot lock PVC {} for reading", pvc.name))
            }
            Step::ReplaceSharedPvcLock(pvc, holders) => Box::pin(self.acquire_write_lock(&pvc, &holders))
                .await
                .with_context(|| format!("cannot lock PVC {} for writing", pvc.name)),
            Step::RecordDiskContent(pvc, content) => self
                .record_disk_content(&pvc, content)
                .await
                .with_context(|| format!("cannot annotate PVC {} with its content", pvc.name)),
            Step::RecordDump(pvc, record) => {
                let metadata = json!({ "annotations": { MEMORY_DUMP_ANNOTATION: record.to_string() } });
                self.patch_pvc(&pvc, metadata)
                    .await
                    .with_context(|| format!("cannot record a memory dump on PVC {}", pvc.name))
            }
            Step::CreateDataVolume(volume) => {
                let error_context = format!("cannot create DataVolume {}", volume.name_any());
                self.create_data_volume(*volume).await.context(error_context)
            }
            Step::AdoptDataVolume(volume) => self
                .adopt_data_volume(&volume)
                .await
                .with_context(|| format!("cannot adopt DataVolume {}", volume.name_any())),
            Step::CreateRevision { name, spec } => {
                let error_context = format!("cannot create ControllerRevision {name}");
                self.create_revision(name, spec).await.context(error_context)
            }
            Step::DeleteRevision(name) => self
                .delete_object::<ControllerRevision>(&name, None)
                .await
                .with_context(|| format!("cannot delete ControllerRevision {name}")),
            Step::SetDisruptionBudget(budget) => self
                .set_disruption_budget(budget)
                .await
                .with_context(|| format!("cannot write the PodDisruptionBudget of VM {vm_name}")),
            Step::CreateMigration(migration) => self
                .create_migration(&migration)
                .await
                .with_context(|| format!("cannot create migration {}", migration.name_any())),
            Step::WriteMigration(migration, status) => {
                let response = self.write_request_status(&*migration, status, |objects| &mut objects.migrations).await;
                response.with_context(|| format!("cannot write the status of migration {}", migration.name_any()))
            }
            Step::DeleteMigration(migration) => self
                .delete_request(&*migration, |objects| &mut objects.migrations)
                .await
                .with_context(|| format!("cannot delete evacuation migration {}", migration.name_any())),
            Step::ResizePod(pod, size) => {
                self.resize_pod(&pod, size).await.with_context(|| format!("cannot resize pod {}", pod.name))
            }
            Step::RelabelPod(pod, change) => self
                .patch_pod_metadata(&pod, json!(change))
                .await
                .with_context(|| format!("cannot patch the labels and annotations of pod {}", pod.name)),
            Step::SetGuestReady(pod, is_ready) => self
                .set_guest_ready(&pod, is_ready)
                .await
                .with_context(|| format!("cannot set the readiness gate of pod {} to {is_ready}", pod.name)),
            Step::MarkOperationStarted(operation) => self
                .mark_request_started(&*operation, |objects| &mut objects.operations)
                .await
                .with_context(|| format!("cannot mark operation {} as started", operation.name_any())),
            Step::MarkMigrationStarted(migration) => self
                .mark_request_started(&*migration, |objects| &mut objects.migrations)
                .await
                .with_context(|| format!("cannot mark migration {} as started", migration.name_any())),
            Step::AddPodFinalizer(pod) => self
                .patch_pod_metadata(&pod, build_pod_finalizer_metadata(true))
                .await
                .with_context(|| format!("cannot add the finalizer to pod {}", pod.name)),
            Step::RemovePodFinalizer(pod) => {
                let metadata = build_pod_finalizer_metadata(false);
                self.patch_pod_metadata(&pod, metadata)
                    .await
                    .with_context(|| format!("cannot remove the finalizer from pod {}", pod.name))
            }
            Step::DeletePod { pod, grace_seconds } => {
                self.delete_pod(&pod, grace_seconds).await.with_context(|| format!("cannot delete pod {}", pod.name))
            }
            Step::WriteOperation(operation, status) => self
                .write_request_status(&*operation, status, |objects| &mut objects.operations)
                .await
                .with_context(|| format!("cannot write the status of operation {}", operation.name_any())),
            Step::DeleteOperation(operation) => self
                .delete_request(&*operation, |objects| &mut objects.operations)
                .await
                .with_context(|| format!("cannot delete expired operation {}", operation.name_any())),
        }
    }

    fn get_api<K: NamespacedResource>(&self) -> Api<K> {
        self.context.get_api(&self.entry.key.namespace)
    }

    fn get_vm(&self) -> Arc<VirtualMachine> {
        self.vm.clone().expect("steps that need the VM are planned only if it exists")
    }

    async fn write_status(&mut self, status: &VirtualMachineStatus) -> Result<()> {
        let vm = self.get_vm();
        let patch = build_conditional_patch(&*vm, "/status", status);
        let response = self.get_api().patch_status(&vm.name_any(), &build_patch_params(), &patch).await;
        self.cache_vm(response)?;
        self.context.metrics.record_status_change(&vm, status);
        if self.context.cache.is_namespace_terminating(&self.entry.key.namespace, None) {
            return Ok(());
        }
        for event in events::list_status_events(&vm.status.clone().unwrap_or_default(), status) {
            self.context.events.publish_event(&*vm, event);
        }
        Ok(())
    }

    async fn set_vm_finalizer(&mut self, is_present: bool) -> Result<()> {
        let vm = self.get_vm();
        let patch = build_finalizer_patch(&*vm, is_present);
        let response = self.get_api().patch(&vm.name_any(), &build_patch_params(), &patch).await;
        self.cache_vm(response)?;
        if !is_present {
            // Removing the last finalizer deletes the object, and the response then has its previous `resourceVersion`.
            self.entry.lock_objects().vms.retain(|cached_vm| cached_vm.resource_version() != vm.resource_version());
        }
        Ok(())
    }

    fn cache_vm(&mut self, response: kube::Result<VirtualMachine>) -> Result<()> {
        if is_not_found(&response) {
            self.entry.lock_objects().vms.remove(&self.get_vm().uid().unwrap_or_default());
        }
        let vm = response?;
        self.vm = Some(Arc::new(vm.clone()));
        self.entry.lock_objects().vms.update(vm);
        Ok(())
    }

    async fn create_migration(&mut self, migration: &VirtualMachineMigration) -> Result<()> {
        let response = self.get_api().create(&build_post_params(), migration).await;
        if let Some(migration) = self.record_write_failure(migration.name_any(), response.map_err(Into::into))? {
            self.entry.lock_objects().migrations.insert(migration);
        }
        Ok(())
    }

    /// Writes the status of an operation or a migration.
    async fn write_request_status<K: NamespacedResource>(
        &self,
        request: &K,
        status: impl Serialize,
        select_list: ListSelector<K>,
    ) -> Result<()> {
        let patch = build_conditional_patch(request, "/status", status);
        let response = self.get_api().patch_status(&request.name_any(), &build_patch_params(), &patch).await;
        self.cache_request(request, response, select_list)
    }

    async fn mark_request_started<K: NamespacedResource>(
        &self,
        request: &K,
        select_list: ListSelector<K>,
    ) -> Result<()> {
        let metadata = json!({ "uid": request.uid(), "annotations": { STARTED_UID_ANNOTATION: request.uid() } });
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        let response = self.get_api().patch(&request.name_any(), &build_patch_params(), &patch).await;
        self.cache_request(request, response, select_list)
    }

    fn cache_request<K: NamespacedResource>(
        &self,
        request: &K,
        response: kube::Result<K>,
        select_list: ListSelector<K>,
    ) -> Result<()> {
        if is_not_found(&response) {
            select_list(&mut self.entry.lock_objects()).remove(&request.uid().unwrap_or_default());
        }
        select_list(&mut self.entry.lock_objects()).update(response?);
        Ok(())
    }

    async fn delete_request<K: NamespacedResource>(&self, request: &K, select_list: ListSelector<K>) -> Result<()> {
        self.delete_object::<K>(&request.name_any(), request.uid()).await?;
        select_list(&mut self.entry.lock_objects()).remove(&request.uid().unwrap_or_default());
        Ok(())
    }

    async fn delete_object<K: NamespacedResource>(&self, name: &str, uid: Option<String>) -> Result<()> {
        ignore_not_found(self.get_api::<K>().delete(name, &build_delete_params(uid)).await)
    }

    /// Records an error other than a conflict for the planner, which reports it in the status and schedules a retry.
    fn record_write_failure<T>(&mut self, object_name: String, response: Result<T>) -> Result<Option<T>> {
        self.worker_state.write_failures.remove(&object_name);
        match response {
            Err(error) if get_status_code(&error) != Some(409) => {
                tracing::warn!("cannot write object {object_name}: {}", format_error(&error));
                self.worker_state
                    .write_failures
                    .insert(object_name, WriteFailure { error: format_error(&error), failed_at: Timestamp::now() });
                Ok(None)
            }
            response => response.map(Some),
        }
    }
}

trait NamespacedResource:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}
impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned>
    NamespacedResource for K
{
}

/// Selects the list of a kind among a VM's cached objects.
type ListSelector<K> = fn(&mut VmObjects) -> &mut VersionedList<K>;
