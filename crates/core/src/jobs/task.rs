//! The scheduler's record of one job, array or array task.

use std::sync::Arc;

use crate::admission::Admission;
use crate::plan::ResourceSet;
use crate::policy::PreemptMode;
use crate::queue::Eligibility;
use crate::{AdmissionError, Hold, Job, JobRef, PendingReason, ResourceVector, Run, TaskSet, Time};

#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub job: Arc<Job>,
    pub admission: Arc<Admission>,
    pub state: TaskState,
}

impl Task {
    pub fn is_requeued_on_preemption(&self) -> bool {
        self.admission.association.rules.preempt == Some(PreemptMode::Requeue)
            && !self.job.no_requeue
    }
}

#[derive(Clone, Debug)]
pub(crate) enum TaskState {
    /// Transient between two other states; for an array, its tasks may be queued.
    Unblocked,
    Blocked(BlockReason),
    Queued(Eligibility),
    Running(Box<RunningJob>),
}

impl TaskState {
    pub(super) fn wakeup_time(&self) -> Option<Time> {
        match *self {
            TaskState::Blocked(
                BlockReason::Begin(at) | BlockReason::StartRejected { retry_at: at, .. },
            ) => Some(at),
            _ => None,
        }
    }
}

/// Why a job is not in the queue.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum BlockReason {
    Invalid(Box<AdmissionError>),
    Held(Hold),
    Begin(Time),
    Dependency(JobRef),
    DependencyNeverSatisfied(JobRef),
    /// The dependency appears satisfied, but the external scheduler has not confirmed it.
    Unconfirmed,
    StartRejected {
        reason: Box<PendingReason>,
        retry_at: Time,
    },
}

impl BlockReason {
    pub fn to_pending_reason(&self, now: Time) -> PendingReason {
        match *self {
            BlockReason::Invalid(ref error) => PendingReason::Invalid { error: (**error).clone() },
            BlockReason::Held(by) => PendingReason::Held { by },
            BlockReason::Begin(at) => PendingReason::BeginTime { at, remaining: at - now },
            BlockReason::Dependency(on) => PendingReason::Dependency { on },
            BlockReason::DependencyNeverSatisfied(cause) => {
                PendingReason::DependencyNeverSatisfied { cause, failed_tasks: TaskSet::default() }
            }
            BlockReason::Unconfirmed => PendingReason::DependencyUnconfirmed,
            BlockReason::StartRejected { ref reason, .. } => (**reason).clone(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RunningJob {
    pub run: Run,
    /// Empty if the job holds no license.
    pub licenses: ResourceVector,
    /// The planned end.
    pub end: Time,
    /// The time by which the job must end, if it is being preempted.
    pub preemption_deadline: Option<Time>,
    /// The fair-share usage that the job accrues per second.
    pub charge_rate: f64,
    pub is_externally_preemptible: bool,
}

impl RunningJob {
    /// When the job reaches its time limit or its preemption deadline.
    pub fn compute_due_time(&self, admission: &Admission) -> Time {
        (self.run.start + admission.planned_duration())
            .min(self.preemption_deadline.unwrap_or(Time::MAX))
    }

    pub fn resources(&self) -> ResourceSet<'_> {
        ResourceSet { nodes: &self.run.allocation, licenses: &self.licenses }
    }
}
