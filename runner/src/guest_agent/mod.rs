//! The client of the guest agent: Bellows's own, or qemu-guest-agent in a guest that boots through firmware.

mod bellows_agent;
mod clock;
mod commands;
mod error;
mod file_sync;
pub mod freeze;
mod qemu_ga;
mod task;
pub mod usage;

pub use self::bellows_agent::BootPlan;
pub use self::commands::{correct_clock, execute_program, request_shutdown, scale_cpus};
pub use self::task::AgentTask;
