//! Boots a guest through Bellows's agent, and then handles its events, its clock and its watched files.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use bellows_protocol::agent::{
    self, Attribute, CpusChanged, Exited, Hello, Init, SetAttributes, SetClock, SetUp, Start,
};
use bellows_protocol::control::{GuestPhase, SetOnlineCpus};
use bellows_protocol::machine::QueryHotplugMemory;
use bellows_protocol::qmp::{self, Client, Events};
use bellows_protocol::{Exit, Reason};
use futures::StreamExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::clock::run_clock_sync_loop;
use super::error::extract_agent_error;
use super::file_sync::FileSync;
use crate::hotplug::Hotplug;
use crate::machine::GuestSetup;
use crate::qemu;
use crate::storage::files::{BATCH_BYTES, ENTRY_OVERHEAD_BYTES};
use crate::vm::Vm;

const BOOT_TIMEOUT_SECONDS: u32 = 180;
const MAX_BOOT_ATTEMPTS: u32 = 4;
/// Each event may trigger a reconcile in the controller, so the runner rate-limits them.
const MAX_EVENTS_PER_SECOND: u32 = 20;
/// A kernel without virtio-mem never plugs its memory. After this timeout the boot continues, and the controller
/// reports the missing memory.
const MEMORY_PLUG_TIMEOUT_SECONDS: u32 = 20;
const CLOCK_SYNC_INTERVAL: Duration = Duration::from_secs(600);
/// If the agent's connection closed because QEMU exited, the supervisor reports that within this time.
const QEMU_EXIT_DELAY: Duration = Duration::from_secs(10);

/// The configuration and files that the agent receives at each boot.
pub struct BootPlan {
    setup_command: SetUp,
    file_sync: FileSync,
}

impl BootPlan {
    pub fn new(GuestSetup { setup_command, watched_volumes }: GuestSetup) -> Result<Self> {
        Ok(Self { setup_command, file_sync: FileSync::new(watched_volumes)? })
    }
}

pub async fn manage_guest(
    vm: &Vm,
    hotplug: &Hotplug,
    monitor: &Client,
    agent: &Client,
    mut events: Events,
    mut boot_plan: BootPlan,
) -> Exit {
    // A command must not time out while the guest is paused.
    let agent = agent.with_timeout(Duration::MAX);
    let mut unfinished_boot_count = 0;
    while unfinished_boot_count < MAX_BOOT_ATTEMPTS {
        unfinished_boot_count += 1;
        let boot_and_run = async {
            // A guest that was migrated to this pod has already booted.
            if !vm.is_ready() {
                tokio::select! {
                    result = boot_guest(vm, hotplug, monitor, &agent, &mut events, &mut boot_plan) => result?,
                    () = vm.sleep_while_running(BOOT_TIMEOUT_SECONDS) => {
                        bail!("the guest did not boot within {BOOT_TIMEOUT_SECONDS} s; its console is in the pod's log")
                    }
                }
            }
            unfinished_boot_count = 0;
            tokio::select! {
                exit = handle_agent_events(vm, &mut events) => Ok(exit),
                never = run_clock_sync_loop(vm, CLOCK_SYNC_INTERVAL, || correct_clock(&agent)) => match never {},
                never = boot_plan.file_sync.send_changes(vm, &agent) => match never {},
            }
        };
        tokio::select! {
            result = boot_and_run => match result {
                Ok(exit) => return exit,
                Err(error) => {
                    if error.downcast_ref() == Some(&qmp::Error::Closed) {
                        sleep(QEMU_EXIT_DELAY).await;
                    }
                    return Exit::new(Reason::StartFailed, error);
                }
            },
            () = vm.wait_for_reboot() => {}
        }
    }
    Exit::new(
        Reason::StartFailed,
        format!("the guest resets repeatedly during boot ({MAX_BOOT_ATTEMPTS} times); its console is in the pod's log"),
    )
}

async fn boot_guest(
    vm: &Vm,
    hotplug: &Hotplug,
    monitor: &Client,
    agent: &Client,
    events: &mut Events,
    boot_plan: &mut BootPlan,
) -> Result<()> {
    let BootPlan { setup_command, file_sync } = boot_plan;
    while events.next().await.context(qmp::Error::Closed)?.parse::<Hello>().is_none() {}
    for batch in split_attributes(&setup_command.attributes) {
        agent.execute(&SetAttributes { attributes: batch.to_vec() }).await.map_err(extract_agent_error)?;
    }
    // The attributes persist on the disk and the guest may change them, so later boots do not send them.
    setup_command.attributes = Vec::new();
    file_sync.send_all_volumes(agent, &setup_command.mounts).await?;
    let mut setup_with_volumes = setup_command.clone();
    let configure_commands = hotplug.add_boot_devices(&mut setup_with_volumes);
    let init_kind = agent.execute(&setup_with_volumes).await.map_err(extract_agent_error)?;
    for configure_command in configure_commands {
        agent.execute(&configure_command).await.map_err(extract_agent_error)?;
    }
    if setup_command.authorized_key.is_some() {
        vm.set_ssh_port(if init_kind == Init::NeonVm { 22 } else { agent::SSH_PORT })?;
    }
    let online_count = agent.execute(&SetOnlineCpus { count: vm.get_desired_cpu_count() }).await?;
    tokio::select! {
        () = wait_for_memory_plug(monitor) => {}
        () = vm.sleep_while_running(MEMORY_PLUG_TIMEOUT_SECONDS) => {
            tracing::warn!("the guest did not plug all virtio-mem memory within {MEMORY_PLUG_TIMEOUT_SECONDS} s");
        }
    }
    agent.execute(&SetClock { now: SystemTime::now() }).await?;
    agent.execute(&Start {}).await.map_err(extract_agent_error)?;
    vm.update_state(|state| {
        state.guest = GuestPhase::Ready;
        state.online_cpus = Some(online_count);
    });
    Ok(())
}

/// Returns whether the agent has confirmed the correction.
pub async fn correct_clock(agent: &Client) -> bool {
    agent.with_timeout(Duration::from_secs(1)).execute(&SetClock { now: SystemTime::now() }).await.is_ok()
}

/// Splits `attributes` into batches that exceed [`BATCH_BYTES`] by at most one attribute.
fn split_attributes(attributes: &[Attribute]) -> impl Iterator<Item = &[Attribute]> {
    let mut batch_bytes = 0;
    attributes.split_inclusive(move |Attribute { path, name, value }| {
        batch_bytes += ENTRY_OVERHEAD_BYTES + path.0.len() + name.0.len() + value.0.len();
        let is_batch_full = batch_bytes >= BATCH_BYTES;
        if is_batch_full {
            batch_bytes = 0;
        }
        is_batch_full
    })
}

/// Polls, as QEMU limits the virtio-mem device's events to one per second.
async fn wait_for_memory_plug(monitor: &Client) {
    let query_bytes = async |query| monitor.execute(&query).await.ok();
    while query_bytes(QueryHotplugMemory::PLUGGED).await < query_bytes(QueryHotplugMemory::REQUESTED).await {
        sleep(Duration::from_millis(10)).await;
    }
}

async fn handle_agent_events(vm: &Vm, events: &mut Events) -> Exit {
    let mut window_start = Instant::now();
    let mut event_count = 0;
    while let Some(event) = events.next().await {
        event_count += 1;
        if event_count == MAX_EVENTS_PER_SECOND {
            sleep_until(window_start + Duration::from_secs(1)).await;
            window_start = Instant::now();
            event_count = 0;
        }
        if let Some(CpusChanged { online_count }) = event.parse() {
            vm.update_state(|state| state.online_cpus = Some(online_count));
        } else if let Some(Exited { code, is_out_of_memory }) = event.parse() {
            qemu::wait_for_console_drain().await;
            return Exit::from_command_exit(code, is_out_of_memory);
        }
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use bellows_protocol::agent::Bytes;
    use bellows_protocol::qmp::wire;

    use super::*;

    #[test]
    fn every_attribute_is_sent_in_a_line_within_the_limit() {
        for (attribute_count, value_bytes) in [(0, 0), (100_000, 0), (256, 65_536)] {
            let [path, name, value] = [2, 6, value_bytes].map(|byte_count| Bytes(vec![b'a'; byte_count]));
            let attributes = vec![Attribute { path, name, value }; attribute_count];
            let mut sent_count = 0;
            for batch in split_attributes(&attributes) {
                assert!(wire::encode_line(&batch).len() < 1 << 20);
                sent_count += batch.len();
            }
            assert_eq!(sent_count, attribute_count);
        }
    }
}
