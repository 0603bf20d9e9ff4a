//! The result of tuning, as text and as JSON.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use slotwise_core::Duration;
use slotwise_replay::tuning::{
    Change, Comparison, Group, Measure, Objective, TuningResult, Validation,
};

use crate::replay::Summary;

#[derive(Serialize)]
pub struct Evidence<'a> {
    /// The text of the resulting policy file.
    pub policy: String,
    pub changed: bool,
    pub objective: Objective,
    pub search_jobs: usize,
    pub validation_jobs: usize,
    #[serde(flatten)]
    pub result: TuningResult,
    /// The replay of the whole trace under the starting policy.
    pub input: Summary<'a>,
}

impl fmt::Display for Evidence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TuningResult { candidates, changes, validation, rejections } = &self.result;
        let (objective, job_count) = (Measure::Objective(self.objective), self.search_jobs);
        writeln!(
            f,
            "\nSearch: {candidates} candidates on the first {job_count} jobs, by {objective}"
        )?;
        for Change { key, start, tuned } in changes {
            writeln!(f, "  {key}: {start} -> {tuned}")?;
        }
        if let Some(validation) = validation {
            let Validation { resampled_workloads, higher_load, .. } = validation;
            writeln!(
                f,
                "\nValidation: the last {} jobs, and {resampled_workloads} resampled copies of them, \
                 half at {higher_load:.2} times the load",
                self.validation_jobs
            )?;
            writeln!(f, "{}", build_table(validation).trim_fmt())?;
        }
        if self.changed {
            return writeln!(
                f,
                "\nThe policy is changed: the gain in {objective} holds in validation."
            );
        }
        writeln!(f, "\nThe policy is unchanged, because:")?;
        rejections.iter().try_for_each(|rejection| writeln!(f, "  {rejection}"))
    }
}

fn build_table(validation: &Validation) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header([
        "",
        "start",
        "tuned",
        "change",
        "resampled",
        "higher load",
        "copies better",
    ]);
    let format_change = |ratio: f64| format!("{:+.1}%", 100.0 * (ratio - 1.0));
    let has_wide_group =
        validation.comparisons.iter().any(|it| it.measure == Measure::Group(Group::WideJobs));
    for comparison in &validation.comparisons {
        let Comparison { measure, start, tuned, wins, .. } = *comparison;
        let [start, tuned] = match measure {
            Measure::Objective(Objective::WideWait) if has_wide_group => continue,
            Measure::Objective(Objective::Slowdown) => [start, tuned].map(|it| format!("{it:.2}")),
            _ => [start, tuned].map(|seconds| Duration(seconds.round() as i64).to_string()),
        };
        let ratios = [
            Some(comparison.later_ratio),
            comparison.resampled_ratio,
            comparison.higher_load_ratio,
        ];
        let changes = ratios.map(|ratio| ratio.map_or_else(|| "-".into(), format_change));
        table.add_row(
            [measure.to_string(), start, tuned]
                .into_iter()
                .chain(changes)
                .chain([wins.to_string()]),
        );
    }
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    table
}
