//! Converts job records to the views that clients receive.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use slotwise_api::{JobAttributes, JobView, PendingStatus};
use slotwise_core::{Array, Cpus, JobRef, PendingReason, Resources, TaskSet};
use slotwise_model::JobState;
use slotwise_render::ReasonCode;
use slotwise_store::JobRecord;

/// A job's pending reason, tier and priority.
#[derive(Clone, Default)]
pub struct QueueStatus {
    pub pending: Option<PendingStatus>,
    pub tier: i32,
    pub priority: f64,
}

impl QueueStatus {
    /// The status of a job that runs in the core, and that an external scheduler has yet to start.
    pub fn starting() -> QueueStatus {
        let reason = PendingReason::Starting;
        let code = reason.reason_code().into();
        let pending =
            PendingStatus { code, reason: Some(reason), planned_start: None, is_external: true };
        QueueStatus { pending: Some(pending), ..QueueStatus::default() }
    }
}

/// Builds job views. Views of similar jobs share one `JobAttributes`.
pub struct ViewBuilder {
    include_details: bool,
    /// The latest attributes for each hash of the fields in which jobs most often differ.
    attribute_cache: FxHashMap<u64, Arc<JobAttributes>>,
}

impl ViewBuilder {
    pub fn new(include_details: bool) -> ViewBuilder {
        ViewBuilder { include_details, attribute_cache: FxHashMap::default() }
    }

    /// `job_ref` is the record's own reference, or one of the array tasks that it represents.
    pub fn build_view(
        &mut self,
        record: &JobRecord,
        job_ref: JobRef,
        queue_status: QueueStatus,
    ) -> JobView {
        let JobRecord { job, metadata, run_state, .. } = record;
        let tasks = || {
            job_ref.task.map_or_else(|| record.tasks(), |task| TaskSet::from_range(task, task, 1))
        };
        let is_pending = queue_status.pending.is_some();
        let attributes = JobAttributes {
            state: if is_pending { JobState::Pending } else { record.state },
            external_id: run_state.external_id.clone(),
            owner: metadata.owner.clone(),
            account: metadata.resolved.account.clone(),
            qos: metadata.resolved.qos.clone(),
            partitions: metadata.resolved.partitions.clone(),
            tier: queue_status.tier,
            request: job.request.clone(),
            per_node: get_per_node(record),
            time_limit: metadata.resolved.time_limit,
            min_time_limit: job.min_time_limit,
            nice: job.nice,
            begin: job.begin,
            dependency: job.dependency.clone(),
            array: job
                .array
                .as_ref()
                .map(|array| Array { tasks: tasks(), throttle: array.throttle }),
            no_requeue: job.no_requeue,
            batch: metadata.batch,
            restarts: record.restarts,
            pending: queue_status.pending,
            run: run_state.run.as_deref().filter(|_| !is_pending).cloned(),
            end: run_state.end.as_deref().cloned(),
            details: self.include_details.then(|| metadata.details.clone()),
        };
        JobView {
            job: job_ref,
            raw_id: record.raw_id,
            name: job.name.clone(),
            submitted: job.submitted,
            priority: queue_status.priority,
            attributes: self.intern_attributes(attributes),
        }
    }

    fn intern_attributes(&mut self, attributes: JobAttributes) -> Arc<JobAttributes> {
        if attributes.run.is_some() || attributes.external_id.is_some() {
            return Arc::new(attributes);
        }
        let code = attributes.pending.as_ref().map(|pending| &pending.code);
        let key_fields = (
            attributes.owner.uid(),
            &attributes.request,
            attributes.time_limit,
            &attributes.partitions,
            code,
        );
        let digest = FxBuildHasher.hash_one(key_fields);
        if let Some(shared) =
            self.attribute_cache.get(&digest).filter(|cached| ***cached == attributes)
        {
            return shared.clone();
        }
        let attributes = Arc::new(attributes);
        self.attribute_cache.insert(digest, attributes.clone());
        attributes
    }
}

/// A job that left its cores to the scheduler may have started with fewer than were resolved.
fn get_per_node(JobRecord { job, metadata, run_state, .. }: &JobRecord) -> Resources {
    let resolved = metadata.resolved.per_node.clone();
    match (job.request.cpus, run_state.run.as_ref().and_then(|run| run.nodes.first())) {
        (Cpus::Share { .. }, Some(node)) => {
            Resources { cpus: node.resources.cpus, memory_mb: node.resources.memory_mb, ..resolved }
        }
        _ => resolved,
    }
}
