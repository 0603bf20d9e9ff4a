//! A simulated engine whose jobs run no process and end after their run time.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration as StdDuration;

use slotwise_core::{Duration, JobId, Policy, Time};
use slotwise_engine::{
    AdoptedJob, AdoptedRun, Capabilities, CommandSyntax, Engine, Event, EventSender, ExternalJob,
    ExternalState, Inventory, RunId, RunResult, SlurmSyntax, StartCommand, StopCause,
};
use slotwise_model::{Devices, Exit, SignalTarget, Usage};

use crate::workload::{Workload, build_pending_job};

#[derive(Clone)]
pub struct SimulatedEngine {
    inventory: Inventory,
    events: EventSender,
    schedule: Arc<Mutex<Schedule>>,
}

struct Schedule {
    workload: Workload,
    ends: BTreeSet<(Time, JobId)>,
}

impl Schedule {
    fn schedule_end(&mut self, job: JobId, start: Time) {
        self.ends.insert((start + self.workload.runtime(job), job));
    }
}

impl SimulatedEngine {
    pub fn new(
        workload: Workload,
        inventory: Inventory,
        history: &[ExternalJob],
        events: EventSender,
    ) -> Self {
        let mut schedule = Schedule { workload, ends: BTreeSet::new() };
        for ExternalJob { job, state, .. } in history {
            if let ExternalState::Running(run) = state {
                schedule.schedule_end(job.id, run.start);
            }
        }
        SimulatedEngine { inventory, events, schedule: Arc::new(Mutex::new(schedule)) }
    }

    pub fn spawn_clock_thread(&self) {
        let engine = self.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(StdDuration::from_secs(1));
                engine.advance(slotwise_model::now());
            }
        });
    }

    fn advance(&self, now: Time) {
        let mut schedule = self.lock_schedule();
        for (_, job) in schedule.ends.extract_if(..=(now, JobId(u64::MAX)), |_| true) {
            self.end_run(RunId { job: job.into(), restarts: 0 });
        }
        for job in schedule.workload.take_arrivals(now) {
            self.events.send(Event::JobsObserved(vec![build_pending_job(job)]));
        }
    }

    fn end_run(&self, run: RunId) {
        let (time, result) = (slotwise_model::now(), RunResult::Exited(Exit::default()));
        self.events.send(Event::Ended { run, time, result, usage: Usage::default() });
    }

    fn lock_schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine for SimulatedEngine {
    fn name(&self) -> &'static str {
        "The simulator"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { follows_decisions: true, ..Capabilities::WATCH_ONLY }
    }

    fn command_syntax(&self) -> &'static dyn CommandSyntax {
        &SlurmSyntax::Native
    }

    fn get_inventory(&mut self) -> Inventory {
        self.inventory.clone()
    }

    fn start(&mut self, StartCommand { id, run, .. }: StartCommand) {
        self.lock_schedule().schedule_end(id.job.id, run.start);
        self.events.send(Event::Started { run: id, devices: Devices::default() });
    }

    fn stop(&mut self, run: RunId, _: StopCause, _: Duration) {
        self.end_run(run);
    }

    fn configure(&mut self, _: &Policy) {}

    fn adopt(&mut self, _: Vec<AdoptedRun>, _: Vec<AdoptedJob>) {}

    fn signal(&mut self, _: RunId, _: i32, _: SignalTarget) {}

    fn set_time_limit(&mut self, _: RunId, _: Option<Duration>) {}

    fn forget_run(&mut self, _: RunId) {}
}
