//! The `VirtualMachine` kind. Doc comments on its fields are what `kubectl explain` prints.

mod autoscaling;
mod boot_mode;
mod component_status;
mod cpu_and_devices;
mod disk;
mod guest;
mod hibernation;
mod network;
mod revision;
mod spec;
mod status;
mod strategy;

pub use autoscaling::*;
pub use component_status::*;
pub use cpu_and_devices::*;
pub use disk::*;
pub use guest::*;
pub use hibernation::*;
pub use network::*;
pub use revision::*;
pub use spec::*;
pub use status::*;
pub use strategy::*;
