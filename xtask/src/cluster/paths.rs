//! Paths in a machine's root file system.

pub const PROGRAM_SEARCH_PATH: &str = "/opt/kubernetes:/usr/sbin:/usr/bin:/opt/cni:/opt/xtask";
/// The control plane's directory for copies of xtask, each named for the component that it runs.
pub const XTASK_DIRECTORY: &str = "/opt/xtask";
pub const CONFIG_DIRECTORY: &str = "/etc/kubernetes";
pub const AUDIT_LOG_PATH: &str = "var/log/audit.jsonl";
/// The directory that containerd searches for CNI plugins.
pub const CNI_DIRECTORY: &str = "/opt/cni";
/// The directory in which Debian installs the CNI plugins.
pub const DEBIAN_CNI_DIRECTORY: &str = "/usr/lib/cni";
pub const BOOT_DIRECTORY: &str = "vm-boot";
pub const SYSTEM_DISK_DIRECTORY: &str = "vm-disks";
/// The subdirectories of the cluster's software directory that QEMU reads. A machine mounts them under the same names.
pub const SOFTWARE_DIRECTORIES: [&str; 2] = [BOOT_DIRECTORY, SYSTEM_DISK_DIRECTORY];
/// The initramfs's modules, whose names sort in load order.
pub const MODULE_DIRECTORY: &str = "modules";
