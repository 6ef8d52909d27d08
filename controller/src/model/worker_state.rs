//! The in-memory state that a VM's worker retains between reconciles.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bellows_certs::Credentials;
use bellows_protocol::migration::OutgoingMigration;
use jiff::Timestamp;

use super::autoscaler::Autoscaler;
use super::pod::PodSize;
use super::reason::Cause;

/// The results of the worker's recent steps. Losing them causes a retry, but never violates an invariant.
#[derive(Clone, Debug, Default)]
pub struct WorkerState {
    pub failed_creation: Option<FailedCreation>,
    pub failed_resize: Option<FailedResize>,
    /// The content of the runner's Secret when the pod was created, until the session with that pod consumes it.
    pub secret_credentials: Option<Arc<Credentials>>,
    pub resizing_since: Option<Timestamp>,
    pub sizing: SizingState,
    /// The migration source's last report, kept after the connection to it closes.
    pub outgoing_migration: Option<OutgoingMigration>,
    /// The last failed create request of each object, by name.
    pub write_failures: BTreeMap<String, WriteFailure>,
    /// The last overlay address allocation: the VM's UID, the result and its time.
    pub last_address_allocation: Option<(String, AllocationResult, Timestamp)>,
}

/// The history from which the size of one pod and its guest is planned.
#[derive(Clone, Debug, Default)]
pub struct SizingState {
    pub pod_uid: String,
    pub allocation: PodAllocation,
    pub autoscaler: Option<Box<Autoscaler>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodAllocation {
    /// A lower bound of the resources that kubelet has allocated to the pod.
    pub allocated_size: PodSize,
    /// The pod size that the guest's desired size required.
    pub required_size: PodSize,
    /// When the retention period of the pod's headroom began.
    pub headroom_since: Option<Timestamp>,
}

/// An address and its prefix length, or why the allocation failed.
pub type AllocationResult = Result<(Ipv4Addr, u8), Cause>;

#[derive(Clone, Debug)]
pub struct WriteFailure {
    pub error: String,
    pub failed_at: Timestamp,
}

#[derive(Clone, Debug)]
pub struct FailedCreation {
    pub pod_name: String,
    pub attempt: i32,
    /// True if the request definitely did not create the pod.
    pub is_rejected: bool,
    pub error: String,
}

#[derive(Clone, Debug)]
pub struct FailedResize {
    pub size: PodSize,
    pub error: String,
    pub failure_count: u32,
    pub failed_at: Timestamp,
}
