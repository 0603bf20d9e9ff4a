//! Tests of the PBS accounting log parser.

use slotwise_core::{Duration, Time, Window};

use crate::constraint::format_constraint;
use crate::sacct::TimestampParser;
use crate::trace::{EndState, Format, Shrink, Trace, TraceAnomaly, TraceJob, read_from};

/// The Unix time of the logs' 10:00:00.
const ORIGIN: i64 = 1_700_000_000;
const JOB: &str = "user=ann group=lab jobname=train queue=workq ctime=1700000000 qtime=1700000000 \
                   etime=1700000000 Resource_List.walltime=100:00:00";

/// Each of `records` begins with its minute and second.
fn parse(records: &[&str]) -> Trace {
    let format_line = |record: &&str| format!("11/14/2023 10:{}\n", record.replace("JOB", JOB));
    let text: String = records.iter().map(format_line).collect();
    read_from(text.as_bytes(), &TimestampParser::default()).unwrap()
}

fn parse_job(resources: &str) -> Trace {
    parse(&[&format!(
        "02:00;E;1.srv;JOB start=1700000060 {resources} end=1700000120 Exit_status=0"
    )])
}

/// Returns the label, submission, start and run time, in seconds from [`ORIGIN`].
fn summarize_run(job: &TraceJob) -> (&str, i64, i64, i64, EndState) {
    let start = job.recorded.as_ref().unwrap().start;
    (&job.label, job.submitted.0 - ORIGIN, start.0 - ORIGIN, job.runtime.0, job.end_state)
}

#[test]
fn end_record_gives_owner_times_and_hosts() {
    let trace = parse_job(
        "account=\"my lab\" project=_pbs_project_default exec_host=n2.example.org/0*8+n1/1*8",
    );
    let job = &trace.jobs[0];
    assert_eq!(summarize_run(job), ("1", 0, 60, 60, EndState::Succeeded));
    assert_eq!((&*job.user, job.account.as_deref()), ("ann", Some("my lab")));
    assert_eq!(
        (job.partition.as_deref(), job.time_limit),
        (Some("workq"), Some(Duration::hours(100)))
    );
    assert_eq!(job.recorded.as_ref().unwrap().nodes.as_deref(), Some("n[1-2]"));
    assert_eq!((trace.format, trace.anomalies.iter().count()), (Format::Pbs, 0));
}

#[test]
fn size_per_node_is_read_from_each_syntax() {
    for (resources, expected) in [
        (
            "exec_host=a/0*4+a/1*4+b/0*8 Resource_List.mem=8gb Resource_List.ncpus=16 \
             Resource_List.ngpus=4 Resource_List.select=2:ncpus=4:ngpus=1+ncpus=8:ngpus=2",
            (2, 8, 4096, 2),
        ),
        (
            "exec_host=a/0+a/1+b/0+b/1 Resource_List.nodes=2:ppn=2 Resource_List.pmem=1gb",
            (2, 2, 2048, 0),
        ),
        ("exec_host=a/0-3,8,10 Resource_List.nodes=1:ppn=6:gpus=2:exclusive_process", (1, 6, 0, 2)),
        ("exec_host=a/3 Resource_List.ncpus=4 Resource_List.mem=1073741824", (1, 4, 1024, 0)),
        ("exec_host=a/0 Resource_List.mem=2mw", (1, 1, 16, 0)),
        (
            "exec_host=a/0-7 Resource_Request_2.0=-L tasks=2:lprocs=4:memory=1GB:gpus=1",
            (1, 8, 2048, 2),
        ),
    ] {
        let trace = parse_job(resources);
        let shape = &trace.jobs[0].shape;
        assert_eq!((shape.nodes, shape.cpus, shape.memory_mb, shape.gpus), expected, "{resources}");
        assert_eq!((&shape.constraint, trace.anomalies.iter().count()), (&None, 0), "{resources}");
    }
}

#[test]
fn exclusive_job_has_the_size_of_its_start_record() {
    let job = "1.srv;JOB start=1700000060 exec_host=a/0 Resource_List.ncpus=1 \
               Resource_List.place=scatter:excl";
    let trace = parse(&[
        &format!("01:00;S;{job} resource_assigned.ncpus=64"),
        &format!("02:00;E;{job} end=1700000120"),
    ]);
    assert_eq!((trace.jobs[0].shape.cpus, trace.jobs[0].shape.exclusive), (64, true));
}

#[test]
fn node_properties_are_constraints_and_other_resources_are_reported() {
    for (resources, constraint, unmodeled) in [
        ("nodes=2:ppn=1:bigmem:ib", Some("bigmem&ib"), None),
        (
            "select=1:cpu_type=milan:ssd=True:mps=0 Resource_List.cpu_type=milan",
            Some("milan&ssd"),
            None,
        ),
        ("select=1:host=a", None, Some("1: host")),
        ("nodes=a:ppn=1", None, Some("1: host")),
        ("select=1:scratch=10gb", None, Some("1: scratch")),
        ("select=1:ncpus=1 Resource_List.matlab=2", None, Some("1: matlab")),
    ] {
        let trace = parse_job(&format!("exec_host=a/0+b/0 Resource_List.{resources}"));
        let actual = trace.jobs[0].shape.constraint.as_deref().map(format_constraint);
        let first = trace.anomalies.iter().next().map(|(_, count)| &*count.first);
        assert_eq!((actual.as_deref(), first), (constraint, unmodeled), "{resources}");
    }
}

#[test]
fn requeued_run_is_followed_by_a_run_that_arrives_at_the_requeue() {
    // Torque's rerun record may have no attributes.
    for rerun in ["", "JOB start=1700000060 exec_host=a/0 end=1700000120 Exit_status=-11"] {
        let trace = parse(&[
            "01:00;S;1.srv;JOB start=1700000060 exec_host=a/0",
            &format!("02:00;R;1.srv;{rerun}"),
            "05:00;S;1.srv;JOB start=1700000300 exec_host=b/0",
            "09:00;E;1.srv;JOB start=1700000300 exec_host=b/0 end=1700000540 Exit_status=271",
        ]);
        assert_eq!(
            trace.jobs.iter().map(summarize_run).collect::<Vec<_>>(),
            [("1", 0, 60, 60, EndState::Interrupted), ("1~2", 120, 300, 240, EndState::Failed)]
        );
    }
}

#[test]
fn suspension_and_released_nodes_change_the_run() {
    let job = "1.srv;JOB start=1700000060 exec_host=a/0+b/0";
    let trace = parse(&[
        &format!("01:00;S;{job}"),
        "02:00;z;1.srv;resources_used.walltime=00:01:00",
        "05:00;r;1.srv;",
        "06:00;c;1.srv;JOB start=1700000060 exec_host=a/0",
        &format!("09:00;E;{job} end=1700000540"),
    ]);
    assert_eq!(trace.jobs[0].runtime, Duration(300));
    assert_eq!(*trace.jobs[0].shrinks, [Shrink { after: Duration(120), nodes: 1 }]);
}

#[test]
fn jobs_without_an_end_record_are_truncated_or_skipped() {
    let trace = parse(&[
        "00:00;Q;1.srv;queue=workq",
        "00:00;Q;2.srv;queue=workq",
        "00:00;Q;3.srv;queue=workq",
        "00:00;Q;4[].srv;queue=workq",
        "01:00;S;1.srv;JOB start=1700000060 exec_host=a/0",
        "01:00;S;4[].srv;JOB start=1700000060 Resource_List.ncpus=1",
        "01:00;S;4[7].srv;JOB start=1700000060 exec_host=a/1",
        "02:00;D;2.srv;requestor=ann@login",
        "03:00;D;4[7].srv;requestor=root@srv",
        "03:00;E;4[].srv;JOB start=1700000060 Resource_List.ncpus=1 end=1700000180",
        "10:00;L;license;floating license hour:0 day:0 month:0 max:0",
    ]);
    assert_eq!(
        trace.jobs.iter().map(summarize_run).collect::<Vec<_>>(),
        [("1", 0, 60, 540, EndState::Unfinished), ("4[7]", 0, 60, 120, EndState::Failed)]
    );
    let skipped =
        [TraceAnomaly::NeverStarted, TraceAnomaly::StillWaiting, TraceAnomaly::ArraySummary];
    assert_eq!(skipped.map(|anomaly| trace.anomalies.count(anomaly)), [1, 1, 1]);
}

#[test]
fn reservation_lasts_until_it_is_deleted() {
    let trace = parse(&[
        "00:00;B;R9.srv;owner=ann@login queue=R9 start=1700000000 end=1700003600 \
         nodes=(a:ncpus=4)+(b[0]:ncpus=2+b[1]:ncpus=2) Resource_List.ncpus=8",
        "02:00;E;1.srv;JOB resvID=R9.srv start=1700000060 exec_host=a/0 end=1700000120",
        "10:00;k;R9.srv;requestor=ann@login",
    ]);
    let reservation = &trace.reservations.unwrap()[0];
    assert_eq!(reservation.window, Window::from_duration(Time(ORIGIN), Duration(600)));
    assert_eq!(
        (&reservation.nodes[..], reservation.cpus),
        (&["a".into(), "b".into()][..], Some(8))
    );
    assert!(trace.jobs[0].recorded.as_ref().unwrap().in_reservation);
}

#[test]
fn invalid_value_is_reported_with_its_line_and_key() {
    for (attribute, expected) in [
        ("exec_host=a/3-1", "line 2: exec_host: \"a/3-1\" is not a list"),
        ("Resource_List.mem=4é", "line 2: Resource_List.mem: \"4é\" is not a size"),
        ("Resource_List.select=2:ncpus=x", "line 2: Resource_List.select: \"2:ncpus=x\" is not"),
        ("\ntruncated", "line 3: the line is not a PBS record"),
    ] {
        let text = format!("\n11/14/2023 10:00:00;E;1.srv;{JOB} start=5 end=9 {attribute}");
        let error = read_from(text.as_bytes(), &TimestampParser::default()).unwrap_err();
        assert!(error.to_string().starts_with(expected), "{error}");
    }
}
