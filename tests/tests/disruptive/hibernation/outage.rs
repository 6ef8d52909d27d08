//! Hibernation while Bellows's own components are down.

use bellows_tests::cluster::{SYSTEM_NAMESPACE, run_kubectl, run_kubectl_blocking};
use bellows_tests::hibernation::{
    EchoClient, build_spec, get_pod_address, hibernate_vm, wait_for_hibernation, wait_for_wake,
};
use bellows_tests::release::{CONTROLLER_DEPLOYMENT, Outage, WEBHOOK_DEPLOYMENT};
use bellows_tests::{Sandbox, controller, format_timeout_flag, qemu_processes};
use serde_json::{Value, json};

/// Removes the node pods until it is dropped.
struct NodeAgentOutage;

fn set_outage_selector(label_value: Value) {
    let patch =
        json!({ "spec": { "template": { "spec": { "nodeSelector": { "outage": label_value } } } } }).to_string();
    run_kubectl_blocking(&["-n", SYSTEM_NAMESPACE, "patch", "daemonset/bellows-node", "--patch", &patch]);
}

impl NodeAgentOutage {
    async fn start() -> Self {
        set_outage_selector(json!("true"));
        let (outage, selector) = (Self, "--selector=app.kubernetes.io/component=node");
        run_kubectl(&["-n", SYSTEM_NAMESPACE, "wait", "--for=delete", "pods", selector, &format_timeout_flag()])
            .await
            .unwrap_stdout();
        outage
    }
}

impl Drop for NodeAgentOutage {
    fn drop(&mut self) {
        set_outage_selector(Value::Null);
        run_kubectl_blocking(&[
            "-n",
            SYSTEM_NAMESPACE,
            "rollout",
            "status",
            "daemonset/bellows-node",
            &format_timeout_flag(),
        ]);
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn a_guest_wakes_without_bellows_and_a_new_leader_adopts_a_hibernated_guest() {
    let sandbox = Sandbox::new("hibernation-outage").await;
    let vm = sandbox.create_running_vm("vm", build_spec(json!({ "extraNetwork": { "enable": true } }))).await;
    let address = get_pod_address(&vm).await;
    hibernate_vm(&sandbox, &vm).await;
    let status = wait_for_hibernation(&vm).await;
    controller::kill_leader(&sandbox).await;
    vm.patch(json!({ "spec": { "hibernation": { "idleTimeoutSeconds": 3600 } } })).await;
    let new_status =
        vm.wait_for_status("observed", |status| status.observed_generation == status.desired_generation).await;
    assert_eq!((new_status.cpus, new_status.memory_size), (status.cpus, status.memory_size));
    assert!(qemu_processes::list_for_vm(&sandbox, "vm").is_empty());

    let node_agent_outage = NodeAgentOutage::start().await;
    let outages = (Outage::start(CONTROLLER_DEPLOYMENT).await, Outage::start(WEBHOOK_DEPLOYMENT).await);
    EchoClient::try_connect(address).unwrap().assert_echo();
    drop((outages, node_agent_outage));
    assert_eq!(wait_for_wake(&vm).await, "Traffic");
    assert_eq!(vm.wait_for_resize().await.restart_count, 0);
}
