//! Shadow mode, the audit log and stale data, on real Slurm.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use slotwise_api::{AuditEntry, AuditEvent, ShadowJob, ShadowReport};

use crate::cluster::{ALICE, BOB, Cluster};
use crate::harness::{capture_stdout, wait_for};

const ONE_JOB_EACH: &str = "[user_limits]\njobs = 1\n";
const PRIVATE_JOBS: [&str; 2] = ["--set", "PrivateData=jobs"];

fn get_report(cluster: &Cluster, user: &str) -> ShadowReport {
    serde_json::from_str(&cluster.run_checked_as(user, "slotwise shadow --json")).expect("a report")
}

/// Waits until the report has a row for `job` that satisfies `is_expected`.
#[track_caller]
fn wait_for_row(cluster: &Cluster, job: &str, is_expected: fn(&ShadowJob) -> bool) -> ShadowJob {
    let find_row =
        || get_report(cluster, "root").jobs.into_iter().find(|it| it.job.to_string() == job);
    wait_for(find_row, |row| row.as_ref().is_some_and(is_expected)).expect("a row")
}

/// Formats the entries that `user` sees as `event actor job`.
fn list_audit_entries(cluster: &Cluster, user: &str, options: &str) -> Vec<String> {
    let json = cluster.run_checked_as(user, &format!("slotwise audit --json {options}"));
    let format_entry = |AuditEntry { event, actor, job, .. }| {
        let job = job.map(|job| format!(" {job}")).unwrap_or_default();
        format!("{} {actor}{job}", AuditEvent::name(event))
    };
    let entries: Vec<AuditEntry> = serde_json::from_str(&json).expect("a list of entries");
    entries.into_iter().map(format_entry).collect()
}

#[test]
fn shadow_mode_reports_the_policys_starts_and_changes_nothing() {
    let mut cluster = Cluster::start_stock(&PRIVATE_JOBS);
    cluster.start_daemon(ONE_JOB_EACH, "--shadow");
    let first = cluster.submit_job(ALICE, "-w n1");
    let second = cluster.submit_job(ALICE, "-w n2");
    let contiguous = cluster.submit_job(BOB, "-N2 --contiguous");
    let held = cluster.submit_job(BOB, "--hold");
    cluster.wait_for_running(&second, "n2");

    let row = wait_for_row(&cluster, &first, |row| row.actual.start.is_some());
    assert_eq!((row.shadow.start, row.shadow.nodes.as_deref()), (Some(row.submitted), Some("n1")));
    assert_eq!(
        wait_for_row(&cluster, &second, |row| row.actual.start.is_some()).shadow.start,
        None
    );
    assert_eq!(wait_for_row(&cluster, &held, |_| true).eligible, None);
    wait_for_row(&cluster, &contiguous, |row| row.actual.start.is_some());
    let unplaced = cluster.run_checked("slotwise shadow --unplaced");
    assert!(
        unplaced.contains("Could not be placed: 1") && unplaced.contains("contiguous"),
        "{unplaced}"
    );
    let visible = get_report(&cluster, ALICE);
    assert_eq!(visible.summary.job_count, 2);
    assert!(visible.jobs.iter().all(|job| &*job.user == ALICE));

    let start = visible.start;
    cluster.kill_daemon();
    cluster.start_daemon(ONE_JOB_EACH, "--shadow");
    cluster.run_checked(&format!("scancel {first}"));
    let row = wait_for_row(&cluster, &second, |row| row.shadow.start.is_some());
    assert!(row.shadow.start > row.actual.start, "{row:?}");
    assert_eq!(get_report(&cluster, "root").start, start);

    let changes = "sdiag | grep -cE 'REQUEST_(UPDATE|CREATE|DELETE|JOB_REQUEUE)' || :";
    assert_eq!(cluster.run_checked(changes), "0");
    assert!(cluster.run_checked("sdiag").contains("REQUEST_SUBMIT_BATCH_JOB"));
}

#[test]
fn audit_log_shows_admins_everything_and_users_their_own_jobs() {
    let cluster = Cluster::start_steered("", &[]);
    let [alices, bobs] = [(ALICE, "n1"), (BOB, "n2")].map(|(user, node)| {
        let job = cluster.submit_job(user, &format!("-w {node}"));
        cluster.wait_for_running(&job, node);
        job
    });
    cluster.run_checked("slotwise policy reload && slotwise slurm hand-back");
    assert_eq!(list_audit_entries(&cluster, ALICE, ""), [format!("start slotwise {alices}")]);
    assert_eq!(
        list_audit_entries(&cluster, "root", "--event start,reload,admin"),
        [
            &format!("start slotwise {alices}"),
            &format!("start slotwise {bobs}"),
            "reload root",
            "admin root"
        ]
    );
    let read_lease_entries = || cluster.run_checked("slotwise audit --event lease");
    wait_for(read_lease_entries, |text| {
        text.contains("closed the gate") && text.contains("handed back")
    });
}

#[test]
fn answers_say_that_their_data_is_stale_while_slurmctld_is_down() {
    const WARNING: &str = "this answer is from stale data: Slurm was last read";
    let mut cluster = Cluster::start_stock(&[]);
    cluster.start_daemon("", "");
    let job = cluster.submit_job(ALICE, "--hold");
    cluster.wait_for_queue(ALICE, &[format!("{job} PD JobHeldUser")]);
    let ask = |command: &str| cluster.run_checked(&format!("slotwise {command}"));

    capture_stdout(cluster.lab.build_lab_command("stop").arg("slurmctld"));
    wait_for(|| ask("when -n1"), |answer| answer.contains(WARNING));
    assert!(ask("when --json -n1").contains(r#""stale":{"engine":"Slurm""#));
    for command in [&format!("why {job}"), "when", "queue", "nodes --json", "shares", "squeue"] {
        assert_eq!(
            ask(&format!("{command} 2>&1 >/dev/null")).matches(WARNING).count(),
            1,
            "{command}"
        );
    }

    capture_stdout(cluster.lab.build_lab_command("start").arg("slurmctld"));
    wait_for(|| ask("when -n1 2>&1"), |answer| !answer.contains(WARNING));
}

/// Kills the process on drop.
struct Dashboard(Child);

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn metrics_of_the_alert_rules_are_served_and_show_a_lapsed_lease_and_stale_data() {
    let cluster = Cluster::start_steered("[slurm]\nlease = '8s'", &[]);
    let work_directory = cluster.lab.work_dir();
    let mut command = cluster.lab.build_command(work_directory.join("slotwise"));
    command.args(["dashboard", "--no-token", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
    command.env("SLOTWISE_HOME", work_directory.join("home"));
    let mut dashboard = Dashboard(command.spawn().expect("a dashboard"));
    let mut lines = BufReader::new(dashboard.0.stdout.take().expect("a pipe")).lines();
    let url = lines.by_ref().map_while(Result::ok).find(|line| line.starts_with("http"));
    let url = format!("{}/metrics", url.expect("a URL").trim_end_matches('/'));
    let wait_for_samples = |samples: &[&str]| {
        let scrape = || capture_stdout(Command::new("curl").args(["-s", "--noproxy", "*", &url]));
        wait_for(scrape, |text| {
            samples.iter().all(|it| text.contains(&format!("\nslotwise_{it}\n")))
        })
    };

    let metrics =
        wait_for_samples(&[r#"lease_role{role="holder"} 1"#, "lease_lapsed 0", "data_stale 0"]);
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/prometheus-alerts.yml");
    let rules = fs::read_to_string(rules).expect("the alert rules");
    let words = rules.split(|it: char| it != '_' && !it.is_ascii_alphanumeric());
    for name in words.filter(|word| word.starts_with("slotwise_")) {
        assert!(metrics.contains(&format!("\n{name} ")), "{name} is not in {metrics}");
    }

    capture_stdout(cluster.lab.build_lab_command("stop").arg("slurmctld"));
    wait_for_samples(&["lease_lapsed 1", "data_stale 1"]);
    capture_stdout(cluster.lab.build_lab_command("start").arg("slurmctld"));
    let metrics = wait_for_samples(&["lease_lapsed 0", "data_stale 0"]);
    assert!(!metrics.contains("\nslotwise_lease_lapses_total 0\n"), "{metrics}");
}
