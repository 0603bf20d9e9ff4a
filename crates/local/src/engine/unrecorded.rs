//! Runs that a supervisor executes, but that the state file does not list, as after a restore.
//!
//! Such a run continues, and its supervisor enforces its limits. Its devices are withheld until it
//! ends.

use slotwise_core::JobRef;
use slotwise_engine::Event;
use slotwise_model::{UnrecordedRun, WithheldGpu};

use super::connection::ConnectionId;
use super::pool::Pool;
use crate::protocol::{RunJournal, RunStart};

impl Pool {
    /// Reads the journals of the live supervisors, because a start may precede their reports.
    pub fn find_unrecorded_runs(&mut self) {
        let read_current_run = |id: &ConnectionId| {
            let path = self.connections.get(id)?.directories.journal_path();
            Some((*id, RunJournal::read(&path).ok()?.current?))
        };
        let runs: Vec<_> = self.awaiting_hello.iter().filter_map(read_current_run).collect();
        runs.into_iter().for_each(|(id, run_start)| self.track_if_unrecorded(id, run_start));
    }

    /// Has no effect if the daemon knows the run.
    pub fn track_if_unrecorded(&mut self, id: ConnectionId, run_start: RunStart) {
        if self.runs.contains_key(&run_start.run) || self.unrecorded_runs.contains_key(&id) {
            return;
        }
        let job = run_start.run.job;
        tracing::warn!(%job, "a job is running, but not in the state file; it keeps its resources");
        self.launcher.allocate(&run_start.devices);
        self.unrecorded_runs.insert(id, run_start);
        self.report_withheld();
    }

    /// Call when supervisor `id` has no run.
    pub fn release_unrecorded_run(&mut self, id: ConnectionId) {
        let Some(RunStart { run, devices, .. }) = self.unrecorded_runs.remove(&id) else { return };
        tracing::info!(job = %run.job, "a job that is not running in the state file has ended");
        self.launcher.release(&devices);
        // A journal that lacked an end, as on a full disk, may have listed another run's devices.
        self.runs.values().for_each(|run| self.launcher.allocate(&run.devices));
        self.report_withheld();
    }

    pub fn has_unrecorded_run(&self, job: JobRef) -> bool {
        self.unrecorded_runs.values().any(|run_start| run_start.run.job == job)
    }

    /// Sends everything that is in use outside the scheduler.
    pub fn report_withheld(&self) {
        let machine = &self.launcher.machine;
        let (mut gpus, mut runs) = (self.withheld.clone(), Vec::new());
        for RunStart { run, devices, .. } in self.unrecorded_runs.values() {
            let held = machine.gpus.iter().filter(|gpu| devices.gpus.contains(&gpu.index));
            gpus.extend(held.map(|gpu| WithheldGpu {
                index: gpu.index,
                gpu_type_index: gpu.gpu_type_index,
                cause: format!("held by job {}", run.job),
            }));
            runs.push(UnrecordedRun { job: run.job, cpus: devices.cpus.len() as u32 });
        }
        self.events.send(Event::Withheld { node: machine.node.name.clone(), gpus, runs });
    }
}
