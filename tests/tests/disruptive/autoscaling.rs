//! Autoscaling without a controller, and with NeonVM's labels.

use bellows_shared::size::MilliCpu;
use bellows_tests::autoscaling::{
    build_allocation_script, build_spec, start_busy_threads, stop_busy_threads, wait_for_size,
};
use bellows_tests::cluster::override_settings;
use bellows_tests::{Sandbox, controller};
use serde_json::json;

#[tokio::test]
#[ignore = "slow"]
async fn a_command_waits_for_memory_while_the_controller_is_killed() {
    let sandbox = Sandbox::new("autoscaling-kill").await;
    let guest = json!({ "cpus": { "max": 2 }, "memorySlots": { "max": 8 } });
    let vm = sandbox.create_running_vm("vm", build_spec(guest)).await;
    start_busy_threads(&vm, 2).await;
    wait_for_size(&vm, "at 2 CPUs", |cpus, _| cpus == MilliCpu(2000)).await;
    stop_busy_threads(&vm).await;

    // The allocation exceeds the guest's memory until a standby replica has taken over.
    let leader = controller::get_leader().await;
    controller::send_signal(&leader, "STOP").await;
    let script = format!("{} && grep oom_kill /proc/vmstat", build_allocation_script(600));
    assert_eq!(vm.run_ssh(&script).await, "oom_kill 0");
    controller::send_signal(&leader, "KILL").await;
    controller::kill_leader(&sandbox).await;
    let status =
        wait_for_size(&vm, "at its minimum", |cpus, memory_mib| (cpus, memory_mib) == (MilliCpu(1000), 256)).await;
    assert_eq!(status.restart_count, 0);
}

#[tokio::test]
#[ignore = "slow"]
async fn neonvm_annotations_apply_only_with_the_setting() {
    let sandbox = Sandbox::new("autoscaling-neonvm").await;
    let vm = sandbox.create_running_vm("vm", json!({ "guest": { "cpus": { "max": 4 } } })).await;
    let set_bounds = async |bounds: &str| {
        let labels = json!({ "autoscaling.neon.tech/enabled": "true" });
        vm.patch(json!({ "metadata": { "labels": labels, "annotations": { "autoscaling.neon.tech/bounds": bounds } } }))
            .await
    };
    set_bounds(r#"{"min":{"cpu":1,"mem":"256Mi"},"max":{"cpu":3,"mem":"256Mi"}}"#).await;
    start_busy_threads(&vm, 4).await;
    assert_eq!(vm.resize(json!(2), 2).await.autoscaling, None);

    let _settings = override_settings(json!({ "neonvmAutoscaling": true })).await;
    wait_for_size(&vm, "at the annotation's maximum", |cpus, _| cpus == MilliCpu(3000)).await;
    assert_eq!(vm.get_guest_size().await.0, 3);
    set_bounds("{").await;
    let status = vm
        .wait_for_status("reporting the annotation", |status| {
            json!(status.autoscaling)["reason"] == "InvalidAnnotation"
        })
        .await;
    assert_eq!(status.cpus, Some(MilliCpu(3000)));
}
