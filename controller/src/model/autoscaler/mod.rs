//! The autoscaling policy: a pure function from the history of a guest's demand to its desired size.

mod resource_scaler;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bellows_protocol::agent::compute_memory_reserve;
use bellows_protocol::autoscaling::{Demand, MemoryDemand};
use bellows_shared::autoscaling::AutoscalingPolicy;
use bellows_shared::size::{ByteSize, MilliCpu};
use bellows_shared::vm::GuestSize;
use jiff::Timestamp;

use self::resource_scaler::{ResourceScaler, ScalingRules};
use super::reason::{Cause, Reason};
use super::requeue_timer::RequeueTimer;

/// CPUs are scaled in steps of a quarter up to this size, and in whole CPUs above it.
const MAX_FRACTIONAL_CPU_MILLIS: u64 = 2000;
/// A memory scale-down is not retried if the plugged memory exceeds the desired size by less than this limit.
const MAX_UNPLUG_REMAINDER: ByteSize = ByteSize::from_mib(128);

#[derive(Clone, Debug)]
pub struct Autoscaler {
    cpus: ResourceScaler,
    memory: ResourceScaler,
    /// Why the desired size last changed.
    pub last_decision: Cause,
    pub scale_down_count: u32,
}

fn to_guest_size(cpu_millis: u64, memory_bytes: u64) -> GuestSize {
    GuestSize { cpus: MilliCpu(cpu_millis.try_into().unwrap_or(u32::MAX)), memory: ByteSize(memory_bytes) }
}

fn scale_by_percent(amount: u64, percent: u64) -> u64 {
    amount.saturating_mul(percent) / 100
}

fn divide_by_target(amount: u64, target_percent: i32) -> u64 {
    amount.saturating_mul(100).div_ceil(target_percent.unsigned_abs().max(1).into())
}

fn compute_required_memory(used_bytes: u64, target_percent: i32) -> u64 {
    // Below `min_available_bytes`, the guest would report that its memory is exhausted.
    let min_available_bytes = (compute_memory_reserve(used_bytes) / 2 * 3).max(used_bytes / 4);
    divide_by_target(used_bytes, target_percent).max(used_bytes.saturating_add(min_available_bytes))
}

impl Autoscaler {
    /// The guest keeps at least `size` for the scale-down delay, because its earlier demand is unknown.
    pub fn new(size: GuestSize, last_decision: Cause, now: Timestamp) -> Self {
        Self {
            cpus: ResourceScaler::new(size.cpus.0.into(), now),
            memory: ResourceScaler::new(size.memory.0, now),
            last_decision,
            scale_down_count: 0,
        }
    }

    /// The size that the demand requires.
    pub fn get_desired_size(&self) -> GuestSize {
        to_guest_size(self.cpus.desired_size, self.memory.desired_size)
    }

    /// Updates the desired size. Returns the size to request, which is smaller after [`Self::record_rejection`].
    pub fn decide_size(
        &mut self,
        policy: &AutoscalingPolicy,
        demand: Option<Demand>,
        current_size: GuestSize,
        now: Timestamp,
        timer: &mut RequeueTimer,
    ) -> GuestSize {
        let settings = policy.settings;
        let scale_down_delay = Duration::from_secs(settings.scale_down_delay_seconds.unsigned_abs().into());
        let cpu_rules = ScalingRules {
            bounds: policy.cpus.start().0.into()..=policy.cpus.end().0.into(),
            get_step: &|cpu_millis| if cpu_millis < MAX_FRACTIONAL_CPU_MILLIS { 250 } else { 1000 },
            scale_down_delay,
        };
        let memory_rules = ScalingRules {
            bounds: policy.memory.start().0..=policy.memory.end().0,
            get_step: &|_| policy.memory_slot_size.0,
            scale_down_delay,
        };
        let compute_cpus = |percent| {
            Some(divide_by_target(scale_by_percent(demand?.cpu_millis.into(), percent), settings.cpu_target_percent))
        };
        let compute_memory = |percent| {
            let MemoryDemand { used_bytes, working_set_bytes } = demand?.memory?;
            let required_bytes =
                compute_required_memory(scale_by_percent(used_bytes, percent), settings.memory_target_percent);
            Some(required_bytes.max(scale_by_percent(working_set_bytes, percent)))
        };

        let previous_size = self.get_desired_size();
        self.cpus.update_desired_size(&cpu_rules, compute_cpus, now, timer);
        self.memory.update_desired_size(&memory_rules, compute_memory, now, timer);
        let size = self.get_desired_size();
        if size.cpus > previous_size.cpus || size.memory > previous_size.memory {
            self.last_decision = Cause::new(Reason::HighDemand, describe_demand(demand));
        } else if size != previous_size {
            self.last_decision = Cause::new(Reason::LowDemand, describe_demand(demand));
            self.scale_down_count = self.scale_down_count.wrapping_add(1);
        }
        to_guest_size(
            self.cpus.limit_size(&cpu_rules, current_size.cpus.0.into(), timer),
            self.memory.limit_size(&memory_rules, current_size.memory.0, timer),
        )
    }

    /// Records that the pod cannot be scaled up for `requested_size`. Returns true if `cause` names a resource that was
    /// being scaled up, so that a smaller size is requested next.
    pub fn record_rejection(
        &mut self,
        cause: &Cause,
        current_size: GuestSize,
        requested_size: GuestSize,
        now: Timestamp,
    ) -> bool {
        let mut is_limited = false;
        for (resource_name, scaler, current_amount, requested_amount) in [
            ("cpu", &mut self.cpus, current_size.cpus.0.into(), requested_size.cpus.0.into()),
            ("memory", &mut self.memory, current_size.memory.0, requested_size.memory.0),
        ] {
            if cause.message.contains(resource_name) && requested_amount > current_amount {
                scaler.record_rejection(cause, current_amount, requested_amount, now);
                is_limited = true;
            }
        }
        is_limited
    }

    /// Records that the guest cannot unplug its memory below `plugged_memory`, usually because of unmovable kernel
    /// pages. Returns true if `plugged_memory` is accepted as the guest's size until the next scale-up.
    pub fn record_incomplete_unplug(&mut self, policy: &AutoscalingPolicy, plugged_memory: ByteSize) -> bool {
        let remainder_bytes = plugged_memory.0.saturating_sub(self.memory.desired_size);
        let is_accepted =
            (1..MAX_UNPLUG_REMAINDER.0).contains(&remainder_bytes) && policy.memory.contains(&plugged_memory);
        if is_accepted {
            self.memory.set_min_scale_down_size(plugged_memory.0);
        }
        is_accepted
    }

    /// Returns why the requested size is below the desired size, if it is.
    pub fn find_limiting_cause(&self) -> Option<&Cause> {
        self.memory.find_limiting_cause().or(self.cpus.find_limiting_cause())
    }
}

fn describe_demand(demand: Option<Demand>) -> String {
    let Some(Demand { cpu_millis, memory }) = demand else {
        return "the previous size is outside the bounds of spec.guest.cpus or spec.guest.memorySlots".into();
    };
    let memory_text = match memory {
        None => "; the guest does not report its memory usage".into(),
        Some(MemoryDemand { used_bytes, working_set_bytes }) if working_set_bytes > used_bytes => {
            format!(" and {}Mi of memory, or {}Mi with the page cache", used_bytes >> 20, working_set_bytes >> 20)
        }
        Some(MemoryDemand { used_bytes, .. }) => format!(" and {}Mi of memory", used_bytes >> 20),
    };
    format!("the demand is {:.2} CPUs{memory_text}", f64::from(cpu_millis) / 1000.0)
}
