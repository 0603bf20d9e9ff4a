//! Tests of the `sacct` parsers.

use jiff::tz::TimeZone;
use slotwise_core::{Duration, JobId, Time};

use super::*;
use crate::trace::{EndState, Trace, TraceAnomaly, TraceJob, read_from};
use crate::{ReadError, constraint, gres, license};

const EXPORT: &str = "\
JobID|User|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES|NodeList|JobName
7|ann|COMPLETED|2026-03-02T10:00:00|2026-03-02T10:05:00|2026-03-02T11:05:00|01:00:00|1-00:00:00|cpu=8,gres/gpu:a100=4,gres/gpu=4,mem=64G,node=2|g[1-2]|train
7.batch||COMPLETED|2026-03-02T10:05:00|2026-03-02T10:05:00|2026-03-02T11:05:00|01:00:00||cpu=4,node=1|g1|batch
7.0||COMPLETED|2026-03-02T10:05:00|2026-03-02T10:05:00|2026-03-02T11:05:00|01:00:00||cpu=8,node=2|g[1-2]|python
8_1|bo|TIMEOUT|2026-03-02T10:01:00|2026-03-02T10:01:00|2026-03-02T10:11:20|00:10:20|00:10:00|cpu=1,mem=1G,node=1|c1|sweep
8_[2-9]|bo|PENDING|2026-03-02T10:01:00|Unknown|Unknown|00:00:00|00:10:00||None assigned|sweep
9|bo|CANCELLED by 5|2026-03-02T10:02:00|None|2026-03-02T10:03:00|00:00:00|UNLIMITED||None assigned|typo
10|cy|RUNNING|2026-03-13T09:00:00|2026-03-13T09:00:00|Unknown|02:00:00|Partition_Limit|cpu=2,node=1|c1|long
";

fn parse(text: &str) -> Result<Trace, ReadError> {
    read_from(text.as_bytes(), &TimestampParser::default())
}

fn map_rows(transform: impl Fn(Vec<&str>) -> String) -> String {
    EXPORT.lines().map(|line| transform(line.split('|').collect()) + "\n").collect()
}

fn format_fixed_width(width: usize) -> String {
    let cell = |text: &&str| match text.get(..width - 1).filter(|_| text.len() > width) {
        Some(start) => format!("{start}+ "),
        None => format!("{text:>width$} "),
    };
    let dash_line = format!("\n{}\n", format!("{} ", "-".repeat(width)).repeat(11));
    map_rows(|cells| cells.iter().map(cell).collect()).replacen('\n', &dash_line, 1)
}

fn get_wait_seconds(job: &TraceJob) -> i64 {
    (job.recorded.as_ref().unwrap().start - job.submitted).0
}

#[test]
fn only_started_jobs_enter_the_trace() {
    let trace = parse(EXPORT).unwrap();
    let jobs: Vec<_> = trace
        .jobs
        .iter()
        .map(|j| (&*j.label, get_wait_seconds(j), j.runtime.0, j.end_state))
        .collect();
    assert_eq!(
        jobs,
        [
            ("7", 300, 3600, EndState::Succeeded),
            ("8_1", 0, 600, EndState::Failed),
            ("10", 0, 7200, EndState::Unfinished)
        ]
    );
    let shape = &trace.jobs[0].shape;
    assert_eq!((shape.nodes, shape.cpus, shape.gpus, shape.memory_mb), (2, 4, 2, 32_768));
    assert_eq!(shape.gpu_model.as_deref(), Some("a100"));
    let skipped = [TraceAnomaly::Step, TraceAnomaly::StillWaiting, TraceAnomaly::NeverStarted];
    assert_eq!(skipped.map(|anomaly| trace.anomalies.count(anomaly)), [2, 1, 1]);
}

#[test]
fn all_table_formats_parse_to_the_same_jobs() {
    let with_date_format = |format: &str| {
        let date = |cell: &&str| match cell.parse::<jiff::civil::DateTime>() {
            Ok(time) => time.strftime(format).to_string(),
            Err(_) => cell.to_string(),
        };
        map_rows(|cells| cells.iter().map(date).collect::<Vec<_>>().join(";"))
    };
    let variants = [
        map_rows(|cells| cells.join("|") + "|"),
        map_rows(|cells| cells.join("^|^")),
        map_rows(|cells| cells.into_iter().rev().collect::<Vec<_>>().join("\t")),
        map_rows(|cells| format!("\"{}\"", cells.join("\",\""))).replace("\"7.0\"", "7"),
        format_fixed_width(60),
        with_date_format("%-m/%-d/%Y %-I:%M:%S %p"),
        with_date_format("%d/%m/%y %H:%M:%S"),
        with_date_format("%d.%m.%Y %H:%M:%S"),
        with_date_format("%Y-%m-%d %H:%M:%S"),
        with_date_format("%Y-%m-%dT%H:%M:%S+00:00"),
        format!("{EXPORT}{EXPORT}"),
    ];
    for variant in variants {
        assert_eq!(parse(&variant).unwrap().jobs, parse(EXPORT).unwrap().jobs, "{variant}");
    }
}

#[test]
fn job_name_may_contain_separator_or_quote() {
    let reversed = map_rows(|cells| cells.into_iter().rev().collect::<Vec<_>>().join("|"));
    let trace = parse(&reversed.replace("train", "\"a|b")).unwrap();
    assert_eq!((&*trace.jobs[0].name, &*trace.jobs[0].user), ("\"a|b", "ann"));
}

#[test]
fn fixed_width_accepts_truncated_headings_and_byte_or_character_padding() {
    let trace = parse(
        "JobID  User     Submit      Start  Elapsed TimelimitR NCPUS\n\
         ----- ----- ---------- ---------- -------- ---------- -----\n\
         1      zoë 1700000000 1700000000 00:01:00         10     4\n\
         2       zoë 1700000000 1700000000 00:01:00         10     4",
    );
    let jobs = trace.unwrap().jobs;
    let jobs: Vec<_> = jobs.iter().map(|j| (&*j.user, j.time_limit, j.shape.cpus)).collect();
    assert_eq!(jobs, [("zoë", Some(Duration(600)), 4); 2]);
}

#[test]
fn truncated_or_ambiguous_exports_are_rejected_with_cause() {
    let error_cause = |text: &str| parse(text).unwrap_err().cause;
    assert!(
        error_cause(&format_fixed_width(20))
            .contains("AllocTRES: \"cpu=8,gres/gpu:a100+\" is truncated")
    );
    assert!(error_cause(&EXPORT.replace('|', ",")).contains("holds the separator"));
    let ambiguous_dates =
        EXPORT.replace("2026-03-02T", "3/2/2026 ").replace("2026-03-13T", "3/4/2026 ");
    assert!(error_cause(&ambiguous_dates).contains("--dates"));
    let timestamp_parser =
        TimestampParser { date_order: Some(DateOrder::MonthFirst), ..TimestampParser::default() };
    let first = read_from(ambiguous_dates.as_bytes(), &timestamp_parser).unwrap().jobs.remove(0);
    assert_eq!(first, parse(EXPORT).unwrap().jobs[0]);
    let missing = error_cause("JobID|User|Start|End|AllocCPUS\n");
    assert!(
        missing.contains("columns Submit, Timelimit") && missing.contains(COLUMNS),
        "{missing}"
    );
}

#[test]
fn parses_legacy_memory_and_gpu_syntax() {
    let shape = |memory: &str, allocated: &str, requested: &str| {
        let trace = parse(&format!(
            "JobID|UID|Submit|Start|Elapsed|Timelimit|NCPUS|NNodes|ReqMem|AllocGRES|ReqGRES\n\
             1|500|1700000000|1700000000|01:00|10:00|8|2|{memory}|{allocated}|{requested}"
        ));
        let shape = trace.unwrap().jobs.remove(0).shape;
        (shape.memory_mb, shape.gpus)
    };
    assert_eq!(shape("4Gn", "gpu:4", "gpu:2"), (4096, 2));
    assert_eq!(shape("1000Mc", "7696487:4", ""), (4000, 2));
    assert_eq!(shape("2147484648Mn", "", "PER_NODE:gpu:k80:2"), (4000, 2));
    assert_eq!(shape("8G", "", ""), (4096, 0));
    assert_eq!(shape("0?", "", ""), (0, 0));
}

#[test]
fn requeued_runs_are_separate_jobs_and_dependent_jobs_arrive_when_eligible() {
    let trace = parse(
        "JobID|User|State|Submit|Eligible|Start|End|TimelimitRaw|AllocCPUS\n\
         1|a|REQUEUED|1700000000|1700000000|1700000010|1700000100|60|1\n\
         1|a|COMPLETED|1700000100|1700000220|1700000230|1700000900|60|1\n\
         2|a|RUNNING|1700000300|1700000301|1700000400|Unknown|60|1",
    );
    let jobs = trace.unwrap().jobs;
    let jobs: Vec<_> =
        jobs.iter().map(|job| (&*job.label, get_wait_seconds(job), job.runtime.0)).collect();
    assert_eq!(jobs, [("1", 10, 90), ("1~2", 10, 670), ("2", 100, 500)]);
}

/// Daylight saving time ended in Oslo on this day: 03:00 became 02:00.
const DST_END_EXPORT: &str = "\
JobID|User|Submit|Start|End|Timelimit|AllocCPUS|Elapsed
across|a|2025-10-26T01:00:00|2025-10-26T01:30:00|2025-10-26T02:30:00|04:00:00|1|02:00:00
within|a|2025-10-26T02:50:00|2025-10-26T02:10:00|2025-10-26T03:10:00|04:00:00|1|01:00:00
";

#[test]
fn repeated_dst_hour_gives_correct_run_times_and_no_negative_wait() {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let trace =
        read_from(DST_END_EXPORT.as_bytes(), &TimestampParser { zone, date_order: None }).unwrap();
    let times: Vec<_> =
        trace.jobs.iter().map(|job| (get_wait_seconds(job), job.runtime.0)).collect();
    assert_eq!(times, [(1800, 7200), (1200, 3600)]);
    assert_eq!(trace.anomalies.count(TraceAnomaly::ClockMismatch), 0);
}

#[test]
fn wrong_time_zone_is_reported_and_gives_no_negative_wait() {
    let trace = parse(DST_END_EXPORT).unwrap();
    let times: Vec<_> =
        trace.jobs.iter().map(|job| (get_wait_seconds(job), job.runtime.0)).collect();
    assert_eq!(times, [(1800, 7200), (0, 3600)]);
    let anomalies = [TraceAnomaly::ClockMismatch, TraceAnomaly::StartBeforeSubmit];
    assert_eq!(anomalies.map(|anomaly| trace.anomalies.count(anomaly)), [1, 1]);
}

#[test]
fn old_and_new_json_schemas_parse_to_the_same_job() {
    let document = |state: &str, number: &dyn Fn(u32) -> String| {
        format!(
            r#"{{"meta": {{}}, "jobs": [{{"job_id": 12, "user": "ann", "qos": null, "nodes": "g1",
            "array": {{"job_id": 9, "task_id": {}}}, "state": {{"current": {state}}},
            "time": {{"submission": 100, "start": 160, "end": 460, "elapsed": 300, "limit": {}}},
            "tres": {{"allocated": [{{"type": "cpu", "name": null, "count": 4}},
                {{"type": "energy", "count": -2}}, {{"type": "mem", "count": 2048}},
                {{"type": "gres", "name": "gpu:t4", "count": 2}}]}}}}]}}"#,
            number(3),
            number(10)
        )
    };
    let old = parse(&document("\"FAILED\"", &|number| number.to_string())).unwrap().jobs;
    let wrapped = |number| format!(r#"{{"set": true, "infinite": false, "number": {number}}}"#);
    assert_eq!(parse(&document("[\"FAILED\"]", &wrapped)).unwrap().jobs, old);
    let parts = document("\"FAILED\"", &wrapped) + &document("\"FAILED\"", &|_| "4".into());
    assert_eq!(parse(&parts).unwrap().jobs.len(), 2);
    let job = &old[0];
    assert_eq!(
        (&*job.label, job.submitted, job.time_limit),
        ("9_3", Time(100), Some(Duration(600)))
    );
    assert_eq!((job.shape.gpus, job.shape.memory_mb, job.end_state), (2, 2048, EndState::Failed));
    assert!(parse("{\"nodes\": []}").unwrap_err().cause.contains("missing field `jobs`"));
}

#[test]
fn lossy_spreadsheet_values_and_mismatched_headers_are_rejected() {
    let swapped = map_rows(|mut cells| {
        cells.swap(6, 7);
        cells.join("|")
    });
    for (text, expected_prefix) in [
        (EXPORT.replace("|01:00:00|", "|1:00|"), "line 2: Elapsed: \"1:00\" could be hours"),
        (
            EXPORT.replace("|00:10:00|", "|0:10|").replace("T10:01:00", " 10:01"),
            "line 5: Timelimit: \"0:10\" could be hours",
        ),
        (EXPORT.replace("\n7|", "\n9.78E+05|"), "line 2: JobID: \"9.78E+05\" has lost digits"),
        (format!("{EXPORT}{swapped}"), "line 9: another header, with other columns"),
    ] {
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.starts_with(expected_prefix), "{error}");
    }
}

/// Returns the job's generic resources per node and its licenses.
fn format_named_resources(job: &TraceJob) -> [String; 2] {
    let request = job.to_job(JobId(1)).request;
    [gres::format_list(request.gres), license::format_list(&request.licenses)]
}

fn parse_two_node_job(requested: &str, allocated: &str) -> ([String; 2], Vec<TraceAnomaly>) {
    let trace = parse(&format!(
        "JobID|User|Submit|Start|Elapsed|Timelimit|ReqTRES|AllocTRES\n\
         1|ann|1700000000|1700000000|01:00|10:00|{requested}|cpu=2,node=2,{allocated}"
    ))
    .unwrap();
    (format_named_resources(&trace.jobs[0]), trace.anomalies.iter().map(|it| it.0).collect())
}

#[test]
fn gres_is_divided_over_nodes_and_licenses_are_not() {
    let tres = "gres/fpga=4,gres/gpumem=9G,gres/gpuutil=80,license/matlab=3";
    let expected = (["fpga:2".into(), "matlab:3".into()], vec![]);
    assert_eq!(parse_two_node_job("", tres), expected);
    assert_eq!(parse_two_node_job(tres, ""), expected);
    let ([gres, _], anomalies) = parse_two_node_job("", "gres/fpga=3");
    assert_eq!((&*gres, anomalies), ("fpga:2", vec![TraceAnomaly::UnevenNodes]));
}

#[test]
fn gres_type_is_required_only_if_requested() {
    let allocated = "gres/fpga:alt=2,gres/fpga:xil=2,gres/fpga=4";
    let get_gres = |requested| parse_two_node_job(requested, allocated).0[0].clone();
    assert_eq!(get_gres("gres/fpga=4"), "fpga:2");
    assert_eq!([get_gres(allocated), get_gres("")], ["fpga:alt:1,fpga:xil:1"; 2]);
}

#[test]
fn gpu_shares_and_non_consumable_gres_are_dropped_and_reported() {
    use TraceAnomaly::*;
    for (requested, allocated, expected) in [
        ("gres/shard=2", "gres/shard=2", vec![GpuShare]),
        ("", "gres/mps=100", vec![GpuShare]),
        ("gres/bandwidth=1073741824", "gres/bandwidth=0", vec![NonConsumableGres]),
        ("cpu=2", "gres/bandwidth=0,gres/gpu=2,gres/shard=16", vec![]),
    ] {
        assert_eq!(parse_two_node_job(requested, allocated), (Default::default(), expected));
    }
}

#[test]
fn json_has_licenses_and_gres_counts_above_32_bits() {
    let trace = parse(
        r#"{"jobs": [{"job_id": 1, "user": "ann", "state": {"current": "COMPLETED"},
        "time": {"submission": 100, "start": 160, "end": 460, "limit": 10},
        "tres": {"allocated": [{"type": "cpu", "count": 4},
            {"type": "gres", "name": "scratch", "count": 10737418240},
            {"type": "gres", "name": "gpumem", "count": 1024},
            {"type": "license", "name": "ansys@db", "count": 2}]}}]}"#,
    );
    assert_eq!(
        format_named_resources(&trace.unwrap().jobs[0]),
        ["scratch:10737418240", "ansys@db:2"]
    );
}

/// Parses one job that has `cells` in `columns`. `ID` and `TIMES` stand for the required columns.
fn parse_row(columns: &str, cells: &str) -> Result<Trace, ReadError> {
    let expand = |text: &str, id, times| text.replace("ID", id).replace("TIMES", times);
    let header = expand(columns, "JobID|User", "Submit|Start|End|Timelimit|AllocTRES");
    let row = expand(cells, "1|ann", "1700000000|1700000000|1700000600|10:00|cpu=1,license/x=2");
    parse(&format!("{header}\n{row}"))
}

#[test]
fn separator_in_several_free_text_columns_is_resolved_by_the_other_fields() {
    for (columns, cells, expected) in [
        ("Constraints|ID|TIMES|JobName", "a|b|c|ID|TIMES|n", ("a|b|c", "n")),
        ("Constraints|ID|TIMES|JobName", "a|b|ID|TIMES|n|m", ("a|b", "n|m")),
        ("JobName|TIMES|Constraints|ID|Comment", "n||m|TIMES|(a|b)&c|ID|x|y", ("(a|b)&c", "n||m")),
        ("ID|TIMES|Constraints|JobName", "ID|TIMES|a|b|n", ("a|b", "n")),
        ("ID|TIMES|Constraints|JobName", "ID|TIMES||n|m", ("", "n|m")),
        ("ID|TIMES|JobName|Constraints|", "ID|TIMES|n|a|b|", ("a|b", "n")),
    ] {
        let job = parse_row(columns, cells).unwrap().jobs.remove(0);
        let constraint = job.shape.constraint.as_deref().map(constraint::format_constraint);
        assert_eq!((&*constraint.unwrap_or_default(), &*job.name), expected, "{cells}");
        assert_eq!((&*job.user, job.runtime), ("ann", Duration(600)), "{cells}");
    }
    let ambiguous = parse_row("ID|TIMES|Comment|Account|JobName", "ID|TIMES|a|b|c|d");
    assert!(ambiguous.unwrap_err().cause.contains("holds the separator"));
}

#[test]
fn licenses_column_adds_what_the_tres_lacks() {
    for (cell, expected, choice_count) in
        [("X:5,matlab", "matlab:1,x:2", 0), ("a:3|b", "a:3,x:2", 1), ("a|x:2", "x:2", 0)]
    {
        let trace = parse_row("ID|TIMES|Licenses", &format!("ID|TIMES|{cell}")).unwrap();
        assert_eq!(format_named_resources(&trace.jobs[0])[1], expected);
        assert_eq!(trace.anomalies.count(TraceAnomaly::AlternativeLicenses), choice_count);
    }
}

#[test]
fn fields_that_are_not_modeled_are_reported() {
    use TraceAnomaly::*;
    for (column, cell, expected) in [
        ("SubmitLine", "sbatch --nice=100 run.sh", Some((UnmodeledRequest, "1: --nice"))),
        (
            "SubmitLine",
            "sbatch --exclusive=user run.sh",
            Some((UnmodeledRequest, "1: --exclusive=")),
        ),
        ("SubmitLine", "sbatch --exclusive run.sh", None),
        ("McsLabel", "lab", Some((UnmodeledRequest, "1: McsLabel"))),
        ("Restarts", "1", Some((MissingRun, "1"))),
        ("Constraints", "a&", Some((InvalidConstraint, "1"))),
        ("State", "PREEMPTED", Some((Interrupted, "1"))),
        ("State", "REVOKED", Some((NeverStarted, "1"))),
    ] {
        let trace = parse_row(&format!("ID|TIMES|{column}"), &format!("ID|TIMES|{cell}")).unwrap();
        let first = trace.anomalies.iter().next().map(|(anomaly, count)| (anomaly, &*count.first));
        assert_eq!(first, expected, "{cell}");
    }
}

#[test]
fn run_time_excludes_suspension_with_either_column() {
    for (columns, cells) in [("Suspended", "00:04:00"), ("ElapsedRaw", "360")] {
        let trace =
            parse_row(&format!("ID|TIMES|{columns}"), &format!("ID|TIMES|{cells}")).unwrap();
        assert_eq!(trace.jobs[0].runtime, Duration(360));
        assert_eq!(trace.anomalies.count(TraceAnomaly::Suspended), 1);
    }
}

const RUN_HEADER: &str = "JobID|User|State|Submit|Start|End|TimelimitRaw|AllocTRES";

/// Parses `rows`, in which `T` stands for the leading digits of a time.
fn parse_runs(rows: &[&str]) -> Trace {
    parse(&format!(
        "{RUN_HEADER}\n{}",
        rows.join("\n").replace("|T0", "|1700000").replace("|T1", "|1700001")
    ))
    .unwrap()
}

#[test]
fn overrun_is_kept_only_if_the_job_ended_by_itself_or_by_its_limit() {
    for (state, end, expected) in [
        ("TIMEOUT", "T0650", 600),
        ("TIMEOUT", "T1200", 1200),
        ("COMPLETED", "T0700", 700),
        ("NODE_FAIL", "T1200", 600),
    ] {
        let trace = parse_runs(&[&format!("1|a|{state}|T0000|T0000|{end}|10|cpu=1")]);
        assert_eq!(trace.jobs[0].runtime, Duration(expected), "{state} {end}");
    }
}

#[test]
fn parts_of_a_shrinking_job_are_merged() {
    let first = "1|a|RESIZING|T0000|T0010|T0100|60|cpu=12,node=3";
    // Releases differ in the start of a later part.
    for [second_start, third_start] in [["T0010", "T0010"], ["T0100", "T0200"]] {
        let second = format!("1|a|RESIZING|T0100|{second_start}|T0200|60|cpu=8,node=2");
        let third = format!("1|a|COMPLETED|T0200|{third_start}|T0500|60|cpu=4,node=1");
        for rows in [vec![first, &second, &third], vec![&third, first, &second, &second, &third]] {
            let [job] = &parse_runs(&rows).jobs[..] else { panic!("{rows:?} are not one job") };
            assert_eq!((get_wait_seconds(job), job.runtime.0, job.shape.nodes), (10, 490, 3));
            let shrinks: Vec<_> = job.shrinks.iter().map(|it| (it.after.0, it.nodes)).collect();
            assert_eq!((shrinks, job.end_state), (vec![(90, 2), (190, 1)], EndState::Succeeded));
        }
    }
}

#[test]
fn enlarged_part_and_heterogeneous_components_are_separate_jobs() {
    let trace = parse_runs(&[
        "1|a|RESIZING|T0000|T0010|T0100|60|cpu=1,node=1",
        "1|a|COMPLETED|T0100|T0010|T0300|60|cpu=2,node=2",
        "2+0|a|COMPLETED|T0400|T0400|T0500|60|cpu=1,node=1",
        "2+1|a|COMPLETED|T0400|T0400|T0500|60|cpu=8,node=2",
    ]);
    let runs: Vec<_> =
        trace.jobs.iter().map(|job| (&*job.label, job.runtime.0, job.shape.total_cpus())).collect();
    assert_eq!(runs, [("1", 90, 1), ("1~2", 200, 2), ("2+0", 100, 1), ("2+1", 100, 8)]);
    let anomalies =
        [TraceAnomaly::Grew, TraceAnomaly::Heterogeneous, TraceAnomaly::StartBeforeSubmit];
    assert_eq!(anomalies.map(|anomaly| trace.anomalies.count(anomaly)), [1, 2, 0]);
}

#[test]
fn json_has_the_same_scheduling_fields_as_a_table() {
    let from_json = parse(
        r#"{"jobs": [{"job_id": 3, "het": {"job_id": 2, "job_offset": 1}, "user": "ann",
        "state": {"current": ["PENDING", "REQUEUED"]}, "constraints": "a|b", "licenses": "x:2",
        "reservation": {"id": 4, "name": 0}, "tres": {"allocated": [{"type": "cpu", "count": 1}]},
        "time": {"submission": 1700000000, "start": 1700000000, "end": 1700000600, "suspended": 60,
        "limit": 10}}]}"#,
    );
    let from_table = parse_row(
        "ID|Constraints|State|TIMES|Reservation|Suspended",
        "2+1|ann|a|b|REQUEUED|TIMES|course|00:01:00",
    );
    assert_eq!(from_json.unwrap().jobs, from_table.unwrap().jobs);
}

#[test]
fn outages_are_the_node_events_in_which_no_job_could_start() {
    let events = "Cluster|NodeName|TimeStart|TimeEnd|State|Reason|User
lab||1700000000|Unknown||Cluster Registered TRES|
lab|n1|1700000100|1700000200|DOWN*|Not responding|slurm(1)
lab|n2|1700000100|Unknown|DRAIN|fan|psu|root(0)
lab|c1|1700000100|1700000200|IDLE~|Powered down|slurm(1)";
    let outages = read_outages(events, &TimestampParser::default()).unwrap();
    let outages: Vec<_> = outages.iter().map(|it| (&*it.node, it.window.end)).collect();
    assert_eq!(outages, [("n1", Time(1_700_000_200)), ("n2", Time::MAX)]);
}

#[test]
fn reservations_need_their_nodes() {
    let read = |text| read_reservations(text, &TimestampParser::default());
    let table = "Name|TimeStart|TimeEnd|NodeName|TRES\n\
                 course|2023-11-14T22:13:20|2023-11-14T23:13:20|n[1,4]|cpu=16,license/x=1";
    let [course] = &read(table).unwrap()[..] else { panic!("expected one reservation") };
    assert_eq!((course.window.start, course.nodes.len()), (Time(1_700_000_000), 2));
    assert_eq!((course.cpus, course.has_licenses), (Some(16), true));
    let error = read("Cluster|Name|TRES|TimeStart|TimeEnd|UnusedWall\n").unwrap_err();
    assert!(error.cause.contains(RESERVATION_COLUMNS), "{error}");
}
