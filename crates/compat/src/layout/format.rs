//! The `--format` and `--Format` options of `squeue`, `sinfo` and `sprio`.

use std::io::{self, Write};

use super::field::{Cell, Field, MAX_WIDTH, Tables, iter_fields, push_fitted};

pub struct Format<R: 'static> {
    prefix: String,
    columns: Vec<Column<R>>,
}

struct Column<R: 'static> {
    field: &'static Field<R>,
    width: Width,
    is_right_aligned: bool,
    suffix: String,
}

#[derive(Clone, Copy)]
enum Width {
    Unpadded,
    Fixed(usize),
    /// The width of the widest value in the column.
    Widest,
}

/// Parses `[.][WIDTH]`. Returns the width, whether to right-align, and the remaining text.
fn parse_width(text: &str) -> (Width, bool, &str) {
    let unprefixed = text.strip_prefix('.').unwrap_or(text);
    let is_right_aligned = unprefixed.len() < text.len();
    let rest = unprefixed.trim_start_matches(|c: char| c.is_ascii_digit());
    match unprefixed[..unprefixed.len() - rest.len()].parse::<usize>() {
        Ok(width @ 1..) => (Width::Fixed(width.min(MAX_WIDTH)), is_right_aligned, rest),
        _ => (Width::Unpadded, is_right_aligned, rest),
    }
}

impl<R> Format<R> {
    /// Parses a format such as `%.18i %#P %j`. `%all` selects every field that has a letter.
    pub fn from_letters(tables: &Tables<R>, text: &str) -> Result<Format<R>, String> {
        if text == "%all" {
            let names = iter_fields(tables).flat_map(Field::names);
            let mut letters: Vec<&str> = names.filter(|name| name.starts_with('%')).collect();
            letters.sort_by_key(|name| (name.contains(char::is_uppercase), *name));
            return Format::from_letters(tables, &letters.join("|"));
        }
        // Arguments cannot contain NUL, so it serves as a placeholder for the `%%` escape.
        let text = text.replace("%%", "\0");
        let unescape = |text: &str| text.replace('\0', "%");
        let mut specifiers = text.split('%');
        let prefix = unescape(specifiers.next().unwrap_or_default());
        let parse_column = |specifier: &str| {
            let (width, is_right_aligned, rest) = parse_width(specifier);
            let (width, rest) =
                rest.strip_prefix('#').map_or((width, rest), |rest| (Width::Widest, rest));
            let mut rest = rest.chars();
            let field = rest.next().and_then(|letter| Field::find_by_letter(tables, letter));
            let field =
                field.ok_or_else(|| format!("Invalid format specification: %{specifier}"))?;
            Ok(Column { field, width, is_right_aligned, suffix: unescape(rest.as_str()) })
        };
        let columns = specifiers.filter(|specifier| !specifier.is_empty()).map(parse_column);
        Ok(Format { prefix, columns: columns.collect::<Result<_, String>>()? })
    }

    /// Parses a list of `NAME[:[.][WIDTH][SUFFIX]]` items. Without the colon, the width is 20.
    pub fn from_names(tables: &Tables<R>, text: &str) -> Result<Format<R>, String> {
        let parse_column = |item: &str| {
            let (name, rest) = item.split_once(':').unwrap_or((item, "20"));
            let (width, is_right_aligned, suffix) = parse_width(rest);
            let field = Field::find_by_name(tables, name.trim());
            let field = field.ok_or_else(|| format!("Invalid format specification: {name}"))?;
            Ok(Column { field, width, is_right_aligned, suffix: suffix.to_owned() })
        };
        let columns = text.split(',').filter(|item| !item.is_empty()).map(parse_column);
        Ok(Format { prefix: String::new(), columns: columns.collect::<Result<_, String>>()? })
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> {
        self.columns.iter().map(|column| column.field)
    }

    pub fn uses_any_field(&self, table: &[Field<R>]) -> bool {
        self.fields().any(|field| field.is_in(table))
    }

    pub fn print(
        mut self,
        out: &mut impl Write,
        rows: &[&R],
        with_heading: bool,
    ) -> io::Result<()> {
        for column in &mut self.columns {
            if let Width::Widest = column.width {
                let widths =
                    rows.iter().map(|row| (column.field.value)(row).text().chars().count());
                column.width = Width::Fixed(widths.fold(column.field.heading.len(), usize::max));
            }
        }
        let mut line = String::new();
        for row in with_heading.then_some(None).into_iter().chain(rows.iter().map(Some)) {
            line.clone_from(&self.prefix);
            for column in &self.columns {
                let cell = row.map_or(column.field.heading.into(), |row| (column.field.value)(row));
                match column.width {
                    Width::Fixed(width) => {
                        // Never truncate a number, id or time: the result would read as a different
                        // value.
                        let text = cell.text();
                        let min_width = if matches!(cell, Cell::Text(_)) { 0 } else { text.len() };
                        push_fitted(
                            &mut line,
                            &text,
                            width.max(min_width),
                            column.is_right_aligned,
                            "",
                        );
                    }
                    _ => line.push_str(&cell.text()),
                }
                line.push_str(&column.suffix);
            }
            line.push('\n');
            out.write_all(line.as_bytes())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::field::tests::{FIELDS, ROWS};
    use super::*;

    fn render(format: Result<Format<(&'static str, u32)>, String>) -> String {
        let mut out = Vec::new();
        format.unwrap().print(&mut out, &[&ROWS[0], &ROWS[1]], true).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn pads_and_truncates_by_character_count() {
        let format = Format::from_letters(FIELDS, "[%5n|%.4l]");
        assert_eq!(render(format), "[NAME |LEGS]\n[centi| 100]\n[bée  |   6]\n");
        let format = Format::from_letters(FIELDS, "%#n %l%%");
        assert_eq!(render(format), "NAME      LEGS%\ncentipede 100%\nbée       6%\n");
    }

    #[test]
    fn suffix_without_width_does_not_pad_or_truncate() {
        let format = Format::from_names(FIELDS, "name:###,LEGS:\x1f,");
        assert_eq!(render(format), "NAME###LEGS\x1f\ncentipede###100\x1f\nbée###6\x1f\n");
        assert!(Format::from_names(FIELDS, "name,tail").is_err());
    }
}
