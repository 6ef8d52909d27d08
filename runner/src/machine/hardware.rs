//! The last build step: opens the host's devices, and assembles the description and the launch options.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use bellows_protocol::switchover::BootProperties;
use bellows_shared::run_config::RunConfig;
use bellows_shared::vm::CpuScalingMode;

use super::builder::MachineBuilder;
use super::emulation::calibrate_emulator;
use super::{cpu, host_devices};
use crate::network::extra::parse_mac;
use crate::network::tap;
use crate::qemu;
use crate::qemu::command_line::LaunchOptions;
use crate::qemu::description::{Accelerator, Board, Loader, MachineDescription, MachineSize, Nic};
use crate::qemu::devices::count_network_queues;

impl MachineBuilder<'_> {
    pub fn build_hardware(
        &mut self,
        loader: Loader,
        first_tap_queue: OwnedFd,
        boot_properties: &BootProperties,
    ) -> Result<(MachineDescription, LaunchOptions)> {
        let RunConfig { name, spec, size, is_emulated, firmware_uuid, .. } = self.run_config;
        // QEMU's user has no permission to open this device.
        let kvm_file = (!is_emulated)
            .then(|| File::options().read(true).write(true).open("/dev/kvm"))
            .transpose()
            .context("cannot open /dev/kvm")?;
        let nic_model = spec.guest.interface_model.or(self.preference.get_interface_model()).unwrap_or_default();
        let driver = nic_model.to_qemu_driver();
        let queue_count = count_network_queues(driver, size.cpus.max.to_vcpus());
        let tap_queues = tap::open_queues(first_tap_queue, queue_count)
            .with_context(|| format!("cannot open {queue_count} queues of the tap device"))?;

        let description = MachineDescription {
            name: name.clone(),
            uuid: firmware_uuid.to_string(),
            nic: Nic { driver: driver.into(), mac: resolve_mac(self.run_config)? },
            board: self.build_board(boot_properties),
            accelerator: if *is_emulated { calibrate_emulator() } else { Accelerator::Kvm },
            size: self.build_size(),
            loader,
            disks: std::mem::take(&mut self.disks),
            host_devices: host_devices::prepare_host_devices(spec)?,
        };
        let launch_options = LaunchOptions {
            kvm_descriptor: kvm_file.map(|kvm_file| self.inherit_descriptor(kvm_file)),
            tap_queues: tap_queues.into_iter().map(|queue| self.inherit_descriptor(queue)).collect(),
            hotplug_descriptors: self.hotpluggable_pvcs.values().map(|pvc| pvc.descriptor).collect(),
            log_descriptor: self.inherit_descriptor(std::io::stdout().as_fd().try_clone_to_owned()?),
            socket_directory: qemu::SOCKET_DIRECTORY.into(),
            manual_qmp_port: spec.enable_qmp_manual.then(|| spec.qmp_manual.try_into()).transpose()?,
            is_paused: true,
            ..LaunchOptions::default()
        };
        Ok((description, launch_options))
    }

    fn build_board(&self, boot_properties: &BootProperties) -> Board {
        let RunConfig { spec, hardware, .. } = self.run_config;
        let serial_field =
            spec.guest.firmware.as_ref().and_then(|firmware| Some(("serial", firmware.serial.as_deref()?)));
        let smbios_fields = hardware.smbios.list_fields().chain(serial_field);
        Board {
            machine_type: hardware.machine_type.clone(),
            smbios: smbios_fields.map(|(name, value)| (name.into(), value.into())).collect(),
            cpu_model: boot_properties.cpu_model.clone(),
            topology: cpu::resolve_topology(self.run_config),
        }
    }

    fn build_size(&self) -> MachineSize {
        let RunConfig { spec, size, is_emulated, .. } = self.run_config;
        // Linux reserves IDs for hotpluggable CPUs only under a hypervisor that it detects, which excludes TCG.
        let all_cpus_present = *is_emulated || spec.cpu_scaling_mode == Some(CpuScalingMode::SysfsScaling);
        MachineSize {
            cpu_count: size.cpus.used.to_vcpus(),
            max_cpu_count: size.cpus.max.to_vcpus(),
            all_cpus_present,
            min_memory_bytes: size.memory.min.0,
            memory_bytes: size.memory.used.0,
            max_memory_bytes: size.memory.max.0,
        }
    }
}

/// The default is a locally administered address that is derived from the firmware UUID.
fn resolve_mac(run_config: &RunConfig) -> Result<[u8; 6]> {
    if let Some(mac_text) = &run_config.spec.guest.interface_mac_address {
        return parse_mac(mac_text)
            .with_context(|| format!("spec.guest.interfaceMacAddress {mac_text:?} is not a MAC address"));
    }
    let mut mac = [0x02; 6];
    mac[1..].copy_from_slice(&run_config.firmware_uuid.as_bytes()[11..]);
    Ok(mac)
}
