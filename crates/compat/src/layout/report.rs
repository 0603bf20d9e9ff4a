//! The fixed-width tables of `sacct`, `sshare` and `sacctmgr`, and their `--parsable` forms.

use std::io::{self, Write};

use super::field::{Cell, Field, MAX_WIDTH, Tables, iter_fields, push_fitted};

pub struct Report<R: 'static> {
    /// Each field with its width. A negative width means left-aligned.
    columns: Vec<(&'static Field<R>, i16)>,
}

#[derive(Clone, Default)]
pub struct Style {
    pub no_heading: bool,
    /// If set, delimit values instead of padding them. `Some(true)` adds a trailing delimiter.
    pub parsable: Option<bool>,
    pub delimiter: Option<String>,
}

impl<R> Report<R> {
    /// Parses a list such as `JobID,State%-20`. `ALL` selects every field.
    pub fn parse(tables: &Tables<R>, list: &str) -> Result<Report<R>, String> {
        let mut columns = Vec::new();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let invalid = || format!("Invalid field requested: \"{item}\"");
            let (name, width) = item.split_once('%').unwrap_or((item, "0"));
            let width: i16 = width.parse().map_err(|_| invalid())?;
            let with_width =
                |field: &'static Field<R>| (field, if width == 0 { field.width } else { width });
            match name.eq_ignore_ascii_case("all") {
                true => columns.extend(iter_fields(tables).map(with_width)),
                false => {
                    columns.push(with_width(Field::find_by_name(tables, name).ok_or_else(invalid)?))
                }
            }
        }
        Ok(Report { columns })
    }

    pub fn uses_any_field(&self, table: &[Field<R>]) -> bool {
        self.columns.iter().any(|(field, _)| field.is_in(table))
    }

    pub fn print(
        &self,
        out: &mut impl Write,
        rows: impl IntoIterator<Item = R>,
        style: &Style,
    ) -> io::Result<()> {
        if !style.no_heading {
            self.print_line(out, style, "", |field, _| field.heading.into())?;
            if style.parsable.is_none() {
                self.print_line(out, style, "", |_, width| "-".repeat(width).into())?;
            }
        }
        let mut rows = rows.into_iter();
        rows.try_for_each(|row| self.print_line(out, style, "+", |field, _| (field.value)(&row)))
    }

    fn print_line<'a>(
        &self,
        out: &mut impl Write,
        style: &Style,
        truncation_mark: &str,
        cell: impl Fn(&Field<R>, usize) -> Cell<'a>,
    ) -> io::Result<()> {
        let mut line = String::new();
        for (index, &(field, signed_width)) in self.columns.iter().enumerate() {
            let width = usize::from(signed_width.unsigned_abs()).min(MAX_WIDTH);
            let cell = cell(field, width);
            let Some(has_trailing_delimiter) = style.parsable else {
                push_fitted(&mut line, &cell.text(), width, signed_width > 0, truncation_mark);
                line.push(' ');
                continue;
            };
            line.push_str(&cell.text());
            if has_trailing_delimiter || index + 1 < self.columns.len() {
                line.push_str(style.delimiter.as_deref().unwrap_or("|"));
            }
        }
        writeln!(out, "{line}")
    }
}

#[cfg(test)]
mod tests {
    use super::super::field::tests::{FIELDS, ROWS};
    use super::*;

    fn render(list: &str, style: Style) -> String {
        let mut out = Vec::new();
        Report::parse(FIELDS, list).unwrap().print(&mut out, ROWS[..2].to_vec(), &style).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn marks_truncated_values() {
        let expected = "NAME   LEGS \n------ ---- \ncenti+  100 \nbée       6 \n";
        assert_eq!(render("all", Style::default()), expected);
        let no_heading = Style { no_heading: true, ..Style::default() };
        assert_eq!(render("leg%-5,NAME%10", no_heading), "100    centipede \n6            bée \n");
    }

    #[test]
    fn parsable_output_is_delimited_and_untruncated() {
        let style = |has_trailing_delimiter| Style {
            parsable: Some(has_trailing_delimiter),
            ..Style::default()
        };
        assert_eq!(render("name,legs", style(false)), "NAME|LEGS\ncentipede|100\nbée|6\n");
        assert_eq!(render("legs", style(true)), "LEGS|\n100|\n6|\n");
    }

    #[test]
    fn escapes_control_characters() {
        assert_eq!(Cell::from(ROWS[2].0).to_string(), "e\\u{1b}l");
    }
}
