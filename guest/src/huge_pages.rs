//! Transparent huge pages in a guest whose workload is throttled until it is scaled up.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};

use crate::memory;
use crate::tools_disk::get_tools_path;

/// Linux disables transparent huge pages if it boots with less memory, regardless of later hotplug.
const MIN_MEMORY_BYTES: u64 = 512 << 20;
const MODE_PATH: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
const DEFRAG_PATH: &str = "/sys/kernel/mm/transparent_hugepage/defrag";

/// Whether the agent has enabled transparent huge pages. `None` if the agent does not manage the mode.
static IS_ENABLED: Mutex<Option<bool>> = Mutex::new(None);

/// Lets [`update_mode`] set the mode if the guest booted with less than [`MIN_MEMORY_BYTES`], and the kernel's command
/// line has no `transparent_hugepage=`.
pub fn manage_mode_in_small_guest() -> Result<()> {
    let has_explicit_mode = fs::read_to_string(get_tools_path("proc/cmdline"))?.contains("transparent_hugepage=");
    if memory::read_usage()?.total_bytes < MIN_MEMORY_BYTES && !has_explicit_mode {
        *IS_ENABLED.lock().expect("the mutex is not poisoned") = Some(false);
    }
    Ok(())
}

/// Applies the kernel's threshold to the current `total_bytes`. Below it, a single huge page exceeds `memory.high` so
/// far that the kernel throttles the process for up to 2 s, which a scale-up does not interrupt.
pub fn update_mode(total_bytes: u64) -> Result<()> {
    let should_enable = total_bytes >= MIN_MEMORY_BYTES;
    let mut is_enabled = IS_ENABLED.lock().expect("the mutex is not poisoned");
    if *is_enabled != Some(!should_enable) {
        return Ok(());
    }
    *is_enabled = Some(should_enable);
    fs::write(MODE_PATH, if should_enable { "always" } else { "never" })
        .with_context(|| format!("cannot write {MODE_PATH}"))
}

/// Lets the allocation of a huge page block. Otherwise `memory.high` does not throttle the page faults within one system
/// call, such as a `read` into a large buffer, and that call can exhaust the guest's memory.
pub fn allow_blocking_faults() -> Result<()> {
    if !Path::new(DEFRAG_PATH).exists() {
        return Ok(());
    }
    fs::write(DEFRAG_PATH, "always").with_context(|| format!("cannot write {DEFRAG_PATH}"))
}
