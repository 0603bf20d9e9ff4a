//! What a replay takes from a site's accounting records.

use slotwise_core::{Duration, StartKind, Time, Window};
use slotwise_formats::trace::{AdvanceReservation, Outage, Trace, TraceAnomaly};
use slotwise_replay::{Experiment, ModelFit, ReplayOptions, ReplayResult};

use crate::{build_cluster, build_inferred_experiment, list_anomalies, parse_trace, run_replay};

const ORIGIN: i64 = 1_700_000_000;
const NODES: &str = "NodeName=n1 CPUs=8 Features=fast\nNodeName=n2 CPUs=8";

/// A run of a job on whole nodes. Times are seconds from [`ORIGIN`].
#[derive(Clone, Copy)]
struct Row {
    id: u32,
    user: &'static str,
    /// The submission, start and end.
    times: [i64; 3],
    node_list: &'static str,
    cpus: u32,
    limit_minutes: u32,
    state: &'static str,
    reservation: &'static str,
    constraint: &'static str,
}

const JOB: Row = Row {
    id: 0,
    user: "ann",
    times: [0, 0, 60],
    node_list: "n1",
    cpus: 8,
    limit_minutes: 10,
    state: "COMPLETED",
    reservation: "",
    constraint: "",
};
const WIDE_JOB: Row = Row { node_list: "n[1-2]", cpus: 16, ..JOB };

/// A row with the id 0 gets an id of its own.
fn format_export(rows: &[Row]) -> String {
    let format_row = |(index, row): (usize, &Row)| {
        let Row { user, node_list, cpus, limit_minutes, state, reservation, constraint, .. } = row;
        let id = if row.id == 0 { 100 + index } else { row.id as usize };
        let [submit, start, end] = row.times.map(|time| ORIGIN + time);
        format!(
            "\n{id}|{user}|{state}|{submit}|{start}|{end}|{limit_minutes}|{cpus}|{node_list}|\
             {reservation}|{constraint}"
        )
    };
    "JobID|User|State|Submit|Start|End|TimelimitRaw|AllocCPUS|NodeList|Reservation|Constraints"
        .to_owned()
        + &rows.iter().enumerate().map(format_row).collect::<String>()
}

fn build_trace(rows: &[Row]) -> Trace {
    parse_trace(&format_export(rows))
}

fn build_experiment(trace: Trace, options: &ReplayOptions) -> Experiment {
    Experiment::new(trace, build_cluster(NODES), options).unwrap()
}

fn replay_easy(trace: Trace) -> ReplayResult {
    run_replay(&build_experiment(trace, &ReplayOptions::default()), "easy", "")
}

fn get_starts(result: &ReplayResult) -> Vec<i64> {
    result.schedule.times.iter().map(|time| time.unwrap().start.0 - ORIGIN).collect()
}

fn build_window(start: i64, end: i64) -> Window {
    Window { start: Time(ORIGIN + start), end: Time(ORIGIN + end) }
}

fn build_reservation(node: &str, window: Window, cpus: u64) -> AdvanceReservation {
    let (name, nodes) = ("course".into(), vec![node.into()]);
    AdvanceReservation { name, window, nodes, cpus: Some(cpus), has_licenses: false }
}

fn list_inferred_cpus(export: &str) -> Vec<u32> {
    build_inferred_experiment(export).site.cluster.nodes().iter().map(|node| node.cpus).collect()
}

#[test]
fn inferred_nodes_hold_the_sum_of_overlapping_multi_node_jobs() {
    let rows = [WIDE_JOB, WIDE_JOB, Row { node_list: "n[2-3]", ..WIDE_JOB }, JOB];
    assert_eq!(list_inferred_cpus(&format_export(&rows)), [24, 24, 8]);
    let experiment = build_inferred_experiment(&format_export(&rows));
    assert_eq!(get_starts(&run_replay(&experiment, "largest-first", ""))[..2], [0, 0]);
}

#[test]
fn multi_node_job_counts_as_uneven_if_a_node_would_otherwise_exceed_its_peers() {
    let earlier = Row { node_list: "n2", cpus: 32, times: [0, 0, 10], ..JOB };
    let wide = Row { cpus: 32, times: [10, 10, 60], ..WIDE_JOB };
    for (cpus, expected) in [(8, [24, 32]), (24, [32, 32]), (48, [48 + 1, 32])] {
        let beside = Row { cpus, times: [20, 20, 60], ..JOB };
        assert_eq!(list_inferred_cpus(&format_export(&[earlier, wide, beside])), expected);
    }
}

#[test]
fn inferred_node_is_not_enlarged_by_the_job_that_ran_during_a_suspension() {
    let export = "JobID|User|Submit|Start|End|Suspended|Timelimit|AllocCPUS|NodeList
1|a|1700000000|1700000000|1700000500|00:01:40|10:00|8|n1
2|b|1700000100|1700000100|1700000200|00:00:00|10:00|8|n1";
    assert_eq!(list_inferred_cpus(export), [8]);
}

#[test]
fn job_on_nodes_of_different_sizes_takes_whole_nodes() {
    let cluster = build_cluster("NodeName=n1 CPUs=30\nNodeName=n2 CPUs=2");
    for cpus in [32, 20] {
        let trace = build_trace(&[Row { cpus, ..WIDE_JOB }, Row { times: [1, 60, 70], ..JOB }]);
        let experiment = Experiment::new(trace, cluster.clone(), &Default::default()).unwrap();
        assert_eq!(get_starts(&run_replay(&experiment, "easy", "")), [0, 60]);
        assert_eq!(experiment.trace.anomalies.count(TraceAnomaly::MixedNodeSizes), 1);
    }
}

#[test]
fn constraint_restricts_nodes_unless_none_meets_it() {
    let replay = |constraint| replay_easy(build_trace(&[Row { constraint, ..JOB }; 2]));
    for (constraint, expected_starts, expected_anomalies) in [
        ("fast", [0, 60], vec![]),
        ("slow|fast", [0, 60], vec![]),
        ("retired", [0, 0], vec![(TraceAnomaly::UnsatisfiableConstraint, 2)]),
    ] {
        let result = replay(constraint);
        assert_eq!(get_starts(&result), expected_starts, "{constraint}");
        assert_eq!(list_anomalies(&result), expected_anomalies, "{constraint}");
    }
}

#[test]
fn features_are_inferred_from_constraints_and_copied_to_added_nodes() {
    let rows = [
        Row { constraint: "a|b", ..JOB },
        Row { constraint: "b&c", times: [60, 60, 120], ..JOB },
        Row { node_list: "n2", ..JOB },
    ];
    let experiment = build_inferred_experiment(&format_export(&rows));
    let features = experiment.site.cluster.nodes().iter().map(|node| node.features.clone());
    assert_eq!(features.collect::<Vec<_>>(), [vec!["b".into(), "c".into()], vec![]]);

    let options =
        ReplayOptions { add_nodes: vec!["NodeName=n3 Like=n1".into()], ..Default::default() };
    let experiment =
        build_experiment(build_trace(&[Row { constraint: "fast", ..JOB }; 2]), &options);
    assert_eq!(get_starts(&run_replay(&experiment, "easy", "")), [0, 0]);
}

#[test]
fn shrinking_job_releases_nodes_without_waiting_again() {
    let rows = [
        Row { id: 1, state: "RESIZING", times: [0, 0, 100], ..WIDE_JOB },
        Row { id: 1, times: [100, 0, 300], ..JOB },
        Row { times: [10, 100, 160], node_list: "n2", ..JOB },
        Row { times: [400, 400, 460], ..JOB },
    ];
    let experiment = build_experiment(build_trace(&rows), &ReplayOptions::default());
    let result = run_replay(&experiment, "easy", "");
    assert_eq!(get_starts(&result), [0, 100, 400]);
    assert_eq!(result.metrics.utilization, Some(100.0 * 460.0 / 800.0));
    let mut csv = Vec::new();
    result.schedule.write_csv(&experiment.trace.jobs, &experiment.site.cluster, &mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    assert!(
        csv.contains("\n1,1700000000,1700000100,n1 n2,")
            && csv.contains("\n1,1700000100,1700000300,n1,")
    );
    assert_eq!(list_inferred_cpus(&format_export(&rows)), [8, 8]);
}

#[test]
fn later_run_of_a_requeued_job_follows_the_earlier_one() {
    let result = replay_easy(build_trace(&[
        Row { user: "bob", times: [0, 0, 200], ..WIDE_JOB },
        Row { id: 1, state: "REQUEUED", times: [1, 1, 61], ..JOB },
        Row { id: 1, times: [61, 61, 121], ..JOB },
    ]));
    assert_eq!(get_starts(&result), [0, 200, 260]);
}

#[test]
fn job_that_overran_its_limit_holds_its_nodes_as_long() {
    let rows = [Row { times: [0, 0, 900], ..WIDE_JOB }, Row { times: [1, 900, 960], ..JOB }];
    assert_eq!(get_starts(&replay_easy(build_trace(&rows))), [0, 900]);
}

#[test]
fn no_job_starts_on_a_node_during_its_outages() {
    let build_outage = |window| Outage { node: "n2".into(), window };
    let mut trace = build_trace(&[Row { times: [10, 900, 960], ..WIDE_JOB }]);
    trace.outages = Some(
        [build_window(0, 300), build_window(100, 200), build_window(300, 500)]
            .map(build_outage)
            .into(),
    );
    assert_eq!(get_starts(&replay_easy(trace.clone())), [500]);
    trace.outages = Some(vec![build_outage(Window { end: Time::MAX, ..build_window(0, 0) })]);
    assert_eq!(get_starts(&replay_easy(trace)), [960]);
}

#[test]
fn reservation_withholds_its_nodes_and_its_jobs_run_as_recorded() {
    let rows = [
        Row { times: [0, 2000, 2060], ..WIDE_JOB },
        Row { times: [0, 400, 460], node_list: "n2", reservation: "course", ..JOB },
    ];
    // Without a table, the reservation is inferred from its job. So it is if it has only some cores,
    // and then nothing is withheld.
    for (cpus, expected_start) in [(Some(8), 1000), (None, 460), (Some(4), 0)] {
        let mut trace = build_trace(&rows);
        trace.reservations =
            cpus.map(|cpus| vec![build_reservation("n2", build_window(300, 1000), cpus)]);
        let result = replay_easy(trace);
        assert_eq!(get_starts(&result), [expected_start, 400], "{cpus:?}");
        assert_eq!(list_anomalies(&result), []);
    }
}

#[test]
fn reservation_does_not_block_jobs_from_before_its_creation() {
    let mut trace = build_trace(&[
        Row { times: [0, 0, 400], limit_minutes: 60, ..WIDE_JOB },
        Row { times: [10, 1000, 1060], ..WIDE_JOB },
    ]);
    trace.reservations = Some(vec![build_reservation("n2", build_window(500, 1000), 8)]);
    assert_eq!(get_starts(&replay_easy(trace)), [0, 1000]);
}

#[test]
fn job_of_a_reservation_waits_if_the_policy_has_filled_its_nodes() {
    let mut trace = build_trace(&[
        Row { times: [0, 900, 1400], ..WIDE_JOB },
        Row { times: [0, 400, 460], reservation: "cores", ..JOB },
    ]);
    trace.reservations = Some(Vec::new());
    let result = replay_easy(trace);
    assert_eq!(get_starts(&result), [0, 500]);
    assert_eq!(list_anomalies(&result), [(TraceAnomaly::ReservedNodesBusy, 1)]);
}

/// The first job ends at 100, so a warm-up of 200 s ends at 300.
const WARM_UP_ROWS: [Row; 5] = [
    Row { times: [0, 40, 100], ..JOB },
    Row { times: [0, 150, 500], ..WIDE_JOB },
    Row { times: [310, 560, 620], ..WIDE_JOB },
    Row { user: "bob", times: [320, 500, 560], ..WIDE_JOB },
    Row { user: "bob", times: [700, 700, 760], ..JOB },
];

fn with_warm_up(options: ReplayOptions) -> ReplayOptions {
    ReplayOptions { warm_up: Some(Duration(200)), ..options }
}

#[test]
fn warm_up_repeats_the_record_and_charges_its_usage() {
    let experiment =
        build_experiment(build_trace(&WARM_UP_ROWS), &with_warm_up(Default::default()));
    let result = run_replay(&experiment, "multifactor", "");
    assert_eq!(get_starts(&result), [40, 150, 560, 500, 700]);
    assert_eq!(result.schedule.runs[1].kind, StartKind::External);
    let (all, measured) = (&result.metrics, result.metrics.get_measured());
    assert_eq!((all.wait, measured.wait, measured.jobs), (620.0 / 5.0, 430.0 / 3.0, 5));
    let fit = ModelFit::compute(&experiment, &result).unwrap();
    assert_eq!((fit.jobs, fit.wait, fit.p90_start_error), (3, fit.recorded_wait, Duration::ZERO));

    let fit = ModelFit::compute(&experiment, &run_replay(&experiment, "fifo", "")).unwrap();
    assert_eq!((fit.median_start_error, fit.matching_starts), (Duration(60), 100.0));
}

#[test]
fn warm_up_is_not_scaled_or_resampled_and_survives_removed_nodes() {
    let build = |options| build_experiment(build_trace(&WARM_UP_ROWS), &with_warm_up(options));
    let faster = build(ReplayOptions { load: Some(2.0), ..Default::default() });
    assert_eq!(faster.trace.jobs[4].submitted, Time(ORIGIN + 500));
    let resampled = build(ReplayOptions { resample: Some(1), ..Default::default() });
    let smaller = build(ReplayOptions { remove_nodes: vec!["n2".into()], ..Default::default() });
    let replaced = build(ReplayOptions {
        add_nodes: vec!["NodeName=n3 Like=n1".into()],
        remove_nodes: vec!["n2".into()],
        ..Default::default()
    });
    for experiment in [faster, resampled, smaller, replaced] {
        let result = run_replay(&experiment, "default", "");
        let starts = result.schedule.runs[..2].iter().map(|run| run.time.start.0 - ORIGIN);
        assert_eq!(starts.collect::<Vec<_>>(), [40, 150]);
        assert_eq!(ModelFit::compute(&experiment, &result), None);
    }
}

#[test]
fn warm_up_job_on_unknown_nodes_holds_none() {
    let mut rows = vec![JOB, Row { node_list: "n2", ..JOB }];
    rows.push(Row { times: [0, 0, 500], node_list: "retired", ..JOB });
    rows.push(Row { times: [300, 500, 560], ..WIDE_JOB });
    let experiment = build_experiment(build_trace(&rows), &with_warm_up(Default::default()));
    assert_eq!(get_starts(&run_replay(&experiment, "default", "")), [0, 0, 0, 300]);
}

#[test]
fn only_a_large_export_gets_a_warm_up_by_default() {
    let get_warm_up = |job_count: i64, interval: i64| {
        let build_row = |index| Row { times: [0, 0, 60].map(|it| it + index * interval), ..JOB };
        let rows: Vec<Row> = (0..job_count).map(build_row).collect();
        let experiment = build_experiment(build_trace(&rows), &ReplayOptions::default());
        experiment.calendar.warm_up.map(|warm_up| warm_up.duration)
    };
    assert_eq!([get_warm_up(999, 3600), get_warm_up(1000, 60)], [None, None]);
    assert_eq!(get_warm_up(1001, 1000), Some(Duration((1_000_000 - 60) / 5)));
    assert_eq!(get_warm_up(1000, 3600), Some(Duration::days(7)));
}
