//! The active runs and the pool of supervisors that execute them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::mem::discriminant;
use std::process::Child;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::Duration;
use slotwise_engine::{AdoptedRun, Event, EventSender, RunId, RunResult, StartCommand};
use slotwise_model::{Devices, Exit, WithheldGpu};
use slotwise_step::messages::PROTOCOL_VERSION;

use super::connection::{Connection, ConnectionId, Poller};
use super::gpu_meter::GpuUsageMeter;
use super::launch::{LaunchError, Launcher};
use crate::directories::SupervisorDirectories;
use crate::hardware::Gpu;

use crate::protocol::{Change, Command, Identity, Report, RunEnd, RunStart, Versioned};

/// How long an idle supervisor is kept. The last idle one is kept indefinitely.
const IDLE_TIMEOUT: StdDuration = StdDuration::from_secs(60);
const REAP_INTERVAL: StdDuration = StdDuration::from_millis(200);

pub struct Pool {
    pub launcher: Launcher,
    pub events: EventSender,
    pub poller: Arc<Poller>,
    pub is_closed: bool,
    pub runs: BTreeMap<RunId, Run>,
    /// The starts that have no supervisor yet, each with the time at which it was queued.
    queue: VecDeque<(StartCommand, Instant)>,
    pub connections: BTreeMap<ConnectionId, Connection>,
    next_connection_id: u64,
    /// Idle supervisors, longest idle first.
    idle: VecDeque<ConnectionId>,
    /// For each run end that the daemon has not yet persisted, the supervisor whose journal holds
    /// it.
    unpersisted_ends: BTreeMap<RunId, ConnectionId>,
    /// One idle supervisor is kept, so that no job waits for one to spawn.
    needs_spare: bool,
    /// Disconnected supervisors that have not yet been reaped.
    exiting: Vec<Child>,
    /// The supervisors of a previous daemon, until `adopt` is called.
    pub previous_supervisors: Vec<SupervisorDirectories>,
    /// Adopted or reconnected supervisors that have not yet sent `Report::Hello`.
    pub awaiting_hello: BTreeSet<ConnectionId>,
    /// Exited supervisors whose journals are unreadable, and may hold any unclaimed run. Their
    /// files are kept for a daemon that can read them.
    pub unreadable_journals: BTreeSet<ConnectionId>,
    /// Runs whose supervisor died while they were running.
    pub orphaned_runs: Vec<RunStart>,
    /// The runs that the state file does not list, by supervisor.
    pub unrecorded_runs: BTreeMap<ConnectionId, RunStart>,
    pub withheld: Vec<WithheldGpu>,
    /// When the latest GPU reading began.
    pub last_reading_at: Option<Instant>,
    pub reading_trigger: SyncSender<()>,
}

pub struct Run {
    pub stage: Stage,
    pub devices: Devices,

    /// The machine has rebooted since the run started.
    pub rebooted: bool,
    /// Changes to send once the run has a connected supervisor.
    pending_changes: Vec<Change>,
    /// The last stop and time limit that were sent. A failed connection may have lost them, and
    /// repeating them is harmless.
    sent_changes: Vec<Change>,
    pub gpu_meter: GpuUsageMeter,
}

pub enum Stage {
    Queued,
    /// A previous daemon dispatched the run, and no supervisor has reported it yet.
    Unclaimed,
    Running(ConnectionId),
    /// The supervisor died, and the run's processes are being killed.
    Orphaned,
    /// The supervisor has exited and its journal is unreadable. Only a stop command ends the run.
    Unknown,
    /// The end is not reported until a reading taken after this instant shows which processes use
    /// the run's GPUs.
    ReleasingGpus(Box<RunEnd>, Instant),
}

impl Run {
    fn new(stage: Stage) -> Run {
        let (devices, pending_changes, sent_changes, gpu_meter) = Default::default();
        Run { stage, devices, rebooted: false, pending_changes, sent_changes, gpu_meter }
    }

    pub fn from_adopted(AdoptedRun { run, time_limit, rebooted, .. }: AdoptedRun) -> Run {
        let pending_changes = vec![Change::TimeLimit(time_limit)];
        Run { devices: run.devices, rebooted, pending_changes, ..Run::new(Stage::Unclaimed) }
    }

    /// Whether the journal of supervisor `id` can be the record of this run.
    pub fn may_run_on(&self, id: ConnectionId) -> bool {
        match self.stage {
            Stage::Running(assigned) => assigned == id,
            Stage::Unclaimed => true,
            _ => false,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.pending_changes
            .iter()
            .chain(&self.sent_changes)
            .any(|change| matches!(change, Change::Stop { .. }))
    }

    pub fn repeat_changes(&mut self) {
        self.pending_changes.splice(..0, self.sent_changes.drain(..));
    }

    fn take_pending_changes(&mut self) -> Vec<Change> {
        for change in &self.pending_changes {
            if matches!(change, Change::Stop { .. } | Change::TimeLimit(_)) {
                self.sent_changes.retain(|sent| discriminant(sent) != discriminant(change));
                self.sent_changes.push(change.clone());
            }
        }
        std::mem::take(&mut self.pending_changes)
    }
}

pub fn build_rejection(run: RunId, cause: String, retry_after: i64) -> RunEnd {
    RunEnd::now(run, RunResult::Refused { cause, retry_after: Duration(retry_after) })
}

impl Pool {
    pub fn new(
        launcher: Launcher,
        previous_supervisors: Vec<SupervisorDirectories>,
        poller: Arc<Poller>,
        reading_trigger: SyncSender<()>,
        events: EventSender,
    ) -> Pool {
        Pool {
            launcher,
            events,
            poller,
            is_closed: false,
            runs: BTreeMap::new(),
            queue: VecDeque::new(),
            connections: BTreeMap::new(),
            next_connection_id: 0,
            idle: VecDeque::new(),
            unpersisted_ends: BTreeMap::new(),
            needs_spare: true,
            exiting: Vec::new(),
            previous_supervisors,
            awaiting_hello: BTreeSet::new(),
            unreadable_journals: BTreeSet::new(),
            orphaned_runs: Vec::new(),
            unrecorded_runs: BTreeMap::new(),
            withheld: Vec::new(),
            last_reading_at: None,
            reading_trigger,
        }
    }

    pub fn start(&mut self, start: StartCommand) {
        if self.runs.contains_key(&start.id) {
            return;
        }
        if self.has_unrecorded_run(start.id.job) {
            let cause = format!("an earlier run of job {} has not ended", start.id.job);
            return self.report_end(build_rejection(start.id, cause, 10));
        }
        if self.needs_reading(&start) {
            let _ = self.reading_trigger.try_send(());
        }
        self.runs.insert(start.id, Run::new(Stage::Queued));
        self.queue.push_back((start, Instant::now()));
        self.dispatch();
    }

    fn needs_reading(&self, start: &StartCommand) -> bool {
        self.launcher.has_physical_gpus() && start.run.sum_resources().gpu_count() > 0
    }

    /// Returns the index in `queue` of the first start that lacks only a supervisor. A start with
    /// GPUs needs a reading taken after it was queued. Nothing starts while an adopted run's
    /// devices are unknown.
    fn find_next_ready(&self) -> Option<usize> {
        let has_unknown_devices =
            |run: &Run| matches!(run.stage, Stage::Unclaimed) && run.devices.cpus.is_empty();
        if !self.awaiting_hello.is_empty() && self.runs.values().any(has_unknown_devices) {
            return None;
        }
        self.queue.iter().position(|(start, queued_at)| {
            !self.needs_reading(start) || self.last_reading_at >= Some(*queued_at)
        })
    }

    pub fn dispatch(&mut self) {
        while let (Some(index), Some(&connection)) = (self.find_next_ready(), self.idle.back()) {
            if self.discard_if_deleted(connection) {
                continue;
            }
            let Some((start, _)) = self.queue.remove(index) else { break };
            let Some(owner) = Identity::from_owner(&start.owner) else {
                let cause = format!("its owner, {}, has no uid", start.owner.name);
                self.end_run(RunEnd::now(start.id, RunResult::CouldNotStart(cause)));
                continue;
            };
            if let Err(cause) = self.launch_run(&start, owner, connection) {
                self.end_run(build_rejection(start.id, cause.to_string(), 1));
            }
        }
        if self.needs_supervisor() {
            self.poller.wake();
        }
    }

    /// Discards the idle supervisor `id` if its files have been deleted. Returns whether it did.
    fn discard_if_deleted(&mut self, id: ConnectionId) -> bool {
        let missing = self.connections.get(&id).and_then(|it| it.directories.find_missing_socket());
        let Some(path) = missing else { return false };
        tracing::warn!(path = %path.display(), "a supervisor's files were deleted; replacing it");
        self.prevent_reuse(id);
        self.mark_idle(id);
        true
    }

    fn launch_run(
        &mut self,
        start: &StartCommand,
        owner: Identity,
        id: ConnectionId,
    ) -> Result<(), LaunchError> {
        let (connection, run) = self
            .connections
            .get_mut(&id)
            .zip(self.runs.get_mut(&start.id))
            .ok_or(LaunchError::SupervisorExited)?;
        let is_withheld =
            |gpu: &Gpu| self.withheld.iter().any(|withheld_gpu| withheld_gpu.index == gpu.index);
        let (launch, gpu_locks) = self.launcher.prepare_launch(
            start,
            owner,
            is_withheld,
            connection.directories.step_socket(),
        )?;
        run.devices = launch.devices.clone();
        connection.send_start(launch, start.payload.clone(), gpu_locks);
        self.idle.pop_back();
        self.needs_spare = true;
        self.mark_running(start.id, id);
        Ok(())
    }

    /// Records that run `id` has its devices and is executed by the supervisor at `connection`.
    pub fn mark_running(&mut self, id: RunId, connection: ConnectionId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.stage = Stage::Running(connection);
        self.launcher.allocate(&run.devices);
        self.events.send(Event::Started { run: id, devices: run.devices.clone() });
        self.send_pending_changes(id);
    }

    pub fn send_pending_changes(&mut self, id: RunId) {
        if let Some(run) = self.runs.get_mut(&id)
            && let Stage::Running(connection) = run.stage
            && self.connections.get(&connection).is_some_and(|it| it.channel.is_some())
        {
            let changes = run.take_pending_changes().into_iter();
            self.send_commands(connection, changes.map(|change| Command::Change(id, change)));
        }
    }

    pub fn send_commands(&mut self, id: ConnectionId, commands: impl IntoIterator<Item = Command>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let Some(channel) = &mut connection.channel {
            commands.into_iter().for_each(|command| channel.send(&command));
        }
        connection.update_write_interest(id, &self.poller);
    }

    pub fn apply_change_to_run(&mut self, id: RunId, change: Change) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        match (&run.stage, &change) {
            (Stage::Queued, Change::Stop { .. }) => {
                self.queue.retain(|(start, _)| start.id != id);
                self.end_run(RunEnd::now(id, RunResult::Exited(Exit::default())));
            }
            (Stage::Unknown, Change::Stop { .. }) => {
                self.end_unknown_run(id);
                self.remove_unreadable_journals();
            }
            _ => {
                run.pending_changes.push(change);
                self.send_pending_changes(id);
            }
        }
    }

    /// Reads and handles the reports of supervisor `id`.
    pub fn handle_reports(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(channel) = &mut connection.channel else { return };
        let is_open = channel.fill();
        let reports: Vec<io::Result<Report>> =
            std::iter::from_fn(|| channel.receive().transpose()).collect();
        connection.update_write_interest(id, &self.poller);
        for report in reports {
            match report {
                Ok(report) => self.handle_report(id, report),
                Err(error) => {
                    tracing::warn!(supervisor = id.0, %error, "skipped an unreadable report");
                    self.handle_unreadable_report(id);
                }
            }
        }
        if !is_open {
            self.handle_disconnect(id);
        }
        self.dispatch();
    }

    fn handle_report(&mut self, id: ConnectionId, report: Report) {
        match report {
            Report::Hello(Versioned { version, value: journal }) => {
                tracing::debug!(supervisor = id.0, version, "connected to a supervisor");
                if version >= 2 {
                    self.send_commands(id, [Command::Hello { version: PROTOCOL_VERSION }]);
                }
                self.handle_hello(id, journal);
            }
            Report::Step(run, step) => self.events.send(Event::Step { run, step }),
            Report::Ended(ended) => {
                self.handle_reported_end(id, ended);
                // After an unreadable `Hello`, the supervisor may have other ends to report.
                if !self.awaiting_hello.contains(&id) {
                    self.mark_idle(id);
                }
            }
            Report::LogMessage(text) => tracing::warn!(supervisor = id.0, "{text}"),
        }
    }

    /// Records that supervisor `id` has no run. It is disconnected unless it is reusable.
    pub fn mark_idle(&mut self, id: ConnectionId) {
        self.release_unrecorded_run(id);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.idle_since = Instant::now();
        if connection.is_reusable {
            self.idle.push_back(id);
        } else {
            connection.disconnect();
            self.remove_if_done(id);
        }
    }

    pub fn prevent_reuse(&mut self, id: ConnectionId) {
        self.idle.retain(|&idle| idle != id);
        self.connections.entry(id).and_modify(|connection| connection.is_reusable = false);
    }

    /// Handles a run end from a supervisor's report or journal. Ignores an end that was already
    /// handled.
    pub fn handle_reported_end(&mut self, connection: ConnectionId, ended: RunEnd) {
        if self.runs.get(&ended.run).is_some_and(|run| run.may_run_on(connection)) {
            if !matches!(ended.result, RunResult::Refused { .. }) {
                self.retain_until_persisted(ended.run, connection);
            }
            self.end_run(ended);
        }
    }

    pub fn retain_until_persisted(&mut self, run: RunId, id: ConnectionId) {
        if let (Some(connection), None) =
            (self.connections.get_mut(&id), self.unpersisted_ends.insert(run, id))
        {
            connection.unpersisted_count += 1;
        }
    }

    pub fn end_run(&mut self, ended: RunEnd) {
        match self.runs.get_mut(&ended.run) {
            Some(run) if self.launcher.has_physical_gpus() && !run.devices.gpus.is_empty() => {
                run.stage = Stage::ReleasingGpus(Box::new(ended), Instant::now());
                let _ = self.reading_trigger.try_send(());
            }
            _ => {
                self.runs.remove(&ended.run).inspect(|run| self.launcher.release(&run.devices));
                self.report_end(ended);
            }
        }
    }

    pub fn report_end(&self, RunEnd { run, time, result, usage, steps }: RunEnd) {
        steps.into_iter().for_each(|step| self.events.send(Event::Step { run, step }));
        self.events.send(Event::Ended { run, time, result, usage });
    }

    pub fn forget(&mut self, run: RunId) {
        let Some(id) = self.unpersisted_ends.remove(&run) else { return };
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.unpersisted_count -= 1;
        connection.persisted_runs.push(run);
        self.remove_if_done(id);
    }

    /// Removes the directories of a disconnected supervisor once all ends in its journal are
    /// persisted.
    pub fn remove_if_done(&mut self, id: ConnectionId) {
        let is_done = self.connections.get(&id).is_some_and(|connection| {
            connection.is_closed()
                && connection.unpersisted_count == 0
                && !self.unreadable_journals.contains(&id)
        });
        if let Some(connection) = is_done.then(|| self.connections.remove(&id)).flatten() {
            connection.directories.remove();
            self.exiting.extend(connection.child);
            self.poller.wake();
        }
    }

    pub fn needs_supervisor(&self) -> bool {
        self.idle.is_empty() && (self.needs_spare || self.find_next_ready().is_some())
    }

    pub fn handle_spawn_result(&mut self, spawned: io::Result<Connection>) {
        // Only the next launch sets this again, so a spare that dies at once is not respawned
        // forever.
        self.needs_spare = false;
        match spawned.and_then(|connection| self.add_connection(connection)) {
            Ok(id) => self.idle.push_back(id),
            Err(error) => {
                for (start, _) in std::mem::take(&mut self.queue) {
                    self.end_run(build_rejection(
                        start.id,
                        format!("cannot start a supervisor: {error}"),
                        10,
                    ));
                }
            }
        }
        self.dispatch();
    }

    pub fn add_connection(&mut self, connection: Connection) -> io::Result<ConnectionId> {
        let id = ConnectionId(self.next_connection_id);
        self.next_connection_id += 1;
        connection.channel.iter().try_for_each(|channel| self.poller.add(id, channel))?;
        self.connections.insert(id, connection);
        Ok(id)
    }

    /// Reaps exited supervisors and disconnects those past `IDLE_TIMEOUT`. Returns the time until
    /// the next call is due.
    pub fn retire_idle(&mut self) -> Option<StdDuration> {
        self.exiting.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        while let (2.., Some(&id)) = (self.idle.len(), self.idle.front()) {
            let connection = self.connections.get_mut(&id)?;
            if let Some(remaining) = IDLE_TIMEOUT.checked_sub(connection.idle_since.elapsed()) {
                return Some(if self.exiting.is_empty() { remaining } else { REAP_INTERVAL });
            }
            connection.disconnect();
            self.idle.pop_front();
            self.remove_if_done(id);
        }
        (!self.exiting.is_empty()).then_some(REAP_INTERVAL)
    }

    /// Disconnects from every supervisor. Those with no job exit.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.connections.clear();
        self.poller.wake();
        let _ = self.reading_trigger.try_send(());
    }
}
