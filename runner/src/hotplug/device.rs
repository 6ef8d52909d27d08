//! The hotplug steps that differ between volumes and network interfaces.

use anyhow::Result;
use bellows_protocol::qmp::Client;
use serde_json::Value;

use super::inventory::Hotplug;
use super::slots::DeviceKind;

/// The name of a QMP command, and its arguments.
pub type QmpCommand = (&'static str, Value);

/// Each step may be repeated after it has failed. `device_id` is the device's ID in QEMU.
pub trait Device: DeviceKind {
    /// Prepares the device's backend in the pod, and returns the command that adds it to QEMU.
    async fn open_backend(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<QmpCommand>;
    /// Replaces the backend of a plugged device, if that is necessary.
    async fn refresh_backend(&self, _: &Hotplug, _monitor: &Client, _device_id: &str) -> Result<()> {
        Ok(())
    }
    /// Returns the arguments of `device_add`.
    fn build_device_arguments(&self, hotplug: &Hotplug, device_id: &str, slot: u8) -> Value;
    async fn configure_in_guest(&self, hotplug: &Hotplug, device_id: &str, agent: &Client) -> Result<()>;
    /// Fails while unplugging the device could lose the guest's data.
    async fn release_in_guest(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<()>;
    /// Returns the command that reverts the one from [`Self::open_backend`].
    fn build_backend_removal(device_id: &str) -> QmpCommand;
    async fn close_backend(&self, hotplug: &Hotplug, monitor: &Client, device_id: &str) -> Result<()>;
}
