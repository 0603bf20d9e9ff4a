//! `slotwise backup`

use std::path::PathBuf;

use slotwise_api::Home;

/// Copy the queue, the history and fair-share usage to a file. The daemon may keep running.
#[derive(clap::Args)]
pub struct Args {
    /// The file to create. It holds jobs' scripts and environments, so only its owner can read it
    file: PathBuf,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        slotwise_daemon::back_up_state(&Home::discover()?, &self.file)
    }
}
