//! Writes the accounts, users, QOS and limits of Slurm's accounting database.

use slotwise_core::Duration;
use slotwise_core::policy::ExternalConfig;

use super::builder::{PolicyBuilder, format_duration, matches_any};
use super::dump::{DumpEntry, EntryKind};
use crate::ReadError;
use crate::slurm_conf::{Line, SlurmConf};

pub(super) fn write_site_config(
    config: &ExternalConfig,
    builder: &mut PolicyBuilder,
) -> Result<(), ReadError> {
    for (name, count) in &config.licenses {
        builder.set(&["licenses"], name, *count, "Licenses");
    }
    for (name, account) in &config.accounts {
        builder.set_changed_keys(&["accounts", name], account)?;
    }
    for (name, user) in &config.users {
        builder.set_changed_keys(&["users", name], user)?;
    }
    for (name, qos) in &config.qos {
        builder.set_changed_keys(&["qos", name], qos)?;
    }
    let mut rules = config.rules.clone();
    rules.reset_partition_states();
    for (id, association) in std::mem::take(&mut rules.associations) {
        builder.set_changed_keys(&["external", "associations", &String::from(id)], &association)?;
    }
    for (name, qos) in std::mem::take(&mut rules.qos) {
        builder.set_changed_keys(&["external", "qos", &name], &qos)?;
    }
    for (name, partition) in std::mem::take(&mut rules.partitions) {
        builder.set_changed_keys(&["external", "partitions", &name], &partition)?;
    }
    if !rules.is_empty() {
        builder.set_changed_keys(&["external"], &rules)?;
    }
    Ok(())
}

/// Makes each QOS that another QOS may preempt preemptible, and puts it in a lower tier.
pub(super) fn import_preemption(
    conf: &SlurmConf,
    entries: &[DumpEntry],
    config: &ExternalConfig,
    builder: &mut PolicyBuilder,
) {
    const KEY: &str = "PreemptType";
    let is_by_qos =
        |line: &&Line| line.get(KEY).is_some_and(|kind| matches_any(kind, &["preempt/qos"]));
    let Some(line) = conf.find_setting_line(KEY).filter(is_by_qos) else { return };
    if config.qos_preemption.is_empty() {
        let reason = "which QOS preempts which is in Slurm's database: pass --sacctmgr";
        builder.record_omission(line, "PreemptType=preempt/qos", reason);
    }
    for DumpEntry { name, line, .. } in entries.iter().filter(|it| it.kind == EntryKind::Qos) {
        let mut preemptees = config.qos_preemption.values().flat_map(|it| &it.preempts);
        let is_preemptible = preemptees.any(|it| **it == **name);
        let Some(preemption) = config.qos_preemption.get(&**name).filter(|_| is_preemptible) else {
            continue;
        };
        let mode = match preemption.modes.join(",") {
            mode if mode.is_empty() => {
                conf.get_setting("PreemptMode").unwrap_or("off").to_lowercase()
            }
            mode => mode,
        };
        let (table, setting) = (["qos", name], format!("PreemptMode={mode} of {name}"));
        if !matches_any(&mode, &["requeue", "cancel"]) {
            let reason = "a preempted job is requeued or cancelled, never suspended";
            builder.record_omission(line, setting, reason);
            continue;
        }
        builder.set(&table, "preempt", mode, "PreemptMode");
        builder.set(&table, "tier", -1, "below those that preempt it");
        if preemption.grace > Duration::ZERO {
            let grace = format_duration(preemption.grace.min(Duration::days(1)));
            builder.set(&table, "grace", grace, "GraceTime");
        }
        builder.record_omission(
            line,
            setting,
            "imported, but any job of a higher tier may preempt it",
        );
        if let Some(time) = preemption.exempt_time.filter(|time| *time > Duration::ZERO) {
            let setting = format!("PreemptExemptTime={} of {name}", format_duration(time));
            builder.record_omission(line, setting, "a job may be preempted as soon as it starts");
        }
    }
}
