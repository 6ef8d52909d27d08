//! The messages between the controller and a runner.
//!
//! **Crosses versions.** A runner pod outlives an upgrade of the controller, so serialized spellings must not change,
//! and new fields need defaults. The released formats are in `tests/fixtures/*/`: `control-commands.json`,
//! `control-events.json`, `termination-messages.json`, `runner-pod.json` and `helper-jobs.json`.

pub mod autoscaling;
pub mod control;
pub mod devices;
pub mod exit;
pub mod hibernation;
pub mod import;
pub mod machine;
pub mod migration;
pub mod network;
pub mod pod;
