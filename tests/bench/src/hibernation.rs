//! The latency of a wake, compared with bare QEMU reading or mapping saved memory, and the cost of a hibernated VM.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use bellows_runner::qemu::description::MachineSize;
use bellows_tests::bare_qemu::{BareQemu, PreparedQemu};
use bellows_tests::hibernation::{
    EchoClient, STATE_PATH, build_echo_server_command, build_spec, get_pod_address, hibernate_vm, wait_for_hibernation,
};
use bellows_tests::{Sandbox, Vm};
use futures::{StreamExt, stream};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use serde_json::json;

use crate::guests::GUEST_SIZE;
use crate::process::{Process, prefault_host_memory};
use crate::report::{Row, compute_percentile_ms};

pub struct Case {
    /// The guest's size, in slots of 128Mi.
    slot_count: u64,
    /// The data that is written to the guest's memory.
    data_mib: u64,
    round_count: usize,
}

pub const SMALL_CASE: Case = Case { slot_count: 2, data_mib: 30, round_count: 10 };
pub const LARGE_CASE: Case = Case { slot_count: 18, data_mib: 1950, round_count: 2 };
const DENSITY_VM_COUNT: usize = 100;

/// Writes random data, because QEMU does not save zero pages.
fn build_fill_script(size_mib: u64) -> String {
    format!(
        "cd /dev/shm; mount -o remount,size=4g .; head -c 10m /dev/urandom >seed
        for i in $(seq {}); do cat seed; done >filler",
        size_mib / 10 - 1
    )
}

/// `memory_mib` is the amount of memory that restoring the guest will allocate.
fn prepare_host(state_paths: &[impl AsRef<Path>], is_cached: bool, memory_mib: u64) {
    for file in state_paths.iter().map(|path| File::open(path).unwrap()) {
        file.sync_data().unwrap();
        if !is_cached {
            posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
        }
    }
    prefault_host_memory(2 * memory_mib as usize);
}

async fn find_runner(vm: &Vm) -> Process {
    Process::from_container(&vm.get_pod().await, bellows_shared::names::RUNNER_CONTAINER)
}

/// Returns the time from the SYN to the first reply of a hibernated guest's echo server.
async fn measure_connection(vm: &Vm, is_cached: bool, memory_mib: u64) -> Duration {
    let address = get_pod_address(vm).await;
    let state_path = find_runner(vm).await.get_proc_directory().join(format!("root{STATE_PATH}"));
    prepare_host(&[state_path], is_cached, memory_mib);
    let start_time = Instant::now();
    EchoClient::try_connect(address).unwrap().assert_echo();
    start_time.elapsed()
}

/// Returns the time from QEMU's start to the first reply of the same echo server.
async fn measure_bare_restore(qemu: &mut BareQemu, is_cached: bool, memory_mib: u64) -> Duration {
    prepare_host(&qemu.save_to_file().await, is_cached, memory_mib);
    let start_time = Instant::now();
    qemu.restore_from_file().await;
    EchoClient::connect_to_bare_guest(qemu).assert_echo();
    start_time.elapsed()
}

pub async fn measure_wake(Case { slot_count, data_mib, round_count }: Case) -> Vec<Row> {
    let (sandbox, mut rows) = (Sandbox::new("hibernation").await, Vec::new());
    let (memory_mib, fill_script) = (slot_count * 128, build_fill_script(data_mib));
    let spec = build_spec(json!({
        // A high limit, to match bare QEMU, which has none.
        "podResources": { "limits": { "cpu": 2, "memory": "6Gi" } },
        "guest": { "memorySlots": { "min": slot_count } },
    }));
    let vm = sandbox.create_running_vm(&format!("vm-{slot_count}"), spec).await;
    vm.run_ssh(&fill_script).await;
    let memory_bytes = memory_mib << 20;
    let size =
        MachineSize { min_memory_bytes: memory_bytes, memory_bytes, max_memory_bytes: memory_bytes, ..GUEST_SIZE };
    let (mut streaming_qemu, mut mapping_qemu) =
        (BareQemu::boot(size).await, PreparedQemu::new(size).with_mapped_memory().boot().await);
    let bare_script = format!("setsid {} </dev/null >/dev/null 2>&1 &\n{fill_script}", build_echo_server_command());
    tokio::join!(streaming_qemu.run_script(&bare_script), mapping_qemu.run_script(&bare_script));

    for (is_cached, cache_state) in [(true, "cached"), (false, "not cached")] {
        let [mut wake_times, mut streaming_times, mut mapping_times] = [const { Vec::new() }; 3];
        for _ in 0..round_count {
            hibernate_vm(&sandbox, &vm).await;
            wake_times.push(measure_connection(&vm, is_cached, memory_mib).await);
            streaming_times.push(measure_bare_restore(&mut streaming_qemu, is_cached, memory_mib).await);
            mapping_times.push(measure_bare_restore(&mut mapping_qemu, is_cached, 128).await);
        }
        for (percent, baseline_name, baseline_times, target) in [
            (50, "mapping", &mapping_times, "1.25x"),
            (99, "mapping", &mapping_times, "1.25x"),
            (50, "reading", &streaming_times, ""),
        ] {
            let description =
                format!("Wake with {data_mib} MiB of data, {cache_state}, vs. {baseline_name} it, p{percent}");
            let row = Row::new(description, compute_percentile_ms(&wake_times, percent), "ms");
            rows.push(row.with_baseline(compute_percentile_ms(baseline_times, percent)).with_target(target));
        }
    }
    vm.delete().await;
    rows
}

pub async fn measure_density() -> Vec<Row> {
    let sandbox = Sandbox::new("hibernation-density").await;
    let spec = build_spec(
        json!({ "hibernation": { "idleTimeoutSeconds": 10 }, "nodeSelector": { "kubernetes.io/hostname": "node-1" } }),
    );
    let start_vm = async |index| sandbox.create_running_vm(&format!("vm-{index}"), spec.clone()).await;
    let vms: Vec<_> = stream::iter(0..DENSITY_VM_COUNT).map(start_vm).buffered(2).collect().await;
    let mut max_private_mib: f64 = 0.0;
    for vm in &vms {
        wait_for_hibernation(vm).await;
        max_private_mib = max_private_mib.max(find_runner(vm).await.read_anonymous_mib());
    }
    let mut wake_times = Vec::new();
    for vm in vms.iter().step_by(10) {
        wake_times.push(measure_connection(vm, true, 256).await);
    }
    let build_wake_row = |percent| {
        Row::new(
            format!("Wake among {DENSITY_VM_COUNT} hibernated VMs, p{percent}"),
            compute_percentile_ms(&wake_times, percent),
            "ms",
        )
    };
    let memory_row = Row::new("Largest private memory of a hibernated VM's runner", max_private_mib, "MiB");
    vec![memory_row.with_target("under 8"), build_wake_row(50), build_wake_row(99)]
}
