//! Fuzzes single-value parsers. Values that are formatted for other programs must round-trip.
#![no_main]

use std::fmt::Debug;

use slotwise_core::policy::Megabytes;
use slotwise_core::{Duration, hostlist};
use slotwise_formats::{array, constraint, dependency, duration, gres, job_id, license};
use slotwise_step::pattern;

fn assert_round_trip<T: PartialEq + Debug>(
    text: &str,
    parse: impl Fn(&str) -> Option<T>,
    format: impl Fn(&T) -> String,
) {
    if let Some(value) = parse(text) {
        assert_eq!(parse(&format(&value)), Some(value), "{text:?}");
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert_round_trip(text, |text| array::parse(text).ok(), array::format_array);
    assert_round_trip(text, |text| hostlist::expand(text).ok(), |names| hostlist::compress(names));
    assert_round_trip(
        text,
        |text| duration::parse(text).ok(),
        |span| duration::format_padded(*span),
    );
    assert_round_trip(text, job_id::parse, ToString::to_string);
    // A single condition loses its "any of" operator, so compare the formatted text instead of the
    // value.
    let normalize_dependency = |text: &str| {
        Some(dependency::format_dependency(&dependency::parse(text).ok()?, |_| String::new()))
    };
    assert_round_trip(text, normalize_dependency, String::clone);
    _ = constraint::parse(text).map(|constraint| constraint::format_constraint(&constraint));
    _ = duration::parse_limit(text);
    _ = text.parse::<Duration>().map(|span| span.to_string());
    _ = text.parse::<Megabytes>().map(|size| size.to_string());
    _ = text.parse::<gres::Tres>().map(|tres| (tres.to_string(), tres.list_disjoint_gres()));
    _ = text.parse::<gres::NodeGres>();
    _ = gres::parse_list(text).map(gres::merge_overlapping);
    assert_round_trip(text, |text| license::parse_list(text).ok(), license::format_list);
    _ = pattern::expand(text.as_bytes(), &pattern::PatternFields::default());
});
