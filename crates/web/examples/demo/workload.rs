//! Synthetic jobs, which are the same in every run except for the date.

use std::iter;

use fastrand::Rng;
use slotwise_core::{Cpus, Duration, Job, JobId, Request, Time};
use slotwise_engine::{ControlMode, ExternalJob, ExternalReason, ExternalState};
use slotwise_model::Owner;

const HISTORY_DURATION: Duration = Duration::days(8);
const FUTURE_DURATION: Duration = Duration::days(7);
const JOBS_PER_HOUR: f64 = 22.5;
/// The arrival rate is doubled for this long before the current time.
const BURST_DURATION: Duration = Duration::hours(5);
const ACCOUNTS: [&str; 6] = ["language", "vision", "biology", "robotics", "speech", "physics"];
const USER_COUNT: f64 = 30.0;

/// Job templates: name, percentage of jobs, node count, GPUs per node, and typical run time in
/// minutes.
const JOB_TEMPLATES: [(&str, usize, u32, u16, i64); 9] = [
    ("shell", 12, 1, 1, 40),
    ("eval", 22, 1, 1, 40),
    ("sweep", 22, 1, 1, 200),
    ("distill", 10, 1, 2, 300),
    ("finetune", 9, 1, 4, 330),
    ("train", 4, 1, 8, 600),
    ("scale-up", 1, 2, 8, 500),
    ("pretrain", 1, 4, 8, 700),
    ("preprocess", 19, 1, 0, 200),
];

pub struct Workload {
    /// In order of submission, each with its run time.
    jobs: Vec<(Job, Duration)>,
    arrived_count: usize,
}

impl Workload {
    pub fn generate(now: Time, backlog: usize) -> Workload {
        let mut random = Rng::with_seed(7);
        let next = |time: &Time| {
            let daily_factor =
                1.0 + 0.45 * ((*time - now).as_f64() / 86_400.0 * std::f64::consts::TAU).cos();
            let burst_factor = if *time < now && now - *time < BURST_DURATION { 2.0 } else { 1.0 };
            let gap =
                -(1.0 - random.f64()).ln() * 3600.0 / (JOBS_PER_HOUR * daily_factor * burst_factor);
            Some(*time + Duration(gap as i64)).filter(|time| *time < now + FUTURE_DURATION)
        };
        let mut times: Vec<Time> =
            iter::successors(Some(Time(now.0 - HISTORY_DURATION.0)), next).collect();
        times.extend(iter::repeat_n(now, backlog));
        times.sort();
        let mut random = Rng::with_seed(8);
        let jobs =
            times.into_iter().zip(1..).map(|(time, id)| generate_job(JobId(id), time, &mut random));
        Workload { jobs: jobs.collect(), arrived_count: 0 }
    }

    pub fn next_arrival(&self) -> Option<Time> {
        self.jobs.get(self.arrived_count).map(|(job, _)| job.submitted)
    }

    /// Returns the jobs submitted up to `now` that no previous call returned.
    pub fn take_arrivals(&mut self, now: Time) -> Vec<Job> {
        let due =
            self.jobs[self.arrived_count..].iter().take_while(|(job, _)| job.submitted <= now);
        let due: Vec<Job> = due.map(|(job, _)| job.clone()).collect();
        self.arrived_count += due.len();
        due
    }

    pub fn runtime(&self, id: JobId) -> Duration {
        self.jobs[id.0 as usize - 1].1
    }
}

fn generate_job(id: JobId, submitted: Time, random: &mut Rng) -> (Job, Duration) {
    let templates = JOB_TEMPLATES.iter().flat_map(|template| iter::repeat_n(template, template.1));
    let &(name, _, nodes, gpus, minutes) =
        templates.cycle().nth(random.usize(..100)).unwrap_or(&JOB_TEMPLATES[0]);
    let runtime =
        Duration::minutes(minutes).scaled((2.0 * (random.f64() - random.f64())).exp().min(3.0));
    let limits = [1, 2, 4, 8, 12, 24, 48].map(Duration::hours);
    let time_limit = limits.into_iter().find(|limit| *limit > runtime.scaled(1.3));
    let user = (random.f64().powf(1.5) * USER_COUNT) as usize;
    let cpus = if gpus > 0 { Cpus::default() } else { Cpus::Exactly(4 << random.u32(..4)) };
    let job = Job {
        id,
        name: format!("{name}-{}", random.u32(1..40)).into(),
        user: format!("user{:02}", user + 1).into(),
        submitted,
        request: Request { nodes, gpus, cpus, ..Request::default() },
        time_limit,
        account: Some(ACCOUNTS[user % 9 % ACCOUNTS.len()].into()),
        partitions: vec![if gpus > 0 { "gpu" } else { "cpu" }.into()],
        interactive: name == "shell",
        ..Job::default()
    };
    (job, runtime)
}

/// Returns `job` as a steered external scheduler would report it while pending.
pub fn build_pending_job(job: Job) -> ExternalJob {
    let uid = 70_000 + job.user.trim_start_matches("user").parse().unwrap_or(0);
    let owner = Owner::from_unix_user(job.user.clone(), uid, uid, "".into());
    let state = ExternalState::Pending {
        reason: ExternalReason::default(),
        expected_start: None,
        control_mode: ControlMode::Managed,
    };
    ExternalJob {
        raw_id: job.id,
        job,
        task: None,
        external_id: None,
        owner,
        restarts: 0,
        release_cause: None,
        state,
    }
}
