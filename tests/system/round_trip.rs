//! Runs a workload on real Slurm, exports it, imports the configuration and replays both. The replay
//! must have Slurm's capacity, run times and order of starts.

use std::collections::BTreeMap;

use serde_json::Value;
use slotwise_formats::sacct::{COLUMNS, EVENT_COLUMNS, RESERVATION_COLUMNS};

use crate::cluster::Cluster;

const COMMON_SETTINGS: &str = "
    SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
    DefMemPerCPU=100";
const SBATCH: &str = "sbatch --parsable --output /dev/null --time 5";
/// The script of a job that runs until the test creates the file `release`.
const BLOCKING_SCRIPT: &str = "--wrap 'until test -e release; do sleep 0.2; done'";

/// The first start and the total run time of each job, by id.
type Runs = BTreeMap<String, (i64, i64)>;

fn start_site(site: &str) -> Cluster {
    Cluster::start_stock(&["--accounting", "--site", COMMON_SETTINGS, "--site", site])
}

/// Waits for the jobs to end, and replays them. Returns the JSON results and the schedule.
fn replay_export(cluster: &Cluster) -> (Value, Runs) {
    cluster.wait_for_output("squeue --noheader; sacct -aXDn -o End | grep Unknown || true", "");
    let json = cluster.run_checked(&format!(
        "set -e
        sacct --allusers --allocations --duplicates --parsable2 --starttime now-1days \
            --format {COLUMNS} > export
        sacctmgr --parsable2 show event format={EVENT_COLUMNS} > events
        sacctmgr --parsable2 show reservation start=now-1days format={RESERVATION_COLUMNS} > reserved
        slotwise import $SLURM_CONF > today.toml
        slotwise replay export --slurm-conf $SLURM_CONF --policy today.toml --node-events events \
            --reservations reserved --schedule schedule --json"
    ));
    let schedule = cluster.run_checked("tail -n +2 schedule | cut -d, -f1-3 | sed 's/~[0-9]*//'");
    (serde_json::from_str(&json).expect("JSON results"), parse_runs(&schedule))
}

/// Parses lines of `id,start,end`.
fn parse_runs(text: &str) -> Runs {
    let mut runs = Runs::new();
    for line in text.lines() {
        let [id, start, end] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line:?}") };
        let [start, end] = [start, end].map(|time| time.parse::<i64>().expect("a Unix time"));
        runs.entry(id.to_owned()).or_insert((start, 0)).1 += end - start;
    }
    runs
}

fn read_recorded_runs(cluster: &Cluster) -> Runs {
    let sacct = "SLURM_TIME_FORMAT=%s sacct -aXDnP --delimiter , -S now-1days -o JobID,Start,End";
    parse_runs(&cluster.run_checked(sacct))
}

fn list_run_times(runs: &Runs) -> Vec<(&str, i64)> {
    runs.iter().map(|(id, (_, run_time))| (id.as_str(), *run_time)).collect()
}

/// Queues jobs behind one that has the `nodes`, each given by its `sbatch` options. Asserts that under
/// both schedulers all of `fitting` start together, and each of `waiting` only after one has ended.
fn assert_round_trip(cluster: &Cluster, nodes: &str, fitting: &[&str], waiting: &[&str]) {
    let blocker =
        cluster.run_checked(&format!("{SBATCH} --exclusive --nodelist {nodes} {BLOCKING_SCRIPT}"));
    cluster.wait_for_fields(&blocker, "State", "RUNNING");
    let submit = |options: &&str, seconds: u32| {
        cluster.run_checked(&format!("{SBATCH} {options} --wrap 'sleep {seconds}'"))
    };
    let fitting_ids: Vec<String> = fitting.iter().map(|options| submit(options, 6)).collect();
    let waiting_ids: Vec<String> = waiting.iter().map(|options| submit(options, 1)).collect();
    cluster.run_checked("touch release");

    let (results, replayed) = replay_export(cluster);
    let recorded = read_recorded_runs(cluster);
    assert_eq!(list_run_times(&replayed), list_run_times(&recorded), "{results:#}");
    for (scheduler, runs) in [("Slurm", recorded), ("replay", replayed)] {
        let first_end = fitting_ids.iter().map(|id| runs[id].0 + runs[id].1).min();
        let mut delayed_ids: Vec<String> =
            fitting_ids.iter().chain(&waiting_ids).cloned().collect();
        delayed_ids.retain(|id| Some(runs[id].0) >= first_end);
        assert_eq!(delayed_ids, waiting_ids, "{scheduler}: {runs:?}");
    }
    let capacity = "sinfo -hN -o '%N %c %G' | sort -u | awk '{ cpus += $2; gpus += substr($3, match($3, /[0-9]+$/)) } \
                    END { print NR, cpus, gpus }'";
    let size = ["nodes", "cpus", "gpus"].map(|key| results["cluster"][key].to_string());
    assert_eq!(size.join(" "), cluster.run_checked(capacity));
}

#[test]
fn one_task_takes_every_thread_of_its_core() {
    let cluster =
        start_site("NodeName=c[1-2] Sockets=1 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=4000");
    let fitting = ["-N2 -n2", "-n1", "-n1 --hint nomultithread"];
    assert_round_trip(&cluster, "c[1-2]", &fitting, &["-n1"]);
}

#[test]
fn gpus_memory_licenses_and_constraints_each_delay_a_job() {
    let cluster = start_site(
        "NodeName=g1 CPUs=8 RealMemory=4000 Gres=gpu:v100:2
        NodeName=c1 CPUs=1 RealMemory=1000 Features=fast
        Licenses=matlab:1
        AccountingStorageTRES=gres/gpu,license/matlab",
    );
    let fitting = ["-C fast", "--gres gpu:2 --mem 2500", "-L matlab"];
    let waiting = ["--gres gpu:1", "--mem 2000", "-L matlab", "-C 'fast|fast' -J 'a|b'"];
    assert_round_trip(&cluster, "c1,g1", &fitting, &waiting);
}

#[test]
fn reserved_and_down_nodes_run_no_other_job() {
    let cluster = start_site(
        "NodeName=c[1-3] CPUs=2 RealMemory=1000
        scontrol create reservation Reservation=course Users=root Nodes=c2 Start=now Duration=60
        scontrol update NodeName=c3 State=DOWN Reason=fan",
    );
    let job = cluster.run_checked(&format!("{SBATCH} --reservation course --wrap 'sleep 1'"));
    cluster.wait_for_fields(&job, "State", "COMPLETED");
    assert_round_trip(&cluster, "c1", &["-n1", "-n1"], &["-n1"]);
}

#[test]
fn suspended_shrinking_requeued_and_heterogeneous_jobs_keep_their_run_times() {
    let cluster = start_site("NodeName=c[1-2] CPUs=8 RealMemory=1000");
    let submit = |options| cluster.run_checked(&format!("{SBATCH} {options} {BLOCKING_SCRIPT}"));
    let [suspended, shrinking, requeued, _] = ["-n1", "-N2", "-n1", "-n1 : -n2"].map(submit);
    cluster.wait_for_output("squeue -h -o %T | sort -u", "RUNNING");
    cluster.run_checked(&format!(
        "set -e; sleep 1
        scontrol suspend {suspended}
        scontrol update JobId={shrinking} NumNodes=1
        scontrol requeue {requeued}
        sleep 2
        scontrol resume {suspended}"
    ));
    cluster.wait_for_fields(&requeued, "State", "PENDING");
    cluster.run_checked(&format!("scontrol update JobId={requeued} StartTime=now; touch release"));

    let (results, replayed) = replay_export(&cluster);
    let mut expected = read_recorded_runs(&cluster);
    let query = |job: &str, fields: &str| {
        cluster.run_checked(&format!("SLURM_TIME_FORMAT=%s sacct -XDnP -j {job} -o {fields}"))
    };
    let parse = |text: &str| text.parse::<i64>().expect("a number");
    expected
        .entry(suspended.clone())
        .and_modify(|run| run.1 = parse(&query(&suspended, "ElapsedRaw")));
    let last_end = query(&shrinking, "End").lines().map(parse).max().expect("an end");
    expected.entry(shrinking).and_modify(|run| run.1 = last_end - run.0);
    assert_eq!(list_run_times(&replayed), list_run_times(&expected), "{results:#}");
    let counts = ["suspended", "shrank", "interrupted", "heterogeneous"]
        .map(|anomaly| results["trace"]["changed"][anomaly]["count"].as_u64());
    assert_eq!(counts, [1, 1, 1, 2].map(Some), "{results:#}");
}
