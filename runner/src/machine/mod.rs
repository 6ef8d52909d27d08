//! Builds a machine description from the run configuration and the images, and creates the files that it refers to.

mod boot_mode;
mod builder;
mod cpu;
mod cpu_model;
mod disks;
pub mod emulation;
mod hardware;
mod host_devices;
mod launcher;
mod loader;
mod root_disk;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bellows_protocol::agent::SetUp;
use bellows_protocol::control::RootImage;
use bellows_protocol::devices::Volume;
use bellows_protocol::switchover::{BootProperties, Receive, RootDiskContent};
use bellows_shared::run_config::RunConfig;
use tokio::sync::SetOnce;

use self::builder::MachineBuilder;
pub use self::launcher::Launcher;
use self::workload::RootImageResolver;
use crate::images::{Images, StopSignal};
use crate::network::Network;
use crate::qemu::block::PvcDisk;
use crate::qemu::description::Disk;
use crate::qemu::socket::QemuSocket;

/// The inputs of [`build_machine`] in addition to the run configuration.
pub struct MachineInputs<'a> {
    /// The hotpluggable volumes that the pod mounts.
    pub volumes: &'a [Volume],
    pub images: Images,
    pub network: Network,
    pub monitor_socket: QemuSocket,
    /// The source's description of the guest, if this pod is a migration's target.
    pub receive_command: Option<&'a Receive>,
    /// Receives the `StopSignal` from the root image's container, if the image is a plain image.
    pub stop_signal: &'a StopSignal,
    /// Kubelet's ID of the root image, which the controller sends.
    pub root_image_id: &'a SetOnce<String>,
    /// Reports the root image's entrypoint, for the controller to cache.
    pub report_root_image: &'a (dyn Fn(RootImage) + Sync),
}

pub struct PreparedMachine {
    pub launcher: Launcher,
    /// The open disks of the hotpluggable volumes, by volume name.
    pub hotpluggable_pvcs: BTreeMap<String, PvcDisk>,
    pub migration_properties: MigrationProperties,
    /// `None` in a firmware boot.
    pub guest_setup: Option<GuestSetup>,
    /// False if the vCPUs stay stopped: the VM is paused, or waits for a migration.
    pub should_run: bool,
}

/// The properties of the machine that a migration needs.
pub struct MigrationProperties {
    pub boot_properties: BootProperties,
    pub disks: Vec<Disk>,
    pub has_pvcs: bool,
}

/// The configuration that Bellows's agent applies in a direct kernel boot.
pub struct GuestSetup {
    pub setup_command: SetUp,
    /// The directories of the ConfigMap and Secret volumes whose updates go to the guest, by disk name.
    pub watched_volumes: BTreeMap<String, PathBuf>,
}

pub async fn build_machine(run_config: &RunConfig, inputs: MachineInputs<'_>) -> Result<PreparedMachine> {
    let MachineInputs {
        volumes,
        images,
        network,
        monitor_socket,
        receive_command,
        stop_signal,
        root_image_id,
        report_root_image,
    } = inputs;
    let resolver = RootImageResolver { run_config, image_id: root_image_id, report_root_image };
    let mut builder = MachineBuilder::new(run_config, receive_command, images, network.settings)?;
    let root = builder.add_root_disk(stop_signal, &resolver).await?;
    if let Some(receive_command) = receive_command {
        builder.setup_command.workload = receive_command.boot_properties.workload.clone();
    }
    let loader = match root {
        RootDiskContent::Bootable => builder.prepare_firmware_boot()?,
        _ => builder.prepare_kernel_boot(root).await?,
    };
    for disk in run_config.spec.disks.iter().filter(|disk| !disk.is_hotpluggable()) {
        builder.add_disk(disk).await.with_context(|| format!("disk {}", disk.name))?;
    }
    for volume in volumes {
        builder.add_volume(volume).await.with_context(|| format!("disk {}", volume.name))?;
    }
    let boot_properties = builder.build_boot_properties(root)?;
    let (description, launch_options) = builder.build_hardware(loader, network.first_tap_queue, &boot_properties)?;
    let guest_setup = GuestSetup { setup_command: builder.setup_command, watched_volumes: builder.watched_volumes };
    Ok(PreparedMachine {
        migration_properties: MigrationProperties {
            boot_properties,
            disks: description.disks.clone(),
            has_pvcs: !run_config.pvcs.is_empty(),
        },
        launcher: Launcher::new(
            description,
            launch_options,
            builder.inherited_descriptors,
            monitor_socket,
            run_config.spec.guest.has_dedicated_cpus(),
        ),
        hotpluggable_pvcs: builder.hotpluggable_pvcs,
        guest_setup: (root != RootDiskContent::Bootable).then_some(guest_setup),
        should_run: receive_command.is_none() && !run_config.spec.is_paused(),
    })
}
