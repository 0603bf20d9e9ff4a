//! `slotwise tune`

mod evidence;
mod policy_text;

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slotwise_api::Home;
use slotwise_replay::tuning::{Objective, Tuner};

use crate::output::{self, Format};
use crate::replay::{self, Input, NamedPolicy, Summary};
use evidence::Evidence;

/// Fit a policy's parameters to a job trace, and print the policy.
///
/// Searches on the first two thirds of the trace and validates on the last third. The policy goes
/// to standard output, unchanged unless the gain holds in validation. The evidence goes to standard
/// error.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The preset or policy file to start from [default: with --history the daemon's policy file,
    /// otherwise the preset default]
    #[arg(long, value_name = "NAME-OR-FILE")]
    policy: Option<String>,
    /// The metric to minimize
    #[arg(long, default_value = "wait")]
    objective: ObjectiveName,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ObjectiveName {
    /// Mean wait
    Wait,
    /// Mean bounded slowdown
    Slowdown,
    /// Mean wait of wide jobs
    WideWait,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let objective = match self.objective {
            ObjectiveName::Wait => Objective::Wait,
            ObjectiveName::Slowdown => Objective::Slowdown,
            ObjectiveName::WideWait => Objective::WideWait,
        };
        let start = NamedPolicy::load(&self.resolve_policy_name()?)?;
        let experiment = self.input.build_experiment(None)?;
        let tuner = Tuner::new(&experiment, start.file.policy.clone(), objective)?;
        // A replay of the whole trace reports an invalid policy or skipped jobs before the search.
        let baseline = experiment.run(start.file.policy.clone(), &mut []);
        let baseline = [baseline.map_err(|error| start.locate_error(error))?];
        let input = Summary::new(&experiment, [&*start.name].into_iter().zip(&baseline));
        if !self.format.json {
            write!(io::stderr(), "{}", input.format_provenance())?;
        }
        replay::require_started_jobs(&baseline)?;

        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} replays, {eta} left")?;
        let bar = ProgressBar::new(tuner.count_replays() as u64)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let result = tuner.run(&move || bar.inc(1)).map_err(|error| start.locate_error(error))?;

        let changed = result.rejections.is_empty();
        let policy = if changed {
            policy_text::apply_changes(&start.text, &result.changes)?
        } else {
            start.text.clone()
        };
        let [search_jobs, validation_jobs] = tuner.count_jobs();
        let evidence =
            Evidence { policy, changed, objective, search_jobs, validation_jobs, result, input };
        if self.format.json {
            return output::print_json(&evidence);
        }
        write!(io::stderr(), "{evidence}")?;
        Ok(write!(io::stdout(), "{}", evidence.policy)?)
    }

    fn resolve_policy_name(&self) -> io::Result<String> {
        if let Some(name) = &self.policy {
            return Ok(name.clone());
        }
        let home = self.input.history.then(Home::discover).transpose()?;
        let daemon_file = home.map(|home| home.config).filter(|path| path.exists());
        Ok(daemon_file.map_or_else(|| "default".into(), |path| path.display().to_string()))
    }
}
