//! Mirrors Slurm's backfill plan for jobs that are left to Slurm. A pinned job outranks all of
//! them, so a large one would starve unless Slotwise kept its planned nodes free.

use std::collections::BTreeSet;

use slotwise_core::policy::{Maintenance, NodeList, Timestamp};
use slotwise_core::{Duration, JobRef, Name, hostlist};

use crate::read::markers::is_steered;
use crate::read::{ClusterState, Field, JobRow, Phase, Queue, parse_time_limit};

/// The reservation name that users see.
const RESERVATION_NAME: &str = "slurm-backfill";
/// A planned start that is overdue by this much is treated as abandoned.
const STALE_AFTER: Duration = Duration::minutes(2);

#[derive(Default)]
pub struct BackfillMirror {
    /// The jobs for which Slurm's backfill has chosen a start time and nodes.
    planned: BTreeSet<JobRef>,
    /// The partitions in which a gated job has been observed.
    steered_partitions: BTreeSet<String>,
}

impl BackfillMirror {
    pub fn observe_row(&mut self, row: &JobRow, queue: &Queue) {
        if is_steered(queue.get_leader(row)) {
            for name in row.get_raw(Field::Partitions).split(',') {
                self.steered_partitions.insert(name.into());
            }
        } else if is_planned(row) {
            self.planned.insert(row.job());
        }
    }

    /// Returns the window of the oldest job that is planned on steered nodes. Protecting one job at
    /// a time is enough to prevent starvation.
    pub fn get_reserved_window(
        &mut self,
        queue: &Queue,
        site: &ClusterState,
    ) -> Option<(Name, Maintenance)> {
        self.planned.retain(|job| queue.get(*job).is_some_and(is_planned));
        let now = slotwise_model::now();
        let rows = self.planned.iter().filter_map(|job| queue.get(*job));
        let mut rows =
            rows.filter(|row| row.get_time(Field::Start).map(|at| at + STALE_AFTER) > Some(now));
        let first = rows.find(|row| self.get_contested_nodes(row, site).next().is_some())?;
        let nodes: BTreeSet<Name> = queue
            .iter_components(first)
            .flat_map(|row| self.get_contested_nodes(row, site))
            .collect();
        let start = first.get_time(Field::Start)?;
        let duration =
            parse_time_limit(first.get_raw(Field::TimeLimit)).unwrap_or(Duration::days(365));
        let window = Maintenance {
            nodes: Some(NodeList(nodes.into_iter().collect())),
            start: Timestamp(start),
            end: Timestamp(start + duration.max(STALE_AFTER)),
            reservation: Some(Box::default()),
        };
        Some((RESERVATION_NAME.into(), window))
    }

    fn get_contested_nodes(&self, row: &JobRow, site: &ClusterState) -> impl Iterator<Item = Name> {
        let planned = hostlist::expand(row.get_text(Field::PlannedNodes)).unwrap_or_default();
        planned.into_iter().filter(|name| {
            let mut steered =
                self.steered_partitions.iter().filter_map(|it| site.partitions.get(&**it));
            site.cluster
                .find_node(name)
                .is_some_and(|id| steered.any(|it| it.members.contains(&id)))
        })
    }
}

/// Excludes jobs in an advance reservation, whose resources are already reserved.
fn is_planned(row: &JobRow) -> bool {
    row.phase() == Phase::Pending
        && !is_steered(row)
        && !row.get_text(Field::PlannedNodes).is_empty()
        && row.get_text(Field::Reservation).is_empty()
        && ["None", "Priority", "Resources"].contains(&row.reason())
}
