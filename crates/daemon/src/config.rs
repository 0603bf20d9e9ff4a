//! The sources of the effective policy and of the node states: the policy file, the engine's
//! inventory and admin overrides. A source is replaced only after the core has accepted the result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use slotwise_core::policy::{Maintenance, ValidationError};
use slotwise_core::{
    Cluster, Gres, Name, NodeId, NodeState, PolicyFile, Resources, Scheduler, Time,
};
use slotwise_engine::{Capabilities, Inventory};
use slotwise_model::{NodeStateReason, UnrecordedRun, WithheldGpu};
use slotwise_store::{Store, Transaction};
use tracing::{error, warn};

use crate::jobs::Jobs;
use crate::options::Options;
use crate::policy_sources::{PolicySources, read_policy};

pub const OVERRIDES_KEY: &str = "overrides";

pub struct Config {
    policy_path: PathBuf,
    /// Set once a policy file has been loaded, so that a missing file is an error and does not
    /// restore the defaults.
    is_policy_required: bool,
    is_shadow: bool,
    file: PolicyFile,
    inventory: Inventory,
    /// The engine's latest inventory, if the policy does not fit it. A reload tries it again.
    rejected_inventory: Option<Inventory>,
    overrides: Overrides,
    has_unsaved_overrides: bool,
    withheld: BTreeMap<Name, (Vec<WithheldGpu>, Vec<UnrecordedRun>)>,
}

/// Node states and maintenance windows that admins set through the API. Persisted in the store.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    nodes: BTreeMap<Name, (NodeState, NodeStateReason)>,
    maintenance: BTreeMap<Name, Maintenance>,
}

impl Config {
    pub fn load(options: &Options, inventory: Inventory, store: &Store) -> anyhow::Result<Config> {
        let mut config = Config {
            policy_path: options.home.config.clone(),
            is_policy_required: options.config_required,
            is_shadow: options.shadow,
            file: PolicyFile::parse("")?,
            inventory,
            rejected_inventory: None,
            overrides: store.get_metadata(OVERRIDES_KEY)?.unwrap_or_default(),
            has_unsaved_overrides: false,
            withheld: BTreeMap::new(),
        };
        if let Some(file) = config.read_policy_file()? {
            (config.file, config.is_policy_required) = (file, true);
        }
        if config.is_shadow {
            config.sources().resolve_for_shadow()?;
        }
        Ok(config)
    }

    fn read_policy_file(&self) -> anyhow::Result<Option<PolicyFile>> {
        let file = read_policy(&self.policy_path)?;
        ensure!(
            file.is_some() || !self.is_policy_required,
            "there is no {}",
            self.policy_path.display()
        );
        Ok(file)
    }

    pub fn sources(&self) -> PolicySources<'_> {
        let Config { policy_path, file, inventory, overrides, .. } = self;
        PolicySources { policy_path, file, inventory, maintenance: &overrides.maintenance }
    }

    /// Creates a core that has the effective policy and node states, and no jobs.
    pub fn create_scheduler(&self, now: Time) -> anyhow::Result<Scheduler> {
        let mut core =
            self.sources().apply(|cluster, policy| Scheduler::new(cluster, policy, now))?;
        for (node, state) in self.find_changed_node_states(&core) {
            core.set_node_state(node, state, now);
        }
        core.set_powered_down_nodes(self.list_powered_down_nodes(core.cluster()), now);
        Ok(core)
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Returns the path of the policy file, or `None` if there is no file to read.
    pub fn reload(&mut self, jobs: &mut Jobs) -> anyhow::Result<Option<PathBuf>> {
        let Some(file) = self.read_policy_file()? else { return Ok(None) };
        if self.is_shadow {
            PolicySources { file: &file, ..self.sources() }.resolve_for_shadow()?;
        }
        let mut apply_with = |inventory| {
            reconfigure(jobs, PolicySources { file: &file, inventory, ..self.sources() })
        };
        match &self.rejected_inventory {
            Some(inventory) if apply_with(inventory).is_ok() => {
                self.inventory = inventory.clone();
                self.rejected_inventory = None;
            }
            _ => apply_with(&self.inventory)?,
        }
        (self.file, self.is_policy_required) = (file, true);
        self.apply_node_states(jobs);
        Ok(Some(self.policy_path.clone()))
    }

    /// Logs and returns the warnings about keys of the policy file that have no effect.
    pub fn log_policy_warnings(
        &self,
        cluster: &Cluster,
        capabilities: Capabilities,
    ) -> Vec<String> {
        let job_settings_warning =
            self.file.lint_local_engine_keys().filter(|_| !capabilities.applies_job_settings);
        let external_licenses = &self.inventory.config.licenses;
        let unknown_licenses = (self.file.policy.licenses.keys()).filter(|name| {
            !capabilities.uses_policy_licenses && !external_licenses.contains_key(*name)
        });
        let license_warnings = unknown_licenses.map(|name| {
            let cause = "has no effect, as the scheduler that accepts the jobs has no such license";
            self.file.locate_error(ValidationError::new(&["licenses", name], cause))
        });
        let external_rules_warning =
            self.file.lint_external_rules().filter(|_| !capabilities.accepts_submissions);
        (self.file.find_ineffective_keys(Some(cluster)).into_iter())
            .chain(job_settings_warning)
            .chain(license_warnings)
            .chain(external_rules_warning)
            .map(|warning| format!("{}: {warning}", self.policy_path.display()))
            .inspect(|warning| warn!("{warning}"))
            .collect()
    }

    pub fn set_inventory(&mut self, jobs: &mut Jobs, inventory: Inventory) {
        // These fields are not inputs of the policy, so they apply even if the rest is rejected.
        self.inventory.unavailable = inventory.unavailable.clone();
        self.inventory.powered_down = inventory.powered_down.clone();
        self.inventory.visibility = inventory.visibility;
        self.rejected_inventory = None;
        if inventory != self.inventory {
            match reconfigure(jobs, PolicySources { inventory: &inventory, ..self.sources() }) {
                Ok(()) => self.inventory = inventory,
                Err(error) => {
                    error!(error = %format_args!("{error:#}"), "the cluster has changed, and the policy does not fit it");
                    self.mark_removed_nodes_down(&inventory, jobs.now());
                    self.rejected_inventory = Some(inventory);
                }
            }
        }
        self.apply_node_states(jobs);
    }

    /// Keeps jobs off the nodes that the core still has, but `latest` does not.
    fn mark_removed_nodes_down(&mut self, latest: &Inventory, now: Time) {
        let remaining: BTreeSet<&Name> = latest.nodes.iter().map(|node| &node.name).collect();
        let text = "removed from the cluster".into();
        let reason = NodeStateReason { text, by: "slotwise".into(), time: now };
        let Inventory { nodes, unavailable, .. } = &mut self.inventory;
        for node in nodes.iter().filter(|node| !remaining.contains(&node.name)) {
            unavailable.insert(node.name.clone(), (NodeState::Down, reason.clone()));
        }
    }

    /// Returns the state of `node`, with the reason, if it is not up.
    pub fn get_unavailability(&self, node: &str) -> Option<&(NodeState, NodeStateReason)> {
        self.overrides.nodes.get(node).or(self.inventory.unavailable.get(node))
    }

    pub fn override_node_states(
        &mut self,
        jobs: &mut Jobs,
        nodes: &[Name],
        state: NodeState,
        reason: &NodeStateReason,
    ) {
        for node in nodes {
            match state {
                NodeState::Up => self.overrides.nodes.remove(node),
                _ => self.overrides.nodes.insert(node.clone(), (state, reason.clone())),
            };
        }
        self.has_unsaved_overrides = true;
        self.apply_node_states(jobs);
    }

    fn apply_node_states(&self, jobs: &mut Jobs) {
        for (node, state) in self.find_changed_node_states(jobs.core()) {
            jobs.set_node_state(node, state);
        }
        jobs.set_powered_down_nodes(self.list_powered_down_nodes(jobs.core().cluster()));
        jobs.request_cycle();
    }

    fn list_powered_down_nodes(&self, cluster: &Cluster) -> Vec<NodeId> {
        self.inventory.powered_down.iter().filter_map(|name| cluster.find_node(name)).collect()
    }

    fn find_changed_node_states(&self, core: &Scheduler) -> Vec<(NodeId, NodeState)> {
        let get_state = |node| {
            let unavailability = self.get_unavailability(&core.cluster().node(node).name);
            (node, unavailability.map_or(NodeState::Up, |(state, _)| *state))
        };
        core.cluster()
            .ids()
            .map(get_state)
            .filter(|&(node, state)| core.node_state(node) != state)
            .collect()
    }

    pub fn get_withheld(&self, node: &str) -> (Vec<WithheldGpu>, Vec<UnrecordedRun>) {
        self.withheld.get(node).cloned().unwrap_or_default()
    }

    pub fn withhold_resources(
        &mut self,
        jobs: &mut Jobs,
        node: Name,
        gpus: Vec<WithheldGpu>,
        runs: Vec<UnrecordedRun>,
    ) {
        let Some(id) = jobs.core().cluster().find_node(&node) else { return };
        let hardware = jobs.core().cluster().node(id);
        let groups = hardware.iter_gres().enumerate();
        let to_withheld = |(index, group)| Gres {
            count: gpus.iter().filter(|gpu| gpu.gpu_type_index == index).count() as u64,
            ..group
        };
        let cpus = runs.iter().map(|run| run.cpus).sum::<u32>().min(hardware.cpus);
        // The memory of an unrecorded run is unknown, so assume the default for its cores.
        let memory_mb =
            u64::from(hardware.memory_mb) * u64::from(cpus) / u64::from(hardware.cpus.max(1));
        let usage = Resources {
            cpus: cpus as _,
            memory_mb: memory_mb as _,
            gres: groups.map(to_withheld).collect(),
        };
        jobs.set_external_usage(id, &usage);
        self.withheld.insert(node, (gpus, runs));
    }

    /// Adds, replaces or (if `window` is `None`) removes the maintenance window `name`.
    pub fn override_maintenance(
        &mut self,
        jobs: &mut Jobs,
        name: &Name,
        window: Option<Maintenance>,
    ) -> anyhow::Result<()> {
        ensure!(
            !self.file.policy.maintenance.contains_key(name),
            "maintenance {name} is set in {}: edit it there",
            self.policy_path.display()
        );
        let mut windows = self.overrides.maintenance.clone();
        windows.retain(|other, window| other != name && window.end.0 > jobs.now());
        windows.extend(window.map(|window| (name.clone(), window)));
        reconfigure(jobs, PolicySources { maintenance: &windows, ..self.sources() })?;
        (self.overrides.maintenance, self.has_unsaved_overrides) = (windows, true);
        Ok(())
    }

    pub fn is_saved(&self) -> bool {
        !self.has_unsaved_overrides
    }

    pub fn write(&self, transaction: &mut Transaction) -> slotwise_store::Result<()> {
        if self.is_saved() {
            Ok(())
        } else {
            transaction.set_metadata(OVERRIDES_KEY, &self.overrides)
        }
    }

    /// Call after the transaction passed to [`Config::write`] has been committed.
    pub fn mark_saved(&mut self) {
        self.has_unsaved_overrides = false;
    }
}

fn reconfigure(jobs: &mut Jobs, sources: PolicySources) -> anyhow::Result<()> {
    sources.apply(|cluster, policy| jobs.reconfigure(cluster, policy))
}
