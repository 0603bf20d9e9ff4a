//! A workload to replay, from a Standard Workload Format log, a trace CSV, an `sacct` export or a
//! PBS accounting log.

mod anomaly;
mod builder;
mod csv;
mod resize;
mod swf;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use serde::Serialize;
use slotwise_core::{
    Constraint, Cpus, Duration, Gres, Job, JobId, Memory, Name, Outcome, Request, Time, Window,
};

pub use anomaly::{AnomalyCount, TraceAnomalies, TraceAnomaly};
pub use builder::TraceBuilder;

use crate::sacct::{self, TimestampParser};
use crate::table::Table;
use crate::text::{self, LineReader};
use crate::{ReadError, pbs};

/// The maximum number of lines searched for the header or the first job.
const MAX_PREAMBLE_LINES: u64 = 1000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub format: Format,
    /// Sorted by submit time.
    pub jobs: Vec<TraceJob>,
    /// The total processor count from an SWF header.
    pub processors: Option<u32>,
    pub missing_columns: MissingColumns,
    pub anomalies: TraceAnomalies,
    /// `None` if the trace does not record them.
    pub outages: Option<Vec<Outage>>,
    pub reservations: Option<Vec<AdvanceReservation>>,
}

/// A period in which a node was down or drained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub node: Name,
    /// Ends at [`Time::MAX`] if the node was still unavailable at the export.
    pub window: Window,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdvanceReservation {
    pub name: Name,
    pub window: Window,
    pub nodes: Vec<Name>,
    /// The reserved cores on all `nodes` together, if known.
    pub cpus: Option<u64>,
    pub has_licenses: bool,
}

/// Job attributes for which the trace has no column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MissingColumns {
    /// If true, each job's shape holds its totals on a single node.
    pub nodes: bool,
    pub gpus: bool,
    pub partitions: bool,
    /// If true, each job has the size that it requested.
    pub allocation: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Swf,
    #[default]
    Csv,
    /// Accounting records, whose times are seconds since the Unix epoch.
    Accounting,
    /// An OpenPBS or Torque accounting log.
    Pbs,
}

impl Format {
    /// Whether the trace is a site's own records, with Unix times.
    pub fn is_accounting(self) -> bool {
        matches!(self, Format::Accounting | Format::Pbs)
    }
}

/// A job of a trace. Takes half the memory of the core's [`Job`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceJob {
    /// The job id in the trace. Further jobs with the same id get the suffix `~2`, `~3` and so on.
    pub label: Name,
    pub name: Name,
    pub user: Name,
    pub account: Option<Name>,
    pub qos: Option<Name>,
    /// One partition, or a comma-separated list.
    pub partition: Option<Name>,
    pub submitted: Time,
    /// Exceeds `time_limit` only if the site let the job overrun it.
    pub runtime: Duration,
    pub time_limit: Option<Duration>,
    pub shape: Shape,
    /// In order of time.
    pub shrinks: Box<[Shrink]>,
    /// Replaces `shape` as the request, as in Slotwise's own history. Unlike `shape`, it may ask for
    /// all or a fraction of whichever node is allocated.
    pub request: Option<Box<Request>>,
    pub interactive: bool,
    pub end_state: EndState,
    pub recorded: Option<RecordedRun>,
}

/// A running job releases all but its first `nodes` nodes, `after` its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shrink {
    pub after: Duration,
    pub nodes: u32,
}

/// A node count and the resources per node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    pub nodes: u32,
    pub cpus: u32,
    pub memory_mb: u32,
    pub gpus: u16,
    pub gpu_model: Option<Name>,
    pub gpu_memory_mb: Option<u32>,
    /// No other job may share the nodes.
    pub exclusive: bool,
    pub constraint: Option<Arc<Constraint>>,
    /// Boxed, because few jobs have any.
    pub named: Option<Box<NamedResources>>,
}

/// The resources of a job other than cores, memory and GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedResources {
    /// On each node. No two ids overlap.
    pub gres: Vec<Gres>,
    /// For the whole job.
    pub licenses: BTreeMap<Name, u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EndState {
    #[default]
    Succeeded,
    Failed,
    /// Ended by a requeue, preemption or node failure. A later run of the job may follow.
    Interrupted,
    /// The job continued with another size. [`TraceBuilder::finish`] merges such runs.
    Resized,
    /// Still running when the trace was exported; `runtime` is the time elapsed until then.
    Unfinished,
}

/// The actual start time and allocation of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RecordedRun {
    pub start: Time,
    /// A host list.
    pub nodes: Option<Name>,
    pub gpu_model: Option<Name>,
    /// Other jobs may have used its cores during a part of the run.
    pub was_suspended: bool,
    pub in_reservation: bool,
}

impl TraceJob {
    /// Returns the job as submitted, without its run time or end state.
    pub fn to_job(&self, id: JobId) -> Job {
        let partitions = match &self.partition {
            Some(list) if list.contains(',') => list.split(',').map(Name::from).collect(),
            one => one.iter().cloned().collect(),
        };
        Job {
            id,
            name: self.name.clone(),
            user: self.user.clone(),
            submitted: self.submitted,
            request: self.request.as_deref().cloned().unwrap_or_else(|| self.shape.to_request()),
            time_limit: self.time_limit,
            account: self.account.clone(),
            qos: self.qos.clone(),
            partitions,
            interactive: self.interactive,
            ..Job::default()
        }
    }

    pub fn outcome(&self) -> Outcome {
        match self.end_state {
            EndState::Failed | EndState::Interrupted => Outcome::Failed,
            EndState::Succeeded | EndState::Resized | EndState::Unfinished => Outcome::Succeeded,
        }
    }

    /// Returns `label` without the suffix of a later run or of a resampled copy.
    pub fn get_id(&self) -> &str {
        self.label.split(['~', '#']).next().unwrap_or_default()
    }

    /// Divides `run` at the job's shrinks. Returns each part with its node count.
    pub fn split_run(&self, run: Window) -> impl Iterator<Item = (Window, u32)> {
        let shrinks = self.shrinks.iter().map(move |it| (run.start + it.after, it.nodes));
        let shrinks = shrinks.take_while(move |(time, _)| *time < run.end);
        let ends = shrinks.clone().map(|(time, _)| time).chain([run.end]);
        let starts = [(run.start, self.shape.nodes)].into_iter().chain(shrinks);
        starts.zip(ends).map(|((start, nodes), end)| (Window { start, end }, nodes))
    }
}

impl NamedResources {
    /// Converts to the value of [`Shape::named`].
    pub(crate) fn into_non_empty(self) -> Option<Box<NamedResources>> {
        (self != NamedResources::default()).then(|| Box::new(self))
    }
}

impl Shape {
    pub fn to_request(&self) -> Request {
        let NamedResources { gres, licenses } = self.named.as_deref().cloned().unwrap_or_default();
        Request {
            nodes: self.nodes,
            cpus: Cpus::Exactly(self.cpus),
            memory: Memory::PerNode(self.memory_mb),
            gpus: self.gpus,
            gpu_model: self.gpu_model.clone(),
            gpu_memory_mb: self.gpu_memory_mb,
            gres,
            licenses,
            exclusive: self.exclusive,
            constraint: self.constraint.as_deref().cloned(),
            ..Request::default()
        }
    }

    pub fn total_cpus(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.cpus)
    }

    pub fn total_gpus(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.gpus)
    }
}

/// Reads a trace, plain or gzip-compressed. The format is detected from the content.
pub fn read(path: &Path, timestamp_parser: &TimestampParser) -> Result<Trace, ReadError> {
    let trace = File::open(path)
        .map_err(ReadError::from)
        .and_then(|file| read_from(file, timestamp_parser));
    trace.map_err(|error| error.in_file(path))
}

pub fn read_from(bytes: impl Read, timestamp_parser: &TimestampParser) -> Result<Trace, ReadError> {
    let mut bytes = BufReader::new(bytes);
    let is_gzip = bytes.fill_buf()?.starts_with(&GZIP_MAGIC);
    let bytes: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    let mut text = text::decode(bytes);
    if text.fill_buf()?.trim_ascii_start().starts_with(b"{") {
        return sacct::read_json(text);
    }
    let (mut lines, mut line) = (LineReader::new(text), String::new());
    let mut swf_header = swf::Header::default();
    while lines.line_number() < MAX_PREAMBLE_LINES && lines.read_line(&mut line)? {
        if swf::is_job_line(&line) {
            return swf::read_swf(&swf_header, line, lines);
        }
        if pbs::is_record(&line) {
            return pbs::read_log(line, lines);
        }
        let table = Table::from_header(&line);
        let is_comment = line.trim_start().starts_with(';') && table.separator() != Some(";");
        match (
            table.count_matching_columns(&csv::COLUMN_NAMES),
            table.count_matching_columns(&sacct::NAMES),
        ) {
            (csv_matches, sacct_matches) if is_comment || csv_matches.max(sacct_matches) < 3 => {
                swf_header.parse_line(&line)
            }
            (csv_matches, sacct_matches) if csv_matches > sacct_matches => {
                return csv::read_csv(table, lines);
            }
            _ => return sacct::read_table(table, lines, timestamp_parser),
        }
    }
    Err(ReadError::new(format!(
        "the file has no jobs in the Standard Workload Format, no PBS accounting records, and no \
         header of a trace CSV or of sacct (which --noheader leaves out). {}",
        sacct::format_export_hint()
    )))
}

#[cfg(test)]
mod tests;
