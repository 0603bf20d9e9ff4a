//! The tunable parameters, and the values that the search may give them.

use std::array;
use std::fmt;

use serde::Serialize;
use slotwise_core::policy::LearnedWeights;
use slotwise_core::{Duration, Policy};

struct Parameter {
    key: &'static str,
    /// The minimum and the maximum, as multiples of the default value.
    bounds: [f64; 2],
    get_field: fn(&mut Policy) -> Field<'_>,
    has_effect: fn(&Policy) -> bool,
}

pub(super) const PARAMETER_COUNT: usize = 8;

const PARAMETERS: [Parameter; PARAMETER_COUNT] = [
    Parameter {
        key: "priority.learned.fair_share",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Real(&mut policy.priority.learned.fair_share),
        has_effect: |_| true,
    },
    Parameter {
        key: "priority.learned.run_time",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Real(&mut policy.priority.learned.run_time),
        has_effect: |_| true,
    },
    Parameter {
        key: "priority.learned.age",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Real(&mut policy.priority.learned.age),
        has_effect: |_| true,
    },
    Parameter {
        key: "backfill.reservations",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Count(&mut policy.backfill.reservations),
        has_effect: |_| true,
    },
    Parameter {
        key: "backfill.slack",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Real(&mut policy.backfill.slack),
        has_effect: |policy| policy.backfill.reservations > 0,
    },
    Parameter {
        key: "backfill.overdue",
        bounds: [0.25, 1.0],
        get_field: |policy| Field::Duration(&mut policy.backfill.starvation_threshold),
        has_effect: |_| true,
    },
    Parameter {
        key: "fair_share.half_life",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Duration(&mut policy.fair_share.half_life),
        has_effect: |_| true,
    },
    Parameter {
        key: "flood_control.per_user",
        bounds: [0.25, 4.0],
        get_field: |policy| Field::Count(&mut policy.flood_control.per_user),
        has_effect: |policy| policy.flood_control.enabled,
    },
];

/// The maximum weight of run time, and of age, relative to that of fair share, as a multiple of
/// the default's.
const MAX_RELATIVE_WEIGHT_FACTOR: f64 = 2.0;
/// The relative error of a ratio of two rounded values.
const ROUNDING_TOLERANCE: f64 = 0.05;
/// Values are the starting value times 2^(step / 2), for steps up to this magnitude.
const MAX_STEP: i32 = 6;

enum Field<'a> {
    Real(&'a mut f64),
    Count(&'a mut u32),
    Duration(&'a mut Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ParameterValue {
    Real(f64),
    Count(u32),
    Duration(Duration),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    /// A dotted key of the policy file.
    pub key: &'static str,
    pub start: ParameterValue,
    pub tuned: ParameterValue,
}

impl Parameter {
    fn get_value(&self, policy: &Policy) -> ParameterValue {
        match (self.get_field)(&mut policy.clone()) {
            Field::Real(value) => ParameterValue::Real(*value),
            Field::Count(value) => ParameterValue::Count(*value),
            Field::Duration(value) => ParameterValue::Duration(*value),
        }
    }

    fn set_value(&self, policy: &mut Policy, value: ParameterValue) {
        match ((self.get_field)(policy), value) {
            (Field::Real(field), ParameterValue::Real(value)) => *field = value,
            (Field::Count(field), ParameterValue::Count(value)) => *field = value,
            (Field::Duration(field), ParameterValue::Duration(value)) => *field = value,
            _ => unreachable!("{value:?} was not derived from {}", self.key),
        }
    }

    /// Returns the starting value, followed by its rounded multiples within `bounds`. The bounds
    /// are extended to the starting value. A value of zero or unlimited has no multiples.
    fn list_levels(&self, start_policy: &Policy) -> Vec<Level> {
        let start = self.get_value(start_policy);
        let mut levels = vec![Level { value: start, coordinate: 0.0 }];
        let Some(magnitude) = start.get_magnitude().filter(|_| (self.has_effect)(start_policy))
        else {
            return levels;
        };
        let default = self.get_value(&Policy::default()).get_magnitude().unwrap_or(magnitude);
        let [min, max] = self.bounds.map(|factor| factor * default);
        let range = min.min(magnitude)..=max.max(magnitude);
        for step in (-MAX_STEP..=MAX_STEP).filter(|step| *step != 0) {
            let value = start.scale_and_round((f64::from(step) / 2.0).exp2());
            if let Some(rounded) = value.get_magnitude().filter(|it| range.contains(it))
                && levels.iter().all(|level| level.value != value)
            {
                levels.push(Level { value, coordinate: (rounded / magnitude).log2() });
            }
        }
        levels
    }
}

impl ParameterValue {
    /// Returns `None` for zero and for an unlimited duration.
    fn get_magnitude(self) -> Option<f64> {
        let magnitude = match self {
            ParameterValue::Real(value) => value,
            ParameterValue::Count(count) => f64::from(count),
            ParameterValue::Duration(Duration::MAX) => return None,
            ParameterValue::Duration(duration) => duration.as_f64(),
        };
        (magnitude > 0.0).then_some(magnitude)
    }

    /// Rounds a number to two significant digits, and a duration to the largest unit of which it
    /// has at least two.
    fn scale_and_round(self, factor: f64) -> ParameterValue {
        let round = |value: f64| format!("{value:.1e}").parse().unwrap_or(value);
        match self {
            ParameterValue::Real(value) => ParameterValue::Real(round(value * factor)),
            ParameterValue::Count(count) => {
                ParameterValue::Count(round(f64::from(count) * factor).round() as u32)
            }
            ParameterValue::Duration(duration) => {
                let seconds = duration.as_f64() * factor;
                let mut units = DURATION_UNITS.iter().map(|(unit, _)| unit.as_f64());
                let unit = units.find(|unit| seconds >= 2.0 * unit).unwrap_or(1.0);
                ParameterValue::Duration(Duration(((seconds / unit).round() * unit) as i64))
            }
        }
    }
}

const DURATION_UNITS: [(Duration, char); 3] =
    [(Duration::days(1), 'd'), (Duration::hours(1), 'h'), (Duration::minutes(1), 'm')];

/// Formats the value as in a policy file, without quotes.
impl fmt::Display for ParameterValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            ParameterValue::Real(value) => value.fmt(f),
            ParameterValue::Count(count) => count.fmt(f),
            ParameterValue::Duration(Duration(seconds)) => {
                match DURATION_UNITS.iter().find(|(unit, _)| seconds % unit.0 == 0) {
                    Some((unit, suffix)) => write!(f, "{}{suffix}", seconds / unit.0),
                    None => write!(f, "{seconds}s"),
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Level {
    value: ParameterValue,
    /// The base-2 logarithm of `value` divided by the starting value.
    pub coordinate: f64,
}

/// One level of each parameter.
pub(super) type Point = [Level; PARAMETER_COUNT];

pub(super) struct SearchSpace {
    start: Policy,
    /// The first level of each parameter is its starting value.
    pub levels: [Vec<Level>; PARAMETER_COUNT],
}

impl SearchSpace {
    pub fn new(start: &Policy) -> SearchSpace {
        let levels = PARAMETERS.each_ref().map(|parameter| parameter.list_levels(start));
        SearchSpace { start: start.clone(), levels }
    }

    pub fn get_start_point(&self) -> Point {
        array::from_fn(|index| self.levels[index][0])
    }

    pub fn build_policy(&self, point: &Point) -> Policy {
        apply_point(self.start.clone(), point)
    }

    /// Whether neither run time nor age outweighs fair share by more than the bound, or by more
    /// than in the starting policy if that exceeds the bound; and whether age weighs as much against each of
    /// the others as in the starting policy or the default. Like a later `backfill.overdue`, a lower
    /// weight gains on any history that is too light to starve a job.
    pub fn is_feasible(&self, point: &Point) -> bool {
        let compute_ratios = |policy: &Policy| {
            let LearnedWeights { fair_share, run_time, age } = policy.priority.learned;
            [(run_time, fair_share), (age, fair_share), (age, run_time)]
                .map(|(weight, other)| weight / other.max(f64::EPSILON))
        };
        let [candidate, start, default] =
            [&apply_point(Policy::default(), point), &self.start, &Policy::default()]
                .map(compute_ratios);
        let is_below_max = |index: usize| {
            candidate[index] <= start[index].max(MAX_RELATIVE_WEIGHT_FACTOR * default[index])
        };
        let is_above_min = |index: usize| {
            candidate[index] >= start[index].min(default[index]) * (1.0 - ROUNDING_TOLERANCE)
        };
        (0..2).all(is_below_max) && (1..3).all(is_above_min)
    }

    /// Returns the point nearest to half of each change in `point`, unless it is infeasible or
    /// equals either end.
    pub fn find_halfway_point(&self, point: &Point) -> Option<Point> {
        let halfway = array::from_fn(|index| {
            let distance = |level: &Level| (level.coordinate - point[index].coordinate / 2.0).abs();
            let levels = self.levels[index].iter().copied();
            levels.min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(point[index])
        });
        let is_new = halfway != *point && halfway != self.get_start_point();
        (is_new && self.is_feasible(&halfway)).then_some(halfway)
    }

    /// Returns a random feasible point whose coordinates are each within `radius` of those of
    /// `center`, which must be feasible.
    pub fn sample_point(&self, center: &Point, radius: f64, rng: &mut fastrand::Rng) -> Point {
        loop {
            let point = array::from_fn(|index| {
                let nearby: Vec<_> = (self.levels[index].iter())
                    .filter(|level| (level.coordinate - center[index].coordinate).abs() <= radius)
                    .collect();
                *nearby[rng.u32(..nearby.len() as u32) as usize]
            });
            if self.is_feasible(&point) {
                return point;
            }
        }
    }

    pub fn list_changes(&self, point: &Point) -> Vec<Change> {
        (PARAMETERS.iter().zip(self.get_start_point()).zip(point))
            .map(|((it, start), tuned)| Change {
                key: it.key,
                start: start.value,
                tuned: tuned.value,
            })
            .filter(|change| change.start != change.tuned)
            .collect()
    }
}

fn apply_point(mut policy: Policy, point: &Point) -> Policy {
    for (parameter, level) in PARAMETERS.iter().zip(point) {
        parameter.set_value(&mut policy, level.value);
    }
    policy
}

#[cfg(test)]
mod tests {
    use slotwise_core::PolicyFile;

    use super::*;

    fn sample_points(space: &SearchSpace) -> Vec<Point> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..200).map(|_| space.sample_point(&space.get_start_point(), 9.0, &mut rng)).collect()
    }

    #[test]
    fn printed_changes_parse_to_the_replayed_policy() {
        let space = SearchSpace::new(&Policy::default());
        for point in sample_points(&space) {
            let format_line = |Change { key, tuned, .. }: &Change| match tuned {
                ParameterValue::Duration(_) => format!("{key} = '{tuned}'\n"),
                _ => format!("{key} = {tuned}\n"),
            };
            let text: String = space.list_changes(&point).iter().map(format_line).collect();
            assert_eq!(PolicyFile::parse(&text).unwrap().policy, space.build_policy(&point));
        }
    }

    #[test]
    fn candidates_keep_fair_share_first_and_backfill_enabled() {
        let compute_ratio =
            |it: &Policy| it.priority.learned.fair_share / it.priority.learned.run_time;
        let space = SearchSpace::new(&Policy::default());
        for policy in sample_points(&space).iter().map(|point| space.build_policy(point)) {
            assert!(compute_ratio(&policy) >= 0.4999 * compute_ratio(&Policy::default()));
            assert!(policy.backfill.slack > 0.0 && policy.backfill.reservations > 0);
        }
    }

    #[test]
    fn candidates_do_not_weaken_starvation_protection() {
        let compute_ratio = |it: &Policy| it.priority.learned.age / it.priority.learned.fair_share;
        let default = Policy::default();
        let space = SearchSpace::new(&default);
        for policy in sample_points(&space).iter().map(|point| space.build_policy(point)) {
            assert!(compute_ratio(&policy) >= 0.95 * compute_ratio(&default));
            let LearnedWeights { age, run_time, .. } = policy.priority.learned;
            assert!(age / run_time >= 0.95 * 0.4);
            assert!(policy.backfill.starvation_threshold <= default.backfill.starvation_threshold);
        }
    }

    #[test]
    fn halfway_point_halves_each_change() {
        let space = SearchSpace::new(&Policy::default());
        let mut point = space.get_start_point();
        assert_eq!(space.find_halfway_point(&point), None);
        let largest = Level { value: ParameterValue::Count(128), coordinate: 2.0 };
        point[PARAMETER_COUNT - 1] = largest;
        let policies = [point, space.find_halfway_point(&point).unwrap()];
        assert_eq!(policies.map(|it| space.build_policy(&it).flood_control.per_user), [128, 64]);
    }

    #[test]
    fn disabled_parameters_are_not_searched() {
        let text = "priority.learned.fair_share = 0\nflood_control.enabled = false\n\
            [backfill]\nreservations = 0\noverdue = 'unlimited'";
        let space = SearchSpace::new(&PolicyFile::parse(text).unwrap().policy);
        let expected =
            ["priority.learned.run_time", "priority.learned.age", "fair_share.half_life"];
        for change in sample_points(&space).iter().flat_map(|point| space.list_changes(point)) {
            assert!(expected.contains(&change.key), "{change:?}");
        }
    }

    #[test]
    fn scaled_values_are_rounded() {
        let values = [
            ParameterValue::Real(0.3),
            ParameterValue::Real(2000.0),
            ParameterValue::Count(3),
            ParameterValue::Duration(Duration::days(7)),
            ParameterValue::Duration(Duration::days(1)),
        ];
        let printed = values.map(|value| value.scale_and_round(2f64.sqrt()).to_string());
        assert_eq!(printed, ["0.42", "2800", "4", "10d", "34h"]);
    }
}
