//! Normalization that is applied to the jobs of every trace format.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slotwise_core::{Constraint, Duration, Name, NameInterner, Time};

use super::{EndState, Format, Trace, TraceAnomalies, TraceAnomaly, TraceJob, resize};
use crate::{constraint, gres};

#[derive(Default)]
pub struct TraceBuilder {
    pub anomalies: TraceAnomalies,
    jobs: Vec<TraceJob>,
    names: NameInterner,
    /// `None` for a text that is not a constraint.
    constraints: FxHashMap<Name, Option<Arc<Constraint>>>,
    resized_ids: FxHashSet<Name>,
    interrupted_ids: FxHashSet<Name>,
}

impl TraceBuilder {
    /// The largest timestamp or duration that a trace may contain, in seconds: over 3,000 years.
    pub const MAX_SECONDS: i64 = 100_000_000_000;

    /// Returns the interned copy of `text`.
    pub fn intern(&mut self, text: &str) -> Name {
        self.names.intern(text)
    }

    pub fn intern_non_empty(&mut self, text: &str) -> Option<Name> {
        (!text.is_empty()).then(|| self.intern(text))
    }

    /// Parses the constraint `text` of job `id`. Jobs with the same text share the result.
    pub(crate) fn intern_constraint(&mut self, text: &str, id: &str) -> Option<Arc<Constraint>> {
        let name = self.intern_non_empty(text).filter(|_| text != "(null)")?;
        let parse = || constraint::parse(text).ok().map(Arc::new);
        let constraint = self.constraints.entry(name).or_insert_with(parse).clone();
        self.anomalies.add_if(constraint.is_none(), TraceAnomaly::InvalidConstraint, id);
        constraint
    }

    /// Whether a run of job `id` that was already added ended with a resize.
    pub(crate) fn was_resized(&self, id: &str) -> bool {
        self.resized_ids.contains(id)
    }

    /// Whether a run of job `id` that was already added ended with an interruption.
    pub(crate) fn was_interrupted(&self, id: &str) -> bool {
        self.interrupted_ids.contains(id)
    }

    /// Adds `job`, truncated at its time limit.
    pub fn add(&mut self, mut job: TraceJob) {
        if let Some(limit) = job.time_limit.filter(|limit| job.runtime > *limit) {
            self.anomalies.add(TraceAnomaly::PastLimit, &job.label);
            job.runtime = limit;
        }
        self.add_untruncated(job);
    }

    pub(crate) fn add_untruncated(&mut self, mut job: TraceJob) {
        if job.shape.total_cpus() == 0 {
            return self.anomalies.add(TraceAnomaly::NoSize, &job.label);
        }
        self.normalize_named_resources(&mut job);
        if job.user.is_empty() {
            self.anomalies.add(TraceAnomaly::NoUser, &job.label);
            job.user = self.intern("unknown");
        }
        self.anomalies.add_if(job.time_limit.is_none(), TraceAnomaly::NoLimit, &job.label);
        match job.end_state {
            EndState::Resized => _ = self.resized_ids.insert(job.label.clone()),
            EndState::Interrupted => _ = self.interrupted_ids.insert(job.label.clone()),
            _ => {}
        }
        self.jobs.push(job);
    }

    /// Removes GPU shares and counts of 0, and merges generic resources that overlap.
    fn normalize_named_resources(&mut self, job: &mut TraceJob) {
        let Some(mut named) = job.shape.named.take() else { return };
        named.gres = gres::merge_overlapping(named.gres);
        let share_count = named.gres.extract_if(.., |it| it.id.is_gpu_share()).count();
        // An exclusive job is allocated a node's GPUs and their shares, so it loses nothing.
        let loses_gpu = share_count > 0 && job.shape.gpus == 0;
        self.anomalies.add_if(loses_gpu, TraceAnomaly::GpuShare, &job.label);
        named.licenses.retain(|_, count| *count > 0);
        job.shape.named = named.into_non_empty();
    }

    /// Sets the run time of unfinished jobs that have none, as if they ended at `end`.
    pub(crate) fn truncate_unfinished_at(&mut self, end: Time) {
        let unfinished = self.jobs.iter_mut().filter(|job| job.end_state == EndState::Unfinished);
        for job in unfinished.filter(|job| job.runtime == Duration::ZERO) {
            let elapsed =
                job.recorded.as_ref().map_or(Duration::ZERO, |recorded| end - recorded.start);
            job.runtime = elapsed.clamp(Duration::ZERO, job.time_limit.unwrap_or(Duration::MAX));
        }
    }

    pub fn finish(mut self, format: Format) -> Trace {
        self.names = NameInterner::default();
        resize::merge_resized_runs(&mut self.jobs, &self.resized_ids, &mut self.anomalies);
        // Accounting records are ordered by id or end, so only the other formats are expected to be
        // sorted.
        for pair in self.jobs.windows(2).filter(|_| !format.is_accounting()) {
            let is_out_of_order = pair[1].submitted < pair[0].submitted;
            self.anomalies.add_if(is_out_of_order, TraceAnomaly::Unsorted, &pair[1].label);
        }
        // `sort_by_cached_key` is stable and does not allocate a second copy of the jobs.
        self.jobs.sort_by_cached_key(|job| job.submitted);
        self.deduplicate_runs();
        Trace { format, jobs: self.jobs, anomalies: self.anomalies, ..Trace::default() }
    }

    /// Drops duplicate runs, as from overlapping exports, and relabels further runs of the same id.
    fn deduplicate_runs(&mut self) {
        let jobs = &mut self.jobs;
        let mut latest_by_label =
            FxHashMap::with_capacity_and_hasher(jobs.len(), Default::default());
        let mut kept_count = 0;
        for index in 0..jobs.len() {
            match latest_by_label.entry(jobs[index].label.clone()) {
                Entry::Vacant(entry) => drop(entry.insert((kept_count, 1))),
                Entry::Occupied(mut entry) => {
                    let (earlier_index, run_count) = *entry.get();
                    if is_same_run(&jobs[earlier_index], &jobs[index]) {
                        self.anomalies.add(TraceAnomaly::Duplicate, entry.key());
                        if jobs[earlier_index].end_state == EndState::Unfinished {
                            jobs[earlier_index].runtime =
                                jobs[earlier_index].runtime.max(jobs[index].runtime);
                            jobs[earlier_index].end_state = jobs[index].end_state;
                        }
                        continue;
                    }
                    self.anomalies.add(TraceAnomaly::RepeatedId, entry.key());
                    jobs[index].label = format!("{}~{}", entry.key(), run_count + 1).into();
                    entry.insert((kept_count, run_count + 1));
                }
            }
            jobs.swap(kept_count, index);
            kept_count += 1;
        }
        jobs.truncate(kept_count);
    }
}

fn is_same_run(a: &TraceJob, b: &TraceJob) -> bool {
    let is_either_unfinished = [a.end_state, b.end_state].contains(&EndState::Unfinished);
    (a.submitted, &a.user, &a.shape, &a.recorded) == (b.submitted, &b.user, &b.shape, &b.recorded)
        && (is_either_unfinished || a.runtime == b.runtime)
}
