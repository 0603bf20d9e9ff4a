//! The limits that apply to the jobs of one association in one partition.

use super::counter::CounterKey;
use super::{LimitTracker, Quota, Quotas};
use crate::accounting::AssociationKey;
use crate::policy::{ExternalRules, LimitKind, Limits, PartitionRules, QosFlag};
use crate::shape::Shape;
use crate::{
    AdmissionError, Duration, Entity, GresId, LimitScope, LimitViolation, Name, Policy, Request,
    ResourceKind,
};

#[derive(Debug)]
struct Limit {
    key: CounterKey,
    /// `None` if another limit takes precedence. The job's usage still counts.
    bound: Option<u64>,
    /// `None` for a limit on one job.
    counter: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct LimitSet {
    limits: Vec<Limit>,
    /// The external scheduler's maximum time limits.
    max_times: Vec<(Entity, Name, Duration)>,
    /// Multiplies the run minutes of a running job.
    pub(super) usage_factor: f64,
    /// Multiplies the time limit of a pending job.
    time_factor: f64,
}

impl LimitSet {
    pub fn new(
        association: &AssociationKey,
        partition: Option<&Name>,
        policy: &Policy,
        tracker: &mut LimitTracker,
    ) -> LimitSet {
        let (external, qos) = (&policy.external, &association.external_qos);
        let usage_factor = external.qos.get(qos).and_then(|it| it.usage_factor).unwrap_or(1.0);
        let scales_time = external.has_qos_flag(qos, QosFlag::UsageFactorSafe);
        let time_factor = if scales_time { usage_factor } else { 1.0 };
        let mut set =
            LimitSet { limits: Vec::new(), max_times: Vec::new(), usage_factor, time_factor };
        let partition_rules = partition.and_then(|it| external.partitions.get_key_value(it));
        let partition_qos = partition_rules.and_then(|(_, rules)| rules.qos.as_ref());
        let limit_factor = set.add_qos_limits(association, partition_qos, external);
        set.add_association_limits(association, partition, limit_factor, external);
        if let Some((name, rules)) = partition_rules {
            set.add_partition_limits(name, rules, |flag| external.has_qos_flag(qos, flag));
        }
        set.add_policy_limits(association, policy);
        for limit in set.limits.iter_mut().filter(|limit| !limit.key.kind.is_per_job()) {
            limit.counter = Some(tracker.get_or_insert_counter(limit.key.clone()));
        }
        set
    }

    /// For each kind of limit and resource, the first QOS that sets it applies. Returns the factor
    /// for the associations' limits.
    fn add_qos_limits(
        &mut self,
        AssociationKey { user, account, external_qos, .. }: &AssociationKey,
        partition_qos: Option<&Name>,
        external: &ExternalRules,
    ) -> Option<f64> {
        let mut names = [partition_qos.filter(|name| *name != external_qos), Some(external_qos)];
        if external.has_qos_flag(external_qos, QosFlag::OverPartitionQos) {
            names.reverse();
        }
        let mut limit_factor = None;
        let ordered = names.into_iter().flatten().filter_map(|it| external.qos.get_key_value(it));
        for (name, rules) in ordered {
            limit_factor = limit_factor.or(rules.limit_factor);
            self.set_max_time_once(Entity::Qos, name, rules.max_time);
            for (&kind, limits) in &rules.limits {
                let (scope, member) = match kind {
                    LimitKind::PerUser | LimitKind::RunMinutesPerUser => {
                        (LimitScope::UserInQos(name.clone()), Some(user))
                    }
                    LimitKind::PerAccount | LimitKind::RunMinutesPerAccount => {
                        (LimitScope::AccountInQos(name.clone()), Some(account))
                    }
                    _ => (LimitScope::Qos(name.clone()), None),
                };
                for (resource_kind, bound) in limits.iter() {
                    let bound = (!self.has_limit(&[kind], &resource_kind)).then_some(bound);
                    self.push_external(scope.clone(), member, kind, resource_kind, bound);
                }
            }
        }
        limit_factor
    }

    /// Unless a QOS sets the same limit, every ancestor's totals apply, and of each other limit the
    /// nearest one.
    fn add_association_limits(
        &mut self,
        AssociationKey { user, account, .. }: &AssociationKey,
        partition: Option<&Name>,
        limit_factor: Option<f64>,
        external: &ExternalRules,
    ) {
        let own_id = external.select_association(account, user, partition);
        let qos_limit_count = self.limits.len();
        for (id, rules) in external.iter_ancestry(&own_id) {
            self.set_max_time_once(Entity::Account, account, rules.max_time);
            let limits = rules.limits.iter();
            for (kind, (resource_kind, bound)) in
                limits.flat_map(|(kind, limits)| limits.iter().map(|limit| (*kind, limit)))
            {
                let is_inherited = !matches!(kind, LimitKind::Total | LimitKind::RunMinutes);
                let rivals = match kind {
                    LimitKind::PerUser => &[LimitKind::PerUser, LimitKind::PerAccount][..],
                    _ => &[kind],
                };
                let (of_qos, of_descendants) = self.limits.split_at(qos_limit_count);
                if is_inherited && contains_limit(of_descendants, &[kind], &resource_kind) {
                    continue;
                }
                let counts_jobs =
                    matches!(resource_kind, ResourceKind::Jobs | ResourceKind::Submitted);
                let is_scaled =
                    matches!(kind, LimitKind::Total | LimitKind::PerJob) && !counts_jobs;
                let scale = |factor: f64| (bound as f64 * factor) as u64;
                let bound = limit_factor.filter(|_| is_scaled).map_or(bound, scale);
                let bound = (!contains_limit(of_qos, rivals, &resource_kind)).then_some(bound);
                let scope = match if is_inherited { &own_id } else { id } {
                    id if id.user.is_none() => LimitScope::Account(id.account.clone()),
                    id => LimitScope::Association(id.clone()),
                };
                self.push_external(scope, None, kind, resource_kind, bound);
            }
        }
    }

    fn add_partition_limits(
        &mut self,
        name: &Name,
        rules: &PartitionRules,
        has_flag: impl Fn(QosFlag) -> bool,
    ) {
        if let Some(max_time) = rules.max_time.filter(|_| !has_flag(QosFlag::PartitionTimeLimit)) {
            self.max_times.push((Entity::Partition, name.clone(), max_time));
        }
        for (kind, count, exemption) in [
            (LimitKind::PerJob, rules.max_nodes, QosFlag::PartitionMaxNodes),
            (LimitKind::MinPerJob, rules.min_nodes, QosFlag::PartitionMinNodes),
        ] {
            if let Some(count) = count.filter(|_| !has_flag(exemption)) {
                let scope = LimitScope::Partition(name.clone());
                self.push_external(scope, None, kind, ResourceKind::Nodes, Some(count.into()));
            }
        }
    }

    fn add_policy_limits(
        &mut self,
        AssociationKey { user, account, qos, .. }: &AssociationKey,
        policy: &Policy,
    ) {
        let mut add = |scope: LimitScope, member: Option<&Name>, limits: &Limits| {
            for (resource_kind, bound) in limits.iter() {
                let (scope, member, kind) = (scope.clone(), member.cloned(), LimitKind::Total);
                let key = CounterKey { scope, member, kind, resource_kind, is_external: false };
                self.limits.push(Limit { key, bound: Some(bound), counter: None });
            }
        };
        if let Some(rules) = policy.qos.get(qos) {
            add(LimitScope::UserInQos(qos.clone()), Some(user), &rules.user_limits);
            add(LimitScope::Qos(qos.clone()), None, &rules.limits);
        }
        let user_limits = policy.users.get(user).map(|it| it.limits.or(&policy.user_limits));
        let user_limits = user_limits.as_ref().unwrap_or(&policy.user_limits);
        add(LimitScope::User(user.clone()), None, user_limits);
        let ancestry = policy.iter_account_ancestry(account);
        for (name, rules) in ancestry.filter_map(|name| policy.accounts.get_key_value(name)) {
            add(LimitScope::Account(name.clone()), None, &rules.limits);
        }
    }

    fn push_external(
        &mut self,
        scope: LimitScope,
        member: Option<&Name>,
        kind: LimitKind,
        resource_kind: ResourceKind,
        bound: Option<u64>,
    ) {
        let key =
            CounterKey { scope, member: member.cloned(), kind, resource_kind, is_external: true };
        self.limits.push(Limit { key, bound, counter: None });
    }

    fn has_limit(&self, kinds: &[LimitKind], resource_kind: &ResourceKind) -> bool {
        contains_limit(&self.limits, kinds, resource_kind)
    }

    fn set_max_time_once(&mut self, entity: Entity, name: &Name, max_time: Option<Duration>) {
        if let Some(max_time) = max_time.filter(|_| self.max_times.is_empty()) {
            self.max_times.push((entity, name.clone(), max_time));
        }
    }

    pub fn find_max_time(&self) -> Option<Duration> {
        self.max_times.iter().map(|(.., max_time)| *max_time).min()
    }

    pub fn check_time_limit(&self, requested: Duration) -> Result<(), AdmissionError> {
        self.max_times.iter().try_for_each(|&(entity, ref name, limit)| {
            let factor = if entity == Entity::Partition { 1.0 } else { self.time_factor };
            match requested.as_f64() * factor > limit.as_f64() {
                true => {
                    Err(AdmissionError::TooLong { entity, name: name.clone(), limit, requested })
                }
                false => Ok(()),
            }
        })
    }

    /// Returns a limit that `job` would violate even with no other job running. `get_amount`
    /// gives its total of a resource.
    pub fn find_standalone_violation(
        &self,
        request: &Request,
        duration: Duration,
        get_amount: impl Fn(&ResourceKind) -> u64,
    ) -> Option<LimitViolation> {
        self.limits.iter().find_map(|Limit { key, bound, .. }| {
            let limit = bound.filter(|_| key.resource_kind != ResourceKind::Submitted)?;
            let requested = self.measure_request(key, request, duration, &get_amount);
            let is_violated = match key.kind {
                LimitKind::MinPerJob => requested < limit,
                _ => requested > limit,
            };
            is_violated.then(|| LimitViolation {
                scope: key.scope.clone(),
                limit_kind: key.kind,
                resource_kind: key.resource_kind.clone(),
                limit,
                used: 0,
                reserved: 0,
                requested,
            })
        })
    }

    /// The job's amount in the unit of the limit `key`.
    fn measure_request(
        &self,
        key: &CounterKey,
        request: &Request,
        duration: Duration,
        get_amount: impl Fn(&ResourceKind) -> u64,
    ) -> u64 {
        if key.is_external && !names_type(request, &key.resource_kind) {
            return 0;
        }
        let amount = get_amount(&key.resource_kind);
        match key.kind {
            LimitKind::PerNode => amount / get_amount(&ResourceKind::Nodes).max(1),
            kind if kind.counts_minutes() => {
                let minutes = (duration.as_f64() / 60.0).ceil() * self.time_factor;
                amount.saturating_mul(minutes as u64)
            }
            _ => amount,
        }
    }

    /// What a run of `shape` for `duration` would count against the limits on running jobs.
    pub fn build_run_quotas(&self, request: &Request, shape: &Shape, duration: Duration) -> Quotas {
        let limits =
            self.limits.iter().filter(|it| it.key.resource_kind != ResourceKind::Submitted);
        let to_quota = |Limit { key, bound, counter }: &Limit| {
            // Slurm ignores the run minutes of other jobs for a job that adds none.
            let is_free = key.kind.counts_minutes() && self.usage_factor == 0.0;
            let counter = counter.filter(|_| !is_free)?;
            let requested =
                self.measure_request(key, request, duration, |kind| shape.get_max_amount(kind));
            Some(Quota { counter, max: bound.unwrap_or(u64::MAX), requested })
        };
        limits.filter_map(to_quota).collect()
    }

    /// What a job that is queued under all of `sets` counts against the limits on submitted jobs.
    pub fn build_submit_quotas<'a>(sets: impl IntoIterator<Item = &'a LimitSet>) -> Quotas {
        let limits = sets.into_iter().flat_map(|set| &set.limits);
        let to_quota = |limit: &Limit| {
            let counter =
                limit.counter.filter(|_| limit.key.resource_kind == ResourceKind::Submitted)?;
            Some(Quota { counter, max: limit.bound.unwrap_or(u64::MAX), requested: 1 })
        };
        let mut quotas: Vec<Quota> = Vec::new();
        for quota in limits.filter_map(to_quota) {
            if quotas.iter().all(|known| known.counter != quota.counter) {
                quotas.push(quota);
            }
        }
        quotas.into_iter().collect()
    }

    /// Whether one of the policy's limits is on a single type of the generic resource `untyped`.
    pub fn limits_one_type_of(&self, untyped: &GresId) -> bool {
        self.limits.iter().any(|Limit { key, .. }| match &key.resource_kind {
            ResourceKind::Gres(id) => {
                !key.is_external && id.model.is_some() && untyped.includes(id)
            }
            _ => false,
        })
    }

    pub(super) fn iter_run_counters(&self) -> impl Iterator<Item = usize> {
        let limits =
            self.limits.iter().filter(|it| it.key.resource_kind != ResourceKind::Submitted);
        limits.filter_map(|limit| limit.counter)
    }
}

fn contains_limit(limits: &[Limit], kinds: &[LimitKind], resource_kind: &ResourceKind) -> bool {
    limits.iter().any(|it| kinds.contains(&it.key.kind) && it.key.resource_kind == *resource_kind)
}

/// False if `kind` is one type of a generic resource that `request` does not name. Slurm does not
/// check such a request against a limit on that type.
fn names_type(request: &Request, kind: &ResourceKind) -> bool {
    match kind {
        ResourceKind::Gres(id) if id.model.is_some() && id.is_gpu() => request.gpu_model.is_some(),
        ResourceKind::Gres(id) if id.model.is_some() => {
            request.gres.iter().any(|gres| id.includes(&gres.id))
        }
        _ => true,
    }
}
