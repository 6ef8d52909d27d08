//! The settings and the status of autoscaling.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::size::{ByteSize, MilliCpu};
use crate::v1::field_defaults::default_i32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Autoscaling {
    /// The CPU utilization to size the guest for, from 10 to 100.
    #[serde(default = "default_i32::<80>")]
    pub cpu_target_percent: i32,
    /// The memory utilization to size the guest for, from 10 to 100. It excludes the page cache.
    #[serde(default = "default_i32::<75>")]
    pub memory_target_percent: i32,
    /// How long demand must stay low before the guest is scaled down, from 5 to 86400.
    #[serde(default = "default_i32::<60>")]
    pub scale_down_delay_seconds: i32,
}

impl Default for Autoscaling {
    fn default() -> Self {
        serde_json::from_str("{}").expect("every field has a default")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AutoscalingStatus {
    /// The desired CPUs.
    pub cpus: MilliCpu,
    /// The desired memory.
    pub memory: ByteSize,
    /// Why this size was chosen: `InitialSize`, `HighDemand` or `LowDemand`. Any other reason is why autoscaling is
    /// limited or inactive.
    pub reason: String,
    /// A human-readable description of `reason`.
    pub message: String,
}

impl AutoscalingStatus {
    pub fn is_scaling_active(&self) -> bool {
        matches!(&*self.reason, "InitialSize" | "HighDemand" | "LowDemand")
    }
}
