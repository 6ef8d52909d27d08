//! The resources that a pod has beyond its guest's, so that the next scale-up does not wait for kubelet, which applies
//! one resize per second.
//!
//! A pod that must grow is sized for a [padded](pad_guest_size) guest. It is reduced to the exact size after
//! [`RETENTION_PERIOD`], which only a scale-up restarts, and only while the pod is within the padded size.

use std::time::Duration;

use bellows_shared::size::{ByteSize, MilliCpu, Size};
use jiff::Timestamp;

use crate::model::PodSize;

const RETENTION_PERIOD: Duration = Duration::from_secs(5);
/// Approximately the memory that one vCPU can fault in while kubelet applies the second of two consecutive resizes.
const MIN_MEMORY_HEADROOM: ByteSize = ByteSize::from_gib(2);

pub struct HeadroomInputs {
    pub current_size: PodSize,
    /// The smallest size that the pod may have now.
    pub min_size: PodSize,
    /// The size without headroom, once the guest's resize has finished.
    pub exact_size: PodSize,
    pub padded_size: PodSize,
    /// Whether the guest's desired size has increased since the last plan.
    pub has_desired_size_increased: bool,
    pub is_allowed: bool,
    /// Whether the guest's online vCPUs alone restrict it to its size. Otherwise the CPU limit must be exact.
    pub is_cpu_limit_redundant: bool,
}

pub struct HeadroomPlan {
    pub pod_size: PodSize,
    pub retained_since: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

/// Doubles the guest's size, adding at least [`MIN_MEMORY_HEADROOM`], up to its maximum.
pub fn pad_guest_size(cpus: MilliCpu, memory: ByteSize, bounds: Size) -> (MilliCpu, ByteSize) {
    let padded_memory = ByteSize(memory.0 + memory.max(MIN_MEMORY_HEADROOM).0);
    (MilliCpu(cpus.0 * 2).min(bounds.cpus.max), padded_memory.min(bounds.memory.max))
}

pub fn plan_headroom(inputs: &HeadroomInputs, retained_since: Option<Timestamp>, now: Timestamp) -> HeadroomPlan {
    let HeadroomInputs { current_size, min_size, exact_size, padded_size, .. } = *inputs;
    if !inputs.is_allowed {
        return HeadroomPlan { pod_size: min_size, retained_since: None, expires_at: None };
    }
    let restarts_period =
        !current_size.covers(min_size) || (inputs.has_desired_size_increased && padded_size.covers(current_size));
    let start_time = retained_since.filter(|_| !restarts_period).unwrap_or(now);
    let expiry_time = start_time + RETENTION_PERIOD;
    let select_size = |needs_scale_up: bool| {
        if needs_scale_up {
            padded_size.compute_max(min_size)
        } else if now < expiry_time {
            current_size
        } else {
            min_size
        }
    };
    let needs_cpus = min_size.cpu_request > current_size.cpu_request || min_size.cpu_limit > current_size.cpu_limit;
    let cpu_size = if inputs.is_cpu_limit_redundant { select_size(needs_cpus) } else { min_size };
    let memory_request = select_size(min_size.memory_request > current_size.memory_request).memory_request;
    let pod_size = PodSize { memory_request, ..cpu_size };
    let has_headroom = !exact_size.covers(pod_size);
    HeadroomPlan {
        pod_size,
        retained_since: has_headroom.then_some(start_time),
        expires_at: (has_headroom && now < expiry_time).then_some(expiry_time),
    }
}
