//! An external scheduler's reservations for some users, of whole nodes or of cores.

use slotwise_core::policy::{
    AdvanceReservation, Maintenance, NodeList, ReservationAccess, Timestamp,
};
use slotwise_core::{PlacementOptions, Resources, StartKind, Time};

use crate::scenario::*;

/// Two nodes of 16 cores, with c1 reserved from `start` until hour 10.
fn build_scenario(start: &str, reservation: AdvanceReservation) -> Scenario {
    let mut policy = parse_policy("");
    let window = Maintenance {
        nodes: Some(NodeList(vec!["c1".into()])),
        start: Timestamp(parse_time(start)),
        end: Timestamp(parse_time("10h")),
        reservation: Some(Box::new(reservation)),
    };
    policy.maintenance.insert("course".into(), window);
    Scenario::with_start_time(Time(0), build_cpu_nodes("c[1-2]"), policy)
}

fn build_job(user: &str, cpus: u32) -> JobSpec {
    new_job(user).cpus(cpus).memory_gb(1).time_limit("2h")
}

fn build_member_job(cpus: u32) -> JobSpec {
    let options = PlacementOptions { reservations: vec!["course".into()], ..Default::default() };
    build_job("bob", cpus).with(|job| job.request = job.request.clone().with_placement(options))
}

#[test]
fn job_that_names_a_reservation_runs_only_inside_it() {
    let mut scenario = build_scenario("1h", AdvanceReservation::default());
    let jobs = [0; 2].map(|_| scenario.submit_pending(build_member_job(16)));
    assert_eq!(scenario.get_reason_code(jobs[0]), "Reservation");
    scenario.run_to_completion();
    assert_eq!(jobs.map(|job| scenario.get_start_time(job)), ["1h", "3h"].map(parse_time));
    assert_eq!(jobs.map(|job| scenario.get_node_list(job)), ["c1", "c1"]);
}

#[test]
fn magnetic_reservation_admits_only_its_users() {
    let attracts = Some(ReservationAccess { users: vec!["bob".into()], ..Default::default() });
    let mut scenario = build_scenario("0s", AdvanceReservation { attracts, ..Default::default() });
    scenario.submit_running(build_job("ann", 16));
    let other = scenario.submit_pending(build_job("ann", 1));
    assert_eq!(scenario.get_reason_code(other), "ReqNodeNotAvail");
    let member = scenario.submit_running(build_job("bob", 16));
    assert_eq!(scenario.get_last_run(member).kind, StartKind::InReservation);
    let overflow = scenario.submit_pending(build_job("bob", 8));
    scenario.run_until("2h");
    assert!(scenario.is_running(overflow) && scenario.is_running(other));
}

#[test]
fn reserved_cores_and_the_rest_of_a_node_are_counted_apart() {
    let partial_nodes = [("c1".into(), Resources { cpus: 6, ..Resources::default() })].into();
    let mut scenario =
        build_scenario("0s", AdvanceReservation { partial_nodes, ..Default::default() });
    let large = scenario.submit_running(build_job("ann", 16));
    assert_eq!(scenario.get_node_list(large), "c2");
    scenario.submit_running(build_member_job(4));
    scenario.submit_pending(build_member_job(3));
    scenario.submit_running(build_job("ann", 10));
    scenario.submit_pending(build_job("ann", 1));
    scenario.submit_running(build_member_job(2));
}
