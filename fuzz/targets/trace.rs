//! Fuzzes SWF logs, trace CSVs, `sacct` exports and PBS logs, from parsing through replay.
#![no_main]

use std::path::Path;

use slotwise_core::Policy;
use slotwise_formats::sacct::TimestampParser;
use slotwise_formats::trace::{self, Format};
use slotwise_replay::{ClusterSource, Experiment, ReplayCluster, ReplayOptions};

/// Larger clusters slow the fuzzer without adding parser coverage.
const MAX_NODES: usize = 64;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(trace) = trace::read_from(bytes, &TimestampParser::default()) else { return };
    let site = match trace.format {
        Format::Csv => ReplayCluster::from_cpu_count(64, ClusterSource::Given),
        Format::Swf | Format::Accounting | Format::Pbs => {
            ReplayCluster::from_trace(&trace, Path::new("trace"))
        }
    };
    let study = site.and_then(|site| Experiment::new(trace, site, &ReplayOptions::default()));
    let Some(study) = study.ok().filter(|it| it.site.cluster.nodes().len() <= MAX_NODES) else {
        return;
    };
    let Ok(replayed) = study.run(Policy::default(), &mut []) else { return };
    let skipped_count: u64 = replayed.schedule.skipped.values().map(|tally| tally.count).sum();
    assert_eq!(replayed.metrics.jobs + skipped_count as usize, study.trace.jobs.len());
});
