//! Saves a guest's state from QEMU, and loads it into another QEMU.
//!
//! ```text
//! QEMU ── save ──▶ unix sockets ── transport ──▶ unix sockets ── load ──▶ QEMU
//! ```
//!
//! [`save`] and [`load`] drive QEMU, and depend only on the [`sockets`]. The transport connects those, and decides
//! which pod runs the guest afterwards. [`migration`] is the transport to another pod, and [`file`] to the
//! storage of this one.
//! [`dump`] exports the memory for debugging.

pub mod dump;
mod encrypted_file;
mod failure;
pub mod file;
pub mod load;
pub mod migration;
mod mirror;
mod progress;
mod qmp_commands;
mod save;
mod sockets;
