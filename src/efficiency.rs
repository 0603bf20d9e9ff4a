//! `slotwise efficiency`

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use slotwise_api::{Client, Filter, GetStatus, JobView, ListHistory};
use slotwise_core::insight::{PeakUsage, get_series_name};
use slotwise_core::{Duration, Name, Time};
use slotwise_model::JobState;

use crate::output::{self, Format};

/// Maximum number of jobs to read.
const MAX_JOBS: u32 = 20_000;

/// Compare the resources that jobs requested with what they used, and suggest the next request.
#[derive(clap::Args)]
pub struct Args {
    /// Only these users' jobs [default: yours]
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Jobs of all users
    #[arg(short, long, conflicts_with = "user")]
    all: bool,
    /// Only jobs that ended within this many days
    #[arg(long, default_value_t = 30)]
    days: u32,
    #[command(flatten)]
    format: Format,
}

/// Summary of a user's jobs whose names differ only in their numbers.
#[derive(Serialize)]
struct SeriesSummary {
    user: Name,
    /// The name of the latest job. The time limit and the per-node resources below are also that
    /// job's.
    name: Name,
    time_limit: Option<Duration>,
    cpus: i32,
    memory_mb: i32,
    gpus: i32,
    /// Peak usage over all jobs of the series.
    used: PeakUsage,
    /// Mean GPU utilization of the measured jobs, from 0 to 1.
    gpu_busy: Option<f32>,
    next_request: Option<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut client = Client::discover()?;
        let mut users: Vec<Name> = self.user.into_iter().map(Name::from).collect();
        if users.is_empty() && !self.all {
            users.push(client.call(&GetStatus {})?.caller);
        }
        let states = vec![JobState::Completed, JobState::Timeout, JobState::OutOfMemory];
        let since = Some(Time(slotwise_model::now().0 - Duration::days(self.days.into()).0));
        let filter = Filter { users, states, ..Filter::default() };
        let query = ListHistory {
            filter,
            since,
            latest: Some(MAX_JOBS),
            details: true,
            ..Default::default()
        };
        let mut groups: BTreeMap<(Name, String), Vec<JobView>> = BTreeMap::new();
        for job in client.call(&query)?.0 {
            groups
                .entry((job.owner.name.clone(), get_series_name(&job.name)))
                .or_default()
                .push(job);
        }
        let summary: Vec<SeriesSummary> =
            groups.values().filter_map(|jobs| SeriesSummary::from_jobs(jobs)).collect();
        if self.format.json {
            return output::print_json(&summary);
        }
        if summary.is_empty() {
            let days = self.days;
            return Ok(writeln!(io::stdout(), "No job ran to its end in the last {days} days.")?);
        }
        output::print_table(
            ["USER", "NAME", ">JOBS", ">TIME", ">CORES", ">MEMORY", ">GPU USE", "NEXT REQUEST"],
            summary.iter().map(SeriesSummary::format_row),
        )
    }
}

impl SeriesSummary {
    fn from_jobs(jobs: &[JobView]) -> Option<SeriesSummary> {
        let latest = jobs.iter().max_by_key(|job| job.end.as_ref().map(|end| end.time))?;
        let allocated = &latest.run.as_ref()?.nodes.first()?.resources;
        let busy: Vec<f32> = jobs.iter().filter_map(|it| it.end.as_ref()?.usage.gpu_busy).collect();
        Some(SeriesSummary {
            user: latest.owner.name.clone(),
            name: latest.name.clone(),
            time_limit: latest.time_limit,
            cpus: allocated.cpus,
            memory_mb: allocated.memory_mb,
            gpus: allocated.gpu_count(),
            used: jobs.iter().filter_map(|job| job.get_peak_usage()).reduce(PeakUsage::merge)?,
            gpu_busy: (!busy.is_empty()).then(|| busy.iter().sum::<f32>() / busy.len() as f32),
            next_request: slotwise_compat::suggest_request(latest, jobs),
        })
    }

    fn format_row(&self) -> [String; 8] {
        let format_ratio = |used: Option<String>, requested: String| {
            format!("{} of {requested}", used.unwrap_or_else(|| "?".into()))
        };
        let limit = self.time_limit.unwrap_or(Duration::MAX);
        let peak = self.used.memory_mb.map(|peak| output::format_memory(peak as i32));
        let gpu_busy = self.gpu_busy.map(|busy| format!("{:.0}%", 100.0 * busy));
        [
            self.user.to_string(),
            self.name.to_string(),
            self.used.jobs.to_string(),
            format_ratio(self.used.time.map(|time| time.to_string()), limit.to_string()),
            format_ratio(self.used.cpus.map(|busy| format!("{busy:.1}")), self.cpus.to_string()),
            format_ratio(peak, output::format_memory(self.memory_mb)),
            if self.gpus > 0 {
                format_ratio(gpu_busy, self.gpus.to_string())
            } else {
                String::new()
            },
            self.next_request.clone().unwrap_or_default(),
        ]
    }
}
