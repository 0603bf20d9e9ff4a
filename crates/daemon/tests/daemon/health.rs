//! Answers from stale data say so, and the status counts what steering cannot do.

use slotwise_api::{Client, GetCluster, GetStatus, ListJobs};
use slotwise_core::{Duration, JobId, Time};
use slotwise_engine::ExternalJob;

use crate::harness::*;

#[test]
fn replies_are_marked_while_reads_fail_or_block() {
    let daemon = Daemon::start(STEERING);
    let mut client = Client::new(daemon.home.clone());
    let mut get_stale_age = || {
        client.call(&ListJobs::default()).unwrap();
        let is_marked = client.staleness().is_some();
        client.call(&GetCluster {}).unwrap();
        assert_eq!(client.staleness().is_some(), is_marked);
        assert_eq!(daemon.call(GetStatus {}).stale.is_some(), is_marked);
        client.staleness().inspect(|it| assert_eq!(&*it.engine, "Orchestrator")).map(|it| it.age)
    };
    assert_eq!(get_stale_age(), None);
    daemon.health.record_read(Some("connection refused".into()));
    assert_eq!(get_stale_age(), None, "nothing has been read, so nothing is stale");

    daemon.health.record_read(None);
    daemon.health.record_read(Some("connection refused".into()));
    assert!(get_stale_age().is_some());
    daemon.health.record_read(None);
    assert_eq!(get_stale_age(), None);

    daemon.health.update(|it| it.last_read = Some(Time(slotwise_model::now().0 - 50)));
    assert!(get_stale_age() >= Some(Duration(50)));
}

#[test]
fn unplaced_jobs_are_counted_while_they_are_pending() {
    let daemon = Daemon::start(STEERING);
    let [first, second] = [1, 2].map(|id| ExternalJob {
        release_cause: Some("it needs contiguous nodes".into()),
        ..build_pending_job(JobId(id))
    });
    daemon.report([first.clone(), second.clone(), build_pending_job(JobId(3))]);
    assert_eq!(daemon.call(GetStatus {}).unplaced_count, 2);
    daemon.report([to_running(&first), to_cancelled(&second)]);
    assert_eq!(daemon.call(GetStatus {}).unplaced_count, 0);
}
