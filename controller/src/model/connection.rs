//! The desired state that the planner sends to a runner, and the state that the runner reports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use bellows_protocol::autoscaling::SetAutoscaling;
use bellows_protocol::control::State;
use bellows_protocol::devices::Devices;
use bellows_protocol::hibernation::SetHibernation;
use bellows_protocol::migration::MigrationCommand;
use bellows_shared::run_config::RunConfig;
use bellows_shared::size::{ByteSize, MilliCpu};
use jiff::Timestamp;

use super::reason::{Cause, Reason};

/// The state of the control connection to a runner.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ConnectionState {
    /// The first connection attempt is in progress, so the status is left unchanged.
    #[default]
    Connecting,
    Down {
        disconnected_at: Timestamp,
        error: String,
    },
    Up(Box<RunnerReport>),
}

impl ConnectionState {
    pub fn get_report(&self) -> Option<&RunnerReport> {
        match self {
            Self::Up(report) => Some(report),
            Self::Connecting | Self::Down { .. } => None,
        }
    }
}

/// The runner to connect to, and the state to request from it.
#[derive(Clone, Debug)]
pub struct RunnerControl {
    pub pod_name: String,
    pub ip: IpAddr,
    pub run_config: Arc<RunConfig>,
    pub desired_state: DesiredState,
}

/// The state that the planner requests from a runner.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredState {
    pub is_paused: bool,
    /// `None` leaves the vCPU count unchanged.
    pub vcpu_count: Option<u32>,
    /// `None` leaves the memory size unchanged.
    pub memory: Option<ByteSize>,
    /// Whether `memory` is requested even if the guest reports that it needs more.
    pub is_shrink_forced: bool,
    /// The CPU limit that the runner's cgroup is about to get.
    pub cpu_quota: Option<MilliCpu>,
    /// `None` leaves the runner's autoscaling settings unchanged.
    pub autoscaling: Option<SetAutoscaling>,
    /// `None` leaves the runner's hibernation settings unchanged.
    pub hibernation: Option<Box<SetHibernation>>,
    /// `None` leaves the volumes and interfaces unchanged.
    pub devices: Option<Devices>,
    /// The volumes to detach even if the guest has them mounted.
    pub forced_volume_names: BTreeSet<String>,
    /// Kubelet's ID of the root disk's image, until the guest has booted.
    pub root_image_id: Option<String>,
    /// The address of each attachment pod, by volume name.
    pub attachments: BTreeMap<String, SocketAddr>,
    /// A migration's UID and the command for it. Until the migration ends, the runner controls pausing.
    pub migration: Option<(String, MigrationCommand)>,
}

impl DesiredState {
    /// Removes the requested changes of size and devices.
    pub fn clear_changes(&mut self) {
        self.vcpu_count = None;
        self.memory = None;
        self.devices = None;
    }
}

/// The last reported state of QEMU, the runner and the guest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunnerReport {
    pub is_booted: bool,
    pub is_paused: bool,
    /// The state that the runner itself reports.
    pub state: State,
    pub cpu_quota: Option<MilliCpu>,

    /// The number of online vCPUs.
    pub vcpu_count: u32,
    /// The vCPU count of the last finished hotplug attempt, successful or not.
    pub attempted_vcpus: Option<u32>,
    /// Why `attempted_vcpus` was not reached.
    pub vcpus_error: Option<Cause>,

    /// The memory that is plugged into the guest.
    pub memory: ByteSize,
    /// The size requested from virtio-mem. The guest may plug up to this size at any time.
    pub requested_memory: ByteSize,
    /// The memory size of the last finished hotplug attempt, successful or not.
    pub attempted_memory: Option<ByteSize>,
    /// QEMU's error, if QEMU rather than the guest prevented reaching `attempted_memory`.
    pub memory_error: Option<String>,
}

impl RunnerReport {
    /// Returns the cause of the pause, if QEMU paused the guest because a disk request failed.
    pub fn describe_disk_error(&self) -> Option<Cause> {
        let disk_name = self.state.blocked_disk_name.as_ref()?;
        Some(match &self.state.disk_error {
            Some(error) => Cause::new(
                Reason::DiskIoError,
                format!("I/O on disk {disk_name} failed: {error}; the guest resumes when a retry succeeds"),
            ),
            None => Cause::new(
                Reason::VolumeFull,
                format!("the volume of disk {disk_name} is full; the guest resumes when it has free space"),
            ),
        })
    }

    /// Whether the guest has finished booting, according to the runner.
    pub fn is_os_running(&self) -> bool {
        self.is_booted && !self.state.is_os_starting && !self.state.is_reboot_looping
    }

    /// Whether the guest has booted, or was started paused.
    pub fn has_started(&self) -> bool {
        self.is_booted || self.is_paused
    }
}

/// Whether the cgroup `quota` matches the CPU `limit`. The systemd cgroup driver rounds up to a whole percent.
pub fn is_quota_for_limit(quota: MilliCpu, limit: MilliCpu) -> bool {
    (limit.0..=limit.0.div_ceil(10).saturating_mul(10)).contains(&quota.0)
}
