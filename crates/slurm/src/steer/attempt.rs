//! One start, from the daemon's command until Slurm starts the job or is seen not to.

use std::time::Instant;

use slotwise_core::{Duration, JobRef, hostlist};
use slotwise_engine::StartCommand;
use tracing::warn;

use super::pin::{build_pin, build_release};
use super::refusals::Refusals;
use super::update::JobUpdate;
use crate::Error;
use crate::poller::Poller;
use crate::read::markers::{Setting, Settings, get_other_licenses, has_saved_settings, is_steered};
use crate::read::{Field, JobRow, Phase, parse_time_limit, resolve_request};

/// How long a pinned job may wait for nodes that Slurm finds busy, and on which nothing is ending.
const BUSY_NODES_TIMEOUT: Duration = Duration(10);
/// The timeout for a pending reason that may predate the start, or refer to another partition.
const STALE_REASON_TIMEOUT: Duration = Duration(2);
/// How long a component of a heterogeneous job holds its resources while the others wait for
/// theirs, which may be the same ones.
const GATHERING_TIMEOUT: Duration = Duration::minutes(10);

pub struct Attempt {
    pub start: StartCommand,
    pub sent: Option<SentStart>,
    /// When the current wait began.
    since: Instant,
}

/// The update that told Slurm to start the job.
pub struct SentStart {
    saved: Settings,
    /// `None` for a pin.
    pub release_cause: Option<String>,
}

/// What an attempt needs to know besides its own job.
pub struct Context<'a> {
    pub poller: &'a Poller,
    pub refusals: &'a Refusals,
    pub get_top_priority: &'a dyn Fn() -> i64,
    pub has_had_turn: &'a dyn Fn(JobRef) -> bool,
    /// Whether Slurm has the QOS with this name.
    pub has_qos: &'a dyn Fn(&str) -> bool,
}

pub enum Progress {
    Waiting,
    Sent,
    Finished,
    /// The job is not as the daemon saw it when it decided.
    Outdated,
    Refused(String),
}

impl Attempt {
    pub fn new(start: StartCommand) -> Attempt {
        Attempt { start, sent: None, since: Instant::now() }
    }

    pub fn job(&self) -> JobRef {
        self.start.id.job
    }

    /// The job's row must have just been refreshed.
    pub fn advance(&mut self, context: &Context) -> Progress {
        let Some(row) = context.poller.queue.find_covering_row(self.job()) else {
            return Progress::Finished;
        };
        match row.phase() {
            Phase::Completing => Progress::Waiting,
            Phase::Pending if self.sent.is_none() => self.send(row, context),
            Phase::Pending if row.restarts() <= self.start.id.restarts => self.check(row, context),
            Phase::Running => {
                self.shorten_time_limit(row, context.poller);
                Progress::Finished
            }
            _ => Progress::Finished,
        }
    }

    /// Gates the job again, if Slurm was told to start it.
    pub fn undo(&self, poller: &Poller) {
        let row = poller.queue.find_covering_row(self.job());
        if let Some((sent, row)) = self.sent.as_ref().zip(row) {
            let update = JobUpdate::undo_start(poller.queue.get_leader(row), &sent.saved);
            if let Err(error) = self.apply(&update, row, poller) {
                warn!(job = %self.job(), %error, "cannot gate the job again");
            }
        }
    }

    fn send(&mut self, row: &JobRow, context: &Context) -> Progress {
        let (Context { poller, refusals, .. }, job) = (context, self.job());
        let leader = poller.queue.get_leader(row);
        let resolved = resolve_request(row, &poller.site, refusals.get_suggested_nodes(job));
        if row.is_held()
            || row.get_external_blocker().is_some()
            || !row.get_text(Field::Dependency).is_empty()
            || !is_steered(leader)
            || refusals.get_limit_code(row).is_some()
            || resolved.request != self.start.job.request
        {
            return Progress::Outdated;
        }
        let mut others = poller.queue.iter_components(row).filter(|it| it.job() != row.job());
        let is_gathered = others.all(|component| (context.has_had_turn)(component.job()));
        if !is_gathered && !has_saved_settings(leader) && !self.has_waited(GATHERING_TIMEOUT) {
            return Progress::Waiting;
        }
        let refused_cause =
            || Some(format!("Slurm refused a start ({})", refusals.get(job)?.cause));
        let release_cause = resolved.release_cause.map(String::from).or_else(refused_cause);
        let mut settings = match release_cause {
            Some(_) => build_release(leader, (context.get_top_priority)()),
            None => build_pin(row, &self.start, &poller.site, (context.get_top_priority)()),
        };
        // The policy may have routed the job to the QOS of the interactive pool.
        let qos = &*self.start.qos;
        let is_routed = self.start.job.interactive && qos != row.get_text(Field::Qos);
        if is_routed && refusals.get(job).is_none() && (context.has_qos)(qos) {
            settings.0.push((Setting::Qos, qos.into()));
        }
        let update = JobUpdate::start(leader, &settings, release_cause.as_deref());
        self.sent = Some(SentStart { saved: settings.get_requested(leader), release_cause });
        self.since = Instant::now();
        match self.apply(&update, row, poller) {
            Ok(()) => Progress::Sent,
            Err(Error::Fenced) => Progress::Outdated,
            Err(error) => Progress::Refused(error.to_string()),
        }
    }

    fn apply(&self, update: &JobUpdate, row: &JobRow, poller: &Poller) -> Result<(), Error> {
        let target = row.get_heterogeneous_id().map_or(self.job(), JobRef::from);
        update.apply_to_target(&target.to_string(), row, &poller.queue)
    }

    /// Decides from Slurm's pending reason whether the job will still start.
    fn check(&mut self, row: &JobRow, Context { poller, refusals, .. }: &Context) -> Progress {
        let is_released = self.sent.as_ref().is_some_and(|sent| sent.release_cause.is_some());
        let is_planned_later =
            is_released && refusals.find_new_suggestion(self.job(), row).is_some();
        let (timeout, may_wait_for_nodes) = match row.reason() {
            "Resources" | "Priority" | "None" if is_planned_later => (STALE_REASON_TIMEOUT, true),
            "Resources" if !is_released => (BUSY_NODES_TIMEOUT, true),
            "Licenses" if get_other_licenses(row).next().is_some() => (STALE_REASON_TIMEOUT, false),
            // Behind a job of a higher tier, only the backfill scheduler starts a job.
            "Resources" | "Priority" | "None" | "Licenses" | "Cleaning" | "Prolog" => {
                (poller.site.config.get_evaluation_time(), true)
            }
            reason if reason == "ReqNodeNotAvail" || reason.starts_with("Nodes required") => {
                (poller.site.config.get_evaluation_time(), false)
            }
            reason if reason.starts_with("BurstBuffer") && !row.is_held() => {
                return Progress::Waiting;
            }
            _ => (STALE_REASON_TIMEOUT, false),
        };
        let is_undone = row.get_heterogeneous_id().is_some() && !has_saved_settings(row);
        if !self.has_waited(if is_undone { STALE_REASON_TIMEOUT } else { timeout }) {
            return Progress::Waiting;
        }
        if may_wait_for_nodes && !is_undone && self.are_nodes_being_vacated(poller) {
            self.since = Instant::now();
            return Progress::Waiting;
        }
        Progress::Refused(row.reason().into())
    }

    /// Whether a job on the chosen nodes is in its preemption grace time, or in its epilog.
    fn are_nodes_being_vacated(&self, poller: &Poller) -> bool {
        let vacating = poller.queue.iter().filter(|(_, row)| row.is_vacating());
        let lists = vacating.flat_map(|(_, row)| hostlist::expand(row.get_text(Field::Nodes)));
        lists.flatten().any(|name| self.start.run.nodes.iter().any(|it| it.node == name))
    }

    /// Applies `--time-min` only once the job runs, because Slurm exempts a pending job from its
    /// time limits when an admin changes its own.
    fn shorten_time_limit(&self, row: &JobRow, poller: &Poller) {
        let actual = parse_time_limit(row.get_raw(Field::TimeLimit)).unwrap_or(Duration::MAX);
        let planned = self.start.job.min_time_limit.and(self.start.time_limit);
        if let Some(limit) = planned.filter(|planned| *planned < actual)
            && let Err(error) = self.apply(&JobUpdate::set_time_limit(row, limit), row, poller)
        {
            warn!(job = %self.job(), %error, "cannot shorten the job's time limit");
        }
    }

    fn has_waited(&self, timeout: Duration) -> bool {
        self.since.elapsed().as_secs_f64() >= timeout.as_f64()
    }
}
