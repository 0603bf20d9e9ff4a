//! Tabular text with a header: delimited, quoted or fixed-width.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::ops::Range;

use crate::ReadError;
use crate::text::LineReader;

const MAX_LINES_IN_ROW: u64 = 100;

/// A column index, or `None` if the table lacks the column.
pub(crate) type Column = Option<usize>;

#[derive(Clone, Default)]
pub(crate) struct Row {
    pub line: u64,
    text: String,
    cells: Vec<Range<usize>>,
}

impl Row {
    /// Returns the trimmed cell, or an empty string if `column` does not exist.
    pub fn get(&self, column: Column) -> &str {
        let range = column.and_then(|column| self.cells.get(column));
        range.and_then(|range| self.text.get(range.clone())).unwrap_or_default().trim()
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Merges the cell at `column` with the next `extra_count` cells, keeping the separators.
    pub fn merge_cells(&mut self, column: usize, extra_count: usize) {
        self.cells[column].end = self.cells[column + extra_count].end;
        self.cells.drain(column + 1..=column + extra_count);
    }

    /// Whether the row looks like a header: it has no digits, and more than two cells are in
    /// `names`.
    pub fn is_header_with(&self, names: &[&str]) -> bool {
        let is_known = |index: &usize| {
            names
                .iter()
                .any(|name| normalize_heading(name) == normalize_heading(self.get(Some(*index))))
        };
        !self.text.contains(|c: char| c.is_ascii_digit())
            && (0..self.width()).filter(is_known).count() > 2
    }

    pub fn is_empty_from(&self, column: usize) -> bool {
        (column..self.width()).all(|column| self.get(Some(column)).is_empty())
    }
}

enum Layout {
    /// The separator, and a CSV reader for quoted cells if the separator is one byte.
    Separated(String, Option<Box<csv_core::Reader>>),
    /// Whitespace-separated. Becomes `Fixed` once a line of dashes gives the column widths.
    Whitespace,
    Fixed(Vec<Range<usize>>),
}

pub(crate) struct Table {
    layout: Layout,
    header: Row,
    /// The header cells, lowercased and reduced to alphanumeric characters.
    names: Vec<String>,
}

impl Table {
    /// Creates a table with `header_line` as its header, without validating it.
    pub fn from_header(header_line: &str) -> Table {
        let layout = detect_separator(header_line).map_or(Layout::Whitespace, |separator| {
            let csv_reader = match *separator.as_bytes() {
                [byte] => Some(Box::new(csv_core::ReaderBuilder::new().delimiter(byte).build())),
                _ => None,
            };
            Layout::Separated(separator.to_owned(), csv_reader)
        });
        let mut table = Table { layout, header: Row::default(), names: Vec::new() };
        let mut header = Row { text: header_line.to_owned(), ..Row::default() };
        table.split_row(&mut header);
        table.names =
            (0..header.width()).map(|index| normalize_heading(header.get(Some(index)))).collect();
        Table { header, ..table }
    }

    pub fn separator(&self) -> Option<&str> {
        match &self.layout {
            Layout::Separated(separator, _) => Some(separator),
            _ => None,
        }
    }

    pub fn is_fixed_width(&self) -> bool {
        matches!(self.layout, Layout::Fixed(_))
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// Returns the width, excluding trailing unnamed columns.
    pub fn count_named_columns(&self) -> usize {
        self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// Returns the index of the first of `names` that the table has.
    pub fn find_column(&self, names: &[&str]) -> Column {
        names.iter().find_map(|name| {
            self.names.iter().position(|heading| *heading == normalize_heading(name))
        })
    }

    /// Returns `(heading, value)` for each non-empty cell. Headings are reduced to alphanumeric
    /// characters.
    pub fn to_key_value_pairs(&self, row: &Row) -> Vec<(String, String)> {
        let key = |index| self.header.get(Some(index)).replace(|c: char| !c.is_alphanumeric(), "");
        let non_empty = (0..self.width()).filter(|index| !row.get(Some(*index)).is_empty());
        non_empty.map(|index| (key(index), row.get(Some(index)).to_owned())).collect()
    }

    pub fn count_matching_columns(&self, names: &[&str]) -> usize {
        names.iter().filter_map(|name| self.find_column(&[name])).count()
    }

    /// Returns the first of `names` that is the heading of more than one column.
    pub fn find_duplicate_column<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        let count = |name: String| self.names.iter().filter(|heading| **heading == name).count();
        names.iter().copied().find(|name| count(normalize_heading(name)) > 1)
    }

    /// Builds an error that names the line, the column and the value.
    pub fn build_error(&self, row: &Row, column: Column, cause: &str) -> ReadError {
        let (name, value) = (self.header.get(column), row.get(column));
        ReadError::at_line(row.line, format!("{name}: {value:?} {cause}"))
    }

    /// Reads the next row into `row`, skipping empty rows, lines of dashes and repeated headers.
    /// Returns false at the end of the input.
    pub fn read_row(
        &mut self,
        lines: &mut LineReader<impl BufRead>,
        row: &mut Row,
    ) -> Result<bool, ReadError> {
        while lines.read_line(&mut row.text)? {
            row.line = lines.line_number();
            if row.text.starts_with('-') && row.text.bytes().all(|byte| b"- ".contains(&byte)) {
                if matches!(self.layout, Layout::Whitespace) {
                    self.layout = Layout::Fixed(find_word_ranges(&row.text).collect());
                }
                continue;
            }
            self.join_quoted_lines(lines, row)?;
            self.split_row(row);
            let is_header =
                (0..self.width()).all(|index| row.get(Some(index)) == self.header.get(Some(index)));
            let is_empty = row.is_empty_from(0) && (row.width() > 0 || row.text.trim().is_empty());
            if !is_header && !is_empty {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Appends lines to `row` until its quoted cell is closed: in CSV, such a cell may contain line
    /// breaks.
    fn join_quoted_lines(
        &self,
        lines: &mut LineReader<impl BufRead>,
        row: &mut Row,
    ) -> Result<(), ReadError> {
        let has_odd_quotes =
            |text: &str| memchr::memchr_iter(b'"', text.as_bytes()).count() % 2 == 1;
        let opens_cell = |text: &str| text.starts_with('"') || text.contains(",\"");
        if !(self.separator() == Some(",") && has_odd_quotes(&row.text) && opens_cell(&row.text)) {
            return Ok(());
        }
        let mut next = String::new();
        while lines.line_number() - row.line < MAX_LINES_IN_ROW && lines.read_line(&mut next)? {
            row.text.extend(["\n", &next]);
            if has_odd_quotes(&next) {
                return Ok(());
            }
        }
        Err(ReadError::at_line(row.line, "a quotation mark is not closed"))
    }

    fn split_row(&mut self, row: &mut Row) {
        row.cells.clear();
        match &mut self.layout {
            Layout::Separated(separator, csv_reader) => {
                let csv_reader = csv_reader.as_mut().filter(|_| row.text.contains('"'));
                if !csv_reader.is_some_and(|reader| split_quoted(reader, row, self.names.len())) {
                    split_on_separator(separator, row);
                }
            }
            Layout::Whitespace => row.cells.extend(find_word_ranges(&row.text)),
            Layout::Fixed(columns) => {
                // Slurm pads columns to a byte count; editors and Slotwise pad to a character
                // count.
                if !split_fixed(columns, row, Some) && !row.text.is_ascii() {
                    let starts: Vec<usize> =
                        row.text.char_indices().map(|(byte_offset, _)| byte_offset).collect();
                    split_fixed(columns, row, |position| starts.get(position).copied());
                }
            }
        }
    }
}

/// Splits `row` at `columns` if a space follows each column, and returns whether it did.
/// `to_byte_offset` maps a position in the row to a byte offset.
fn split_fixed(
    columns: &[Range<usize>],
    row: &mut Row,
    to_byte_offset: impl Fn(usize) -> Option<usize>,
) -> bool {
    let bytes = row.text.as_bytes();
    let clamp_offset =
        |position: usize| to_byte_offset(position).unwrap_or(usize::MAX).min(bytes.len());
    let fits =
        columns.iter().all(|column| bytes.get(clamp_offset(column.end)).is_none_or(|b| *b == b' '));
    if fits {
        row.cells.extend(
            columns.iter().map(|column| clamp_offset(column.start)..clamp_offset(column.end)),
        );
    }
    fits
}

fn split_on_separator(separator: &str, row: &mut Row) {
    let mut start = 0;
    let mut push_cell = |end: usize| {
        row.cells.push(start..end);
        start = end + separator.len();
    };
    match *separator.as_bytes() {
        [byte] => memchr::memchr_iter(byte, row.text.as_bytes()).for_each(&mut push_cell),
        _ => row.text.match_indices(separator).for_each(|(byte_offset, _)| push_cell(byte_offset)),
    }
    push_cell(row.text.len());
}

/// Splits `row` as CSV, unless that yields fewer than `width` cells: `sacct` does no quoting, so a
/// quotation mark may be part of a job name. Returns whether it split the row.
fn split_quoted(reader: &mut csv_core::Reader, row: &mut Row, width: usize) -> bool {
    let (mut bytes, mut ends) = (vec![0; row.text.len() + 1], vec![0; row.text.len() + 2]);
    reader.reset();
    let (_, _, written, count) = reader.read_record(row.text.as_bytes(), &mut bytes, &mut ends);
    let (.., last) = reader.read_record(&[], &mut bytes[written..], &mut ends[count..]);
    bytes.truncate(written);
    ends.truncate(count + last);
    let Some(text) = String::from_utf8(bytes).ok().filter(|_| ends.len() >= width) else {
        return false;
    };
    let starts = std::iter::once(0).chain(ends.iter().copied());
    row.cells.extend(starts.zip(&ends).map(|(start, end)| start..*end));
    row.text = text;
    true
}

fn find_word_ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    let offset = |word: &str| word.as_ptr() as usize - text.as_ptr() as usize;
    text.split_whitespace().map(move |word| offset(word)..offset(word) + word.len())
}

/// Returns the most frequent text between the words of `header`, ignoring spaces and quotation
/// marks.
fn detect_separator(header: &str) -> Option<&str> {
    let mut counts = BTreeMap::new();
    for candidate in header.split(|c: char| c.is_alphanumeric() || c == '_') {
        let candidate = candidate.trim_matches([' ', '"', '\u{a0}']);
        if !candidate.is_empty() {
            *counts.entry(candidate).or_insert(0) += 1;
        }
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(candidate, _)| candidate)
}

fn normalize_heading(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Parses an integer, which a spreadsheet may have saved as `12.0`, `12,00` or `1.2E+01`. Rejects
/// ambiguous values such as `12.000`, and `1.2E+06`, which has lost digits.
pub(crate) fn parse_integer<T: std::str::FromStr>(cell: &str) -> Option<T> {
    let Some((integer_part, fraction)) = cell.split_once(['.', ',']) else {
        return cell.strip_suffix("E+00").unwrap_or(cell).parse().ok();
    };
    match fraction.split_once("E+") {
        Some((fraction, exponent)) => {
            let (digits, zeros) = fraction.split_at_checked(exponent.parse().ok()?)?;
            format!("{integer_part}{digits}")
                .parse()
                .ok()
                .filter(|_| zeros.bytes().all(|b| b == b'0'))
        }
        None => integer_part.parse().ok().filter(|_| ["0", "00"].contains(&fraction)),
    }
}
