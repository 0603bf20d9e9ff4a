//! State transitions of running jobs.

use std::sync::Arc;

use super::Scheduler;
use crate::admission::Admission;
use crate::jobs::{RunningJob, Task, TaskState};
use crate::{AdmissionError, Decision, Duration, Job, JobRef, ResolvedJob, Run, Time};

/// A job still running past its time limit is assumed to run at least this much longer.
const MIN_OVERRUN_EXTENSION: Duration = Duration(30);

impl Scheduler {
    /// Does nothing unless `id` is a job or a split task.
    pub(crate) fn start_running(&mut self, id: JobRef, run: Run) {
        let Some(Task { job, admission, .. }) =
            self.jobs.get(id).filter(|task| task.job.array.is_some() == id.task.is_some())
        else {
            return;
        };
        let (association, config) = (&admission.association, &self.config);
        let end = (run.start + admission.planned_duration()).max(self.plan.now + Duration(1));
        let preemption = &config.policy.external_preemption;
        let running = RunningJob {
            licenses: config.resolve_licenses(&job.request),
            end,
            preemption_deadline: None,
            charge_rate: config.compute_billing_rate(&job.request, &run.allocation)
                * association.rules.charge,
            is_externally_preemptible: preemption
                .get_rule(&run.partition, &association.qos)
                .is_some(),
            run,
        };

        self.plan.occupy(running.resources(), end);
        self.accounting.start_run(job, admission, &running.run, running.charge_rate);
        self.running.insert(id, admission, &running);
        self.set_state(id, TaskState::Running(Box::new(running)));
        self.dependencies.notify_dependents(id, &self.jobs);
    }

    /// Releases the resources of job `id`, and leaves it `Unblocked`.
    pub(super) fn stop_running(&mut self, id: JobRef) -> Option<Box<RunningJob>> {
        let (Task { job, admission, .. }, running) = self.jobs.get_running(id)?;

        self.plan.vacate(running.resources(), running.end);
        self.accounting.stop_run(job, admission, &running.run, running.charge_rate, self.plan.now);
        self.running.remove(id, admission, running);
        self.guarantees.record_release();
        match self.set_state(id, TaskState::Unblocked)? {
            TaskState::Running(running) => Some(running),
            _ => None,
        }
    }

    /// Repeats admission, because the job or the policy may have changed during the run.
    pub(super) fn readmit(&mut self, id: JobRef) {
        let Some(job) = self.get_job(id).cloned() else { return };
        let admission = Arc::new(self.admitter.admit_unconditionally(&job, &mut self.accounting));
        self.replace_record(id, &job, &admission, 1);
    }

    /// Marks job `id` as preempted and moves its planned end to `deadline`.
    pub(crate) fn preempt(&mut self, id: JobRef, deadline: Time) {
        // The resources are not free at the current instant, however short the grace time.
        let release_time = deadline.max(self.plan.now + Duration(1));
        self.update_planned_end(id, |_, running| {
            running.preemption_deadline = Some(deadline);
            running.end.min(release_time)
        });
    }

    /// Extends the planned end of each job that is still running past it.
    pub(super) fn extend_overruns(&mut self) {
        let now = self.plan.now;
        while let Some(id) = self.running.find_overrun(now) {
            self.update_planned_end(id, |admission, running| {
                now + (now - running.compute_due_time(admission)).max(MIN_OVERRUN_EXTENSION)
            });
        }
    }

    /// An admin may give a running job more time than its partition or QOS allows.
    pub(super) fn update_running(
        &mut self,
        id: JobRef,
        old: &Task,
        job: Arc<Job>,
    ) -> Result<ResolvedJob, AdmissionError> {
        if (&job.request, &job.user, &job.account, &job.qos)
            != (&old.job.request, &old.job.user, &old.job.account, &old.job.qos)
        {
            return Err(AdmissionError::Running(id));
        }
        let mut admission = old.admission.clone();
        if job.time_limit != old.job.time_limit {
            Arc::make_mut(&mut admission).time_limit =
                job.time_limit.filter(|limit| *limit != Duration::MAX);
            if let TaskState::Running(running) = &old.state {
                self.accounting.count_against_limits(&old.job, &old.admission, &running.run, -1);
                self.accounting.count_against_limits(&job, &admission, &running.run, 1);
            }
        }
        let resolved = admission.resolve_job(&job, &self.config);
        self.jobs.replace_record(id, job.clone(), admission);
        let min_end = self.plan.now + Duration(1);
        self.update_planned_end(id, |admission, running| {
            running.compute_due_time(admission).max(min_end)
        });
        self.dependencies.update_job(&old.job, &job, id.task.is_none(), &self.jobs);
        self.guarantees.record_release();
        Ok(resolved)
    }

    /// Gives a job that has just started a shorter time limit.
    pub(crate) fn shorten_time_limit(&mut self, id: JobRef, limit: Duration) {
        let Some(task) = self.jobs.get(id).cloned() else { return };
        let job = Arc::new(Job { time_limit: Some(limit), ..Job::clone(&task.job) });
        if self.update_running(id, &task, job).is_ok() {
            self.decisions.push(Decision::ShortenTimeLimit { job: id, limit });
        }
    }

    fn update_planned_end(
        &mut self,
        id: JobRef,
        compute_end: impl FnOnce(&Admission, &mut RunningJob) -> Time,
    ) {
        let Some((admission, running)) = self.jobs.get_running_mut(id) else { return };
        self.running.remove(id, admission, running);
        let end = compute_end(admission, running);
        self.plan.move_end(running.resources(), running.end, end);
        running.end = end;
        self.running.insert(id, admission, running);
    }
}
