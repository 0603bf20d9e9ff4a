//! Slurm's `SchedulerParameters`, as `setup` writes them and `check` verifies them.

/// The `SchedulerParameters` items for steering, as `(item, is_required, reason)`.
pub const RECOMMENDED_PARAMETERS: [(&str, bool, &str); 3] = [
    ("disable_job_shrink", true, "or pinning a job that has just started would shrink it"),
    ("batch_sched_delay=0", false, "or a chosen job may take three seconds more to start"),
    ("sched_min_interval=0", false, "or a chosen job may take seconds more to start"),
];

/// Slurm examines a bounded number of jobs, highest `PriorityTier` first. With these items it
/// examines the head of every partition, however many gated jobs are pending in a higher tier.
pub const TIER_PARAMETERS: [&str; 2] = ["partition_job_depth=100", "default_queue_depth=100000"];

/// The `SchedulerParameters` items that slow steering down, as `(item, reason)`.
pub const CONFLICTING_PARAMETERS: [(&str, &str); 3] = [
    ("bf_licenses", "it makes backfill plan for every job behind the gate"),
    ("defer", "a chosen job starts only in a periodic scheduling cycle"),
    ("assoc_limit_stop", "a job that one of Slurm's limits refuses delays other chosen jobs"),
];
