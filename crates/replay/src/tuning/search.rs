//! Searches for the best parameters. Schedules are chaotic, so the best single score is mostly
//! noise: the search minimizes a regression over all candidates instead.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use slotwise_core::policy::ValidationError;

use super::measures::{Measure, Measurements, Objective};
use super::parameters::{Point, SearchSpace};
use super::regression::{Coordinates, Regression, compute_dot_product};
use super::{ReplayCallback, Workload, measure_policy};

/// A batch's candidates share their workloads: the recorded one, and two resampled copies that no
/// other batch uses, of which one is at the higher load.
pub(super) const CANDIDATES_PER_BATCH: usize = 8;
const WORKLOADS_PER_BATCH: usize = 3;
pub(super) const REPLAYS_PER_BATCH: usize = CANDIDATES_PER_BATCH * WORKLOADS_PER_BATCH;
pub(super) const MIN_BATCH_COUNT: usize = 6;
pub(super) const MAX_BATCH_COUNT: usize = 18;
/// Each round samples around the best point so far, within this many doublings of each parameter.
/// The fraction admits levels that were rounded outward.
const ROUND_RADII: [f64; 3] = [2.1, 1.6, 1.1];
/// The estimated gain in the objective that justifies one doubling of a parameter, so that a
/// parameter with no effect keeps its value.
const COST_PER_DOUBLING: f64 = 0.005;
/// The estimated ratio of a constrained measure above which a point is penalized. It is below the
/// limit in validation, to allow for estimation error.
const LOSS_RATIO_THRESHOLD: f64 = 1.1;
const LOSS_PENALTY_WEIGHT: f64 = 2.0;

struct Batch {
    points: Vec<Point>,
    /// For each workload, the measurements of each point.
    measurements: Vec<Vec<Measurements>>,
}

pub(super) fn find_best_point(
    space: &SearchSpace,
    workload: &Workload,
    objective: Objective,
    batch_count: usize,
    on_replay: ReplayCallback,
) -> Result<Point, ValidationError> {
    search_in_rounds(space, objective, batch_count, |batch_index, points| {
        let measure_workload = |workload_index: usize| {
            let seed = (batch_index * WORKLOADS_PER_BATCH + workload_index) as u64;
            let copy = (workload_index > 0).then(|| workload.resample(seed, workload_index > 1));
            let workload = copy.as_ref().unwrap_or(&workload.recorded);
            (points.par_iter())
                .map(|point| measure_policy(workload, space.build_policy(point), on_replay))
                .collect()
        };
        (0..WORKLOADS_PER_BATCH).into_par_iter().map(measure_workload).collect()
    })
}

/// `measure_batch` takes a batch's index and points, and returns [`Batch::measurements`].
fn search_in_rounds(
    space: &SearchSpace,
    objective: Objective,
    batch_count: usize,
    measure_batch: impl Fn(usize, &[Point]) -> Result<Vec<Vec<Measurements>>, ValidationError> + Sync,
) -> Result<Point, ValidationError> {
    let (mut best, mut batches) = (space.get_start_point(), Vec::new());
    for (round, radius) in (1..).zip(ROUND_RADII) {
        let run_batch = |index: usize| {
            let mut rng = fastrand::Rng::with_seed(index as u64);
            let points: Vec<_> = (0..CANDIDATES_PER_BATCH)
                .map(|_| space.sample_point(&best, radius, &mut rng))
                .collect();
            Ok(Batch { measurements: measure_batch(index, &points)?, points })
        };
        let indexes = batches.len()..(batch_count * round).div_ceil(ROUND_RADII.len());
        let new_batches: Result<Vec<_>, ValidationError> =
            indexes.into_par_iter().map(run_batch).collect();
        batches.extend(new_batches?);
        let sampled = batches.iter().flat_map(|batch| batch.points.iter().copied());
        best = CostModel::fit(space, &batches, objective).minimize(sampled);
    }
    Ok(best)
}

impl Batch {
    /// Returns for each point the mean, over the workloads, of the logarithm of `measure` less that
    /// workload's mean.
    fn compute_scores(&self, measure: Measure) -> Vec<f64> {
        let logs: Vec<Vec<f64>> = (self.measurements.iter())
            .filter_map(|row| row.iter().map(|it| it.get_log(measure)).collect())
            .collect();
        let mut scores = vec![0.0; self.points.len()];
        for row in &logs {
            let mean = row.iter().sum::<f64>() / row.len() as f64;
            for (score, log) in scores.iter_mut().zip(row) {
                *score += (log - mean) / logs.len() as f64;
            }
        }
        scores
    }
}

/// Estimates the objective at any point, plus penalties.
struct CostModel<'a> {
    space: &'a SearchSpace,
    objective: Objective,
    regression: Regression,
    /// The regression weights of the objective and of each constrained measure.
    weights: BTreeMap<Measure, Vec<f64>>,
    start_features: Vec<f64>,
}

impl<'a> CostModel<'a> {
    fn fit(space: &'a SearchSpace, batches: &[Batch], objective: Objective) -> CostModel<'a> {
        let inputs = batches.iter().flat_map(|batch| &batch.points).map(get_coordinates).collect();
        let regression = Regression::new(inputs, CANDIDATES_PER_BATCH);
        let measures: BTreeSet<Measure> = (batches.iter())
            .flat_map(|batch| batch.measurements.iter().flatten())
            .flat_map(|measurements| measurements.0.keys().copied())
            .filter(|it| it.is_constrained(objective) || *it == Measure::Objective(objective))
            .collect();
        let fit_measure = |measure| {
            let scores = batches.iter().flat_map(|batch| batch.compute_scores(measure));
            (measure, regression.fit_weights(scores))
        };
        let weights = measures.into_iter().map(fit_measure).collect();
        let start_features =
            regression.compute_features(&get_coordinates(&space.get_start_point()));
        CostModel { space, objective, regression, weights, start_features }
    }

    /// The cost of the starting point is zero.
    fn compute_cost(&self, point: &Point) -> f64 {
        let coordinates = get_coordinates(point);
        let mut features = self.regression.compute_features(&coordinates);
        features.iter_mut().zip(&self.start_features).for_each(|(it, start)| *it -= start);
        let measure_costs = self.weights.iter().map(|(measure, weights)| {
            let log_ratio = compute_dot_product(weights, &features);
            if measure.is_constrained(self.objective) {
                LOSS_PENALTY_WEIGHT * (log_ratio - LOSS_RATIO_THRESHOLD.ln()).max(0.0)
            } else {
                log_ratio
            }
        });
        measure_costs.chain(coordinates.map(|it| COST_PER_DOUBLING * it.abs())).sum()
    }

    /// Runs coordinate descent from the best of `points` and the starting point.
    fn minimize(&self, points: impl Iterator<Item = Point>) -> Point {
        let mut best = self.select_cheapest(self.space.get_start_point(), points);
        loop {
            let neighbors = self.space.levels.iter().enumerate().flat_map(|(index, levels)| {
                levels.iter().map(move |level| {
                    let mut neighbor = best;
                    neighbor[index] = *level;
                    neighbor
                })
            });
            let next = self.select_cheapest(best, neighbors);
            if next == best {
                return best;
            }
            best = next;
        }
    }

    /// Returns `current` unless a feasible point among `alternatives` costs less.
    fn select_cheapest(&self, current: Point, alternatives: impl Iterator<Item = Point>) -> Point {
        let feasible = alternatives.filter(|point| self.space.is_feasible(point));
        let costs = [current].into_iter().chain(feasible).map(|it| (self.compute_cost(&it), it));
        costs.min_by(|left, right| left.0.total_cmp(&right.0)).map_or(current, |(_, point)| point)
    }
}

fn get_coordinates(point: &Point) -> Coordinates {
    point.map(|level| level.coordinate)
}

#[cfg(test)]
mod tests {
    use slotwise_core::Policy;

    use super::super::Group;
    use super::*;

    const WAIT: Measure = Measure::Objective(Objective::Wait);
    const HALF_LIFE_INDEX: usize = 6;
    const PER_USER_INDEX: usize = 7;

    /// Searches synthetic logarithms of mean wait and of light users' wait. Each workload has its
    /// own scale, and each replay has up to 5% of noise.
    fn search_function(compute_logs: fn(Coordinates) -> [f64; 2]) -> Coordinates {
        let measure_batch = |batch_index: usize, points: &[Point]| {
            let mut rng = fastrand::Rng::with_seed(1000 + batch_index as u64);
            let measure_workload = |_| {
                let offset = 9.0 + 2.0 * rng.f64();
                let measure_point = |point: &Point| {
                    let values = compute_logs(get_coordinates(point))
                        .map(|log| (offset + log + 0.1 * rng.f64()).exp());
                    let measures = [WAIT, Measure::Group(Group::LightUsers)];
                    Measurements(measures.into_iter().zip(values).collect())
                };
                points.iter().map(measure_point).collect()
            };
            Ok((0..WORKLOADS_PER_BATCH).map(measure_workload).collect())
        };
        let space = SearchSpace::new(&Policy::default());
        let best = search_in_rounds(&space, Objective::Wait, MAX_BATCH_COUNT, measure_batch);
        get_coordinates(&best.unwrap())
    }

    #[test]
    fn search_finds_the_minimum_of_a_noisy_function() {
        let best = search_function(|point| {
            [0.05 * (point[HALF_LIFE_INDEX] - 1.0).powi(2) + 0.05 * point[PER_USER_INDEX], 0.0]
        });
        assert!((best[HALF_LIFE_INDEX] - 1.0).abs() < 0.6, "{best:?}");
        assert!(best[PER_USER_INDEX] <= -1.5, "{best:?}");
    }

    #[test]
    fn search_limits_the_loss_of_a_group() {
        let best =
            search_function(|point| [-0.1 * point[PER_USER_INDEX], 0.15 * point[PER_USER_INDEX]]);
        assert!((0.4..=1.0).contains(&best[PER_USER_INDEX]), "{best:?}");
    }

    #[test]
    fn search_keeps_the_start_if_it_is_the_minimum() {
        let best = search_function(|point| [point.iter().map(|it| 0.05 * it.abs()).sum(), 0.0]);
        assert!(best.iter().all(|coordinate| coordinate.abs() < 0.6), "{best:?}");
    }
}
