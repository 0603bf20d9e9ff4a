//! Submits a site's requests all at once, and records what becomes of each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use slotwise_core::hostlist;

use super::allocation::{Allocation, JOB_SCRIPT};
use super::request::Request;
use super::site::{Limit, Site};
use crate::cluster::Cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// After this many polls of an idle, unchanged queue, its jobs count as never starting. The sites
/// run both of Slurm's schedulers every second.
const IDLE_POLL_COUNT: u32 = 12;
/// How long a job that should start may stay pending while no other job makes progress.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Stock,
    Steered,
    /// Each job is pinned and unpinned before it is steered.
    Unpinned,
    /// Slurm schedules jobs that were gated, pinned or unpinned when the daemon crashed.
    HandedBack,
}

pub enum Outcome {
    Rejected(String),
    Pending(String),
    Started(Allocation),
}

pub struct Trial<'a> {
    cluster: &'a mut Cluster,
    site: &'a Site,
    mode: Mode,
    report_directory: PathBuf,
    /// The index of each job's request, by job id.
    request_indexes: BTreeMap<String, usize>,
    resumed_ids: BTreeSet<String>,
    pub outcomes: Vec<Outcome>,
    pub violations: BTreeSet<String>,
}

/// One line of `squeue`.
struct Row {
    id: String,
    user: String,
    qos: String,
    state: String,
    reason: String,
    nodes: String,
    tres: String,
    comment: String,
    admin_comment: String,
}

impl Row {
    fn is_past_gate(&self) -> bool {
        ["slotwise: pinned", "slotwise: released"].iter().any(|it| self.admin_comment.contains(it))
    }
}

impl<'a> Trial<'a> {
    /// Starts the site's background jobs on an empty cluster.
    pub fn start(cluster: &'a mut Cluster, site: &'a Site, mode: Mode) -> Trial<'a> {
        let report_directory = cluster.lab.work_dir().join(format!("{mode:?}"));
        fs::write(cluster.lab.work_dir().join("job.sh"), JOB_SCRIPT).expect("a batch script");
        cluster.run_checked(&format!("mkdir -m 1777 {mode:?}; scancel -t R"));
        cluster.wait_for_output("squeue -h", "");
        for (user, options) in &site.background_jobs {
            cluster.submit_job(user, options);
        }
        let running_count = site.background_jobs.len().to_string();
        cluster.wait_for_output("squeue -h -t running | wc -l", &running_count);
        let (request_indexes, resumed_ids, outcomes, violations) = Default::default();
        Trial {
            cluster,
            site,
            mode,
            report_directory,
            request_indexes,
            resumed_ids,
            outcomes,
            violations,
        }
    }

    /// Returns whether Slurm accepted `request`.
    pub fn submit_request(&mut self, request: &Request) -> bool {
        let index = self.outcomes.len();
        let is_deferred = matches!(self.mode, Mode::Unpinned | Mode::HandedBack);
        let output = self.cluster.run_checked_as(
            request.user,
            &format!(
                "sbatch --parsable -o /dev/null {} {} job.sh {} {} 2>&1 || :",
                if is_deferred { "--comment=defer" } else { "" },
                request.options.join(" "),
                self.report_directory.join(index.to_string()).display(),
                if request.runs_step { "step" } else { "" },
            ),
        );
        let last_line = output.lines().last().unwrap_or_default().to_owned();
        let is_accepted = last_line.parse::<u32>().is_ok();
        if is_accepted {
            self.request_indexes.insert(last_line, index);
            self.outcomes.push(Outcome::Pending(String::new()));
        } else {
            self.outcomes.push(Outcome::Rejected(last_line));
        }
        is_accepted
    }

    /// Cancels each job once it has reported, until those of `expected_indexes` have started and the
    /// rest are stuck.
    pub fn run_jobs(&mut self, expected_indexes: &[usize]) {
        if self.mode == Mode::HandedBack {
            self.hand_back(expected_indexes.len());
        }
        let (mut last_progress, mut idle_poll_count) = (Instant::now(), 0);
        while last_progress.elapsed() < PROGRESS_TIMEOUT {
            let rows = self.read_queue();
            self.check_limits(&rows);
            self.check_gate(&rows);
            let rows: Vec<&Row> =
                rows.iter().filter(|row| self.request_indexes.contains_key(&row.id)).collect();
            let has_progress = self.collect_reports(&rows) | self.resume_deferred_jobs(&rows);
            if has_progress {
                last_progress = Instant::now();
            }
            let is_idle = !has_progress && rows.iter().all(|row| row.state == "PENDING");
            idle_poll_count = if is_idle { idle_poll_count + 1 } else { 0 };
            let is_pending = |index: &usize| matches!(self.outcomes[*index], Outcome::Pending(_));
            let is_stuck =
                idle_poll_count >= IDLE_POLL_COUNT && !expected_indexes.iter().any(is_pending);
            if rows.is_empty() || is_stuck {
                break;
            }
            thread::sleep(POLL_INTERVAL);
        }
        self.cluster.run_checked("scancel -t PD");
    }

    /// Kills the daemon once it has pinned most jobs, so that the last of them stay pinned.
    fn hand_back(&mut self, expected_count: usize) {
        let started_at = Instant::now();
        let count_deferred =
            || self.read_queue().iter().filter(|row| row.comment == "deferred").count();
        while count_deferred() < expected_count * 3 / 4 && started_at.elapsed() < PROGRESS_TIMEOUT {
            thread::sleep(POLL_INTERVAL);
        }
        assert!(count_deferred() > 0 || expected_count < 2, "no pin was deferred");
        self.cluster.kill_daemon();
        let output = self.cluster.run_checked("slotwise slurm hand-back 2>&1 || echo failed");
        if output.ends_with("failed") {
            self.violations.insert(format!("hand-back: {output}"));
        }
    }

    fn read_queue(&self) -> Vec<Row> {
        let fields = "JobID,UserName,QOS,State,Reason,NodeList,tres-alloc,Comment,admin_comment";
        let command = format!("squeue -h -O '{}:0'", fields.replace(',', ":0|,"));
        let parse_row = |line: &str| {
            let values: Vec<String> = line.splitn(9, '|').map(String::from).collect();
            let [id, user, qos, state, reason, nodes, tres, comment, admin_comment] =
                values.try_into().expect("nine fields");
            Row { id, user, qos, state, reason, nodes, tres, comment, admin_comment }
        };
        self.cluster.run_checked(&command).lines().map(parse_row).collect()
    }

    /// Returns whether any job has newly reported.
    fn collect_reports(&mut self, rows: &[&Row]) -> bool {
        let mut reported_ids = Vec::new();
        for row in rows {
            let index = self.request_indexes[&row.id];
            let outcome = &mut self.outcomes[index];
            if let Outcome::Started(_) = outcome {
                continue;
            }
            let report = fs::read_to_string(self.report_directory.join(index.to_string()));
            *outcome = match report {
                // A job stays until `check_limits` has seen it running.
                Ok(report) if row.state == "RUNNING" => {
                    reported_ids.push(&*row.id);
                    Outcome::Started(Allocation::parse(&report))
                }
                _ => {
                    Outcome::Pending(format!("{} {} {}", row.state, row.reason, row.admin_comment))
                }
            };
        }
        if !reported_ids.is_empty() {
            self.cluster.run_checked(&format!("scancel {}", reported_ids.join(" ")));
        }
        !reported_ids.is_empty()
    }

    /// Removes the begin time of the deferred jobs that have been unpinned, if there are any.
    fn resume_deferred_jobs(&mut self, rows: &[&Row]) -> bool {
        let unpinned = rows.iter().filter(|row| row.comment == "deferred" && !row.is_past_gate());
        let ids = unpinned.map(|row| &*row.id).filter(|id| self.resumed_ids.insert(id.to_string()));
        let ids = ids.collect::<Vec<_>>().join(" ");
        if !ids.is_empty() {
            // Slurm can apply an update and still report a limit of one of the job's partitions. A
            // job that keeps its begin time shows as a difference.
            let update = "scontrol update Job=$id StartTime=now || :";
            self.cluster.run_checked(&format!("for id in {ids}; do {update}; done"));
        }
        !ids.is_empty()
    }

    fn check_gate(&mut self, rows: &[Row]) {
        let has_escaped = |row: &&Row| row.state == "RUNNING" && row.comment == "defer";
        for row in rows.iter().filter(has_escaped).filter(|_| self.mode == Mode::Unpinned) {
            self.violations.insert(format!("job {} started, neither pinned nor released", row.id));
        }
    }

    fn check_limits(&mut self, rows: &[Row]) {
        for limit in &self.site.limits {
            let running =
                rows.iter().filter(|row| row.user == limit.user && row.state == "RUNNING");
            let running: Vec<&Row> =
                running.filter(|row| limit.qos.is_none_or(|qos| qos == row.qos)).collect();
            let group_size = if limit.is_per_job { 1 } else { running.len().max(1) };
            for jobs in running.chunks(group_size).filter(|it| sum_usage(limit, it) > limit.max) {
                let describe = |row: &&Row| format!("{} on {}", row.tres, row.nodes);
                let jobs: Vec<String> = jobs.iter().map(describe).collect();
                self.violations.insert(format!("{limit:?} is exceeded by {jobs:?}"));
            }
        }
    }
}

fn sum_usage(limit: &Limit, jobs: &[&Row]) -> u64 {
    let get_amount = |row: &&Row| -> u64 {
        let mut items = row.tres.split(',').filter_map(|item| item.split_once('='));
        let amount = items.find(|(name, _)| *name == limit.resource);
        amount.map_or(0, |(_, amount)| amount.parse().expect("a count"))
    };
    match limit.resource {
        "jobs" => jobs.len() as u64,
        // Jobs that share a node count it once.
        "node" => {
            let names =
                jobs.iter().flat_map(|row| hostlist::expand(&row.nodes).expect("a host list"));
            names.collect::<BTreeSet<_>>().len() as u64
        }
        _ => jobs.iter().map(get_amount).sum(),
    }
}
