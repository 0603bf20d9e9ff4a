//! What `import` and `replay` do with the settings of `slurm.conf` and `sacctmgr`.

use crate::replay::{create_sandbox_with_files, run_json};

const NODES: &str = "NodeName=n[1-2] Sockets=1 CoresPerSocket=2 ThreadsPerCore=2 RealMemory=8000\n";
const PARTITION: &str = "PartitionName=p Nodes=n[1-2] Default=YES";

/// Eight jobs of one CPU and `memory` megabytes, which arrive together.
fn build_trace(memory: u32) -> String {
    let rows = (1..=8).map(|id| format!("{id},ann,lab,0,100,100,1,1,0,{memory}\n"));
    let header = "job,user,account,submit,runtime,time_limit,nodes,cpus_per_node,gpus_per_node,mem_mb_per_node\n";
    header.to_owned() + &rows.collect::<String>()
}

fn count_immediate_starts(schedule: &str) -> usize {
    schedule.lines().skip(1).filter(|row| row.split(',').nth(1) == Some("0")).count()
}

#[test]
fn settings_that_change_capacity_or_size_are_replayed() {
    for (settings, memory, expected) in [
        ("", 8000, 2),
        ("\nSelectTypeParameters=CR_CPU", 8000, 8),
        ("\nSelectTypeParameters=CR_Core", 8000, 4),
        ("\nSelectTypeParameters=CR_Socket_Memory", 1, 2),
        ("\nSelectType=select/linear", 1, 2),
        (" OverSubscribe=EXCLUSIVE", 1, 2),
        (" OverSubscribe=FORCE:2\nSelectTypeParameters=CR_Core_Memory", 1, 8),
        (" MaxCPUsPerNode=3", 1, 6),
        (" MaxMemPerCPU=500", 1000, 4),
        ("\nDownNodes=n2 Reason=fan", 1, 4),
    ] {
        let conf = format!("{NODES}{PARTITION}{settings}");
        let sandbox =
            create_sandbox_with_files(&[("t.csv", &build_trace(memory)), ("t.conf", &conf)]);
        sandbox.run_checked("slotwise replay t.csv --schedule out.csv");
        assert_eq!(count_immediate_starts(&sandbox.read_file("out.csv")), expected, "{settings}");
    }
}

#[test]
fn nodes_outside_every_partition_are_no_capacity() {
    let conf = format!("{NODES}NodeName=login CPUs=64\n{PARTITION}");
    let sandbox = create_sandbox_with_files(&[("t.csv", &build_trace(1)), ("t.conf", &conf)]);
    let cluster = &run_json(&sandbox, "slotwise replay t.csv")["cluster"];
    assert_eq!((cluster["nodes"].as_u64(), cluster["cpus"].as_u64()), (Some(2), Some(8)));
    assert!(cluster["notes"][0].as_str().unwrap().ends_with("in no partition: login."));
}

const DUMP: &str = "Cluster - 'c'
Parent - 'root'
Account - 'lab':GrpTRESMins=cpu=5
Account - 'class'
Parent - 'lab'
User - 'ann':GrpTRES=cpu=3
Parent - 'class'
User - 'ann':GrpTRES=cpu=1";

#[test]
fn import_and_replay_list_what_they_do_not_model_and_keep_limits_in_their_scope() {
    let conf = format!(
        "AccountingStorageEnforce=limits\nMCSPlugin=mcs/user\nNodeName=n[1-2] CPUs=4 Gres=gpu:1,shard:4\n{PARTITION}"
    );
    let files = [("t.csv", &*build_trace(0)), ("t.conf", &conf), ("dump", DUMP)];
    let sandbox = create_sandbox_with_files(&files);
    let policy = sandbox.run_checked("slotwise import t.conf --sacctmgr dump | tee today.toml");
    for options in ["--policy today.toml", "--slurm-conf t.conf --sacctmgr dump"] {
        let output =
            sandbox.run_checked(&format!("slotwise replay t.csv {options} --schedule out.csv"));
        assert_eq!(count_immediate_starts(&sandbox.read_file("out.csv")), 3, "{options}");
        for setting in ["MCSPlugin=mcs/user (t.conf:2)", "Gres=shard:4", "GrpTRESMins=cpu=5 of lab"]
        {
            assert_eq!(
                [&policy, &output].map(|text| text.matches(setting).count()),
                [1, 1],
                "{setting}"
            );
        }
    }
}
