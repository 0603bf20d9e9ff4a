//! Tables of output fields, their values, and sorting by them.

use std::borrow::Cow;
use std::fmt::{self, Display};

use slotwise_core::{Duration, Name};
use slotwise_formats::duration;
use slotwise_model::escape_control_characters;

/// A printable field of a row of type `R`.
pub struct Field<R> {
    pub heading: &'static str,
    /// Space-separated names, including any format letter such as `%j`.
    pub names: &'static str,
    /// Default width in a report. A negative width means left-aligned.
    pub width: i16,
    pub value: fn(&R) -> Cell<'_>,
}

pub type Tables<R> = [&'static [Field<R>]];

/// Builds a field table. Each entry has a heading, optionally `as` and the names if they differ
/// from it, an optional report width, and the value expression.
macro_rules! fields {
    (
        $row:ident;
        $($heading:literal $(as $names:literal)? $(, $width:literal)? => $value:expr;)*
    ) => {
        &[$($crate::layout::Field {
            heading: $heading,
            names: [$($names,)? $heading][0],
            width: [$($width,)? 0][0],
            value: |$row| {
                let _ = $row;
                $crate::layout::Cell::from($value)
            },
        }),*]
    };
}

pub fn iter_fields<R>(tables: &Tables<R>) -> impl Iterator<Item = &'static Field<R>> {
    tables.iter().copied().flatten()
}

impl<R> Field<R> {
    pub fn find_by_letter(tables: &Tables<R>, letter: char) -> Option<&'static Field<R>> {
        iter_fields(tables).find(|field| field.names().any(|name| name.chars().eq(['%', letter])))
    }

    /// Finds the field named `query`, ignoring case, or else the first field with `query` as a name
    /// prefix.
    pub fn find_by_name(tables: &Tables<R>, query: &str) -> Option<&'static Field<R>> {
        let is_match = |name: &str| name.eq_ignore_ascii_case(query);
        let is_prefix_match = |name: &str| name.get(..query.len()).is_some_and(is_match);
        let exact = iter_fields(tables).find(|field| field.names().any(is_match));
        exact.or_else(|| iter_fields(tables).find(|field| field.names().any(is_prefix_match)))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<R> {
        self.names.split(' ')
    }

    pub fn is_in(&self, table: &[Field<R>]) -> bool {
        table.iter().any(|field| field.names == self.names)
    }
}

/// Formats the first name of every field, for `--helpformat`.
pub fn format_field_names<R>(tables: &Tables<R>) -> String {
    let first_name =
        |field: &Field<R>| field.names().find(|first_name| !first_name.starts_with('%'));
    let names: Vec<String> =
        iter_fields(tables).filter_map(first_name).map(|name| format!("{name:20}")).collect();
    names.chunks(4).map(<[String]>::concat).collect::<Vec<_>>().join("\n")
}

/// A printable value that is ordered relative to other values of the same field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell<'a> {
    Number(i64),
    /// A sort key and the text to print.
    Keyed(i64, String),
    /// A sort key and a numerator, which is printed as a fraction of `u32::MAX`.
    Fraction(i64, u32),
    Text(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    /// Converts `value`, or returns `placeholder` (Slurm's text for a missing value) if it is
    /// `None`.
    pub fn or_placeholder(
        value: Option<impl Into<Cell<'a>>>,
        placeholder: &'static str,
    ) -> Cell<'a> {
        value.map_or(placeholder.into(), Into::into)
    }

    /// Returns the text with control characters escaped, so that a job name cannot inject terminal
    /// sequences or extra rows.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Cell::Number(number) => number.to_string().into(),
            Cell::Keyed(_, text) => escape_control_characters(text),
            Cell::Fraction(_, numerator) => {
                format!("{:.14}", f64::from(*numerator) / f64::from(u32::MAX)).into()
            }
            Cell::Text(text) => escape_control_characters(text),
        }
    }
}

impl Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Cell<'a> {
        Cell::Text(text.into())
    }
}

impl<'a> From<&'a Name> for Cell<'a> {
    fn from(name: &'a Name) -> Cell<'a> {
        Cell::from(&**name)
    }
}

impl From<String> for Cell<'_> {
    fn from(text: String) -> Self {
        Cell::Text(text.into())
    }
}

impl<'a> From<Cow<'a, str>> for Cell<'a> {
    fn from(text: Cow<'a, str>) -> Cell<'a> {
        Cell::Text(text)
    }
}

/// `None` becomes an empty cell.
impl<'a, V: Into<Cell<'a>>> From<Option<V>> for Cell<'a> {
    fn from(value: Option<V>) -> Cell<'a> {
        Cell::or_placeholder(value, "")
    }
}

macro_rules! number_cells {
    ($($number:ty)*) => {$(
        impl From<$number> for Cell<'_> {
            fn from(number: $number) -> Self {
                Cell::Number(number as i64)
            }
        }
    )*};
}

number_cells!(bool i16 i32 i64 u16 u32 u64 usize);

/// Sort keys, each with a descending flag, parsed from a list such as `P,t,-p`.
pub struct SortOrder<R: 'static>(Vec<(&'static Field<R>, bool)>);

impl<R> SortOrder<R> {
    pub fn parse(tables: &Tables<R>, list: &str) -> Result<SortOrder<R>, String> {
        let mut keys = Vec::new();
        let mut descending = false;
        for letter in list.chars().filter(|letter| !",+#".contains(*letter)) {
            if letter != '-' {
                let field = Field::find_by_letter(tables, letter);
                keys.push((
                    field.ok_or(format!("Invalid sort specification: {letter}"))?,
                    descending,
                ));
            }
            descending = letter == '-';
        }
        Ok(SortOrder(keys))
    }

    pub fn uses_any_field(&self, table: &[Field<R>]) -> bool {
        self.0.iter().any(|(field, _)| field.is_in(table))
    }

    /// Returns `rows` in sorted order. The sort is stable.
    pub fn sort_rows<'a>(&self, rows: &'a [R]) -> Vec<&'a R> {
        let mut rows: Vec<&R> = rows.iter().collect();
        for (field, descending) in self.0.iter().rev() {
            match descending {
                true => rows.sort_by_cached_key(|row| std::cmp::Reverse((field.value)(row))),
                false => rows.sort_by_cached_key(|row| (field.value)(row)),
            }
        }
        rows
    }
}

/// Maximum column width. It exceeds Slurm's limit on line length.
pub const MAX_WIDTH: usize = 10_000;

/// Appends `text` to `line`, padded or truncated to `width`. Truncated text ends with
/// `truncation_mark`.
pub fn push_fitted(
    line: &mut String,
    text: &str,
    width: usize,
    is_right_aligned: bool,
    truncation_mark: &str,
) {
    let length = if text.is_ascii() { text.len() } else { text.chars().count() };
    let padding = std::iter::repeat_n(' ', width.saturating_sub(length));
    if length > width {
        line.extend(text.chars().take(width - truncation_mark.len()));
        line.push_str(truncation_mark);
    } else if is_right_aligned {
        line.extend(padding);
        line.push_str(text);
    } else {
        line.push_str(text);
        line.extend(padding);
    }
}

pub fn format_duration(duration: Duration) -> Cell<'static> {
    Cell::Keyed(duration.0, duration::format_short(duration))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    type TestRow = (&'static str, u32);

    pub const FIELDS: &Tables<TestRow> = &[fields! { pet;
        "NAME" as "%n Name", -6 => pet.0;
        "LEGS" as "%l Legs", 4 => pet.1;
    }];
    pub const ROWS: [TestRow; 3] = [("centipede", 100), ("b\u{e9}e", 6), ("e\x1bl", 0)];

    #[test]
    fn numeric_fields_sort_numerically() {
        let first_value =
            |list| SortOrder::parse(FIELDS, list).map(|order| order.sort_rows(&ROWS)[0].1);
        assert_eq!(
            [first_value("l"), first_value("-l,n"), first_value("+n")],
            [Ok(0), Ok(100), Ok(6)]
        );
        assert_eq!(first_value("x"), Err("Invalid sort specification: x".into()));
    }
}
