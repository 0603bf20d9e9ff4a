//! `slotwise stop`

use slotwise_api::{Client, ClientError, Stop};

/// Stop the daemon. Running jobs continue, and the next daemon adopts them.
#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        match Client::discover()?.without_auto_start().call(&Stop {}) {
            Err(ClientError::NotRunning(message)) => eprintln!("slotwise: {message}"),
            stopped => stopped?,
        }
        Ok(())
    }
}
