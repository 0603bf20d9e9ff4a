//! Simulates the scheduling of the workload up to the current time.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_core::{Cluster, Decision, JobId, Outcome, Policy, Run, Scheduler, Time};
use slotwise_engine::{ExternalJob, ExternalState, Inventory};
use slotwise_model::{JobEnd, JobState, NodeAllocation, RunView};

use crate::workload::{Workload, build_pending_job};

/// Returns the state of each job at `now`: ended jobs in order of end, then running and pending
/// jobs.
pub fn simulate(
    workload: &mut Workload,
    inventory: &Inventory,
    policy: Policy,
    now: Time,
) -> anyhow::Result<Vec<ExternalJob>> {
    let cluster = Cluster::new(inventory.nodes.clone())?;
    let mut time = workload.next_arrival().unwrap_or(now);
    let mut core = Scheduler::new(cluster.clone(), policy, time)?;
    for (name, (state, _)) in &inventory.unavailable {
        cluster
            .find_node(name)
            .into_iter()
            .for_each(|node| core.set_node_state(node, *state, time));
    }
    let mut active: BTreeMap<JobId, ExternalJob> = BTreeMap::new();
    let (mut ends, mut ended) = (BTreeSet::<(Time, JobId)>::new(), Vec::new());
    while time < now {
        for (_, id) in ends.extract_if(..=(time, JobId(u64::MAX)), |_| true) {
            core.finish(id.into(), Outcome::Succeeded, time);
            ended.extend(active.remove(&id).map(|job| mark_completed(job, time)));
        }
        for job in workload.take_arrivals(time) {
            core.submit(job.clone().into(), time)?;
            active.insert(job.id, build_pending_job(job));
        }
        for decision in core.run_cycle(time) {
            let Decision::Start(job, run) = decision else { continue };
            ends.insert((time + workload.runtime(job.id), job.id));
            active.entry(job.id).and_modify(|job| job.state = build_running_state(run, &cluster));
        }
        let next = [workload.next_arrival(), ends.first().map(|(end, _)| *end)];
        time = next.into_iter().flatten().min().unwrap_or(now);
    }
    let mut active: Vec<ExternalJob> = active.into_values().collect();
    active.sort_by_key(|job| matches!(job.state, ExternalState::Pending { .. }));
    Ok(ended
        .into_iter()
        .chain(active)
        .chain(workload.take_arrivals(now).into_iter().map(build_pending_job))
        .collect())
}

fn build_running_state(
    Run { start, allocation, partition, kind }: Run,
    cluster: &Cluster,
) -> ExternalState {
    let to_node_allocation = |(node, amounts)| NodeAllocation::new(cluster.node(node), &amounts);
    let nodes = allocation.into_iter().map(to_node_allocation).collect();
    ExternalState::Running(RunView { start, partition, kind, nodes, ..RunView::default() })
}

fn mark_completed(job: ExternalJob, time: Time) -> ExternalJob {
    let ExternalState::Running(run) = job.state else { return job };
    let end = JobEnd { time, ..JobEnd::default() };
    ExternalJob {
        state: ExternalState::Ended { state: JobState::Completed, run: Some(run), end },
        ..job
    }
}
