//! `slotwise audit`

use std::io::{self, Write};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use slotwise_api::{AuditEntry, AuditEvent, Client, ListAuditEntries};
use slotwise_core::{Duration, JobRef, Name, Time};

use crate::output::{self, Format};

/// Show the audit log: each start, preemption, release, refusal, reload and admin action. Users
/// see the entries about their own jobs, and admins all.
#[derive(clap::Args)]
pub struct Args {
    /// Only these jobs
    #[arg(short, long, value_delimiter = ',', value_parser = crate::why::parse_job_ref)]
    job: Vec<JobRef>,
    /// Only the actions of these users, and the entries about their jobs
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<Name>,
    /// Only these events
    #[arg(short, long, value_delimiter = ',', value_parser = build_event_parser())]
    event: Vec<AuditEvent>,
    /// Only the entries of this period until now, such as 2h or 7d
    #[arg(long, value_name = "DURATION")]
    since: Option<Duration>,
    /// Show at most this many entries, the latest
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = ListAuditEntries::default().latest)]
    latest: usize,
    #[command(flatten)]
    format: Format,
}

fn build_event_parser() -> impl TypedValueParser<Value = AuditEvent> {
    PossibleValuesParser::new(AuditEvent::NAMES)
        .try_map(|name| serde_json::from_value::<AuditEvent>(name.into()))
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let Args { job: jobs, user: users, event: events, since, latest, format } = self;
        let since = since.map(|period| Time(slotwise_model::now().0.saturating_sub(period.0)));
        let call = ListAuditEntries { jobs, users, events, since, latest };
        let entries = Client::discover()?.call(&call)?;
        if format.json {
            return output::print_json(&entries);
        }
        if entries.is_empty() {
            return Ok(writeln!(io::stdout(), "No entry matches.")?);
        }
        let headings = ["TIME", "EVENT", "BY", "JOB", "OWNER", "REASON"];
        output::print_table(headings, entries.into_iter().map(format_row))
    }
}

fn format_row(
    AuditEntry { time, event, actor, job, owner, reason, .. }: AuditEntry,
) -> [String; 6] {
    [
        output::format_time_with_seconds(time),
        event.name().into(),
        actor.to_string(),
        job.map(|job| job.to_string()).unwrap_or_default(),
        owner.as_deref().unwrap_or_default().into(),
        reason,
    ]
}
