//! Renders explanations as sentences, for both the terminal and the dashboard.

mod diagnosis;
mod pending_report;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Serialize;
use slotwise_api::{Explanation, JobView, TerminationStatus, WhatIfReport};
use slotwise_core::{
    Condition, Duration, Name, PendingReason, ResourceKind, StartKind, Time, hostlist,
};
use slotwise_model::{JobEnd, JobState, RunView};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Section {
    pub title: String,
    /// Complete sentences. Commands and options are enclosed in backticks.
    pub lines: Vec<String>,
}

/// The first section has only a title, which states the job's status.
pub fn render_explanation(explanation: &Explanation, zone: &TimeZone) -> Vec<Section> {
    let (job, context) = (
        &explanation.job,
        RenderContext {
            now: explanation.now,
            zone,
            job: Some(&explanation.job),
            command_prefix: &explanation.command_prefix,
        },
    );
    // A daemon from before `engine` was added sends no name.
    let engine = if explanation.engine.is_empty() { "The scheduler" } else { &explanation.engine };
    let subject = format!("Job {} ({})", job.job, job.name);
    let headline = match (&job.run, &job.end) {
        (None, None) => format!("{subject} has waited {}.", explanation.now - job.submitted),
        (Some(run), None) => format!("{subject} has run for {}.", explanation.now - run.start),
        (_, Some(_)) => format!("{subject} has ended: {}.", job.state.name()),
    };
    let mut sections = vec![Section { title: headline, lines: Vec::new() }];
    let start = job.run.as_ref().map(|run| context.describe_start(job, run, engine));
    let end = job.end.as_ref().map(|end| context.describe_end(job, end));
    sections.extend(build_section("How it started", start.unwrap_or_default()));
    let termination_lines =
        explanation.termination.as_ref().map(|status| context.describe_termination(status));
    sections
        .extend(build_section("Why it is being stopped", termination_lines.unwrap_or_default()));
    sections.extend(build_section("Earlier runs", context.describe_earlier_runs(job)));
    sections.extend(build_section("How it ended", end.unwrap_or_default()));
    let external_status = context.describe_external_status(explanation, engine);
    sections.extend(build_section(&format!("What {engine} says"), external_status));
    sections.extend(explanation.report.iter().flat_map(|report| context.render_report(report)));
    sections
}

/// The first section has only a title, which states whether the job would be pending.
pub fn render_what_if_report(what_if: &WhatIfReport, zone: &TimeZone) -> Vec<Section> {
    let context = RenderContext { now: what_if.now, zone, job: None, command_prefix: "" };
    let title = match (&what_if.report, &what_if.nodes[..]) {
        (Some(_), _) => "It would wait.".into(),
        (None, []) => "It would start now.".into(),
        (None, nodes) => format!("It would start now, on {}.", hostlist::compress(nodes)),
    };
    let report_sections = what_if.report.iter().flat_map(|report| context.render_report(report));
    [Section { title, lines: Vec::new() }].into_iter().chain(report_sections).collect()
}

fn build_section(title: &str, lines: Vec<String>) -> Option<Section> {
    (!lines.is_empty()).then(|| Section { title: title.into(), lines })
}

/// The context shared by all sentences of one explanation.
struct RenderContext<'a> {
    now: Time,
    zone: &'a TimeZone,
    /// `None` for a job that is not submitted yet.
    job: Option<&'a JobView>,
    command_prefix: &'a str,
}

impl RenderContext<'_> {
    fn to_local(&self, time: Time) -> jiff::ZonedDateTime {
        let instant = jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX);
        instant.to_zoned_datetime(self.zone.clone())
    }

    /// Formats `time` to the minute, with the date unless it is today.
    fn format_time(&self, time: Time) -> String {
        self.format_time_beside(time, self.now)
    }

    /// Formats `time` to the minute, with the date unless it is that of `other`.
    fn format_time_beside(&self, time: Time, other: Time) -> String {
        let is_same_day = self.to_local(time).date() == self.to_local(other).date();
        self.to_local(time).strftime(if is_same_day { "%R" } else { "%R on %a %-d %b" }).to_string()
    }

    /// Formats a range that spans days with both dates, even if one is today's. Returns `None` if it is within one minute.
    fn format_range(&self, from: Time, to: Time) -> Option<String> {
        let is_same_day = self.to_local(from).date() == self.to_local(to).date();
        let end = self.format_time_beside(to, if is_same_day { self.now } else { from });
        (from.0 / 60 != to.0 / 60)
            .then(|| format!("between {} and {end}", self.format_time_beside(from, to)))
    }

    /// Formats `time` like `at 14:05 (in 2 h 5 min)`.
    fn format_future_time(&self, time: Time) -> String {
        match time - self.now {
            Duration(..=0) => "at any moment".into(),
            wait => format!("at {} (in {})", self.format_time(time), round_to_minutes(wait)),
        }
    }

    fn describe_start(&self, job: &JobView, run: &RunView, engine: &str) -> Vec<String> {
        let nodes: Vec<Name> = run.nodes.iter().map(|allocation| allocation.node.clone()).collect();
        let (time, nodes) = (self.format_time(run.start), hostlist::compress(&nodes));
        let wait = (run.start - job.submitted).max(Duration::ZERO);
        let start_kind_text = match run.kind {
            StartKind::InOrder => "It was first in line when its resources became free.",
            StartKind::Backfilled => {
                "It was backfilled: jobs ahead did not fit, and its resources were not reserved for them."
            }
            StartKind::FromPool => "It started from the interactive reserve.",
            StartKind::Borrowed => "It borrowed the idle reserve, which may reclaim the resources.",
            StartKind::AsOwner => "It started as an owner of buy-in nodes.",
            StartKind::AsGuest => "It started as a guest on others' buy-in nodes.",
            StartKind::InReservation => "It started in an advance reservation.",
            StartKind::External => &format!("{engine} chose its time and its nodes."),
        };
        let mut lines = vec![format!("It began at {time} on {nodes}, {wait} after submission.")];
        lines.push(start_kind_text.into());
        if let Some(limit) = job.time_limit.filter(|_| job.end.is_none()) {
            lines.push(format!(
                "It reaches its time limit {}.",
                self.format_future_time(run.start + limit)
            ));
        }
        lines.extend(
            run.gpus_idle.map(|duration| format!("It left its GPUs unused for {duration}.")),
        );
        lines
    }

    fn describe_termination(
        &self,
        TerminationStatus { deadline, requeue, cause }: &TerminationStatus,
    ) -> Vec<String> {
        let requeue_text = if *requeue { " It will then be queued again." } else { "" };
        let deadline_text = format!(
            "Unless it ends first, it will be killed {}.{requeue_text}",
            self.format_future_time(*deadline)
        );
        vec![format_sentence(cause.as_deref().unwrap_or("it was told to stop")), deadline_text]
    }

    fn describe_end(&self, job: &JobView, end: &JobEnd) -> Vec<String> {
        let result_text = match (job.state, end.exit.signal) {
            (JobState::Timeout, _) => "reached its time limit".into(),
            (JobState::OutOfMemory, _) => {
                let requested = ResourceKind::MemoryMb.format_amount(job.per_node.memory_mb as u64);
                format!("needed more than its {requested}")
            }
            (JobState::Cancelled, _) => match end.cancelled_by {
                Some(uid) if job.owner.has_uid(uid) => "was cancelled by its owner".into(),
                Some(uid) => format!("was cancelled by uid {uid}"),
                None => "was cancelled".into(),
            },
            (JobState::NodeFail, _) => "lost its node".into(),
            (JobState::Preempted, _) => "was preempted".into(),
            (JobState::Deadline, _) => "was removed".into(),
            (JobState::Requeued, _) => "was queued again".into(),
            (_, 0) => format!("exited with status {}", end.exit.code),
            (_, signal) => format!("was killed by signal {signal}"),
        };
        let after = match &job.run {
            Some(run) => format!("after running for {}", end.time - run.start),
            None if job.restarts > 0 => "while it waited to run again".into(),
            None => "before it had started".into(),
        };
        let summary = format!("It {result_text} at {}, {after}.", self.format_time(end.time));
        [summary].into_iter().chain(end.cause.iter().map(format_sentence)).collect()
    }

    fn describe_earlier_runs(&self, job: &JobView) -> Vec<String> {
        let (prefix, times, id) =
            (self.command_prefix, format_count(job.restarts.into(), "time"), job.job);
        let line = format!(
            "It was queued again {times}: `{prefix}sacct -D -j {id}` says how each run ended."
        );
        (job.restarts > 0).then_some(line).into_iter().collect()
    }

    /// Describes a pending job that an external scheduler controls. Empty for any other job.
    fn describe_external_status(
        &self,
        Explanation { job, report, .. }: &Explanation,
        engine: &str,
    ) -> Vec<String> {
        let Some(pending) = job.pending.as_ref().filter(|it| it.is_external) else {
            return Vec::new();
        };
        if pending.reason == Some(PendingReason::Starting) {
            return vec![format!("Its turn has come, and {engine} has yet to start it.")];
        }
        let mut lines =
            vec![format!("{engine} decides its start, and gives the reason {}.", pending.code)];
        let conditions = job.dependency.iter().flat_map(|it| &it.conditions);
        let dependency_targets =
            conditions.filter(|_| report.is_none()).filter_map(Condition::target);
        lines.extend(
            dependency_targets
                .map(|on| format!("It depends on job {on}: see `slotwise why {on}`.")),
        );
        let expected = pending.planned_start.map(|start| self.format_future_time(start));
        lines.extend(expected.map(|start| format!("{engine} expects it to start {start}.")));
        if report.is_some() {
            lines.push(format!("What follows is from a plan made with {engine}'s priorities."));
        }
        lines
    }
}

/// Capitalizes `clause` and appends a full stop.
fn format_sentence(clause: impl ToString) -> String {
    let clause = clause.to_string();
    let mut characters = clause.chars();
    characters
        .next()
        .into_iter()
        .flat_map(char::to_uppercase)
        .chain(characters)
        .chain(['.'])
        .collect()
}

pub fn format_count(amount: u64, noun: &str) -> String {
    format!("{amount} {noun}{}", if amount == 1 { "" } else { "s" })
}

/// Rounds `duration` to whole minutes, unless it is shorter than one minute.
fn round_to_minutes(duration: Duration) -> Duration {
    if duration < Duration::minutes(1) {
        duration
    } else {
        Duration::minutes(duration.0.saturating_add(30) / 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn range_that_spans_days_has_both_dates() {
        let context =
            RenderContext { now: Time(0), zone: &TimeZone::UTC, job: None, command_prefix: "" };
        let format = |from: i64, to: i64| context.format_range(Time(from * 3600), Time(to * 3600));
        assert_eq!(format(19, 20).as_deref(), Some("between 19:00 and 20:00"));
        assert_eq!(format(43, 44).as_deref(), Some("between 19:00 and 20:00 on Fri 2 Jan"));
        assert_eq!(
            format(19, 44).as_deref(),
            Some("between 19:00 on Thu 1 Jan and 20:00 on Fri 2 Jan")
        );
        assert_eq!(format(19, 19), None);
    }
}
