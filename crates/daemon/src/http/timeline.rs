//! The full plan, computed on a clone of the core so that it does not block scheduling.

use std::collections::BTreeSet;

use slotwise_api::{ApiError, GetPlan, PlanEntry, PlanEntryJob, PlanEntryStatus, PlanView};
use slotwise_core::{Allocation, JobId, JobRef, PlannedJob, Scheduler, Time};
use slotwise_engine::Visibility;
use slotwise_model::NodeAllocation;

use crate::caller::Caller;
use crate::handle::{DaemonHandle, run_blocking};
use crate::state::State;

pub async fn get_plan(
    daemon: DaemonHandle,
    caller: Caller,
    call: GetPlan,
) -> Result<PlanView, ApiError> {
    let read_state = move |state: &mut State| {
        let requester = state.authorize(&caller);
        let visibility = requester.visibility();
        let own_jobs = state.table().iter().filter(|record| requester.owns(record));
        let visible_ids = visibility.private_jobs.then(|| own_jobs.map(|it| it.job.id).collect());
        (state.scheduler().clone(), visibility, visible_ids)
    };
    let (core, visibility, visible_ids) = daemon.read(read_state).await?;
    run_blocking(move || {
        let now = slotwise_model::now();
        let planned = core.simulate_plan(now + call.horizon);
        let get_status = |planned: &PlannedJob| match core.get_planned_start(planned.job) {
            Some(_) => PlanEntryStatus::Reserved,
            None => PlanEntryStatus::Tentative,
        };
        let statuses: Vec<PlanEntryStatus> = planned.iter().map(get_status).collect();
        let builder = PlanEntryBuilder { core: &core, visibility, visible_ids };
        let running = core.running_jobs().map(|(job, run, end)| {
            builder.build_entry(
                job,
                PlanEntryStatus::Running,
                (run.start, end.max(now)),
                &run.allocation,
            )
        });
        let pending = planned.iter().zip(statuses).map(
            |(PlannedJob { job, start, end, allocation }, status)| {
                builder.build_entry(*job, status, (*start, *end), allocation)
            },
        );
        let mut entries: Vec<PlanEntry> = running.chain(pending).flatten().collect();
        entries.sort_by_key(|entry| entry.start);
        PlanView { now, entries }
    })
    .await
}

struct PlanEntryBuilder<'a> {
    core: &'a Scheduler,
    visibility: Visibility,
    /// `None` if the caller may see every job.
    visible_ids: Option<BTreeSet<JobId>>,
}

impl PlanEntryBuilder<'_> {
    /// Returns `None` if the caller may not see the job.
    fn build_entry(
        &self,
        id: JobRef,
        status: PlanEntryStatus,
        (start, end): (Time, Time),
        allocation: &Allocation,
    ) -> Option<PlanEntry> {
        let job = self
            .core
            .get_job(id)
            .filter(|it| self.visible_ids.as_ref().is_none_or(|ids| ids.contains(&it.id)))?;
        let account = self.core.get_resolved_job(id)?.account;
        let job = PlanEntryJob { id, name: job.name.clone(), user: job.user.clone(), account };
        let visible_nodes = allocation.iter().filter(|_| !self.visibility.private_nodes);
        let nodes = visible_nodes
            .map(|(node, amounts)| NodeAllocation::new(self.core.cluster().node(*node), amounts));
        Some(PlanEntry { job, status, start, end, nodes: nodes.collect() })
    }
}
