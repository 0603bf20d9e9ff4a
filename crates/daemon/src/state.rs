//! The event loop of the scheduling thread, which owns every stateful part of the daemon.
//!
//! Each loop iteration receives the queued requests and events, runs one scheduling cycle, stores
//! the changes in one transaction, and only then sends commands to the engine.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use slotwise_api::{ApiError, AuditEvent, ReloadResult, Status, Submit, Submitted, WaitTarget};
use slotwise_core::{Decision, Job, JobRef, Scheduler, Time};
use slotwise_engine::{Engine, Event, Operation, RunId};
use slotwise_store::Store;
use tokio::sync::oneshot;
use tracing::{debug, error, info, warn};

use crate::audit::{Actor, AuditLog};
use crate::caller::Caller;
use crate::config::Config;
use crate::deadlines;
use crate::dispatcher::{Dispatcher, Preemption};
use crate::error::ApiResult;
use crate::flexible_defaults::{announce_implied_limit, extend_implied_limits};
use crate::forecast_cache::{ForecastCache, ForecastInput, ForecastResult};
use crate::jobs::{JobEvent, JobTable, Jobs};
use crate::mail::Mailer;
use crate::options::Options;
use crate::owners::OwnerCache;
use crate::persistence::{Persistence, StoredParts};
use crate::policy_impact::{warn_of_invalid_jobs, warn_of_maintenance};
use crate::reconciler::Reconciler;
use crate::recovery::recover_jobs;
use crate::requester::Requester;
use crate::requests::control::JobControl;
use crate::requests::explain::Explainer;
use crate::requests::nodes::NodeControl;
use crate::requests::queries::Queries;
use crate::requests::submit;
use crate::shadow::{ShadowInputs, ShadowRecorder};
use crate::status::StatusReporter;
use crate::syncer::{SyncCallback, Syncer};
use crate::timers::Timers;
use crate::waiters::Waiters;

/// Maximum number of messages that share one scheduling cycle and one transaction.
const MAX_BATCH_SIZE: usize = 2000;
/// Maximum time spent on read requests before the loop checks for changes again.
const READ_TIME_BUDGET: Duration = Duration::from_millis(5);
/// Maximum sleep, which bounds the delay caused by a step of the system clock.
const MAX_SLEEP: Duration = Duration::from_secs(10);

pub enum Message {
    Event(Box<Event>),
    /// Runs before the next scheduling cycle.
    Change(Callback),
    /// Runs after the next scheduling cycle.
    Read(Callback),
    /// The ends of these runs are now durable, or the sync failed.
    Synced(io::Result<Vec<RunId>>),
    Stop,
}

type Callback = Box<dyn FnOnce(&mut State) + Send>;

pub struct State {
    jobs: Jobs,
    config: Config,
    dispatcher: Dispatcher,
    persistence: Persistence,
    owners: OwnerCache,
    status: StatusReporter,
    audit: AuditLog,
    /// `None` except in shadow mode.
    shadow: Option<ShadowRecorder>,
    reads: VecDeque<Callback>,
    // The observers of `JobEvent`s.
    forecasts: ForecastCache,
    mailer: Mailer,
    timers: Timers,
    waiters: Waiters,
}

/// The event loop.
impl State {
    pub fn recover(
        options: &Options,
        store: Store,
        mut engine: Box<dyn Engine>,
        syncer: Syncer,
    ) -> anyhow::Result<State> {
        let (now, capabilities) = (slotwise_model::now(), engine.capabilities());
        ensure!(
            !(capabilities.accepts_submissions && capabilities.assigns_ids),
            "engine {} declares both `accepts_submissions` and `assigns_ids`",
            engine.name()
        );
        let config = Config::load(options, engine.get_inventory(), &store)?;
        let jobs = recover_jobs(store, &config, capabilities, now)?;
        config.log_policy_warnings(jobs.core().cluster(), capabilities);
        let mut state = State {
            dispatcher: Dispatcher::new(engine),
            persistence: Persistence::new(syncer, now),
            owners: OwnerCache::default(),
            status: StatusReporter::new(options, now),
            audit: AuditLog::open(options.home.state_directory())?,
            shadow: options
                .shadow
                .then(|| ShadowRecorder::open(&options.home.state_directory(), &jobs)),
            reads: VecDeque::new(),
            forecasts: ForecastCache::recover(jobs.table())?,
            mailer: Mailer::spawn()?,
            timers: Timers::default(),
            waiters: Waiters::default(),
            jobs,
            config,
        };
        let command = options.command.as_deref().unwrap_or("slotwise serve");
        let reason = format!("started version {} as: {command}", env!("CARGO_PKG_VERSION"));
        state.audit.record(AuditEvent::Daemon, Actor::Daemon, reason);
        state.distribute_policy();
        state.dispatcher.adopt_jobs(&state.jobs);
        extend_implied_limits(&mut state.jobs, &mut state.dispatcher);
        warn_of_invalid_jobs(&state.jobs);
        warn_of_maintenance(
            &state.jobs,
            &mut state.dispatcher,
            &state.config.inventory().maintenance,
        );
        for job in state.jobs.table().iter().map(|it| it.reference()).collect::<Vec<_>>() {
            state.check_job(job);
        }
        Ok(state)
    }

    pub fn run(mut self, receiver: &Receiver<Message>) -> anyhow::Result<()> {
        loop {
            let first = receiver.recv_timeout(self.get_sleep_duration()).ok();
            self.jobs.set_time(slotwise_model::now());
            for message in first.into_iter().chain(receiver.try_iter().take(MAX_BATCH_SIZE)) {
                match message {
                    Message::Event(event) => {
                        self.observe_event(&event);
                        self.handle_event(*event)?;
                    }
                    Message::Change(change) => {
                        change(&mut self);
                        self.jobs.request_cycle();
                    }
                    Message::Read(read) => self.reads.push_back(read),
                    Message::Synced(result) => {
                        let ended_runs = result.context("cannot sync the state file")?;
                        self.dispatcher.forget_runs(self.jobs.table(), ended_runs);
                    }
                    Message::Stop => return self.shut_down(receiver),
                }
                self.publish_job_events();
            }
            self.fire_timers();
            self.jobs.refresh_flexible_defaults()?;
            self.run_cycle_if_due();
            // Admins' actions are written before their replies, which the save may send.
            self.audit.flush();
            let has_reads = !self.reads.is_empty();
            let (persistence, parts, dispatcher) = self.borrow_for_save();
            persistence.save_if_due(parts, dispatcher, has_reads)?;
            self.record_queued_starts();
            self.dispatcher.send_commands(&mut self.jobs);
            self.publish_job_events();
            self.waiters.wake_satisfied(self.jobs.table());
            self.process_reads();
            let (persistence, parts, _) = self.borrow_for_save();
            persistence.clean_up_if_due(parts);
            self.shadow.iter_mut().for_each(|shadow| shadow.save_if_due(&self.jobs));
        }
    }

    /// Shows `event` to the parts that compare it with the state before it is handled.
    fn observe_event(&mut self, event: &Event) {
        self.status.observe(event);
        self.audit.observe(event, self.jobs.table(), self.dispatcher.engine());
        self.shadow.iter_mut().for_each(|shadow| shadow.observe_jobs(event, &self.jobs));
    }

    fn record_queued_starts(&mut self) {
        self.dispatcher
            .iter_queued_starts()
            .for_each(|run| self.audit.record_start(run, &self.jobs));
        self.audit.flush();
    }

    fn handle_event(&mut self, event: Event) -> anyhow::Result<()> {
        let State { jobs, config, dispatcher, owners, .. } = self;
        match event {
            Event::Started { run, devices } => jobs.confirm_start(run, devices),
            Event::Step { run, step } => jobs.record_step(run, step),
            Event::Ended { run, time, result, usage } => {
                debug!(job = %run.job, ?result, "a run ended");
                self.persistence.record_ended_run(run);
                jobs.end_run(run, time, result, usage);
            }
            Event::GpusIdle { run, duration } => dispatcher.handle_idle_gpus(jobs, run, duration),
            Event::Withheld { node, gpus, runs } => {
                config.withhold_resources(jobs, node, gpus, runs)
            }
            Event::Inventory(inventory) => {
                config.set_inventory(jobs, inventory);
                self.shadow.iter_mut().for_each(|shadow| shadow.observe_cluster(jobs));
            }
            Event::JobsObserved(observed) => {
                for job in observed {
                    self.forecasts.mark_stale();
                    Reconciler::new(jobs, dispatcher, owners).reconcile(job);
                }
            }
            Event::Vanished(job) => {
                Reconciler::new(jobs, dispatcher, owners).handle_job_vanished(job)
            }
            Event::UsageMeasured(readings) => {
                for (job, usage) in readings {
                    if let Err(error) = jobs.importer().import_usage(job, usage) {
                        warn!(%job, %error, "cannot record the job's resource usage");
                    }
                }
            }
            Event::ReasonsRequested(requested) => self.reads.push_back(Box::new(|state| {
                state.dispatcher.send_pending_reasons(&state.jobs, &state.forecasts, requested);
            })),
            Event::Released { .. } | Event::LeaseChanged(_) => {}
            Event::Fatal(message) => bail!(message),
        }
        Ok(())
    }

    fn publish_job_events(&mut self) {
        for event in self.jobs.take_events() {
            if let JobEvent::Reconfigured = event {
                self.distribute_policy();
            }
            self.forecasts.observe(&event);
            self.mailer.observe(&event, self.jobs.table());
            self.timers.observe(&event, &self.jobs);
            self.waiters.observe(&event);
        }
    }

    fn distribute_policy(&mut self) {
        self.dispatcher.configure(self.jobs.policy());
        self.mailer.configure(self.jobs.policy(), &self.config.inventory().cluster_name);
    }

    fn fire_timers(&mut self) {
        while let Some((time, job)) = self.timers.pop_due(self.jobs.now()) {
            self.mailer.notify_time_limit(job, time, self.jobs.table());
            self.check_job(job);
        }
    }

    fn check_job(&mut self, job: JobRef) {
        self.jobs.cancel_if_abandoned(job);
        deadlines::end_if_expired(&mut self.jobs, job);
        self.timers.set(job, &self.jobs);
    }

    /// Returns `None` while the daemon only watches, and while writes fail: a decision must be
    /// stored before it is executed.
    fn get_next_cycle_time(&self) -> Option<Time> {
        let can_schedule = self.dispatcher.engine().capabilities().follows_decisions
            && self.persistence.failure().is_none();
        self.jobs.get_next_cycle_time().filter(|_| can_schedule)
    }

    fn run_cycle_if_due(&mut self) {
        if self.get_next_cycle_time().is_some_and(|time| time <= self.jobs.now()) {
            self.forecasts.mark_stale();
            let started_at = Instant::now();
            let decisions = self.jobs.run_cycle();
            self.status.record_cycle(started_at.elapsed(), &decisions);
            let get_started_job = |decision: &Decision| match decision {
                Decision::Start(job, _) => Some(*job),
                _ => None,
            };
            let started: Vec<JobRef> = decisions.iter().filter_map(get_started_job).collect();
            decisions.into_iter().for_each(|decision| self.apply_decision(decision));
            // After all decisions, because one of them may shorten the limit too.
            started.into_iter().for_each(|job| deadlines::clamp_time_limit(&mut self.jobs, job));
        }
    }

    fn apply_decision(&mut self, decision: Decision) {
        debug!(?decision, "applying a decision");
        let State { jobs, dispatcher, .. } = self;
        match decision {
            Decision::Start(job, run) => dispatcher.start_run(jobs, job, &run),
            Decision::ShortenTimeLimit { job, limit } => {
                jobs.record_time_limit(job, limit);
                announce_implied_limit(jobs, dispatcher, job);
            }
            Decision::Preempt { job, preemptor, deadline, requeue } => {
                let preemption = Preemption { job, preemptor, deadline, requeue };
                let is_stopping =
                    jobs.table().get(job).is_some_and(|it| it.run_state.termination.is_some());
                dispatcher.preempt_run(jobs, preemption, self.config.inventory().visibility);
                if let Some(victim) = jobs.table().get(job).filter(|_| !is_stopping) {
                    self.audit.record_preemption(victim, preemptor);
                }
            }
            Decision::Guarantee { .. } => self.persistence.schedule_snapshot(),
            Decision::DependencyNeverSatisfied { job, cause } => {
                jobs.handle_failed_dependency(job, cause)
            }
        }
    }

    fn process_reads(&mut self) {
        let (started_at, now) = (Instant::now(), self.jobs.now());
        while let Some(read) = self.reads.pop_front() {
            self.jobs.advance_for_query(now);
            read(self);
            if started_at.elapsed() > READ_TIME_BUDGET {
                break;
            }
        }
    }

    fn get_sleep_duration(&self) -> Duration {
        let next_time = self.get_next_cycle_time().into_iter().chain(self.timers.next_time()).min();
        if !self.reads.is_empty() || next_time.is_some_and(|time| time <= self.jobs.now()) {
            return Duration::ZERO;
        }
        let since_epoch = UNIX_EPOCH.elapsed().unwrap_or_default();
        let until =
            |time: Time| Duration::from_secs(time.0.max(0) as u64).saturating_sub(since_epoch);
        let delays = next_time.map(until).into_iter().chain(self.persistence.get_time_until_due());
        let shadow_delay = self.shadow.as_ref().and_then(ShadowRecorder::get_time_until_due);
        delays.chain(shadow_delay).fold(MAX_SLEEP, Duration::min)
    }

    fn borrow_for_save(&mut self) -> (&mut Persistence, StoredParts<'_>, &mut Dispatcher) {
        let State { jobs, config, forecasts, persistence, dispatcher, .. } = self;
        (persistence, StoredParts { jobs, config, forecasts }, dispatcher)
    }

    fn shut_down(mut self, receiver: &Receiver<Message>) -> anyhow::Result<()> {
        let (persistence, parts, _) = self.borrow_for_save();
        let ended_runs = persistence.flush(parts)?;
        self.dispatcher.forget_runs(self.jobs.table(), ended_runs);
        self.dispatcher.send_commands(&mut self.jobs);
        self.dispatcher.shut_down_engine();
        for message in receiver.try_iter() {
            if let Message::Event(event) = message
                && let Event::LeaseChanged(_) = *event
            {
                self.observe_event(&event);
            }
        }
        self.shadow.iter_mut().for_each(|shadow| shadow.save(&self.jobs));
        self.audit.sync();
        let store = self.jobs.table().store();
        store.close().context("slotwise.db is incomplete without slotwise.db-wal, so keep both")?;
        info!("stopped");
        Ok(())
    }
}

/// The entry points of request handlers and of the forecast worker.
impl State {
    /// Clone it for slow queries.
    pub fn scheduler(&self) -> &Scheduler {
        self.jobs.core()
    }

    pub fn table(&self) -> &JobTable {
        self.jobs.table()
    }

    pub fn engine_name(&self) -> &'static str {
        self.dispatcher.engine().name()
    }

    pub fn authorize(&self, caller: &Caller) -> Requester {
        Requester::new(caller.clone(), self.jobs.policy(), self.config.inventory().visibility)
    }

    pub fn get_status(&self, caller: &Caller) -> Status {
        let (engine, failure) = (self.dispatcher.engine(), self.persistence.failure());
        self.status.build_status(
            &self.jobs,
            self.config.inventory(),
            engine,
            &self.authorize(caller),
            failure,
            self.audit.failure(),
        )
    }

    pub fn queries(&mut self, caller: &Caller) -> Queries<'_> {
        let (requester, storage_reason) =
            (self.authorize(caller), self.persistence.get_pending_reason());
        let capabilities = self.dispatcher.engine().capabilities();
        Queries::new(&mut self.jobs, &self.config, capabilities, requester, storage_reason)
    }

    pub fn explainer(&mut self, caller: &Caller) -> Explainer<'_> {
        let requester = self.authorize(caller);
        let (inventory, engine) = (self.config.inventory(), self.dispatcher.engine());
        let storage_reason = self.persistence.get_pending_reason();
        Explainer::new(
            &mut self.jobs,
            &mut self.forecasts,
            inventory,
            engine,
            requester,
            storage_reason,
        )
    }

    pub fn job_control(&mut self, caller: &Caller) -> ApiResult<JobControl<'_>> {
        let requester = self.authorize(caller);
        JobControl::new(&mut self.jobs, &mut self.dispatcher, &mut self.audit, requester)
    }

    pub fn node_control(&mut self, caller: &Caller) -> ApiResult<NodeControl<'_>> {
        let requester = self.authorize(caller);
        NodeControl::new(&mut self.jobs, &mut self.config, &mut self.dispatcher, &requester)
    }

    pub fn submit_job(&mut self, caller: &Caller, call: Submit) -> ApiResult<Submitted> {
        self.dispatcher.require_support(Operation::Submit)?;
        let requester = self.authorize(caller);
        submit::submit_job(&mut self.jobs, &requester, call)
    }

    pub fn validate_job(&mut self, caller: &Caller, job: Job) -> ApiResult<Submitted> {
        let requester = self.authorize(caller);
        submit::validate_job(&mut self.jobs, &requester, job)
    }

    pub fn register_waiter(
        &mut self,
        caller: &Caller,
        job: JobRef,
        until: WaitTarget,
    ) -> oneshot::Receiver<()> {
        let requester = self.authorize(caller);
        self.waiters.register(self.jobs.table(), &requester, job, until)
    }

    pub fn audit_log(&mut self) -> &mut AuditLog {
        &mut self.audit
    }

    pub fn record_stop(&mut self, actor: Actor) {
        self.audit.record(AuditEvent::Admin, actor, "stopped the daemon");
    }

    pub fn get_shadow_inputs(&self) -> ApiResult<ShadowInputs> {
        let message = "the daemon is not in shadow mode: start it with --engine slurm --shadow";
        let shadow = self.shadow.as_ref().ok_or(ApiError::Unsupported(message.into()))?;
        let resolved = self.config.sources().resolve_for_shadow();
        let (cluster, policy) =
            resolved.map_err(|error| ApiError::Invalid(format!("{error:#}")))?;
        let last_read = self.dispatcher.engine().share_health().get().last_read;
        let (observations, now) =
            (shadow.observations().clone(), last_read.unwrap_or(self.jobs.now()));
        Ok(ShadowInputs { cluster, policy, observations, now })
    }

    pub fn reload_policy(&mut self, actor: Actor) -> ApiResult<ReloadResult> {
        let previous_windows = self.jobs.policy().maintenance.clone();
        let file = self.config.reload(&mut self.jobs).map_err(|error| {
            let message = format!("{error:#}; the old policy stays in force");
            error!("{message}");
            self.audit.record(AuditEvent::Reload, actor, format!("rejected: {message}"));
            ApiError::Invalid(message)
        })?;
        if let Some(file) = &file {
            info!(file = %file.display(), "reloaded the policy");
            self.audit.record(AuditEvent::Reload, actor, format!("loaded {}", file.display()));
        }
        let capabilities = self.dispatcher.engine().capabilities();
        let mut warnings =
            self.config.log_policy_warnings(self.jobs.core().cluster(), capabilities);
        extend_implied_limits(&mut self.jobs, &mut self.dispatcher);
        warnings.extend(warn_of_invalid_jobs(&self.jobs));
        warnings.extend(warn_of_maintenance(&self.jobs, &mut self.dispatcher, &previous_windows));
        Ok(ReloadResult { file, warnings })
    }

    pub fn call_after_sync(&mut self, callback: SyncCallback) {
        self.persistence.call_after_sync(callback);
    }

    pub fn forecasts(&self) -> &ForecastCache {
        &self.forecasts
    }

    pub fn take_forecast_input(&mut self) -> ForecastInput {
        self.forecasts.take_input(&self.jobs)
    }

    /// Returns the previous result, which may be slow to drop.
    pub fn publish_forecast(&mut self, result: ForecastResult) -> Arc<ForecastResult> {
        if result.model.score() != self.forecasts.latest_result().model.score() {
            self.persistence.schedule_snapshot();
        }
        self.forecasts.publish(result)
    }
}
