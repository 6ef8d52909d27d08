//! Hotpluggable devices: PVC-backed volumes and additional network interfaces.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use qapi::Empty;
use serde::{Deserialize, Serialize};

use crate::controller_runner::network::{Address, Network};
use crate::transport::command::command;

/// A PVC on the guest's SCSI bus.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// The disk's name in the spec.
    pub name: String,
    pub serial: String,
    #[serde(rename = "claim")]
    pub pvc_name: String,
    pub read_only: bool,
    pub mount_path: Option<String>,
}

/// The guest's desired devices: initially in [`DEVICES_ENV`](crate::pod::DEVICES_ENV), and later as a command.
///
/// If a device differs from the attached one of the same name, that one is detached first. The runner retries failures,
/// and defers changes while the guest boots or migrates.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Devices {
    pub volumes: Vec<Volume>,
    pub networks: Vec<Network>,
}
command!(Devices, "bellows-set-devices", Empty);

pub type SetDevices = Devices;

/// The address of each volume's attachment pod, by volume name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAttachments {
    pub addresses: BTreeMap<String, SocketAddr>,
}
command!(SetAttachments, "bellows-set-attachments", Empty);

/// A device's state, from the first request for it until QEMU has deleted it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluggedDevice<T> {
    pub device: T,
    /// The device's index on its bus.
    pub slot: u8,
    pub phase: Phase,
    /// Whether the runner pod itself mounts the volume or, for a network, was assigned the address.
    #[serde(rename = "direct")]
    pub is_provided_by_pod: bool,
    /// The guest's address, if the device is a network interface.
    pub address: Option<Address>,
    /// Why the last attempt to attach or detach `device` failed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Attaching,
    Ready,
    Detaching,
}
