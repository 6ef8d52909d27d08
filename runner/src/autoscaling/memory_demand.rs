//! Estimates the guest's memory demand from its reported usage, and decides whether its workload is throttled.

use std::time::{Duration, Instant};

use bellows_protocol::agent::{MemoryUsage, compute_memory_reserve};
use bellows_protocol::autoscaling::MemoryDemand;

/// A rising usage is extrapolated over this duration, which covers a resize of the pod.
const EXTRAPOLATION_PERIOD: Duration = Duration::from_secs(2);
/// The extrapolation is at most this multiple of the increase that has been observed.
const MAX_EXTRAPOLATION_FACTOR: u64 = 4;
/// The limit on committed but unwritten memory that counts as demand, because a program may never write to all of it.
/// It suffices for a small guest to get huge pages, after which the rate of its writes predicts its demand.
const MAX_UNWRITTEN_BYTES: u64 = 1 << 30;
/// A smaller increase between two samples is not extrapolated.
pub const MIN_INCREASE_BYTES: u64 = 4 << 20;
/// How long the workload is throttled while the plugged size is unchanged. After that, the kernel's OOM policy applies.
const THROTTLE_TIMEOUT: Duration = Duration::from_secs(60);
/// After this time at one plugged size, the guest's `MemTotal` reflects that size.
pub const HOTPLUG_SETTLING_TIME: Duration = Duration::from_secs(2);
/// The time constant with which refaults decay.
const REFAULT_DECAY_TIME: Duration = Duration::from_secs(30);
/// How long the page cache of an idle guest counts as in use after it was too small.
const CACHE_RETENTION_TIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct MemoryEstimator {
    sampled_at: Instant,
    usage: MemoryUsage,
    plugged_bytes: u64,
    resized_at: Instant,
    /// The memory that the guest's kernel excludes from `MemTotal`.
    kernel_bytes: u64,
    /// The total increase in usage over consecutive samples.
    increase_bytes: u64,
    extrapolated_bytes: u64,
    /// The memory that was committed since the sample before `increase_bytes` began, and has not been written.
    unwritten_bytes: u64,
    /// Whether the last sample differed significantly from the one before.
    is_changing: bool,
    /// The decaying sum of refaults while the guest had no free memory.
    refault_bytes: u64,
    cache_exhausted_at: Option<Instant>,
    /// When the guest was first sampled with only the reserve available, at its current size.
    exhausted_since: Option<Instant>,
}

/// The guest is untrusted, so its values are limited to consistent ones that cannot overflow.
fn clamp_usage(usage: MemoryUsage) -> MemoryUsage {
    let total_bytes = usage.total_bytes.min(1 << 52);
    let [available_bytes, free_bytes] = [usage.available_bytes, usage.free_bytes].map(|bytes| bytes.min(total_bytes));
    MemoryUsage {
        total_bytes,
        available_bytes,
        free_bytes,
        committed_bytes: usage.committed_bytes.min(1 << 52),
        ..usage
    }
}

fn get_used_bytes(usage: MemoryUsage) -> u64 {
    usage.total_bytes - usage.available_bytes
}

impl MemoryEstimator {
    pub fn new(now: Instant, usage: MemoryUsage, plugged_bytes: u64) -> Self {
        Self {
            sampled_at: now,
            usage: clamp_usage(usage),
            plugged_bytes,
            resized_at: now,
            kernel_bytes: plugged_bytes.saturating_sub(usage.total_bytes),
            increase_bytes: 0,
            extrapolated_bytes: 0,
            unwritten_bytes: 0,
            is_changing: false,
            refault_bytes: 0,
            cache_exhausted_at: None,
            exhausted_since: None,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.exhausted_since.is_some()
    }

    pub fn record_sample(&mut self, now: Instant, usage: MemoryUsage, plugged_bytes: u64) {
        let usage = clamp_usage(usage);
        let elapsed_time = (now - self.sampled_at).max(Duration::from_millis(10));
        let is_resized = plugged_bytes != self.plugged_bytes;
        if is_resized {
            (self.resized_at, self.exhausted_since, self.refault_bytes) = (now, None, 0);
        } else if now - self.resized_at >= HOTPLUG_SETTLING_TIME {
            self.kernel_bytes = self.kernel_bytes.min(plugged_bytes.saturating_sub(usage.total_bytes));
        }
        let reserve_bytes = compute_memory_reserve(usage.total_bytes);
        let is_exhausted = usage.available_bytes < reserve_bytes * 5 / 4;
        self.exhausted_since = is_exhausted.then(|| self.exhausted_since.unwrap_or(now));

        self.extrapolate_usage(usage, elapsed_time, plugged_bytes);

        let decay_factor = (-elapsed_time.div_duration_f64(REFAULT_DECAY_TIME)).exp();
        self.refault_bytes = (self.refault_bytes as f64 * decay_factor) as u64;
        if usage.free_bytes < 2 * reserve_bytes && !is_resized {
            let new_refault_bytes = usage.refault_bytes.saturating_sub(self.usage.refault_bytes);
            self.refault_bytes = self.refault_bytes.saturating_add(new_refault_bytes).min(plugged_bytes);
        }
        if self.refault_bytes > reserve_bytes / 4 {
            self.cache_exhausted_at = Some(now);
        }
        (self.sampled_at, self.usage, self.plugged_bytes) = (now, usage, plugged_bytes);
    }

    /// Predicts the further increase in usage, from the difference between `usage` and the previous sample.
    fn extrapolate_usage(&mut self, usage: MemoryUsage, elapsed_time: Duration, plugged_bytes: u64) {
        let is_resized = plugged_bytes != self.plugged_bytes;
        let (used_bytes, previous_used_bytes) = (get_used_bytes(usage), get_used_bytes(self.usage));
        let new_committed_bytes = usage.committed_bytes.saturating_sub(self.usage.committed_bytes);
        self.is_changing =
            is_resized || used_bytes.abs_diff(previous_used_bytes).max(new_committed_bytes) >= MIN_INCREASE_BYTES;
        // Hotplug itself increases the usage, by the kernel's metadata and watermarks.
        let hotplug_overhead_bytes = usage.total_bytes.saturating_sub(self.usage.total_bytes) / 8;
        let increase_bytes = used_bytes.saturating_sub(previous_used_bytes + hotplug_overhead_bytes);
        self.unwritten_bytes = (self.unwritten_bytes + usage.committed_bytes)
            .saturating_sub(self.usage.committed_bytes + used_bytes.saturating_sub(previous_used_bytes))
            .min(MAX_UNWRITTEN_BYTES);
        if increase_bytes >= MIN_INCREASE_BYTES {
            self.increase_bytes = (self.increase_bytes + increase_bytes).min(plugged_bytes);
            // After an idle period, the increase happened in a small part of the interval.
            let interval_count = EXTRAPOLATION_PERIOD.div_duration_f64(elapsed_time).max(1.0);
            self.extrapolated_bytes = ((increase_bytes as f64 * interval_count) as u64)
                .min(self.increase_bytes * MAX_EXTRAPOLATION_FACTOR)
                .max(self.unwritten_bytes);
        } else if !self.is_exhausted() && !is_resized {
            (self.increase_bytes, self.extrapolated_bytes) = (0, 0);
            self.unwritten_bytes = self.unwritten_bytes.min(new_committed_bytes);
        }
    }

    /// Restarts the throttle timeout, after a period in which the guest could not be resized.
    pub fn restart_throttle_timeout(&mut self, now: Instant) {
        self.exhausted_since = self.exhausted_since.and(Some(now));
    }

    /// Whether the guest's memory has been exhausted for [`THROTTLE_TIMEOUT`] without a resize.
    pub fn has_throttle_expired(&self, now: Instant) -> bool {
        self.exhausted_since.is_some_and(|since| now - since >= THROTTLE_TIMEOUT)
    }

    /// Whether the usage is changing, or the workload is waiting for memory.
    pub fn needs_frequent_samples(&self, now: Instant) -> bool {
        if self.is_exhausted() { !self.has_throttle_expired(now) } else { self.is_changing }
    }

    /// The kernel does not track which cached pages are in use, so all count while the guest `is_busy`.
    pub fn estimate_demand(&self, now: Instant, is_busy: bool) -> MemoryDemand {
        let used_bytes = (self.kernel_bytes + get_used_bytes(self.usage)).min(self.plugged_bytes);
        // An exhausted guest's demand exceeds `plugged_bytes`, at any target utilization.
        let min_used_bytes = self.exhausted_since.map_or(0, |_| self.plugged_bytes * 5 / 4);
        let is_cache_in_use = is_busy || self.cache_exhausted_at.is_some_and(|time| now - time < CACHE_RETENTION_TIME);
        // The page cache of a throttled workload cannot use the reserve.
        let unused_bytes = self.usage.free_bytes.saturating_sub(compute_memory_reserve(self.usage.total_bytes));
        let allocated_bytes = (self.kernel_bytes + self.usage.total_bytes - unused_bytes).min(self.plugged_bytes);
        MemoryDemand {
            used_bytes: (used_bytes + self.extrapolated_bytes).max(min_used_bytes),
            working_set_bytes: if is_cache_in_use { allocated_bytes + self.refault_bytes } else { 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLUGGED_MIB: u64 = 1024;
    const KERNEL_MIB: u64 = 40;

    fn build_usage(used_mib: u64, cache_mib: u64, refault_mib: u64) -> MemoryUsage {
        let available_mib = PLUGGED_MIB - used_mib;
        MemoryUsage {
            total_bytes: (PLUGGED_MIB - KERNEL_MIB) << 20,
            available_bytes: available_mib << 20,
            free_bytes: (available_mib - cache_mib) << 20,
            committed_bytes: 0,
            refault_bytes: refault_mib << 20,
        }
    }

    /// Records `usages` 100 ms apart, and returns the time of the last.
    fn record_usages(usages: &[MemoryUsage]) -> (MemoryEstimator, Instant) {
        let mut now = Instant::now();
        let mut estimator = MemoryEstimator::new(now, usages[0], PLUGGED_MIB << 20);
        for &usage in &usages[1..] {
            now += Duration::from_millis(100);
            estimator.record_sample(now, usage, PLUGGED_MIB << 20);
        }
        (estimator, now)
    }

    fn estimate_mib(usages: &[MemoryUsage], is_busy: bool) -> (u64, u64) {
        let (estimator, now) = record_usages(usages);
        let demand = estimator.estimate_demand(now, is_busy);
        (demand.used_bytes >> 20, demand.working_set_bytes >> 20)
    }

    #[test]
    fn a_rising_usage_is_extrapolated_until_it_stops() {
        let usages = [100, 200, 300, 300].map(|used_mib| build_usage(used_mib, 0, 0));
        assert_eq!([2, 3, 4].map(|count| estimate_mib(&usages[..count], false).0), [600, 1100, 300]);
    }

    #[test]
    fn committed_memory_counts_only_if_it_is_written_by_the_next_sample() {
        let estimate_last_mib = |samples: &[(u64, u64)]| {
            let build_sample = |&(used_mib, committed_mib): &(u64, u64)| MemoryUsage {
                committed_bytes: committed_mib << 20,
                ..build_usage(used_mib, 0, 0)
            };
            estimate_mib(&Vec::from_iter(samples.iter().map(build_sample)), false).0
        };
        assert_eq!(estimate_last_mib(&[(100, 50), (110, 650)]), 700);
        assert_eq!(estimate_last_mib(&[(100, 50), (100, 650), (110, 650)]), 700);
        assert_eq!(estimate_last_mib(&[(100, 50), (110, 12_000)]), 110 + (MAX_UNWRITTEN_BYTES >> 20));
        assert_eq!(estimate_last_mib(&[(100, 50), (100, 650)]), 100);
        assert_eq!(estimate_last_mib(&[(100, 50), (100, 650), (100, 650), (110, 650)]), 150);
        assert_eq!(estimate_last_mib(&[(100, 50), (110, 650), (110, 650)]), 110);
        assert_eq!(estimate_last_mib(&[(100, 50), (100, 650), (110, 50)]), 150);
    }

    #[test]
    fn the_page_cache_counts_while_the_guest_is_busy_or_refaults() {
        let usages = [build_usage(200, 800, 0), build_usage(200, 800, 100)];
        assert_eq!(estimate_mib(&usages[..1], false), (200, 0));
        assert_eq!(estimate_mib(&usages[..1], true), (200, 1024));
        assert_eq!(estimate_mib(&usages, false), (200, 1124));
    }

    #[test]
    fn an_exhausted_guest_demands_more_memory_and_is_throttled_until_the_timeout() {
        let usages = [build_usage(1000, 0, 0); 2];
        let (estimator, now) = record_usages(&usages);
        assert!(estimate_mib(&usages, false).0 > PLUGGED_MIB);
        assert!(!estimator.has_throttle_expired(now));
        assert!(estimator.has_throttle_expired(now + THROTTLE_TIMEOUT));
    }

    #[test]
    fn a_migration_longer_than_the_throttle_timeout_does_not_end_the_throttle() {
        let (mut estimator, last_sample_time) = record_usages(&[build_usage(1000, 0, 0); 2]);
        let migration_end_time = last_sample_time + 2 * THROTTLE_TIMEOUT;
        estimator.restart_throttle_timeout(migration_end_time);
        assert!(!estimator.has_throttle_expired(migration_end_time));
        assert!(estimator.has_throttle_expired(migration_end_time + THROTTLE_TIMEOUT));
    }

    #[test]
    fn arbitrary_reports_yield_a_demand_that_is_bounded_by_the_plugged_size() {
        let values = [0, 1 << 29, u64::MAX];
        let get_value = |index: usize, digit_index: u32| values[index / 3_usize.pow(digit_index) % 3];
        let build_report = |index| MemoryUsage {
            total_bytes: get_value(index, 0),
            available_bytes: get_value(index, 1),
            free_bytes: get_value(index, 2),
            committed_bytes: get_value(index, 3),
            refault_bytes: get_value(index, 4),
        };
        for index in 0..243 * 243 {
            let (used_mib, working_set_mib) = estimate_mib(&[build_report(index / 243), build_report(index)], true);
            assert!(used_mib.max(working_set_mib) <= 5 * PLUGGED_MIB, "reports {index}");
        }
    }
}
