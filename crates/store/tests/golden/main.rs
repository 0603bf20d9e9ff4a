//! The store reads everything in a format 1 database, and writes the same bytes. See README.md in
//! this directory.

mod corruption;

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde_json::Value;
use slotwise_core::{Condition, Hold, JobId, Resources, Time};
use slotwise_model::JobState;
use slotwise_store::{JobRecord, Query, Store, Submission};
use tempfile::TempDir;

const ROW_COUNT: usize = 36;
const OWNER_UID: u32 = 1501;
/// The job id and idempotency token of each row of `submissions`.
const SUBMISSIONS: [(u64, Option<&str>); 4] =
    [(11, Some("token-11")), (12, None), (16, Some("token-16")), (50, None)];

/// Each row of `jobs` as JSON, with its row of `specs` in place of the foreign key. JSON columns
/// are quoted as strings, so that they are compared byte for byte.
const SELECT_JOBS: &str = "
    SELECT json_object(
        'raw_id', raw_id, 'submitted', submitted, 'restarts', restarts, 'id', jobs.id,
        'task', task, 'name', name, 'state', state, 'ended', ended, 'superseded', superseded,
        'spec', body, 'progress', progress)
    FROM jobs JOIN specs ON specs.id = spec ORDER BY raw_id, task, submitted, restarts";

/// Each row of `submissions` as JSON, with its rows of `texts` in place of the foreign keys.
const SELECT_SUBMISSIONS: &str = "
    SELECT json_object(
        'id', submissions.id, 'uid', uid, 'token', token,
        'script', s.body, 'args', a.body, 'environment', e.body)
    FROM submissions JOIN texts s ON s.id = script JOIN texts a ON a.id = args
    JOIN texts e ON e.id = environment ORDER BY submissions.id";

/// Opening a database may modify it, so tests use a copy.
fn copy_golden_database(directory: &TempDir, file_name: &str) -> PathBuf {
    let path = directory.path().join(file_name);
    fs::write(&path, include_bytes!("format-1.db")).expect("the directory is writable");
    path
}

fn open_golden_store() -> (TempDir, Store) {
    let directory = tempfile::tempdir().expect("a temporary directory can be created");
    let store = Store::open(&copy_golden_database(&directory, "golden.db"));
    (directory, store.expect("the golden database opens"))
}

fn read_all_records(store: &Store) -> Vec<JobRecord> {
    let mut records = store.load_active().expect("the active jobs are readable");
    let result = store.scan_ended(Query { superseded: true, ..Query::for_jobs(&[]) }, |record| {
        records.push(record);
        ControlFlow::Continue(())
    });
    result.expect("the finished jobs are readable");
    records
}

/// Returns the active record with `raw_id` or, if there is none, a finished one.
fn read_record(raw_id: u64) -> JobRecord {
    let (_directory, store) = open_golden_store();
    let mut records = read_all_records(&store).into_iter();
    records.find(|record| record.raw_id == JobId(raw_id)).expect("a record has this raw_id")
}

fn select_rows(path: &Path, sql: &str) -> rusqlite::Result<Vec<String>> {
    rusqlite::Connection::open(path)?.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

#[test]
fn copying_through_the_store_reproduces_every_row_byte_for_byte() {
    let (directory, source) = open_golden_store();
    let records = read_all_records(&source);
    let actual_path = directory.path().join("actual.db");
    let mut destination = Store::open(&actual_path).unwrap();
    let result = destination.write(|transaction| {
        records.iter().try_for_each(|record| transaction.upsert(record))?;
        for (id, token) in SUBMISSIONS {
            transaction.add_submission(&Submission {
                id: JobId(id),
                uid: OWNER_UID,
                token: token.map(Into::into),
                payload: source.get_payload(JobId(id))?.unwrap().into(),
            })?;
        }
        Ok(())
    });
    result.unwrap();

    let expected_path = copy_golden_database(&directory, "expected.db");
    for (table, sql, row_count) in
        [("jobs", SELECT_JOBS, ROW_COUNT), ("submissions", SELECT_SUBMISSIONS, SUBMISSIONS.len())]
    {
        let expected = select_rows(&expected_path, sql).unwrap();
        let actual = select_rows(&actual_path, sql).unwrap();
        assert_eq!((actual.len(), expected.len()), (row_count, row_count), "row count of {table}");
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(actual, expected, "row of {table}");
        }
    }
}

/// The crates that own these types decode the same files.
#[test]
fn facts_equal_the_extracted_files() {
    let (_directory, store) = open_golden_store();
    for (key, document) in [
        ("calibration", include_str!("facts/calibration.json")),
        ("overrides", include_str!("facts/overrides.json")),
        ("recollection", include_str!("facts/recollection.json")),
    ] {
        let expected: Value = serde_json::from_str(document).unwrap();
        assert_eq!(store.get_metadata(key).unwrap(), Some(expected), "fact {key}");
    }
}

#[test]
fn purged_job_ids_are_not_reused() {
    let (_directory, store) = open_golden_store();
    assert_eq!(store.get_last_id().unwrap(), JobId(1234));
}

#[test]
fn tokens_and_non_utf8_payloads_are_preserved() {
    let (_directory, store) = open_golden_store();
    assert_eq!(store.find_job_by_token(OWNER_UID, "token-11").unwrap(), Some(JobId(11)));
    let payload = store.get_payload(JobId(12)).unwrap().unwrap();
    assert_eq!(&*payload.script.unwrap(), b"#!/bin/sh\necho caf\xe9\n");
    assert_eq!(&*payload.args[1], b"\xff\xfe");
    assert_eq!(&*payload.environment[0], b"NAME=\x80");
}

#[test]
fn states_are_preserved() {
    use JobState::*;
    for (raw_id, expected) in [
        (11, Pending),
        (21, Running),
        (60, Completing),
        (30, Completed),
        (31, Failed),
        (32, Cancelled),
        (33, Timeout),
        (34, OutOfMemory),
        (35, NodeFail),
        (36, Preempted),
    ] {
        assert_eq!(read_record(raw_id).state, expected, "job {raw_id}");
    }
}

#[test]
fn holds_are_preserved() {
    assert_eq!(read_record(11).job.hold, Some(Hold::User));
    assert_eq!(read_record(12).job.hold, Some(Hold::Admin));
    assert_eq!(read_record(13).job.hold, None);
    let termination = read_record(60).run_state.termination.unwrap();
    assert_eq!((termination.requeue, termination.hold), (true, Some(Hold::Admin)));
}

#[test]
fn no_requeue_is_preserved() {
    assert!(read_record(13).job.no_requeue);
    assert!(!read_record(11).job.no_requeue);
}

#[test]
fn dependencies_are_preserved() {
    let any_of = read_record(14).job.dependency.clone().unwrap();
    let expected = [
        Condition::Started(JobId(21).into()),
        Condition::Succeeded(JobId(50).task(5)),
        Condition::Failed(JobId(31).into()),
        Condition::Ended(JobId(50).task(8)),
        Condition::Corresponding(JobId(50)),
        Condition::Singleton,
    ];
    assert!(any_of.any);
    assert_eq!(any_of.conditions, expected);
    assert!(!read_record(15).job.dependency.as_ref().unwrap().any);
}

#[test]
fn owner_ids_are_preserved() {
    let record = read_record(11);
    let owner = &record.metadata.owner;
    assert_eq!((&*owner.name, owner.uid(), owner.gid()), ("alice", Some(OWNER_UID), Some(1602)));
    assert_eq!(owner.unix.as_ref().unwrap().gids, [1602, 1703]);
}

/// The count from each of the four GPU groups that format 1 allows.
fn list_gpu_counts(resources: &Resources) -> [u64; 4] {
    std::array::from_fn(|index| resources.iter_gpus().nth(index).map_or(0, |gres| gres.count))
}

#[test]
fn gpu_counts_are_preserved_by_type() {
    let record = read_record(21);
    let request = &record.job.request;
    assert_eq!((request.gpus, request.gpu_model.as_deref()), (2, Some("a100")));
    assert_eq!(request.gpu_memory_mb, Some(40960));
    assert_eq!(list_gpu_counts(&record.metadata.resolved.per_node), [1, 2, 3, 4]);

    let run = record.run_state.run.unwrap();
    let actual: Vec<_> = run
        .nodes
        .iter()
        .map(|node| (node.gpu_model.as_deref(), list_gpu_counts(&node.resources)))
        .collect();
    let expected = [
        (Some("v100"), [1, 0, 0, 0]),
        (Some("a100"), [0, 2, 0, 0]),
        (Some("h100"), [0, 0, 3, 0]),
        (Some("l40s"), [0, 0, 0, 4]),
        (None, [5, 6, 7, 8]),
    ];
    assert_eq!(actual, expected);
    assert_eq!(run.devices.gpus, [1, 6]);
}

#[test]
fn pending_array_tasks_are_preserved() {
    let record = read_record(50);
    assert_eq!(record.tasks().iter().collect::<Vec<_>>(), [11, 14, 20, 21, 22, 23]);
    assert_eq!(record.job.array.as_ref().unwrap().throttle, Some(4));
}

#[test]
fn external_job_status_is_preserved() {
    let status = read_record(901).run_state.external_status.unwrap();
    assert_eq!((&*status.code, status.is_planned), ("Resources", true));
    assert_eq!(status.expected_start, Some(Time(1_790_001_187)));
}
