//! `slotwise.toml` and `slotwise policy`.

use slotwise_core::policy::PRESETS;
use slotwise_model::JobState::{Completed, Running};

use crate::harness::{Sandbox, wait_until};

const NODE: &str = "NodeName=box CPUs=4 RealMemory=4000";
const ONE_JOB: &str = "[user_limits]\njobs = 1\n";

#[test]
fn valid_file_applies_and_invalid_or_missing_file_keeps_the_old_policy() {
    let sandbox = Sandbox::with_policy(NODE, ONE_JOB);
    sandbox.wait_for_state(sandbox.submit_job("", "wait_until go"), Running);
    let second = sandbox.submit_job("", "true");
    for (invalid, cause) in [
        ("[user_limits]\njbos = 2", "slotwise.toml: line 2: unknown field `jbos`"),
        ("\n[partitions.a]\nnodes = 'elsewhere'", "slotwise.toml: line 3: "),
    ] {
        sandbox.set_policy(invalid);
        sandbox.run_shell("slotwise policy check").assert_failure(cause);
        sandbox.run_shell("slotwise policy reload").assert_failure(cause);
        assert_eq!(sandbox.get_reason_code(second), "AssocGrpJobsLimit");
    }
    sandbox
        .run_shell("rm ../home/slotwise.toml; slotwise policy reload")
        .assert_failure("old policy stays");
    assert_eq!(sandbox.get_reason_code(second), "AssocGrpJobsLimit");

    sandbox.set_policy("\u{feff}[user_limits]\r\njobs = 2\r\n");
    sandbox.run_checked(&format!("kill -HUP {}", sandbox.daemon_pid()));
    sandbox.wait_for_state(second, Completed);
    wait_until("it is logged", || sandbox.read_log().contains("reloaded"));
}

#[test]
fn job_stays_pending_until_its_removed_partition_is_restored() {
    let both = "partitions.a.default = true\npartitions.b = {}";
    let mut sandbox = Sandbox::with_policy(NODE, both);
    let job = sandbox.submit_job("-H -p b", "true");
    sandbox.stop_daemon();
    sandbox.set_policy("partitions.a = {}");
    sandbox.start_daemon();
    sandbox.run_checked("scontrol release 1");
    assert_eq!(sandbox.get_reason_code(job), "PartitionConfig");
    sandbox.set_policy(both);
    sandbox.run_checked("scontrol reconfigure");
    sandbox.wait_for_state(job, Completed);
}

#[test]
fn invalid_file_prevents_startup_and_reports_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.set_policy("[backfill]\nreservations = 'many'");
    sandbox.run_shell("sbatch --wrap true").assert_failure("slotwise.toml: line 2: ");
    sandbox.run_shell("slotwise serve --config missing.toml").assert_failure("there is no ");
}

#[test]
fn printed_policy_is_a_valid_policy_file() {
    let sandbox = Sandbox::with_policy(NODE, ONE_JOB);
    for (name, _) in PRESETS {
        sandbox.run_checked(&format!(
            "slotwise policy preset {name} > p.toml; slotwise policy check p.toml"
        ));
    }
    let before = sandbox.run_checked("slotwise policy show --json");
    sandbox.run_checked("slotwise policy show > ../home/slotwise.toml; slotwise policy reload");
    assert_eq!(sandbox.run_checked("slotwise policy show --json"), before);
    let schema: serde_json::Value =
        serde_json::from_str(&sandbox.run_checked("slotwise policy schema")).unwrap();
    assert_eq!(schema["additionalProperties"], false);
    assert!(schema["properties"]["flood_control"].is_object());
}

#[test]
fn ineffective_key_is_accepted_with_a_warning() {
    let sandbox = Sandbox::with_policy(NODE, "preset = 'easy'\nbilling.cpu = 2");
    let warning = "slotwise.toml: line 2: billing: has no effect";
    assert!(sandbox.read_log().contains(warning), "{}", sandbox.read_log());
    for command in ["slotwise policy check", "slotwise policy reload"] {
        let output = sandbox.run_shell(command);
        assert!(output.code == Some(0) && output.stderr.contains(warning), "{output:?}");
    }
}

#[test]
fn check_reports_missing_users_groups_and_hooks() {
    let sandbox = Sandbox::new();
    sandbox.set_policy(
        "jobs.prolog = '/no/prolog'\n[accounts.lab]\nusers = ['root', 'rooot']\ngroups = ['root', 'wheeel']",
    );
    let output = sandbox.run_shell("slotwise policy check");
    let warnings: Vec<_> =
        output.stderr.lines().filter_map(|it| it.split_once(".toml: ")).collect();
    assert_eq!(
        warnings.iter().map(|(_, warning)| *warning).collect::<Vec<_>>(),
        [
            "line 3: accounts.lab.users: this machine has no user rooot",
            "line 4: accounts.lab.groups: this machine has no group wheeel",
            "line 1: jobs.prolog: it cannot be run: No such file or directory (os error 2)",
        ]
    );
}
