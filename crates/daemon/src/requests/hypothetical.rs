//! Builds the hypothetical job of a what-if query, with the external scheduler's defaults and
//! priority if there is one.

use slotwise_core::{Cpus, Job, JobId, Memory, Name, Policy, ResolvedJob};
use slotwise_engine::{Capabilities, Inventory};
use slotwise_store::JobRecord;

use super::submit::prepare_job;
use crate::error::ApiResult;
use crate::jobs::Jobs;

use crate::requester::Requester;

/// Larger than any id that an engine assigns.
const HYPOTHETICAL_JOB_ID: JobId = JobId(1 << 32);

/// Builds `job` as `requester` would submit it, with an unused id.
pub fn build_hypothetical_job(
    jobs: &mut Jobs,
    inventory: &Inventory,
    capabilities: Capabilities,
    requester: &Requester,
    job: Job,
) -> ApiResult<Job> {
    let mut job = prepare_job(jobs, requester, job)?;
    if capabilities.assigns_ids {
        job.id = HYPOTHETICAL_JOB_ID;
    }
    if !capabilities.accepts_submissions {
        jobs.importer().clear_unknown_account_and_qos(&mut job);
        apply_external_defaults(&mut job, jobs.policy(), inventory);
    }
    if !capabilities.follows_decisions
        && let Ok(resolved) = jobs.validate_job(&job)
    {
        job.fixed_priority = estimate_external_priority(jobs, &job, &resolved);
    }
    Ok(job)
}

fn apply_external_defaults(job: &mut Job, policy: &Policy, inventory: &Inventory) {
    let partitions = policy.resolve_partitions();
    let default_partition =
        partitions.iter().find(|(_, rules)| rules.default).map(|(name, _)| name);
    let defaults = &inventory.job_defaults;
    let defaults = job.partitions.first().or(default_partition).and_then(|name| defaults.get(name));
    let (defaults, request) = (defaults.copied().unwrap_or_default(), &mut job.request);
    if let Cpus::Share { at_least } = request.cpus {
        let cpus_for_gpus = defaults.cpus_per_gpu.saturating_mul(request.gpus.into());
        request.cpus = Cpus::Exactly(at_least.max(cpus_for_gpus));
    }
    if request.memory == Memory::Share {
        let per_gpu = defaults.memory_per_gpu.filter(|_| request.gpus > 0);
        request.memory = per_gpu.map_or(defaults.memory, Memory::PerGpu);
    }
}

/// Estimates the priority from that of the most similar active job, minus its age term and with
/// this user's fair-share factor. Weights that the core does not model, such as those of
/// partitions and QOS, are thereby included.
fn estimate_external_priority(jobs: &mut Jobs, job: &Job, resolved: &ResolvedJob) -> Option<f64> {
    let now = jobs.now();
    let (core, table) = (jobs.core(), jobs.table());
    let similarity = |record: &&JobRecord| {
        let other = &record.metadata.resolved;
        let same_partition_and_qos =
            (other.partitions == resolved.partitions, other.qos == resolved.qos);
        (same_partition_and_qos, record.job.user == job.user, record.job.id)
    };
    let ranked = table.iter().filter(|it| it.job.fixed_priority > Some(0.0));
    let most_similar = ranked.max_by_key(similarity)?;
    let shares = core.list_shares();
    let factor = |account: &Name, user: &Name| {
        let mut rows = shares.iter().filter(|row| row.account == *account);
        rows.find(|row| row.user.as_ref() == Some(user)).and_then(|row| row.factor).unwrap_or(1.0)
    };
    let fair_share_difference = factor(&resolved.account, &job.user)
        - factor(&most_similar.metadata.resolved.account, &most_similar.job.user);
    let weights = &core.policy().priority.multifactor;
    let ranked_at = most_similar.run_state.run.as_ref().map_or(now, |run| run.start);
    let age = (ranked_at - most_similar.job.submitted).as_f64() / weights.max_age.as_f64();
    let nice = f64::from(most_similar.job.nice) - f64::from(job.nice);
    let adjustment = weights.fair_share * fair_share_difference - weights.age * age.min(1.0) + nice;
    // At equal priority the newer job goes second, so subtract 1.
    Some(most_similar.job.fixed_priority? + adjustment - 1.0)
}
