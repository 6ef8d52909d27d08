//! The VM's state inside the runner. The feature modules build on this one, which imports none of them.
//!
//! - [`state`] defines the lifecycle states, and decides which requests each one accepts.
//! - [`state_machine`] is the task that owns the lifecycle state. Nothing else sends `stop` or `cont` to QEMU.
//! - [`Vm`] is the handle through which other tasks send requests and observe the VM.

pub mod boot_monitor;
pub mod cpu_quota;
mod handle;
mod state;
mod state_machine;

pub use self::handle::{Agent, Vm};
pub use self::state::{Rejection, Request};
pub use self::state_machine::StateMachine;
