//! The options that select the trace and the cluster of a replay.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::bail;
use jiff::tz::TimeZone;
use slotwise_core::Duration;
use slotwise_formats::sacct::{self, DateOrder, TimestampParser};
use slotwise_formats::slurm_conf::{Line, parse_node_gres};
use slotwise_formats::text;
use slotwise_formats::trace::{self, Format, Trace};
use slotwise_replay::{ClusterSource, Experiment, ReplayCluster, ReplayOptions};

use super::history;

#[derive(clap::Args)]
pub struct Input {
    /// An sacct export, a PBS accounting log, a Standard Workload Format log or a trace CSV, plain or
    /// gzip; "-" reads standard input
    #[arg(required_unless_present = "history")]
    pub trace: Option<PathBuf>,
    /// Replay the daemon's own history, on its nodes
    #[arg(long, conflicts_with = "trace")]
    pub history: bool,
    /// Take the nodes, partitions and licenses from this file
    #[arg(long, value_name = "FILE")]
    pub slurm_conf: Option<PathBuf>,
    /// Start no job on a node while it was down or drained, from `sacctmgr --parsable2 show event`
    #[arg(long, value_name = "FILE")]
    node_events: Option<PathBuf>,
    /// Withhold reserved nodes, from `sacctmgr --parsable2 show reservation`
    #[arg(long, value_name = "FILE")]
    reservations: Option<PathBuf>,
    /// Use this much of the trace only to build up usage and a queue, as in 7d, or 0s for none
    /// [default: a fifth of a large accounting export, up to 7d]
    #[arg(long, value_name = "DURATION")]
    warm_up: Option<Duration>,

    /// Multiply the job arrival rate by this factor
    #[arg(long, value_name = "FACTOR", value_parser = parse_load_factor, help_heading = "What if")]
    load: Option<f64>,
    /// Add nodes, as in 'NodeName=new[1-4] Like=gpu01' or 'NodeName=big CPUs=96 RealMemory=1T
    /// Gres=gpu:8'
    #[arg(long, value_name = "SPEC", help_heading = "What if")]
    add_nodes: Vec<String>,
    /// Remove nodes, as in 'gpu[41-48]'
    #[arg(long, value_name = "LIST", help_heading = "What if")]
    remove_nodes: Vec<String>,
    /// Run an SWF log on a pool of this many processors
    #[arg(long, value_name = "COUNT", conflicts_with = "slurm_conf", help_heading = "What if")]
    processors: Option<u32>,

    /// The zone of the export's local times, such as Europe/Oslo [default: this machine's]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get, help_heading = "sacct exports")]
    time_zone: Option<TimeZone>,
    /// How to read a spreadsheet's dates such as 3/2/2026
    #[arg(long, value_name = "ORDER", help_heading = "sacct exports")]
    dates: Option<Dates>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Dates {
    DayFirst,
    MonthFirst,
}

fn parse_load_factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.parse().ok().filter(|factor| (0.01..=100.0).contains(factor));
    factor.ok_or("it must be a number from 0.01 to 100")
}

impl Input {
    /// `resample` is the seed of a resampled workload.
    pub fn build_experiment(&self, resample: Option<u64>) -> anyhow::Result<Experiment> {
        let mut trace = match &self.trace {
            Some(path) => self.read_trace(path)?,
            None => history::fetch_trace()?,
        };
        self.read_calendar(&mut trace)?;
        let site = match (&self.slurm_conf, self.processors, &self.trace) {
            (Some(path), ..) => ReplayCluster::from_slurm_conf(path)?,
            (_, Some(_), _) if trace.format != Format::Swf => {
                bail!("--processors is for SWF logs; use --add-nodes or --remove-nodes")
            }
            (_, Some(count), _) => ReplayCluster::from_cpu_count(count, ClusterSource::Given)?,
            (.., Some(path)) => ReplayCluster::from_trace(&trace, path)?,
            (.., None) => history::fetch_site()?,
        };
        if trace.format == Format::Swf && self.slurm_conf.is_none() && !self.add_nodes.is_empty() {
            bail!("an SWF log runs on one pool of processors: set its size with --processors");
        }
        let changes = ReplayOptions {
            load: self.load,
            resample,
            add_nodes: self.add_nodes.clone(),
            remove_nodes: self.remove_nodes.clone(),
            warm_up: self.warm_up,
        };
        let experiment = Experiment::new(trace, site, &changes)?;
        for spec in &self.add_nodes {
            for (gres, reason) in parse_node_gres(&Line::parse(spec)?)?.unsupported {
                eprintln!("warning: --add-nodes: Gres={gres}: {reason}");
            }
        }
        Ok(experiment)
    }

    /// The files that the replay reads, which no output may overwrite.
    pub fn iter_paths(&self) -> impl Iterator<Item = &Path> {
        let paths = [&self.trace, &self.slurm_conf, &self.node_events, &self.reservations];
        paths.into_iter().filter_map(Option::as_deref)
    }

    fn build_timestamp_parser(&self) -> TimestampParser {
        TimestampParser {
            zone: self.time_zone.clone().unwrap_or_else(TimeZone::system),
            date_order: self.dates.map(|dates| match dates {
                Dates::DayFirst => DateOrder::DayFirst,
                Dates::MonthFirst => DateOrder::MonthFirst,
            }),
        }
    }

    /// Adds the outages and reservations of `--node-events` and `--reservations` to `trace`.
    fn read_calendar(&self, trace: &mut Trace) -> anyhow::Result<()> {
        if !trace.format.is_accounting()
            && (self.node_events.is_some() || self.reservations.is_some())
        {
            bail!(
                "--node-events and --reservations need an sacct export or a PBS log, which have dates"
            );
        }
        let parser = self.build_timestamp_parser();
        if let Some(path) = &self.node_events {
            let outages = sacct::read_outages(&text::read_config_file(path)?, &parser);
            trace.outages = Some(outages.map_err(|error| error.in_file(path))?);
        }
        if let Some(path) = &self.reservations {
            let reservations = sacct::read_reservations(&text::read_config_file(path)?, &parser);
            trace
                .reservations
                .get_or_insert_default()
                .extend(reservations.map_err(|error| error.in_file(path))?);
        }
        Ok(())
    }

    fn read_trace(&self, path: &Path) -> anyhow::Result<Trace> {
        let clock = self.build_timestamp_parser();
        let is_stdin = path == Path::new("-");
        let trace = if is_stdin {
            trace::read_from(io::stdin(), &clock)
        } else {
            trace::read(path, &clock)
        }?;
        let has_local_times = trace.format == Format::Accounting
            || self.node_events.is_some()
            || self.reservations.is_some();
        if !has_local_times && (self.time_zone.is_some() || self.dates.is_some()) {
            eprintln!(
                "slotwise: --time-zone and --dates have no effect: this trace has no local times"
            );
        }
        Ok(trace)
    }
}
