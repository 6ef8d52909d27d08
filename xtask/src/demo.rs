//! Boots the example VM, scales it up and down, and prints its status next to the values that the guest reports. Then
//! enables autoscaling, and prints the resizes that a load causes. Then hibernates it, and wakes it over SSH.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::process::{RunCommand, retry_until_ok};
use crate::progress::log_step;
use crate::{environment, up};

const MANIFEST_ARGUMENT: &str = "--filename=examples/vm.yaml";
const SLOT_MIB: u64 = 512;
/// Holds 300 MiB and runs three busy threads, for five seconds.
const LOAD_SCRIPT: &str = "mkdir -p /load; mount -t tmpfs -o size=1g none /load
    dd if=/dev/zero of=/load/file bs=1M count=300
    for i in 1 2 3; do timeout 5 yes >/dev/null & done; wait; umount /load";
const TIMELINE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
struct GuestSize {
    cpu_count: u64,
    slot_count: u64,
}

const SMALL_SIZE: GuestSize = GuestSize { cpu_count: 1, slot_count: 1 };
const LARGE_SIZE: GuestSize = GuestSize { cpu_count: 3, slot_count: 3 };

pub fn run_demo(cluster: &Cluster) -> Result<()> {
    up::build_and_install(cluster, &up::Options::default())?;
    cluster
        .build_kubectl_command()
        .args(["delete", MANIFEST_ARGUMENT, "--ignore-not-found", "--timeout=2m"])
        .capture_stdout()?;

    log_step("Applying examples/vm.yaml, then changing its cpus.use and memorySlots.use");
    println!(
        "\n{}",
        format_row(["step", "status.cpus", "status.memorySize", "guest nproc", "guest MemTotal", "elapsed"])
    );
    measure_step(cluster, "boot", SMALL_SIZE, || {
        cluster.build_kubectl_command().args(["apply", MANIFEST_ARGUMENT]).capture_stdout()?;
        wait_for_condition(cluster, "condition=Ready")
    })?;
    measure_step(cluster, "grow", LARGE_SIZE, || resize_vm(cluster, LARGE_SIZE))?;
    measure_step(cluster, "shrink", SMALL_SIZE, || resize_vm(cluster, SMALL_SIZE))?;

    println!();
    log_step("Setting spec.autoscaling with a scale-down delay of 5 s, then loading the guest for 5 s");
    print_autoscaling_timeline(cluster)?;

    println!();
    log_step("Hibernating the VM, then waking it with an SSH connection");
    print_hibernation_timeline(cluster)?;

    println!("\nThe VM is still running. Next steps:\n");
    println!("  . {}", environment::get_script_path(cluster).display());
    println!("  kubectl get virtualmachines");
    println!("  kubectl exec -it {} -- ssh guest-vm", get_status_field(cluster, "podName")?);
    println!("  cargo xtask down");
    Ok(())
}

fn patch_spec(cluster: &Cluster, spec: Value) -> Result<()> {
    cluster
        .build_kubectl_command()
        .args(["patch", MANIFEST_ARGUMENT, "--type=merge", "--patch", &json!({"spec": spec}).to_string()])
        .capture_stdout()
        .map(drop)
}

fn resize_vm(cluster: &Cluster, size: GuestSize) -> Result<()> {
    patch_spec(cluster, json!({"guest": {"cpus": {"use": size.cpu_count}, "memorySlots": {"use": size.slot_count}}}))
}

/// Prints each new size of the guest, until the load has ended and the guest has [`SMALL_SIZE`] again.
fn print_autoscaling_timeline(cluster: &Cluster) -> Result<()> {
    patch_spec(cluster, json!({"autoscaling": {"scaleDownDelaySeconds": 5}}))?;
    let mut load_command = cluster.build_kubectl_command();
    load_command.args(["exec", &get_status_field(cluster, "podName")?, "--", "ssh", "guest-vm", LOAD_SCRIPT]);
    let (start_time, load_thread) = (Instant::now(), thread::spawn(move || load_command.capture_stdout()));
    let small_size = format!("{} {SLOT_MIB}Mi", SMALL_SIZE.cpu_count);
    let mut last_size = small_size.clone();
    println!("\nelapsed   cpus  memory  status.autoscaling.message");
    while !load_thread.is_finished() || last_size != small_size {
        ensure!(start_time.elapsed() < TIMELINE_TIMEOUT, "the guest did not scale down within {TIMELINE_TIMEOUT:?}");
        thread::sleep(Duration::from_millis(200));
        let status = query_vm(cluster, "{.status.cpus} {.status.memorySize}|{.status.autoscaling.message}")?;
        let (size, message) = status.split_once('|').with_context(|| format!("cannot parse the status {status:?}"))?;
        if let Some((cpus, memory)) = size.split_once(' ').filter(|_| size != last_size) {
            println!("{:>5.1} s  {cpus:>5}  {memory:>6}  {message}", start_time.elapsed().as_secs_f32());
            last_size = size.into();
        }
    }
    load_thread.join().expect("the thread only runs a command").map(drop)
}

/// Prints the VM's status and its pod's memory request after a hibernation, and after a wake.
fn print_hibernation_timeline(cluster: &Cluster) -> Result<()> {
    let pod_name = get_status_field(cluster, "podName")?;
    let run_kubectl = |arguments: &[&str]| cluster.build_kubectl_command().args(arguments).capture_text();
    let print_state = |step_name: &str, start_time: Instant| {
        let elapsed_seconds = start_time.elapsed().as_secs_f32();
        let request_path = "--output=jsonpath={.spec.containers[0].resources.requests.memory}";
        let (status, request) =
            (get_status_field(cluster, "printableStatus")?, run_kubectl(&["get", "pod", &pod_name, request_path])?);
        println!("{step_name:<9}  {status:>10}  {request:>14}  {elapsed_seconds:>5.1} s");
        anyhow::Ok(())
    };
    println!("\nstep           status  memory request  elapsed");
    let start_time = Instant::now();
    let mut plugin_command = environment::build_test_command(cluster, "kubectl".as_ref())?;
    plugin_command.args(["vm", "hibernate", &query_vm(cluster, "{.metadata.name}")?]).capture_stdout()?;
    print_state("hibernate", start_time)?;
    let start_time = Instant::now();
    run_kubectl(&["exec", &pod_name, "--", "ssh", "guest-vm", "true"])?;
    print_state("ssh", start_time)
}

/// Measures the time from `apply_change` until the status shows `size`. Fails if the guest reports another size.
fn measure_step(
    cluster: &Cluster,
    step_name: &str,
    size: GuestSize,
    apply_change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let start_time = Instant::now();
    apply_change()?;
    let memory_mib = size.slot_count * SLOT_MIB;
    wait_for_condition(cluster, &format!("jsonpath={{.status.cpus}}={}", size.cpu_count))?;
    wait_for_condition(cluster, &format!("jsonpath={{.status.memorySize}}={memory_mib}Mi"))?;
    let elapsed_time = format!("{:.1} s", start_time.elapsed().as_secs_f32());

    let (cpu_count, total_kib) =
        retry_until_ok("the guest's SSH server", Duration::from_secs(30), || query_guest_size(cluster))?;
    let (status_cpus, status_memory) = (get_status_field(cluster, "cpus")?, get_status_field(cluster, "memorySize")?);
    println!(
        "{}",
        format_row([
            step_name,
            &status_cpus,
            &status_memory,
            &cpu_count.to_string(),
            &format!("{total_kib} kB"),
            &elapsed_time
        ])
    );
    // MemTotal excludes the memory that the kernel reserves.
    ensure!(
        cpu_count == size.cpu_count && total_kib.div_ceil(SLOT_MIB * 1024) == size.slot_count,
        "the guest reports {cpu_count} CPUs and {total_kib} kB; the status has {status_cpus} and {status_memory}"
    );
    Ok(())
}

/// Returns the guest's `nproc`, and its MemTotal in KiB.
fn query_guest_size(cluster: &Cluster) -> Result<(u64, u64)> {
    let exec_arguments =
        ["exec", &get_status_field(cluster, "podName")?, "--", "ssh", "guest-vm", "nproc; grep MemTotal /proc/meminfo"];
    let output = cluster.build_kubectl_command().args(exec_arguments).capture_text()?;
    let mut parsed_numbers = output.split_whitespace().filter_map(|token| token.parse().ok());
    parsed_numbers
        .next()
        .zip(parsed_numbers.next())
        .with_context(|| format!("cannot parse nproc and MemTotal from {output:?}"))
}

fn wait_for_condition(cluster: &Cluster, condition: &str) -> Result<()> {
    let wait_result = cluster
        .build_kubectl_command()
        .args(["wait", MANIFEST_ARGUMENT, "--timeout=3m", "--for", condition])
        .capture_stdout();
    if wait_result.is_err() {
        cluster.build_kubectl_command().args(["describe", MANIFEST_ARGUMENT]).run_checked()?;
    }
    wait_result.map(drop)
}

fn get_status_field(cluster: &Cluster, field_name: &str) -> Result<String> {
    query_vm(cluster, &format!("{{.status.{field_name}}}"))
}

fn query_vm(cluster: &Cluster, json_path: &str) -> Result<String> {
    cluster
        .build_kubectl_command()
        .args(["get", MANIFEST_ARGUMENT, &format!("--output=jsonpath={json_path}")])
        .capture_text()
}

fn format_row([step_name, status_cpus, memory_size, nproc, total_kib, elapsed_time]: [&str; 6]) -> String {
    format!("{step_name:<6}  {status_cpus:>11}  {memory_size:>17}  {nproc:>11}  {total_kib:>14}  {elapsed_time:>7}")
}
