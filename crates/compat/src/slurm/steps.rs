//! The rows of `squeue --steps`: each running batch script and `srun` step.

use slotwise_api::JobView;
use slotwise_core::{Duration, Time};
use slotwise_model::Step;

use crate::job;
use crate::layout::{Tables, format_duration};
use crate::parsers::job_id::{StepFilter, StepId};
use crate::timestamp;
use crate::tres::ResourceTotals;

pub const DEFAULT_FORMAT: &str = "%.15i %.8j %.9P %.8u %.9M %N";

pub struct Row {
    job: JobView,
    /// `None` for the batch script.
    step: Option<Step>,
    start: Time,
}

pub const FIELDS: &Tables<Row> = &[fields! { r;
    "STEPID" as "%i StepID" => format!("{}.{}", r.job.job, r.id());
    "NAME" as "%j StepName Name" => r.step.as_ref().map_or("batch", |step| &step.name);
    "TIME_LIMIT" as "%l TimeLimit" => format_duration(job::get_time_limit(&r.job));
    "USER" as "%u UserName" => &r.job.owner.name;
    "TASKS" as "%A NumTasks" => r.step.as_ref().map_or(1, |step| step.tasks);
    "TIME" as "%M TimeUsed" => format_duration((timestamp::now() - r.start).max(Duration::ZERO));
    "NODELIST" as "%N Nodes" => job::format_node_list(&r.job);
    "PARTITION" as "%P Partition" => job::format_partition(&r.job);
    "START_TIME" as "%S StartTime" => timestamp::format_cell(Some(r.start), "");
    "UID" as "%U UserID" => r.job.owner.uid();
    "JOB_ID" as "JobID" => r.job.raw_id.0;
    "NUM_CPUS" as "NumCPUs"
        => r.step.as_ref().map_or_else(|| ResourceTotals::effective(&r.job).cpus, |step| step.cpus.into());
}];

impl Row {
    /// Builds a row for each running step of `jobs` that `step_filter` selects.
    pub fn from_jobs(jobs: &[JobView], step_filter: &StepFilter) -> Vec<Row> {
        let mut rows = Vec::new();
        for (job, run) in jobs.iter().filter_map(|job| Some((job, job.run.as_ref()?))) {
            let row = |step: Option<&Step>| Row {
                job: job.clone(),
                step: step.cloned(),
                start: step.map_or(run.start, |step| step.start),
            };
            let running = run.steps.iter().filter(|step| step.end.is_none()).map(Some);
            rows.extend(running.chain(job.batch.then_some(None)).map(row));
        }
        rows.retain(|row| step_filter.matches(&row.job, Some(row.id())));
        rows
    }

    fn id(&self) -> StepId {
        self.step.as_ref().map_or(StepId::Batch, |step| StepId::Number(step.id))
    }
}
