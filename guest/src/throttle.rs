//! Throttles the workload's allocations with `memory.high`, so that it waits for hotplugged memory instead of being
//! OOM-killed. The workload gets its own cgroup only once autoscaling is enabled.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use bellows_protocol::agent::{MemoryUsage, compute_memory_reserve};
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::write;

use crate::huge_pages;
use crate::memory::Counters;
use crate::tools_disk::get_tools_path;

const ROOT_CGROUP: &str = "/sys/fs/cgroup";
const WORKLOAD_CGROUP: &str = "/sys/fs/cgroup/bellows-workload";

/// Throttles the workload once only the reserve is available, or removes the limit.
pub fn update_limit(should_throttle: bool, usage: MemoryUsage) -> Result<()> {
    let cgroup = Path::new(WORKLOAD_CGROUP);
    match (cgroup.exists(), should_throttle) {
        (false, false) => return Ok(()),
        (false, true) => create_workload_cgroup().with_context(|| format!("cannot create {WORKLOAD_CGROUP}"))?,
        (true, _) => {}
    }
    let limit = if should_throttle { compute_limit_bytes(cgroup, usage)?.to_string() } else { "max".into() };
    fs::write(cgroup.join("memory.high"), &limit).with_context(|| format!("cannot set memory.high to {limit}"))
}

fn compute_limit_bytes(cgroup: &Path, usage: MemoryUsage) -> Result<u64> {
    let statistics = Counters::read_file(cgroup.join("memory.stat"))?;
    // The cgroup's reclaimable memory is part of both its usage and the guest's available memory.
    let reclaimable_bytes: u64 = ["active_file", "inactive_file", "slab_reclaimable"]
        .into_iter()
        .map(|key| statistics.get_value(key))
        .sum::<Result<_>>()?;
    let current_bytes: u64 = fs::read_to_string(cgroup.join("memory.current"))?.trim_end().parse()?;
    let reserve_bytes = compute_memory_reserve(usage.total_bytes);
    let capacity_bytes = current_bytes.saturating_sub(reclaimable_bytes) + usage.available_bytes;
    // The lower bound reserves page cache for the workload's executable pages.
    Ok(capacity_bytes.saturating_sub(reserve_bytes).max(capacity_bytes / 2))
}

fn create_workload_cgroup() -> Result<()> {
    // The default heuristic rejects an allocation that exceeds the guest's current memory.
    let overcommit_path = get_tools_path("proc/sys/vm/overcommit_memory");
    if fs::read_to_string(&overcommit_path)? == "0\n" {
        fs::write(&overcommit_path, "1")?;
    }
    huge_pages::allow_blocking_faults()?;
    fs::write(Path::new(ROOT_CGROUP).join("cgroup.subtree_control"), "+memory")?;
    fs::create_dir(WORKLOAD_CGROUP)?;
    let agent_pids = ["1".to_owned(), std::process::id().to_string()];
    for pid in fs::read_to_string(Path::new(ROOT_CGROUP).join("cgroup.procs"))?.lines() {
        let is_kernel_thread = fs::read_link(get_tools_path(format!("proc/{pid}/exe"))).is_err();
        if !is_kernel_thread && !agent_pids.iter().any(|agent_pid| agent_pid == pid) {
            // The process may have exited.
            let _ = fs::write(Path::new(WORKLOAD_CGROUP).join("cgroup.procs"), pid);
        }
    }
    Ok(())
}

/// Runs `command` in the workload's cgroup, if that exists. Call it before adding a `pre_exec` that changes the user or
/// the root directory.
pub fn join_workload_cgroup(command: &mut Command) {
    let procs_path = Path::new(WORKLOAD_CGROUP).join("cgroup.procs");
    let join_cgroup = move || {
        let _ = open(&procs_path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty()).map(|file| write(file, b"0"));
        Ok(())
    };
    // SAFETY: the closure makes only system calls, which are safe after a fork.
    unsafe { command.pre_exec(join_cgroup) };
}
