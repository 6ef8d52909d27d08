//! The effect of each step on the stored objects, with the preconditions that `apply` sends.

use std::sync::Arc;

use bellows_shared::names::{FINALIZER, STARTED_UID_ANNOTATION};
use bellows_shared::vm::VirtualMachine;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{FakeCluster, NODE_NAMES};
use crate::model::{FailedCreation, Pvc, RunnerPod, WriteFailure};
use crate::pods::helper::HelperPod;
use crate::pods::metadata;
use crate::pods::runner::NewPod;
use crate::pods::size;
use crate::reconcilers::virtual_machine::planner::plan::Step;

impl FakeCluster {
    /// Applies `step`, and returns whether the plan may continue. `vm` is the VM that `step` was planned from.
    pub fn apply_step(&mut self, step: Step, vm: &mut Option<Arc<VirtualMachine>>) -> bool {
        let get_resource_version = |vm: &Option<Arc<VirtualMachine>>| vm.as_ref().map(|vm| vm.resource_version());
        let is_for_vm = matches!(step, Step::AddVmFinalizer | Step::RemoveVmFinalizer | Step::WriteStatus(_));
        if is_for_vm && get_resource_version(vm) != get_resource_version(&self.stored_objects.vm) {
            return false;
        }
        let resource_version = self.allocate_version();
        match step {
            Step::AddVmFinalizer => self.edit_vm(|vm| vm.metadata.finalizers = Some(vec![FINALIZER.into()])),
            Step::RemoveVmFinalizer => self.edit_vm(|vm| vm.metadata.finalizers = None),
            Step::WriteStatus(status) => {
                let previous_operation_uid = vm.as_ref().and_then(|vm| vm.status.as_ref()?.last_operation_uid.clone());
                self.applied_operation_uids.extend(
                    status.last_operation_uid.clone().filter(|uid| Some(uid) != previous_operation_uid.as_ref()),
                );
                self.edit_vm(|vm| vm.status = Some(*status));
            }

            Step::CreatePod(new_pod) => self.create_runner_pod(*new_pod, vm.as_ref().unwrap()),
            Step::CreateHelperPod(helper) => return self.create_helper_pod(*helper),
            Step::ResizePod(pod, size) => self.patch_pod(&pod, |pod| pod.size = size),
            Step::RelabelPod(pod, change) => self.patch_pod(&pod, |pod| {
                for (entries, changes) in [(&mut pod.labels, change.labels), (&mut pod.annotations, change.annotations)]
                {
                    entries.retain(|key, _| !changes.contains_key(key));
                    entries.extend(changes.into_iter().filter_map(|(key, value)| Some((key, value?))));
                }
            }),
            Step::SetGuestReady(pod, is_ready) => self.patch_pod(&pod, |pod| pod.is_guest_ready = Some(is_ready)),
            Step::AddPodFinalizer(pod) => self.patch_pod(&pod, |pod| pod.finalizers = vec![FINALIZER.into()]),
            Step::AddMigrationOwner(pod, migration) => {
                self.patch_pod(&pod, |pod| pod.migration_owner_uid = Some(migration.uid))
            }
            Step::RestoreVmOwner(pod) | Step::DeletePod { pod, .. } if self.has_pod_changed(&pod) => return false,
            Step::RestoreVmOwner(pod) => self.patch_pod(&pod, |pod| {
                pod.migration_owner_uid = None;
                pod.is_not_controlled_by_vm = false;
            }),
            Step::DeletePod { pod, grace_seconds } => {
                if self.stored_objects.list_pods().any(|stored_pod| stored_pod.uid == pod.uid) {
                    if self.stored_objects.get_status().and_then(|status| status.run.as_ref()?.stop).is_none() {
                        self.assert_not_current_pod(&pod, "deleted");
                    }
                    self.delete_pod(&pod.name, grace_seconds.unwrap_or(5));
                }
            }
            Step::RemovePodFinalizer(pod) => {
                self.assert_not_current_pod(&pod, "removed the finalizer of");
                self.patch_pod(&pod, |pod| pod.finalizers.clear());
            }

            Step::LockPvcShared(pvc, holders) if pvc.holders == holders => {
                return self.edit_pvc(&pvc.name, |_| {}).holders.has_shared_entry();
            }
            // The readers that `ReplaceSharedPvcLock` looks for have other names, so they are in other fake clusters.
            Step::LockPvc(pvc, holders)
            | Step::UnlockPvc(pvc, holders)
            | Step::LockPvcShared(pvc, holders)
            | Step::ReplaceSharedPvcLock(pvc, holders) => {
                if self.stored_objects.pvcs.iter().all(|stored_pvc| stored_pvc.resource_version != pvc.resource_version)
                {
                    return false;
                }
                self.edit_pvc(&pvc.name, |pvc| pvc.holders = holders);
            }
            Step::RecordDiskContent(pvc, content) => {
                if self
                    .stored_objects
                    .pvcs
                    .iter()
                    .any(|stored_pvc| stored_pvc.uid == pvc.uid && stored_pvc.content < content)
                {
                    self.edit_pvc(&pvc.name, |pvc| pvc.content = content);
                }
            }
            Step::SetDisruptionBudget(budget) => self.stored_objects.budget = budget.map(Arc::new),

            Step::WriteOperation(observed_request, status) => {
                let stored_request = self
                    .stored_objects
                    .operations
                    .iter_mut()
                    .find(|stored_request| stored_request.metadata == observed_request.metadata);
                return edit_request(stored_request, resource_version, |operation| operation.status = Some(*status));
            }
            Step::WriteMigration(observed_request, status) => {
                let stored_request = self
                    .stored_objects
                    .migrations
                    .iter_mut()
                    .find(|stored_request| stored_request.metadata == observed_request.metadata);
                return edit_request(stored_request, resource_version, |migration| migration.status = Some(*status));
            }
            Step::MarkOperationStarted(observed_request) => {
                return mark_request_started(&mut self.stored_objects.operations, &observed_request, resource_version);
            }
            Step::MarkMigrationStarted(observed_request) => {
                return mark_request_started(&mut self.stored_objects.migrations, &observed_request, resource_version);
            }
            Step::DeleteOperation(observed_request) => {
                self.stored_objects.operations.retain(|stored_request| stored_request.uid() != observed_request.uid())
            }
            Step::DeleteMigration(observed_request) => {
                self.stored_objects.migrations.retain(|stored_request| stored_request.uid() != observed_request.uid())
            }
            other_step => panic!("the model of the API server does not implement {other_step:?}"),
        }
        if is_for_vm {
            vm.clone_from(&self.stored_objects.vm);
        }
        true
    }

    /// Asserts that `pod` is not the current run's. Even a stale plan must not remove the finalizer of that pod, or
    /// delete it unless a stop is requested.
    fn assert_not_current_pod(&self, pod: &RunnerPod, action: &str) {
        let current_pod_name = self.stored_objects.get_status().and_then(|status| status.pod_name.as_ref());
        assert_ne!(Some(&pod.name), current_pod_name, "a plan {action} the current run's pod {}", pod.name);
    }

    /// Edits the runner pod or helper pod `pod_name`, and removes it if its deletion is then complete.
    pub fn edit_pod(&mut self, pod_name: &str, apply_edit: impl FnOnce(&mut RunnerPod)) {
        let resource_version = self.allocate_version();
        let mut pods = self.stored_objects.pods.iter_mut().chain(&mut self.stored_objects.helpers);
        if let Some(pod) = pods.find(|pod| pod.name == pod_name).map(Arc::make_mut) {
            apply_edit(pod);
            pod.resource_version = resource_version.to_string();
        }
        for pods in [&mut self.stored_objects.pods, &mut self.stored_objects.helpers] {
            pods.retain(|pod| pod.has_finalizer() || pod.deletion.is_none_or(|deletion| deletion.grace_seconds > 0));
        }
    }

    /// Edits the pod only if its stored UID equals that of `observed_pod`.
    fn patch_pod(&mut self, observed_pod: &RunnerPod, apply_edit: impl FnOnce(&mut RunnerPod)) {
        if self.stored_objects.list_pods().any(|stored_pod| stored_pod.uid == observed_pod.uid) {
            self.edit_pod(&observed_pod.name, apply_edit);
        }
    }

    fn has_pod_changed(&self, observed_pod: &RunnerPod) -> bool {
        self.stored_objects
            .list_pods()
            .any(|pod| pod.name == observed_pod.name && pod.resource_version != observed_pod.resource_version)
    }

    pub fn edit_pvc(&mut self, pvc_name: &str, apply_edit: impl FnOnce(&mut Pvc)) -> &Pvc {
        let resource_version = self.allocate_version();
        let pvc = Arc::make_mut(self.stored_objects.pvcs.iter_mut().find(|pvc| pvc.name == pvc_name).unwrap());
        apply_edit(pvc);
        pvc.resource_version = resource_version.to_string();
        pvc
    }

    fn create_runner_pod(&mut self, new_pod: NewPod, vm: &VirtualMachine) {
        let NewPod { name, attempt, run_config, devices, networks_annotation: networks, migration_target } = new_pod;
        let find_pod = |name: &str| self.stored_objects.pods.iter().find(|pod| pod.name == name).cloned();
        let source_pod = migration_target.as_ref().map(|target| find_pod(&target.source_pod_name));
        let error = (self.pod_creation_error)
            .or(matches!(source_pod, Some(None)).then_some("the source pod was not found"))
            .or(find_pod(&name).map(|_| "the pod already exists"));
        if let Some(error) = error {
            self.worker_state.failed_creation =
                Some(FailedCreation { pod_name: name, attempt, is_rejected: true, error: error.into() });
            return;
        }

        let metadata = metadata::build_desired_metadata(vm, networks);
        let pod = RunnerPod {
            labels: metadata.labels,
            annotations: metadata.annotations,
            pvcs: run_config.pvcs.values().map(|pvc| (pvc.name.clone(), pvc.read_only)).collect(),
            devices,
            is_not_controlled_by_vm: migration_target.is_some(),
            migration_owner_uid: migration_target.map(|target| target.migration.uid),
            is_guest_ready: Some(false),
            size: size::compute_initial_size(&run_config),
            owner_uid: Some(run_config.uid.clone()),
            run_config: Some(run_config.into()),
            ..self.build_pod(name)
        };
        if let Some(source_pod) = source_pod.flatten() {
            let other_node =
                NODE_NAMES.into_iter().find(|&node| Some(node) != source_pod.node_name.as_deref()).unwrap();
            self.required_nodes.insert(pod.uid.clone(), other_node.into());
        }
        self.stored_objects.pods.push(Arc::new(pod));
    }

    fn create_helper_pod(&mut self, helper: HelperPod) -> bool {
        let pod_name = helper.name().to_owned();
        self.worker_state.write_failures.remove(&pod_name);
        if let Some(error) = self.pod_creation_error {
            self.worker_state
                .write_failures
                .insert(pod_name, WriteFailure { error: error.into(), failed_at: self.now });
            return true;
        }
        if self.stored_objects.list_pods().any(|pod| pod.name == pod_name) {
            return false;
        }
        let HelperPod { metadata, spec } = helper;
        let pvcs = spec.volumes.into_iter().flatten().filter_map(|volume| volume.persistent_volume_claim);
        let pod = RunnerPod {
            labels: metadata.labels.unwrap_or_default(),
            pvcs: pvcs.map(|pvc| (pvc.claim_name, pvc.read_only == Some(true))).collect(),
            owner_uid: metadata.owner_references.into_iter().flatten().next().map(|owner| owner.uid),
            ..self.build_pod(pod_name)
        };
        let node_name_path =
            "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
        if let Some(node) = json!(spec.affinity).pointer(node_name_path).and_then(|node| node.as_str()) {
            self.required_nodes.insert(pod.uid.clone(), node.into());
        }
        self.stored_objects.helpers.push(Arc::new(pod));
        true
    }

    fn build_pod(&mut self, name: String) -> RunnerPod {
        let uid = self.allocate_version().to_string();
        RunnerPod {
            name,
            uid: uid.clone(),
            resource_version: uid,
            created_at: self.now,
            finalizers: vec![FINALIZER.into()],
            is_size_allocated: true,
            ..RunnerPod::default()
        }
    }
}

/// Edits an operation or a migration. Returns false if `stored_request` is `None`.
fn edit_request<K: Resource + Clone>(
    stored_request: Option<&mut Arc<K>>,
    resource_version: u64,
    apply_edit: impl FnOnce(&mut K),
) -> bool {
    let Some(request) = stored_request.map(Arc::make_mut) else { return false };
    apply_edit(request);
    request.meta_mut().resource_version = Some(resource_version.to_string());
    true
}

fn mark_request_started<K: Resource + Clone>(
    requests: &mut [Arc<K>],
    observed_request: &K,
    resource_version: u64,
) -> bool {
    let stored_request = requests.iter_mut().find(|stored_request| stored_request.uid() == observed_request.uid());
    edit_request(stored_request, resource_version, |request| {
        request.annotations_mut().insert(STARTED_UID_ANNOTATION.into(), observed_request.uid().unwrap());
    })
}
