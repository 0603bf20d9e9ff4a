//! The Standard Workload Format (SWF) of the Parallel Workloads Archive: 18 numeric fields per job,
//! with -1 for unknown values.

use std::io::BufRead;

use slotwise_core::{Duration, Name, Time};

use super::{
    EndState, Format, MissingColumns, RecordedRun, Shape, Trace, TraceAnomaly, TraceBuilder,
    TraceJob,
};
use crate::ReadError;
use crate::text::LineReader;

const FIELD_COUNT: usize = 18;

// Indices of the fields that replay uses.
const JOB: usize = 0;
const SUBMIT: usize = 1;
const WAIT: usize = 2;
const RUN_TIME: usize = 3;
const ALLOCATED_PROCESSORS: usize = 4;
const REQUESTED_PROCESSORS: usize = 7;
const REQUESTED_TIME: usize = 8;
const STATUS: usize = 10;
const USER: usize = 11;
const EXECUTABLE: usize = 13;

const FAILED: i64 = 0;
const CANCELLED: i64 = 5;
const PARTIAL_EXECUTION: std::ops::RangeInclusive<i64> = 2..=4;

/// The machine size from the header comments.
#[derive(Default)]
pub(super) struct Header {
    processors: Option<u32>,
    nodes: Option<u32>,
}

impl Header {
    pub fn parse_line(&mut self, line: &str) {
        let Some((key, value)) = line.trim_start_matches([';', ' ', '\t']).split_once(':') else {
            return;
        };
        let count = value.split_whitespace().next().and_then(|count| count.parse().ok());
        match key.trim().to_ascii_lowercase().as_str() {
            "maxprocs" => self.processors = count.filter(|count| *count > 0),
            "maxnodes" => self.nodes = count.filter(|count| *count > 0),
            _ => {}
        }
    }
}

/// Whether `line` is more likely a job than a title, even if it has too few fields.
pub(super) fn is_job_line(line: &str) -> bool {
    line.split_whitespace().take_while(|field| field.parse::<f64>().is_ok()).count()
        > FIELD_COUNT / 2
}

pub(super) fn read_swf(
    header: &Header,
    mut line: String,
    mut lines: LineReader<impl BufRead>,
) -> Result<Trace, ReadError> {
    let mut builder = TraceBuilder::default();
    loop {
        let job = line.split(';').next().unwrap_or_default().trim();
        if !job.is_empty() {
            add_job(&mut builder, job)
                .map_err(|cause| ReadError::at_line(lines.line_number(), cause))?;
        }
        if !lines.read_line(&mut line)? {
            let processors = header.processors.or(header.nodes);
            let missing_columns = MissingColumns { nodes: true, ..MissingColumns::default() };
            return Ok(Trace { processors, missing_columns, ..builder.finish(Format::Swf) });
        }
    }
}

fn add_job(builder: &mut TraceBuilder, line: &str) -> Result<(), String> {
    let mut fields = [""; FIELD_COUNT];
    let count = fields.iter_mut().zip(line.split_ascii_whitespace()).map(|(f, w)| *f = w).count();
    if count < FIELD_COUNT {
        return Err(format!("a job has {FIELD_COUNT} fields, and this line has {count}"));
    }
    let get_known = |index: usize| parse_field(fields[index], index);
    let get_positive =
        |index: usize| get_known(index).map(|value| value.filter(|value| *value > 0));
    let (label, status) = (fields[JOB], get_known(STATUS)?);
    let (submitted, runtime) =
        match validate_times(get_known(SUBMIT)?, get_known(RUN_TIME)?, status) {
            Ok(times) => times,
            Err(anomaly) => {
                builder.anomalies.add(anomaly, label);
                return Ok(());
            }
        };
    let processors = get_positive(REQUESTED_PROCESSORS)?.or(get_positive(ALLOCATED_PROCESSORS)?);
    let cpus = u32::try_from(processors.unwrap_or(0)).unwrap_or(u32::MAX);
    let mut intern_id = |index: usize| match fields[index] {
        unknown if unknown.starts_with('-') => Name::default(),
        id => builder.intern(id),
    };
    let job = TraceJob {
        label: label.into(),
        name: intern_id(EXECUTABLE),
        user: intern_id(USER),
        submitted,
        runtime,
        time_limit: get_positive(REQUESTED_TIME)?.map(Duration),
        shape: Shape { nodes: 1, cpus, ..Shape::default() },
        end_state: match status {
            Some(FAILED | CANCELLED) => EndState::Failed,
            _ => EndState::Succeeded,
        },
        recorded: get_known(WAIT)?.map(|wait| RecordedRun {
            start: submitted + Duration(wait),
            ..RecordedRun::default()
        }),
        ..TraceJob::default()
    };
    builder.add(job);
    Ok(())
}

fn validate_times(
    submitted: Option<i64>,
    runtime: Option<i64>,
    status: Option<i64>,
) -> Result<(Time, Duration), TraceAnomaly> {
    match (submitted, runtime) {
        _ if status.is_some_and(|status| PARTIAL_EXECUTION.contains(&status)) => {
            Err(TraceAnomaly::PartOfJob)
        }
        (_, None | Some(0)) if status == Some(CANCELLED) => Err(TraceAnomaly::NeverStarted),
        (None, _) => Err(TraceAnomaly::NoSubmitTime),
        (_, None) => Err(TraceAnomaly::NoRunTime),
        (Some(submitted), Some(runtime)) => Ok((Time(submitted), Duration(runtime))),
    }
}

/// Returns `None` for a negative value. Rounds the fractional seconds that some logs contain.
fn parse_field(field: &str, index: usize) -> Result<Option<i64>, String> {
    let rounded = || field.parse::<f64>().ok().filter(|n| n.is_finite()).map(|n| n.round() as i64);
    match field.parse().ok().or_else(rounded) {
        Some(..0) => Ok(None),
        Some(value @ ..=TraceBuilder::MAX_SECONDS) => Ok(Some(value)),
        _ => Err(format!("field {}: {field:?} is not a number in range", index + 1)),
    }
}
