//! An accounting record of one job run, independent of the input format.

use std::collections::BTreeMap;

use slotwise_core::{Duration, Gres, Name, Request, Time};

use crate::gres::Tres;
use crate::license;
use crate::trace::{
    EndState, NamedResources, RecordedRun, Shape, Shrink, TraceAnomaly, TraceBuilder, TraceJob,
};

/// Slurm sets `Eligible` shortly after `Submit` even for a job that is not held. A lag up to this
/// is ignored.
const MAX_ELIGIBILITY_LAG: Duration = Duration(60);

/// Slurm takes up to this long to notice a time limit and kill the job.
const MAX_KILL_DELAY: Duration = Duration(60);

/// The `sbatch` options that affect placement or priority, and that no accounting field records.
const UNMODELED_OPTIONS: [&str; 11] = [
    "-w",
    "--nodelist",
    "--nodefile",
    "-x",
    "--exclude",
    "--nice",
    "--switches",
    "--contiguous",
    "--oversubscribe",
    "--deadline",
    "--segment",
];

/// Resource amounts are totals over all nodes of the job. Unknown strings are empty.
#[derive(Clone, Debug, Default)]
pub struct AccountingRecord<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub user: &'a str,
    pub account: &'a str,
    pub qos: &'a str,
    pub partition: &'a str,
    /// Slurm's state string, such as `COMPLETED` or `CANCELLED by 1000`.
    pub state: &'a str,
    pub submitted: Option<Time>,
    pub eligible: Option<Time>,
    pub start: Option<Time>,
    pub end: Option<Time>,
    /// The run time, without `suspended`.
    pub elapsed: Option<Duration>,
    pub suspended: Duration,
    pub time_limit: Option<Duration>,
    pub nodes: u64,
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
    /// The requested GPU type.
    pub gpu_model: Option<Name>,
    pub allocated_gpu_model: Option<Name>,
    /// The generic resources other than GPUs. A count of 0 marks one that the job required and did
    /// not consume.
    pub gres: Vec<Gres>,
    pub licenses: BTreeMap<Name, u32>,
    /// Whether the job was requeued before this run, if that is recorded.
    pub was_restarted: bool,
    pub exclusive: bool,
    pub constraint: &'a str,
    pub in_reservation: bool,
    pub node_list: &'a str,
    pub shrinks: Vec<Shrink>,
    pub request: Option<Request>,
}

impl AccountingRecord<'_> {
    pub fn add_to(&self, trace: &mut TraceBuilder) {
        match self.to_job(trace) {
            Ok(job) if self.is_permitted_overrun(&job) => {
                trace.anomalies.add(TraceAnomaly::Overran, self.id);
                trace.add_untruncated(job);
            }
            Ok(job) => trace.add(job),
            Err(anomaly) => trace.anomalies.add(anomaly, self.id),
        }
    }

    /// In other states, a time past the limit is more likely a record that was closed late.
    fn is_permitted_overrun(&self, job: &TraceJob) -> bool {
        job.time_limit.is_some_and(|limit| job.runtime.0 - limit.0 > MAX_KILL_DELAY.0)
            && self.has_any_state(&["COMPLETED", "FAILED", "TIMEOUT"])
    }

    /// Adds the licenses of `list`, the `Licenses` field, unless the job's TRES has them. Returns
    /// whether `list` offers alternatives.
    pub(super) fn add_licenses(&mut self, list: &str) -> Result<bool, license::Error> {
        let alternatives = list.split('|').map(license::parse_list);
        let mut alternatives = alternatives.collect::<Result<Vec<_>, _>>()?;
        let is_in_tres = |name: &Name| license::find_declared(&self.licenses, name).is_some();
        let is_choice = alternatives.len() > 1;
        if is_choice && alternatives.iter().flat_map(BTreeMap::keys).any(is_in_tres) {
            return Ok(false);
        }
        let mut first = alternatives.swap_remove(0);
        first.retain(|name, _| !is_in_tres(name));
        self.licenses.append(&mut first);
        Ok(is_choice)
    }

    /// Counts the job if it has an MCS label, or if `submit_line` has an option that is not modeled.
    pub(super) fn report_unmodeled_requests(
        &self,
        mcs_label: &str,
        submit_line: &str,
        trace: &mut TraceBuilder,
    ) {
        let find_option = |word: &str| match word.split_once('=') {
            Some(("--exclusive", _)) => Some("--exclusive="),
            split => UNMODELED_OPTIONS.into_iter().find(|it| *it == split.map_or(word, |it| it.0)),
        };
        let option = submit_line.split_whitespace().find_map(find_option);
        if let Some(request) = option.or((!mcs_label.is_empty()).then_some("McsLabel")) {
            self.report_unmodeled_request(request, trace);
        }
    }

    pub(crate) fn report_unmodeled_request(&self, request: &str, trace: &mut TraceBuilder) {
        if self.resolve_run().is_ok() {
            trace.anomalies.add(TraceAnomaly::UnmodeledRequest, &format!("{}: {request}", self.id));
        }
    }

    /// Sets `gres` and `licenses` from a job's `AllocTRES`, or from its `ReqTRES` for what that does
    /// not list.
    pub(super) fn set_named_resources(&mut self, allocated: &Tres, requested: &Tres) {
        let (allocated_gres, requested_gres) =
            (allocated.list_disjoint_gres(), requested.list_disjoint_gres());
        let find_by_name = |list: &[Gres], gres: &Gres| {
            list.iter().find(|it| it.id.name.eq_ignore_ascii_case(&gres.id.name)).cloned()
        };
        for gres in &allocated_gres {
            match find_by_name(&requested_gres, gres) {
                // An exclusive job lists the non-consumable resources that it did not request.
                None if gres.count == 0 => {}
                // Only the request shows whether the job required the type that it was allocated.
                Some(Gres { id, .. }) if id.model.is_none() => {
                    self.gres.push(Gres { id, count: gres.count })
                }
                _ => self.gres.push(gres.clone()),
            }
        }
        let is_only_requested =
            |gres: &Gres| gres.count > 0 && find_by_name(&allocated_gres, gres).is_none();
        self.gres.extend(requested_gres.into_iter().filter(is_only_requested));
        self.licenses.extend(requested.licenses.clone());
        self.licenses.extend(allocated.licenses.clone());
    }

    fn to_job(&self, trace: &mut TraceBuilder) -> Result<TraceJob, TraceAnomaly> {
        let submitted = self.submitted.ok_or(TraceAnomaly::NoSubmitTime)?;
        let (start, runtime, end_state) = self.resolve_run()?;
        // Accounting does not record dependencies, holds or begin times, only the eligible time.
        let eligible =
            self.eligible.filter(|time| *time > submitted + MAX_ELIGIBILITY_LAG && *time <= start);
        let nodes = self.nodes.max(1);
        let mut totals =
            [self.cpus, self.gpus].into_iter().chain(self.gres.iter().map(|it| it.count));
        let is_even = totals.all(|total| total.is_multiple_of(nodes));
        let was_suspended = self.suspended > Duration::ZERO;
        for (applies, anomaly) in [
            (end_state == EndState::Unfinished, TraceAnomaly::Unfinished),
            (end_state == EndState::Interrupted, TraceAnomaly::Interrupted),
            (self.was_restarted && !trace.was_interrupted(self.id), TraceAnomaly::MissingRun),
            (was_suspended, TraceAnomaly::Suspended),
            (!self.shrinks.is_empty(), TraceAnomaly::Shrank),
            (is_heterogeneous_component(self.id), TraceAnomaly::Heterogeneous),
            (eligible.is_some(), TraceAnomaly::EligibleLater),
            // After a resize, `Submit` is the time of the resize.
            (start < submitted && !trace.was_resized(self.id), TraceAnomaly::StartBeforeSubmit),
            (!is_even, TraceAnomaly::UnevenNodes),
            (self.gres.iter().any(|gres| gres.count == 0), TraceAnomaly::NonConsumableGres),
        ] {
            trace.anomalies.add_if(applies, anomaly, self.id);
        }
        let to_per_node = |gres: &Gres| Gres { count: gres.count.div_ceil(nodes), ..gres.clone() };
        let named = NamedResources {
            gres: self.gres.iter().map(to_per_node).collect(),
            licenses: self.licenses.clone(),
        };
        let per_node = |total: u64| u32::try_from(total.div_ceil(nodes)).unwrap_or(u32::MAX);
        Ok(TraceJob {
            label: self.id.into(),
            name: trace.intern(self.name),
            user: trace.intern(self.user),
            account: trace.intern_non_empty(self.account),
            qos: trace.intern_non_empty(self.qos),
            partition: trace.intern_non_empty(self.partition),
            submitted: eligible.unwrap_or(submitted).min(start),
            runtime,
            time_limit: self
                .time_limit
                .filter(|limit| (1..=TraceBuilder::MAX_SECONDS).contains(&limit.0)),
            shape: Shape {
                nodes: u32::try_from(nodes).unwrap_or(u32::MAX),
                cpus: per_node(self.cpus),
                memory_mb: u32::try_from(self.memory_mb / nodes).unwrap_or(u32::MAX),
                gpus: u16::try_from(per_node(self.gpus)).unwrap_or(u16::MAX),
                gpu_model: self.gpu_model.as_ref().map(|model| trace.intern(model)),
                gpu_memory_mb: None,
                exclusive: self.exclusive,
                constraint: trace.intern_constraint(self.constraint, self.id),
                named: named.into_non_empty(),
            },
            shrinks: self.shrinks.as_slice().into(),
            request: self.request.clone().map(Box::new),
            // `salloc`'s default job name for a shell.
            interactive: self.name == "interactive",
            end_state,
            recorded: Some(RecordedRun {
                start,
                nodes: trace.intern_non_empty(self.node_list),
                gpu_model: self.allocated_gpu_model.as_ref().map(|model| trace.intern(model)),
                was_suspended,
                in_reservation: self.in_reservation,
            }),
        })
    }

    fn resolve_run(&self) -> Result<(Time, Duration, EndState), TraceAnomaly> {
        if self.has_any_state(&["PENDING"]) {
            return Err(TraceAnomaly::StillWaiting);
        }
        // A revoked job ran on another cluster of the federation.
        let has_no_nodes = self.node_list.eq_ignore_ascii_case("None assigned")
            || self.has_any_state(&["REVOKED"]);
        let Some(start) = self.start.filter(|_| !has_no_nodes) else {
            let is_pending = self.end.is_none() && self.state.is_empty();
            return Err(if is_pending {
                TraceAnomaly::StillWaiting
            } else {
                TraceAnomaly::NeverStarted
            });
        };
        let end_state = match self.state {
            _ if self.has_any_state(&["RUNNING", "SUSPENDED"]) => EndState::Unfinished,
            _ if self.end.is_none() => EndState::Unfinished,
            _ if self.state.is_empty() || self.has_any_state(&["COMPLETED"]) => EndState::Succeeded,
            _ if self.has_any_state(&["RESIZING"]) => EndState::Resized,
            _ if self.has_any_state(&["REQUEUE", "PREEMPTED", "NODE_FAIL"]) => {
                EndState::Interrupted
            }
            _ => EndState::Failed,
        };
        let time_to_end = self.end.map(|end| Duration((end - start).0 - self.suspended.0));
        match self.elapsed.or(time_to_end).unwrap_or_default() {
            // Old releases set `Start` to the cancellation time of a job that is cancelled while
            // pending.
            Duration::ZERO if self.has_any_state(&["CANCELLED", "DEADLINE"]) => {
                Err(TraceAnomaly::NeverStarted)
            }
            runtime @ Duration(0..=TraceBuilder::MAX_SECONDS) => Ok((start, runtime, end_state)),
            _ => Err(TraceAnomaly::NoRunTime),
        }
    }

    fn has_any_state(&self, names: &[&str]) -> bool {
        let get_prefix = |name: &str| self.state.get(..name.len()).unwrap_or_default();
        names.iter().any(|name| get_prefix(name).eq_ignore_ascii_case(name))
    }
}

/// Components have ids such as `12+1`.
fn is_heterogeneous_component(id: &str) -> bool {
    id.split_once('+')
        .is_some_and(|(leader, offset)| [leader, offset].iter().all(|it| it.parse::<u32>().is_ok()))
}
