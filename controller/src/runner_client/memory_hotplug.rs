//! Resizing the virtio-mem device, which holds all memory above the guest's `min`.

use std::time::Duration;

use bellows_protocol::control::QueryAvailableMemory;
use bellows_protocol::machine::{MEMORY_DEVICE_PATH, QueryHotplugMemory};
use bellows_protocol::qmp::Error;
use bellows_shared::size::ByteSize;
use qapi::qmp::qom_set;
use tokio::time::{Instant, sleep};

use super::machine::{Machine, Qmp, compute_poll_interval};

/// The timeout of an unplug without progress. The guest does not report that it has failed.
const UNPLUG_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A guest with a virtio-mem driver always plugs, but on a loaded node each memory block can take seconds.
const PLUG_STALL_TIMEOUT: Duration = Duration::from_secs(20);
/// The memory that a shrink leaves available. Otherwise Linux would release its last free page, and OOM-kill the next
/// process that allocates.
const RESERVED_BYTES: u64 = 32 << 20;
/// A multiple of the device's block size.
const SHRINK_STEP_BYTES: u64 = 4 << 20;

/// Returns the guest's plugged memory and its requested memory, both including the boot memory.
pub(super) async fn query_memory_sizes(machine: &Machine<'_>) -> Result<(ByteSize, ByteSize), Error> {
    tokio::try_join!(
        query_total_size(machine, QueryHotplugMemory::PLUGGED),
        query_total_size(machine, QueryHotplugMemory::REQUESTED)
    )
}

pub(super) async fn resize_memory(machine: &Machine<'_>, desired_size: Option<ByteSize>) -> bool {
    let Some(desired_size) = desired_size.filter(|_| machine.is_running()) else { return true };
    // Report the requested size before sending it, because a command that times out may still take effect.
    machine.update_report(|report| {
        report.requested_memory = report.requested_memory.max(desired_size);
        report.attempted_memory.take_if(|attempted_size| *attempted_size != desired_size);
    });
    let result = try_resize_memory(machine, desired_size).await;
    machine.update_report(|report| {
        report.attempted_memory = Some(desired_size);
        report.memory_error = result.as_ref().err().map(Error::to_string);
        if let Ok(sizes) = result {
            (report.memory, report.requested_memory) = sizes;
        }
    });
    result == Ok((desired_size, desired_size))
}

/// Returns the plugged and the requested size once the guest makes no more progress.
async fn try_resize_memory(machine: &Machine<'_>, desired_size: ByteSize) -> Result<(ByteSize, ByteSize), Error> {
    let (mut plugged_size, mut requested_size) = query_memory_sizes(machine).await?;
    // Unplugging also frees the guest's page metadata for that memory, so a further step may be possible.
    while (plugged_size, requested_size) != (desired_size, desired_size) {
        let next_size = if plugged_size > desired_size {
            query_min_memory(machine, plugged_size).await?.max(desired_size)
        } else {
            desired_size
        };
        if (plugged_size, requested_size) == (next_size, next_size) {
            break;
        }
        plugged_size = set_requested_size(machine, plugged_size, next_size).await?;
        requested_size = next_size;
        if plugged_size != next_size {
            break;
        }
    }
    Ok((plugged_size, requested_size))
}

/// Returns the lower bound of a shrink. Fails if the guest cannot report its usage, unless the shrink is forced.
async fn query_min_memory(machine: &Machine<'_>, previous_size: ByteSize) -> Result<ByteSize, Error> {
    if machine.is_shrink_forced() {
        return Ok(ByteSize(0));
    }
    match machine.execute(&QueryAvailableMemory {}).await {
        // An earlier resize may still be in progress, in either direction.
        Ok(available_bytes) => Ok(compute_min_memory(
            previous_size.max(query_total_size(machine, QueryHotplugMemory::PLUGGED).await?),
            available_bytes,
        )),
        Err(Error::Rejected { command, class, description }) => {
            let hint = "the guest keeps its memory until it reports its usage, or until `kubectl vm scale --force`";
            Err(Error::Rejected { command, class, description: format!("{description}; {hint}") })
        }
        Err(error) => Err(error),
    }
}

fn compute_min_memory(plugged_size: ByteSize, available_bytes: u64) -> ByteSize {
    ByteSize(
        plugged_size
            .0
            .saturating_sub(available_bytes.saturating_sub(RESERVED_BYTES) / SHRINK_STEP_BYTES * SHRINK_STEP_BYTES),
    )
}

/// Sets `requested-size`, and returns the plugged size once it equals `desired_size` or stalls.
async fn set_requested_size(
    machine: &Machine<'_>,
    mut plugged_size: ByteSize,
    desired_size: ByteSize,
) -> Result<ByteSize, Error> {
    // Setting the same size again makes a guest that is backing off retry immediately.
    let value = (desired_size.0 - machine.run_config().size.memory.min.0).into();
    machine.execute(&qom_set { path: MEMORY_DEVICE_PATH.into(), property: "requested-size".into(), value }).await?;

    // Poll, because QEMU emits a size change event at most once a second.
    let start_time = Instant::now();
    let mut last_progress_time = start_time;
    let stall_timeout = if plugged_size < desired_size { PLUG_STALL_TIMEOUT } else { UNPLUG_STALL_TIMEOUT };
    loop {
        let current_size = query_total_size(machine, QueryHotplugMemory::PLUGGED).await?;
        if current_size > plugged_size {
            // The guest is plugging, even if an earlier attempt timed out.
            machine.update_report(|report| report.attempted_memory = None);
        }
        if current_size != plugged_size {
            plugged_size = current_size;
            last_progress_time = Instant::now();
        }
        if plugged_size == desired_size || last_progress_time.elapsed() > stall_timeout {
            return Ok(plugged_size);
        }
        sleep(compute_poll_interval(start_time)).await;
    }
}

/// Returns the result of `query`, plus the boot memory.
async fn query_total_size(machine: &Machine<'_>, query: QueryHotplugMemory) -> Result<ByteSize, Error> {
    let memory_range = machine.run_config().size.memory;
    if memory_range.min == memory_range.max {
        return Ok(memory_range.min);
    }
    Ok(ByteSize(memory_range.min.0.saturating_add(machine.execute(&query).await?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrink_leaves_the_reserved_bytes_available() {
        for (available_mib, expected_mib) in [(0, 512), (35, 512), (133, 412), (1 << 40, 0)] {
            assert_eq!(
                compute_min_memory(ByteSize::from_mib(512), available_mib << 20),
                ByteSize::from_mib(expected_mib)
            );
        }
    }
}
