//! A row of `sacct`: a job, its batch script, or one of its steps.

use std::ops::RangeInclusive;
use std::rc::Rc;

use slotwise_api::JobView;
use slotwise_core::{Duration, Name, Time};
use slotwise_formats::duration;
use slotwise_model::{Exit, JobState, Step, Usage};

use crate::job;
use crate::layout::{Cell, Field, Tables};
use crate::parsers::job_id::StepId;
use crate::size::Units;
use crate::timestamp;
use crate::tres::{self, ResourceTotals};

pub struct RowContext {
    pub cluster: Name,
    pub units: Units,
    /// The period to which `--truncate` limits times.
    pub truncation: Option<RangeInclusive<Time>>,
}

pub struct Row {
    job: JobView,
    step: Option<StepId>,
    context: Rc<RowContext>,
}

/// Fields are in Slurm's order, because a prefix selects the first field that it matches.
pub const FIELDS: &Tables<Row> = &[BASIC_FIELDS, DETAIL_FIELDS, UNMEASURED_FIELDS];

const BASIC_FIELDS: &[Field<Row>] = fields! { r;
    "Account", 10 => &r.job.account;
    "AllocCPUS", 10 => r.cpus();
    "AllocNodes", 10 => ResourceTotals::allocated(&r.job).map_or(0, |allocated| allocated.nodes);
    "AllocTRES", 10
        => r.format_allocated_tres();
    "Cluster", 10 => &r.context.cluster;
    "Constraints", 19 => r.as_job().and_then(job::format_features);
    "CPUTime", 10 => duration::format_padded(r.core_time());
    "CPUTimeRAW", 10 => r.core_time().0;
    "DerivedExitCode", 15 => r.as_job().map(job::get_derived_exit).map(job::format_exit_code);
    "Elapsed", 10 => duration::format_padded(r.elapsed());
    "ElapsedRaw", 10 => r.elapsed().0;
    "Eligible", 19 => timestamp::format_cell(r.as_job().map_or(r.start(), job::get_eligible_time), "Unknown");
    "End", 19 => timestamp::format_cell(r.end(), "Unknown");
    "ExitCode", 8 => job::format_exit_code(r.exit());
    "GID", 6 => r.as_job().and_then(|job| job.owner.gid());
    "Group", 9 => r.as_job().and_then(|job| job.owner.group());
    "JobID", -12 => r.append_step_id(job::format_id(&r.job));
    "JobIDRaw", -12 => r.append_step_id(r.job.raw_id.to_string());
    "JobName", 10 => r.name();
    "MaxRSS", 10 => r.step.and(r.usage().peak_memory_kb).map(|size| r.context.units.format_kilobytes(size));
    "NCPUS", 10 => r.cpus();
    "NNodes", 8 => r.job.request.nodes;
    "NodeList", 15 => Cell::or_placeholder(job::format_node_list(&r.job), "None assigned");
    "NTasks", 8 => r.step.map(|_| r.find_numbered_step().map_or(1, |step| step.tasks));
    "Partition", 10 => r.as_job().map(job::format_partition);
    "Priority", 10 => r.as_job().map(job::get_priority);
    "QOS", 10 => r.as_job().map(|job| &job.qos);
    "Reason", 22
        => r.as_job().map(job::get_pending_code);
    "ReqCPUS", 8 => r.as_job().map_or(r.cpus(), |job| ResourceTotals::requested(job).cpus);
    "ReqMem", 10 => r.as_job().map(|job| r.context.units.format_megabytes(ResourceTotals::requested(job).memory_mb));
    "ReqNodes", 8 => r.job.request.nodes;
    "ReqTRES", 10 => r.as_job().map(|job| r.format_tres(&ResourceTotals::requested(job)));
    "Reserved" as "Reserved Planned", 10 => r.as_job().map(get_queue_time).map(duration::format_padded);
    "Restarts", 8 => r.as_job().map(|job| job.restarts);
    "Start", 19 => timestamp::format_cell(r.start(), if r.job.state.has_ended() { "None" } else { "Unknown" });
    "State", 10 => r.state();
    "Submit", 19 => timestamp::format_cell(r.as_job().map_or(r.start(), |job| Some(job.submitted)), "Unknown");
    "Suspended", 10 => "00:00:00";
    "SystemComment", 14 => r.as_job().and_then(job::format_explanation);
    "SystemCPU", 10 => format_cpu_time(r.usage().system_cpu_ms);
    "Timelimit", 10 => r.as_job().map(job::get_time_limit).map(duration::format_padded);
    "TimelimitRaw", 10 => r.as_job().map(|job| Cell::or_placeholder(to_minutes(job::get_time_limit(job)), "UNLIMITED"));
    "TotalCPU", 10 => format_cpu_time([r.usage().user_cpu_ms, r.usage().system_cpu_ms].into_iter().sum());
    "UID", 6 => r.as_job().and_then(|job| job.owner.uid());
    "User", 9 => r.as_job().map(|job| &job.owner.name);
    "UserCPU", 10 => format_cpu_time(r.usage().user_cpu_ms);
};

/// Fields that slow down long listings, so their data is fetched only if they are displayed.
pub const DETAIL_FIELDS: &[Field<Row>] = fields! { r;
    "Comment", 14
        => r.as_job().and_then(|job| job::get_launch_option(job, |details| details.comment.as_deref()));
    "WCKey", 10 => r.as_job().and_then(|job| job::get_launch_option(job, |details| details.wckey.as_deref()));
    "WorkDir", 20 => r.as_job().and_then(job::get_work_dir);
    "StdOut", 20 => r.as_job().and_then(job::get_stdio_paths).map(|[_, stdout, _]| stdout);
    "StdErr", 20 => r.as_job().and_then(job::get_stdio_paths).map(|[.., stderr]| stderr);
};

/// Fields that are always empty, as in a Slurm cluster that does not collect them.
const UNMEASURED_FIELDS: &[Field<Row>] = fields! { r;
    "AdminComment", 14 => "";
    "AssocID", 7 => "";
    "AveCPU", 10 => "";
    "AveCPUFreq", 10 => "";
    "AveDiskRead", 14 => "";
    "AveDiskWrite", 14 => "";
    "AvePages", 10 => "";
    "AveRSS", 10 => "";
    "AveVMSize", 10 => "";
    "BlockID", 16 => "";
    "ConsumedEnergy", 14 => "";
    "ConsumedEnergyRaw", 17 => "";
    "Container", 19 => "";
    "DBIndex", 10 => "";
    "Flags", 10 => "";
    "Layout", 9 => "";
    "MaxDiskRead", 12 => "";
    "MaxDiskReadNode", 15 => "";
    "MaxDiskReadTask", 15 => "";
    "MaxDiskWrite", 12 => "";
    "MaxDiskWriteNode", 16 => "";
    "MaxDiskWriteTask", 16 => "";
    "MaxPages", 8 => "";
    "MaxPagesNode", 12 => "";
    "MaxPagesTask", 14 => "";
    "MaxRSSNode", 10 => "";
    "MaxRSSTask", 10 => "";
    "MaxVMSize", 10 => "";
    "MaxVMSizeNode", 14 => "";
    "MaxVMSizeTask", 14 => "";
    "McsLabel", 12 => "";
    "MinCPU", 10 => "";
    "MinCPUNode", 10 => "";
    "MinCPUTask", 10 => "";
    "ReqCPUFreq", 10 => "";
    "ReqCPUFreqGov", 13 => "";
    "ReqCPUFreqMax", 13 => "";
    "ReqCPUFreqMin", 13 => "";
    "Reservation", 20 => "";
    "ReservationId", 13 => "";
    "SubmitLine", 20 => "";
    "TRESUsageInAve", 14 => "";
    "TRESUsageInMax", 14 => "";
    "TRESUsageInMaxNode", 18 => "";
    "TRESUsageInMaxTask", 18 => "";
    "TRESUsageInMin", 14 => "";
    "TRESUsageInMinNode", 18 => "";
    "TRESUsageInMinTask", 18 => "";
    "TRESUsageInTot", 14 => "";
    "TRESUsageOutAve", 15 => "";
    "TRESUsageOutMax", 15 => "";
    "TRESUsageOutMaxNode", 19 => "";
    "TRESUsageOutMaxTask", 19 => "";
    "TRESUsageOutMin", 15 => "";
    "TRESUsageOutMinNode", 19 => "";
    "TRESUsageOutMinTask", 19 => "";
    "TRESUsageOutTot", 15 => "";
    "WCKeyID", 10 => "";
};

impl Row {
    pub fn from_steps(
        job: JobView,
        step_ids: Vec<Option<StepId>>,
        context: &Rc<RowContext>,
    ) -> Vec<Row> {
        let row = |step| Row { job: job.clone(), step, context: context.clone() };
        step_ids.into_iter().map(row).collect()
    }

    /// Returns the job, or `None` if this row is a step.
    fn as_job(&self) -> Option<&JobView> {
        self.step.is_none().then_some(&self.job)
    }

    fn find_numbered_step(&self) -> Option<&Step> {
        let Some(StepId::Number(number)) = self.step else { return None };
        let steps = job::get_steps(&self.job);
        let by_index = steps.get(number as usize).filter(|step| step.id == number);
        by_index.or_else(|| steps.iter().find(|step| step.id == number))
    }

    fn append_step_id(&self, id: String) -> String {
        self.step.map_or_else(|| id.clone(), |step| format!("{id}.{step}"))
    }

    fn name(&self) -> &str {
        let default_name = if self.step.is_some() { "batch" } else { &self.job.name };
        self.find_numbered_step().map_or(default_name, |step| &step.name)
    }

    fn cpus(&self) -> i64 {
        self.find_numbered_step()
            .map_or_else(|| ResourceTotals::effective(&self.job).cpus, |step| step.cpus.into())
    }

    fn format_tres(&self, totals: &ResourceTotals) -> String {
        tres::format_sorted_list(totals.iter_amounts(), self.context.units)
    }

    fn format_allocated_tres(&self) -> Option<String> {
        let mut totals =
            ResourceTotals { cpus: self.cpus(), ..ResourceTotals::allocated(&self.job)? };
        if self.step.is_some() {
            totals.licenses.clear();
        }
        Some(self.format_tres(&totals))
    }

    fn start(&self) -> Option<Time> {
        let start = self.find_numbered_step().map(|step| step.start);
        start.or(job::get_start_time(&self.job)).map(|start| self.truncate_time(start))
    }

    fn truncate_time(&self, time: Time) -> Time {
        let period = self.context.truncation.as_ref();
        period.map_or(time, |period| time.max(*period.start()).min(*period.end()))
    }

    /// With `--truncate`, a row that is still running ends with the period.
    fn end(&self) -> Option<Time> {
        let period_end =
            self.context.truncation.as_ref().and(self.start()).map(|_| timestamp::now());
        self.get_actual_end().or(period_end).map(|end| self.truncate_time(end))
    }

    fn get_actual_end(&self) -> Option<Time> {
        self.find_numbered_step()
            .and_then(|step| Some(step.end.as_ref()?.time))
            .or(job::get_end_time(&self.job))
    }

    fn elapsed(&self) -> Duration {
        let elapsed_since =
            |start| (self.end().unwrap_or(timestamp::now()) - start).max(Duration::ZERO);
        self.start().map_or(Duration::ZERO, elapsed_since)
    }

    fn core_time(&self) -> Duration {
        Duration(self.elapsed().0.saturating_mul(self.cpus()))
    }

    /// Returns the row's exit status. A terminated job reports `0:0`; the signal appears on its
    /// batch row.
    fn exit(&self) -> Exit {
        match (self.find_numbered_step(), self.step, self.job.state) {
            (Some(step), ..) => step.end.as_ref().map(|end| end.exit).unwrap_or_default(),
            (.., JobState::OutOfMemory) => Exit { code: 0, signal: 125 },
            (_, Some(_), _) | (.., JobState::Failed | JobState::Deadline) => {
                job::get_exit(&self.job)
            }
            _ => Exit::default(),
        }
    }

    fn state(&self) -> String {
        let ended = self.get_actual_end().is_some();
        let state = match (self.step, self.job.state) {
            (None, _) => return format_job_state(&self.job),
            _ if !ended => JobState::Running,
            (Some(StepId::Batch), state @ (JobState::OutOfMemory | JobState::Completed)) => state,
            _ if self.exit().signal != 0 => JobState::Cancelled,
            (Some(StepId::Batch), JobState::Failed) => JobState::Failed,
            _ if self.exit().code != 0 => JobState::Failed,
            _ if self.find_numbered_step().is_some_and(|step| step.end.is_some()) => {
                JobState::Completed
            }
            _ => JobState::Cancelled,
        };
        state.name().into()
    }

    /// Returns the row's usage. The batch script's CPU time is the job total minus that of the
    /// steps.
    fn usage(&self) -> Usage {
        let step_usage = |step: &Step| step.end.as_ref().map(|end| end.usage).unwrap_or_default();
        let job_usage = self.job.end.as_ref().map(|end| end.usage).unwrap_or_default();
        let batch_share = |time: fn(Usage) -> Option<u64>| {
            let in_steps = job::get_steps(&self.job).iter().map(step_usage).filter_map(time).sum();
            time(job_usage).map(|total| total.saturating_sub(in_steps))
        };
        match self.step {
            None => job_usage,
            Some(StepId::Number(_)) => {
                self.find_numbered_step().map(step_usage).unwrap_or_default()
            }
            Some(StepId::Batch) => Usage {
                user_cpu_ms: batch_share(|usage| usage.user_cpu_ms),
                system_cpu_ms: batch_share(|usage| usage.system_cpu_ms),
                ..job_usage
            },
        }
    }
}

/// Formats the job state. Accounting reports a completing job as running.
fn format_job_state(job: &JobView) -> String {
    match (job.state, job.end.as_ref().and_then(|end| end.cancelled_by)) {
        (JobState::Cancelled, Some(uid)) => format!("CANCELLED by {uid}"),
        (JobState::Completing, _) => JobState::Running.name().into(),
        (state, _) => state.name().into(),
    }
}

fn get_queue_time(job: &JobView) -> Duration {
    job::get_eligible_time(job).map_or(Duration::ZERO, |since| job::get_wait_time(job, since))
}

fn to_minutes(limit: Duration) -> Option<i64> {
    (limit != Duration::MAX).then(|| limit.0.saturating_add(59) / 60)
}

/// Formats a CPU time. Values under one hour include milliseconds, as in `01:02.345`.
fn format_cpu_time(milliseconds: Option<u64>) -> String {
    match milliseconds.unwrap_or(0) {
        time @ 1..3_600_000 => {
            format!("{:02}:{:02}.{:03}", time / 60_000, time / 1000 % 60, time % 1000)
        }
        time => duration::format_padded(Duration((time / 1000) as i64)),
    }
}
