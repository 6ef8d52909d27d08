//! Detects when the guest's operating system has started, and whether the guest is in a reboot loop.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bellows_protocol::guest_link::GUEST_ADDRESS;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::handle::Vm;

/// The running time, in seconds, after which a guest with no observed activity is assumed to have started.
const OS_START_TIMEOUT_SECONDS: u32 = 180;
/// The discard port. Both an accepted and a refused connection show that the guest's TCP stack is up.
const PROBE_PORT: u16 = 9;
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A boot counts as failed if the guest resets before this uptime.
const MIN_UPTIME_SECONDS: u32 = 60;
const MAX_FAILED_BOOTS: u32 = 4;
/// Resets within this interval count as one, as a BIOS resets the machine a second time on a reboot.
const RESET_DEBOUNCE_INTERVAL: Duration = Duration::from_secs(2);

/// Clears `is_os_starting` for a guest that has a static address, or no network. A DHCP lease or qemu-guest-agent
/// usually clears it first.
pub async fn detect_os_start(vm: Arc<Vm>) -> ! {
    loop {
        vm.wait_for_state(|state| state.is_os_starting).await;
        tokio::select! {
            () = vm.wait_for_state(|state| !state.is_os_starting) => continue,
            () = vm.wait_for_reboot() => continue,
            () = wait_for_network_stack() => {}
            () = vm.sleep_while_running(OS_START_TIMEOUT_SECONDS) => tracing::warn!(
                "no qemu-guest-agent, DHCP request or TCP response from {GUEST_ADDRESS} after {OS_START_TIMEOUT_SECONDS} s; \
                assuming that the guest has booted"
            ),
        }
        vm.update_state(|state| state.is_os_starting = false);
    }
}

async fn wait_for_network_stack() {
    loop {
        sleep(PROBE_INTERVAL).await;
        match timeout(PROBE_INTERVAL, TcpStream::connect((GUEST_ADDRESS, PROBE_PORT))).await {
            Ok(Ok(_)) => return,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return,
            _ => {}
        }
    }
}

/// Keeps `is_reboot_looping` up to date. It never terminates the VM, which would discard an image-backed root disk.
pub async fn detect_reboot_loop(vm: Arc<Vm>) -> ! {
    vm.wait_for_state(|state| !state.is_awaiting_migration).await;
    let mut failed_boot_count = if vm.borrow_state().is_reboot_looping { MAX_FAILED_BOOTS } else { 0 };
    loop {
        failed_boot_count = tokio::select! {
            () = vm.wait_for_reboot() => MAX_FAILED_BOOTS.min(failed_boot_count + 1),
            () = vm.sleep_while_running(MIN_UPTIME_SECONDS) => 0,
        };
        vm.update_state(|state| state.is_reboot_looping = failed_boot_count == MAX_FAILED_BOOTS);
        if failed_boot_count == 0 {
            // The next reset follows a successful boot, so it is not counted.
            vm.wait_for_reboot().await;
        }
        sleep(RESET_DEBOUNCE_INTERVAL).await;
    }
}
