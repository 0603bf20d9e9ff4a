//! What each user and account has used: fair share, hard limits and run-time history.

mod association;

use std::collections::BTreeMap;
use std::sync::Arc;

use association::AssociationTable;
pub(crate) use association::{Association, AssociationKey};

use crate::admission::Admission;
use crate::fair_share::{FairShareTree, MemberId};
use crate::limits::{LimitSet, LimitTracker, Quotas, RunUsage};
use crate::predictor::{Predictor, UserHistory};
use crate::resolved_config::ResolvedConfig;
use crate::{Duration, Job, Name, ResourceKind, Run, Time};

const PEAK_HALF_LIFE: Duration = Duration::days(1);

#[derive(Clone, Debug)]
pub(crate) struct Accounting {
    pub fair_share: FairShareTree,
    pub limits: LimitTracker,
    pub predictor: Predictor,
    associations: AssociationTable,
    config: Arc<ResolvedConfig>,
    /// The number of pending and running jobs and array tasks.
    job_count: usize,
    /// As of the last job end.
    pub peak_utilization: (f64, Time),
}

impl Accounting {
    pub fn new(config: &Arc<ResolvedConfig>, now: Time) -> Accounting {
        Accounting {
            fair_share: FairShareTree::new(&config.policy, config.total_billing_rate, now),
            limits: LimitTracker::default(),
            predictor: Predictor::default(),
            associations: AssociationTable::default(),
            config: config.clone(),
            job_count: 0,
            peak_utilization: (0.0, now),
        }
    }

    pub fn get_or_insert_association(&mut self, key: AssociationKey) -> Arc<Association> {
        self.associations.get_or_insert(
            key,
            &self.config.policy,
            &mut self.fair_share,
            &mut self.limits,
        )
    }

    pub fn get_or_insert_limits(
        &mut self,
        association: &Association,
        partition: Option<&Name>,
    ) -> Arc<LimitSet> {
        let policy = &self.config.policy;
        self.associations.get_or_insert_limits(association, partition, policy, &mut self.limits)
    }

    pub fn job_count(&self) -> usize {
        self.job_count
    }

    pub fn adjust_job_count(&mut self, submit_quotas: &Quotas, delta: i64) {
        self.job_count = self.job_count.saturating_add_signed(delta as isize);
        self.limits.adjust_submitted_count(submit_quotas, delta);
    }

    /// Charges the association at `charge_rate` from now on, and counts `run` against its limits.
    pub fn start_run(&mut self, job: &Job, admission: &Admission, run: &Run, charge_rate: f64) {
        self.fair_share.start_accrual(admission.association.member, charge_rate);
        self.count_against_limits(job, admission, run, 1);
    }

    /// Ends what [`Accounting::start_run`] began.
    pub fn stop_run(
        &mut self,
        job: &Job,
        admission: &Admission,
        run: &Run,
        charge_rate: f64,
        now: Time,
    ) {
        self.peak_utilization = (self.get_peak_utilization(now), now);
        self.fair_share.stop_accrual(admission.association.member, charge_rate);
        self.count_against_limits(job, admission, run, -1);
    }

    /// Adds `run` to the usage of its limits if `sign` is 1, and removes it if `sign` is -1.
    pub fn count_against_limits(&mut self, job: &Job, admission: &Admission, run: &Run, sign: i64) {
        let limits = self.get_or_insert_limits(&admission.association, Some(&run.partition));
        let get_amount =
            |kind: &ResourceKind| self.config.measure_usage(kind, &job.request, &run.allocation);
        let usage = RunUsage {
            allocation: &run.allocation,
            get_amount: &get_amount,
            due_time: run.start + admission.planned_duration(),
        };
        self.limits.count_run(&limits, &usage, sign);
    }

    /// The recent peak of the fraction of the cluster's billing rate that running jobs are charged.
    /// The current value would understate demand just after many jobs end together.
    pub fn get_peak_utilization(&self, now: Time) -> f64 {
        let (peak, at) = self.peak_utilization;
        let decayed = peak * (-(now - at).as_f64() / PEAK_HALF_LIFE.as_f64()).exp2();
        decayed.max(self.fair_share.total_rate() / self.config.total_billing_rate).min(1.0)
    }

    /// Updates the users' ranks, unless [`Accounting::update_fair_share`] does so periodically.
    pub fn rank_users(&self) {
        if !self.ranks_periodically() || self.fair_share.has_unranked_members() {
            self.fair_share.update_ranks();
        }
    }

    /// With many users, ranking them all after each job start would dominate a cycle.
    pub fn ranks_periodically(&self) -> bool {
        self.config.policy.priority.is_learned() && self.fair_share.is_large()
    }

    /// Runs the periodic updates that are due. See [`FairShareTree::update_deficits`] for what
    /// `list_demand` returns.
    pub fn update_fair_share(
        &mut self,
        list_demand: impl FnOnce(&LimitTracker) -> Vec<(MemberId, f64, Time)>,
    ) {
        let is_due =
            self.config.policy.priority.is_learned() && self.fair_share.is_deficit_update_due();
        if is_due {
            self.fair_share.update_deficits(list_demand(&self.limits).into_iter());
        }
        if self.ranks_periodically() && (is_due || self.fair_share.has_unranked_members()) {
            self.fair_share.update_ranks();
        }
    }

    pub fn snapshot_run_times(&self) -> BTreeMap<Name, UserHistory> {
        let with_history = |(user, id): (&Name, usize)| {
            Some((user.clone(), self.predictor.get_history(id)?.clone()))
        };
        self.associations.users().filter_map(with_history).collect()
    }

    pub fn restore_run_times(&mut self, run_times: BTreeMap<Name, UserHistory>) {
        for (user, history) in run_times {
            *self.predictor.get_history_mut(self.associations.get_or_assign_user_id(&user)) =
                history;
        }
    }
}
