//! Parses the tables of `sacctmgr show event` and `sacctmgr show reservation`.

use slotwise_core::{Name, Time, Window, hostlist};

use super::timestamp::{self, TimestampParser};
use crate::ReadError;
use crate::gres::Tres;
use crate::table::{Column, Row, Table};
use crate::text::LineReader;
use crate::trace::{AdvanceReservation, Outage};

/// The `format=` of `sacctmgr show event`.
pub const EVENT_COLUMNS: &str = "NodeName,Start,End,State";
/// The `format=` of `sacctmgr show reservation`.
pub const RESERVATION_COLUMNS: &str = "Name,Start,End,NodeNames,TRES";

const NODE_HEADINGS: [&str; 2] = ["NodeName", "NodeNames"];
const START_HEADINGS: [&str; 2] = ["TimeStart", "Start"];
const END_HEADINGS: [&str; 2] = ["TimeEnd", "End"];

/// The prefixes of node states in which jobs can start. Slurm also records an event for a node that
/// power saving has turned off, and resumes that node for a job.
const AVAILABLE_STATES: [&str; 6] = ["IDLE", "ALLOC", "MIX", "POW", "PLND", "PLANNED"];

/// Returns the outages among the events in `text`.
pub fn read_outages(text: &str, parser: &TimestampParser) -> Result<Vec<Outage>, ReadError> {
    let mut outages = Vec::new();
    let command = format!("show event format={EVENT_COLUMNS}");
    read_rows(text, parser, &command, |table, row, nodes, window| {
        let state = row.get(table.find_column(&["State"])).to_ascii_uppercase();
        let is_responding = !state.contains('*');
        if !(is_responding && AVAILABLE_STATES.iter().any(|prefix| state.starts_with(prefix))) {
            outages.extend(nodes.into_iter().map(|node| Outage { node, window }));
        }
        Ok(())
    })?;
    Ok(outages)
}

pub fn read_reservations(
    text: &str,
    parser: &TimestampParser,
) -> Result<Vec<AdvanceReservation>, ReadError> {
    let mut reservations = Vec::new();
    let command = format!("show reservation format={RESERVATION_COLUMNS}");
    read_rows(text, parser, &command, |table, row, nodes, window| {
        let tres_column = table.find_column(&["TRES"]);
        let tres: Tres = row.get(tres_column).parse().map_err(|_| {
            table.build_error(row, tres_column, "is not a list such as cpu=64,license/matlab=2")
        })?;
        reservations.push(AdvanceReservation {
            name: row.get(table.find_column(&["Name"])).into(),
            window,
            nodes,
            cpus: tres.cpus,
            has_licenses: !tres.licenses.is_empty(),
        });
        Ok(())
    })?;
    Ok(reservations)
}

/// Calls `add_row` with the nodes and the period of each row. Errors suggest the `sacctmgr` `command`.
fn read_rows(
    text: &str,
    parser: &TimestampParser,
    command: &str,
    mut add_row: impl FnMut(&Table, &Row, Vec<Name>, Window) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let hint = format!("export it with: sacctmgr --parsable2 {command}");
    let (mut lines, mut line) = (LineReader::new(text.as_bytes()), String::new());
    let (mut table, [nodes, start, end]) = loop {
        if !lines.read_line(&mut line)? {
            let cause = "the file has no header with the columns NodeName, TimeStart and TimeEnd";
            return Err(ReadError::new(format!("{cause}: {hint}")));
        }
        let table = Table::from_header(&line);
        let columns =
            [NODE_HEADINGS, START_HEADINGS, END_HEADINGS].map(|it| table.find_column(&it));
        if !columns.contains(&None) {
            break (table, columns);
        }
    };
    let (mut parser, mut rows, mut row) = (parser.clone(), Vec::new(), Row::default());
    while table.read_row(&mut lines, &mut row)? {
        // A reason may contain the separator.
        match (row.width().checked_sub(table.width()), table.find_column(&["Reason"])) {
            (Some(extra_count), Some(reason)) => row.merge_cells(reason, extra_count),
            _ if (table.count_named_columns()..=table.width()).contains(&row.width()) => {}
            _ => {
                let (width, header) = (row.width(), table.width());
                let cause = format!("the row has {width} cells and the header {header}: {hint}");
                return Err(ReadError::at_line(row.line, cause));
            }
        }
        [start, end].iter().for_each(|column| _ = parser.infer_date_order(row.get(*column)));
        rows.push(row.clone());
    }
    for row in &rows {
        let mut parse_time = |column: Column| match parser.infer_date_order(row.get(column)) {
            true => (parser.parse(row.get(column)))
                .ok_or_else(|| table.build_error(row, column, timestamp::INVALID_TIME_MESSAGE)),
            false => Err(table.build_error(row, column, timestamp::AMBIGUOUS_DATE_MESSAGE)),
        };
        let no_start = || table.build_error(row, start, timestamp::INVALID_TIME_MESSAGE);
        let window = Window {
            start: parse_time(start)?.ok_or_else(no_start)?.earlier,
            end: parse_time(end)?.map_or(Time::MAX, |time| time.later),
        };
        let names =
            hostlist::expand(row.get(nodes)).ok().filter(|_| !row.get(nodes).ends_with('+'));
        let cause = format!("is not a complete host list: {hint}");
        add_row(&table, row, names.ok_or_else(|| table.build_error(row, nodes, &cause))?, window)?;
    }
    Ok(())
}
