//! The scheduler's behaviour, through its public interface.

mod admission;
mod advance_reservations;
mod buy_in;
mod control;
mod default_policy;
mod dependencies;
mod eligibility;
mod examples;
mod external_preemption;
mod fair_share;
mod gres;
mod guarantees;
mod insight;
mod insight_properties;
mod interactive_pool;
mod licenses;
mod limits;
mod packing;
mod placement_options;
mod policy_file;
mod preemption;
mod reloads;
mod scenario;
mod seeded;
mod simulated_runs;
mod tiers;
