//! One function for each page. Each returns only the data that its page shows, so that responses
//! stay small on a large cluster. `assets/dashboard/types.d.ts` describes each response.

mod common;
mod job;
mod lanes;
mod nodes;
mod overview;
mod plan;
mod planned_jobs;
mod queue;
mod shadow;
mod shares;
mod when;

pub use job::build_job_page;
pub use nodes::build_nodes_page;
pub use overview::build_overview_page;
pub use plan::build_plan_page;
pub use queue::build_queue_page;
pub use shadow::build_shadow_page;
pub use shares::build_shares_page;
pub use when::build_when_page;
