//! Maintenance windows and advance reservations, resolved against the cluster.

use fixedbitset::FixedBitSet;

use crate::cluster::NodeCapacity;
use crate::policy::{AdvanceReservation, Maintenance, NodeList};
use crate::{Cluster, Name, NodeId, ReservationOwner, ResourceVector, Window};

/// Resources that ordinary jobs may not use during a window.
#[derive(Debug)]
pub(crate) struct ResolvedWindow {
    pub name: Name,
    pub window: Window,
    /// The reserved amounts of each node, in order of node.
    pub amounts: Vec<(NodeId, ResourceVector)>,
    pub nodes: FixedBitSet,
    pub reservation: Option<AdvanceReservation>,
}

impl ResolvedWindow {
    pub fn new(name: &Name, rules: &Maintenance, cluster: &Cluster) -> ResolvedWindow {
        let nodes = cluster.build_node_set(NodeList::resolve(rules.nodes.as_ref(), cluster));
        let reservation = rules.reservation.as_deref().cloned();
        let get_amounts = |id: NodeId| {
            let node = cluster.node(id);
            let part = reservation.as_ref().and_then(|it| it.partial_nodes.get(&node.name));
            (id, part.map_or_else(|| NodeCapacity::new(node).amounts, |it| node.to_vector(it)))
        };
        ResolvedWindow {
            name: name.clone(),
            window: Window { start: rules.start.0, end: rules.end.0 },
            amounts: nodes.ones().map(|node| get_amounts(NodeId(node as u32))).collect(),
            nodes,
            reservation,
        }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains(node.index())
    }

    pub fn get_amounts(&self, node: NodeId) -> Option<&ResourceVector> {
        let index = self.amounts.binary_search_by_key(&node, |(id, _)| *id).ok()?;
        Some(&self.amounts[index].1)
    }

    pub fn to_owner(&self) -> ReservationOwner {
        match &self.reservation {
            Some(reservation) if !reservation.is_maintenance => {
                ReservationOwner::AdvanceReservation(self.name.clone())
            }
            _ => ReservationOwner::Maintenance(self.name.clone()),
        }
    }
}
