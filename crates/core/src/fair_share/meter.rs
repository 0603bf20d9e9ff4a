//! Exponentially decaying usage that accrues while jobs run.
//!
//! Uses forward decay: new usage gets an increasing weight, and past usage is not rescaled. Reading
//! a meter takes one multiplication, and an idle user's meter never changes.

use std::f64::consts::LN_2;

use crate::{Duration, Time};

/// Weights are renormalized to 1 before they exceed `exp(MAX_EXPONENT)`.
const MAX_EXPONENT: f64 = 40.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct DecayClock {
    pub now: Time,
    /// The time at which `weight` was 1.
    origin: Time,
    mean_lifetime: f64,
    /// The weight of one second at `now`.
    pub weight: f64,
    /// The integral of `weight` from `origin` to `now`.
    weighted_elapsed: f64,
}

impl DecayClock {
    pub fn new(half_life: Duration, now: Time) -> DecayClock {
        DecayClock {
            now,
            origin: now,
            mean_lifetime: half_life.as_f64() / LN_2,
            weight: 1.0,
            weighted_elapsed: 0.0,
        }
    }

    pub fn advance<'a>(&mut self, now: Time, meters: impl Iterator<Item = &'a mut UsageMeter>) {
        let exponent = (now - self.origin).as_f64() / self.mean_lifetime;
        if exponent <= MAX_EXPONENT {
            let growth = exponent.exp_m1();
            (self.now, self.weight, self.weighted_elapsed) =
                (now, growth + 1.0, growth * self.mean_lifetime);
            return;
        }
        let (retained_fraction, added) = (
            self.compute_decay_factor(self.now, now),
            self.compute_decayed_seconds(self.now, now, now),
        );
        for meter in meters {
            meter.weighted_usage = meter.get_weighted_usage(self) / self.weight * retained_fraction
                + meter.rate * added;
            meter.weighted_elapsed_at_update = 0.0;
        }
        *self = DecayClock { now, origin: now, weight: 1.0, weighted_elapsed: 0.0, ..*self };
    }

    /// Returns the fraction of usage at `then` that remains at `now`.
    pub fn compute_decay_factor(&self, then: Time, now: Time) -> f64 {
        (-(now - then).as_f64().max(0.0) / self.mean_lifetime).exp()
    }

    /// Returns the seconds from `start` to `end`, decayed to `now`.
    pub fn compute_decayed_seconds(&self, start: Time, end: Time, now: Time) -> f64 {
        let length = (end - start).as_f64().max(0.0);
        -(-length / self.mean_lifetime).exp_m1()
            * self.mean_lifetime
            * self.compute_decay_factor(end, now)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct UsageMeter {
    weighted_usage: f64,
    /// The clock's `weighted_elapsed` when `weighted_usage` was last updated.
    weighted_elapsed_at_update: f64,
    /// The total billing rate of running jobs.
    pub rate: f64,
    job_count: u32,
}

impl UsageMeter {
    /// Returns usage scaled by `clock.weight`. Values for the same clock are directly comparable.
    #[inline]
    pub fn get_weighted_usage(&self, clock: &DecayClock) -> f64 {
        self.weighted_usage + self.rate * (clock.weighted_elapsed - self.weighted_elapsed_at_update)
    }

    pub fn get_usage(&self, clock: &DecayClock) -> f64 {
        self.get_weighted_usage(clock) / clock.weight
    }

    pub fn add_usage(&mut self, usage: f64, clock: &DecayClock) {
        self.weighted_usage += usage * clock.weight;
    }

    pub fn change_rate(&mut self, rate_delta: f64, job_count_delta: i32, clock: &DecayClock) {
        (self.weighted_usage, self.weighted_elapsed_at_update) =
            (self.get_weighted_usage(clock), clock.weighted_elapsed);
        self.job_count = self.job_count.saturating_add_signed(job_count_delta);
        // Floating-point sums do not return to exactly zero.
        self.rate = if self.job_count == 0 { 0.0 } else { (self.rate + rate_delta).max(0.0) };
    }
}
