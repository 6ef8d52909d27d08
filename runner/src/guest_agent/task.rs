//! The long-running task that manages the guest through its agent.

use std::time::Duration;

use bellows_protocol::Exit;
use bellows_protocol::qmp::{Client, Events};

use super::bellows_agent::{self, BootPlan};
use super::qemu_ga;
use crate::hotplug::Hotplug;
use crate::qemu::Connection;
use crate::vm::{Agent, Vm};

/// Shorter than the controller's timeout, so that the controller gets an error that names the agent's command.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(8);

pub enum AgentTask {
    Bellows(Client, Events, Box<BootPlan>),
    QemuGa(Client),
}

impl AgentTask {
    /// `boot_plan` is `None` for a guest that boots through firmware.
    pub fn new((client, events): Connection, boot_plan: Option<BootPlan>) -> Self {
        let client = client.with_timeout(COMMAND_TIMEOUT);
        match boot_plan {
            Some(boot_plan) => Self::Bellows(client, events, boot_plan.into()),
            None => Self::QemuGa(client),
        }
    }

    pub fn get_agent(&self) -> Agent {
        match self {
            Self::Bellows(client, ..) => Agent::Bellows(client.clone()),
            Self::QemuGa(client) => Agent::QemuGa(client.clone()),
        }
    }

    /// Handles every boot of the guest. Returns only if the VM must terminate.
    pub async fn manage_guest(self, vm: &Vm, hotplug: &Hotplug, monitor: &Client) -> Exit {
        vm.wait_for_state(|state| !state.is_awaiting_migration).await;
        match self {
            Self::Bellows(agent, events, boot_plan) => {
                bellows_agent::manage_guest(vm, hotplug, monitor, &agent, events, *boot_plan).await
            }
            Self::QemuGa(agent) => match qemu_ga::monitor_guest(vm, &agent).await {},
        }
    }
}
