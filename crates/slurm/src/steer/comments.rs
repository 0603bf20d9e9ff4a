//! Writes each pending job's reason and forecast to its `AdminComment`. Every update makes the
//! controller sort and save its queue, so comments are written in periodic batches of bounded size.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use slotwise_core::{JobRef, PendingReason};
use slotwise_engine::PendingExplanation;
use slotwise_render::{FORECAST_SEPARATOR, format_forecast_comment, format_reason_comment};

use super::refusals::Refusals;
use super::update::JobUpdate;
use crate::poller::Poller;
use crate::read::markers::{get_slotwise_comment, has_saved_settings, is_gated};
use crate::read::{JobRow, Phase};

const MAX_JOBS_PER_BATCH: usize = 200;
/// Jobs with the same comment share a command.
const MAX_COMMANDS_PER_BATCH: usize = 20;
const MIN_BATCH_INTERVAL: Duration = Duration::from_secs(4);

/// Why a comment is written, most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CommentChange {
    WrongReason,
    Missing,
    NewForecast,
}

pub struct CommentWriter {
    last_request: Instant,
}

impl CommentWriter {
    pub fn new() -> CommentWriter {
        CommentWriter { last_request: Instant::now() }
    }

    /// Returns the jobs whose reasons to request, if a batch is due. The interval grows with the
    /// queue length.
    pub fn take_due_jobs(&mut self, poller: &Poller) -> Option<Vec<JobRef>> {
        if self.last_request.elapsed() < MIN_BATCH_INTERVAL.max(poller.get_listing_interval() * 2) {
            return None;
        }
        self.last_request = Instant::now();
        let rows = poller.queue.iter();
        let gated = rows.filter(|(_, row)| accepts_reason_comment(poller.queue.get_leader(row)));
        Some(gated.map(|(job, _)| job).collect())
    }
}

pub fn write_comments(
    explanations: &[PendingExplanation],
    refusals: &Refusals,
    poller: &mut Poller,
) {
    let (now, zone) = (slotwise_model::now(), TimeZone::system());
    let find_change = |PendingExplanation { job, reason, likely_start }: &PendingExplanation| {
        let row = poller.queue.get(*job).filter(|row| accepts_reason_comment(row))?;
        let (reason, old) = (format_reason(row, reason, refusals)?, get_slotwise_comment(row));
        let change = match old.split(FORECAST_SEPARATOR).next() {
            Some("") => CommentChange::Missing,
            old_reason if old_reason == Some(&reason) => CommentChange::NewForecast,
            _ => CommentChange::WrongReason,
        };
        let forecast = likely_start.map(|start| format_forecast_comment(start, now, &zone));
        let text = reason + &forecast.unwrap_or_default();
        // The newest jobs go first, because users watch those.
        (text != old).then_some((change, Reverse(*job), text))
    };
    let mut changes: Vec<_> = explanations.iter().filter_map(find_change).collect();
    changes.sort_unstable_by_key(|(change, job, _)| (*change, *job));
    let mut commands: BTreeMap<JobUpdate, Vec<String>> = BTreeMap::new();
    for (_, Reverse(job), text) in changes.into_iter().take(MAX_JOBS_PER_BATCH) {
        // Reread an array's task list: with a stale one, the comment could overwrite a task's pin.
        let is_array = poller.queue.get(job).is_some_and(JobRow::is_array);
        let row = if is_array { poller.fetch_row(job) } else { poller.queue.get(job) };
        if let Some(row) = row.filter(|row| accepts_reason_comment(row)) {
            let targets = commands.entry(JobUpdate::set_comment(row, &text)).or_default();
            targets.push(JobUpdate::format_target(row));
        }
        if commands.len() == MAX_COMMANDS_PER_BATCH {
            break;
        }
    }
    for (update, jobs) in commands {
        // The update fails for a job that has ended meanwhile. Any other job is retried in the next
        // batch.
        let _ = update.apply_to_all(&jobs);
    }
}

fn accepts_reason_comment(row: &JobRow) -> bool {
    row.phase() == Phase::Pending && is_gated(row) && !has_saved_settings(row)
}

fn format_reason(row: &JobRow, reason: &PendingReason, refusals: &Refusals) -> Option<String> {
    match reason {
        // The daemon holds each job that it must not start, in the core only.
        PendingReason::Held { .. } if !row.is_held() => {
            let limit = || Some((&**refusals.get_limit_code(row)?, "a limit of Slurm blocks it"));
            let (code, clause) = row.get_external_blocker().or_else(limit)?;
            Some(format!("{code}: {clause}"))
        }
        PendingReason::External { code } => Some(format!("{code}: Slurm did not start it")),
        reason => Some(format_reason_comment(reason)),
    }
}
