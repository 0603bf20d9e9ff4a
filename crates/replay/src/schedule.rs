//! When and where each job ran under a policy.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::{fmt, io};

use slotwise_core::{Allocation, Cluster, Duration, Interruption, Name, StartKind, Time, Window};
use slotwise_formats::trace::{AnomalyCount, TraceAnomalies, TraceJob};

pub struct Schedule {
    /// In order of start. A job that was preempted and requeued has several.
    pub runs: Vec<Execution>,
    /// The last run of each job of the trace; `None` if the job was skipped.
    pub times: Vec<Option<Interval>>,
    /// Jobs that were rejected, by Slurm reason code, and jobs that never started.
    pub skipped: BTreeMap<Name, AnomalyCount>,
    /// Adjustments to jobs under this policy, in addition to those of the trace reader.
    pub anomalies: TraceAnomalies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Execution {
    /// The job's index in the trace.
    pub job: usize,
    pub time: Interval,
    pub allocation: Allocation,
    pub kind: StartKind,
    pub interruption: Option<Interruption>,
}

impl Interval {
    /// The interval in which `job` actually ran, if the trace records it.
    pub fn from_recorded(job: &TraceJob) -> Option<Interval> {
        job.recorded.as_ref().map(|run| Interval { start: run.start, end: run.start + job.runtime })
    }

    pub fn duration(self) -> Duration {
        self.end - self.start
    }
}

impl From<Interval> for Window {
    fn from(Interval { start, end }: Interval) -> Window {
        Window { start, end }
    }
}

impl Schedule {
    pub(crate) fn with_job_count(job_count: usize) -> Schedule {
        Schedule {
            runs: Vec::with_capacity(job_count),
            times: vec![None; job_count],
            skipped: BTreeMap::new(),
            anomalies: TraceAnomalies::default(),
        }
    }

    pub(crate) fn record_skipped(&mut self, code: &str, job: &TraceJob, reason: &dyn fmt::Display) {
        let new_entry = || AnomalyCount { count: 0, first: format!("{}: {reason}", job.label) };
        self.skipped.entry(code.into()).or_insert_with(new_entry).count += 1;
    }

    pub fn count_preemptions(&self) -> usize {
        self.runs.iter().filter(|run| run.interruption.is_some()).count()
    }

    /// Writes one row per run, and a further one each time that a running job releases nodes.
    pub fn write_csv(
        &self,
        jobs: &[TraceJob],
        cluster: &Cluster,
        output: impl io::Write,
    ) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(output);
        let header = ["job", "start", "end", "nodes", "user", "submit", "started_as", "preempted"];
        csv.write_record(header)?;
        for Execution { job, time, allocation, kind, interruption } in &self.runs {
            let job @ TraceJob { label, user, submitted, .. } = &jobs[*job];
            let (label, user) = (escape_csv_formula(label), escape_csv_formula(user));
            for (Window { start, end }, node_count) in job.split_run(Window::from(*time)) {
                let nodes = allocation.iter().take(node_count as usize);
                let nodes: Vec<&str> = nodes.map(|(id, _)| &*cluster.node(*id).name).collect();
                let (nodes, interruption) =
                    (nodes.join(" "), interruption.filter(|_| end == time.end));
                let nodes = escape_csv_formula(&nodes);
                csv.serialize((&label, start, end, nodes, &user, submitted, kind, interruption))?;
            }
        }
        csv.flush()
    }
}

/// Escapes `cell` so that a spreadsheet does not interpret it as a formula.
pub fn escape_csv_formula(cell: &str) -> Cow<'_, str> {
    if cell.starts_with(['=', '+', '-', '@']) { format!("'{cell}").into() } else { cell.into() }
}
