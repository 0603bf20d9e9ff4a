//! `slotwise slurm`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use slotwise_api::{Client, RecordHandBack};
use slotwise_model::escape_control_characters;
use slotwise_slurm::admin::{self, CONF_FILE, CheckStatus, LUA_FILE, PROFILE_FILE, Setup};

const AUDIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Prepare a Slurm cluster for steering, check it, or hand it back.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the lines for slurm.conf and the job_submit.lua that steering needs.
    Setup {
        /// The output directory. The cluster itself is not modified.
        dir: PathBuf,
        /// Keep the settings of this slurm.conf, and the rules of the job_submit.lua beside it.
        #[arg(long, value_name = "SLURM.CONF")]
        join: Option<PathBuf>,
        /// Steer only these partitions.
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        partition: Vec<String>,
        /// The uid of SlurmUser, if the daemon is to run as that user rather than as root.
        #[arg(long, value_name = "UID", default_value_t = 0, hide_default_value = true)]
        daemon_uid: u32,
        /// Reject the jobs that cannot be gated: scrontab jobs, a choice of licenses (a|b), and
        /// heterogeneous jobs with licenses.
        #[arg(long)]
        refuse_ungated: bool,
    },
    /// Report what the cluster lacks for steering. Submits a held job to each partition and cancels
    /// it.
    Check,
    /// Return scheduling to Slurm immediately, and undo Slotwise's changes to jobs.
    HandBack,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Setup {
                dir,
                join: site_conf,
                partition,
                daemon_uid,
                refuse_ungated: refuses_ungated,
            } => run_setup(
                &Setup { site_conf, partitions: partition, daemon_uid, refuses_ungated },
                dir,
            ),
            Action::Check => run_check(),
            Action::HandBack => run_hand_back(),
        }
    }
}

fn run_setup(setup: &Setup, dir: PathBuf) -> anyhow::Result<()> {
    let lines = setup.write_files(&dir)?;
    let (conf, lua) = (dir.join(CONF_FILE), dir.join(LUA_FILE));
    let mut out = io::stdout().lock();
    writeln!(out, "{lines}\nNext:")?;
    writeln!(out, "  1. Put those lines, which are in {}, into slurm.conf.", conf.display())?;
    writeln!(out, "  2. Stop slurmctld, copy {} beside slurm.conf, and start it.", lua.display())?;
    writeln!(
        out,
        "  3. Run `slotwise slurm check`, then `slotwise serve --engine slurm --steer`."
    )?;
    let profile = dir.join(PROFILE_FILE);
    writeln!(out, "To show reasons and forecasts in plain squeue, source {}.", profile.display())?;
    if setup.site_conf.is_none() {
        writeln!(
            out,
            "If slurm.conf has those keys or a {LUA_FILE} already, run this again with --join."
        )?;
    }
    Ok(())
}

fn run_check() -> anyhow::Result<()> {
    let findings = admin::check_cluster()?;
    for finding in &findings {
        let label = match finding.status {
            CheckStatus::Passed => "ok",
            CheckStatus::Warning => "warning",
            CheckStatus::Missing => "MISSING",
        };
        writeln!(io::stdout(), "{label:8} {}", escape_control_characters(&finding.text))?;
    }
    let is_ready = findings.iter().all(|finding| finding.status != CheckStatus::Missing);
    ensure!(
        is_ready,
        "this cluster can be watched, but not steered as it is set up: see `slotwise slurm setup`"
    );
    Ok(writeln!(io::stdout(), "This cluster can be watched and steered.")?)
}

fn run_hand_back() -> anyhow::Result<()> {
    let result = admin::hand_back()?;
    if let Ok(client) = Client::discover() {
        // This machine may have no daemon, or one that hangs.
        let _ = client.without_auto_start().with_timeout(AUDIT_TIMEOUT).call(&RecordHandBack {});
    }
    let mut out = io::stdout().lock();
    let gate = if result.gates_opened > 0 { "is open" } else { "was open already" };
    writeln!(
        out,
        "The gate {gate}, and Slurm schedules. Jobs restored: {}.",
        result.jobs_restored
    )?;
    if result.still_pinned > 0 {
        writeln!(
            out,
            "Running jobs that keep their list of nodes, which Slurm cannot change: {}.\n\
             Should one be requeued, run this again to free it.",
            result.still_pinned
        )?;
    }
    Ok(())
}
