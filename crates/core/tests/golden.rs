//! The core reads the state that it stored in format 1. See crates/store/tests/golden/README.md.

#[path = "../../../tests/golden/json.rs"]
mod json;

use serde_json::json;
use slotwise_core::insight::Calibration;
use slotwise_core::{
    Cluster, Job, JobId, Node, Outcome, Policy, PolicyFile, Scheduler, SchedulerSnapshot, Time,
};

use json::{assert_contains, assert_round_trip};

const SNAPSHOT: &str = include_str!("../../store/tests/golden/facts/recollection.json");
const CALIBRATION: &str = include_str!("../../store/tests/golden/facts/calibration.json");

#[test]
fn scheduler_snapshot_round_trips() {
    let (saved_at, _) = assert_round_trip::<(Time, SchedulerSnapshot)>(SNAPSHOT);
    assert_eq!(saved_at, Time(1_790_000_001));
}

#[test]
fn forecast_calibration_round_trips() {
    assert_round_trip::<Calibration>(CALIBRATION);
}

#[test]
fn start_guarantee_is_restored_with_its_gpu_type() {
    let node = json!({
        "name": "gpu01", "cpus": 64, "memory_mb": 512_000, "features": [],
        "gpus": [
            { "model": "v100", "count": 4, "memory_mb": 16384 },
            { "model": "a100", "count": 4, "memory_mb": 40960 },
        ],
    });
    let job = json!({
        "id": 13, "user": "alice", "submitted": 1_789_999_013, "time_limit": 3600,
        "request": {
            "cpus": { "exactly": 6 }, "memory": { "per_node": 7002 },
            "gpus": 2, "gpu_model": "a100",
        },
    });
    let cluster = Cluster::new(vec![serde_json::from_value(node).unwrap()]).unwrap();
    let policy = PolicyFile::parse("partitions.gpu = { default = true }").unwrap().policy;
    let (now, snapshot) = serde_json::from_str(SNAPSHOT).unwrap();
    let mut scheduler = Scheduler::new(cluster, policy, now).unwrap();
    scheduler.restore_job(serde_json::from_value(job).unwrap(), None, now);
    scheduler.restore_snapshot(snapshot);

    assert_eq!(scheduler.get_guaranteed_start(JobId(13).into()), Some(Time(1_790_005_400)));
    let actual = serde_json::to_value(scheduler.create_snapshot()).unwrap();
    let expected: serde_json::Value = serde_json::from_str(SNAPSHOT).unwrap();
    assert_contains(&actual["standings"][0], &expected[1]["standings"][0], "standings[0]");
}

/// A snapshot stores the hash of a job's name, which later versions compare with new hashes.
#[test]
fn job_name_hash_is_stable() {
    let node = Node { name: "c1".into(), cpus: 1, ..Node::default() };
    let cluster = Cluster::new(vec![node]).unwrap();
    // The published test vectors of 32-bit FNV-1a. Digits are not hashed.
    for (name, expected) in [
        ("", 0x811c_9dc5_u32),
        ("a", 0xe40c_292c),
        ("foobar", 0xbf9c_f968),
        ("foo12bar3", 0xbf9c_f968),
    ] {
        let mut scheduler = Scheduler::new(cluster.clone(), Policy::default(), Time(0)).unwrap();
        let job = Job { id: JobId(1), user: "ann".into(), name: name.into(), ..Job::default() };
        scheduler.submit(job.into(), Time(0)).unwrap();
        scheduler.run_cycle(Time(0));
        scheduler.finish(JobId(1).into(), Outcome::Succeeded, Time(60));
        let snapshot = serde_json::to_value(scheduler.create_snapshot()).unwrap();
        assert_eq!(snapshot["run_times"]["ann"]["runs"][0]["job"]["name"], expected, "{name:?}");
    }
}
