//! Randomized clusters and workloads, checked against reference models.
//!
//! Set `SEEDS=0..5000` for a long run, or `SEEDS=17..18` to reproduce one case.

mod baselines;
mod faults;
mod generator;
mod guarantees;
mod invariants;
mod model;
mod properties;

use std::panic::{AssertUnwindSafe, catch_unwind};

fn for_each_seed(default_count: u64, test: impl Fn(u64)) {
    let seeds = std::env::var("SEEDS").map_or(0..default_count, |text| {
        let bounds =
            text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
        bounds.expect("SEEDS is a range such as 0..5000")
    });
    let fails = |seed: &u64| catch_unwind(AssertUnwindSafe(|| test(*seed))).is_err();
    let failed: Vec<u64> = seeds.filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
