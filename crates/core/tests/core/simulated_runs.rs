//! The execution of decisions in simulated time.

use std::collections::BTreeMap;

use slotwise_core::{
    Condition, Decision, Duration, Interruption, Job, JobId, JobRef, Outcome, Scheduler,
    SimulatedRuns, Time,
};

use crate::scenario::*;

const QOS: &str = "
    qos.spot = { users = ['*'], preempt = 'requeue', grace = '2m' }
    qos.filler = { users = ['*'], preempt = 'cancel', grace = '2m' }";

/// A finished run: its index, its end and what interrupted it.
type EndedRun = (usize, Time, Option<Interruption>);

/// A scheduler with one 16-core node, whose decisions `runs` executes.
struct Simulation {
    scheduler: Scheduler,
    runs: SimulatedRuns,
    specs: BTreeMap<JobId, JobSpec>,
    ended_runs: Vec<EndedRun>,
}

impl Simulation {
    fn new() -> Simulation {
        let (cluster, policy_text) =
            (build_cpu_nodes("c1").into_cluster(), format!("{EXACT_POLICY}{QOS}"));
        let scheduler = Scheduler::new(cluster, parse_policy(&policy_text), Time(0));
        let (runs, specs, ended_runs) = Default::default();
        Simulation { scheduler: scheduler.expect("a valid policy"), runs, specs, ended_runs }
    }

    /// Submits the job at `time`, after the runs that end by then.
    fn submit(&mut self, time: &str, spec: JobSpec) -> JobRef {
        let (id, now) = (JobId(self.specs.len() as u64 + 1), parse_time(time));
        self.run_until(now);
        let job = Job { id, submitted: now, ..spec.job.clone() };
        self.scheduler.submit(job.into(), now).expect("the job is accepted");
        self.specs.insert(id, spec);
        self.run_cycle(now);
        id.into()
    }

    fn run_cycle(&mut self, now: Time) {
        for decision in self.scheduler.run_cycle(now) {
            self.runs.apply_decision(&decision, now, |job| {
                let JobSpec { job, run_time, outcome } = &self.specs[&job.id];
                (run_time.or(job.time_limit).unwrap_or(Duration::MAX), *outcome)
            });
        }
    }

    fn run_until(&mut self, time: Time) {
        while let Some(now) = self.runs.peek_end_time().filter(|end| *end <= time) {
            let ended_count = self.ended_runs.len();
            while let Some(run) = self.runs.end_next_run(&mut self.scheduler, now) {
                assert_eq!(run.end, now);
                self.ended_runs.push((run.index, run.end, run.interruption));
            }
            assert!(self.ended_runs.len() > ended_count, "no run ends at {now:?}");
            self.run_cycle(now);
        }
    }

    #[track_caller]
    fn assert_ended_runs(&mut self, expected: &[(usize, &str, Option<Interruption>)]) {
        self.run_until(Time::MAX);
        let to_run = |&(index, end, interruption)| (index, parse_time(end), interruption);
        assert_eq!(self.ended_runs, expected.iter().map(to_run).collect::<Vec<_>>());
        assert_eq!(self.scheduler.running_jobs().count(), 0);
    }
}

#[test]
fn run_ends_no_earlier_than_its_end_time() {
    let mut simulation = Simulation::new();
    let job = simulation.submit("10m", new_job("ann").run_time("5m").failing());
    let Simulation { scheduler, runs, .. } = &mut simulation;
    assert_eq!(runs.peek_end_time(), Some(parse_time("15m")));
    assert!(runs.end_next_run(scheduler, parse_time("14m59s")).is_none());
    assert!(scheduler.get_run(job).is_some());
    let run = runs.end_next_run(scheduler, parse_time("20m"));
    assert_eq!(run.map(|it| (it.end, it.outcome)), Some((parse_time("15m"), Outcome::Failed)));
    assert_eq!((scheduler.get_run(job), runs.peek_end_time()), (None, None));
}

#[test]
fn runs_with_equal_ends_finish_in_order_of_start_not_of_id() {
    let mut simulation = Simulation::new();
    simulation.submit("0s", new_job("ann").time_limit("10m"));

    let after_first = Condition::Ended(JobId(1).into());
    simulation.submit("0s", new_job("ann").depends_on(after_first).time_limit("110m"));
    simulation.submit("0s", new_job("ann").time_limit("2h"));
    simulation.assert_ended_runs(&[(0, "10m", None), (1, "2h", None), (2, "2h", None)]);
}

#[test]
fn requeued_job_restarts_with_its_full_run_time() {
    // The end of the interrupted run is before, at or after the restart at 32 min.
    for (run_time, end) in [("20m", "52m"), ("32m", "64m"), ("50m", "82m")] {
        let mut simulation = Simulation::new();
        simulation.submit("0s", new_job("ann").qos("spot").cpus(16).run_time(run_time));
        simulation.submit("10m", new_job("bob").run_time("20m"));
        let requeued = Some(Interruption::Requeued);
        simulation.assert_ended_runs(&[(0, "12m", requeued), (1, "32m", None), (2, end, None)]);
    }
}

#[test]
fn restarted_job_does_not_end_at_the_end_time_of_its_interrupted_run() {
    let mut simulation = Simulation::new();
    simulation.submit("0s", new_job("ann").qos("spot").cpus(15).run_time("50m"));
    // This job ends between the restart and the old end time.
    simulation.submit("0s", new_job("cat").run_time("40m"));
    simulation.submit("10m", new_job("bob").run_time("20m"));
    let requeued = Some(Interruption::Requeued);
    simulation.assert_ended_runs(&[
        (0, "12m", requeued),
        (2, "32m", None),
        (1, "40m", None),
        (3, "82m", None),
    ]);
}

#[test]
fn cancelled_job_fails_and_does_not_restart() {
    let mut simulation = Simulation::new();
    let victim = simulation.submit("0s", new_job("ann").qos("filler").cpus(16));
    simulation.submit("0s", new_job("ann").depends_on(Condition::Failed(victim)).run_time("5m"));
    simulation.submit("10m", new_job("bob").run_time("1m"));
    let cancelled = Some(Interruption::Cancelled);
    simulation.assert_ended_runs(&[(0, "12m", cancelled), (1, "13m", None), (2, "17m", None)]);
}

#[test]
fn job_that_ends_by_the_deadline_is_not_interrupted() {
    for (run_time, preemptor_end) in [("11m", "12m"), ("12m", "13m")] {
        let mut simulation = Simulation::new();
        simulation.submit("0s", new_job("ann").qos("spot").cpus(16).run_time(run_time));
        simulation.submit("10m", new_job("bob").run_time("1m"));
        simulation.assert_ended_runs(&[(0, run_time, None), (1, preemptor_end, None)]);
    }
}

#[test]
fn earliest_deadline_wins_and_a_past_deadline_means_now() {
    let mut simulation = Simulation::new();
    let job = simulation.submit("0s", new_job("ann"));
    let unknown = JobId(9).into();
    for (job, deadline, requeue) in
        [(job, "30m", true), (job, "5m", false), (job, "20m", true), (unknown, "1m", true)]
    {
        let decision =
            Decision::Preempt { job, preemptor: unknown, deadline: parse_time(deadline), requeue };
        simulation.runs.apply_decision(&decision, parse_time("10m"), |_| panic!("no job starts"));
    }
    simulation.assert_ended_runs(&[(0, "10m", Some(Interruption::Cancelled))]);
}
