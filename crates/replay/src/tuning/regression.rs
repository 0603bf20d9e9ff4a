//! Gaussian process regression with a fixed kernel, which smooths the noisy scores of candidates.

use super::parameters::PARAMETER_COUNT;

pub(super) type Coordinates = [f64; PARAMETER_COUNT];

// Variances are relative to that of one parameter's main effect. Length scales are in doublings.
const MAIN_EFFECT_LENGTH_SCALE: f64 = 1.5;
const INTERACTION_LENGTH_SCALE: f64 = 3.0;
const INTERACTION_VARIANCE: f64 = 2.0;
const NOISE_VARIANCE: f64 = 1.0;
/// Batches differ in their workloads, so each has an unknown offset.
const BATCH_VARIANCE: f64 = 100.0;

pub(super) struct Regression {
    inputs: Vec<Coordinates>,
    /// The rows of the lower triangular Cholesky factor of the inputs' covariance matrix.
    factor: Vec<Vec<f64>>,
}

impl Regression {
    /// Each run of `batch_size` consecutive `inputs` is a batch.
    pub fn new(inputs: Vec<Coordinates>, batch_size: usize) -> Regression {
        let mut factor: Vec<Vec<f64>> = Vec::new();
        for (row_index, input) in inputs.iter().enumerate() {
            let compute_covariance = |index: usize| {
                let is_same_batch = index / batch_size == row_index / batch_size;
                compute_kernel(input, &inputs[index]) + f64::from(is_same_batch) * BATCH_VARIANCE
            };
            let mut row = solve_lower_triangular(&factor, (0..row_index).map(compute_covariance));
            let variance = compute_covariance(row_index) + NOISE_VARIANCE;
            row.push((variance - compute_dot_product(&row, &row)).sqrt());
            factor.push(row);
        }
        Regression { inputs, factor }
    }

    /// Returns the weight of each input, given its output. The estimate at any point is the dot
    /// product of these weights and [`Regression::compute_features`].
    pub fn fit_weights(&self, outputs: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut weights = solve_lower_triangular(&self.factor, outputs);
        for (index, row) in self.factor.iter().enumerate().rev() {
            let solved = weights[index] / row[index];
            weights[index] = solved;
            weights[..index].iter_mut().zip(row).for_each(|(it, entry)| *it -= entry * solved);
        }
        weights
    }

    pub fn compute_features(&self, point: &Coordinates) -> Vec<f64> {
        self.inputs.iter().map(|input| compute_kernel(input, point)).collect()
    }
}

pub(super) fn compute_dot_product(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn solve_lower_triangular(rows: &[Vec<f64>], values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut solution = Vec::with_capacity(rows.len() + 1);
    for (row, value) in rows.iter().zip(values) {
        solution.push((value - compute_dot_product(row, &solution)) / row[solution.len()]);
    }
    solution
}

/// The sum of a squared exponential kernel for each parameter and one over all parameters.
fn compute_kernel(left: &Coordinates, right: &Coordinates) -> f64 {
    let decay =
        |squared_distance: f64, scale: f64| (-squared_distance / (2.0 * scale * scale)).exp();
    let squares = || left.iter().zip(right).map(|(left, right)| (left - right) * (left - right));
    squares().map(|square| decay(square, MAIN_EFFECT_LENGTH_SCALE)).sum::<f64>()
        + INTERACTION_VARIANCE * decay(squares().sum(), INTERACTION_LENGTH_SCALE)
}
