//! The daemon reads the facts that it stored in format 1. See crates/store/tests/golden/README.md.

#[path = "../../../tests/golden/json.rs"]
mod json;

use crate::config::{OVERRIDES_KEY, Overrides};
use crate::forecast_cache::CALIBRATION_KEY;
use crate::persistence::SNAPSHOT_KEY;

#[test]
fn node_states_and_maintenance_windows_round_trip() {
    let document = include_str!("../../store/tests/golden/facts/overrides.json");
    json::assert_round_trip::<Overrides>(document);
}

/// A fact under an unknown key is ignored, so a changed key would silently reset its state.
#[test]
fn fact_keys_are_unchanged() {
    assert_eq!(CALIBRATION_KEY, "calibration");
    assert_eq!(OVERRIDES_KEY, "overrides");
    assert_eq!(SNAPSHOT_KEY, "recollection");
}
