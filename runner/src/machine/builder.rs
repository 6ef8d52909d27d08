//! The state that accumulates while a machine is built. The build steps are in the sibling modules.

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bellows_protocol::agent::{self, SetUp, Swap};
use bellows_protocol::switchover::{BootProperties, Receive, RootDiskContent};
use bellows_shared::instancetype::PreferenceSpec;
use bellows_shared::run_config::RunConfig;

use super::{cpu_model, workload};
use crate::images::Images;
use crate::network::{Settings, ssh};
use crate::qemu::block::{Format, PvcDisk};
use crate::qemu::description::Disk;
use crate::storage;

pub const SWAP_DISK_SERIAL: &str = "swapdisk";

pub struct MachineBuilder<'a> {
    pub run_config: &'a RunConfig,
    /// The source's description of the guest, if this pod is a migration's target.
    pub receive_command: Option<&'a Receive>,
    /// Empty in a direct kernel boot, to which no preference applies.
    pub preference: PreferenceSpec,
    pub images: Images,
    pub disks: Vec<Disk>,
    pub hotpluggable_pvcs: BTreeMap<String, PvcDisk>,
    pub inherited_descriptors: Vec<OwnedFd>,
    pub setup_command: SetUp,
    pub watched_volumes: BTreeMap<String, PathBuf>,
}

impl<'a> MachineBuilder<'a> {
    pub fn new(
        run_config: &'a RunConfig,
        receive_command: Option<&'a Receive>,
        images: Images,
        network_settings: Settings,
    ) -> Result<Self> {
        Ok(Self {
            run_config,
            receive_command,
            preference: PreferenceSpec::default(),
            images,
            disks: Vec::new(),
            hotpluggable_pvcs: BTreeMap::new(),
            inherited_descriptors: Vec::new(),
            setup_command: build_setup_command(run_config, network_settings)?,
            watched_volumes: BTreeMap::new(),
        })
    }

    /// Keeps `descriptor` open for QEMU to inherit, and returns its number.
    pub fn inherit_descriptor(&mut self, descriptor: impl Into<OwnedFd>) -> RawFd {
        self.inherited_descriptors.push_mut(descriptor.into()).as_raw_fd()
    }

    /// In a migration's target, returns the size of the source's disk `serial` if that is a local raw file.
    pub fn find_source_disk_bytes(&self, serial: &str) -> Option<u64> {
        let (_, disk_bytes) =
            self.receive_command?.boot_properties.disks.iter().find(|(source_serial, _)| source_serial == serial)?;
        *disk_bytes
    }

    /// Records the properties that are fixed at boot. A migration's target checks its disks against the source's.
    pub fn build_boot_properties(&self, root: RootDiskContent) -> Result<BootProperties> {
        let describe_disk = |disk: &Disk| {
            let raw_path = storage::get_local_file_path(disk).filter(|_| disk.top.format == Format::Raw);
            let metadata = raw_path.map(|path| path.metadata()).transpose()?;
            anyhow::Ok((disk.serial.clone(), metadata.map(|metadata| metadata.len())))
        };
        let disks = self.disks.iter().map(describe_disk).collect::<Result<Vec<_>>>()?;
        if let Some(Receive { boot_properties, .. }) = self.receive_command {
            ensure!(
                disks == boot_properties.disks,
                "the target's disks {disks:?} differ from the source's {:?}",
                boot_properties.disks,
            );
            return Ok(boot_properties.clone());
        }
        let guest_cpu = cpu_model::resolve_guest_cpu(self.run_config)?;
        Ok(BootProperties {
            root,
            workload: self.setup_command.workload.clone(),
            cpu_model: guest_cpu.cpu_option,
            host_cpu_model: guest_cpu.host_model,
            cpu_requirements: guest_cpu.requirements,
            disks,
        })
    }
}

fn build_setup_command(run_config: &RunConfig, network_settings: Settings) -> Result<SetUp> {
    let Settings { hostname, mtu, resolv_conf, ip_families } = network_settings;
    let guest = &run_config.spec.guest;
    let swap = guest.get_swap();
    let memory_range = run_config.size.memory;
    // The kernel's default size of `/dev/shm` is half of the boot memory, regardless of swap.
    let default_shm_bytes = memory_range.min.0 / 2;
    Ok(SetUp {
        hostname,
        mtu,
        resolv_conf,
        ip_families,
        authorized_key: run_config.spec.enable_ssh.then(ssh::read_public_key).transpose()?,
        sysctl: guest.settings.iter().flat_map(|settings| settings.sysctl.clone()).collect(),
        swap: swap
            .as_ref()
            .map(|swap| Swap { serial: SWAP_DISK_SERIAL.into(), enable: swap.skip_swapon != Some(true) }),
        shm_bytes: swap.and_then(|swap| swap.size.to_units()).filter(|&swap_bytes| swap_bytes > default_shm_bytes),
        workload: workload::build_workload(guest, agent::ProcessContext::default()),
        should_throttle: run_config.spec.autoscaling.is_some() && memory_range.used < memory_range.max,
        ..SetUp::default()
    })
}
