//! Parses `sacct` tables: `--parsable`, `--parsable2`, any delimiter, or fixed-width columns.

use std::io::BufRead;

use slotwise_core::policy::Megabytes;
use slotwise_core::{Duration, Name, Time, hostlist};

use super::alignment::RowAligner;
use super::columns::{Columns, Field, NAMES};
use super::timestamp::{self, AmbiguousTime, TimestampParser};
use super::{AccountingRecord, format_export_hint};
use crate::gres::{self, Tres};
use crate::table::{Row, Table, parse_integer};
use crate::text::LineReader;
use crate::trace::{Format, Trace, TraceAnomaly, TraceBuilder};
use crate::{ReadError, duration};

const TIME_FIELDS: [Field; 4] = [Field::Submit, Field::Eligible, Field::Start, Field::End];

/// A line break in a job name corrupts a row or two. If more than one row in this many is
/// malformed, the whole file is rejected.
const MIN_ROWS_PER_MALFORMED_ROW: u64 = 100;

pub(crate) fn read_table(
    table: Table,
    mut lines: LineReader<impl BufRead>,
    timestamp_parser: &TimestampParser,
) -> Result<Trace, ReadError> {
    let columns = Columns::from_table(&table)
        .map_err(|cause| ReadError::at_line(lines.line_number(), cause))?;
    let aligner = RowAligner::new(&table, &columns);
    let mut export = Export { table, columns, timestamp_parser: timestamp_parser.clone() };
    let mut state = ReadState::default();
    // Rows are deferred until some date shows whether the day or the month comes first.
    let mut deferred_rows: Vec<Row> = Vec::new();
    let (mut row, mut first_malformed) = (Row::default(), None);
    while export.table.read_row(&mut lines, &mut row)? {
        if row.is_header_with(&NAMES) {
            let cause = "another header, with other columns: exports that are joined must have the \
                         same columns in the same order";
            return Err(ReadError::at_line(row.line, cause));
        } else if !aligner.align_row(&mut row) {
            state.trace.anomalies.add(TraceAnomaly::Unsplittable, &format!("line {}", row.line));
            first_malformed.get_or_insert((row.line, row.width()));
        } else if export.can_parse_dates(&row)
            && (deferred_rows.is_empty() || export.timestamp_parser.date_order.is_some())
        {
            deferred_rows
                .drain(..)
                .try_for_each(|earlier| export.get_cells(&earlier).add_to(&mut state))?;
            export.get_cells(&row).add_to(&mut state)?;
        } else {
            deferred_rows.push(row.clone());
        }
    }
    if let Some(row) = deferred_rows.first() {
        return Err(export
            .get_cells(row)
            .build_error(Field::Submit, timestamp::AMBIGUOUS_DATE_MESSAGE));
    }
    let malformed_count = state.trace.anomalies.count(TraceAnomaly::Unsplittable);
    if let Some((line, width)) = first_malformed
        && malformed_count * MIN_ROWS_PER_MALFORMED_ROW > lines.line_number()
    {
        let (header, hint) = (export.table.width(), format_export_hint());
        let cause = format!(
            "the row has {width} cells and the header {header}, as when a value holds the \
             separator or a line break, or the file is cut off. {hint}"
        );
        return Err(ReadError::at_line(line, cause));
    }
    state.trace.truncate_unfinished_at(state.latest_time);
    let missing_columns = export.columns.get_missing_columns();
    Ok(Trace { missing_columns, ..state.trace.finish(Format::Accounting) })
}

struct Export {
    table: Table,
    columns: Columns,
    timestamp_parser: TimestampParser,
}

#[derive(Default)]
struct ReadState {
    trace: TraceBuilder,
    cluster: String,
    latest_time: Time,
}

impl Export {
    fn can_parse_dates(&mut self, row: &Row) -> bool {
        let is_unambiguous = TIME_FIELDS
            .map(|field| self.timestamp_parser.infer_date_order(row.get(self.columns.get(field))));
        self.timestamp_parser.date_order.is_some() || !is_unambiguous.contains(&false)
    }

    fn get_cells<'a>(&'a self, row: &'a Row) -> RowCells<'a> {
        RowCells { export: self, row }
    }
}

struct RowCells<'a> {
    export: &'a Export,
    row: &'a Row,
}

impl<'a> RowCells<'a> {
    fn add_to(&self, state: &mut ReadState) -> Result<(), ReadError> {
        let id = self.get_first_text(&[Field::JobId, Field::JobIdRaw]);
        let user = self.get_first_text(&[Field::User, Field::Uid]);
        if id.contains("E+") && !user.is_empty() && parse_integer::<u64>(id).is_none() {
            let column = self.export.columns.find_first(&[Field::JobId, Field::JobIdRaw]);
            let cause =
                "has lost digits, as when a spreadsheet saves a number in scientific notation";
            return Err(self.export.table.build_error(self.row, column, cause));
        }
        // A spreadsheet saves step id 12.0 as 12, but a step has neither a user nor a time limit.
        let has_limit = !self.get_first_text(&[Field::Timelimit, Field::TimelimitRaw]).is_empty();
        if !has_limit && self.get_text(Field::User).is_empty() || is_step(id, user) {
            state.trace.anomalies.add(TraceAnomaly::Step, id);
            return Ok(());
        }
        self.check_cluster(&mut state.cluster)?;
        let mut record = AccountingRecord {
            id,
            user,
            name: self.get_text(Field::JobName),
            account: self.get_text(Field::Account),
            qos: self.get_text(Field::Qos),
            partition: self.get_text(Field::Partition),
            state: self.get_text(Field::State),
            node_list: Some(self.get_text(Field::NodeList))
                .filter(|l| !l.ends_with('+'))
                .unwrap_or_default(),
            time_limit: self.parse_time_limit()?,
            was_restarted: self.parse_count(Field::Restarts)? > Some(0),
            constraint: self.get_untruncated_text(Field::Constraints).unwrap_or_default(),
            in_reservation: !matches!(
                self.get_first_text(&[Field::Reservation, Field::ReservationId]),
                "" | "0"
            ),
            ..AccountingRecord::default()
        };
        let names = [
            Field::JobId,
            Field::User,
            Field::Account,
            Field::Partition,
            Field::NodeList,
            Field::Constraints,
        ];
        let is_cut_short = names.iter().any(|field| self.is_truncated(*field));
        state.trace.anomalies.add_if(is_cut_short, TraceAnomaly::CutShort, id);
        self.read_times(&mut record, &mut state.trace)?;
        self.read_resources(&mut record, &mut state.trace)?;
        let (mcs_label, submit_line) =
            (self.get_text(Field::McsLabel), self.get_text(Field::SubmitLine));
        record.report_unmodeled_requests(mcs_label, submit_line, &mut state.trace);
        let times = [record.submitted, record.start, record.end];
        state.latest_time = times.into_iter().flatten().fold(state.latest_time, Time::max);
        record.add_to(&mut state.trace);
        Ok(())
    }

    fn check_cluster(&self, first_cluster: &mut String) -> Result<(), ReadError> {
        let cluster = self.get_text(Field::Cluster);
        if first_cluster.is_empty() {
            first_cluster.push_str(cluster);
        } else if !cluster.is_empty() && cluster != first_cluster {
            let cause =
                format!("is not {first_cluster:?}: export one cluster, with sacct --clusters");
            return Err(self.build_error(Field::Cluster, &cause));
        }
        Ok(())
    }

    fn read_times(
        &self,
        record: &mut AccountingRecord,
        trace: &mut TraceBuilder,
    ) -> Result<(), ReadError> {
        let parse_time = |field| {
            let time = self.export.timestamp_parser.parse(self.get_text(field));
            time.ok_or_else(|| self.build_error(field, timestamp::INVALID_TIME_MESSAGE))
        };
        let parsed_times =
            [parse_time(Field::Submit)?, parse_time(Field::Start)?, parse_time(Field::End)?];
        let elapsed = self
            .parse_count(Field::ElapsedRaw)?
            .map(|seconds| Duration(seconds.min(u32::MAX.into()) as i64));
        let elapsed =
            elapsed.map_or_else(|| self.parse_duration(Field::Elapsed), |raw| Ok(Some(raw)))?;
        let suspended = self.parse_duration(Field::Suspended)?;
        let duration = elapsed.map(|elapsed| Duration(elapsed.0 + suspended.unwrap_or_default().0));
        [record.submitted, record.start, record.end] =
            timestamp::disambiguate_times(parsed_times, duration);
        record.eligible = parse_time(Field::Eligible)?.map(|AmbiguousTime { earlier, later }| {
            if Some(earlier) < record.submitted { later } else { earlier }
        });
        record.elapsed = elapsed;
        if self.export.columns.get(Field::End).is_none() {
            record.end = record.start.zip(duration).map(|(start, duration)| start + duration);
        }
        let is_repeated = parsed_times.iter().flatten().any(|time| time.earlier != time.later);
        let run = record.start.zip(record.end).map(|(start, end)| end - start);
        let differs_by_one_hour = run
            .zip(duration)
            .is_some_and(|(run, duration)| (run.0 - duration.0).abs().abs_diff(3600) < 60);
        let lacks_seconds = self.has_two_parts(Field::Submit);
        let is_minutes =
            |(run, duration): (Duration, Duration)| duration.0 > 1 && run.0 / 60 == duration.0;
        let is_ambiguous = lacks_seconds || run.zip(duration).is_some_and(is_minutes);
        self.require_seconds(Field::Elapsed, is_ambiguous)?;
        self.require_seconds(Field::Timelimit, is_ambiguous)?;
        self.require_seconds(Field::Suspended, is_ambiguous && suspended > Some(Duration::ZERO))?;
        // Without the column, a suspension is the part of the run that `Elapsed` omits.
        let omitted = run.zip(elapsed).map(|(run, elapsed)| Duration(run.0 - elapsed.0));
        let omitted = omitted.filter(|it| it.0 > 0 && !differs_by_one_hour && !lacks_seconds);
        record.suspended = suspended.or(omitted).unwrap_or_default();
        trace.anomalies.add_if(is_repeated, TraceAnomaly::RepeatedHour, record.id);
        trace.anomalies.add_if(differs_by_one_hour, TraceAnomaly::ClockMismatch, record.id);
        trace.anomalies.add_if(lacks_seconds, TraceAnomaly::NoSeconds, record.id);
        Ok(())
    }

    fn parse_time_limit(&self) -> Result<Option<Duration>, ReadError> {
        let is_raw = self.export.columns.get(Field::TimelimitRaw).is_some();
        let field = if is_raw { Field::TimelimitRaw } else { Field::Timelimit };
        let text = self.get_text(field);
        let has_prefix =
            |word: &str| text.get(..word.len()).is_some_and(|t| t.eq_ignore_ascii_case(word));
        if text.is_empty() || ["Partition", "INVALID", "UNLIMITED"].into_iter().any(has_prefix) {
            return Ok(None);
        }
        let limit = parse_integer::<u32>(text).map(|minutes| Duration::minutes(minutes.into()));
        let limit = limit.or_else(|| duration::parse(text).ok());
        limit
            .map(Some)
            .ok_or_else(|| self.build_error(field, "is not a time limit such as 1-12:00:00"))
    }

    fn read_resources(
        &self,
        record: &mut AccountingRecord,
        trace: &mut TraceBuilder,
    ) -> Result<(), ReadError> {
        let (allocated, requested) =
            (self.parse_tres(Field::AllocTres)?, self.parse_tres(Field::ReqTres)?);
        let count_listed_nodes =
            || hostlist::expand(record.node_list).ok().map(|names| names.len() as u64);
        let nodes =
            allocated.nodes.or(self.parse_first_count(&[Field::AllocNodes, Field::NNodes])?);
        let nodes =
            nodes.or_else(|| count_listed_nodes().filter(|count| *count > 0)).or(requested.nodes);
        record.nodes = nodes.or(self.parse_count(Field::ReqNodes)?).unwrap_or(1);
        let cpus = allocated.cpus.or(self.parse_first_count(&[Field::AllocCpus, Field::NCpus])?);
        let has_started = record.start.is_some() && record.elapsed != Some(Duration::ZERO);
        trace.anomalies.add_if(
            cpus.is_none() && has_started,
            TraceAnomaly::RequestedSize,
            record.id,
        );
        record.cpus = cpus.or(requested.cpus).or(self.parse_count(Field::ReqCpus)?).unwrap_or(0);
        record.memory_mb =
            match allocated.memory_mb.or(requested.memory_mb) {
                Some(size) => size,
                None => parse_requested_memory(self.get_text(Field::ReqMem), record).ok_or_else(
                    || self.build_error(Field::ReqMem, "is not a size such as 4000Mn or 8G"),
                )?,
            };
        (record.gpus, record.gpu_model) = match allocated.gpus.or(requested.gpus) {
            // Only the request shows whether the job required the GPU type that it was allocated.
            Some(count) if requested.gpus.is_some() => (count, requested.get_single_gpu_model()),
            Some(count) => (count, allocated.get_single_gpu_model()),
            None => self.parse_legacy_gpus(record.nodes)?,
        };
        record.allocated_gpu_model =
            allocated.get_single_gpu_model().or_else(|| record.gpu_model.clone());
        record.set_named_resources(&allocated, &requested);
        let is_choice =
            record.add_licenses(self.get_untruncated_text(Field::Licenses)?).map_err(|_| {
                self.build_error(Field::Licenses, "is not a list such as matlab:2,ansys")
            })?;
        trace.anomalies.add_if(is_choice, TraceAnomaly::AlternativeLicenses, record.id);
        Ok(())
    }

    /// Before Slurm 20.11, `AllocGRES` held a job's total GPUs and `ReqGRES` the GPUs per node.
    fn parse_legacy_gpus(&self, nodes: u64) -> Result<(u64, Option<Name>), ReadError> {
        for field in [Field::AllocGres, Field::ReqGres] {
            let text = self.get_untruncated_text(field)?;
            let is_total = field == Field::AllocGres || text.contains("PER_JOB:");
            // Some releases print the hash of the name "gpu" instead of the name.
            let list =
                text.replace("PER_NODE:", "").replace("PER_JOB:", "").replace("7696487:", "gpu:");
            let list = gres::parse_list(&list)
                .map_err(|_| self.build_error(field, "is not a GRES list"))?;
            let gpus: Vec<_> = list.into_iter().filter(|gres| gres.id.is_gpu()).collect();
            if let Some(count) = gpus.iter().map(|gres| gres.count).reduce(u64::saturating_add) {
                let model = gpus[0].id.model.clone().filter(|_| gpus.len() == 1);
                return Ok((count.saturating_mul(if is_total { 1 } else { nodes }), model));
            }
        }
        Ok((0, None))
    }

    fn parse_tres(&self, field: Field) -> Result<Tres, ReadError> {
        let tres = self.get_untruncated_text(field)?.parse();
        tres.map_err(|_| self.build_error(field, "is not a list such as cpu=4,mem=8G,node=1"))
    }

    fn parse_duration(&self, field: Field) -> Result<Option<Duration>, ReadError> {
        match self.get_text(field) {
            "" | "INVALID" => Ok(None),
            text => (duration::parse(text).ok().filter(|_| text.contains(':')).map(Some))
                .ok_or_else(|| self.build_error(field, "is not a duration such as 1-12:00:00")),
        }
    }

    /// Rejects a two-part duration if `is_ambiguous`: `4:00` is four minutes in `sacct`, but four
    /// hours in a spreadsheet that drops seconds.
    fn require_seconds(&self, field: Field, is_ambiguous: bool) -> Result<(), ReadError> {
        if is_ambiguous && self.has_two_parts(field) {
            let cause = "could be hours and minutes, or minutes and seconds: save it as [h]:mm:ss";
            return Err(self.build_error(field, cause));
        }
        Ok(())
    }

    fn has_two_parts(&self, field: Field) -> bool {
        self.get_text(field).bytes().filter(|byte| *byte == b':').count() == 1
    }

    fn parse_count(&self, field: Field) -> Result<Option<u64>, ReadError> {
        match self.get_text(field) {
            "" => Ok(None),
            text => (parse_integer(text).or_else(|| gres::parse_count(text)).map(Some))
                .ok_or_else(|| self.build_error(field, "is not a whole number in plain digits")),
        }
    }

    fn parse_first_count(&self, fields: &[Field; 2]) -> Result<Option<u64>, ReadError> {
        Ok(self.parse_count(fields[0])?.or(self.parse_count(fields[1])?).filter(|count| *count > 0))
    }

    fn get_text(&self, field: Field) -> &'a str {
        self.row.get(self.export.columns.get(field))
    }

    fn get_first_text(&self, fields: &[Field]) -> &'a str {
        self.row.get(self.export.columns.find_first(fields))
    }

    /// Returns the cell's text, or an error if `sacct` truncated it.
    fn get_untruncated_text(&self, field: Field) -> Result<&'a str, ReadError> {
        if self.is_truncated(field) {
            return Err(self.build_error(field, &format!("is truncated. {}", format_export_hint())));
        }
        Ok(self.get_text(field))
    }

    fn is_truncated(&self, field: Field) -> bool {
        self.export.table.is_fixed_width() && self.get_text(field).ends_with('+')
    }

    fn build_error(&self, field: Field, cause: &str) -> ReadError {
        self.export.table.build_error(self.row, self.export.columns.get(field), cause)
    }
}

/// Step ids look like `12.0`, `12.batch` or `12_3.extern`. A job id that a spreadsheet saved as
/// `12.0` is distinguished by its non-empty `user`.
fn is_step(id: &str, user: &str) -> bool {
    id.contains('.') && (user.is_empty() || parse_integer::<u64>(id).is_none())
}

/// Parses a job's total memory in MB from `4000Mc` (per core), `48Gn` (per node) or `96G`.
fn parse_requested_memory(text: &str, record: &AccountingRecord) -> Option<u64> {
    /// Slurm's `MEM_PER_CPU` flag, which some releases leave set in the number.
    const PER_CPU: u64 = 1 << 31;
    let size = text.trim_end_matches(['c', 'n', '?']);
    let Megabytes(size) = if size.is_empty() { Megabytes(0) } else { size.parse().ok()? };
    Some(match text.chars().last() {
        Some('c' | 'n') if size >= PER_CPU => (size - PER_CPU).saturating_mul(record.cpus),
        Some('c') => size.saturating_mul(record.cpus),
        Some('n') => size.saturating_mul(record.nodes),
        _ => size,
    })
}
