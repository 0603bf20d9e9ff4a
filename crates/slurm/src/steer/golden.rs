//! Slurm keeps each job's AdminComment across an upgrade, so format 1 must remain readable.
//! See crates/store/tests/golden/README.md.

use super::update::JobUpdate;
use crate::read::markers::{Settings, get_slotwise_comment};
use crate::read::{Field, JobRow, build_row};

fn get_comment(index: usize) -> &'static str {
    include_str!("../../tests/golden/admin-comments.txt").lines().nth(index).unwrap()
}

fn build_row_with_comment(index: usize) -> JobRow {
    build_row(&[(Field::AdminComment, get_comment(index))])
}

#[test]
fn pins_yield_the_original_request() {
    let expected = [
        "NumNodes=3-5 Nice=17 ReqNodeList=gpu[01-02],big7",
        "NumNodes=1-1 Nice=0 ReqNodeList=",
        "NumNodes=2-4 Nice=-9 ReqNodeList=gpu02",
    ];
    for (index, expected) in expected.into_iter().enumerate() {
        let saved =
            Settings::from_comment(&build_row_with_comment(index)).expect("the comment is a pin");
        assert_eq!(saved.to_assignments().join(" "), expected);
    }
}

#[test]
fn other_comments_are_recognized_and_are_not_pins() {
    let (delegated, reason) =
        ("left to Slurm, because it is heterogeneous", "Priority: other jobs go first");
    for (index, expected) in [(3, delegated), (4, delegated), (5, reason), (6, reason)] {
        let row = build_row_with_comment(index);
        assert_eq!(get_slotwise_comment(&row), expected);
        assert_eq!(Settings::from_comment(&row), None, "comment {index}");
    }
}

/// The `job_submit.lua` that a site has already installed searches for this text.
#[test]
fn delegation_to_slurm_is_written_with_the_same_prefix() {
    let prefix = "slotwise: left to Slurm";
    assert!(get_comment(3).starts_with(prefix));
    let update = format!("{:?}", JobUpdate::leave_to_slurm(&build_row(&[]), "it is heterogeneous"));
    assert!(update.contains(&format!("AdminComment={prefix}")), "{update}");
}
