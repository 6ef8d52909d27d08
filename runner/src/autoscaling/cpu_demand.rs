//! Estimates the guest's CPU demand from the scheduler statistics of its vCPU threads.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The number of sampling intervals that demand is averaged over.
const WINDOW_LENGTH: usize = 3;
/// A vCPU that is runnable for this fraction of the time is saturated.
const SATURATION_FRACTION: f64 = 0.85;

/// Cumulative times. `wait_time` is spent runnable, including while the cgroup's quota throttles the thread.
#[derive(Clone, Copy, Default)]
pub struct VcpuTimes {
    pub run_time: Duration,
    pub wait_time: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct Utilization {
    /// The CPUs in use. A saturated vCPU counts as one, regardless of its `run_time`.
    pub cpus: f64,
    /// Whether every online vCPU is saturated.
    pub is_saturated: bool,
}

#[derive(Default)]
pub struct CpuEstimator {
    samples: VecDeque<(Instant, Vec<VcpuTimes>)>,
    online_count: u32,
    /// The last two lengths of the guest's run queue, while it is saturated.
    runnable_counts: [Option<u32>; 2],
}

impl CpuEstimator {
    pub fn record_times(&mut self, now: Instant, times: Vec<VcpuTimes>, online_count: u32) {
        if online_count != self.online_count {
            *self = Self { online_count, ..Self::default() };
        }
        if self.samples.len() > WINDOW_LENGTH {
            self.samples.pop_front();
        }
        self.samples.push_back((now, times));
        if !self.is_saturated() {
            self.runnable_counts = [None; 2];
        }
    }

    pub fn record_runnable_count(&mut self, runnable_count: Option<u32>) {
        self.runnable_counts = [self.runnable_counts[1], runnable_count];
    }

    /// Returns the utilization over the last `interval_count` sampling intervals, if that many were recorded.
    pub fn compute_utilization(&self, interval_count: usize) -> Option<Utilization> {
        let (start_time, start_times) = &self.samples[self.samples.len().checked_sub(interval_count + 1)?];
        let (end_time, end_times) = self.samples.back()?;
        let to_fraction =
            |start: Duration, end: Duration| end.saturating_sub(start).div_duration_f64(*end_time - *start_time);
        let (mut cpus, mut saturated_count) = (0.0, 0);
        for (start, end) in start_times.iter().zip(end_times) {
            let run_fraction = to_fraction(start.run_time, end.run_time);
            let is_saturated = run_fraction + to_fraction(start.wait_time, end.wait_time) >= SATURATION_FRACTION;
            cpus += if is_saturated { 1.0 } else { run_fraction };
            saturated_count += u32::from(is_saturated);
        }
        Some(Utilization { cpus, is_saturated: saturated_count >= self.online_count })
    }

    pub fn is_saturated(&self) -> bool {
        [1, WINDOW_LENGTH]
            .into_iter()
            .filter_map(|count| self.compute_utilization(count))
            .any(|usage| usage.is_saturated)
    }

    /// Returns the demand in millicores. `None` until the window is full, and in the first saturated intervals, so that one
    /// increase in load causes one resize.
    pub fn estimate_demand(&self) -> Option<u64> {
        let utilization = self.compute_utilization(WINDOW_LENGTH)?;
        if !utilization.is_saturated {
            return (!self.is_saturated()).then_some((utilization.cpus * 1000.0) as u64);
        }
        // The minimum excludes threads that were runnable only momentarily. Without an agent, the demand is doubled.
        let runnable_count = self.runnable_counts.into_iter().flatten().min().unwrap_or(2 * self.online_count);
        Some(u64::from(runnable_count.max(self.online_count)) * 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each interval of 100 ms has the run and wait milliseconds of the first vCPU. Any other vCPU is idle.
    fn estimate_demands(online_count: u32, runnable_count: Option<u32>, intervals: &[(u64, u64)]) -> Vec<Option<u64>> {
        let (mut estimator, mut times, mut now) = (CpuEstimator::default(), VcpuTimes::default(), Instant::now());
        let estimate_next = |&(run_millis, wait_millis): &(u64, u64)| {
            now += Duration::from_millis(100);
            times.run_time += Duration::from_millis(run_millis);
            times.wait_time += Duration::from_millis(wait_millis);
            estimator.record_times(now, vec![times, VcpuTimes::default()], online_count);
            estimator.record_runnable_count(runnable_count);
            estimator.estimate_demand()
        };
        [(0, 0); WINDOW_LENGTH].iter().chain(intervals).map(estimate_next).skip(WINDOW_LENGTH).collect()
    }

    #[test]
    fn saturation_reports_the_run_queue_without_intermediate_values() {
        let intervals = [(0, 0), (100, 0), (100, 0), (100, 0)];
        assert_eq!(estimate_demands(1, Some(4), &intervals), [Some(0), None, None, Some(4000)]);
        assert_eq!(estimate_demands(1, None, &intervals)[3], Some(2000));
    }

    #[test]
    fn wait_time_counts_only_for_a_saturated_vcpu() {
        assert_eq!(estimate_demands(2, Some(9), &[(25, 75); 4])[3], Some(1000));
        assert_eq!(estimate_demands(2, Some(9), &[(25, 40); 4])[3], Some(250));
    }
}
