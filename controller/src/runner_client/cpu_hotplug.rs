//! Plugging and unplugging vCPUs, and taking them online and offline in the guest.

use std::time::Duration;

use bellows_protocol::control::{QueryState, SetOnlineCpus, State};
use bellows_protocol::machine::build_cpu_add_command;
use bellows_protocol::qmp::Error;
use bellows_shared::vm::CpuScalingMode;
use qapi::qmp::{HotpluggableCPU, device_del, query_hotpluggable_cpus};
use tokio::time::{Instant, sleep};

use super::machine::{Machine, Qmp, compute_poll_interval};
use crate::model::{Cause, Reason};

/// The time that a guest has to release a vCPU after `device_del`.
const UNPLUG_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns the number of online vCPUs or, if no guest agent reports it, the number of plugged vCPUs.
pub(super) async fn count_vcpus(qmp: &impl Qmp, state: &State) -> Result<u32, Error> {
    match state.online_cpus {
        Some(online_count) => Ok(online_count),
        None => Ok(list_plugged_paths(&query_cpu_slots(qmp).await?).count() as u32),
    }
}

pub(super) async fn resize_vcpus(machine: &Machine<'_>, desired_count: Option<u32>) -> bool {
    let Some(desired_count) = desired_count.filter(|_| machine.is_running()) else { return true };
    machine.update_report(|report| {
        if report.attempted_vcpus.take_if(|attempted_count| *attempted_count != desired_count).is_some() {
            report.vcpus_error = None;
        }
    });
    let result = try_resize_vcpus(machine, desired_count).await;
    let error = match &result {
        Ok((_, true)) => None,
        Ok((vcpu_count, false)) => {
            let message =
                format!("the guest has {vcpu_count} vCPUs and did not complete the hotplug to {desired_count}");
            Some(Cause::new(Reason::HotplugUnsupported, message))
        }
        Err(error) => Some(Cause::new(Reason::HotplugFailed, error.to_string())),
    };
    let is_resize_complete = error.is_none();
    machine.update_report(|report| {
        report.vcpu_count = result.map_or(report.vcpu_count, |(vcpu_count, _)| vcpu_count);
        report.attempted_vcpus = Some(desired_count);
        report.vcpus_error = error;
    });
    is_resize_complete
}

/// Returns the resulting vCPU count, and whether the guest completed the resize.
async fn try_resize_vcpus(machine: &Machine<'_>, desired_count: u32) -> Result<(u32, bool), Error> {
    let run_config = machine.run_config();
    let (state, added_count) = tokio::try_join!(machine.execute(&QueryState {}), plug_vcpus(machine, desired_count))?;
    let online_count = match state.online_cpus {
        Some(online_count) if online_count != desired_count || added_count > 0 => {
            Some(machine.execute(&SetOnlineCpus { count: desired_count }).await?)
        }
        online_count => online_count,
    };
    // Under TCG, QEMU limits the number of vCPUs created over its lifetime, so excess vCPUs stay plugged and are taken
    // offline or throttled by the quota.
    let should_unplug =
        !run_config.is_emulated && run_config.spec.cpu_scaling_mode != Some(CpuScalingMode::SysfsScaling);
    let is_unplug_complete = !should_unplug || unplug_vcpus(machine, desired_count).await?;
    let vcpu_count = count_vcpus(machine, &State { online_cpus: online_count, ..state }).await?;
    Ok((vcpu_count, is_unplug_complete && online_count.is_none_or(|online_count| online_count == desired_count)))
}

/// Adds vCPUs until there are at least `desired_count`, and returns how many it added.
pub async fn plug_vcpus(qmp: &impl Qmp, desired_count: u32) -> Result<usize, Error> {
    let slots = query_cpu_slots(qmp).await?;
    let missing_count = (desired_count as usize).saturating_sub(list_plugged_paths(&slots).count());
    let commands: Vec<_> =
        slots.iter().filter(|slot| slot.qom_path.is_none()).take(missing_count).map(build_cpu_add_command).collect();
    futures::future::try_join_all(commands.iter().map(|command| qmp.execute(command))).await?;
    Ok(missing_count)
}

/// Unplugs all vCPUs but the first `desired_count`. Returns false if the guest does not release them within
/// [`UNPLUG_TIMEOUT`].
pub async fn unplug_vcpus(qmp: &impl Qmp, desired_count: u32) -> Result<bool, Error> {
    let excess_paths: Vec<String> =
        list_plugged_paths(&query_cpu_slots(qmp).await?).skip(desired_count as usize).cloned().collect();
    let start_time = Instant::now();
    for qom_path in excess_paths.iter().rev() {
        qmp.execute(&device_del { id: qom_path.clone() }).await?;
    }
    // Poll, because no event identifies an unplugged vCPU.
    while !excess_paths.is_empty() && list_plugged_paths(&query_cpu_slots(qmp).await?).count() > desired_count as usize
    {
        if start_time.elapsed() > UNPLUG_TIMEOUT {
            return Ok(false);
        }
        sleep(compute_poll_interval(start_time)).await;
    }
    Ok(true)
}

/// Returns the vCPU slots in the order in which the guest numbers them.
async fn query_cpu_slots(qmp: &impl Qmp) -> Result<Vec<HotpluggableCPU>, Error> {
    let mut slots = qmp.execute(&query_hotpluggable_cpus {}).await?;
    slots.sort_by_key(|slot| (slot.props.socket_id, slot.props.core_id, slot.props.thread_id));
    Ok(slots)
}

/// Returns the QOM paths of the plugged vCPUs.
fn list_plugged_paths(slots: &[HotpluggableCPU]) -> impl Iterator<Item = &String> {
    slots.iter().filter_map(|slot| slot.qom_path.as_ref())
}
