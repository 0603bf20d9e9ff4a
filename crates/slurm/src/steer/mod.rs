//! All operations that modify Slurm's state.

mod attempt;
mod backfill_mirror;
mod comments;
mod evictions;
mod gate;
#[cfg(test)]
mod golden;
mod pin;
mod refusals;
mod reordering;
mod starts;
mod update;

use std::collections::BTreeSet;

use slotwise_core::{Duration, JobRef, PendingReason, ResourceKind};
use slotwise_engine::{
    ControlMode, EventSender, ExternalJob, ExternalState, PendingExplanation, RunId, StartCommand,
};
use slotwise_render::ReasonCode;
use tracing::warn;

pub use evictions::{Eviction, run_scancel};
pub use gate::{Gate, LICENSE_COUNT, find_gates, open_gates};
pub use update::JobUpdate;

use crate::poller::Poller;
use crate::read::markers::{Settings, is_gated};
use crate::read::{ClusterState, JobRow, Phase, resolve_request};
use backfill_mirror::BackfillMirror;
use comments::CommentWriter;
use evictions::Evictions;
use reordering::Reordering;
use starts::Starts;

/// The maximum number of jobs repaired per worker iteration, so that repairs do not delay starts.
const MAX_REPAIRS_PER_ITERATION: usize = 50;
/// The delay before a heterogeneous job is tried again, when a rule blocks one of its components.
const BLOCKED_COMPONENT_DELAY: Duration = Duration(30);

pub struct Steering {
    pub comments: CommentWriter,
    pub backfill_mirror: BackfillMirror,
    starts: Starts,
    evictions: Evictions,
    reordering: Reordering,
    /// Jobs whose rows have changed since they were last checked for a repair.
    unchecked: BTreeSet<JobRef>,
    /// Jobs whose update Slurm rejected. They are retried after the next full listing.
    failed_updates: BTreeSet<JobRef>,
}

impl Steering {
    pub fn new(events: EventSender) -> Steering {
        Steering {
            comments: CommentWriter::new(),
            backfill_mirror: BackfillMirror::default(),
            starts: Starts::new(events),
            evictions: Evictions::default(),
            reordering: Reordering::default(),
            unchecked: BTreeSet::new(),
            failed_updates: BTreeSet::new(),
        }
    }

    pub fn queue_start(&mut self, start: StartCommand) {
        self.starts.add(start);
    }

    pub fn queue_eviction(&mut self, eviction: Eviction) {
        self.evictions.add(eviction);
    }

    /// Returns the jobs that must be reread before [`Steering::apply_updates`].
    pub fn get_awaited_jobs(&self) -> impl Iterator<Item = JobRef> {
        self.get_unconfirmed_runs().map(|run| run.job).chain(self.evictions.jobs())
    }

    /// Returns the requested starts that have not yet been observed in Slurm.
    pub fn get_unconfirmed_runs(&self) -> impl Iterator<Item = RunId> {
        self.starts.runs()
    }

    /// Whether the ended job will be requeued, in which case its end must not be reported yet.
    pub fn will_requeue(&self, row: &JobRow) -> bool {
        self.evictions.will_requeue(row)
    }

    /// Adds to a pending job's report what only the steering daemon knows about it.
    pub fn adjust_report(&self, row: &JobRow, site: &ClusterState, report: &mut ExternalJob) {
        let ExternalState::Pending { reason, control_mode: mode @ ControlMode::Managed, .. } =
            &mut report.state
        else {
            return;
        };
        let refusals = &self.starts.refusals;
        if let Some(code) = refusals.get_limit_code(row) {
            (*mode, reason.code) = (ControlMode::Unmanaged, code.clone());
        }
        if let nodes @ [_, ..] = refusals.get_suggested_nodes(row.job()) {
            report.job.request = resolve_request(row, site, nodes).request;
        }
        self.reordering.adjust_job(row, &mut report.job);
    }

    pub fn observe_changes(
        &mut self,
        changed: &[JobRef],
        poller: &mut Poller,
        is_full_listing: bool,
    ) {
        self.unchecked.extend(changed);
        if is_full_listing {
            self.unchecked.append(&mut self.failed_updates);
        }
        for row in changed.iter().filter_map(|job| poller.queue.get(*job)) {
            self.backfill_mirror.observe_row(row, &poller.queue);
        }
        self.starts.refusals.expire(changed, poller);
        self.reordering.observe_changes(changed, poller, is_full_listing);
    }

    /// `has_qos` tells whether Slurm has the QOS with a name.
    pub fn apply_updates(&mut self, poller: &mut Poller, has_qos: &dyn Fn(&str) -> bool) {
        // A job whose start ends below must be read again before it is repaired.
        self.repair_jobs(poller);
        self.starts.advance(poller, has_qos);
        self.evictions.advance(poller);
    }

    fn repair_jobs(&mut self, poller: &mut Poller) {
        let mut repair_count = 0;
        while repair_count < MAX_REPAIRS_PER_ITERATION
            && let Some(job) = self.unchecked.pop_first()
        {
            let Poller { queue, site, .. } = &*poller;
            let Some(row) = queue.get(job).map(|row| queue.get_leader(row)) else { continue };
            let is_starting = row.phase() == Phase::Pending
                && queue.iter_components(row).any(|it| self.starts.contains_job(it.job()));
            let updates = if is_starting { Vec::new() } else { list_repairs(row, site) };
            if updates.is_empty() {
                continue;
            }
            if let Err(error) = updates.iter().try_for_each(|update| update.apply_to(row, queue))
                && !error.to_string().contains("already finished")
            {
                warn!(%job, %error, "cannot update the job");
                self.failed_updates.insert(job);
            }
            poller.mark_stale(job);
            repair_count += 1;
        }
    }

    /// Writes the daemon's explanations of pending jobs as comments.
    pub fn handle_explanations(
        &mut self,
        mut explanations: Vec<PendingExplanation>,
        poller: &mut Poller,
    ) {
        let queue = &poller.queue;
        for PendingExplanation { job, reason, .. } in &explanations {
            let Some(row) = queue.get(*job).filter(|row| row.get_heterogeneous_id().is_some())
            else {
                continue;
            };
            match reason {
                // The components are one job to their user.
                PendingReason::Limit(violation)
                    if violation.resource_kind == ResourceKind::Jobs =>
                {
                    self.starts.excuse_component(*job)
                }
                PendingReason::Limit(_) | PendingReason::Invalid { .. } => {
                    for component in queue.iter_components(row) {
                        let code = reason.reason_code().into();
                        self.starts.abandon_unsent(component.job(), code, BLOCKED_COMPONENT_DELAY);
                    }
                }
                _ => {}
            }
        }
        let is_starting = |row: &JobRow| self.starts.contains_job_id(row.job().id);
        explanations.retain(|it| {
            queue.get(it.job).is_some_and(|row| !queue.iter_components(row).any(is_starting))
        });
        comments::write_comments(&explanations, &self.starts.refusals, poller);
    }
}

/// Returns the updates that a job needs when it is not being started. They depend only on Slurm's
/// state, so they are the same after a crash, a requeue or a failed update.
fn list_repairs(row: &JobRow, site: &ClusterState) -> Vec<JobUpdate> {
    match (row.phase(), Settings::from_comment(row), site.find_unsupported_setting(row)) {
        (Phase::Running, ..) => JobUpdate::regate_running(row),
        (Phase::Pending, Some(saved), _) => vec![JobUpdate::undo_start(row, &saved)],
        (Phase::Pending, None, Some(setting)) if is_gated(row) => {
            vec![JobUpdate::leave_to_slurm(row, &format!("its partition has {setting}"))]
        }
        _ => Vec::new(),
    }
}
