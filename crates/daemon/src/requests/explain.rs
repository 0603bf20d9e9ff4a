//! The fast part of explaining why a job is pending and when it will start. The slow part runs on
//! another thread, with a clone of the core.

use std::sync::Arc;

use slotwise_api::{ApiError, ForecastList, JobView, PendingJobReport, TerminationStatus};
use slotwise_core::insight::{Forecast, WhatIfCandidates};
use slotwise_core::{Job, JobRef, PendingReason, ResolvedJob, Scheduler};
use slotwise_engine::{ChangeTarget, CommandSyntax, Engine, Inventory};
use slotwise_store::{ExternalPendingStatus, JobRecord, PendingTermination};
use tokio::sync::oneshot;

use super::hypothetical::build_hypothetical_job;
use crate::error::ApiResult;
use crate::forecast_cache::{ForecastCache, ForecastResult};
use crate::jobs::{Jobs, resolve_job_ref};
use crate::privacy;
use crate::requester::Requester;
use crate::selection::JobSelector;

/// The report on a pending job, before advice is computed.
pub struct ExplainTask {
    pub report: PendingJobReport,
    pub candidates: Option<WhatIfCandidates>,
    pub target: ChangeTarget,
    pub syntax: &'static dyn CommandSyntax,
}

/// A hypothetical job, and a clone of the core to submit it to.
pub struct WhatIfTask {
    pub core: Scheduler,
    pub job: Arc<Job>,
    pub forecast_result: Arc<ForecastResult>,
    /// Historical statistics of similar jobs.
    pub report: PendingJobReport,
    pub syntax: &'static dyn CommandSyntax,
}

pub struct Explainer<'a> {
    jobs: &'a mut Jobs,
    forecasts: &'a mut ForecastCache,
    inventory: &'a Inventory,
    engine: &'a dyn Engine,
    requester: Requester,
    /// `Some` while the store cannot be written, so that no job starts.
    storage_reason: Option<PendingReason>,
}

impl<'a> Explainer<'a> {
    pub fn new(
        jobs: &'a mut Jobs,
        forecasts: &'a mut ForecastCache,
        inventory: &'a Inventory,
        engine: &'a dyn Engine,
        requester: Requester,
        storage_reason: Option<PendingReason>,
    ) -> Self {
        Explainer { jobs, forecasts, inventory, engine, requester, storage_reason }
    }

    /// Returns a receiver if the `why` request should wait for a new forecast. In a very long queue
    /// that would take too long.
    pub fn request_forecast_for_job(&mut self, job: JobRef) -> Option<oneshot::Receiver<()>> {
        self.jobs.table().iter_covering(job).find(|record| !record.is_running())?;
        let needs_refresh =
            self.forecasts.is_stale(job.id) || self.forecasts.should_refresh(self.jobs.now());
        (needs_refresh && !self.jobs.core().has_large_queue())
            .then(|| self.forecasts.request_forecast())
    }

    /// Returns a receiver if a listing should wait for a new forecast. Callers expect forecasts for
    /// the jobs that they have just submitted.
    pub fn request_forecast_for_list(&mut self) -> Option<oneshot::Receiver<()>> {
        let lacks_forecast = |record: &JobRecord| {
            self.requester.owns(record)
                && !record.is_running()
                && self.forecasts.is_stale(record.job.id)
        };
        let needs_refresh = self.forecasts.should_refresh(self.jobs.now())
            || self.jobs.table().iter().any(lacks_forecast);
        needs_refresh.then(|| self.forecasts.request_forecast())
    }

    pub fn list_forecasts(&self, mut selector: JobSelector) -> ForecastList {
        self.requester.restrict_to_visible(&mut selector);
        let pending = selector.iter_selected(self.jobs.table()).filter(|(it, _)| !it.is_running());
        let forecast =
            |(record, job)| Some((job, self.get_forecast(resolve_job_ref(record, job))?));
        let mut jobs: Vec<_> = pending.filter_map(forecast).collect();
        jobs.sort_unstable_by_key(|(job, _)| *job);
        ForecastList { jobs, score: self.forecasts.latest_result().model.score() }
    }

    /// Returns `None` for a job that cannot be launched, since the plan assumes that it can.
    fn get_forecast(&self, job: JobRef) -> Option<Forecast> {
        let forecast = self.forecasts.get_forecast(job, self.jobs.now());
        forecast.filter(|_| !self.has_launch_failure(job))
    }

    fn has_launch_failure(&self, job: JobRef) -> bool {
        self.storage_reason.is_some() || self.jobs.core().is_start_refused(job)
    }

    /// Returns `None` unless the job is pending and the core plans it.
    pub fn prepare_explanation(&mut self, view: &JobView) -> Option<ExplainTask> {
        let (core, table) = (self.jobs.core(), self.jobs.table());
        let record =
            table.iter_covering(view.job).next().filter(|it| get_unmanaged_status(it).is_none())?;
        let (job, first_task) = (record.job.clone(), resolve_job_ref(record, view.job));
        let mut report = PendingJobReport {
            diagnosis: core.diagnose_pending_job(first_task)?,
            forecast: self.get_forecast(first_task),
            is_forecast_pending: self.forecasts.is_stale(job.id)
                && !self.has_launch_failure(first_task),

            ..build_history_report(self.forecasts, &job, &record.metadata.resolved)
        };
        let rules = &mut report.diagnosis.rules;
        rules.extend(self.storage_reason.clone().filter(|reason| !rules.contains(reason)));
        // A command that targets a whole array would also shorten its running tasks.
        let target =
            if table.iter_by_id(job.id).any(JobRecord::is_running) { first_task } else { view.job };
        let candidates = (!self.has_launch_failure(first_task))
            .then(|| core.find_what_if_candidates(target, report.peak_usage.as_ref()))
            .flatten();
        let visibility = self.requester.visibility();
        report.peak_usage.take_if(|_| visibility.private_usage && !self.requester.owns(record));
        if let Some(root) = &mut report.diagnosis.root
            && let Some(status) = table.iter_covering(root.job).find_map(get_unmanaged_status)
        {
            root.reason = Some(PendingReason::External { code: status.code.clone() });
        }
        privacy::redact_report(&mut report, visibility);
        let target = ChangeTarget {
            id: Some(target),
            external_id: view.external_id.clone(),
            job,
            task_count: record.metadata.details.tasks.count,
        };
        Some(ExplainTask { report, candidates, target, syntax: self.engine.command_syntax() })
    }

    pub fn get_command_prefix(&self) -> &'static str {
        self.engine.command_syntax().get_command_prefix()
    }

    /// Returns `Some` if the job is running and has a pending termination.
    pub fn get_termination_status(&self, view: &JobView) -> Option<TerminationStatus> {
        let PendingTermination { deadline, requeue, cause, .. } =
            self.jobs.table().get(view.job)?.run_state.termination.as_deref()?;
        Some(TerminationStatus { deadline: *deadline, requeue: *requeue, cause: cause.clone() })
    }

    pub fn prepare_what_if(&mut self, job: Job) -> ApiResult<WhatIfTask> {
        if let Some(PendingReason::StartRefused { cause }) = &self.storage_reason {
            return Err(ApiError::Storage(cause.to_string()));
        }
        let job = Arc::new(self.build_hypothetical_job(job)?);
        // Use a clone, because validating a job adds its user to the fair-share tree.
        let mut core = self.jobs.core().clone();
        core.use_internal_dependency_evaluation();
        let resolved = core.validate_job(&job)?;
        let (report, forecast_result) = (
            build_history_report(self.forecasts, &job, &resolved),
            self.forecasts.latest_result().clone(),
        );
        Ok(WhatIfTask { core, job, forecast_result, report, syntax: self.engine.command_syntax() })
    }

    pub fn build_hypothetical_job(&mut self, job: Job) -> ApiResult<Job> {
        let capabilities = self.engine.capabilities();
        build_hypothetical_job(self.jobs, self.inventory, capabilities, &self.requester, job)
    }
}

fn build_history_report(
    forecasts: &ForecastCache,
    job: &Job,
    resolved: &ResolvedJob,
) -> PendingJobReport {
    PendingJobReport {
        score: forecasts.latest_result().model.score(),
        similar_waits: forecasts.history().get_similar_waits(job, resolved),
        peak_usage: forecasts.history().get_peak_usage(job),
        ..PendingJobReport::default()
    }
}

fn get_unmanaged_status(record: &JobRecord) -> Option<&ExternalPendingStatus> {
    record.run_state.external_status.as_deref().filter(|status| !status.is_planned)
}
