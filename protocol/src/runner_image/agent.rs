//! The protocol between the runner and Bellows's guest agent, over a virtio-serial port.
//!
//! On every boot the agent sends [`Hello`]. The runner then sends any [`SetAttributes`] and [`WriteFiles`], then
//! [`SetUp`], then [`Start`]. The agent also handles `SetOnlineCpus`, `QueryAvailableMemory`, `Exec`, `Freeze` and `Thaw` of
//! [`control`](crate::control).
//!
//! Both ends keep several copies of a message in memory, so data that the spec's size limit does not bound is sent in
//! batches.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use qapi::Empty;
use serde::{Deserialize, Serialize};

use crate::transport::command::command;

/// The name of the agent's virtio-serial port.
pub const AGENT_PORT_NAME: &str = "tech.neon.bellows.0";
/// The name of the virtio-serial port whose output goes to the pod's log.
pub const LOG_PORT_NAME: &str = "tech.neon.log.0";
/// The serial number of the root disk.
pub const ROOT_DISK_NAME: &str = "rootdisk";
/// The serial number of the read-only disk with the SSH server, busybox and the kernel's modules.
pub const TOOLS_DISK_SERIAL: &str = "bellows.tools";
/// The mount point of the tools disk in the guest.
pub const TOOLS_DIRECTORY: &str = "/.bellows";
/// The init of an image from NeonVM's builder.
pub const NEONVM_INIT: &str = "/neonvm/bin/init";
/// The port of the agent's SSH server. Port 22 remains available to the image's own server.
pub const SSH_PORT: u16 = 20022;

/// Contains the device number of the agent's mount on `/dev/shm`, if the image's init is expected to mount over it.
pub const SHM_DEVICE_FILE: &str = "/.bellows/run/shm-device";

/// The limit on the output in the reply to `Exec`. After JSON escaping, the reply still fits one write to
/// [`AGENT_PORT_NAME`].
pub const MAX_EXEC_OUTPUT_BYTES: usize = 4096;

/// The agent has started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {}

impl qapi::Event for Hello {
    const NAME: &'static str = "HELLO";
}

/// The number of CPUs that are online has changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CpusChanged {
    pub online_count: u32,
}

impl qapi::Event for CpusChanged {
    const NAME: &'static str = "CPUS_CHANGED";
}

/// The guest's command has exited, and the guest has no unwritten data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exited {
    /// The exit code, or 128 plus the number of the signal that killed the command.
    pub code: i32,
    /// Whether the OOM killer killed the command, or another process shortly before the command exited.
    pub is_out_of_memory: bool,
}

impl qapi::Event for Exited {
    const NAME: &'static str = "EXITED";
}

/// Configures the guest for the workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SetUp {
    /// Set if the root disk may be larger than its file system.
    pub grow_root: Option<RootResizePolicy>,
    pub hostname: String,
    pub mtu: u32,
    pub resolv_conf: String,
    pub ip_families: IpFamilies,
    /// `None` disables SSH.
    pub authorized_key: Option<String>,
    /// Lines of a `sysctl.conf`.
    pub sysctl: Vec<String>,
    pub swap: Option<Swap>,
    /// The size of `/dev/shm`. `None` selects the kernel's default.
    pub shm_bytes: Option<u64>,
    /// The serial numbers of the PVC-backed data disks. The agent waits for them before it mounts anything.
    pub pvc_serials: Vec<String>,
    pub mounts: Vec<Mount>,
    /// Extended attributes for the root disk's files. They are sent in [`SetAttributes`].
    #[serde(skip)]
    pub attributes: Vec<Attribute>,
    pub workload: Workload,
    /// The initial value of [`SampleLoad::should_throttle`].
    pub should_throttle: bool,
}
command!(SetUp, "set-up", Init);

/// The IP families in which the guest's traffic is routed. Its link to the pod always has IPv4 addresses.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct IpFamilies {
    pub has_ipv4: bool,
    pub has_ipv6: bool,
}

/// The guest's init process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Init {
    /// `/neonvm/bin/init`, which configures the network, SSH and sysctls, and runs the command.
    NeonVm,
    /// The agent, with the command as its child.
    Command,
    /// `/sbin/init`.
    System,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Swap {
    pub serial: String,
    pub enable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub path: String,
    pub read_only: bool,
    pub source: Source,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// An ext4 file system, with these mount options.
    Disk {
        serial: String,
        options: Vec<String>,
    },
    Tmpfs {
        size_bytes: u64,
    },
    /// The files from [`WriteFiles`].
    Files(FileVolume),
}

/// Waits for a hot-added disk, and mounts it unless it is mounted. Idempotent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddDisk {
    pub serial: String,
    pub mount: Option<Mount>,
}
command!(AddDisk, "add-disk", Empty);

/// Unmounts a disk from `path` and flushes it. Fails while the disk is in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseDisk {
    pub serial: String,
    pub path: Option<String>,
}
command!(ReleaseDisk, "release-disk", Empty);

/// The volume of a ConfigMap or a Secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileVolume {
    pub disk_name: String,
    /// The volume's directory in the runner container.
    #[serde(skip)]
    pub runner_path: PathBuf,
}

/// One batch of the files of a [`FileVolume`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WriteFiles {
    pub disk_name: String,
    pub files: Vec<File>,
    /// Discards the batches of an unfinished transfer.
    pub is_first: bool,
    /// Atomically replaces the disk's files with those of all batches.
    pub is_last: bool,
}
command!(WriteFiles, "write-files", Empty);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub mode: u32,
    pub content: Bytes,
}

/// One batch of [`SetUp::attributes`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetAttributes {
    pub attributes: Vec<Attribute>,
}
command!(SetAttributes, "set-attributes", Empty);

/// An extended attribute of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attribute {
    pub path: Bytes,
    pub name: Bytes,
    pub value: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bytes(#[serde(with = "qapi_spec::base64")] pub Vec<u8>);

/// The command that the guest runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    /// If empty, the image's init runs.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub context: ProcessContext,
}

/// A process's environment, working directory and credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessContext {
    pub env: BTreeMap<String, String>,
    pub working_directory: Option<String>,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Starts the workload, once the guest has all of its CPUs and memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {}
command!(Start, "start", Empty);

/// Samples the guest's load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleLoad {
    /// Whether an [`Init::Command`] workload is throttled before it allocates the [reserve](compute_memory_reserve).
    /// The limit is derived from this sample, and applies until the next.
    pub should_throttle: bool,
}
command!(SampleLoad, "sample-load", Load);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// The number of threads that are running or runnable.
    pub runnable_count: Option<u32>,
    pub memory: MemoryUsage,
}

/// `MemTotal`, `MemAvailable`, `MemFree` and `Committed_AS`, and the cumulative size of evicted page cache that was read again.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MemoryUsage {
    pub total_bytes: u64,
    pub available_bytes: u64,
    pub free_bytes: u64,
    pub committed_bytes: u64,
    pub refault_bytes: u64,
}

/// Returns the memory that stays available while the workload is throttled. It covers the allocations that a throttled
/// workload still makes, and the kernel's metadata for hotplugged memory: 1/64 of up to four times `total_bytes`, which
/// cannot be allocated from that movable memory itself.
pub fn compute_memory_reserve(total_bytes: u64) -> u64 {
    (total_bytes / 8).max(56 << 20)
}

/// Corrects the guest's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetClock {
    pub now: SystemTime,
}
command!(SetClock, "set-clock", Empty);

/// Requests the workload to stop. Fails if the guest shuts down only on an ACPI power button event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShutDown {
    /// The number of the signal that is sent to the guest's command.
    pub stop_signal: i32,
}
command!(ShutDown, "shut-down", Empty);

/// Whether a failure to grow the root file system fails the boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RootResizePolicy {
    Required,
    IfPossible,
}
