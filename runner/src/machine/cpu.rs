//! The guest's CPU topology, and the pinning of its vCPUs.

use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bellows_protocol::qmp::Client;
use bellows_shared::run_config::RunConfig;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::getpid;

use crate::qemu;

/// Returns the socket, core and thread counts for the maximum vCPU count.
pub fn resolve_topology(run_config: &RunConfig) -> [u32; 3] {
    let vcpu_count = run_config.size.cpus.max.to_vcpus();
    let requested_topology = run_config.spec.guest.cpu_topology.or(run_config.preference.get_topology(vcpu_count));
    requested_topology.and_then(|topology| topology.resolve_counts(vcpu_count)).unwrap_or([1, vcpu_count, 1])
}

/// Pins each vCPU thread to one of the container's CPUs.
pub async fn pin_vcpus(monitor: &Client) -> Result<()> {
    let thread_ids = qemu::query_vcpu_thread_ids(monitor).await?;
    let allowed_cpus = sched_getaffinity(getpid())?;
    let mut cpu_ids: Vec<_> = (0..CpuSet::count()).filter(|&cpu_id| allowed_cpus.is_set(cpu_id) == Ok(true)).collect();
    ensure!(
        cpu_ids.len() == thread_ids.len(),
        "spec.guest.dedicatedCpuPlacement: the container may use {} CPUs instead of {} exclusive ones; its pod must be \
         Guaranteed, on a node with the static CPU manager",
        cpu_ids.len(),
        thread_ids.len()
    );
    // Group SMT siblings, so that the threads of a guest core map to one core of the node.
    cpu_ids.sort_by_cached_key(|&cpu_id| read_first_sibling(cpu_id).unwrap_or(cpu_id));
    run_as_qemu_user(move || {
        thread_ids.into_iter().zip(cpu_ids).try_for_each(|(thread_id, cpu_id)| {
            let mut affinity = CpuSet::new();
            affinity.set(cpu_id).and_then(|()| sched_setaffinity(thread_id, &affinity))
        })
    })
    .context("cannot pin the vCPUs")
}

fn read_first_sibling(cpu_id: usize) -> Option<usize> {
    let sibling_list =
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu_id}/topology/thread_siblings_list")).ok()?;
    sibling_list.split([',', '-', '\n']).next()?.parse().ok()
}

/// Runs `operation` on a thread with QEMU's UID. Without `SYS_NICE`, only a thread's owner may set its affinity.
fn run_as_qemu_user(operation: impl FnOnce() -> nix::Result<()> + Send + 'static) -> nix::Result<()> {
    let worker_thread = thread::spawn(|| {
        // SAFETY: the call takes no pointers. Unlike the C library's wrapper, it changes only this thread.
        Errno::result(unsafe { libc::syscall(libc::SYS_setresuid, -1, qemu::QEMU_USER_ID, -1) })?;
        operation()
    });
    worker_thread.join().expect("the operation only makes system calls")
}
