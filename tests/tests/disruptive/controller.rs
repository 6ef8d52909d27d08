//! The controller is killed, suspended and replaced while VMs are in use.

use std::time::Duration;

use bellows_shared::operation::OperationPhase;
use bellows_tests::cluster::SYSTEM_NAMESPACE;
use bellows_tests::{Sandbox, controller, create_operation, wait_for_object, wait_for_operation, wait_until};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::json;

/// Fills part of the guest's memory, and verifies it in a loop.
const MEMORY_CHECK_SCRIPT: &str = "mkdir /check; mount -t tmpfs none /check; cd /check
    dd if=/dev/urandom of=seed bs=1M count=1; for i in $(seq 48); do cat seed; done > a; md5sum < a > sum
    setsid sh -c 'while cp a b && mv b a && md5sum < a | cmp -s - sum; do echo >> passes; sleep 0.5; done; \
    touch corrupt' </dev/null >/dev/null 2>&1 &";

async fn run_random_resizes(resize_count: usize, resizes_per_kill: usize) {
    let sandbox = Sandbox::new("random-resizes").await;
    let guest = json!({ "cpus": { "min": "500m", "use": 1, "max": 4 }, "memorySlots": { "use": 6, "max": 8 } });
    let vm = sandbox.create_running_vm("vm", json!({ "guest": guest })).await;
    let (pod_name, (_, initial_memory_mib)) = (vm.get_pod_name().await, vm.get_guest_size().await);
    vm.run_ssh(MEMORY_CHECK_SCRIPT).await;

    let mut rng = fastrand::Rng::with_seed(resize_count as u64);
    for iteration in 1..=resize_count {
        let (millicpus, slot_count) = (rng.u32(1..=8) * 500, rng.u32(3..=8));
        vm.request_size(json!(format!("{millicpus}m")), slot_count).await;
        if iteration % resizes_per_kill == 0 {
            controller::kill_leader(&sandbox).await;
        }
        if rng.u32(0..3) == 0 || iteration == resize_count {
            let status = vm.wait_for_resize().await;
            assert_eq!(
                (status.cpus.unwrap().0, status.memory_size.unwrap().0 >> 27),
                (millicpus, slot_count.into()),
                "iteration {iteration}"
            );
            assert_eq!(
                vm.get_guest_size().await,
                (millicpus.div_ceil(1000), initial_memory_mib + u64::from(slot_count) * 128 - 768),
                "iteration {iteration}"
            );
        } else {
            // The next request supersedes this one at a random time.
            tokio::time::sleep(Duration::from_millis(rng.u64(0..400))).await;
        }
    }
    assert_eq!(vm.get_pod_name().await, pod_name);
    vm.run_ssh("cd /check; test -s passes && test ! -e corrupt && md5sum < a | cmp - sum").await;
}

#[tokio::test]
#[ignore = "slow"]
async fn random_resizes_converge_to_the_spec_despite_controller_kills() {
    run_random_resizes(24, 10).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn two_hundred_random_resizes_do_not_corrupt_memory() {
    run_random_resizes(200, 30).await;
}

#[tokio::test]
async fn each_restart_happens_once_across_leaders() {
    let sandbox = Sandbox::new("restart-once").await;
    let vm = sandbox.create_running_vm("vm", json!({})).await;
    for operation_name in ["first", "second"] {
        create_operation(&sandbox, operation_name, json!({ "action": "Restart" })).await;
        controller::kill_leader(&sandbox).await;
    }
    for operation_name in ["first", "second"] {
        assert_eq!(wait_for_operation(&sandbox, operation_name).await.phase, OperationPhase::Succeeded);
    }
    assert_eq!(vm.wait_for_ready().await.restart_count, 2);
}

#[tokio::test]
async fn a_leader_that_cannot_renew_its_lease_is_replaced_without_status_writes() {
    let sandbox = Sandbox::new("leader").await;
    let vm = sandbox.create_running_vm("vm", json!({ "guest": { "cpus": { "max": 2 } } })).await;
    let (old_leader, initial_resource_version) =
        (controller::get_leader().await, vm.get_object().await.resource_version());

    controller::send_signal(&old_leader, "STOP").await;
    wait_until("a new leader", async || (controller::get_leader().await.uid() != old_leader.uid()).then_some(())).await;
    controller::send_signal(&old_leader, "CONT").await;
    let get_container_status = |pod: &Pod| json!(pod.status)["containerStatuses"][0].clone();
    let initial_restart_count = get_container_status(&old_leader)["restartCount"].clone();
    let has_restarted = |pod: &Pod| get_container_status(pod)["restartCount"] != initial_restart_count;
    let pods = Api::namespaced(sandbox.client.clone(), SYSTEM_NAMESPACE);
    let restarted_pod = wait_for_object(&pods, &old_leader.name_any(), "restarted", has_restarted).await;
    // `lastState` is empty if kubelet's garbage collector ran between the creation and the start of the new container.
    let termination = &get_container_status(&restarted_pod)["lastState"]["terminated"];
    assert!(termination.is_null() || termination["exitCode"] == 1, "the old leader ended with {termination}");

    let has_connected = async || (controller::get_metric("bellows_qmp_commands_total").await > 0.0).then_some(());
    wait_until("the new leader to connect to the runner", has_connected).await;
    assert_eq!(vm.get_object().await.resource_version(), initial_resource_version);
    vm.resize(json!(2), 2).await;
    assert_eq!(vm.get_guest_size().await.0, 2);
}
