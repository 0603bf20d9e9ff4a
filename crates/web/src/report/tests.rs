//! Tests of the data that the replay report embeds.

use serde_json::{Value, json};
use slotwise_core::PolicyFile;
use slotwise_formats::sacct::TimestampParser;
use slotwise_formats::trace;
use slotwise_replay::{Candidate, ClusterSource, IdleTime, ReplayCluster, ReplayOptions};

use super::*;

const HEADER: &str = "job,user,account,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node";

/// Returns the report's JSON data for the trace `rows`, replayed on four cores under each of
/// `policies`.
fn build_report_data(rows: &str, policies: &[(&str, &str)]) -> Value {
    let trace =
        trace::read_from(format!("{HEADER}\n{rows}").as_bytes(), &TimestampParser::default());
    let site = ReplayCluster::from_cpu_count(4, ClusterSource::Given).unwrap();
    let study = Experiment::new(trace.unwrap(), site, &ReplayOptions::default()).unwrap();
    let replay = |&(name, text)| {
        let policy = PolicyFile::parse(text).unwrap().policy;
        let mut idle = IdleTime::from_jobs(&study.trace.jobs);
        (name, study.run(policy.clone(), &mut [&mut idle]).unwrap(), policy, idle)
    };
    let results: Vec<_> = policies.iter().map(replay).collect();
    let replays: Vec<_> = results
        .iter()
        .map(|(name, replayed, policy, idle)| PolicyReplay {
            name,
            policy,
            replayed,
            idle: idle.totals(),
        })
        .collect();
    let candidates: Vec<_> = replays
        .iter()
        .map(|it| Candidate { name: it.name, policy: it.policy, result: it.replayed })
        .collect();
    let comparison = PolicyComparison::run(&study, &candidates, 0, 10, &|| ()).unwrap();
    let html = Report::new("trace", "", &study, &replays, &comparison).unwrap().to_html();
    let (_, rest) = html.split_once(r#"id="figures">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

const FIFO: (&str, &str) = ("fifo", "preset = 'fifo'");
const EASY: (&str, &str) = ("easy", "preset = 'easy'");
/// The third job fits beside the first, but only backfill lets it past the second.
const BLOCKED: &str = "1,user1,a,0,3600,3600,1,2,0\n2,user2,a,0,3600,3600,1,4,0\n\
                       3,user3,b,0,1800,1800,1,2,0\n";

#[test]
fn headline_compares_policy_with_policy() {
    let headline =
        |policies: &[_]| build_report_data(BLOCKED, policies)["verdict"]["headline"].clone();
    assert_eq!(
        headline(&[FIFO, EASY]),
        "No clear gain over fifo. Under easy, jobs wait 20 min on average, against 1 h under fifo."
    );
    assert_eq!(headline(&[EASY]), "Under easy, jobs wait 20 min on average.");
}

#[test]
fn wait_changes_and_breakdowns_match_schedules() {
    let report = build_report_data(BLOCKED, &[FIFO, EASY]);
    let comparison = &report["outcomes"][1]["people"];
    assert_eq!(comparison["users"], json!({"sooner": 1, "same": 2, "later": 0}));
    assert_eq!(
        comparison["gainers"],
        json!([{"user": "user3", "jobs": 1, "before": 7200, "after": 0}])
    );
    let two_cores = &report["waits"][0]["groups"][0];
    assert_eq!(two_cores["label"], "2 cores");
    assert_eq!([&two_cores["waits"][0]["mean"], &two_cores["waits"][1]["mean"]], [3600, 0]);
}

#[test]
fn usage_curve_integrates_to_total_core_seconds() {
    let report = build_report_data(BLOCKED, &[FIFO, EASY]);
    let step = report["grid"]["step"].as_f64().unwrap();
    for outcome in report["outcomes"].as_array().unwrap() {
        let means = outcome["in_use"].as_array().unwrap().iter().filter_map(Value::as_f64);
        assert_eq!(means.sum::<f64>() * step, (2 * 3600 + 4 * 3600 + 2 * 1800) as f64);
    }
}

#[test]
fn idle_time_is_counted_by_cause_until_the_last_submission() {
    let report = build_report_data(&format!("{BLOCKED}4,user1,a,3600,60,60,1,1,0"), &[FIFO, EASY]);
    let hours = |outcome: usize| {
        let causes = report["outcomes"][outcome]["idle"].as_array().unwrap();
        causes.iter().map(|cause| cause["hours"].as_f64().unwrap()).sum::<f64>()
    };
    assert_eq!([hours(0), hours(1)], [2.0, 1.0]);
}

#[test]
fn policy_that_rejects_jobs_is_not_compared_in_any_position() {
    let strict = ("strict", "preset = 'fifo'\n[user_limits]\ncpus = 2");
    for (policies, strict_index) in [([EASY, strict], 1), ([strict, EASY], 0)] {
        let report = build_report_data(BLOCKED, &policies);
        let (verdict, outcome) = (&report["verdict"], &report["outcomes"][strict_index]);
        assert_eq!(
            verdict["headline"],
            "No other policy runs enough of the jobs to be compared. Under easy, jobs wait 20 min on \
             average."
        );
        assert_eq!(
            verdict["cautions"][0],
            "The figures for strict lack 1 job that it did not run."
        );
        assert_eq!([&outcome["comparable"], &outcome["people"]], [&json!(false), &Value::Null]);
    }
}

#[test]
fn account_scheduled_first_exceeds_its_entitlement() {
    let row = |job| format!("{job},user{0},acct{0},0,600,600,1,1,0\n", job / 40);
    let rows: String = (0..80).map(row).collect();
    let rows = rows + "80,user1,acct1,6000,1,1,1,1,0";
    let weighted = "preset = 'fifo'\n[accounts.acct0]\nshares = 1\nusers = ['*']\n\
                    [accounts.acct1]\nshares = 3\nusers = ['*']";
    let report = build_report_data(&rows, &[("weighted", weighted)]);
    let parties = report["shares"]["parties"].as_array().unwrap();
    let first = &parties.iter().find(|party| party["label"] == "acct0").unwrap()["standings"][0];
    let percent = |name: &str| (first[name].as_f64().unwrap() * 100.0).round();
    assert_eq!([percent("target"), percent("due"), percent("received")], [25.0, 25.0, 100.0]);
}

#[test]
fn names_are_escaped_in_script_element() {
    let name = "</script><!--<script>";
    let report = build_report_data(&BLOCKED.replace("user3", name), &[FIFO, EASY]);
    assert_eq!(report["outcomes"][1]["people"]["gainers"][0]["user"], name);
}
