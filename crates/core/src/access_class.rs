//! Access classes: the ways in which a job can be entitled to resources.

use serde::{Deserialize, Serialize};

use crate::StartKind;

/// The access class of a route. A cycle schedules the classes in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AccessClass {
    /// A job of the interactive pool's QOS, in the pool.
    #[serde(rename = "reserve")]
    InteractivePool,
    /// A job inside the advance reservation with this index in `ResolvedConfig::windows`.
    AdvanceReservation(u32),
    /// A job on the buy-in nodes that its user owns.
    Owner,
    #[serde(rename = "ordinary")]
    Normal,
    /// A preemptible job on the pool's idle resources.
    Borrower,
}

/// How the scheduler treats the jobs of an access class.
pub(crate) struct AccessProperties {
    /// The class in which a job's demand counts for fair share, and by which its wait is explained.
    pub is_primary: bool,
    /// The jobs are scheduled before the interactive pool is reserved, within the pool's limits.
    pub uses_pool: bool,
    /// The jobs are scheduled with the pool's reservations released.
    pub borrows_pool: bool,
    /// Guests may not delay the jobs.
    pub owns_nodes: bool,
    pub is_flood_controlled: bool,
    /// A job that does not fit may reserve resources, and preempt to get them.
    pub may_reserve: bool,
    pub may_guarantee: bool,
    /// A job may pass a blocked one even if the policy disables backfill.
    pub always_backfills: bool,
    pub preemption_scope: PreemptionScope,
    /// `None` if the kind depends on the job's nodes and on the jobs that it passes.
    pub start_kind: Option<StartKind>,
}

/// The preemptible jobs that a job may displace from the nodes that it could use. For license
/// holders on other nodes, the scope is always `Outranked`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PreemptionScope {
    All,
    /// Guests on the job's nodes, and owners that it outranks.
    GuestsAndOutranked,
    /// Jobs that it outranks, unless they own their nodes.
    Outranked,
}

const NORMAL: AccessProperties = AccessProperties {
    is_primary: true,
    uses_pool: false,
    borrows_pool: false,
    owns_nodes: false,
    is_flood_controlled: true,
    may_reserve: true,
    may_guarantee: true,
    always_backfills: false,
    preemption_scope: PreemptionScope::Outranked,
    start_kind: None,
};

const INTERACTIVE_POOL: AccessProperties = AccessProperties {
    is_primary: false,
    uses_pool: true,
    is_flood_controlled: false,
    may_guarantee: false,
    always_backfills: true,
    preemption_scope: PreemptionScope::All,
    start_kind: Some(StartKind::FromPool),
    ..NORMAL
};

const ADVANCE_RESERVATION: AccessProperties = AccessProperties {
    is_primary: false,
    is_flood_controlled: false,
    may_guarantee: false,
    start_kind: Some(StartKind::InReservation),
    ..NORMAL
};

const OWNER: AccessProperties = AccessProperties {
    is_primary: false,
    owns_nodes: true,
    preemption_scope: PreemptionScope::GuestsAndOutranked,
    start_kind: Some(StartKind::AsOwner),
    ..NORMAL
};

const BORROWER: AccessProperties = AccessProperties {
    is_primary: false,
    borrows_pool: true,
    is_flood_controlled: false,
    may_reserve: false,
    may_guarantee: false,
    start_kind: Some(StartKind::Borrowed),
    ..NORMAL
};

impl AccessClass {
    #[inline]
    pub fn properties(self) -> &'static AccessProperties {
        match self {
            AccessClass::InteractivePool => &INTERACTIVE_POOL,
            AccessClass::AdvanceReservation(_) => &ADVANCE_RESERVATION,
            AccessClass::Owner => &OWNER,
            AccessClass::Normal => &NORMAL,
            AccessClass::Borrower => &BORROWER,
        }
    }
}
