//! Converts the QOS: their limits, flags, priorities and preemption settings.

use slotwise_core::policy::{Limits, Qos, QosFlag, QosPreemption, QosRules};
use slotwise_core::{Duration, Name};

use super::super::builder::Omission;
use super::super::dump::DumpEntry;
use super::super::priority::get_weight;
use super::{Converter, Setting};
use crate::{ReadError, duration};

const WEIGHT_KEY: &str = "PriorityWeightQOS";

pub(super) fn build_open_qos() -> Qos {
    Qos { users: vec!["*".into()], ..Qos::default() }
}

impl Converter<'_> {
    pub(super) fn convert_qos(&mut self, entries: &[&DumpEntry]) -> Result<(), ReadError> {
        entries.iter().try_for_each(|entry| self.convert_one_qos(entry))?;
        let weight = get_weight(self.conf, WEIGHT_KEY)?;
        if let Some(line) = self.conf.find_setting_line(WEIGHT_KEY)
            && weight > 0
            && entries.is_empty()
        {
            let reason = "each QOS's priority is in Slurm's database: pass --sacctmgr";
            self.omissions.push(Omission::new(line, format!("{WEIGHT_KEY}={weight}"), reason));
        }
        // Slurm divides each priority by the highest one, unless a flag turns that off.
        let highest = self.config.qos.values().map(|qos| qos.priority).fold(1.0, f64::max);
        let is_normalized =
            !self.conf.has_item("PriorityFlags", &["NO_NORMAL_QOS", "NO_NORMAL_ALL"]);
        for qos in self.config.qos.values_mut() {
            qos.priority =
                qos.priority * f64::from(weight) / if is_normalized { highest } else { 1.0 };
        }
        self.config.fair_share_weight = get_weight(self.conf, "PriorityWeightFairshare")?;
        Ok(())
    }

    fn convert_one_qos(&mut self, entry: &DumpEntry) -> Result<(), ReadError> {
        let (mut qos, mut rules) = (build_open_qos(), QosRules::default());
        let (mut preemption, mut is_relative) = (QosPreemption::default(), false);
        for setting in Setting::iter_all(entry) {
            match &*setting.normalize_key() {
                "priority" => qos.priority = setting.parse_number::<u32>()?.into(),
                "usagefactor" => {
                    qos.charge = setting.parse(parse_factor)?;
                    rules.usage_factor = (qos.charge != 1.0).then_some(qos.charge);
                }
                "limitfactor" => {
                    rules.limit_factor = Some(setting.parse(parse_factor)?).filter(|it| *it > 0.0);
                }
                "flags" => is_relative = self.convert_flags(setting, &mut rules.flags),
                "preempt" => preemption.preempts = setting.iter_names().collect(),
                "preemptmode" => {
                    preemption.modes =
                        setting.iter_names().filter(|it| &**it != "cluster").collect();
                }
                "gracetime" => preemption.grace = setting.parse(parse_seconds)?,
                "preemptexempttime" => preemption.exempt_time = Some(setting.parse(parse_seconds)?),
                _ => self.convert_limit(setting, &mut rules.limits, &mut rules.max_time)?,
            }
        }
        if is_relative {
            let keep_job_counts = |limits: &mut Limits| {
                let (jobs, submitted) = (limits.jobs, limits.submitted);
                *limits = Limits { jobs, submitted, ..Limits::default() };
            };
            rules.limits.values_mut().for_each(keep_job_counts);
        }
        let name = Name::from(entry.name.as_str());
        if rules != QosRules::default() {
            self.config.rules.qos.insert(name.clone(), rules);
        }
        self.config.qos_preemption.insert(name.clone(), preemption);
        self.config.qos.insert(name, qos);
        Ok(())
    }

    /// Returns whether the QOS's limits on TRES are percentages.
    fn convert_flags(&mut self, setting: Setting, flags: &mut Vec<QosFlag>) -> bool {
        let mut is_relative = false;
        for value in setting.value.split(',').map(str::trim) {
            let flag = Setting { value, ..setting };
            match &*value.to_ascii_lowercase() {
                "overpartqos" => flags.push(QosFlag::OverPartitionQos),
                "partitiontimelimit" => flags.push(QosFlag::PartitionTimeLimit),
                "partitionmaxnodes" => flags.push(QosFlag::PartitionMaxNodes),
                "partitionminnodes" => flags.push(QosFlag::PartitionMinNodes),
                "usagefactorsafe" => flags.push(QosFlag::UsageFactorSafe),
                // A job that could never run is always refused. `PartitionQOS` is informational.
                "denyonlimit" | "partitionqos" | "" => {}
                "relative" => {
                    is_relative = true;
                    self.record_omission(flag, "limits on TRES in percent are not modelled");
                }
                _ => self.record_omission(flag, "there is no such flag"),
            }
        }
        is_relative
    }
}

fn parse_factor(text: &str) -> Result<f64, String> {
    let factor = text.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor >= 0.0);
    factor.ok_or_else(|| format!("{text:?} is not a number that is 0 or more"))
}

/// A dump has seconds, and a table `HH:MM:SS`.
fn parse_seconds(text: &str) -> Result<Duration, duration::Error> {
    text.parse::<u32>().map(|seconds| Duration(seconds.into())).or_else(|_| duration::parse(text))
}
