//! The stores of all watched kinds, and the updates that span several of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use bellows_shared::config::VirtualMachineConfigSpec;
use bellows_shared::data_volume::DataVolume;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Toleration};
use serde_json::Value;
use tokio::sync::Notify;

use super::key::Key;
use super::reader_index::ReaderIndex;
use super::reference_store::ReferenceStore;
use super::vm_index::{VmEntry, VmIndex};
use crate::model::{DisruptionBudget, Drain, InstancetypeSource, NodeState, Pvc, StorageClassInfo};
use crate::runtime::mutex::lock_mutex;

const MAX_UNKNOWN_HOLDERS: usize = 2;

type DataVolumeListener = Box<dyn Fn(Arc<DataVolume>) + Send>;

#[derive(Default)]
pub struct Cache {
    pub vms: VmIndex,
    pub(super) nodes: Mutex<BTreeMap<String, NodeState>>,
    pub(super) drains: Mutex<HashMap<String, Drain>>,
    /// Stores no objects, only the workers to notify when a node changes.
    pub(super) node_subscribers: ReferenceStore<()>,
    /// Whether each namespace is terminating.
    pub(super) namespaces: ReferenceStore<bool>,
    config: Mutex<Arc<VirtualMachineConfigSpec>>,
    pub pvcs: ReferenceStore<Pvc>,
    pub data_volumes: ReferenceStore<DataVolume>,
    data_volume_listener: Mutex<Option<DataVolumeListener>>,
    pub storage_classes: ReferenceStore<StorageClassInfo>,
    pub readers: ReaderIndex,
    /// The PVCs with a DataVolume among their holders that have changed since the last check for stale holders.
    pub(super) unchecked_pvcs: Mutex<HashSet<Key>>,
    unchecked_pvc_added: Notify,
    pub budgets: ReferenceStore<DisruptionBudget>,
    /// The instance type and preference specs in the ControllerRevisions of VMs.
    pub revisions: ReferenceStore<Value>,
    pub(super) instancetypes: ScopedStores,
    pub(super) preferences: ScopedStores,
}

/// The objects of a namespaced kind and of its cluster-scoped counterpart.
#[derive(Default)]
pub struct ScopedStores {
    pub namespaced_store: ReferenceStore<InstancetypeSource>,
    pub cluster_store: ReferenceStore<InstancetypeSource>,
}

impl Cache {
    pub fn get_node(&self, node_name: &str) -> Option<NodeState> {
        lock_mutex(&self.nodes).get(node_name).copied()
    }

    /// `subscriber` is notified when the result changes.
    pub fn is_namespace_terminating(&self, namespace: &str, subscriber: Option<&Arc<Notify>>) -> bool {
        let is_terminating = match subscriber {
            Some(subscriber) => self.namespaces.get_and_subscribe("", namespace, subscriber),
            None => self.namespaces.peek(&Key { namespace: String::new(), name: namespace.into() }),
        };
        is_terminating.is_some_and(|is_terminating| *is_terminating)
    }

    /// Waits until a PVC locked by a DataVolume changes, and returns the changed PVCs. Cancel-safe.
    pub async fn take_unchecked_pvcs(&self) -> HashSet<Key> {
        self.unchecked_pvc_added.notified().await;
        std::mem::take(&mut lock_mutex(&self.unchecked_pvcs))
    }

    /// Calls `listener` for every cached DataVolume before returning, and then for each watch event that adds or
    /// modifies one.
    pub fn set_data_volume_listener(&self, listener: impl Fn(Arc<DataVolume>) + Send + 'static) {
        let mut stored_listener = lock_mutex(&self.data_volume_listener);
        self.data_volumes.list_values().into_iter().for_each(&listener);
        *stored_listener = Some(Box::new(listener));
    }

    pub(super) fn insert_data_volume(&self, volume: DataVolume) {
        let metadata = volume.metadata.clone();
        self.data_volumes.insert(&metadata, volume);
        if let Some(listener) = &*lock_mutex(&self.data_volume_listener)
            && let Some(volume) = self.data_volumes.peek(&Key::from_metadata(&metadata))
        {
            listener(volume);
        }
    }

    /// Returns the effective VirtualMachineConfig spec.
    pub fn get_config(&self) -> Arc<VirtualMachineConfigSpec> {
        lock_mutex(&self.config).clone()
    }

    /// Returns the VMs that need an overlay address, each with the address that it is known to have.
    pub fn list_overlay_users(&self) -> HashMap<Key, Option<Ipv4Addr>> {
        let get_address_request = |entry: &Arc<VmEntry>| {
            Some((entry.key.clone(), entry.lock_objects().build_observed().get_overlay_address_request()?))
        };
        self.vms.list_entries().iter().filter_map(get_address_request).collect()
    }

    /// Returns the distinct tolerations of the VMs that use the DataVolume `volume_name`, or have a template for it.
    pub fn list_consumer_tolerations(&self, namespace: &str, volume_name: &str) -> Vec<Toleration> {
        let entries = self.vms.list_entries().into_iter().filter(|entry| entry.key.namespace == namespace);
        let mut tolerations = Vec::new();
        for vm in entries.filter_map(|entry| entry.lock_objects().vms.first().cloned()) {
            let mut template_names = vm.spec.data_volume_templates.iter().map(|template| &template.metadata.name);
            if template_names.any(|template_name| template_name == volume_name)
                || vm.spec.list_pvc_uses().any(|pvc_use| pvc_use.pvc_name == volume_name)
            {
                let new_tolerations =
                    vm.spec.tolerations.iter().filter(|toleration| !tolerations.contains(*toleration));
                tolerations.extend(Vec::from_iter(new_tolerations.cloned()));
            }
        }
        tolerations
    }

    /// Stores a PVC. A VM among its holders gets an entry even if it no longer exists, so that a worker releases the
    /// lock.
    pub fn insert_pvc(&self, object: &PersistentVolumeClaim) {
        let pvc = Pvc::from_pvc(object);
        let vm_names: Vec<_> = pvc.list_vm_holders().map(|holder| holder.name.clone()).collect();
        let is_locked_by_data_volume = pvc.list_data_volume_holders().next().is_some();
        self.pvcs.insert(&object.metadata, pvc);
        if is_locked_by_data_volume {
            lock_mutex(&self.unchecked_pvcs).insert(Key::from_metadata(&object.metadata));
            self.unchecked_pvc_added.notify_one();
        } else {
            lock_mutex(&self.unchecked_pvcs).remove(&Key::from_metadata(&object.metadata));
        }
        let Key { namespace, name: pvc_name } = Key::from_metadata(&object.metadata);
        // Any user of the namespace can write arbitrary holders, so at most `MAX_UNKNOWN_HOLDERS` unknown VMs get a
        // worker per update.
        let vm_keys = vm_names.into_iter().map(|name| Key { namespace: namespace.clone(), name });
        let (cached_keys, unknown_keys): (Vec<_>, Vec<_>) = vm_keys.partition(|key| self.vms.get_entry(key).is_some());
        for key in cached_keys.into_iter().chain(unknown_keys.into_iter().take(MAX_UNKNOWN_HOLDERS)) {
            self.vms.update_objects(key, |objects| objects.locked_pvcs.insert(pvc_name.clone()));
        }
    }

    pub(super) fn set_node(&self, node_name: &str, node_state: Option<NodeState>, drain: Option<Drain>) {
        let previous_drain = match drain {
            Some(drain) => lock_mutex(&self.drains).insert(node_name.to_owned(), drain),
            None => lock_mutex(&self.drains).remove(node_name),
        };
        let previous_state = match node_state {
            Some(node_state) => lock_mutex(&self.nodes).insert(node_name.to_owned(), node_state),
            None => lock_mutex(&self.nodes).remove(node_name),
        };
        if previous_state != node_state || previous_drain != drain {
            self.node_subscribers.notify_subscribers(&Key { namespace: String::new(), name: node_name.into() });
        }
    }

    pub(super) fn set_config(&self, config: VirtualMachineConfigSpec) {
        let config = Arc::new(config);
        let previous_config = std::mem::replace(&mut *lock_mutex(&self.config), config.clone());
        if previous_config != config {
            self.vms.update_all_objects(|_, _| true);
        }
    }
}
