//! The output of a scheduling cycle: decisions for the engine to execute.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Allocation, Duration, JobRef, Name, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Start the job. The scheduler counts it as running unless the engine rejects the start.
    Start(JobRef, Run),
    /// `job`, which the previous decision started, gets only `limit`, no less than its minimum.
    ShortenTimeLimit { job: JobRef, limit: Duration },
    /// Warn `job` now and stop it at `deadline`; then report it as requeued or finished.
    Preempt { job: JobRef, preemptor: JobRef, deadline: Time, requeue: bool },
    /// `job` is guaranteed to start by `start`. The only action is to persist the scheduler
    /// snapshot.
    Guarantee { job: JobRef, start: Time },
    /// The dependency of `job` can never be satisfied, because of job `cause`. It stays pending
    /// until it is updated or cancelled.
    DependencyNeverSatisfied { job: JobRef, cause: JobRef },
}

/// Where, when and why a job runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub start: Time,
    pub allocation: Allocation,
    pub partition: Name,
    pub kind: StartKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StartKind {
    #[default]
    InOrder,
    /// Ahead of a job of higher priority.
    Backfilled,
    /// In the interactive pool.
    #[serde(rename = "from_reserve")]
    FromPool,
    /// On idle resources of the interactive pool, until an interactive job needs them.
    Borrowed,
    /// On buy-in nodes that the job's user owns.
    AsOwner,
    /// On buy-in nodes that others own.
    AsGuest,
    /// In an advance reservation.
    InReservation,
    /// Started by an external scheduler.
    #[serde(rename = "foreign")]
    External,
}
