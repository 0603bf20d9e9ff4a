//! The default policy in situations that users dispute.

use slotwise_core::{Duration, JobId, PriorityFactor, Time};

use crate::scenario::*;

/// The seconds for which the tasks of `id` have run, times `gpus`.
fn sum_gpu_seconds(scenario: &Scenario, id: JobId, gpus: f64) -> f64 {
    let finished = scenario.finished_runs.iter().map(|(job, record)| (job, record));
    let runs = finished.chain(&scenario.running).filter(|(job, _)| job.id == id);
    gpus * runs.map(|(_, it)| (it.end.min(scenario.now) - it.run.start).as_f64()).sum::<f64>()
}

#[test]
fn new_user_with_a_long_job_overtakes_many_heavy_users_with_short_jobs() {
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), "");
    for index in 0..20 {
        let sweep = new_job(&format!("heavy{index}")).gpus(1).time_limit("30m").run_time("20m");
        scenario.add_job(sweep.array(10_000, None));
    }
    scenario.run_until("1d5m");
    let job = scenario.submit_pending(new_job("new").gpus(2).time_limit("7d"));
    scenario.run_until("1d1h");
    assert_eq!(scenario.get_start_time(job), parse_time("1d20m"));
}

#[test]
fn light_users_array_overtakes_a_heavy_users_old_backlog() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    scenario.add_job(new_job("heavy").gpus(1).time_limit("4h").array(10_000, None));
    scenario.run_until("7d1h");
    let short = new_job("light").gpus(1).time_limit("3d").run_time("1m");
    let array = scenario.add_job(short.array(200, None));
    scenario.run_until("7d5h");
    assert!(scenario.get_active_jobs(array.into()).is_empty());
}

#[test]
fn two_heavy_users_among_many_idle_ones_share_equally() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    (0..200)
        .for_each(|index| scenario.scheduler.declare_user(&format!("idle{index}").into(), None));
    let ids = [("short", "20m"), ("long", "1d")].map(|(user, limit)| {
        scenario.add_job(new_job(user).gpus(1).time_limit(limit).array(100_000, None))
    });
    scenario.run_until("30d");
    let [short, long] = ids.map(|id| sum_gpu_seconds(&scenario, id, 1.0));
    assert!((0.45..=0.55).contains(&(long / (short + long))), "{short} and {long}");
}

#[test]
fn whole_node_user_gets_their_share_beside_long_small_jobs() {
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    let whole = scenario.add_job(new_job("whole").gpus(8).time_limit("4h").array(10_000, None));
    let small = scenario
        .add_job(new_job("small").gpus(1).time_limit("8d").run_time("5d").array(10_000, None));
    scenario.run_until("100d");
    let (whole, small) =
        (sum_gpu_seconds(&scenario, whole, 8.0), sum_gpu_seconds(&scenario, small, 1.0));
    assert!((0.45..=0.55).contains(&(whole / (whole + small))), "{whole} and {small}");
}

#[test]
fn drain_behind_a_job_with_no_time_limit_ends_without_an_event() {
    let new_unlimited_job = |user| new_job(user).with(|job| job.time_limit = None);
    let mut scenario = Scenario::new(build_gpu_nodes("g1"), "");
    scenario.submit_running(new_unlimited_job("notebook").gpus(1).run_time("20d"));
    let wide = scenario.submit_pending(new_unlimited_job("wide").gpus(8).run_time("1h"));
    scenario.advance_to(Time(60));
    let small = scenario.submit_pending(new_unlimited_job("small").gpus(1).run_time("2h"));
    scenario.run_until("21d");
    assert!(scenario.get_start_time(small) < parse_time("12h"));
    assert_eq!(scenario.get_start_time(wide), parse_time("20d"));
}

#[test]
fn one_drain_serves_several_whole_cluster_jobs() {
    let mut scenario = Scenario::new(build_gpu_nodes("g[1-2]"), "");
    let mut periodic = Vec::new();
    for hour in 0..7 * 24 {
        scenario.submit(new_job("small").gpus(1).time_limit("1d").run_time("12h"));
        if hour % 6 == 0 && hour >= 24 {
            periodic.push(scenario.submit(new_job("periodic").nodes(2).gpus(8).time_limit("1m")));
        }
        scenario.advance_to(scenario.now + Duration::hours(1));
    }
    scenario.run_to_completion();
    let mut starts: Vec<Time> = periodic.iter().map(|job| scenario.get_start_time(*job)).collect();
    starts.sort_unstable();
    starts.dedup_by(|later, earlier| *later - *earlier < Duration::hours(1));
    assert!((2..=4).contains(&starts.len()), "{starts:?}");
}

#[test]
fn overdue_jobs_of_a_heavier_user_yield_to_those_of_a_lighter_one() {
    let policy_text = "backfill = { reservations = 0, overdue = '1h' }";
    let mut scenario = Scenario::new(build_cpu_nodes("c1"), policy_text);
    scenario.submit_running(new_job("heavy").cpus(16).time_limit("2h"));
    let pending =
        ["heavy", "light", "light"].map(|user| scenario.submit_pending(new_job(user).cpus(16)));
    scenario.run_until("90m");
    assert_eq!(
        pending.map(|job| scenario.get_guaranteed_start(job)),
        [None, Some(parse_time("2h")), None]
    );
}

#[test]
fn idle_users_of_other_accounts_do_not_inflate_fair_share_points() {
    let account = |index| format!("accounts.a{index}.users = ['heavy{index}', 'idle{index}']\n");
    let mut scenario =
        Scenario::new(build_gpu_nodes("g1"), &(0..8).map(account).collect::<String>());
    for index in 0..8 {
        let limit = format!("{}h", index + 1);
        scenario.submit_running(new_job(&format!("heavy{index}")).gpus(1).time_limit(&limit));
    }
    scenario.run_until("7h");
    let job = scenario.submit_pending(new_job("heavy0").gpus(8));
    let priority = scenario.scheduler.get_priority(job.into()).expect("the job is pending");
    assert!(priority.get_points(PriorityFactor::FairShare) < 2.0 * 16_000.0, "{priority:?}");
}
