//! Reduces a noisy signal to its significant changes.

use std::time::{Duration, Instant};

use bellows_protocol::autoscaling::DEMAND_DECREASE_DELAY;

const INCREASE_PERCENT: u64 = 105;
const DECREASE_PERCENT: u64 = 85;
/// The samples at the start of a decrease are ignored, because they still average over the previous level.
const SETTLING_TIME: Duration = Duration::from_millis(500);

/// Follows an increase immediately, and a decrease after [`DEMAND_DECREASE_DELAY`].
pub struct PeakFilter {
    output: u64,
    /// An absolute threshold, in addition to the relative ones.
    noise_floor: u64,
    /// When the samples fell below the decrease threshold, and their maximum since then.
    decrease: Option<(Instant, u64)>,
    /// Whether the next decrease is followed even if it is below the thresholds.
    is_output_stale: bool,
}

impl PeakFilter {
    pub fn new(noise_floor: u64) -> Self {
        Self { output: 0, noise_floor, decrease: None, is_output_stale: false }
    }

    pub fn get_output(&self) -> u64 {
        self.output
    }

    /// Replaces the output with the peak of the samples that follow, after [`DEMAND_DECREASE_DELAY`].
    pub fn invalidate_output(&mut self) {
        (self.is_output_stale, self.decrease) = (true, None);
    }

    pub fn record_sample(&mut self, now: Instant, sample: u64) -> u64 {
        let (started_at, peak) = self.decrease.take().unwrap_or((now, 0));
        if sample > self.output * INCREASE_PERCENT / 100 + self.noise_floor {
            (self.output, self.is_output_stale) = (sample, false);
        } else if self.is_output_stale || sample + self.noise_floor / 2 < self.output * DECREASE_PERCENT / 100 {
            let peak = if now - started_at < SETTLING_TIME { 0 } else { peak.max(sample) };
            if now - started_at >= DEMAND_DECREASE_DELAY {
                (self.output, self.is_output_stale) = (peak, false);
            } else {
                self.decrease = Some((started_at, peak));
            }
        }
        self.output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the index and the new output of each sample that changed the output. Samples are 100 ms apart.
    fn list_changes(samples: impl IntoIterator<Item = u64>) -> Vec<(u32, u64)> {
        let (mut filter, start_time) = (PeakFilter::new(100), Instant::now());
        let record_sample = |(index, sample)| {
            let previous_output = filter.get_output();
            let output = filter.record_sample(start_time + Duration::from_millis(100) * index, sample);
            (output != previous_output).then_some((index, output))
        };
        (0..).zip(samples).filter_map(record_sample).collect()
    }

    #[test]
    fn a_step_down_is_one_change_after_the_delay() {
        assert_eq!(list_changes([4000, 2600, 1300].into_iter().chain([20; 200])), [(0, 4000), (51, 20)]);
    }

    #[test]
    fn a_small_decrease_is_followed_once_after_an_invalidation() {
        let (mut filter, start_time) = (PeakFilter::new(100), Instant::now());
        let record_level = |filter: &mut PeakFilter, first_second: u64, sample| {
            for second in first_second..first_second + 10 {
                filter.record_sample(start_time + Duration::from_secs(second), sample);
            }
            filter.get_output()
        };
        assert_eq!([record_level(&mut filter, 0, 2000), record_level(&mut filter, 10, 1900)], [2000, 2000]);
        filter.invalidate_output();
        assert_eq!([record_level(&mut filter, 20, 1900), record_level(&mut filter, 30, 1800)], [1900, 1900]);
    }

    #[test]
    fn noise_around_a_constant_level_is_not_reported() {
        assert_eq!(list_changes((0..1000).map(|index| index * 37 % 100)), []);
        assert_eq!(list_changes((0..1000).map(|index| 2000 - index * 137 % 900)), [(0, 2000)]);
    }
}
