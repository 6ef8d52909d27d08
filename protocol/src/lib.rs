//! The messages between the controller, a runner, QEMU and the guest agent, grouped by the components that exchange
//! them.
//!
//! ```text
//! controller ── control + QMP ──▶ runner ── QMP ──▶ QEMU
//!                                    ├── agent ──▶ the guest agent
//!                                    ├── switchover ──▶ a migration's target runner
//!                                    ├── node_agent ──▶ the node's agent
//!                                    └◀─ handover ── a disk image's container
//! ```
//!
//! All connections except `node_agent` and `handover` use QMP's framing, and so [`qmp::Client`]. Other crates import a
//! group's modules from the crate root.

mod cli_runner;
mod controller_runner;
mod qemu;
mod runner_image;
mod runner_node;
mod transport;

pub use cli_runner::{image_config, relay};
pub use controller_runner::exit::{Exit, Reason};
pub use controller_runner::{autoscaling, control, devices, hibernation, import, machine, migration, network, pod};
pub use qemu::run_state;
pub use runner_image::{agent, handover, switchover};
pub use runner_node::{guest_link, node_agent, tun};
pub use transport::{descriptor_passing, qmp, text};

/// The version of the control protocol. Increment it when the controller must treat older runners differently.
pub const VERSION: u32 = 1;
