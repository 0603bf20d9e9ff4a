//! A replay's results, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use slotwise_core::{Duration, Name, Node, ResourceKind, Time, hostlist};
use slotwise_formats::trace::{AnomalyCount, Format, TraceAnomalies, TraceAnomaly};
use slotwise_formats::{gres, license};
use slotwise_model::escape_control_characters;
use slotwise_render::format_count;
use slotwise_replay::{
    Calendar, ClusterSize, ClusterSource, Experiment, Metrics, ModelFit, PolicyComparison,
    ReplayResult,
};

use super::calendar::describe_calendar;
use super::insight::Findings;

/// Maximum number of inferred node types in the text output. The JSON output has all of them.
const MAX_LISTED_NODE_TYPES: usize = 12;

#[derive(Serialize)]
pub struct Summary<'a> {
    trace: TraceSummary<'a>,
    cluster: ClusterSummary,
    #[serde(flatten)]
    calendar: &'a Calendar,
    /// Metrics of the schedule that the trace recorded.
    recorded: Option<&'a Metrics>,
    policies: Vec<PolicySummary<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comparison: Option<ComparisonSummary<'a>>,
}

#[derive(Serialize)]
struct ComparisonSummary<'a> {
    headline: String,
    #[serde(flatten)]
    figures: &'a PolicyComparison,
}

#[derive(Serialize)]
struct TraceSummary<'a> {
    format: Format,
    jobs: usize,
    users: usize,
    first_submit: Time,
    last_submit: Time,
    skipped: BTreeMap<TraceAnomaly, &'a AnomalyCount>,
    changed: BTreeMap<TraceAnomaly, &'a AnomalyCount>,
}

#[derive(Serialize)]
struct ClusterSummary {
    #[serde(flatten)]
    scale: ClusterSize,
    source: String,
    /// Inferred nodes as `slurm.conf` lines, the most common node type first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    inferred: Vec<String>,
    /// The inferred count of each license.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    inferred_licenses: BTreeMap<Name, u32>,
    /// How `slurm.conf` changes the cluster or the jobs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// Slurm's settings that affect scheduling, and that the replay does not model exactly.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unmodeled_settings: Vec<String>,
}

#[derive(Serialize)]
struct PolicySummary<'a> {
    policy: &'a str,
    #[serde(flatten)]
    metrics: &'a Metrics,
    preemptions: usize,
    fit: Option<ModelFit>,
    left_out: &'a BTreeMap<Name, AnomalyCount>,
    changed: BTreeMap<TraceAnomaly, &'a AnomalyCount>,
    notes: &'a [String],
    #[serde(flatten)]
    findings: Findings,
}

impl<'a> Summary<'a> {
    pub fn new(
        study: &'a Experiment,
        results: impl Iterator<Item = (&'a str, &'a ReplayResult)>,
    ) -> Summary<'a> {
        let (jobs, site) = (&study.trace.jobs, &study.site);
        let counts = |anomalies: &'a TraceAnomalies, skips: bool| {
            anomalies.iter().filter(|(anomaly, _)| anomaly.skips_row() == skips).collect()
        };
        let is_inferred =
            matches!(site.source, ClusterSource::NodePeaks | ClusterSource::ClusterPeak);
        let users: std::collections::HashSet<_> = jobs.iter().map(|job| &job.user).collect();
        let policy = |(policy, replayed): (_, &'a ReplayResult)| PolicySummary {
            policy,
            metrics: &replayed.metrics,
            preemptions: replayed.schedule.count_preemptions(),
            fit: ModelFit::compute(study, replayed),
            left_out: &replayed.schedule.skipped,
            changed: counts(&replayed.schedule.anomalies, false),
            notes: &replayed.notes,
            findings: Findings::default(),
        };
        Summary {
            trace: TraceSummary {
                format: study.trace.format,
                jobs: jobs.len(),
                users: users.len(),
                first_submit: jobs.first().map(|job| job.submitted).unwrap_or_default(),
                last_submit: jobs.last().map(|job| job.submitted).unwrap_or_default(),
                skipped: counts(&study.trace.anomalies, true),
                changed: counts(&study.trace.anomalies, false),
            },
            cluster: ClusterSummary {
                scale: ClusterSize::from_cluster(&site.cluster),
                source: match site.describe_changes() {
                    Some(changes) => format!("{}, {changes}", site.source),
                    None => site.source.to_string(),
                },
                inferred: if is_inferred {
                    format_node_lines(site.cluster.nodes())
                } else {
                    Vec::new()
                },
                notes: site.slurm.iter().flat_map(|it| it.notes.clone()).collect(),
                unmodeled_settings: site
                    .slurm
                    .iter()
                    .flat_map(|it| &it.omissions)
                    .map(ToString::to_string)
                    .collect(),
                inferred_licenses: if is_inferred {
                    site.licenses.clone()
                } else {
                    BTreeMap::new()
                },
            },
            recorded: study.history.as_ref().map(|history| &history.metrics),
            calendar: &study.calendar,
            policies: results.map(policy).collect(),
            comparison: None,
        }
    }

    /// `findings` has one item per policy, in order.
    pub fn with_findings(mut self, findings: impl Iterator<Item = Findings>) -> Summary<'a> {
        self.policies
            .iter_mut()
            .zip(findings)
            .for_each(|(policy, policy_findings)| policy.findings = policy_findings);
        self
    }

    pub fn with_comparison(self, comparison: Option<&'a PolicyComparison>) -> Summary<'a> {
        let summarize = |figures: &'a PolicyComparison| ComparisonSummary {
            headline: figures.format_headline(),
            figures,
        };
        Summary { comparison: comparison.map(summarize), ..self }
    }

    /// Adds those of `settings` that are not listed yet.
    pub fn with_unmodeled_settings(mut self, settings: impl Iterator<Item = String>) -> Self {
        let listed = &mut self.cluster.unmodeled_settings;
        let mut seen = std::collections::HashSet::<String>::from_iter(listed.clone());
        listed.extend(settings.filter(|setting| seen.insert(setting.clone())));
        self
    }

    fn format_input(&self) -> String {
        let calendar = describe_calendar(self.calendar, self.trace.format);
        format!("{}{}{calendar}", self.trace, self.cluster)
    }

    /// The text output without its table: what was read, inferred, changed and excluded.
    pub fn format_provenance(&self) -> String {
        let policies: String = self.policies.iter().map(ToString::to_string).collect();
        self.format_input() + &policies
    }

    fn build_table(&self) -> Table {
        let recorded = self.recorded.map(|metrics| ("recorded", metrics));
        let policies = self.policies.iter().map(|policy| (policy.policy, policy.metrics));
        let (names, columns): (Vec<_>, Vec<_>) = recorded.into_iter().chain(policies).unzip();
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header([""].into_iter().chain(names));
        let mut add_row = |label: &str, cell: &dyn Fn(&Metrics) -> Option<String>| {
            let cells: Vec<_> =
                columns.iter().map(|m| cell(m.get_measured()).filter(|_| m.jobs > 0)).collect();
            if cells.iter().any(Option::is_some) {
                let cells = cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into()));
                table.add_row([label.to_owned()].into_iter().chain(cells));
            }
        };
        let format_duration = |seconds: f64| Duration(seconds.round() as i64).to_string();
        let format_percent = |part: f64| format!("{part:.2}%");
        add_row("Jobs run", &|m| Some(m.jobs.to_string()));
        add_row("Slowdown", &|m| Some(format!("{:.2}", m.slowdown)));
        add_row("Mean wait", &|m| Some(format_duration(m.wait)));
        add_row("  by user", &|m| Some(format_duration(m.user_wait)));
        add_row("  of wide jobs", &|m| m.wide_wait.map(format_duration));
        add_row("Median wait", &|m| Some(Duration(m.median_wait).to_string()));
        add_row("p99 wait", &|m| Some(Duration(m.p99_wait).to_string()));
        add_row("Longest wait", &|m| Some(Duration(m.max_wait).to_string()));
        add_row("GPU utilization", &|m| m.gpu_utilization.map(format_percent));
        add_row("Core utilization", &|m| m.cpu_utilization.map(format_percent));
        add_row("Jobs ended a day", &|m| m.jobs_per_day.map(|count| format!("{count:.1}")));
        table.column_iter_mut().skip(1).for_each(|c| c.set_cell_alignment(CellAlignment::Right));
        table.column_iter_mut().take(1).for_each(|labels| _ = labels.set_padding((0, 1)));
        table
    }
}

fn format_node_lines(nodes: &[Node]) -> Vec<String> {
    let mut node_types: BTreeMap<String, Vec<Name>> = BTreeMap::new();
    for node @ Node { name, cpus, memory_mb, features, .. } in nodes {
        let gres = gres::format_list(node.iter_gres());
        let gres = if gres.is_empty() { gres } else { format!(" Gres={gres}") };
        let features = if features.is_empty() {
            String::new()
        } else {
            format!(" Features={}", features.iter().map(|it| &**it).collect::<Vec<_>>().join(","))
        };
        node_types
            .entry(format!("CPUs={cpus} RealMemory={memory_mb}{gres}{features}"))
            .or_default()
            .push(name.clone());
    }
    let mut node_types: Vec<_> = node_types.into_iter().collect();
    node_types.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    node_types
        .iter()
        .map(|(hardware, names)| format!("NodeName={} {hardware}", hostlist::compress(names)))
        .collect()
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n", self.format_input(), self.build_table().trim_fmt())?;
        if let Some(ComparisonSummary { headline, figures }) = &self.comparison {
            writeln!(f, "{headline}\n{}\n", figures.list_details().join("\n"))?;
        }
        for PolicySummary { policy, fit, .. } in &self.policies {
            fit.iter().try_for_each(|fit| {
                writeln!(
                    f,
                    "Fit of {policy} to the record, on {}: {fit}.",
                    format_count(fit.jobs as u64, "job")
                )
            })?;
        }
        self.policies.iter().try_for_each(|policy| policy.fmt(f))?;
        let mut with_findings = self.policies.iter().filter(|policy| !policy.findings.is_empty());
        with_findings
            .try_for_each(|policy| write!(f, "With {}:\n{}", policy.policy, policy.findings))
    }
}

impl fmt::Display for TraceSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |count: usize, noun| format_count(count as u64, noun);
        let (jobs, users) = (count(self.jobs, "job"), count(self.users, "user"));
        let period = self.last_submit - self.first_submit;
        writeln!(f, "Trace: {jobs} of {users}, submitted over {period}")?;
        write_anomaly_counts(f, "skipped", &self.skipped)?;
        write_anomaly_counts(f, "changed", &self.changed)
    }
}

impl fmt::Display for ClusterSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ClusterSize { nodes, cpus, gpus, .. } = self.scale;
        let nodes = ResourceKind::Nodes.format_amount(nodes as u64);
        write!(f, "Cluster: {nodes} with {}", ResourceKind::Cpus.format_amount(cpus))?;
        if gpus > 0 {
            write!(f, " and {}", ResourceKind::Gpus.format_amount(gpus))?;
        }
        writeln!(f, ", {}", self.source)?;
        for line in self.inferred.iter().take(MAX_LISTED_NODE_TYPES) {
            writeln!(f, "  {}", escape_control_characters(line))?;
        }
        if self.inferred.len() > MAX_LISTED_NODE_TYPES {
            writeln!(
                f,
                "  and {} more kinds, which --json lists",
                self.inferred.len() - MAX_LISTED_NODE_TYPES
            )?;
        }
        if !self.inferred_licenses.is_empty() {
            let list = license::format_list(&self.inferred_licenses);
            writeln!(f, "  Licenses={}", escape_control_characters(&list))?;
        }
        if !self.inferred.is_empty() {
            writeln!(f, "  What no job used is missing: --slurm-conf gives the true cluster.")?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "  {}", escape_control_characters(note)))?;
        if !self.unmodeled_settings.is_empty() {
            writeln!(f, "Slurm's settings that are not modeled, or not exactly:")?;
        }
        for setting in &self.unmodeled_settings {
            writeln!(f, "  {}", escape_control_characters(setting))?;
        }
        Ok(())
    }
}

impl fmt::Display for PolicySummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.preemptions + self.left_out.len() + self.changed.len() + self.notes.len() == 0 {
            return Ok(());
        }
        writeln!(f, "Under {}:", self.policy)?;
        write_anomaly_counts(f, "left out", self.left_out)?;
        write_anomaly_counts(f, "changed", &self.changed)?;
        if self.preemptions > 0 {
            writeln!(f, "{:>9} preempted", self.preemptions)?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))
    }
}

fn write_anomaly_counts<T: std::borrow::Borrow<AnomalyCount>>(
    f: &mut fmt::Formatter<'_>,
    verb: &str,
    counts: &BTreeMap<impl fmt::Display, T>,
) -> fmt::Result {
    counts.iter().try_for_each(|(cause, tally)| {
        let AnomalyCount { count, first } = tally.borrow();
        writeln!(f, "{count:>9} {verb}: {cause} (first: {})", escape_control_characters(first))
    })
}
