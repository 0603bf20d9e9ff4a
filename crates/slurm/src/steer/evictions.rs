//! Stops preempted jobs. Slurm sends SIGTERM and, `KillWait` later, SIGKILL; for a longer grace
//! period, Slotwise first sends its own SIGTERM.

use std::collections::BTreeMap;

use slotwise_core::{JobRef, Time};
use slotwise_engine::RunId;
use slotwise_model::JobState;
use tracing::warn;

use crate::Error;
use crate::command::{build_command, capture_output, run_scontrol};
use crate::poller::Poller;
use crate::read::{JobRow, Phase};

pub struct Eviction {
    pub run: RunId,
    pub requeue: bool,
    /// The time by which all processes of the job should have exited.
    pub deadline: Time,
}

#[derive(Default)]
pub struct Evictions(BTreeMap<JobRef, ActiveEviction>);

struct ActiveEviction {
    eviction: Eviction,
    is_signaled: bool,
    has_failed: bool,
}

impl Evictions {
    pub fn add(&mut self, eviction: Eviction) {
        let job = eviction.run.job;
        let is_signaled = self.0.get(&job).is_some_and(|earlier| earlier.is_signaled);
        self.0.insert(job, ActiveEviction { eviction, is_signaled, has_failed: false });
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobRef> {
        self.0.keys().copied()
    }

    pub fn will_requeue(&self, row: &JobRow) -> bool {
        self.0.get(&row.job()).is_some_and(|active| active.should_requeue(row.phase()))
    }

    /// The rows of [`Evictions::jobs`] must have just been refreshed.
    pub fn advance(&mut self, poller: &mut Poller) {
        let kill_time = slotwise_model::now() + poller.site.config.kill_wait();
        self.0.retain(|job, active| {
            let row = poller.queue.get(*job);
            let phase =
                row.filter(|row| row.restarts() <= active.eviction.run.restarts).map(JobRow::phase);
            let is_in_progress = phase.is_some_and(|phase| {
                active.advance(phase, kill_time).unwrap_or_else(|error| {
                    if !std::mem::replace(&mut active.has_failed, true) {
                        warn!(%job, %error, "cannot preempt the job");
                    }
                    phase == Phase::Running
                })
            });
            if !is_in_progress {
                poller.force_report(*job);
            }
            is_in_progress
        });
    }
}

impl ActiveEviction {
    /// Returns whether the eviction is still in progress.
    fn advance(&mut self, phase: Phase, kill_time: Time) -> Result<bool, Error> {
        let Eviction { run, requeue, deadline } = self.eviction;
        let evict = || match requeue {
            true => run_scontrol(["requeue", &run.job.to_string()]).map(|_| false),
            false => run_scancel(run.job, &[]).map(|()| false),
        };
        match phase {
            Phase::Running if deadline <= kill_time => evict(),
            Phase::Running if !self.is_signaled => {
                run_scancel(run.job, &["--full", "--signal=TERM"])?;
                self.is_signaled = true;
                Ok(true)
            }
            Phase::Running | Phase::Completing => Ok(true),
            // The job may be pinned and about to start.
            Phase::Pending => Ok(deadline > slotwise_model::now()),
            Phase::Ended(_) if self.should_requeue(phase) => evict(),
            Phase::Ended(_) => Ok(false),
        }
    }

    /// As under Slurm's own preemption, a job that exits after the SIGTERM is requeued. A failed
    /// job is requeued even if not `is_signaled`, because an earlier daemon may have signaled it.
    fn should_requeue(&self, phase: Phase) -> bool {
        let exited_on_signal = self.is_signaled && phase == Phase::Ended(JobState::Completed);
        self.eviction.requeue && (exited_on_signal || phase == Phase::Ended(JobState::Failed))
    }
}

pub fn run_scancel(job: impl ToString, options: &[&str]) -> Result<(), Error> {
    capture_output(build_command("scancel").args(options).arg(job.to_string())).map(drop)
}
