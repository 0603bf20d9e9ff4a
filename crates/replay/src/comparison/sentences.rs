//! A comparison in English, for the text output and the report.

use slotwise_core::Duration;
use slotwise_render::format_count;

use super::{ComparedPolicy, MIN_USER_COUNT, PolicyComparison, SAMPLES_PER_OUTLIER, Verdict};

impl PolicyComparison {
    pub fn format_headline(&self) -> String {
        let baseline = &self.policies[self.baseline];
        let Some(index) = self.find_challenger() else {
            let lead = if self.policies.len() > 1 {
                "No other policy runs enough of the jobs to be compared. "
            } else {
                ""
            };
            return format!(
                "{lead}Under {}, jobs wait {} on average.",
                baseline.policy,
                baseline.get_wait()
            );
        };
        let lead = match self.policies[index].verdict {
            Verdict::Gain => String::new(),
            Verdict::Loss => format!("No gain over {}. ", baseline.policy),
            _ => format!("No clear gain over {}. ", baseline.policy),
        };
        lead + &self.describe_policy(index)
    }

    /// Returns a sentence for each policy that the headline does not cover, and the method.
    pub fn list_details(&self) -> Vec<String> {
        let covered = [Some(self.baseline), self.find_challenger()];
        let others = (0..self.policies.len()).filter(|index| !covered.contains(&Some(*index)));
        let mut sentences: Vec<String> = others.map(|index| self.describe_policy(index)).collect();
        if self.find_challenger().is_some() {
            let range = match self.samples {
                0 => format!(
                    "There is no range, which needs resampling and at least {MIN_USER_COUNT} users, so \
                     no difference counts as clear."
                ),
                count => format!(
                    "The range holds for {} of {count} workloads that resample their users.",
                    count - 2 * (count / SAMPLES_PER_OUTLIER)
                ),
            };
            let jobs = format_count(self.jobs as u64, "job");
            sentences.push(format!("The waits are those of the same {jobs}. {range}"));
        }
        sentences
    }

    fn describe_policy(&self, index: usize) -> String {
        let (baseline, entry) = (&self.policies[self.baseline], &self.policies[index]);
        let (name, baseline_name) = (&entry.policy, &baseline.policy);
        if entry.verdict == Verdict::NotComparable {
            return format!(
                "The policy {name} is not compared: it leaves out over a tenth of the jobs or of the \
                 work, and runs {} where {baseline_name} runs {}.",
                format_count(entry.jobs_run as u64, "job"),
                baseline.jobs_run
            );
        }
        let (before, after) = (baseline.get_wait(), entry.get_wait());
        let change = format_ratio(
            entry.wait.unwrap_or_default() / baseline.wait.unwrap_or_default().max(1.0),
        );
        let range = entry.range.map(|range| match range.map(format_ratio) {
            [low, high] if low == high => format!(" (resampled: {low})"),
            [low, high] => format!(" (resampled: from {low} to {high})"),
        });
        let range = range.unwrap_or_default();
        let waits = format!("jobs wait {after} on average, against {before} under {baseline_name}");
        match entry.verdict {
            Verdict::Gain | Verdict::Loss => format!("Under {name}, {waits}: {change}{range}."),
            Verdict::RunsLess => format!(
                "Under {name}, {waits}{range}, but it rejects or cuts short jobs that {baseline_name} \
                 completes."
            ),
            _ => format!("Under {name}, {waits}{range}."),
        }
    }
}

impl ComparedPolicy {
    fn get_wait(&self) -> Duration {
        Duration(self.wait.unwrap_or_default().round() as i64)
    }
}

/// Formats a ratio of waits as in `30% less`. Only a ratio of 0 is `100% less`.
fn format_ratio(ratio: f64) -> String {
    match (100.0 * (ratio - 1.0)).round() {
        0.0 => "no change".into(),
        -100.0 if ratio > 0.0 => "over 99% less".into(),
        percent @ ..0.0 => format!("{}% less", -percent),
        percent @ ..100.0 => format!("{percent}% more"),
        ..900.0 => format!("{ratio:.1} times as long"),
        _ => format!("{ratio:.0} times as long"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fall_to_zero_is_100_percent() {
        assert_eq!(
            [0.0, 0.001, 0.7, 0.999, 1.25, 3.0].map(format_ratio),
            [
                "100% less",
                "over 99% less",
                "30% less",
                "no change",
                "25% more",
                "3.0 times as long"
            ]
        );
    }
}
