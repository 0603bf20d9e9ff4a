//! `slotwise manual`

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap_mangen::roff::{Roff, roman};

/// Write the man pages.
#[derive(clap::Args)]
pub struct Args {
    /// The output directory, such as ~/.local/share/man/man1
    dir: PathBuf,
}

impl Args {
    pub fn run(self, program: clap::Command) -> anyhow::Result<()> {
        let write = || {
            fs::create_dir_all(&self.dir)?;
            clap_mangen::generate_to(program, &self.dir)?;
            // Prefixed with `slotwise-`, so that `man sbatch` still finds Slurm's page.
            slotwise_compat::COMMANDS.iter().try_for_each(|command| {
                fs::write(
                    self.dir.join(format!("slotwise-{}.1", command.name)),
                    render_page(command),
                )
            })
        };
        write().with_context(|| format!("cannot write to {}", self.dir.display()))
    }
}

fn render_page(command: &slotwise_compat::Command) -> String {
    let name = format!("slotwise-{}", command.name);
    let mut page = Roff::new();
    page.control("TH", [&*name, "1"]).control("SH", ["NAME"]);
    page.text([roman(format!("{name} - {}", command.about))]);
    page.control("SH", ["SYNOPSIS"])
        .control("nf", [])
        .text([roman(command.get_help())])
        .control("fi", []);
    page.control("SH", ["SEE ALSO"]).text([roman("slotwise(1)")]).render()
}
