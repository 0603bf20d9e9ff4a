//! The daemon's side of the local engine. Commands update the [`Pool`] on the caller's thread, so
//! that a start reaches an idle supervisor without a thread switch. Blocking work runs in
//! [`threads`].

mod connection;
mod gpu_meter;
mod gpus;
mod launch;
mod pool;
mod recovery;
mod threads;
mod unrecorded;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::ensure;
use slotwise_api::Home;
use slotwise_core::{Duration, Policy};
use slotwise_engine::{
    AdoptedJob, AdoptedRun, Capabilities, CommandSyntax, Engine, EventSender, Inventory, RunId,
    SlurmSyntax, StartCommand, StopCause,
};
use slotwise_model::SignalTarget;

use crate::directories::SupervisorDirectories;
use crate::hardware::Machine;
use crate::protocol::Change;
use connection::Poller;
use launch::Launcher;
use pool::Pool;
use threads::SharedPool;

pub struct Options {
    pub home: Home,
    /// The daemon runs as root, and serves every user.
    pub site: bool,
    /// Overrides the detected hardware, in `slurm.conf` syntax.
    pub node_spec: Option<String>,
}

/// Dropping the engine leaves the jobs running, for the next engine on the same home to adopt.
pub struct LocalEngine {
    pool: SharedPool,
    gpu_types_path: PathBuf,
}

impl LocalEngine {
    /// Only one engine may use a home at a time.
    pub fn new(options: Options, events: EventSender) -> anyhow::Result<LocalEngine> {
        ensure!(
            crate::processes::can_list_children(),
            "running jobs requires /proc and a kernel built with CONFIG_PROC_CHILDREN"
        );
        let (mut machine, probe) = Machine::detect(options.node_spec.as_deref())?;
        let gpu_types_path = options.home.state_directory().join("gpu-types.json");
        machine.restore_gpu_types(&gpu_types_path);
        let directories = SupervisorDirectories::from_home(&options.home)?;
        directories.create()?;
        let previous_supervisors = directories.list()?;
        let launcher = Launcher::new(machine, &options.home, options.site);
        let subtree = launcher.subtree.clone();
        let poller = Arc::new(Poller::new()?);
        let (reading_trigger, reading_requests) = mpsc::sync_channel(1);
        let pool =
            Pool::new(launcher, previous_supervisors, poller.clone(), reading_trigger, events);
        let pool = SharedPool::new(pool);
        if let Some(probe) = probe {
            threads::spawn_gpu_monitor(pool.clone(), probe, reading_requests)?;
        }
        threads::spawn_supervisor_monitor(pool.clone(), poller, directories, subtree)?;
        Ok(LocalEngine { pool, gpu_types_path })
    }
}

impl Engine for LocalEngine {
    fn name(&self) -> &'static str {
        "local"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            accepts_submissions: true,
            accepts_node_changes: true,
            assigns_ids: false,
            resolves_dependencies: false,
            follows_decisions: true,
            can_suspend: false,
            applies_job_settings: true,
            uses_policy_licenses: true,
            is_single_node: true,
        }
    }

    fn command_syntax(&self) -> &'static dyn CommandSyntax {
        &SlurmSyntax::Compatible
    }

    fn get_inventory(&mut self) -> Inventory {
        self.pool.lock().launcher.build_inventory()
    }

    fn configure(&mut self, policy: &Policy) {
        self.pool.lock().launcher.configure(policy);
    }

    fn adopt(&mut self, running: Vec<AdoptedRun>, _pending: Vec<AdoptedJob>) {
        let mut pool = self.pool.lock();
        pool.adopt(running);
        if let Err(error) = pool.launcher.machine.save_gpu_types(&self.gpu_types_path) {
            tracing::warn!(path = %self.gpu_types_path.display(), %error, "cannot save the GPU types");
        }
    }

    fn start(&mut self, start: StartCommand) {
        self.pool.lock().start(start);
    }

    fn signal(&mut self, run: RunId, signal: i32, target: SignalTarget) {
        self.pool.lock().apply_change_to_run(run, Change::Signal(signal, target));
    }

    fn stop(&mut self, run: RunId, cause: StopCause, grace: Duration) {
        self.pool.lock().apply_change_to_run(run, Change::Stop { cause, grace });
    }

    fn set_time_limit(&mut self, run: RunId, limit: Option<Duration>) {
        self.pool.lock().apply_change_to_run(run, Change::TimeLimit(limit));
    }

    fn warn_owner(&mut self, run: RunId, text: String) {
        self.pool.lock().apply_change_to_run(run, Change::Warn(text));
    }

    fn forget_run(&mut self, run: RunId) {
        self.pool.lock().forget(run);
    }
}

impl Drop for LocalEngine {
    fn drop(&mut self) {
        self.pool.lock().close();
    }
}
