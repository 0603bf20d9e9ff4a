//! `slotwise shadow`

use std::io::{self, Write};

use slotwise_api::{Client, GetShadowReport, ShadowJob, ShadowOutcome, ShadowReport};
use slotwise_core::{Duration, Name};

use crate::output::{self, Format, format_time_with_seconds};

/// The number of jobs in each table without `--all`.
const DEFAULT_ROW_COUNT: usize = 50;

/// Show what the policy would have started when, against what did start, and the jobs that it could
/// not have placed. The daemon must run with --shadow.
#[derive(clap::Args)]
pub struct Args {
    /// Only the jobs of these users
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<Name>,
    /// Only the jobs that Slotwise could not have placed
    #[arg(long)]
    unplaced: bool,
    /// List every job, and not only the latest 50. JSON always does
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut report = Client::discover()?.without_auto_start().call(&GetShadowReport {})?;
        report.retain_jobs(|job| {
            (self.user.is_empty() || self.user.contains(&job.user))
                && (!self.unplaced || job.unplaced_reason.is_some())
        });
        if self.format.json {
            return output::print_json(&report);
        }
        print_summary(&report)?;
        let jobs = self.select_rows("Jobs", report.jobs.iter().collect())?;
        if !jobs.is_empty() {
            let headings =
                ["JOB", "USER", "STARTED", "ON", "WOULD HAVE STARTED", "ON", ">WAIT CHANGE"];
            output::print_table(headings, jobs.into_iter().map(format_row))?;
        }
        let unplaced = report.jobs.iter().filter(|job| job.unplaced_reason.is_some());
        let unplaced = self.select_rows("Jobs that could not be placed", unplaced.collect())?;
        if unplaced.is_empty() {
            return Ok(());
        }
        let format_reason = |job: &ShadowJob| {
            [format_id(job), job.user.to_string(), job.unplaced_reason.clone().unwrap_or_default()]
        };
        output::print_table(["JOB", "USER", "REASON"], unplaced.into_iter().map(format_reason))
    }

    /// Returns the `jobs` to list, and prints their `title` if there are any.
    fn select_rows<'a>(
        &self,
        title: &str,
        mut jobs: Vec<&'a ShadowJob>,
    ) -> io::Result<Vec<&'a ShadowJob>> {
        if !self.all && jobs.len() > DEFAULT_ROW_COUNT {
            writeln!(io::stdout(), "\n{title} (the latest {DEFAULT_ROW_COUNT}; --all lists all):")?;
            return Ok(jobs.split_off(jobs.len() - DEFAULT_ROW_COUNT));
        }
        if !jobs.is_empty() {
            writeln!(io::stdout(), "\n{title}:")?;
        }
        Ok(jobs)
    }
}

fn print_summary(ShadowReport { start, end, summary, .. }: &ShadowReport) -> anyhow::Result<()> {
    let [start, end] = [*start, *end].map(format_time_with_seconds);
    writeln!(io::stdout(), "From {start} to {end}")?;
    for (label, count) in [
        ("Jobs", summary.job_count),
        ("Would have started over a minute earlier", summary.earlier_count),
        ("Would have started over a minute later", summary.later_count),
        ("Could not be placed", summary.unplaced_count),
        ("Provisional (~), until earlier jobs have ended", summary.provisional_count),
    ] {
        writeln!(io::stdout(), "  {label}: {count}")?;
    }
    let Some((actual, shadow)) = summary.actual_waits.as_ref().zip(summary.shadow_waits.as_ref())
    else {
        return Ok(());
    };
    let rows = [("Actual", actual), ("Under the policy", shadow)].map(|(label, waits)| {
        [label.into(), waits.mean.to_string(), waits.median.to_string(), waits.p90.to_string()]
    });
    writeln!(io::stdout())?;
    output::print_table(["WAITS", ">MEAN", ">MEDIAN", ">90TH PERCENTILE"], rows)
}

fn format_id(job: &ShadowJob) -> String {
    match job.task_count {
        1 => job.job.to_string(),
        count => format!("{} ({count} tasks)", job.job),
    }
}

fn format_row(job: &ShadowJob) -> [String; 7] {
    let format_start = |outcome: &ShadowOutcome| match outcome.start {
        Some(start) => format_time_with_seconds(start),
        None if job.cancelled.is_some() => "cancelled".into(),
        None if job.eligible.is_none() => "not eligible".into(),
        None => "not yet".into(),
    };
    let change = match job.get_wait_change() {
        Duration::ZERO => String::new(),
        Duration(seconds @ ..0) => format!("-{}", Duration(-seconds)),
        change => format!("+{change}"),
    };
    [
        format_id(job),
        job.user.to_string(),
        format_start(&job.actual),
        job.actual.nodes.clone().unwrap_or_default(),
        format_start(&job.shadow) + if job.is_provisional { " ~" } else { "" },
        job.shadow.nodes.clone().unwrap_or_default(),
        change,
    ]
}
