//! The single thread that calls the controller. Each iteration reads what may have changed, reports
//! it to the daemon, and executes the daemon's commands against that state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::{Duration, JobRef};
use slotwise_engine::{
    Event, EventSender, Inventory, PendingExplanation, RunId, RunResult, SharedHealth, StartCommand,
};

use slotwise_model::{LeaseRole, SignalTarget, Usage};
use tracing::{error, info, warn};

use crate::accounting::AccountingReader;

use crate::options::Options;
use crate::poller::Poller;
use crate::read::{Activity, ClusterState, Field, JobRow, Phase};
use crate::steer::{self, Eviction, Gate, JobUpdate, Steering};
use crate::{Error, admin, fence, rate_limit};

/// The minimum interval between polls of the cluster.
const STEER_POLL_INTERVAL: StdDuration = StdDuration::from_millis(300);
const WATCH_POLL_INTERVAL: StdDuration = StdDuration::from_secs(2);
/// The same, once no job has changed for some time.
const IDLE_STEER_POLL_INTERVAL: StdDuration = StdDuration::from_secs(1);
const IDLE_WATCH_POLL_INTERVAL: StdDuration = StdDuration::from_secs(4);
/// The poll interval for a job that is about to release its nodes.
const FAST_POLL_INTERVAL: StdDuration = StdDuration::from_millis(60);

const NOT_STEERING_CAUSE: &str = "this daemon no longer steers";

pub enum WorkerCommand {
    /// The policy's accounts or QOS have changed.
    ResendPendingJobs,
    Adopt(RecoveredJobs),
    Start(Box<StartCommand>),
    Evict(Eviction),
    Signal(RunId, i32, SignalTarget),
    SetTimeLimit(RunId, Option<Duration>),
    Explain(Vec<PendingExplanation>),
}

/// The jobs that were active when the previous daemon stopped.
pub struct RecoveredJobs {
    pub running: Vec<RunId>,
    pub pending: Vec<JobRef>,
    /// Dropped once the current queue has been reported to the daemon.
    pub _done: Sender<()>,
}

pub struct Worker {
    events: EventSender,
    poller: Poller,
    accounting: AccountingReader,
    /// The inventory last sent to the daemon.
    inventory: Inventory,
    steering: Option<Steering>,
    is_steering: Arc<AtomicBool>,
    gate: Option<Gate>,
    /// The gate's role as of the last iteration.
    role: Option<LeaseRole>,
    health: SharedHealth,
    stage: Stage,

    /// The error of the last iteration, kept so that an outage is logged only once.
    last_error: Option<String>,
}

enum Stage {
    Starting,
    Adopting(RecoveredJobs),
    Polling,
}

impl Worker {
    pub fn new(
        options: Options,
        events: EventSender,
        is_steering: Arc<AtomicBool>,
        health: SharedHealth,
    ) -> Result<Worker, Error> {
        admin::require_watchable()?;
        let (activity, site) = (Activity::read(), ClusterState::read()?);
        site.omitted_nodes.iter().for_each(|reason| warn!("leaving out node {reason}"));
        let mut gate = None;
        if options.steer {
            admin::require_steerable(&site)?;
            for (name, partition) in &site.partitions {
                if let Some(setting) = &partition.unsupported_setting {
                    warn!("leaving partition {name} to Slurm, because it has {setting}");
                }
            }
            gate = Some(Gate::new(&options, &site, events.clone(), health.clone())?);
        } else {
            info!(
                "only watching Slurm: the policy's scheduling rules have no effect without --steer"
            );
        }
        fence::forbid_changes();
        health.record_read(None);
        let role = gate.as_ref().map(Gate::role);
        let steering = (role == Some(LeaseRole::Holder)).then(|| Steering::new(events.clone()));
        is_steering.store(steering.is_some(), Ordering::Relaxed);
        let mut accounting = AccountingReader::open(&options.state_dir, &site.config);
        Ok(Worker {
            inventory: accounting.build_inventory(&site, options.steer),
            poller: Poller::new(activity, site, events.clone()),
            events,
            accounting,
            steering,
            is_steering,
            gate,
            role,
            health,
            stage: Stage::Starting,

            last_error: None,
        })
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.gate.as_ref()
    }

    /// Whether the core plans by the policy, as a standby's does too, and not by Slurm's rules.
    fn applies_policy(&self) -> bool {
        self.role.is_some_and(|role| role != LeaseRole::HandedBack)
    }

    pub fn run(mut self, receiver: &Receiver<WorkerCommand>) {
        while matches!(self.stage, Stage::Starting) {
            let Ok(command) = receiver.recv() else { return };
            self.handle_command(command);
        }
        let mut next_poll = Instant::now();
        loop {
            let started_at = Instant::now();
            let is_poll_due = started_at >= next_poll;
            if is_poll_due || self.last_error.is_none() {
                let result = self.run_iteration(is_poll_due);
                self.record_error(result.err());
            }
            if is_poll_due {
                self.health.record_read(self.last_error.clone());
                self.health.update(|health| health.is_rate_limited = rate_limit::is_limited());
                next_poll = Instant::now() + self.get_poll_interval(started_at.elapsed());
            }
            let use_fast_poll = self.steering.is_some() && self.poller.expects_job_end();
            let timeout = next_poll.saturating_duration_since(Instant::now());
            let first = match receiver.recv_timeout(if use_fast_poll {
                timeout.min(FAST_POLL_INTERVAL)
            } else {
                timeout
            }) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            first
                .into_iter()
                .chain(receiver.try_iter())
                .for_each(|command| self.handle_command(command));
        }
    }

    /// A controller that took long to answer, `poll_time`, is polled less often.
    fn get_poll_interval(&self, poll_time: StdDuration) -> StdDuration {
        let is_idle = self.poller.is_idle();
        let min_interval = match &self.steering {
            Some(steering) if is_idle && steering.get_awaited_jobs().next().is_none() => {
                IDLE_STEER_POLL_INTERVAL
            }
            Some(_) => STEER_POLL_INTERVAL,
            None if is_idle => IDLE_WATCH_POLL_INTERVAL,
            None => WATCH_POLL_INTERVAL,
        };
        poll_time.min(WATCH_POLL_INTERVAL).max(min_interval)
    }

    fn record_error(&mut self, error: Option<Error>) {
        let message = error.map(|error| error.to_string());
        match &message {
            _ if message == self.last_error => {}
            Some(error) => error!(%error, "cannot poll Slurm; retrying"),
            None => info!("polling Slurm succeeded again"),
        }
        self.last_error = message;
    }

    fn handle_command(&mut self, command: WorkerCommand) {
        if let (WorkerCommand::Explain(_), Some(gate)) = (&command, &self.gate) {
            gate.record_heartbeat();
        }
        let result = match (command, &mut self.steering) {
            (WorkerCommand::Adopt(recovered), _) => {
                self.stage = Stage::Adopting(recovered);
                Ok(())
            }
            (WorkerCommand::ResendPendingJobs, _) => {
                self.poller.force_report_pending();
                Ok(())
            }
            (WorkerCommand::Start(start), None) => {
                self.report_start_refused(start.id, NOT_STEERING_CAUSE);
                self.poller.force_report(start.id.job);
                Ok(())
            }
            (_, None) => Ok(()),
            (command, Some(steering)) => {
                execute_steering_command(command, steering, &mut self.poller)
            }
        };
        if let Err(error) = result {
            warn!(%error, "a command to Slurm failed");
        }
    }

    fn run_iteration(&mut self, is_poll_due: bool) -> Result<(), Error> {
        self.follow_gate();
        if is_poll_due {
            self.poll_cluster()?;
        }
        for job in self.steering.iter().flat_map(Steering::get_awaited_jobs) {
            self.poller.mark_stale(job);
        }
        let started_at = slotwise_model::now();
        let is_full_listing = self.poller.refresh()?;
        let changed = match std::mem::replace(&mut self.stage, Stage::Polling) {
            Stage::Adopting(recovered) => self.adopt_jobs(&recovered),
            _ => {
                let steering = self.steering.as_ref();
                let should_withhold = |row: &JobRow| steering.is_some_and(|s| s.will_requeue(row));
                let adjust = |row: &JobRow, site: &ClusterState, report: &mut _| {
                    steering.into_iter().for_each(|it| it.adjust_report(row, site, report));
                };
                self.poller.report_changes(self.applies_policy(), should_withhold, adjust)
            }
        };
        if let Some(steering) = &mut self.steering {
            steering.observe_changes(&changed, &mut self.poller, is_full_listing);
            if fence::are_changes_allowed() {
                steering.apply_updates(&mut self.poller, &|name| {
                    self.inventory.config.qos.contains_key(name)
                });
            }
            if let Some(jobs) =
                is_full_listing.then(|| steering.comments.take_due_jobs(&self.poller)).flatten()
            {
                self.events.send(Event::ReasonsRequested(jobs));
            }
        }
        // After a takeover, decisions begin only once the daemon has the current queue.
        if self.steering.is_some() && !self.is_steering.swap(true, Ordering::Relaxed) {
            self.events.send(Event::ReasonsRequested(Vec::new()));
        }
        if is_full_listing { self.accounting.save_checkpoint(started_at) } else { Ok(()) }
    }

    fn poll_cluster(&mut self) -> Result<(), Error> {
        self.poller.refresh_cluster()?;
        self.accounting.rules.check_for_changes(self.poller.activity.count_rule_changes());
        let Poller { site, queue, .. } = &self.poller;
        let mut inventory = self.accounting.build_inventory(site, self.applies_policy());
        inventory.maintenance.extend(
            self.steering
                .as_mut()
                .and_then(|it| it.backfill_mirror.get_reserved_window(queue, site)),
        );
        if inventory != self.inventory {
            let (old, new) = (&self.inventory, &inventory);
            // A pending job's resolved request depends on the nodes and partitions.
            if old.nodes != new.nodes || old.partitions != new.partitions {
                self.poller.force_report_pending();
            }
            self.inventory = inventory.clone();
            self.events.send(Event::Inventory(inventory));
        }

        Ok(())
    }

    /// Starts or stops steering if the gate's role has changed.
    fn follow_gate(&mut self) {
        let role = self.gate.as_ref().map(Gate::role);
        if std::mem::replace(&mut self.role, role) == role {
            return;
        }
        self.is_steering.store(false, Ordering::Relaxed);
        let steering =
            (role == Some(LeaseRole::Holder)).then(|| Steering::new(self.events.clone()));
        let previous = std::mem::replace(&mut self.steering, steering);
        for run in previous.iter().flat_map(Steering::get_unconfirmed_runs) {
            self.report_start_refused(run, NOT_STEERING_CAUSE);
        }
        // Every job is checked, because the previous holder may have left pins to repair.
        let jobs: Vec<JobRef> = self.poller.queue.iter().map(|(job, _)| job).collect();
        jobs.into_iter().for_each(|job| self.poller.force_report(job));
        // Jobs may have been pinned since the admin's hand-back restored them.
        if previous.is_some()
            && role == Some(LeaseRole::HandedBack)
            && let Err(error) = fence::run_exempt(admin::restore_jobs)
        {
            warn!(%error, "cannot restore every job; run `slotwise slurm hand-back` again");
        }
    }

    /// Reports the first listing, and reconciles the jobs of the previous daemon with it.
    fn adopt_jobs(
        &mut self,
        RecoveredJobs { running, pending, .. }: &RecoveredJobs,
    ) -> Vec<JobRef> {
        let queue = &self.poller.queue;
        for run in running {
            let never_started =
                |row: &JobRow| row.phase() == Phase::Pending && row.restarts() <= run.restarts;
            if queue.find_covering_row(run.job).is_some_and(never_started) {
                self.report_start_refused(*run, "the daemon was restarted");
            }
        }
        let recovered_jobs: BTreeSet<JobRef> =
            running.iter().map(|run| run.job).chain(pending.iter().copied()).collect();
        let missing = recovered_jobs
            .iter()
            .copied()
            .filter(|job| queue.find_covering_row(*job).is_none())
            .collect();
        let since = self.accounting.since();
        let is_old = |row: &JobRow| {
            row.get_time(Field::End) <= Some(since) && !recovered_jobs.contains(&row.job())
        };
        let listed = queue.iter().filter(|(_, row)| !is_old(row)).map(|(job, _)| job).collect();
        self.accounting.catch_up(
            self.events.clone(),
            self.poller.usage_collector.clone(),
            listed,
            missing,
        );
        self.poller.report_changes(self.applies_policy(), is_old, |_, _, _| ())
    }

    /// Reports to the daemon that the requested start of `run` will not happen.
    fn report_start_refused(&self, run: RunId, cause: &str) {
        let result = RunResult::Refused { cause: cause.into(), retry_after: Duration::ZERO };
        self.events.send(Event::Ended {
            run,
            time: slotwise_model::now(),
            result,
            usage: Usage::default(),
        });
    }
}

fn execute_steering_command(
    command: WorkerCommand,
    steering: &mut Steering,
    poller: &mut Poller,
) -> Result<(), Error> {
    match command {
        WorkerCommand::Adopt(_) | WorkerCommand::ResendPendingJobs => {}

        WorkerCommand::Start(start) => steering.queue_start(*start),
        WorkerCommand::Evict(eviction) => steering.queue_eviction(eviction),
        WorkerCommand::Explain(explanations) => steering.handle_explanations(explanations, poller),
        WorkerCommand::Signal(run, signal, target) => {
            let signal = format!("--signal={signal}");
            match target {
                SignalTarget::Steps => steer::run_scancel(run.job, &[&signal])?,
                SignalTarget::Step(step) => {
                    steer::run_scancel(format!("{}.{step}", run.job), &[&signal])?
                }
                SignalTarget::Shell => steer::run_scancel(run.job, &[&signal, "--batch"])?,
                SignalTarget::All => steer::run_scancel(run.job, &[&signal, "--full"])?,
            }
        }
        WorkerCommand::SetTimeLimit(run, limit) => {
            let Some(row) = poller.queue.get(run.job) else { return Ok(()) };
            JobUpdate::set_time_limit(row, limit.unwrap_or(Duration::MAX))
                .apply_to(row, &poller.queue)?;
        }
    }
    Ok(())
}
