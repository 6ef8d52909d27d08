//! The watches that populate the cache.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use bellows_shared::config::{self, VirtualMachineConfig};
use bellows_shared::data_volume::DataVolume;
use bellows_shared::instancetype::{
    VirtualMachineClusterInstancetype, VirtualMachineClusterPreference, VirtualMachineInstancetype,
    VirtualMachinePreference,
};
use bellows_shared::migration::VirtualMachineMigration;
use bellows_shared::names::{APP_LABEL, HELPER_FOR_LABEL, VM_LABEL, VM_UID_LABEL};
use bellows_shared::operation::VirtualMachineOperation;
use bellows_shared::vm::VirtualMachine;
use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::api::core::v1::{Event as KubeletEvent, Namespace, Node, PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tracing::warn;

use super::key::Key;
use super::reference_store::{Equivalence, ReferenceStore};
use super::store::Cache;
use super::tolerant_object::TolerantObject;
use super::versioned::{Versioned, VersionedList};
use super::vm_objects::VmObjects;
use crate::model::{Cause, DisruptionBudget, Drain, InstancetypeSource, NodeState, Pvc, RunnerPod};
use crate::runtime::mutex::lock_mutex;

/// Failures that kubelet and the attach/detach controller report only in events, never in the pod's status.
const KUBELET_WARNING_REASONS: [&str; 4] =
    ["FailedAttachVolume", "FailedCreatePodSandBox", "FailedMapVolume", "FailedMount"];

/// Starts the watches, and returns once the cache has synced.
pub async fn start_watches(client: &Client, cache: &Arc<Cache>) {
    let select_all = Config::default;
    let runner_pod_selector = select_all().labels(&format!("{VM_LABEL},{}={}", APP_LABEL.0, APP_LABEL.1));
    let config_selector = select_all().fields(&format!("metadata.name={}", config::SINGLETON_NAME));
    join_all([
        spawn_watch(client, cache, select_all(), handle_node_change),
        spawn_watch(client, cache, config_selector, handle_config_change),
        spawn_watch(client, cache, select_all(), handle_vm_change),
        spawn_watch(client, cache, runner_pod_selector, handle_runner_pod_change),
        spawn_watch(client, cache, select_all(), handle_operation_change),
        spawn_watch(client, cache, select_all(), handle_migration_change),
        spawn_watch(client, cache, select_all().labels(HELPER_FOR_LABEL), handle_helper_pod_change),
        spawn_watch(client, cache, select_all(), handle_pvc_change),
        spawn_watch(client, cache, select_all(), |cache, change| {
            store_change(&cache.storage_classes, change, |class: StorageClass| class.into())
        }),
        spawn_watch(client, cache, select_all(), handle_data_volume_change),
        spawn_watch(client, cache, select_all().labels(VM_UID_LABEL), |cache, change| {
            store_change(&cache.budgets, change, |budget: PodDisruptionBudget| DisruptionBudget::from_pdb(&budget))
        }),
        spawn_watch(client, cache, select_all().labels(VM_UID_LABEL), |cache, change| {
            store_change(&cache.revisions, change, |revision: ControllerRevision| revision.data.unwrap_or_default().0)
        }),
        spawn_watch::<VirtualMachineInstancetype, _>(client, cache, select_all(), |cache, change| {
            store_change(&cache.instancetypes.namespaced_store, change, InstancetypeSource::from_object)
        }),
        spawn_watch::<VirtualMachineClusterInstancetype, _>(client, cache, select_all(), |cache, change| {
            store_change(&cache.instancetypes.cluster_store, change, InstancetypeSource::from_object)
        }),
        spawn_watch::<VirtualMachinePreference, _>(client, cache, select_all(), |cache, change| {
            store_change(&cache.preferences.namespaced_store, change, InstancetypeSource::from_object)
        }),
        spawn_watch::<VirtualMachineClusterPreference, _>(client, cache, select_all(), |cache, change| {
            store_change(&cache.preferences.cluster_store, change, InstancetypeSource::from_object)
        }),
    ])
    .await;
    // The namespace watch only avoids requests that would fail, so startup does not wait for it.
    drop(spawn_watch(client, cache, select_all(), |cache, change| {
        store_change(&cache.namespaces, change, |namespace: Namespace| namespace.metadata.deletion_timestamp.is_some())
    }));
    for reason in KUBELET_WARNING_REASONS {
        drop(spawn_watch(client, cache, select_all().fields(&format!("reason={reason}")), handle_kubelet_warning));
    }
}

pub enum Change<'a, K> {
    Present(K),
    Deleted(K),
    /// A relist completed, and contained exactly these namespace and name pairs.
    Listed(&'a HashSet<(String, String)>),
}

/// The future resolves after the first full list. The watch runs whether or not it is awaited.
pub fn spawn_watch<K, C: Send + Sync + 'static>(
    client: &Client,
    cache: &Arc<C>,
    config: Config,
    handle_change: fn(&C, Change<K>),
) -> oneshot::Receiver<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (sync_sender, sync_receiver) = oneshot::channel();
    let mut events = watcher(Api::<TolerantObject<K>>::all(client.clone()), config).default_backoff().boxed();
    let cache = cache.clone();
    let mut sync_sender = Some(sync_sender);
    tokio::spawn(async move {
        let dispatch_change = |tolerant_object: TolerantObject<K>, build_change: fn(K) -> Change<'static, K>| {
            match tolerant_object.object {
                Ok(object) => handle_change(&cache, build_change(object)),
                Err(ref error) => {
                    warn!(
                        namespace = tolerant_object.namespace(),
                        name = tolerant_object.name_any(),
                        error,
                        "cannot deserialize a watched {}",
                        K::kind(&())
                    )
                }
            }
        };
        let mut listed_keys = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(object)) => dispatch_change(object, Change::Present),
                Ok(Event::Delete(object)) => dispatch_change(object, Change::Deleted),
                Ok(Event::Init) => listed_keys.clear(),
                Ok(Event::InitApply(object)) => {
                    listed_keys.insert((object.namespace().unwrap_or_default(), object.name_any()));
                    dispatch_change(object, Change::Present);
                }
                Ok(Event::InitDone) => {
                    handle_change(&cache, Change::Listed(&std::mem::take(&mut listed_keys)));
                    if let Some(sender) = sync_sender.take() {
                        sender.send(()).ok();
                    }
                }
                Err(error) => warn!(%error, "cannot watch {}", K::plural(&())),
            }
        }
    });
    sync_receiver
}

/// Applies a change to the entry of the VM that `get_vm_name` returns, storing the result of `convert_object`.
fn index_by_vm<K: Resource, T: Versioned>(
    cache: &Cache,
    change: Change<K>,
    get_vm_name: fn(&K) -> Option<String>,
    convert_object: fn(K) -> Option<T>,
    select_list: fn(&mut VmObjects) -> &mut VersionedList<T>,
) {
    let (object, is_present) = match change {
        Change::Present(object) => (object, true),
        Change::Deleted(object) => (object, false),
        Change::Listed(listed_keys) => {
            return cache.vms.update_all_objects(|key, objects| {
                select_list(objects)
                    .retain(|object| listed_keys.contains(&(key.namespace.clone(), object.get_name().to_owned())))
            });
        }
    };
    let (Some(namespace), Some(vm_name)) = (object.namespace(), get_vm_name(&object)) else { return };
    let uid = ResourceExt::uid(&object).unwrap_or_default();
    let converted_object = is_present.then(|| convert_object(object)).flatten();
    cache.vms.update_objects(Key { namespace, name: vm_name }, |objects| match converted_object {
        Some(converted_object) => select_list(objects).insert(converted_object),
        None => select_list(objects).remove(&uid),
    });
}

/// Applies a change to `store`, storing the result of `convert_object`.
fn store_change<K: Resource, T: Equivalence>(
    store: &ReferenceStore<T>,
    change: Change<K>,
    convert_object: impl FnOnce(K) -> T,
) {
    match change {
        Change::Present(object) => store.insert(&object.meta().clone(), convert_object(object)),
        Change::Deleted(object) => store.remove(object.meta()),
        Change::Listed(listed_keys) => {
            store.retain(|key| listed_keys.contains(&(key.namespace.clone(), key.name.clone())))
        }
    }
}

fn handle_pvc_change(cache: &Cache, change: Change<PersistentVolumeClaim>) {
    match change {
        Change::Present(pvc) => cache.insert_pvc(&pvc),
        Change::Deleted(pvc) => {
            lock_mutex(&cache.unchecked_pvcs).remove(&Key::from_metadata(&pvc.metadata));
            cache.pvcs.remove(&pvc.metadata);
        }
        change => store_change(&cache.pvcs, change, |pvc| Pvc::from_pvc(&pvc)),
    }
}

fn handle_data_volume_change(cache: &Cache, change: Change<DataVolume>) {
    match change {
        Change::Present(volume) => cache.insert_data_volume(volume),
        change => store_change(&cache.data_volumes, change, |volume| volume),
    }
}

fn handle_helper_pod_change(cache: &Cache, change: Change<Pod>) {
    index_by_vm(
        cache,
        change,
        |pod| pod.labels().get(HELPER_FOR_LABEL).cloned(),
        RunnerPod::from_pod,
        |objects| &mut objects.helpers,
    );
}

fn handle_migration_change(cache: &Cache, change: Change<VirtualMachineMigration>) {
    index_by_vm(
        cache,
        change,
        |migration| Some(migration.spec.vm_name.clone()),
        Some,
        |objects| &mut objects.migrations,
    );
}

fn handle_vm_change(cache: &Cache, change: Change<VirtualMachine>) {
    index_by_vm(cache, change, |vm| Some(vm.name_any()), Some, |objects| &mut objects.vms);
}

fn handle_runner_pod_change(cache: &Cache, change: Change<Pod>) {
    index_by_vm(
        cache,
        change,
        |pod| pod.labels().get(VM_LABEL).cloned(),
        RunnerPod::from_pod,
        |objects| &mut objects.pods,
    );
}

fn handle_operation_change(cache: &Cache, change: Change<VirtualMachineOperation>) {
    index_by_vm(
        cache,
        change,
        |operation| Some(operation.spec.vm_name.clone()),
        Some,
        |objects| &mut objects.operations,
    );
}

fn handle_node_change(cache: &Cache, change: Change<Node>) {
    match change {
        Change::Present(node) => {
            cache.set_node(&node.name_any(), Some(NodeState::from_node(&node)), Drain::from_node(&node));
        }
        Change::Deleted(node) => cache.set_node(&node.name_any(), None, None),
        Change::Listed(listed_keys) => {
            let cached_node_names: Vec<String> = lock_mutex(&cache.nodes).keys().cloned().collect();
            let deleted_node_names = cached_node_names
                .iter()
                .filter(|&node_name| !listed_keys.contains(&(String::new(), node_name.clone())));
            deleted_node_names.for_each(|node_name| cache.set_node(node_name, None, None));
        }
    }
}

fn handle_config_change(cache: &Cache, change: Change<VirtualMachineConfig>) {
    match change {
        Change::Present(config) => cache.set_config(config.get_effective_spec()),
        Change::Listed(listed_keys) if !listed_keys.is_empty() => {}
        Change::Listed(_) | Change::Deleted(_) => cache.set_config(Default::default()),
    }
}

fn handle_kubelet_warning(cache: &Cache, change: Change<KubeletEvent>) {
    let Change::Present(event) = change else { return };
    let (Some(namespace), Some(pod_name)) = (event.involved_object.namespace, event.involved_object.name) else {
        return;
    };
    let Some((vm_name, _suffix)) = pod_name.rsplit_once('-') else { return };
    let cause = Cause::new(event.reason.unwrap_or_default(), event.message.unwrap_or_default());
    // A busy kubelet reports this for a Secret that exists, and mounts it shortly afterwards.
    if cause.message.contains("cache: timed out waiting") {
        return;
    }
    cache.vms.update_objects(Key { namespace, name: vm_name.to_owned() }, |objects| {
        objects.pods.get(&pod_name).is_some() && objects.warnings.insert(pod_name.clone(), cause.clone()) != Some(cause)
    });
}
