//! Nodes that are emulated VMs. QEMU's emulator implements AMD's SVM, so they have a working KVM on any host, as well
//! as cgroup v2, vhost-net and an IOMMU.
//!
//! ```text
//! container, containerd only ── mke2fs -d ──▶ disk image ──▶ container that runs QEMU ──▶ init
//! ```
//!
//! A node starts as a container, because importing images is many times slower under emulation.

pub mod cpu_capacity;
pub mod exec;
pub mod nfs;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;

use super::handle::Cluster;
use super::ip_family::IpFamily;
use super::machine::Machine;
use super::network;
use super::paths::{BOOT_DIRECTORY, MODULE_DIRECTORY, SYSTEM_DISK_DIRECTORY};
use crate::cache::{self, Cache};
use crate::debian::Selection;
use crate::images::{Files, Kernel, disk, initramfs};
use crate::node_software::NODE_SOFTWARE;
use crate::workspace;

const PACKAGES: &[&str] =
    &["kmod", "linux-image-cloud-amd64", "nfs-ganesha", "nfs-ganesha-vfs", "qemu-system-x86", "seabios"];
const EXCLUDED_PACKAGES: &[&str] = &["dbus", "initramfs-tools", "linux-base", "nfs-common", "rpcbind"];

const DISK_IMAGE: &str = "node.img";
const DISK_SIZE: &str = "32G";
const MEMORY_SIZE: &str = "6G";
/// Disables features that are slow to emulate. With the default of 40 physical address bits, tests could not detect a
/// guest that does not inherit its node's value.
const CPU_MODEL: &str = "max,la57=off,erms=off,fsrm=off,fsrs=off,fzrm=off,mpx=off,pku=off,smap=off,phys-bits=44";
const KERNEL_PARAMETERS: &str =
    "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check net.ifnames=0 intel_iommu=on iommu=pt";

/// Fetches the Debian root filesystem for a cluster with VM nodes, and returns the kernel that it contains.
pub fn fetch_software(cache: &Cache) -> Result<Kernel> {
    let packages = &[NODE_SOFTWARE.packages, PACKAGES].concat();
    let excluded_packages = &[NODE_SOFTWARE.excluded_packages, EXCLUDED_PACKAGES].concat();
    Kernel::from_package(cache, &Selection { name: "vm-nodes", packages, excluded_packages })
}

/// Writes the kernel, the initramfs and the read-only disks that both nodes boot from.
pub fn write_boot_files(cluster: &Cluster, kernel: &Kernel) -> Result<()> {
    let (cache, software_directory) = (&cluster.cache, cluster.get_software_directory());
    let disk_sources =
        [("usr.img", kernel.root.join("usr")), ("kubernetes.img", fs::read_link(cluster.get_program_directory())?)];
    let disk_directory = cache.get_or_create_entry("vm-node-disks", &format!("{disk_sources:?}"), |directory| {
        disk_sources
            .iter()
            .try_for_each(|(name, source)| disk::format_from_directory(cache, source, &directory.join(name), "2G"))
    })?;
    symlink(disk_directory, software_directory.join(SYSTEM_DISK_DIRECTORY))?;

    let boot_directory = software_directory.join(BOOT_DIRECTORY);
    cache::write_file(&boot_directory.join("vmlinuz"), cache::read_file(&kernel.get_image_path())?)?;
    let module_directory =
        initramfs::extract_modules(cache, kernel, &["virtio_pci", "virtio_blk", "crc32c_generic", "ext4"])?;
    let mut files = Files::default();
    files.add_executable("init", cache::read_file(workspace::get_xtask_path())?).add_character_device(
        "dev/console",
        5,
        1,
    );
    cache::write_file(
        &boot_directory.join("initramfs"),
        files.add_tree(MODULE_DIRECTORY, &module_directory)?.to_cpio()?,
    )
}

pub fn has_boot_files(cluster: &Cluster) -> bool {
    cluster.get_software_directory().join(BOOT_DIRECTORY).exists()
}

pub fn has_disk_image(cluster: &Cluster, node: Machine) -> bool {
    cluster.get_root_directory(node).join(DISK_IMAGE).exists()
}

/// Copies the root directory of a stopped node into its disk image.
/// Requires root privileges to preserve file ownership.
pub fn create_disk_image(cluster: &Cluster, node: Machine) -> Result<()> {
    let root_directory = cluster.get_root_directory(node);
    let partial_image = root_directory.with_extension("img");
    disk::format_from_directory(&cluster.cache, &root_directory, &partial_image, DISK_SIZE)?;
    Ok(fs::rename(partial_image, root_directory.join(DISK_IMAGE))?)
}

/// Creates the node's tap devices, unless an earlier boot did. The caller is in the control plane's network namespace.
pub fn create_taps(node: Machine) -> Result<()> {
    for (tap_name, bridge) in get_tap_names(node).iter().zip(network::BRIDGES) {
        if !Path::new("/sys/class/net").join(tap_name).exists() {
            network::run_ip(&format!("tuntap add {tap_name} mode tap vnet_hdr"))?;
        }
        network::run_ip(&format!("link set {tap_name} master {bridge} up"))?;
    }
    Ok(())
}

fn get_tap_names(node: Machine) -> [String; 2] {
    [format!("tap-{node}"), format!("tap-ov-{node}")]
}

/// The node has one vCPU, because an emulated SMP node can hang while its own guest boots.
/// `edu` is the PCI device for VFIO.
pub fn build_qemu_command_line(node: Machine, ip_family: IpFamily) -> String {
    let describe_system_disk = |name: &str| (format!("{SYSTEM_DISK_DIRECTORY}/{name}.img"), "on");
    let drive_arguments = [(DISK_IMAGE.into(), "off"), describe_system_disk("usr"), describe_system_disk("kubernetes")];
    let drive_arguments = drive_arguments.map(|(path, read_only_option)| {
        format!("-drive if=virtio,format=raw,cache=unsafe,discard=unmap,file=/{path},readonly={read_only_option}")
    });
    let nic_arguments = get_tap_names(node).into_iter().zip(0..).map(|(tap_name, index)| {
        format!(
            "-netdev tap,id={tap_name},ifname={tap_name},script=no,downscript=no
            -device virtio-net-pci,netdev={tap_name},mac={},romfile=",
            node.get_mac_address(index)
        )
    });
    format!(
        "qemu-system-x86_64 -nodefaults -no-user-config -display none -serial file:/var/log/console.log
        -machine q35,sata=off -accel tcg,tb-size=1024 -cpu {CPU_MODEL} -smp 1 -m {MEMORY_SIZE}
        -device intel-iommu,intremap=on,caching-mode=on -device edu {} {}
        -kernel /{BOOT_DIRECTORY}/vmlinuz -initrd /{BOOT_DIRECTORY}/initramfs
        -append '{KERNEL_PARAMETERS} -- --cache=/ as-root vm-init {node} {ip_family}'",
        drive_arguments.join(" "),
        nic_arguments.collect::<Vec<_>>().join(" ")
    )
}
