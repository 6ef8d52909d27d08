//! Builds the planner's input from a VM's cached objects and the objects that they refer to by name.

use bellows_shared::vm::{Matcher, PinnedReference};
use kube::ResourceExt;

use super::key::Key;
use super::reader_index::format_reader_name;
use super::store::{Cache, ScopedStores};
use super::vm_index::VmEntry;
use crate::model::{DisruptionBudget, InstancetypeLookup, Observed};
use crate::runtime::mutex::lock_mutex;

impl Cache {
    /// Returns the cached part of the planner's input, and subscribes `entry` to every object that it looks up.
    pub fn observe_vm(&self, entry: &VmEntry) -> Observed {
        let mut observed = entry.lock_objects().build_observed();
        observed.vm_name = entry.key.name.clone();
        for node_name in observed.list_node_names() {
            self.node_subscribers.get_and_subscribe("", node_name, &entry.change_notifier);
        }
        observed.is_namespace_terminating =
            self.is_namespace_terminating(&entry.key.namespace, Some(&entry.change_notifier));
        observed.nodes = observed
            .list_node_names()
            .filter_map(|node_name| Some((node_name.clone(), self.get_node(node_name)?)))
            .collect();
        observed.drains = observed
            .list_node_names()
            .filter_map(|node_name| Some((node_name.clone(), *lock_mutex(&self.drains).get(node_name)?)))
            .collect();
        observed.config = self.get_config();
        self.resolve_references(entry, &mut observed);
        observed
    }

    fn resolve_references(&self, entry: &VmEntry, observed: &mut Observed) {
        let namespace = &*entry.key.namespace;
        let subscriber = &entry.change_notifier;
        self.resolve_pvcs(entry, observed);
        let Some(vm) = observed.vm.clone() else { return };
        let data_volume_names =
            vm.spec.list_pvc_uses().filter(|pvc_use| pvc_use.is_data_volume).map(|pvc_use| pvc_use.pvc_name);
        for volume_name in
            data_volume_names.chain(vm.spec.data_volume_templates.iter().map(|template| &*template.metadata.name))
        {
            observed.data_volumes.extend(
                self.data_volumes
                    .get_and_subscribe(namespace, volume_name, subscriber)
                    .map(|volume| (volume_name.into(), volume)),
            );
        }

        let look_up_source = |stores: &ScopedStores, matcher: &Option<Matcher>, reference: Option<&PinnedReference>| {
            InstancetypeLookup {
                referenced_source: matcher.as_ref().and_then(|matcher| {
                    if matcher.is_namespaced() {
                        stores.namespaced_store.get_and_subscribe(namespace, &matcher.name, subscriber)
                    } else {
                        stores.cluster_store.get_and_subscribe("", &matcher.name, subscriber)
                    }
                }),
                pinned_spec: reference.and_then(|reference| {
                    self.revisions.get_and_subscribe(namespace, &reference.controller_revision_ref.name, subscriber)
                }),
            }
        };
        let status = vm.status.as_ref();
        let pinned_references = [
            status.and_then(|status| status.instancetype_ref.as_ref()),
            status.and_then(|status| status.preference_ref.as_ref()),
        ];
        observed.instancetype = look_up_source(&self.instancetypes, &vm.spec.instancetype, pinned_references[0]);
        observed.preference = look_up_source(&self.preferences, &vm.spec.preference, pinned_references[1]);
        observed.budget =
            self.budgets.get_and_subscribe(namespace, &DisruptionBudget::format_name(&vm.name_any()), subscriber);
    }

    fn resolve_pvcs(&self, entry: &VmEntry, observed: &mut Observed) {
        let namespace = &*entry.key.namespace;
        let subscriber = &entry.change_notifier;
        let mut objects = entry.lock_objects();
        let vm = observed.vm.as_deref();
        let spec_pvc_names = vm.into_iter().flat_map(|vm| vm.spec.list_pvc_uses()).map(|pvc_use| pvc_use.pvc_name);
        let status_pvcs = vm.into_iter().flat_map(|vm| &vm.status).flat_map(|status| &status.volume_status);
        let dump_pvc_names = observed.operations.iter().filter_map(|operation| operation.spec.claim_name.as_deref());
        let pvc_names =
            spec_pvc_names.chain(status_pvcs.map(|volume| &*volume.claim_name)).chain(dump_pvc_names.clone());
        for pvc_name in pvc_names.chain(objects.locked_pvcs.iter().map(String::as_str)) {
            let Some(pvc) = self.pvcs.get_and_subscribe(namespace, pvc_name, subscriber) else { continue };
            let class_name = pvc.storage_class_name.as_ref().filter(|_| !pvc.is_bound);
            let class =
                class_name.and_then(|class_name| self.storage_classes.get_and_subscribe("", class_name, subscriber));
            let class = class.as_deref().copied().unwrap_or_default();
            if class.waits_for_first_consumer {
                observed.pvcs_awaiting_consumer.insert(pvc_name.into());
            }
            observed.pvcs.insert(pvc_name.into(), pvc.with_class(class));
        }

        let spec_pvc_uses = vm.into_iter().flat_map(|vm| vm.spec.list_pvc_uses()).filter(|pvc_use| !pvc_use.read_only);
        let status_pvcs = vm.into_iter().flat_map(|vm| &vm.status).flat_map(|status| &status.volume_status);
        let status_pvcs = status_pvcs.filter(|volume| !volume.read_only).map(|volume| &*volume.claim_name);
        for pvc_name in spec_pvc_uses.map(|pvc_use| pvc_use.pvc_name).chain(status_pvcs).chain(dump_pvc_names) {
            if observed.pvcs.get(pvc_name).is_some_and(|pvc| pvc.holders.has_shared_entry()) {
                let pvc_key = Key { namespace: namespace.into(), name: pvc_name.into() };
                let reader = self.readers.find_other_reader(
                    &pvc_key,
                    &format_reader_name("VirtualMachine", &entry.key),
                    subscriber,
                );
                observed.other_readers.extend(reader.map(|reader| (pvc_name.into(), reader)));
            }
        }

        let previous_pvc_count = objects.locked_pvcs.len();
        objects.locked_pvcs.retain(|pvc_name| {
            observed.pvcs.get(pvc_name).is_some_and(|pvc| pvc.list_vm_holders_named(&observed.vm_name).count() > 0)
        });
        if objects.locked_pvcs.len() < previous_pvc_count {
            // The entry may now be empty, and the worker must then remove it.
            subscriber.notify_one();
        }
    }
}
