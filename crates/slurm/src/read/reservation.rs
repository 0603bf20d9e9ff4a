//! An advance reservation, as `scontrol show reservation` prints it.

use std::collections::BTreeMap;

use slotwise_core::policy::{
    AdvanceReservation, Maintenance, NodeList, ReservationAccess, Timestamp,
};
use slotwise_core::{Duration, Gres, Name, Resources, Time};
use slotwise_formats::array;
use slotwise_formats::gres::Tres;

use super::cluster_state::ClusterState;
use super::scontrol_line::ScontrolLine;
use super::values::parse_time;
use crate::Error;
use crate::command::{build_command, capture_output};

/// A `TIME_FLOAT` reservation moves every second. Its times are rounded to this, because each
/// change makes the core replan.
const FLOATING_STEP: Duration = Duration::minutes(5);

pub struct Reservation {
    pub name: Name,
    pub start: Time,
    pub end: Time,
    pub active: bool,
    pub licenses: String,
    pub flags: String,
    record: String,
}

impl Reservation {
    pub fn read_all() -> Result<Vec<Reservation>, Error> {
        Reservation::read_listing().map(|listing| Reservation::parse_all(&listing))
    }

    /// The listing has several lines for each, because with `--oneliner` some releases omit the cores.
    pub(super) fn read_listing() -> Result<String, Error> {
        capture_output(build_command("scontrol").args(["--all", "show", "reservation"]))
    }

    pub(super) fn parse_all(listing: &str) -> Vec<Reservation> {
        let records = listing.replace("\n ", " ");
        ScontrolLine::parse_all(&records, "ReservationName=").map(Reservation::parse).collect()
    }

    fn parse(line: ScontrolLine) -> Reservation {
        let step = if has_flag(line, "TIME_FLOAT") { FLOATING_STEP.0 } else { 1 };
        let [start, end] =
            ["StartTime", "EndTime"].map(|key| parse_time(line.get(key)).unwrap_or_default().0);
        Reservation {
            name: line.get("ReservationName").into(),
            start: Time(start / step * step),
            end: Time((end / step + i64::from(step > 1)) * step),
            active: line.get("State") == "ACTIVE",
            licenses: line.get("Licenses").into(),
            flags: line.get("Flags").into(),
            record: line.0.into(),
        }
    }

    /// Returns `None` for a reservation that has no nodes.
    pub fn to_window(&self, site: &ClusterState) -> Option<Maintenance> {
        let line = ScontrolLine(&self.record);
        let mut nodes = line.get_nodes();
        nodes.retain(|name| site.cluster.find_node(name).is_some());
        let reservation = AdvanceReservation {
            is_maintenance: has_flag(line, "MAINT"),
            partial_nodes: parse_partial_nodes(line, site),
            is_flexible: has_flag(line, "FLEX") || has_flag(line, "ANY_NODES"),
            attracts: has_flag(line, "MAGNETIC").then(|| parse_access(line)),
        };
        (!nodes.is_empty()).then(|| Maintenance {
            nodes: Some(NodeList(nodes)),
            start: Timestamp(self.start),
            end: Timestamp(self.end),
            reservation: Some(Box::new(reservation)),
        })
    }
}

fn has_flag(line: ScontrolLine, flag: &str) -> bool {
    line.get_items("Flags").any(|item| item == flag)
}

/// Slurm lists the reserved cores of each node, but only the total of each generic resource.
fn parse_partial_nodes(line: ScontrolLine, site: &ClusterState) -> BTreeMap<Name, Resources> {
    let totals: Tres = line.get("TRES").parse().unwrap_or_default();
    let node_count = line.get_number("NodeCnt").unwrap_or(1u64).max(1);
    let parse_node = |(name, core_ids): (&str, &str)| {
        let id = site.cluster.find_node(name)?;
        let (node, threads) = (site.cluster.node(id), site.nodes[id.index()].threads_per_core);
        let core_count = array::parse(core_ids).ok()?.tasks.len() as u32;
        let cpus = core_count.saturating_mul(threads).min(node.cpus);
        let mut gpu_count = totals.gpus.unwrap_or(0).div_ceil(node_count);
        let gpus = node.iter_gres().filter(|gres| gres.id.is_gpu()).map(|gres| {
            let count = gres.count.min(gpu_count);
            gpu_count -= count;
            Gres { count, ..gres }
        });
        Some((name.into(), Resources { cpus: cpus as i32, memory_mb: 0, gres: gpus.collect() }))
    };
    line.get_all("NodeName").zip(line.get_all("CoreIDs")).filter_map(parse_node).collect()
}

fn parse_access(line: ScontrolLine) -> ReservationAccess {
    let list_allowed =
        |key| line.get_items(key).filter(|it| !it.starts_with('-')).map(Name::from).collect();
    let list_denied =
        |key| line.get_items(key).filter_map(|it| it.strip_prefix('-')).map(Name::from).collect();
    ReservationAccess {
        users: list_allowed("Users"),
        groups: list_allowed("Groups"),
        accounts: list_allowed("Accounts"),
        denied_users: list_denied("Users"),
        denied_accounts: list_denied("Accounts"),
    }
}
