//! Delays a wake until the node has the memory for it, so that concurrent wakes do not cause evictions.

use std::time::Duration;

use bellows_protocol::hibernation::Phase;
use tokio::time::sleep;

use super::reported_state::{get_hibernation_state, set_phase};
use super::sessions::Sessions;
use crate::vm::Vm;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The bounds of the memory that a wake leaves available, which is otherwise a tenth of the node's.
const MIN_RESERVE_BYTES: u64 = 256 << 20;
const MAX_RESERVE_BYTES: u64 = 2 << 30;

/// Returns once the node has `required_bytes` beyond its reserve, or kubelet has allocated the guest's memory.
pub async fn wait_for_memory(vm: &Vm, sessions: &Sessions, required_bytes: u64) {
    loop {
        let settings = get_hibernation_state(vm).settings;
        // A shutdown or a migration releases the memory again, and a delayed shutdown would lose the guest's data.
        let may_use_reserve = sessions.is_shutting_down() || settings.inhibit_reason.is_some();
        let meminfo_text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
        if settings.is_memory_allocated || has_capacity(&meminfo_text, required_bytes, may_use_reserve) {
            break;
        }
        set_phase(vm, Phase::WaitingForMemory);
        sleep(POLL_INTERVAL).await;
    }
    set_phase(vm, Phase::Waking);
}

fn has_capacity(meminfo_text: &str, required_bytes: u64, may_use_reserve: bool) -> bool {
    let get_bytes = |key: &str| {
        let value_text = meminfo_text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value_text.split_whitespace().next()?.parse::<u64>().ok()? << 10)
    };
    get_bytes("MemTotal:").zip(get_bytes("MemAvailable:")).is_some_and(|(total_bytes, available_bytes)| {
        let reserve_bytes = (total_bytes / 10).clamp(MIN_RESERVE_BYTES, MAX_RESERVE_BYTES);
        available_bytes >= required_bytes + if may_use_reserve { 0 } else { reserve_bytes }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wake_leaves_a_bounded_tenth_of_the_nodes_memory() {
        for (total_mib, reserve_mib) in [(1024, 256), (10_240, 1024), (512_000, 2048)] {
            let text = format!(
                "MemTotal:  {} kB\nMemFree: 0 kB\nMemAvailable:  {} kB\n",
                total_mib << 10,
                (reserve_mib + 100) << 10
            );
            assert!(has_capacity(&text, 100 << 20, false) && !has_capacity(&text, 101 << 20, false), "{total_mib} MiB");
            assert!(has_capacity(&text, (100 + reserve_mib) << 20, true), "{total_mib} MiB");
        }
    }
}
