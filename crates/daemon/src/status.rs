//! The daemon's status and counters.

use std::collections::BTreeSet;
use std::time::Duration;

use slotwise_api::{Counters, Staleness, Status};
use slotwise_core::{Decision, JobRef, Name, Time};
use slotwise_engine::{Engine, Event, ExternalState, Inventory};
use slotwise_model::EngineHealth;

use crate::jobs::{Jobs, get_start_refusal};
use crate::options::Options;
use crate::requester::Requester;

pub struct StatusReporter {
    serves_all_users: bool,
    started: Time,
    counters: Counters,
    is_shadow: bool,
    /// The pending jobs whose nodes the engine cannot choose.
    unplaced: BTreeSet<JobRef>,
}

impl StatusReporter {
    pub fn new(options: &Options, started: Time) -> StatusReporter {
        StatusReporter {
            serves_all_users: options.site,
            started,
            counters: Counters::default(),
            is_shadow: options.shadow,
            unplaced: BTreeSet::new(),
        }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Ended { result, .. } => {
                self.counters.refusals += u64::from(get_start_refusal(result).is_some());
            }
            Event::Released { .. } => self.counters.releases += 1,
            Event::JobsObserved(jobs) => jobs.iter().for_each(|job| {
                match (&job.state, &job.release_cause) {
                    (ExternalState::Pending { .. }, Some(_)) => {
                        self.unplaced.insert(job.reference())
                    }
                    _ => self.unplaced.remove(&job.reference()),
                };
            }),
            Event::Vanished(job) => _ = self.unplaced.remove(job),
            _ => {}
        }
    }

    pub fn record_cycle(&mut self, elapsed: Duration, decisions: &[Decision]) {
        self.counters.record_cycle(elapsed, decisions);
    }

    pub fn build_status(
        &self,
        jobs: &Jobs,
        inventory: &Inventory,
        engine: &dyn Engine,
        requester: &Requester,
        storage_failure: Option<&str>,
        audit_failure: Option<&str>,
    ) -> Status {
        let (capabilities, mut health) = (engine.capabilities(), engine.share_health().get());
        if let Some(lease) = &mut health.lease {
            lease.holder.take_if(|_| requester.visibility().private_reservations);
        }
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started: self.started,
            cluster_name: inventory.cluster_name.clone(),
            host: Name::from(&*rustix::system::uname().nodename().to_string_lossy()),
            mode: capabilities.mode(),
            engine: engine.name().into(),
            can_suspend: capabilities.can_suspend,
            site: self.serves_all_users,
            caller: requester.name().clone(),
            caller_is_admin: requester.is_admin(),
            visibility: requester.visibility(),
            next_id: jobs.ids().next_id(),
            min_job_age: jobs.policy().history.min_job_age,
            kill_wait: jobs.policy().jobs.kill_wait,
            counters: self.counters,
            storage_failure: storage_failure.map(String::from),
            audit_failure: audit_failure.map(String::from),
            is_shadow: self.is_shadow,
            stale: find_staleness(engine.name(), &health),
            health,
            unplaced_count: self.unplaced.len(),
        }
    }
}

pub fn find_staleness(engine_name: &str, health: &EngineHealth) -> Option<Staleness> {
    let age = health.get_stale_age(slotwise_model::now())?;
    Some(Staleness { engine: engine_name.into(), age })
}
