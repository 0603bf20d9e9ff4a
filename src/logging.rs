//! The daemon's log: one entry per `tracing` event, on standard error.

use std::{env, fmt, io};

use anyhow::Context;
use slotwise_model::escape_control_characters;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FormatFields, MakeWriter};

const LEVEL_VARIABLE: &str = "SLOTWISE_LOG";

/// Installs the global subscriber, at the level that `SLOTWISE_LOG` names.
pub fn install_subscriber() -> anyhow::Result<()> {
    let level = parse_level(&env::var_os(LEVEL_VARIABLE).unwrap_or_default().to_string_lossy())?;
    Ok(tracing::subscriber::set_global_default(build_subscriber(level, io::stderr))?)
}

fn parse_level(text: &str) -> anyhow::Result<LevelFilter> {
    if text.is_empty() {
        return Ok(LevelFilter::INFO);
    }
    text.parse().ok().with_context(|| {
        format!("{LEVEL_VARIABLE} is {text:?}: expected off, error, warn, info, debug or trace")
    })
}

fn build_subscriber(
    level: LevelFilter,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> impl tracing::Subscriber {
    let write_timestamp: fn(&mut Writer) -> fmt::Result =
        |writer| write!(writer, "{:.0}", jiff::Timestamp::now());
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_timer(write_timestamp)
        .with_target(false)
        .with_writer(writer)
        // A failed write would be reported with `eprintln!`, which panics on a full disk.
        .log_internal_errors(false)
        .fmt_fields(EscapedFields::default())
        .finish()
}

/// Formats the message and fields of an event, either of which may hold a user's text.
#[derive(Default)]
struct EscapedFields(Vec<String>);

impl Visit for EscapedFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        let is_plain = |character: char| character.is_ascii_graphic() && character != '"';
        self.0.push(match field.name() {
            // Continuation lines are indented, so that none can pass for an entry.
            "message" => {
                value.lines().map(escape_control_characters).collect::<Vec<_>>().join("\n  ")
            }
            name if !value.is_empty() && value.chars().all(is_plain) => format!("{name}={value}"),
            name => format!("{name}={value:?}"),
        });
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

impl<'a> FormatFields<'a> for EscapedFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'a>, fields: R) -> fmt::Result {
        let mut formatted = EscapedFields::default();
        fields.record(&mut formatted);
        writer.write_str(&formatted.0.join(" "))
    }
}
