//! Imports priority weights and backfill.

use slotwise_core::Duration;

use super::builder::{PolicyBuilder, format_duration, matches_any};
use crate::slurm_conf::{Line, SlurmConf};
use crate::{ReadError, duration};

const WEIGHTS_TABLE: [&str; 2] = ["priority", "multifactor"];
const DEFAULT_BF_MAX_JOB_TEST: u32 = 500;

pub(super) fn import_priority_and_backfill(
    conf: &SlurmConf,
    builder: &mut PolicyBuilder,
) -> Result<(), ReadError> {
    import_priority_weights(conf, builder)?;
    import_backfill(conf, builder)
}

/// Returns a weight of the multifactor plugin, or zero if `key` is unset.
pub(super) fn get_weight(conf: &SlurmConf, key: &str) -> Result<u32, ReadError> {
    let is_basic =
        conf.get_setting("PriorityType").is_some_and(|kind| matches_any(kind, &["priority/basic"]));
    let line = conf.find_setting_line(key).filter(|_| !is_basic);
    Ok(line.map(|line| line.parse_number(key)).transpose()?.flatten().unwrap_or(0))
}

fn import_priority_weights(conf: &SlurmConf, builder: &mut PolicyBuilder) -> Result<(), ReadError> {
    let describe_source = |key: &str| match conf.get_setting(key) {
        Some(value) => format!("{key}={value}"),
        None => format!("Slurm's default for {key}"),
    };
    let get_period = |key: &str| {
        let configured =
            conf.find_setting_line(key).map(|line| line.parse_value(key, duration::parse_limit));
        Ok::<_, ReadError>(format_duration(
            configured.transpose()?.flatten().unwrap_or(Duration::days(7)),
        ))
    };
    let favours_small = conf
        .find_setting_line("PriorityFavorSmall")
        .is_some_and(|line| line.is_yes("PriorityFavorSmall"));
    let factors = [
        ("fair_share", "PriorityWeightFairshare", 1),
        ("age", "PriorityWeightAge", 1),
        ("size", "PriorityWeightJobSize", if favours_small { -1 } else { 1 }),
    ];
    builder.set(
        &["priority"],
        "order",
        "multifactor",
        "with no weights, this is the order of submission",
    );
    for (policy_key, key, sign) in factors {
        let weight = get_weight(conf, key)?;
        let source = match conf.get_setting(key) {
            Some(value) if weight == 0 && value != "0" => describe_source("PriorityType"),
            _ if sign < 0 => format!("{}, PriorityFavorSmall", describe_source(key)),
            _ => describe_source(key),
        };
        builder.set(&WEIGHTS_TABLE, policy_key, sign * i64::from(weight), &source);
    }
    builder.set(
        &WEIGHTS_TABLE,
        "max_age",
        get_period("PriorityMaxAge")?,
        &describe_source("PriorityMaxAge"),
    );
    let half_life = get_period("PriorityDecayHalfLife")?;
    builder.set(&["fair_share"], "half_life", half_life, &describe_source("PriorityDecayHalfLife"));
    for line in conf.find_setting_line("PriorityFlags").into_iter() {
        for flag in line
            .get_list("PriorityFlags")
            .filter(|f| !matches_any(f, &["MAX_TRES", "FAIR_TREE", "NO_NORMAL_QOS"]))
        {
            builder.record_omission(line, format!("PriorityFlags={flag}"), "there is no such flag");
        }
    }
    Ok(())
}

fn import_backfill(conf: &SlurmConf, builder: &mut PolicyBuilder) -> Result<(), ReadError> {
    const KEY: &str = "SchedulerParameters";
    if conf.get_setting("SchedulerType").is_some_and(|kind| matches_any(kind, &["sched/builtin"])) {
        builder.set(&["backfill"], "reservations", 0, "SchedulerType=sched/builtin");
    }
    let empty_line = Line::default();
    let line = conf.find_setting_line(KEY).unwrap_or(&empty_line);
    for item in line.get_list(KEY) {
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let parse_count = || {
            value
                .parse::<u32>()
                .map_err(|_| line.build_error(format!("{KEY}: {item:?} has no count")))
        };
        match name.to_ascii_lowercase().as_str() {
            "bf_max_job_test" => {
                _ = builder.set(&["backfill"], "reservations", parse_count()?, item)
            }
            "bf_max_job_user" | "bf_max_job_assoc" if parse_count()? == 0 => {}
            "bf_max_job_user" | "bf_max_job_assoc" => {
                builder.set(&["flood_control"], "enabled", true, "");
                builder.set(&["flood_control"], "per_user", parse_count()?, item);

                let reason =
                    "imported as flood control, under which a user's further jobs do not age";
                builder.record_omission(line, format!("{KEY}={item}"), reason);
            }
            _ => {
                let reason = explain_scheduler_parameter(name);
                builder.record_omission(line, format!("{KEY}={item}"), reason);
            }
        }
    }
    let source = "Slurm's default for bf_max_job_test";
    builder.set(&["backfill"], "reservations", DEFAULT_BF_MAX_JOB_TEST, source);
    Ok(())
}

fn explain_scheduler_parameter(name: &str) -> &'static str {
    let has_any = |parts: &[&str]| parts.iter().any(|part| name.to_lowercase().contains(part));
    if has_any(&[
        "interval", "yield", "defer", "delay", "rpc", "_time", "continue", "depth", "start",
    ]) {
        "each event triggers a full scheduling cycle, which runs to its end"
    } else if has_any(&["bf_window", "bf_resolution"]) {
        "backfill plans to the second, however far ahead"
    } else {
        "there is no such setting"
    }
}
