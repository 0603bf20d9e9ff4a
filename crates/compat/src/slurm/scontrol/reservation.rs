//! Slurm's advance reservations. Slotwise supports only maintenance windows.

use slotwise_api::{ClusterView, GetCluster, MaintenanceView, RemoveMaintenance, SetMaintenance};
use slotwise_core::{Duration, Name, Time, hostlist};
use slotwise_formats::duration;

use super::session::{Session, is_abbreviation, parse_keywords};
use crate::failure::Failure;
use crate::options::{Opt, Value};
use crate::slurm::node;
use crate::timestamp::{self, DateBias};

pub const NO_RESERVATIONS: &str = "No reservations in the system";

#[derive(Default)]
struct ReservationRequest {
    name: Option<Name>,
    /// An empty list means all nodes.
    nodes: Option<Vec<Name>>,
    start: Option<Time>,
    end: Option<Time>,
    duration: Option<Duration>,
    is_maintenance: bool,
    /// Whether the request lists a user, account or group other than root.
    has_users: bool,
}

const KEYWORDS: &[Opt<ReservationRequest>] = options! { request, value;
    "ReservationName Reservation Res", "" => request.name = value.to_name();
    "Nodes", "" => request.nodes = Some(match value.0.eq_ignore_ascii_case("all") {
        true => Vec::new(),
        false => value.parse_hostlist()?,
    });
    "StartTime Start", "" => request.start = Some(timestamp::parse(&value.to_text(), DateBias::Future)?);
    "EndTime End", "" => request.end = Some(timestamp::parse(&value.to_text(), DateBias::Future)?);
    "Duration", "" => request.duration = Some(duration::parse_limit(&value.to_text())?);
    "Users User Accounts Account Groups", "" => request.has_users |= value.0 != "root";
    "Flags", "" => for flag in value.parse_names() {
        let flags = [("MAINT", true), ("IGNORE_JOBS", false), ("OVERLAP", false)];
        request.is_maintenance |= Value((*flag).as_ref()).parse_choice(&flags)?;
    };
};

impl ReservationRequest {
    /// Saves the window, taking unspecified fields from `base`.
    fn merge_and_save(self, base: MaintenanceView, session: &mut Session) -> Result<(), Failure> {
        if self.has_users {
            session
                .console
                .print_notice("warning: no job runs during maintenance, whoever is listed");
        }
        let start = self.start.unwrap_or(base.start);
        let end = self.end.unwrap_or(start + self.duration.unwrap_or(base.end - base.start));
        if end <= start {
            return Err(Failure::error(
                "a positive Duration= or an EndTime= after StartTime= is required",
            ));
        }
        let window =
            MaintenanceView { nodes: self.nodes.unwrap_or(base.nodes), start, end, ..base };
        for warning in session.console.call(&SetMaintenance(window))?.unwrap_or_default() {
            session.console.print_notice(format_args!("warning: {warning}"));
        }
        Ok(())
    }
}

pub fn create_reservation(args: &[String], session: &mut Session) -> Result<(), Failure> {
    let is_entity = |word: &String| is_abbreviation(word, "reservation", 3);
    let request =
        parse_keywords(KEYWORDS, &args[usize::from(args.first().is_some_and(is_entity))..])?;
    if !request.is_maintenance {
        return Err(Failure::error(
            "only reservations with Flags=MAINT can be made: to reserve hardware for users, use \
             buy-in nodes or the interactive reserve",
        ));
    }
    let start = request.start.ok_or_else(|| Failure::error("StartTime= is required"))?;
    let existing = session.console.call(&GetCluster {})?.maintenance;
    let is_unused = |name: &Name| existing.iter().all(|window| window.name != *name);
    let name = match &request.name {
        Some(name) => Some(name.clone()).filter(is_unused),
        None => (1..).map(|number| format!("root_{number}").into()).find(is_unused),
    };
    let name = name.ok_or_else(|| Failure::error("Duplicate reservation name"))?;
    request.merge_and_save(
        MaintenanceView {
            name: name.clone(),
            nodes: Vec::new(),
            start,
            end: start,
            is_reservation: false,
        },
        session,
    )?;
    session.console.print_line(format_args!("Reservation created: {name}"))
}

pub fn update_reservation(args: &[String], session: &mut Session) -> Result<(), Failure> {
    let request = parse_keywords(KEYWORDS, args)?;
    let mut existing = session.console.call(&GetCluster {})?.maintenance.into_iter();
    let base = existing.find(|window| Some(&window.name) == request.name.as_ref());
    request.merge_and_save(
        base.ok_or_else(|| Failure::error("Requested reservation is invalid"))?,
        session,
    )?;
    session.console.print_line("Reservation updated.")
}

pub fn delete_reservation(args: &[String], session: &mut Session) -> Result<(), Failure> {
    let name = parse_keywords(KEYWORDS, &[args.join("=")])?.name;
    let name = name.ok_or_else(|| Failure::error("ReservationName= is required"))?;
    session.console.call(&RemoveMaintenance { name })
}

/// Returns the maintenance windows that have not ended, each with an explicit node list.
pub fn list_windows(cluster: &ClusterView) -> Vec<MaintenanceView> {
    let all_nodes = || cluster.nodes.iter().map(|node| node.node.name.clone()).collect();
    let with_explicit_nodes = |window: &MaintenanceView| {
        let nodes = if window.nodes.is_empty() { all_nodes() } else { window.nodes.clone() };
        MaintenanceView { nodes, ..window.clone() }
    };
    cluster
        .maintenance
        .iter()
        .filter(|window| window.end > timestamp::now())
        .map(with_explicit_nodes)
        .collect()
}

pub fn get_state_name(window: &MaintenanceView) -> &'static str {
    if node::is_active(window) { "ACTIVE" } else { "INACTIVE" }
}

pub fn format_record(window: &MaintenanceView) -> Vec<String> {
    let MaintenanceView { name, nodes, start, end, .. } = window;
    let length = duration::format_padded(*end - *start);
    let [start, end] = [*start, *end].map(timestamp::format_timestamp);
    vec![
        format!("ReservationName={name} StartTime={start} EndTime={end} Duration={length}"),
        format!("Nodes={} NodeCnt={} Flags=MAINT", hostlist::compress(nodes), nodes.len()),
        format!("State={}", get_state_name(window)),
    ]
}
