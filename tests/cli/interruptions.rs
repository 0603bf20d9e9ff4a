//! What a running job and its owner see of preemption, requeues, maintenance and reloads.

use slotwise_model::JobState::{Cancelled, Completed, Running};

use crate::harness::{Sandbox, wait_for};

const NODE: &str = "CPUs=2 RealMemory=4000";

fn create_preemption_sandbox(grace: &str) -> Sandbox {
    let qos = "[qos.spare]\nusers = ['*']\ntier = -1\npreempt = 'requeue'";
    Sandbox::with_policy(NODE, &format!("{qos}\ngrace = '{grace}'"))
}

/// Its `USR1` handler saves until the barrier `saved`, and it leaves a process behind.
const SAVING_SCRIPT: &str = "trap 'echo saving; wait_until saved; echo saved; exit' USR1
    trap 'echo term; exit' TERM; echo run${SLURM_RESTART_COUNT:-0}; wait_until go & wait";
const SAVING_OPTIONS: &str = "-c2 -q spare -t 1-0 --signal=B:USR1@60 -o log -e /dev/null";

#[test]
fn warning_handler_saves_within_the_grace_time_and_the_log_is_kept() {
    let mut sandbox = create_preemption_sandbox("1h");
    sandbox.submit_job(SAVING_OPTIONS, SAVING_SCRIPT);
    sandbox.wait_for_text("log", "run0");
    let urgent = sandbox.submit_job("-c2", "true");
    sandbox.wait_for_text("log", "run0\nsaving");
    // The next daemon repeats the preemption.
    sandbox.stop_daemon();
    sandbox.start_daemon();
    sandbox.run_checked("squeue");
    sandbox.release_barrier("saved");
    sandbox.wait_for_state(urgent, Completed);
    sandbox.wait_for_text("log", "run0\nsaving\nsaved\nrun1");
}

#[test]
fn job_that_outlasts_its_warning_gets_sigterm_before_sigkill() {
    let sandbox = create_preemption_sandbox("6s");
    let script = "trap 'echo warned' USR1; trap 'echo term; exit' TERM; echo up
        wait_until go & wait; wait";
    sandbox.submit_job(&format!("{SAVING_OPTIONS} --no-requeue"), script);
    sandbox.wait_for_text("log", "up");
    sandbox.submit_job("-c2", "true");
    sandbox.wait_for_text("log", "up\nwarned\nterm");
}

#[test]
fn cancellation_during_the_grace_time_sends_sigterm_at_once() {
    let sandbox = create_preemption_sandbox("1h");
    let job = sandbox.submit_job(SAVING_OPTIONS, SAVING_SCRIPT);
    sandbox.wait_for_text("log", "run0");
    sandbox.submit_job("-c2", "true");
    sandbox.wait_for_text("log", "run0\nsaving");
    sandbox.run_checked(&format!("scancel {job}"));
    sandbox.wait_for_state(job, Cancelled);
    assert!(sandbox.read_file("log").contains("term"), "{}", sandbox.read_file("log"));
}

#[test]
fn requeued_job_appends_to_its_files_unless_it_requests_truncation() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("echo old > default");
    for (name, options, expected) in
        [("default", "", "0\n1"), ("reset", "--open-mode=truncate", "1")]
    {
        let count = "echo ${SLURM_RESTART_COUNT:-0}";
        let script = format!("{count}; srun {options} -o {name}.step {count}");
        let job = sandbox.submit_job(&format!("{options} -o {name}"), &script);
        sandbox.wait_for_state(job, Completed);
        sandbox.run_checked(&format!("scontrol requeue {job}"));
        sandbox.wait_for_empty_queue();
        let actual = [sandbox.read_file(name), sandbox.read_file(&format!("{name}.step"))];
        assert_eq!(actual, [expected; 2]);
    }
}

#[test]
fn maintenance_over_a_running_job_warns_the_admin_and_the_owner() {
    let sandbox = Sandbox::with_node(NODE);
    for options in ["-c1 -t 3-0 -o long", "-c1 -t 10 -o short"] {
        sandbox.wait_for_state(sandbox.submit_job(options, "echo up; wait_until go"), Running);
    }
    ["long", "short"].into_iter().for_each(|name| sandbox.wait_for_text(name, "up"));
    let declare = |name: &str, start: &str| {
        let window = format!("ReservationName={name} StartTime={start} Duration=60");
        sandbox.run_shell(&format!("scontrol create reservation {window} Nodes=ALL Flags=MAINT"))
    };
    assert_eq!(declare("late", "now+4days").stderr, "");
    let warning = declare("power", "now+1day").stderr;
    assert!(warning.contains("warning: job 1 may still run during maintenance power"), "{warning}");

    let start = jiff::Timestamp::from_second(slotwise_model::now().0 + 7200).unwrap();
    sandbox.set_policy(&format!("[maintenance.fans]\nstart = {start}\nend = 2099-01-01T00:00:00Z"));
    let warning = sandbox.run_shell("slotwise policy reload").stderr;
    assert_eq!(warning, "warning: job 1 may still run during maintenance fans, which stops no job");
    let log = wait_for(|| sandbox.read_file("long"), |log| log.lines().count() == 3);
    assert!(log.contains("maintenance power begins") && log.contains("maintenance fans"), "{log}");
    assert_eq!(sandbox.read_file("short"), "up");
}

#[test]
fn reload_names_the_pending_jobs_that_can_no_longer_start() {
    let sandbox = Sandbox::with_policy(NODE, "licenses.matlab = 1");
    for options in ["-L matlab", "", "-L matlab -a 1-3"] {
        sandbox.submit_job(&format!("--hold {options}"), "true");
    }
    sandbox.set_policy("");
    for command in ["slotwise policy reload", "scontrol reconfigure"] {
        let warning = sandbox.run_shell(command).stderr;
        let expected = "pending jobs 1, 3 cannot start under this policy: ";
        assert!(warning.contains(expected) && warning.contains("matlab"), "{warning}");
    }
}
