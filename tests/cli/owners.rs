//! Jobs whose owner has no uid, as in a state file that another engine wrote.

use std::sync::Arc;

use slotwise_model::JobState;
use slotwise_store::Store;

use crate::harness::Sandbox;

#[test]
fn local_engine_never_runs_a_job_whose_owner_has_no_uid() {
    let mut sandbox = Sandbox::with_node("CPUs=1");
    let job = sandbox.submit_job("--hold", "touch ran");
    sandbox.stop_daemon();
    let path = sandbox.create_client().home().state_directory().join("slotwise.db");
    let mut store = Store::open(&path).unwrap();
    let mut record = store.load_active().unwrap().remove(0);
    Arc::make_mut(&mut Arc::make_mut(&mut record.metadata).owner).unix = None;
    store.write(|transaction| transaction.upsert(&record)).unwrap();
    drop(store);

    sandbox.start_daemon();
    let shown = sandbox.run_checked(&format!("scontrol show job {job}"));
    assert!(shown.contains("(N/A) GroupId=N/A(N/A)"), "{shown}");
    sandbox.run_checked(&format!("scontrol release {job}"));
    let end = sandbox.wait_for_state(job, JobState::Failed).end.clone().unwrap();
    assert!(end.cause.as_ref().unwrap().ends_with("has no uid"), "{end:?}");
    assert!(!sandbox.resolve_path("work/ran").exists());
}
