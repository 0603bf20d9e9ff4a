//! Runs jobs on one machine.
//!
//! The daemon is never a job's parent. Its [`LocalEngine`] assigns each run to a supervisor: a
//! small process that runs one job at a time, is reused, and outlives the daemon. The supervisor
//! starts the script and the tasks of every `srun` ([`slotwise_step`]), enforces the time limit,
//! and reports the end only when no process is left.
//!
//! A supervisor records each run in its journal before it starts it, and again when it ends. So
//! whichever process is killed, the next daemon can distinguish a run that never started from one
//! that did.

mod cgroup;
mod directories;
mod engine;
#[cfg(test)]
mod golden;
mod hardware;
mod journal;
mod processes;
mod protocol;
mod supervisor;
mod wire;

pub use engine::{LocalEngine, Options};
pub use processes::detach_from_parent;
pub use protocol::SUPERVISE;
pub use supervisor::supervise;
