//! The resources that the device plugin advertises.

use bellows_protocol::node_agent::SOCKET_DIRECTORY;
use bellows_shared::names::{
    KVM_RESOURCE, NODE_AGENT_RESOURCE, TUN_RESOURCE, USERFAULTFD_RESOURCE, VHOST_NET_RESOURCE,
};
use bellows_shared::vm::VirtualMachine;
use bellows_tests::cluster::{NODES, SYSTEM_NAMESPACE, create_client, run_kubectl, run_on_node};
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, build_vm_manifest, exec_in_container, wait_for_object};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use serde_json::{Value, json};

const PLUGIN_SELECTOR: &str = "--selector=app.kubernetes.io/component=node";

async fn start_pod(sandbox: &Sandbox, pod_name: &str, node: &str, image: &str, limits: Value) {
    let container =
        json!({ "name": "main", "image": image, "command": ["sleep", "600"], "resources": { "limits": limits } });
    let node_selector = json!({ "kubernetes.io/hostname": node });
    let spec = json!({ "containers": [container], "nodeSelector": node_selector, "terminationGracePeriodSeconds": 0 });
    sandbox.create_object::<Pod>(json!({ "metadata": { "name": pod_name }, "spec": spec })).await;
    wait_for_object(&sandbox.get_api::<Pod>(), pod_name, "running", |pod| json!(pod.status)["phase"] == "Running")
        .await;
}

#[tokio::test]
async fn every_node_provides_tun_only_to_pods_that_request_it() {
    let sandbox = Sandbox::new("tun").await;
    let open_tun_command = ["sh", "-c", "test -c /dev/net/tun && : <> /dev/net/tun"];
    for node in NODES {
        start_pod(&sandbox, node, node, BUSYBOX_IMAGE, json!({ TUN_RESOURCE: 1 })).await;
        exec_in_container(&sandbox.get_api(), node, "main", &open_tun_command).await.unwrap_stdout();
        exec_in_container(&sandbox.get_api(), node, "main", &["test", "!", "-e", SOCKET_DIRECTORY])
            .await
            .unwrap_stdout();
    }
    assert!(!sandbox.run_in_client_pod(open_tun_command[2]).await.success);
}

#[tokio::test]
async fn only_the_controller_may_request_the_node_agent_and_userfaultfd() {
    let sandbox = Sandbox::new("devices").await;
    let plain_container = json!({ "name": "plain", "image": BUSYBOX_IMAGE });
    let build_container =
        |resource: &str| json!({ "name": "main", "image": BUSYBOX_IMAGE, "resources": { "limits": { resource: 1 } } });
    for container in [NODE_AGENT_RESOURCE, USERFAULTFD_RESOURCE].map(build_container) {
        for spec in [
            json!({ "containers": [plain_container, container] }),
            json!({ "containers": [plain_container], "initContainers": [container] }),
        ] {
            let pod = json!({ "metadata": { "name": "pod" }, "spec": spec });
            let error = sandbox.try_create_object::<Pod>(pod).await.unwrap_err();
            assert!(error.to_string().contains("only Bellows's runner pods"), "{error}");
        }
    }
    for resource in [NODE_AGENT_RESOURCE, USERFAULTFD_RESOURCE] {
        let vm = build_vm_manifest("vm", json!({ "extraInitContainers": [build_container(resource)] }));
        let error = sandbox.try_create_object::<VirtualMachine>(vm).await.unwrap_err();
        assert!(error.to_string().contains("is reserved for the"), "{error}");
    }
}

#[tokio::test]
async fn kvm_is_advertised_only_where_the_probe_guest_ran() {
    for node_name in NODES {
        // Kubelet reports a plugin's capacity some seconds after its registration.
        let has_capacities = |node: &Node| {
            [KVM_RESOURCE, VHOST_NET_RESOURCE]
                .iter()
                .all(|resource| json!(node.status)["capacity"][resource].is_string())
        };
        let node = wait_for_object(&Api::all(create_client().await), node_name, "registered", has_capacities).await;
        let is_advertised = |resource: &str| json!(node.status)["capacity"][resource].as_str().unwrap() != "0";

        let node_selector = format!("--field-selector=spec.nodeName={node_name}");
        let pod_names =
            run_kubectl(&["-n", SYSTEM_NAMESPACE, "get", "pods", PLUGIN_SELECTOR, &node_selector, "-oname"])
                .await
                .unwrap_stdout();
        let log = run_kubectl(&["-n", SYSTEM_NAMESPACE, "logs", pod_names.lines().next().unwrap(), "-c", "survey"])
            .await
            .unwrap_stdout();
        let mut log_entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let kvm_entry = log_entries.find(|entry| entry["resource"] == KVM_RESOURCE).unwrap();

        assert_eq!(is_advertised(KVM_RESOURCE), kvm_entry["message"] == "device is usable", "{kvm_entry}");
        assert_eq!(is_advertised(VHOST_NET_RESOURCE), run_on_node(node_name, "test -c /dev/vhost-net").success);
    }
}

/// Uses emulation, because not every host has a working KVM.
#[tokio::test]
async fn probe_passes_only_when_its_guest_boots_in_time() {
    let sandbox = Sandbox::new("probe").await;
    let image_output_flag = "-ojsonpath={.spec.template.spec.containers[0].image}";
    let image = run_kubectl(&["-n", SYSTEM_NAMESPACE, "get", "daemonset/bellows-node", image_output_flag])
        .await
        .unwrap_stdout();
    start_pod(&sandbox, "probe", NODES[0], &image, json!({})).await;
    let run_probe = async |accelerator, timeout_seconds| {
        exec_in_container(
            &sandbox.get_api(),
            "probe",
            "main",
            &["bellows-node", "probe", accelerator, "--seconds", timeout_seconds],
        )
        .await
    };

    run_probe("tcg", "120").await.unwrap_stdout();
    let timeout_output = run_probe("tcg", "0").await;
    assert!(!timeout_output.success && timeout_output.stderr.contains("did not boot within 0 s"), "{timeout_output:?}");
    let no_device_output = run_probe("kvm", "120").await;
    assert!(!no_device_output.success && no_device_output.stderr.contains("KVM"), "{no_device_output:?}");
}
