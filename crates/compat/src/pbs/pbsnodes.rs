//! `pbsnodes`: lists nodes, and takes them offline.

use std::ffi::OsString;

use slotwise_api::{GetCluster, NodeView, SetNodeState};
use slotwise_core::{Gres, Name, NodeState, Resources};

use super::record::{Record, RecordFormat};
use super::{format_id, get_server_name};
use crate::console::Console;
use crate::failure::Failure;
use crate::layout::{Cell, Field};
use crate::options::{Opt, Syntax};
use crate::slurm::node;
use crate::tres::ResourceTotals;

#[derive(Default)]
struct Options {
    summary: bool,
    with_usage: bool,
    record_format: RecordFormat,
    only_unavailable: bool,
    new_state: Option<NodeState>,
    comment: Option<String>,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-a -v -H", "All nodes, unless some are named" => ();
    "-S", "One line for each node" => o.summary = true;
    "-j", "Likewise, with its jobs and free resources" => o.with_usage = true;
    "-L", "Default behavior: no column is truncated" => ();
    "-F=json|dsv", "As JSON, or as one delimited line each" => o.record_format.set_kind(value)?;
    "-D=DELIMITER", "The delimiter of dsv (default: |)" => o.record_format.delimiter = Some(value.to_text());
    "-l", "Only nodes that are down or offline" => o.only_unavailable = true;
    "-o", "Take the nodes offline" => o.new_state = Some(NodeState::Drained);
    "-r -c", "Bring the nodes back online" => o.new_state = Some(NodeState::Up);
    "-C -N=TEXT", "The reason for taking them offline" => o.comment = Some(value.to_text());
};

const SYNTAX: Syntax<Options> =
    Syntax::new("pbsnodes [OPTIONS] [NODE]...", &[OPTIONS]).with_ignored(&[&["-s=X"]]);

struct Node {
    view: NodeView,
    server: Name,
}

impl Node {
    fn state(&self) -> &'static str {
        match self.view.state {
            NodeState::Down => "down",
            NodeState::Drained => "offline",
            NodeState::Up if self.view.free.cpus <= 0 => "job-busy",
            NodeState::Up => "free",
        }
    }

    fn format_row(&self, name_width: usize, fields: &[Field<Node>]) -> String {
        let format_cell = |field: &Field<Node>| {
            let (cell, width) = ((field.value)(self), field.width.unsigned_abs().into());
            if field.width > 0 { format!(" {cell:>width$}") } else { format!(" {cell:width$}") }
        };
        let cells: String = fields.iter().map(format_cell).collect();
        format!("{:name_width$}{cells}", Cell::from(&self.view.node.name))
    }

    fn build_record(&self, table: Option<&Table>) -> Record<'_> {
        let name = self.view.node.name.to_string();
        if let Some(table) = table {
            return Record::new(name, self, table.fields);
        }
        let mut record = Record::new(name, self, ATTRIBUTES);
        let usage = self.view.list_gres_usage().into_iter();
        let gres = usage.map(|usage| Gres { id: usage.id, count: usage.allocated }).collect();
        let assigned = Resources { gres, ..Resources::default() };
        record.add_gres(
            "resources_available",
            &ResourceTotals::from_nodes([self.view.node.capacity()]),
        );
        record.add_gres("resources_assigned", &ResourceTotals::from_nodes([assigned]));
        record
    }

    fn format_job_ids(&self) -> String {
        let ids = self.view.jobs.iter().map(|job| format_id(*job, false, &self.server));
        ids.collect::<Vec<_>>().join(", ")
    }
}

const ATTRIBUTES: &[Field<Node>] = fields! { n;
    "Mom" => &n.view.node.name;
    "ntype" => "PBS";
    "state" => n.state();
    "pcpus" => n.view.node.cpus;
    "jobs" => n.format_job_ids();
    "resources_available.host" => &n.view.node.name;
    "resources_available.mem" => format!("{}mb", n.view.node.memory_mb);
    "resources_available.ncpus" => n.view.node.cpus;
    "resources_available.ngpus" => n.view.node.capacity().gpu_count();
    "resources_assigned.mem" => format!("{}mb", n.view.allocated.memory_mb);
    "resources_assigned.ncpus" => n.view.allocated.cpus;
    "resources_assigned.ngpus" => n.view.allocated.gpu_count();
    "comment" => node::format_reason(&n.view);
};

/// A heading, and the columns after the node's name. A negative width means left-aligned.
struct Table {
    heading: &'static str,
    fields: &'static [Field<Node>],
}

const HARDWARE_TABLE: Table = Table {
    heading: "\
vnode           state           OS       hardware host            queue        mem     ncpus   nmics   ngpus  comment
--------------- --------------- -------- -------- --------------- ---------- -------- ------- ------- ------- ---------",
    fields: fields! { n;
        "State", -15 => n.state();
        "OS", -8 => "--";
        "hardware", -8 => "--";
        "host", -15 => &n.view.node.name;
        "queue", -10 => "--";
        "Memory", 8 => format!("{}gb", n.view.node.memory_mb / 1024);
        "ncpus", 7 => n.view.node.cpus;
        "nmics", 7 => 0;
        "ngpus", 7 => n.view.node.capacity().gpu_count();
        "comment" => Cell::or_placeholder(node::format_reason(&n.view), "--");
    },
};

/// In the headings, `f/t` means free/total.
const USAGE_TABLE: Table = Table {
    heading:
        "                                                        mem       ncpus   nmics   ngpus
vnode           state           njobs   run   susp      f/t        f/t     f/t     f/t   jobs
--------------- --------------- ------ ----- ------ ------------ ------- ------- ------- -------",
    fields: fields! { n;
        "State", -15 => n.state();
        "Total Jobs", 6 => n.view.jobs.len();
        "Running Jobs", 5 => n.view.jobs.len();
        "Suspended Jobs", 6 => 0;
        "mem f/t", 12 => format!("{}gb/{}gb", n.view.free.memory_mb / 1024, n.view.node.memory_mb / 1024);
        "ncpus f/t", 7 => format!("{}/{}", n.view.free.cpus, n.view.node.cpus);
        "nmics f/t", 7 => "0/0";
        "ngpus f/t", 7 => format!("{}/{}", n.view.free.gpu_count(), n.view.node.capacity().gpu_count());
        "jobs" => Cell::or_placeholder(Some(n.format_job_ids()).filter(|jobs| !jobs.is_empty()), "--");
    },
};

const UNAVAILABLE_FIELDS: &[Field<Node>] = fields! { n;
    "State" => n.state();
    "comment" => node::format_reason(&n.view);
};

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (options, names) = SYNTAX.parse(args, console)?;
    let names: Vec<Name> = names.into_iter().map(Name::from).collect();
    if let Some(state) = options.new_state {
        if names.is_empty() {
            return Err(Failure::usage("a node name is required"));
        }
        let reason = options.comment.unwrap_or("offline".into());
        return console.call(&SetNodeState { nodes: names, state, reason });
    } else if options.comment.is_some() {
        return Err(Failure::usage("-C requires -o: only a node that is offline has a comment"));
    }
    let server = get_server_name(console)?;
    let mut views = console.call(&GetCluster {})?.nodes;
    if let Some(name) = names.iter().find(|name| views.iter().all(|view| view.node.name != **name))
    {
        return Err(Failure::Error(format!("Unknown node {name}")));
    }
    views.retain(|view| names.is_empty() || names.contains(&view.node.name));
    views.retain(|view| !options.only_unavailable || view.state != NodeState::Up);
    let nodes: Vec<Node> =
        views.into_iter().map(|view| Node { view, server: server.clone() }).collect();
    let table = match options {
        Options { with_usage: true, .. } => Some(USAGE_TABLE),
        Options { summary: true, .. } => Some(HARDWARE_TABLE),
        _ => None,
    };
    match (table, options.record_format.kind) {
        (Some(Table { heading, fields }), None) => {
            console.print_line(heading)?;
            nodes.iter().try_for_each(|node| console.print_line(node.format_row(15, fields)))
        }
        (None, None) if options.only_unavailable => nodes
            .iter()
            .try_for_each(|node| console.print_line(node.format_row(20, UNAVAILABLE_FIELDS))),
        (table, _) => {
            let records = nodes.iter().map(|node| node.build_record(table.as_ref()));
            options.record_format.print_records(["nodes", ""], records, &server, console)
        }
    }
}
