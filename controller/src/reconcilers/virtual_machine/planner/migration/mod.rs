//! The controller's part of live migration: the target pod, the command to the source, and which pod is the run's.
//!
//! ```text
//! queued ─▶ Scheduling ─▶ Transferring ─▶ Succeeded: the target is the run's pod
//!               └──────────────┴────────▶ Failed: the source remains the run's pod, or the guest is lost
//! ```
//!
//! `status.migration` of the VM is authoritative, and the VirtualMachineMigration's status mirrors it. The source gets
//! the `Start` command only after `Transferring` is stored. From then on, the target pod is retained until the source
//! reports that it still runs the guest, or the source has terminated.

mod active_migration;
mod automatic;
mod migratability;
mod object_status;
mod queue;
mod target_pod;

pub use active_migration::{RunAccess, advance_active_migration};
pub use automatic::{evacuate_removed_node, request_scale_up_migration};
pub use migratability::update_live_migratable_condition;
pub use queue::{reconcile_migrations, reject_all_migrations};
