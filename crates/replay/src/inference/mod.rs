//! Infers the smallest cluster on which a trace could have run.

mod node_loads;
mod peak;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slotwise_core::policy::{NodeList, Partition, is_valid_license_name};
use slotwise_core::{Constraint, Duration, GpuGroup, Gres, Name, Node, hostlist};

use slotwise_formats::trace::{Format, RecordedRun, Shape, Trace, TraceAnomaly, TraceJob};

use crate::{ClusterSource, Error, ReplayCluster};
use node_loads::NodeLoads;
use peak::{GresPeaks, Peak, divide_by_model};

/// Cores, megabytes and GPUs.
type Amounts = [u64; 3];

pub(crate) fn infer_cluster(trace: &Trace) -> Result<ReplayCluster, Error> {
    let mut runs: Vec<(&TraceJob, &RecordedRun)> =
        trace.jobs.iter().filter_map(|job| Some((job, job.recorded.as_ref()?))).collect();
    if runs.is_empty() {
        return Err(Error::NoCluster);
    }
    runs.sort_by_key(|(_, run)| run.start);
    // If timestamps are truncated to minutes, a job can appear to start before its predecessor
    // ends.
    let time_tolerance =
        Duration(if trace.anomalies.count(TraceAnomaly::NoSeconds) > 0 { 60 } else { 0 });
    let site = if runs.iter().filter(|(_, run)| run.nodes.is_some()).count() * 2 > runs.len() {
        from_named_nodes(&runs, time_tolerance)
    } else {
        from_totals(&runs, time_tolerance, trace.format)
    };
    Ok(site?.with_licenses(infer_licenses(&runs, time_tolerance)))
}

fn infer_licenses(
    runs: &[(&TraceJob, &RecordedRun)],
    time_tolerance: Duration,
) -> BTreeMap<Name, u32> {
    let mut peaks: BTreeMap<&Name, Peak<1>> = BTreeMap::new();
    for (job, run) in runs {
        let licenses = job.shape.named.iter().flat_map(|named| &named.licenses);
        for (name, count) in licenses.filter(|(name, _)| is_valid_license_name(name)) {
            let duration = get_certain_duration(run, job.runtime, time_tolerance);
            peaks.entry(name).or_default().add([u64::from(*count)], run.start, duration);
        }
    }
    let to_count = |peak: Peak<1>| u32::try_from(peak.max[0]).unwrap_or(u32::MAX);
    peaks.into_iter().map(|(name, peak)| (name.clone(), to_count(peak))).collect()
}

fn get_per_node_amounts(shape: &Shape) -> Amounts {
    [shape.cpus.into(), shape.memory_mb.into(), shape.gpus.into()]
}

#[derive(Default)]
struct NodeObservations {
    peak: Peak<3>,
    models: BTreeMap<Name, Peak<3>>,
    gres: GresPeaks,
    partitions: BTreeSet<Name>,
    constraints: FxHashSet<Arc<Constraint>>,
}

fn from_named_nodes(
    runs: &[(&TraceJob, &RecordedRun)],
    time_tolerance: Duration,
) -> Result<ReplayCluster, Error> {
    let mut observations: FxHashMap<Name, NodeObservations> = FxHashMap::default();
    let mut job_counts: BTreeMap<&Name, usize> = BTreeMap::new();
    for (job, run) in runs {
        let to_error = |error| Error::Nodes(format!("the nodes of job {:?}: {error}", &*job.label));
        // GPUs are requested for each node. Other jobs may be uneven, and `NodeLoads` adds those up.
        let is_even = job.shape.nodes == 1 || job.shape.gpus > 0;
        for (name, duration) in list_node_durations(job, run, time_tolerance).map_err(to_error)? {
            let node = observations.entry(name).or_default();
            node.peak.add(
                get_per_node_amounts(&job.shape),
                run.start,
                if is_even { duration } else { Duration::ZERO },
            );
            if let Some(model) = &run.gpu_model {
                let peak = node.models.entry(model.clone()).or_default();
                peak.add(get_per_node_amounts(&job.shape), run.start, duration);
            }
            node.gres.add(&job.shape, 1, run.start, duration);
            node.partitions.extend(job.partition.clone());
            node.constraints.extend(job.shape.constraint.clone());
        }
        if observations.len() > hostlist::MAX_NAMES {
            return Err(to_error(hostlist::Error::TooLarge));
        }
        job.partition.iter().for_each(|name| *job_counts.entry(name).or_default() += 1);
    }
    let mut observations: Vec<(Name, NodeObservations)> = observations.into_iter().collect();
    add_multi_node_jobs(&mut observations, runs, time_tolerance);
    observations.sort_by(|(a, _), (b, _)| natural_sort_key(a).cmp(&natural_sort_key(b)));
    let busiest = job_counts.into_iter().max_by_key(|(_, count)| *count).map(|(name, _)| name);
    let mut partitions: BTreeMap<Name, Partition> = BTreeMap::new();
    for (node, name) in
        observations.iter().flat_map(|(node, s)| s.partitions.iter().map(move |p| (node, p)))
    {
        let partition = partitions.entry(name.clone()).or_default();
        partition.default = Some(name) == busiest;
        partition.nodes.get_or_insert_with(NodeList::default).0.push(node.clone());
    }
    let nodes = observations.into_iter().map(|(name, observations)| Node {
        gres: observations.gres.to_capacities(1),
        features: infer_features(&observations.constraints),
        ..build_node(name, observations.peak.max, &observations.models)
    });
    ReplayCluster::new(nodes.collect(), partitions, ClusterSource::NodePeaks)
}

/// Raises the peaks of `observations` to the load with multi-node jobs.
fn add_multi_node_jobs(
    observations: &mut [(Name, NodeObservations)],
    runs: &[(&TraceJob, &RecordedRun)],
    time_tolerance: Duration,
) {
    if runs.iter().all(|(job, _)| job.shape.nodes == 1) {
        return;
    }
    let indexes: FxHashMap<Name, usize> =
        observations.iter().map(|(name, _)| name.clone()).zip(0..).collect();
    let mut loads =
        NodeLoads::new(observations.iter().map(|(_, it)| [it.peak.max[0], it.peak.max[1]]));
    for (job, run) in runs {
        let durations = list_node_durations(job, run, time_tolerance).unwrap_or_default();
        let ends: Vec<_> =
            durations.iter().map(|(name, it)| (indexes[name], run.start + *it)).collect();
        loads.add_job([job.shape.cpus, job.shape.memory_mb].map(u64::from), run.start, &ends);
    }
    for (index, (_, node)) in observations.iter_mut().enumerate() {
        let [cpus, memory_mb] = loads.get_peak(index);
        node.peak.raise_to([cpus, memory_mb, 0]);
    }
}

/// Returns each node of `run`, with the time for which `job` certainly held it.
fn list_node_durations(
    job: &TraceJob,
    run: &RecordedRun,
    time_tolerance: Duration,
) -> Result<Vec<(Name, Duration)>, hostlist::Error> {
    let with_duration = |(index, name)| {
        let released = job.shrinks.iter().find(|shrink| shrink.nodes as usize <= index);
        let held = released.map_or(job.runtime, |shrink| shrink.after);
        (name, get_certain_duration(run, held, time_tolerance))
    };
    let names = hostlist::expand(run.nodes.as_deref().unwrap_or_default())?;
    Ok(names.into_iter().enumerate().map(with_duration).collect())
}

/// Returns for how long after its start `run` certainly held resources that it was allocated for
/// `held`. The time of a suspension is not recorded.
fn get_certain_duration(run: &RecordedRun, held: Duration, time_tolerance: Duration) -> Duration {
    if run.was_suspended { Duration::ZERO } else { Duration(held.0 - time_tolerance.0) }
}

/// Returns features that meet all `constraints`: those that some constraint requires, and then the
/// first of any alternatives that are still unmet.
fn infer_features(constraints: &FxHashSet<Arc<Constraint>>) -> Vec<Name> {
    fn add_features(constraint: &Constraint, chooses: bool, features: &mut Vec<Name>) {
        match constraint {
            _ if constraint.is_met_by(features) => {}
            Constraint::Feature(name) => features.push(name.clone()),
            Constraint::AllOf(parts) => {
                parts.iter().for_each(|it| add_features(it, chooses, features))
            }
            Constraint::AnyOf(parts) => {
                parts.iter().take(chooses.into()).for_each(|it| add_features(it, chooses, features))
            }
        }
    }
    let mut features = Vec::new();
    for chooses in [false, true] {
        constraints.iter().for_each(|constraint| add_features(constraint, chooses, &mut features));
    }
    features.sort();
    features
}

/// Sorts `n9` before `n10`.
fn natural_sort_key(name: &str) -> (&str, usize, &str) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
}

fn build_node(
    name: Name,
    [cpus, memory_mb, gpus]: Amounts,
    models: &BTreeMap<Name, Peak<3>>,
) -> Node {
    let typed = models.iter().map(|(model, peak)| (model, peak.max[2]));
    let to_group = |(model, count)| GpuGroup {
        model,
        count: u16::try_from(count).unwrap_or(u16::MAX),
        memory_mb: None,
    };
    Node {
        name,
        cpus: u32::try_from(cpus).unwrap_or(u32::MAX),
        memory_mb: u32::try_from(memory_mb.max(1)).unwrap_or(u32::MAX),
        gpus: divide_by_model(gpus, typed).into_iter().map(to_group).collect(),
        ..Node::default()
    }
}

fn from_totals(
    runs: &[(&TraceJob, &RecordedRun)],
    time_tolerance: Duration,
    format: Format,
) -> Result<ReplayCluster, Error> {
    let (mut node_peak, mut total, mut count) = (Peak::default(), Peak::default(), 1);
    for (job, run) in runs {
        let (amounts, nodes) = (get_per_node_amounts(&job.shape), u64::from(job.shape.nodes));
        node_peak.raise_to(amounts);
        total.add(
            amounts.map(|amount| amount * nodes),
            run.start,
            get_certain_duration(run, job.runtime, time_tolerance),
        );
        count = count.max(nodes);
    }
    if format == Format::Swf {
        return ReplayCluster::from_cpu_count(
            u32::try_from(total.max[0]).unwrap_or(u32::MAX),
            ClusterSource::ClusterPeak,
        );
    }
    let needed = total
        .max
        .iter()
        .zip(node_peak.max)
        .map(|(total_amount, node_amount)| total_amount.div_ceil(node_amount.max(1)));
    let count = needed.fold(count, u64::max);
    let names = hostlist::expand(&format!("node[1-{count}]"));
    let names = names.map_err(|error| Error::Nodes(format!("the inferred cluster: {error}")))?;
    let gres = infer_uniform_gres(runs, time_tolerance, count);
    let nodes = names.into_iter().map(|name| Node {
        gres: gres.clone(),
        ..build_node(name, node_peak.max, &BTreeMap::new())
    });
    ReplayCluster::new(nodes.collect(), BTreeMap::new(), ClusterSource::ClusterPeak)
}

/// Returns the generic resources of each of `node_count` equal nodes. They are sized to that count,
/// because further nodes would add cores that the trace does not show.
fn infer_uniform_gres(
    runs: &[(&TraceJob, &RecordedRun)],
    time_tolerance: Duration,
    node_count: u64,
) -> Vec<Gres> {
    let mut peaks = GresPeaks::default();
    for (job, run) in runs {
        let duration = get_certain_duration(run, job.runtime, time_tolerance);
        peaks.add(&job.shape, job.shape.nodes.into(), run.start, duration);
        // Every node is large enough for this job.
        peaks.add(&job.shape, node_count, run.start, Duration::ZERO);
    }
    peaks.to_capacities(node_count)
}
