//! The guest's memory usage, from `/proc/meminfo` and `/proc/vmstat`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bellows_protocol::agent::MemoryUsage;

use crate::tools_disk::get_tools_path;

pub const VMSTAT_PATH: &str = "proc/vmstat";
const MEMINFO_PATH: &str = "proc/meminfo";
const PAGE_BYTES: u64 = 4096;

/// The content of a kernel file that has a key and a number on each line.
pub struct Counters {
    path: PathBuf,
    text: String,
}

impl Counters {
    pub fn read_file(path: PathBuf) -> Result<Self> {
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, text })
    }

    pub fn get_value(&self, key: &str) -> Result<u64> {
        let value_text = self.text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':']));
        value_text
            .and_then(|value_text| value_text.split_whitespace().next()?.parse().ok())
            .with_context(|| format!("{} has no numeric value for {key}", self.path.display()))
    }
}

/// Returns `MemAvailable` plus `SwapFree`.
pub fn read_available_bytes() -> Result<u64> {
    compute_available_bytes(&Counters::read_file(get_tools_path(MEMINFO_PATH))?)
}

fn compute_available_bytes(meminfo: &Counters) -> Result<u64> {
    Ok((meminfo.get_value("MemAvailable")? + meminfo.get_value("SwapFree")?) << 10)
}

pub fn read_usage() -> Result<MemoryUsage> {
    let refault_count = Counters::read_file(get_tools_path(VMSTAT_PATH))?.get_value("workingset_refault_file");
    let meminfo = Counters::read_file(get_tools_path(MEMINFO_PATH))?;
    Ok(MemoryUsage {
        total_bytes: meminfo.get_value("MemTotal")? << 10,
        available_bytes: meminfo.get_value("MemAvailable")? << 10,
        free_bytes: meminfo.get_value("MemFree")? << 10,
        committed_bytes: meminfo.get_value("Committed_AS")? << 10,
        // A custom kernel older than 5.9 lacks this counter.
        refault_bytes: refault_count.unwrap_or_default() * PAGE_BYTES,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn available_memory_includes_free_swap() {
        let text = "MemFree:   1 kB\nMemAvailable:   20 kB\nSwapTotal:  900 kB\nSwapFree:  300 kB\n".into();
        assert_eq!(compute_available_bytes(&Counters { path: PathBuf::new(), text }).unwrap(), 320 << 10);
    }
}
