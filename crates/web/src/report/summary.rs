//! The report's summary: the comparison of the policies, the users whose waits change, and
//! caveats.

use serde::Serialize;
use slotwise_core::Duration;
use slotwise_render::format_count;
use slotwise_replay::{ClusterSize, ClusterSource, Experiment, PolicyComparison, is_significant};

use super::outcome::Outcome;

#[derive(Serialize)]
pub struct ReportSummary {
    headline: String,
    findings: Vec<String>,
    cautions: Vec<String>,
}

/// `outcomes` has one item for each policy of `comparison`.
pub fn build_summary(
    outcomes: &[Outcome],
    comparison: &PolicyComparison,
    study: &Experiment,
    scale: ClusterSize,
) -> ReportSummary {
    let baseline = &outcomes[comparison.baseline];
    let (mut headline, mut findings) = (comparison.format_headline(), comparison.list_details());
    findings.extend(match comparison.find_challenger() {
        Some(challenger) => list_findings(baseline, &outcomes[challenger], scale),
        None => summarize_single(baseline, scale),
    });
    if outcomes.len() == 1 {
        findings.push(
            "To compare policies, give --policy more than once, and include the site's present one, \
             which slotwise import writes. A difference from the record includes the model's error."
                .into(),
        );
    }
    if let Some(changes) = study.site.describe_changes() {
        headline += &format!(" That is {changes}.");
    }
    ReportSummary { headline, findings, cautions: list_cautions(outcomes, baseline, study) }
}

fn get_unit_name(scale: ClusterSize) -> &'static str {
    if scale.counts_gpus { "GPUs" } else { "cores" }
}

fn summarize_single(outcome: &Outcome, scale: ClusterSize) -> Vec<String> {
    let (median, p99) = (Duration(outcome.metrics.median_wait), Duration(outcome.metrics.p99_wait));
    let mut findings =
        vec![format!("Half of all jobs start within {median}, and 99 in 100 within {p99}.")];
    let busy =
        |percent| format!("The {} are busy {percent:.1}% of the time.", get_unit_name(scale));
    findings.extend(outcome.metrics.utilization.map(busy));
    findings
}

/// Describes the other changes from `baseline` to `best`.
fn list_findings(baseline: &Outcome, best: &Outcome, scale: ClusterSize) -> Vec<String> {
    let (before, after, name) = (baseline.metrics, best.metrics, best.name);
    let mut findings = Vec::new();
    if let Some(comparison) = &best.people {
        let (users, sooner) =
            (comparison.users, format_count(comparison.users.sooner as u64, "user"));
        findings.push(format!(
            "Under {name}, waits are shorter for {sooner}, longer for {} and much the same for {}.",
            users.later, users.same
        ));
        findings.extend(comparison.losers.first().map(|loser| {
            let (user, jobs) = (&loser.user, format_count(loser.jobs as u64, "job"));
            let change = format_change(loser.before, loser.after);
            format!("The user who loses most is {user}, with {jobs}: their mean wait {change}.")
        }));
    }
    if let Some((before, after)) = before.wide_wait.zip(after.wide_wait) {
        let change = format_change(Duration(before.round() as i64), Duration(after.round() as i64));
        let (size, unit) = (scale.wide, get_unit_name(scale));
        findings.push(format!("The mean wait of wide jobs ({size} {unit} or more) {change}."));
    }
    let longest = format_change(Duration(before.max_wait), Duration(after.max_wait));
    findings.push(format!("The longest wait {longest}."));
    if let Some((before, after)) = before.utilization.zip(after.utilization) {
        let unit = get_unit_name(scale);
        findings
            .push(format!("The {unit} are busy {after:.1}% of the time, against {before:.1}%."));
    }
    if best.preemptions > 0 {
        findings
            .push(format!("It preempts jobs {}.", format_count(best.preemptions as u64, "time")));
    }
    findings
}

fn format_change(before: Duration, after: Duration) -> String {
    match is_significant(before, after) {
        false => format!("stays near {after}"),
        true if after < before => format!("falls from {before} to {after}"),
        true => format!("rises from {before} to {after}"),
    }
}

fn list_cautions(outcomes: &[Outcome], baseline: &Outcome, study: &Experiment) -> Vec<String> {
    let mut cautions = Vec::new();
    for Outcome { name, metrics, .. } in outcomes {
        let missing = study.trace.jobs.len() - metrics.jobs;
        if missing > 0 {
            let jobs = format_count(missing as u64, "job");
            cautions.push(format!("The figures for {name} lack {jobs} that it did not run."));
        }
    }
    if matches!(study.site.source, ClusterSource::NodePeaks | ClusterSource::ClusterPeak) {
        cautions.push(
            "The cluster was inferred from the jobs, so it lacks whatever no job used. Name the \
             real one with --slurm-conf."
                .into(),
        );
    }
    if study.site.describe_changes().is_some() {
        cautions.push(
            "To see what the nodes alone do, replay the same policies without the change.".into(),
        );
    }
    cautions.extend(baseline.fit.as_ref().map(|fit| {
        let conclusion = match fit.reproduces_mean_wait() {
            true => "If that is the site's present policy, the model fits this history.",
            false => {
                "If that is the site's present policy, the model misses something that this \
                      history had, so do not expect the waits above at the site."
            }
        };
        format!("Under {}, {fit}. {conclusion}", baseline.name)
    }));
    cautions
}
