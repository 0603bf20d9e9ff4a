//! `slotwise restore`

use std::io::{self, Write};
use std::path::PathBuf;

use slotwise_api::Home;
use slotwise_daemon::{RestoreReport, RestoreSource, Rollback};

/// Replace the state file of a stopped daemon with a backup.
///
/// Jobs that may have run since the backup are put on hold, running jobs continue, and no job id is
/// assigned again. The replaced file is kept.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// A file from `slotwise backup`, or a copy of slotwise.db
    file: Option<PathBuf>,
    /// Keep what is still readable of a damaged state file
    #[arg(long)]
    salvage: bool,
    /// Start again with no jobs and no history
    #[arg(long)]
    empty: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let home = Home::discover()?;
        let source = match &self.file {
            Some(file) => RestoreSource::Backup(file),
            None if self.salvage => RestoreSource::Salvage,
            None => RestoreSource::Empty,
        };
        let RestoreReport { record_count, rollback, replaced } =
            slotwise_daemon::restore_state(&home, source)?;
        let mut output = io::stdout().lock();
        writeln!(
            output,
            "Job records now in {}: {record_count}.",
            home.state_file_path().display()
        )?;
        if let Some(path) = replaced {
            writeln!(output, "The previous file is now {}.", path.display())?;
        }
        for line in rollback.into_iter().flat_map(describe_rollback) {
            writeln!(output, "{line}")?;
        }
        Ok(())
    }
}

fn describe_rollback(Rollback { held_count, running_count, next_id }: Rollback) -> Vec<String> {
    let mut lines = Vec::new();
    if held_count > 0 {
        lines.push(format!(
            "Pending jobs put on hold, since they may have run after the backup: {held_count}. \
             `squeue` lists them; use `scontrol release` or `scancel` on each."
        ));
    }
    if running_count > 0 {
        lines.push(format!(
            "Jobs that were running at the backup: {running_count}. Any that has ended with an \
             unknown result will be put on hold."
        ));
    }
    lines.push(format!("The next job id is {next_id}."));
    lines
}
