//! The trace CSV format: one row per job, with times in seconds.

use std::io::BufRead;

use slotwise_core::{Duration, Gres, Time};

use super::{Format, NamedResources, Shape, Trace, TraceAnomaly, TraceBuilder, TraceJob};
use crate::table::{Column, Row, Table, parse_integer};
use crate::text::LineReader;
use crate::{ReadError, gres, license};

/// The column names, in the order of [`Field`]. The first [`REQUIRED_COUNT`] are mandatory.
pub(super) const COLUMN_NAMES: [&str; 18] = [
    "job",
    "user",
    "submit",
    "runtime",
    "time_limit",
    "nodes",
    "cpus_per_node",
    "gpus_per_node",
    "mem_mb_per_node",
    "account",
    "qos",
    "partition",
    "gpu_model",
    "gpu_mem_mb",
    "name",
    "interactive",
    "gres_per_node",
    "licenses",
];
const REQUIRED_COUNT: usize = 8;

#[derive(Clone, Copy)]
enum Field {
    Job,
    User,
    Submit,
    Runtime,
    TimeLimit,
    Nodes,
    Cpus,
    Gpus,
    Memory,
    Account,
    Qos,
    Partition,
    GpuModel,
    GpuMemory,
    Name,
    Interactive,
    Gres,
    Licenses,
}

pub(super) fn read_csv(
    mut table: Table,
    mut lines: LineReader<impl BufRead>,
) -> Result<Trace, ReadError> {
    let columns = COLUMN_NAMES.map(|name| table.find_column(&[name]));
    let missing =
        COLUMN_NAMES[..REQUIRED_COUNT].iter().filter(|name| table.find_column(&[name]).is_none());
    let missing: Vec<&str> = missing.copied().collect();
    if !missing.is_empty() {
        let (missing, required) = (missing.join(", "), COLUMN_NAMES[..REQUIRED_COUNT].join(","));
        let cause = format!("the header lacks {missing}; a trace CSV needs {required}");
        return Err(ReadError::at_line(lines.line_number(), cause));
    }
    if let Some(name) = table.find_duplicate_column(&COLUMN_NAMES) {
        return Err(ReadError::at_line(
            lines.line_number(),
            format!("two columns are named {name}"),
        ));
    }
    let (mut builder, mut row) = (TraceBuilder::default(), Row::default());
    let last_required = columns[..REQUIRED_COUNT].iter().max().copied().flatten();
    while table.read_row(&mut lines, &mut row)? {
        if Some(row.width()) <= last_required || !row.is_empty_from(table.width()) {
            let cause =
                format!("the row has {} cells, and the header {}", row.width(), table.width());
            return Err(ReadError::at_line(row.line, cause));
        }
        RowCells { table: &table, columns: &columns, row: &row }.add_to(&mut builder)?;
    }
    Ok(builder.finish(Format::Csv))
}

struct RowCells<'a> {
    table: &'a Table,
    columns: &'a [Column],
    row: &'a Row,
}

impl RowCells<'_> {
    fn add_to(&self, builder: &mut TraceBuilder) -> Result<(), ReadError> {
        let label = self.get_text(Field::Job);
        if label.is_empty() {
            return Err(self.build_error(Field::Job, "is not an id"));
        }
        let (submitted, runtime) =
            (self.parse_number(Field::Submit)?, self.parse_number(Field::Runtime)?);
        let (Some(submitted), Some(runtime)) = (submitted, runtime) else {
            let anomaly = if submitted.is_none() {
                TraceAnomaly::NoSubmitTime
            } else {
                TraceAnomaly::NoRunTime
            };
            builder.anomalies.add(anomaly, label);
            return Ok(());
        };
        let job = TraceJob {
            label: label.into(),
            name: builder.intern(self.get_text(Field::Name)),
            user: builder.intern(self.get_text(Field::User)),
            account: builder.intern_non_empty(self.get_text(Field::Account)),
            qos: builder.intern_non_empty(self.get_text(Field::Qos)),
            partition: builder.intern_non_empty(self.get_text(Field::Partition)),
            submitted: Time(submitted),
            runtime: Duration(runtime),
            time_limit: self
                .parse_number(Field::TimeLimit)?
                .filter(|limit| *limit > 0)
                .map(Duration),
            shape: Shape {
                nodes: self.parse_number(Field::Nodes)?.unwrap_or(0),
                cpus: self.parse_number(Field::Cpus)?.unwrap_or(0),
                memory_mb: self.parse_number(Field::Memory)?.unwrap_or(0),
                gpus: self.parse_number(Field::Gpus)?.unwrap_or(0),
                gpu_model: builder.intern_non_empty(self.get_text(Field::GpuModel)),
                gpu_memory_mb: self.parse_number(Field::GpuMemory)?.filter(|size| *size > 0),
                named: self.parse_named_resources()?.into_non_empty(),
                ..Shape::default()
            },
            interactive: self.parse_flag(Field::Interactive)?,
            ..TraceJob::default()
        };
        builder.add(job);
        Ok(())
    }

    fn parse_named_resources(&self) -> Result<NamedResources, ReadError> {
        // Slurm's syntax would read `fpga:1;nic` as a type, and a bare count as a name.
        let has_separator = |text: &str| text.contains(|it: char| it == ';' || it.is_whitespace());
        let is_valid = |Gres { id, .. }: &Gres| {
            id.name.contains(char::is_alphabetic) && !has_separator(&id.to_string())
        };
        let gres = gres::parse_list(self.get_text(Field::Gres))
            .ok()
            .filter(|list| list.iter().all(is_valid))
            .ok_or_else(|| {
                self.build_error(Field::Gres, "is not a list such as fpga:2,nic:mlx5:1")
            })?;
        if gres.iter().any(|gres| gres.id.is_gpu()) {
            let cause = "lists GPUs, which belong in gpus_per_node and gpu_model";
            return Err(self.build_error(Field::Gres, cause));
        }
        let licenses = license::parse_list(self.get_text(Field::Licenses))
            .map_err(|error| self.build_error(Field::Licenses, &format!("is invalid: {error}")))?;
        Ok(NamedResources { gres, licenses })
    }

    fn get_text(&self, field: Field) -> &str {
        self.row.get(self.columns[field as usize])
    }

    /// Returns `None` if the cell is empty or -1.
    fn parse_number<T: TryFrom<i64>>(&self, field: Field) -> Result<Option<T>, ReadError> {
        match (self.get_text(field), parse_integer(self.get_text(field))) {
            ("", _) | (_, Some(-1)) => Ok(None),
            (_, Some(number @ 0..=TraceBuilder::MAX_SECONDS)) => {
                T::try_from(number).map(Some).map_err(|_| self.build_error(field, "is too large"))
            }
            (_, Some(_)) => Err(self.build_error(field, "is negative or too large")),
            _ => Err(self.build_error(field, "is not a whole number in plain digits")),
        }
    }

    fn parse_flag(&self, field: Field) -> Result<bool, ReadError> {
        let matches_any =
            |words: &[&str]| words.iter().any(|w| self.get_text(field).eq_ignore_ascii_case(w));
        match (matches_any(&["1", "true", "yes"]), matches_any(&["", "0", "false", "no"])) {
            (false, false) => Err(self.build_error(field, "is not 1, 0, true, false, yes or no")),
            (yes, _) => Ok(yes),
        }
    }

    fn build_error(&self, field: Field, cause: &str) -> ReadError {
        self.table.build_error(self.row, self.columns[field as usize], cause)
    }
}
