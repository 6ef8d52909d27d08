//! Tests which cache changes notify workers.

use std::sync::Arc;

use bellows_shared::holders;
use futures::FutureExt;
use serde_json::{Value, json};

use super::*;
use crate::model::NodeState;

/// Adds a VM that runs on `node_name` and reads the PVC `data`, and subscribes it as its worker does.
fn add_reader(cache: &Cache, vm_name: &str, node_name: &str) -> Arc<VmEntry> {
    let disk = json!({ "name": "data", "readOnly": true, "persistentVolumeClaim": { "claimName": "data" } });
    let spec = json!({ "guest": {}, "disks": [disk] });
    let vm = json!({ "metadata": { "name": vm_name }, "spec": spec, "status": { "node": node_name } });
    let key = Key { namespace: "default".into(), name: vm_name.into() };
    cache.vms.update_objects(key.clone(), |objects| objects.vms.insert(serde_json::from_value(vm).unwrap()));
    let entry = cache.vms.get_entry(&key).unwrap();
    assert!(is_notified(&entry));
    cache.observe_vm(&entry);
    entry
}

fn is_notified(entry: &VmEntry) -> bool {
    entry.wait_for_change().now_or_never().is_some()
}

fn insert_pvc(cache: &Cache, resource_version: &str, annotations: Value) {
    let metadata = json!({
        "namespace": "default",
        "name": "data",
        "resourceVersion": resource_version,
        "annotations": annotations,
    });
    cache.insert_pvc(&serde_json::from_value(json!({ "metadata": metadata })).unwrap());
}

#[test]
fn a_pvc_change_notifies_subscribers_only_if_a_relevant_field_changed() {
    let cache = Cache::default();
    insert_pvc(&cache, "1", json!({}));
    let reader = add_reader(&cache, "reader", "a");
    insert_pvc(&cache, "2", json!({ holders::LOCK_NONCE_ANNOTATION: "1" }));
    assert!(!is_notified(&reader));
    assert_eq!(cache.observe_vm(&reader).pvcs["data"].resource_version, "2");
    insert_pvc(&cache, "3", json!({ holders::ANNOTATION: "invalid" }));
    assert!(is_notified(&reader));
}

#[test]
fn a_node_change_notifies_only_the_vms_on_that_node() {
    let cache = Cache::default();
    let entries = [add_reader(&cache, "first", "a"), add_reader(&cache, "second", "b")];
    cache.set_node("a", Some(NodeState::Ready), Some(crate::model::Drain::Cordon));
    assert_eq!(entries.map(|entry| is_notified(&entry)), [true, false]);
}

#[test]
fn the_data_volume_listener_receives_cached_and_later_volumes() {
    let build_volume = |volume_name: &str| {
        let volume = json!({ "metadata": { "name": volume_name }, "spec": { "source": { "blank": {} } } });
        serde_json::from_value(volume).unwrap()
    };
    let cache = Cache::default();
    let (sender, receiver) = std::sync::mpsc::channel();
    cache.insert_data_volume(build_volume("cached"));
    cache.set_data_volume_listener(move |volume| sender.send(volume.metadata.name.clone().unwrap()).unwrap());
    cache.insert_data_volume(build_volume("later"));
    assert_eq!(Vec::from_iter(receiver.try_iter()), ["cached", "later"]);
}
