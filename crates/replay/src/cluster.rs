//! The cluster of a replay: its source, and the nodes added to or removed from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use slotwise_core::policy::{NodeList, Partition};
use slotwise_core::{Cluster, Name, Node, Policy, ResourceKind, hostlist};
use slotwise_formats::slurm_conf::{Line, SlurmConf, parse_node_spec};
use slotwise_formats::trace::{Format, Trace};
use slotwise_formats::{ReadError, license};

use crate::whole_cores::CoreSizes;
use crate::{Error, SlurmSite, experiment, inference};

#[derive(Clone)]
pub struct ReplayCluster {
    pub cluster: Cluster,
    pub source: ClusterSource,
    /// The count of each license, used unless the policy declares it.
    pub licenses: BTreeMap<Name, u32>,
    pub(crate) core_sizes: CoreSizes,
    /// Set if the cluster comes from a `slurm.conf`.
    pub slurm: Option<SlurmSite>,
    /// Used if the policy declares no partitions.
    partitions: BTreeMap<Name, Partition>,
    /// Added nodes, each with the template node whose partitions it joins.
    added: Vec<(Name, Option<Name>)>,
    removed: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClusterSource {
    SlurmConf(PathBuf),
    SwfHeader,
    Given,
    Daemon,
    /// Each named node is sized to its peak concurrent usage.
    NodePeaks,
    /// Identical nodes, as many as the cluster's peak usage requires.
    ClusterPeak,
}

impl fmt::Display for ClusterSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            ClusterSource::SlurmConf(path) => return write!(f, "from {}", path.display()),
            ClusterSource::SwfHeader => "from the log's header",
            ClusterSource::Given => "as given",
            ClusterSource::Daemon => "from the daemon",
            ClusterSource::NodePeaks => "inferred from the most that each node held at once",
            ClusterSource::ClusterPeak => "inferred from the largest job and the busiest moment",
        })
    }
}

impl ReplayCluster {
    pub fn new(
        nodes: Vec<Node>,
        partitions: BTreeMap<Name, Partition>,
        source: ClusterSource,
    ) -> Result<ReplayCluster, Error> {
        let cluster = Cluster::new(nodes).map_err(|error| Error::Nodes(error.to_string()))?;
        Ok(ReplayCluster {
            cluster,
            source,
            licenses: BTreeMap::new(),
            core_sizes: CoreSizes::default(),
            slurm: None,
            partitions,
            added: Vec::new(),
            removed: BTreeSet::new(),
        })
    }

    pub fn with_licenses(self, licenses: BTreeMap<Name, u32>) -> ReplayCluster {
        ReplayCluster { licenses, ..self }
    }

    /// Takes the cluster from the SWF header, or from `NAME.conf` beside a trace `NAME.csv`, or
    /// else infers it.
    pub fn from_trace(trace: &Trace, path: &Path) -> Result<ReplayCluster, Error> {
        experiment::require_jobs(trace)?;
        let conf_path = find_conf_beside(path).filter(|_| trace.format == Format::Csv);
        match (trace.processors, conf_path) {
            (Some(processors), _) => {
                ReplayCluster::from_cpu_count(processors, ClusterSource::SwfHeader)
            }
            (_, Some(conf_path)) => ReplayCluster::from_slurm_conf(&conf_path),
            _ => inference::infer_cluster(trace),
        }
    }

    pub fn from_slurm_conf(path: &Path) -> Result<ReplayCluster, Error> {
        let conf = SlurmConf::read(path)?;
        conf.build_cluster().map_err(|error| error.in_file(path))?;
        let source = ClusterSource::SlurmConf(path.to_owned());
        let core_sizes = CoreSizes::from_slurm_conf(&conf).map_err(|error| error.in_file(path))?;
        let slurm = Some(SlurmSite::new(&conf, path)?);
        let cluster = ReplayCluster::new(conf.list_schedulable_nodes()?, conf.partitions, source)?;
        Ok(ReplayCluster { slurm, core_sizes, licenses: conf.licenses, ..cluster })
    }

    /// Removes the nodes that `slurm.conf` defines, but that were no capacity for `trace`.
    pub(crate) fn remove_excluded_nodes(&mut self, trace: &Trace) -> Result<(), Error> {
        let Some(slurm) = &mut self.slurm else { return Ok(()) };
        let mut nodes = self.cluster.nodes().to_vec();
        slurm.exclude_down_nodes(trace, nodes.len());
        nodes.retain(|node| !slurm.excluded_nodes.contains(&node.name));
        self.cluster = Cluster::new(nodes).map_err(|error| Error::Nodes(error.to_string()))?;
        Ok(())
    }

    /// A single node with `cpus` processors, of which a job may take any number.
    pub fn from_cpu_count(cpus: u32, source: ClusterSource) -> Result<ReplayCluster, Error> {
        let node = Node { name: "pool".into(), cpus, memory_mb: cpus, ..Node::default() };
        ReplayCluster::new(vec![node], BTreeMap::new(), source)
    }

    /// For example `with 8 nodes added and 2 nodes removed`. `None` if the cluster is unchanged.
    pub fn describe_changes(&self) -> Option<String> {
        let changes = [(self.added.len(), "added"), (self.removed.len(), "removed")];
        let changes = changes.iter().filter(|(nodes, _)| *nodes > 0);
        let changes: Vec<String> = changes
            .map(|(nodes, action)| {
                format!("{} {action}", ResourceKind::Nodes.format_amount(*nodes as u64))
            })
            .collect();
        (!changes.is_empty()).then(|| format!("with {}", changes.join(" and ")))
    }

    pub(crate) fn change_nodes(&mut self, add: &[String], remove: &[String]) -> Result<(), Error> {
        let mut nodes = self.cluster.nodes().to_vec();
        for spec in add {
            let to_error = |error| Error::Nodes(format!("cannot add {spec:?}: {error}"));
            nodes.extend(self.parse_added_nodes(spec).map_err(to_error)?);
        }
        for list in remove {
            let to_error = |cause| Error::Nodes(format!("cannot remove {list:?}: {cause}"));
            let names = hostlist::expand(list).map_err(|error| to_error(error.to_string()))?;
            if let Some(name) = names.iter().find(|name| self.cluster.find_node(name).is_none()) {
                return Err(to_error(format!("the cluster has no node {name}")));
            }
            self.removed.extend(names);
        }
        nodes.retain(|node| !self.removed.contains(&node.name));
        if nodes.is_empty() {
            return Err(Error::Nodes("no node would be left".into()));
        }
        self.cluster = Cluster::new(nodes).map_err(|error| Error::Nodes(error.to_string()))?;
        Ok(())
    }

    /// Removes the generic resources whose name no job of `trace` requests. Placement avoids nodes
    /// with such resources, which distorts a replay if the trace merely does not record them.
    pub(crate) fn remove_unrequested_gres(&mut self, trace: &Trace) -> Result<(), Error> {
        let named = trace.jobs.iter().flat_map(|job| &job.shape.named);
        let requested: BTreeSet<&Name> =
            named.flat_map(|it| &it.gres).map(|it| &it.id.name).collect();
        let mut nodes = self.cluster.nodes().to_vec();
        for node in &mut nodes {
            node.gres
                .retain(|it| requested.iter().any(|name| name.eq_ignore_ascii_case(&it.id.name)));
        }
        self.cluster = Cluster::new(nodes).map_err(|error| Error::Nodes(error.to_string()))?;
        Ok(())
    }

    fn parse_added_nodes(&mut self, spec: &str) -> Result<Vec<Node>, ReadError> {
        let line = Line::parse(spec)?;
        let names = line.parse_value("NodeName", hostlist::expand)?;
        let names = names.ok_or_else(|| line.build_error("NodeName is missing"))?;
        let find_node =
            |name: &str| self.cluster.find_node(name).ok_or("the cluster has no such node");
        let template = line.parse_value("Like", find_node)?.map(|id| self.cluster.node(id));
        let is_hardware = |key: &str| !["like", "nodename"].contains(&&*key.to_ascii_lowercase());
        let hardware_spec = line.pairs.iter().filter(|(key, _)| is_hardware(key));
        let hardware_spec: String =
            hardware_spec.map(|(key, value)| format!("{key}={value} ")).collect();
        let mut node = parse_node_spec(&hardware_spec, template.unwrap_or(&Node::default()))?;
        match template {
            Some(template) if line.get("Gres").is_none() => {
                node.gpus.clone_from(&template.gpus);
                node.gres.clone_from(&template.gres);
            }
            None if node.cpus == 0 || node.memory_mb == 0 => {
                return Err(line.build_error("give either Like=NODE, or CPUs and RealMemory"));
            }
            _ => {}
        }
        if let Some(template) =
            template.filter(|_| line.get_any(&["Feature", "Features"]).is_none())
        {
            node.features.clone_from(&template.features);
        }
        let template = template.map(|template| template.name.clone());
        self.added.extend(names.iter().map(|name| (name.clone(), template.clone())));
        Ok(names.into_iter().map(|name| Node { name, ..node.clone() }).collect())
    }

    /// Copies to `policy` the licenses that it lacks, and the cluster's partitions unless it has its
    /// own. Applies the added and removed nodes to its node lists.
    pub(crate) fn apply_to(&self, policy: &mut Policy) {
        let mut licenses = self.licenses.clone();
        licenses.retain(|name, _| license::find_declared(&policy.licenses, name).is_none());
        policy.licenses.append(&mut licenses);
        if policy.partitions.is_empty() {
            policy.partitions.clone_from(&self.partitions);
        }
        let is_only_partition = policy.partitions.len() == 1;
        for partition in policy.partitions.values_mut() {
            let Some(NodeList(names)) = &mut partition.nodes else { continue };
            let joins = |template: &Option<Name>| match template {
                Some(template) => names.contains(template),
                None => partition.default || is_only_partition,
            };
            let joining = self.added.iter().filter(|(_, template)| joins(template));
            names.extend(joining.map(|(name, _)| name.clone()).collect::<Vec<_>>());
        }
        let lists = (policy.partitions.values_mut().map(|partition| partition.nodes.as_mut()))
            .chain(policy.maintenance.values_mut().map(|window| window.nodes.as_mut()))
            .chain(policy.reserve.iter_mut().map(|reserve| reserve.nodes.as_mut()))
            .chain(policy.buy_in.values_mut().map(|buy_in| Some(&mut buy_in.nodes)));
        let is_excluded = |name: &Name| {
            self.slurm.as_ref().is_some_and(|it| it.excluded_nodes.contains(name))
                && self.cluster.find_node(name).is_none()
        };
        lists.flatten().for_each(|list| {
            list.0.retain(|name| !self.removed.contains(name) && !is_excluded(name))
        });
        policy.buy_in.retain(|_, buy_in| !buy_in.nodes.0.is_empty() || self.removed.is_empty());
    }
}

/// Finds `NAME.conf` for the trace `NAME` or `NAME.EXTENSION`, which may also end in `.gz`. `NAME` may
/// contain dots.
fn find_conf_beside(trace_path: &Path) -> Option<PathBuf> {
    let is_gzip = trace_path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz"));
    let path = if is_gzip { trace_path.with_extension("") } else { trace_path.to_owned() };
    [path.with_added_extension("conf"), path.with_extension("conf")]
        .into_iter()
        .find(|it| it.is_file())
}
