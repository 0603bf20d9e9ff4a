//! Entry point for the fuzz target.

use slotwise_core::{Duration, NameInterner};

use crate::read::database::parse_ended_job;
use crate::read::{ClusterState, Config, JobRow, Listings, Supervision, to_external_job, usage};

/// `text` holds `scontrol show` output for the configuration, nodes, partitions and reservations,
/// then a form feed, then tab-separated rows of `squeue` or `sacct`.
pub fn fuzz_command_output(text: &str) {
    let (scontrol_output, rows) = text.split_once('\x0c').unwrap_or((text, ""));
    crate::read::licenses::parse_available(scontrol_output);
    let [nodes, partitions, reservations] = [scontrol_output; 3].map(String::from);
    let listings = Listings { nodes, partitions, reservations };
    let Ok(site) = ClusterState::parse(Config::parse(scontrol_output), listings) else {
        return;
    };
    site.build_inventory();
    site.build_native_policy();
    site.build_access_conf();
    let names = &mut NameInterner::default();
    usage::parse(&rows.replace('\t', "|"), Duration(30));
    for fields in rows.lines().map(|row| row.replace('\t', "\0")) {
        to_external_job(&JobRow::new(&fields), &site, Supervision::Steered, names);
        parse_ended_job(&fields, &site, names);
    }
}
