//! The scheduling core: a deterministic function of state, event and `now`. It has no clock, I/O,
//! threads or dependence on hash order, so replay runs the same code as production.

mod access_class;
mod accounting;
mod admission;
mod admission_error;
mod billing;
mod cluster;
mod cycle;
mod decision;
mod dependencies;
mod fair_share;
mod guarantees;
pub mod hostlist;
pub mod insight;
mod interactive_pool;
mod job;
mod jobs;
mod limits;
mod name;
mod placement_options;
mod plan;
pub mod policy;
mod pool_layout;
mod predictor;
mod priority;
mod queue;
mod reason;
mod resolved_config;
mod resolved_window;
mod resources;
mod running_index;
mod scheduler;
mod shape;
mod simulated_runs;
mod task_set;
mod tentative_plan;
mod time;
mod workspace;

pub use admission::ResolvedJob;
pub use admission_error::*;
pub use cluster::*;
pub use cycle::PlannedJob;
pub use decision::*;
pub use fair_share::Share;
pub use guarantees::{DelayCause, ReservationDelay};
pub use interactive_pool::PoolState;
pub use job::*;
pub use name::{Name, NameInterner};
pub use placement_options::*;
pub use policy::{Policy, PolicyFile};
pub use priority::{PriorityBreakdown, PriorityFactor};
pub use reason::*;
pub use resources::{
    Gres, GresId, LicenseUsage, ParseGresIdError, ResourceKind, ResourceVector, Resources,
    parse_count,
};
pub use scheduler::{Scheduler, SchedulerSnapshot};
pub use simulated_runs::{Interruption, SimulatedRun, SimulatedRuns};
pub use task_set::TaskSet;
pub use time::{Duration, ParseDurationError, Time, Window};
