//! Converts each partition's access lists, QOS, state and limits on a job.

use slotwise_core::policy::{PartitionRules, PartitionState, QosFlag};
use slotwise_core::{Duration, Name};

use super::super::builder::{Omission, matches_any};
use super::Converter;
use crate::slurm_conf::Line;
use crate::{ReadError, duration, gres};

const UNSET_VALUES: [&str; 5] = ["ALL", "N/A", "(null)", "UNLIMITED", "INFINITE"];

impl Converter<'_> {
    pub(super) fn convert_partitions(&mut self) -> Result<(), ReadError> {
        for line in &self.conf.partition_lines {
            let name = line.get_leading_value("PartitionName").unwrap_or_default();
            let rules = self.parse_partition_rules(line)?;
            if let Some(qos) = rules.qos.as_ref().filter(|qos| !self.config.qos.contains_key(*qos))
            {
                let reason = "its limits are in Slurm's database: pass --sacctmgr";
                let setting = format!("QOS={qos} of partition {name}");
                self.omissions.push(Omission::new(line, setting, reason));
            }
            if rules != PartitionRules::default() {
                self.config.rules.partitions.insert(name.into(), rules);
            }
        }
        Ok(())
    }

    fn parse_partition_rules(&self, line: &Line) -> Result<PartitionRules, ReadError> {
        let iter_items = |key| line.get_list(key).filter(|item| !matches_any(item, &UNSET_VALUES));
        // Slurm's database stores account and QOS names in lowercase.
        let list_names = |key| Vec::from_iter(iter_items(key).map(|it| it.to_lowercase().into()));
        let parse_node_count = |key| {
            let parse = |text: &str| match gres::parse_count(text) {
                _ if matches_any(text, &UNSET_VALUES) || text == "-1" => Ok(None),
                Some(count) => Ok(u32::try_from(count).ok()),
                None => Err(format!("{text:?} is not a number of nodes")),
            };
            line.parse_value(key, parse).map(Option::flatten)
        };
        let allow_groups: Vec<Name> = iter_items("AllowGroups").map(Name::from).collect();
        let slurm_user = self.conf.get_setting("SlurmUser").filter(|user| *user != "root");
        let exempt_users = ["root"].into_iter().chain(slurm_user).map(Name::from);
        // Otherwise the partition's `max_time` in the policy is equivalent.
        let mut all_qos = self.config.rules.qos.values();
        let has_exempt_qos = all_qos.any(|qos| qos.flags.contains(&QosFlag::PartitionTimeLimit));
        let max_time = line.parse_value("MaxTime", duration::parse_limit)?;
        Ok(PartitionRules {
            state: match line.get("State").unwrap_or_default() {
                state if matches_any(state, &["DRAIN"]) => PartitionState::Drain,
                state if matches_any(state, &["DOWN", "INACTIVE"]) => PartitionState::Down,
                _ => PartitionState::Up,
            },
            qos: list_names("QOS").pop(),
            allow_accounts: list_names("AllowAccounts"),
            deny_accounts: list_names("DenyAccounts"),
            allow_qos: list_names("AllowQos"),
            deny_qos: list_names("DenyQos"),
            exempt_users: exempt_users.filter(|_| !allow_groups.is_empty()).collect(),
            allow_groups,
            min_nodes: parse_node_count("MinNodes")?.filter(|count| *count > 1),
            max_nodes: parse_node_count("MaxNodes")?,
            max_time: max_time.filter(|time| has_exempt_qos && *time != Duration::MAX),
        })
    }
}
