//! The lifecycle states of a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slotwise_core::Outcome;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Pending,
    Running,
    /// The job is being terminated and still holds its resources.
    Completing,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    NodeFail,
    Preempted,
    /// In history, an earlier run of a requeued job.
    Requeued,
    /// The job was removed, because it could no longer end by its deadline.
    Deadline,
}

impl JobState {
    /// Each state with Slurm's name and short code for it.
    pub const ALL: [(JobState, &'static str, &'static str); 12] = [
        (JobState::Pending, "PENDING", "PD"),
        (JobState::Running, "RUNNING", "R"),
        (JobState::Completing, "COMPLETING", "CG"),
        (JobState::Completed, "COMPLETED", "CD"),
        (JobState::Failed, "FAILED", "F"),
        (JobState::Cancelled, "CANCELLED", "CA"),
        (JobState::Timeout, "TIMEOUT", "TO"),
        (JobState::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
        (JobState::NodeFail, "NODE_FAIL", "NF"),
        (JobState::Preempted, "PREEMPTED", "PR"),
        (JobState::Requeued, "REQUEUED", "RQ"),
        (JobState::Deadline, "DEADLINE", "DL"),
    ];

    pub const ACTIVE: [JobState; 3] = [JobState::Pending, JobState::Running, JobState::Completing];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn code(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    /// Parses a state name or short code, ignoring case.
    pub fn parse(text: &str) -> Option<JobState> {
        let matches_text = |spelling: &str| spelling.eq_ignore_ascii_case(text);
        Self::ALL
            .iter()
            .find(|(_, name, code)| matches_text(name) || matches_text(code))
            .map(|(state, ..)| *state)
    }

    pub fn has_ended(self) -> bool {
        !Self::ACTIVE.contains(&self)
    }

    /// Whether the job was killed for exceeding its time or memory limit.
    pub fn is_overrun(self) -> bool {
        matches!(self, JobState::Timeout | JobState::OutOfMemory)
    }

    pub fn outcome(self) -> Outcome {
        if self == JobState::Completed { Outcome::Succeeded } else { Outcome::Failed }
    }
}
