//! Aligns a row whose free text contains the separator, which `sacct` does not escape.

use std::ops::Range;

use super::columns::{Columns, Field};
use crate::table::{Row, Table};

/// Columns of user-supplied text.
const FREE_TEXT_COLUMNS: [&str; 14] = [
    "JobName",
    "Constraints",
    "Licenses",
    "Comment",
    "AdminComment",
    "SystemComment",
    "SubmitLine",
    "WorkDir",
    "Extra",
    "Container",
    "WCKey",
    "StdIn",
    "StdOut",
    "StdErr",
];

pub(super) struct RowAligner {
    width: usize,
    named_column_count: usize,
    /// In order of column.
    sections: Vec<Section>,
}

/// A free-text column and the columns up to the next one. Separators in this and earlier free text
/// shift those columns by the same number of cells.
struct Section {
    text_column: usize,
    /// Whether `|` is an operator in the syntax of `text_column`.
    has_alternatives: bool,
    /// The other columns of the section that replay reads.
    fields: Vec<(Field, usize)>,
}

impl RowAligner {
    pub fn new(table: &Table, columns: &Columns) -> RowAligner {
        // Node lists and TRES lists contain commas too, so extra cells in CSV are ambiguous.
        let names = FREE_TEXT_COLUMNS.iter().filter(|_| table.separator() != Some(","));
        let mut starts: Vec<usize> = names.filter_map(|name| table.find_column(&[name])).collect();
        starts.sort_unstable();
        let build_section = |Range { start, end }| Section {
            text_column: start,
            has_alternatives: [Field::Constraints, Field::Licenses]
                .iter()
                .any(|field| columns.get(*field) == Some(start)),
            fields: (Field::ALL.into_iter().filter_map(|it| Some((it, columns.get(it)?))))
                .filter(|(_, column)| (start + 1..end).contains(column))
                .collect(),
        };
        let ends = starts.iter().copied().skip(1).chain([table.width()]);
        RowAligner {
            width: table.width(),
            named_column_count: table.count_named_columns(),
            sections: starts
                .iter()
                .zip(ends)
                .map(|(start, end)| build_section(*start..end))
                .collect(),
        }
    }

    /// Merges the extra cells of `row` into its free-text columns. Returns whether `row` then has one
    /// cell per column.
    pub fn align_row(&self, row: &mut Row) -> bool {
        let Some(extra_count @ 1..) = row.width().checked_sub(self.width) else {
            return row.width() >= self.named_column_count;
        };
        let Some(shifts) = self.find_shifts(row, extra_count) else { return false };
        let mut merged_count = 0;
        for (section, shift) in self.sections.iter().zip(shifts) {
            row.merge_cells(section.text_column, shift - merged_count);
            merged_count = shift;
        }
        true
    }

    /// Returns the shift of each section, which rises to `extra_count`. Returns `None` unless the
    /// syntax of the fields admits exactly one position for each of them.
    fn find_shifts(&self, row: &Row, extra_count: usize) -> Option<Vec<usize>> {
        let (_, inner_sections) = self.sections.split_last()?;
        let mut max_shifts = vec![extra_count];
        for section in inner_sections.iter().rev() {
            let candidates = 0..=*max_shifts.last()?;
            max_shifts.push(candidates.rev().find(|shift| section.admits_shift(row, *shift))?);
        }
        let (mut shifts, mut shift) = (Vec::new(), 0);
        for (section, &max_shift) in inner_sections.iter().zip(max_shifts.iter().rev()) {
            let min_shift = (shift..=max_shift).find(|shift| section.admits_shift(row, *shift))?;
            if min_shift < max_shift && !section.fields.is_empty() {
                return None;
            }
            // Between adjacent free-text columns, a `|` is most likely an operator.
            let has_text = !row.get(Some(section.text_column + shift)).is_empty();
            shift = if section.has_alternatives && has_text { max_shift } else { min_shift };
            shifts.push(shift);
        }
        shifts.push(extra_count);
        Some(shifts)
    }
}

impl Section {
    fn admits_shift(&self, row: &Row, shift: usize) -> bool {
        self.fields
            .iter()
            .all(|(field, column)| has_syntax_of(*field, row.get(Some(column + shift))))
    }
}

/// A necessary condition for `text` to be a value of `field`.
fn has_syntax_of(field: Field, text: &str) -> bool {
    use Field::*;
    const NULL_WORDS: [&str; 7] =
        ["", "Unknown", "None", "N/A", "INVALID", "UNLIMITED", "Partition_Limit"];
    let is_numeric = text.starts_with(|it: char| it.is_ascii_digit());
    match field {
        JobId | JobIdRaw | Submit => is_numeric,
        Uid | Restarts | ReservationId | Eligible | Start | End | Elapsed | ElapsedRaw
        | Suspended | Timelimit | TimelimitRaw | AllocCpus | NCpus | ReqCpus | ReqMem
        | AllocNodes | NNodes | ReqNodes => {
            is_numeric || NULL_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
        }
        AllocTres | ReqTres => text.is_empty() || text.contains('='),
        State => text.starts_with(|it: char| it.is_ascii_alphabetic()),
        JobName | User | Account | Qos | Partition | Cluster | AllocGres | ReqGres | NodeList
        | Constraints | Licenses | Reservation | McsLabel | SubmitLine => true,
    }
}
