//! Tests of the store's queries, transactions and retention.

#![allow(clippy::unwrap_used, reason = "a failed step fails its test")]

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use slotwise_core::{Array, Gres, Job, JobId, JobRef, ResolvedJob, Resources, TaskSet, Time};
use slotwise_model::{JobEnd, JobState, NodeAllocation, Owner, Payload, RunView};
use slotwise_store::{Error, JobMetadata, JobRecord, Query, Reader, Store, Submission};
use tempfile::TempDir;

fn open_store() -> (Store, PathBuf, TempDir) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("state.db");
    (Store::open(&path).unwrap(), path, directory)
}

fn build_pending_record(job: Job) -> JobRecord {
    let resolved = ResolvedJob {
        account: "default".into(),
        qos: "normal".into(),
        partitions: vec!["main".into()],
        time_limit: None,
        per_node: Default::default(),
    };
    let metadata =
        JobMetadata { owner: Arc::default(), details: Arc::default(), batch: true, resolved };
    JobRecord::new(Arc::new(job), Arc::new(metadata))
}

fn build_job(id: u64) -> Job {
    Job { id: JobId(id), name: format!("job{id}").into(), ..Job::default() }
}

fn mark_ended(mut record: JobRecord, time: i64) -> JobRecord {
    record.state = JobState::Completed;
    record.run_state.end = Some(Box::new(JobEnd { time: Time(time), ..JobEnd::default() }));
    record
}

fn write_records(store: &mut Store, records: &[JobRecord]) {
    store.write(|store| records.iter().try_for_each(|record| store.upsert(record))).unwrap();
}

fn find_ended(store: &Reader, jobs: &[JobRef]) -> Vec<JobRecord> {
    let mut records = Vec::new();
    let add = |record| {
        records.push(record);
        ControlFlow::Continue(())
    };
    store.scan_ended(Query::for_jobs(jobs), add).unwrap();
    records
}

#[test]
fn task_is_found_by_array_id_task_index_and_raw_id() {
    let (mut store, _, _directory) = open_store();
    let array = Some(Array { tasks: TaskSet::from_range(1, 9, 1), throttle: None });
    let mut array_record = mark_ended(build_pending_record(Job { array, ..build_job(5) }), 20);
    let mut task = JobRecord { task: Some(1), raw_id: JobId(6), ..array_record.clone() };
    (task.run_state.tasks, array_record.run_state.tasks) =
        (None, Some(Box::new(TaskSet::from_range(2, 9, 1))));
    write_records(
        &mut store,
        &[task.clone(), array_record.clone(), build_pending_record(build_job(7))],
    );

    assert_eq!(find_ended(&store, &[JobId(5).into(), JobId(6).into()]).len(), 2);
    assert_eq!(find_ended(&store, &[JobId(5).task(1)]), find_ended(&store, &[JobId(6).into()]));
    assert_eq!(find_ended(&store, &[JobId(6).into()]), [task]);
    assert_eq!(find_ended(&store, &[JobId(5).task(4)]), [array_record]);
    assert_eq!(find_ended(&store, &[JobId(5).task(10), JobId(7).into()]), []);
    assert_eq!(store.load_active().unwrap(), [build_pending_record(build_job(7))]);
}

#[test]
fn reused_job_id_creates_separate_record() {
    let (mut store, _, _directory) = open_store();
    let old = mark_ended(build_pending_record(build_job(1)), 10);
    let new = build_pending_record(Job { submitted: Time(500), ..build_job(1) });
    write_records(&mut store, &[old.clone(), new.clone(), old.clone()]);
    assert_eq!((find_ended(&store, &[]), store.load_active().unwrap()), (vec![old], vec![new]));
}

#[test]
fn failed_write_rolls_back_and_can_be_retried() {
    let (mut store, _, _directory) = open_store();
    let record = build_pending_record(build_job(1));
    store
        .write(|store| store.upsert(&record).and(Err::<(), _>(Error::WrongApplicationId)))
        .unwrap_err();
    assert_eq!(store.load_active().unwrap(), []);
    write_records(&mut store, std::slice::from_ref(&record));
    assert_eq!(store.load_active().unwrap(), [record]);
}

#[test]
fn snapshot_reader_does_not_see_later_writes() {
    let (mut store, path, _directory) = open_store();
    let reader = Reader::open(&path).unwrap();
    reader.begin_snapshot().unwrap();
    write_records(&mut store, &[mark_ended(build_pending_record(build_job(1)), 10)]);
    assert_eq!(find_ended(&reader, &[]), []);
    reader.end_snapshot().unwrap();
    assert_eq!(find_ended(&reader, &[]).len(), 1);
}

#[test]
fn environment_is_deduplicated_and_deleted_with_its_last_payload() {
    let (mut store, path, _directory) = open_store();
    let environment = vec![format!("SECRET={}", "x".repeat(100_000)).into()];
    let payload = Arc::new(Payload { environment, ..Payload::default() });
    for id in 1..=100 {
        let submission =
            Submission { id: JobId(id), uid: 0, token: None, payload: payload.clone() };
        store.write(|store| store.add_submission(&submission)).unwrap();
        write_records(&mut store, &[mark_ended(build_pending_record(build_job(id)), id as i64)]);
    }
    let query_text_bytes = || {
        let sql = "SELECT ifnull(sum(length(body)), 0) FROM texts";
        rusqlite::Connection::open(&path).unwrap().query_row(sql, [], |row| row.get::<_, u32>(0))
    };
    assert!(query_text_bytes().unwrap() < 101_000);
    store.write(|store| store.delete_payloads(Time(100))).unwrap();
    assert_eq!(store.get_payload(JobId(99)).unwrap(), None);
    assert_eq!(store.get_payload(JobId(100)).unwrap().as_ref(), Some(&*payload));
    store.write(|store| store.delete_payloads(Time(101))).unwrap();
    assert_eq!(query_text_bytes().unwrap(), 0);
}

#[test]
fn purge_keeps_retained_ids_and_preserves_last_id() {
    let (mut store, _, _directory) = open_store();
    let records = [(1, 10), (2, 99), (3, 10)]
        .map(|(id, end)| mark_ended(build_pending_record(build_job(id)), end));
    write_records(&mut store, &records);
    assert!(!store.write(|store| store.purge(Time(50), &[JobId(1)], JobId(3))).unwrap());
    assert_eq!(find_ended(&store, &[]), [records[1].clone(), records[0].clone()]);
    assert_eq!(store.get_last_id().unwrap(), JobId(3));
}

#[test]
fn database_with_wrong_application_id_is_rejected() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("other.db");
    rusqlite::Connection::open(&path).unwrap().execute_batch("CREATE TABLE jobs (x)").unwrap();
    assert!(matches!(Store::open(&path), Err(Error::WrongApplicationId)));
}

#[test]
fn database_with_newer_format_is_rejected() {
    let (store, path, _directory) = open_store();
    drop(store);
    let connection = rusqlite::Connection::open(&path).unwrap();
    let current: u32 =
        connection.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    connection.pragma_update(None, "user_version", current + 1).unwrap();
    let Err(Error::TooNew { found, known }) = Store::open(&path) else {
        panic!("expected `Error::TooNew`");
    };
    assert_eq!((found, known), (current + 1, current));
}

/// The expected strings define format 2, and must not change.
#[test]
fn external_id_and_owner_without_uid_round_trip_in_format_2() {
    let (mut store, path, _directory) = open_store();
    let mut record = build_pending_record(build_job(1));
    record.run_state.external_id = Some("pod-a".into());
    Arc::make_mut(&mut record.metadata).owner = Arc::new(Owner { name: "root".into(), unix: None });
    write_records(&mut store, std::slice::from_ref(&record));
    assert_eq!(store.load_active().unwrap(), [record]);

    let sql = "SELECT progress, body -> '$.setting.owner' FROM jobs JOIN specs ON spec = specs.id";
    let connection = rusqlite::Connection::open(path).unwrap();
    let (progress, owner): (String, String) =
        connection.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(progress, r#"{"external_id":"pod-a"}"#);
    assert_eq!(owner, r#"{"name":"root","uid":null,"gid":null,"group":null,"gids":[]}"#);
}

/// The expected strings define format 3, and must not change.
#[test]
fn deadline_and_minimum_time_limit_round_trip_in_format_3() {
    let (mut store, path, _directory) = open_store();
    let min_time_limit = Some(slotwise_core::Duration(60));
    let mut record = build_pending_record(Job { min_time_limit, ..build_job(1) });
    Arc::make_mut(&mut Arc::make_mut(&mut record.metadata).details).deadline = Some(Time(9000));
    write_records(&mut store, std::slice::from_ref(&record));
    assert_eq!(store.load_active().unwrap(), [record]);

    let sql = "SELECT json_extract(body, '$.setting.details.deadline', \
               '$.job.min_time_limit') FROM specs";
    let connection = rusqlite::Connection::open(path).unwrap();
    let values: String = connection.query_row(sql, [], |row| row.get(0)).unwrap();
    assert_eq!(values, "[9000,60]");
}

/// The expected strings define format 2, and must not change.
#[test]
fn named_resources_round_trip_in_format_2() {
    let build_gres = |(id, count): (&str, u64)| Gres { id: id.parse().unwrap(), count };
    let mut job = build_job(1);
    job.request.gres = [("fpga", 2), ("nic:ib", 1 << 40)].map(build_gres).into();
    job.request.licenses = [("matlab".into(), 2), ("Ansys@db".into(), 1)].into();
    let gpus = [("gpu:a", 0), ("gpu:b", 1), ("gpu:c", 0), ("gpu:d", 0), ("gpu", 3), ("fpga", 2)];
    let resources = Resources { cpus: 4, memory_mb: 512, gres: gpus.map(build_gres).into() };
    let mut record = build_pending_record(job);
    Arc::make_mut(&mut record.metadata).resolved.per_node.gres = vec![build_gres(("fpga", 2))];
    let nodes = vec![NodeAllocation { node: "n1".into(), resources, gpu_model: None }];
    record.run_state.run = Some(Box::new(RunView { nodes, ..RunView::default() }));
    record.state = JobState::Running;
    let (mut store, path, _directory) = open_store();
    write_records(&mut store, std::slice::from_ref(&record));
    assert_eq!(store.load_active().unwrap(), [record]);

    let connection = rusqlite::Connection::open(path).unwrap();
    let select = |expression: &str| -> String {
        let sql = format!("SELECT {expression} FROM jobs JOIN specs ON spec = specs.id");
        connection.query_row(&sql, [], |row| row.get(0)).unwrap()
    };
    assert_eq!(
        select("body -> '$.job.request.gres'"),
        concat!(
            r#"[{"id":{"name":"fpga"},"count":2},"#,
            r#"{"id":{"name":"nic","model":"ib"},"count":1099511627776}]"#
        )
    );
    assert_eq!(select("body -> '$.job.request.licenses'"), r#"{"Ansys@db":1,"matlab":2}"#);
    assert_eq!(
        select("body -> '$.setting.terms.per_node'"),
        r#"{"cpus":0,"memory_mb":0,"gpus":[0,0,0,0],"gres":[{"id":{"name":"fpga"},"count":2}]}"#
    );
    assert_eq!(
        select("progress -> '$.run.nodes[0].resources'"),
        concat!(
            r#"{"cpus":4,"memory_mb":512,"gpus":[0,1,0,0,3],"gres":["#,
            r#"{"id":{"name":"gpu","model":"a"},"count":0},"#,
            r#"{"id":{"name":"gpu","model":"b"},"count":1},"#,
            r#"{"id":{"name":"gpu","model":"c"},"count":0},"#,
            r#"{"id":{"name":"gpu","model":"d"},"count":0},"#,
            r#"{"id":{"name":"gpu"},"count":3},{"id":{"name":"fpga"},"count":2}]}"#
        )
    );
}

#[test]
fn name_with_json_escape_sequences_round_trips() {
    let (mut store, _, _directory) = open_store();
    let records = [build_pending_record(Job { user: "DOMAIN\\\"zoë\"".into(), ..build_job(1) })];
    write_records(&mut store, &records);
    assert_eq!(store.load_active().unwrap(), records);
}
