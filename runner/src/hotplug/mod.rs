//! Hotplug of volumes and network interfaces. The VM's state lists each device, and a reconciler per device attaches or
//! detaches it to match the list that the controller has set.

mod attached_pvc;
mod device;
mod interface;
mod inventory;
mod reconciler;
mod slots;
mod startup;
mod usage;
mod volume;

pub use self::inventory::Hotplug;
#[cfg(test)]
pub use self::slots::{MAX_NETWORKS, MAX_VOLUMES};
pub use self::startup::{restore_devices, start_reconcilers};
