//! A replay's idle-time totals and forecast accuracy.

use std::fmt;

use serde::Serialize;
use slotwise_render::Describe;
use slotwise_replay::{ForecastAccuracy, IdleTotal};

/// Each field is set only if it was requested.
#[derive(Default, Serialize)]
pub struct Findings {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idle: Vec<IdleTotal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecasts: Option<ForecastAccuracy>,
}

impl Findings {
    pub fn is_empty(&self) -> bool {
        self.idle.is_empty() && self.forecasts.is_none()
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.idle.is_empty() {
            writeln!(f, "  {:<30}{:>14}{:>14}", "Idle because", "GPU hours", "Core hours")?;
        }
        for IdleTotal { cause, gpu_seconds, cpu_seconds } in &self.idle {
            let [gpus, cpus] = [gpu_seconds, cpu_seconds].map(|it| *it as f64 / 3600.0);
            writeln!(f, "    {:<28}{gpus:>14.0}{cpus:>14.0}", cause.describe())?;
        }
        let Some(ForecastAccuracy { jobs, coverage, likely_error, by_limits_error, width }) =
            self.forecasts
        else {
            return Ok(());
        };
        writeln!(f, "  Forecasts, of {jobs} jobs that had to wait:")?;
        writeln!(
            f,
            "    {coverage:.1}% started in their 80% range, whose median width was {width}"
        )?;
        write!(f, "    The likely start's median error was {likely_error}")?;
        by_limits_error.iter().try_for_each(|error| write!(f, ", and that by limits {error}"))?;
        writeln!(f)
    }
}
