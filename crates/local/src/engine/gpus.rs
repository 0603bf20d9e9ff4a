//! Interprets GPU readings: which unallocated GPUs to withhold, and each job's GPU utilization.

use std::time::{Duration as StdDuration, Instant};

use slotwise_engine::Event;
use slotwise_model::WithheldGpu;

use super::pool::{Pool, Stage};
use crate::hardware::{Card, Gpu, GpuReading, gpu_lock};
use crate::processes;

const BUSY_POLL_INTERVAL: StdDuration = StdDuration::from_secs(1);
const IDLE_POLL_INTERVAL: StdDuration = StdDuration::from_secs(5);

impl Pool {
    /// Returns the time until the next readings are due.
    pub fn handle_readings(&mut self, read_at: Instant, readings: &[GpuReading]) -> StdDuration {
        self.last_reading_at = Some(read_at);
        let is_released =
            |stage: &Stage| matches!(stage, Stage::ReleasingGpus(_, since) if *since <= read_at);
        let released: Vec<_> = self.runs.extract_if(.., |_, run| is_released(&run.stage)).collect();
        released.iter().for_each(|(_, run)| self.launcher.release(&run.devices));
        // The daemon must receive the withheld GPUs before the run ends that free them.
        self.update_withheld(readings);
        for (_, run) in released {
            if let Stage::ReleasingGpus(mut ended, _) = run.stage {
                run.gpu_meter.write_usage(&mut ended.usage);
                self.report_end(*ended);
            }
        }
        for (&id, run) in
            self.runs.iter_mut().filter(|(_, run)| matches!(run.stage, Stage::Running(_)))
        {
            let run_readings: Vec<_> =
                run.devices.gpus.iter().filter_map(|&gpu| readings.get(gpu as usize)).collect();
            if let Some(duration) = run.gpu_meter.record_readings(read_at, &run_readings) {
                self.events.send(Event::GpusIdle { run: id, duration });
            }
        }
        self.dispatch();
        let all_free = self.launcher.free_gpus().count() == self.launcher.machine.gpus.len();
        if all_free && self.withheld.is_empty() { IDLE_POLL_INTERVAL } else { BUSY_POLL_INTERVAL }
    }

    fn update_withheld(&mut self, readings: &[GpuReading]) {
        let machine = &self.launcher.machine;
        let check = |Gpu { index, gpu_type_index }| {
            let (card, reading) =
                machine.cards.list.get(index as usize).zip(readings.get(index as usize))?;
            Some(WithheldGpu { index, gpu_type_index, cause: find_withhold_cause(card, reading)? })
        };
        let gpus: Vec<_> = self.launcher.free_gpus().filter_map(check).collect();
        if gpus != self.withheld {
            self.withheld = gpus;
            self.report_withheld();
        }
    }
}

fn find_withhold_cause(card: &Card, reading: &GpuReading) -> Option<String> {
    if gpu_lock::is_held(card) {
        return Some("held by a job of another Slotwise daemon".into());
    }
    let Some(&pid) = reading.processes.first() else { return reading.fault.clone() };
    let name = processes::read_process_name(pid)
        .map(|name| format!(" ({})", slotwise_model::escape_control_characters(&name)));
    Some(format!("held by process {pid}{}, which is not a job", name.unwrap_or_default()))
}
