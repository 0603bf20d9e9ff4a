//! The fair-share deficit of each user with pending jobs.
//!
//! Decayed usage alone does not deliver shares: it favors a user whose jobs hold resources for days
//! over one who waits for them. So every `UPDATE_INTERVAL` the delivered usage is divided by
//! weighted max-min fairness among the users with demand. The difference from the usage that each
//! received accumulates while the user has pending jobs, and is offset against their usage when
//! users are ranked.

use super::{FairShareTree, MemberId, ROOT, TreeNode};
use crate::{Duration, Time};

const UPDATE_INTERVAL: Duration = Duration::minutes(10);
/// Caps the deficit of a user whose share cannot be delivered, as on a small partition. Deficits are
/// measured in whole-cluster time.
const MAX_DEFICIT: Duration = Duration::days(7);
/// A deficit leaves at least this fraction of a user's usage, so that a heavy user never outranks
/// one with far less usage.
const MIN_USAGE_FRACTION: f64 = 0.25;
/// Half of the advantage of having no usage.
const MAX_BONUS: f64 = 0.5;
const FULL_BONUS_DEFICIT: Duration = Duration::days(1);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeficitState {
    /// Negative for a surplus. An account's deficit is the sum of its users' deficits.
    pub deficit_seconds: f64,
    /// Billed seconds since the last update: `received` by running jobs, and `unmet_demand` of
    /// pending jobs.
    received: f64,
    unmet_demand: f64,
    accrued_at: Time,
}

impl DeficitState {
    pub fn accrue(&mut self, rate: f64, now: Time) {
        self.received += rate * (now - self.accrued_at).as_f64();
        self.accrued_at = now;
    }

    /// Returns `usage` less the deficit. `rate` is the usage of one second of the whole cluster.
    #[inline]
    pub fn offset_usage(&self, usage: f64, rate: f64) -> f64 {
        (usage - self.deficit_seconds * rate).max(usage * MIN_USAGE_FRACTION)
    }

    /// What the deficit adds to the fair-share score. Among many users, the offset alone moves a
    /// heavy user by too few ranks to outweigh a competitor's shorter jobs.
    #[inline]
    pub fn compute_bonus(&self) -> f64 {
        MAX_BONUS * (self.deficit_seconds / FULL_BONUS_DEFICIT.as_f64()).clamp(0.0, 1.0)
    }

    fn total_demand(&self) -> f64 {
        self.received + self.unmet_demand
    }
}

impl FairShareTree {
    pub fn is_deficit_update_due(&self) -> bool {
        self.clock.now - self.deficits_updated_at >= UPDATE_INTERVAL
    }

    /// `pending_jobs` yields the member, billing rate and start of the wait of pending jobs.
    pub fn update_deficits(&mut self, pending_jobs: impl Iterator<Item = (MemberId, f64, Time)>) {
        let now = self.clock.now;
        for (member, billing_rate, pending_since) in pending_jobs {
            self.nodes[member.0].deficit.unmet_demand +=
                billing_rate * (now - pending_since.max(self.deficits_updated_at)).as_f64();
        }
        // Children have higher indices than their parents, so reverse order is bottom-up.
        for index in (ROOT + 1..self.nodes.len()).rev() {
            let node = &mut self.nodes[index];
            if node.is_user {
                node.deficit.accrue(node.meter.rate, now);
            }
            let DeficitState { received, unmet_demand, .. } = node.deficit;
            if unmet_demand == 0.0 {
                node.deficit.deficit_seconds = 0.0;
            }
            let parent = node.parent.unwrap_or(ROOT);
            self.nodes[parent].deficit.received += received;
            self.nodes[parent].deficit.unmet_demand += unmet_demand;
        }
        self.distribute_entitlement(ROOT, self.nodes[ROOT].deficit.received);
        self.sum_account_deficits();
        self.deficits_updated_at = now;
        self.ranking.get_mut().invalidate();
    }

    pub(super) fn sum_account_deficits(&mut self) {
        self.nodes
            .iter_mut()
            .filter(|it| !it.is_user)
            .for_each(|it| it.deficit.deficit_seconds = 0.0);
        for index in (ROOT + 1..self.nodes.len()).rev() {
            let TreeNode { parent, deficit, .. } = self.nodes[index];
            self.nodes[parent.unwrap_or(ROOT)].deficit.deficit_seconds += deficit.deficit_seconds;
        }
    }

    /// Assigns `entitlement` to the tree node at `index`, and divides it among its children.
    fn distribute_entitlement(&mut self, index: usize, mut entitlement: f64) {
        let total_billing_rate = self.total_billing_rate;
        let node = &mut self.nodes[index];
        let received = std::mem::take(&mut node.deficit.received);
        if std::mem::take(&mut node.deficit.unmet_demand) > 0.0
            && node.is_user
            && total_billing_rate > 0.0
        {
            let deficit =
                node.deficit.deficit_seconds + (entitlement - received) / total_billing_rate;
            node.deficit.deficit_seconds =
                deficit.clamp(-MAX_DEFICIT.as_f64(), MAX_DEFICIT.as_f64());
        }
        let to_demand = |child: &usize| {
            let node = &self.nodes[*child];
            (*child, node.deficit.total_demand(), f64::from(node.shares).max(1e-6))
        };
        let children = self.nodes[index].children.iter().map(to_demand);
        let mut demands: Vec<_> = children.filter(|(_, demand, _)| *demand > 0.0).collect();
        // Water-filling: the share that a child with low demand leaves unused goes to the others.
        demands.sort_by(|a, b| (a.1 / a.2).total_cmp(&(b.1 / b.2)).then(a.0.cmp(&b.0)));
        let mut remaining_shares: f64 = demands.iter().map(|(.., shares)| shares).sum();
        for (child, demand, shares) in demands {
            let granted = demand.min(entitlement * shares / remaining_shares.max(shares));
            self.distribute_entitlement(child, granted);
            (entitlement, remaining_shares) = (entitlement - granted, remaining_shares - shares);
        }
    }
}
