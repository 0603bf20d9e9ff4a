//! Measures a run's GPU utilization and idle time.

use std::time::Instant;

use slotwise_core::Duration;
use slotwise_model::Usage;

use crate::hardware::GpuReading;

/// The GPU usage of one run, since this daemon began to observe it.
#[derive(Default)]
pub struct GpuUsageMeter {
    last_read_at: Option<Instant>,
    /// Readings come at uneven intervals, so each is weighted by the time since the previous one.
    seconds: f64,
    busy_seconds: f64,
    peak_mb: Option<u32>,
    idle_since: Option<Instant>,
}

impl GpuUsageMeter {
    /// Returns how long all of the run's GPUs have been idle, with no reading missing.
    pub fn record_readings(
        &mut self,
        read_at: Instant,
        readings: &[&GpuReading],
    ) -> Option<Duration> {
        let busy: Option<u32> = readings.iter().map(|reading| reading.busy_percent).sum();
        let busy = busy.filter(|_| !readings.is_empty());
        if let (Some(last_read_at), Some(busy)) = (self.last_read_at.replace(read_at), busy) {
            let seconds = (read_at - last_read_at).as_secs_f64();
            self.seconds += seconds;
            self.busy_seconds += seconds * f64::from(busy) / 100.0 / readings.len() as f64;
        }
        self.peak_mb =
            readings.iter().map(|reading| reading.used_mb).fold(self.peak_mb, Option::max);
        self.idle_since = (busy == Some(0)).then(|| self.idle_since.unwrap_or(read_at));
        Some(Duration((read_at - self.idle_since?).as_secs() as i64))
            .filter(|&duration| duration > Duration::ZERO)
    }

    pub fn write_usage(&self, usage: &mut Usage) {
        usage.gpu_busy = (self.seconds > 0.0).then(|| (self.busy_seconds / self.seconds) as f32);
        usage.peak_gpu_memory_mb = self.peak_mb;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration as StdDuration;

    use super::*;

    /// Returns the idle time and mean utilization for readings of two GPUs, ten seconds apart.
    fn measure_usage(busy: &[[Option<u32>; 2]]) -> (Option<Duration>, Option<f32>) {
        let (mut meter, start, mut idle) = (GpuUsageMeter::default(), Instant::now(), None);
        for (tick, pair) in (0..).zip(busy) {
            let [first, second] =
                pair.map(|busy_percent| GpuReading { busy_percent, ..GpuReading::default() });
            idle = meter
                .record_readings(start + StdDuration::from_secs(10 * tick), &[&first, &second]);
        }
        let mut usage = Usage::default();
        meter.write_usage(&mut usage);
        (idle, usage.gpu_busy)
    }

    #[test]
    fn missing_reading_is_excluded_from_idle_time_and_mean() {
        let (unused, half, missing) = ([Some(0); 2], [Some(100), Some(0)], [Some(0), None]);
        assert_eq!(
            measure_usage(&[half, half, unused, unused, unused]),
            (Some(Duration(20)), Some(0.125))
        );
        assert_eq!(measure_usage(&[unused, unused, missing, unused]), (None, Some(0.0)));
        assert_eq!(measure_usage(&[half, missing, half]), (None, Some(0.5)));
        assert_eq!(measure_usage(&[missing; 5]), (None, None));
    }
}
