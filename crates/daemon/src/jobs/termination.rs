//! Derives a run's final state from the engine's result and the requested termination.

use slotwise_core::{Duration, PendingReason};
use slotwise_engine::RunResult;
use slotwise_model::{Exit, JobState};
use slotwise_store::{JobRecord, PendingTermination};

/// If the start was refused, returns the pending reason and the retry delay.
pub fn get_start_refusal(result: &RunResult) -> Option<(PendingReason, Duration)> {
    match result {
        RunResult::Refused { cause, retry_after } => {
            Some((PendingReason::StartRefused { cause: cause.as_str().into() }, *retry_after))
        }
        RunResult::ExternalLimit { code, retry_after } => {
            Some((PendingReason::External { code: code.clone() }, *retry_after))
        }
        _ => None,
    }
}

pub fn resolve_termination(record: &JobRecord, result: RunResult) -> PendingTermination {
    let observed = classify_run_result(result, record.is_requeueable());
    match record.run_state.termination.as_deref().cloned() {
        // The process holding an allocation sees only that its command was killed, not why.
        Some(PendingTermination { exit: Some(_), .. }) if observed.state.is_overrun() => observed,
        Some(requested) => {
            PendingTermination { exit: requested.exit.or(observed.exit), ..requested }
        }
        None => observed,
    }
}

/// The end of a run that a restored backup lists as running, and of which the engine has no record.
pub fn build_lost_termination(record: &JobRecord) -> PendingTermination {
    let cause = "it ended after the backup that was restored, so its result is unknown";
    let lost = classify_run_result(RunResult::Rebooted, record.is_requeueable());
    PendingTermination { cause: Some(cause.into()), ..lost }
}

/// Maps `result` to a final state, assuming that no termination was requested.
fn classify_run_result(result: RunResult, requeueable: bool) -> PendingTermination {
    const FAILURE: Exit = Exit { code: 1, signal: 0 };
    let (state, exit, cause) = match result {
        RunResult::Exited(exit) if exit.is_success() => (JobState::Completed, exit, None),
        RunResult::Exited(exit) => (JobState::Failed, exit, None),
        RunResult::TimedOut(exit) => (JobState::Timeout, exit, None),
        RunResult::OutOfMemory(exit) => (JobState::OutOfMemory, exit, None),
        RunResult::CouldNotStart(cause) | RunResult::Lost(cause) => {
            (JobState::Failed, FAILURE, Some(cause))
        }
        RunResult::Refused { .. } | RunResult::ExternalLimit { .. } => {
            (JobState::Failed, Exit::default(), None)
        }
        RunResult::Rebooted => {
            (JobState::NodeFail, FAILURE, Some("the machine went down during the run".into()))
        }
    };
    let requeue = requeueable && state == JobState::NodeFail;
    PendingTermination { state, requeue, cause, exit: Some(exit), ..PendingTermination::default() }
}
