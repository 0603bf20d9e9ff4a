//! Polls Slurm with little load on the controller. While its counters stand still, nothing else is
//! read. The full queue is listed only periodically. In between, the nodes' allocated CPUs and the
//! next job id indicate which jobs to query.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use slotwise_core::{JobId, JobRef, Name, NameInterner};
use slotwise_engine::{Event, EventSender, ExternalJob, ExternalState};
use slotwise_model::NodeAllocation;

use crate::Error;
use crate::read::markers::is_gated;
use crate::read::{
    Activity, Changes, ClusterState, JobRow, Phase, Queue, Scope, StaleParts, Supervision,
    to_external_job,
};
use crate::usage_collector::UsageCollector;

/// The interval between full listings, as a multiple of the duration of the last one.
const POLL_INTERVAL_FACTOR: u32 = 10;
const MIN_LISTING_INTERVAL: Duration = Duration::from_secs(2);
/// With at least this many new job ids, or when ids wrap around, the full queue is listed.
const MAX_NEW_IDS: u64 = 1000;
/// For this long after a message, Slurm may still act on it by itself, as by clearing a dependency.
const SETTLING_TIME: Duration = Duration::from_secs(8);
/// Everything is read this often, for changes that no message causes, such as a node's timeout.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(30);
const TYPICAL_COMPLETING_TIME: Duration = Duration::from_secs(1);
const MAX_JOBS_PER_EVENT: usize = 1000;

pub struct Poller {
    pub site: ClusterState,
    pub queue: Queue,
    pub usage_collector: UsageCollector,
    events: EventSender,
    names: NameInterner,
    pub activity: Activity,
    last_job_activity: Instant,
    last_full_read: Instant,
    /// Jobs may have changed since the last full listing.
    needs_listing: bool,
    /// The time and duration of the last full listing.
    last_listing: Option<(Instant, Duration)>,
    /// Moving average of the duration of a single-job query.
    job_query_cost: Duration,
    stale_ids: BTreeSet<JobId>,
    changes: Changes,
    /// Jobs to report whether or not they have changed.
    forced_reports: BTreeSet<JobRef>,
    /// Ended jobs that Slurm still lists, and that must not be reported twice.
    reported_ends: BTreeSet<JobRef>,
    latest_completing: Option<Instant>,
    allocations: BTreeMap<JobRef, Vec<NodeAllocation>>,
    /// `(allocated CPUs according to Slurm, CPUs of known jobs)` for each node where the two
    /// differ.
    mismatches: BTreeMap<Name, (i32, i32)>,
}

impl Poller {
    /// `activity` must have been read before `site`.
    pub fn new(activity: Activity, site: ClusterState, events: EventSender) -> Poller {
        Poller {
            usage_collector: UsageCollector::spawn(&site.config, events.clone()),
            site,
            queue: Queue::default(),
            events,
            names: NameInterner::default(),
            activity,
            last_job_activity: Instant::now(),
            last_full_read: Instant::now(),
            needs_listing: true,
            last_listing: None,
            job_query_cost: Duration::from_millis(10),
            stale_ids: BTreeSet::new(),
            changes: Changes::default(),
            forced_reports: BTreeSet::new(),
            reported_ends: BTreeSet::new(),
            latest_completing: None,
            allocations: BTreeMap::new(),
            mismatches: BTreeMap::new(),
        }
    }

    pub fn get_listing_interval(&self) -> Duration {
        MIN_LISTING_INTERVAL
            .max(self.last_listing.map_or(Duration::ZERO, |(_, cost)| cost * POLL_INTERVAL_FACTOR))
    }

    /// Schedules `job` to be read in the next refresh.
    pub fn mark_stale(&mut self, job: JobRef) {
        // With a task's raw id, the controller does not have to send the rest of its array.
        self.stale_ids.insert(self.queue.get(job).map_or(job.id, JobRow::raw_id));
    }

    /// Schedules `job` to be read and reported even if unchanged, because the daemon's view of it
    /// may be out of date.
    pub fn force_report(&mut self, job: JobRef) {
        self.mark_stale(job);
        self.forced_reports.insert(job);
    }

    /// Schedules the pending jobs that match to be reported, without reading them again.
    pub fn report_pending_where(&mut self, matches: impl Fn(&JobRow) -> bool) {
        let pending = self.queue.iter().filter(|(_, row)| row.phase() == Phase::Pending);
        self.forced_reports.extend(pending.filter(|(_, row)| matches(row)).map(|(job, _)| job));
    }

    pub fn force_report_pending(&mut self) {
        self.report_pending_where(|_| true);
    }

    /// Whether no job has changed for some time.
    pub fn is_idle(&self) -> bool {
        self.last_job_activity.elapsed() > SETTLING_TIME && self.forced_reports.is_empty()
    }

    /// Whether a job recently entered `COMPLETING`, a state that most jobs leave quickly.
    pub fn expects_job_end(&self) -> bool {
        !self.forced_reports.is_empty()
            && self.latest_completing.is_some_and(|at| at.elapsed() < TYPICAL_COMPLETING_TIME)
    }

    /// Reads `job` immediately. Returns `None` if it is not listed or the query fails.
    pub fn fetch_row(&mut self, job: JobRef) -> Option<&JobRow> {
        self.read_jobs(Scope::Job(job.id)).ok()?;
        self.queue.get(job)
    }

    /// Reads what may have changed in the cluster, and marks new jobs and jobs on changed nodes as
    /// stale.
    pub fn refresh_cluster(&mut self) -> Result<(), Error> {
        // After an error the counters are empty, so that everything is read again.
        let (earlier, latest) = (std::mem::take(&mut self.activity), Activity::read());
        let mut stale = latest.find_stale_parts(&earlier);
        if stale.jobs {
            self.last_job_activity = Instant::now();
        }
        if self.last_full_read.elapsed() >= FULL_READ_INTERVAL {
            (stale, self.last_full_read) = (StaleParts::ALL, Instant::now());
        }
        self.needs_listing |= stale.jobs || self.last_job_activity.elapsed() < SETTLING_TIME;
        let get_progress = |site: &ClusterState| {
            (site.config.get("BOOT_TIME").to_owned(), site.config.get_number("NEXT_JOB_ID"))
        };
        let (boot_time, next_id) = get_progress(&self.site);
        self.site.refresh(stale)?;
        let (latest_boot_time, latest_next_id) = get_progress(&self.site);
        match next_id.zip(latest_next_id) {
            Some((from, to))
                if boot_time == latest_boot_time && to.wrapping_sub(from) < MAX_NEW_IDS =>
            {
                self.stale_ids.extend((from..to).map(JobId));
            }
            Some(_) => self.last_listing = None,
            None => {}
        }
        if stale.jobs {
            self.mark_jobs_on_changed_nodes();
        }
        self.activity = latest;
        Ok(())
    }

    fn mark_jobs_on_changed_nodes(&mut self) {
        let mut known_cpus: BTreeMap<&str, i32> = BTreeMap::new();
        for allocation in self.allocations.values().flatten() {
            *known_cpus.entry(&allocation.node).or_default() += allocation.resources.cpus;
        }
        let cpu_counts =
            self.site.cluster.nodes().iter().zip(&self.site.nodes).map(|(node, node_info)| {
                (
                    node.name.clone(),
                    (node_info.allocated_cpus, known_cpus.get(&*node.name).copied().unwrap_or(0)),
                )
            });
        let mismatches: BTreeMap<_, _> =
            cpu_counts.filter(|(_, (actual, known))| actual != known).collect();
        let has_new_mismatch = |allocation: &NodeAllocation| {
            let current = mismatches.get(&allocation.node);
            current.is_some() && current != self.mismatches.get(&allocation.node)
        };
        let affected = self
            .allocations
            .iter()
            .filter(|(_, job_allocations)| job_allocations.iter().any(has_new_mismatch));
        // Slurm may have started any job that is not gated.
        let has_unknown_job = mismatches.iter().any(|(name, counts @ (actual, known))| {
            actual > known && self.mismatches.get(name) != Some(counts)
        });
        let rows = has_unknown_job.then(|| self.queue.iter()).into_iter().flatten();
        let startable = rows.filter(|(_, row)| row.phase() == Phase::Pending && !is_gated(row));
        for job in
            affected.map(|(job, _)| *job).chain(startable.map(|(job, _)| job)).collect::<Vec<_>>()
        {
            self.mark_stale(job);
        }
        self.mismatches = mismatches;
    }

    /// Reads the stale jobs, or the full queue if a listing is due or is cheaper. Returns whether
    /// it read the full queue.
    pub fn refresh(&mut self) -> Result<bool, Error> {
        let is_full_listing = self.last_listing.is_none_or(|(at, cost)| {
            (self.needs_listing && at.elapsed() > self.get_listing_interval())
                || self.job_query_cost * self.stale_ids.len() as u32
                    > cost.max(self.job_query_cost * 4)
        });
        let started_at = Instant::now();
        if is_full_listing {
            self.read_jobs(Scope::All)?;
            self.last_listing = Some((Instant::now(), started_at.elapsed()));
            self.needs_listing = false;
            self.reported_ends.retain(|job| self.queue.get(*job).is_some());
        } else if !self.stale_ids.is_empty() {
            for id in self.stale_ids.clone() {
                self.read_jobs(Scope::Job(id))?;
            }
            self.job_query_cost =
                (self.job_query_cost * 3 + started_at.elapsed() / self.stale_ids.len() as u32) / 4;
        }
        self.stale_ids.clear();
        Ok(is_full_listing)
    }

    fn read_jobs(&mut self, scope: Scope) -> Result<(), Error> {
        let Changes { changed, vanished } = self.queue.refresh(scope)?;
        let mut rows = changed.iter().filter_map(|job| self.queue.get(*job));
        if rows.any(|row| row.phase() == Phase::Completing) {
            self.latest_completing = Some(Instant::now());
        }
        self.changes.changed.extend(changed);
        self.changes.vanished.extend(vanished);
        Ok(())
    }

    /// Reports changed jobs to the daemon, except ended jobs for which `should_withhold` is true.
    /// `adjust` may change each report. Returns the changed jobs.
    pub fn report_changes(
        &mut self,
        is_steering: bool,
        should_withhold: impl Fn(&JobRow) -> bool,
        adjust: impl Fn(&JobRow, &ClusterState, &mut ExternalJob),
    ) -> Vec<JobRef> {
        let Changes { mut changed, mut vanished } = std::mem::take(&mut self.changes);
        for job in std::mem::take(&mut self.forced_reports) {
            match self.queue.find_covering_row(job) {
                Some(row) => changed.push(row.job()),
                None => vanished.push(job),
            }
        }
        // Report pending jobs last, so that the daemon does not schedule them on resources that
        // other jobs have taken.
        let is_pending =
            |job: &JobRef| self.queue.get(*job).map(|row| row.phase() == Phase::Pending);
        changed.sort_by_cached_key(|job| (is_pending(job), job.id, job.task.is_none(), job.task));
        changed.dedup();
        for jobs in changed.chunks(MAX_JOBS_PER_EVENT) {
            let updates = jobs.iter().filter_map(|job| {
                let mut update = self.build_job_update(*job, is_steering, &should_withhold)?;
                adjust(self.queue.get(*job)?, &self.site, &mut update);
                Some(update)
            });
            let updates = updates.collect();
            self.usage_collector.report_jobs(updates);
        }
        for job in vanished {
            self.allocations.remove(&job);
            self.events.send(Event::Vanished(job));
        }
        changed
    }

    fn build_job_update(
        &mut self,
        job: JobRef,
        is_steering: bool,
        should_withhold: impl Fn(&JobRow) -> bool,
    ) -> Option<ExternalJob> {
        let row = self.queue.get(job)?;
        if row.phase() == Phase::Completing {
            self.force_report(job);
            return None;
        }
        self.allocations.remove(&job);
        if !matches!(row.phase(), Phase::Ended(_)) {
            self.reported_ends.remove(&job);
        } else if should_withhold(row) || !self.reported_ends.insert(job) {
            return None;
        }
        let supervision = Supervision::from_row(row, &self.queue, &self.site, is_steering);
        let external = to_external_job(row, &self.site, supervision, &mut self.names)?;
        if let ExternalState::Running(run) = &external.state {
            self.allocations.insert(job, run.nodes.clone());
        }
        Some(external)
    }
}
