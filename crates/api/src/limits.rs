//! Size limits above which the daemon rejects a request.

/// The body of one request.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
/// A job's environment and arguments together.
pub const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
/// A job's name, or a submission's token.
pub const MAX_NAME_BYTES: usize = 1024;
/// All other fields of a job together: paths, comment, constraint, node lists and dependencies.
pub const MAX_DESCRIPTION_BYTES: usize = 256 << 10;
/// The jobs and array tasks that one request may name.
pub const MAX_NAMED_JOBS: usize = 200_000;
/// The users whose associations one request may list.
pub const MAX_NAMED_USERS: usize = 10_000;
/// The finished jobs in one reply.
pub const MAX_LISTED_JOBS: usize = 1_000_000;
/// Pending and running jobs per user. The pending tasks of an array count as one job.
pub const MAX_QUEUED_JOBS: usize = 500_000;
/// Open connections per user. Long polls may use three quarters of them.
pub const MAX_CONNECTIONS: usize = 1024;
/// The periods into which one request may divide usage.
pub const MAX_USAGE_PERIODS: usize = 1000;
/// The entries of the audit log in one reply.
pub const MAX_AUDIT_ENTRIES: usize = 100_000;
/// The jobs, users and events by which one request may filter the audit log.
pub const MAX_AUDIT_FILTERS: usize = 1000;
