//! Autoscaling with vCPU hotplug and cgroup v2.

use bellows_shared::size::MilliCpu;
use bellows_tests::Sandbox;
use bellows_tests::autoscaling::{
    build_allocation_script, build_spec, start_busy_threads, stop_busy_threads, wait_for_size,
};
use serde_json::json;

use super::read_guest_size;

#[tokio::test]
#[ignore = "needs VM nodes"]
async fn a_kvm_guest_follows_its_load() {
    let sandbox = Sandbox::new("kvm-autoscaling").await;
    let vm =
        sandbox.create_running_vm("vm", build_spec(json!({ "cpus": { "max": 2 }, "memorySlots": { "max": 4 } }))).await;
    start_busy_threads(&vm, 2).await;
    wait_for_size(&vm, "at 2 CPUs", |cpus, _| cpus == MilliCpu(2000)).await;
    assert_eq!(read_guest_size(&vm).await.online_cpu_count, 2);
    stop_busy_threads(&vm).await;

    let script = format!("{} && grep oom_kill /proc/vmstat", build_allocation_script(280));
    assert_eq!(vm.run_ssh(&script).await, "oom_kill 0");
    let status =
        wait_for_size(&vm, "at its minimum", |cpus, memory_mib| (cpus, memory_mib) == (MilliCpu(1000), 256)).await;
    assert_eq!(status.restart_count, 0);
    vm.delete().await;
}
