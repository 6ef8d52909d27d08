//! The guest's demand for CPU and memory, which the runner measures and the controller turns into a size.

use std::time::Duration;

use qapi::Empty;
use serde::{Deserialize, Serialize};

use crate::transport::command::command;

/// The runner reports an increase in demand immediately, and a decrease once it has lasted this long.
pub const DEMAND_DECREASE_DELAY: Duration = Duration::from_secs(5);

/// Starts or stops the sampling of the guest's load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetAutoscaling {
    /// The memory that the guest may be scaled up to. `None` disables autoscaling.
    pub max_memory_bytes: Option<u64>,
    /// Set while a migration defers resizes. That time does not count towards the timeout of the workload's throttle.
    pub is_resize_suspended: bool,
}
command!(SetAutoscaling, "bellows-set-autoscaling", Empty);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AutoscalingState {
    pub settings: SetAutoscaling,
    /// `None` until the guest has been sampled.
    pub demand: Option<Demand>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Demand {
    /// The CPU time that the guest would use without a limit, in millicores.
    pub cpu_millis: u32,
    /// `None` if the guest does not report its memory usage.
    pub memory: Option<MemoryDemand>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryDemand {
    /// The memory that the guest cannot reclaim, extrapolated while it increases.
    pub used_bytes: u64,
    /// The memory that the guest uses including its page cache, or 0 if the page cache is not in use.
    pub working_set_bytes: u64,
}
