//! Hibernates an idle guest, and wakes it on demand. It needs neither the controller nor the node agent.
//!
//! ```text
//! Awake ─ idle, or a request ─▶ Saving ─▶ Hibernated ─ traffic, a session or a request ─▶ Waking ⇄ WaitingForMemory
//!   ▲                             │                                                         │
//!   └─── cancelled or failed ─────┴─────────────────────────────────────────────────────────┘
//! ```
//!
//! Outside `Awake`, the runner holds the migration lock, answers ARP and TCP keep-alives for the guest, and buffers the
//! frames that the guest receives when it runs again.

mod frames;
mod idle;
mod node_memory;
mod reported_state;
mod save_and_wake;
pub mod sessions;
mod traffic;

use std::sync::Arc;

use anyhow::Result;
use bellows_protocol::hibernation::Reason;
use bellows_shared::run_config::RunConfig;

pub use self::frames::PROBE_SOURCE_PORTS;
use self::reported_state::{finish_request, get_hibernation_state, wait_for_hibernation_state};
use self::save_and_wake::Hibernator;
use self::sessions::Sessions;
use self::traffic::TrafficMonitor;
use crate::hotplug::Hotplug;
use crate::vm::Vm;

/// Starts the task that hibernates the guest. QEMU must have started.
pub async fn start_hibernator(
    run_config: &RunConfig,
    vm: Arc<Vm>,
    hotplug: Arc<Hotplug>,
    sessions: Sessions,
) -> Result<()> {
    let traffic = TrafficMonitor::new(vm.wait_for_launcher().await, run_config.spec.guest.ports.clone()).await?;
    sessions.start_server(vm.clone())?;
    let mut hibernator = Hibernator { vm, hotplug, sessions, traffic };
    tokio::spawn(async move {
        hibernator.vm.wait_for_state(|state| !state.is_awaiting_migration).await;
        loop {
            let request_id = wait_for_trigger(&mut hibernator).await;
            let reason = if request_id.is_some() { Reason::Requested } else { Reason::Idle };
            if let Err(exit) = hibernator.hibernate_until_woken(reason, request_id).await {
                return hibernator.vm.request_exit(exit);
            }
        }
    });
    Ok(())
}

/// Returns the ID of a request to hibernate, or `None` once the guest is idle.
async fn wait_for_trigger(Hibernator { vm, hotplug, sessions, traffic }: &mut Hibernator) -> Option<String> {
    loop {
        let networks = vm.borrow_state().networks.clone();
        if let Err(error) = traffic.set_extra_interfaces(hotplug.list_guest_interfaces()).await {
            tracing::warn!("{error:#}");
        }
        let state = get_hibernation_state(vm);
        match state.find_pending_request() {
            Some(request) if request.should_hibernate => return Some(request.id.clone()),
            Some(request) => finish_request(vm, request.id.clone(), None),
            None => {}
        }
        tokio::select! {
            () = idle::wait_until_idle(vm, sessions, traffic, &state) => return None,
            () = wait_for_hibernation_state(vm, |new_state| new_state.settings != state.settings) => {}
            () = vm.wait_for_state(|state| state.networks != networks) => {}
        }
    }
}
