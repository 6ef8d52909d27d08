//! Derives a VM's effective configuration from its spec, its instance type and the cluster's settings.

pub mod autoscaling;
pub mod changes;
pub mod defaults;
pub mod instancetype;
pub mod limits;
mod overhead;
pub mod placement;
pub mod run_config;
pub mod runner_pod;
