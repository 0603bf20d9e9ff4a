//! Node states and maintenance windows that admins set.

use slotwise_api::{ApiError, MaintenanceView, SetNodeState, limits};
use slotwise_core::policy::{Maintenance, NodeList, Timestamp};
use slotwise_core::{JobRef, Name, NodeState};
use slotwise_engine::Operation;
use slotwise_model::{JobState, NodeStateReason};
use slotwise_store::{JobRecord, PendingTermination};

use super::validation::check_size;
use crate::config::Config;
use crate::dispatcher::Dispatcher;
use crate::error::ApiResult;
use crate::flexible_defaults::extend_implied_limits;
use crate::jobs::Jobs;
use crate::policy_impact::warn_of_maintenance;
use crate::requester::Requester;

pub struct NodeControl<'a> {
    jobs: &'a mut Jobs,
    config: &'a mut Config,
    dispatcher: &'a mut Dispatcher,
    admin: Name,
}

impl<'a> NodeControl<'a> {
    /// Fails unless the engine lets the daemon change nodes, and `requester` is an admin.
    pub fn new(
        jobs: &'a mut Jobs,
        config: &'a mut Config,
        dispatcher: &'a mut Dispatcher,
        requester: &Requester,
    ) -> ApiResult<Self> {
        dispatcher.require_support(Operation::ChangeNodes)?;
        requester.require_admin("take nodes out of service or bring them back")?;
        Ok(NodeControl { jobs, config, dispatcher, admin: requester.name().clone() })
    }

    pub fn set_node_state(&mut self, call: SetNodeState) -> ApiResult<()> {
        let SetNodeState { nodes, state, reason } = call;
        self.check_arguments(&nodes, &reason)?;
        let reason =
            NodeStateReason { text: reason, by: self.admin.clone(), time: self.jobs.now() };
        self.config.override_node_states(self.jobs, &nodes, state, &reason);
        if state == NodeState::Down {
            self.stop_jobs_on_nodes(&nodes);
        }
        Ok(())
    }

    fn stop_jobs_on_nodes(&mut self, nodes: &[Name]) {
        let is_affected = |record: &&JobRecord| {
            let mut allocations = record.run_state.run.iter().flat_map(|run| &run.nodes);
            record.run_state.termination.is_none() && allocations.any(|it| nodes.contains(&it.node))
        };
        let affected = self.jobs.table().iter().filter(is_affected);
        let affected: Vec<(JobRef, bool)> =
            affected.map(|it| (it.reference(), it.is_requeueable())).collect();
        for (job, requeue) in affected {
            let cause = Some("an admin took its node down".into());
            let termination = PendingTermination {
                requeue,
                cause,
                ..self.jobs.build_termination(JobState::NodeFail)
            };
            self.dispatcher.stop_run(self.jobs, job, termination);
        }
    }

    /// Returns warnings about the running jobs that the window overlaps.
    pub fn set_maintenance(
        &mut self,

        MaintenanceView { name, nodes, start, end, .. }: MaintenanceView,
    ) -> ApiResult<Vec<String>> {
        self.check_arguments(&nodes, &name)?;
        if end <= start.max(self.jobs.now()) {
            return Err(ApiError::Invalid(
                "maintenance must end after its start, and after now".into(),
            ));
        }
        let nodes = (!nodes.is_empty()).then_some(NodeList(nodes));
        let window =
            Maintenance { nodes, start: Timestamp(start), end: Timestamp(end), reservation: None };
        let previous = self.jobs.policy().maintenance.clone();
        self.replace_maintenance(&name, Some(window))?;
        Ok(warn_of_maintenance(self.jobs, self.dispatcher, &previous))
    }

    pub fn remove_maintenance(&mut self, name: &Name) -> ApiResult<()> {
        self.check_arguments(&[], name)?;
        if !self.jobs.policy().maintenance.contains_key(name) {
            return Err(ApiError::Invalid(format!("there is no maintenance named {name}")));
        }
        self.replace_maintenance(name, None)
    }

    fn replace_maintenance(&mut self, name: &Name, window: Option<Maintenance>) -> ApiResult<()> {
        let result = self.config.override_maintenance(self.jobs, name, window);
        result.map_err(|error| ApiError::Invalid(format!("{error:#}")))?;
        extend_implied_limits(self.jobs, self.dispatcher);
        Ok(())
    }

    fn check_arguments(&self, nodes: &[Name], text: &str) -> ApiResult<()> {
        check_size("the name or reason", text.len(), limits::MAX_NAME_BYTES)?;
        let unknown =
            nodes.iter().find(|node| self.jobs.core().cluster().find_node(node).is_none());
        unknown.map_or(Ok(()), |node| Err(ApiError::NoSuchNode(node.clone())))
    }
}
