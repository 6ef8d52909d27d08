//! The output of `bellows-runner relay`, which `kubectl vm` executes in the runner container.

use serde::{Deserialize, Serialize};

use crate::controller_runner::autoscaling::Demand;

/// The reply, as a line of JSON, to each line that `relay usage` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The time of the sample, in milliseconds since the relay started.
    #[serde(rename = "at_millis")]
    pub elapsed_millis: u64,
    /// QEMU's cumulative CPU time.
    pub cpu_millis: u64,
    /// QEMU's resident set size.
    pub resident_bytes: u64,
    /// `None` unless the guest is autoscaled.
    pub demand: Option<Demand>,
}
