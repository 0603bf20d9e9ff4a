//! `slotwise queue`

use serde::Serialize;
use slotwise_api::{Client, Filter, GetStatus, JobView, ListForecasts, ListJobs};
use slotwise_core::insight::Forecast;
use slotwise_core::{Duration, Name, Resources, Time, hostlist};
use slotwise_model::JobState;
use slotwise_render::Describe;

use crate::output::{self, Format};

/// List running jobs, then pending jobs with their estimated start and pending reason.
#[derive(clap::Args)]
pub struct Args {
    /// Only these users' jobs
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only your own jobs
    #[arg(long)]
    me: bool,
    /// Only jobs in these partitions
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Include jobs that ended in the last few minutes
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    job: &'a JobView,
    #[serde(skip_serializing_if = "Option::is_none")]
    forecast: Option<Forecast>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut client = Client::discover()?;
        let names = |texts: Vec<String>| texts.into_iter().map(Name::from).collect();
        let (users, partitions) = (names(self.user), names(self.partition));
        let mut filter = Filter { users, partitions, ..Filter::default() };
        if self.me {
            filter.users.push(client.call(&GetStatus {})?.caller);
        }
        if self.all {
            filter.states = JobState::ALL.map(|(state, ..)| state).into();
        }
        let forecasts = client.call(&ListForecasts { filter: filter.clone() })?;
        let mut jobs = client.call(&ListJobs { filter, details: false })?.0;
        jobs.sort_by(|a, b| {
            let sort_key =
                |job: &JobView| (job.state.has_ended(), job.pending.is_some(), -job.tier);
            sort_key(a).cmp(&sort_key(b)).then(b.priority.total_cmp(&a.priority))
        });
        let forecast = |job: &JobView| job.pending.as_ref().and(forecasts.get(job.job));
        let rows: Vec<Row> = jobs.iter().map(|job| Row { job, forecast: forecast(job) }).collect();
        if self.format.json {
            return output::print_json(&rows);
        }
        let now = slotwise_model::now();
        output::print_table(
            [
                "JOB",
                "NAME",
                "USER",
                "STATE",
                ">CORES",
                ">MEMORY",
                ">GPUS",
                ">TIME",
                ">LIMIT",
                ">STARTS IN",
                "WHERE OR WHY",
            ],
            rows.iter().map(|it| format_row(it, now)),
        )
    }
}

fn format_row(&Row { job, forecast }: &Row, now: Time) -> [String; 11] {
    let id = match (&job.array, job.job.task) {
        (Some(array), None) => format!("{}_[{}]", job.job.id, array.tasks),
        _ => job.job.to_string(),
    };
    let requested = || {
        let mut sum = Resources::default();
        (0..job.request.nodes).for_each(|_| sum += &job.per_node);
        sum
    };
    let resources = job.run.as_ref().map_or_else(requested, |run| run.sum_resources());
    let since = job.run.as_ref().map_or(job.submitted, |run| run.start);
    [
        id,
        job.name.to_string(),
        job.owner.name.to_string(),
        job.state.name().to_lowercase(),
        resources.cpus.to_string(),
        output::format_memory(resources.memory_mb),
        resources.gpu_count().to_string(),
        (job.end.as_ref().map_or(now, |end| end.time) - since).to_string(),
        job.time_limit.map_or_else(|| "none".into(), |limit| limit.to_string()),
        forecast.map(|it| (it.likely - now).max(Duration::ZERO).to_string()).unwrap_or_default(),
        format_nodes_or_reason(job),
    ]
}

fn format_nodes_or_reason(job: &JobView) -> String {
    if let Some(pending) = &job.pending {
        return pending
            .reason
            .as_ref()
            .map_or_else(|| pending.code.to_string(), |it| it.describe());
    }
    let nodes = job.run.iter().flat_map(|run| &run.nodes).map(|allocation| allocation.node.clone());
    let cause = job.end.as_ref().and_then(|end| end.cause.clone());
    cause.unwrap_or_else(|| hostlist::compress(&nodes.collect::<Vec<_>>()))
}
