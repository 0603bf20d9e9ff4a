//! The job record, as the daemon holds it in memory. Its stored form is defined in `format`.

use std::sync::Arc;

use slotwise_core::{Hold, Job, JobId, JobRef, Name, ResolvedJob, TaskSet, Time};
use slotwise_model::{Exit, JobEnd, JobState, LaunchOptions, Owner, RunView};

/// One run of a job or task or, for an array with `task` unset, the tasks that have not been split
/// from it. A task is split from its array record when it starts or is modified.
#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    /// Shared by all tasks of an array, and lists all of them.
    pub job: Arc<Job>,
    pub task: Option<u32>,
    pub raw_id: JobId,
    pub restarts: u32,
    pub state: JobState,
    /// The job was requeued after this run.
    pub superseded: bool,
    pub metadata: Arc<JobMetadata>,
    pub run_state: RunState,
}

/// A job's owner, launch options and resolved values. Similar jobs share one instance.
#[derive(Clone, Debug, PartialEq)]
pub struct JobMetadata {
    pub owner: Arc<Owner>,
    pub details: Arc<LaunchOptions>,
    /// True for a job with a script, false for a bare allocation.
    pub batch: bool,
    pub resolved: ResolvedJob,
}

/// The mutable state of a job. Large fields are boxed because they are `None` in most records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunState {
    /// The tasks that an array record represents.
    pub tasks: Option<Box<TaskSet>>,
    pub run: Option<Box<RunView>>,
    /// The engine has confirmed that the run started.
    pub is_start_confirmed: bool,
    /// The start of the maintenance because of which this run has a time limit that its job has not.
    pub limiting_maintenance: Option<Time>,
    pub termination: Option<Box<PendingTermination>>,
    pub end: Option<Box<JobEnd>>,
    /// The process that submitted a bare allocation.
    pub holder_pid: Option<u32>,
    /// Boot id of the machine when the run started or `holder_pid` was recorded.
    pub boot: Option<u32>,
    pub external_status: Option<Box<ExternalPendingStatus>>,
    /// The external scheduler's own name for the job, such as a pod's. It may change on a requeue.
    pub external_id: Option<Name>,
}

/// A requested termination: the final state to record for the run, and whether the job is requeued.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PendingTermination {
    pub state: JobState,
    /// The time at which the run is killed if it has not exited.
    pub deadline: Time,
    pub requeue: bool,
    /// The hold to apply when the job is requeued.
    pub hold: Option<Hold>,
    pub cancelled_by: Option<u32>,
    pub cause: Option<String>,
    /// Overrides the run's own exit status.
    pub exit: Option<Exit>,
}

/// The external scheduler's status of a pending job that Slotwise does not steer.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalPendingStatus {
    pub code: Name,
    pub expected_start: Option<Time>,
    /// Whether the core plans the job. If false, the core treats it as held.
    pub is_planned: bool,
}

/// Unique key of a record, even if the external scheduler reuses job ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordKey {
    pub raw_id: JobId,
    pub task: Option<u32>,
    pub submitted: Time,
    pub restarts: u32,
}

impl JobRecord {
    /// Creates the pending record of a newly submitted job.
    pub fn new(job: Arc<Job>, metadata: Arc<JobMetadata>) -> JobRecord {
        let tasks = job.array.as_ref().map(|array| Box::new(array.tasks.clone()));
        JobRecord {
            raw_id: job.id,
            job,
            task: None,
            restarts: 0,
            state: JobState::Pending,
            superseded: false,
            metadata,
            run_state: RunState { tasks, ..RunState::default() },
        }
    }

    pub fn reference(&self) -> JobRef {
        JobRef { id: self.job.id, task: self.task }
    }

    pub fn key(&self) -> RecordKey {
        let JobRecord { raw_id, task, restarts, .. } = *self;
        RecordKey { raw_id, task, submitted: self.job.submitted, restarts }
    }

    /// Whether this record is `job`, belongs to the array `job`, or includes the task `job`.
    pub fn covers(&self, job: JobRef) -> bool {
        let Some(task) = job.task else { return job.id == self.job.id || job.id == self.raw_id };
        let contains_task = self.run_state.tasks.as_ref().is_some_and(|tasks| tasks.contains(task));
        job.id == self.job.id && (self.task == job.task || contains_task)
    }

    /// The array tasks that this record represents. Empty for a job that is not an array.
    pub fn tasks(&self) -> TaskSet {
        match &self.run_state.tasks {
            Some(tasks) => TaskSet::clone(tasks),
            None => self.task.into_iter().collect(),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running | JobState::Completing)
    }

    /// Whether the job has a script and allows requeueing.
    pub fn is_requeueable(&self) -> bool {
        self.metadata.batch && !self.job.no_requeue
    }
}
