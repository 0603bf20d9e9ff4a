//! The search on the Nodes and Plan pages.

use rustc_hash::FxHashSet;
use slotwise_api::NodeView;
use slotwise_core::{Name, NodeState};

use super::error::HttpError;
use super::search::{Term, parse_terms};
use super::source::ClusterSnapshot;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Node,
    State,
    Partition,
    Feature,
    Gres,
    User,
    Account,
    Job,
    Reason,
}

const FIELDS: [(&str, Field); 10] = [
    ("node", Field::Node),
    ("name", Field::Node),
    ("state", Field::State),
    ("partition", Field::Partition),
    ("feature", Field::Feature),
    ("gres", Field::Gres),
    ("user", Field::User),
    ("account", Field::Account),
    ("job", Field::Job),
    ("reason", Field::Reason),
];

/// Returns the nodes that match every term of `search`.
pub fn find_matching_nodes<'a>(
    snapshot: &'a ClusterSnapshot,
    search: &str,
) -> Result<Vec<&'a NodeView>, HttpError> {
    let mut nodes = Vec::from_iter(&snapshot.cluster.nodes);
    for term in parse_terms(search, &FIELDS)? {
        let partitions = snapshot.cluster.partitions.iter();
        let partitions = partitions.filter(|partition| term.matches_whole(&partition.name));
        let partition_nodes = partitions.flat_map(|partition| &partition.nodes).collect();
        let matcher = NodeMatcher { snapshot, term: &term, partition_nodes };
        nodes.retain(|view| match term.field {
            Some(field) => matcher.matches_field(view, field),
            None => FIELDS.iter().any(|(_, field)| matcher.matches_field(view, *field)),
        });
    }
    Ok(nodes)
}

struct NodeMatcher<'a> {
    snapshot: &'a ClusterSnapshot,
    term: &'a Term<Field>,
    /// The nodes of the partitions that `term` names.
    partition_nodes: FxHashSet<&'a Name>,
}

impl NodeMatcher<'_> {
    fn matches_field(&self, view: &NodeView, field: Field) -> bool {
        let (node, term) = (&view.node, self.term);
        let mut jobs = view.jobs.iter().filter_map(|job| self.snapshot.queue.get(*job));
        match field {
            Field::Node => term.matches(&node.name),
            Field::State => self.matches_state(view),
            Field::Partition => self.partition_nodes.contains(&node.name),
            Field::Feature => node.features.iter().any(|feature| term.matches(feature)),
            Field::Gres => node.iter_gres().any(|gres| {
                term.matches_whole(&gres.id.to_string())
                    || term.matches_whole(&gres.id.name)
                    || gres.id.model.is_some_and(|model| term.matches(&model))
            }),
            Field::User => jobs.any(|job| term.matches_whole(&job.owner.name)),
            Field::Account => jobs.any(|job| term.matches_whole(&job.account)),
            // A plain number is part of a node's name.
            Field::Job => term.field.is_some() && jobs.any(|job| term.matches_job_id(job)),
            Field::Reason => view.note.as_ref().is_some_and(|note| {
                let mut words = note.text.split(|it: char| !it.is_alphanumeric());
                term.matches_whole(&note.text) || words.any(|word| term.matches_whole(word))
            }),
        }
    }

    /// Accepts the state that the page shows, and `sinfo`'s names.
    fn matches_state(&self, view: &NodeView) -> bool {
        let (capacity, allocated) = (view.node.capacity(), &view.allocated);
        let slurm_names: &[&str] = match view.state {
            NodeState::Down => &[],
            NodeState::Drained => &["drain"],
            NodeState::Up if allocated.cpus == 0 => &["idle"],
            NodeState::Up if allocated.cpus < capacity.cpus => &["mixed", "mix"],
            NodeState::Up => &["allocated", "alloc"],
        };
        // The plain word also finds each tile that reads "2 idle".
        let idle_count = match capacity.gpu_count() {
            0 => capacity.cpus - allocated.cpus,
            gpu_count => gpu_count - allocated.gpu_count(),
        };
        let is_partly_idle = view.state == NodeState::Up && idle_count > 0;
        self.term.matches_whole(view.get_state_name())
            || slurm_names.iter().any(|name| self.term.matches_whole(name))
            || (is_partly_idle && self.term.field.is_none() && self.term.matches_whole("idle"))
    }
}
