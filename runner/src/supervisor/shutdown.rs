//! The graceful shutdown that follows SIGTERM.

use std::time::Duration;

use bellows_protocol::control::{GuestPhase, State};
use bellows_protocol::qmp::Client;
use qapi::qmp::{quit, system_powerdown};
use serde_json::json;

use super::components::Components;
use crate::guest_agent;
use crate::vm::{Agent, Request};

const SHUTDOWN_REQUEST_INTERVAL: Duration = Duration::from_secs(1);

/// Repeats the shutdown request, as a guest ignores it during early boot. The only timeout is kubelet's SIGKILL.
pub async fn shut_down_guest(components: &Components, monitor: &Client, agent: &Agent) {
    let vm = &components.vm;
    components.migration_source.cancel_migration();
    components.sessions.begin_shutdown();
    // A source that has relinquished its guest keeps the migration lock, so this waits until the runner exits.
    let _migration_blocker = vm.block_migration().await;
    let _ = vm.send_request(Request::ShutDown).await;
    if vm.is_firmware_boot() {
        // A reset is the only point at which a firmware-booted guest is known to run no operating system.
        let _ = monitor.execute_ignoring_reply("set-action", json!({ "reboot": "shutdown" })).await;
    }
    while may_run_workload(&vm.borrow_state(), vm.is_firmware_boot()) {
        components.freezer.expire_freeze();
        let _ = vm.send_request(Request::ResumeForShutdown).await;
        if !guest_agent::request_shutdown(agent, &components.stop_signal).await {
            let _ = monitor.execute(&system_powerdown {}).await;
        }
        tokio::time::sleep(SHUTDOWN_REQUEST_INTERVAL).await;
    }
    // No workload has started, so no data can be lost.
    let _ = monitor.execute(&quit {}).await;
}

/// Bellows's agent starts the workload only on the runner's command. Firmware boots the OS automatically.
fn may_run_workload(state: &State, is_firmware_boot: bool) -> bool {
    state.guest == GuestPhase::Ready || (is_firmware_boot && state.boot_count > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rebooting_firmware_guest_may_run_a_workload() {
        for (guest, boot_count, is_firmware_boot, expected_result) in [
            (GuestPhase::Booting, 2, true, true),
            (GuestPhase::Booting, 1, true, false),
            (GuestPhase::Booting, 2, false, false),
            (GuestPhase::Ready, 1, false, true),
        ] {
            let state = State { guest, boot_count, ..State::default() };
            assert_eq!(may_run_workload(&state, is_firmware_boot), expected_result, "{state:?}");
        }
    }
}
