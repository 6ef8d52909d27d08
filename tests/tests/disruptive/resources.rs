//! A node with insufficient allocatable memory.

use bellows_shared::size::ByteSize;
use bellows_shared::vm::condition;
use bellows_tests::autoscaling::{build_allocation_script, build_spec};
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, wait_for_object};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};

fn parse_bytes(quantity: &Value) -> u64 {
    serde_json::from_value::<Option<ByteSize>>(quantity.clone()).unwrap().unwrap_or_default().0
}

/// Creates the pod `reservation`, which leaves 256Mi of the allocatable memory of `node`.
async fn reserve_node_memory(sandbox: &Sandbox, node: &str) {
    let allocatable_resources =
        json!(Api::<Node>::all(sandbox.client.clone()).get(node).await.unwrap().status)["allocatable"].take();
    let selector = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let node_pods = Api::<Pod>::all(sandbox.client.clone()).list(&selector).await.unwrap();
    let containers = node_pods.into_iter().flat_map(|pod| pod.spec.unwrap().containers);
    let requested_bytes: u64 =
        containers.map(|container| parse_bytes(&json!(container.resources)["requests"]["memory"])).sum();
    let reserved_bytes = parse_bytes(&allocatable_resources["memory"]) - requested_bytes - ByteSize::from_mib(256).0;
    let resources = json!({ "requests": { "memory": reserved_bytes.to_string() } });
    let container =
        json!({ "name": "main", "image": BUSYBOX_IMAGE, "command": ["sleep", "3600"], "resources": resources });
    let spec = json!({ "nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 1 });
    sandbox.create_object::<Pod>(json!({ "metadata": { "name": "reservation" }, "spec": spec })).await;
    wait_for_object(&sandbox.get_api::<Pod>(), "reservation", "running", |pod| json!(pod.status)["phase"] == "Running")
        .await;
}

#[tokio::test]
async fn a_memory_resize_waits_until_the_node_has_enough_allocatable_memory() {
    let sandbox = Sandbox::new("node-capacity").await;
    let vm = sandbox.create_running_vm("vm", json!({ "guest": { "memorySlots": { "max": 32 } } })).await;
    let (node, initial_guest_size) = (vm.get_status().await.node.unwrap(), vm.get_guest_size().await);

    reserve_node_memory(&sandbox, &node).await;

    // Exceeds the node's unrequested memory, even after the pods of an earlier test have terminated.
    vm.request_size(json!(1), 18).await;
    assert!(vm.wait_for_reason(condition::RESIZED, "NoRoomOnNode").await.contains("memory"));
    assert_eq!(vm.get_guest_size().await, initial_guest_size);

    vm.pods.delete("reservation", &DeleteParams::default()).await.unwrap();
    vm.wait_for_resize().await;
    assert_eq!(vm.get_guest_size().await.1, initial_guest_size.1 + 2048);
}

#[tokio::test]
#[ignore = "slow"]
async fn an_autoscaled_vm_migrates_to_a_node_with_enough_memory() {
    let sandbox = Sandbox::new("autoscaling-capacity").await;
    let vm = sandbox.create_running_vm("vm", build_spec(json!({ "memorySlots": { "max": 32 } }))).await;
    let source_node = vm.get_status().await.node.unwrap();
    reserve_node_memory(&sandbox, &source_node).await;

    // The SSH connection does not survive the migration.
    let script = format!("({} && touch /tmp/finished) >/dev/null 2>&1 &", build_allocation_script(1800));
    vm.run_ssh(&script).await;
    let status = vm.wait_for_status("migrated", |status| status.node.as_ref() != Some(&source_node)).await;
    assert!(status.migration.unwrap().name.starts_with("scale-up-"));
    let wait_script = "until [ -e /tmp/finished ]; do sleep 1; done; grep oom_kill /proc/vmstat";
    assert_eq!(vm.run_ssh(wait_script).await, "oom_kill 0");
    let reasons = sandbox.run_kubectl(&["get", "events", "-o=jsonpath={.items[*].reason}"]).await.unwrap_stdout();
    assert!(reasons.contains("AutoscalingLimited"), "{reasons}");
}
