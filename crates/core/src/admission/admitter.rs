//! Resolves a job to its association and its routes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::access::{self, AccessList};
use super::reservations::{is_confined, iter_usable_reservations};
use super::shapes::{NodeFilter, NodeScope, ShapeCache};
use super::typed_requests::list_typed_requests;
use super::{Admission, Route, external};
use crate::access_class::AccessClass;
use crate::accounting::{Accounting, Association, AssociationKey};
use crate::limits::{LimitSet, Quotas};
use crate::policy::{DEFAULT_ACCOUNT, DEFAULT_QOS};
use crate::resolved_config::ResolvedConfig;
use crate::shape::Shape;
use crate::{
    AdmissionError, Cpus, Duration, Entity, Job, Name, Policy, ResourceKind, UnsatisfiableRequest,
};

#[derive(Clone, Debug)]
pub(crate) struct Admitter {
    config: Arc<ResolvedConfig>,
    shapes: ShapeCache,
    /// The last result of `admit_cached`, because similar jobs are submitted in bursts.
    last_admitted: Option<(Arc<Job>, Arc<Admission>)>,
}

impl Admitter {
    pub fn new(config: &Arc<ResolvedConfig>) -> Admitter {
        Admitter { config: config.clone(), shapes: ShapeCache::default(), last_admitted: None }
    }

    /// Like [`Admitter::admit`], sharing the result among consecutive similar jobs.
    pub fn admit_cached(
        &mut self,
        job: &Arc<Job>,
        accounting: &mut Accounting,
    ) -> Result<Arc<Admission>, AdmissionError> {
        match &self.last_admitted {
            Some((last, admission)) if has_same_admission_inputs(job, last) => {
                Ok(admission.clone())
            }
            _ => {
                let admission = Arc::new(self.admit(job, accounting)?);
                self.last_admitted = Some((job.clone(), admission.clone()));
                Ok(admission)
            }
        }
    }

    /// For a job that was accepted earlier. If it now fails admission, it gets no routes.
    pub fn admit_unconditionally(&mut self, job: &Job, accounting: &mut Accounting) -> Admission {
        self.admit(job, accounting).unwrap_or_else(|error| Admission {
            error: Some(error.into()),
            ..self.admit_without_routes(job, accounting)
        })
    }

    pub fn admit(
        &mut self,
        job: &Job,
        accounting: &mut Accounting,
    ) -> Result<Admission, AdmissionError> {
        let has_no_cpus =
            matches!(job.request.cpus, Cpus::Exactly(0) | Cpus::Share { at_least: 0 });
        if job.request.nodes == 0 || has_no_cpus || job.time_limit.is_some_and(|limit| limit.0 <= 0)
        {
            return Err(AdmissionError::Empty);
        }
        let routing_pool = self
            .config
            .policy
            .reserve
            .as_ref()
            .filter(|pool| pool.route_interactive && job.interactive && job.qos.is_none());
        if let Some(qos) = routing_pool.map(|pool| pool.qos.clone())
            && let Ok(admission) = self.admit_with_qos(job, Some(&qos), accounting)
        {
            return Ok(admission);
        }
        self.admit_with_qos(job, None, accounting)
    }

    /// Resolves only the association to charge, falling back to the default account and QOS.
    pub fn admit_without_routes(&self, job: &Job, accounting: &mut Accounting) -> Admission {
        let policy = &self.config.policy;
        let account =
            access::resolve_account(job, policy).unwrap_or_else(|_| DEFAULT_ACCOUNT.into());
        let requested_qos = external::get_requested_qos(job, &account, policy);
        let qos = access::resolve_qos(job, Some(&requested_qos), &account, policy)
            .unwrap_or_else(|_| DEFAULT_QOS.into());
        let key = build_association_key(job, account, qos, requested_qos, policy);
        let association = accounting.get_or_insert_association(key);
        let limits = accounting.get_or_insert_limits(&association, job.partitions.first());
        Admission {
            association,
            time_limit: job.time_limit,
            min_time_limit: None,
            routes: SmallVec::new(),
            submit_quotas: LimitSet::build_submit_quotas([&*limits]),
            error: None,
        }
    }

    /// `qos` replaces the job's own.
    fn admit_with_qos(
        &mut self,
        job: &Job,
        qos: Option<&Name>,
        accounting: &mut Accounting,
    ) -> Result<Admission, AdmissionError> {
        let config = self.config.clone();
        let account = access::resolve_account(job, &config.policy)?;
        let requested_qos = external::get_requested_qos(job, &account, &config.policy);
        let qos = access::resolve_qos(job, qos.or(Some(&requested_qos)), &account, &config.policy)?;
        let key = build_association_key(job, account, qos, requested_qos, &config.policy);
        let association = accounting.get_or_insert_association(key);
        let (mut admitted, mut first_error) = (None::<Admission>, None);
        let mut limit_sets: SmallVec<Arc<LimitSet>, 2> = SmallVec::new();
        for partition in self.resolve_partitions(job)? {
            let limits = accounting
                .get_or_insert_limits(&association, Some(&config.partitions[partition].name));
            let time_limit = admitted.as_ref().map_or_else(
                || self.resolve_time_limit(job, &association, partition, &limits),
                |admitted| admitted.time_limit,
            );
            let mut admission = Admission {
                association: association.clone(),
                time_limit,
                min_time_limit: self.resolve_min_time_limit(job, time_limit),
                routes: SmallVec::new(),
                submit_quotas: Quotas::default(),
                error: None,
            };
            if let Err(error) =
                self.add_routes_of_all_splits(job, &mut admission, partition, &limits)
            {
                first_error = first_error.or(Some(error));
                continue;
            }
            limit_sets.push(limits);
            match &mut admitted {
                Some(admitted) => admitted.routes.append(&mut admission.routes),
                None => admitted = Some(admission),
            }
        }
        let admission =
            admitted.ok_or_else(|| first_error.unwrap_or(AdmissionError::NoPartition))?;
        let submit_quotas = LimitSet::build_submit_quotas(limit_sets.iter().map(Arc::as_ref));
        Ok(Admission { submit_quotas, ..admission })
    }

    fn resolve_partitions(&self, job: &Job) -> Result<SmallVec<usize, 2>, AdmissionError> {
        let partitions = &self.config.partitions;
        let mut indexes: SmallVec<usize, 2> = SmallVec::new();
        if job.partitions.is_empty() {
            indexes.extend(partitions.iter().position(|partition| partition.rules.default));
        }
        for name in &job.partitions {
            let index = partitions.iter().position(|partition| partition.name == *name);
            let index =
                index.ok_or_else(|| AdmissionError::Unknown(Entity::Partition, name.clone()))?;
            indexes.extend((!indexes.contains(&index)).then_some(index));
        }
        Ok(indexes)
    }

    fn resolve_time_limit(
        &self,
        job: &Job,
        association: &Association,
        partition: usize,
        limits: &LimitSet,
    ) -> Option<Duration> {
        let rules = &self.config.partitions[partition].rules;
        let pool = self.config.policy.reserve.as_ref().filter(|pool| pool.qos == association.qos);
        let bounds = [
            rules.default_time,
            rules.max_time,
            association.rules.max_time,
            limits.find_max_time(),
        ];
        let default =
            || bounds.into_iter().chain([pool.and_then(|pool| pool.max_time)]).flatten().min();
        job.time_limit.or_else(default).filter(|limit| *limit != Duration::MAX)
    }

    fn resolve_min_time_limit(&self, job: &Job, time_limit: Option<Duration>) -> Option<Duration> {
        let has_no_limit = job.time_limit.or(time_limit).is_none();
        let default = self.config.policy.flexible_defaults.min_time_limit;
        job.min_time_limit.or(default.filter(|_| has_no_limit))
    }

    fn check_access(
        &self,
        job: &Job,
        admission: &Admission,
        partition: usize,
    ) -> Result<(), AdmissionError> {
        let (association, partition) = (&admission.association, &self.config.partitions[partition]);
        let (rules, name) = (&partition.rules, || partition.name.clone());
        external::check_access(job, association, &partition.name, &self.config.policy)?;
        let access_list =
            AccessList { users: &rules.users, groups: &rules.groups, accounts: &rules.accounts };
        if !access_list.is_empty()
            && !access_list.includes(job, &association.account, &self.config.policy)
        {
            return Err(AdmissionError::Denied {
                user: job.user.clone(),
                entity: Entity::Partition,
                name: name(),
            });
        }
        if !rules.qos.is_empty() && !rules.qos.contains(&association.qos) {
            return Err(AdmissionError::QosNotInPartition {
                partition: name(),
                qos: association.qos.clone(),
            });
        }
        let requested = admission.time_limit.unwrap_or(Duration::MAX);
        let max_times = [
            (Entity::Qos, &association.qos, association.rules.max_time),
            (Entity::Partition, &partition.name, rules.max_time),
        ];
        max_times.into_iter().try_for_each(|(entity, name, limit)| match limit {
            Some(limit) if requested > limit => {
                Err(AdmissionError::TooLong { entity, name: name.clone(), limit, requested })
            }
            _ => Ok(()),
        })
    }

    /// Fails, with the error of the request itself, only if no split of it gives a route.
    fn add_routes_of_all_splits(
        &mut self,
        job: &Job,
        admission: &mut Admission,
        partition: usize,
        limits: &LimitSet,
    ) -> Result<(), AdmissionError> {
        let mut result = self.add_routes(job, admission, partition, limits);
        let splits =
            job.request.placement().alternatives.iter().map(|it| job.request.with_split(it));
        let requests = splits.chain(list_typed_requests(&job.request, limits, &self.config));
        for (request, split_index) in requests.zip(1..=u8::MAX) {
            let (job, route_count) = (Job { request, ..job.clone() }, admission.routes.len());
            let split_result = self.add_routes(&job, admission, partition, limits);
            admission.routes[route_count..].iter_mut().for_each(|it| it.split_index = split_index);
            result = result.or_else(|error| split_result.map_err(|_| error));
        }
        result
    }

    fn add_routes(
        &mut self,
        job: &Job,
        admission: &mut Admission,
        partition: usize,
        limits: &LimitSet,
    ) -> Result<(), AdmissionError> {
        self.check_access(job, admission, partition)?;
        limits.check_time_limit(admission.time_limit.unwrap_or(Duration::MAX))?;
        let (config, association, limit) =
            (&self.config.clone(), admission.association.clone(), admission.planned_duration());
        let preemptible = association.rules.preempt.is_some();
        let is_owner = |index: &usize| {
            let rules = &config.buy_ins[*index].rules;
            let access_list = AccessList {
                users: &rules.users,
                groups: &rules.groups,
                accounts: &rules.accounts,
            };
            access_list.includes(job, &association.account, &config.policy)
        };
        let is_admitted = |index: &usize| {
            preemptible || limit <= config.buy_ins[*index].rules.guest_time || is_owner(index)
        };
        let buy_ins = 0..config.buy_ins.len();
        let mut node_filter = NodeFilter {
            partition,
            buy_ins: buy_ins.clone().filter(is_admitted).collect(),
            oversized_node_types: SmallVec::new(),
            scope: NodeScope::All,
        };
        let shape = self.resolve_shape_within_limits(job, limit, &mut node_filter, limits)?;

        let tier = i32::from(association.rules.tier)
            + i32::from(config.partitions[partition].rules.tier)
            - config.policy.external_preemption.get_qos_depth(&association.qos);
        let mut add_route = |access_class, shape: Arc<Shape>| {
            let quotas = limits.build_run_quotas(&job.request, &shape, limit);
            admission.routes.push(Route {
                access_class,
                tier,
                partition,
                split_index: 0,
                shape,
                quotas,
            })
        };
        let mut reservation_result =
            Err(AdmissionError::Unsatisfiable(UnsatisfiableRequest::NoNodeMatches));
        for index in iter_usable_reservations(job, &association.account, config) {
            let filter = NodeFilter { scope: NodeScope::Reservation(index), ..node_filter.clone() };
            let shape = self.shapes.get_or_insert(&job.request, filter, config);
            let access_class = AccessClass::AdvanceReservation(index as u32);
            reservation_result = reservation_result.or(shape.map(|it| add_route(access_class, it)));
        }
        if is_confined(job, config) {
            return reservation_result;
        }
        let configured_pool = config.pool.as_ref();
        let fits_beside_pool = |shape: &Shape| {
            shape.fits_beside_pool
                || configured_pool.is_some_and(|pool| limit <= pool.max_inactive_duration)
        };
        if let Some(pool) = configured_pool.filter(|pool| pool.rules.qos == association.qos)
            && let Ok(shape) = self.shapes.get_or_insert(
                &job.request,
                NodeFilter { scope: NodeScope::PoolOnly, ..node_filter.clone() },
                config,
            )
            && pool.admits(&shape, limit)
        {
            add_route(AccessClass::InteractivePool, shape);
        }
        let owned = NodeFilter {
            buy_ins: buy_ins.filter(is_owner).collect(),
            scope: NodeScope::BuyInsOnly,
            ..node_filter
        };
        if !owned.buy_ins.is_empty()
            && let Ok(shape) = self.shapes.get_or_insert(&job.request, owned, config)
            && fits_beside_pool(&shape)
        {
            add_route(AccessClass::Owner, shape);
        }
        if fits_beside_pool(&shape) {
            add_route(AccessClass::Normal, shape.clone());
        }
        if preemptible && configured_pool.is_some_and(|pool| pool.rules.lend) {
            add_route(AccessClass::Borrower, shape);
        }
        if admission.routes.is_empty() {
            Err(AdmissionError::Unsatisfiable(UnsatisfiableRequest::InteractivePool))
        } else {
            Ok(())
        }
    }

    /// Resolves the shape, restricting `node_filter` to the node types on which the job alone is
    /// within its hard limits.
    fn resolve_shape_within_limits(
        &mut self,
        job: &Job,
        duration: Duration,
        node_filter: &mut NodeFilter,
        limits: &LimitSet,
    ) -> Result<Arc<Shape>, AdmissionError> {
        let shape = self.resolve_shape(job, node_filter)?;
        let Some(violation) = limits
            .find_standalone_violation(&job.request, duration, |kind| shape.get_max_amount(kind))
        else {
            return Ok(shape);
        };
        let node_types = &self.config.node_types;
        let is_too_large = |index: &usize| {
            let get_amount =
                |kind: &ResourceKind| shape.get_max_amount_on(node_types[*index].example, kind);
            limits.find_standalone_violation(&job.request, duration, get_amount).is_some()
        };
        node_filter.oversized_node_types = (0..node_types.len()).filter(is_too_large).collect();
        self.shapes
            .get_or_insert(&job.request, node_filter.clone(), &self.config)
            .map_err(|_| AdmissionError::Limit(violation.into()))
    }

    /// Resolves the shape. Returns a `GuestTime` error if only buy-in restrictions make the request
    /// unsatisfiable.
    fn resolve_shape(
        &mut self,
        job: &Job,
        node_filter: &NodeFilter,
    ) -> Result<Arc<Shape>, AdmissionError> {
        let config = &self.config;
        self.shapes.get_or_insert(&job.request, node_filter.clone(), config).map_err(|error| {
            let excluded_buy_ins =
                (0..config.buy_ins.len()).filter(|index| !node_filter.buy_ins.contains(index));
            let guest_time =
                excluded_buy_ins.map(|index| config.buy_ins[index].rules.guest_time).min();
            let all_buy_ins_filter =
                NodeFilter { buy_ins: (0..config.buy_ins.len()).collect(), ..node_filter.clone() };
            match guest_time.filter(|_| {
                self.shapes.get_or_insert(&job.request, all_buy_ins_filter, config).is_ok()
            }) {
                Some(guest_time) => {
                    AdmissionError::Unsatisfiable(UnsatisfiableRequest::GuestTime(guest_time))
                }
                None => error,
            }
        })
    }
}

/// Whether `a` and `b` are equal in every field that [`Admitter::admit`] reads.
fn has_same_admission_inputs(a: &Job, b: &Job) -> bool {
    (a.time_limit, a.min_time_limit, a.interactive, &a.request, &a.partitions)
        == (b.time_limit, b.min_time_limit, b.interactive, &b.request, &b.partitions)
        && (&a.user, &a.groups, &a.account, &a.qos) == (&b.user, &b.groups, &b.account, &b.qos)
}

fn build_association_key(
    job: &Job,
    account: Name,
    qos: Name,
    requested_qos: Name,
    policy: &Policy,
) -> AssociationKey {
    // With no external rules, a QOS that is only a label must not split the association.
    let external_qos = if policy.external.is_empty() { qos.clone() } else { requested_qos };
    AssociationKey { user: job.user.clone(), account, qos, external_qos }
}
