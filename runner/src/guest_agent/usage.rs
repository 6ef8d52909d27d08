//! Queries the guest's available memory and its load, from Bellows's agent or the virtio-balloon driver.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bellows_protocol::agent::{Load, MemoryUsage, SampleLoad};
use bellows_protocol::control::QueryAvailableMemory;
use bellows_protocol::qmp::{self, Client};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::qemu::devices::BALLOON_QOM_PATH;
use crate::vm::{Agent, Vm};

/// Shorter than the controller's timeout for the `QueryAvailableMemory` command.
const STATISTICS_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The balloon's property `guest-stats`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct GuestStats {
    /// The Unix time of the last report in seconds, or 0 until a driver has reported.
    last_update: u64,
    stats: MemoryStats,
}

/// A value that the driver omits is `u64::MAX`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MemoryStats {
    stat_total_memory: u64,
    stat_available_memory: u64,
    stat_free_memory: u64,
}

/// A guest that boots through firmware reports its memory usage once a second, until [`stop_load_sampling`].
pub async fn sample_load(vm: &Vm, should_throttle: bool) -> Result<Load> {
    if !vm.is_firmware_boot()
        && let Agent::Bellows(agent) = vm.get_responsive_agent()?
    {
        return Ok(agent.with_timeout(SAMPLE_TIMEOUT).execute(&SampleLoad { should_throttle }).await?);
    }
    let monitor = vm.wait_for_monitor().await;
    set_polling_interval(monitor, 1).await?;
    let GuestStats { last_update, stats } = read_statistics(monitor).await?;
    ensure!(
        last_update != 0 && stats.stat_total_memory.max(stats.stat_available_memory) != u64::MAX,
        "the guest reports no memory statistics through virtio-balloon"
    );
    let memory = MemoryUsage {
        total_bytes: stats.stat_total_memory,
        available_bytes: stats.stat_available_memory,
        free_bytes: stats.stat_free_memory,
        ..MemoryUsage::default()
    };
    Ok(Load { runnable_count: None, memory })
}

/// Removes the workload's throttle, or stops the balloon's polling.
pub async fn stop_load_sampling(vm: &Vm) -> Result<()> {
    if vm.is_firmware_boot() {
        return Ok(set_polling_interval(vm.wait_for_monitor().await, 0).await?);
    }
    sample_load(vm, false).await.map(drop)
}

pub async fn query_available_memory(vm: &Vm) -> Result<u64> {
    if !vm.is_firmware_boot()
        && let Agent::Bellows(agent) = vm.get_responsive_agent()?
    {
        return Ok(agent.execute(&QueryAvailableMemory {}).await?);
    }
    let monitor = vm.wait_for_monitor().await;
    let previous_update_seconds = read_statistics(monitor).await?.last_update;
    ensure!(previous_update_seconds != 0, "the guest has no virtio-balloon driver");
    // Polling is disabled afterwards, so that it adds no load. `sample_load` enables it again.
    let update_result = timeout(STATISTICS_TIMEOUT, wait_for_statistics_update(monitor, previous_update_seconds)).await;
    set_polling_interval(monitor, 0).await?;
    let stats = update_result.ok().with_context(|| {
        format!("the guest's virtio-balloon driver sent no statistics within {STATISTICS_TIMEOUT:?}")
    })??;
    ensure!(stats.stat_available_memory != u64::MAX, "the guest's virtio-balloon driver omits the available memory");
    Ok(stats.stat_available_memory)
}

async fn wait_for_statistics_update(monitor: &Client, previous_update_seconds: u64) -> Result<MemoryStats, qmp::Error> {
    loop {
        // Enable polling in every iteration, as a concurrent query may have disabled polling.
        set_polling_interval(monitor, 1).await?;
        sleep(POLL_INTERVAL).await;
        let GuestStats { last_update, stats } = read_statistics(monitor).await?;
        if last_update != previous_update_seconds {
            return Ok(stats);
        }
    }
}

async fn read_statistics(monitor: &Client) -> Result<GuestStats, qmp::Error> {
    monitor.execute_json("qom-get", json!({ "path": BALLOON_QOM_PATH, "property": "guest-stats" })).await
}

async fn set_polling_interval(monitor: &Client, interval_seconds: u32) -> Result<(), qmp::Error> {
    let arguments =
        json!({ "path": BALLOON_QOM_PATH, "property": "guest-stats-polling-interval", "value": interval_seconds });
    monitor.execute_ignoring_reply("qom-set", arguments).await
}
