//! The device plugin and the node agent when kubelet restarts, and when their pod is replaced.

use bellows_shared::names::{NODE_AGENT_RESOURCE, TUN_RESOURCE};
use bellows_tests::cluster::{NODES, SYSTEM_NAMESPACE, run_kubectl, run_xtask};
use bellows_tests::network::{CONTROL_PLANE_ADDRESS, build_overlay_config, create_network_attachment};
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, format_timeout_flag, wait_for_object, wait_until};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

const NODE_NAME: &str = NODES[0];

/// Bypasses the scheduler, so that admission depends on kubelet's current plugin registrations, not on the Node's
/// status.
async fn can_run_pod_with_tun(sandbox: &Sandbox) -> bool {
    let resources = json!({ "limits": { TUN_RESOURCE: 1, NODE_AGENT_RESOURCE: 1 } });
    let command = ["test", "-c", "/dev/net/tun"];
    let container = json!({ "name": "main", "image": BUSYBOX_IMAGE, "command": command, "resources": resources });
    let spec = json!({ "containers": [container], "nodeName": NODE_NAME, "restartPolicy": "Never" });
    let pod_name = sandbox.create_pod_as_controller(json!({ "generateName": "tun-" }), spec).await;
    let has_phase = |pod: &Pod, phase: &str| json!(pod.status)["phase"] == phase;
    let has_terminated = |pod: &Pod| has_phase(pod, "Succeeded") || has_phase(pod, "Failed");
    has_phase(&wait_for_object(&sandbox.get_api(), &pod_name, "terminated", has_terminated).await, "Succeeded")
}

#[tokio::test]
#[ignore = "slow"]
async fn devices_are_advertised_again_after_kubelet_restarts() {
    let sandbox = Sandbox::new("kubelet").await;
    run_xtask(&["node", "exec", NODE_NAME, "--", "pkill", "-KILL", "--exact", "kubelet"]).await.unwrap_stdout();
    wait_until("tun to be advertised", async || can_run_pod_with_tun(&sandbox).await.then_some(())).await;
    sandbox.create_running_vm("vm", json!({ "nodeSelector": { "kubernetes.io/hostname": NODE_NAME } })).await;
}

#[tokio::test]
async fn devices_stay_advertised_and_a_running_vm_reaches_the_new_agent_after_the_old_pod_is_deleted() {
    let sandbox = Sandbox::new("plugin").await;
    create_network_attachment(&sandbox, "extra", build_overlay_config(Some("10.100.1.9/16")), true).await;
    let vm = sandbox.create_running_vm("vm", json!({})).await;
    let list_pods_arguments =
        ["-n", SYSTEM_NAMESPACE, "get", "pods", "--selector=app.kubernetes.io/component=node", "-oname"];
    let old_pod_names = run_kubectl(&list_pods_arguments).await.unwrap_stdout();

    run_kubectl(&["-n", SYSTEM_NAMESPACE, "rollout", "restart", "daemonset/bellows-node"]).await.unwrap_stdout();
    for pod_name in old_pod_names.lines() {
        run_kubectl(&["-n", SYSTEM_NAMESPACE, "wait", "--for=delete", pod_name, &format_timeout_flag()])
            .await
            .unwrap_stdout();
    }
    assert!(can_run_pod_with_tun(&sandbox).await);

    vm.patch(json!({ "spec": { "networks": [{ "name": "extra", "multus": { "networkName": "extra" } }] } })).await;
    let ping_command = format!("ip address | grep -q 10.100.1.9 && ping -c 1 -W 2 {CONTROL_PLANE_ADDRESS}");
    wait_until("a successful ping through the hotplugged interface", async || {
        vm.try_run_ssh(&ping_command).await.success.then_some(())
    })
    .await;
    assert_eq!(vm.get_status().await.restart_count, 0);
}
