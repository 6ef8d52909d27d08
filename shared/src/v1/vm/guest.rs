//! The guest's virtual hardware and workload.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::cpu_and_devices::{CpuTopology, HostDevice};
use super::disk::RootDisk;
use crate::units::quantity::Quantity;
use crate::units::size::{ByteSize, MilliCpu, Range, Size};

pub const DEFAULT_CPUS: Quantity = Quantity::from_millis(1000);
pub const DEFAULT_MEMORY_SLOTS: i32 = 1;
pub const DEFAULT_MEMORY_SLOT_SIZE: Quantity = Quantity::from_bytes(1 << 30);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Guest {
    /// The guest's CPUs, such as `2`, `0.25` or `250m`. The number of vCPUs is `use` rounded up; a CPU limit enforces
    /// the fraction.
    pub cpus: Option<Bounds<Quantity>>,
    /// The guest's memory, in slots of `memorySlotSize`, from 1 to 512.
    pub memory_slots: Option<Bounds<i32>>,
    /// The size of one memory slot, a multiple of 8Mi. Defaults to 1Gi.
    pub memory_slot_size: Option<Quantity>,
    /// The disk that the guest boots from.
    pub root_disk: Option<RootDisk>,

    /// Replaces the image's entrypoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Arguments to the entrypoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Environment variables of the entrypoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Ports of the guest that are reachable at the pod's IP address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// Kernel parameters and swap.
    pub settings: Option<GuestSettings>,

    /// An image whose `/vmlinuz` replaces the guest's kernel.
    pub kernel_image: Option<String>,
    /// Parameters appended to the kernel's command line.
    pub append_kernel_cmdline: Option<String>,
    /// The kernel's `memory_hotplug.auto_movable_ratio`: the maximum movable memory, as a percentage of kernel memory.
    pub memhp_auto_movable_ratio: Option<String>,
    /// The firmware, and the UUID and serial number that it reports to the guest.
    pub firmware: Option<Firmware>,
    /// Whether a guest that boots through firmware gets a tablet as its pointing device.
    pub autoattach_input_device: Option<bool>,
    /// The NIC model of the guest's interface on the pod network. Any model except `virtio`, the default, requires
    /// firmware boot.
    pub interface_model: Option<InterfaceModel>,
    /// That interface's MAC address. By default it is derived from the machine's UUID.
    pub interface_mac_address: Option<String>,

    /// `host-model`, `host-passthrough`, or one of QEMU's models such as `Skylake-Server`. The cluster's configuration
    /// has the default.
    pub cpu_model: Option<String>,
    /// The topology of the `cpus.max` vCPUs. By default they are the cores of one socket.
    pub cpu_topology: Option<CpuTopology>,
    /// Pins each vCPU to an exclusive host CPU. The number of CPUs is then fixed.
    pub dedicated_cpu_placement: Option<bool>,
    /// Host devices that are passed through to the guest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_devices: Vec<HostDevice>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InterfaceModel {
    #[default]
    Virtio,
    E1000,
    E1000e,
    Rtl8139,
}

impl InterfaceModel {
    /// Returns the driver name for QEMU's `-device`.
    pub fn to_qemu_driver(self) -> &'static str {
        match self {
            Self::Virtio => "virtio-net-pci",
            Self::E1000 => "e1000",
            Self::E1000e => "e1000e",
            Self::Rtl8139 => "rtl8139",
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("spec.guest.{field_name}: {message}")]
pub struct InvalidSizeError {
    field_name: &'static str,
    message: String,
}

impl Guest {
    pub fn get_efi(&self) -> Option<&Efi> {
        self.firmware.as_ref()?.bootloader.as_ref()?.efi.as_ref()
    }

    pub fn has_dedicated_cpus(&self) -> bool {
        self.dedicated_cpu_placement == Some(true)
    }

    /// Returns the swap disk from `swapInfo` or `swap`.
    pub fn get_swap(&self) -> Option<SwapInfo> {
        let settings = self.settings.as_ref()?;
        settings.swap_info.or(settings.swap.map(|size| SwapInfo { size, skip_swapon: None }))
    }

    /// Returns the guest's size with defaults applied. Admission rejects every spec for which this fails.
    pub fn resolve_size(&self) -> Result<Size, InvalidSizeError> {
        let slot_size = self.memory_slot_size.unwrap_or(DEFAULT_MEMORY_SLOT_SIZE);
        let slot_bytes = convert_amount("memorySlotSize", slot_size, Quantity::to_units)?;
        let cpus = self.cpus.unwrap_or_default().with_defaults(DEFAULT_CPUS);
        let slot_range = self.memory_slots.unwrap_or_default().with_defaults(DEFAULT_MEMORY_SLOTS);
        let to_bytes = |slot_count: i32| slot_bytes.checked_mul(slot_count.try_into().ok()?).map(ByteSize);
        Ok(Size {
            cpus: convert_range("cpus", cpus, |cpus| MilliCpu::try_from(cpus).ok())?,
            memory: convert_range("memorySlots", slot_range, to_bytes)?,
        })
    }
}

/// Converts a positive `amount` with `converter`, which returns `None` on overflow.
fn convert_amount<T: Copy + Default + Ord + Display, U>(
    field_name: &'static str,
    amount: T,
    converter: impl Fn(T) -> Option<U>,
) -> Result<U, InvalidSizeError> {
    if amount <= T::default() {
        return Err(InvalidSizeError { field_name, message: format!("{amount} must be positive") });
    }
    converter(amount).ok_or_else(|| InvalidSizeError { field_name, message: format!("{amount} is too large") })
}

fn convert_range<T: Copy + Default + Ord + Display, U: Ord>(
    field_name: &'static str,
    range: Range<T>,
    converter: impl Fn(T) -> Option<U>,
) -> Result<Range<U>, InvalidSizeError> {
    let convert_bound = |bound: T| convert_amount(field_name, bound, &converter);
    let converted_range =
        Range { min: convert_bound(range.min)?, used: convert_bound(range.used)?, max: convert_bound(range.max)? };
    if converted_range.min > converted_range.used || converted_range.used > converted_range.max {
        let message = format!("must satisfy min ({}) <= use ({}) <= max ({})", range.min, range.used, range.max);
        return Err(InvalidSizeError { field_name, message });
    }
    Ok(converted_range)
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bounds<T> {
    /// The minimum that the guest can be scaled to. Defaults to 1.
    pub min: Option<T>,
    /// The desired amount. Defaults to `min`.
    #[serde(rename = "use")]
    pub used: Option<T>,
    /// The maximum that the guest can be scaled to without a restart. Defaults to `min`.
    pub max: Option<T>,
}

impl<T: Copy> Bounds<T> {
    /// Defaults `min` to `default_min`, and `use` and `max` to `min`.
    pub fn with_defaults(self, default_min: T) -> Range<T> {
        let min = self.min.unwrap_or(default_min);
        Range { min, used: self.used.unwrap_or(min), max: self.max.unwrap_or(min) }
    }
}

impl<T> From<Range<T>> for Bounds<T> {
    fn from(range: Range<T>) -> Self {
        Self { min: Some(range.min), used: Some(range.used), max: Some(range.max) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EnvVar {
    /// The variable's name.
    pub name: String,
    /// The variable's value. `$(NAME)` references are not expanded.
    #[serde(default)]
    pub value: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    /// A name by which Services can refer to the port.
    pub name: Option<String>,
    /// The port's number, the same on the pod and in the guest.
    pub port: i32,
    /// If set, every port from `port` to this one is forwarded, except the ports that Bellows itself uses.
    pub end_port: Option<i32>,
    /// `TCP` or `UDP`.
    #[serde(default)]
    pub protocol: Protocol,
}

impl Port {
    pub fn to_range(&self) -> std::ops::RangeInclusive<i32> {
        self.port..=self.end_port.unwrap_or(self.port)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GuestSettings {
    /// Kernel parameters, each as `name=value`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sysctl: Vec<String>,
    /// The size of the guest's swap disk.
    pub swap: Option<Quantity>,
    /// An alternative to `swap`. Set only one of them.
    pub swap_info: Option<SwapInfo>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SwapInfo {
    /// The size of the guest's swap disk.
    pub size: Quantity,
    /// Does not run `swapon` at boot, so that the guest can resize and enable swap itself.
    pub skip_swapon: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Firmware {
    /// The firmware for a root disk that has its own kernel. Defaults to BIOS.
    pub bootloader: Option<Bootloader>,
    /// The machine's UUID. By default it is derived from the VM's namespace and name.
    pub uuid: Option<String>,
    /// The machine's serial number.
    pub serial: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bootloader {
    /// Boots through BIOS.
    pub bios: Option<Bios>,
    /// Boots through UEFI.
    pub efi: Option<Efi>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bios {}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Efi {
    /// Enables Secure Boot with Microsoft's keys, which sign distributions' shims. Off by default.
    pub secure_boot: Option<bool>,
}
