//! Drives QEMU's incoming transfer, and restores the runner's own state for the loaded guest.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::{GuestPhase, State};
use bellows_protocol::devices::Phase;
use bellows_protocol::machine::build_cpu_add_command;
use bellows_protocol::qmp::Client;
use bellows_protocol::run_state::RunState;
use qapi::qmp::{HotpluggableCPU, query_hotpluggable_cpus};
use serde_json::json;

use super::mirror::list_mirrored_disks;
use super::qmp_commands::{build_uri_arguments, set_capabilities};
use super::sockets::{get_disk_socket_path, get_memory_socket_path};
use crate::machine::MigrationProperties;
use crate::qemu::block::format_disk_node_name;
use crate::qemu::{self, nbd};
use crate::storage::get_local_file_path;
use crate::vm::{Request, Vm};

/// The device that QEMU uses to fetch memory on demand during a post-copy.
const USERFAULTFD_PATH: &str = "/dev/userfaultfd";

/// The state of the runner that saved the guest.
pub(super) struct SavedRunnerState {
    pub was_running: bool,
    pub reported_state: State,
    pub desired_cpu_count: u32,
    pub is_agent_port_open: bool,
}

/// Plugs the vCPUs that are plugged in `saved_vcpus`, and makes QEMU listen for the disks and the memory.
pub async fn start_loading(
    monitor: &Client,
    migration_properties: &MigrationProperties,
    saved_vcpus: &[HotpluggableCPU],
    is_post_copy: bool,
) -> Result<()> {
    plug_vcpus(monitor, saved_vcpus).await?;
    nbd::start_server(monitor, &get_disk_socket_path()).await?;
    for (index, _) in list_mirrored_disks(&migration_properties.disks) {
        nbd::add_export(monitor, &format_disk_node_name(index), &format_disk_node_name(index), true).await?;
    }
    listen_for_memory(monitor, is_post_copy).await
}

pub(super) async fn plug_vcpus(monitor: &Client, saved_vcpus: &[HotpluggableCPU]) -> Result<()> {
    let is_plugged = |props| saved_vcpus.iter().any(|vcpu| vcpu.qom_path.is_some() && json!(vcpu.props) == props);
    for cpu_slot in monitor.execute(&query_hotpluggable_cpus {}).await?.iter().rev() {
        if cpu_slot.qom_path.is_none() && is_plugged(json!(cpu_slot.props)) {
            monitor.execute(&build_cpu_add_command(cpu_slot)).await?;
        }
    }
    Ok(())
}

pub(super) async fn listen_for_memory(monitor: &Client, is_post_copy: bool) -> Result<()> {
    if is_post_copy && Path::new(USERFAULTFD_PATH).exists() {
        qemu::chown_to_qemu(USERFAULTFD_PATH)?;
    }
    let capability_result = set_capabilities(monitor, &[("events", true), ("postcopy-ram", is_post_copy)]).await;
    capability_result.with_context(|| format!("post-copy needs {USERFAULTFD_PATH} on the target's node"))?;
    // A higher `announce-rounds` would keep directing the guest's traffic to this node after a rollback. With 0, QEMU
    // crashes at the NIC's next reset.
    monitor.execute_ignoring_reply("migrate-set-parameters", json!({ "announce-rounds": 1 })).await?;
    Ok(monitor.execute_ignoring_reply("migrate-incoming", build_uri_arguments(&get_memory_socket_path())).await?)
}

pub(super) fn write_read_only_disk(
    migration_properties: &MigrationProperties,
    disk_index: usize,
    offset: u64,
    chunk: &[u8],
) -> Result<()> {
    let disk_path = migration_properties.disks.get(disk_index).and_then(get_local_file_path);
    let disk_path = disk_path.with_context(|| format!("the target has no pod-local disk at index {disk_index}"))?;
    // QEMU owns the file, and could have replaced it with a symlink.
    Ok(File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(disk_path)?.write_all_at(chunk, offset)?)
}

pub(super) async fn wait_until_loaded(vm: &Vm, monitor: &Client) -> Result<()> {
    vm.poll_until(|| async { Ok((qemu::query_run_state(monitor).await? != RunState::Inmigrate).then_some(())) }).await
}

/// Waits until QEMU has loaded the state, and then stops exporting the disks.
pub(super) async fn finish_loading(vm: &Vm, monitor: &Client) -> Result<()> {
    wait_until_loaded(vm, monitor).await?;
    Ok(monitor.execute_ignoring_reply("nbd-server-stop", json!({})).await?)
}

/// Acquires the disks' locks. The guest stays paused.
pub(super) async fn activate_disks(monitor: &Client) -> Result<()> {
    Ok(monitor.execute_ignoring_reply("blockdev-set-active", json!({ "active": true })).await?)
}

/// Takes ownership of the loaded guest, and resumes it if it was running.
pub(super) async fn take_over_guest(vm: &Vm, saved_runner_state: SavedRunnerState) -> Result<()> {
    // Recorded before `cont`, so that it cannot overwrite a `STOP` event that follows immediately.
    vm.record_run_state(saved_runner_state.was_running);
    vm.execute_request(Request::TakeOver { should_run: saved_runner_state.was_running }).await?;
    vm.record_agent_port_state(saved_runner_state.is_agent_port_open);
    vm.set_desired_cpu_count(saved_runner_state.desired_cpu_count);
    let saved_state = saved_runner_state.reported_state;
    vm.update_state(|state| {
        state.boot_count = saved_state.boot_count;
        state.online_cpus = saved_state.online_cpus;
        state.interfaces = saved_state.interfaces;
        state.is_os_starting = saved_state.is_os_starting;
        state.is_reboot_looping = saved_state.is_reboot_looping;
        state.is_freeze_expired = saved_state.is_freeze_expired;
        state.autoscaling = saved_state.autoscaling;
        state.guest = GuestPhase::Ready;
        state.is_awaiting_migration = false;
        // An interface that the pod provides has a different address in this pod, so it is configured again.
        for network in
            state.networks.iter_mut().filter(|network| network.is_provided_by_pod && network.phase == Phase::Ready)
        {
            network.phase = Phase::Attaching;
        }
    });
    Ok(())
}

/// Fails if the remaining memory can no longer be received, as the guest would then hang indefinitely.
pub(super) async fn wait_for_post_copy(vm: &Vm, monitor: &Client) -> Result<()> {
    vm.poll_until(|| async {
        let migration: serde_json::Value = monitor.execute_json("query-migrate", json!({})).await?;
        let status = migration["status"].as_str().unwrap_or_default();
        ensure!(
            !matches!(status, "postcopy-paused" | "failed"),
            "the source was lost during the post-copy: query-migrate reports status {status}"
        );
        Ok((status == "completed").then_some(()))
    })
    .await
}
