//! The division of work between the daemon and an engine.

use slotwise_model::Mode;

/// Everything in which the daemon treats engines differently. Only `follows_decisions` may change
/// while the daemon runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Jobs are submitted to the daemon and changed through it. Otherwise an external scheduler is
    /// authoritative for them, and the engine reports them.
    pub accepts_submissions: bool,
    /// Admins set node states and maintenance windows through the daemon.
    pub accepts_node_changes: bool,
    /// The engine chooses the ids of jobs and the raw ids of array tasks. It cannot then accept
    /// submissions.
    pub assigns_ids: bool,
    /// A dependency is satisfied only when the engine reports the job without it.
    pub resolves_dependencies: bool,
    /// The engine starts and preempts jobs as the core decides. Otherwise the daemon only watches,
    /// and the core predicts the decisions of the external scheduler.
    pub follows_decisions: bool,
    /// The engine can suspend a running job and resume it.
    pub can_suspend: bool,
    /// The engine applies the policy's `[jobs]` table.
    pub applies_job_settings: bool,
    /// Jobs request the policy's `[licenses]`. Otherwise an external scheduler counts its own.
    pub uses_policy_licenses: bool,
    /// The engine has one node, and a stored run belongs to it even if it has been renamed.
    pub is_single_node: bool,
}

impl Capabilities {
    /// The least that an engine can do: report the jobs and nodes of an external scheduler.
    pub const WATCH_ONLY: Capabilities = Capabilities {
        accepts_submissions: false,
        accepts_node_changes: false,
        assigns_ids: true,
        resolves_dependencies: true,
        follows_decisions: false,
        can_suspend: false,
        applies_job_settings: false,
        uses_policy_licenses: false,
        is_single_node: false,
    };

    pub fn mode(self) -> Mode {
        match (self.accepts_submissions, self.follows_decisions) {
            (true, _) => Mode::Local,
            (false, true) => Mode::Steer,
            (false, false) => Mode::Watch,
        }
    }
}
