//! Job submission.

use slotwise_api::{ApiError, Submit, Submitted, limits};
use slotwise_core::{Hold, Job, JobId, PendingReason, ResolvedJob};
use slotwise_render::Describe;
use slotwise_store::JobRecord;

use crate::error::ApiResult;
use crate::flexible_defaults::describe_implied_limit;
use crate::jobs::{JobTable, Jobs, NewJob};
use crate::requester::Requester;

pub fn submit_job(jobs: &mut Jobs, requester: &Requester, call: Submit) -> ApiResult<Submitted> {
    let (Submit { job, details, payload, token }, caller) = (call, requester.caller());
    if let Some(token) = &token
        && let Some(id) = jobs.table().find_job_by_token(caller.uid, token)?
    {
        return build_repeated_reply(jobs.table(), id);
    }
    if jobs.table().count_for_uid(caller.uid) >= limits::MAX_QUEUED_JOBS {
        let what = "the number of this user's jobs in the queue, an array counting as one,";
        return Err(ApiError::TooLarge { what: what.into(), limit: limits::MAX_QUEUED_JOBS });
    }
    let job = prepare_job(jobs, requester, job)?;
    let (id, requests_mail) = (job.id, details.mail.is_some());
    let resolved = jobs.submit(caller, NewJob { job, details, payload, token })?;
    let notices = collect_notices(jobs, id, &resolved, requests_mail);
    Ok(Submitted { notices, ..Submitted::from_resolved(id, &resolved) })
}

pub fn validate_job(jobs: &mut Jobs, requester: &Requester, job: Job) -> ApiResult<Submitted> {
    let job = prepare_job(jobs, requester, job)?;

    Ok(Submitted::from_resolved(job.id, &jobs.validate_job(&job)?))
}

/// Returns `job` as it would be if `requester` submitted it now. Also loads the final states of its
/// dependency targets into the core, and thus into later clones of it.
pub fn prepare_job(jobs: &mut Jobs, requester: &Requester, mut job: Job) -> ApiResult<Job> {
    if job.nice < 0 || job.fixed_priority.is_some() {
        requester.require_admin("raise a job's priority")?;
    }
    if !requester.is_admin() {
        job.hold = job.hold.and(Some(Hold::User));
    }
    job.id = jobs.ids().next_id();
    job.user = requester.name().clone();
    job.groups = requester.caller().groups.to_vec();
    job.submitted = jobs.now();
    jobs.resolve_dependency(&mut job)?;
    Ok(job)
}

/// Builds the reply to a retry of the submission that created job `id`.
fn build_repeated_reply(table: &JobTable, id: JobId) -> ApiResult<Submitted> {
    let to_reply = |record: &JobRecord| Submitted::from_resolved(id, &record.metadata.resolved);
    if let Some(record) = table.iter_by_id(id).next() {
        return Ok(to_reply(record));
    }
    let mut reply = Submitted { id, ..Submitted::default() };
    table.for_each_ended(id.into(), |record| reply = to_reply(record))?;
    Ok(reply)
}

fn collect_notices(
    jobs: &mut Jobs,
    id: JobId,
    resolved: &ResolvedJob,
    requests_mail: bool,
) -> Vec<String> {
    let mut notices = Vec::from_iter(describe_implied_limit(jobs, id.into()));
    let policy = jobs.policy();
    if requests_mail && !policy.jobs.sendmail.exists() {
        let sendmail = policy.jobs.sendmail.display();
        notices.push(format!("no mail will be sent, because this machine has no {sendmail}"));
    }
    let overlaps = policy.maintenance.values().any(|window| {
        window.end.0 > jobs.now()
            && resolved.time_limit.is_none_or(|it| jobs.now() + it > window.start.0)
    });
    if overlaps
        && let Some(reason @ PendingReason::Maintenance { .. }) =
            jobs.core().get_pending_reason(id.into())
    {
        notices.push(format!("the job will wait until after maintenance: {}", reason.describe()));
    }
    notices
}
