//! Small traces whose schedules can be worked out by hand.
#![cfg(test)]

mod accounting;
mod comparison;

use std::path::Path;

use slotwise_core::insight::IdleCause;
use slotwise_core::{Interruption, Policy, PolicyFile, Time};
use slotwise_formats::sacct::TimestampParser;
use slotwise_formats::slurm_conf::{SlurmConf, parse_lines};
use slotwise_formats::trace::{self, Trace, TraceAnomaly};
use slotwise_formats::{gres, license};
use slotwise_replay::{
    ClusterSource, Experiment, IdleTime, ReplayCluster, ReplayOptions, ReplayResult, Step,
};

const HEADER: &str = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node";
const TWO_NODES: &str = "NodeName=g[1-2] CPUs=8 RealMemory=8000 Gres=gpu:4";

fn parse_trace(text: &str) -> Trace {
    trace::read_from(text.as_bytes(), &TimestampParser::default()).unwrap()
}

fn build_cluster(slurm_conf: &str) -> ReplayCluster {
    let lines = parse_lines(slurm_conf, Path::new("slurm.conf")).unwrap();
    let conf = SlurmConf::from_lines(lines).unwrap();
    ReplayCluster::new(conf.nodes, conf.partitions, ClusterSource::Given)
        .unwrap()
        .with_licenses(conf.licenses)
}

/// `rows` begins with any additional header columns.
fn build_experiment(slurm_conf: &str, rows: &str) -> Experiment {
    build_experiment_with(slurm_conf, rows, &ReplayOptions::default())
}

fn build_experiment_with(slurm_conf: &str, rows: &str, options: &ReplayOptions) -> Experiment {
    Experiment::new(parse_trace(&format!("{HEADER}{rows}")), build_cluster(slurm_conf), options)
        .unwrap()
}

fn build_inferred_experiment(text: &str) -> Experiment {
    let trace = parse_trace(text);
    let site = ReplayCluster::from_trace(&trace, Path::new("history")).unwrap();
    Experiment::new(trace, site, &ReplayOptions::default()).unwrap()
}

fn parse_policy(preset: &str, extra_toml: &str) -> Policy {
    PolicyFile::parse(&format!("preset = {preset:?}\n{extra_toml}")).unwrap().policy
}

fn run_replay(experiment: &Experiment, preset: &str, extra_toml: &str) -> ReplayResult {
    experiment.run(parse_policy(preset, extra_toml), &mut []).unwrap()
}

/// Returns -1 for a job that never ran.
fn get_start_times(result: &ReplayResult) -> Vec<i64> {
    result.schedule.times.iter().map(|time| time.map_or(-1, |time| time.start.0)).collect()
}

const BACKFILL_ROWS: &str = "
long,ann,0,100,100,1,1,4
wide,bob,10,50,50,2,1,4
short,bob,20,5,60,1,1,1
last,cy,200,10,10,1,1,1";

#[test]
fn easy_backfills_where_fifo_waits() {
    let experiment = build_experiment(TWO_NODES, BACKFILL_ROWS);
    assert_eq!(get_start_times(&run_replay(&experiment, "fifo", "")), [0, 100, 150, 200]);
    assert_eq!(get_start_times(&run_replay(&experiment, "easy", "")), [0, 100, 20, 200]);
}

#[test]
fn metrics_follow_their_definitions() {
    let metrics = run_replay(&build_experiment(TWO_NODES, BACKFILL_ROWS), "fifo", "").metrics;
    assert_eq!(metrics.slowdown, (1.0 + 140.0 / 50.0 + 135.0 / 10.0 + 1.0) / 4.0);
    assert_eq!((metrics.wait, metrics.user_wait), (220.0 / 4.0, 110.0 / 3.0));
    assert_eq!((metrics.wide_wait, metrics.p99_wait, metrics.max_wait), (Some(45.0), 130, 130));
    assert_eq!(metrics.utilization, Some(100.0 * 805.0 / (8.0 * 200.0)));
}

#[test]
fn one_cycle_runs_per_instant_after_ends_and_arrivals() {
    let experiment =
        build_experiment(TWO_NODES, "\na,u,0,10,10,1,1,4\nb,u,0,10,10,1,1,4\nc,u,10,5,5,2,1,4");
    let mut steps = Vec::new();
    let mut record_step =
        |step: &Step| steps.push((step.now.0, step.arrived.len(), step.decisions.len()));
    experiment.run(parse_policy("easy", ""), &mut [&mut record_step]).unwrap();
    assert_eq!(steps, [(0, 2, 2), (10, 1, 1), (15, 0, 0)]);
}

#[test]
fn preempted_job_reruns_in_full_unless_it_ends_within_grace_time() {
    let qos = "qos.spot = { users = ['*'], tier = -1, preempt = 'requeue', grace = 30 }";
    let replay = |runtime: u32| {
        let rows = format!(",qos\nspot,u,0,{runtime},9000,2,1,4,spot\nurgent,v,100,50,50,2,1,4,");
        run_replay(&build_experiment(TWO_NODES, &rows), "easy", qos).schedule.runs
    };
    let times = |runs: &[slotwise_replay::Execution]| -> Vec<_> {
        runs.iter().map(|run| (run.time.start.0, run.time.end.0, run.interruption)).collect()
    };
    let requeued = Some(Interruption::Requeued);
    assert_eq!(times(&replay(1000)), [(0, 130, requeued), (130, 180, None), (180, 1180, None)]);
    assert_eq!(times(&replay(120)), [(0, 120, None), (120, 170, None)]);
}

#[test]
fn job_starts_at_maintenance_end_without_other_events() {
    let window = "maintenance.fans = { start = '1970-01-01T00:01Z', end = '1970-01-01T01:00Z' }";
    assert_eq!(
        get_start_times(&run_replay(
            &build_experiment(TWO_NODES, "\na,u,0,10,600,1,1,1"),
            "easy",
            window
        )),
        [3600]
    );
}

#[test]
fn rejected_jobs_are_counted_and_do_not_block_others() {
    let conf = format!("{TWO_NODES}\nPartitionName=p Nodes=ALL MaxTime=10");
    let rows =
        ",partition\nhuge,u,0,9,60,3,1,4,p\nslow,u,0,9,900,1,1,1,p\nendless,u,0,999,,1,1,1,old";
    let result = run_replay(&build_experiment(&conf, rows), "fifo", "");
    let skipped: Vec<_> = result.schedule.skipped.keys().map(|code| &**code).collect();
    assert_eq!(
        (get_start_times(&result), skipped),
        (vec![-1, -1, 0], vec!["BadConstraints", "PartitionTimeLimit"])
    );
    assert_eq!(result.schedule.runs[0].time.end, Time(600));
    let anomalies = [TraceAnomaly::UnknownPartition, TraceAnomaly::PastSiteLimit];
    assert_eq!(anomalies.map(|anomaly| result.schedule.anomalies.count(anomaly)), [1, 1]);
}

#[test]
fn unknown_partition_falls_back_to_default_then_to_any() {
    let conf = "NodeName=a CPUs=8 Gres=gpu:4\nNodeName=c CPUs=8\n\
                PartitionName=accel Nodes=a\nPartitionName=cpu Nodes=c Default=YES";
    let rows = ",partition\n1,u,0,9,60,1,8,0,old\n2,u,0,9,60,1,8,0,old\n3,u,0,9,60,1,1,4,old";
    let result = run_replay(&build_experiment(conf, rows), "easy", "");
    assert_eq!(get_start_times(&result), [0, 9, 0]);
    assert_eq!(result.schedule.anomalies.count(TraceAnomaly::UnknownPartition), 3);
}

#[test]
fn policy_is_extended_with_undeclared_accounts_and_qos() {
    let experiment = build_experiment(
        TWO_NODES,
        ",account,qos\na,ann,0,9,60,1,1,1,lab,fast\nb,bo,0,9,60,1,1,1,gone,",
    );
    let result = run_replay(&experiment, "default", "accounts.lab.groups = ['lab']");
    assert_eq!(get_start_times(&result), [0, 0]);
    assert_eq!(result.notes, ["it lacks 1 of the trace's accounts, which get one share each"]);
}

#[test]
fn added_and_removed_nodes_update_partition_node_lists() {
    let conf =
        format!("{TWO_NODES}\nPartitionName=a Nodes=g1 Default=YES\nPartitionName=b Nodes=g2");
    let rows = ",partition\n1,u,0,9,60,1,1,4,a\n2,u,0,9,60,1,1,4,a\n3,u,0,9,60,1,1,4,b\n4,u,0,9,60,1,1,4,b";
    let replay = |add: &str, remove: &str| {
        let options = ReplayOptions {
            add_nodes: vec![add.into()],
            remove_nodes: vec![remove.into()],
            ..ReplayOptions::default()
        };
        get_start_times(&run_replay(
            &build_experiment_with(&conf, rows, &options),
            "largest-first",
            "",
        ))
    };
    assert_eq!(replay("NodeName=new Like=g2", ""), [0, 9, 0, 0]);
    assert_eq!(replay("NodeName=new CPUs=2 RealMemory=1G Gres=gpu:8", "g[1-2]"), [0, 0, -1, -1]);
}

#[test]
fn higher_load_shortens_interarrival_times() {
    let experiment = build_experiment_with(
        TWO_NODES,
        BACKFILL_ROWS,
        &ReplayOptions { load: Some(2.0), ..ReplayOptions::default() },
    );
    let submitted: Vec<_> = experiment.trace.jobs.iter().map(|job| job.submitted.0).collect();
    assert_eq!(submitted, [0, 5, 10, 100]);
}

#[test]
fn resampling_preserves_total_work_and_is_deterministic_per_seed() {
    let row =
        |job: u32| format!("\n{job},u{},{},{},9000,1,1,1", job % 50, job * 1000, 1 + job % 50);
    let rows: String = (0..2000).map(row).collect();
    let jobs = |resample| {
        build_experiment_with(
            TWO_NODES,
            &rows,
            &ReplayOptions { resample, ..ReplayOptions::default() },
        )
        .trace
        .jobs
    };
    let work = |seed| jobs(seed).iter().map(|job| job.runtime.as_f64()).sum::<f64>();
    assert_eq!(jobs(Some(1)), jobs(Some(1)));
    assert_ne!(jobs(Some(1)), jobs(Some(2)));
    assert!(jobs(Some(1)).is_sorted_by_key(|job| job.submitted));
    assert!((1..20).all(|seed| (work(Some(seed)) / work(None) - 1.0).abs() <= 0.01));
}

#[test]
fn resampled_users_keep_their_access_and_limits() {
    let options = ReplayOptions { resample: Some(1), ..ReplayOptions::default() };
    let experiment =
        build_experiment_with(TWO_NODES, "\n1,ann,0,10,10,1,1,1\n2,ann,0,10,10,1,1,1", &options);
    assert_eq!(&*experiment.trace.jobs[0].user, "ann#1");
    let rules = "partitions.p.users = ['ann']\nusers.ann.limits.gpus = 1";
    assert_eq!(get_start_times(&run_replay(&experiment, "easy", rules)), [0, 10]);
}

const SACCT_EXPORT: &str = "\
JobID|User|Partition|Submit|Start|End|Timelimit|ReqTRES|AllocTRES|NodeList
1|a|gpu|1700000000|1700000000|1700000100|10:00|gres/gpu=1|cpu=4,gres/gpu:t4=1,mem=1G,node=1|g1
2|b|gpu|1700000000|1700000050|1700000200|10:00||cpu=2,gres/gpu:t4=2,mem=1G,node=1|g1
3|b|gpu|1700000000|1700000100|1700000300|10:00||cpu=1,gres/gpu:t4=1,mem=3G,node=1|g1
4|c|cpu|1700000010|1700000040|1700000090|10:00||cpu=16,mem=2G,node=2|c[9-10]
";

#[test]
fn node_size_is_inferred_from_peak_usage() {
    let experiment = build_inferred_experiment(SACCT_EXPORT);
    let nodes = experiment.site.cluster.nodes();
    let sizes: Vec<_> =
        nodes.iter().map(|n| (&*n.name, n.cpus, n.memory_mb, n.capacity().gpu_count())).collect();
    assert_eq!(sizes, [("c9", 8, 1024, 0), ("c10", 8, 1024, 0), ("g1", 6, 4096, 3)]);
    assert_eq!(nodes[2].gpus[0].model.as_deref(), Some("t4"));
    let partitions = experiment.complete_policy(Policy::default()).0.partitions;
    assert_eq!(partitions["cpu"].nodes.clone().map(String::from).as_deref(), Some("c[9-10]"));
    assert_eq!(experiment.history.as_ref().map(|history| history.metrics.wait), Some(45.0));
    assert_eq!(run_replay(&experiment, "default", "").metrics.jobs, 4);
}

#[test]
fn cluster_size_is_inferred_from_peak_usage_without_node_names() {
    let experiment = build_inferred_experiment(&SACCT_EXPORT.replace("NodeList", "Comment"));
    assert_eq!(
        (experiment.site.cluster.nodes().len(), &experiment.site.source),
        (3, &ClusterSource::ClusterPeak)
    );
}

#[test]
fn swf_processor_counts_are_distributed_over_nodes() {
    let trace = parse_trace("1 0 0 60 12 -1 -1 12 60 -1 1 7 -1 -1 -1 -1 -1 -1");
    let experiment =
        Experiment::new(trace, build_cluster(TWO_NODES), &ReplayOptions::default()).unwrap();
    let mut csv = Vec::new();
    let schedule = run_replay(&experiment, "fifo", "").schedule;
    schedule.write_csv(&experiment.trace.jobs, &experiment.site.cluster, &mut csv).unwrap();
    assert_eq!(String::from_utf8(csv).unwrap().lines().nth(1), Some("1,0,60,g1 g2,7,0,in_order,"));
}

const CORES_ONLY: &str = "\
JobID|User|Submit|Start|Elapsed|Timelimit|NCPUS|ReqMem
1|a|1700000000|1700000000|00:01:00|00:10:00|16|12000M
2|b|1700000000|1700000000|00:01:00|00:10:00|8|6000M
";

#[test]
fn export_without_nodes_or_partitions_uses_all_partitions() {
    let conf = "NodeName=c[1-3] CPUs=8 RealMemory=8000\n\
                PartitionName=one Nodes=c1 Default=YES\nPartitionName=two Nodes=c[2-3]";
    let experiment =
        Experiment::new(parse_trace(CORES_ONLY), build_cluster(conf), &ReplayOptions::default())
            .unwrap();
    let result = run_replay(&experiment, "fifo", "");
    assert_eq!(get_start_times(&result), [1_700_000_000; 2]);
    assert_eq!(result.schedule.anomalies.count(TraceAnomaly::NoPartition), 2);
}

#[test]
fn export_without_gpu_data_is_rejected_or_flagged_on_gpu_cluster() {
    let try_build_experiment = |text: &str| {
        Experiment::new(parse_trace(text), build_cluster(TWO_NODES), &ReplayOptions::default())
    };
    let message = try_build_experiment(CORES_ONLY).err().unwrap().to_string();
    assert!(message.contains("lacks the column AllocTRES") && message.contains("sacct --allusers"));
    let unaccounted = try_build_experiment(&SACCT_EXPORT.replace("gres/gpu", "license/x")).unwrap();
    assert_eq!(unaccounted.trace.anomalies.count(TraceAnomaly::UnrecordedGpus), 4);
}

#[test]
fn recorded_metrics_use_the_original_cluster() {
    let log = "; MaxProcs: 8\n1 0 0 60 4 -1 -1 4 60 -1 1 7 -1 -1 -1 -1 -1 -1\n\
               2 60 0 60 4 -1 -1 4 60 -1 1 7 -1 -1 -1 -1 -1 -1";
    let smaller = ReplayCluster::from_cpu_count(4, ClusterSource::Given).unwrap();
    let experiment = Experiment::new(parse_trace(log), smaller, &ReplayOptions::default()).unwrap();
    assert_eq!(experiment.history.unwrap().metrics.utilization, Some(50.0));

    let options = ReplayOptions { remove_nodes: vec!["g2".into()], ..ReplayOptions::default() };
    let experiment = build_experiment_with(TWO_NODES, "\n1,ann,0,60,60,1,1,0", &options);
    assert_eq!(experiment.site.describe_changes().as_deref(), Some("with 1 node removed"));
}

const FPGA_NODES: &str = "Licenses=MatLab:2,ansys
NodeName=c1 CPUs=8 RealMemory=8000
NodeName=f1 CPUs=8 RealMemory=8000 Gres=fpga:xil:2,bw:no_consume:1
PartitionName=all Nodes=ALL Default=YES
PartitionName=cpu Nodes=c1";

/// Builds one-core jobs of 10 seconds, each with its cells of `columns`, all submitted at time 0.
fn format_rows(columns: &str, cells: &[&str]) -> String {
    let rows =
        cells.iter().enumerate().map(|(id, cells)| format!("\n{id},u,0,10,10,1,1,0,{cells}"));
    format!(",{columns}{}", rows.collect::<String>())
}

fn list_anomalies(result: &ReplayResult) -> Vec<(TraceAnomaly, u64)> {
    result.schedule.anomalies.iter().map(|(anomaly, entry)| (anomaly, entry.count)).collect()
}

#[test]
fn gres_capacity_limits_concurrent_jobs_and_is_copied_to_added_nodes() {
    let rows = format_rows("gres_per_node", &["fpga", "fpga:xil:1", "fpga:2"]);
    let result = run_replay(&build_experiment(FPGA_NODES, &rows), "easy", "");
    assert_eq!((get_start_times(&result), list_anomalies(&result)), (vec![0, 0, 10], vec![]));
    let options =
        ReplayOptions { add_nodes: vec!["NodeName=f2 Like=f1".into()], ..ReplayOptions::default() };
    let result =
        run_replay(&build_experiment_with(FPGA_NODES, &rows, &options), "largest-first", "");
    assert_eq!(get_start_times(&result), [0, 0, 0]);
}

#[test]
fn gres_affects_placement_only_if_some_job_requests_it() {
    let conf = "NodeName=f1 CPUs=8 Gres=fpga:1\nNodeName=c1 CPUs=8";
    let get_first_node = |later_gres: &str| {
        let rows = format!(",gres_per_node\n1,u,0,9,60,1,1,0,\n2,u,99,9,60,1,1,0,{later_gres}");
        let experiment = build_experiment(conf, &rows);
        let (node, _) = run_replay(&experiment, "default", "").schedule.runs[0].allocation[0];
        experiment.site.cluster.node(node).name.to_string()
    };
    assert_eq!([get_first_node(""), get_first_node("FPGA")], ["f1", "c1"]);
}

#[test]
fn license_count_comes_from_the_policy_or_else_the_cluster() {
    let rows = format_rows("licenses", &["ansys", "matlab:2", "matlab", "ansys"]);
    let experiment = build_experiment(FPGA_NODES, &rows);
    assert_eq!(get_start_times(&run_replay(&experiment, "easy", "")), [0, 0, 10, 10]);
    let result = run_replay(&experiment, "easy", "licenses.MATLAB = 3");
    assert_eq!((get_start_times(&result), list_anomalies(&result)), (vec![0, 0, 0, 10], vec![]));
}

#[test]
fn job_is_replayed_without_what_the_cluster_lacks() {
    use TraceAnomaly::*;
    // Each job is submitted twice, so the second start shows what the first job holds.
    for (cells, anomaly, second_start) in [
        ("nic,,", UnknownGres, 0),
        ("bw,,", UnknownGres, 0),
        ("nic,ansys,", UnknownGres, 10),
        ("\"fpga:alt:1,fpga:xil:1\",,", UnknownGresType, 10),
        ("fpga:3,,", UnsatisfiableGres, 0),
        ("fpga:2,,cpu", UnsatisfiableGres, 0),
        (",comsol,", UnknownLicense, 0),
        ("fpga:2,comsol;abaqus,", UnknownLicense, 10),
        (",matlab:3,", TooManyLicenses, 10),
    ] {
        let rows = format_rows("gres_per_node,licenses,partition", &[cells; 2]);
        let result = run_replay(&build_experiment(FPGA_NODES, &rows), "easy", "");
        assert_eq!(get_start_times(&result), [0, second_start], "{cells}");
        assert_eq!(list_anomalies(&result), [(anomaly, 2)], "{cells}");
    }
}

#[test]
fn limits_on_gres_and_licenses_still_reject_jobs() {
    let rows = format_rows("gres_per_node,licenses", &["fpga:2,", ",matlab:2", "fpga,matlab"]);
    let policy = "licenses.matlab = 2\nuser_limits = { gres.fpga = 1, licenses.matlab = 1 }";
    let result = run_replay(&build_experiment(FPGA_NODES, &rows), "easy", policy);
    assert_eq!(get_start_times(&result), [-1, -1, 0]);
}

#[test]
fn idle_cores_are_attributed_to_licenses() {
    let rows = format_rows("licenses", &["ansys"; 2]);
    let experiment = build_experiment("Licenses=ansys\nNodeName=c CPUs=8", &rows);
    let mut idle = IdleTime::from_jobs(&experiment.trace.jobs);
    experiment.run(parse_policy("easy", ""), &mut [&mut idle]).unwrap();
    let totals = idle.totals().into_iter().filter(|total| total.cpu_seconds > 0);
    let totals: Vec<_> = totals.map(|total| (total.cause, total.cpu_seconds)).collect();
    assert_eq!(totals, [(IdleCause::NoDemand, 70), (IdleCause::Licenses, 70)]);
}

const NAMED_RESOURCES_EXPORT: &str = "\
JobID|User|Submit|Start|End|Timelimit|AllocTRES|NodeList
1|a|1700000000|1700000000|1700000100|10:00|cpu=1,gres/fpga:xil=1,license/matlab=2,node=1|f1
2|a|1700000000|1700000000|1700000100|10:00|cpu=1,gres/fpga=2,gres/shard=1,license/matlab=1,node=1|f1
3|a|1700000000|1700000100|1700000200|10:00|cpu=2,gres/fpga=2,gres/nic=2,license/matlab=2,node=2|f[1-2]
";

#[test]
fn gres_and_license_capacities_are_inferred_from_peak_usage() {
    let describe = |export: &str| {
        let experiment = build_inferred_experiment(export);
        let result = run_replay(&experiment, "easy", "");
        let waits =
            get_start_times(&result).iter().map(|start| start - 1_700_000_000).collect::<Vec<_>>();
        assert_eq!((waits, list_anomalies(&result)), (vec![0, 0, 100], vec![]));
        assert_eq!(license::format_list(&experiment.site.licenses), "matlab:3");
        let nodes = experiment.site.cluster.nodes().iter();
        nodes.map(|node| gres::format_list(node.iter_gres())).collect::<Vec<_>>()
    };
    assert_eq!(describe(NAMED_RESOURCES_EXPORT), ["fpga:xil:3,nic:1", "fpga:1,nic:1"]);
    let without_node_names = NAMED_RESOURCES_EXPORT.replace("NodeList", "Comment");
    assert_eq!(describe(&without_node_names), ["fpga:xil:2,nic:1"; 2]);
}

#[test]
fn license_name_that_no_policy_can_declare_is_not_inferred() {
    let experiment = build_inferred_experiment(&NAMED_RESOURCES_EXPORT.replace("matlab", "a:b"));
    let result = run_replay(&experiment, "easy", "");
    assert_eq!(list_anomalies(&result), [(TraceAnomaly::UnknownLicense, 3)]);
}
