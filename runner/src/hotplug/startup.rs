//! Plugs the initial devices, and then runs one [`DeviceReconciler`] for each listed device.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bellows_protocol::control::State;
use bellows_protocol::devices::{Phase, PluggedDevice, Volume};
use bellows_protocol::qmp::Client;
use bellows_protocol::switchover::Receive;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::device::Device;
use super::inventory::Hotplug;
use super::reconciler::DeviceReconciler;
use super::slots::{DeviceKind, assign_slots};
use super::volume::restore_attached_pvc;
use crate::qemu::block::PvcDisk;

/// Plugs the guest's boot devices, or those in a migration's `receive_command`, and spawns the reconcilers.
pub async fn start_reconcilers(
    hotplug: &Arc<Hotplug>,
    monitor: &Client,
    mounted_pvcs: BTreeMap<String, PvcDisk>,
    receive_command: Option<&Receive>,
) -> Result<()> {
    let vm = &hotplug.vm;
    let desired_devices = hotplug.desired_devices.borrow().clone();
    if let Some(Receive { volumes, networks, .. }) = receive_command {
        let mounted_volumes = vm.borrow_state().volumes.clone();
        for PluggedDevice { device, .. } in volumes {
            let is_same_volume = |entry: &PluggedDevice<Volume>| {
                entry.device.name == device.name && entry.device.pvc_name == device.pvc_name
            };
            ensure!(
                mounted_volumes.iter().any(is_same_volume),
                "the migration's target pod has not mounted disk {}",
                device.name
            );
        }
        vm.update_state(|state| {
            state.volumes = volumes.clone();
            state.networks = networks.clone();
            assign_slots(&mut state.volumes, &desired_devices.volumes);
            assign_slots(&mut state.networks, &desired_devices.networks);
            for volume in &mut state.volumes {
                volume.is_provided_by_pod = mounted_pvcs.contains_key(&volume.device.name);
            }
        });
    }
    hotplug.lock_resources().mounted_pvcs = mounted_pvcs;
    let State { volumes, networks, .. } = vm.borrow_state().clone();
    let volumes = receive_command.map_or(volumes, |receive_command| receive_command.volumes.clone());
    let networks = receive_command.map_or(networks, |receive_command| receive_command.networks.clone());
    let is_booting = receive_command.is_none();
    tokio::spawn(run_device_reconcilers(hotplug.clone(), plug_devices(hotplug, monitor, volumes, is_booting).await?));
    tokio::spawn(run_device_reconcilers(hotplug.clone(), plug_devices(hotplug, monitor, networks, is_booting).await?));
    Ok(())
}

/// Plugs the devices of a hibernated guest into its new QEMU. Their reconcilers keep running.
pub async fn restore_devices(hotplug: &Arc<Hotplug>, monitor: &Client) -> Result<()> {
    let (volumes, networks) = hotplug.list_plugged_devices();
    for PluggedDevice { device, slot, .. } in &volumes {
        restore_attached_pvc(device, hotplug, monitor, &Volume::format_id(*slot)).await?;
    }
    plug_devices(hotplug, monitor, volumes, false).await?;
    plug_devices(hotplug, monitor, networks, false).await.map(drop)
}

async fn plug_devices<D: Device>(
    hotplug: &Arc<Hotplug>,
    monitor: &Client,
    entries: Vec<PluggedDevice<D>>,
    is_booting: bool,
) -> Result<Vec<DeviceReconciler<D>>> {
    let mut reconcilers = Vec::new();
    for entry in entries {
        let mut reconciler = DeviceReconciler::new(hotplug.clone(), &entry);
        let plug_result =
            async { reconciler.plug_device(monitor, reconciler.open_backend(monitor).await?).await }.await;
        plug_result.with_context(|| format!("cannot plug {} {}", D::ID_PREFIX, entry.device.get_name()))?;
        if is_booting {
            // The guest configures the device as part of its boot.
            reconciler.report_result(Phase::Attaching, Ok(()));
        } else {
            hotplug.lock_resources().migrated_ids.insert(D::format_id(entry.slot));
        }
        reconcilers.push(reconciler);
    }
    Ok(reconcilers)
}

/// Starts a reconciler for each new device, and frees the slot of each that has been detached.
async fn run_device_reconcilers<D: Device>(hotplug: Arc<Hotplug>, initial_reconcilers: Vec<DeviceReconciler<D>>) {
    let mut desired_devices = hotplug.desired_devices.subscribe();
    let mut used_slots: BTreeSet<u8> = initial_reconcilers.iter().map(DeviceReconciler::get_slot).collect();
    let mut reconcilers: FuturesUnordered<_> =
        initial_reconcilers.into_iter().map(DeviceReconciler::run_until_detached).collect();
    loop {
        hotplug.vm.update_state(|state| {
            assign_slots(D::get_entries(state), D::get_desired_devices(&desired_devices.borrow_and_update()));
            let new_entries = D::get_entries(state).iter().filter(|entry| used_slots.insert(entry.slot));
            reconcilers
                .extend(new_entries.map(|entry| DeviceReconciler::new(hotplug.clone(), entry).run_until_detached()));
        });
        tokio::select! {
            _ = desired_devices.changed() => {}
            Some(slot) = reconcilers.next() => {
                used_slots.remove(&slot);
                hotplug.lock_resources().force_detach_ids.remove(&D::format_id(slot));
                hotplug.vm.update_state(|state| D::get_entries(state).retain(|entry| entry.slot != slot));
            }
        }
    }
}
