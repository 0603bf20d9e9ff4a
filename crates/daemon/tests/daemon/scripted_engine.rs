//! An engine that runs nothing. It records the daemon's commands, and the test sends its events.

use std::sync::mpsc::Sender;

use slotwise_core::insight::JobChange;
use slotwise_core::{Duration, JobRef, Name, Policy};
use slotwise_engine::{
    AdoptedJob, AdoptedRun, Capabilities, ChangeTarget, CommandSyntax, Engine, Inventory,
    Operation, RunId, SharedHealth, StartCommand, StopCause,
};
use slotwise_model::SignalTarget;

/// A job with its external id.
pub type Adopted = (JobRef, Option<Name>);

#[derive(Debug, PartialEq)]
pub enum Command {
    Adopt { running: Vec<Adopted>, pending: Vec<Adopted> },
    Start(RunId),
    Signal(RunId),
    Stop(RunId, StopCause),
    SetTimeLimit(RunId),
}

pub struct ScriptedEngine {
    pub capabilities: Capabilities,
    pub inventory: Inventory,
    pub commands: Sender<Command>,
    pub health: SharedHealth,
}

impl ScriptedEngine {
    fn record(&self, command: Command) {
        self.commands.send(command).unwrap();
    }
}

impl Engine for ScriptedEngine {
    fn name(&self) -> &'static str {
        "Orchestrator"
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn command_syntax(&self) -> &'static dyn CommandSyntax {
        &OrchestratorSyntax
    }

    fn get_inventory(&mut self) -> Inventory {
        self.inventory.clone()
    }

    fn configure(&mut self, _: &Policy) {}

    fn adopt(&mut self, running: Vec<AdoptedRun>, pending: Vec<AdoptedJob>) {
        self.record(Command::Adopt {
            running: running.into_iter().map(|run| (run.id.job, run.external_id)).collect(),
            pending: pending.into_iter().map(|job| (job.job, job.external_id)).collect(),
        });
    }

    fn start(&mut self, start: StartCommand) {
        self.record(Command::Start(start.id));
    }

    fn signal(&mut self, run: RunId, _: i32, _: SignalTarget) {
        self.record(Command::Signal(run));
    }

    fn stop(&mut self, run: RunId, cause: StopCause, _: Duration) {
        self.record(Command::Stop(run, cause));
    }

    fn set_time_limit(&mut self, run: RunId, _: Option<Duration>) {
        self.record(Command::SetTimeLimit(run));
    }

    fn forget_run(&mut self, _: RunId) {}

    fn share_health(&self) -> SharedHealth {
        self.health.clone()
    }
}

struct OrchestratorSyntax;

impl CommandSyntax for OrchestratorSyntax {
    fn name_commands(&self, operation: Operation) -> &'static str {
        match operation {
            Operation::Submit => "orchctl create",
            Operation::ChangeJobs => "orchctl patch",
            Operation::ChangeNodes => "orchctl cordon",
        }
    }

    fn format_change(&self, target: &ChangeTarget, change: &JobChange) -> Option<String> {
        let JobChange::TimeLimit(limit) = change else { return None };
        Some(format!("orchctl patch {} --deadline {}", target.external_id.as_ref()?, limit.0))
    }
}
