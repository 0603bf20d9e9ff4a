//! The [`Engine`] implementation, which only forwards commands to the worker thread that calls
//! Slurm.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration as StdDuration;

use slotwise_core::policy::{Account, Qos};
use slotwise_core::{Duration, Name, Policy};
use slotwise_engine::{
    AdoptedJob, AdoptedRun, Capabilities, CommandSyntax, Engine, EventSender, Inventory,
    PendingExplanation, RunId, SharedHealth, SlurmSyntax, StartCommand, StopCause,
};
use slotwise_model::SignalTarget;

use crate::Error;
use crate::options::Options;
use crate::steer::{Eviction, Gate};
use crate::worker::{RecoveredJobs, Worker, WorkerCommand};

const FIRST_LISTING_TIMEOUT: StdDuration = StdDuration::from_secs(30);

pub struct SlurmEngine {
    commands: Sender<WorkerCommand>,
    inventory: Inventory,
    /// The accounts and QOS of the current policy.
    associations: (BTreeMap<Name, Account>, BTreeMap<Name, Qos>),
    /// Set while this daemon holds the gate.
    is_steering: Arc<AtomicBool>,
    /// `None` in watch mode.
    gate: Option<Gate>,
    health: SharedHealth,
}

impl SlurmEngine {
    /// With `options.steer`, fails unless the cluster is set up for steering and, without
    /// `options.standby`, no other daemon holds the gate.
    pub fn new(options: Options, events: EventSender) -> Result<SlurmEngine, Error> {
        let (commands, receiver) = mpsc::channel();
        let (is_steering, health) = (Arc::<AtomicBool>::default(), SharedHealth::default());
        let worker = Worker::new(options, events, is_steering.clone(), health.clone())?;
        let (inventory, gate) = (worker.inventory().clone(), worker.gate().cloned());
        thread::spawn(move || worker.run(&receiver));
        let associations = Default::default();
        Ok(SlurmEngine { commands, inventory, associations, is_steering, gate, health })
    }

    fn send(&self, command: WorkerCommand) {
        // If the worker has panicked, heartbeats go unanswered and the gate is no longer renewed.
        let _ = self.commands.send(command);
    }
}

impl Engine for SlurmEngine {
    fn name(&self) -> &'static str {
        "Slurm"
    }

    fn capabilities(&self) -> Capabilities {
        let follows_decisions = self.is_steering.load(Ordering::Relaxed);
        Capabilities { follows_decisions, ..Capabilities::WATCH_ONLY }
    }

    fn command_syntax(&self) -> &'static dyn CommandSyntax {
        &SlurmSyntax::Native
    }

    fn get_inventory(&mut self) -> Inventory {
        self.inventory.clone()
    }

    fn configure(&mut self, policy: &Policy) {
        self.gate.iter().for_each(|gate| gate.set_lease(policy.steering.lease));
        let latest = (policy.accounts.clone(), policy.qos.clone());
        if latest != self.associations {
            self.associations = latest;
            self.send(WorkerCommand::ResendPendingJobs);
        }
    }

    fn adopt(&mut self, running: Vec<AdoptedRun>, pending: Vec<AdoptedJob>) {
        let running = running.into_iter().map(|adopted| adopted.id).collect();
        let pending = pending.iter().map(|adopted| adopted.job).collect();
        self.gate.iter().for_each(Gate::start);
        let (_done, done_receiver) = mpsc::channel();
        self.send(WorkerCommand::Adopt(RecoveredJobs { running, pending, _done }));
        // Wait for the first listing, so that the daemon's first scheduling cycle does not use a
        // stale queue.
        let _ = done_receiver.recv_timeout(FIRST_LISTING_TIMEOUT);
    }

    fn start(&mut self, start: StartCommand) {
        self.send(WorkerCommand::Start(Box::new(start)));
    }

    fn signal(&mut self, run: RunId, signal: i32, target: SignalTarget) {
        self.send(WorkerCommand::Signal(run, signal, target));
    }

    fn stop(&mut self, run: RunId, cause: StopCause, grace: Duration) {
        let now = slotwise_model::now();
        let (requeue, deadline) = match cause {
            StopCause::Preempted { requeue, deadline } => (requeue, deadline),
            StopCause::Requeued | StopCause::NodeDown => (true, now + grace),
            StopCause::Cancelled | StopCause::Finished => (false, now + grace),
        };
        self.send(WorkerCommand::Evict(Eviction { run, requeue, deadline }));
    }

    fn set_time_limit(&mut self, run: RunId, limit: Option<Duration>) {
        self.send(WorkerCommand::SetTimeLimit(run, limit));
    }

    /// No-op: Slurm purges its own job records.
    fn forget_run(&mut self, _: RunId) {}

    fn explain(&mut self, explanations: Vec<PendingExplanation>) {
        self.send(WorkerCommand::Explain(explanations));
    }

    fn share_health(&self) -> SharedHealth {
        self.health.clone()
    }

    fn shut_down(&mut self) {
        self.gate.iter().for_each(Gate::stop);
    }
}
