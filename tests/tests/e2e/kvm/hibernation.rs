//! Hibernation with hotplugged vCPUs and vhost-net.

use bellows_tests::Sandbox;
use bellows_tests::hibernation::{EchoClient, build_spec, get_pod_address, hibernate_vm, wait_for_wake};
use serde_json::json;

use super::read_guest_size;

#[tokio::test]
#[ignore = "needs VM nodes"]
async fn a_resized_kvm_guest_hibernates_and_wakes_on_a_new_and_on_an_open_connection() {
    let sandbox = Sandbox::new("kvm-hibernation").await;
    let spec = build_spec(json!({ "guest": { "cpus": { "max": 2 }, "memorySlots": { "max": 3 } } }));
    let vm = sandbox.create_running_vm("vm", spec).await;
    vm.resize(json!(2), 3).await;
    let (size, address) = (read_guest_size(&vm).await, get_pod_address(&vm).await);

    hibernate_vm(&sandbox, &vm).await;
    let mut client = EchoClient::try_connect(address).unwrap();
    client.assert_echo();
    assert_eq!(wait_for_wake(&vm).await, "Traffic");
    hibernate_vm(&sandbox, &vm).await;
    client.assert_echo();
    assert_eq!(read_guest_size(&vm).await, size);
    assert_eq!((size.online_cpu_count, vm.get_status().await.restart_count), (2, 0));
    vm.delete().await;
}
