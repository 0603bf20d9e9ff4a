//! Checks whether a cluster is configured for watching and steering.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use slotwise_core::JobId;

use super::parameters::{CONFLICTING_PARAMETERS, RECOMMENDED_PARAMETERS, TIER_PARAMETERS};
use crate::Error;
use crate::command::{build_command, capture_output};
use crate::read::markers::{LICENSE, is_steered};
use crate::read::{ClusterState, Config, Queue, Scope, database};
use crate::steer::{self, LICENSE_COUNT, find_gates};

const SUPPORTED_RELEASES: RangeInclusive<&str> = "22.05"..="26.05";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckStatus {
    Passed,
    /// Steering works, but is degraded.
    Warning,
    /// A requirement of steering is not met.
    Missing,
}

#[derive(Debug)]
pub struct Finding {
    pub status: CheckStatus,
    pub text: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, status: CheckStatus, text: impl Into<String>) {
        self.0.push(Finding { status, text: text.into() });
    }

    fn require(&mut self, is_met: bool, requirement: &str, reason: &str) {
        self.check_condition(is_met, CheckStatus::Missing, requirement, reason);
    }

    fn check_condition(
        &mut self,
        is_met: bool,
        failure_status: CheckStatus,
        requirement: &str,
        reason: &str,
    ) {
        match is_met {
            true => self.add(CheckStatus::Passed, requirement),
            false => self.add(failure_status, format!("{requirement}, {reason}")),
        }
    }
}

/// Runs all checks. To test `job_submit.lua`, submits a held job to each partition and cancels it.
pub fn check_cluster() -> Result<Vec<Finding>, Error> {
    require_watchable()?;
    let site = ClusterState::read()?;
    let mut findings = check_settings(&site);
    if site.config.get("JobSubmitPlugins").contains("lua") {
        test_submit_plugin(&site, &mut findings)?;
    }
    if let Some(gate) = find_gates(&site).find(|gate| gate.active) {
        findings.add(
            CheckStatus::Passed,
            format!("a daemon is steering, with reservation {}", gate.name),
        );
    }
    Ok(findings.0)
}

/// Fails if `PrivateData` hides jobs, nodes or partitions from this user: a daemon that sees only
/// its own jobs would treat a full cluster as idle.
pub fn require_watchable() -> Result<(), Error> {
    let config = &Config::read()?;
    let private_kind =
        ["jobs", "nodes", "partitions"].into_iter().find(|it| config.has_item("PrivateData", it));
    match private_kind.filter(|_| !config.is_privileged_user() && !database::is_operator(config)) {
        None => Ok(()),
        Some(kind) => Err(Error::Unsupported(format!(
            "Slurm's PrivateData hides the cluster's {kind} from this user: run the daemon as \
             root, as SlurmUser or as a user with AdminLevel=Operator"
        ))),
    }
}

pub fn require_steerable(site: &ClusterState) -> Result<(), Error> {
    let findings = check_settings(site).0.into_iter();
    let missing = findings.filter(|finding| finding.status == CheckStatus::Missing);
    let list: String = missing.map(|finding| format!("\n  {}", finding.text)).collect();
    if list.is_empty() {
        return Ok(());
    }
    Err(Error::Unsupported(format!(
        "cannot steer this cluster (see `slotwise slurm setup`). It needs:{list}"
    )))
}

fn check_settings(site: &ClusterState) -> Findings {
    let (config, mut findings) = (&site.config, Findings::default());
    let version = config.get("SLURM_VERSION");
    let is_known = version.get(..5).is_some_and(|release| SUPPORTED_RELEASES.contains(&release));
    let unknown_release_reason =
        format!("which is not from {} to {}", SUPPORTED_RELEASES.start(), SUPPORTED_RELEASES.end());
    findings.check_condition(
        is_known,
        CheckStatus::Warning,
        &format!("Slurm {version}"),
        &unknown_release_reason,
    );
    findings.require(
        config.is_privileged_user(),
        "to run as root or SlurmUser",
        "to update jobs and make a reservation",
    );
    let license = format!("{LICENSE}:{LICENSE_COUNT}");
    findings.require(
        config.has_item("Licenses", &license),
        &format!("Licenses={license}"),
        "the gate that jobs wait at",
    );
    let has_lua = config.get("JobSubmitPlugins").contains("lua");
    findings.require(has_lua, "JobSubmitPlugins=lua", "to send new jobs to the gate");
    let is_multifactor = config.get("PriorityType").ends_with("multifactor");
    findings.require(
        is_multifactor,
        "PriorityType=priority/multifactor",
        "to put a chosen job first",
    );
    check_scheduler_parameters(config, &mut findings);
    check_environment(site, &mut findings);
    findings
}

fn check_scheduler_parameters(config: &Config, findings: &mut Findings) {
    let failure_status =
        |is_required| if is_required { CheckStatus::Missing } else { CheckStatus::Warning };
    for (item, is_required, reason) in RECOMMENDED_PARAMETERS {
        let is_set = config.has_item("SchedulerParameters", item);
        findings.check_condition(
            is_set,
            failure_status(is_required),
            &format!("SchedulerParameters={item}"),
            reason,
        );
    }
    for (item, reason) in CONFLICTING_PARAMETERS {
        if config.has_item("SchedulerParameters", item) {
            findings.add(CheckStatus::Warning, format!("SchedulerParameters has {item}: {reason}"));
        }
    }
}

fn check_environment(site: &ClusterState, findings: &mut Findings) {
    let config = &site.config;
    let reason = "which is missing: history, accounts and QOS come from it";
    findings.check_condition(
        database::is_configured(config),
        CheckStatus::Warning,
        "an accounting database",
        reason,
    );
    let tiers: BTreeSet<i16> =
        site.partitions.values().map(|partition| partition.rules.tier).collect();
    if tiers.len() > 1 {
        let get_depth = |name| config.get_parameter("SchedulerParameters", name);
        let min_depth = get_depth("partition_job_depth")
            .map(|depth| depth.saturating_mul(site.partitions.len() as u64));
        let is_set = min_depth.is_some_and(|min_depth| {
            min_depth > 0 && get_depth("default_queue_depth") >= Some(min_depth)
        });
        let requirement = format!("SchedulerParameters={}", TIER_PARAMETERS.join(","));
        let reason =
            "or a long queue in one PriorityTier hides chosen jobs of a lower one from Slurm";
        findings.check_condition(is_set, CheckStatus::Warning, &requirement, reason);
    }
    for reason in &site.omitted_nodes {
        findings.add(CheckStatus::Warning, format!("Slotwise will not use node {reason}"));
    }
}

fn test_submit_plugin(site: &ClusterState, findings: &mut Findings) -> Result<(), Error> {
    let (mut steered, mut unsteered) = (Vec::new(), Vec::new());
    for name in site.partitions.keys() {
        let mut sbatch = build_command("sbatch");
        sbatch.args([
            "--parsable",
            "--hold",
            "--job-name=slotwise-check",
            "--time=1",
            "--wrap=true",
        ]);
        sbatch.args([
            "--output=/dev/null",
            "--chdir=/",
            "--export=NONE",
            &format!("--partition={name}"),
        ]);
        let id =
            capture_output(&mut sbatch).map(|stdout| stdout.trim().split(';').next()?.parse().ok());
        let id = match id {
            Ok(Some(id)) => JobId(id),
            Ok(None) => return Err(Error::Unsupported("sbatch printed no job id".into())),
            Err(error) => {
                findings.add(
                    CheckStatus::Warning,
                    format!("partition {name} took no trial job: {error}"),
                );
                continue;
            }
        };
        let mut queue = Queue::default();
        let refresh_result = queue.refresh(Scope::Job(id));
        steer::run_scancel(id, &[]).and(refresh_result)?;
        if queue.get(id.into()).is_some_and(is_steered) { &mut steered } else { &mut unsteered }
            .push(&**name);
    }
    if !steered.is_empty() {
        findings.add(
            CheckStatus::Passed,
            format!("job_submit.lua gates jobs in: {}", steered.join(", ")),
        );
    } else if !unsteered.is_empty() {
        findings
            .add(CheckStatus::Missing, "Slotwise's part of job_submit.lua: no trial job was gated");
    }
    if !steered.is_empty() && !unsteered.is_empty() {
        findings.add(CheckStatus::Passed, format!("left to Slurm: {}", unsteered.join(", ")));
    }
    for (name, partition) in
        site.partitions.iter().filter(|(name, _)| !unsteered.contains(&&***name))
    {
        if let Some(setting) = &partition.unsupported_setting {
            let text = format!(
                "partition {name} has {setting}, which steering cannot honour: --steer leaves it to \
                 Slurm. Change that, or omit the partition with `setup --partition`"
            );
            findings.add(CheckStatus::Missing, text);
        }
        for setting in &partition.ignored_settings {
            let text = format!(
                "partition {name} has {setting}, which has no effect on where and when a steered job starts"
            );
            findings.add(CheckStatus::Warning, text);
        }
    }
    check_ungated_kinds(findings);
    Ok(())
}

/// Tries one kind of job that cannot be gated, to see whether the site refuses them.
fn check_ungated_kinds(findings: &mut Findings) {
    let kinds =
        "scrontab jobs, jobs with a choice of licenses (a|b) and heterogeneous jobs with licenses";
    let mut sbatch = build_command("sbatch");
    sbatch.args([
        "--test-only",
        "--time=1",
        "--wrap=true",
        &format!("--licenses={LICENSE}|{LICENSE}"),
    ]);
    let is_refused = sbatch
        .output()
        .is_ok_and(|it| String::from_utf8_lossy(&it.stderr).contains("does not accept"));
    match is_refused {
        true => findings.add(CheckStatus::Passed, format!("{kinds} are refused")),
        false => findings.add(
            CheckStatus::Warning,
            format!("{kinds} cannot be gated, and pass the policy's limits: `setup --refuse-ungated` refuses them"),
        ),
    }
}
