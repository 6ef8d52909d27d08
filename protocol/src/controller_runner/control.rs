//! The runner's own commands and events, which share the controller's connection with QMP.
//!
//! The runner has already negotiated QMP capabilities, so a client may send commands immediately. A new connection
//! replaces the previous one. The runner replies to these commands even while QEMU is unresponsive. It forwards all
//! others to QEMU, and QEMU's events to the client.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use qapi::Empty;
use serde::{Deserialize, Serialize};

use crate::controller_runner::autoscaling::AutoscalingState;
use crate::controller_runner::devices::{PluggedDevice, Volume};
use crate::controller_runner::hibernation::{HibernationState, Phase};
use crate::controller_runner::migration::OutgoingMigration;
use crate::controller_runner::network::Network;
use crate::transport::command::command;

/// The guest's state as the runner observes it. Sent as an event on connection and on each change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub guest: GuestPhase,
    /// `None` if no guest agent reports the online CPU count.
    pub online_cpus: Option<u32>,
    /// The number of boots: 1, plus 1 for each machine reset.
    #[serde(rename = "boots")]
    pub boot_count: u32,
    /// The network interfaces that qemu-guest-agent reports. Empty if the guest does not run it.
    pub interfaces: Vec<Interface>,
    pub volumes: Vec<PluggedDevice<Volume>>,
    pub networks: Vec<PluggedDevice<Network>>,
    /// The disk on which a request has failed. The guest is paused, and the runner retries the request.
    #[serde(rename = "full")]
    pub blocked_disk_name: Option<String>,
    /// The error of the failed request on `blocked_disk_name`. `None` if it is `ENOSPC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_error: Option<String>,
    /// Whether the guest's file systems are frozen.
    #[serde(rename = "frozen")]
    pub is_frozen: bool,
    /// The model that `host-model` resolved to when the guest started.
    pub host_cpu_model: Option<String>,
    /// `None` for an emulated guest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_requirements: Option<Box<CpuRequirements>>,
    pub migration: Option<OutgoingMigration>,
    /// Whether this runner is a migration's target that has not received the guest yet.
    #[serde(rename = "awaited")]
    pub is_awaiting_migration: bool,
    /// Whether a guest that boots through firmware has not been detected to run an operating system yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_os_starting: bool,
    /// Whether the guest resets repeatedly, each time shortly after the start of a boot.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_reboot_looping: bool,
    /// Whether the last freeze ended by its timeout, a reboot or a shutdown. The next freeze clears it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_freeze_expired: bool,
    /// Whether a client sent `stop` while a disk error had the guest paused, and has not sent `cont` since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pause_requested: bool,
    /// Set once the runner has read the configuration of a plain root image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_image: Option<Box<RootImage>>,
    /// `None` if the runner does not support autoscaling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<AutoscalingState>,
    /// `None` unless the guest was started with `spec.hibernation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hibernation: Option<Box<HibernationState>>,
}

impl State {
    /// False from the start of a hibernation until the end of the wake.
    pub fn is_awake(&self) -> bool {
        self.hibernation.as_ref().is_none_or(|hibernation| hibernation.phase == Phase::Awake)
    }

    /// Whether a volume or an interface is in any phase other than `Ready`.
    pub fn is_hotplug_in_progress(&self) -> bool {
        let volume_phases = self.volumes.iter().map(|volume| volume.phase);
        let mut phases = volume_phases.chain(self.networks.iter().map(|network| network.phase));
        phases.any(|phase| phase != crate::devices::Phase::Ready)
    }
}

/// The limit on [`State::root_image`] as JSON. A larger value is not reported.
pub const MAX_ROOT_IMAGE_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RootImage {
    /// Kubelet's `imageID`, from [`SetRootImageId`].
    pub id: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
}

/// Passes kubelet's `imageID` of the root disk's container to a runner whose guest has not booted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetRootImageId {
    pub id: String,
}
command!(SetRootImageId, "bellows-set-root-image-id", Empty);

/// Detaches these volumes, which are `Detaching`, even if the guest has them mounted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForceDetach {
    pub volume_names: BTreeSet<String>,
}
command!(ForceDetach, "bellows-force-detach", Empty);

/// The requirements for the CPU of a migration's target node, in addition to the guest's CPU model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuRequirements {
    pub vendor: String,
    /// The minimum width of a physical address.
    pub address_bits: u32,
    /// The features that the guest has beyond its model.
    pub features: BTreeSet<String>,
    /// The signature of the host's CPU. Set if the target's CPU must be identical.
    pub signature: Option<String>,
}

impl qapi::Event for State {
    const NAME: &'static str = "BELLOWS_STATE";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuestPhase {
    #[default]
    Booting,
    /// The agent has configured the guest or, in a firmware boot, QEMU runs.
    Ready,
}

/// A network interface inside the guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub mac: Option<String>,
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryState {}
command!(QueryState, "bellows-query-state", State);

/// Brings exactly `count` CPUs online, lowest index first, and returns the number that are online.
///
/// Waits up to three seconds for hotplugged CPUs to appear. Fails while [`State::online_cpus`] is `None` or the guest
/// is paused. The last count is restored after a reboot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetOnlineCpus {
    pub count: u32,
}
command!(SetOnlineCpus, "bellows-online-cpus", u32);

/// Queries the guest's available memory, in bytes. Bellows's agent includes free swap. A guest that boots through
/// firmware reports through its virtio-balloon driver, without swap.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryAvailableMemory {}
command!(QueryAvailableMemory, "bellows-available-memory", u64);

/// Queries the CPU limit of the runner's cgroup, in millicores. `None` if there is no limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryCpuQuota {}
command!(QueryCpuQuota, "bellows-cpu-quota", Option<u32>);

/// Replaces the runner's credentials for new connections. All fields are PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenewCredentials {
    pub certificate: String,
    pub key: String,
    #[serde(rename = "trust")]
    pub trust_bundle: String,
}
command!(RenewCredentials, "bellows-renew", Empty);

/// Flushes the guest's file systems and blocks writes, until [`Thaw`] or for `seconds`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeze {
    pub seconds: u32,
}
command!(Freeze, "bellows-freeze", Empty);

/// Ends a freeze. Fails while [`State::is_freeze_expired`] is set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thaw {}
command!(Thaw, "bellows-thaw", Empty);

/// Runs `command` in the guest, like a pod's `exec` probe, and kills it after `timeout_seconds`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exec {
    pub command: Vec<String>,
    pub timeout_seconds: u32,
}
command!(Exec, "bellows-exec", ExecResult);

impl Exec {
    /// Returns the timeout for the reply: `timeout_seconds` plus 5 s.
    pub fn get_reply_timeout(&self) -> Duration {
        Duration::from_secs(u64::from(self.timeout_seconds) + 5)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecResult {
    /// The exit code, or 128 plus the number of the signal that killed the command.
    pub code: i32,
    /// The beginning of the command's combined stdout and stderr.
    pub output: String,
}
