//! Output formatting shared by the subcommands.

use std::io::{self, BufWriter, IsTerminal, Write};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use slotwise_api::{Client, GetPolicy, Staleness};
use slotwise_core::Time;
use slotwise_model::escape_control_characters;
use slotwise_render::{Section, format_billing_note};

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Serialize)]
struct WithStaleness<'a, T> {
    #[serde(flatten)]
    value: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<&'a Staleness>,
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Prints `sections` as text or, with `--json`, `value` as JSON. `staleness` is part of the output,
/// so that a saved answer has it too, unless a terminal already shows the client's warning.
pub fn print_sections(
    format: &Format,
    value: &impl Serialize,
    mut sections: Vec<Section>,
    staleness: Option<&Staleness>,
) -> anyhow::Result<()> {
    if format.json {
        return print_json(&WithStaleness { value, stale: staleness });
    }
    if let Some(staleness) = staleness.filter(|_| !io::stdout().is_terminal()) {
        sections.insert(0, Section { title: format!("Warning: {staleness}."), lines: Vec::new() });
    }
    let format_paragraph = |Section { title, lines }| {
        let lines = lines.iter().map(|line| format!("\n  {}", escape_control_characters(line)));
        escape_control_characters(&title).into_owned() + &lines.collect::<String>()
    };
    let paragraphs: Vec<String> = sections.into_iter().map(format_paragraph).collect();
    Ok(writeln!(io::stdout(), "{}", paragraphs.join("\n\n"))?)
}

/// A heading that starts with `>` right-aligns its column. Control characters in cells are made
/// printable.
pub fn print_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.map(|it| it.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.iter().map(|cell| escape_control_characters(cell)));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
}

/// Formats `time` in the system time zone, to the minute.
pub fn format_time(time: Time) -> String {
    format_local_time(time, "%F %R")
}

pub fn format_time_with_seconds(time: Time) -> String {
    format_local_time(time, "%F %T")
}

fn format_local_time(time: Time, format: &str) -> String {
    let instant = jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX);
    instant.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(format).to_string()
}

/// Formats sizes of 1 GB or more to a tenth of a gigabyte.
pub fn format_memory(megabytes: i32) -> String {
    match megabytes {
        ..1024 => format!("{megabytes}M"),
        _ => format!("{}G", (f64::from(megabytes) / 102.4).round() / 10.0),
    }
}

/// Prints the footnote of a table that has billed hours.
pub fn print_billing_unit(client: &mut Client) -> anyhow::Result<()> {
    let billing = client.call(&GetPolicy {})?.billing;
    Ok(writeln!(io::stdout(), "\n{}", format_billing_note(&billing))?)
}
