//! Collects the resource usage of ended jobs. Slurm's database has it only some time after a job
//! ends, so a background thread queries it and reports it after the job's end.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration as StdDuration, Instant};

use slotwise_core::{Duration, JobRef};
use slotwise_engine::{Event, EventSender, ExternalJob, ExternalState};
use tracing::warn;

use crate::read::{Config, database, usage};

const MAX_JOBS_PER_QUERY: usize = 500;
/// Beyond this many jobs, as at a first start with a long history, the oldest are dropped.
const MAX_BACKLOG: usize = 50_000;
const MIN_QUERY_INTERVAL: StdDuration = StdDuration::from_secs(3);
const RETRY_DELAY: StdDuration = StdDuration::from_secs(60);
/// The delay after a query, as a multiple of its duration.
const QUERY_INTERVAL_FACTOR: u32 = 10;
/// How long to keep querying a job whose end is not in the database.
const USAGE_TIMEOUT: StdDuration = StdDuration::from_secs(600);

#[derive(Clone)]
pub struct UsageCollector {
    events: EventSender,
    /// Has no receiver if Slurm does not record usage.
    ended: Sender<JobRef>,
}

impl UsageCollector {
    pub fn spawn(config: &Config, events: EventSender) -> UsageCollector {
        let (ended, receiver) = mpsc::channel();
        if let Some(sampling_interval) =
            config.get_sampling_interval().filter(|_| database::is_configured(config))
        {
            let events = events.clone();
            thread::spawn(move || poll_usage(&receiver, sampling_interval, &events));
        }
        UsageCollector { events, ended }
    }

    /// Reports `jobs` to the daemon now, and queues the ended ones for a usage query.
    pub fn report_jobs(&self, jobs: Vec<ExternalJob>) {
        let has_run =
            |job: &&ExternalJob| matches!(job.state, ExternalState::Ended { run: Some(_), .. });
        let ended: Vec<JobRef> = jobs.iter().filter(has_run).map(ExternalJob::reference).collect();
        self.events.send(Event::JobsObserved(jobs));
        ended.into_iter().for_each(|job| _ = self.ended.send(job));
    }
}

fn poll_usage(receiver: &Receiver<JobRef>, sampling_interval: Duration, events: &EventSender) {
    // Newest first, each with the time at which it was queued.
    let mut backlog: VecDeque<(JobRef, Instant)> = VecDeque::new();
    let mut delay = MIN_QUERY_INTERVAL;
    loop {
        if backlog.is_empty() {
            let Ok(job) = receiver.recv() else { return };
            backlog.push_front((job, Instant::now()));
        }
        thread::sleep(delay);
        receiver.try_iter().for_each(|job| backlog.push_front((job, Instant::now())));
        backlog.truncate(MAX_BACKLOG);
        let mut batch: Vec<_> = backlog.drain(..backlog.len().min(MAX_JOBS_PER_QUERY)).collect();
        let started_at = Instant::now();
        delay = match usage::query_usage(batch.iter().map(|(job, _)| *job), sampling_interval) {
            Ok(usage_by_job) => {
                batch.retain(|(job, _)| !usage_by_job.contains_key(job));
                events.send(Event::UsageMeasured(usage_by_job.into_iter().collect()));
                MIN_QUERY_INTERVAL.max(started_at.elapsed() * QUERY_INTERVAL_FACTOR)
            }
            Err(error) => {
                warn!(%error, "cannot read job resource usage");
                RETRY_DELAY
            }
        };
        backlog
            .extend(batch.into_iter().filter(|(_, queued_at)| queued_at.elapsed() < USAGE_TIMEOUT));
    }
}
