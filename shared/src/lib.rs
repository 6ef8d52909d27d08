//! Bellows's API: the custom resources, their defaults and their validation. This crate performs no I/O.
//!
//! Each layer uses only those to its left:
//!
//! ```text
//! units ← v1 (the kinds) ← resolve (defaults, instance types, limits) ← validation
//! ```
//!
//! Other crates import a layer's modules from the crate root.

#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

pub mod holders;
pub mod listen;
pub mod names;
mod node;
mod resolve;
mod units;
mod v1;
pub mod validation;

pub use node::{host_cpu, node_features};
pub use resolve::{autoscaling, changes, defaults, placement, run_config, runner_pod};
pub use units::{quantity, size};
pub use v1::{config, data_volume, instancetype, ip_pool, migration, operation, schema, vm};
