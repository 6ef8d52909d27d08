//! The overhead of a pod and a runner over bare QEMU: start time, memory, and disk and network throughput.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use bellows_runner::qemu::description;
use bellows_shared::vm::condition;
use bellows_tests::bare_qemu::{BareQemu, PreparedQemu};
use bellows_tests::environment::get_env_var;
use bellows_tests::network_namespace::run_in_namespace;
use bellows_tests::{BUSYBOX_IMAGE, Sandbox, Vm, wait_for_deletion, wait_for_object};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::report::{Row, compute_percentile_ms};

const ROUND_COUNT: usize = 5;
/// The memory size of the harness's default VM.
const MEMORY_BYTES: u64 = 256 << 20;
pub const GUEST_SIZE: description::MachineSize = description::MachineSize {
    cpu_count: 1,
    max_cpu_count: 1,
    all_cpus_present: false,
    min_memory_bytes: MEMORY_BYTES,
    memory_bytes: MEMORY_BYTES,
    max_memory_bytes: MEMORY_BYTES,
};
const TRANSFER_MIB: usize = 512;
const TRANSFER_PORT: u16 = 9000;

/// Returns the median of each measurement in milliseconds. Each round runs all of them, so that a load spike affects
/// them equally.
pub async fn measure_medians<const N: usize>(run_round: impl AsyncFnMut() -> [Duration; N]) -> [f64; N] {
    measure_medians_over(ROUND_COUNT, run_round).await
}

pub async fn measure_medians_over<const N: usize>(
    round_count: usize,
    mut run_round: impl AsyncFnMut() -> [Duration; N],
) -> [f64; N] {
    let mut rounds = Vec::new();
    for _ in 0..round_count {
        rounds.push(run_round().await);
    }
    std::array::from_fn(|index| compute_percentile_ms(&Vec::from_iter(rounds.iter().map(|round| round[index])), 50))
}

pub async fn measure_duration<T>(future: impl Future<Output = T>) -> (Duration, T) {
    let start_time = Instant::now();
    let result = future.await;
    (start_time.elapsed(), result)
}

pub async fn measure_start_time() -> Vec<Row> {
    let sandbox = Sandbox::new("start").await;
    let measure_start_until = async |condition_type: &str, mut spec: Value| {
        spec["terminationGracePeriodSeconds"] = 0.into();
        let (duration, vm) = measure_duration(async {
            let vm = sandbox.create_vm("vm", spec).await;
            vm.wait_for_status(condition_type, |status| status.is_condition_true(condition_type)).await;
            vm
        })
        .await;
        let runner_image = vm.get_pod().await.spec.unwrap().containers.swap_remove(0).image;
        vm.delete().await;
        (duration, runner_image)
    };
    let build_spec = |image_name: &str| json!({ "guest": { "rootDisk": { "image": format!("localhost/bellows/{image_name}:dev") } } });
    let [small_disk_ms, large_disk_ms, baseline_ms] = measure_medians(async || {
        let baseline_time =
            measure_bare_pod_start(&sandbox).await + measure_duration(PreparedQemu::new(GUEST_SIZE).boot()).await.0;
        [
            measure_start_until(condition::READY, build_spec("disk-20mb")).await.0,
            measure_start_until(condition::READY, build_spec("disk-2gb")).await.0,
            baseline_time,
        ]
    })
    .await;

    // Starting paused excludes the boot and its variance. The runner's image serves as the plain image, because its
    // files are on the host.
    let [disk_image_ms, plain_image_ms, mke2fs_ms] = measure_medians(async || {
        let (disk_image_time, image) = measure_start_until(condition::PAUSED, json!({ "paused": true })).await;
        let plain_image_spec =
            json!({ "paused": true, "guest": { "rootDisk": { "image": image }, "command": ["true"] } });
        [disk_image_time, measure_start_until(condition::PAUSED, plain_image_spec).await.0, measure_mke2fs()]
    })
    .await;
    vec![
        Row::new("Create to Ready, 20 MB disk", small_disk_ms, "ms").with_baseline(baseline_ms).with_target("1.25x"),
        Row::new("Create to Ready, 2 GB disk", large_disk_ms, "ms").with_baseline(baseline_ms).with_target("1.25x"),
        Row::new("Start latency overhead of a plain image", plain_image_ms - disk_image_ms, "ms")
            .with_baseline(mke2fs_ms)
            .with_target("1x"),
    ]
}

pub async fn measure_bare_pod_start(sandbox: &Sandbox) -> Duration {
    let pods = sandbox.get_api::<Pod>();
    let container = json!({ "name": "bare", "image": BUSYBOX_IMAGE, "command": ["sleep", "1h"] });
    let spec = json!({ "containers": [container], "terminationGracePeriodSeconds": 0 });
    let (duration, _) = measure_duration(async {
        sandbox.create_object::<Pod>(json!({ "metadata": { "name": "bare" }, "spec": spec })).await;
        wait_for_object(&pods, "bare", "running", |pod| json!(pod.status)["phase"] == "Running").await
    })
    .await;
    pods.delete("bare", &Default::default()).await.unwrap();
    wait_for_deletion(&pods, "bare").await;
    duration
}

/// Times `mke2fs -d` on the runner image's files, with the size and options that the runner uses.
fn measure_mke2fs() -> Duration {
    let runner_root = get_env_var("BELLOWS_RUNNER_ROOT");
    let disk_file = tempfile::NamedTempFile::new_in(Path::new(&runner_root).parent().unwrap()).unwrap();
    let library_directory = format!("{runner_root}/usr/lib/x86_64-linux-gnu");
    let mut mke2fs = Command::new(format!("{library_directory}/ld-linux-x86-64.so.2"));
    mke2fs.args(["--library-path", &library_directory, &format!("{runner_root}/usr/sbin/mke2fs")]);
    mke2fs.args(["-qF", "-t", "ext4", "-E", "assume_storage_prezeroed=1,nodiscard", "-d", &runner_root]);
    let start_time = Instant::now();
    let exit_status = mke2fs.arg(disk_file.path()).arg("10G").status().unwrap();
    assert!(exit_status.success(), "mke2fs -d {runner_root} failed: {exit_status}");
    start_time.elapsed()
}

pub const DISK_TRANSFERS: [(&str, &str); 2] =
    [("Disk write", "if=/dev/zero of=$disk oflag=direct"), ("Disk read", "if=$disk of=/dev/null iflag=direct")];

/// Builds a script that runs `dd` and prints its start and end time, for [`parse_elapsed_time`].
pub fn build_timed_dd_script(disk_path: &str, dd_operands: &str, size_mib: usize) -> String {
    format!(
        "disk={disk_path}; read start_time _ </proc/uptime
        dd {dd_operands} bs=1M count={size_mib} 2>/dev/null && read end_time _ </proc/uptime &&
        echo $start_time $end_time"
    )
}

pub fn parse_elapsed_time(script_output: String) -> Duration {
    let (start_time, end_time) = script_output.split_once(' ').unwrap();
    Duration::from_secs_f64(end_time.parse::<f64>().unwrap() - start_time.parse::<f64>().unwrap())
}

pub async fn measure_throughput() -> Vec<Row> {
    let sandbox = Sandbox::new("throughput").await;
    let spec = json!({
        // High limits, to match bare QEMU: its I/O threads run in parallel with its vCPU, and its disk stays in the
        // page cache.
        "podResources": { "requests": { "cpu": 1 }, "limits": { "cpu": 2, "memory": "2Gi" } },
        "disks": [{ "name": "scratch", "emptyDisk": { "size": "1Gi" } }],
        "guest": { "ports": [{ "port": TRANSFER_PORT }, { "port": TRANSFER_PORT + 1 }] },
    });
    let (vm, bare_qemu) = (sandbox.create_running_vm("vm", spec).await, BareQemu::boot(GUEST_SIZE).await);
    let run_script_in_guests = async |script: &str| {
        [
            vm.run_in_runner(&["bellows-runner", "exec", "--timeout=120", "--", "sh", "-c", script])
                .await
                .unwrap_stdout(),
            bare_qemu.run_script(script).await,
        ]
    };
    let build_rate_row = |description: &str, times_ms: [f64; 2]| {
        let [bellows_rate, baseline_rate] = times_ms.map(|elapsed_ms| TRANSFER_MIB as f64 * 1000.0 / elapsed_ms);
        Row::new(description, bellows_rate, "MiB/s").with_baseline(baseline_rate).with_target("0.9x")
    };

    let mut rows = Vec::new();
    for (description, dd_operands) in DISK_TRANSFERS {
        let script = build_timed_dd_script(
            "/dev/$(grep -l scratch /sys/block/*/serial | cut -d/ -f4)",
            dd_operands,
            TRANSFER_MIB,
        );
        rows.push(build_rate_row(
            description,
            measure_medians(async || run_script_in_guests(&script).await.map(parse_elapsed_time)).await,
        ));
    }

    let build_server_command =
        |port, dd_operands| format!("setsid nc -ll -p {port} -e dd {dd_operands} bs=64k >/dev/null 2>&1 &\n");
    let listener_wait_script = "until test $(netstat -ltn | grep -c :900) = 2; do :; done";
    run_script_in_guests(
        &(build_server_command(TRANSFER_PORT, "if=/dev/zero")
            + &build_server_command(TRANSFER_PORT + 1, "of=/dev/null")
            + listener_wait_script),
    )
    .await;
    let (cluster_network_namespace, pod_ip) =
        (File::open(get_env_var("BELLOWS_NETNS")).unwrap(), vm.get_status().await.pod_ip.unwrap());
    let endpoints = [
        (&cluster_network_namespace, pod_ip.parse().unwrap()),
        (&bare_qemu.network_namespace, bellows_protocol::guest_link::GUEST_ADDRESS.into()),
    ];
    for (description, port) in
        [("Guest network transmit throughput", TRANSFER_PORT), ("Guest network receive throughput", TRANSFER_PORT + 1)]
    {
        rows.push(build_rate_row(
            description,
            measure_medians(async || {
                endpoints.map(|(network_namespace, address)| measure_transfer(network_namespace, address, port))
            })
            .await,
        ));
    }
    rows.push(
        Row::new("Private memory of runner and disk helper", read_private_mib(&vm).await, "MiB")
            .with_target("under 10"),
    );
    rows
}

fn measure_transfer(network_namespace: &File, address: IpAddr, port: u16) -> Duration {
    let mut stream = run_in_namespace(network_namespace, || TcpStream::connect((address, port))).unwrap();
    let (mut chunk, start_time) = (vec![0; 1 << 20], Instant::now());
    for _ in 0..TRANSFER_MIB {
        if port == TRANSFER_PORT { stream.read_exact(&mut chunk) } else { stream.write_all(&chunk) }.unwrap();
    }
    start_time.elapsed()
}

/// Counts the runner's anonymous memory, since a node's VMs share its binary, and the helper's total RSS, since each
/// pod has a copy.
async fn read_private_mib(vm: &Vm) -> f64 {
    let pod_uid = vm.get_pod().await.uid().unwrap();
    let sizes_kib = fs::read_dir("/proc").unwrap().flatten().filter_map(|process| {
        let read_proc_file = |file_name: &str| fs::read_to_string(process.path().join(file_name)).ok();
        read_proc_file("cgroup").filter(|cgroup| cgroup.contains(&pod_uid))?;
        let field_prefix = match read_proc_file("comm")?.trim_end() {
            "bellows-runner" => "RssAnon:",
            "disk-helper" => "VmRSS:",
            _ => return None,
        };
        read_proc_file("status")?
            .lines()
            .find_map(|line| line.strip_prefix(field_prefix)?.trim_end_matches("kB").trim().parse().ok())
    });
    let sizes_kib: Vec<f64> = sizes_kib.collect();
    assert_eq!(sizes_kib.len(), 2, "expected one runner and one disk helper process in pod {pod_uid}");
    sizes_kib.iter().sum::<f64>() / 1024.0
}
