//! `slotwise import`

use std::io::{self, Write};
use std::path::PathBuf;

use slotwise_formats::import::{LiveSettings, import, read_dumps};
use slotwise_formats::slurm_conf::{SlurmConf, read_gres_conf_beside, read_lines};

/// Print a Slurm site's scheduling settings as a slotwise.toml.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "SLURM.CONF")]
    slurm_conf: PathBuf,
    /// The site's gres.conf [default: the one beside SLURM.CONF, if there is one]
    #[arg(long, value_name = "FILE")]
    gres_conf: Option<PathBuf>,
    /// The file of `sacctmgr dump`, or the output of `sacctmgr -P show qos`; repeat it to give both
    #[arg(long, value_name = "FILE")]
    sacctmgr: Vec<PathBuf>,
    /// Leave out what a daemon reads from Slurm: partitions, accounts, QOS, limits and licenses
    #[arg(long)]
    omit_live: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let conf = SlurmConf::read(&self.slurm_conf)?;
        let gres = self
            .gres_conf
            .map_or_else(|| read_gres_conf_beside(&self.slurm_conf), |path| read_lines(&path))?;
        let database = read_dumps(&self.sacctmgr)?;
        let live_settings = if self.omit_live { LiveSettings::Omit } else { LiveSettings::Include };
        let imported = import(&conf, &gres, &database, live_settings)
            .map_err(|error| error.in_file(&self.slurm_conf))?;
        io::stdout().write_all(imported.policy.as_bytes())?;
        if !imported.omissions.is_empty() {
            let count = imported.omissions.len();
            eprintln!(
                "slotwise: settings not carried over exactly: {count}, listed at the policy's end"
            );
        }
        Ok(())
    }
}
