//! Job control by owners and admins: cancel, signal, requeue, hold, release and update.

use slotwise_api::{Action, ApiError, AuditEvent, ChangeResult, Update};
use slotwise_core::{Duration, Hold, Job, JobRef};
use slotwise_engine::Operation;
use slotwise_model::{Exit, JobEnd, JobState, LaunchOptions, Owner};
use slotwise_render::Describe;
use slotwise_store::{JobRecord, PendingTermination};

use super::update::{apply_update, reconcile_task_layout};
use super::validation::check_description_size;
use crate::audit::{Actor, AuditLog};
use crate::dispatcher::Dispatcher;
use crate::error::ApiResult;
use crate::jobs::{Jobs, get_run_id};
use crate::requester::Requester;
use crate::selection::JobSelector;

/// The highest signal number on Linux.
const MAX_SIGNAL: i32 = 64;

pub struct JobControl<'a> {
    jobs: &'a mut Jobs,
    dispatcher: &'a mut Dispatcher,
    audit: &'a mut AuditLog,
    requester: Requester,
}

impl<'a> JobControl<'a> {
    /// Fails unless the engine lets the daemon change jobs.
    pub fn new(
        jobs: &'a mut Jobs,
        dispatcher: &'a mut Dispatcher,
        audit: &'a mut AuditLog,
        requester: Requester,
    ) -> ApiResult<Self> {
        dispatcher.require_support(Operation::ChangeJobs)?;
        Ok(JobControl { jobs, dispatcher, audit, requester })
    }

    pub fn change_jobs(&mut self, selector: &JobSelector, action: &Action) -> ChangeResult {
        let mut changed = ChangeResult::default();
        if selector.jobs.is_empty() {
            let matching = self.jobs.table().iter().filter(|record| selector.matches(record));
            let targets = matching.map(JobRecord::reference).collect();
            // A filter that lists users explicitly targets their jobs, so a permission error must
            // be reported.
            if let Some(failure @ (_, ApiError::Forbidden(_))) =
                self.change_targets(targets, action, &mut changed.count)
                && !selector.users.is_empty()
            {
                changed.failures.push(failure);
            }
        }
        // Highest id first, so that cancelling a dependency chain leaves no job with an
        // unsatisfiable dependency.
        for &job in selector.jobs.iter().rev() {
            if let Err(error) = self.change_by_id(selector, job, action, &mut changed.count) {
                changed.failures.push((job, error));
            }
        }
        changed.failures.reverse();
        changed
    }

    /// For an array, succeeds if at least one task was changed.
    fn change_by_id(
        &mut self,

        selector: &JobSelector,
        job: JobRef,
        action: &Action,
        count: &mut usize,
    ) -> ApiResult<()> {
        if self.jobs.table().iter_covering(job).next().is_none() {
            return self.change_ended_job(job, action, count);
        }
        let matching =
            self.jobs.table().iter_covering(job).filter(|record| selector.matches(record));
        let targets = matching.map(|it| JobRef { id: it.job.id, task: it.task.or(job.task) });
        self.change_targets(targets.collect(), action, count)
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Returns a failure only if no target was changed.
    fn change_targets(
        &mut self,

        targets: Vec<JobRef>,
        action: &Action,
        count: &mut usize,
    ) -> Option<(JobRef, ApiError)> {
        let (initial_count, mut failure) = (*count, None);
        for job in targets.into_iter().rev() {
            let owner =
                self.jobs.table().iter_covering(job).next().map(|it| it.metadata.owner.clone());
            match self.apply_action(job, action) {
                Ok(()) => {
                    self.record_admin_action(job, &owner.unwrap_or_default(), action);
                    *count += 1;
                }
                Err(error) => failure = Some((job, error)),
            }
        }
        failure.filter(|_| *count == initial_count)
    }

    fn apply_action(&mut self, job: JobRef, action: &Action) -> ApiResult<()> {
        let record = self.jobs.table().iter_covering(job).next().ok_or(ApiError::Ended(job))?;
        self.requester.require_owner(record)?;
        let (run, is_running) = (get_run_id(record), record.is_running());
        let is_ending = record.state == JobState::Completing
            && record.run_state.termination.as_ref().is_some_and(|it| !it.requeue);
        let cancelled_by = Some(self.requester.caller().uid);
        match *action {
            Action::Cancel | Action::Finish(_) if is_ending => {}
            Action::Cancel if is_running => {
                let termination = self.jobs.build_termination(JobState::Cancelled);
                self.stop_run(job, PendingTermination { cancelled_by, ..termination });
            }
            Action::Finish(_) if record.metadata.batch => {
                return Err(ApiError::Invalid(format!("job {job} ends when its script does")));
            }
            Action::Finish(exit) if is_running => self.finish_allocation(job, exit),
            Action::Cancel | Action::Finish(_) => {
                self.jobs.cancel_pending(job, JobEnd { cancelled_by, ..JobEnd::default() });
            }
            Action::Signal { signal, .. } if !(0..=MAX_SIGNAL).contains(&signal) => {
                return Err(ApiError::Invalid(format!("there is no signal {signal}")));
            }
            Action::Signal { signal, target } if is_running => {
                self.dispatcher.signal_run(run, signal, target);
            }
            Action::Requeue { .. } if !record.is_requeueable() => {
                return Err(ApiError::NotRequeueable(job));
            }
            Action::Requeue { .. } if is_ending => return Err(ApiError::Ended(job)),
            Action::Requeue { hold } if is_running => {
                let hold = hold.then(|| self.get_hold_kind(record, false));
                let termination = self.jobs.build_termination(JobState::Requeued);
                self.stop_run(job, PendingTermination { requeue: true, hold, ..termination });
            }
            Action::Signal { .. } | Action::Requeue { .. } => {
                return Err(ApiError::NotRunning(job));
            }
            Action::Hold { .. } | Action::Release if is_running => {
                return Err(ApiError::NotPending(job));
            }
            Action::Hold { as_user } => {
                return self.set_hold(job, Some(self.get_hold_kind(record, as_user)));
            }
            Action::Release => return self.set_hold(job, None),
            Action::Update(ref update) => return self.update_job(job, update),
        }
        Ok(())
    }

    /// `srun` and `salloc` finish their own allocations, which is no admin's action.
    fn record_admin_action(&mut self, job: JobRef, owner: &Owner, action: &Action) {
        let caller = self.requester.caller();
        let is_routine = matches!(action, Action::Finish(_)) && owner.has_uid(caller.uid);
        if self.requester.is_admin() && !is_routine {
            let actor = Actor::User(caller);
            self.audit.record_for_job(AuditEvent::Admin, actor, (job, owner), action.describe());
        }
    }

    fn finish_allocation(&mut self, job: JobRef, exit: Exit) {
        let requested =
            self.jobs.table().get(job).and_then(|record| record.run_state.termination.as_deref());
        let state = if exit.is_success() { JobState::Completed } else { JobState::Failed };
        let termination = requested.cloned().unwrap_or_else(|| self.jobs.build_termination(state));
        self.stop_run(job, PendingTermination { exit: Some(exit), ..termination });
    }

    /// The only action allowed on an ended job is a requeue, within `history.linger` of its end.
    fn change_ended_job(
        &mut self,

        job: JobRef,
        action: &Action,
        count: &mut usize,
    ) -> ApiResult<()> {
        let (mut recently_ended, mut is_known) = (Vec::new(), false);
        let since = self.jobs.get_time_ago(self.jobs.policy().history.min_job_age);
        self.jobs.table().for_each_ended(job, |record| {
            is_known = true;
            let is_recent = record.run_state.end.as_ref().is_some_and(|end| end.time >= since);
            if is_recent && matches!(action, Action::Requeue { .. }) {
                recently_ended.push(record.clone());
            }
        })?;
        let (&Action::Requeue { hold }, false) = (action, recently_ended.is_empty()) else {
            return Err(if is_known { ApiError::Ended(job) } else { ApiError::NoSuchJob(job) });
        };
        for record in recently_ended {
            self.requester.require_owner(&record)?;
            if !record.is_requeueable() {
                return Err(ApiError::NotRequeueable(job));
            }
            // Tasks that were cancelled together share one record, from which a single task cannot
            // be split.
            let is_in_array_record = job.task.is_some() && record.task.is_none();
            if is_in_array_record || self.jobs.load_payload(record.job.id).is_err() {
                return Err(ApiError::Ended(job));
            }
            let hold = hold.then(|| self.get_hold_kind(&record, false));
            let (job, owner) = (record.reference(), record.metadata.owner.clone());
            self.jobs.requeue_ended(record, hold)?;
            self.record_admin_action(job, &owner, action);
            *count += 1;
        }
        Ok(())
    }

    fn set_hold(&mut self, job: JobRef, hold: Option<Hold>) -> ApiResult<()> {
        let record = self.jobs.table().iter_covering(job).next().ok_or(ApiError::Ended(job))?;
        if record.job.hold == Some(Hold::Admin) {
            self.requester.require_admin("lift or change an admin's hold")?;
        }
        self.jobs.replace_job(job, Job { hold, ..Job::clone(&record.job) })
    }

    fn update_job(&mut self, job: JobRef, update: &Update) -> ApiResult<()> {
        let record = self.jobs.table().iter_covering(job).next().ok_or(ApiError::Ended(job))?;
        let (run, is_running, old) =
            (get_run_id(record), record.is_running(), record.metadata.clone());
        let mut revised = apply_update(record, update)?;
        if update.priority.is_some() || revised.nice < record.job.nice.min(0) {
            self.requester.require_admin("raise a job's priority")?;
        }
        let or_unlimited = |limit: Option<Duration>| limit.unwrap_or(Duration::MAX);
        let new_limit = update.time_limit.map(|_| or_unlimited(revised.time_limit));
        if is_running
            && new_limit.is_some_and(|limit| limit > or_unlimited(old.resolved.time_limit))
        {
            self.requester.require_admin("extend a running job's time limit")?;
        }
        let comment = update.comment.clone().or(old.details.comment.clone());
        let tasks = reconcile_task_layout(&mut revised.request, old.details.tasks, update)?;
        let deadline = update.deadline.or(old.details.deadline);
        let details =
            LaunchOptions { comment, tasks, deadline, ..LaunchOptions::clone(&old.details) };
        check_description_size(&revised, &details)?;
        if update.dependency.is_some() {
            self.jobs.resolve_dependency(&mut revised)?;
        }
        self.jobs.replace_job(job, revised)?;
        self.jobs.set_launch_options(job, details);
        if is_running && new_limit.is_some() {
            self.jobs.set_limiting_maintenance(job, None);
            self.dispatcher.update_time_limit(run);
        }
        Ok(())
    }

    fn stop_run(&mut self, job: JobRef, termination: PendingTermination) {
        self.dispatcher.stop_run(self.jobs, job, termination);
    }

    fn get_hold_kind(&self, record: &JobRecord, as_user: bool) -> Hold {
        if as_user || self.requester.owns(record) { Hold::User } else { Hold::Admin }
    }
}
