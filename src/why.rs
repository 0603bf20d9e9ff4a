//! `slotwise why`

use jiff::tz::TimeZone;
use slotwise_api::{Client, ExplainJob};
use slotwise_core::JobRef;
use slotwise_formats::job_id;
use slotwise_render::render_explanation;

use crate::command_prefix::find_command_prefix;
use crate::output::{self, Format};

/// Explain why a job is pending, when it will start and what would help; or how it started and
/// ended.
#[derive(clap::Args)]
pub struct Args {
    /// A job id, or an array task id such as 12_3
    #[arg(value_parser = parse_job_ref)]
    job: JobRef,
    #[command(flatten)]
    format: Format,
}

pub fn parse_job_ref(text: &str) -> Result<JobRef, &'static str> {
    job_id::parse(text).ok_or("a job's id is a number, and a task's is like 12_3")
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut client = Client::discover()?;
        let mut explanation = client.call(&ExplainJob { job: self.job })?;
        if !explanation.command_prefix.is_empty() {
            explanation.command_prefix = find_command_prefix()?;
        }
        output::print_sections(
            &self.format,
            &explanation,
            render_explanation(&explanation, &TimeZone::system()),
            client.staleness(),
        )
    }
}
