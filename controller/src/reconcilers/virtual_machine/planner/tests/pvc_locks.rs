//! When a VM acquires and releases the lock on a PVC.

use std::sync::Arc;

use bellows_shared::holders::{Holder, Holders};
use bellows_shared::names::{ADOPT_ANNOTATION, FINALIZER};
use bellows_shared::run_config::VolumeContent;
use serde_json::{Value, json};

use super::fake_cluster::FakeCluster;
use crate::model::{Cause, ConnectionState, Deletion, NodeState, Observed, Pvc, RunnerPod, RunnerState, Termination};
use crate::reconcilers::virtual_machine::planner;
use crate::reconcilers::virtual_machine::planner::plan::Step;

fn set_pvc_holder(mut observed: Observed, holder: Option<(&str, &str)>) -> Observed {
    let holder = holder.map(|(name, uid)| Holder {
        kind: "VirtualMachine".into(),
        namespace: "n".into(),
        name: name.into(),
        uid: uid.into(),
        read_only: false,
    });
    let pvc =
        Pvc { name: "data".into(), is_bound: true, holders: Holders(holder.into_iter().collect()), ..Pvc::default() };
    observed.pvcs.insert("data".into(), Arc::new(pvc));
    observed
}

fn list_step_names(observed: &Observed) -> Vec<&'static str> {
    let get_step_name = |step: &Step| match step {
        Step::LockPvc(..) => Some("lock"),
        Step::LockPvcShared(..) => Some("lock-shared"),
        Step::ReplaceSharedPvcLock(..) => Some("replace-shared-lock"),
        Step::RecordDiskContent(_, VolumeContent::Disk) => Some("raw"),
        Step::RecordDiskContent(..) => Some("formatted"),
        Step::AdoptDataVolume(_) => Some("adopt"),
        Step::UnlockPvc(..) => Some("unlock"),
        Step::WriteStatus(_) => Some("status"),
        Step::CreatePod(_) => Some("pod"),
        _ => None,
    };
    planner::plan_vm(observed).steps.iter().filter_map(get_step_name).collect()
}

/// Stores the planned status, and returns its JSON.
fn store_status(observed: &mut Observed) -> Value {
    for step in planner::plan_vm(observed).steps {
        if let Step::WriteStatus(status) = step {
            Arc::make_mut(observed.vm.as_mut().unwrap()).status = Some(*status);
        }
    }
    json!(observed.vm.as_ref().unwrap().status)
}

fn get_pvc_mut(observed: &mut Observed) -> &mut Pvc {
    Arc::make_mut(observed.pvcs.get_mut("data").unwrap())
}

fn build_spec(mut disk: Value) -> Value {
    json_patch::merge(&mut disk, &json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }));
    json!({ "disks": [disk] })
}

/// Observes a VM that is about to start, with an unlocked PVC.
fn observe_new_vm(spec: Value) -> Observed {
    let mut fake_cluster = FakeCluster::with_vm(spec);
    fake_cluster.reconcile_vm();
    set_pvc_holder(fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0).0, None)
}

fn observe_running_vm(spec: Value) -> Observed {
    let mut fake_cluster = FakeCluster::with_vm(spec);
    fake_cluster.create_pvc("data");
    fake_cluster.run_until_stable();
    fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0).0
}

#[test]
fn reader_persists_read_only_claims_before_locking_and_creating_its_pod() {
    for holders in [Vec::new(), vec![Holder::new_shared_entry("n")]] {
        let mut observed = observe_new_vm(build_spec(json!({ "readOnly": true })));
        get_pvc_mut(&mut observed).holders = Holders(holders);
        assert_eq!(list_step_names(&observed), ["status"]);
        let status = store_status(&mut observed);
        assert_eq!((&status["readOnlyClaims"], &status["podName"]), (&json!(["data"]), &Value::Null));
        assert_eq!(list_step_names(&observed), ["lock-shared", "status", "pod"]);

        let mut observed = set_pvc_holder(observed, Some(("writer", "writer")));
        assert_eq!(list_step_names(&observed), ["status"]);
        assert_eq!(store_status(&mut observed)["readOnlyClaims"], Value::Null);
    }
}

#[test]
fn writer_replaces_a_shared_lock_only_without_known_readers() {
    let mut observed = observe_new_vm(build_spec(json!({})));
    get_pvc_mut(&mut observed).holders = Holders(vec![Holder::new_shared_entry("n")]);
    assert_eq!(list_step_names(&observed), ["replace-shared-lock", "status", "pod"]);
    observed.other_readers.insert("data".into(), "VirtualMachine n/reader".into());
    assert_eq!(list_step_names(&observed), ["status"]);
    assert!(store_status(&mut observed).to_string().contains("in use by VirtualMachine n/reader"));
}

#[test]
fn an_individual_read_only_entry_blocks_a_writer_and_is_kept_until_its_guest_stops() {
    let mut reader_state = observe_running_vm(build_spec(json!({ "readOnly": true })));
    let vm = Arc::make_mut(reader_state.vm.as_mut().unwrap());
    vm.status.as_mut().unwrap().read_only_claims.clear();
    let uid = vm.metadata.uid.clone().unwrap();
    let reader_entry =
        Holder { kind: "VirtualMachine".into(), namespace: "n".into(), name: "vm".into(), uid, read_only: true };
    get_pvc_mut(&mut reader_state).holders = Holders(vec![reader_entry.clone()]);
    assert_eq!(list_step_names(&reader_state), [""; 0]);
    assert_eq!(list_step_names(&Observed { vm: None, pods: Vec::new(), ..reader_state }), ["unlock"]);

    let mut writer_state = observe_new_vm(build_spec(json!({})));
    let other_holder = Holder { name: "other".into(), uid: "other".into(), ..reader_entry };
    get_pvc_mut(&mut writer_state).holders = Holders(vec![other_holder, Holder::new_shared_entry("n")]);
    assert_eq!(list_step_names(&writer_state), ["status"]);
}

#[test]
fn vm_with_a_rejected_pod_keeps_its_locks_only_while_it_can_retry() {
    let mut fake_cluster = FakeCluster::with_vm(build_spec(json!({ "readOnly": true })));
    fake_cluster.create_pvc("data");
    fake_cluster.pod_creation_error = Some("exceeded quota");
    fake_cluster.reconcile_until_idle();
    assert_eq!(fake_cluster.get_status().read_only_claims, ["data"]);
    fake_cluster
        .patch_spec(json!({ "disks": [{ "name": "absent", "persistentVolumeClaim": { "claimName": "absent" } }] }));
    fake_cluster.reconcile_until_idle();
    assert_eq!(fake_cluster.get_status().read_only_claims, [""; 0]);
}

#[test]
fn a_ready_disk_is_recorded_and_never_downgraded() {
    use VolumeContent::*;
    let root_disk_spec =
        json!({ "guest": { "rootDisk": { "image": null, "persistentVolumeClaim": { "claimName": "data" } } } });
    for (spec, stored_content, expected_steps) in [
        (build_spec(json!({})), New, &["raw"][..]),
        (build_spec(json!({})), Disk, &[]),
        (build_spec(json!({})), FormattedDisk, &[]),
        (build_spec(json!({ "readOnly": true })), Unknown, &["raw"]),
        (build_spec(json!({ "mountPath": "/data" })), Disk, &["formatted"]),
        (build_spec(json!({ "mountPath": "/data", "bus": "virtio" })), Unknown, &["formatted"]),
        (root_disk_spec, Disk, &["formatted"]),
    ] {
        let mut observed = observe_running_vm(spec.clone());
        get_pvc_mut(&mut observed).content = stored_content;
        assert_eq!(list_step_names(&observed), expected_steps, "spec {spec} with PVC content {stored_content:?}");
    }
}

#[test]
fn disk_of_an_unobserved_terminated_run_is_recorded_first_if_its_guest_had_started() {
    for (message, is_recorded) in [
        ("PoweredOff: the guest powered off", true),
        ("ShutDown: the guest shut down", true),
        ("ShutDown: the guest had not started", false),
        ("StartFailed: no such image", false),
        ("", false),
    ] {
        let mut observed = observe_running_vm(build_spec(json!({ "mountPath": "/data" })));
        get_pvc_mut(&mut observed).content = VolumeContent::New;
        observed.connection = ConnectionState::Connecting;
        let termination = Termination { cause: Cause::new("Completed", message), ..Termination::default() };
        Arc::make_mut(&mut observed.pods[0]).runner_state = RunnerState::Terminated(termination);
        for observed in [Observed { vm: None, ..observed.clone() }, observed] {
            assert_eq!(
                matches!(planner::plan_vm(&observed).steps[0], Step::RecordDiskContent(..)),
                is_recorded,
                "termination message {message:?}"
            );
            assert!(!is_recorded || !list_step_names(&observed).contains(&"unlock"), "termination message {message:?}");
        }
    }
}

#[test]
fn an_existing_data_volume_is_adopted_only_if_annotated() {
    let spec = json!({ "source": { "blank": {} }, "storage": { "resources": { "requests": { "storage": "1Gi" } } } });
    for (annotation, is_adoption_expected) in [(None, false), (Some("false"), false), (Some("true"), true)] {
        let templates = json!([{ "metadata": { "name": "data" }, "spec": spec }]);
        let mut fake_cluster =
            FakeCluster::with_vm(json!({ "runStrategy": "Halted", "dataVolumeTemplates": templates }));
        fake_cluster.reconcile_vm();
        let mut observed = fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0).0;
        let annotations = annotation.map(|value| json!({ ADOPT_ANNOTATION: value }));
        let data_volume = json!({ "metadata": { "name": "data", "annotations": annotations }, "spec": spec });
        observed.data_volumes.insert("data".into(), serde_json::from_value(data_volume).unwrap());
        assert_eq!(
            list_step_names(&observed).contains(&"adopt"),
            is_adoption_expected,
            "adopt annotation {annotation:?}"
        );
    }
}

#[test]
fn no_pod_is_requested_in_a_terminating_namespace() {
    let observed = Observed { is_namespace_terminating: true, ..observe_new_vm(build_spec(json!({}))) };
    assert_eq!(list_step_names(&observed), ["status"]);
}

#[test]
fn pvc_is_locked_before_pod_creation_unless_another_vm_has_the_lock() {
    let mut fake_cluster = FakeCluster::with_vm(
        json!({ "disks": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] }),
    );
    fake_cluster.reconcile_vm();
    let (observed, _) = fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0);
    assert_eq!(list_step_names(&set_pvc_holder(observed.clone(), None)), ["lock", "status", "pod"]);
    assert_eq!(list_step_names(&set_pvc_holder(observed, Some(("other", "other")))), ["status"]);
}

#[test]
fn deleted_vms_pvc_is_unlocked_only_after_fencing_regardless_of_lost_node_timeout() {
    let mut fake_cluster = FakeCluster::with_running_vm(json!({}));
    Arc::make_mut(&mut fake_cluster.config).lost_node_timeout_seconds = Some(1);
    fake_cluster.partition_node("a");
    fake_cluster.now += std::time::Duration::from_secs(100);
    let mut observed = set_pvc_holder(
        Observed { vm: None, ..fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0).0 },
        Some(("vm", "deleted-vm-uid")),
    );
    observed.pods =
        vec![Arc::new(RunnerPod { pvcs: [("data".into(), false)].into(), ..RunnerPod::clone(&observed.pods[0]) })];
    assert_eq!(list_step_names(&observed), [""; 0]);
    observed.nodes.insert("a".into(), NodeState::Fenced);
    assert_eq!(list_step_names(&observed), [""; 0], "a node that rejoins would start a pod that is not deleted");
    Arc::make_mut(&mut observed.pods[0]).deletion = Some(Deletion { requested_at: observed.now, grace_seconds: 0 });
    assert_eq!(list_step_names(&observed), ["unlock"]);
}

#[test]
fn finalizer_of_a_terminated_helper_is_removed_while_pod_creation_is_rejected() {
    let mut fake_cluster = FakeCluster::with_vm(json!({}));
    fake_cluster.pod_creation_error = Some("the namespace is being terminated");
    fake_cluster.reconcile_until_idle();
    let (mut observed, _) = fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0);
    let runner_state = RunnerState::Terminated(Default::default());
    let finalizers = vec![FINALIZER.into()];
    observed.helpers.push(Arc::new(RunnerPod { runner_state, finalizers, ..RunnerPod::default() }));
    assert!(planner::plan_vm(&observed).steps.iter().any(|step| matches!(step, Step::RemovePodFinalizer(_))));
}

#[test]
fn new_run_waits_for_previous_attachment_pods_and_downgrades_its_lock() {
    let disk = json!({ "name": "data", "readOnly": true, "persistentVolumeClaim": { "claimName": "data" } });
    let mut fake_cluster = FakeCluster::with_vm(json!({ "disks": [disk] }));
    fake_cluster.reconcile_vm();
    let (observed, _) = fake_cluster.plan_vm_from_cache(fake_cluster.stored_objects.clone(), 0);
    let uid = observed.vm.as_ref().unwrap().metadata.uid.clone().unwrap();
    let mut observed = set_pvc_holder(observed, Some(("vm", &uid)));
    store_status(&mut observed);
    assert_eq!(list_step_names(&observed), ["lock-shared", "status", "pod"]);
    let pvcs = [("data".into(), false)].into();
    observed.helpers.push(Arc::new(RunnerPod { pvcs, node_name: Some("a".into()), ..RunnerPod::default() }));
    assert_eq!(list_step_names(&observed), ["status"]);
}
