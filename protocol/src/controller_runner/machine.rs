//! The parts of the virtual hardware that both the controller and the runner address over QMP.

use qapi::qmp::{HotpluggableCPU, device_add};
use serde::Serialize;

use crate::transport::command::command;

/// The QOM path of the virtio-mem device. It is absent if the minimum and maximum memory are equal.
pub const MEMORY_DEVICE_PATH: &str = "/machine/peripheral/hotmem";

/// Queries a size of the virtio-mem device, in bytes. It excludes the boot memory.
#[derive(Clone, Copy, Serialize)]
pub struct QueryHotplugMemory {
    path: &'static str,
    property: &'static str,
}
command!(QueryHotplugMemory, "qom-get", u64);

impl QueryHotplugMemory {
    pub const PLUGGED: Self = Self { path: MEMORY_DEVICE_PATH, property: "size" };
    pub const REQUESTED: Self = Self { path: MEMORY_DEVICE_PATH, property: "requested-size" };
}

/// Builds the command that hotplugs a vCPU into an empty `slot` of `query-hotpluggable-cpus`.
///
/// The vCPU gets no ID, because QEMU frees an ID only some time after the unplug. `device_del` takes its QOM path.
pub fn build_cpu_add_command(slot: &HotpluggableCPU) -> device_add {
    let properties = serde_json::json!(slot.props).as_object().cloned().unwrap_or_default();
    device_add::new(&slot.type_, None, None, properties)
}
