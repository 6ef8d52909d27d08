//! The commands that a live migration's source sends to its target, in order. The target sends only replies and
//! [`TargetExit`].

use qapi::Empty;
use qapi::qmp::HotpluggableCPU;
use serde::{Deserialize, Serialize};

use crate::controller_runner::control::{CpuRequirements, State};
use crate::controller_runner::devices::{PluggedDevice, Volume};
use crate::controller_runner::network::Network;
use crate::runner_image::agent::{Bytes, Workload};
use crate::transport::command::command;

/// Makes the target build an identical machine, and wait for the disks and memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    pub id: String,
    #[serde(rename = "origin")]
    pub boot_properties: BootProperties,
    pub vcpus: Vec<HotpluggableCPU>,
    /// The volumes that are attached in QEMU.
    pub volumes: Vec<PluggedDevice<Volume>>,
    pub networks: Vec<PluggedDevice<Network>>,
    pub post_copy: bool,
}
command!(Receive, "receive", Empty);

/// The values that were resolved when the guest first started, and that might resolve differently on the target.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BootProperties {
    pub root: RootDiskContent,
    pub workload: Workload,
    /// QEMU's `-cpu`.
    pub cpu_model: Option<String>,
    pub host_cpu_model: Option<String>,
    pub cpu_requirements: Option<CpuRequirements>,
    /// Each fixed disk's serial number and, where it is a raw file of the pod, its size in bytes.
    pub disks: Vec<(String, Option<u64>)>,
}

/// The detected content of a root disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RootDiskContent {
    FileSystem,
    Bootable,
    Plain { has_neonvm_init: bool },
}

/// A chunk of a read-only disk that the source pod generated. QEMU cannot mirror to a read-only disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteDiskChunk {
    /// The disk's index in [`BootProperties::disks`].
    #[serde(rename = "disk")]
    pub disk_index: usize,
    pub offset: u64,
    pub content: Bytes,
}
command!(WriteDiskChunk, "write-disk-chunk", Empty);

/// The target replies once it is ready to run the guest. It exits if the source disconnects before that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confirm {}
command!(Confirm, "confirm", Empty);

/// The last message of a target that fails between [`Receive`] and its reply to [`Confirm`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetExit {
    /// The cause of the exit, including QEMU's last lines of standard error.
    pub message: String,
}

impl qapi::Event for TargetExit {
    const NAME: &'static str = "TARGET_EXIT";
}

/// Transfers ownership of the guest to the target. Idempotent, also across connections.
///
/// An error reply means that this target never ran the guest and never will. Any other peer closes the connection
/// instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    /// Whether the target resumes the guest. False if the guest was paused on the source.
    #[serde(rename = "resume")]
    pub should_resume: bool,
    pub state: State,
    pub desired_cpu_count: u32,
    #[serde(rename = "port_open")]
    pub is_agent_port_open: bool,
    /// The guest's SSH port, if Bellows's agent configured it.
    pub ssh_port: Option<u16>,
}
command!(Run, "run", Empty);
