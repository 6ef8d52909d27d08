//! The controller's view of cluster objects and runners. It is plain data with pure functions, so that the planners can
//! be tested without a cluster.

pub mod autoscaler;
mod connection;
pub mod devices;
mod disruption_budget;
pub mod fencing;
mod instancetype;
mod node;
mod observed;
mod pod;
mod pvc;
mod reason;
mod requeue_timer;
mod worker_state;

pub use connection::{ConnectionState, DesiredState, RunnerControl, RunnerReport, is_quota_for_limit};
pub use disruption_budget::DisruptionBudget;
pub use instancetype::{InstancetypeLookup, InstancetypeSource};
pub use node::{Drain, NodeState};
pub use observed::{Observed, SCALING_PHASE_DELAY};
#[cfg(test)]
pub use pod::Deletion;
pub use pod::{PodSize, RunnerPod, RunnerState, Termination};
pub use pvc::{FORMATTED_DISK, Pvc, RAW_DISK, StorageClassInfo};
pub use reason::{Cause, Reason};
pub use requeue_timer::RequeueTimer;
pub use worker_state::{FailedCreation, FailedResize, PodAllocation, SizingState, WorkerState, WriteFailure};
