//! Carries over the two ways in which jobs are moved in Slurm's queue: an admin's priority, and
//! `scontrol top`. Slurm records neither, so both are inferred from its priorities.

use std::collections::{BTreeSet, HashMap};

use slotwise_core::{Job, JobId, JobRef};
use tracing::warn;

use crate::poller::Poller;
use crate::read::markers::{has_saved_settings, is_gated};
use crate::read::{Field, JobRow, Phase, query_fixed_priorities};

/// Added to the nice value of the jobs behind a top job. It exceeds the default policy's factors.
const BEHIND_TOP_NICE: i32 = 100_000;

/// The jobs that `scontrol top` reorders: those of one user, account, QOS and partition.
type TopGroup = [String; 4];

#[derive(Default)]
pub struct Reordering {
    /// The priority and the nice value of each gated job when it was last seen, by raw id.
    seen: HashMap<JobId, (i64, i32)>,
    fixed_priorities: HashMap<JobId, f64>,
    top_jobs: HashMap<TopGroup, JobRef>,
    /// A priority has changed since `fixed_priorities` was read.
    needs_query: bool,
}

impl Reordering {
    pub fn adjust_job(&self, row: &JobRow, job: &mut Job) {
        job.fixed_priority = self.fixed_priorities.get(&row.raw_id()).copied();
        let top_job = (!self.top_jobs.is_empty()).then(|| self.top_jobs.get(&get_top_group(row)));
        match top_job.flatten() {
            // A negative value exempts it from flood control.
            Some(top) if top.id == job.id => job.nice = job.nice.min(-1),
            Some(_) => job.nice = job.nice.saturating_add(BEHIND_TOP_NICE),
            None => {}
        }
    }

    pub fn observe_changes(
        &mut self,
        changed: &[JobRef],
        poller: &mut Poller,
        is_full_listing: bool,
    ) {
        let rows = changed.iter().filter_map(|job| poller.queue.get(*job));
        let top_priority = self.seen.values().map(|(priority, _)| *priority);
        let top_priority = std::cell::LazyCell::new(|| top_priority.max());
        let rows: Vec<&JobRow> = rows.filter(|row| is_waiting(row)).collect();
        let (mut lowered_groups, mut raised_jobs) = (BTreeSet::new(), BTreeSet::new());
        for row in &rows {
            let (priority, nice) = get_standing(row);
            match self.seen.get(&row.raw_id()) {
                Some((old_priority, old_nice)) => {
                    self.needs_query |= priority != *old_priority;
                    lowered_groups.extend((nice > *old_nice).then(|| get_top_group(row)));
                    raised_jobs.extend((nice < *old_nice).then(|| row.job()));
                }
                // An admin may have submitted it with `--priority`.
                None => self.needs_query |= Some(priority) > *top_priority,
            }
        }
        self.seen.extend(rows.iter().map(|row| (row.raw_id(), get_standing(row))));
        let mut moved_groups = BTreeSet::new();
        for group in lowered_groups {
            if let Some(top) = find_top_job(poller, &group, &raised_jobs) {
                self.top_jobs.insert(group.clone(), top);
                moved_groups.insert(group);
            }
        }
        let is_pending = |job: &JobRef| {
            poller
                .queue
                .get(*job)
                .is_some_and(|row| row.phase() == Phase::Pending && !row.is_held())
        };
        moved_groups.extend(self.top_jobs.extract_if(|_, top| !is_pending(top)).map(|(it, _)| it));
        if !moved_groups.is_empty() {
            poller.report_pending_where(|row| moved_groups.contains(&get_top_group(row)));
        }
        if is_full_listing {
            let ids: BTreeSet<JobId> = poller.queue.iter().map(|(_, row)| row.raw_id()).collect();
            self.seen.retain(|id, _| ids.contains(id));
            self.update_fixed_priorities(poller);
        }
    }

    fn update_fixed_priorities(&mut self, poller: &mut Poller) {
        if !std::mem::take(&mut self.needs_query) {
            return;
        }
        match query_fixed_priorities(&poller.site.config) {
            Ok(latest) if latest == self.fixed_priorities => {}
            Ok(latest) => {
                let previous = std::mem::replace(&mut self.fixed_priorities, latest);
                let has_changed = |id: JobId| previous.get(&id) != self.fixed_priorities.get(&id);
                poller.report_pending_where(|row| has_changed(row.raw_id()));
            }
            Err(error) => warn!(%error, "cannot read which priorities an admin has set"),
        }
    }
}

/// `scontrol top` gives a job the highest priority of its group, and raises the others' nice values
/// by what the job gained, or else until they are just below it.
fn find_top_job(
    poller: &Poller,
    group: &TopGroup,
    raised_jobs: &BTreeSet<JobRef>,
) -> Option<JobRef> {
    let rows =
        poller.queue.iter().filter(|(_, row)| is_waiting(row) && get_top_group(row) == *group);
    let mut ranked: Vec<(i64, JobRef)> =
        rows.map(|(job, row)| (get_standing(row).0, job)).collect();
    ranked.sort_unstable();
    let [.., (second_priority, _), (priority, job)] = ranked[..] else { return None };
    let lead = priority - second_priority;
    (lead == 1 || (lead > 1 && raised_jobs.contains(&job))).then_some(job)
}

fn is_waiting(row: &JobRow) -> bool {
    row.phase() == Phase::Pending && is_gated(row) && !has_saved_settings(row) && !row.is_held()
}

/// The priority and the nice value.
fn get_standing(row: &JobRow) -> (i64, i32) {
    (row.get_number(Field::Priority).unwrap_or(0), row.get_number(Field::Nice).unwrap_or(0))
}

fn get_top_group(row: &JobRow) -> TopGroup {
    [Field::Uid, Field::Account, Field::Qos, Field::Partitions].map(|it| row.get_raw(it).into())
}
