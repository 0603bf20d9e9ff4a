//! Comparisons of policies.

use slotwise_replay::{Candidate, PolicyComparison, Verdict};

use crate::{build_experiment, parse_policy};

const NODE: &str = "NodeName=box CPUs=4";
const FIFO: (&str, &str) = ("fifo", "");
const EASY: (&str, &str) = ("easy", "");

/// Each of `user_count` users submits, in an hour of their own, a job that blocks the queue and one
/// that only backfill lets past it.
fn format_blocked_rows(user_count: u32) -> String {
    let format_rows = |user: u32| {
        let submit = user * 3600;
        format!(
            "\na{user},u{user},{submit},1200,1200,1,2,0\nb{user},u{user},{submit},600,600,1,4,0\n\
             c{user},u{user},{submit},600,600,1,2,0"
        )
    };
    (0..user_count).map(format_rows).collect()
}

/// Each of `policies` is a preset and further TOML. The first is the baseline.
fn compare(rows: &str, policies: &[(&str, &str)], sample_count: usize) -> PolicyComparison {
    let experiment = build_experiment(NODE, rows);
    let replay = |&(name, extra_toml): &(_, _)| {
        let policy = parse_policy(name, extra_toml);
        (name, experiment.run(policy.clone(), &mut []).unwrap(), policy)
    };
    let replays: Vec<_> = policies.iter().map(replay).collect();
    let candidates: Vec<_> =
        replays.iter().map(|(name, result, policy)| Candidate { name, policy, result }).collect();
    PolicyComparison::run(&experiment, &candidates, 0, sample_count, &|| ()).unwrap()
}

fn list_verdicts(comparison: &PolicyComparison) -> Vec<Verdict> {
    comparison.policies.iter().map(|policy| policy.verdict).collect()
}

#[test]
fn consistent_difference_is_a_gain_or_a_loss_with_a_range() {
    let rows = format_blocked_rows(20);
    let comparison = compare(&rows, &[FIFO, FIFO, EASY], 20);
    assert_eq!(
        list_verdicts(&comparison),
        [Verdict::Baseline, Verdict::NoClearDifference, Verdict::Gain]
    );
    let [low, high] = comparison.policies[2].range.unwrap();
    assert!(0.0 < low && low < high && high < 1.0, "{low} to {high}");
    let headline = comparison.format_headline();
    let expected = "Under easy, jobs wait 6 min 40 s on average, against 16 min 40 s under fifo: 60% \
                    less (resampled: from ";
    assert!(headline.starts_with(expected), "{headline}");
    assert!(comparison.list_details()[1].contains("same 60 jobs. The range holds for 18 of 20"));

    let headline = compare(&rows, &[EASY, FIFO], 20).format_headline();
    assert!(headline.starts_with("No gain over easy. Under fifo,"), "{headline}");
}

#[test]
fn difference_that_one_user_causes_is_no_clear_gain() {
    let format_row = |user: u32| format!("\nx{user},v{user},{},1200,1200,1,4,0", user * 20_000);
    let rows = format_blocked_rows(1) + &(1..6).map(format_row).collect::<String>();
    let comparison = compare(&rows, &[FIFO, EASY], 20);
    let waits: Vec<_> = comparison.policies.iter().map(|policy| policy.wait).collect();
    assert_eq!(waits, [Some(375.0), Some(150.0)]);
    assert!(comparison.format_headline().starts_with("No clear gain over fifo."));
    assert_eq!(comparison.samples, 20);
}

#[test]
fn without_samples_no_difference_is_clear() {
    for (user_count, sample_count) in [(4, 20), (20, 0)] {
        let comparison = compare(&format_blocked_rows(user_count), &[FIFO, EASY], sample_count);
        assert_eq!(
            (comparison.policies[1].verdict, comparison.samples),
            (Verdict::NoClearDifference, 0)
        );
    }
}

#[test]
fn rejected_job_is_removed_from_every_policy() {
    // The first job would delay the next three under the policy that accepts it.
    let rows = "\nlong,x,0,1500,9000,1,4,0".to_owned() + &format_blocked_rows(20);
    let max_time = "partitions.all.max_time = '1h'";
    let same_order = compare(&rows, &[FIFO, ("fifo", max_time)], 10);
    assert_eq!((same_order.jobs, same_order.policies[0].wait), (60, Some(1000.0)));
    assert_eq!(same_order.policies[1].wait, Some(1000.0));

    let better_order = compare(&rows, &[FIFO, ("easy", max_time)], 10);
    assert_eq!(better_order.policies[1].verdict, Verdict::RunsLess);
    assert!(better_order.format_headline().starts_with("No clear gain over fifo."));
}

#[test]
fn policy_that_rejects_much_of_the_work_is_not_compared() {
    let rows = "\nlong,x,0,90000,90000,1,1,0".to_owned() + &format_blocked_rows(20);
    let comparison = compare(&rows, &[("easy", "partitions.all.max_time = '1h'"), FIFO, EASY], 10);
    assert_eq!(list_verdicts(&comparison)[..2], [Verdict::NotComparable, Verdict::Baseline]);
    assert_eq!(comparison.jobs, 61);
}
