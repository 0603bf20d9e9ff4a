//! Behaviour of the Slurm commands that the differential test in `tests/system` does not cover.

use slotwise_core::JobId;
use slotwise_model::JobState::{Cancelled, Completed, Running};

use crate::harness::{Sandbox, User, wait_for};

const NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4096 Gres=gpu:a100:2";

#[test]
fn crlf_script_runs_and_warnings_go_to_stderr() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.install_script(
        "job",
        "#!/bin/sh\r\n#SBATCH -o out\r\n #SBATCH -c 99\r\necho \"$1\" $2\r\n",
    );
    let output = sandbox.run_shell("sbatch -W ../bin/job 'a  b' -c");
    assert_eq!(output.stdout, "Submitted batch job 1");
    let warning = "../bin/job line 3: this directive is ignored, because it is indented";
    assert_eq!(output.stderr, format!("sbatch: warning: {warning}"));
    assert_eq!(sandbox.read_file("out"), "a  b -c");
}

#[test]
fn account_or_qos_is_only_a_label_where_none_is_declared() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("-H -A physics -q high", "true");
    assert_eq!(sandbox.run_checked("squeue -ho '%a %q'"), "physics high");
    assert_eq!(sandbox.run_checked("sshare -nUP -o Account,LevelFS"), "default|inf");
}

#[test]
fn command_line_overrides_environment_which_overrides_script() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.install_script("job", "#!/bin/sh\n#SBATCH -H -J script -t 1 --mem 100\n");
    sandbox.run_checked("SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=2 sbatch -t 3 < ../bin/job");
    assert_eq!(sandbox.run_checked("SQUEUE_FORMAT='%j %l %m' squeue -h"), "variable 3:00 100M");
}

#[test]
fn export_selects_variables_and_commands_still_work_in_the_job() {
    let sandbox = Sandbox::with_node(NODE);
    let run_with_export = |export: &str| {
        let script = "echo $A/$B/$C $(srun squeue -ho %t)";
        sandbox.run_checked(&format!(
            "A=1 B=2 sbatch -QW -o out --export={export} --wrap '{script}'; cat out"
        ))
    };
    assert_eq!(run_with_export("ALL,C=3"), "1/2/3 R");
    assert_eq!(run_with_export("\"A,C='x,y'\""), "1//x,y R");
    assert_eq!(run_with_export("NONE"), "// R");
}

#[test]
fn nested_submission_inherits_no_job_variables() {
    let sandbox = Sandbox::with_node(NODE);
    let inner = "sbatch -o out --wrap 'env | grep -c -e ^SLURM_GPUS -e ^SLURM_MEM -e ^SLURM_ARRAY'";
    sandbox.submit_job("-a 7 -G 1 --mem 100", inner);
    sandbox.wait_for_text("out", "0");
}

#[test]
fn unreachable_daemon_is_an_error_not_an_empty_list() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.stop_daemon();
    for command in ["squeue -h", "sacct -n", "scontrol show job 1", "scancel 1"] {
        let output = sandbox.run_shell(command);
        output.assert_failure("slurm_load_jobs error: Unable to contact slurm controller");
        assert_eq!(output.stdout, "");
    }
    sandbox.run_shell("qstat").assert_failure("is not running");
    assert_eq!(sandbox.run_checked("scontrol show hostnames 'n[08-10]'"), "n08\nn09\nn10");
}

#[test]
fn scancel_with_empty_or_unmatched_filters_cancels_nothing() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("-H", "true");
    for command_line in
        ["scancel", "scancel --me ''", "scancel -u ''", "scancel --me -n ''", "scancel -M other 1"]
    {
        sandbox.run_shell(command_line).assert_failure("scancel: ");
    }
    sandbox.run_checked("scancel -t suspended --me; scancel -n other; scancel -t running 1");
    assert_eq!(sandbox.run_checked("squeue -ho %t"), "PD");
    sandbox.run_checked("scancel --me");
    sandbox.wait_for_state(JobId(1), Cancelled);
}

#[test]
fn control_characters_in_job_fields_are_escaped() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked(
        r#"bad=$(printf 'a\n9 R\033[2J'); sbatch -H -J "$bad" --comment "$bad" --wrap true"#,
    );
    for command in ["squeue -o '%j %k'", "sacct -P -o JobName", "scontrol show job", "qstat -f"] {
        let printed = sandbox.run_checked(command);
        assert!(printed.contains(r"a\n9 R\u{1b}[2J") && !printed.contains('\x1b'), "{printed}");
    }
}

#[test]
fn signal_goes_to_the_steps_or_to_the_shell() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.install_script(
        "task",
        "#!/bin/sh\ntrap 'echo $1 >> got' USR1\n> $1\nwhile sleep 0.02; do :; done; $0 $1",
    );
    let job = sandbox.submit_job("", "srun task step & exec task shell");
    wait_for(
        || sandbox.run_checked("ls"),
        |files| files.contains("shell") && files.contains("step"),
    );
    wait_for(
        || sandbox.run_checked("squeue -s -ho '%i %j'"),
        |steps| steps == "1.0 task\n1.batch batch",
    );
    sandbox.run_checked(&format!("scancel {job} --signal SIGUSR1"));
    sandbox.wait_for_text("got", "step");
    sandbox.run_checked(&format!("scancel -b -s usr1 {job}"));
    sandbox.wait_for_text("got", "step\nshell");
}

#[test]
fn srun_supports_immediate_and_jobid() {
    let sandbox = Sandbox::with_node(NODE);
    let job = sandbox.submit_job("--exclusive", "wait_until go");
    sandbox.wait_for_state(job, Running);
    sandbox.run_shell("srun -I true").assert_failure("Requested nodes are busy");
    assert_eq!(sandbox.run_checked("squeue -ho %i"), job.to_string());
    assert_eq!(
        sandbox.run_checked(&format!("srun --jobid {job} -n1 printenv SLURM_JOB_ID")),
        job.to_string()
    );
    sandbox
        .run_shell(&format!("srun --jobid {job} -n9 true"))
        .assert_failure("Unable to create step");
}

#[test]
fn salloc_sends_sighup_when_the_job_ends() {
    let sandbox = Sandbox::with_node(NODE);
    // Under `nohup`, the program would inherit an ignored SIGHUP from the test runner.
    let output = sandbox.run_shell(
        "env --default-signal=HUP salloc sh -c 'scancel $SLURM_JOB_ID; exec wait_until never'",
    );
    assert_eq!(output.code, Some(129), "{output:?}");
    assert_eq!(sandbox.run_checked("sacct -nXP -o JobName"), "interactive");
}

#[test]
fn salloc_with_no_shell_leaves_a_job_for_srun_to_join() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("echo n1 > nodes; salloc --no-shell -n2 -G2 -F nodes");
    let ranks = "srun --jobid 1 --gpus-per-task 1 printenv CUDA_VISIBLE_DEVICES | sort";
    assert_eq!(sandbox.run_checked(ranks), "0\n1");
    assert_eq!(sandbox.run_checked("squeue -ho '%t %n'; ls; scancel 1"), "R n1\nnodes");
    sandbox.wait_for_state(JobId(1), Cancelled);
}

#[test]
fn seff_and_sacct_report_job_usage() {
    let sandbox = Sandbox::with_node(NODE);
    let job =
        sandbox.submit_job("-c2 --mem 1G -G1", "srun dd if=/dev/zero of=/dev/null bs=100M count=2");
    sandbox.wait_for_state(job, Completed);
    let report = sandbox.run_checked(&format!("seff {job}"));
    for line in [
        "State: COMPLETED (exit code 0)",
        "Cores per node: 2",
        "% of 1.00 GB",
        "GPU Efficiency: not measured",
    ] {
        assert!(report.contains(line), "{report}");
    }
    let peak = sandbox.run_checked(&format!("sacct -nP --units M -o MaxRSS -j {job}.0"));
    let peak: f64 = peak.trim().trim_end_matches('M').parse().unwrap();
    assert!((100.0..150.0).contains(&peak), "{peak}");
    sandbox.run_shell("seff 99").assert_failure("Job not found");
}

#[test]
#[ignore = "needs root"]
fn accounts_shares_and_priorities_are_those_of_the_caller() {
    let policy = "preset = 'multifactor'
        accounts.vision = { shares = 3, users = ['daemon'] }
        accounts.speech = { users = ['bin'] }
        qos.urgent = { users = ['daemon'], priority = 500, user_limits = { gpus = 1 } }";
    let sandbox = Sandbox::with_site_daemon(NODE, policy);
    let run_as_daemon = |line| {
        sandbox.run_shell_as(User::Daemon, &format!("export USER=bin; {line}")).assert_success()
    };
    sandbox
        .wait_for_state(sandbox.submit_job_as(User::Bin, "--exclusive", "wait_until go"), Running);
    sandbox.submit_job_as(User::Daemon, "-q urgent --nice=7", "true");

    assert_eq!(run_as_daemon("squeue -h --me -o '%u %a'"), "daemon vision");
    assert_eq!(run_as_daemon("sacct -nXP -o User"), "daemon");
    assert_eq!(run_as_daemon("sacct -nXPa -o User"), "bin\ndaemon");
    assert_eq!(
        run_as_daemon("sshare -nUP -A vision -o Account,User,FairShare"),
        "vision|daemon|1.000000"
    );
    assert_eq!(
        run_as_daemon("sshare -nP -A vision -o RawShares,NormShares | head -1"),
        "3|0.750000"
    );
    let associations =
        run_as_daemon("sacctmgr -nP show users withassoc format=account,qos where user=daemon");
    assert!(associations.contains("vision|normal,urgent"), "{associations}");
    assert_eq!(
        run_as_daemon("sacctmgr -nP show qos urgent format=name,priority,maxtrespu"),
        "urgent|500|gres/gpu=1"
    );
    assert_eq!(run_as_daemon("sprio -h -o '%i %f %Q %N'"), "2 1.0000000 500 7");
    sandbox.run_shell("sacctmgr add user eve").assert_failure("slotwise.toml");
}

#[test]
fn every_command_has_help_and_rejects_an_unknown_option() {
    let sandbox = Sandbox::new();
    for command in slotwise_compat::COMMANDS.iter().map(|command| command.name) {
        assert!(
            sandbox
                .run_checked(&format!("slotwise {command} --help"))
                .contains(&format!("Usage: {command} "))
        );
        sandbox
            .run_shell(&format!("{command} --frob"))
            .assert_failure("unrecognized option '--frob'");
    }
    assert_eq!(sandbox.run_checked("ls ../home"), "", "none of that starts a daemon");
}
