//! Guests that are sized by their load.

use bellows_shared::size::MilliCpu;
use bellows_tests::autoscaling::{
    build_allocation_script, build_spec, start_busy_threads, stop_busy_threads, wait_for_size,
};
use bellows_tests::migration::migrate_vm;
use bellows_tests::{Sandbox, Vm, controller, wait_for_object, wait_until};
use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::json;

async fn run_plugin(sandbox: &Sandbox, arguments: &[&str]) -> bellows_tests::Output {
    bellows_tests::cluster::run_kubectl(&[&["vm", "-n", &sandbox.name], arguments].concat()).await
}

/// Holds `size_mib` in a tmpfs, until the file `/held/file` is removed.
async fn hold_memory(vm: &Vm, size_mib: u32) {
    let mount_script = "mkdir -p /held; mount -t tmpfs -o size=4g none /held";
    vm.run_ssh(&format!("{mount_script}; dd if=/dev/zero of=/held/file bs=1M count={size_mib}")).await;
}

#[tokio::test]
async fn cpus_and_memory_follow_the_load_across_a_migration() {
    let sandbox = Sandbox::new("autoscaling").await;
    let guest = json!({ "cpus": { "min": "500m", "use": 1, "max": 3 }, "memorySlots": { "max": 8 } });
    let vm = sandbox.create_running_vm("vm", build_spec(guest)).await;
    let initial_spec = vm.get_object().await.spec;

    start_busy_threads(&vm, 3).await;
    let status = wait_for_size(&vm, "at 3 CPUs", |cpus, memory_mib| (cpus, memory_mib) == (MilliCpu(3000), 256)).await;
    assert!(status.autoscaling.unwrap().message.contains("CPUs"));
    assert_eq!(vm.get_guest_size().await.0, 3);
    assert!(run_plugin(&sandbox, &["top", "--interval=100ms"]).await.unwrap_stdout().contains("CPU-DEMAND"));
    assert!(run_plugin(&sandbox, &["scale", "vm", "--cpus=1"]).await.stderr.contains("autoscale --disable"));
    stop_busy_threads(&vm).await;

    migrate_vm(&sandbox, "migration", json!({})).await;
    let script = format!("{} && grep oom_kill /proc/vmstat", build_allocation_script(600));
    assert_eq!(vm.run_ssh(&script).await, "oom_kill 0");
    let status =
        wait_for_size(&vm, "at its minimum", |cpus, memory_mib| (cpus, memory_mib) == (MilliCpu(500), 256)).await;
    assert_eq!((status.autoscaling.unwrap().reason.as_str(), status.restart_count), ("LowDemand", 0));
    assert_eq!(vm.get_object().await.spec, initial_spec);

    let messages = sandbox.run_kubectl(&["get", "events", "-o=jsonpath={.items[*].message}"]).await.unwrap_stdout();
    assert!(messages.contains("to 3 CPUs: the demand is"), "{messages}");
    assert!(controller::get_metric(r#"bellows_autoscaling_decisions_total{reason="HighDemand"}"#).await >= 2.0);
}

#[tokio::test]
#[ignore = "slow"]
async fn autoscaling_is_enabled_and_disabled_on_a_running_guest() {
    let sandbox = Sandbox::new("autoscaling-toggle").await;
    let guest = json!({ "command": ["sleep", "1d"], "memorySlots": { "max": 8 } });
    let vm = sandbox.create_running_vm("vm", json!({ "guest": guest })).await;
    run_plugin(&sandbox, &["autoscale", "vm", "--scale-down-delay=1h"]).await.unwrap_stdout();
    let read_limit = async || vm.try_run_ssh("cat /sys/fs/cgroup/bellows-workload/memory.high").await.stdout;
    wait_until("the workload's memory limit", async || read_limit().await.trim_end().parse::<u64>().ok()).await;
    assert!(vm.run_ssh("cat /proc/$(pidof sleep)/cgroup").await.contains("bellows-workload"));
    vm.run_ssh(&build_allocation_script(500)).await;
    wait_for_size(&vm, "above 500Mi", |_, memory_mib| memory_mib > 500).await;

    run_plugin(&sandbox, &["autoscale", "vm", "--disable"]).await.unwrap_stdout();
    let status = vm.wait_for_resize().await;
    assert_eq!((status.autoscaling, status.memory_size.unwrap().0), (None, 256 << 20));
    wait_until("the limit to be removed", async || (read_limit().await == "max\n").then_some(())).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn neonvm_and_firmware_guests_follow_their_load() {
    let sandbox = Sandbox::new("autoscaling-guests").await;
    let cloud_init_disks = json!([{ "name": "seed", "cloudInitNoCloud": { "userData": "#cloud-config\n" } }]);
    for (image_name, disks) in [("neonvm-disk", json!([])), ("firmware-qcow2", cloud_init_disks)] {
        let guest = json!({
            "rootDisk": { "image": format!("localhost/bellows/{image_name}:dev") },
            "cpus": { "max": 3 },
            "memorySlots": { "min": 4, "max": 8 },
        });
        let spec = json!({ "autoscaling": { "scaleDownDelaySeconds": 5, "memoryTargetPercent": 50 }, "disks": disks, "guest": guest });
        let vm = sandbox.create_running_vm(image_name, spec).await;
        wait_until("an SSH login", async || vm.try_run_ssh("true").await.success.then_some(())).await;
        let is_min_size = |cpus, memory_mib| (cpus, memory_mib) == (MilliCpu(1000), 512);
        wait_for_size(&vm, "at its minimum", is_min_size).await;
        hold_memory(&vm, 180).await;
        start_busy_threads(&vm, 3).await;
        wait_for_size(&vm, "scaled up", |cpus, memory_mib| cpus == MilliCpu(3000) && memory_mib > 512).await;
        assert!(matches!(vm.get_guest_size().await, (3, 520..)), "{image_name}");
        vm.run_ssh("killall yes; rm /held/file").await;
        wait_for_size(&vm, "at its minimum", is_min_size).await;
        vm.delete().await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn a_guest_grows_as_far_as_its_quota_allows_and_reports_it() {
    let sandbox = Sandbox::new("autoscaling-quota").await;
    let mut spec = build_spec(json!({ "memorySlots": { "max": 32 } }));
    spec["autoscaling"]["memoryTargetPercent"] = json!(10);
    let vm = sandbox.create_running_vm("vm", json!({ "guest": spec["guest"] })).await;
    sandbox.run_kubectl(&["create", "quota", "small", "--hard=requests.memory=1Gi"]).await.unwrap_stdout();
    let quotas = sandbox.get_api::<ResourceQuota>();
    wait_for_object(&quotas, "small", "synced", |quota| json!(quota.status)["used"].is_object()).await;
    vm.patch(json!({ "spec": spec })).await;

    let is_limited = |status: &bellows_shared::vm::VirtualMachineStatus| {
        status.autoscaling.as_ref().is_some_and(|desired| desired.reason == "PodResizeRefused")
            && status.memory_size.is_some_and(|size| size.0 == 640 << 20)
    };
    let status = vm.wait_for_status("limited by the quota", is_limited).await;
    assert!(status.autoscaling.unwrap().message.contains("exceeded quota"));
    assert!(vm.get_guest_size().await.1 > 512);
}
