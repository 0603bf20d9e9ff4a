//! Hard limits: which apply to a job, and the usage counted against each.
//!
//! `set` resolves the limits of an association in a partition. Admission turns them into the
//! [`Quotas`] of a route, which a cycle checks against the counters of the [`LimitTracker`].

mod counter;
mod reserved;
mod set;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use counter::{Counter, CounterKey};
pub(crate) use reserved::ReservedUsage;
pub(crate) use set::LimitSet;

use crate::admission::Route;
use crate::plan::Plan;
use crate::{LimitViolation, NodeId, ResourceKind, ResourceVector, Time};

/// What a job would add to one counter, and the limit that applies to the job there.
#[derive(Clone, Debug)]
struct Quota {
    counter: usize,
    /// `u64::MAX` if the job is only counted.
    max: u64,
    requested: u64,
}

/// Empty for most jobs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Quotas(Option<Arc<[Quota]>>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn iter(&self) -> std::slice::Iter<'_, Quota> {
        self.0.as_deref().unwrap_or_default().iter()
    }
}

impl FromIterator<Quota> for Quotas {
    fn from_iter<I: IntoIterator<Item = Quota>>(quotas: I) -> Quotas {
        let quotas = Vec::from_iter(quotas);
        Quotas((!quotas.is_empty()).then(|| quotas.into()))
    }
}

/// A run as limits count it.
pub(crate) struct RunUsage<'a> {
    pub allocation: &'a [(NodeId, ResourceVector)],
    pub get_amount: &'a dyn Fn(&ResourceKind) -> u64,
    /// When the run reaches its time limit.
    pub due_time: Time,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LimitTracker {
    counters: Vec<Counter>,
    ids: FxHashMap<CounterKey, usize>,
    counts_minutes: bool,
}

impl LimitTracker {
    fn get_or_insert_counter(&mut self, key: CounterKey) -> usize {
        self.counts_minutes |= key.kind.counts_minutes();
        *self.ids.entry(key).or_insert_with_key(|key| {
            self.counters.push(Counter::new(key.clone()));
            self.counters.len() - 1
        })
    }

    /// Returns the limits that a job would exceed if it ran on `route` from now until `end`. With an
    /// `end` of [`Time::MIN`], no reserved usage counts.
    #[inline]
    pub fn iter_violations(
        &self,
        route: &Route,
        plan: &Plan,
        reserved: &ReservedUsage,
        end: Time,
    ) -> impl Iterator<Item = LimitViolation> {
        route.quotas.iter().filter_map(move |quota| {
            let (counter, reserved) =
                (&self.counters[quota.counter], reserved.sum_before(quota.counter, end));
            let violation = counter.check(quota.max, reserved, quota.requested, plan.now)?;
            // A node that is already counted costs nothing more.
            let has_capacity = |node: &NodeId| {
                route.shape.allows(*node)
                    && plan.is_up(*node)
                    && route.shape.demand(*node).fits(plan.get_idle(*node))
            };
            match counter.iter_nodes().filter(has_capacity).count() as u64 {
                0 => Some(violation),
                shared => {
                    let requested = quota.requested.saturating_sub(shared);
                    counter.check(quota.max, reserved, requested, plan.now)
                }
            }
        })
    }

    /// Whether a job could run on `route` beside the running jobs.
    pub fn is_within_limits(&self, route: &Route, plan: &Plan) -> bool {
        self.iter_violations(route, plan, &ReservedUsage::default(), Time::MIN).next().is_none()
    }

    /// Whether a limit that loosens with time alone blocks any of `routes`.
    pub fn is_any_blocked_by_run_minutes<'a>(
        &self,
        mut routes: impl Iterator<Item = &'a Route>,
        plan: &Plan,
    ) -> bool {
        let reserved = ReservedUsage::default();
        self.counts_minutes
            && routes.any(|route| {
                let mut violations = self.iter_violations(route, plan, &reserved, Time::MIN);
                violations.any(|violation| violation.limit_kind.counts_minutes())
            })
    }

    /// The counters of distinct nodes whose limit a job on `route` would exceed on only new nodes.
    fn iter_tight_node_counters(&self, route: &Route) -> impl Iterator<Item = (&Counter, u64)> {
        route.quotas.iter().filter_map(|quota| {
            let counter = &self.counters[quota.counter];
            let spare = quota.max.saturating_sub(counter.count_nodes()?);
            (spare < quota.requested).then_some((counter, spare))
        })
    }

    /// Whether a job on `route` should take `node`, to stay within the limits on distinct nodes.
    /// `None` if any nodes will do.
    #[inline]
    pub fn prefers_node(&self, route: &Route, node: NodeId) -> Option<bool> {
        let counters = self.iter_tight_node_counters(route);
        counters.map(|(counter, _)| counter.has_node(node)).reduce(|a, b| a && b)
    }

    /// Whether `allocation` stays within the limits on distinct nodes.
    pub fn allows_nodes(&self, route: &Route, allocation: &[(NodeId, ResourceVector)]) -> bool {
        self.iter_tight_node_counters(route).all(|(counter, spare)| {
            allocation.iter().filter(|(node, _)| !counter.has_node(*node)).count() as u64 <= spare
        })
    }

    pub fn find_submit_violation(&self, quotas: &Quotas, job_count: u64) -> Option<LimitViolation> {
        let check = |it: &Quota| self.counters[it.counter].check(it.max, 0, job_count, Time::MIN);
        quotas.iter().find_map(check)
    }

    pub fn adjust_submitted_count(&mut self, quotas: &Quotas, delta: i64) {
        quotas.iter().for_each(|quota| self.counters[quota.counter].adjust(delta));
    }

    /// Adds `run` to the counters of `limits` if `sign` is 1, and removes it if `sign` is -1.
    pub fn count_run(&mut self, limits: &LimitSet, run: &RunUsage, sign: i64) {
        for counter in limits.iter_run_counters() {
            self.counters[counter].count_run(run, limits.usage_factor, sign);
        }
    }
}
