//! `slotwise replay --report`

use std::fs;
use std::path::Path;

use anyhow::Context;
use slotwise_replay::{Experiment, PolicyComparison, ReplayResult};
use slotwise_web::report::{PolicyReplay, Report};

use super::candidate::{NamedPolicy, Observers};
use super::summary::Summary;

pub fn list_replays<'a>(
    candidates: &'a [NamedPolicy],
    results: &'a [ReplayResult],
    observers: &[Observers],
) -> Vec<PolicyReplay<'a>> {
    (candidates.iter().zip(results).zip(observers))
        .map(|((NamedPolicy { name, file, .. }, replayed), observers)| PolicyReplay {
            name,
            policy: &file.policy,
            replayed,
            idle: observers.collect_findings().idle,
        })
        .collect()
}

pub fn write_report(
    path: &Path,
    trace: Option<&Path>,
    study: &Experiment,
    replays: &[PolicyReplay],
    comparison: &PolicyComparison,
    summary: &Summary,
) -> anyhow::Result<()> {
    let title = match trace.and_then(Path::file_name) {
        Some(name) if name == "-" => "standard input".into(),
        Some(name) => name.to_string_lossy(),
        None => "the daemon's history".into(),
    };

    let provenance = summary.format_provenance();
    let report = Report::new(&title, &provenance, study, replays, comparison)
        .context("no policy was named")?;
    fs::write(path, report.to_html()).with_context(|| format!("cannot write {}", path.display()))
}
