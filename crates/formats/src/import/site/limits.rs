//! The limits that associations and QOS have in common.

use std::collections::BTreeMap;

use slotwise_core::policy::{LimitKind, Limits, Megabytes};
use slotwise_core::{Duration, ResourceKind};

use super::super::dump::EntryKind;
use super::super::resources::resolve_tres_name;
use super::{Converter, Setting};
use crate::{ReadError, duration, gres};

/// The limits on a list of TRES, by normalized key.
const TRES_LIMITS: [(&str, LimitKind); 10] = [
    ("grptres", LimitKind::Total),
    ("grptresrunmins", LimitKind::RunMinutes),
    ("maxtrespu", LimitKind::PerUser),
    ("maxtrespa", LimitKind::PerAccount),
    ("maxtresrunminspu", LimitKind::RunMinutesPerUser),
    ("maxtresrunminspa", LimitKind::RunMinutesPerAccount),
    ("maxtres", LimitKind::PerJob),
    ("maxtrespernode", LimitKind::PerNode),
    ("maxtresmins", LimitKind::MinutesPerJob),
    ("mintres", LimitKind::MinPerJob),
];

/// The limits on one number. Those on cores and nodes are older spellings of TRES limits.
const COUNT_LIMITS: [(&str, LimitKind, ResourceKind); 14] = [
    ("grpjobs", LimitKind::Total, ResourceKind::Jobs),
    ("grpsubmit", LimitKind::Total, ResourceKind::Submitted),
    ("maxjobs", LimitKind::PerUser, ResourceKind::Jobs),
    ("maxjobspu", LimitKind::PerUser, ResourceKind::Jobs),
    ("maxjobspa", LimitKind::PerAccount, ResourceKind::Jobs),
    ("maxsubmit", LimitKind::PerUser, ResourceKind::Submitted),
    ("maxsubmitpu", LimitKind::PerUser, ResourceKind::Submitted),
    ("maxsubmitpa", LimitKind::PerAccount, ResourceKind::Submitted),
    ("grpcpus", LimitKind::Total, ResourceKind::Cpus),
    ("grpnodes", LimitKind::Total, ResourceKind::Nodes),
    ("maxcpus", LimitKind::PerJob, ResourceKind::Cpus),
    ("maxnodes", LimitKind::PerJob, ResourceKind::Nodes),
    ("maxcpuspu", LimitKind::PerUser, ResourceKind::Cpus),
    ("maxnodespu", LimitKind::PerUser, ResourceKind::Nodes),
];

impl Converter<'_> {
    /// Sets the limit that `setting` gives, or records that it has no equivalent.
    pub(super) fn convert_limit(
        &mut self,
        setting: Setting,
        tables: &mut BTreeMap<LimitKind, Limits>,
        max_time: &mut Option<Duration>,
    ) -> Result<(), ReadError> {
        let key = setting.normalize_key();
        if let Some((_, kind, resource_kind)) = COUNT_LIMITS.into_iter().find(|it| it.0 == key) {
            let max = setting.parse_number::<u32>()?;
            tables.entry(kind).or_default().set(resource_kind, max.into());
        } else if let Some((_, kind)) = TRES_LIMITS.into_iter().find(|it| it.0 == key) {
            for value in setting.value.split(',').map(str::trim).filter(|item| !item.is_empty()) {
                if let Some((resource_kind, max)) = self.parse_tres(Setting { value, ..setting })? {
                    tables.entry(kind).or_default().set(resource_kind, max);
                }
            }
        } else if key == "maxwall" {
            *max_time = Some(setting.parse(duration::parse_limit)?);
        } else {
            self.record_omission(setting, explain_omission(&key, setting.entry.kind));
        }
        Ok(())
    }

    /// Parses one item of a TRES list. `None` if it sets no limit that the core can count.
    fn parse_tres(&mut self, item: Setting) -> Result<Option<(ResourceKind, u64)>, ReadError> {
        let syntax_error = |item: &str| gres::Error::Tres(item.to_owned());
        let (name, amount) = match item.value.rsplit_once('=') {
            Some((_, "-1")) => return Ok(None),
            pair => item.parse(|item| pair.ok_or_else(|| syntax_error(item)))?,
        };
        let resolved = resolve_tres_name(self.conf, name);
        let Ok(kind) = resolved.inspect_err(|reason| self.record_omission(item, reason)) else {
            return Ok(None);
        };
        let max = match kind {
            ResourceKind::MemoryMb => amount.parse::<Megabytes>().ok().map(|size| size.0),
            _ => gres::parse_count(amount),
        };
        let max = item.parse(|item| max.ok_or_else(|| syntax_error(item)))?;
        // TOML has no larger integer.
        Ok(Some((kind, max.min(i64::MAX as u64))))
    }
}

fn explain_omission(key: &str, kind: EntryKind) -> &'static str {
    match key {
        "grptresmins" | "grpwall" | "grpcpumins" => "a budget of past usage is not modelled",
        "priority" if kind != EntryKind::Qos => "an association has shares here, and no priority",
        "minpriothresh" | "minpriothreshold" | "minpriothres" => {
            "reservations go to the first jobs, whatever their priority"
        }
        _ if key.contains("accrue") => "`flood_control` sets how many jobs accrue age",
        _ => "there is no such rule",
    }
}
