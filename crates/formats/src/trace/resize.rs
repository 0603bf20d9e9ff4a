//! Merges the accounting records of a job that changed its size. Slurm ends a record at each resize,
//! and begins another.

use rustc_hash::FxHashSet;
use slotwise_core::{Duration, Name, Time};

use super::{EndState, Shrink, TraceAnomalies, TraceAnomaly, TraceJob};

/// Merges each of `jobs` that ended with a resize, whose labels are `ids`, with its continuation.
pub(super) fn merge_resized_runs(
    jobs: &mut Vec<TraceJob>,
    ids: &FxHashSet<Name>,
    anomalies: &mut TraceAnomalies,
) {
    if ids.is_empty() {
        return;
    }
    let mut parts: Vec<TraceJob> = jobs.extract_if(.., |job| ids.contains(&job.label)).collect();
    parts.sort_by_key(|part| (part.label.clone(), get_start(part) + part.runtime));
    // Overlapping exports repeat a part, and may also have it from before it ended.
    parts.dedup_by(|later, earlier| {
        let is_repeated = (&later.label, &later.shape, &later.recorded)
            == (&earlier.label, &earlier.shape, &earlier.recorded);
        if is_repeated {
            anomalies.add(TraceAnomaly::Duplicate, &later.label);
            if later.end_state != EndState::Unfinished || later.runtime > earlier.runtime {
                std::mem::swap(later, earlier);
            }
        }
        is_repeated
    });
    for part in parts {
        let is_continued =
            |job: &&mut TraceJob| job.end_state == EndState::Resized && job.label == part.label;
        let separate_job = match jobs.last_mut().filter(is_continued) {
            Some(job) => append_part(job, part, anomalies),
            None => Some(part),
        };
        jobs.extend(separate_job);
    }
}

/// Extends `job` by `part`. Returns `part` instead if it has more nodes, because the scheduler cannot
/// enlarge a running job.
fn append_part(
    job: &mut TraceJob,
    mut part: TraceJob,
    anomalies: &mut TraceAnomalies,
) -> Option<TraceJob> {
    // Slurm 22.05 gives every part the job's first start. Other releases give the time of the resize.
    if get_start(&part) == get_start(job) {
        part.runtime = Duration(part.runtime.0 - job.runtime.0).max(Duration::ZERO);
    }
    if part.shape.nodes > job.shrinks.last().map_or(job.shape.nodes, |shrink| shrink.nodes) {
        anomalies.add(TraceAnomaly::Grew, &job.label);
        job.end_state = EndState::Interrupted;
        part.submitted = get_start(job) + job.runtime;
        part.recorded.iter_mut().for_each(|run| run.start = part.submitted);
        return Some(part);
    }
    anomalies.add_if(job.shrinks.is_empty(), TraceAnomaly::Shrank, &job.label);
    let shrink = Shrink { after: job.runtime, nodes: part.shape.nodes };
    job.shrinks = job.shrinks.iter().copied().chain([shrink]).collect();
    job.runtime = Duration(job.runtime.0.saturating_add(part.runtime.0));
    (job.time_limit, job.end_state) = (part.time_limit, part.end_state);
    None
}

fn get_start(job: &TraceJob) -> Time {
    job.recorded.as_ref().map_or(job.submitted, |run| run.start)
}
