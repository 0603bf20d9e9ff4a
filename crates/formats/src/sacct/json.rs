//! Streaming parser for `sacct --json` (Slurm 21.08 and later).

use std::fmt;
use std::io::BufRead;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny};
use slotwise_core::{Duration, Time};

use super::{AccountingRecord, format_export_hint};
use crate::ReadError;
use crate::gres::Tres;
use crate::trace::{Format, Trace, TraceAnomaly, TraceBuilder};

/// Slurm's 32-bit `NO_VAL` sentinel. `INFINITE` is the next integer.
const NO_VALUE: i64 = 0xffff_fffe;

pub(crate) fn read_json(text: impl BufRead) -> Result<Trace, ReadError> {
    let mut jobs = JobsVisitor::default();
    let mut json = serde_json::Deserializer::from_reader(text);
    let mut result = json.deserialize_map(&mut jobs);
    // Long periods are exported in parts, so the input may hold several concatenated documents.
    while result.is_ok() && json.end().is_err() {
        result = json.deserialize_map(&mut jobs);
    }
    result.map_err(|error| {
        ReadError::new(format!("as the output of sacct --json: {error}. {}", format_export_hint()))
    })?;
    Ok(jobs.trace.finish(Format::Accounting))
}

#[derive(Default)]
struct JobsVisitor {
    trace: TraceBuilder,
    cluster: Option<String>,
}

/// Visits both the top-level object and its `jobs` array.
impl<'de> de::Visitor<'de> for &mut JobsVisitor {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of jobs")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut document: A) -> Result<(), A::Error> {
        let mut result = Err(de::Error::missing_field("jobs"));
        while let Some(key) = document.next_key::<String>()? {
            if key == "jobs" {
                result = Ok(document.next_value_seed(&mut *self)?);
            } else {
                document.next_value::<IgnoredAny>()?;
            }
        }
        result
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(job) = list.next_element::<Job>()? {
            if let Some((first, other)) = self.cluster.as_ref().zip(job.cluster.as_ref())
                && first != other
            {
                return Err(de::Error::custom(format!(
                    "the file has jobs of clusters {first:?} and {other:?}: export one cluster, with --clusters"
                )));
            }
            job.add_to(&mut self.trace).map_err(de::Error::custom)?;
            self.cluster = self.cluster.take().or(job.cluster);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut JobsVisitor {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, list: D) -> Result<(), D::Error> {
        list.deserialize_seq(self)
    }
}

#[derive(Deserialize)]
struct Job {
    job_id: u64,
    name: Option<String>,
    user: Option<String>,
    account: Option<String>,
    qos: Option<String>,
    partition: Option<String>,
    cluster: Option<String>,
    nodes: Option<String>,
    constraints: Option<String>,
    licenses: Option<String>,
    submit_line: Option<String>,
    restart_cnt: Option<Number>,
    mcs: Option<Mcs>,
    reservation: Option<Reservation>,
    het: Option<Heterogeneous>,
    array: Option<Array>,
    state: State,
    time: Times,
    tres: TresLists,
}

#[derive(Deserialize)]
struct Mcs {
    label: Option<String>,
}

#[derive(Deserialize)]
struct Reservation {
    id: Option<Number>,
}

#[derive(Deserialize)]
struct Heterogeneous {
    job_id: Option<Number>,
    job_offset: Option<Number>,
}

#[derive(Deserialize)]
struct Array {
    job_id: Option<Number>,
    task_id: Option<Number>,
}

#[derive(Deserialize)]
struct State {
    current: StringOrList,
}

/// A string before Slurm 23.02, and a list of strings since.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a state or a list of states")]
enum StringOrList {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
struct Times {
    submission: Number,
    eligible: Option<Number>,
    start: Option<Number>,
    end: Option<Number>,
    elapsed: Option<Number>,
    suspended: Option<Number>,
    limit: Option<Number>,
}

/// A bare integer up to Slurm 22.05. Later releases wrap every optional number in an object.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a whole number, bare or as {set, infinite, number}")]
enum Number {
    Bare(i64),
    Wrapped { set: bool, infinite: bool, number: i64 },
}

/// Returns the value of a 32-bit field, if it is set.
fn get_number(number: Option<Number>) -> Option<i64> {
    get_wide_number(number).filter(|number| *number < NO_VALUE)
}

/// Returns the value of a 64-bit field, whose sentinels are negative, if it is set.
fn get_wide_number(number: Option<Number>) -> Option<i64> {
    let (Number::Bare(number) | Number::Wrapped { set: true, infinite: false, number }) = number?
    else {
        return None;
    };
    (number >= 0).then_some(number)
}

#[derive(Deserialize)]
struct TresLists {
    allocated: Option<Vec<TresEntry>>,
    requested: Option<Vec<TresEntry>>,
}

#[derive(Deserialize)]
struct TresEntry {
    r#type: String,
    name: Option<String>,
    count: Option<Number>,
}

fn parse_tres(entries: &Option<Vec<TresEntry>>) -> Result<Tres, crate::gres::Error> {
    let format_entry = |entry: &TresEntry| {
        let kind = &entry.r#type;
        // A generic resource such as scratch space is often counted in bytes.
        let count =
            if kind == "gres" { get_wide_number(entry.count) } else { get_number(entry.count) }?;
        Some(match str_or_empty(&entry.name) {
            "" => format!("{kind}={count}"),
            name => format!("{kind}/{name}={count}"),
        })
    };
    entries.iter().flatten().filter_map(format_entry).collect::<Vec<_>>().join(",").parse()
}

fn str_or_empty(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

impl Job {
    /// Returns the id as `sacct` prints it in a table.
    fn format_id(&self) -> String {
        let task = self.array.as_ref().map(|it| [it.job_id, it.task_id].map(get_number));
        let component = self.het.as_ref().map(|it| [it.job_id, it.job_offset].map(get_number));
        match (task, component) {
            (Some([Some(array @ 1..), Some(task)]), _) => format!("{array}_{task}"),
            (_, Some([Some(leader @ 1..), Some(offset)])) => format!("{leader}+{offset}"),
            _ => self.job_id.to_string(),
        }
    }

    fn add_to(&self, trace: &mut TraceBuilder) -> Result<(), Box<dyn std::error::Error>> {
        let id = self.format_id();
        let to_time = |number| get_number(number).filter(|seconds| *seconds > 0).map(Time);
        let (allocated, requested) =
            (parse_tres(&self.tres.allocated)?, parse_tres(&self.tres.requested)?);
        let mut record = AccountingRecord {
            id: &id,
            name: str_or_empty(&self.name),
            user: str_or_empty(&self.user),
            account: str_or_empty(&self.account),
            qos: str_or_empty(&self.qos),
            partition: str_or_empty(&self.partition),
            state: match &self.state.current {
                StringOrList::One(state) => state,
                // The base state precedes the flags. A table shows these flags instead of it.
                StringOrList::Many(states) => states
                    .iter()
                    .find(|it| matches!(it.as_str(), "REQUEUED" | "RESIZING" | "REVOKED"))
                    .or(states.first())
                    .map_or("", String::as_str),
            },
            submitted: to_time(Some(self.time.submission)),
            eligible: to_time(self.time.eligible),
            start: to_time(self.time.start),
            end: to_time(self.time.end),
            elapsed: get_number(self.time.elapsed).map(Duration),
            suspended: get_number(self.time.suspended).map(Duration).unwrap_or_default(),
            time_limit: get_number(self.time.limit).map(Duration::minutes),
            nodes: allocated.nodes.or(requested.nodes).unwrap_or(1),
            cpus: allocated.cpus.or(requested.cpus).unwrap_or(0),
            memory_mb: allocated.memory_mb.or(requested.memory_mb).unwrap_or(0),
            gpus: allocated.gpus.or(requested.gpus).unwrap_or(0),
            gpu_model: if requested.gpus.is_some() { &requested } else { &allocated }
                .get_single_gpu_model(),
            allocated_gpu_model: allocated.get_single_gpu_model(),
            was_restarted: get_number(self.restart_cnt) > Some(0),
            constraint: str_or_empty(&self.constraints),
            in_reservation: self.reservation.as_ref().and_then(|it| get_number(it.id)) > Some(0),
            node_list: str_or_empty(&self.nodes),
            ..AccountingRecord::default()
        };
        record.set_named_resources(&allocated, &requested);
        let is_choice = record.add_licenses(str_or_empty(&self.licenses))?;
        trace.anomalies.add_if(is_choice, TraceAnomaly::AlternativeLicenses, &id);
        let mcs_label = self.mcs.as_ref().map_or("", |mcs| str_or_empty(&mcs.label));
        record.report_unmodeled_requests(mcs_label, str_or_empty(&self.submit_line), trace);
        record.add_to(trace);
        Ok(())
    }
}
