//! Changes to the cluster that the policy does not fit.

use slotwise_api::{GetCluster, Reload};
use slotwise_core::NodeState::{self, Down, Up};
use slotwise_engine::Event;
use slotwise_model::NodeStateReason;

use crate::harness::*;

#[track_caller]
fn assert_nodes(daemon: &Daemon, expected: &[(&str, NodeState)]) {
    let nodes = daemon.call(GetCluster {}).nodes;
    assert_eq!(Vec::from_iter(nodes.iter().map(|view| (&*view.node.name, view.state))), expected);
}

#[test]
fn rejected_inventory_still_sets_node_states_and_applies_after_a_reload() {
    let daemon = Daemon::start(STEERING);
    daemon.send(Event::Inventory(build_inventory(&["n1", "n2"])));
    daemon.write_policy("[partitions.small]\nnodes = 'n2'\ndefault = true");
    daemon.call(Reload {});

    let mut inventory = build_inventory(&["n1", "n3"]);
    inventory.unavailable.insert("n1".into(), (Down, NodeStateReason::default()));
    daemon.send(Event::Inventory(inventory));
    assert_nodes(&daemon, &[("n1", Down), ("n2", Down)]);

    daemon.send(Event::Inventory(build_inventory(&["n1", "n3"])));
    assert_nodes(&daemon, &[("n1", Up), ("n2", Down)]);

    daemon.write_policy("[partitions.small]\nnodes = 'n3'\ndefault = true");
    daemon.call(Reload {});
    assert_nodes(&daemon, &[("n1", Up), ("n3", Up)]);
}
