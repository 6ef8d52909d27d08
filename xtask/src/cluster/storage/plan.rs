//! The provisioner's decision for one watch event.

use serde_json::{Value, json};

use super::PROVISIONER_NAME;
use super::backend::{Backend, Volume};
use super::quantity::parse_mib;
use crate::cluster::machine::Machine;

const REQUESTED_PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY_ANNOTATION: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Debug, PartialEq)]
pub enum Action {
    Provision(Volume),
    Expand(Volume),
    Delete { volume_name: String },
    Reject { message: String },
}

/// `event` is a watch event of a PVC or of a PersistentVolume.
pub fn plan_action(event: &Value, backend: Backend) -> Option<Action> {
    let (object, is_deleted) = (&event["object"], event["type"] == "DELETED");
    match object["kind"].as_str()? {
        "PersistentVolumeClaim" if !is_deleted => plan_pvc(object, backend),
        "PersistentVolume" => {
            let volume_name = object["metadata"]["name"].as_str()?.into();
            let should_delete = object["metadata"]["annotations"][PROVISIONED_BY_ANNOTATION] == PROVISIONER_NAME
                && object["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
                && (is_deleted || object["status"]["phase"] == "Released");
            should_delete.then_some(Action::Delete { volume_name })
        }
        _ => None,
    }
}

fn plan_pvc(pvc: &Value, backend: Backend) -> Option<Action> {
    let (metadata, spec) = (&pvc["metadata"], &pvc["spec"]);
    if metadata["annotations"][REQUESTED_PROVISIONER_ANNOTATION] != PROVISIONER_NAME
        || !metadata["deletionTimestamp"].is_null()
    {
        return None;
    }
    let reject_pvc = |message| Some(Action::Reject { message });
    let request = spec["resources"]["requests"]["storage"].as_str()?;
    let Some(request_mib) = parse_mib(request) else {
        return reject_pvc(format!("spec.resources.requests.storage: {request} is out of range"));
    };
    let is_block = spec["volumeMode"] == "Block";
    let size_mib = request_mib.max(backend.get_min_size_mib(is_block));
    let volume = Volume { name: format!("pvc-{}", metadata["uid"].as_str()?), is_block, size_mib };
    if let Some(bound_volume_name) = spec["volumeName"].as_str() {
        let capacity_mib = parse_mib(pvc["status"]["capacity"]["storage"].as_str()?)?;
        return (bound_volume_name == volume.name && size_mib > capacity_mib).then_some(Action::Expand(volume));
    }
    if let Some(field) = ["selector", "dataSource", "dataSourceRef"].into_iter().find(|field| !spec[field].is_null()) {
        return reject_pvc(format!("spec.{field} is not supported by {PROVISIONER_NAME}"));
    }
    if is_block && backend == Backend::Directory {
        return reject_pvc("spec.volumeMode: Block is not supported on VM nodes".into());
    }
    Some(Action::Provision(volume))
}

/// Builds the PersistentVolume of `volume`, reserved for `pvc`.
pub fn build_persistent_volume(volume: &Volume, pvc: &Value) -> Value {
    let (metadata, spec) = (&pvc["metadata"], &pvc["spec"]);
    let node_names = Machine::NODES.map(|node| node.to_string());
    let node_requirement = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": node_names});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume.name, "annotations": {PROVISIONED_BY_ANNOTATION: PROVISIONER_NAME}},
        "spec": {
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "capacity": build_capacity(volume),
            "persistentVolumeReclaimPolicy": "Delete",
            "local": {"path": volume.get_local_path(), "fsType": "xfs"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node_requirement]}]}},
        },
    })
}

pub fn build_capacity(volume: &Volume) -> Value {
    json!({"storage": format!("{}Mi", volume.size_mib)})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pvc_event(request: &str, mut spec: Value) -> Value {
        spec["resources"] = json!({"requests": {"storage": request}});
        let metadata = json!({"uid": "1", "annotations": {REQUESTED_PROVISIONER_ANNOTATION: PROVISIONER_NAME}});
        let status = json!({"capacity": {"storage": "300Mi"}});
        json!({"object": {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec, "status": status}})
    }

    #[test]
    fn a_pvc_is_provisioned_when_unbound_and_expanded_when_its_request_exceeds_its_capacity() {
        let build_volume = |is_block, size_mib| Volume { name: "pvc-1".into(), is_block, size_mib };
        for (request, spec, expected_action) in [
            ("1Mi", json!({}), Some(Action::Provision(build_volume(false, 300)))),
            ("1Mi", json!({"volumeMode": "Block"}), Some(Action::Provision(build_volume(true, 1)))),
            ("2Mi", json!({"volumeName": "pvc-1"}), None),
            ("1Gi", json!({"volumeName": "pvc-1"}), Some(Action::Expand(build_volume(false, 1024)))),
            ("1Gi", json!({"volumeName": "static"}), None),
        ] {
            let event = build_pvc_event(request, spec);
            assert_eq!(plan_action(&event, Backend::LoopDevice), expected_action, "{event}");
        }
    }

    #[test]
    fn a_pvc_of_another_provisioner_is_ignored() {
        let mut event = build_pvc_event("1Gi", json!({}));
        event["object"]["metadata"]["annotations"][REQUESTED_PROVISIONER_ANNOTATION] = json!("other");
        assert_eq!(plan_action(&event, Backend::LoopDevice), None);
    }

    #[test]
    fn an_unsupported_pvc_is_rejected_with_its_field() {
        for (request, spec, field) in [
            ("1e40", json!({}), "spec.resources"),
            ("1Gi", json!({"dataSource": {"name": "source"}}), "spec.dataSource"),
            ("1Gi", json!({"volumeMode": "Block"}), "spec.volumeMode"),
        ] {
            let action = plan_action(&build_pvc_event(request, spec), Backend::Directory);
            assert!(matches!(&action, Some(Action::Reject { message }) if message.starts_with(field)), "{action:?}");
        }
    }

    #[test]
    fn only_an_unused_volume_of_this_provisioner_with_the_delete_policy_is_deleted() {
        for (event_type, provisioner, policy, phase, is_deletion_expected) in [
            ("MODIFIED", PROVISIONER_NAME, "Delete", "Released", true),
            ("DELETED", PROVISIONER_NAME, "Delete", "Bound", true),
            ("MODIFIED", PROVISIONER_NAME, "Delete", "Bound", false),
            ("MODIFIED", PROVISIONER_NAME, "Retain", "Released", false),
            ("MODIFIED", "other", "Delete", "Released", false),
        ] {
            let object = json!({
                "kind": "PersistentVolume",
                "metadata": {"name": "pvc-1", "annotations": {PROVISIONED_BY_ANNOTATION: provisioner}},
                "spec": {"persistentVolumeReclaimPolicy": policy},
                "status": {"phase": phase},
            });
            let event = json!({"type": event_type, "object": object});
            let expected_action = is_deletion_expected.then(|| Action::Delete { volume_name: "pvc-1".into() });
            assert_eq!(plan_action(&event, Backend::LoopDevice), expected_action, "{event}");
        }
    }
}
