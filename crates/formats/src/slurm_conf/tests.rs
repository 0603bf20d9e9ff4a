//! Tests of the `slurm.conf` parser.

use slotwise_core::policy::Megabytes;

use super::*;
use crate::gres::{format_gpus, format_list};

fn parse(text: &str) -> Result<SlurmConf, ReadError> {
    SlurmConf::from_lines(parse_lines(text, Path::new("slurm.conf"))?)
}

#[test]
fn nodes_inherit_defaults_and_sort_by_weight() {
    let conf = parse(
        "NodeName=DEFAULT Sockets=2 CoresPerSocket=8 RealMemory=64000 # as delivered\r\n\
         nodename=c[1-2] weight=10 Features=ib,skylake\r\n\
         NodeName = g1 CPUs=12 \\\r\n  Gres=gpu:a100:2(S:0),gpu:a40:1 Reason=\"new fans\"\r\n\
         NodeName=later State=FUTURE",
    )
    .unwrap();
    let sizes: Vec<_> = conf.nodes.iter().map(|n| (&*n.name, n.cpus, n.memory_mb)).collect();
    assert_eq!(sizes, [("g1", 12, 64_000), ("c1", 16, 64_000), ("c2", 16, 64_000)]);
    assert_eq!(format_gpus(&conf.nodes[0].gpus), "gpu:a100:2,gpu:a40:1");
    assert_eq!(conf.nodes[1].features, ["ib".into(), "skylake".into()]);
}

#[test]
fn partitions_expand_node_sets() {
    let conf = parse(
        "DefMemPerCPU=2000\nNodeName=c[1-3]\nNodeName=v[1-2] Feature=volta\nNodeSet=vs Feature=volta\n\
         PartitionName=DEFAULT MaxTime=2-0\nPartitionName=gpu Nodes=vs,c3 PriorityTier=5\n\
         PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE",
    )
    .unwrap();
    let (gpu, all) = (&conf.partitions["gpu"], &conf.partitions["all"]);
    assert_eq!(String::from(gpu.nodes.clone().unwrap()), "c3,v[1-2]");
    assert_eq!((gpu.max_time, gpu.tier), (Some(Duration::days(2)), 4));
    assert_eq!(gpu.default_memory_per_cpu, Some(Megabytes(2000)));
    assert_eq!((&all.nodes, all.default, all.max_time), (&None, true, None));
}

#[test]
fn errors_name_the_line_and_the_key() {
    let error = parse("# nodes\n\nNodeName=a CPUs=many").unwrap_err().to_string();
    assert_eq!(error, "slurm.conf: line 3: CPUs: \"many\" is not a whole number in range");
    assert!(parse("NodeName=a CPUs 4").unwrap_err().cause.contains("found \"CPUs\""));
    let partition = |nodes| parse(&format!("NodeName=a\nNodeName=b State=FUTURE\n{nodes}"));
    assert!(partition("PartitionName=p Nodes=a,b").is_ok());
    assert!(partition("PartitionName=p Nodes=a,c").unwrap_err().cause.contains("\"c\" has no"));
}

#[test]
fn includes_fall_back_to_the_including_directory_and_loops_are_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    write("slurm.conf", "ClusterName=fox\ninclude /nowhere/%c.nodes\nInclude *.part");
    write("fox.nodes", "NodeName=n[1-4]");
    write("a.part", "PartitionName=a Nodes=n1");
    let conf = SlurmConf::read(&directory.path().join("slurm.conf")).unwrap();
    assert_eq!((conf.nodes.len(), conf.partitions.len()), (4, 1));
    write("a.part", "Include slurm.conf");
    let error = SlurmConf::read(&directory.path().join("slurm.conf")).unwrap_err();
    assert!(error.cause.contains("loop"), "{error}");
}

#[test]
fn node_spec_defaults_only_name_cpus_and_memory_to_detected() {
    let detected = Node { name: "box".into(), cpus: 2, memory_mb: 900, ..Node::default() };
    let node = parse_node_spec("CPUs=64 Gres=gpu:a100:8", &detected).unwrap();
    assert_eq!((&*node.name, node.cpus, node.memory_mb), ("box", 64, 900));
    assert_eq!(format_gpus(&node.gpus), "gpu:a100:8");
    assert!(parse_node_spec("Cores=4", &detected).unwrap_err().cause.contains("\"Cores\""));
}

#[test]
fn nodes_have_their_consumable_gres() {
    let spec = "Gres=fpga:xil:2,gpu:2,shard:8,bandwidth:no_consume:4G";
    let from_spec = parse_node_spec(spec, &Node::default()).unwrap();
    let from_conf = parse(&format!("NodeName=a {spec}")).unwrap().nodes.remove(0);
    for node in [from_spec, from_conf] {
        assert_eq!(format_list(node.iter_gres()), "gpu:2,fpga:xil:2");
    }
}

#[test]
fn licenses_are_parsed_and_errors_name_the_line() {
    let conf = parse("Licenses=old\nlicenses=matlab:4,ansys").unwrap();
    assert_eq!(license::format_list(&conf.licenses), "ansys:1,matlab:4");
    let error = parse("\nLicenses=matlab:many").unwrap_err().to_string();
    assert!(error.starts_with("slurm.conf: line 2: Licenses: \"matlab:many\" is not"), "{error}");
}

#[test]
fn includes_are_found_in_subdirectories_of_a_copied_configuration() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(directory.path().join("queues/gpu")).unwrap();
    let write = |name: &str, text: &str| std::fs::write(directory.path().join(name), text).unwrap();
    write("slurm.conf", "include /opt/etc/queues/all.conf\nInclude /opt/etc/absent.d/*.conf");
    write("queues/all.conf", "include queues/gpu/nodes.conf\ninclude /opt/etc/queues/gpu/*.part");
    write("queues/gpu/nodes.conf", "NodeName=g[1-4]");
    write("queues/gpu/a.part", "PartitionName=a Nodes=g1");
    let conf = SlurmConf::read(&directory.path().join("slurm.conf")).unwrap();
    assert_eq!((conf.nodes.len(), conf.partitions.len()), (4, 1));
}

#[test]
fn schedulable_cpus_follow_specialization_oversubscription_and_caps() {
    let node = "NodeName=a Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";
    for (rest, expected) in [
        ("CoreSpecCount=1", 14),
        ("CPUs=8 CoreSpecCount=1", 7),
        ("CpuSpecList=0-2,15", 10),
        ("\nPartitionName=p Nodes=a OverSubscribe=FORCE", 64),
        (
            "\nPartitionName=p Nodes=a Shared=FORCE:2\nPartitionName=q Nodes=ALL OverSubscribe=FORCE:3",
            32,
        ),
        ("\nPartitionName=p Nodes=a OverSubscribe=FORCE:2\nPreemptMode=SUSPEND,GANG", 16),
        ("\nPartitionName=p Nodes=a OverSubscribe=YES:2", 16),
        (
            "\nPartitionName=p Nodes=a MaxCPUsPerNode=6\nPartitionName=q Nodes=a MaxCPUsPerNode=4",
            10,
        ),
        (
            "\nPartitionName=p Nodes=a MaxCPUsPerNode=6\nPartitionName=q Nodes=a MaxCPUsPerNode=UNLIMITED",
            16,
        ),
    ] {
        let nodes = parse(&format!("{node} {rest}")).unwrap().list_schedulable_nodes().unwrap();
        assert_eq!(nodes[0].cpus, expected, "{rest}");
    }
}

#[test]
fn allocation_rules_follow_the_select_plugin_and_the_partition() {
    for (cluster, partition, expected) in [
        ("", "", (true, false, 1)),
        ("SelectTypeParameters=CR_Core", "", (false, false, 2)),
        (
            "SelectTypeParameters=CR_LLN,cr_cpu",
            "SelectTypeParameters=CR_Core_Memory",
            (false, false, 1),
        ),
        ("SelectTypeParameters=CR_Core", "SelectTypeParameters=CR_Socket_Memory", (true, false, 8)),
        ("SelectType=select/linear", "", (false, true, 1)),
        ("SelectType=select/linear SelectTypeParameters=CR_Memory", "", (true, true, 1)),
        ("", "OverSubscribe=exclusive", (true, true, 1)),
        ("", "Exclusive=NODE", (true, true, 1)),
    ] {
        let node = "NodeName=a Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";
        let conf =
            parse(&format!("{cluster}\n{node}\nPartitionName=p Nodes=a {partition}")).unwrap();
        let rules = conf.parse_allocation_rules(&conf.partition_lines[0]).unwrap();
        let actual = (rules.is_memory_consumable, rules.is_exclusive, rules.cpu_multiple);
        assert_eq!(actual, expected, "{cluster} {partition}");
    }
}
