//! The dashboard and the replay report. Rust computes every value and sentence; the scripts in
//! `assets` only render them, with the charts in `assets/shared`.

pub mod dashboard;
pub mod report;

/// Embeds a file of `assets` as a string.
macro_rules! asset {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/", $path))
    };
}
use asset;
