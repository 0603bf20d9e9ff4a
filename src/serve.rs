//! `slotwise serve`

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slotwise_api::Home;
use slotwise_daemon::Options;
use slotwise_local::LocalEngine;
use slotwise_slurm::SlurmEngine;

/// High enough for every user's connections, and low enough for a job that inherits the limit.
const OPEN_FILE_LIMIT: u64 = 65_536;

/// Run the daemon in the foreground.
#[derive(clap::Args)]
pub struct Args {
    /// The policy file to use instead of the default slotwise.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Replace the detected hardware, as in 'CPUs=64 RealMemory=512000 Gres=gpu:a100:8'
    #[arg(long, value_name = "SPEC")]
    node: Option<String>,
    /// Serve every user of this machine, and run each job as its owner (needs root)
    #[arg(long)]
    site: bool,
    /// The engine that runs the jobs
    #[arg(long, value_enum, default_value_t = Kind::Local)]
    engine: Kind,
    /// Choose which of Slurm's jobs start, and where. Without it, Slurm is only watched
    #[arg(long)]
    steer: bool,
    /// Steer only once no other daemon does: take over when it fails or is stopped
    #[arg(long)]
    standby: bool,
    /// Watch Slurm, and simulate the policy on its jobs: see `slotwise shadow`
    #[arg(long, conflicts_with_all = ["steer", "standby"])]
    shadow: bool,
    /// Also serve the Slurm cluster's other machines at this address, as in 0.0.0.0:6821
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Detach from the terminal and close the file descriptors inherited from the parent process
    #[arg(long, hide = true)]
    detach: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    /// Slotwise itself, on this machine
    Local,
    /// The Slurm cluster that this machine belongs to
    Slurm,
}

impl Args {
    pub fn run(mut self) -> anyhow::Result<()> {
        if self.detach {
            // SAFETY: the program has only parsed its arguments.
            unsafe { slotwise_local::detach_from_parent() }?;
        }
        crate::logging::install_subscriber()?;
        self.steer |= self.standby;
        let is_root = rustix::process::geteuid().is_root();
        if self.engine == Kind::Slurm {
            ensure!(
                self.node.is_none(),
                "--node is for --engine local: Slurm says what the nodes are"
            );
            self.site |= is_root || self.steer || self.listen.is_some();
        } else {
            ensure!(
                !self.steer && !self.shadow && self.listen.is_none(),
                "--steer, --standby, --shadow and --listen are for --engine slurm"
            );
            ensure!(is_root || !self.site, "--site runs jobs as their owners, so it needs root");
        }
        let has_default_options = self.engine == Kind::Local
            && self.config.is_none()
            && self.node.is_none()
            && !self.site;
        let mut home = if self.site { Home::discover_site() } else { Home::discover() }?;
        ensure!(
            self.site || home.kind != slotwise_api::HomeKind::Site,
            "this machine has a site daemon: start it as root with --site, or set SLOTWISE_HOME \
             to a directory for a private queue"
        );
        if let Some(config) = &self.config {
            home.config = std::path::absolute(config)?;
        }
        raise_open_file_limit()?;
        let options = Options {
            home: home.clone(),
            config_required: self.config.is_some(),
            site: self.site,
            listen: self.listen,
            shadow: self.shadow,
            command: (!has_default_options).then(format_command_line),
        };
        slotwise_daemon::serve(options, |events| {
            if self.engine == Kind::Slurm {
                let options = slotwise_slurm::Options {
                    state_dir: home.state_directory(),
                    steer: self.steer,
                    standby: self.standby,
                };
                return Ok(Box::new(SlurmEngine::new(options, events)?));
            }
            let options = slotwise_local::Options { home, site: self.site, node_spec: self.node };
            Ok(Box::new(LocalEngine::new(options, events)?))
        })
    }
}

fn raise_open_file_limit() -> std::io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let target = maximum.map_or(OPEN_FILE_LIMIT, |hard_limit| hard_limit.min(OPEN_FILE_LIMIT));
    Ok(setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(target)), maximum })?)
}

/// Returns this process's command line, quoted for a shell.
fn format_command_line() -> String {
    let args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
    format!("slotwise {}", shell_words::join(args))
}
