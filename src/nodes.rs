//! `slotwise nodes`

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::Serialize;
use slotwise_api::{
    Client, ClusterView, GetCluster, GresUsage, IdleNode, ListIdle, MaintenanceView, NodeView,
};
use slotwise_core::insight::IdleResources;
use slotwise_core::{LicenseUsage, ResourceKind, hostlist};
use slotwise_model::escape_control_characters;
use slotwise_render::Describe;

use crate::output::{self, Format};

/// Show each node's free resources and why they are idle, free licenses, and planned maintenance.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    cluster: ClusterView,
    idle: Vec<IdleNode>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let mut client = Client::discover()?;
        let (cluster, idle) = (client.call(&GetCluster {})?, client.call(&ListIdle {})?);
        if self.format.json {
            return output::print_json(&Report { cluster, idle });
        }
        let idle: BTreeMap<_, _> = idle.iter().map(|it| (&it.node, &it.parts[..])).collect();
        let parts = |view: &NodeView| idle.get(&view.node.name).copied().unwrap_or_default();
        output::print_table(
            [
                "NODE",
                "STATE",
                ">JOBS",
                ">FREE CORES",
                ">FREE MEMORY",
                ">FREE GPUS",
                "GPU TYPE",
                "FREE GRES",
                "IDLE BECAUSE",
                "NOTE",
            ],
            cluster.nodes.iter().map(|view| format_row(view, parts(view))),
        )?;
        let enforcement: BTreeSet<_> =
            cluster.nodes.iter().flat_map(|node| &node.enforcement).collect();
        let enforcement =
            enforcement.iter().map(|enforcement| format!("Limits are enforced by: {enforcement}"));
        let licenses = cluster.licenses.iter().map(format_license);
        for line in
            licenses.chain(enforcement).chain(cluster.maintenance.iter().map(format_maintenance))
        {
            writeln!(io::stdout(), "{}", escape_control_characters(&line))?;
        }
        Ok(())
    }
}

fn format_row(view: &NodeView, idle: &[IdleResources]) -> [String; 10] {
    let (free, capacity) = (&view.free, view.node.capacity());
    let models: Vec<&str> =
        view.node.gpus.iter().filter_map(|group| group.model.as_deref()).collect();
    let notes = view.note.iter().map(|note| format!("{} ({})", note.text, note.by));

    [
        view.node.name.to_string(),
        view.get_state_name().into(),
        view.jobs.len().to_string(),
        format!("{} of {}", free.cpus.max(0), capacity.cpus),
        format!(
            "{} of {}",
            output::format_memory(free.memory_mb.max(0)),
            output::format_memory(capacity.memory_mb)
        ),
        format!("{} of {}", free.gpu_count(), capacity.gpu_count()),
        models.join(","),
        format_free_gres(view),
        idle.iter().map(format_idle_cause).collect::<Vec<_>>().join("; "),
        notes.chain(view.list_faults()).collect::<Vec<_>>().join("; "),
    ]
}

/// Formats as `1 of 2 gpu:a100, 3 of 3 fpga`. A node's only GPU type has its own columns.
fn format_free_gres(view: &NodeView) -> String {
    let usage = view.list_gres_usage().into_iter().skip(usize::from(view.node.gpus.len() == 1));
    let format_item = |GresUsage { id, total, free, .. }| format!("{free} of {total} {id}");
    usage.map(format_item).collect::<Vec<_>>().join(", ")
}

fn format_license(LicenseUsage { name, total, used }: &LicenseUsage) -> String {
    format!("License {name}: {} of {total} free", total.saturating_sub(*used))
}

/// Formats an idle cause, as in `reserved for job 12 (2 GPUs, 16 cores)`.
fn format_idle_cause(
    IdleResources { cause, gpus, cpus, gres, reserved_for }: &IdleResources,
) -> String {
    let amounts = [(ResourceKind::Gpus, (*gpus).into()), (ResourceKind::Cpus, (*cpus).into())];
    let amounts = amounts
        .into_iter()
        .chain(gres.iter().map(|it| (ResourceKind::Gres(it.id.clone()), it.count)));
    let amounts: Vec<String> = amounts
        .filter(|(_, count)| *count > 0)
        .map(|(kind, count)| kind.format_amount(count))
        .collect();
    let cause = reserved_for
        .as_ref()
        .map_or_else(|| cause.describe(), |it| format!("reserved for {}", it.describe()));
    format!("{cause} ({})", amounts.join(", "))
}

fn format_maintenance(
    MaintenanceView { name, nodes, start, end, is_reservation }: &MaintenanceView,
) -> String {
    let kind = if *is_reservation { "Reservation" } else { "Maintenance" };
    let nodes = if nodes.is_empty() { "all nodes".into() } else { hostlist::compress(nodes) };
    format!(
        "{kind} {name}: {nodes}, {} to {}",
        output::format_time(*start),
        output::format_time(*end)
    )
}
