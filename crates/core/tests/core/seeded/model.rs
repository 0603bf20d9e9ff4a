//! Reference model of the scheduling rules, written for clarity rather than speed.

use slotwise_core::policy::{Limits, NodeList};
use slotwise_core::{
    Allocation, Condition, Cpus, Duration, GresId, Job, JobRef, LimitScope, Memory, Node, NodeId,
    Outcome, Request, ResolvedJob, ResourceKind, ResourceVector, Window,
};

use crate::scenario::Scenario;

/// The first index after cores and memory in a node's resource vector.
const FIRST_GRES: usize = 2;

/// An amount that the elements at `indexes` of a node's resource vector must supply together.
pub struct Requirement {
    pub indexes: Vec<usize>,
    pub amount: i64,
}

impl Requirement {
    pub fn sum_supply(&self, amounts: &[i64]) -> i64 {
        self.indexes.iter().map(|index| amounts[*index].max(0)).sum()
    }
}

/// Returns the resource vector of `node`.
pub fn list_capacity(node: &Node) -> ResourceVector {
    let gres = node.iter_gres().map(|gres| gres.count as i64);
    [node.cpus, node.memory_mb].map(i64::from).into_iter().chain(gres).collect()
}

/// Returns everything that a job with `request` needs on `node`.
pub fn list_requirements(request: &Request, node: &Node) -> Vec<Requirement> {
    let require_at = |index, amount| Requirement { indexes: vec![index], amount };
    let (cpus, memory_mb) = compute_cpus_and_memory(request, node);
    let mut requirements = vec![require_at(0, cpus), require_at(1, memory_mb)];
    let gpu_groups = (FIRST_GRES..).zip(&node.gpus).filter(|(_, group)| {
        (request.gpu_model.is_none() || request.gpu_model == group.model)
            && group.memory_mb >= request.gpu_memory_mb
    });
    let indexes = gpu_groups.map(|(index, _)| index).collect();
    requirements.push(Requirement { indexes, amount: request.gpus.into() });
    for requested in &request.gres {
        let matching = (FIRST_GRES..).zip(node.iter_gres());
        let matching = matching.filter(|(_, gres)| is_gres_match(&requested.id, &gres.id));
        let indexes = matching.map(|(index, _)| index).collect();
        requirements.push(Requirement { indexes, amount: requested.count as i64 });
    }
    if request.exclusive {
        let all_gres = (FIRST_GRES..).zip(node.iter_gres());
        requirements.extend(all_gres.map(|(index, gres)| require_at(index, gres.count as i64)));
    }
    requirements
}

fn is_gres_match(requested: &GresId, configured: &GresId) -> bool {
    requested.name == configured.name
        && (requested.model.is_none() || requested.model == configured.model)
}

fn compute_cpus_and_memory(request: &Request, node: &Node) -> (i64, i64) {
    let gpus = u32::from(request.gpus);
    let requested_cpus = match request.cpus {
        Cpus::Exactly(cpus) => cpus,
        Cpus::Share { at_least } => (node.cpus * gpus / node.gpu_count().max(1)).max(at_least),
    };
    let cpus = if request.exclusive { requested_cpus.max(node.cpus) } else { requested_cpus };
    let memory_mb = match request.memory {
        Memory::Share => node.memory_mb / node.cpus * cpus,
        Memory::PerNode(size) => size,
        Memory::PerCpu(size) => size * requested_cpus,
        Memory::PerGpu(size) => size * gpus,
        Memory::All => node.memory_mb,
    };
    (cpus.into(), memory_mb.into())
}

/// Returns the most that `job` can hold of each resource of `node`: each matching type carries the
/// full count.
pub fn compute_max_demand(job: &Job, node: &Node) -> ResourceVector {
    let mut demand = ResourceVector::zeros(list_capacity(node).len());
    for Requirement { indexes, amount } in list_requirements(&job.request, node) {
        indexes.into_iter().for_each(|index| demand[index] = amount.max(demand[index]));
    }
    demand
}

pub fn fits(job: &Job, node: &Node, free: &[i64]) -> bool {
    list_requirements(&job.request, node).iter().all(|it| it.sum_supply(free) >= it.amount)
}

/// Returns the amount of `kind` that the running `job` holds.
pub fn measure_usage(scenario: &Scenario, job: JobRef, kind: &ResourceKind) -> u64 {
    let measure_node = |(node, held): &(NodeId, ResourceVector)| {
        measure_on_node(kind, scenario.scheduler.cluster().node(*node), held) as u64
    };
    match kind {
        ResourceKind::Jobs => 1,
        ResourceKind::License(name) => scenario.get_job(job).request.get_license_count(name).into(),
        _ => scenario.running[&job].run.allocation.iter().map(measure_node).sum(),
    }
}

/// Returns the amount of `kind` in `held`, which is a job's allocation on `node`.
fn measure_on_node(kind: &ResourceKind, node: &Node, held: &ResourceVector) -> i64 {
    let sum_gres = |id: &GresId| {
        let amounts = node.iter_gres().zip(&held[FIRST_GRES..]);
        amounts.filter(|(gres, _)| is_gres_match(id, &gres.id)).map(|(_, amount)| amount).sum()
    };
    match kind {
        ResourceKind::Nodes => 1,
        ResourceKind::Cpus => held.cpus(),
        ResourceKind::MemoryMb => held.memory_mb(),
        ResourceKind::Gpus => sum_gres(&GresId::from_gpu_model(None)),
        ResourceKind::Gres(id) => sum_gres(id),
        ResourceKind::Jobs | ResourceKind::Submitted | ResourceKind::License(_) => 0,
    }
}

/// Whether the licenses, and the nodes of `slot`, suffice for all of `holders` at once.
pub fn fits_with_holders<'a>(
    scenario: &Scenario,
    slot: &Allocation,
    holders: impl Iterator<Item = (JobRef, &'a Allocation)> + Clone,
) -> bool {
    let nodes = scenario.scheduler.cluster().nodes();
    let mut free: Vec<ResourceVector> = nodes.iter().map(list_capacity).collect();
    for (node, held) in holders.clone().flat_map(|(_, allocation)| allocation) {
        free[node.index()] -= held;
    }
    let has_licenses = scenario.scheduler.policy().licenses.iter().all(|(name, total)| {
        let get_count = |(job, _)| scenario.get_job(job).request.get_license_count(name);
        holders.clone().map(get_count).sum::<u32>() <= *total
    });
    has_licenses
        && slot.iter().all(|(node, _)| free[node.index()].iter().all(|amount| *amount >= 0))
}

pub fn is_listed(list: Option<&NodeList>, node: &Node) -> bool {
    list.is_none_or(|list| list.0.contains(&node.name))
}

/// A job with its resolved account, QOS, partitions and time limit.
pub struct JobModel<'a> {
    pub scenario: &'a Scenario,
    pub id: JobRef,
    pub job: &'a Job,
    pub resolved: ResolvedJob,
}

impl JobModel<'_> {
    pub fn new(scenario: &Scenario, id: JobRef) -> JobModel<'_> {
        let resolved =
            scenario.scheduler.get_resolved_job(id).expect("the scheduler knows the job");
        JobModel { scenario, id, job: scenario.get_job(id), resolved }
    }

    pub fn get_time_limit(&self) -> Duration {
        self.resolved.time_limit.unwrap_or(Duration::MAX)
    }

    pub fn is_preemptible(&self) -> bool {
        self.scenario
            .scheduler
            .policy()
            .qos
            .get(&self.resolved.qos)
            .is_some_and(|qos| qos.preempt.is_some())
    }

    pub fn owns_nodes(&self) -> bool {
        let mut buy_ins = self.scenario.scheduler.policy().buy_in.values();
        buy_ins.any(|buy_in| buy_in.accounts.contains(&self.resolved.account))
    }

    /// Returns the lowest and highest tier over the job's partitions.
    pub fn get_tier_range(&self) -> (i16, i16) {
        let policy = self.scenario.scheduler.policy();
        let qos_tier = policy.qos.get(&self.resolved.qos).map_or(0, |qos| qos.tier);
        let tiers =
            self.resolved.partitions.iter().map(|name| qos_tier + policy.partitions[name].tier);
        (tiers.clone().min().unwrap_or(qos_tier), tiers.max().unwrap_or(qos_tier))
    }

    /// Whether some route of the job is scheduled strictly before some route of `other`.
    pub fn outranks(&self, other: &JobModel) -> bool {
        let pool = self.scenario.scheduler.policy().reserve.as_ref();
        self.get_tier_range().1 > other.get_tier_range().0
            || self.owns_nodes()
            || pool.is_some_and(|pool| pool.qos == self.resolved.qos)
    }

    /// Whether the job may use node `id` during `window`, ignoring free resources.
    pub fn may_use(&self, partition: &str, id: NodeId, window: Window) -> bool {
        let (policy, request) = (self.scenario.scheduler.policy(), &self.job.request);
        let node = self.scenario.scheduler.cluster().node(id);
        let is_allowed = match policy.buy_in.values().find(|it| is_listed(Some(&it.nodes), node)) {
            Some(buy_in) => {
                self.owns_nodes()
                    || self.is_preemptible()
                    || self.get_time_limit() <= buy_in.guest_time
            }
            None => is_listed(policy.partitions[partition].nodes.as_ref(), node),
        };
        let is_in_maintenance = policy.maintenance.values().any(|maintenance| {
            is_listed(maintenance.nodes.as_ref(), node)
                && window.overlaps(Window { start: maintenance.start.0, end: maintenance.end.0 })
        });
        is_allowed
            && !is_in_maintenance
            && !request.exclude.contains(&node.name)
            && request.constraint.as_ref().is_none_or(|it| it.is_met_by(&node.features))
            && (request.include.len() < request.nodes as usize
                || request.include.contains(&node.name))
    }

    /// Returns the hard limits that apply to the job.
    pub fn get_limits(&self) -> Vec<(LimitScope, Limits)> {
        let (policy, user, qos) =
            (self.scenario.scheduler.policy(), &self.job.user, &self.resolved.qos);
        let user_limits =
            policy.users.get(user).map(|user| user.limits.clone()).unwrap_or_default();
        let mut limits =
            vec![(LimitScope::User(user.clone()), user_limits.or(&policy.user_limits))];
        if let Some(qos_policy) = policy.qos.get(qos) {
            limits.push((LimitScope::Qos(qos.clone()), qos_policy.limits.clone()));
            limits.push((LimitScope::UserInQos(qos.clone()), qos_policy.user_limits.clone()));
        }
        for name in policy.iter_account_ancestry(&self.resolved.account) {
            limits.extend(
                policy
                    .accounts
                    .get(name)
                    .map(|it| (LimitScope::Account(name.clone()), it.limits.clone())),
            );
        }
        limits
    }

    pub fn shares_scope(&self, scope: &LimitScope, other: JobRef) -> bool {
        let other = JobModel::new(self.scenario, other);
        other.get_limits().iter().any(|(other_scope, _)| other_scope == scope)
            && (!matches!(scope, LimitScope::UserInQos(_)) || other.job.user == self.job.user)
    }

    /// Returns the amount of `kind` that the running jobs in `scope` hold.
    pub fn sum_usage(&self, scope: &LimitScope, kind: &ResourceKind) -> u64 {
        let jobs = self.scenario.running.keys().filter(|job| self.shares_scope(scope, **job));
        jobs.map(|job| measure_usage(self.scenario, *job, kind)).sum()
    }

    /// A started job may have been requeued since, so the caller supplies `has_started`.
    pub fn is_dependency_met(&self, has_started: impl Fn(JobRef) -> bool) -> bool {
        let Some(dependency) = &self.job.dependency else { return true };
        let scenario = self.scenario;
        let has_ended = |job: JobRef| scenario.get_active_jobs(job).is_empty();
        let has_failed = |job: JobRef| {
            let is_member =
                |it: &JobRef| it.id == job.id && (job.task.is_none() || it.task == job.task);
            scenario
                .outcomes
                .iter()
                .any(|(it, outcome)| is_member(it) && *outcome == Outcome::Failed)
        };
        let is_met = |condition: &Condition| match *condition {
            Condition::Started(job) => scenario.get_active_jobs(job).into_iter().all(&has_started),
            Condition::Ended(job) => has_ended(job),
            Condition::Failed(job) => has_ended(job) && has_failed(job),
            Condition::Succeeded(job) => has_ended(job) && !has_failed(job),
            Condition::Corresponding(id) => {
                let array = scenario.specs[&id].job.array.as_ref();
                let task =
                    self.id.task.filter(|task| array.is_some_and(|it| it.tasks.contains(*task)));
                has_ended(JobRef { id, task }) && !has_failed(JobRef { id, task })
            }
            Condition::Singleton => scenario
                .specs
                .range(..self.id.id)
                .all(|(id, earlier)| earlier.job.user != self.job.user || has_ended((*id).into())),
        };
        let mut conditions = dependency.conditions.iter();
        if dependency.any { conditions.any(is_met) } else { conditions.all(is_met) }
    }
}
