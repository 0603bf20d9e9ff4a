//! Caches of one entry, which suffice because consecutive jobs are usually similar.

use std::sync::Arc;

use slotwise_core::{JobId, ResolvedJob};
use slotwise_model::Payload;
use slotwise_store::{JobMetadata, Reader};

#[derive(Default)]
pub struct PayloadCache(Option<(JobId, Arc<Payload>)>);

impl PayloadCache {
    pub fn insert(&mut self, job: JobId, payload: Arc<Payload>) {
        self.0 = Some((job, payload));
    }

    pub fn get_or_load(
        &mut self,
        job: JobId,
        store: &Reader,
    ) -> slotwise_store::Result<Option<Arc<Payload>>> {
        if self.0.as_ref().is_none_or(|(cached_job, _)| *cached_job != job) {
            self.0 = store.get_payload(job)?.map(|payload| (job, Arc::new(payload)));
        }
        Ok(self.0.as_ref().map(|(_, payload)| payload.clone()))
    }
}

#[derive(Default)]
pub struct MetadataInterner(Option<Arc<JobMetadata>>);

impl MetadataInterner {
    /// Reuses the previous `JobMetadata`, or at least its `details`, if equal to `metadata`.
    pub fn intern(&mut self, mut metadata: JobMetadata) -> Arc<JobMetadata> {
        match &self.0 {
            Some(last) if **last == metadata => return last.clone(),
            Some(last) if last.details == metadata.details => {
                metadata.details = last.details.clone()
            }
            _ => {}
        }
        self.0.insert(Arc::new(metadata)).clone()
    }

    /// Interns a copy of `metadata` that has other `resolved` values.
    pub fn intern_resolved(
        &mut self,
        metadata: &JobMetadata,
        resolved: ResolvedJob,
    ) -> Arc<JobMetadata> {
        self.intern(JobMetadata { resolved, ..metadata.clone() })
    }
}
