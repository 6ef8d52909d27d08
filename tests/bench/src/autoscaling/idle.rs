//! The API requests and the CPU time that autoscaling costs an idle VM.

use std::time::Duration;

use bellows_tests::autoscaling::build_spec;
use bellows_tests::{Sandbox, Vm, controller};
use serde_json::json;
use tokio::time::sleep;

use crate::report::Row;

const IDLE_DURATION: Duration = Duration::from_secs(600);
/// Covers the scale-down after the boot, and the release of the pod's headroom.
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// Returns the CPU time of the runner and QEMU.
async fn read_cpu_seconds(vm: &Vm) -> f64 {
    let script = format!("cut -d' ' -f14,15 /proc/1/stat /proc/{}/stat", vm.get_qemu_pid().await);
    let tick_counts = vm.run_in_runner(&["sh", "-c", &script]).await.unwrap_stdout();
    tick_counts.split_whitespace().map(|tick_count| tick_count.parse::<f64>().unwrap() / 100.0).sum()
}

pub async fn measure_sampling_cost() -> Vec<Row> {
    let sandbox = Sandbox::new("autoscaling-idle").await;
    let spec = build_spec(json!({ "cpus": { "min": "250m", "use": 1, "max": 4 }, "memorySlots": { "max": 8 } }));
    let manual_vm = sandbox.create_running_vm("manual", json!({ "guest": spec["guest"] })).await;
    let autoscaled_vm = sandbox.create_running_vm("auto", spec).await;
    sleep(SETTLING_TIME).await;

    let read_counters = async || {
        let request_count = controller::list_requests(&sandbox.name).len() as f64;
        [request_count, read_cpu_seconds(&autoscaled_vm).await, read_cpu_seconds(&manual_vm).await]
    };
    let initial_counters = read_counters().await;
    sleep(IDLE_DURATION).await;
    let final_counters = read_counters().await;
    let [request_count, autoscaled_seconds, manual_seconds] =
        [0, 1, 2].map(|index| final_counters[index] - initial_counters[index]);
    let to_core_percent = |cpu_seconds: f64| 100.0 * cpu_seconds / IDLE_DURATION.as_secs_f64();
    vec![
        Row::new("API requests for an idle autoscaled VM in 10 minutes", request_count, "").with_target("0"),
        Row::new("CPU of its runner and QEMU, vs. without autoscaling", to_core_percent(autoscaled_seconds), "%")
            .with_baseline(to_core_percent(manual_seconds))
            .with_target("baseline + 0.5"),
    ]
}
