//! The time to allocate and write 2 GiB in a guest that has 256Mi and may grow to 3Gi.

use bellows_shared::size::ByteSize;
use bellows_tests::autoscaling::{build_allocation_script, build_spec, wait_for_size};
use bellows_tests::{Sandbox, Vm, wait_for_object};
use futures::future::join_all;
use serde_json::json;

use super::{add_timing, parse_timing};
use crate::process::prefault_host_memory;
use crate::report::{Row, compute_percentile_ms};

/// The VMs are used in turn, so that each has time to scale down.
const VM_COUNT: usize = 4;
const RUN_COUNT: usize = 20;
/// The largest block size of busybox's `dd`.
const ALLOCATION_MIB: u32 = 2047;

pub async fn measure_allocation() -> Vec<Row> {
    let sandbox = Sandbox::new("autoscaling-memory").await;
    let spec = build_spec(json!({ "memorySlots": { "max": 24 } }));
    let create_vm = async |index| sandbox.create_running_vm(&format!("auto-{index}"), spec.clone()).await;
    let autoscaled_vms = join_all((0..VM_COUNT).map(create_vm)).await;
    let fixed_guest = json!({ "command": spec["guest"]["command"], "memorySlots": { "min": 24 } });
    let fixed_vm = sandbox.create_running_vm("fixed", json!({ "guest": fixed_guest })).await;
    let mut initial_spec = json!(autoscaled_vms[0].get_pod().await.spec);
    let initial_request: ByteSize =
        serde_json::from_value(initial_spec["containers"][0]["resources"]["requests"]["memory"].take()).unwrap();
    let script = add_timing(&format!("{} || exit", build_allocation_script(ALLOCATION_MIB)));
    let try_allocate = async |vm: &Vm| {
        prefault_host_memory(2 * ALLOCATION_MIB as usize);
        let output = vm.try_run_ssh(&script).await;
        output.success.then(|| parse_timing(output.stdout.trim_end()))
    };

    let (mut autoscaled_times, mut fixed_times, mut max_initial_mib) = (Vec::new(), Vec::new(), 0);
    for (run_index, vm) in autoscaled_vms.iter().cycle().take(RUN_COUNT).enumerate() {
        // A guest may be unable to unplug a few blocks that hold kernel pages.
        let status = wait_for_size(vm, "at its minimum", |_, memory_mib| memory_mib < 384).await;
        let initial_mib = status.memory_size.unwrap().0 >> 20;
        max_initial_mib = max_initial_mib.max(initial_mib);
        let expected_request = json!(ByteSize(initial_request.0 + ((initial_mib - 256) << 20)));
        wait_for_object(&vm.pods, &vm.get_pod_name().await, "without headroom", |pod| {
            let statuses = json!(pod.status)["containerStatuses"].take();
            statuses
                .as_array()
                .into_iter()
                .flatten()
                .any(|status| status["resources"]["requests"]["memory"] == expected_request)
        })
        .await;
        autoscaled_times.extend(try_allocate(vm).await);
        if run_index % 2 == 0 {
            fixed_times.push(try_allocate(&fixed_vm).await.expect("the allocation fits the fixed guest"));
        }
    }
    let build_row = |percent| {
        let description = format!("Time to write 2 GiB, vs. a guest fixed at 3Gi, p{percent}");
        Row::new(description, compute_percentile_ms(&autoscaled_times, percent), "ms")
            .with_baseline(compute_percentile_ms(&fixed_times, percent))
            .with_target("1.5x")
    };
    let success_row =
        Row::new("Allocations of 2 GiB that finished", autoscaled_times.len() as f64, "").with_target("20");
    let size_row = Row::new("Largest guest size at the start of an allocation", max_initial_mib as f64, "MiB");
    vec![success_row, size_row, build_row(50), build_row(99)]
}
