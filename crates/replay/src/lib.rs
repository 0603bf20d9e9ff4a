//! Replays a trace of jobs through the scheduling core, in simulated time.
//!
//! ```no_run
//! use slotwise_core::Policy;
//! use slotwise_replay::{Experiment, ReplayOptions};
//!
//! let experiment = Experiment::open("kth.swf.gz".as_ref(), &ReplayOptions::default())?;
//! let result = experiment.run(Policy::default(), &mut [])?;
//! println!("{}", result.metrics.slowdown);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod admission;
mod calendar;
mod cluster;
mod comparison;
mod experiment;
mod fit;
mod forecasts;
mod idle;
mod inference;
mod metrics;
mod named_resources;

mod schedule;
mod simulation;
mod slurm_site;
pub mod tuning;
mod uneven_jobs;
mod whole_cores;
mod workload;

pub use calendar::{Calendar, ReservationCounts, WarmUp};
pub use cluster::{ClusterSource, ReplayCluster};
pub use comparison::{
    Candidate, ComparedPolicy, MIN_SAMPLE_COUNT, PolicyComparison, Verdict, is_significant,
};
pub use experiment::{Error, Experiment, RecordedSchedule, ReplayOptions, ReplayResult};
pub use fit::ModelFit;
pub use forecasts::{ForecastAccuracy, ForecastEvaluator, PendingJobCollector};
pub use idle::{IdleTime, IdleTotal};
pub use metrics::{ClusterSize, Metrics};
pub use schedule::{Execution, Interval, Schedule, escape_csv_formula};
pub use simulation::{Observer, Step, to_job_id, to_job_index};
pub use slurm_site::SlurmSite;
