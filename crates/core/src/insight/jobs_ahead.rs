//! Counts the pending jobs ahead of a job, by the cause of their precedence.

use std::cmp::Reverse;

use super::diagnosis::iter_main_routes;
use super::{FairShareCrossover, JobsAhead, PrecedenceCause};
use crate::admission::{Admission, Route};
use crate::fair_share::MemberId;
use crate::queue::{Eligibility, JobClass, PriorityGroup, QueueKey};
use crate::shape::Shape;
use crate::{Duration, JobRef, PriorityBreakdown, PriorityFactor, Scheduler, Time};

/// How far ahead the fair-share crossover is searched for.
const CROSSOVER_HORIZON_HALF_LIVES: f64 = 4.0;

/// The job being explained, with the sort keys that a scheduling cycle would use.
struct SubjectJob<'a> {
    admission: &'a Admission,
    group: PriorityGroup,
    queue_key: QueueKey,
    factors: PriorityBreakdown,
    guaranteed_start: Time,
}

#[derive(Default)]
struct JobsAheadCounter {
    ahead: JobsAhead,
    /// Members that are ahead because of fair share, with their job counts.
    competitors: Vec<(MemberId, u64)>,
}

impl Scheduler {
    /// Returns `None` if `job` is not queued.
    pub(super) fn count_jobs_ahead(&self, job: JobRef) -> Option<JobsAhead> {
        let Eligibility { since, eligible } = self.jobs.get_eligibility(job)?;
        let factors = self.get_priority(job)?;
        let admission = &*self.jobs.get_record(job)?.admission;
        let groups =
            iter_main_routes(admission).map(|route| PriorityGroup::from_route(route, eligible));
        let guaranteed_start =
            self.guarantees.get(job).map_or(Time::MAX, |it| it.slot.window.start);
        let subject = SubjectJob {
            admission,
            group: groups.min()?,
            queue_key: (since, job),
            factors,
            guaranteed_start,
        };
        let mut counter = JobsAheadCounter::default();
        for (group, class) in self.queue.iter_classes() {
            if subject.competes_with(class)
                && self.accounting.limits.is_within_limits(&class.route, &self.plan)
            {
                self.count_job_class(&subject, group, class, &mut counter);
            }
        }
        counter.ahead.by_cause.sort_by_key(|(_, jobs)| Reverse(*jobs));
        let crossover = self.find_fair_share_crossover(admission, counter.competitors);
        Some(JobsAhead { crossover, ..counter.ahead })
    }

    fn count_job_class(
        &self,
        subject: &SubjectJob,
        group: PriorityGroup,
        class: &JobClass,
        counter: &mut JobsAheadCounter,
    ) {
        let Some(mut factors) =
            class.jobs.first().and_then(|(_, job)| self.compute_priority_breakdown(*job))
        else {
            return;
        };
        // Cache the last result: large classes hold ineligible jobs, which accrue no age and so all
        // have the same cause.
        let mut cached = None;
        let mut get_cause = |queue_key: QueueKey| {
            let cache_key @ (age, _) =
                (group.compute_age(queue_key, self.plan.now), queue_key < subject.queue_key);
            if let Some((_, cause)) = cached.filter(|(known, _)| *known == cache_key) {
                return cause;
            }
            if let Some((_, points)) =
                factors.parts.iter_mut().find(|it| it.0 == PriorityFactor::Age)
            {
                *points = self.config.policy.priority.compute_age_points(age);
            }
            cached
                .insert((
                    cache_key,
                    subject.find_precedence_cause(group, class, queue_key, &factors),
                ))
                .1
        };
        // An array's remaining tasks will be appended to the class.
        let unqueued_task_cause =
            get_cause((self.plan.now, JobRef { task: Some(u32::MAX), ..subject.queue_key.1 }));
        let mut last_array = None;
        for &(since, job) in class.jobs.iter().filter(|(_, job)| *job != subject.queue_key.1) {
            let reservation_start = self
                .guarantees
                .get(job)
                .map(|reservation_start| reservation_start.slot.window.start);
            let cause = match reservation_start {
                Some(start) if start <= subject.guaranteed_start && group <= subject.group => {
                    get_cause((since, job)).or(Some(PrecedenceCause::Guarantee))
                }
                _ if subject.guaranteed_start != Time::MAX && group >= subject.group => None,
                _ => get_cause((since, job)),
            };
            let Some(cause) = cause else { continue };
            counter.add(subject, class, cause, 1);
            if let (Some(cause), Some(_)) = (unqueued_task_cause, job.task)
                && job.id != subject.queue_key.1.id
                && last_array.replace(job.id) != Some(job.id)
                && let Some(tasks) = self.jobs.get_unsplit_tasks(job.id)
            {
                counter.add(subject, class, cause, tasks.len() as u64);
            }
        }
    }

    /// Simulates a copy of the fair-share tree in which the user's jobs end at their time limits
    /// and all other jobs keep running.
    fn find_fair_share_crossover(
        &self,
        admission: &Admission,
        mut competitors: Vec<(MemberId, u64)>,
    ) -> Option<FairShareCrossover> {
        let (member, now) = (admission.association.member, self.plan.now);
        let mut tree = self.accounting.fair_share.clone();
        competitors.sort_by(|a, b| tree.get_factor(a.0).total_cmp(&tree.get_factor(b.0)));
        let mut remaining_to_median =
            competitors.iter().map(|(_, jobs)| *jobs as i64).sum::<i64>() / 2;
        let &(competitor, _) = competitors.iter().find(|(_, jobs)| {
            remaining_to_median -= *jobs as i64;
            remaining_to_median < 0
        })?;
        let (factor, competitor_factor) = (tree.get_factor(member), tree.get_factor(competitor));
        let half_life = self.config.policy.fair_share.half_life;
        let is_own = |job| {
            self.jobs
                .get_running(job)
                .is_some_and(|(it, _)| it.admission.association.member == member)
        };
        let mut running = self.running_jobs().filter(|(job, ..)| is_own(*job)).peekable();
        let steps =
            std::iter::successors(Some(Duration::hours(1)), |duration| Some(duration.scaled(1.5)));
        let horizon = half_life.min(Duration::days(365)).scaled(CROSSOVER_HORIZON_HALF_LIVES);
        let mut sample_times =
            steps.take_while(|duration| *duration <= horizon).map(|duration| now + duration);
        let crossover_time = sample_times.find(|time| {
            while let Some((job, _, end)) = running.next_if(|(.., end)| end <= time) {
                tree.advance(end.max(now));
                tree.stop_accrual(
                    member,
                    self.jobs.get_running(job).map_or(0.0, |(_, running)| running.charge_rate),
                );
            }
            tree.advance(*time);
            tree.update_ranks();
            tree.get_factor(member) >= tree.get_factor(competitor)
        });
        let crossover_time = crossover_time.filter(|_| factor < competitor_factor);
        Some(FairShareCrossover { factor, competitor_factor, crossover_time, half_life })
    }
}

impl SubjectJob<'_> {
    /// Whether the jobs of `class` can use some of the same nodes. A job that does so on several
    /// routes is counted only in the class of the first.
    fn competes_with(&self, class: &JobClass) -> bool {
        let shares_nodes = |shape: &Shape| {
            iter_main_routes(self.admission)
                .any(|own_route| !own_route.shape.allowed.is_disjoint(&shape.allowed))
        };
        let first = iter_main_routes(&class.admission).find(|route| shares_nodes(&route.shape));
        let key = |route: &Route| (route.access_class, route.partition);
        first.is_some_and(|route| key(route) == key(&class.route))
    }

    /// Returns `None` if the job at `queue_key` is ordered after the subject job.
    fn find_precedence_cause(
        &self,
        group: PriorityGroup,
        class: &JobClass,
        queue_key: QueueKey,
        other_factors: &PriorityBreakdown,
    ) -> Option<PrecedenceCause> {
        if group != self.group {
            let cause = match group {
                _ if group.access_class != self.group.access_class
                    && self.group.access().borrows_pool =>
                {
                    PrecedenceCause::Preemptible
                }
                _ if group.access_class != self.group.access_class => PrecedenceCause::AccessClass,
                _ if group.is_backlog != self.group.is_backlog => PrecedenceCause::Eligibility,
                _ => PrecedenceCause::Tier,
            };
            return (group < self.group).then_some(cause);
        }

        if class.is_preemptible != self.admission.is_preemptible() {
            return self.admission.is_preemptible().then_some(PrecedenceCause::Preemptible);
        }
        let margin = other_factors.total() - self.factors.total();
        if margin == 0.0 {
            return (queue_key < self.queue_key).then_some(PrecedenceCause::Submission);
        }
        let gain =
            |(factor, points): &(PriorityFactor, f64)| points - self.factors.get_points(*factor);
        let largest = other_factors.parts.iter().max_by(|a, b| gain(a).total_cmp(&gain(b)))?;
        (margin > 0.0).then_some(PrecedenceCause::Factor(largest.0))
    }
}

impl JobsAheadCounter {
    fn add(&mut self, subject: &SubjectJob, class: &JobClass, cause: PrecedenceCause, jobs: u64) {
        let (ahead, shape, association) =
            (&mut self.ahead, &class.route.shape, &class.admission.association);
        let node_count = jobs * shape.nodes as u64;
        ahead.jobs += jobs;
        ahead.own +=
            if association.user_id == subject.admission.association.user_id { jobs } else { 0 };
        ahead.gpus += node_count * shape.per_node.gpu_count() as u64;
        ahead.cpus += node_count * shape.per_node.cpus as u64;
        match ahead.by_cause.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, count)) => *count += jobs,
            None => ahead.by_cause.push((cause, jobs)),
        }
        if cause == PrecedenceCause::Factor(PriorityFactor::FairShare) {
            match self.competitors.last_mut().filter(|(member, _)| *member == association.member) {
                Some((_, count)) => *count += jobs,
                None => self.competitors.push((association.member, jobs)),
            }
        }
    }
}
