//! The long-lived components of a VM's runner.

use std::sync::Arc;

use anyhow::Result;
use bellows_shared::run_config::RunConfig;
use tokio::sync::SetOnce;

use crate::guest_agent::freeze::Freezer;
use crate::hibernation::sessions::Sessions;
use crate::hotplug::Hotplug;
use crate::images::StopSignal;
use crate::server::peer_tls::Peers;
use crate::state_transfer::migration::source::MigrationSource;
use crate::storage;
use crate::vm::{StateMachine, Vm};

pub struct Components {
    pub vm: Arc<Vm>,
    pub peers: Arc<Peers>,
    pub hotplug: Arc<Hotplug>,
    pub migration_source: Arc<MigrationSource>,
    pub freezer: Freezer,
    pub sessions: Sessions,
    /// The signal that the guest's command receives on a shutdown.
    pub stop_signal: StopSignal,
    /// Kubelet's ID of the root disk's image, which the controller sends.
    pub root_image_id: SetOnce<String>,
}

impl Components {
    pub fn new(run_config: &RunConfig) -> Result<(Arc<Self>, StateMachine)> {
        let peers = Arc::new(Peers::load(&run_config.uid)?);
        let (vm, state_machine) = Vm::new(run_config);
        let hotplug = Arc::new(Hotplug::new(vm.clone(), peers.clone(), storage::get_cache_mode(run_config)));
        let components = Self {
            migration_source: Arc::new(MigrationSource::new(vm.clone(), peers.clone(), hotplug.clone())),
            freezer: Freezer::new(vm.clone()),
            sessions: Sessions::default(),
            stop_signal: StopSignal::default(),
            root_image_id: SetOnce::new(),
            vm,
            peers,
            hotplug,
        };
        Ok((Arc::new(components), state_machine))
    }
}
