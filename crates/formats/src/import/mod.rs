//! Converts a Slurm configuration to a commented policy file, and lists the settings that were not
//! imported.

mod accounts;
mod billing;
mod builder;
mod dump;
mod nodes;
mod partitions;
mod priority;
mod resources;
mod settings;
mod site;

use slotwise_core::{Cluster, PolicyFile};

pub use builder::{Omission, iter_listed_omissions};
pub use dump::{DumpEntry, parse_dump, read_dumps};
pub use site::convert_site;

use crate::ReadError;
use crate::slurm_conf::{Line, SlurmConf};
use builder::PolicyBuilder;

pub struct ImportResult {
    /// The text of `slotwise.toml`, with the omissions as trailing comments.
    pub policy: String,
    pub omissions: Vec<Omission>,
}

/// Whether to import the settings that a daemon on the cluster reads from Slurm by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveSettings {
    Include,
    Omit,
}

/// Imports `conf`. `gres` holds the lines of `gres.conf`, and `database` the entries from
/// `sacctmgr`. Either may be empty.
pub fn import(
    conf: &SlurmConf,
    gres: &[Line],
    database: &[DumpEntry],
    live_settings: LiveSettings,
) -> Result<ImportResult, ReadError> {
    let cluster = match conf.has_dynamic_nodes() {
        true => Cluster::new(conf.nodes.clone()).map_err(ReadError::new)?,
        false => conf.build_cluster()?,
    };
    let mut builder = build_policy(conf, gres, database)?;
    let complete = builder.clone().finish();
    PolicyFile::parse(&complete.policy).and_then(|file| file.validate(&cluster)).map_err(
        |error| ReadError::new(format!("the imported policy is invalid: {}", error.cause)),
    )?;
    if live_settings == LiveSettings::Include {
        return Ok(complete);
    }
    builder.remove_live_tables();
    Ok(builder.finish())
}

fn build_policy(
    conf: &SlurmConf,
    gres: &[Line],
    database: &[DumpEntry],
) -> Result<PolicyBuilder, ReadError> {
    let mut builder = PolicyBuilder::default();
    priority::import_priority_and_backfill(conf, &mut builder)?;
    settings::record_omitted_settings(conf, &mut builder);
    billing::import_billing(conf, &mut builder)?;
    let (config, omissions) = convert_site(conf, database)?;
    builder.record_omissions(omissions);
    accounts::write_site_config(&config, &mut builder)?;
    accounts::import_preemption(conf, database, &config, &mut builder);
    partitions::import_partitions(conf, &config.rules, &mut builder);
    nodes::record_omitted_settings(conf, gres, &mut builder)?;
    Ok(builder)
}

/// Returns the settings of `conf` and `gres` that affect scheduling, and that neither an imported
/// policy nor a replay models. Leaves out those that depend on Slurm's database.
pub fn list_unreplayed_settings(
    conf: &SlurmConf,
    gres: &[Line],
) -> Result<Vec<Omission>, ReadError> {
    let mut omissions = build_policy(conf, gres, &[])?.finish().omissions;
    omissions.retain(|it| it.reason != builder::NOT_IN_POLICY && !it.reason.contains("--sacctmgr"));
    Ok(omissions)
}

/// Imports only priority, backfill and billing. Returns `None` if those settings are invalid.
pub fn import_scheduling_policy(conf: &SlurmConf) -> Option<PolicyFile> {
    let mut builder = PolicyBuilder::default();

    priority::import_priority_and_backfill(conf, &mut builder)
        .and_then(|()| billing::import_billing(conf, &mut builder))
        .ok()?;
    PolicyFile::parse(&builder.finish().policy).ok()
}

#[cfg(test)]
mod tests;
