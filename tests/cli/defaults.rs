//! A job does not wait for cores or for time that it did not request.

use slotwise_core::{Duration, JobId, Time};
use slotwise_model::JobState::{Completed, Pending, Running};

use crate::harness::{Sandbox, wait_for};

const SERVER: &str = "CPUs=64 RealMemory=512000 Gres=gpu:8";

/// Starts a job that runs until the test ends, and returns its cores and its memory in GB.
#[track_caller]
fn start_job(sandbox: &Sandbox, options: &str) -> (u32, u32) {
    let view = sandbox.get_job(sandbox.submit_job(options, "wait_until go"));
    let resources = view.run.as_ref().expect("the job starts at once").sum_resources();
    (resources.cpus as u32, resources.memory_mb as u32 / 1000)
}

#[test]
fn gpu_jobs_with_default_sizes_leave_a_core_for_a_cpu_job() {
    let sandbox = Sandbox::with_node(SERVER);
    let sizes = [(); 8].map(|()| start_job(&sandbox, "-G1"));
    assert_eq!((&sizes[..7], sizes[7]), (&[(8, 64); 7][..], (7, 56)));
    assert_eq!(sandbox.run_checked("squeue -ho '%c %m' -j 8"), "7 56000M");
    assert_eq!(start_job(&sandbox, "-c1 -t 5"), (1, 8));

    let sandbox = Sandbox::with_node(SERVER);
    assert_eq!([start_job(&sandbox, "-G8"), start_job(&sandbox, "-c1")], [(63, 504), (1, 8)]);
}

#[test]
fn gpu_jobs_with_default_sizes_start_on_what_other_jobs_leave() {
    for (first, expected) in
        [("-c60", [(2, 16), (1, 8), (1, 8)]), ("-c1 --mem=448000", [(4, 32), (2, 16), (1, 8)])]
    {
        let sandbox = Sandbox::with_node(SERVER);
        start_job(&sandbox, first);
        assert_eq!([(); 3].map(|()| start_job(&sandbox, "-G1")), expected, "after {first}");
    }
}

#[test]
fn requested_cores_and_memory_are_never_reduced() {
    let sandbox = Sandbox::with_node(SERVER);
    start_job(&sandbox, "-c60 --mem=1000");
    assert_eq!(sandbox.get_job(sandbox.submit_job("-G1 -c8", "true")).state, Pending);
    assert_eq!(start_job(&sandbox, "-G1 -n3 --mem=200000"), (3, 200));
}

/// Declares or moves the window `power`, and returns its start.
fn set_maintenance(sandbox: &Sandbox, verb: &str, start: &str) -> Time {
    let window = format!("ReservationName=power StartTime={start} Duration=60 Flags=MAINT");
    sandbox.run_checked(&format!("scontrol {verb} {window}"));
    sandbox.create_client().call(&slotwise_api::GetCluster {}).unwrap().maintenance[0].start
}

#[track_caller]
fn assert_ends_in_the_minute_before(sandbox: &Sandbox, job: JobId, time: Time) {
    let view = sandbox.wait_for_state(job, Running);
    let margin = time - (view.run.as_ref().unwrap().start + view.time_limit.unwrap());
    assert!((Duration::ZERO..Duration::minutes(1)).contains(&margin), "{view:?}");
}

#[test]
fn job_with_no_time_limit_runs_until_maintenance_and_is_told() {
    let mut sandbox = Sandbox::with_node(SERVER);
    let start = set_maintenance(&sandbox, "create reservation", "now+30days");
    let notice = sandbox.run_shell("sbatch -o log --wrap 'wait_until go'").stderr;
    assert!(notice.contains("before maintenance power, it ends by then"), "{notice}");
    let job = JobId(1);
    assert_ends_in_the_minute_before(&sandbox, job, start);
    wait_for(|| sandbox.read_file("log"), |log| log.contains("job 1 will be ended at"));
    for options in ["-t UNLIMITED", "-t 40-0"] {
        assert_eq!(sandbox.get_reason_code(sandbox.submit_job(options, "true")), "ReqNodeNotAvail");
    }
    sandbox.run_checked("scancel 2 3");

    // The limit belongs to the run and to the window, not to the job.
    let start = set_maintenance(&sandbox, "update", "now+10days");
    sandbox.run_checked("scontrol requeue 1");
    wait_for(|| sandbox.get_job(job).restarts, |&restarts| restarts == 1);
    assert_ends_in_the_minute_before(&sandbox, job, start);
    sandbox.stop_daemon();
    sandbox.start_daemon();
    let start = set_maintenance(&sandbox, "update", "now+20days");
    assert_ends_in_the_minute_before(&sandbox, job, start);
    sandbox.run_checked("scontrol delete ReservationName=power");
    assert_eq!(sandbox.get_job(job).time_limit, None);
}

#[test]
fn job_with_no_time_limit_is_planned_before_maintenance_unless_that_is_imminent() {
    let sandbox = Sandbox::with_node(SERVER);
    let start = set_maintenance(&sandbox, "create reservation", "now+30days");
    sandbox.submit_job("-c64 -t 60", "wait_until go");
    let job = sandbox.submit_job("-c64", "true");
    let planned_start = sandbox.get_job(job).pending.as_ref().unwrap().planned_start;
    assert!(planned_start.unwrap() < start, "{planned_start:?}");
    let explanation = sandbox.run_checked(&format!("slotwise why {job}"));
    assert!(!explanation.contains("maintenance"), "{explanation}");
    sandbox.release_barrier("go");
    sandbox.wait_for_state(job, Completed);

    set_maintenance(&sandbox, "update", "now+30minutes");
    let notice = sandbox.run_shell("sbatch --wrap true").stderr;
    assert!(notice.contains("will wait until after maintenance"), "{notice}");
}
