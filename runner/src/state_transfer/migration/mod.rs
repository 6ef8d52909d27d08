//! Live migration: transfers the guest to another pod over mutual TLS. The two pods never both run the guest.
//!
//! ```text
//! source                                   target
//! Preparing     ── Receive ───────────────▶ builds the machine, paused
//!               ── WriteDiskChunk ────────▶ writes the read-only disks
//! Transferring  ══ disks, then memory ════▶
//!               ── Confirm ───────────────▶ replies once the state is loaded
//! Switching     ── Run, until answered ───▶ runs the guest, or rejects permanently
//! Completed
//! ```
//!
//! Before `Switching`, the source rolls back on any failure. From then on, it does so only with proof that the target
//! never ran the guest.

mod cancellation;
pub mod source;
pub mod target;
mod target_client;
