//! The latency from a patch of a VM's size to the status that confirms it.
//!
//! The baseline takes the same steps without Bellows: an API write, a resize of a plain pod, the commands to a bare
//! QEMU, and a second API write.

use std::time::{Duration, Instant};

use bellows_protocol::machine::MEMORY_DEVICE_PATH;
use bellows_runner::qemu::description;
use bellows_shared::vm::{VirtualMachine, condition};
use bellows_tests::bare_qemu::BareQemu;
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, Vm, wait_for_object};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::api::{Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, watcher};
use qapi::qmp::{qom_get, qom_set};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::report::{Row, compute_percentile_ms};

const SLOT_BYTES: u64 = 512 << 20;
const MIN_SIZE: Size = Size { cpu_count: 1, slot_count: 1 };
const SIZE_CHANGES: [(&str, Size); 3] = [
    ("3 CPUs", Size { cpu_count: 4, slot_count: 1 }),
    ("1 GiB", Size { cpu_count: 1, slot_count: 3 }),
    ("3 CPUs and 1 GiB", Size { cpu_count: 4, slot_count: 3 }),
];
const ROUND_COUNT: usize = 10;
/// The time until the pod's headroom is released and kubelet has applied and reported the pod resize.
const HEADROOM_RELEASE_DELAY: Duration = Duration::from_millis(7500);
/// The delay between two resizes when `pacing` is "with delay".
const STEP_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
struct Size {
    cpu_count: u32,
    slot_count: u32,
}

pub async fn measure_scaling() -> Vec<Row> {
    let sandbox = Sandbox::new("scaling").await;
    let (mut bellows_vm, mut baseline) = (BellowsVm::start(&sandbox).await, Baseline::start(&sandbox).await);
    // Warm-up, because the emulator translates code on its first execution.
    for size in [SIZE_CHANGES[2].1, MIN_SIZE] {
        bellows_vm.measure_resize(size).await;
        baseline.measure_resize(size).await;
    }

    let mut rows = Vec::new();
    for pacing in ["with delay", "without delay"] {
        for (change_description, large_size) in SIZE_CHANGES {
            let sizes = [large_size, MIN_SIZE].repeat(ROUND_COUNT);
            let (mut bellows_times, mut baseline_times) = (Vec::new(), Vec::new());
            sleep(HEADROOM_RELEASE_DELAY).await;
            for _ in 0..ROUND_COUNT {
                let step_delay = if pacing == "with delay" { STEP_DELAY } else { Duration::ZERO };
                bellows_times.push(bellows_vm.measure_resize(large_size).await);
                sleep(step_delay).await;
                bellows_times.push(bellows_vm.measure_resize(MIN_SIZE).await);
                if pacing == "with delay" {
                    let baseline_round = async {
                        for size in [large_size, MIN_SIZE] {
                            sleep(step_delay).await;
                            baseline_times.push(baseline.measure_resize(size).await);
                        }
                    };
                    tokio::join!(baseline_round, sleep(HEADROOM_RELEASE_DELAY));
                }
            }
            for &size in &sizes[baseline_times.len()..] {
                baseline_times.push(baseline.measure_resize(size).await);
            }
            for (offset, direction) in ["Scale-up", "Scale-down"].into_iter().enumerate() {
                let [bellows_samples, baseline_samples] = [&bellows_times, &baseline_times]
                    .map(|times| Vec::from_iter(times.iter().copied().skip(offset).step_by(2)));
                rows.extend([50, 99].map(|percent| {
                    let row = Row::new(
                        format!("{direction} latency, {change_description}, {pacing}, p{percent}"),
                        compute_percentile_ms(&bellows_samples, percent),
                        "ms",
                    );
                    row.with_baseline(compute_percentile_ms(&baseline_samples, percent)).with_target("1.5x")
                }));
            }
        }
    }
    rows
}

struct BellowsVm {
    vm: Vm,
    vm_events: BoxStream<'static, VirtualMachine>,
}

impl BellowsVm {
    async fn start(sandbox: &Sandbox) -> Self {
        let guest =
            json!({ "cpus": { "max": 4 }, "memorySlotSize": SLOT_BYTES, "memorySlots": { "min": 1, "max": 3 } });
        let vm = sandbox.create_running_vm("vm", json!({ "guest": guest })).await;
        let vm_events = watcher(vm.api.clone(), Config::default()).applied_objects().map(Result::unwrap).boxed();
        Self { vm, vm_events }
    }

    async fn measure_resize(&mut self, size: Size) -> Duration {
        let start_time = Instant::now();
        let generation = self.vm.request_size(json!(size.cpu_count), size.slot_count).await.metadata.generation;
        while let Some(status) = self.vm_events.next().await.and_then(|vm| vm.status) {
            if status.observed_generation == generation && status.is_condition_true(condition::RESIZED) {
                break;
            }
        }
        start_time.elapsed()
    }
}

struct Baseline<'a> {
    sandbox: &'a Sandbox,
    guest: BareQemu,
    pod_events: BoxStream<'static, Pod>,
    size: Size,
}

impl<'a> Baseline<'a> {
    async fn start(sandbox: &'a Sandbox) -> Self {
        let container = json!({
            "name": "main",
            "image": BUSYBOX_IMAGE,
            "command": ["sleep", "3600"],
            "resources": build_resources(MIN_SIZE),
        });
        let spec = json!({ "containers": [container], "terminationGracePeriodSeconds": 0 });
        sandbox.create_object::<Pod>(json!({ "metadata": { "name": "baseline" }, "spec": spec })).await;
        sandbox.create_object::<ConfigMap>(json!({ "metadata": { "name": "baseline" } })).await;
        wait_for_object(&sandbox.get_api(), "baseline", "running", |pod: &Pod| json!(pod.status)["phase"] == "Running")
            .await;

        let pod_watcher = watcher(sandbox.get_api::<Pod>(), Config::default().fields("metadata.name=baseline"));
        let (min_memory, max_memory) = (SLOT_BYTES, 3 * SLOT_BYTES);
        let size = description::MachineSize {
            cpu_count: 4,
            max_cpu_count: 4,
            all_cpus_present: false,
            min_memory_bytes: min_memory,
            memory_bytes: SLOT_BYTES,
            max_memory_bytes: max_memory,
        };
        let guest = BareQemu::boot(size).await;
        Self { sandbox, guest, pod_events: pod_watcher.applied_objects().map(Result::unwrap).boxed(), size: MIN_SIZE }
    }

    async fn measure_resize(&mut self, size: Size) -> Duration {
        let start_time = Instant::now();
        self.write_config_map().await;
        if size == MIN_SIZE {
            self.resize_guest(size).await;
            self.resize_pod(size).await;
        } else {
            let generation = self.resize_pod(size).await.metadata.generation;
            while self.pod_events.next().await.unwrap().status.unwrap().observed_generation < generation {}
            self.resize_guest(size).await;
        }
        self.write_config_map().await;
        self.size = size;
        start_time.elapsed()
    }

    async fn write_config_map(&self) {
        let patch = Patch::Merge(json!({ "data": { "timestamp": format!("{:?}", Instant::now()) } }));
        self.sandbox.get_api::<ConfigMap>().patch("baseline", &PatchParams::default(), &patch).await.unwrap();
    }

    async fn resize_pod(&self, size: Size) -> Pod {
        let patch = Patch::Strategic(
            json!({ "spec": { "containers": [{ "name": "main", "resources": build_resources(size) }] } }),
        );
        self.sandbox.get_api().patch_resize("baseline", &PatchParams::default(), &patch).await.unwrap()
    }

    async fn resize_guest(&self, size: Size) {
        let cpu_resize = async {
            if size.cpu_count != self.size.cpu_count {
                assert_eq!(self.guest.set_online_cpus(size.cpu_count).await, size.cpu_count);
            }
        };
        let memory_resize = async {
            let (qmp, requested_bytes) = (&self.guest.qmp, json!(u64::from(size.slot_count - 1) * SLOT_BYTES));
            let get_device_path = || MEMORY_DEVICE_PATH.to_owned();
            qmp.execute(&qom_set {
                path: get_device_path(),
                property: "requested-size".into(),
                value: requested_bytes.clone(),
            })
            .await
            .unwrap();
            while qmp.execute(&qom_get { path: get_device_path(), property: "size".into() }).await.unwrap()
                != requested_bytes
            {
                sleep(Duration::from_millis(4)).await;
            }
        };
        tokio::join!(cpu_resize, memory_resize);
    }
}

fn build_resources(size: Size) -> Value {
    let memory_bytes = u64::from(size.slot_count) * SLOT_BYTES;
    let requests = json!({ "cpu": format!("{}m", size.cpu_count * 100), "memory": memory_bytes.to_string() });
    json!({ "requests": requests, "limits": { "cpu": size.cpu_count.to_string(), "memory": "2Gi" } })
}
