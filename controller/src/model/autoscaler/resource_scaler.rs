//! The desired size of one resource, in millicores or in bytes.

use std::ops::RangeInclusive;
use std::time::Duration;

use bellows_protocol::autoscaling::DEMAND_DECREASE_DELAY;
use jiff::Timestamp;

use crate::model::reason::Cause;
use crate::model::requeue_timer::RequeueTimer;

/// A scale-down allows for this increase in demand, so that noise does not cause a scale-up again.
const SCALE_DOWN_MARGIN_PERCENT: u64 = 10;
/// How long a rejected size is not requested again.
const REJECTION_TTL: Duration = Duration::from_secs(60);

pub struct ScalingRules<'a> {
    pub bounds: RangeInclusive<u64>,
    /// Returns the granularity of sizes near the argument.
    pub get_step: &'a dyn Fn(u64) -> u64,
    pub scale_down_delay: Duration,
}

impl ScalingRules<'_> {
    fn clamp_size(&self, size: u64) -> u64 {
        size.min(*self.bounds.end()).max(*self.bounds.start())
    }

    /// Returns the smallest valid size of at least `amount`, or the maximum.
    fn round_up_size(&self, amount: u64) -> u64 {
        if amount <= *self.bounds.start() {
            return *self.bounds.start();
        }
        self.clamp_size(amount.next_multiple_of((self.get_step)(amount)))
    }
}

#[derive(Clone, Debug)]
pub struct ResourceScaler {
    pub desired_size: u64,
    /// The size that the current demand allows a scale-down to.
    retained_size: u64,
    /// Earlier values of `retained_size` that still prevent a scale-down, each with the time until which the
    /// demand lasted.
    peaks: Vec<(u64, Timestamp)>,
    rejection: Option<Rejection>,
    /// The lower bound of a scale-down, until the next scale-up.
    min_scale_down_size: u64,
}

/// The state of a binary search for the largest size that the node and the namespace allow.
#[derive(Clone, Debug)]
struct Rejection {
    accepted_size: u64,
    rejected_size: u64,
    rejected_at: Timestamp,
    cause: Cause,
}

impl ResourceScaler {
    pub fn new(size: u64, now: Timestamp) -> Self {
        Self { desired_size: size, retained_size: 0, peaks: vec![(size, now)], rejection: None, min_scale_down_size: 0 }
    }

    /// Scales up immediately, and down to the peak within `rules.scale_down_delay`. `compute_requirement` returns the
    /// amount that a given percentage of the demand requires, or `None` to keep the size.
    pub fn update_desired_size(
        &mut self,
        rules: &ScalingRules,
        compute_requirement: impl Fn(u64) -> Option<u64>,
        now: Timestamp,
        timer: &mut RequeueTimer,
    ) {
        self.desired_size = rules.clamp_size(self.desired_size);
        let compute_size = |percent| Some(rules.round_up_size(compute_requirement(percent)?.min(*rules.bounds.end())));
        let Some((required_size, retained_size)) = compute_size(100).zip(compute_size(100 + SCALE_DOWN_MARGIN_PERCENT))
        else {
            (self.retained_size, self.peaks) = (0, vec![(self.desired_size, now)]);
            return;
        };
        self.peaks.push((self.retained_size, now - DEMAND_DECREASE_DELAY));
        self.retained_size = retained_size;
        self.peaks
            .retain(|&(size, ended_at)| size > retained_size && !timer.has_elapsed(ended_at, rules.scale_down_delay));
        let peak_size = self.peaks.iter().map(|&(size, _)| size).max().unwrap_or(retained_size);
        if required_size > self.desired_size {
            (self.desired_size, self.min_scale_down_size) = (required_size, 0);
        } else {
            self.desired_size = rules.clamp_size(self.desired_size.min(peak_size).max(self.min_scale_down_size));
        }
    }

    pub fn set_min_scale_down_size(&mut self, size: u64) {
        (self.desired_size, self.min_scale_down_size) = (size, size);
    }

    /// Returns the size to request, given the guest's `current_size`.
    pub fn limit_size(&mut self, rules: &ScalingRules, current_size: u64, timer: &mut RequeueTimer) -> u64 {
        self.rejection.take_if(|rejection| {
            self.desired_size < rejection.rejected_size || timer.has_elapsed(rejection.rejected_at, REJECTION_TTL)
        });
        let Some(rejection) = &mut self.rejection else { return self.desired_size };
        let compute_midpoint = |rejection: &Rejection| {
            let midpoint = rejection.accepted_size.midpoint(rejection.rejected_size);
            (midpoint - midpoint % (rules.get_step)(midpoint)).max(rejection.accepted_size)
        };
        if current_size >= compute_midpoint(rejection) {
            rejection.accepted_size = compute_midpoint(rejection);
        }
        compute_midpoint(rejection)
    }

    pub fn record_rejection(&mut self, cause: &Cause, current_size: u64, rejected_size: u64, now: Timestamp) {
        // The first message is kept, because it describes the desired size.
        let cause = self.rejection.take().map_or_else(|| cause.clone(), |rejection| rejection.cause);
        self.rejection = Some(Rejection { accepted_size: current_size, rejected_size, rejected_at: now, cause });
    }

    pub fn find_limiting_cause(&self) -> Option<&Cause> {
        Some(&self.rejection.as_ref()?.cause)
    }
}
