//! Renders a pending job's forecast and advice.

use slotwise_api::{PendingJobReport, Suggestion};
use slotwise_core::insight::{Advice, Forecast, JobChange, PeakUsage, SimilarWaits};
use slotwise_core::policy::Megabytes;
use slotwise_core::{PendingReason, ResourceKind, Time};

use super::{RenderContext, Section, build_section, format_count, round_to_minutes};

/// Coverage is not reported for fewer scored forecasts than this.
const MIN_SCORED_FORECASTS: u64 = 20;

impl RenderContext<'_> {
    pub(super) fn render_report(
        &self,
        report: &PendingJobReport,
    ) -> impl Iterator<Item = Section> + use<> {
        let advice = report.advice.iter().map(|it| self.describe_suggestion(it, report.peak_usage));
        let sections = [
            build_section("Why", self.describe_diagnosis(&report.diagnosis)),
            build_section("When", self.describe_expected_start(report)),
            build_section("What would help", advice.collect()),
        ];
        sections.into_iter().flatten()
    }

    fn describe_expected_start(&self, report: &PendingJobReport) -> Vec<String> {
        let mut lines = match report.forecast {
            Some(forecast) => self.describe_forecast(forecast),
            None if report.is_forecast_pending => {
                vec!["Its forecast is still being made: ask again in a few seconds.".into()]
            }
            None if report.diagnosis.rules.iter().any(|it| matches!(it, PendingReason::Invalid { .. })) => vec!["It cannot start until its request or the site's rules change.".into()],
None if report.diagnosis.rules.is_empty() => vec!["It has no forecast, since a job in its way has no time limit, and no earlier job shows how long that one may run.".into()],
None => vec![ "It has no forecast, since it waits for something that the plan cannot foresee."
                    .into(),
            ],
        };
        match (report.diagnosis.guaranteed_start, report.forecast.and_then(|it| it.by_limits)) {
            (Some(start), _) => {
                lines.push(format!(
                    "It is guaranteed to start {} or sooner.",
                    self.format_future_time(start)
                ));
            }
            (None, Some(_)) => {
                lines.push("That is not guaranteed: later jobs may go first.".into())
            }
            (None, None) => {}
        }
        lines.extend(report.similar_waits.map(describe_similar_waits));
        let (scored_count, coverage) = (report.score.count(), report.score.coverage());
        if let Some(coverage) = coverage.filter(|_| scored_count >= MIN_SCORED_FORECASTS) {
            let percent = 100.0 * coverage;
            lines.push(format!(
                "Of {scored_count} earlier jobs here, {percent:.0}% started within their forecast range."
            ));
        }
        lines
    }

    fn describe_forecast(
        &self,
        Forecast { low, likely, high, by_limits }: Forecast,
    ) -> Vec<String> {
        let mut expected = format!("It is likely to start {}", self.format_future_time(likely));
        if let Some(range) = self.format_range(low, high) {
            expected += &format!(", and four times in five {range}");
        }
        let by_limits = match by_limits {
            Some(start) => {
                format!("By time limits alone it starts {}.", self.format_future_time(start))
            }
            None => "Time limits give no start, since a job in its way has none.".into(),
        };
        vec![expected + ".", by_limits]
    }

    fn describe_suggestion(
        &self,
        Suggestion { advice, command }: &Suggestion,
        peak_usage: Option<PeakUsage>,
    ) -> String {
        let Advice { change, start, baseline_start } = advice;
        let history = peak_usage
            .and_then(|peak_usage| describe_peak_usage(change, peak_usage))
            .unwrap_or_default();
        let suffix = match (change, self.job) {
            (JobChange::Chain { .. }, Some(view)) => {
                format!(", then submit the next with `--dependency=afterany:{}`", view.job)
            }
            (JobChange::Chain { .. }, None) => ", and `--dependency=singleton` on each".into(),
            _ => String::new(),
        };
        let gain = self.describe_gain(*start, *baseline_start);
        let prefix = self.command_prefix;
        format!(
            "{} starts it {gain}{history}: `{prefix}{command}`{suffix}.",
            describe_change(change)
        )
    }

    fn describe_gain(&self, start: Time, baseline_start: Option<Time>) -> String {
        let when = if start <= self.now { "now".into() } else { self.format_future_time(start) };
        match baseline_start {
            Some(later) => {
                format!("{when}, {} sooner by time limits", round_to_minutes(later - start))
            }
            None => when,
        }
    }
}

fn describe_similar_waits(SimilarWaits { jobs, mean, median }: SimilarWaits) -> String {
    match jobs {
        1 => format!("The last similar job waited {}.", round_to_minutes(mean)),
        _ => format!(
            "The last {jobs} similar jobs waited {} on average; the median was {}.",
            round_to_minutes(mean),
            round_to_minutes(median)
        ),
    }
}

fn describe_change(change: &JobChange) -> String {
    match change {
        JobChange::TimeLimit(limit) => format!("A limit of {limit} or less"),
        JobChange::GuestTime(limit) => format!("A limit of {limit}, which opens the buy-in nodes,"),
        JobChange::Chain { segment_count, segment_duration } => {
            format!(
                "If it can resume from a checkpoint, a chain of {segment_count} jobs of {segment_duration}"
            )
        }
        JobChange::Cpus(cpus) => {
            format!("Asking for {} a node", ResourceKind::Cpus.format_amount((*cpus).into()))
        }
        JobChange::MemoryMb(size) => {
            format!("Asking for {} a node", ResourceKind::MemoryMb.format_amount((*size).into()))
        }
        JobChange::GpuModel(model) => format!("Asking for {model} GPUs"),
        JobChange::Partition(name) => format!("Partition {name}"),
        JobChange::DropConstraint => "Dropping its constraint".into(),
        JobChange::InteractivePool { qos, time_limit } => {
            let limit =
                time_limit.map(|limit| format!(" with a limit of {limit}")).unwrap_or_default();
            format!("The interactive reserve's QOS {qos}{limit}")
        }
    }
}

/// Describes the user's past peak usage of the resource that `change` reduces.
fn describe_peak_usage(change: &JobChange, peak_usage: PeakUsage) -> Option<String> {
    let peak_text = match change {
        JobChange::TimeLimit(_) | JobChange::GuestTime(_) | JobChange::Chain { .. } => {
            format!("took at most {}", peak_usage.time?)
        }
        JobChange::Cpus(_) => format!("used at most {:.1} cores", peak_usage.cpus?),
        JobChange::MemoryMb(_) => {
            format!("used at most {}", Megabytes(peak_usage.memory_mb?.into()))
        }
        JobChange::GpuModel(_) => {
            format!(
                "used at most {} of a GPU's memory",
                Megabytes(peak_usage.gpu_memory_mb?.into())
            )
        }
        JobChange::Partition(_) | JobChange::DropConstraint | JobChange::InteractivePool { .. } => {
            return None;
        }
    };
    Some(match peak_usage.jobs {
        1 => format!("; your last such job {}", peak_text.replace("at most ", "")),
        jobs => format!("; your last {} {peak_text}", format_count(jobs.into(), "such job")),
    })
}
