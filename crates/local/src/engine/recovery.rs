//! Recovers the state of each run after the daemon or a supervisor has died, or after a connection
//! between them has failed.
//!
//! A run is in a journal from before its first process starts until its end is persisted. So a run
//! that is in no journal never started, and only such a run is returned to be started again.
//!
//! A run's processes are killed only if its supervisor's process is gone and a readable journal has
//! the run as started. A closed connection, or an unreadable report or journal, proves neither.

use std::time::{Duration as StdDuration, Instant};

use slotwise_core::Duration;
use slotwise_engine::{AdoptedRun, Event, RunId, RunResult, StopCause};

use super::connection::{Connection, ConnectionId, Liveness};
use super::pool::{Pool, Run, Stage, build_rejection};
use crate::protocol::{Change, Command, RunEnd, RunJournal, RunStart};

impl Pool {
    pub fn adopt(&mut self, running: Vec<AdoptedRun>) {
        for adopted in running {
            self.launcher.adopt(&adopted.run);
            self.runs.insert(adopted.id, Run::from_adopted(adopted));
        }
        for directories in std::mem::take(&mut self.previous_supervisors) {
            match self.add_connection(Connection::new(directories)) {
                Ok(id) => _ = self.awaiting_hello.insert(id),
                Err(error) => {
                    return self
                        .events
                        .send(Event::Fatal(format!("cannot adopt the jobs: {error}")));
                }
            }
        }
        self.awaiting_hello.clone().into_iter().for_each(|id| self.reconnect(id));
        self.find_unrecorded_runs();
        self.resolve_unclaimed();
        let _ = self.reading_trigger.try_send(());
        self.poller.wake();
    }

    /// Handles the state that supervisor `id` reports on a new connection.
    pub fn handle_hello(&mut self, id: ConnectionId, journal: RunJournal) {
        if !self.awaiting_hello.remove(&id) {
            return;
        }
        journal.ended.into_iter().for_each(|ended| self.handle_reported_end(id, ended));
        let current_run = journal.current.as_ref().map(|run_start| run_start.run);
        for run in self.list_assigned_runs(id).into_iter().filter(|&run| Some(run) != current_run) {
            self.end_unjournaled_run(run, true, 1);
        }
        match journal.current {
            Some(run_start) => self.reattach_run(id, run_start),
            None => self.mark_idle(id),
        }
        self.resolve_unclaimed();
    }

    fn reattach_run(&mut self, id: ConnectionId, run_start: RunStart) {
        match self.runs.get_mut(&run_start.run) {
            None => self.track_if_unrecorded(id, run_start),
            Some(run) if run.may_run_on(id) => {
                run.devices = run_start.devices;
                self.mark_running(run_start.run, id);
            }
            Some(_) => {
                let job = run_start.run.job;
                tracing::warn!(%job, "stopping a second copy of a run");
                let stop = Change::Stop { cause: StopCause::Cancelled, grace: Duration(30) };
                self.send_commands(id, [Command::Change(run_start.run, stop)]);
            }
        }
    }

    /// Recovers what a skipped report of supervisor `id` may have stated. An end is in the journal
    /// before it is reported. Failing that, a new connection makes the supervisor report its state
    /// again, or exit if it has no job.
    pub fn handle_unreadable_report(&mut self, id: ConnectionId) {
        self.prevent_reuse(id);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let step_socket = Some(connection.directories.step_socket());
        let journal = RunJournal::read(&connection.directories.journal_path());
        connection.schedule_reconnect();
        match journal {
            Ok(journal) if journal.current.is_some() && self.awaiting_hello.contains(&id) => {
                self.handle_hello(id, journal)
            }
            Ok(RunJournal { ended, .. }) => {
                ended.into_iter().for_each(|ended| self.handle_reported_end(id, ended))
            }
            // The stored devices also identify a run's supervisor, so the run can be cancelled.
            Err(_) => {
                let is_on_supervisor = |run: &Run| {
                    matches!(run.stage, Stage::Unclaimed) && run.devices.step_socket == step_socket
                };
                for run in self.list_runs(is_on_supervisor) {
                    self.mark_running(run, id);
                }
            }
        }
    }

    pub fn handle_disconnect(&mut self, id: ConnectionId) {
        self.prevent_reuse(id);
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.channel = None;
            connection.schedule_reconnect();
        }
    }

    /// Makes the connection attempts that are due. Returns the time until the next one.
    pub fn reconnect_due(&mut self) -> Option<StdDuration> {
        let now = Instant::now();
        let due =
            self.connections.iter().filter(|(_, it)| it.reconnect_at.is_some_and(|at| at <= now));
        for id in due.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.reconnect(id);
            self.dispatch();
        }
        let next_at = self.connections.values().filter_map(|it| it.reconnect_at).min()?;
        Some(next_at.duration_since(now))
    }

    fn reconnect(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.reconnect(id, &self.poller) == Liveness::Exited {
            return self.handle_supervisor_exit(id);
        }
        self.awaiting_hello.insert(id);
        for run in self.list_assigned_runs(id) {
            self.runs.entry(run).and_modify(Run::repeat_changes);
            self.send_pending_changes(run);
        }
    }

    fn handle_supervisor_exit(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(&id) else { return };
        let path = connection.directories.journal_path();
        let journal = RunJournal::read(&path);
        let is_readable = journal.is_ok();
        match journal {
            Ok(journal) => self.apply_final_journal(id, journal),
            Err(error) => {
                let path = path.display();
                tracing::error!(%path, %error, "cannot read a supervisor's journal");
                self.unreadable_journals.insert(id);
            }
        }
        for run in self.list_assigned_runs(id) {
            self.end_unjournaled_run(run, is_readable, 1);
        }
        self.awaiting_hello.remove(&id);
        self.mark_idle(id);
        self.resolve_unclaimed();
    }

    /// Applies the journal of supervisor `id`, whose process is gone.
    fn apply_final_journal(&mut self, id: ConnectionId, journal: RunJournal) {
        journal.ended.into_iter().for_each(|ended| self.handle_reported_end(id, ended));
        let Some(run_start) = journal.current else { return };
        tracing::warn!(job = %run_start.run.job, "the supervisor of a running job is gone");
        if let Some(run) = self.runs.get_mut(&run_start.run).filter(|run| run.may_run_on(id)) {
            (run.stage, run.devices) = (Stage::Orphaned, run_start.devices.clone());
            self.launcher.allocate(&run.devices);
            self.retain_until_persisted(run_start.run, id);
        }
        self.orphaned_runs.push(run_start);
    }

    fn list_runs(&self, is_selected: impl Fn(&Run) -> bool) -> Vec<RunId> {
        self.runs.iter().filter(|(_, run)| is_selected(run)).map(|(&id, _)| id).collect()
    }

    fn list_assigned_runs(&self, id: ConnectionId) -> Vec<RunId> {
        self.list_runs(|run| matches!(run.stage, Stage::Running(assigned) if assigned == id))
    }

    fn resolve_unclaimed(&mut self) {
        if self.awaiting_hello.is_empty() {
            for id in self.list_runs(|run| matches!(run.stage, Stage::Unclaimed)) {
                self.end_unjournaled_run(id, self.unreadable_journals.is_empty(), 0);
            }
            self.remove_unreadable_journals();
        }
    }

    /// Handles a run that is in no readable journal. After a reboot it may still have started,
    /// because journals are not synced.
    fn end_unjournaled_run(&mut self, id: RunId, journals_are_readable: bool, retry_after: i64) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        if run.rebooted {
            self.end_run(RunEnd::now(id, RunResult::Rebooted));
        } else if journals_are_readable {
            let cause = "no supervisor received the start command";
            self.end_run(build_rejection(id, cause.into(), retry_after));
        } else if run.is_stopping() {
            self.end_unknown_run(id);
        } else {
            tracing::error!(job = %id.job, "a job's state is unknown: it runs until cancelled");
            run.stage = Stage::Unknown;
        }
    }

    pub fn end_unknown_run(&mut self, id: RunId) {
        let cause = "its supervisor's journal is unreadable";
        self.end_run(RunEnd::now(id, RunResult::Lost(cause.into())));
    }

    /// Removes the unreadable journals once none can hold the result of a run.
    pub fn remove_unreadable_journals(&mut self) {
        if !self.runs.values().any(|run| matches!(run.stage, Stage::Unclaimed | Stage::Unknown)) {
            let ids = std::mem::take(&mut self.unreadable_journals);
            ids.into_iter().for_each(|id| self.remove_if_done(id));
        }
    }

    /// Ends run `id`, whose exit status is unknown, if it is in `Stage::Orphaned`.
    pub fn end_orphaned_run(&mut self, id: RunId) {
        let result = match self.runs.get(&id).filter(|run| matches!(run.stage, Stage::Orphaned)) {
            Some(run) if run.rebooted => RunResult::Rebooted,
            Some(_) => RunResult::Lost("its supervisor was killed".into()),
            None => return,
        };
        self.end_run(RunEnd::now(id, result));
    }
}
