//! A model of a pod's container: a guest with its volumes, either side of a live migration, or a helper that exports a
//! PVC.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bellows_protocol::control::State;
use bellows_protocol::devices::{Phase, PluggedDevice, Volume};
use bellows_protocol::hibernation::Phase as HibernationPhase;
use bellows_protocol::migration::{MigrationCommand, OutgoingMigration, Stage, Transfer};

use super::FakeCluster;
use super::hibernation::{HibernationTrigger, Hibernator};
use super::kubelet::get_pod_ip;
use crate::model::{DesiredState, RunnerPod};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Guest,
    /// A migration's target that has not run the guest.
    Incoming(IncomingStage),
    /// A migration's source after the switchover has begun.
    Suspended,
    Helper,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IncomingStage {
    /// No source has connected, so QEMU has not started.
    Listening,
    Receiving,
    /// The target has loaded the guest's complete state, and waits for the command to resume it.
    Loaded,
    /// The resume command is in flight, and arrives even if the source terminates.
    RunRequested,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    /// The pod as of the container's start.
    pub pod: Arc<RunnerPod>,
    pub role: Role,
    pub volumes: Vec<PluggedDevice<Volume>>,
    pub outgoing_migration: Option<OutgoingMigration>,
    /// `None` unless the guest was started with `spec.hibernation`.
    hibernator: Option<Box<Hibernator>>,
    desired_volumes: Vec<Volume>,
    attachments: BTreeMap<String, SocketAddr>,
    transfer: Option<Transfer>,
    is_cancelled: bool,
    may_roll_back: bool,
    known_migration_ids: BTreeSet<String>,
    /// The pod UID of the source, while a target depends on it: during the transfer, and until a post-copy ends.
    source_uid: Option<String>,
}

fn build_plugged_device<T>(device: T, phase: Phase, is_provided_by_pod: bool) -> PluggedDevice<T> {
    PluggedDevice { device, slot: 0, phase, is_provided_by_pod, address: None, error: None }
}

fn build_failed_stage(reason: &str) -> Stage {
    Stage::Failed { reason: reason.into(), message: "the migration failed".into() }
}

impl Container {
    pub fn get_node(&self) -> &str {
        self.pod.node_name.as_deref().unwrap()
    }

    /// Returns the PVCs that this container itself has open, and whether each is read-only.
    pub fn list_open_pvcs(&self) -> impl Iterator<Item = (&str, bool)> {
        let is_open = |pvc_name: &str| {
            let is_hotpluggable = self.pod.devices.volumes.iter().any(|volume| volume.pvc_name == pvc_name);
            let is_plugged =
                self.volumes.iter().any(|volume| volume.is_provided_by_pod && volume.device.pvc_name == pvc_name);
            self.role != Role::Incoming(IncomingStage::Listening) && (is_plugged || !is_hotpluggable)
        };
        self.pod
            .pvcs
            .iter()
            .map(|(pvc_name, read_only)| (&**pvc_name, *read_only))
            .filter(move |(pvc_name, _)| is_open(pvc_name))
    }

    pub(super) fn build_state(&self) -> State {
        State {
            volumes: self.volumes.clone(),
            networks: self
                .pod
                .devices
                .networks
                .iter()
                .map(|network| build_plugged_device(network.clone(), Phase::Ready, false))
                .collect(),
            migration: self.outgoing_migration.clone(),
            is_awaiting_migration: matches!(self.role, Role::Incoming(_)),
            hibernation: self.hibernator.as_ref().map(|hibernator| Box::new(hibernator.state.clone())),
            ..State::default()
        }
    }

    pub fn get_hibernation_phase(&self) -> HibernationPhase {
        self.hibernator.as_ref().map_or(HibernationPhase::Awake, |hibernator| hibernator.state.phase)
    }

    pub fn get_stage(&self) -> Option<&Stage> {
        self.outgoing_migration.as_ref().map(|outgoing_migration| &outgoing_migration.stage)
    }

    fn is_migrating(&self) -> bool {
        self.get_stage().is_some_and(|stage| !stage.has_failed())
    }

    fn receive_commands(&mut self, desired_state: &DesiredState) {
        if !desired_state.attachments.is_empty() {
            self.attachments.clone_from(&desired_state.attachments);
        }
        if let Some((hibernator, settings)) = self.hibernator.as_mut().zip(desired_state.hibernation.as_deref()) {
            hibernator.state.settings = settings.clone();
        }
        if let Some(devices) = &desired_state.devices {
            self.desired_volumes.clone_from(&devices.volumes);
            self.update_volume_phases();
        }
        let Some((migration_id, command)) = &desired_state.migration else { return };
        if self.outgoing_migration.as_ref().is_some_and(|outgoing_migration| outgoing_migration.id == *migration_id) {
            self.is_cancelled |= !matches!(command, MigrationCommand::Start(_));
            self.may_roll_back |= *command == MigrationCommand::TargetNeverRan;
        } else if !self.is_migrating() {
            let is_new_migration = self.known_migration_ids.insert(migration_id.clone());
            self.transfer = if let MigrationCommand::Start(transfer) = command {
                is_new_migration.then(|| transfer.clone())
            } else {
                None
            };
            let stage = if self.transfer.is_some() { Stage::Preparing } else { build_failed_stage("Cancelled") };
            self.outgoing_migration =
                Some(OutgoingMigration { id: migration_id.clone(), stage, progress: Default::default() });
            self.is_cancelled = false;
            self.may_roll_back = false;
        }
    }

    fn update_volume_phases(&mut self) {
        for volume in &mut self.volumes {
            volume.phase = match (self.desired_volumes.contains(&volume.device), volume.phase) {
                (false, _) => Phase::Detaching,
                (true, Phase::Detaching) => Phase::Attaching,
                (true, phase) => phase,
            };
        }
        for desired_volume in &self.desired_volumes {
            if self.volumes.iter().all(|volume| volume.device.name != desired_volume.name) {
                self.volumes.push(build_plugged_device(desired_volume.clone(), Phase::Attaching, false));
            }
        }
    }
}

impl FakeCluster {
    pub fn list_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers
            .values()
            .filter(|container| container.role != Role::Guest || self.guests.contains_key(&container.pod.uid))
    }

    pub fn get_container(&self, pod_uid: &str) -> Option<&Container> {
        self.list_containers().find(|container| container.pod.uid == pod_uid)
    }

    fn find_container_by_ip(&self, ip: IpAddr) -> Option<&Container> {
        self.list_containers().find(|container| get_pod_ip(&container.pod) == ip)
    }

    fn get_container_mut(&mut self, pod_uid: &str) -> &mut Container {
        self.containers.get_mut(pod_uid).unwrap()
    }

    pub fn start_container(&mut self, pod: &RunnerPod) {
        let role = match &pod.run_config {
            None => Role::Helper,
            Some(run_config) if run_config.is_migration_target => Role::Incoming(IncomingStage::Listening),
            Some(_) => Role::Guest,
        };
        let container = Container {
            pod: Arc::new(pod.clone()),
            role,
            volumes: pod
                .devices
                .volumes
                .iter()
                .map(|volume| build_plugged_device(volume.clone(), Phase::Ready, true))
                .collect(),
            outgoing_migration: None,
            hibernator: pod
                .run_config
                .as_ref()
                .and_then(|run_config| run_config.spec.hibernation)
                .map(|_| Box::default()),
            desired_volumes: pod.devices.volumes.clone(),
            attachments: BTreeMap::new(),
            transfer: None,
            is_cancelled: false,
            may_roll_back: false,
            known_migration_ids: BTreeSet::new(),
            source_uid: None,
        };
        self.containers.insert(pod.uid.clone(), container);
        self.set_role(&pod.uid, role);
    }

    fn set_role(&mut self, pod_uid: &str, role: Role) {
        let container = self.get_container_mut(pod_uid);
        container.role = role;
        let node = container.get_node().to_owned();
        if role == Role::Guest {
            self.guests.insert(pod_uid.into(), node);
        } else {
            self.guests.remove(pod_uid);
        }
    }

    /// Performs the next step of the runner in the pod `pod_uid`. Returns false if there is none.
    pub fn advance_runner(&mut self, pod_uid: &str) -> bool {
        let Some(mut container) = self.get_container(pod_uid).cloned() else { return false };
        let session = self.session.as_ref().filter(|(pod_name, _)| *pod_name == container.pod.name);
        if let Some((_, desired_state)) = session.filter(|_| self.is_node_ready(&container.pod)) {
            container.receive_commands(desired_state);
            if container != self.containers[pod_uid] {
                self.containers.insert(pod_uid.into(), container);
                return true;
            }
        }
        if container.role == Role::Guest && self.advance_hibernation(&container) {
            true
        } else if container.get_hibernation_phase() != HibernationPhase::Awake {
            false
        } else if container.is_migrating() {
            self.advance_source(&container)
        } else {
            self.advance_target(&container) || (container.role == Role::Guest && self.advance_volumes(container))
        }
    }

    fn advance_hibernation(&mut self, guest: &Container) -> bool {
        let Some(mut hibernator) = guest.hibernator.clone() else { return false };
        hibernator.advance_phase(!guest.is_migrating() && !guest.build_state().is_hotplug_in_progress());
        let stored_hibernator = &mut self.get_container_mut(&guest.pod.uid).hibernator;
        *stored_hibernator = Some(hibernator);
        *stored_hibernator != guest.hibernator
    }

    pub fn trigger_hibernators(&mut self, trigger: HibernationTrigger) {
        let guests = self.containers.values_mut().filter(|container| container.role == Role::Guest);
        guests.filter_map(|guest| guest.hibernator.as_mut()).for_each(|hibernator| hibernator.trigger = Some(trigger));
    }

    fn advance_volumes(&mut self, mut container: Container) -> bool {
        container.volumes.retain(|volume| volume.phase != Phase::Detaching);
        for volume in &mut container.volumes {
            let address = container.attachments.get(&volume.device.name);
            if volume.is_provided_by_pod
                || address.is_some_and(|address| self.find_container_by_ip(address.ip()).is_some())
            {
                volume.phase = Phase::Ready;
            }
        }
        container.update_volume_phases();
        self.containers.insert(container.pod.uid.clone(), container.clone()) != Some(container)
    }

    fn advance_source(&mut self, source: &Container) -> bool {
        use IncomingStage::*;
        let pod_uid = &source.pod.uid;
        let transfer = source.transfer.as_ref().unwrap();
        let target = self.find_container_by_ip(transfer.target.ip());
        let (target_uid, target_role) = target.map(|target| (target.pod.uid.clone(), target.role)).unzip();
        let target_uid = target_uid.unwrap_or_default();
        let stage = match (source.get_stage().unwrap(), target_role) {
            (Stage::Preparing | Stage::Transferring, _) if source.is_cancelled => build_failed_stage("Cancelled"),
            (Stage::Preparing, Some(Role::Incoming(Listening))) => {
                self.set_role(&target_uid, Role::Incoming(Receiving));
                self.get_container_mut(&target_uid).source_uid = Some(pod_uid.clone());
                Stage::Transferring
            }
            (Stage::Transferring, Some(Role::Incoming(Receiving))) => {
                self.set_role(pod_uid, Role::Suspended);
                self.migrated_pod_names.insert(source.pod.name.clone());
                self.set_role(&target_uid, Role::Incoming(Loaded));
                self.get_container_mut(&target_uid).source_uid = transfer.post_copy.then(|| pod_uid.clone());
                Stage::Switching
            }
            (Stage::Preparing | Stage::Transferring, _) => build_failed_stage("TargetLost"),
            (Stage::Switching, _) if source.may_roll_back => {
                self.set_role(pod_uid, Role::Guest);
                self.migrated_pod_names.remove(&source.pod.name);
                build_failed_stage("TargetLost")
            }
            (Stage::Switching, Some(Role::Incoming(Loaded))) => {
                self.set_role(&target_uid, Role::Incoming(RunRequested));
                Stage::Switching
            }
            (Stage::Switching, Some(Role::Guest)) => {
                self.get_container_mut(&target_uid).source_uid = None;
                Stage::Completed
            }
            (Stage::Completed, _) => {
                self.terminate_container(pod_uid, 0, "Migrated: the guest runs in another pod");
                return true;
            }
            (Stage::Switching | Stage::Failed { .. }, _) => return false,
        };
        self.get_container_mut(pod_uid).outgoing_migration.as_mut().unwrap().stage = stage;
        true
    }

    fn advance_target(&mut self, target: &Container) -> bool {
        let is_connected = |source_uid: &String| self.get_container(source_uid).is_some_and(Container::is_migrating);
        let pod_uid = &target.pod.uid;
        let has_lost_source = !target.source_uid.iter().all(is_connected);
        match target.role {
            Role::Incoming(IncomingStage::RunRequested) => self.set_role(pod_uid, Role::Guest),
            Role::Incoming(_) if has_lost_source => {
                self.terminate_container(pod_uid, 1, "NeverArrived: the source disconnected")
            }
            Role::Guest if has_lost_source => {
                self.terminate_container(pod_uid, 1, "QemuDied: the post-copy was interrupted")
            }
            _ => return false,
        }
        true
    }

    /// Fails each transfer that has not reached its switchover, as a broken connection between the pods does.
    pub fn interrupt_transfers(&mut self) {
        for outgoing_migration in
            self.containers.values_mut().filter_map(|container| container.outgoing_migration.as_mut())
        {
            if matches!(outgoing_migration.stage, Stage::Preparing | Stage::Transferring) {
                outgoing_migration.stage = build_failed_stage("TransferFailed");
            }
        }
    }
}
