//! The time from the start of four busy threads in an idle guest with one CPU until it has four online.
//!
//! Several VMs run in alternating time slots, so that each is idle at its minimum size when its slot begins.

use std::time::{Duration, Instant};

use bellows_tests::autoscaling::build_spec;
use bellows_tests::{Sandbox, Vm};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use super::{add_timing, parse_timing};
use crate::report::{Row, compute_percentile_ms};

const VM_COUNT: i64 = 4;
const ROUND_COUNT: i64 = 5;
const SLOT_SECONDS: i64 = 5;
/// The calling shell is the fourth busy thread.
const LOAD_SCRIPT: &str = "pids=; for i in 1 2 3; do while :; do :; done & pids=\"$pids $!\"; done
    until read online </sys/devices/system/cpu/online; [ $online = 0-3 ]; do :; done";

pub async fn measure_cpu_scale_up() -> Vec<Row> {
    let sandbox = Sandbox::new("autoscaling-cpu").await;
    let autoscaled_spec = build_spec(json!({ "cpus": { "max": 4 } }));
    let manual_spec = json!({ "guest": autoscaled_spec["guest"] });
    let create_vms = async |name_prefix: &str, spec: &serde_json::Value| {
        let create_vm = async |index| sandbox.create_running_vm(&format!("{name_prefix}-{index}"), spec.clone()).await;
        join_all((0..VM_COUNT).map(create_vm)).await
    };
    let (autoscaled_vms, manual_vms) =
        (create_vms("auto", &autoscaled_spec).await, create_vms("manual", &manual_spec).await);
    // Warm-up, because the emulator translates code on its first execution.
    for (autoscaled_vm, manual_vm) in autoscaled_vms.iter().zip(&manual_vms) {
        autoscaled_vm.run_ssh(&format!("{LOAD_SCRIPT}; kill $pids")).await;
        measure_manual_resize(manual_vm).await;
    }

    let start_second = Timestamp::now().as_second() + VM_COUNT * SLOT_SECONDS;
    let list_slots =
        |vm_index| (0..ROUND_COUNT).map(move |round| start_second + (round * VM_COUNT + vm_index) * SLOT_SECONDS);
    let autoscaled_runs = (0..).zip(&autoscaled_vms).map(async |(vm_index, vm)| {
        let build_round = |slot_second| {
            let check_script = "read online </sys/devices/system/cpu/online; [ $online = 0 ] || exit 1";
            format!("sleep $(({slot_second} - $(date +%s))); {check_script}; {}; kill $pids\n", add_timing(LOAD_SCRIPT))
        };
        Vec::from_iter(
            vm.run_ssh(&String::from_iter(list_slots(vm_index).map(build_round))).await.lines().map(parse_timing),
        )
    });
    let manual_runs = (0..).zip(&manual_vms).map(async |(vm_index, vm)| {
        let mut resize_times = Vec::new();
        for slot_second in list_slots(vm_index) {
            let delay_millis = (slot_second + SLOT_SECONDS) * 1000 - 1500 - Timestamp::now().as_millisecond();
            tokio::time::sleep(Duration::from_millis(delay_millis.try_into().unwrap_or_default())).await;
            resize_times.push(measure_manual_resize(vm).await);
        }
        resize_times
    });
    let (autoscaled_times, manual_times) = tokio::join!(join_all(autoscaled_runs), join_all(manual_runs));
    let build_row = |(percent, target)| {
        let description = format!("From four busy threads to 4 CPUs online, vs. a manual resize, p{percent}");
        Row::new(description, compute_percentile_ms(&autoscaled_times.concat(), percent), "ms")
            .with_baseline(compute_percentile_ms(&manual_times.concat(), percent))
            .with_target(target)
    };
    [(50, "1 s; baseline + 500 ms"), (99, "2 s")].map(build_row).into()
}

async fn measure_manual_resize(vm: &Vm) -> Duration {
    let start_time = Instant::now();
    vm.resize(json!(4), 2).await;
    let elapsed_time = start_time.elapsed();
    vm.resize(json!(1), 2).await;
    elapsed_time
}
