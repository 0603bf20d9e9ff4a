//! The commands that the daemon suggests to an engine's users.

use std::sync::Arc;

use slotwise_core::insight::JobChange;
use slotwise_core::{Job, JobRef, Name};

/// Separate from [`Engine`](crate::Engine), because advice is formatted off the scheduling thread.
pub trait CommandSyntax: Sync {
    /// Names the commands for `operation`, to follow the words "use its".
    fn name_commands(&self, operation: Operation) -> &'static str;

    /// What must precede each command, for a user who has only `slotwise` on PATH.
    fn get_command_prefix(&self) -> &'static str {
        ""
    }

    /// Formats the command that applies `change` or, for a hypothetical job, the submission option.
    /// Returns `None` if none applies exactly that change.
    fn format_change(&self, target: &ChangeTarget, change: &JobChange) -> Option<String>;
}

/// A request that the daemon refuses if the engine lacks the capability for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Submit,
    ChangeJobs,
    ChangeNodes,
}

/// The job to which a suggested change applies.
#[derive(Clone, Debug)]
pub struct ChangeTarget {
    /// `None` for a hypothetical job.
    pub id: Option<JobRef>,
    pub external_id: Option<Name>,
    pub job: Arc<Job>,
    /// The number of tasks (processes), if the job requested one.
    pub task_count: Option<u32>,
}
