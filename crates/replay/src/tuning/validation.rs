//! Compares a candidate with the starting policy on jobs that the search did not see.

use std::fmt;

use rayon::prelude::*;
use serde::Serialize;
use slotwise_core::Policy;
use slotwise_core::policy::ValidationError;

use super::measures::{Measure, Measurements, Objective};
use super::{ReplayCallback, Workload, measure_policy};

/// The number of resampled workloads at the recorded load, and again at the higher load.
const COPY_COUNT: usize = 10;
pub(super) const REPLAYS_PER_POLICY: usize = 1 + 2 * COPY_COUNT;
const MAX_OBJECTIVE_RATIO: f64 = 0.97;
/// A site runs the policy on one future workload, so a gain in the mean is not enough.
const MIN_WIN_FRACTION: f64 = 0.75;
/// The limit for the measures other than the objective.
const MAX_LOSS_RATIO: f64 = 1.25;
/// Higher than `MAX_LOSS_RATIO`, because a single replay is noisier than a mean of several.
const MAX_LATER_LOSS_RATIO: f64 = 1.5;

#[derive(Debug, Serialize)]
pub struct Validation {
    /// Half of them are at the higher load.
    pub resampled_workloads: usize,
    /// The multiplier of the arrival rate at the higher load.
    pub higher_load: f64,
    pub comparisons: Vec<Comparison>,
}

/// One measure under both policies. Each ratio is the candidate's value to the starting policy's.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub measure: Measure,
    /// The values on the later part.
    pub start: f64,
    pub tuned: f64,
    pub later_ratio: f64,
    /// The geometric means over resampled copies of the later part, at the recorded and at the
    /// higher load. `None` if the measure is defined on no copy.
    pub resampled_ratio: Option<f64>,
    pub higher_load_ratio: Option<f64>,
    /// The number of copies, at either load, on which the candidate's value is lower.
    pub wins: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Rejection {
    NoBetterCandidate,
    NoGainOnLaterPart,
    NoGainOnResampledUsers,
    NoGainAtHigherLoad,
    InconsistentGain,
    Loss { measure: Measure },
}

/// One policy's measurements on the later part and on its copies.
pub(super) struct Trial {
    later: Measurements,
    resampled: Vec<Measurements>,
    at_higher_load: Vec<Measurements>,
}

impl Trial {
    pub fn run(
        later: &Workload,
        policy: &Policy,
        on_replay: ReplayCallback,
    ) -> Result<Trial, ValidationError> {
        let measure_copy = |index: usize| {
            let copy = later.resample(index as u64, index >= COPY_COUNT);
            measure_policy(&copy, policy.clone(), on_replay)
        };
        let mut resampled: Vec<_> =
            (0..2 * COPY_COUNT).into_par_iter().map(measure_copy).collect::<Result<_, _>>()?;
        Ok(Trial {
            later: measure_policy(&later.recorded, policy.clone(), on_replay)?,
            at_higher_load: resampled.split_off(COPY_COUNT),
            resampled,
        })
    }
}

impl Validation {
    pub(super) fn new(start: &Trial, tuned: &Trial, higher_load: f64) -> Validation {
        let compare = |(&measure, &start_value): (&Measure, &f64)| {
            let compute_log_ratio = |(start, tuned): (&Measurements, &Measurements)| {
                Some(tuned.get_log(measure)? - start.get_log(measure)?)
            };
            let list_log_ratios = |start: &[Measurements], tuned: &[Measurements]| -> Vec<f64> {
                start.iter().zip(tuned).filter_map(compute_log_ratio).collect()
            };
            let resampled = list_log_ratios(&start.resampled, &tuned.resampled);
            let at_higher_load = list_log_ratios(&start.at_higher_load, &tuned.at_higher_load);
            Some(Comparison {
                measure,
                start: start_value,
                tuned: *tuned.later.0.get(&measure)?,
                later_ratio: compute_log_ratio((&start.later, &tuned.later))?.exp(),
                resampled_ratio: compute_geometric_mean(&resampled),
                higher_load_ratio: compute_geometric_mean(&at_higher_load),
                wins: resampled.iter().chain(&at_higher_load).filter(|it| **it < 0.0).count(),
            })
        };
        Validation {
            resampled_workloads: start.resampled.len() + start.at_higher_load.len(),
            higher_load,
            comparisons: start.later.0.iter().filter_map(compare).collect(),
        }
    }

    pub(super) fn find_rejections(&self, objective: Objective) -> Vec<Rejection> {
        let target = self.comparisons.iter().find(|it| it.measure == Measure::Objective(objective));
        let Some(target) = target else { return vec![Rejection::NoGainOnLaterPart] };
        let is_gain = |ratio: Option<f64>| ratio.is_some_and(|it| it <= MAX_OBJECTIVE_RATIO);
        let min_wins = MIN_WIN_FRACTION * self.resampled_workloads as f64;
        let checks = [
            (is_gain(Some(target.later_ratio)), Rejection::NoGainOnLaterPart),
            (is_gain(target.resampled_ratio), Rejection::NoGainOnResampledUsers),
            (is_gain(target.higher_load_ratio), Rejection::NoGainAtHigherLoad),
            (target.wins as f64 >= min_wins, Rejection::InconsistentGain),
        ];
        let losses = (self.comparisons.iter())
            .filter(|it| it.measure.is_constrained(objective) && it.is_large_loss())
            .map(|it| Rejection::Loss { measure: it.measure });
        checks
            .into_iter()
            .filter_map(|(passes, it)| (!passes).then_some(it))
            .chain(losses)
            .collect()
    }
}

impl Comparison {
    fn is_large_loss(&self) -> bool {
        let mut mean_ratios = self.resampled_ratio.into_iter().chain(self.higher_load_ratio);
        self.later_ratio > MAX_LATER_LOSS_RATIO || mean_ratios.any(|ratio| ratio > MAX_LOSS_RATIO)
    }
}

fn compute_geometric_mean(logs: &[f64]) -> Option<f64> {
    (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [min_gain, max_loss, max_later_loss] =
            [MAX_OBJECTIVE_RATIO, MAX_LOSS_RATIO, MAX_LATER_LOSS_RATIO]
                .map(|ratio| (100.0 * (ratio - 1.0)).abs().round());
        let workloads = match self {
            Rejection::NoBetterCandidate => {
                return f.write_str("the search found no better values");
            }
            Rejection::InconsistentGain => {
                let percent = 100.0 * MIN_WIN_FRACTION;
                return write!(
                    f,
                    "the objective falls on under {percent}% of the resampled copies"
                );
            }
            Rejection::Loss { measure } => {
                return write!(
                    f,
                    "the {measure} rises by over {max_loss}% on resampled users or \
                     {max_later_loss}% on the later part"
                );
            }
            Rejection::NoGainOnLaterPart => "on the later part",
            Rejection::NoGainOnResampledUsers => "on resampled users",
            Rejection::NoGainAtHigherLoad => "at the higher load",
        };
        write!(f, "the objective does not fall by {min_gain}% {workloads}")
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Group, Tail};
    use super::*;

    const GROUP: Measure = Measure::Group(Group::LightUsers);
    const MAX_WAIT: Measure = Measure::Tail(Tail::MaxWait);
    /// The mean wait, the light users' wait and the longest wait, in seconds.
    type Waits = [f64; 3];
    const START: Waits = [1000.0, 100.0, 9000.0];
    const GAIN: Waits = [900.0, 100.0, 9000.0];

    fn build_trial(later: Waits, resampled: [Waits; 4], at_higher_load: [Waits; 4]) -> Trial {
        let measures = [Measure::Objective(Objective::Wait), GROUP, MAX_WAIT];
        let measure = |waits: Waits| Measurements(measures.into_iter().zip(waits).collect());
        Trial {
            later: measure(later),
            resampled: resampled.map(measure).into(),
            at_higher_load: at_higher_load.map(measure).into(),
        }
    }

    fn find_rejections(later: Waits, resampled: [Waits; 4], higher: [Waits; 4]) -> Vec<Rejection> {
        let start = build_trial(START, [START; 4], [START; 4]);
        Validation::new(&start, &build_trial(later, resampled, higher), 1.1)
            .find_rejections(Objective::Wait)
    }

    #[test]
    fn gain_must_hold_on_the_later_part_on_resampled_users_and_at_higher_load() {
        use Rejection::*;
        let small = [990.0, 100.0, 9000.0];
        assert_eq!(find_rejections(GAIN, [GAIN; 4], [GAIN; 4]), []);
        assert_eq!(find_rejections(small, [GAIN; 4], [GAIN; 4]), [NoGainOnLaterPart]);
        assert_eq!(find_rejections(GAIN, [small; 4], [GAIN; 4]), [NoGainOnResampledUsers]);
        assert_eq!(find_rejections(GAIN, [GAIN; 4], [small; 4]), [NoGainAtHigherLoad]);
    }

    #[test]
    fn gain_on_few_copies_is_rejected() {
        let copies = [500.0, 900.0, 1100.0, 1100.0].map(|wait| [wait, 100.0, 9000.0]);
        assert_eq!(find_rejections(GAIN, copies, [GAIN; 4]), []);
        assert_eq!(find_rejections(GAIN, copies, copies), [Rejection::InconsistentGain]);
    }

    #[test]
    fn group_loss_is_rejected_unless_its_wait_stays_short() {
        let expected = [Rejection::Loss { measure: GROUP }];
        let [short, longer, longest] = [500.0, 800.0, 1000.0].map(|it| [900.0, it, 9000.0]);
        assert_eq!(find_rejections(short, [short; 4], [short; 4]), []);
        assert_eq!(find_rejections(GAIN, [longer; 4], [GAIN; 4]), expected);
        assert_eq!(find_rejections(longest, [GAIN; 4], [GAIN; 4]), expected);
    }

    #[test]
    fn starvation_at_higher_load_is_rejected() {
        assert_eq!(
            find_rejections(GAIN, [GAIN; 4], [[900.0, 100.0, 20_000.0]; 4]),
            [Rejection::Loss { measure: MAX_WAIT }]
        );
    }
}
