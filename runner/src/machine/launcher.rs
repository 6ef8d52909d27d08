//! Starts QEMU for a machine: once for its boot or migration, and again for each wake from hibernation.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use bellows_protocol::qmp::Client;

use super::cpu;
use crate::network::tap;
use crate::qemu::block::{self, PvcDisk};
use crate::qemu::command_line::{LaunchOptions, build_arguments};
use crate::qemu::description::{Accelerator, MachineDescription};
use crate::qemu::socket::QemuSocket;
use crate::qemu::{self, Qemu};

pub struct Launcher {
    pub description: MachineDescription,
    pub monitor_socket: QemuSocket,
    pub agent_socket: QemuSocket,
    should_pin_vcpus: bool,
    resources: Mutex<LaunchResources>,
}

struct LaunchResources {
    options: LaunchOptions,
    /// Owns every descriptor in the description and in `options`.
    descriptors: Vec<OwnedFd>,
    process: Option<Qemu>,
}

impl Launcher {
    pub(super) fn new(
        description: MachineDescription,
        options: LaunchOptions,
        descriptors: Vec<OwnedFd>,
        monitor_socket: QemuSocket,
        should_pin_vcpus: bool,
    ) -> Self {
        let resources = Mutex::new(LaunchResources { options, descriptors, process: None });
        Self { description, monitor_socket, agent_socket: QemuSocket::default(), should_pin_vcpus, resources }
    }

    /// Starts QEMU paused, and connects both sockets to it. If `is_incoming`, QEMU waits for a guest's state.
    pub async fn launch_qemu(&self, monitor: &Client, is_incoming: bool) -> Result<()> {
        let mut description = self.description.clone();
        if is_incoming && !description.size.all_cpus_present {
            // The other vCPUs of the saved guest are hotplugged.
            description.size.cpu_count = 1;
        }
        let mut options = LaunchOptions { is_incoming, ..self.lock_resources().options.clone() };
        // A vhost-net descriptor belongs to the first process that uses it.
        let uses_vhost = tap::uses_vhost(&description.nic.driver, description.accelerator != Accelerator::Kvm);
        let vhost_queues = options.tap_queues.iter().filter(|_| uses_vhost);
        let vhost_queues: Result<Vec<_>, _> =
            vhost_queues.map(|_| File::options().read(true).write(true).open(tap::VHOST_NET_PATH)).collect();
        let vhost_queues = vhost_queues.with_context(|| format!("cannot open {}", tap::VHOST_NET_PATH))?;
        options.vhost_queues = vhost_queues.iter().map(AsRawFd::as_raw_fd).collect();
        let mut descriptors = Vec::from_iter(self.lock_resources().descriptors.iter().map(AsRawFd::as_raw_fd));
        descriptors.extend(&options.vhost_queues);

        let agent_listener = qemu::bind_socket(&Path::new(qemu::SOCKET_DIRECTORY).join(qemu::AGENT_SOCKET))?;
        let arguments = build_arguments(&description, &options);
        let process = Qemu::start(arguments, descriptors, &self.monitor_socket, monitor).await?;
        self.lock_resources().process = Some(process);
        self.agent_socket.connect(agent_listener.accept().await?.0);
        Ok(())
    }

    /// Pins the vCPUs of a guest with dedicated CPUs. They must all be plugged.
    pub async fn pin_vcpus(&self, monitor: &Client) -> Result<()> {
        if self.should_pin_vcpus { cpu::pin_vcpus(monitor).await } else { Ok(()) }
    }

    /// Kills QEMU without closing the sockets' clients, and returns the tail of its stderr.
    pub async fn kill_qemu(&self) -> Result<String> {
        self.monitor_socket.disconnect();
        self.agent_socket.disconnect();
        let Some(process) = self.take_process() else { return Ok(String::new()) };
        Ok(process.kill().await.context("cannot kill QEMU")?.1)
    }

    pub fn take_process(&self) -> Option<Qemu> {
        self.lock_resources().process.take()
    }

    /// Returns `None` while there is no QEMU.
    pub fn read_cpu_time(&self) -> Option<Duration> {
        self.lock_resources().process.as_ref()?.read_cpu_time()
    }

    /// Returns a duplicate descriptor for each queue of the primary tap device.
    pub fn clone_tap_queues(&self) -> Result<Vec<OwnedFd>> {
        let LaunchResources { options, descriptors, .. } = &*self.lock_resources();
        let queues = descriptors.iter().filter(|descriptor| options.tap_queues.contains(&descriptor.as_raw_fd()));
        Ok(queues.map(OwnedFd::try_clone).collect::<Result<_, _>>()?)
    }

    /// Locks the PVCs that are not hotpluggable, while there is no QEMU.
    pub fn lock_boot_disks(&self) -> nix::Result<()> {
        self.description.disks.iter().try_for_each(|disk| match disk.top.file {
            block::File::Pvc(pvc) => self.lock_pvc(pvc),
            _ => Ok(()),
        })
    }

    pub fn lock_pvc(&self, pvc: PvcDisk) -> nix::Result<()> {
        let resources = self.lock_resources();
        let descriptor = resources.descriptors.iter().find(|descriptor| descriptor.as_raw_fd() == pvc.descriptor);
        descriptor.filter(|_| pvc.uses_locks).map_or(Ok(()), |descriptor| block::lock_writable_disk(descriptor.as_fd()))
    }

    /// Closes the disk of a volume that has been detached.
    pub fn close_hotplug_descriptor(&self, descriptor_number: RawFd) {
        let mut resources = self.lock_resources();
        resources.options.hotplug_descriptors.retain(|&number| number != descriptor_number);
        resources.descriptors.retain(|descriptor| descriptor.as_raw_fd() != descriptor_number);
    }

    fn lock_resources(&self) -> MutexGuard<'_, LaunchResources> {
        self.resources.lock().expect("the mutex is not poisoned")
    }
}
