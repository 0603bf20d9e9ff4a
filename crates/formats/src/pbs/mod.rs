//! The accounting logs of OpenPBS and Torque: one event per line, in order of time.

mod record;
mod resources;

use std::io::BufRead;

use rustc_hash::{FxHashMap, FxHashSet};
use slotwise_core::{Duration, Name, Time, Window, hostlist};

pub(crate) use record::is_record;

use crate::ReadError;
use crate::sacct::AccountingRecord;
use crate::text::LineReader;
use crate::trace::{AdvanceReservation, Format, Shrink, Trace, TraceAnomaly, TraceBuilder};
use record::{Attributes, Record};

/// OpenPBS's project of a job that names none.
const DEFAULT_PROJECT: &str = "_pbs_project_default";

/// A job's attribute may contain a line break. If more than one line in this many is no record, the
/// whole file is rejected.
const MIN_LINES_PER_MALFORMED_LINE: u64 = 10;

/// The state of a log after some of its records.
///
/// Attributes have Unix times, but a record's own timestamp is in the server's unknown zone. So
/// timestamps only measure durations, from a job's start record.
#[derive(Default)]
struct Log {
    trace: TraceBuilder,
    queued: FxHashSet<Name>,
    running: FxHashMap<Name, Run>,
    /// When each job that has not yet run again was requeued.
    requeue_times: FxHashMap<Name, Time>,
    reservations: Vec<AdvanceReservation>,
    /// The index in `reservations` and the start record's timestamp of each active reservation.
    active_reservations: FxHashMap<Name, (usize, Time)>,
    last_timestamp: Time,
}

/// A run whose end record has not been read.
struct Run {
    /// The attributes of the start record.
    attributes: String,
    line_number: u64,
    timestamp: Time,
    suspended_since: Option<Time>,
    suspended: Duration,
    shrinks: Vec<Shrink>,
    /// The timestamp of a deletion. An end record follows, unless the job's node is unreachable.
    deleted_at: Option<Time>,
}

/// Reads the log whose first record is `line`.
pub(crate) fn read_log(
    mut line: String,
    mut lines: LineReader<impl BufRead>,
) -> Result<Trace, ReadError> {
    let (mut log, mut first_malformed) = (Log::default(), None);
    loop {
        let line_number = lines.line_number();
        match Record::parse(&line) {
            Some(record) => log.add_record(&record, line_number)?,
            None if line.trim().is_empty() => {}
            None => {
                log.trace.anomalies.add(TraceAnomaly::NoRecord, &format!("line {line_number}"));
                first_malformed.get_or_insert(line_number);
            }
        }
        if !lines.read_line(&mut line)? {
            break;
        }
    }
    let malformed_count = log.trace.anomalies.count(TraceAnomaly::NoRecord);
    match first_malformed {
        Some(line) if malformed_count * MIN_LINES_PER_MALFORMED_LINE > lines.line_number() => {
            let cause =
                "the line is not a PBS record such as 03/01/2027 08:00:00;E;12.server;user=ann";
            Err(ReadError::at_line(line, cause))
        }
        _ => log.finish(),
    }
}

impl Log {
    fn add_record(&mut self, record: &Record, line_number: u64) -> Result<(), ReadError> {
        let &Record { timestamp, kind, id, attributes } = record;
        self.last_timestamp = self.last_timestamp.max(timestamp);
        if id.ends_with("[]") {
            self.trace.anomalies.add_if(kind == 'E', TraceAnomaly::ArraySummary, id);
            return Ok(());
        }
        let attributes = || Attributes::parse(attributes, line_number);
        match (kind, self.running.get_mut(id)) {
            ('Q', None) => drop(self.queued.insert(id.into())),
            ('S', _) => {
                self.queued.remove(id);
                // A start that failed on the node has no end record.
                self.running.insert(id.into(), Run::new(record, line_number));
            }
            ('E' | 'R' | 'C', _) => self.end_run(record, &attributes())?,
            ('D' | 'A', Some(run)) => drop(run.deleted_at.get_or_insert(timestamp)),
            ('D' | 'A' | 'M', None) => {
                let was_queued = self.queued.remove(id);
                self.trace.anomalies.add_if(was_queued, TraceAnomaly::NeverStarted, id);
            }
            ('z', Some(run)) => drop(run.suspended_since.get_or_insert(timestamp)),
            ('r', Some(run)) => run.resume(timestamp),
            ('c' | 's', Some(run)) => {
                let nodes = resources::parse_exec_host(&attributes())?.len() as u32;
                let after = Duration((timestamp - run.timestamp).0 - run.suspended.0);
                // The server's clock can go back.
                let min_after = run.shrinks.last().map_or(Duration::ZERO, |shrink| shrink.after);
                run.shrinks.push(Shrink { after: after.max(min_after), nodes });
            }
            ('B', _) => self.begin_reservation(record, &attributes())?,
            ('F' | 'K' | 'k', _) => self.end_reservation(record),
            _ => {}
        }
        Ok(())
    }

    /// Handles the record of an end, a requeue or a checkpoint. Only some of them have attributes.
    fn end_run(&mut self, record: &Record, attributes: &Attributes) -> Result<(), ReadError> {
        self.queued.remove(record.id);
        let mut run = self.running.remove(record.id);
        run.iter_mut().for_each(|run| run.resume(record.timestamp));
        let state = match (record.kind, attributes.get("Exit_status")) {
            ('E', None | Some("0")) => "COMPLETED",
            ('E', _) => "FAILED",
            _ => "REQUEUED",
        };
        match (attributes.parse_time("end")?, run) {
            (Some(end), run) => self.add_run(record.id, state, attributes, run.as_ref(), end),
            (None, Some(run)) => self.add_run_until(record.id, state, &run, record.timestamp),
            (None, None) => {
                self.trace.anomalies.add_if(record.kind == 'E', TraceAnomaly::NoRunTime, record.id);
                Ok(())
            }
        }
    }

    /// Adds `run` from its start record alone, as if it ended at the log's `timestamp`.
    fn add_run_until(
        &mut self,
        id: &str,
        state: &str,
        run: &Run,
        timestamp: Time,
    ) -> Result<(), ReadError> {
        let attributes = Attributes::parse(&run.attributes, run.line_number);
        let start = attributes.parse_time("start")?.unwrap_or_default();
        self.add_run(id, state, &attributes, Some(run), start + (timestamp - run.timestamp))
    }

    /// Adds a run in Slurm's `state`. `run` is `None` if the log lacks its start record.
    fn add_run(
        &mut self,
        id: &str,
        state: &str,
        attributes: &Attributes,
        run: Option<&Run>,
        end: Time,
    ) -> Result<(), ReadError> {
        let hosts = resources::parse_exec_host(attributes)?;
        let request = resources::parse_request(attributes)?;
        // Only the start record has the resources of an exclusive job's whole nodes.
        let assigned = run.map(|run| Attributes::parse(&run.attributes, run.line_number));
        let assigned = resources::parse_totals(&assigned.unwrap_or_default(), "resource_assigned")?;
        let slot_count = hosts.iter().fold(0, |sum: u64, (_, slots)| sum.saturating_add(*slots));
        let cpus = slot_count.max(request.totals.cpus).max(assigned.cpus);
        let memory_mb =
            request.totals.memory_mb.max(request.memory_mb_per_cpu.saturating_mul(cpus));
        let names: Vec<Name> = hosts.into_iter().map(|(name, _)| name).collect();
        let get_text = |key| attributes.get(key).unwrap_or_default();
        let project = attributes.get("project").filter(|name| *name != DEFAULT_PROJECT);
        let submitted = attributes.parse_time("qtime")?.or(attributes.parse_time("ctime")?);
        let start = attributes.parse_time("start")?;
        // Every run has the first submission's time. Concatenated logs may repeat an earlier run.
        let requeue_time = self.requeue_times.remove(id).filter(|time| Some(*time) <= start);
        let shrinks = run.into_iter().flat_map(|run| &run.shrinks).copied();
        let record = AccountingRecord {
            id,
            name: get_text("jobname"),
            user: get_text("user"),
            account: attributes.get("account").or(project).unwrap_or_default(),
            partition: get_text("queue"),
            state,
            submitted: submitted.max(requeue_time),
            eligible: attributes.parse_time("etime")?,
            start,
            end: Some(end),
            suspended: run.map(|run| run.suspended).unwrap_or_default(),
            time_limit: request.time_limit,
            nodes: if names.is_empty() { request.nodes } else { names.len() as u64 },
            cpus,
            memory_mb: memory_mb.max(assigned.memory_mb),
            gpus: request.totals.gpus.max(assigned.gpus),
            exclusive: request.exclusive,
            constraint: &request.features.join("&"),
            in_reservation: ["resvID", "Resource_List.advres"].map(get_text) != ["", ""],
            node_list: &hostlist::compress(&names),
            shrinks: shrinks.filter(|it| (1..names.len() as u32).contains(&it.nodes)).collect(),
            ..AccountingRecord::default()
        };
        request
            .unmodeled
            .iter()
            .for_each(|it| record.report_unmodeled_request(it, &mut self.trace));
        record.add_to(&mut self.trace);
        if state == "REQUEUED" {
            self.requeue_times.insert(id.into(), end);
        }
        Ok(())
    }

    fn begin_reservation(
        &mut self,
        record: &Record,
        attributes: &Attributes,
    ) -> Result<(), ReadError> {
        let times = attributes.parse_time("start")?.zip(attributes.parse_time("end")?);
        let (start, end) = times.ok_or_else(|| attributes.build_error("end", "is not a time"))?;
        let cpus = resources::parse_totals(attributes, "Resource_List")?.cpus;
        self.active_reservations
            .insert(record.id.into(), (self.reservations.len(), record.timestamp));
        self.reservations.push(AdvanceReservation {
            name: record.id.into(),
            window: Window { start, end },
            nodes: resources::parse_vnodes(attributes.get("nodes").unwrap_or_default()),
            cpus: (cpus > 0 && !resources::is_exclusive(attributes)).then_some(cpus),
            has_licenses: false,
        });
        Ok(())
    }

    /// A reservation may be deleted before its planned end.
    fn end_reservation(&mut self, record: &Record) {
        if let Some((index, timestamp)) = self.active_reservations.remove(record.id) {
            let window = &mut self.reservations[index].window;
            window.end = window.end.min(window.start + (record.timestamp - timestamp));
        }
    }

    fn finish(mut self) -> Result<Trace, ReadError> {
        let mut running: Vec<(Name, Run)> = self.running.drain().collect();
        running.sort_by_key(|(_, run)| run.line_number);
        for (id, mut run) in running {
            let end = run.deleted_at.unwrap_or(self.last_timestamp);
            run.resume(end);
            let state = if run.deleted_at.is_some() { "CANCELLED" } else { "RUNNING" };
            self.add_run_until(&id, state, &run, end)?;
        }
        let mut queued: Vec<Name> = self.queued.into_iter().collect();
        queued.sort();
        queued.iter().for_each(|id| self.trace.anomalies.add(TraceAnomaly::StillWaiting, id));
        // Torque's log has no reservation records.
        let reservations = Some(self.reservations).filter(|list| !list.is_empty());
        Ok(Trace { reservations, ..self.trace.finish(Format::Pbs) })
    }
}

impl Run {
    fn new(record: &Record, line_number: u64) -> Run {
        Run {
            attributes: record.attributes.to_owned(),
            line_number,
            timestamp: record.timestamp,
            suspended_since: None,
            suspended: Duration::ZERO,
            shrinks: Vec::new(),
            deleted_at: None,
        }
    }

    fn resume(&mut self, timestamp: Time) {
        if let Some(since) = self.suspended_since.take() {
            self.suspended.0 += (timestamp - since).0.max(0);
        }
    }
}

#[cfg(test)]
mod tests;
