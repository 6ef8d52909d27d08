//! QEMU's command-line arguments.

mod kernel;
pub mod options;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use bellows_protocol::agent;
use bellows_protocol::pod::CacheMode;

use self::options::Options;
use super::block::{File, Layer, PvcDisk, format_disk_node_name, format_fdset_path};
use super::description::{
    Accelerator, Bus, Disk, Efi, INITRAMFS_PATH, Loader, MachineDescription, MachineSize, Nic, PORTABLE_ADDRESS_BITS,
};
use super::devices::{
    PCI_BUS, SCSI_BUS, VIRTIO_MEM_BLOCK_BYTES, build_nic_arguments, count_disk_queues, get_error_actions,
};
use super::{AGENT_SOCKET, QMP_SOCKET};

const MIB: u64 = 1 << 20;
/// The size of TCG's translation block cache.
const TRANSLATION_CACHE_BYTES: u64 = 64 * MIB;
const SANDBOX_OPTIONS: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";
/// `max` without the features that enable five-level paging and fast string instructions, which are slow to emulate.
const EMULATED_CPU: &str = "max,la57=off,erms=off,fsrm=off,fsrs=off,fzrm=off";
/// Added to the base memory of an emulated guest that also has hotpluggable memory. During a migration, when QEMU
/// resets dirty tracking in TCG for a RAM block whose size is a multiple of 256 KiB, it uses the address of the first
/// block. That is the hotpluggable one, so writes to the base memory would be lost, or QEMU would abort. Blocks of
/// other sizes are processed page by page.
const BASE_MEMORY_PADDING_BYTES: u64 = 8 << 10;
const PORTS_PER_SATA_CONTROLLER: usize = 6;

/// The settings and open descriptors of one QEMU process, which are not part of the virtual hardware.
#[derive(Clone, Debug, Default)]
pub struct LaunchOptions {
    /// An open `/dev/kvm`. If `None`, QEMU opens the device itself under [`Accelerator::Kvm`].
    pub kvm_descriptor: Option<RawFd>,
    /// One descriptor of the tap device for each queue of the NIC.
    pub tap_queues: Vec<RawFd>,
    /// An open `/dev/vhost-net` for each queue, or none.
    pub vhost_queues: Vec<RawFd>,
    /// The descriptors of disks that are hotplugged after the start.
    pub hotplug_descriptors: Vec<RawFd>,
    /// Receives the console's output. It must be open for writing only.
    pub log_descriptor: RawFd,
    pub socket_directory: PathBuf,
    /// A port on the loopback interface with a QMP monitor for manual use.
    pub manual_qmp_port: Option<u16>,
    pub is_paused: bool,
    /// Whether QEMU waits for an incoming migration instead of booting.
    pub is_incoming: bool,
}

/// Builds QEMU's arguments. QEMU must inherit every descriptor in `machine` and `launch_options`.
pub fn build_arguments(machine: &MachineDescription, launch_options: &LaunchOptions) -> Vec<String> {
    let mut arguments = Arguments::new(&launch_options.socket_directory);
    arguments.add_board(machine);
    arguments.add_cpus(machine, launch_options.kvm_descriptor);
    if let Some(port) = launch_options.manual_qmp_port {
        arguments.add_option("-qmp", format!("tcp:127.0.0.1:{port},server=on,wait=off"));
    }
    // This must be the first virtio device, as NeonVM's images log to `/dev/vport0p1`.
    arguments.add_consoles(machine, launch_options);
    arguments.add_memory(machine);
    arguments.add_pci_bridge();
    arguments.add_loader(machine, &launch_options.socket_directory);
    arguments.add_disks(&machine.disks, count_disk_queues(machine.size.max_cpu_count));
    arguments.add_nic(&machine.nic, machine.size.max_cpu_count, launch_options);
    for device in &machine.host_devices {
        arguments.add_option("-device", device);
    }
    for &descriptor in &launch_options.hotplug_descriptors {
        arguments.add_descriptor(descriptor);
    }
    if launch_options.is_incoming {
        arguments.add_option("-incoming", "defer");
    }
    if launch_options.is_paused {
        arguments.0.push("-S".into());
    }
    arguments.0
}

/// Builds the arguments of a QEMU without a machine, whose only block node is `pvc`, read-only and named as disk 0.
pub fn build_storage_arguments(socket_directory: &Path, pvc: PvcDisk) -> Vec<String> {
    let mut arguments = Arguments::new(socket_directory);
    arguments.add_option("-machine", "none");
    arguments.add_option("-display", "none");
    arguments.add_descriptor(pvc.descriptor);
    arguments.add_option("-blockdev", Layer::from(pvc).build_node(Some(&format_disk_node_name(0)), true));
    arguments.0
}

struct Arguments(Vec<String>);

impl Arguments {
    fn new(socket_directory: &Path) -> Self {
        let mut arguments = Self(["-nodefaults", "-no-user-config"].map(String::from).into());
        arguments.add_option("-sandbox", SANDBOX_OPTIONS);
        arguments.add_option("-chardev", build_socket_chardev("qmp", &socket_directory.join(QMP_SOCKET)));
        arguments.add_option("-mon", "chardev=qmp,mode=control");
        arguments
    }

    fn add_option(&mut self, flag: &str, value: impl Display) {
        self.0.extend([flag.into(), value.to_string()]);
    }

    /// Adds an inherited `descriptor` to its own fd set, and returns the path by which QEMU opens it.
    fn add_descriptor(&mut self, descriptor: RawFd) -> String {
        self.add_option("-add-fd", format!("fd={descriptor},set={descriptor}"));
        format_fdset_path(descriptor)
    }

    fn add_board(&mut self, machine: &MachineDescription) {
        self.add_option("-name", Options::new(&machine.name));
        let machine_type = Options::new(&machine.board.machine_type);
        // Merged pages are a side channel between tenants.
        self.add_option(
            "-machine",
            format!("{machine_type},sata=off,smbus=off,vmport=off,dump-guest-core=off,mem-merge=off"),
        );
        self.add_option("-uuid", &machine.uuid);
        let smbios_fields = machine.board.smbios.iter();
        self.add_option(
            "-smbios",
            smbios_fields.fold(Options::new("type=1"), |options, (name, value)| options.set_property(name, value)),
        );
        // The firmware must not probe or boot from data disks.
        self.add_option("-boot", "strict=on");
        self.add_option("-device", "pvpanic-pci");
        self.add_option("-action", "panic=shutdown");
        // A suspended guest would be reported as running while its vCPUs are halted.
        self.add_option("-global", "ICH9-LPC.disable_s3=1");
        self.add_option("-global", "ICH9-LPC.disable_s4=1");
    }

    fn add_cpus(&mut self, machine: &MachineDescription, kvm_descriptor: Option<RawFd>) {
        let (accelerator, default_model) = match machine.accelerator {
            Accelerator::Kvm => {
                let device_path = kvm_descriptor.map(|descriptor| self.add_descriptor(descriptor));
                (Options::new("kvm").set_optional_property("device", device_path).to_string(), "host")
            }
            Accelerator::Emulator { .. } => {
                (format!("tcg,thread=multi,tb-size={}", TRANSLATION_CACHE_BYTES / MIB), EMULATED_CPU)
            }
        };
        self.add_option("-accel", accelerator);
        let is_emulated = matches!(machine.accelerator, Accelerator::Emulator { .. });
        let cpu_options = Options::from_escaped(machine.board.cpu_model.as_deref().unwrap_or(default_model));
        self.add_option(
            "-cpu",
            cpu_options.set_optional_property("phys-bits", is_emulated.then_some(PORTABLE_ADDRESS_BITS)),
        );
        let MachineSize { cpu_count: cpus, max_cpu_count: max_cpus, all_cpus_present, .. } = machine.size;
        let present_cpu_count = if all_cpus_present { max_cpus } else { cpus };
        let [socket_count, core_count, thread_count] = machine.board.topology;
        self.add_option(
            "-smp",
            format!(
                "{present_cpu_count},maxcpus={max_cpus},sockets={socket_count},cores={core_count},\
                 threads={thread_count}"
            ),
        );
    }

    fn add_memory(&mut self, MachineDescription { size, accelerator, .. }: &MachineDescription) {
        // An unused function of the chipset's slot, so that the addresses of other devices do not change.
        self.add_option("-device", "virtio-balloon-pci,id=balloon,addr=1f.7,free-page-reporting=on");
        // Linux uses only whole memory blocks of a device, and its blocks are larger in a large machine.
        let block_bytes = if size.min_memory_bytes < 60 << 30 { 128 * MIB } else { 2048 * MIB };
        let hotpluggable_bytes = (size.max_memory_bytes - size.min_memory_bytes).next_multiple_of(block_bytes);
        if hotpluggable_bytes == 0 {
            return self.add_option("-m", format!("{}B", size.min_memory_bytes));
        }
        let base_bytes =
            size.min_memory_bytes + if matches!(accelerator, Accelerator::Kvm) { 0 } else { BASE_MEMORY_PADDING_BYTES };
        self.add_option("-m", format!("{base_bytes}B,maxmem={}B", base_bytes + hotpluggable_bytes));
        self.add_option("-object", format!("memory-backend-ram,id=hotmem-ram,size={hotpluggable_bytes},reserve=off"));
        let plugged_bytes = size.memory_bytes - size.min_memory_bytes;
        let device = Options::from_escaped("virtio-mem-pci,id=hotmem,memdev=hotmem-ram");
        self.add_option(
            "-device",
            device.set_property("block-size", VIRTIO_MEM_BLOCK_BYTES).set_property("requested-size", plugged_bytes),
        );
    }

    fn add_consoles(&mut self, machine: &MachineDescription, launch_options: &LaunchOptions) {
        let log_path = self.add_descriptor(launch_options.log_descriptor);
        let socket_directory = &launch_options.socket_directory;
        let login_chardev = build_socket_chardev("login", &socket_directory.join("console.sock"))
            .set_property("server", "on")
            .set_property("wait", "off");
        self.add_option("-device", "virtio-serial-pci,max_ports=4");
        self.add_option("-chardev", build_socket_chardev("agent", &socket_directory.join(AGENT_SOCKET)));
        self.add_option("-serial", "chardev:login");
        let agent_port_name = match machine.loader {
            Loader::Kernel { .. } => {
                self.add_option("-chardev", login_chardev);
                self.add_option("-chardev", format!("file,id=console,path={log_path},append=on"));
                self.add_option("-serial", "chardev:console");
                self.add_option("-chardev", format!("file,id=log,path={log_path},append=on"));
                self.add_option("-device", format!("virtserialport,chardev=log,nr=1,name={}", agent::LOG_PORT_NAME));
                agent::AGENT_PORT_NAME
            }
            Loader::Firmware { .. } => {
                self.add_option(
                    "-chardev",
                    login_chardev.set_property("logfile", log_path).set_property("logappend", "on"),
                );
                "org.qemu.guest_agent.0"
            }
        };
        self.add_option("-device", format!("virtserialport,id=agent,chardev=agent,nr=2,name={agent_port_name}"));
    }

    /// SHPC is off because a guest would otherwise ignore ACPI hotplug, which QEMU uses. The BIOS assigns no I/O or
    /// memory windows to an empty bridge without explicit reservations.
    fn add_pci_bridge(&mut self) {
        let reservations = "io-reserve=4K,mem-reserve=8M,pref32-reserve=2M";
        self.add_option("-device", format!("pci-bridge,id={PCI_BUS},chassis_nr=1,shpc=off,{reservations}"));
    }

    fn add_loader(&mut self, machine: &MachineDescription, socket_directory: &Path) {
        match &machine.loader {
            Loader::Kernel { image, movable_ratio, append } => {
                self.add_option("-display", "none");
                self.add_option("-machine", "i8042=off");
                self.add_option("-kernel", image.display());
                self.add_option("-initrd", INITRAMFS_PATH);
                self.add_option(
                    "-append",
                    kernel::build_command_line(machine, movable_ratio.as_deref(), append.as_deref()),
                );
            }
            Loader::Firmware { efi, tablet } => {
                self.add_option("-device", "VGA");
                self.add_option("-vnc", Options::new(format!("unix:{}", socket_directory.join("vnc.sock").display())));
                // UEFI assigns windows only to a bridge that has a device.
                self.add_option("-device", format!("virtio-rng-pci,bus={PCI_BUS},addr=0"));
                if *tablet {
                    self.add_option("-device", "qemu-xhci");
                    self.add_option("-device", "usb-tablet");
                }
                if let Some(efi) = efi {
                    self.add_efi(efi);
                }
            }
        }
    }

    fn add_efi(&mut self, efi: &Efi) {
        let build_flash_options = || Options::new("if=pflash").set_property("format", "raw");
        self.add_option(
            "-drive",
            build_flash_options().set_property("readonly", "on").set_property("file", efi.get_code_path()),
        );
        self.add_option("-drive", build_flash_options().set_property("file", efi.variables.display()));
        if efi.secure_boot {
            // Only the firmware may write the flash, or the guest's kernel could replace the Secure Boot keys.
            self.add_option("-machine", "smm=on");
            self.add_option("-global", "driver=cfi.pflash01,property=secure,value=on");
        }
    }

    fn add_disks(&mut self, disks: &[Disk], queue_count: u32) {
        self.add_option("-device", format!("virtio-scsi-pci,id=scsi,num_queues={queue_count}"));
        for (index, disk) in disks.iter().enumerate() {
            let node_name = format_disk_node_name(index);
            for descriptor in disk.list_descriptors() {
                self.add_descriptor(descriptor);
            }
            let mut top_node = disk.top.build_node(Some(&node_name), disk.read_only);
            if let Some(base) = &disk.base {
                top_node["backing"] = base.build_node(None, true);
            }
            self.add_option("-blockdev", top_node);

            let bus_index = disks[..index].iter().filter(|other_disk| other_disk.bus == disk.bus).count();
            let device = match disk.bus {
                Bus::Virtio => Options::new("virtio-blk-pci").set_property("num-queues", queue_count),
                Bus::Scsi => {
                    let scsi_options = Options::new("scsi-hd")
                        .set_property("bus", SCSI_BUS)
                        .set_property("scsi-id", 0)
                        .set_property("lun", bus_index);
                    scsi_options.set_property("device_id", &disk.serial)
                }
                Bus::Sata => {
                    let (controller_index, port_index) =
                        (bus_index / PORTS_PER_SATA_CONTROLLER, bus_index % PORTS_PER_SATA_CONTROLLER);
                    if port_index == 0 {
                        self.add_option("-device", format!("ich9-ahci,id=sata{controller_index}"));
                    }
                    // The only read-only SATA device is an optical drive.
                    let driver = if disk.read_only { "ide-cd" } else { "ide-hd" };
                    Options::new(driver).set_property("bus", format!("sata{controller_index}.{port_index}"))
                }
            };
            let is_write_through = matches!(disk.top.file, File::Pvc(PvcDisk { cache: CacheMode::WriteThrough, .. }));
            let device = device.set_optional_property("write-cache", is_write_through.then_some("off"));
            let error_actions = get_error_actions(disk.read_only).into_iter();
            let device = error_actions.fold(device, |device, (key, action)| device.set_property(key, action));
            let boot_index = (index == 0).then_some(1);
            self.add_option(
                "-device",
                device
                    .set_property("drive", node_name)
                    .set_property("serial", &disk.serial)
                    .set_optional_property("bootindex", boot_index),
            );
        }
    }

    fn add_nic(&mut self, nic: &Nic, max_cpu_count: u32, launch_options: &LaunchOptions) {
        let join_descriptors =
            |descriptors: &[RawFd]| descriptors.iter().map(RawFd::to_string).collect::<Vec<_>>().join(":");
        let mut tap_options = Options::new("tap")
            .set_property("id", "pod")
            .set_property("fds", join_descriptors(&launch_options.tap_queues));
        if !launch_options.vhost_queues.is_empty() {
            tap_options = tap_options
                .set_property("vhost", "on")
                .set_property("vhostfds", join_descriptors(&launch_options.vhost_queues));
        }
        self.add_option("-netdev", tap_options);
        let mac_address = nic.mac.map(|byte| format!("{byte:02x}")).join(":");
        // QEMU creates devices in JSON syntax after all others, which would move the NIC to another PCI slot.
        self.add_option(
            "-device",
            Options::from_device_json(&build_nic_arguments(&nic.driver, "pod", &mac_address, max_cpu_count)),
        );
    }
}

fn build_socket_chardev(chardev_id: &str, socket_path: &Path) -> Options {
    Options::new("socket").set_property("id", chardev_id).set_property("path", socket_path.display())
}
