//! PID 1 of a VM node. It switches from the initramfs to the root disk, and runs the components of a container node.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::chroot;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::sethostname;

use super::cgroups::Hierarchies;
use super::init::{set_default_environment, supervise_components};
use super::ip_family::IpFamily;
use super::machine::Machine;
use super::mounts::{KUBELET_SYSCTLS, mount_file_system, set_mount_flags};
use super::paths::MODULE_DIRECTORY;
use super::vm_nodes::{cpu_capacity, nfs};
use super::{components, network};
use crate::cache::{list_recursively, write_file};
use crate::process::RunCommand;

/// Without udev, these drivers are not loaded on demand.
const DRIVERS: [&str; 8] = ["kvm_amd", "loop", "nf_conntrack", "nfsv4", "overlay", "tun", "vhost_net", "virtio_net"];
/// The vendor and device ID of QEMU's `edu` device.
const VFIO_DEVICE_ID: &str = "1234:11e8";
const MAX_OPEN_FILES: u64 = 1 << 20;

pub fn run_init(node: Machine, ip_family: IpFamily) -> Result<!> {
    set_default_environment();
    setrlimit(Resource::RLIMIT_NOFILE, MAX_OPEN_FILES, MAX_OPEN_FILES)?;
    sethostname(node.to_string())?;
    switch_root()?;
    Command::new("modprobe").arg("--all").args(DRIVERS).run_checked()?;
    Command::new("modprobe").args(["vfio-pci", &format!("ids={VFIO_DEVICE_ID}")]).run_checked()?;
    for (sysctl_name, value) in KUBELET_SYSCTLS {
        write_file(&Path::new("/proc/sys").join(sysctl_name), value)?;
    }
    cpu_capacity::advertise_cpus()?;
    cpu_capacity::equalize_cpu_weights()?;
    network::configure_vm_node(node, ip_family)?;
    nfs::mount_shared_directory(node)?;
    set_mount_flags(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_SHARED)?;
    let exec_server_command_line = format!("xtask --cache=/ as-root exec-server {node}");
    supervise_components(
        &[components::build_node_command_lines(node, ip_family), vec![exec_server_command_line]].concat(),
    )
}

fn switch_root() -> Result<()> {
    mount_file_system("devtmpfs", Path::new("/dev"), MsFlags::empty(), "")?;
    for module_path in list_recursively(&Path::new("/").join(MODULE_DIRECTORY))? {
        finit_module(File::open(&module_path)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("cannot load the kernel module {}", module_path.display()))?;
    }
    for (device, target, flags) in [
        ("/dev/vda", "/new", MsFlags::MS_NOATIME),
        ("/dev/vdb", "/new/usr", MsFlags::MS_RDONLY),
        ("/dev/vdc", "/new/opt/kubernetes", MsFlags::MS_RDONLY),
    ] {
        fs::create_dir_all(target)?;
        mount(Some(device), target, Some("ext4"), flags, None::<&str>)
            .with_context(|| format!("cannot mount {device} on {target}"))?;
    }
    env::set_current_dir("/new")?;
    mount(Some("."), "/", None::<&str>, MsFlags::MS_MOVE, None::<&str>)?;
    chroot(".")?;
    env::set_current_dir("/")?;
    for (file_system_type, target, options) in [
        ("devtmpfs", "/dev", ""),
        ("devpts", "/dev/pts", ""),
        ("proc", "/proc", ""),
        ("sysfs", "/sys", ""),
        ("tmpfs", "/run", "mode=755"),
        ("tmpfs", "/tmp", ""),
    ] {
        mount_file_system(file_system_type, Path::new(target), MsFlags::empty(), options)?;
    }
    Hierarchies::V2.mount_hierarchies()
}
