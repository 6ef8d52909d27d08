//! Handles QEMU's events and SIGTERM until the VM terminates.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bellows_protocol::control::{GuestPhase, State};
use bellows_protocol::qmp::{Client, Event, Events};
use bellows_protocol::run_state::{Execution, RunState};
use bellows_protocol::{Exit, Reason};
use futures::StreamExt;
use qapi::qmp::{SHUTDOWN, VSERPORT_CHANGE};
use serde::Deserialize;
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use super::components::Components;
use super::disk_errors::{self, DiskError};
use super::exit_reason::ShutdownEvents;
use super::shutdown::shut_down_guest;
use crate::guest_agent::AgentTask;
use crate::qemu;
use crate::vm::Vm;

/// The timeout for QEMU to exit after it has closed its monitor.
const QEMU_EXIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct EventLoop {
    pub components: Arc<Components>,
    pub monitor: Client,
    pub events: Events,
    pub agent_task: AgentTask,
}

impl EventLoop {
    pub async fn run_until_exit(self, mut sigterm: Signal) -> Exit {
        let Self { components, monitor, mut events, agent_task } = self;
        let vm = &*components.vm;
        let agent = agent_task.get_agent();
        // The error that last paused the guest. QEMU never clears its own list of failed block nodes.
        let last_disk_error = watch::Sender::<DiskError>::default();
        let mut agent_exit = pin!(agent_task.manage_guest(vm, &components.hotplug, &monitor));
        let mut shutdown_future = pin!(shut_down_guest(&components, &monitor, &agent));
        let mut run_state_exit = pin!(monitor_run_state(&components, last_disk_error.subscribe()));
        let mut shutdown_events = ShutdownEvents::default();
        loop {
            tokio::select! {
                event = events.next() => match event {
                    Some(event) => handle_event(vm, event, &mut shutdown_events, &last_disk_error),
                    None => break,
                },
                exit = &mut agent_exit, if !shutdown_events.is_shutdown_requested => return exit,
                exit = &mut run_state_exit => return exit,
                exit = vm.wait_for_exit_request() => return exit,
                _ = sigterm.recv() => {
                    if !vm.may_have_run() {
                        return Exit::new(Reason::MigrationNotReceived, "the target received SIGTERM");
                    }
                    shutdown_events.is_shutdown_requested = true;
                }
                () = &mut shutdown_future, if shutdown_events.is_shutdown_requested => break,
            }
        }
        // If QEMU's exit makes a save or a wake fail, the hibernation task reports it.
        tokio::select! {
            () = vm.wait_for_state(State::is_awake) => {}
            exit = vm.wait_for_exit_request() => return exit,
        }
        let Some(qemu) = vm.wait_for_launcher().await.take_process() else { return vm.wait_for_exit_request().await };
        match tokio::time::timeout(QEMU_EXIT_TIMEOUT, qemu.wait_for_exit()).await {
            Ok(Ok((exit_status, stderr_tail))) => shutdown_events.classify_exit(exit_status, &stderr_tail),
            Ok(Err(error)) => Exit::new(Reason::QemuCrashed, format!("cannot wait for QEMU to exit: {error:#}")),
            Err(_) => Exit::new(
                Reason::QemuCrashed,
                format!("QEMU closed its monitor and did not exit within {QEMU_EXIT_TIMEOUT:?}"),
            ),
        }
    }
}

fn handle_event(vm: &Vm, event: Event, shutdown_events: &mut ShutdownEvents, disk_error: &watch::Sender<DiskError>) {
    match &*event.name {
        "STOP" | "SUSPEND" => vm.record_run_state(false),
        "RESUME" => vm.record_run_state(true),
        "BLOCK_IO_ERROR" if event.data["action"] == "stop" => {
            disk_error.send_replace(DiskError::deserialize(&event.data).unwrap_or_default());
        }
        "GUEST_PANICKED" => shutdown_events.has_panicked = true,
        "SHUTDOWN" => shutdown_events.shutdown_cause = event.parse().map(|shutdown: SHUTDOWN| shutdown.reason),
        "RESET" => {
            vm.record_agent_port_state(false);
            vm.update_state(|state| {
                state.guest = GuestPhase::Booting;
                state.boot_count += 1;
                state.online_cpus = None;
                state.interfaces = Vec::new();
                state.is_os_starting = vm.is_firmware_boot();
            });
        }
        _ => {}
    }
    if let Some(port_change) = event.parse::<VSERPORT_CHANGE>().filter(|port_change| port_change.id == "agent") {
        vm.record_agent_port_state(port_change.open);
    }
    vm.publish_event(event);
}

/// Retries failed disk requests, and returns when the vCPUs have stopped in an unrecoverable run state.
async fn monitor_run_state(components: &Components, last_disk_error: watch::Receiver<DiskError>) -> Exit {
    let vm = &*components.vm;
    let monitor = vm.wait_for_untimed_monitor().await;
    let mut run_state_receiver = vm.subscribe_to_run_state();
    loop {
        let is_running = *run_state_receiver.borrow_and_update();
        let run_state = if is_running { Ok(RunState::Running) } else { qemu::query_run_state(&monitor).await };
        match run_state {
            Ok(RunState::IoError) => {
                let error = last_disk_error.borrow().clone();
                disk_errors::retry_failed_request(vm, &components.hotplug, error).await;
            }
            Ok(RunState::InternalError) => {
                return Exit::new(
                    Reason::KvmInternalError,
                    "KVM stopped the guest in run state internal-error; the vCPU's registers are in the pod's log",
                );
            }
            Ok(run_state) if run_state.classify_execution() == Execution::Unrecoverable => {
                let message = format!("the guest cannot resume from run state {run_state:?}");
                return Exit::new(Reason::UnsupportedRunState, message);
            }
            _ => {
                vm.update_state(|state| {
                    state.blocked_disk_name = None;
                    state.disk_error = None;
                });
                let _ = run_state_receiver.changed().await;
            }
        }
    }
}
