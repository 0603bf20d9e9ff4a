//! `slotwise policy`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::builder::PossibleValuesParser;
use slotwise_api::{
    Client, ClientError, GetCluster, GetPolicy, GetStatus, Home, Reload, ReloadResult,
};
use slotwise_core::policy::{ExternalConfig, PRESETS};
use slotwise_core::{Cluster, GpuGroup, Name, Node, Policy, PolicyFile};
use slotwise_formats::slurm_conf::SlurmConf;
use slotwise_model::Mode;

use crate::output::{self, Format};

/// Print, check and reload policy files.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a preset, to use as a starting point for a policy file.
    Preset {
        #[arg(default_value = "default", value_parser = PossibleValuesParser::new(PRESETS.map(|(name, _)| name)))]
        name: String,
    },
    /// Validate a policy file, against the running daemon's nodes if there is one. Changes nothing.
    Check(Check),
    /// Reload the daemon's policy file. If it is invalid, the old policy stays in effect.
    Reload,
    /// Print the effective policy, including all defaults.
    Show(Format),
    /// Print the JSON Schema of the policy file.
    Schema,
}

#[derive(clap::Args)]
struct Check {
    /// The file to check [default: the daemon's policy file]
    file: Option<PathBuf>,
    /// Check against the nodes of this slurm.conf
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    /// Assume that all nodes, users, groups and programs that the policy names exist
    #[arg(long, conflicts_with = "slurm_conf")]
    any_nodes: bool,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let text = match self.action {
            Action::Preset { name } => {
                PRESETS.iter().filter(|(known, _)| *known == name).map(|(_, text)| *text).collect()
            }
            Action::Check(check) => check.run()?,
            Action::Reload => {
                let ReloadResult { file, warnings } = Client::discover()?.call(&Reload {})?;
                warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
                match file {
                    Some(file) => format!("{} is in force", file.display()),
                    None => "There is no policy file, so the defaults are in force".into(),
                }
            }
            Action::Show(format) => {
                let policy = Client::discover()?.call(&GetPolicy {})?;
                if format.json {
                    return output::print_json(&policy);
                }
                toml::to_string(&policy)?
            }
            Action::Schema => serde_json::to_string_pretty(&schemars::schema_for!(Policy))?,
        };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }
}

impl Check {
    fn run(self) -> anyhow::Result<String> {
        let path = self.file.map_or_else(|| Home::discover().map(|home| home.config), Ok)?;
        let file = slotwise_daemon::read_policy(&path)?;
        let mut file = file.ok_or_else(|| anyhow!("there is no {}", path.display()))?;
        let known_cluster = match self.slurm_conf {
            Some(conf) => Some(SlurmConf::read(&conf)?.build_cluster()?),
            None if self.any_nodes => None,
            None => fetch_daemon_cluster(&mut file)?,
        };
        let missing_references =
            (!self.any_nodes).then(|| slotwise_daemon::find_missing_references(&file));
        for warning in file
            .find_ineffective_keys(known_cluster.as_ref())
            .iter()
            .chain(missing_references.iter().flatten())
        {
            eprintln!("warning: {}: {warning}", path.display());
        }
        let caveat =
            if known_cluster.is_some() { "" } else { ", if the nodes that it names exist" };
        let cluster = known_cluster.map_or_else(|| build_placeholder_cluster(&file.policy), Ok)?;
        file.validate(&cluster).with_context(|| path.display().to_string())?;
        Ok(format!("{} is valid{caveat}", path.display()))
    }
}

/// Returns the running daemon's cluster, if any. Also adds the external scheduler's partitions and
/// licenses to `file`, as the daemon would.
fn fetch_daemon_cluster(file: &mut PolicyFile) -> anyhow::Result<Option<Cluster>> {
    let mut client = Client::discover()?.without_auto_start();
    let view = match client.call(&GetCluster {}) {
        Err(ClientError::NotRunning(_)) => return Ok(None),
        view => view?,
    };
    if client.call(&GetStatus {})?.mode != Mode::Local {
        let partitions = view.partitions.into_iter().map(|it| (it.name, it.rules)).collect();
        let licenses = view.licenses.into_iter().map(|it| (it.name, it.total)).collect();
        file.merge_external(&ExternalConfig { licenses, ..ExternalConfig::default() }, &partitions);
    }
    Ok(Some(Cluster::new(view.nodes.into_iter().map(|view| view.node).collect())?))
}

/// Builds a cluster with one very large node for each node name in `policy`.
fn build_placeholder_cluster(policy: &Policy) -> anyhow::Result<Cluster> {
    let lists = (policy.partitions.values().flat_map(|partition| &partition.nodes))
        .chain(policy.buy_in.values().map(|buy_in| &buy_in.nodes))
        .chain(policy.reserve.iter().flat_map(|reserve| &reserve.nodes))
        .chain(policy.maintenance.values().flat_map(|window| &window.nodes));
    let mut names: BTreeSet<Name> = lists.flat_map(|list| list.0.clone()).collect();
    names.insert("any".into());
    let node = |name| Node {
        name,
        cpus: 1 << 14,
        memory_mb: 1 << 24,
        gpus: vec![GpuGroup { model: None, count: 1024, memory_mb: None }],
        ..Node::default()
    };
    Ok(Cluster::new(names.into_iter().map(node).collect())?)
}
