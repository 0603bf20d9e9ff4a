//! Joins the plan with the queue and the forecasts, so that the Plan page accounts for every
//! pending job and shows the same starts as the commands.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use slotwise_api::{ForecastList, JobView, PlanEntry, PlanEntryStatus};
use slotwise_core::insight::Forecast;
use slotwise_core::{JobRef, Name, Time, hostlist};

use super::queue::describe_reason;
use crate::dashboard::job_index::{JobIndex, format_job_id};
use crate::dashboard::load::{ResourceTotals, count_tasks};

pub struct PlannedJobs<'a> {
    pub entries: &'a [PlanEntry],
    pub queue: &'a JobIndex,
    pub forecasts: Option<&'a ForecastList>,
}

/// A pending job, or the tasks of an array, for which the plan has no nodes: for example, it is held,
/// over a limit, or starts after the horizon.
pub struct UnassignedJob<'a> {
    job: &'a JobView,
    task_count: usize,
    /// The start by time limits, as `slotwise why` reports it. `None` also if earlier tasks are in
    /// the plan, because the array's forecast is theirs.
    start: Option<Time>,
}

impl<'a> PlannedJobs<'a> {
    /// Returns the unassigned jobs among `jobs`, by start time, those with none last.
    pub fn list_unassigned(
        &self,
        jobs: impl Iterator<Item = &'a JobView>,
    ) -> Vec<UnassignedJob<'a>> {
        let mut planned_counts = FxHashMap::<JobRef, usize>::default();
        for job in self.entries.iter().filter_map(|it| self.queue.get_representative(it.job.id)) {
            *planned_counts.entry(job.job).or_default() += 1;
        }
        let to_unassigned = |job: &'a JobView| {
            let planned_count = planned_counts.get(&job.job).copied().unwrap_or(0);
            let task_count = count_tasks(job).saturating_sub(planned_count);
            let forecast = self.get_forecast(job.job).filter(|_| planned_count == 0);
            let start = forecast.and_then(|forecast| forecast.by_limits);
            (task_count > 0).then_some(UnassignedJob { job, task_count, start })
        };
        let pending = jobs.filter(|job| job.run.is_none());
        let mut unassigned = Vec::from_iter(pending.filter_map(to_unassigned));
        unassigned.sort_by_key(|job| job.start.unwrap_or(Time::MAX));
        unassigned
    }

    /// Describes the `count` pending jobs that start first.
    pub fn describe_next_starts(&self, count: usize) -> Vec<Value> {
        let pending = self.entries.iter().filter(|entry| entry.status != PlanEntryStatus::Running);
        let describe_start = |entry: &PlanEntry| {
            let nodes: Vec<Name> = entry.nodes.iter().map(|it| it.node.clone()).collect();
            let mut description = self.describe_entry(entry);
            description["nodes"] = hostlist::compress(&nodes).into();
            description
        };
        pending.take(count).map(describe_start).collect()
    }

    pub fn describe_entry(
        &self,
        PlanEntry { job, status, start, end, nodes }: &PlanEntry,
    ) -> Value {
        let view = self.queue.get_representative(job.id);
        let mut size = ResourceTotals::default();
        nodes.iter().for_each(|allocation| size += (&allocation.resources).into());
        // A site that hides its nodes omits the allocations.
        let size = view.filter(|_| nodes.is_empty()).map_or(size, ResourceTotals::from_job);
        let is_first_task = |view: &&JobView| {
            view.array.as_ref().is_some_and(|array| array.tasks.first() == job.id.task)
        };
        let forecast = self.get_forecast(view.filter(is_first_task).map_or(job.id, |it| it.job));
        let id = job.id.to_string();
        json!({
            "job": { "id": id, "name": job.name, "user": job.user, "account": job.account },
            "firmness": status,
            "start": start,
            "end": view.is_none_or(|view| view.time_limit.is_some()).then_some(end),
            "likely": forecast.map(|forecast| forecast.likely),
            "size": size,
        })
    }

    fn get_forecast(&self, job: JobRef) -> Option<Forecast> {
        self.forecasts?.get(job)
    }
}

impl UnassignedJob<'_> {
    pub fn describe(&self) -> Value {
        let job = self.job;
        let reason = match self.task_count == count_tasks(job) {
            true => describe_reason(job),
            false => Some(format!("{} of its tasks follow those in the plan", self.task_count)),
        };
        let (id, label) = (job.job.to_string(), format_job_id(job));
        json!({
            "job": { "id": id, "label": label, "name": job.name, "user": job.owner.name, "account": job.account },
            "start": self.start,
            "reason": reason,
        })
    }
}
