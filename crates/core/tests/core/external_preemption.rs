//! Starts on busy nodes, for which an external scheduler preempts by its own rules.

use std::sync::Arc;

use slotwise_core::policy::{ExternalPreemption, PreemptionKey, PreemptionRule};
use slotwise_core::{Decision, Job, JobId, Scheduler, Time};

use crate::scenario::*;

const POLICY: &str = "
    partitions = { owner.tier = 1, public.default = true, scavenger.tier = -1 }
    qos = { high.users = ['*'], low.users = ['*'] }";

/// Two nodes of 16 cores and 64 GB, on which jobs of `preemptor` preempt those of `victim`.
fn build_scheduler(
    key: PreemptionKey,
    [preemptor, victim]: [&str; 2],
    rule: PreemptionRule,
) -> Scheduler {
    let rule = PreemptionRule { preemptors: [preemptor.into()].into(), ..rule };
    let mut policy = parse_policy(POLICY);
    policy.external_preemption = ExternalPreemption { key, rules: [(victim.into(), rule)].into() };
    Scheduler::new(build_cpu_nodes("c[1-2]").into_cluster(), policy, Time(0)).expect("valid input")
}

fn build_partition_scheduler(rule: PreemptionRule) -> Scheduler {
    build_scheduler(PreemptionKey::Partition, ["owner", "scavenger"], rule)
}

/// Submits a job for a whole node's cores, and returns the node on which it starts.
fn submit(scheduler: &mut Scheduler, id: u64, spec: JobSpec) -> Option<u32> {
    let job = Job { id: JobId(id), ..spec.cpus(16).time_limit("1d").job };
    scheduler.submit(Arc::new(job), Time(0)).expect("valid input");
    find_start(scheduler, Time(0))
}

fn find_start(scheduler: &mut Scheduler, now: Time) -> Option<u32> {
    scheduler.run_cycle(now).iter().find_map(|decision| match decision {
        Decision::Start(_, run) => Some(run.allocation[0].0.0),
        Decision::Preempt { .. } => panic!("the core must leave the preemption to the scheduler"),
        _ => None,
    })
}

#[test]
fn preemptor_starts_only_over_jobs_that_it_may_preempt() {
    let mut scheduler = build_partition_scheduler(PreemptionRule::default());
    let partitions = ["public", "scavenger", "public", "owner", "owner"];
    let starts = (1..)
        .zip(partitions)
        .map(|(id, it)| submit(&mut scheduler, id, new_job("ann").partitions(it)));
    assert_eq!(starts.collect::<Vec<_>>(), [Some(0), Some(1), None, Some(1), None]);
}

#[test]
fn victim_is_exempt_for_a_time() {
    let exempt_time = parse_duration("1h");
    let mut scheduler =
        build_partition_scheduler(PreemptionRule { exempt_time, ..Default::default() });
    submit(&mut scheduler, 1, new_job("ann").partitions("scavenger").nodes(2));
    assert_eq!(submit(&mut scheduler, 2, new_job("bob").partitions("owner")), None);
    assert_eq!(scheduler.next_wakeup(), Some(parse_time("1h")));
    assert!(find_start(&mut scheduler, parse_time("1h")).is_some());
}

#[test]
fn suspended_victim_keeps_its_memory() {
    let mut scheduler =
        build_partition_scheduler(PreemptionRule { suspends: true, ..Default::default() });
    submit(&mut scheduler, 1, new_job("ann").partitions("scavenger").nodes(2).memory_gb(40));
    let owner = new_job("bob").partitions("owner");
    assert!(submit(&mut scheduler, 2, owner.clone().memory_gb(20)).is_some());
    assert_eq!(submit(&mut scheduler, 3, owner.memory_gb(30)), None);
}

#[test]
fn qos_preempts_and_goes_before_its_victims() {
    let mut scheduler =
        build_scheduler(PreemptionKey::Qos, ["high", "low"], PreemptionRule::default());
    submit(&mut scheduler, 1, new_job("ann").qos("low").nodes(2));
    assert_eq!(submit(&mut scheduler, 2, new_job("bob").qos("low").nodes(2)), None);
    assert_eq!(scheduler.get_priority(JobId(2).into()).unwrap().tier, -1);
    assert!(submit(&mut scheduler, 3, new_job("cy").qos("high")).is_some());
}
