//! `slotwise when`

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::anyhow;
use jiff::tz::TimeZone;
use slotwise_api::{Client, ListBackfillWindows, PredictStart};
use slotwise_core::insight::BackfillWindow;
use slotwise_model::escape_control_characters;
use slotwise_render::render_what_if_report;

use crate::output::{self, Format};

/// Estimate when a job would start, without submitting it; or list the largest jobs that would
/// start now.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    /// Arguments as for sbatch: options, a script, or both
    #[arg(value_name = "SBATCH-ARGUMENTS", allow_hyphen_values = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Args {
    pub fn run(mut self) -> anyhow::Result<()> {
        self.format.json |= self.words.extract_if(.., |word| word == "--json").count() > 0;
        if self.words.is_empty() {
            return self.list_backfill_windows();
        }
        let mut draft =
            slotwise_compat::build_submission(self.words).map_err(|cause| anyhow!("{cause}"))?;
        let mut client = Client::discover()?;
        draft.resolve_licenses(&mut client)?;
        for warning in &draft.warnings {
            eprintln!("slotwise: warning: {}", escape_control_characters(warning));
        }
        let report = client.call(&PredictStart::from(draft.submit))?;
        output::print_sections(
            &self.format,
            &report,
            render_what_if_report(&report, &TimeZone::system()),
            client.staleness(),
        )
    }

    fn list_backfill_windows(&self) -> anyhow::Result<()> {
        let windows = Client::discover()?.call(&ListBackfillWindows {})?;
        if self.format.json {
            return output::print_json(&windows);
        }
        if windows.is_empty() {
            return Ok(writeln!(io::stdout(), "No job of yours would start now.")?);
        }
        writeln!(io::stdout(), "The largest jobs that would start now, with sizes for each node:")?;
        output::print_table(
            [
                "PARTITION",
                ">NODES",
                ">GPUS",
                "GPU TYPE",
                ">CORES",
                ">MEMORY",
                ">LONGEST LIMIT",
                "NEEDS",
            ],
            windows.iter().map(format_row),
        )
    }
}

fn format_row(window: &BackfillWindow) -> [String; 8] {
    [
        window.partition.to_string(),
        window.nodes.to_string(),
        window.gpus.to_string(),
        window.gpu_model.as_deref().unwrap_or_default().into(),
        window.cpus.to_string(),
        slotwise_core::policy::Megabytes(window.memory_mb.into()).to_string(),
        window.time_limit.map_or_else(|| "any".into(), |limit| limit.to_string()),
        window.qos.as_ref().map(|qos| format!("--qos={qos}")).unwrap_or_default(),
    ]
}
