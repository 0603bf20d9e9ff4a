//! A daemon for a simulated cluster of 48 nodes, a week into a made-up workload. It is for looking
//! at the dashboard, and for testing it. The daemon is the real one; no job is run.
//!
//! ```sh
//! export SLOTWISE_HOME=$(mktemp -d)
//! cargo run --release --example demo &
//! slotwise dashboard
//! ```

mod engine;
mod history;
mod workload;

use std::collections::BTreeMap;
use std::fs;

use anyhow::ensure;
use clap::Parser;
use slotwise_api::{Home, HomeKind};
use slotwise_core::policy::Timestamp;
use slotwise_core::{Duration, GpuGroup, Node, NodeState, PolicyFile, Time};
use slotwise_daemon::Options;
use slotwise_engine::{Event, Inventory};
use slotwise_model::NodeStateReason;

use engine::SimulatedEngine;
use workload::Workload;

/// Serve a simulated cluster in the empty directory that SLOTWISE_HOME names.
#[derive(Parser)]
struct Args {
    /// Add this many pending jobs
    #[arg(long, default_value_t = 0)]
    backlog: usize,
    /// Freeze the simulation: no more jobs arrive or end
    #[arg(long)]
    still: bool,
    /// Hide each user's jobs from the others, as Slurm's PrivateData=jobs does
    #[arg(long)]
    private: bool,
    /// Also report as in shadow mode
    #[arg(long)]
    shadow: bool,
}

fn main() -> anyhow::Result<()> {
    let (args, home, now) = (Args::parse(), Home::discover()?, slotwise_model::now());
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let is_unused = home.kind == HomeKind::Explicit && fs::read_dir(&home.dir)?.next().is_none();
    ensure!(is_unused, "set SLOTWISE_HOME to an empty directory");
    let (mut inventory, policy) = (build_inventory(now), build_policy(now));
    inventory.visibility.private_jobs = args.private;
    fs::write(&home.config, &policy)?;
    let mut workload = Workload::generate(now, args.backlog);
    let history =
        history::simulate(&mut workload, &inventory, PolicyFile::parse(&policy)?.policy, now)?;
    let options = Options {
        home,
        config_required: true,
        site: true,
        listen: None,
        shadow: args.shadow,
        command: None,
    };
    slotwise_daemon::serve(options, |events| {
        let engine = SimulatedEngine::new(workload, inventory, &history, events.clone());
        events.send(Event::JobsObserved(history));
        if !args.still {
            engine.spawn_clock_thread();
        }
        Ok(Box::new(engine))
    })
}

fn build_inventory(now: Time) -> Inventory {
    let node = |name: String, cpus, gigabytes: u32, model: Option<&str>| {
        let gpus = model.map(|it| GpuGroup { model: Some(it.into()), count: 8, memory_mb: None });
        let (memory_mb, gpus) = (gigabytes * 1024, Vec::from_iter(gpus));
        Node { name: name.into(), cpus, memory_mb, gpus, ..Node::default() }
    };
    let a100_nodes = (1..=32).map(|n| node(format!("gpu{n:02}"), 64, 512, Some("a100")));
    let h100_nodes = (33..=44).map(|n| node(format!("gpu{n:02}"), 96, 1024, Some("h100")));
    let cpu_nodes = (1..=4).map(|n| node(format!("cpu{n:02}"), 128, 512, None));
    let note = |text: &str| NodeStateReason { text: text.into(), by: "root".into(), time: now };
    let unavailable = BTreeMap::from([("gpu19".into(), (NodeState::Down, note("power supply")))]);
    let nodes = a100_nodes.chain(h100_nodes).chain(cpu_nodes).collect();
    Inventory { cluster_name: "demo".into(), nodes, unavailable, ..Inventory::default() }
}

fn build_policy(now: Time) -> String {
    let [start, end] = [15, 19].map(|hours| String::from(Timestamp(now + Duration::hours(hours))));
    let window = format!("nodes = 'gpu[29-32]'\nstart = '{start}'\nend = '{end}'\n");
    format!("{}\n[maintenance.firmware]\n{window}", include_str!("policy.toml"))
}
