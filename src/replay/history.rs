//! Converts the daemon's own jobs and nodes to a trace and a site.

use slotwise_api::{Client, GetCluster, GetPolicy, JobView, ListHistory};
use slotwise_core::{Request, Time, hostlist};
use slotwise_formats::sacct::AccountingRecord;
use slotwise_formats::trace::{Format, Trace, TraceBuilder};
use slotwise_replay::{ClusterSource, ReplayCluster};

pub fn fetch_trace() -> anyhow::Result<Trace> {
    let request = ListHistory { earlier_runs: true, ..ListHistory::default() };
    let jobs = Client::discover()?.call(&request)?;
    let now = Time(jiff::Timestamp::now().as_second());
    let mut trace = TraceBuilder::default();
    jobs.0.iter().for_each(|job| add_job(job, now, &mut trace));
    Ok(trace.finish(Format::Accounting))
}

pub fn fetch_site() -> anyhow::Result<ReplayCluster> {
    let mut client = Client::discover()?;
    let nodes = client.call(&GetCluster {})?.nodes.into_iter().map(|view| view.node).collect();
    let policy = client.call(&GetPolicy {})?;
    Ok(ReplayCluster::new(nodes, policy.partitions, ClusterSource::Daemon)?
        .with_licenses(policy.licenses))
}

fn add_job(job: &JobView, now: Time, trace: &mut TraceBuilder) {
    let run = job.run.as_ref();
    let allocations = run.map_or(&[][..], |run| &run.nodes);
    let names: Vec<_> = allocations.iter().map(|allocation| allocation.node.clone()).collect();
    let total = run.map(|run| run.sum_resources()).unwrap_or_default();
    let end = job.end.as_ref().map(|end| end.time);
    // The time at which a dependency was satisfied is not stored, so such a job counts as eligible
    // at its start.
    let released = run.filter(|_| job.dependency.is_some()).map(|run| run.start);
    let record = AccountingRecord {
        id: &job.job.to_string(),
        name: &job.name,
        user: &job.owner.name,
        account: &job.account,
        qos: &job.qos,
        partition: run.map_or("", |run| &run.partition),
        state: job.state.name(),
        submitted: Some(job.submitted),
        eligible: released.or(job.begin),
        start: run.map(|run| run.start),
        end,
        elapsed: run.map(|run| end.unwrap_or(now) - run.start),
        time_limit: job.time_limit,
        nodes: allocations.len() as u64,
        cpus: total.cpus as u64,
        memory_mb: total.memory_mb as u64,
        gpus: total.gpu_count() as u64,
        gpu_model: job.request.gpu_model.clone(),
        allocated_gpu_model: allocations
            .first()
            .and_then(|allocation| allocation.gpu_model.clone()),
        gres: total.iter_other_gres().cloned().collect(),
        licenses: job.request.licenses.clone(),
        node_list: &hostlist::compress(&names),
        // The replayed cluster may lack the nodes that the job named.
        request: Some(Request {
            include: Vec::new(),
            exclude: Vec::new(),
            ..Request::clone(&job.request)
        }),
        ..AccountingRecord::default()
    };
    record.add_to(trace);
}
