//! Renders why a job is pending.

use slotwise_core::insight::{
    BlockedWindow, DependencyRoot, ExcludedNodeCounts, FairShareCrossover, JobsAhead,
    PendingDiagnosis, PoolLimits, PrecedenceCause, ReservedResources,
};
use slotwise_core::{
    AdmissionError, Entity, Hold, JobRef, LicenseShortage, PendingReason, PriorityFactor,
    ReservationDelay, ReservationOwner, ResourceKind,
};
use std::fmt::Display;

use super::{RenderContext, format_count, format_sentence};
use crate::Describe;

impl RenderContext<'_> {
    pub(super) fn describe_diagnosis(&self, diagnosis: &PendingDiagnosis) -> Vec<String> {
        let PendingDiagnosis {
            rules,
            root,
            excluded_nodes,
            nodes,
            blocking_reservation,
            ahead,
            ..
        } = diagnosis;
        let own_job = self.job.map(|view| view.job);
        let is_covered_by_node_counts =
            |rule: &&PendingReason| matches!(rule, PendingReason::NodesUnavailable { .. });
        let mut lines: Vec<String> = (rules.iter().filter(|rule| !is_covered_by_node_counts(rule)))
            .map(|rule| match (rule, root) {
                // No remedy: clearing the dependency would run the job before the jobs between it
                // and the failed one.
                (PendingReason::DependencyNeverSatisfied { .. }, Some(_)) => {
                    format_sentence(rule.describe())
                }
                _ => format_sentence(format!(
                    "{}{}",
                    rule.describe(),
                    self.format_remedy(rule, own_job)
                )),
            })
            .collect();
        let dependency_reasons =
            rules.iter().filter(|rule| matches!(rule, PendingReason::Dependency { .. }));
        let dependency = self.job.and_then(|view| view.dependency.as_ref());
        if dependency.is_some_and(|it| it.any) && dependency_reasons.count() > 1 {
            lines.push("Any one of them will do.".into());
        }
        lines.extend(root.as_ref().map(|root| self.describe_dependency_root(root, rules)));
        if rules.iter().any(|rule| is_covered_by_node_counts(&rule)) {
            lines.push("It cannot run without a node that is down or drained.".into());
        }
        lines.extend(
            blocking_reservation
                .as_ref()
                .map(|blocking| self.describe_blocking_reservation(blocking)),
        );
        lines.extend(
            diagnosis.blocked_windows.iter().map(|window| self.describe_blocked_window(window)),
        );
        lines.extend(diagnosis.exceeded_pool_limits.clone().map(describe_pool_limits));
        lines.extend(describe_excluded_nodes(excluded_nodes));
        lines.extend(nodes.scarce.as_ref().map(|_| format_sentence(nodes.describe())));
        if let Some(ahead) = ahead {
            lines.extend(describe_jobs_ahead(ahead));
            lines.extend(ahead.crossover.map(|crossover| self.describe_crossover(crossover)));
        }
        lines.extend(diagnosis.reservation_delay.map(
            |ReservationDelay { from, to, cause }| match (
                self.format_time(from),
                self.format_time(to),
            ) {
                (old, new) if old == new => {
                    format!(
                        "Its guaranteed start of {old} moved by {}, because {}.",
                        to - from,
                        cause.describe()
                    )
                }
                (old, new) => {
                    format!(
                        "Its guaranteed start moved from {old} to {new}, because {}.",
                        cause.describe()
                    )
                }
            },
        ));
        lines
    }

    /// Returns the command that clears `rule`, as a sentence suffix, or an empty string.
    fn format_remedy(&self, rule: &PendingReason, job: Option<JobRef>) -> String {
        let prefix = self.command_prefix;
        let Some(job) = job else { return String::new() };
        match rule {
            PendingReason::Held { by: Hold::User | Hold::Restore } => {
                format!(": `{prefix}scontrol release {job}` lifts the hold")
            }
            PendingReason::Held { by: Hold::Admin } => {
                format!(": an admin lifts the hold with `{prefix}scontrol release {job}`")
            }
            PendingReason::BeginTime { .. } => {
                format!(": `{prefix}scontrol update JobId={job} StartTime=now` releases it")
            }
            PendingReason::DependencyNeverSatisfied { .. } => format!(
                ": `{prefix}scancel {job}` removes it, and `{prefix}scontrol update JobId={job} Dependency=` releases it, \
             without waiting for any other job"
            ),
            PendingReason::Licenses(LicenseShortage { name, .. }) => format!(
                ": `{prefix}squeue -t running -L {name}` lists the jobs that hold them, and \
             `{prefix}scontrol update JobId={job} Licenses=LIST` changes the request"
            ),
            PendingReason::Invalid {
                error:
                    AdmissionError::Unknown(Entity::License, _) | AdmissionError::TooManyLicenses { .. },
            } => {
                format!(": `{prefix}scontrol update JobId={job} Licenses=LIST` changes the request")
            }
            PendingReason::External { code } => {
                let sources = [
                    ("Licenses", "scontrol show licenses"),
                    ("QOS", "sacctmgr show qos"),
                    ("Assoc", "sacctmgr show associations"),
                ];
                let source = sources.iter().find(|(kind, _)| code.starts_with(kind));
                source
                    .map(|(_, command)| format!(": `{command}` has the numbers"))
                    .unwrap_or_default()
            }
            _ => String::new(),
        }
    }

    fn describe_dependency_root(
        &self,
        DependencyRoot { job, reason }: &DependencyRoot,
        rules: &[PendingReason],
    ) -> String {
        let is_direct = rules.contains(&PendingReason::Dependency { on: *job });
        let subject = match is_direct {
            true => format!("Job {job}"),
            false => format!("At the root of the chain is job {job}, which"),
        };
        match reason {
            Some(reason) => {
                format!(
                    "{subject} waits too: {}{}.",
                    reason.describe(),
                    self.format_remedy(reason, Some(*job))
                )
            }
            None => format!("{subject} is running."),
        }
    }

    fn describe_blocking_reservation(
        &self,
        ReservedResources { owner, from }: &ReservedResources,
    ) -> String {
        let verb = if matches!(
            owner,
            ReservationOwner::Maintenance(_) | ReservationOwner::AdvanceReservation(_)
        ) {
            "begins"
        } else {
            "needs them"
        };
        let owner = owner.describe();
        match *from {
            None => format!(
                "Enough resources are free now, but they are reserved for {owner}, which waits for a job with no time limit. This job has none either, so it could delay that one without bound."
            ),
            Some(from) if from > self.now => format!(
                "Enough resources are free now, but they are reserved for {owner}, which {verb} {}: before this \
                 job's limit would run out.",
                self.format_future_time(from)
            ),
            Some(_) => format!("Enough resources are free now, but they are reserved for {owner}."),
        }
    }

    fn describe_blocked_window(
        &self,
        BlockedWindow { owner, from, until }: &BlockedWindow,
    ) -> String {
        let owner = owner.describe();
        let from = (*from > self.now).then(|| format!("from {} ", self.format_time(*from)));
        let (from, until) = (from.unwrap_or_default(), self.format_time(*until));
        format!(
            "It cannot run beside {owner} {from}until {until}, and by time limits it does not fit before."
        )
    }

    fn describe_crossover(
        &self,
        FairShareCrossover { factor, competitor_factor, crossover_time, half_life }: FairShareCrossover,
    ) -> String {
        let crossover_text = match crossover_time {
            Some(time) => format!(
                "If you start nothing more, the two become equal {}",
                self.format_future_time(time)
            ),
            None => format!("Past use counts half as much every {half_life}"),
        };
        format!(
            "Your fair-share factor is {factor:.2}, and theirs is {competitor_factor:.2}. {crossover_text}."
        )
    }
}

fn describe_pool_limits(PoolLimits { time_limit, size, resource_kind }: PoolLimits) -> String {
    let bounds = [
        size.map(|size| resource_kind.format_amount(size.into())),
        time_limit.map(|it| it.to_string()),
    ];
    let bounds = bounds.into_iter().flatten().collect::<Vec<_>>().join(" and ");
    format!("It cannot use the interactive reserve, which takes jobs of at most {bounds}.")
}

/// Joins the non-zero counts with their labels. Returns `None` if all are zero.
fn format_nonzero_counts(parts: &[(u32, impl Display)]) -> Option<String> {
    let parts = parts.iter().filter(|(nodes, _)| *nodes > 0);
    let parts: Vec<String> = parts.map(|(nodes, label)| format!("{nodes} {label}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn describe_excluded_nodes(excluded_nodes: &ExcludedNodeCounts) -> Option<String> {
    let causes = format_nonzero_counts(&[
        (excluded_nodes.partition, "by its partition"),
        (excluded_nodes.owners, "by their owners' limit on guests"),
        (excluded_nodes.node_list, "by its list of nodes"),
        (excluded_nodes.constraint, "by its constraint"),
        (excluded_nodes.gpus, "by the number or type of its GPUs"),
        (excluded_nodes.gres, "by its other generic resources"),
        (excluded_nodes.size, "by its cores or memory"),
    ])?;
    Some(format!(
        "Excluded, of the cluster's {}: {causes}.",
        format_count(excluded_nodes.total.into(), "node")
    ))
}

fn describe_jobs_ahead(
    JobsAhead { jobs, own, gpus, cpus, by_cause, .. }: &JobsAhead,
) -> Vec<String> {
    if *jobs == 0 {
        return vec!["No pending job is ahead of it for these nodes.".into()];
    }
    let size = if *gpus > 0 {
        ResourceKind::Gpus.format_amount(*gpus)
    } else {
        ResourceKind::Cpus.format_amount(*cpus)
    };
    let own_text = if *own > 0 { format!(" ({own} of the same user)") } else { String::new() };
    let describe_cause = |(cause, count): &(PrecedenceCause, u64)| {
        let subject = match (*count == *jobs, *count) {
            (true, 1) => "That job goes".into(),
            (true, _) => "They go".into(),
            (false, 1) => "1 goes".into(),
            (false, count) => format!("{count} go"),
        };
        format!("{subject} first because {}", describe_precedence_cause(*cause))
    };
    let causes: Vec<String> = by_cause.iter().map(describe_cause).collect();
    let count = format!(
        "Ahead of it for the same nodes: {}{own_text}, asking for {size}.",
        format_count(*jobs, "job")
    );
    vec![count, format!("{}.", causes.join("; "))]
}

fn describe_precedence_cause(cause: PrecedenceCause) -> &'static str {
    match cause {
        PrecedenceCause::Guarantee => "of a guaranteed start",
        PrecedenceCause::AccessClass => "of priority access to the nodes",
        PrecedenceCause::Tier => "of a higher tier",
        PrecedenceCause::Eligibility => "flood control holds this job back",
        PrecedenceCause::Preemptible => "this job is preemptible",
        PrecedenceCause::Factor(PriorityFactor::Fixed) => {
            "of a higher priority, as an admin or the cluster's scheduler set it"
        }
        PrecedenceCause::Factor(PriorityFactor::FairShare) => {
            "of fair share, which favors users with less recent usage"
        }
        PrecedenceCause::Factor(PriorityFactor::Age) => "of a longer wait",
        PrecedenceCause::Factor(PriorityFactor::Size) => "job size counts towards priority",
        PrecedenceCause::Factor(PriorityFactor::RunTime) => "of a shorter expected run",
        PrecedenceCause::Factor(PriorityFactor::Qos) => "of a QOS with a higher priority",
        PrecedenceCause::Factor(PriorityFactor::Nice) => "of a lower nice value",
        PrecedenceCause::Submission => "of earlier submission",
    }
}
