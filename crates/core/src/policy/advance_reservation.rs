//! An external scheduler's advance reservations: windows in which only some jobs may run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, Resources};

/// What distinguishes an advance reservation from a plain [`Maintenance`](super::Maintenance)
/// window.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdvanceReservation {
    /// It is described to users as maintenance.
    pub is_maintenance: bool,
    /// The reserved amounts of each node that is not reserved whole. An amount of 0 is shared with
    /// other jobs.
    pub partial_nodes: BTreeMap<Name, Resources>,
    /// A job that names the reservation may also run outside it.
    pub is_flexible: bool,
    /// The jobs that run in the reservation without naming it.
    pub attracts: Option<ReservationAccess>,
}

/// A job must match both `users` (or `groups`) and `accounts`, unless they are empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReservationAccess {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub accounts: Vec<Name>,
    pub denied_users: Vec<Name>,
    pub denied_accounts: Vec<Name>,
}
