//! The Slurm view of a node.

use slotwise_api::{ClusterView, MaintenanceView, NodeView};
use slotwise_core::{Gres, NodeState};
use slotwise_formats::gres;

use crate::{job, timestamp, tres};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Maintenance,
    Draining,
    Drained,
    Down,
    Mixed,
    Allocated,
    Idle,
}

impl State {
    pub const ALL: [State; 7] = {
        use State::*;
        [Maintenance, Draining, Drained, Down, Mixed, Allocated, Idle]
    };

    pub fn from_node(node: &NodeView, cluster: &ClusterView) -> State {
        let covers = |window: &MaintenanceView| {
            is_active(window) && (window.nodes.is_empty() || window.nodes.contains(&node.node.name))
        };
        match (node.state, State::from_load(node)) {
            (NodeState::Down, _) => State::Down,
            (NodeState::Drained, State::Idle) => State::Drained,
            (NodeState::Drained, _) => State::Draining,
            (NodeState::Up, State::Idle) if cluster.maintenance.iter().any(covers) => {
                State::Maintenance
            }
            (NodeState::Up, load) => load,
        }
    }

    pub fn from_load(node: &NodeView) -> State {
        match node.allocated.cpus {
            0 => State::Idle,
            used if (used as u32) < node.node.cpus => State::Mixed,
            _ => State::Allocated,
        }
    }

    /// Returns the short and long state names.
    pub fn names(self) -> [&'static str; 2] {
        match self {
            State::Maintenance => ["maint", "maint"],
            State::Draining => ["drng", "draining"],
            State::Drained => ["drain", "drained"],
            State::Down => ["down", "down"],
            State::Mixed => ["mix", "mixed"],
            State::Allocated => ["alloc", "allocated"],
            State::Idle => ["idle", "idle"],
        }
    }

    pub fn is_schedulable(self) -> bool {
        self >= State::Mixed
    }
}

pub fn is_active(window: &MaintenanceView) -> bool {
    (window.start..window.end).contains(&timestamp::now())
}

pub fn format_features(node: &NodeView) -> String {
    or_null(job::join_names(&node.node.features).into())
}

pub fn format_gres(node: &NodeView) -> String {
    let items: Vec<String> = node.node.iter_gres().map(|gres| tres::format_gres(&gres)).collect();
    or_null(items.join(","))
}

pub fn format_gres_used(node: &NodeView) -> String {
    let usage = node.list_gres_usage().into_iter();
    or_null(gres::format_list(usage.map(|usage| Gres { id: usage.id, count: usage.allocated })))
}

/// Formats why the node, or some of its GPUs, is unavailable.
pub fn format_reason(node: &NodeView) -> Option<String> {
    let causes: Vec<String> =
        node.note.iter().map(|note| note.text.clone()).chain(node.list_faults()).collect();
    (!causes.is_empty()).then(|| causes.join("; "))
}

pub fn or_null(text: String) -> String {
    if text.is_empty() { "(null)".into() } else { text }
}
