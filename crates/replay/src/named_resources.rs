//! Reduces a job's generic resources and licenses to those that the replayed cluster has. A trace
//! often names more than a cluster description does, and skipping such jobs would remove their load.

use std::collections::{BTreeMap, BTreeSet};

use slotwise_core::{Cluster, Gres, GresId, Job, Name, Policy, Request};
use slotwise_formats::trace::TraceAnomaly;
use slotwise_formats::{gres, license};

/// The generic resources and licenses that a replay can allocate.
pub(crate) struct ResourceCatalog {
    gres: BTreeSet<GresId>,
    licenses: BTreeMap<Name, u32>,
}

impl ResourceCatalog {
    pub fn new(cluster: &Cluster, policy: &Policy) -> ResourceCatalog {
        let gres = cluster.nodes().iter().flat_map(|node| &node.gres);
        ResourceCatalog {
            gres: gres.map(|gres| gres.id.clone()).collect(),
            licenses: policy.licenses.clone(),
        }
    }

    /// Removes from `request` what the catalog lacks. Returns the kinds of change.
    pub fn adapt_request(&self, request: &mut Request) -> BTreeSet<TraceAnomaly> {
        let mut anomalies = BTreeSet::new();
        if !request.gres.is_empty() {
            let adapted = request.gres.iter().filter_map(|it| self.adapt_gres(it, &mut anomalies));
            request.gres = gres::merge_overlapping(adapted);
        }
        for (name, count) in std::mem::take(&mut request.licenses) {
            let Some((name, total)) = license::find_declared(&self.licenses, &name) else {
                anomalies.insert(TraceAnomaly::UnknownLicense);
                continue;
            };
            // Names that differ in letter case can resolve to one license.
            let count = request.get_license_count(name).saturating_add(count);
            anomalies.extend((count > total).then_some(TraceAnomaly::TooManyLicenses));
            request.licenses.insert(name.clone(), count.min(total));
        }
        anomalies
    }

    fn adapt_gres(&self, gres: &Gres, anomalies: &mut BTreeSet<TraceAnomaly>) -> Option<Gres> {
        let is_known = |id: &GresId| self.gres.iter().any(|known| id.includes(known));
        let untyped = GresId { model: None, ..gres.id.clone() };
        if is_known(&gres.id) {
            Some(gres.clone())
        } else if is_known(&untyped) {
            anomalies.insert(TraceAnomaly::UnknownGresType);
            Some(Gres { id: untyped, count: gres.count })
        } else {
            anomalies.insert(TraceAnomaly::UnknownGres);
            None
        }
    }
}

/// Returns the variants of `job` to try if no nodes satisfy it, each with the kinds of change: without
/// its constraint, without its generic resources, and without both.
pub(crate) fn iter_relaxations(job: &Job) -> impl Iterator<Item = (Job, &'static [TraceAnomaly])> {
    use TraceAnomaly::{UnsatisfiableConstraint as Constraint, UnsatisfiableGres as Gres};
    let relax = |changes: &'static [TraceAnomaly]| {
        let mut job = job.clone();
        let is_changed = changes.iter().all(|change| match change {
            Constraint => job.request.constraint.take().is_some(),
            _ => !std::mem::take(&mut job.request.gres).is_empty(),
        });
        is_changed.then_some((job, changes))
    };
    [&[Constraint][..], &[Gres], &[Constraint, Gres]].into_iter().filter_map(relax)
}
