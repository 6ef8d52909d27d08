//! The latency of attaching and detaching a volume, and its throughput.

use bellows_tests::disks::{self, build_mounted_disk, build_raw_disk};
use bellows_tests::storage::VolumeSpec;
use bellows_tests::{Sandbox, Vm, wait_for_deletion};
use serde_json::json;

use crate::guests::{
    DISK_TRANSFERS, build_timed_dd_script, measure_bare_pod_start, measure_duration, measure_medians_over,
    parse_elapsed_time,
};
use crate::report::Row;

const ROUND_COUNT: usize = 7;
const FIRST_PVC: &str = "first";
const SECOND_PVC: &str = "second";
const TRANSFER_MIB: usize = 256;

pub async fn measure_hotplug() -> Vec<Row> {
    let sandbox = Sandbox::new("hotplug").await;
    let mut volumes = Vec::new();
    for pvc_name in [FIRST_PVC, SECOND_PVC, "transient"] {
        volumes.push(VolumeSpec::new_filesystem(2 * TRANSFER_MIB as u64).create_pvc(&sandbox, pvc_name).await);
    }
    let vm = start_vm(&sandbox, FIRST_PVC).await;

    let [attach_ms, detach_ms, pod_start_ms] = measure_medians_over(ROUND_COUNT, async || {
        let (attach_time, volume) = measure_duration(async {
            disks::set_disks(&vm, &[build_raw_disk(FIRST_PVC), build_mounted_disk("transient")]).await;
            disks::wait_for_ready(&vm, "transient").await
        })
        .await;
        let (detach_time, ()) = measure_duration(async {
            disks::set_disks(&vm, &[build_raw_disk(FIRST_PVC)]).await;
            disks::wait_for_removal(&vm, "transient").await
        })
        .await;
        wait_for_deletion(&vm.pods, &volume.attach_pod_name.unwrap()).await;
        [attach_time, detach_time, measure_bare_pod_start(&sandbox).await]
    })
    .await;
    let mut rows = vec![
        Row::new("Volume attach and mount latency (baseline: pod start latency)", attach_ms, "ms")
            .with_baseline(pod_start_ms),
        Row::new("Volume detach latency", detach_ms, "ms"),
    ];

    // The two volumes can differ in throughput on the host, so each is measured in both roles.
    let first_times_ms = measure_transfers(&vm, SECOND_PVC, FIRST_PVC).await;
    vm.delete().await;
    let second_times_ms = measure_transfers(&start_vm(&sandbox, SECOND_PVC).await, FIRST_PVC, SECOND_PVC).await;
    for (((description, _), first_ms), second_ms) in DISK_TRANSFERS.iter().zip(first_times_ms).zip(second_times_ms) {
        eprintln!(
            "  {description}, hotplugged and coldplugged, with each role assignment: {first_ms:?} {second_ms:?} ms"
        );
        let [hotplugged_rate, coldplugged_rate] =
            [0, 1].map(|index| TRANSFER_MIB as f64 * 1000.0 / first_ms[index].midpoint(second_ms[index]));
        rows.push(
            Row::new(format!("{description}, hotplugged (baseline: attached at boot)"), hotplugged_rate, "MiB/s")
                .with_baseline(coldplugged_rate)
                .with_target("0.9x"),
        );
    }
    rows
}

async fn start_vm(sandbox: &Sandbox, pvc_name: &str) -> Vm {
    let resources = json!({ "requests": { "cpu": 1 }, "limits": { "cpu": 2, "memory": "1Gi" } });
    sandbox.create_running_vm("vm", json!({ "podResources": resources, "disks": [build_raw_disk(pvc_name)] })).await
}

/// Returns the median milliseconds of each of [`DISK_TRANSFERS`], on the hotplugged and on the coldplugged disk.
async fn measure_transfers(vm: &Vm, hotplugged_pvc: &str, coldplugged_pvc: &str) -> Vec<[f64; 2]> {
    disks::set_disks(vm, &[coldplugged_pvc, hotplugged_pvc].map(build_raw_disk)).await;
    disks::wait_for_ready(vm, hotplugged_pvc).await;
    let mut times_ms = Vec::new();
    for (_, dd_operands) in DISK_TRANSFERS {
        let measure_transfer = async |disk_serial| {
            let script =
                build_timed_dd_script(&format!("/dev/disk/by-serial/{disk_serial}"), dd_operands, TRANSFER_MIB);
            parse_elapsed_time(vm.run_ssh(&script).await)
        };
        // Each disk is measured both first and second, because a transfer affects the one that follows it.
        let measure_round = async || {
            let first_time = measure_transfer(hotplugged_pvc).await;
            let coldplugged_time = measure_transfer(coldplugged_pvc).await + measure_transfer(coldplugged_pvc).await;
            [(first_time + measure_transfer(hotplugged_pvc).await) / 2, coldplugged_time / 2]
        };
        times_ms.push(measure_medians_over(ROUND_COUNT, measure_round).await);
    }
    times_ms
}
