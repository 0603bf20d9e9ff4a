//! `sinfo`: lists partitions and nodes. Nodes with identical column values share a row.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration as StdDuration;

use slotwise_api::{ClusterView, GetCluster, MaintenanceView, NodeView, PartitionView};
use slotwise_core::{Duration, Name, hostlist};
use slotwise_formats::duration;

use super::STRUCTURED_OUTPUT_OPTIONS;
use super::node::{self, State};
use super::scontrol::reservation;
use crate::console::Console;
use crate::failure::Failure;
use crate::layout::{self, Cell, Field, Format, SortOrder, Tables, format_duration};
use crate::options::{Opt, Syntax, Value, ValueError};
use crate::{job, timestamp};

#[derive(Default)]
struct Options {
    partitions: Vec<Name>,
    nodes: Vec<Name>,
    states: Option<Vec<State>>,
    letter_format: Option<String>,
    field_names: Option<String>,
    sort: Option<String>,
    view: View,
    long: bool,
    no_heading: bool,
    only_unresponsive: bool,
    interval: Option<StdDuration>,
    clusters: Vec<Name>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum View {
    #[default]
    Partitions,
    Summary,
    Nodes,
    Reasons,
    Reservations,
    Fields,
    States,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-p --partition=NAMES $PARTITION", "Only these partitions" => o.partitions = value.parse_names();
    "-n --nodes=NODES", "Only these nodes" => o.nodes = value.parse_hostlist()?;
    "-t --states=STATES", "Only nodes in these states" => o.states = Some(parse_states(value)?);
    "-d --dead", "Lists no node: a node is down only if it is set down" => o.only_unresponsive = true;
    "-r --responding", "Default behavior" => ();
    "-N --Node", "One line for each node" => o.view = View::Nodes;
    "-s --summarize", "One line for each partition" => o.view = View::Summary;
    "-R --list-reasons", "Why nodes or GPUs are unavailable" => o.view = View::Reasons;
    "-T --reservation", "List maintenance windows" => o.view = View::Reservations;
    "-l --long", "More columns" => o.long = true;
    "-o --format=FORMAT $FORMAT", "Columns by letter, as in '%P %G'"
        => o.letter_format = Some(value.to_text());
    "-O --Format=FIELDS", "Columns by name, as in NodeHost,GresUsed:40"
        => o.field_names = Some(value.to_text());
    "--helpFormat --helpformat", "List the fields" => o.view = View::Fields;
    "--helpstate", "List the states" => o.view = View::States;
    "-i --iterate=SECONDS", "List again at this interval" => o.interval = Some(value.parse_seconds()?);
    "-S --sort=LETTERS $SORT", "The order, as in P,-t" => o.sort = Some(value.to_text());
    "-h --noheader", "Print no heading" => o.no_heading = true;
    "-M --clusters --cluster=NAME $SLURM_CLUSTERS", "Must name the local cluster" => o.clusters = value.parse_names();
    "-a --all --hide -F --future", "Default behavior: no partition or node is hidden" => ();
    "-e --exact", "Default behavior: only identical nodes share a line" => ();
    "--noconvert", "Default behavior: memory is in megabytes" => ();
    "--local --federation", "Default behavior: there is one cluster" => ();
};

const SYNTAX: Syntax<Options> = Syntax::new("sinfo [OPTIONS]", &[OPTIONS])
    .with_ignored(&[&["-v --verbose"]])
    .with_unsupported(&[STRUCTURED_OUTPUT_OPTIONS]);

/// Slurm's node states that Slotwise never uses. They are accepted and match no node.
const UNUSED_STATES: &str = "blocked cloud completing fail future no_respond npc perfctrs planned \
    power_down power_up powered_down powering_down powering_up reboot reboot_issued \
    reboot_requested reserved resv unknown";

fn parse_states(list: Value) -> Result<Vec<State>, ValueError> {
    let mut states = Vec::new();
    for name in list.parse_names() {
        let name = name.to_ascii_lowercase();
        let matches_name =
            |state: &State| state.names().iter().any(|known| known.starts_with(&name));
        let found = State::ALL.into_iter().filter(|state| name == "all" || matches_name(state));
        let previous_len = states.len();
        states.extend(found.chain(name.starts_with("alloc").then_some(State::Mixed)));
        if states.len() == previous_len && !UNUSED_STATES.split(' ').any(|it| it.starts_with(&name))
        {
            return Err(
                format!("{name:?} is not idle, mixed, allocated, drain, down or maint").into()
            );
        }
    }
    Ok(states)
}

/// Nodes of one partition, or of all partitions if no column distinguishes them.
struct Row {
    cluster: Name,
    partition: Rc<PartitionView>,
    nodes: Vec<(Rc<NodeView>, State)>,
}

impl Row {
    fn first_node(&self) -> &NodeView {
        static EMPTY_NODE: LazyLock<NodeView> = LazyLock::new(NodeView::default);
        self.nodes.first().map_or(&EMPTY_NODE, |(node, _)| node)
    }

    fn format_state(&self, name_index: usize) -> Cell<'static> {
        let cell = |state: State| Cell::Keyed(state as i64, state.names()[name_index].into());
        Cell::or_placeholder(self.nodes.first().map(|(_, state)| cell(*state)), "n/a")
    }

    /// Returns the allocated, idle, other and total sums. `amounts` returns a node's used and total
    /// amounts.
    fn sum_by_state(&self, amounts: fn(&NodeView) -> (u32, u32)) -> [String; 4] {
        let mut sums = [0u64; 4];
        for (node, state) in &self.nodes {
            let (used, total) = amounts(node);
            sums[0] += u64::from(used);
            sums[if state.is_schedulable() { 1 } else { 2 }] +=
                u64::from(total.saturating_sub(used));
            sums[3] += u64::from(total);
        }
        sums.map(|count| count.to_string())
    }

    fn format_node_list(&self) -> String {
        let names: Vec<Name> = self.nodes.iter().map(|(view, _)| view.node.name.clone()).collect();
        hostlist::compress(&names)
    }

    fn count_nodes_by_state(&self) -> [String; 4] {
        self.sum_by_state(|node| (u32::from(node.allocated.cpus > 0), 1))
    }
}

const FIELDS: &Tables<Row> = &[GROUPING_FIELDS, AGGREGATE_FIELDS];

const GROUPING_FIELDS: &[Field<Row>] = fields! { r;
    "AVAIL" as "%a Available" => "up";
    "ACTIVE_FEATURES" as "%b features_act" => node::format_features(r.first_node());
    "CPUS" as "%c CPUs" => r.first_node().node.cpus;
    "TMP_DISK" as "%d Disk" => 0;
    "FREE_MEM" as "%e FreeMem" => r.first_node().free.memory_mb;
    "AVAIL_FEATURES" as "%f Features" => node::format_features(r.first_node());
    "GROUPS" as "%g Groups" => match &r.partition.rules.groups[..] {
        [] => "all".into(),
        groups => job::join_names(groups),
    };
    "OVERSUBSCRIBE" as "%h OverSubscribe" => "NO";
    "TIMELIMIT" as "%l Time" => match r.partition.rules.max_time {
        None | Some(Duration::MAX) => "infinite".into(),
        Some(max_time) => format_duration(max_time),
    };
    "MEMORY" as "%m Memory" => r.first_node().node.memory_mb;
    "HOSTNAMES" as "%n NodeHost" => &r.first_node().node.name;
    "NODE_ADDR" as "%o NodeAddr" => &r.first_node().node.name;
    "PRIO_TIER" as "%p PriorityTier" => i32::from(r.partition.rules.tier) + 1;
    "ROOT" as "%r Root" => "no";
    "JOB_SIZE" as "%s Size" => "1-infinite";
    "STATE" as "%t StateCompact" => r.format_state(0);
    "USER" as "%u %U User UserLong"
        => Cell::or_placeholder(r.first_node().note.as_ref().map(|note| &note.by), "Unknown");
    "VERSION" as "%v Version" => env!("CARGO_PKG_VERSION");
    "WEIGHT" as "%w Weight" => 1;
    "S:C:T" as "%z SocketCoreThread" => format!("1:{}:1", r.first_node().node.cpus);
    "MAX_CPUS_PER_NODE" as "%B MaxCPUsPerNode" => "UNLIMITED";
    "REASON" as "%E Reason" => Cell::or_placeholder(node::format_reason(r.first_node()), "none");
    "GRES" as "%G Gres" => node::format_gres(r.first_node());
    "TIMESTAMP" as "%H TimeStamp"
        => timestamp::format_cell(r.first_node().note.as_ref().map(|note| note.time), "Unknown");
    "DEFAULTTIME" as "%L DefaultTime" => Cell::or_placeholder(r.partition.rules.default_time.map(format_duration), "n/a");
    "CPU_LOAD" as "%O CPUsLoad" => "N/A";
    "PARTITION" as "%P Partition"
        => format!("{}{}", r.partition.name, if r.partition.rules.default { "*" } else { "" });
    "PARTITION" as "%R PartitionName" => &r.partition.name;
    "ALLOCNODES" as "%S AllocNodes" => "all";
    "STATE" as "%T StateLong" => r.format_state(1);
    "CLUSTER" as "%V Cluster" => &r.cluster;
    "SOCKETS" as "%X Sockets" => 1;
    "CORES" as "%Y Cores" => r.first_node().node.cpus;
    "THREADS" as "%Z Threads" => 1;
    "PRIO_JOB_FACTOR" as "%I PriorityJobFactor" => 1;
    "PREEMPT_MODE" as "%M PreemptMode" => "OFF";
    "STATECOMPLETE" as "StateComplete" => r.format_state(1);
    "COMMENT" as "Comment" => "(null)";
    "EXTRA" as "Extra" => "(null)";
    "GRES_USED" as "GresUsed" => node::format_gres_used(r.first_node());
    "ALLOCMEM" as "AllocMem" => r.first_node().allocated.memory_mb;
};

/// Fields that aggregate the nodes of a row, and therefore never split it.
const AGGREGATE_FIELDS: &[Field<Row>] = fields! { r;
    "NODES(A/I)" as "%A NodeAI" => r.count_nodes_by_state()[..2].join("/");
    "CPUS(A/I/O/T)" as "%C CPUsState"
        => r.sum_by_state(|n| (n.allocated.cpus as u32, n.node.cpus)).join("/");
    "NODES" as "%D Nodes" => r.nodes.len();
    "NODES(A/I/O/T)" as "%F NodeAIOT" => r.count_nodes_by_state().join("/");
    "NODELIST" as "%N NodeList" => r.format_node_list();
};

const RESERVATION_FIELDS: &Tables<MaintenanceView> = &[fields! { window;
    "RESV_NAME" as "%n" => &window.name;
    "STATE" as "%t" => reservation::get_state_name(window);
    "START_TIME" as "%s" => timestamp::format_timestamp(window.start);
    "END_TIME" as "%e" => timestamp::format_timestamp(window.end);
    "DURATION" as "%d" => duration::format_padded(window.end - window.start);
    "NODELIST" as "%N" => hostlist::compress(&window.nodes);
}];

impl Options {
    fn default_format(&self) -> &'static str {
        match (self.view, self.long) {
            (View::Summary, _) => "%#P %.5a %.10l %.16F %N",
            (View::Nodes, false) => "%9N %.6D %.#P %6t",
            (View::Nodes, true) => "%9N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
            (View::Reasons, false) => "%20E %9u %19H %N",
            (View::Reasons, true) => "%20E %12U %19H %6t %N",
            (_, false) => "%#P %.5a %.10l %.6D %.6t %N",
            (_, true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        }
    }

    fn matches_node(&self, node: &NodeView, state: State) -> bool {
        (self.nodes.is_empty() || self.nodes.contains(&node.node.name))
            && self.states.as_ref().is_none_or(|states| states.contains(&state))
            && !self.only_unresponsive
            && (self.view != View::Reasons || node::format_reason(node).is_some())
    }
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let options = SYNTAX.parse_without_operands(args, console)?;
    match options.view {
        View::Fields => console.print_line(layout::format_field_names(FIELDS)),
        View::States => console.print_line(State::ALL.map(|state| state.names()[1]).join("\n")),
        _ => console.print_repeatedly(options.interval, |console| print_view(&options, console)),
    }
}

fn print_view(options: &Options, console: &mut Console) -> Result<(), Failure> {
    let cluster_name = console.resolve_cluster(&options.clusters)?;
    let cluster = console.call(&GetCluster {})?;
    if options.view == View::Reservations {
        let format = Format::from_letters(RESERVATION_FIELDS, "%#n  %.8t  %.19s  %.19e  %.11d  %N");
        let windows = reservation::list_windows(&cluster);
        if windows.is_empty() {
            return console.print_line(reservation::NO_RESERVATIONS);
        }
        let windows: Vec<&MaintenanceView> = windows.iter().collect();
        return Ok(format.map_err(Failure::Error)?.print(
            &mut console.out,
            &windows,
            !options.no_heading,
        )?);
    }
    // Widen the column so that node names are never truncated.
    let name_width = cluster.nodes.iter().map(|node| node.node.name.len()).fold(9, usize::max);
    let default_format = options.default_format().replace("%9N", &format!("%{name_width}N"));
    let format = match &options.field_names {
        Some(names) => Format::from_names(FIELDS, names),
        None => Format::from_letters(
            FIELDS,
            options.letter_format.as_deref().unwrap_or(&default_format),
        ),
    };
    let format = format.map_err(Failure::Error)?;
    let order = SortOrder::parse(FIELDS, options.sort.as_deref().unwrap_or_default());
    let mut rows = build_node_rows(&cluster, options);
    // A partition with no matching nodes is listed only if the output has a partition column.
    let is_node_view = matches!(options.view, View::Nodes | View::Reasons);
    if is_node_view || format.fields().all(|field| field.heading != "PARTITION") {
        rows.retain(|row| !row.nodes.is_empty());
    }
    let rows = merge_rows(rows, &format, options.view == View::Nodes);
    if !options.no_heading {
        cluster_name
            .iter()
            .try_for_each(|name| console.print_line(format_args!("CLUSTER: {name}")))?;
        (options.long || options.interval.is_some())
            .then(|| console.print_line(timestamp::format_banner()))
            .transpose()?;
    }
    let rows = order.map_err(Failure::Error)?.sort_rows(&rows);
    Ok(format.print(&mut console.out, &rows, !options.no_heading)?)
}

/// Builds one row per node per partition, in the default order.
fn build_node_rows(cluster: &ClusterView, options: &Options) -> Vec<Row> {
    let nodes =
        cluster.nodes.iter().map(|node| (Rc::new(node.clone()), State::from_node(node, cluster)));
    let nodes: Vec<_> = nodes.filter(|(node, state)| options.matches_node(node, *state)).collect();
    let mut rows = Vec::new();
    let is_selected = |name| options.partitions.is_empty() || options.partitions.contains(name);
    for (partition_index, partition) in
        cluster.partitions.iter().filter(|p| is_selected(&p.name)).enumerate()
    {
        let members: BTreeSet<&Name> = partition.nodes.iter().collect();
        let partition = Rc::new(partition.clone());
        let row =
            |nodes| Row { cluster: cluster.name.clone(), partition: partition.clone(), nodes };
        let previous_len = rows.len();
        for (index, node) in
            nodes.iter().enumerate().filter(|(_, n)| members.contains(&n.0.node.name))
        {
            let order = if options.view == View::Nodes {
                (index, partition_index)
            } else {
                (partition_index, node.1 as usize)
            };
            rows.push((order, row(vec![node.clone()])));
        }
        if rows.len() == previous_len {
            rows.push(((partition_index, 0), row(Vec::new())));
        }
    }
    rows.sort_by_key(|(order, _)| *order);
    rows.into_iter().map(|(_, row)| row).collect()
}

fn merge_rows(node_rows: Vec<Row>, format: &Format<Row>, by_node: bool) -> Vec<Row> {
    if by_node {
        return node_rows;
    }
    let mut rows: Vec<Row> = Vec::new();
    let mut row_indices = HashMap::new();
    let mut seen = BTreeSet::new();
    for mut node_row in node_rows {
        let key_fields = format.fields().filter(|field| field.is_in(GROUPING_FIELDS));
        let key: Vec<String> =
            key_fields.map(|field| (field.value)(&node_row).to_string()).collect();
        let row_index = *row_indices.entry(key).or_insert(rows.len());
        let is_new_node = seen.insert((row_index, node_row.first_node().node.name.clone()));
        match rows.get_mut(row_index) {
            None => rows.push(node_row),
            Some(row) if is_new_node => row.nodes.append(&mut node_row.nodes),
            Some(_) => {}
        }
    }
    rows
}
