//! An upgrade from the last release, whose images and chart `cargo xtask guests upgrade-test` builds.

use bellows_shared::instancetype::VirtualMachineInstancetype;
use bellows_shared::names::PROTOCOL_LABEL;
use bellows_tests::cluster::{SYSTEM_NAMESPACE, run_kubectl};
use bellows_tests::environment::get_env_var;
use bellows_tests::migration::migrate_vm;
use bellows_tests::network::CONTROL_PLANE_ADDRESS;
use bellows_tests::pod_requests::{get_memory_request_mib, wait_for_memory_request};
use bellows_tests::release::{CHART_PATH, CONTROLLER_DEPLOYMENT, Release, run_helm};
use bellows_tests::storage::{Volume, VolumeSpec};
use bellows_tests::{Sandbox, Vm, create_operation, disks, format_timeout_flag, integrity_checker, wait_for_operation};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{wait_for_healthy, wait_until_no_vm_exists};

/// One patch of the pod's containers and one of its scheduling. A migration's target must have each exactly once.
const POD_PATCHES_FLAG: &str = r#"--set-json=config.runnerPodPatches=[
    {"op": "add", "path": "/spec/containers/0/env/-", "value": {"name": "SITE", "value": "site-a"}},
    {"op": "add", "path": "/spec/tolerations", "value": [{"key": "site", "operator": "Exists"}]}]"#;
/// The PVCs of each VM: attached at boot, hotplugged before the upgrade, and hotplugged after it.
const DISK_NAMES: [&str; 3] = ["boot", "before", "after"];

/// A VM that the last release started.
struct ReleasedVm {
    vm: Vm,
    sandbox: Sandbox,
    _volumes: Vec<Volume>,
    /// The spec patch that scales the VM to 2 CPUs and adds 128Mi.
    scale_up_patch: Value,
    boot_id: String,
}

impl ReleasedVm {
    async fn start(mut spec: Value, scale_up_patch: Value) -> Self {
        let sandbox = Sandbox::new_privileged("upgrade").await;
        for (name, cpu_count, memory_size) in [("small", 1, "256Mi"), ("medium", 2, "384Mi")] {
            let spec = json!({ "cpu": { "guest": cpu_count }, "memory": { "guest": memory_size } });
            sandbox
                .create_object::<VirtualMachineInstancetype>(json!({ "metadata": { "name": name }, "spec": spec }))
                .await;
        }
        let _volumes = join_all(DISK_NAMES.map(|name| VolumeSpec::new_filesystem(32).create_pvc(&sandbox, name))).await;
        spec["disks"] = json!([disks::build_mounted_disk(DISK_NAMES[0])]);
        let vm = sandbox.create_running_vm("vm", spec).await;
        hotplug_disks(&vm, 2).await;
        integrity_checker::start_checker(&vm, "/root /boot /before").await;
        Self { boot_id: read_boot_id(&vm).await, vm, sandbox, _volumes, scale_up_patch }
    }

    async fn assert_intact_without_restart(&self) {
        integrity_checker::assert_intact(&self.vm).await;
        assert_eq!((read_boot_id(&self.vm).await, self.vm.get_status().await.restart_count), (self.boot_id.clone(), 0));
    }

    async fn scale_hotplug_and_migrate(&self) {
        let Self { vm, sandbox, .. } = self;
        let (_, initial_memory_mib) = vm.get_guest_size().await;
        let initial_request_mib = get_memory_request_mib(&vm.get_pod().await);
        vm.patch(json!({ "spec": self.scale_up_patch })).await;
        vm.wait_for_resize().await;
        assert_eq!(vm.get_guest_size().await, (2, initial_memory_mib + 128));
        hotplug_disks(vm, 3).await;
        wait_for_memory_request(vm, initial_request_mib + 128).await;

        let released_runner_fields = extract_runner_fields(&vm.get_pod().await);
        for name in ["first-migration", "second-migration"] {
            migrate_vm(sandbox, name, json!({})).await;
            self.assert_intact_without_restart().await;
            assert_eq!(extract_runner_fields(&vm.get_pod().await), released_runner_fields);
        }
    }

    async fn restart_with_image(&self, runner_image: &str) {
        let Self { vm, sandbox, .. } = self;
        let overlay_address = vm.get_status().await.extra_net_ip;
        vm.run_ssh("for disk in boot before after; do echo $disk >/$disk/name; done; sync").await;
        assert_ne!(json!(vm.get_pod().await.spec)["containers"][0]["image"], runner_image);
        create_operation(sandbox, "restart", json!({ "action": "Restart" })).await;
        wait_for_operation(sandbox, "restart").await;
        assert_eq!(vm.wait_for_ready().await.extra_net_ip, overlay_address);
        assert_eq!(json!(vm.get_pod().await.spec)["containers"][0]["image"], runner_image);
        assert_eq!(vm.run_ssh("cat /boot/name /before/name /after/name; nproc").await, "boot\nbefore\nafter\n2");
    }
}

async fn hotplug_disks(vm: &Vm, disk_count: usize) {
    disks::set_disks(vm, &DISK_NAMES.map(disks::build_mounted_disk)[..disk_count]).await;
    disks::wait_for_ready(vm, DISK_NAMES[disk_count - 1]).await;
}

async fn read_boot_id(vm: &Vm) -> String {
    vm.run_ssh("cat /proc/sys/kernel/random/boot_id").await
}

/// Returns the fields of `pod` that depend on the runner version or on [`POD_PATCHES_FLAG`].
fn extract_runner_fields(pod: &Pod) -> Value {
    let (spec, container_statuses) = (json!(pod.spec), json!(pod.status)["containerStatuses"].take());
    let runner_container = &spec["containers"][0];
    let collect_field =
        |items: &Value, key: &str| Vec::from_iter(items.as_array().unwrap().iter().map(|item| item[key].clone()));
    let mut mount_paths = collect_field(&runner_container["volumeMounts"], "mountPath");
    mount_paths.retain(|path| !path.as_str().unwrap().starts_with("/vm/claims/"));
    json!({
        "protocol": pod.labels()[PROTOCOL_LABEL],
        "imageIds": collect_field(&container_statuses, "imageID"),
        "variables": collect_field(&runner_container["env"], "name"),
        "mountPaths": mount_paths,
        "resources": runner_container["resources"],
        "securityContext": runner_container["securityContext"],
        "tolerations": spec["tolerations"],
    })
}

async fn replace_with_released_version(release: &Release) {
    wait_until_no_vm_exists().await;
    run_helm(&["uninstall", "bellows", "--wait", "--cascade=foreground"]).await.unwrap_stdout();
    run_kubectl(&["delete", "--filename", &format!("{CHART_PATH}/crds")]).await.unwrap_stdout();
    run_kubectl(&["delete", "secret", "bellows-ca", "--namespace", SYSTEM_NAMESPACE]).await.unwrap_stdout();
    let (chart_path, values_path) =
        (get_env_var("BELLOWS_RELEASED_CHART"), release.get_values_path().to_str().unwrap());
    let default_tags_flag = "--set=controlPlane.image.tag=,runner.image.tag=";
    let flags = ["--wait", &format_timeout_flag(), "--values", values_path, default_tags_flag, POD_PATCHES_FLAG];
    run_helm(&[&["install", "bellows", &chart_path], &flags[..]].concat()).await.unwrap_stdout();
    wait_for_healthy().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn released_vms_keep_running_scale_hotplug_migrate_and_restart_into_the_new_runner() {
    let release = Release::save_values().await;
    let get_runner_image = async || {
        let image_output_flag = "--output=jsonpath={.spec.template.spec.containers[0].image}";
        run_kubectl(&["get", "daemonset/bellows-node", "--namespace", SYSTEM_NAMESPACE, image_output_flag])
            .await
            .unwrap_stdout()
    };
    let new_runner_image = get_runner_image().await;
    replace_with_released_version(&release).await;
    assert_ne!(get_runner_image().await, new_runner_image);

    let (overlay_vm, instancetype_vm) = tokio::join!(
        ReleasedVm::start(
            json!({
                "extraNetwork": { "enable": true },
                "guest": { "cpus": { "max": 2 }, "memorySlots": { "max": 3 } },
            }),
            json!({ "guest": { "cpus": { "use": 2 }, "memorySlots": { "use": 3 } } }),
        ),
        ReleasedVm::start(
            json!({
                "instancetype": { "kind": "VirtualMachineInstancetype", "name": "small" },
                "guest": { "memorySlotSize": null, "memorySlots": null },
            }),
            json!({ "instancetype": { "name": "medium" } }),
        ),
    );
    let released_vms = [&overlay_vm, &instancetype_vm];

    release.upgrade(&[POD_PATCHES_FLAG]).await;
    for workload in [&format!("deployment/{CONTROLLER_DEPLOYMENT}"), "daemonset/bellows-node"] {
        run_kubectl(&["rollout", "status", workload, "--namespace", SYSTEM_NAMESPACE, &format_timeout_flag()])
            .await
            .unwrap_stdout();
    }
    wait_for_healthy().await;
    join_all(released_vms.map(ReleasedVm::assert_intact_without_restart)).await;
    join_all(released_vms.map(ReleasedVm::scale_hotplug_and_migrate)).await;
    let ping_overlay = async || overlay_vm.vm.run_ssh(&format!("ping -c 1 -w 30 {CONTROL_PLANE_ADDRESS}")).await;
    ping_overlay().await;
    join_all(released_vms.map(|released_vm| released_vm.restart_with_image(&new_runner_image))).await;
    ping_overlay().await;
    join_all(released_vms.map(|released_vm| released_vm.vm.delete())).await;
}
