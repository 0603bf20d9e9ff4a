//! The audit log: who did what to which job, and why. A decision's entry is written before its
//! command reaches the engine.

mod file;
mod writer;

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use slotwise_api::{AuditEntry, AuditEvent};
use slotwise_core::{Duration, JobRef, Name, StartKind, Time};
use slotwise_engine::{Engine, Event, ExternalJob, ExternalState, RunId};
use slotwise_model::{JobState, Owner, RunView};
use slotwise_render::{Describe, describe_start};
use slotwise_store::{JobRecord, RunState};

pub use file::read_latest_entries;

use crate::caller::Caller;
use crate::jobs::{JobTable, Jobs, get_start_refusal};
use file::AuditFiles;
use writer::AuditWriter;

const MAX_REASON_BYTES: usize = 4096;
/// A victim may be reported this long after its preemptor has started.
const MAX_VICTIM_REPORT_DELAY: Duration = Duration(30);

/// Who caused an entry.
#[derive(Clone, Copy)]
pub enum Actor<'a> {
    Daemon,
    Engine(&'a dyn Engine),
    User(&'a Caller),
    /// The sender of a signal, who is root or the daemon's user.
    Signal(&'static str),
}

pub struct AuditLog {
    writer: AuditWriter,
    /// The latest starts over jobs that the external scheduler has to preempt.
    preemptors: Vec<JobRef>,
}

impl AuditLog {
    pub fn open(state_directory: PathBuf) -> io::Result<AuditLog> {
        let writer = AuditWriter::spawn(AuditFiles::new(state_directory))?;
        Ok(AuditLog { writer, preemptors: Vec::new() })
    }

    /// The error of the last write, if it failed.
    pub fn failure(&self) -> Option<&str> {
        self.writer.failure()
    }

    /// Records an entry that concerns no job.
    pub fn record(&mut self, event: AuditEvent, actor: Actor, reason: impl Into<String>) {
        self.writer.push(&build_entry(event, actor, None, reason.into()));
    }

    pub fn record_for_job(
        &mut self,
        event: AuditEvent,
        actor: Actor,
        job: (JobRef, &Owner),
        reason: impl Into<String>,
    ) {
        self.writer.push(&build_entry(event, actor, Some(job), reason.into()));
    }

    pub fn record_start(&mut self, run: RunId, jobs: &Jobs) {
        let Some(record) = jobs.table().get_by_run(run) else { return };
        let Some(view) = &record.run_state.run else { return };
        let mut reason = describe_start(view, record.job.submitted);
        if jobs.core().find_external_victim(run.job).is_some() {
            self.prune_preemptors(jobs.table());
            self.preemptors.push(run.job);
            reason += ", over jobs that it may preempt";
        }
        self.record_for_job(AuditEvent::Start, Actor::Daemon, get_subject(record), reason);
    }

    fn prune_preemptors(&mut self, table: &JobTable) {
        let is_starting = |record: &JobRecord| {
            let RunState { run, is_start_confirmed, .. } = &record.run_state;
            let is_recent = |start: Time| slotwise_model::now() - start <= MAX_VICTIM_REPORT_DELAY;
            run.as_ref().is_some_and(|run| !is_start_confirmed || is_recent(run.start))
        };
        self.preemptors.retain(|job| table.get(*job).is_some_and(is_starting));
    }

    /// Returns a job that was just started over `victim`.
    fn find_preemptor(&mut self, victim: &JobRecord, table: &JobTable) -> Option<JobRef> {
        fn iter_nodes(record: &JobRecord) -> impl Iterator<Item = &Name> {
            record.run_state.run.iter().flat_map(|run| &run.nodes).map(|it| &it.node)
        }
        self.prune_preemptors(table);
        let nodes: BTreeSet<&Name> = iter_nodes(victim).collect();
        let shares_node = |record: &&JobRecord| iter_nodes(record).any(|node| nodes.contains(node));
        let others = self.preemptors.iter().filter(|job| **job != victim.reference());
        others.filter_map(|job| table.get(*job)).find(shares_node).map(JobRecord::reference)
    }

    pub fn record_preemption(&mut self, victim: &JobRecord, preemptor: JobRef) {
        let Some(termination) = &victim.run_state.termination else { return };
        let outcome = if termination.requeue { "requeued" } else { "cancelled" };
        let cause = termination.cause.as_deref().unwrap_or_default();
        let reason = format!("{cause}, and is {outcome}");
        let subject = Some(get_subject(victim));
        let entry = build_entry(AuditEvent::Preemption, Actor::Daemon, subject, reason);
        self.writer.push(&AuditEntry { preemptor: Some(preemptor), ..entry });
    }

    /// Call before `event` is applied to `table`.
    pub fn observe(&mut self, event: &Event, table: &JobTable, engine: &dyn Engine) {
        match event {
            Event::Ended { run, result, .. } => {
                if let Some((record, (reason, _))) =
                    table.get_by_run(*run).zip(get_start_refusal(result))
                {
                    let (actor, subject) = (Actor::Engine(engine), get_subject(record));
                    self.record_for_job(AuditEvent::Refusal, actor, subject, reason.describe());
                }
            }
            Event::Released { run, cause } => {
                let record = table.iter_covering(run.job).next();
                let owner = record.map(|it| it.metadata.owner.clone()).unwrap_or_default();
                self.record_for_job(
                    AuditEvent::Release,
                    Actor::Daemon,
                    (run.job, &owner),
                    &**cause,
                );
            }
            Event::LeaseChanged(text) => self.record(AuditEvent::Lease, Actor::Daemon, text),
            Event::JobsObserved(jobs) if engine.capabilities().follows_decisions => {
                jobs.iter().for_each(|job| self.observe_external_job(job, table, engine));
            }
            _ => {}
        }
    }

    /// Records a start or a preemption that the external scheduler carried out by itself.
    fn observe_external_job(&mut self, job: &ExternalJob, table: &JobTable, engine: &dyn Engine) {
        let (actor, subject) = (Actor::Engine(engine), (job.reference(), &job.owner));
        let Some(record) = table.get(job.reference()).filter(|record| record.is_running()) else {
            if let ExternalState::Running(run) = &job.state {
                let run = RunView { kind: StartKind::External, ..run.clone() };
                let reason = describe_start(&run, job.job.submitted);
                self.record_for_job(AuditEvent::Start, actor, subject, reason);
            }
            return;
        };
        let is_preempted =
            matches!(job.state, ExternalState::Ended { state: JobState::Preempted, .. });
        if record.run_state.termination.is_some()
            || !(is_preempted || job.restarts > record.restarts)
        {
            return;
        }
        // A requeued job does not show why it was requeued.
        let preemptor = self.find_preemptor(record, table);
        if is_preempted || preemptor.is_some() {
            let outcome = if is_preempted { "cancelled" } else { "requeued" };
            let reason = format!("it was preempted by {}'s rules, and is {outcome}", engine.name());
            let entry = build_entry(AuditEvent::Preemption, actor, Some(subject), reason);
            self.writer.push(&AuditEntry { preemptor, ..entry });
        }
    }

    pub fn flush(&mut self) {
        self.writer.flush();
        if let count @ 1.. = self.writer.take_dropped_count() {
            let reason = format!("lost {count} entries while this log could not be written");
            self.record(AuditEvent::Daemon, Actor::Daemon, reason);
            self.writer.flush();
        }
    }

    /// Makes every entry durable.
    pub fn sync(&mut self) {
        self.writer.sync();
    }

    /// Returns the argument of [`read_latest_entries`].
    pub fn open_files(&mut self) -> io::Result<Vec<File>> {
        self.writer.open_files()
    }
}

fn get_subject(record: &JobRecord) -> (JobRef, &Owner) {
    (record.reference(), &record.metadata.owner)
}

fn build_entry(
    event: AuditEvent,
    actor: Actor,
    subject: Option<(JobRef, &Owner)>,
    mut reason: String,
) -> AuditEntry {
    let (actor, actor_uid): (Name, _) = match actor {
        Actor::Daemon => ("slotwise".into(), None),
        Actor::Engine(engine) => (engine.name().into(), None),
        Actor::User(caller) => (caller.name().clone(), Some(caller.uid)),
        Actor::Signal(name) => (name.into(), None),
    };
    reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
    let (job, owner) = subject.unzip();
    AuditEntry {
        time: slotwise_model::now(),
        event,
        actor,
        actor_uid,
        job,
        owner: owner.map(|owner| owner.name.clone()),
        owner_uid: owner.and_then(Owner::uid),
        preemptor: None,
        reason,
    }
}
