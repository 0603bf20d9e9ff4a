//! Adapts a trace, a cluster and a policy to each other so that the trace's jobs pass admission,
//! and reports the changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use slotwise_core::policy::{DEFAULT_ACCOUNT, DEFAULT_QOS, Qos};
use slotwise_core::{AdmissionError, Cluster, Job, Name, Policy, Scheduler, Time};
use slotwise_formats::trace::{Format, Trace, TraceAnomaly, TraceJob};

use crate::workload::UserOrigins;
use crate::{ClusterSize, ClusterSource, Error, ReplayCluster};

/// Distributes a log's processor counts over the cluster's nodes, and drops the GPU models and
/// memory that `cluster` does not describe.
pub(crate) fn adapt_jobs_to_cluster(trace: &mut Trace, cluster: &Cluster) {
    let groups = cluster.nodes().iter().flat_map(|node| &node.gpus);
    let models: BTreeSet<&Name> = groups.filter_map(|group| group.model.as_ref()).collect();
    let tracks_memory = cluster.nodes().iter().any(|node| node.memory_mb > 1);
    let cpus_per_node = (trace.missing_columns.nodes && cluster.nodes().len() > 1)
        .then(|| find_most_common_cpu_count(cluster));
    for TraceJob { shape, label, .. } in &mut trace.jobs {
        if let Some(size) = cpus_per_node {
            shape.nodes = shape.cpus.div_ceil(size);
            trace.anomalies.add_if(shape.cpus % shape.nodes != 0, TraceAnomaly::UnevenNodes, label);
            shape.cpus = shape.cpus.div_ceil(shape.nodes);
            shape.memory_mb /= shape.nodes;
            shape.gpus = u32::from(shape.gpus).div_ceil(shape.nodes) as u16;
        }
        let is_unknown = |model: &mut Name| !models.iter().any(|m| m.eq_ignore_ascii_case(model));
        if shape.gpu_model.take_if(is_unknown).is_some() {
            trace.anomalies.add(TraceAnomaly::UnknownGpuModel, label);
        }
        if !tracks_memory && std::mem::take(&mut shape.memory_mb) > 0 {
            trace.anomalies.add(TraceAnomaly::UntrackedMemory, label);
        }
    }
}

/// Detects an export without GPU data. Slurm records GPUs only if configured to, and replaying GPU
/// jobs without them is misleading.
pub(crate) fn check_gpus(trace: &mut Trace, site: &ReplayCluster) -> Result<(), Error> {
    let scale = ClusterSize::from_cluster(&site.cluster);
    let is_sacct_export =
        trace.format == Format::Accounting && site.source != ClusterSource::Daemon;
    if !is_sacct_export || scale.gpus == 0 || trace.jobs.iter().any(|job| job.shape.gpus > 0) {
        return Ok(());
    }
    if trace.missing_columns.gpus && scale.counts_gpus {
        return Err(Error::NoGpus);
    }
    trace.jobs.iter().for_each(|job| trace.anomalies.add(TraceAnomaly::UnrecordedGpus, &job.label));
    Ok(())
}

fn find_most_common_cpu_count(cluster: &Cluster) -> u32 {
    let mut counts = BTreeMap::new();
    cluster.nodes().iter().for_each(|node| *counts.entry(node.cpus).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map_or(1, |(cpus, _)| cpus)
}

/// Returns the distinct (`field` value, user) pairs of `jobs`, sorted.
pub(crate) fn collect_field_users<'a>(
    jobs: &'a [TraceJob],
    field: impl Fn(&'a TraceJob) -> &'a Option<Name>,
) -> BTreeSet<(Option<&'a Name>, &'a Name)> {
    let distinct: FxHashSet<_> = jobs.iter().map(|job| (field(job).as_ref(), &job.user)).collect();
    distinct.into_iter().collect()
}

/// Adds users to the accounts that they used, and declares the accounts and QOS that `policy`
/// lacks, unless it declares none and so accepts any name as a label. A trace has no Unix groups,
/// so a user of a group-restricted QOS or partition is assumed to be in the group.
pub(crate) fn extend_policy_for_trace(policy: &mut Policy, jobs: &[TraceJob]) -> Vec<String> {
    policy.external.remove_membership_rules();
    let (old_account_count, old_qos_count) = (policy.accounts.len(), policy.qos.len());
    let field_users = |field: fn(&TraceJob) -> &Option<Name>, is_enabled: bool| {
        let pairs = collect_field_users(if is_enabled { jobs } else { &[] }, field);
        pairs.into_iter().filter_map(|(name, user)| Some((name?, user)))
    };
    for (name, user) in field_users(|job| &job.account, old_account_count > 0) {
        if **name != *DEFAULT_ACCOUNT || policy.accounts.contains_key(name) {
            add_user(&mut policy.accounts.entry(name.clone()).or_default().users, user);
        }
    }
    for (name, user) in field_users(|job| &job.qos, old_qos_count > 0) {
        match policy.qos.get_mut(name) {
            Some(qos) if !qos.groups.is_empty() => add_user(&mut qos.users, user),
            None if **name != *DEFAULT_QOS => {
                policy.qos.insert(name.clone(), Qos { users: vec!["*".into()], ..Qos::default() });
            }
            _ => {}
        }
    }
    for (name, user) in field_users(|job| &job.partition, !policy.partitions.is_empty()) {
        if let Some(partition) = policy.partitions.get_mut(name).filter(|p| !p.groups.is_empty()) {
            add_user(&mut partition.users, user);
        }
    }
    let format_note = |old_count: usize, new_count: usize, description: &str| {
        (new_count > old_count)
            .then(|| format!("it lacks {} of the trace's {description}", new_count - old_count))
    };
    let accounts =
        format_note(old_account_count, policy.accounts.len(), "accounts, which get one share each");
    let qos = format_note(old_qos_count, policy.qos.len(), "QOS, which get no rules of their own");
    accounts.into_iter().chain(qos).collect()
}

/// Gives each resampled user the settings and memberships that `policy` gives to its origin.
pub(crate) fn copy_user_rules(policy: &mut Policy, origins: &UserOrigins) {
    for (user, origin) in origins {
        policy.external.copy_user(origin, user);
        if let Some(settings) = policy.users.get(origin).cloned() {
            policy.users.insert(user.clone(), settings);
        }
        (policy.accounts.values_mut().map(|it| &mut it.users))
            .chain(policy.qos.values_mut().map(|it| &mut it.users))
            .chain(policy.partitions.values_mut().map(|it| &mut it.users))
            .chain(policy.buy_in.values_mut().map(|it| &mut it.users))
            .filter(|users| users.contains(origin))
            .for_each(|users| add_user(users, user));
    }
}

fn add_user(users: &mut Vec<Name>, user: &Name) {
    if !users.contains(user) {
        users.push(user.clone());
    }
}

/// Submits each job to partitions that exist in the policy.
pub(crate) struct PartitionRouter {
    partitions: BTreeSet<Name>,
    has_default: bool,
    is_unrecorded: bool,
}

impl PartitionRouter {
    pub fn new(policy: &Policy, trace: &Trace) -> PartitionRouter {
        let partitions = policy.resolve_partitions();
        PartitionRouter {
            has_default: partitions.values().any(|partition| partition.default),
            is_unrecorded: trace.missing_columns.partitions,
            partitions: partitions.into_keys().collect(),
        }
    }

    /// A job with no existing partition goes to the default partition or, if that rejects it, to
    /// all partitions. Returns the anomaly if the partition differs from the trace's.
    pub fn submit(
        &self,
        mut job: Job,
        scheduler: &mut Scheduler,
        now: Time,
    ) -> Result<Option<TraceAnomaly>, AdmissionError> {
        let requested_count = job.partitions.len();
        job.partitions.retain(|name| self.partitions.contains(name));
        let unknown =
            (job.partitions.len() < requested_count).then_some(TraceAnomaly::UnknownPartition);
        let job = Arc::new(job);
        if !job.partitions.is_empty() || self.has_default && !self.is_unrecorded {
            match scheduler.submit(job.clone(), now) {
                Err(_) if job.partitions.is_empty() && self.partitions.len() > 1 => {}
                outcome => return outcome.map(|_| unknown),
            }
        }
        let partitions = self.partitions.iter().cloned().collect();
        scheduler.submit(Arc::new(Job { partitions, ..Arc::unwrap_or_clone(job) }), now)?;
        Ok(unknown.or((self.partitions.len() > 1).then_some(TraceAnomaly::NoPartition)))
    }
}
