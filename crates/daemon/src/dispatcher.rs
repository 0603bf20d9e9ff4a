//! The engine, and the commands for it that wait until their decisions are stored.

use slotwise_api::ApiError;
use slotwise_core::{Duration, JobRef, PendingReason, Policy, ReservationOwner, Run, Time};
use slotwise_engine::{
    AdoptedJob, AdoptedRun, Engine, Operation, PendingExplanation, RunId, RunResult, StartCommand,
    StopCause, Visibility,
};
use slotwise_model::{JobState, SignalTarget, Usage};
use slotwise_render::Describe;
use slotwise_store::{JobRecord, PendingTermination};

use crate::error::ApiResult;
use crate::forecast_cache::ForecastCache;
use crate::jobs::{JobTable, Jobs, get_run_id, resolve_job_ref};
use crate::privacy;

/// Delay before a job whose start could not be stored is considered again.
const REVOKED_START_DELAY: Duration = Duration(1);

pub struct Dispatcher {
    engine: Box<dyn Engine>,
    commands: Vec<EngineCommand>,
}

enum EngineCommand {
    Start(RunId),
    Signal(RunId, i32, SignalTarget),
    /// Stops the run as specified by the record's `termination`.
    Stop(RunId),
    /// Applies the record's current time limit.
    SetTimeLimit(RunId),
    Warn(RunId, String),
}

impl Dispatcher {
    pub fn new(engine: Box<dyn Engine>) -> Dispatcher {
        Dispatcher { engine, commands: Vec::new() }
    }

    pub fn engine(&self) -> &dyn Engine {
        &*self.engine
    }

    /// Fails, naming the engine's own commands, unless it lets the daemon perform `operation`.
    pub fn require_support(&self, operation: Operation) -> ApiResult<()> {
        let capabilities = self.engine.capabilities();
        let is_supported = match operation {
            Operation::Submit | Operation::ChangeJobs => capabilities.accepts_submissions,
            Operation::ChangeNodes => capabilities.accepts_node_changes,
        };
        if is_supported {
            return Ok(());
        }
        let (name, commands) =
            (self.engine.name(), self.engine.command_syntax().name_commands(operation));
        Err(ApiError::Unsupported(format!("{name} runs this cluster: use its {commands}")))
    }

    pub fn shut_down_engine(&mut self) {
        self.engine.shut_down();
    }

    pub fn configure(&mut self, policy: &Policy) {
        self.engine.configure(policy);
    }

    /// Passes the jobs of the previous daemon to the engine.
    pub fn adopt_jobs(&mut self, jobs: &Jobs) {
        let (mut running, mut pending) = (Vec::new(), Vec::new());
        for record in jobs.table().iter() {
            let (id, external_id) = (get_run_id(record), record.run_state.external_id.clone());
            let Some(run) = record.run_state.run.as_deref().cloned() else {
                pending.push(AdoptedJob { job: id.job, external_id });
                continue;
            };
            let (time_limit, rebooted) =
                (record.metadata.resolved.time_limit, jobs.has_rebooted_since(record));
            running.push(AdoptedRun { id, external_id, run, time_limit, rebooted });
            // The previous daemon may have crashed between storing the termination and sending the
            // command.
            if record.run_state.termination.is_some() {
                self.commands.push(EngineCommand::Stop(id));
            }
        }
        self.engine.adopt(running, pending);
    }

    pub fn start_run(&mut self, jobs: &mut Jobs, job: JobRef, run: &Run) {
        self.commands.extend(jobs.begin_run(job, run).map(EngineCommand::Start));
    }

    pub fn stop_run(&mut self, jobs: &mut Jobs, job: JobRef, termination: PendingTermination) {
        self.commands.extend(jobs.set_termination(job, termination).map(EngineCommand::Stop));
    }

    /// Has no effect on a job that is already being stopped.
    pub fn preempt_run(&mut self, jobs: &mut Jobs, preemption: Preemption, visibility: Visibility) {
        let Preemption { job, preemptor, deadline, requeue } = preemption;
        let record = jobs.table().get(job).filter(|it| it.run_state.termination.is_none());
        let Some(record) = record else { return };
        // An allocation that was submitted to the daemon has no script to run again.
        let can_run_again =
            record.metadata.batch || !self.engine.capabilities().accepts_submissions;
        let mut preemptor = ReservationOwner::Job(preemptor);
        privacy::redact_owner(&mut preemptor, visibility);
        let termination = PendingTermination {
            state: JobState::Preempted,
            deadline,
            requeue: requeue && can_run_again,
            cause: Some(format!("it was preempted in favour of {}", preemptor.describe())),
            ..PendingTermination::default()
        };
        self.stop_run(jobs, job, termination);
    }

    pub fn signal_run(&mut self, run: RunId, signal: i32, target: SignalTarget) {
        self.commands.push(EngineCommand::Signal(run, signal, target));
    }

    pub fn warn_owner(&mut self, run: RunId, text: String) {
        self.commands.push(EngineCommand::Warn(run, text));
    }

    pub fn update_time_limit(&mut self, run: RunId) {
        self.commands.push(EngineCommand::SetTimeLimit(run));
    }

    /// Asks the external scheduler, immediately, to requeue a run that has already ended.
    pub fn requeue_ended_run(&mut self, run: RunId) {
        self.engine.stop(run, StopCause::Requeued, Duration::ZERO);
    }

    /// Warns about or cancels a run whose GPUs have been idle for `duration`.
    pub fn handle_idle_gpus(&mut self, jobs: &mut Jobs, run: RunId, duration: Duration) {
        jobs.record_idle_gpus(run, duration);
        let Some(record) = jobs.table().get_by_run(run) else { return };
        let rules = &jobs.policy().jobs.idle_gpus;
        let is_exempt = rules.exempt_users.contains(&record.job.user)
            || rules.exempt_qos.contains(&record.metadata.resolved.qos);
        if is_exempt || record.run_state.termination.is_some() {
            return;
        }
        if rules.cancel_after.is_some_and(|limit| duration >= limit) {
            let cause = Some(format!("it left its GPUs unused for {duration}"));
            let termination =
                PendingTermination { cause, ..jobs.build_termination(JobState::Cancelled) };
            self.stop_run(jobs, run.job, termination);
        } else if duration >= rules.warn_after {
            let cancellation_notice =
                rules.cancel_after.map(|limit| format!(", and will be cancelled at {limit}"));
            let text = format!("job {} has left its GPUs unused for {}", run.job, rules.warn_after);
            self.engine.warn_owner(run, text + &cancellation_notice.unwrap_or_default());
        }
    }

    pub fn send_pending_reasons(
        &mut self,
        jobs: &Jobs,
        forecasts: &ForecastCache,
        requested: Vec<JobRef>,
    ) {
        let explain = |job| {
            let reason = jobs.core().get_pending_reason(job)?;
            let first_task = jobs.table().get(job).map_or(job, |it| resolve_job_ref(it, job));
            let likely_start = forecasts.get_forecast(first_task, jobs.now()).map(|it| it.likely);
            Some(PendingExplanation { job, reason, likely_start })
        };
        self.engine.explain(requested.into_iter().filter_map(explain).collect());
    }

    /// Lets the engine delete its records of `ended_runs`, whose ends are durable.
    pub fn forget_runs(&mut self, table: &JobTable, ended_runs: Vec<RunId>) {
        // A refused start is retried with the same `RunId`, so that run may be active again.
        for run in ended_runs.into_iter().filter(|&run| table.get_by_run(run).is_none()) {
            self.engine.forget_run(run);
        }
    }

    pub fn iter_queued_starts(&self) -> impl Iterator<Item = RunId> {
        self.commands.iter().filter_map(|command| match command {
            EngineCommand::Start(run) => Some(*run),
            _ => None,
        })
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Whether a start command is queued for a `no_requeue` job, which must not run twice.
    pub fn has_no_requeue_start(&self, table: &JobTable) -> bool {
        self.iter_queued_starts()
            .filter_map(|run| table.get_by_run(run))
            .any(|it| it.job.no_requeue)
    }

    /// Returns the jobs of the queued start commands to pending, with `reason`.
    pub fn revoke_starts(&mut self, jobs: &mut Jobs, reason: &PendingReason) {
        self.commands.retain(|command| {
            let EngineCommand::Start(run) = command else { return true };
            jobs.revert_start(run.job, reason.clone(), REVOKED_START_DELAY);
            false
        });
    }

    /// Call only after the decisions behind the queued starts have been written to the store.
    pub fn send_commands(&mut self, jobs: &mut Jobs) {
        for command in std::mem::take(&mut self.commands) {
            match command {
                EngineCommand::Start(run) => self.send_start(jobs, run),
                EngineCommand::Signal(run, signal, target) => {
                    self.engine.signal(run, signal, target)
                }
                EngineCommand::Warn(run, text) => self.engine.warn_owner(run, text),
                EngineCommand::Stop(run) => {
                    let record = jobs.table().get_by_run(run);
                    if let Some(termination) =
                        record.and_then(|it| it.run_state.termination.as_deref())
                    {
                        let grace = (termination.deadline - jobs.now()).max(Duration::ZERO);
                        self.engine.stop(run, get_stop_cause(termination), grace);
                    }
                }
                EngineCommand::SetTimeLimit(run) => {
                    if let Some(record) = jobs.table().get_by_run(run) {
                        self.engine.set_time_limit(run, record.metadata.resolved.time_limit);
                    }
                }
            }
        }
    }

    fn send_start(&mut self, jobs: &mut Jobs, id: RunId) {
        let payload = match jobs.load_payload(id.job.id) {
            Ok(payload) => payload,
            Err(cause) => {
                let result =
                    RunResult::CouldNotStart(format!("its script cannot be read: {cause}"));
                return jobs.end_run(id, jobs.now(), result, Usage::default());
            }
        };
        let Some(record) = jobs.table().get_by_run(id) else { return };
        let JobRecord { job, raw_id, metadata, run_state, .. } = record;
        let start = StartCommand {
            id,
            raw_id: *raw_id,
            job: job.clone(),
            owner: metadata.owner.clone(),
            account: metadata.resolved.account.clone(),
            qos: metadata.resolved.qos.clone(),
            time_limit: metadata.resolved.time_limit,
            run: run_state.run.as_deref().cloned().unwrap_or_default(),
            details: metadata.details.clone(),
            payload,
            holder_pid: run_state.holder_pid,
        };
        self.engine.start(start);
    }
}

/// The core's decision to stop `job` so that `preemptor` can start.
pub struct Preemption {
    pub job: JobRef,
    pub preemptor: JobRef,
    pub deadline: Time,
    pub requeue: bool,
}

fn get_stop_cause(
    &PendingTermination { state, requeue, deadline, .. }: &PendingTermination,
) -> StopCause {
    match state {
        JobState::Cancelled => StopCause::Cancelled,
        JobState::Requeued => StopCause::Requeued,
        JobState::Preempted => StopCause::Preempted { requeue, deadline },
        JobState::NodeFail => StopCause::NodeDown,
        _ => StopCause::Finished,
    }
}
