//! `slotwise replay` and `slotwise import`.

use std::fs;

use serde_json::Value;

use crate::harness::Sandbox;

const TRACE: &str = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node
long,ann,0,100,100,1,1,4
wide,bob,10,50,50,2,1,4
short,=cmd,20,5,60,1,1,1
";
const NODES: &str = "NodeName=g[1-2] CPUs=8 RealMemory=8000 Gres=gpu:4\n";

pub fn create_sandbox_with_files(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, text) in files {
        fs::write(sandbox.resolve_path("work").join(name), text).unwrap();
    }
    sandbox
}

pub fn run_json(sandbox: &Sandbox, line: &str) -> Value {
    serde_json::from_str(&sandbox.run_checked(&format!("{line} --json"))).unwrap()
}

#[test]
fn policies_are_compared_and_each_writes_its_schedule() {
    let sandbox = create_sandbox_with_files(&[
        ("t.csv", TRACE),
        ("t.conf", NODES),
        ("mine.toml", "preset = 'easy'"),
    ]);
    let text = sandbox.run_checked(
        "slotwise replay t.csv --policy fifo --policy mine.toml --schedule {policy}.out",
    );
    let longest = text.lines().find(|line| line.starts_with("Longest wait")).unwrap();
    assert!(longest.contains("2 min 10 s") && longest.ends_with("1 min 30 s"), "{text}");
    assert!(sandbox.read_file("fifo.out").contains("\nshort,150,155,g1,'=cmd,20,in_order,"));
    assert!(sandbox.read_file("mine.out").contains("\nshort,20,25,g2,'=cmd,20,backfilled,"));
}

#[test]
fn invalid_arguments_are_reported_and_overwrite_nothing() {
    let bad = "\n[partitions.p]\nnodes = 'x1'";
    let sandbox =
        create_sandbox_with_files(&[("t.csv", TRACE), ("nodes", NODES), ("bad.toml", bad)]);
    sandbox.run_shell("slotwise replay t.csv").assert_failure("--slurm-conf");
    let replay = |options: &str| {
        sandbox.run_shell(&format!("slotwise replay t.csv --slurm-conf nodes {options}"))
    };
    replay("--policy esay").assert_failure("presets default, fifo, easy");
    replay("--policy bad.toml").assert_failure("bad.toml: line 3: partitions.p.nodes");
    replay("--policy fifo --policy easy --schedule s").assert_failure("put {policy} in its name");
    replay("--schedule ./t.csv").assert_failure("is an input");
    replay("--remove-nodes g3").assert_failure("no node g3");
    replay("--remove-nodes 'g[1-2]' --add-nodes 'NodeName=c CPUs=8 RealMemory=8G'")
        .assert_failure("every job was left out");
    assert_eq!(sandbox.read_file("t.csv"), TRACE.trim_end());
}

#[test]
fn imported_policy_replays_an_export_across_a_dst_change() {
    let conf = format!("{NODES}PartitionName=gpu Nodes=g1 Default=YES AllowAccounts=lab LLN=YES");
    let export = "JobID|User|Account|Partition|Submit|Start|End|Timelimit|AllocTRES\n\
        1|ann|lab|gpu|2025-10-26T01:30:00|2025-10-26T01:30:00|2025-10-26T03:30:00|04:00:00|cpu=8\n\
        2|bob|lab|gpu|2025-10-26T01:40:00|2025-10-26T03:30:00|2025-10-26T04:00:00|04:00:00|cpu=8";
    let sandbox = create_sandbox_with_files(&[("slurm.conf", &conf), ("export", export)]);
    sandbox.run_checked("slotwise import slurm.conf > site.toml");
    assert!(sandbox.read_file("site.toml").contains("# - LLN=YES of partition gpu (slurm.conf:2)"));
    let replay =
        "gzip < export | TZ=CET-1CEST,M3.5.0,M10.5.0/3 slotwise replay - --slurm-conf slurm.conf";
    let results = run_json(&sandbox, &format!("{replay} --policy site.toml"));
    assert_eq!(results["recorded"]["max_wait"], 170 * 60);
    assert_eq!(results["policies"][0]["max_wait"], 170 * 60);
}

#[test]
fn daemon_history_can_be_replayed() {
    let sandbox = Sandbox::with_node("CPUs=4 RealMemory=4000 Gres=gpu:2");
    sandbox.submit_job("--gpus=2 --time=5", "true");
    sandbox.submit_job("--array=1-2 --time=5", "true");
    sandbox.wait_for_empty_queue();
    let direct = run_json(&sandbox, "slotwise replay --history");
    assert_eq!(
        (&direct["policies"][0]["jobs"], &direct["cluster"]["gpus"]),
        (&3.into(), &2.into())
    );
    // No job requested a core count, so each gets a proportional share of its node.
    let swap =
        "--remove-nodes $(sinfo -ho %N) --add-nodes 'NodeName=b CPUs=2 RealMemory=1G Gres=gpu:2'";
    let smaller = run_json(&sandbox, &format!("slotwise replay --history {swap}"));
    assert_eq!(smaller["policies"][0]["jobs"], 3);
    let export = format!("sacct -P --format {}", slotwise_formats::sacct::COLUMNS);
    let exported = run_json(&sandbox, &format!("{export} | slotwise replay -"));
    assert_eq!(exported["recorded"]["wait"], direct["recorded"]["wait"]);
    assert_eq!(exported["policies"][0]["jobs"], 3);
}

const FPGA_EXPORT: &str = "JobID|User|Submit|Start|End|Timelimit|AllocTRES|NodeList
1|ann|1700000000|1700000000|1700003600|01:00:00|cpu=1,gres/fpga=2,license/matlab=1,node=1|f1
2|bob|1700000000|1700003600|1700007200|01:00:00|cpu=1,license/matlab=1,node=1|f1
3|cy|1700000000|1700000000|1700003600|01:00:00|cpu=1,gres/shard=1,node=1|f1
";

#[test]
fn imported_licenses_delay_jobs_and_explain_idle_time() {
    let conf = "Licenses=MatLab:1\nNodeName=f1 CPUs=8 Gres=fpga:2,shard:4";
    let sandbox = create_sandbox_with_files(&[
        ("slurm.conf", conf),
        ("export", FPGA_EXPORT),
        ("more.toml", "licenses.matlab = 2"),
    ]);
    let policy = sandbox.run_checked("slotwise import slurm.conf | tee site.toml");
    assert!(policy.contains("[licenses]\nMatLab = 1") && !policy.contains("fpga"), "{policy}");
    assert!(policy.contains("# - Gres=shard:4 of f1 (slurm.conf:2): ignored"), "{policy}");
    let replay = "slotwise replay export --slurm-conf slurm.conf --idle";
    let policies = "--policy site.toml --policy default --policy more.toml";
    let results = run_json(&sandbox, &format!("{replay} {policies}"));
    let max_waits = [0, 1, 2].map(|index| results["policies"][index]["max_wait"].clone());
    assert_eq!(max_waits, [3600, 3600, 0]);
    assert_eq!(results["trace"]["changed"]["gpu_share"]["first"], "3");
    let text = sandbox.run_checked(&format!("{replay} --report out.html"));
    let idle_row = text.lines().find(|line| line.contains("waiting for licenses")).unwrap();
    assert!(idle_row.ends_with(" 6"), "{text}");
    let report = sandbox.read_file("out.html");
    assert!(report.contains(r#"{"label":"waiting for licenses","hours":6.0}"#));
}

#[test]
fn gres_and_licenses_are_inferred_or_reported_as_missing() {
    let sandbox =
        create_sandbox_with_files(&[("bare.conf", "NodeName=f1 CPUs=8"), ("export", FPGA_EXPORT)]);
    let text = sandbox.run_checked("slotwise replay export");
    assert!(text.contains(" Gres=fpga:2\n  Licenses=matlab:1\n"), "{text}");
    let results = run_json(&sandbox, "slotwise replay export --slurm-conf bare.conf");
    let (policy, changed) = (&results["policies"][0], &results["policies"][0]["changed"]);
    assert_eq!([&policy["jobs"], &policy["max_wait"]], [3, 0]);
    assert_eq!([&changed["unknown_gres"]["count"], &changed["unknown_license"]["count"]], [1, 2]);
}

#[test]
fn unsupported_gres_of_added_nodes_is_reported() {
    let sandbox = create_sandbox_with_files(&[("t.csv", TRACE), ("t.conf", NODES)]);
    let added = "NodeName=g3 Like=g1 Gres=gpu:4,mps:400";
    let text = sandbox.run_checked(&format!("slotwise replay t.csv --add-nodes '{added}' 2>&1"));
    assert!(text.starts_with("warning: --add-nodes: Gres=mps:400: ignored"), "{text}");
}

#[test]
fn configuration_beside_a_trace_has_its_whole_name() {
    let one_node = NODES.replace("g[1-2]", "g1");
    let files = [("site.2026.csv", TRACE), ("site.2026.conf", NODES), ("site.conf", &one_node)];
    let sandbox = create_sandbox_with_files(&files);
    sandbox.run_checked("gzip --keep site.2026.csv");
    for trace in ["site.2026.csv", "site.2026.csv.gz"] {
        let results = run_json(&sandbox, &format!("slotwise replay {trace}"));
        assert_eq!(results["cluster"]["source"], "from site.2026.conf");
    }
}

#[test]
fn outages_and_reservations_are_modeled_or_listed_as_absent() {
    let export = "JobID|User|Submit|Start|End|Timelimit|AllocTRES|NodeList
1|ann|1700000000|1700007200|1700010800|01:00:00|cpu=8,node=1|c1";
    let sandbox = create_sandbox_with_files(&[
        ("export", export),
        ("events", "NodeName|TimeStart|TimeEnd|State\nc1|1700000000|1700003600|DOWN"),
        ("course", "Name|TimeStart|TimeEnd|NodeName|TRES\nx|1700005400|1700007200|c1|cpu=8"),
    ]);
    let text = sandbox.run_checked("slotwise replay export");
    assert!(
        text.contains("Node outages: not modeled") && text.contains("0% of jobs start"),
        "{text}"
    );
    let replay = "slotwise replay export --node-events events --reservations course";
    let fit = &run_json(&sandbox, replay)["policies"][0]["fit"];
    assert_eq!([&fit["wait"], &fit["matching_starts"]], [7200.0, 100.0]);
    sandbox.run_shell(&format!("{replay} --schedule events")).assert_failure("is an input");
    sandbox.run_shell("slotwise replay export --node-events export").assert_failure("show event");
    sandbox.run_shell("slotwise replay export --warm-up 1d").assert_failure("after the warm-up");
}

#[test]
fn imported_policy_is_the_baseline_of_a_comparison() {
    let sandbox = create_sandbox_with_files(&[("t.csv", TRACE), ("t.conf", NODES)]);
    sandbox.run_checked("slotwise import t.conf > today.toml");
    let results = run_json(&sandbox, "slotwise replay t.csv --policy fifo --policy today.toml");
    let headline = results["comparison"]["headline"].as_str().unwrap();
    assert!(headline.starts_with("No clear gain over today.toml. Under fifo"), "{headline}");
}

#[test]
fn pbs_log_is_replayed_on_its_inferred_hosts() {
    let format_record = |id: u32, start: u32| {
        format!(
            "11/14/2023 23:00:00;E;{id}.server;user=ann queue=workq qtime=1700000000 start={start} \
             exec_host=n1/0*8 Resource_List.walltime=01:00:00 end={} Exit_status=0\n",
            start + 600
        )
    };
    let log = format_record(1, 1_700_000_000) + &format_record(2, 1_700_000_600);
    let sandbox = create_sandbox_with_files(&[("20231114", &log)]);
    let results = run_json(&sandbox, "cat 2023* | slotwise replay -");
    assert_eq!(results["trace"]["format"], "pbs");
    assert_eq!([&results["cluster"]["cpus"], &results["policies"][0]["max_wait"]], [8, 600]);
}

#[test]
fn requested_cpus_are_rounded_up_to_whole_cores() {
    let export = "JobID|User|Submit|Start|End|Timelimit|ReqCPUS|NodeList
1|ann|1700000000|1700000000|1700000600|10:00|1|c1
2|ann|1700000000|1700000000|1700000600|10:00|1|c1
3|ann|1700000000|1700000600|1700001200|10:00|1|c1";
    for (settings, expected_wait) in [
        ("CoresPerSocket=2", 600),
        ("CPUs=4 CoresPerSocket=4", 0),
        ("CoresPerSocket=2\nSelectTypeParameters=CR_CPU", 0),
    ] {
        let conf = format!("NodeName=c1 Sockets=1 ThreadsPerCore=2 {settings}");
        let sandbox = create_sandbox_with_files(&[("export", export), ("slurm.conf", &conf)]);
        let results = run_json(&sandbox, "slotwise replay export --slurm-conf slurm.conf");
        assert_eq!(results["policies"][0]["max_wait"], expected_wait, "{settings}");
        assert_eq!(results["trace"]["changed"]["requested_size"]["count"], 3);
    }
}
