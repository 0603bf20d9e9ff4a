//! Received shares compared with targets. Every job runs eventually, so over a whole trace all
//! policies give each account or user the same usage. This module measures usage only while jobs
//! are pending, where policies differ.

use rustc_hash::FxHashMap;
use serde::Serialize;
use slotwise_api::{Grid, TimeSeries};
use slotwise_core::{Name, Policy, Window};
use slotwise_formats::trace::TraceJob;
use slotwise_replay::ClusterSize;

use super::groups::{MAX_NAMED, Owners};
use super::schedule::JobSchedule;

/// The number of periods for which entitlements are computed.
const PERIOD_COUNT: usize = 2000;
/// The maximum number of owners tracked separately. The rest, with the least usage, count as one.
const MAX_TRACKED_OWNERS: usize = 500;

#[derive(Serialize)]
pub struct Shares {
    by: &'static str,
    /// Empty if no job ever waited.
    parties: Vec<OwnerShares>,
}

#[derive(Serialize)]
struct OwnerShares {
    label: String,
    /// One for each outcome.
    standings: Vec<ShareFractions>,
}

/// Fractions of the total usage.
#[derive(Clone, Copy, Debug, Default, Serialize)]
struct ShareFractions {
    /// The share under the policy when every owner's demand exceeds its share.
    target: f64,
    /// The entitlement among the owners that had jobs, capped by this owner's demand.
    due: f64,
    received: f64,
}

pub fn compare_shares(
    jobs: &[TraceJob],
    schedules: &[JobSchedule],
    scale: ClusterSize,
    period: Window,
) -> Shares {
    let (owners, grid) = (Owners::new(jobs, scale), Grid::from_window(period, PERIOD_COUNT));
    let columns: Vec<_> =
        schedules.iter().map(|it| compute_fractions(*it, &owners, scale, grid)).collect();
    let was_contended = columns.iter().flatten().any(|fractions| fractions.received > 0.0);
    let shown = if was_contended { owners.names.len().min(MAX_NAMED + 1) } else { 0 };
    let build_row = |index| OwnerShares {
        label: owners.format_label(index),
        standings: columns.iter().map(|column| column[index]).collect(),
    };
    Shares { by: owners.noun(), parties: (0..shown).map(build_row).collect() }
}

fn compute_fractions(
    schedule: JobSchedule,
    owners: &Owners,
    scale: ClusterSize,
    grid: Grid,
) -> Vec<ShareFractions> {
    let count = owners.names.len().min(MAX_TRACKED_OWNERS);
    let mut curves = vec![[TimeSeries::new(grid), TimeSeries::new(grid)]; count];
    for (job, time) in schedule.iter_started() {
        let [used, demand] = &mut curves[owners.get_index(job).min(count - 1)];
        let size = scale.job_size(&job.shape) as f64;
        used.add(time.start, time.end, size);
        demand.add(job.submitted, time.end, size);
    }
    let curves: Vec<[Vec<f64>; 2]> =
        curves.into_iter().map(|both| both.map(|curve| curve.compute_means())).collect();
    let mut weights = vec![0.0; count];
    for (index, target) in compute_target_weights(schedule.policy, owners).into_iter().enumerate() {
        weights[index.min(count - 1)] += target;
    }
    let (mut rows, mut total_used) = (vec![ShareFractions::default(); MAX_NAMED + 1], 0.0);
    for period in 0..grid.count {
        let used: f64 = curves.iter().map(|[used, _]| used[period]).sum();
        let demand: Vec<f64> = curves.iter().map(|[_, demand]| demand[period]).collect();
        if demand.iter().sum::<f64>() >= used + 1.0 {
            total_used += used;
            for (index, due) in divide_by_weight(used, &weights, &demand).into_iter().enumerate() {
                rows[index.min(MAX_NAMED)].due += due;
                rows[index.min(MAX_NAMED)].received += curves[index][0][period];
            }
        }
    }
    let total_weight: f64 = weights.iter().sum();
    for (index, weight) in weights.iter().enumerate() {
        rows[index.min(MAX_NAMED)].target += weight / total_weight;
    }
    for fractions in rows.iter_mut().filter(|_| total_used > 0.0) {
        fractions.due /= total_used;
        fractions.received /= total_used;
    }
    rows
}

/// Divides `amount` by weighted max-min fairness: no part exceeds its `demand`, and the surplus
/// goes to the others.
fn divide_by_weight(mut amount: f64, weights: &[f64], demand: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..demand.len()).filter(|index| demand[*index] > 0.0).collect();
    let demand_per_weight = |index: &usize| demand[*index] / weights[*index];
    order.sort_by(|one, other| demand_per_weight(one).total_cmp(&demand_per_weight(other)));
    let mut remaining_weight: f64 = order.iter().map(|index| weights[*index]).sum();
    let mut parts = vec![0.0; demand.len()];
    for index in order {
        parts[index] =
            demand[index].min(amount * weights[index] / remaining_weight.max(weights[index]));
        amount -= parts[index];
        remaining_weight -= weights[index];
    }
    parts
}

/// Returns each owner's weight. An account that `policy` does not declare has one share, at the top
/// level.
fn compute_target_weights(policy: &Policy, owners: &Owners) -> Vec<f64> {
    // An owner with zero shares still gets the capacity for which there is no other demand.
    let weight = |shares: Option<u32>| f64::from(shares.unwrap_or(1)).max(1e-6);
    if !owners.are_accounts {
        let user_weight = |name: &&str| weight(policy.users.get(*name).map(|user| user.shares));
        return owners.names.iter().map(user_weight).collect();
    }
    let get_parent_and_weight = |name: &str| {
        let account = policy.accounts.get(name);
        (account.and_then(|it| it.parent.as_ref()), weight(account.map(|it| it.shares)))
    };
    let undeclared = owners.names.iter().filter(|name| !policy.accounts.contains_key(**name));
    let mut child_weight_sums: FxHashMap<Option<&Name>, f64> = FxHashMap::default();
    for (parent, shares) in policy
        .accounts
        .keys()
        .map(|name| &**name)
        .chain(undeclared.copied())
        .map(get_parent_and_weight)
    {
        *child_weight_sums.entry(parent).or_default() += shares;
    }
    let account_weight = |name: &&str| {
        let ancestors = policy
            .iter_account_ancestry(&Name::from(*name))
            .map(|name| get_parent_and_weight(name))
            .collect::<Vec<_>>();
        ancestors.iter().map(|(parent, shares)| shares / child_weight_sums[parent]).product()
    };
    owners.names.iter().map(account_weight).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn surplus_is_redistributed_by_weight() {
        let weights = [1.0, 1.0, 2.0, 4.0];
        assert_eq!(divide_by_weight(80.0, &weights, &[99.0; 4]), [10.0, 10.0, 20.0, 40.0]);
        assert_eq!(
            divide_by_weight(80.0, &weights, &[99.0, 5.0, 99.0, 0.0]),
            [25.0, 5.0, 50.0, 0.0]
        );
    }
}
