//! Detects with one small RPC what may have changed in Slurm: `sdiag` counts the jobs that the
//! controller has started, and every message that it has handled.

use std::collections::BTreeMap;

use crate::command::{build_command, capture_output};

/// The parts of Slurm's state that must be read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StaleParts {
    /// Also the nodes, which show where jobs have ended, and the configuration, which has the next
    /// job id.
    pub jobs: bool,
    pub partitions: bool,
    pub reservations: bool,
}

impl StaleParts {
    pub const ALL: StaleParts = StaleParts { jobs: true, partitions: true, reservations: true };
}

/// The messages with one of these in their name change nothing that the plan uses.
const READ_ONLY_MARKERS: [&str; 7] =
    ["_INFO", "_PING", "_PRIORITY_FACTORS", "_JOB_STATE", "_JOB_READY", "_WILL_RUN", "_STEP"];
const JOB_COUNTERS: [&str; 5] =
    ["Jobs submitted", "Jobs started", "Jobs completed", "Jobs canceled", "Jobs failed"];

/// The controller's counters, by name.
#[derive(Debug, Default)]
pub struct Activity(BTreeMap<String, u64>);

impl Activity {
    /// Empty if `sdiag` is not available to this user, and everything then counts as stale.
    pub fn read() -> Activity {
        Activity::parse(&capture_output(&mut build_command("sdiag")).unwrap_or_default())
    }

    fn parse(report: &str) -> Activity {
        let parse_job_counter = |line: &str| {
            let (name, count) = line.split_once(':').filter(|it| JOB_COUNTERS.contains(&it.0))?;
            Some((name.to_owned(), count.trim().parse().ok()?))
        };
        let parse_message_counter = |line: &str| {
            let (name, count) = (line.split_whitespace().next()?, line.split_once(" count:")?.1);
            let count = count.split(' ').next()?.parse().ok()?;
            (!READ_ONLY_MARKERS.iter().any(|it| name.contains(it))).then(|| (name.into(), count))
        };
        let lines = report.lines().take_while(|line| !line.ends_with("statistics by user"));
        Activity(
            lines
                .filter_map(|it| parse_job_counter(it).or_else(|| parse_message_counter(it)))
                .collect(),
        )
    }

    /// The number of messages that may have changed associations, QOS or licenses. `None` if unknown.
    pub fn count_rule_changes(&self) -> Option<u64> {
        let markers = ["ACCOUNTING_UPDATE", "_RECONFIGURE", "_RESERVATION"];
        let counters = self.0.iter().filter(|(name, _)| markers.iter().any(|it| name.contains(it)));
        (!self.0.is_empty()).then(|| counters.map(|(_, count)| count).sum())
    }

    pub fn find_stale_parts(&self, earlier: &Activity) -> StaleParts {
        // Counters only disappear or decrease when the controller restarts or resets them.
        let was_reset = earlier.0.iter().any(|(name, count)| self.0.get(name) < Some(count));
        if was_reset || self.0.is_empty() || earlier.0.is_empty() {
            return StaleParts::ALL;
        }
        let mut stale = StaleParts::default();
        for (name, _) in self.0.iter().filter(|(name, count)| earlier.0.get(*name) != Some(count)) {
            match name {
                _ if name.contains("_RESERVATION") => stale.reservations = true,
                _ if ["_PARTITION", "_RECONFIGURE", "_NODE"].iter().any(|it| name.contains(it)) => {
                    return StaleParts::ALL;
                }
                _ => stale.jobs = true,
            }
        }
        stale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "Jobs started:   7\nRemote Procedure Call statistics by message type\n\
        \tREQUEST_JOB_INFO ( 2003) count:40    ave_time:590\n\
        \tREQUEST_UPDATE_RESERVATION ( 3009) count:50    ave_time:590\n\
        Remote Procedure Call statistics by user\n\troot (0) count:60    ave_time:4\n";

    fn find_stale_parts(from: &str, to: &str) -> StaleParts {
        Activity::parse(&REPORT.replace(from, to)).find_stale_parts(&Activity::parse(REPORT))
    }

    #[test]
    fn only_messages_that_change_state_make_it_stale() {
        let none = StaleParts::default();
        assert_eq!(find_stale_parts("count:40", "count:41"), none);
        assert_eq!(find_stale_parts("count:60", "count:61"), none);
        assert_eq!(find_stale_parts(":   7", ":   8"), StaleParts { jobs: true, ..none });
        assert_eq!(find_stale_parts(":50", ":51"), StaleParts { reservations: true, ..none });
        assert_eq!(find_stale_parts(":50", ":1"), StaleParts::ALL);
    }
}
