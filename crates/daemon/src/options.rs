//! The options of a daemon.

use std::net::SocketAddr;

use slotwise_api::Home;

pub struct Options {
    pub home: Home,
    /// The policy file was given explicitly, so it must exist.
    pub config_required: bool,
    /// Serve every user of the machine.
    pub site: bool,
    /// TCP address at which to also serve the cluster's other machines.
    pub listen: Option<SocketAddr>,
    /// Simulate the policy on the jobs of an engine that only watches.
    pub shadow: bool,
    /// The command line, if it has options that an automatically started daemon would lack.
    pub command: Option<String>,
}
