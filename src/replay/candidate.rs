//! One of the policies that a replay compares.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use slotwise_core::PolicyFile;
use slotwise_core::policy::{PRESETS, ValidationError};
use slotwise_formats::text;
use slotwise_replay::{ForecastEvaluator, IdleTime};

use super::insight::Findings;

/// A policy file and the name that labels its results.
pub struct NamedPolicy {
    pub name: String,
    pub file: PolicyFile,
    /// The source of `file`, or a line that selects the preset.
    pub text: String,
}

impl NamedPolicy {
    /// Loads the preset or file `name`, and prints a warning for each ineffective key.
    pub fn load(name: &str) -> anyhow::Result<NamedPolicy> {
        let (file, text) = match PolicyFile::from_preset(name) {
            Some(preset) => (preset, format!("preset = {name:?}\n")),
            None if Path::new(name).exists() => {
                let text = text::read_config_file(name.as_ref())?;
                (PolicyFile::parse(&text).context(name.to_owned())?, text)
            }
            None => {
                let presets = PRESETS.map(|(name, _)| name).join(", ");
                bail!("{name:?} is neither a file nor one of the presets {presets}")
            }
        };
        file.find_ineffective_keys(None).iter().for_each(|it| eprintln!("warning: {name}: {it}"));
        Ok(NamedPolicy { name: name.to_owned(), file, text })
    }

    /// Whether the file is the output of `slotwise import`, and so models the recorded schedule.
    pub fn is_imported(&self) -> bool {
        self.text.lines().next().is_some_and(|line| line.contains("`slotwise import`"))
    }

    /// Adds the policy's name and the line number to `error`.
    pub fn locate_error(&self, error: ValidationError) -> anyhow::Error {
        anyhow!("{}: {}", self.name, self.file.locate_error(error))
    }
}

/// The optional observers of one policy's replay.
pub struct Observers {
    pub idle: Option<IdleTime>,
    pub forecasting: Option<ForecastEvaluator>,
}

impl Observers {
    pub fn collect_findings(&self) -> Findings {
        Findings {
            idle: self.idle.as_ref().map(IdleTime::totals).unwrap_or_default(),
            forecasts: self.forecasting.as_ref().and_then(ForecastEvaluator::compute_accuracy),
        }
    }
}
