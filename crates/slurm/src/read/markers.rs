//! Reads the marks that steering leaves on a job: the gate license, and the values that a start
//! saved in `AdminComment`.

use super::row::{Field, JobRow};

pub const LICENSE: &str = "slotwise";
/// Starts Slotwise's part of an `AdminComment`, which follows any text of the site.
pub const COMMENT_MARKER: &str = "slotwise: ";
pub const PINNED_PREFIX: &str = "pinned";
pub const RELEASED_PREFIX: &str = "released without a pin, because ";
/// Follows either prefix, and precedes the saved values.
pub const SAVED_SEPARATOR: &str = "; asked for ";

/// A setting of a job that a start may overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// Only pins of format 1 overwrote it.
    NodeCount,
    Nice,
    RequiredNodes,
    ExcludedNodes,
    Prefer,
    Qos,
}

impl Setting {
    const ALL: [Setting; 6] = [
        Setting::NodeCount,
        Setting::Nice,
        Setting::RequiredNodes,
        Setting::ExcludedNodes,
        Setting::Prefer,
        Setting::Qos,
    ];

    /// The key of `scontrol update`.
    fn key(self) -> &'static str {
        match self {
            Setting::NodeCount => "NumNodes",
            Setting::Nice => "Nice",
            Setting::RequiredNodes => "ReqNodeList",
            Setting::ExcludedNodes => "ExcNodeList",
            Setting::Prefer => "Prefer",
            Setting::Qos => "QOS",
        }
    }

    /// The value that the job's owner requested, even while a start has overwritten it.
    pub fn get_requested(self, row: &JobRow) -> &str {
        let saved = iter_saved(row).find(|(setting, _)| *setting == self);
        saved.map(|(_, value)| value).unwrap_or_else(|| match self {
            Setting::NodeCount => "",
            Setting::Nice => row.get_text(Field::Nice),
            Setting::RequiredNodes => row.get_text(Field::RequiredNodes),
            Setting::ExcludedNodes => &row.excluded_nodes,
            Setting::Prefer => row.get_text(Field::Prefer),
            Setting::Qos => row.get_text(Field::Qos),
        })
    }
}

/// Values of settings, none of which contains a space.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings(pub Vec<(Setting, String)>);

impl Settings {
    /// Returns the values saved in the job's `AdminComment`, or `None` if Slotwise has not told
    /// Slurm to start it.
    pub fn from_comment(row: &JobRow) -> Option<Settings> {
        let saved: Vec<_> = iter_saved(row).map(|(setting, it)| (setting, it.into())).collect();
        (!saved.is_empty()).then_some(Settings(saved))
    }

    /// Returns the requested values of the settings that `self` has.
    pub fn get_requested(&self, row: &JobRow) -> Settings {
        Settings(self.0.iter().map(|(it, _)| (*it, it.get_requested(row).into())).collect())
    }

    pub fn contains(&self, setting: Setting) -> bool {
        self.0.iter().any(|(own, _)| *own == setting)
    }

    pub fn to_assignments(&self) -> Vec<String> {
        self.0.iter().map(|(setting, value)| format!("{}={value}", setting.key())).collect()
    }
}

fn iter_saved(row: &JobRow) -> impl Iterator<Item = (Setting, &str)> {
    let parts = get_slotwise_comment(row).split_once(SAVED_SEPARATOR);
    let parts =
        parts.filter(|(head, _)| *head == PINNED_PREFIX || head.starts_with(RELEASED_PREFIX));
    parts.into_iter().flat_map(|(_, assignments)| assignments.split(' ')).filter_map(|assignment| {
        let (key, value) = assignment.split_once('=')?;
        Some((Setting::ALL.into_iter().find(|setting| setting.key() == key)?, value))
    })
}

pub fn get_requested_nice(row: &JobRow) -> i32 {
    Setting::Nice.get_requested(row).parse().unwrap_or(0)
}

/// Whether the job is pinned or released.
pub fn has_saved_settings(row: &JobRow) -> bool {
    iter_saved(row).next().is_some()
}

/// Whether the job is gated, pinned or released.
pub fn is_steered(row: &JobRow) -> bool {
    is_gated(row) || has_saved_settings(row)
}

pub fn is_gated(row: &JobRow) -> bool {
    row.get_text(Field::Licences).split(',').any(is_gate_license)
}

fn is_gate_license(item: &str) -> bool {
    item.split([':', '=']).next() == Some(LICENSE)
}

pub fn get_other_licenses(row: &JobRow) -> impl Iterator<Item = &str> {
    row.get_text(Field::Licences).split_terminator(',').filter(|item| !is_gate_license(item))
}

pub fn get_slotwise_comment(row: &JobRow) -> &str {
    row.get_text(Field::AdminComment).split_once(COMMENT_MARKER).unwrap_or_default().1
}
