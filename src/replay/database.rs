//! `replay --sacctmgr`: Slurm's own rules, which hold under every policy that steers it.

use std::path::{Path, PathBuf};

use slotwise_formats::import::{convert_site, read_dumps};
use slotwise_formats::slurm_conf::SlurmConf;

use super::candidate::NamedPolicy;

/// Returns the settings that are not modeled.
pub fn merge_rules(
    conf_path: &Path,
    dump_paths: &[PathBuf],
    policies: &mut [NamedPolicy],
) -> anyhow::Result<Vec<String>> {
    let conf = SlurmConf::read(conf_path)?;
    let (mut config, omissions) = convert_site(&conf, &read_dumps(dump_paths)?)?;
    config.rules.reset_partition_states();
    let partitions = config.rules.remove_own_limits(conf.partitions);
    policies.iter_mut().for_each(|policy| policy.file.merge_external(&config, &partitions));
    Ok(omissions.iter().map(ToString::to_string).collect())
}
