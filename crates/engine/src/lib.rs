//! The interface between the daemon and whatever runs jobs. The daemon sends commands through
//! [`Engine`], each only after it has stored the decision. An engine replies with [`Event`]s from
//! its own threads.

mod capabilities;
mod command;
mod event;
mod external;
mod health;
mod slurm_syntax;
mod syntax;

use slotwise_core::{Duration, Policy};
use slotwise_model::SignalTarget;

pub use capabilities::Capabilities;
pub use command::*;
pub use event::*;
pub use external::*;
pub use health::SharedHealth;
pub use slotwise_model::Visibility;
pub use slurm_syntax::SlurmSyntax;
pub use syntax::*;

/// Every method is called on the daemon's single scheduling thread and must not block. A command
/// may be repeated after a restart, and may refer to a run that has just ended.
pub trait Engine: Send {
    /// The display name, as in "Slurm runs this cluster".
    fn name(&self) -> &'static str;

    fn capabilities(&self) -> Capabilities;

    fn command_syntax(&self) -> &'static dyn CommandSyntax;

    /// Returns the hardware at start-up. Later changes are sent as [`Event::Inventory`].
    fn get_inventory(&mut self) -> Inventory;

    /// Called at start-up, before `adopt`, and whenever a new policy takes effect.
    fn configure(&mut self, policy: &Policy);

    /// Called once, before any other command, with the jobs that the store lists as running or
    /// pending. The engine must send an [`Event::Ended`] for each run, immediately if the run has
    /// ended or never started.
    fn adopt(&mut self, running: Vec<AdoptedRun>, pending: Vec<AdoptedJob>);

    /// The engine replies with [`Event::Started`] and later [`Event::Ended`], or with the latter
    /// alone.
    fn start(&mut self, start: StartCommand);

    fn signal(&mut self, run: RunId, signal: i32, target: SignalTarget);

    /// Asks the run to terminate, and kills it after `grace`.
    fn stop(&mut self, run: RunId, cause: StopCause, grace: Duration);

    /// `limit` is measured from the run's start. The engine enforces time limits itself.
    fn set_time_limit(&mut self, run: RunId, limit: Option<Duration>);

    /// Called once the end of `run` is durably stored, so that the engine may delete its own record
    /// of it.
    fn forget_run(&mut self, run: RunId);

    /// Shows a warning to the run's owner. A run gets each `text` at most once.
    fn warn_owner(&mut self, _run: RunId, _text: String) {}

    /// Delivers the pending reasons requested by [`Event::ReasonsRequested`].
    fn explain(&mut self, _explanations: Vec<PendingExplanation>) {}

    /// Returns the health that the engine keeps up to date.
    fn share_health(&self) -> SharedHealth {
        SharedHealth::default()
    }

    /// The last call in an orderly stop. It may block for a few seconds.
    fn shut_down(&mut self) {}
}
