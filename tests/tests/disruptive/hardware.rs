//! Host devices and dedicated CPUs, through the real kubelet.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use bellows_shared::names::CPU_MANAGER_LABEL;
use bellows_shared::vm::condition;
use bellows_tests::cluster::{NODES, SYSTEM_NAMESPACE, create_client, override_settings, run_kubectl, run_xtask};
use bellows_tests::environment::get_env_var;
use bellows_tests::release::Release;
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, exec_in_container, format_timeout_flag, wait_for_object, wait_until};
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::{Value, json};

const NODE_NAME: &str = NODES[0];
/// An address in a PCI domain that no real machine has.
const PCI_ADDRESS: &str = "abcd:01:00.0";
const MDEV_UUID: &str = "83b8f4f2-509f-382f-3c1e-e6bfe0fa1001";

async fn wait_for_node(description: &str, predicate: impl Fn(&Node) -> bool) {
    wait_for_object(&Api::all(create_client().await), NODE_NAME, description, predicate).await;
}

async fn wait_for_allocatable(resource: &str, expected_count: &str) {
    wait_for_node(&format!("advertising {expected_count} {resource}"), |node| {
        json!(node.status)["allocatable"][resource] == expected_count
    })
    .await;
}

/// The nodes share the host's /dev, so the VFIO files go under `host_root`. Each has the device number of /dev/null.
fn add_vfio_file(host_root: &Path, file_name: &str) {
    fs::create_dir_all(host_root.join("dev/vfio")).unwrap();
    mknod(&host_root.join("dev/vfio").join(file_name), SFlag::S_IFCHR, Mode::S_IRUSR | Mode::S_IWUSR, makedev(1, 3))
        .unwrap();
}

fn add_device(
    host_root: &Path,
    bus: &str,
    device_name: &str,
    iommu_group: &str,
    attributes: &[(&str, &str)],
) -> PathBuf {
    let device_path = host_root.join(format!("sys/bus/{bus}/devices/{device_name}"));
    for (attribute, attribute_value) in attributes {
        fs::create_dir_all(device_path.join(attribute).parent().unwrap()).unwrap();
        fs::write(device_path.join(attribute), attribute_value).unwrap();
    }
    symlink(format!("../../../../kernel/iommu_groups/{iommu_group}"), device_path.join("iommu_group")).unwrap();
    add_vfio_file(host_root, iommu_group);
    device_path
}

#[tokio::test]
#[ignore = "slow"]
async fn a_permitted_device_in_sysfs_appears_in_qemus_arguments() {
    let sandbox = Sandbox::new_privileged("vfio").await;
    let host_root = tempfile::tempdir_in(get_env_var("BELLOWS_SHARED")).unwrap();
    add_vfio_file(host_root.path(), "vfio");
    add_device(host_root.path(), "mdev", MDEV_UUID, "8", &[("mdev_type/name", "GRID T4-1Q\n")]);
    let pci_device_path =
        add_device(host_root.path(), "pci", PCI_ADDRESS, "7", &[("vendor", "0x10de\n"), ("device", "0x1eb8\n")]);
    let release = Release::save_values().await;
    release
        .upgrade(&[&format!("--set=node.hostRoot=/shared/{}", host_root.path().file_name().unwrap().display())])
        .await;
    run_kubectl(&["-n", SYSTEM_NAMESPACE, "rollout", "status", "daemonset/bellows-node", &format_timeout_flag()])
        .await
        .unwrap_stdout();

    // Omits SYS_RESOURCE, which a containerized host may lack. This test locks no memory.
    let capabilities = ["NET_BIND_SERVICE", "DAC_OVERRIDE", "CHOWN", "KILL", "SETGID", "SETUID"];
    let patch =
        json!({ "op": "add", "path": "/spec/containers/0/securityContext/capabilities/add", "value": capabilities });
    let settings_override = override_settings(json!({ "runnerPodPatches": [patch], "permittedHostDevices": {
        "pciHostDevices": [{ "pciVendorSelector": "10de:1eb8", "resourceName": "example.com/gpu" }],
        "mediatedDevices": [{ "mdevNameSelector": "GRID T4-1Q", "resourceName": "example.com/vgpu" }],
    } }))
    .await;
    wait_for_allocatable("example.com/vgpu", "1").await;
    wait_for_allocatable("example.com/gpu", "0").await;
    symlink("../../drivers/vfio-pci", pci_device_path.join("driver")).unwrap();
    wait_for_allocatable("example.com/gpu", "1").await;

    // QEMU reads the real sysfs, and its error quotes the argument of the device that is missing there.
    let assert_passed_to_qemu = async |vm_name: &str, device_id: &str| {
        let devices = json!([{ "name": "gpu", "deviceName": format!("example.com/{vm_name}") }]);
        let vm =
            sandbox.create_vm(vm_name, json!({ "runStrategy": "Once", "guest": { "hostDevices": devices } })).await;
        let exit = vm.wait_for_status("terminated", |status| status.last_exit.is_some()).await.last_exit.unwrap();
        assert!(exit.message.contains("-device vfio-pci") && exit.message.contains(device_id), "{exit:?}");
    };
    tokio::join!(assert_passed_to_qemu("gpu", PCI_ADDRESS), assert_passed_to_qemu("vgpu", MDEV_UUID));

    let resources = json!({ "limits": { "example.com/gpu": 1 } });
    let container =
        json!({ "name": "main", "image": BUSYBOX_IMAGE, "command": ["sleep", "600"], "resources": resources });
    let spec = json!({ "containers": [container], "terminationGracePeriodSeconds": 0 });
    sandbox.create_object::<Pod>(json!({ "metadata": { "name": "consumer" }, "spec": spec })).await;
    wait_for_object(&sandbox.get_api::<Pod>(), "consumer", "running", |pod| json!(pod.status)["phase"] == "Running")
        .await;
    drop(settings_override);
    wait_for_allocatable("example.com/gpu", "0").await;
    assert_eq!(
        exec_in_container(&sandbox.get_api(), "consumer", "main", &["ls", "/dev/vfio"]).await.unwrap_stdout(),
        "7\nvfio"
    );
}

async fn run_script_on_node(script: &str) -> String {
    run_xtask(&["node", "exec", NODE_NAME, "--", "sh", "-ec", script]).await.unwrap_stdout()
}

/// Restarts kubelet with `config`, and restarts the node plugin to detect the node's features again.
async fn reconfigure_kubelet(config: &Value) {
    // Stop kubelet first, so that it cannot rewrite the old policy's state file.
    run_script_on_node(&format!(
        "echo '{config}' > /etc/kubernetes/kubelet.json; kubelet=$(pgrep --parent 1 --exact kubelet)
         kill -STOP $kubelet; rm /var/lib/kubelet/cpu_manager_state; kill -KILL $kubelet"
    ))
    .await;
    run_script_on_node("until test -e /var/lib/kubelet/cpu_manager_state; do sleep 0.1; done").await;
    let node_selector = format!("--field-selector=spec.nodeName={NODE_NAME}");
    run_kubectl(&["-n", SYSTEM_NAMESPACE, "delete", "pods", "-lapp.kubernetes.io/component=node", &node_selector])
        .await
        .unwrap_stdout();
    let has_static_policy = config["cpuManagerPolicy"] == "static";
    wait_for_node(&format!("updated with the expected {CPU_MANAGER_LABEL} label"), |node| {
        node.labels().contains_key(CPU_MANAGER_LABEL) == has_static_policy
    })
    .await;
    run_kubectl(&["-n", SYSTEM_NAMESPACE, "rollout", "status", "daemonset/bellows-node", &format_timeout_flag()])
        .await
        .unwrap_stdout();
}

#[tokio::test]
#[ignore = "slow"]
async fn a_dedicated_vcpu_waits_for_the_static_cpu_manager_and_is_pinned() {
    let sandbox = Sandbox::new("dedicated").await;
    let node_selector = json!({ "kubernetes.io/hostname": NODE_NAME });
    // kubelet reserves one CPU for other pods.
    let vcpu_count = (std::thread::available_parallelism().unwrap().get() - 1).min(2);
    let guest = json!({ "dedicatedCpuPlacement": true, "cpus": { "min": vcpu_count } });
    let vm = sandbox.create_vm("vm", json!({ "nodeSelector": node_selector, "guest": guest })).await;
    vm.wait_for_reason(condition::POD_SCHEDULED, "Unschedulable").await;

    let original_config: Value =
        serde_json::from_str(&run_script_on_node("cat /etc/kubernetes/kubelet.json").await).unwrap();
    let mut config = original_config.clone();
    let static_policy_patch =
        json!({ "cpuManagerPolicy": "static", "cpuManagerReconcilePeriod": "1s", "kubeReserved": { "cpu": "1m" } });
    json_patch::merge(&mut config, &static_policy_patch);
    let check_future = async {
        reconfigure_kubelet(&config).await;
        assert_eq!(vm.wait_for_ready().await.qos_class.as_deref(), Some("Guaranteed"));
        let cpu_manager_state: Value =
            serde_json::from_str(&run_script_on_node("cat /var/lib/kubelet/cpu_manager_state").await).unwrap();
        let assigned_cpus = &cpu_manager_state["entries"][vm.get_pod().await.uid().unwrap()]["neonvm-runner"];
        let script = format!("grep -h Cpus_allowed_list /proc/{}/task/*/status | cut -f2", vm.get_qemu_pid().await);
        let affinities = vm.run_in_runner(&["sh", "-c", &script]).await.unwrap_stdout();
        let pinned_cpus: BTreeSet<_> = affinities.lines().filter(|cpus| cpus.parse::<u32>().is_ok()).collect();
        assert_eq!(pinned_cpus, assigned_cpus.as_str().unwrap().split([',', '-']).collect(), "{affinities}");
        assert_eq!(pinned_cpus.len(), vcpu_count);
    };
    let check_result = AssertUnwindSafe(check_future).catch_unwind().await;

    vm.delete().await;
    // Without the static policy, kubelet would never return the VM's CPUs to the node's other containers.
    let count_cpu_sets_script =
        "for status in /proc/[0-9]*/status; do grep -s Cpus_allowed_list $status || true; done | sort -u | wc -l";
    wait_until("the shared CPU pool to be restored", async || {
        (run_script_on_node(count_cpu_sets_script).await == "1").then_some(())
    })
    .await;
    reconfigure_kubelet(&original_config).await;
    check_result.unwrap();
}

#[tokio::test]
async fn a_dedicated_vm_reports_a_pod_that_is_not_guaranteed() {
    let patch = json!({ "op": "replace", "path": "/spec/containers/0/resources/requests/cpu", "value": "100m" });
    let _settings = override_settings(json!({ "runnerPodPatches": [patch] })).await;
    let sandbox = Sandbox::new("burstable").await;
    let vm = sandbox.create_vm("vm", json!({ "guest": { "dedicatedCpuPlacement": true } })).await;
    assert!(vm.wait_for_reason(condition::READY, "PodNotGuaranteed").await.contains("Burstable"));
}
