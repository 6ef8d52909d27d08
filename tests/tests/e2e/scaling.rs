//! Resizing running guests, checked inside them and in their pod's cgroup.

use bellows_shared::size::{ByteSize, MilliCpu};
use bellows_shared::vm::{Phase, condition};
use bellows_tests::pod_requests::{get_memory_request_mib, wait_for_memory_request};
use bellows_tests::{Sandbox, Vm, controller, wait_for_object, wait_until};
use k8s_openapi::api::core::v1::{Node, Pod, ResourceQuota};
use kube::api::DeleteParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

/// Builds a spec that scales up to 3 CPUs and 1Gi.
fn build_scalable_spec() -> Value {
    json!({ "guest": { "cpus": { "min": "250m", "use": 1, "max": 3 }, "memorySlots": { "max": 8 } } })
}

/// Waits until the CPU quota of the runner's cgroup (v1 or v2) equals `millicpus`.
async fn wait_for_cpu_quota(vm: &Vm, millicpus: u32) {
    let read_quota_command =
        "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null || cut -d' ' -f1 /sys/fs/cgroup/cpu.max";
    let expected_quota = (millicpus * 100).to_string();
    wait_until(&format!("a CPU quota of {expected_quota} microseconds"), async || {
        (vm.run_in_runner(&["sh", "-c", read_quota_command]).await.unwrap_stdout() == expected_quota).then_some(())
    })
    .await;
}

/// Reads `field_name` of QEMU's `/proc/PID/status`, in MiB.
async fn read_qemu_memory_mib(vm: &Vm, field_name: &str) -> u64 {
    let status = vm.run_in_runner(&["cat", &format!("/proc/{}/status", vm.get_qemu_pid().await)]).await.unwrap_stdout();
    let line = status.lines().find(|line| line.starts_with(field_name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

#[tokio::test]
async fn the_example_vm_and_its_pod_scale_up_and_down() {
    let sandbox = Sandbox::new("example").await;
    let example_manifest = serde_saphyr::from_str(include_str!("../../../examples/vm.yaml")).unwrap();
    let vm = Vm::from_object(&sandbox, &sandbox.create_object(example_manifest).await);
    vm.wait_for_ready().await;
    let ((_, initial_memory_mib), initial_request_mib) =
        (vm.get_guest_size().await, get_memory_request_mib(&vm.get_pod().await));

    for (cpu_count, slot_count) in [(3, 3), (1, 1), (3, 1), (1, 3), (2, 2), (1, 1)] {
        let status = vm.resize(json!(cpu_count), slot_count).await;
        let added_mib = u64::from(slot_count - 1) * 512;
        assert_eq!(
            (status.cpus, status.memory_size),
            (Some(MilliCpu::from_cpus(cpu_count)), Some(ByteSize::from_mib(512 + added_mib)))
        );
        assert_eq!((status.phase, status.observed_generation), (Some(Phase::Running), status.desired_generation));
        assert_eq!(vm.get_guest_size().await, (cpu_count, initial_memory_mib + added_mib));
        let request_mib = get_memory_request_mib(&vm.get_pod().await) - initial_request_mib;
        assert!((added_mib..=1024).contains(&request_mib), "the pod requests {request_mib} MiB more than at boot");
        if cpu_count == slot_count && cpu_count < 3 {
            wait_for_memory_request(&vm, initial_request_mib + added_mib).await;
            wait_for_cpu_quota(&vm, cpu_count * 1000).await;
        }
    }
    assert_eq!(vm.get_status().await.restart_count, 0);
    let event_reasons = sandbox.run_kubectl(&["get", "events", "-o=jsonpath={.items[*].reason}"]).await.unwrap_stdout();
    assert!(event_reasons.contains("ScaleUp") && event_reasons.contains("ScaleDown"), "{event_reasons}");
    assert!(controller::get_metric("vm_scaling_duration_seconds_count").await >= 6.0);
}

#[tokio::test]
async fn both_cpu_modes_support_more_resize_cycles_than_an_emulator_has_vcpus() {
    let sandbox = Sandbox::new("cycles").await;
    for scaling_mode in ["QmpScaling", "SysfsScaling"] {
        let spec = json!({ "cpuScalingMode": scaling_mode, "guest": { "cpus": { "use": 2, "max": 3 } } });
        let vm = sandbox.create_vm(&scaling_mode.to_lowercase(), spec).await;
        // The first resize is requested while the VM is still starting.
        for cpu_count in [1, 3, 1, 3, 2, 3, 1] {
            vm.resize(json!(cpu_count), 2).await;
            assert_eq!(vm.get_guest_size().await.0, cpu_count, "{scaling_mode}");
        }
        assert_eq!(vm.get_status().await.restart_count, 0);
        vm.delete().await;
    }
}

#[tokio::test]
async fn a_quarter_of_a_cpu_limits_a_busy_guest() {
    let sandbox = Sandbox::new("cpu-fraction").await;
    let vm = sandbox.create_vm("vm", json!({ "guest": { "cpus": { "min": 0.25, "max": 1 } } })).await;
    assert_eq!(vm.wait_for_resize().await.cpus, Some(MilliCpu(250)));
    wait_for_cpu_quota(&vm, 250).await;

    // A guest cannot observe its throttling, so measure QEMU's CPU time during the busy loop.
    let qemu_pid = vm.get_qemu_pid().await;
    let sample_command = format!("cut -d' ' -f1 /proc/uptime; cut -d' ' -f14,15 /proc/{qemu_pid}/stat");
    let script = format!("{sample_command}; ssh guest-vm \"timeout 5 sh -c 'while :; do :; done'\"; {sample_command}");
    let script_output = vm.run_in_runner(&["sh", "-c", &script]).await.unwrap_stdout();
    let samples: Vec<f64> = script_output.split_whitespace().filter_map(|number| number.parse().ok()).collect();
    let [start_seconds, start_user_ticks, start_system_ticks, end_seconds, end_user_ticks, end_system_ticks] =
        samples[..]
    else {
        panic!("expected 6 uptime and CPU tick values, got: {script_output}")
    };
    let cpu_share = (end_user_ticks + end_system_ticks - start_user_ticks - start_system_ticks)
        / 100.0
        / (end_seconds - start_seconds);
    assert!((0.05..0.28).contains(&cpu_share), "the busy loop used {cpu_share} of a CPU");
}

#[tokio::test]
async fn memory_is_returned_to_the_host_even_after_heavy_disk_io() {
    let sandbox = Sandbox::new("memory-release").await;
    let mut spec = build_scalable_spec();
    spec["disks"] = json!([{ "name": "data", "mountPath": "/data", "emptyDisk": { "size": "1Gi" } }]);
    let vm = sandbox.create_running_vm("vm", spec).await;
    vm.resize(json!(2), 8).await;
    // Free page reporting returns memory without a resize.
    let fill_script =
        "mkdir /full; mount -t tmpfs none /full -o size=1g; dd if=/dev/zero of=/full/file bs=1M count=400";
    vm.run_ssh(fill_script).await;
    let filled_rss_mib = read_qemu_memory_mib(&vm, "VmRSS").await;
    vm.run_ssh("rm /full/file").await;
    wait_until("the freed memory to be returned", async || {
        (read_qemu_memory_mib(&vm, "VmRSS").await + 300 < filled_rss_mib).then_some(())
    })
    .await;

    vm.run_ssh("dd if=/dev/zero of=/data/file bs=1M count=700 conv=fsync").await;
    let (peak_rss_mib, peak_request_mib) =
        (read_qemu_memory_mib(&vm, "VmRSS").await, get_memory_request_mib(&vm.get_pod().await));

    vm.resize(json!(1), 2).await;
    let final_rss_mib = read_qemu_memory_mib(&vm, "VmRSS").await;
    assert!(final_rss_mib + 450 < peak_rss_mib, "QEMU's RSS changed from {peak_rss_mib} to {final_rss_mib} MiB");
    wait_for_memory_request(&vm, peak_request_mib - 768).await;
    wait_for_cpu_quota(&vm, 1000).await;
}

#[tokio::test]
async fn a_scale_down_waits_until_the_guest_frees_its_memory() {
    let sandbox = Sandbox::new("busy").await;
    let vm = sandbox.create_running_vm("vm", build_scalable_spec()).await;
    vm.resize(json!(2), 6).await;
    let fill_script =
        "mkdir /full; mount -t tmpfs -o size=1g none /full; dd if=/dev/zero of=/full/file bs=1M count=400";
    vm.run_ssh(fill_script).await;

    let requested_vm = vm.request_size(json!(1), 2).await;
    vm.wait_for_reason(condition::RESIZED, "MemoryInUse").await;
    let status = vm.wait_for_status("scaling", |status| status.phase == Some(Phase::Scaling)).await;
    assert!(status.memory_size > Some(ByteSize::from_mib(400)) && status.ready == Some(true));
    assert!(get_memory_request_mib(&vm.get_pod().await) > 400);
    wait_for_cpu_quota(&vm, 1000).await;
    assert_eq!((vm.get_guest_size().await.0, vm.get_object().await.spec), (1, requested_vm.spec));

    let allocation_script = "dd if=/dev/zero of=/dev/null bs=16M count=1 2>/dev/null; grep oom_kill /proc/vmstat";
    assert_eq!(
        vm.run_ssh(allocation_script).await,
        "oom_kill 0",
        "the guest must keep enough free memory to avoid an OOM kill"
    );

    vm.run_ssh("rm /full/file").await;
    let status = vm.wait_for_resize().await;
    assert_eq!(
        (status.memory_size, status.phase, status.restart_count),
        (Some(ByteSize::from_mib(256)), Some(Phase::Running), 0)
    );
}

#[tokio::test]
async fn a_resize_waits_for_quota_and_for_node_resources() {
    let sandbox = Sandbox::new("resize-limits").await;
    let vm = sandbox.create_running_vm("vm", build_scalable_spec()).await;
    let (pod_name, initial_size) = (vm.get_pod_name().await, vm.get_guest_size().await);
    let quotas = sandbox.get_api::<ResourceQuota>();
    sandbox
        .create_object::<ResourceQuota>(
            json!({ "metadata": { "name": "small" }, "spec": { "hard": { "requests.memory": "700Mi" } } }),
        )
        .await;
    wait_for_object(&quotas, "small", "synced", |quota| json!(quota.status)["used"].is_object()).await;

    vm.request_size(json!(1), 8).await;
    assert!(vm.wait_for_reason(condition::RESIZED, "PodResizeRefused").await.contains("exceeded quota"));
    let expected_usage = r#"{"cpu":"1","memory":"1Gi"}"#;
    let annotated_pod = wait_for_object(&vm.pods, &pod_name, "annotated", |pod| {
        pod.annotations()["vm.neon.tech/usage"] == expected_usage
    })
    .await;
    let resources: Value = serde_json::from_str(&annotated_pod.annotations()["vm.neon.tech/resources"]).unwrap();
    let expected_cpus = json!({ "min": "250m", "use": 1, "max": 3 });
    assert_eq!(
        resources,
        json!({ "cpus": expected_cpus, "memorySlots": { "min": 2, "use": 8, "max": 8 }, "memorySlotSize": "128Mi" })
    );
    assert_eq!(vm.get_guest_size().await, initial_size);
    quotas.delete("small", &DeleteParams::default()).await.unwrap();
    vm.wait_for_resize().await;

    // This overcommit cancels the cluster's cpuAllocationRatio, so the pod requests whole CPUs.
    let ratio_output =
        sandbox.run_kubectl(&["get", "vmconfig/default", "-o=jsonpath={.status.settings.cpuAllocationRatio}"]).await;
    let overcommit = format!("{}m", 1000 / ratio_output.unwrap_stdout().parse::<u32>().unwrap());
    let node = Api::<Node>::all(sandbox.client.clone()).get(&vm.get_status().await.node.unwrap()).await.unwrap();
    let core_count: u32 = node.status.unwrap().allocatable.unwrap()["cpu"].0.parse().unwrap();
    let large_spec =
        json!({ "overcommit": { "cpu": overcommit }, "guest": { "cpus": { "min": "250m", "max": core_count + 1 } } });
    vm.delete().await;
    let vm = sandbox.create_vm("large", large_spec).await;
    vm.wait_for_resize().await;
    vm.request_size(json!(core_count + 1), 2).await;
    assert!(vm.wait_for_reason(condition::RESIZED, "NoRoomOnNode").await.contains("cpu"));
    assert_eq!(vm.get_status().await.cpus, Some(MilliCpu(250)));

    vm.patch(json!({ "spec": { "overcommit": { "cpu": 10 } } })).await;
    vm.wait_for_resize().await;
    assert_eq!(vm.get_guest_size().await.0, core_count + 1);
    let is_annotated = |pod: &Pod| pod.annotations()["vm.neon.tech/overcommit"] == r#"{"cpu":10}"#;
    wait_for_object(&vm.pods, &vm.get_pod_name().await, "annotated", is_annotated).await;
}

#[tokio::test]
async fn a_size_beyond_the_booted_range_is_reached_by_a_restart() {
    let sandbox = Sandbox::new("out-of-range").await;
    let vm = sandbox.create_running_vm("vm", json!({ "guest": { "cpus": { "max": 2 } } })).await;
    vm.patch(json!({ "spec": { "guest": { "cpus": { "use": 3, "max": 3 } } } })).await;
    vm.wait_for_reason(condition::RESIZED, "RestartRequired").await;
    assert!(vm.get_status().await.is_condition_true(condition::RESTART_REQUIRED));
    assert_eq!(vm.get_guest_size().await.0, 2);

    vm.pods.delete(&vm.get_pod_name().await, &DeleteParams::default()).await.unwrap();
    assert!(!vm.wait_for_resize().await.is_condition_true(condition::RESTART_REQUIRED));
    assert_eq!(vm.get_guest_size().await.0, 3);
}

#[tokio::test]
async fn an_unresponsive_qemu_delays_no_other_vm_and_an_unbound_virtio_mem_driver_is_reported() {
    let sandbox = Sandbox::new("unresponsive").await;
    let (unresponsive_vm, other_vm) = tokio::join!(
        sandbox.create_running_vm("unresponsive", build_scalable_spec()),
        sandbox.create_running_vm("other", build_scalable_spec())
    );
    unresponsive_vm.signal_qemu("STOP").await;
    unresponsive_vm.request_size(json!(2), 4).await;
    other_vm.resize(json!(2), 4).await;
    assert_eq!(other_vm.get_guest_size().await.0, 2);

    unresponsive_vm.wait_for_reason(condition::RESIZED, "HotplugFailed").await;
    unresponsive_vm.signal_qemu("CONT").await;
    unresponsive_vm.wait_for_resize().await;
    assert_eq!(unresponsive_vm.get_guest_size().await, other_vm.get_guest_size().await);

    other_vm.resize(json!(1), 2).await;
    other_vm.run_ssh("cd /sys/bus/virtio/drivers/virtio_mem; echo virtio* > unbind").await;
    other_vm.request_size(json!(1), 4).await;
    other_vm.wait_for_reason(condition::RESIZED, "GuestIgnoresHotplug").await;
    assert_eq!(other_vm.get_status().await.memory_size, Some(ByteSize::from_mib(256)));
}
