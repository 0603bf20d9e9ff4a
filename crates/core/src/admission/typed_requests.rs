//! A limit on one type of a generic resource counts a request with no type as if it took as many of
//! that type as it could. So that this blocks no job that another type would serve, such a job also
//! gets a route for each type.

use std::collections::BTreeSet;

use crate::limits::LimitSet;
use crate::resolved_config::ResolvedConfig;
use crate::{GresId, Node, Request};

/// Returns `request` with each type of each resource that it leaves untyped and that has a limit on
/// one type.
pub(super) fn list_typed_requests(
    request: &Request,
    limits: &LimitSet,
    config: &ResolvedConfig,
) -> Vec<Request> {
    let list_types = |untyped: &GresId| {
        let nodes = limits.limits_one_type_of(untyped).then(|| config.iter_example_nodes());
        let ids = nodes.into_iter().flatten().flat_map(Node::iter_gres).map(|gres| gres.id);
        BTreeSet::from_iter(ids.filter(|id| id.model.is_some() && untyped.includes(id)))
    };
    let mut requests = Vec::new();
    if request.gpus > 0 && request.gpu_model.is_none() && !config.limited_kinds.is_empty() {
        let types = list_types(&GresId::from_gpu_model(None)).into_iter();
        requests.extend(types.map(|id| Request { gpu_model: id.model, ..request.clone() }));
    }
    for (index, gres) in request.gres.iter().enumerate().filter(|(_, it)| it.id.model.is_none()) {
        for id in list_types(&gres.id) {
            let mut typed = request.clone();
            typed.gres[index].id = id;
            requests.push(typed);
        }
    }
    requests
}
