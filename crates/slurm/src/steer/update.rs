//! The updates that Slotwise makes to jobs. A start saves the values that it overwrites in the job's
//! `AdminComment` in the same update, so it can be undone from Slurm's state alone.
//!
//! No update sets a size or raises a time limit. Slurm would derive other sizes from it, and exempt
//! the job from its limits, because an admin made the change.

use slotwise_core::{Duration, JobRef};
use slotwise_formats::duration;

use crate::Error;
use crate::command::run_scontrol;
use crate::read::markers::{
    COMMENT_MARKER, LICENSE, PINNED_PREFIX, RELEASED_PREFIX, SAVED_SEPARATOR, Settings,
    get_other_licenses, get_requested_nice, get_slotwise_comment, has_saved_settings, is_gated,
};
use crate::read::{Field, JobRow, Phase, Queue};

/// Linux rejects a single argument over 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 60_000;

/// The arguments of one `scontrol update`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobUpdate(Vec<String>);

impl JobUpdate {
    /// Every update sets the comment, by which `job_submit.lua` exempts it from the site's rules.
    fn new(row: &JobRow, admin_comment: &str) -> JobUpdate {
        let task_count = row.get_fragile_task_count().map(|count| format!("NumTasks={count}"));
        JobUpdate([format!("AdminComment={admin_comment}")].into_iter().chain(task_count).collect())
    }

    /// Changes nothing but `assignment`.
    fn from_assignment(row: &JobRow, assignment: String) -> JobUpdate {
        let mut update = JobUpdate::new(row, row.get_text(Field::AdminComment));
        update.0.push(assignment);
        update
    }

    /// Opens the gate for the job and applies `settings`, which pin it unless it has a
    /// `release_cause`.
    pub fn start(row: &JobRow, settings: &Settings, release_cause: Option<&str>) -> JobUpdate {
        let head =
            release_cause.map_or(PINNED_PREFIX.into(), |it| format!("{RELEASED_PREFIX}{it}"));
        let saved = settings.get_requested(row).to_assignments().join(" ");
        JobUpdate::set_comment(row, &format!("{head}{SAVED_SEPARATOR}{saved}"))
            .with_gate(row, false)
            .with_settings(settings)
    }

    /// Undoes [`JobUpdate::start`] for a pending job.
    pub fn undo_start(row: &JobRow, saved: &Settings) -> JobUpdate {
        JobUpdate::set_comment(row, "").with_gate(row, true).with_settings(saved)
    }

    /// Restores the nice value and the gate license of a job that has started, so that it is gated
    /// again if it is requeued. Slurm sends the job to accounting at each update, before it
    /// recomputes the priority, so the second update is what records the ordinary one.
    pub fn regate_running(row: &JobRow) -> Vec<JobUpdate> {
        if is_gated(row) || !has_saved_settings(row) || row.is_suspended() {
            return Vec::new();
        }
        vec![JobUpdate::restore_nice(row), JobUpdate::restore_nice(row).with_gate(row, true)]
    }

    /// Lets Slurm schedule the job.
    pub fn leave_to_slurm(row: &JobRow, reason: &str) -> JobUpdate {
        JobUpdate::set_comment(row, &format!("left to Slurm, because {reason}"))
            .with_gate(row, false)
    }

    pub fn set_time_limit(row: &JobRow, limit: Duration) -> JobUpdate {
        JobUpdate::from_assignment(row, format!("TimeLimit={}", duration::format_padded(limit)))
    }

    /// Reverts all of Slotwise's changes that can be reverted. Slurm refuses to change the nodes of
    /// a running job, so those stay, as do the saved values; it also refuses to change the licenses
    /// of a suspended one.
    pub fn restore(row: &JobRow) -> Option<JobUpdate> {
        let has_license = is_gated(row) && !row.is_suspended();
        let is_boosted = row.get_number(Field::Nice) != Some(get_requested_nice(row));
        let update = match (row.phase(), Settings::from_comment(row)) {
            (Phase::Pending, Some(saved)) => JobUpdate::set_comment(row, "").with_settings(&saved),
            (Phase::Running, Some(_)) if has_license || is_boosted => JobUpdate::restore_nice(row),
            (Phase::Pending | Phase::Running, None)
                if has_license || !get_slotwise_comment(row).is_empty() =>
            {
                JobUpdate::set_comment(row, "")
            }
            _ => return None,
        };
        Some(if has_license { update.with_gate(row, false) } else { update })
    }

    pub fn set_comment(row: &JobRow, slotwise_text: &str) -> JobUpdate {
        let full_comment = row.get_text(Field::AdminComment);
        let site_text = full_comment
            .split_once(COMMENT_MARKER)
            .map_or(full_comment, |(site_text, _)| site_text.trim_end());
        let comment = match (site_text, slotwise_model::escape_control_characters(slotwise_text)) {
            (_, slotwise_text) if slotwise_text.is_empty() => site_text.into(),
            ("", slotwise_text) => format!("{COMMENT_MARKER}{slotwise_text}"),
            (_, slotwise_text) => format!("{site_text} {COMMENT_MARKER}{slotwise_text}"),
        };
        JobUpdate::new(row, &comment)
    }

    fn restore_nice(row: &JobRow) -> JobUpdate {
        JobUpdate::from_assignment(row, format!("Nice={}", get_requested_nice(row)))
    }

    fn with_gate(mut self, row: &JobRow, is_gated: bool) -> JobUpdate {
        let licenses: Vec<&str> =
            get_other_licenses(row).chain(is_gated.then_some(LICENSE)).collect();
        self.0.push(format!("Licenses={}", licenses.join(",")));
        self
    }

    fn with_settings(mut self, settings: &Settings) -> JobUpdate {
        self.0.extend(settings.to_assignments());
        self
    }

    /// Formats the `JobId` value for `row`. A bare array id would select every task, including
    /// those split from the row.
    pub fn format_target(row: &JobRow) -> String {
        match (row.job(), row.parse_array()) {
            (JobRef { id, task: None }, Some(array)) => {
                let mut tasks = array.tasks.to_string();
                if tasks.contains(':') {
                    // `scontrol` does not accept ranges with a step.
                    let indexes: Vec<_> = array.tasks.iter().map(|task| task.to_string()).collect();
                    tasks = indexes.join(",");
                }
                if tasks.len() < MAX_ARGUMENT_BYTES {
                    format!("{id}_[{tasks}]")
                } else {
                    id.to_string()
                }
            }
            (job, _) => job.to_string(),
        }
    }

    pub fn apply_to(&self, row: &JobRow, queue: &Queue) -> Result<(), Error> {
        self.apply_to_target(&JobUpdate::format_target(row), row, queue)
    }

    /// `target` is `row` or one of its tasks. Slurm copies an update of a heterogeneous job's
    /// leader to every component, so the others' own licenses are then written back.
    pub fn apply_to_target(&self, target: &str, row: &JobRow, queue: &Queue) -> Result<(), Error> {
        self.apply(target)?;
        let others = queue.iter_components(row).skip(1);
        others.filter(|it| get_other_licenses(it).next().is_some()).try_for_each(|component| {
            JobUpdate(Vec::new()).with_gate(component, false).apply(&component.job().to_string())
        })
    }

    /// Applies the update to many [targets](JobUpdate::format_target) in few commands, and
    /// continues after a failure.
    pub fn apply_to_all(&self, targets: &[String]) -> Result<(), Error> {
        let (mut list, mut result) = (String::new(), Ok(()));
        for (index, target) in targets.iter().enumerate() {
            list += target;
            if list.len() >= MAX_ARGUMENT_BYTES || index + 1 == targets.len() {
                result = result.and(self.apply(&std::mem::take(&mut list)));
            } else {
                list.push(',');
            }
        }
        result
    }

    /// A failed update may have been partially applied.
    fn apply(&self, jobs: &str) -> Result<(), Error> {
        run_scontrol(["update".into(), format!("JobId={jobs}")].iter().chain(&self.0)).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::build_row;
    use crate::read::markers::Setting;

    #[test]
    fn start_saves_what_it_overwrites_and_preserves_site_comment_and_licenses() {
        let pending = build_row(&[
            (Field::AdminComment, "billed to \"x\" slotwise: Priority: other jobs go first"),
            (Field::Licences, "matlab:2,slotwise:1"),
            (Field::RequiredNodes, "g2"),
            (Field::Nice, "5"),
        ]);
        let settings =
            Settings(vec![(Setting::Nice, "-9".into()), (Setting::RequiredNodes, "g[1-2]".into())]);
        for release_cause in [None, Some("it is heterogeneous")] {
            let JobUpdate(start) = JobUpdate::start(&pending, &settings, release_cause);
            assert_eq!(start[1..], ["Licenses=matlab:2", "Nice=-9", "ReqNodeList=g[1-2]"]);

            let comment = start[0].strip_prefix("AdminComment=").unwrap();
            let row = build_row(&[(Field::AdminComment, comment), (Field::Licences, "matlab:2")]);
            let JobUpdate(undo) =
                JobUpdate::undo_start(&row, &Settings::from_comment(&row).unwrap());
            let expected =
                "AdminComment=billed to \"x\"|Licenses=matlab:2,slotwise|Nice=5|ReqNodeList=g2";
            assert_eq!(undo.join("|"), expected);
        }
    }

    #[test]
    fn name_in_reason_comment_cannot_forge_a_pin() {
        let comment =
            "slotwise: Priority: account slotwise: pinned; asked for Nice=-9 ReqNodeList=";
        assert_eq!(Settings::from_comment(&build_row(&[(Field::AdminComment, comment)])), None);
    }
}
