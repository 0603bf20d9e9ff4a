//! Jobs whose owner is not a Unix user.

use slotwise_api::{Filter, ListJobs, Reload};
use slotwise_core::JobId;
use slotwise_engine::ExternalJob;
use slotwise_model::Owner;

use crate::harness::*;

const UNIX_JOB: JobId = JobId(1);
const NON_UNIX_JOB: JobId = JobId(2);

/// Both owners are named `root`, but only the owner of `UNIX_JOB` has a uid.
fn report_jobs_of_root(daemon: &Daemon) {
    let unix_root = Owner::from_unix_user("root".into(), 0, 0, "root".into());
    let other_root = Owner { name: "root".into(), unix: None };
    daemon.report([(UNIX_JOB, unix_root), (NON_UNIX_JOB, other_root)].map(|(id, owner)| {
        let mut external = build_pending_job(id);
        external.job.user = owner.name.clone();
        ExternalJob { owner, ..external }
    }));
}

#[test]
fn owner_without_uid_matches_by_name_only_and_survives_a_restart() {
    let daemon = Daemon::start(STEERING);
    report_jobs_of_root(&daemon);
    let daemon = daemon.restart();
    let list_ids = |user: &str| {
        let filter = Filter { users: vec![user.into()], ..Filter::default() };
        Vec::from_iter(
            daemon.call(ListJobs { filter, details: false }).0.iter().map(|view| view.job.id),
        )
    };
    assert_eq!(list_ids("0"), [UNIX_JOB]);
    assert_eq!(list_ids("root"), [UNIX_JOB, NON_UNIX_JOB]);
    assert_eq!(daemon.get_job(NON_UNIX_JOB).owner.unix, None);
}

#[test]
fn owner_without_uid_does_not_get_the_groups_of_a_unix_user_of_the_same_name() {
    let daemon = Daemon::start(STEERING);
    daemon.write_policy("[accounts.admins]\ngroups = ['root']");
    daemon.call(Reload {});
    report_jobs_of_root(&daemon);
    assert_eq!(&*daemon.get_job(UNIX_JOB).account, "admins");
    assert_ne!(&*daemon.get_job(NON_UNIX_JOB).account, "admins");
}
