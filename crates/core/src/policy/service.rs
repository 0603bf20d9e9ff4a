//! Daemon settings that do not affect scheduling decisions.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, Name};

/// How the local engine runs jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Jobs {
    /// A program that runs before each job, as the daemon's user. If it fails, the job fails.
    pub prolog: Option<PathBuf>,
    /// A program that runs after each job, as the daemon's user.
    pub epilog: Option<PathBuf>,
    /// The delay between SIGTERM and SIGKILL when a job is terminated.
    pub kill_wait: Duration,
    /// The program that delivers job notification mail.
    pub sendmail: PathBuf,
    pub idle_gpus: IdleGpus,
}

impl Default for Jobs {
    fn default() -> Jobs {
        let sendmail = "/usr/sbin/sendmail".into();
        Jobs {
            prolog: None,
            epilog: None,
            kill_wait: Duration(30),
            sendmail,
            idle_gpus: IdleGpus::default(),
        }
    }
}

/// The handling of a job whose GPUs are all sampled as idle for a period, with no sample missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IdleGpus {
    /// The idle time after which one warning is written to the job's standard error.
    pub warn_after: Duration,
    /// The idle time after which the job is cancelled. By default it is never cancelled.
    pub cancel_after: Option<Duration>,
    /// Users whose jobs are neither warned nor cancelled.
    pub exempt_users: Vec<Name>,
    pub exempt_qos: Vec<Name>,
}

impl Default for IdleGpus {
    fn default() -> IdleGpus {
        let (exempt_users, exempt_qos) = Default::default();
        IdleGpus { warn_after: Duration::minutes(30), cancel_after: None, exempt_users, exempt_qos }
    }
}

/// The retention of finished jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    /// How long a finished job stays in the queue listing, like Slurm's `MinJobAge`. Until then its
    /// script is kept and it can be requeued.
    #[serde(rename = "linger")]
    pub min_job_age: Duration,
    /// How long a finished job stays in `sacct` and the other reports.
    #[serde(rename = "keep")]
    pub retention: Duration,
}

impl Default for History {
    fn default() -> History {
        History { min_job_age: Duration::minutes(5), retention: Duration::days(400) }
    }
}

/// Settings for steering another scheduler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Steering {
    /// How long the gate stays closed after the daemon last renewed it.
    pub lease: Duration,
}

impl Steering {
    pub const LEASE_RANGE: RangeInclusive<Duration> = Duration(8)..=Duration::hours(1);
}

impl Default for Steering {
    fn default() -> Steering {
        Steering { lease: Duration::minutes(2) }
    }
}

/// What `why` and `when` may advise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdvicePolicy {
    /// Whether a job that uses no GPU may be advised a change that moves it onto nodes with GPUs.
    pub cpu_jobs_on_gpu_nodes: bool,
}
