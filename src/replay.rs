//! `slotwise replay`

mod calendar;
mod candidate;
mod database;
mod history;
mod input;
mod insight;
mod report;
mod summary;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, bail};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use slotwise_core::policy::ValidationError;
use slotwise_core::{Decision, Policy};
use slotwise_formats::import::iter_listed_omissions;
use slotwise_replay::{
    Candidate, Experiment, IdleTime, MIN_SAMPLE_COUNT, Observer, PendingJobCollector,
    PolicyComparison, ReplayResult, Step,
};

pub use candidate::NamedPolicy;
use candidate::Observers;
pub use input::Input;
pub use summary::Summary;

/// Replaced by each policy's name in an output file name.
const POLICY_PLACEHOLDER: &str = "{policy}";
const MAX_SAMPLE_COUNT: usize = 1000;

/// Simulate scheduling policies on a job trace.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// A preset or a policy file; give several to compare them with the imported one, or else with
    /// the first
    #[arg(long, value_name = "NAME-OR-FILE", default_value = "default")]
    policy: Vec<String>,
    /// The number of resampled workloads that give a comparison its range, or 0 for none [default: 20,
    /// and down to 10 for a large trace]
    #[arg(long, value_name = "COUNT", value_parser = parse_sample_count)]
    samples: Option<usize>,
    /// Write each run as a row of CSV; with several policies, put {policy} in the name
    #[arg(long, value_name = "FILE")]
    schedule: Option<String>,
    /// Write, as CSV, the forecasts made at submission for a sample of 2,500 jobs that had to wait
    #[arg(long, value_name = "FILE")]
    forecasts: Option<String>,
    /// Report idle time by cause, which makes the replay several times slower
    #[arg(long)]
    idle: bool,
    /// Write a report with charts, as one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    /// Add Slurm's accounts, QOS and limits to every policy, as a steering daemon does, from the files
    /// that `slotwise import` takes
    #[arg(long, value_name = "FILE", requires = "slurm_conf")]
    sacctmgr: Vec<PathBuf>,

    /// Generate a new workload of the same size by resampling users at random
    #[arg(long, value_name = "SEED", help_heading = "What if")]
    resample: Option<u64>,
}

fn parse_sample_count(text: &str) -> Result<usize, String> {
    let is_valid =
        |count: &usize| *count == 0 || (MIN_SAMPLE_COUNT..=MAX_SAMPLE_COUNT).contains(count);
    let count = text.parse().ok().filter(is_valid);
    count.ok_or_else(|| format!("it must be 0, or from {MIN_SAMPLE_COUNT} to {MAX_SAMPLE_COUNT}"))
}

pub fn require_started_jobs(results: &[ReplayResult]) -> anyhow::Result<()> {
    if results.iter().all(|replayed| replayed.metrics.jobs == 0) {
        bail!("every job was left out: is this the cluster on which they ran?");
    }
    Ok(())
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut candidates = self
            .policy
            .iter()
            .map(|name| NamedPolicy::load(name))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let mut unmodeled_settings = Vec::new();
        for candidate in &candidates {
            let listed = iter_listed_omissions(&candidate.text, self.input.slurm_conf.is_some());
            unmodeled_settings.extend(listed.map(String::from));
        }
        if let Some(conf) = self.input.slurm_conf.as_deref().filter(|_| !self.sacctmgr.is_empty()) {
            unmodeled_settings.extend(database::merge_rules(
                conf,
                &self.sacctmgr,
                &mut candidates,
            )?);
        }
        let schedules = self.expand_output_paths(self.schedule.as_deref(), &candidates)?;
        let forecasts = self.expand_output_paths(self.forecasts.as_deref(), &candidates)?;
        self.report.iter().try_for_each(|path| self.require_not_input(path))?;
        if self.samples.is_some() && candidates.len() == 1 {
            eprintln!("slotwise: --samples has no effect: give --policy more than once");
        }
        let study = self.input.build_experiment(self.resample)?;
        let (results, extra_observers): (Vec<_>, Vec<_>) =
            self.replay_all(&study, &candidates)?.into_iter().unzip();
        for (path, forecasting) in
            forecasts.iter().zip(extra_observers.iter().flat_map(|it| &it.forecasting))
        {
            File::create(path)
                .and_then(|file| forecasting.write_csv(&study.trace.jobs, file))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        for (path, replayed) in schedules.iter().zip(&results) {
            let (jobs, cluster) = (&study.trace.jobs, &study.site.cluster);
            File::create(path)
                .and_then(|file| replayed.schedule.write_csv(jobs, cluster, file))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let needs_comparison = candidates.len() > 1 || self.report.is_some();
        let comparison = needs_comparison
            .then(|| self.compare_policies(&study, &candidates, &results))
            .transpose()?;
        let names = candidates.iter().map(|candidate| &*candidate.name);
        let summary = Summary::new(&study, names.zip(&results))
            .with_unmodeled_settings(unmodeled_settings.into_iter())
            .with_findings(extra_observers.iter().map(Observers::collect_findings))
            .with_comparison(comparison.as_ref().filter(|_| candidates.len() > 1));
        let text =
            if self.json { serde_json::to_string_pretty(&summary)? } else { summary.to_string() };
        let printed = writeln!(io::stdout(), "{}", text.trim_end());
        require_started_jobs(&results)?;
        if let Some((path, comparison)) = self.report.as_ref().zip(comparison.as_ref()) {
            let replays = report::list_replays(&candidates, &results, &extra_observers);
            let trace = self.input.trace.as_deref();
            report::write_report(path, trace, &study, &replays, comparison, &summary)?;
        }
        Ok(printed?)
    }

    fn compare_policies(
        &self,
        study: &Experiment,
        policies: &[NamedPolicy],
        results: &[ReplayResult],
    ) -> anyhow::Result<PolicyComparison> {
        let candidates: Vec<Candidate> = (policies.iter().zip(results))
            .map(|(it, result)| Candidate { name: &it.name, policy: &it.file.policy, result })
            .collect();
        let baseline = policies.iter().position(NamedPolicy::is_imported).unwrap_or(0);
        let count =
            self.samples.unwrap_or_else(|| PolicyComparison::get_default_sample_count(study));
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} resampled workloads")?;
        let bar =
            ProgressBar::new(count as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let comparison = PolicyComparison::run(study, &candidates, baseline, count, &|| bar.inc(1));
        comparison.map_err(|error| policies[baseline].locate_error(error))
    }

    /// Expands `pattern` to one path per policy, or to none if it is `None`. Fails if a path is
    /// duplicated or is an input file.
    fn expand_output_paths(
        &self,
        pattern: Option<&str>,
        candidates: &[NamedPolicy],
    ) -> anyhow::Result<Vec<PathBuf>> {
        let Some(pattern) = pattern else { return Ok(Vec::new()) };
        let mut paths = Vec::new();
        for NamedPolicy { name, .. } in candidates {
            let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
            let path = PathBuf::from(pattern.replace(POLICY_PLACEHOLDER, &stem));
            if paths.contains(&path) {
                bail!(
                    "two policies' results would go to {}: put {POLICY_PLACEHOLDER} in its name, and \
                     give the policies different names",
                    path.display()
                );
            }
            self.require_not_input(&path)?;
            paths.push(path);
        }
        Ok(paths)
    }

    fn require_not_input(&self, output: &Path) -> anyhow::Result<()> {
        let policies = self.policy.iter().map(Path::new);
        let inputs = policies.chain(self.input.iter_paths());
        let mut inputs = inputs.filter_map(|path| path.canonicalize().ok());
        if output.canonicalize().is_ok_and(|output| inputs.any(|input| input == output)) {
            bail!("that would overwrite {}, which is an input", output.display());
        }
        Ok(())
    }

    fn replay_with_observers(
        &self,
        study: &Experiment,
        policy: &Policy,
        progress: &mut impl Observer,
    ) -> Result<(ReplayResult, Observers), ValidationError> {
        let mut extra_observers = Observers {
            idle: (self.idle || self.report.is_some())
                .then(|| IdleTime::from_jobs(&study.trace.jobs)),
            forecasting: None,
        };
        if self.forecasts.is_some() {
            let mut waiters = PendingJobCollector::default();
            study.run(policy.clone(), &mut [&mut waiters])?;
            extra_observers.forecasting = Some(waiters.sample());
        }
        let mut observers = vec![progress as &mut dyn Observer];
        observers.extend(extra_observers.idle.as_mut().map(|it| it as &mut dyn Observer));
        observers.extend(extra_observers.forecasting.as_mut().map(|it| it as &mut dyn Observer));
        Ok((study.run(policy.clone(), &mut observers)?, extra_observers))
    }

    /// Replays each policy on its own thread, with a progress bar if on a terminal.
    fn replay_all(
        &self,
        study: &Experiment,
        candidates: &[NamedPolicy],
    ) -> anyhow::Result<Vec<(ReplayResult, Observers)>> {
        let bars = MultiProgress::new();
        let style =
            ProgressStyle::with_template("{prefix:20} {wide_bar} {human_pos}/{human_len} jobs")?;
        let replay = |candidate @ NamedPolicy { name, file, .. }: &NamedPolicy| {
            let bar = ProgressBar::new(study.trace.jobs.len() as u64).with_style(style.clone());
            let bar = bars.add(bar.with_prefix(name.clone()).with_finish(ProgressFinish::AndClear));
            let mut progress = |step: &Step| {
                let is_start = |decision: &&Decision| matches!(decision, Decision::Start(..));
                match step.decisions.iter().filter(is_start).count() {
                    0 => {}
                    started => bar.inc(started as u64),
                }
            };
            let replayed = self.replay_with_observers(study, &file.policy, &mut progress);
            replayed.map_err(|error| candidate.locate_error(error))
        };
        thread::scope(|scope| {
            let threads: Vec<_> =
                candidates.iter().map(|candidate| scope.spawn(|| replay(candidate))).collect();
            let join = |thread: thread::ScopedJoinHandle<_>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).collect()
        })
    }
}
