//! qemu-guest-agent, in a guest that boots through firmware.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::{Exec, ExecResult, GuestPhase, Interface};
use bellows_protocol::qmp::{self, Client};
use qapi::qga::{
    GuestLogicalProcessor, GuestNetworkInterface, guest_exec, guest_exec_status, guest_get_time, guest_get_vcpus,
    guest_network_get_interfaces, guest_ping, guest_set_time, guest_set_vcpus,
};
use tokio::time::sleep;

use super::clock::run_clock_sync_loop;
use crate::vm::Vm;

/// qemu-guest-agent emits no events, so results are polled.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const CPU_ONLINE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const CLOCK_TOLERANCE_NANOSECONDS: u64 = 1_000_000_000;
/// The maximum number of interfaces, and of addresses per interface, as they are stored in the VM's status.
const MAX_LIST_LENGTH: usize = 16;
const MAX_TEXT_CHARACTERS: usize = 64;

/// Keeps the guest's CPU count and interfaces in the VM's state, and its clock correct, across reboots.
pub async fn monitor_guest(vm: &Vm, agent: &Client) -> ! {
    let mut port_open_receiver = vm.subscribe_to_agent_port();
    loop {
        vm.wait_until_running().await;
        vm.update_state(|state| state.guest = GuestPhase::Ready);
        let is_port_open = *port_open_receiver.borrow_and_update();
        tokio::select! {
            never = poll_guest_state(vm, agent), if is_port_open => match never {},
            never = run_clock_sync_loop(vm, Duration::MAX, || correct_clock(vm, agent)), if is_port_open => {
                match never {}
            }
            _ = port_open_receiver.changed() => {}
            () = vm.wait_for_reboot() => {}
        }
        vm.update_state(|state| {
            state.online_cpus = None;
            state.interfaces = Vec::new();
        });
    }
}

async fn poll_guest_state(vm: &Vm, agent: &Client) -> ! {
    // UEFI opens the port too, so only a reply shows that an agent runs.
    loop {
        vm.wait_until_running().await;
        match agent.execute(&guest_ping {}).await {
            Ok(_) | Err(qmp::Error::Rejected { .. }) => break,
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
    vm.update_state(|state| state.is_os_starting = false);
    let mut refresh_interval = Duration::from_secs(1);
    loop {
        if vm.is_running() {
            if vm.borrow_state().online_cpus.is_none() {
                let online_count = set_online_cpus(agent, vm.get_desired_cpu_count()).await.ok();
                vm.update_state(|state| state.online_cpus = online_count);
            }
            if let Ok(interfaces) = agent.execute(&guest_network_get_interfaces {}).await {
                vm.update_state(|state| {
                    state.interfaces =
                        interfaces.into_iter().filter_map(convert_interface).take(MAX_LIST_LENGTH).collect()
                });
            }
        }
        sleep(refresh_interval).await;
        refresh_interval = MAX_REFRESH_INTERVAL.min(refresh_interval * 3 / 2);
    }
}

/// Returns whether the clock is correct. It is read back, as the agent may execute a command long after it was sent.
pub async fn correct_clock(vm: &Vm, agent: &Client) -> bool {
    // The agent rejects both commands while the file systems are frozen.
    vm.wait_for_state(|state| !state.is_frozen).await;
    if is_clock_correct(agent).await == Some(true) {
        return true;
    }
    let set_time_result = agent.execute(&guest_set_time { time: Some(get_host_nanoseconds()) }).await;
    is_clock_correct(agent).await.unwrap_or(set_time_result.is_ok())
}

/// Returns `None` if the agent does not report the time.
async fn is_clock_correct(agent: &Client) -> Option<bool> {
    let host_start_nanoseconds = get_host_nanoseconds();
    let guest_nanoseconds = agent.execute(&guest_get_time {}).await.ok()?;
    Some(
        [host_start_nanoseconds, get_host_nanoseconds()]
            .iter()
            .all(|host_nanoseconds| host_nanoseconds.abs_diff(guest_nanoseconds) <= CLOCK_TOLERANCE_NANOSECONDS),
    )
}

fn get_host_nanoseconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Returns `None` for the loopback interface.
fn convert_interface(reported_interface: GuestNetworkInterface) -> Option<Interface> {
    let addresses =
        reported_interface.ip_addresses.into_iter().flatten().filter_map(|address| address.ip_address.parse().ok());
    let truncate_text = |text: String| format!("{text:.MAX_TEXT_CHARACTERS$}");
    let interface = Interface {
        name: truncate_text(reported_interface.name),
        mac: reported_interface.hardware_address.map(truncate_text),
        addresses: addresses.take(MAX_LIST_LENGTH).collect(),
    };
    (!interface.addresses.iter().any(|address| address.is_loopback())).then_some(interface)
}

pub async fn set_online_cpus(agent: &Client, cpu_count: u32) -> Result<u32> {
    let deadline = Instant::now() + CPU_ONLINE_TIMEOUT;
    loop {
        let mut cpus = agent.execute(&guest_get_vcpus {}).await?;
        cpus.sort_by_key(|cpu| cpu.logical_id);
        let online_count = cpus.iter().filter(|cpu| cpu.online).count().try_into()?;
        let mismatched_cpus = cpus.into_iter().zip(0..).filter(|(cpu, index)| cpu.online != (*index < cpu_count));
        let vcpus: Vec<_> =
            mismatched_cpus.map(|(cpu, _)| GuestLogicalProcessor { online: !cpu.online, ..cpu }).collect();
        if online_count == cpu_count || Instant::now() > deadline {
            return Ok(online_count);
        }
        // Windows rejects this command, and brings CPUs online automatically.
        if vcpus.is_empty() || agent.execute(&guest_set_vcpus { vcpus }).await.is_err() {
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// qemu-guest-agent cannot kill the program, which keeps running after a timeout.
pub async fn execute_program(agent: &Client, exec_command: &Exec) -> Result<ExecResult> {
    let deadline = Instant::now() + Duration::from_secs(exec_command.timeout_seconds.into());
    let (program_path, arguments) =
        exec_command.command.split_first().context("cannot execute a program in the guest: the command is empty")?;
    let command = guest_exec {
        path: program_path.clone(),
        arg: Some(arguments.into()),
        // The output could exceed the protocol's line limit.
        capture_output: None,
        env: None,
        input_data: None,
    };
    let pid = agent.execute(&command).await?.pid;
    loop {
        let status = agent.execute(&guest_exec_status { pid }).await?;
        if status.exited {
            let exit_code = status.exitcode.unwrap_or(status.signal.unwrap_or_default().saturating_add(128));
            return Ok(ExecResult { code: exit_code.try_into()?, output: String::new() });
        }
        ensure!(Instant::now() < deadline, "{program_path} did not exit within {} s", exec_command.timeout_seconds);
        sleep(POLL_INTERVAL).await;
    }
}
