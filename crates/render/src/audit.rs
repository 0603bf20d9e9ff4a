//! The reasons in the audit log.

use std::fmt;

use slotwise_api::{Action, MaintenanceView, SetNodeState};
use slotwise_core::{Name, NodeState, StartKind, Time, hostlist};
use slotwise_model::RunView;

use crate::Describe;

/// Says why a job that was submitted at `submitted` starts as `run`, and where.
pub fn describe_start(run: &RunView, submitted: Time) -> String {
    let cause = match run.kind {
        StartKind::InOrder => "first in priority order",
        StartKind::Backfilled => "backfilled ahead of a job of higher priority",
        StartKind::FromPool => "entitled to the interactive reserve",
        StartKind::Borrowed => "borrows the idle interactive reserve",
        StartKind::AsOwner => "owns the buy-in nodes",
        StartKind::AsGuest => "a guest on idle buy-in nodes",
        StartKind::InReservation => "entitled to an advance reservation",
        StartKind::External => "not chosen by Slotwise",
    };
    let nodes: Vec<Name> = run.nodes.iter().map(|it| it.node.clone()).collect();
    let (nodes, wait) = (hostlist::compress(&nodes), run.start.max(submitted) - submitted);
    format!("{cause}; on {nodes} in partition {}, {wait} after submission", run.partition)
}

impl Describe for Action {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Cancel => write!(f, "cancelled the job"),
            Action::Signal { signal, .. } => write!(f, "sent signal {signal} to the job"),
            Action::Hold { .. } => write!(f, "held the job"),
            Action::Release => write!(f, "released the job's hold"),
            Action::Requeue { hold: false } => write!(f, "requeued the job"),
            Action::Requeue { hold: true } => write!(f, "requeued and held the job"),
            Action::Finish(_) => write!(f, "ended the allocation"),
            Action::Update(update) => {
                let mut fields = serde_json::json!(update);
                if let Some(fields) = fields.as_object_mut() {
                    fields.retain(|_, value| !value.is_null());
                }
                write!(f, "updated the job: {fields}")
            }
        }
    }
}

impl Describe for SetNodeState {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = hostlist::compress(&self.nodes);
        match self.state {
            NodeState::Up => write!(f, "resumed {nodes}"),
            NodeState::Drained => write!(f, "drained {nodes}: {}", self.reason),
            NodeState::Down => write!(f, "set {nodes} down: {}", self.reason),
        }
    }
}

impl Describe for MaintenanceView {
    fn write_description(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MaintenanceView { name, nodes, start, end, .. } = self;
        let nodes = if nodes.is_empty() { "all nodes".into() } else { hostlist::compress(nodes) };
        let [start, end] = [start, end]
            .map(|time| jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX));
        write!(f, "maintenance {name} of {nodes} from {start} to {end}")
    }
}
