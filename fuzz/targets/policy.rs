//! Fuzzes policy files. A policy that parses must also replay a trace without panicking.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use slotwise_core::PolicyFile;
use slotwise_formats::sacct::TimestampParser;
use slotwise_formats::slurm_conf::{SlurmConf, parse_lines};
use slotwise_formats::trace;
use slotwise_replay::{ClusterSource, Error, Experiment, ReplayCluster, ReplayOptions};

const NODES: &str = "NodeName=g[1-2] CPUs=8 RealMemory=8000 Gres=gpu:a100:4";
const JOBS: &str = "job,user,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node,qos
long,ann,0,900,3600,1,4,4,spot
wide,bob,10,50,60,2,8,4,
shell,cy,20,5,60,1,1,1,shell
endless,bob,30,100,,1,1,0,";

static STUDY: LazyLock<Result<Experiment, Error>> = LazyLock::new(|| {
    let conf = SlurmConf::from_lines(parse_lines(NODES, Path::new("slurm.conf"))?)?;
    let site = ReplayCluster::new(conf.nodes, conf.partitions, ClusterSource::Given)?;
    Experiment::new(
        trace::read_from(JOBS.as_bytes(), &TimestampParser::default())?,
        site,
        &ReplayOptions::default(),
    )
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(file) = PolicyFile::parse(text) else { return };
    let study = STUDY.as_ref().expect("the fixed trace is valid");
    _ = study.run(file.policy.clone(), &mut []).map_err(|error| file.locate_error(error));
});
