//! The desired devices, and the resources that the pod holds for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use bellows_protocol::agent::{Mount, SetUp, Source};
use bellows_protocol::devices::{Devices, Phase, PluggedDevice, SetAttachments, Volume};
use bellows_protocol::network::{Configure, Network};
use bellows_protocol::pod::CacheMode;
use bellows_protocol::qmp::Client;
use tokio::sync::watch;

use super::attached_pvc::AttachedPvc;
use super::slots::{DeviceKind, assign_slots};
use crate::machine::Launcher;
use crate::network::capture::GuestInterface;
use crate::network::extra::AttachedInterface;
use crate::qemu::block::PvcDisk;
use crate::qemu::socket::QemuSocket;
use crate::server::peer_tls::Peers;
use crate::vm::{Agent, Vm};

/// Includes the time for the agent to flush a disk that it unmounts.
const AGENT_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Hotplug {
    pub(super) vm: Arc<Vm>,
    pub(super) peers: Arc<Peers>,
    pub(super) desired_devices: watch::Sender<Devices>,
    /// The addresses of the attachment pods.
    pub(super) attachments: watch::Sender<SetAttachments>,
    pub(super) cache_mode: CacheMode,
    pub monitor_socket: QemuSocket,
    resources: Mutex<DeviceResources>,
}

#[derive(Default)]
pub(super) struct DeviceResources {
    /// The devices for which `device_add` has succeeded.
    pub plugged_ids: BTreeSet<String>,
    /// The devices received in a migration or restored in a wake. QEMU's statistics lack the guest's earlier writes to them.
    pub migrated_ids: BTreeSet<String>,
    /// The volumes to detach even if the guest uses them.
    pub force_detach_ids: BTreeSet<String>,
    /// The PVCs that this pod mounts, by volume name.
    pub mounted_pvcs: BTreeMap<String, PvcDisk>,
    /// The PVCs that attachment pods mount, by device ID.
    pub attached_pvcs: BTreeMap<String, AttachedPvc>,
    /// The attached network interfaces, by device ID.
    pub interfaces: BTreeMap<String, AttachedInterface>,
}

impl Hotplug {
    pub fn new(vm: Arc<Vm>, peers: Arc<Peers>, cache_mode: CacheMode) -> Self {
        Self {
            vm,
            peers,
            desired_devices: watch::Sender::default(),
            attachments: watch::Sender::default(),
            cache_mode,
            monitor_socket: QemuSocket::default(),
            resources: Mutex::default(),
        }
    }

    /// Sets the devices that the pod was created with. The pod mounts these volumes itself.
    pub fn set_initial_devices(&self, devices: Devices) {
        self.set_desired_devices(devices);
        self.vm.update_state(|state| state.volumes.iter_mut().for_each(|volume| volume.is_provided_by_pod = true));
    }

    pub fn set_desired_devices(&self, devices: Devices) {
        self.vm.update_state(|state| {
            assign_slots(&mut state.volumes, &devices.volumes);
            assign_slots(&mut state.networks, &devices.networks);
            for volume in state.volumes.iter().filter(|volume| volume.phase != Phase::Detaching) {
                self.lock_resources().force_detach_ids.remove(&Volume::format_id(volume.slot));
            }
        });
        self.desired_devices.send_replace(devices);
    }

    pub fn set_attachments(&self, attachments: SetAttachments) {
        self.attachments.send_replace(attachments);
    }

    /// Ignores a volume that is not `Detaching`, so that the request cannot apply to a later detach.
    pub fn force_detach(&self, volume_names: &BTreeSet<String>) {
        let state = self.vm.borrow_state();
        let detaching_volumes = state.volumes.iter().filter(|volume| volume.phase == Phase::Detaching);
        let requested_volumes = detaching_volumes.filter(|volume| volume_names.contains(&volume.device.name));
        self.lock_resources().force_detach_ids.extend(requested_volumes.map(|volume| Volume::format_id(volume.slot)));
    }

    /// Returns the PVC of a volume that this pod mounts itself.
    pub fn get_mounted_pvc(&self, volume_name: &str) -> Option<PvcDisk> {
        self.lock_resources().mounted_pvcs.get(volume_name).copied()
    }

    pub fn find_volume_name(&self, node_name: &str) -> Option<String> {
        let state = self.vm.borrow_state();
        let volume = state.volumes.iter().find(|volume| Volume::format_id(volume.slot) == node_name)?;
        Some(volume.device.name.clone())
    }

    /// Returns the devices that are on their bus, which a migration transfers.
    pub fn list_plugged_devices(&self) -> (Vec<PluggedDevice<Volume>>, Vec<PluggedDevice<Network>>) {
        fn filter_plugged_devices<D: DeviceKind>(
            plugged_ids: &BTreeSet<String>,
            entries: &[PluggedDevice<D>],
        ) -> Vec<PluggedDevice<D>> {
            entries.iter().filter(|entry| plugged_ids.contains(&D::format_id(entry.slot))).cloned().collect()
        }
        let state = self.vm.borrow_state();
        let plugged_ids = &self.lock_resources().plugged_ids;
        (filter_plugged_devices(plugged_ids, &state.volumes), filter_plugged_devices(plugged_ids, &state.networks))
    }

    /// Locks the volumes' disks, while there is no QEMU.
    pub fn lock_volumes(&self, launcher: &Launcher) -> nix::Result<()> {
        let resources = self.lock_resources();
        resources.mounted_pvcs.values().try_for_each(|&pvc| launcher.lock_pvc(pvc))?;
        resources.attached_pvcs.values().try_for_each(AttachedPvc::lock_disk)
    }

    pub fn list_guest_interfaces(&self) -> Vec<GuestInterface> {
        self.lock_resources().interfaces.values().filter_map(AttachedInterface::to_guest_interface).collect()
    }

    /// Adds the volumes to a booting guest's `setup_command`, and returns the commands that configure its interfaces.
    pub fn add_boot_devices(&self, setup_command: &mut SetUp) -> Vec<Configure> {
        let (volumes, networks) = self.list_plugged_devices();
        // A volume that could not be mounted must not prevent the guest from booting.
        for PluggedDevice { device, .. } in volumes.iter().filter(|volume| volume.phase == Phase::Ready) {
            setup_command.pvc_serials.push(device.serial.clone());
            setup_command.mounts.extend(build_mount(device));
        }
        let resources = self.lock_resources();
        let interfaces =
            networks.iter().filter_map(|network| resources.interfaces.get(&Network::format_id(network.slot)));
        interfaces.map(AttachedInterface::to_configure_command).collect()
    }

    /// Returns `None` for a guest that boots through firmware, which configures its devices itself.
    pub(super) fn get_bellows_agent(&self) -> Result<Option<Client>> {
        let Some(Agent::Bellows(agent)) = self.vm.get_agent() else { return Ok(None) };
        self.vm.get_responsive_agent()?;
        Ok(Some(agent.with_timeout(AGENT_COMMAND_TIMEOUT)))
    }

    pub(super) fn lock_resources(&self) -> MutexGuard<'_, DeviceResources> {
        self.resources.lock().expect("the mutex is not poisoned")
    }
}

/// Returns `None` for a volume without a `mount_path`.
pub(super) fn build_mount(volume: &Volume) -> Option<Mount> {
    let mount_options = Vec::from_iter(volume.read_only.then(|| "ro".into()));
    let source = Source::Disk { serial: volume.serial.clone(), options: mount_options };
    Some(Mount { path: volume.mount_path.clone()?, read_only: volume.read_only, source })
}
