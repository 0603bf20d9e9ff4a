//! Tests of the Slurm configuration importer.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use slotwise_core::policy::{
    AssociationRules, BillingMode, LimitKind, Megabytes, PreemptMode, QosFlag,
};
use slotwise_core::{Duration, Name, Policy};

use super::*;
use crate::slurm_conf::parse_lines;

const NODES: &str = "NodeName=c[1-4] CPUs=8 RealMemory=16000\nNodeName=g1 CPUs=8 Gres=gpu:a100:2\n";

/// Returns the imported policy and the omitted settings.
fn import_config(conf: &str, gres: &str, database: &[&str]) -> (Policy, Vec<String>) {
    let parse_conf_lines = |text: &str| parse_lines(text, Path::new("slurm.conf")).unwrap();
    let conf = SlurmConf::from_lines(parse_conf_lines(&format!("{NODES}{conf}"))).unwrap();
    let entries = database.iter().flat_map(|text| parse_dump(text, Path::new("dump")).unwrap());
    let entries = Vec::from_iter(entries);
    let imported = import(&conf, &parse_conf_lines(gres), &entries, LiveSettings::Include).unwrap();
    let omitted = imported.omissions.into_iter().map(|omission| omission.setting).collect();
    (PolicyFile::parse(&imported.policy).unwrap().policy, omitted)
}

fn format_map(map: &BTreeMap<impl Display, impl Display>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

fn to_strs(list: &[Name]) -> Vec<&str> {
    list.iter().map(|name| &**name).collect()
}

#[test]
fn imports_weights_and_backfill_depth_and_lists_omissions() {
    let (policy, omitted) = import_config(
        "SlurmctldHost=head\nPriorityType=priority/multifactor\nPriorityWeightFairshare=5000\n\
         priorityweightjobsize=20\nPriorityFavorSmall=YES\nPriorityDecayHalfLife=1-12\n\
         PriorityWeightAssoc=0\nPriorityWeightTRES=CPU=10\nSelectType=select/linear\n\
         SchedulerParameters=bf_max_job_test=70,bf_window=600",
        "Name=mps Count=100\nName=gpu Type=a100 File=/dev/nvidia[0-1]",
        &[],
    );
    let priority = policy.priority.multifactor;
    assert_eq!((priority.fair_share, priority.age, priority.size), (5000.0, 0.0, -20.0));
    assert_eq!(
        (policy.fair_share.half_life, policy.backfill.reservations),
        (Duration::hours(36), 70)
    );
    assert_eq!((policy.billing.cpu, policy.billing.combine), (Some(1.0), BillingMode::Sum));
    let expected = [
        "SchedulerParameters=bf_window=600",
        "PriorityWeightTRES=CPU=10",
        "SelectType=select/linear",
        "Name=mps",
    ];
    assert_eq!(omitted, expected);
}

#[test]
fn basic_plugins_ignore_weights_and_disable_backfill() {
    let conf = "PriorityType=priority/basic\nPriorityWeightAge=9\nSchedulerType=sched/builtin";
    let (policy, omitted) = import_config(conf, "", &[]);
    assert_eq!((policy.priority.multifactor.age, policy.backfill.reservations), (0.0, 0));
    assert!(omitted.is_empty(), "{omitted:?}");
}

#[test]
fn partitions_share_one_set_of_billing_weights() {
    let (policy, omitted) = import_config(
        "PriorityFlags=MAX_TRES\n\
         PartitionName=a.gpu Nodes=g1 TRESBillingWeights=\"CPU=2,GRES/gpu:a100=88\" MaxNodes=1 \
         AllowAccounts=Lab PriorityTier=3\n\
         PartitionName=cpu Nodes=c[1-4] Default=YES MaxTime=90 TRESBillingWeights=CPU=1,Mem=0.001",
        "",
        &[],
    );
    let billing = policy.billing;
    assert_eq!((billing.cpu, billing.memory_gb), (Some(1.0), Some(1.024)));
    assert_eq!((billing.gpu_models["a100"], billing.combine), (88.0, BillingMode::Max));
    let (cpu, gpu) = (&policy.partitions["cpu"], &policy.partitions["a.gpu"]);
    assert_eq!((cpu.default, cpu.max_time), (true, Some(Duration::minutes(90))));
    let rules = &policy.external.partitions["a.gpu"];
    assert_eq!(
        (gpu.tier, to_strs(&rules.allow_accounts), rules.max_nodes),
        (2, vec!["lab"], Some(1))
    );
    assert_eq!(omitted, ["TRESBillingWeights CPU=2 of partition a.gpu"]);
}

const ENFORCE: &str = "AccountingStorageEnforce=limits,qos\n";

fn get_association<'a>(policy: &'a Policy, id: &str) -> &'a AssociationRules {
    &policy.external.associations[&id.to_owned().into()]
}

const DUMP: &str = "# a comment
Cluster - 'fox':Fairshare=1:MaxJobs=100:QOS='normal,spot'
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'science':Description='a: b':Fairshare=30:GrpTRES=cpu=16,gres/gpu:a100=1,mem=2048:QOS='+high'
Parent - 'science'
Account - 'bio-lab':Fairshare=2:GrpTRESMins=cpu=5
Parent - 'bio-lab'
User - 'ann':DefaultAccount='bio-lab':Fairshare=4:MaxSubmitJobs=9
";

#[test]
fn dump_imports_account_tree_and_limits() {
    let (policy, omitted) = import_config(ENFORCE, "", &[DUMP]);
    let (science, lab) = (&policy.accounts["science"], &policy.accounts["bio-lab"]);
    assert_eq!((science.shares, policy.users["ann"].shares), (30, 4));
    assert_eq!((lab.parent.as_deref(), to_strs(&lab.users)), (Some("science"), vec!["ann"]));
    let science = get_association(&policy, "science");
    let totals = &science.limits[&LimitKind::Total];
    assert_eq!((totals.cpus, totals.memory), (Some(16), Some(Megabytes(2048))));
    assert_eq!(format_map(&totals.gres), "gpu:a100=1");
    assert_eq!(to_strs(science.qos.as_ref().unwrap()), ["high", "normal", "spot"]);
    let get_user_limits = |id| &get_association(&policy, id).limits[&LimitKind::PerUser];
    assert_eq!(get_user_limits("bio-lab:ann").submitted, Some(9));
    assert_eq!(get_user_limits("root").jobs, Some(100));
    assert!(policy.external.require_association);
    assert_eq!(omitted, ["GrpTRESMins=cpu=5 of bio-lab"]);
}

#[test]
fn rules_that_slurm_does_not_enforce_are_left_out_and_listed() {
    let (policy, omitted) = import_config("", "", &[DUMP]);
    let external = &policy.external;
    assert!(!external.require_association);
    assert!(external.associations.values().all(|it| it.limits.is_empty() && it.qos.is_none()));
    let expected = ["the associations' lists of QOS", "the limits of associations and QOS"];
    assert_eq!(omitted[1..], expected);
    let (policy, _) = import_config("AccountingStorageEnforce=limits", "", &[DUMP]);
    let science = get_association(&policy, "science");
    assert_eq!((science.limits.len(), &science.qos), (1, &None));
}

#[test]
fn association_dump_and_tables_import_identically() {
    let conf = format!("{ENFORCE}ClusterName=fox\nPartitionName=Gpu Nodes=ALL");
    let dump = "Cluster - 'fox':QOS='normal'
        Parent - 'root'
        Account - 'a':GrpTRESRunMins=cpu=60:MaxJobs=3:DefaultQOS='high':QOS='+high'
        Account - 'b':Fairshare=7
        Parent - 'a'
        User - 'ann':DefaultAccount='b':Fairshare=2
        User - 'ann':Partition='gpu':DefaultAccount='b':Fairshare=2:QOS='-normal':GrpJobs=1
        Parent - 'b'
        User - 'ann':DefaultAccount='b':Fairshare=5:MaxWallDurationPerJob=90";
    let associations = "\
        Cluster|Account|ParentName|User|Partition|Share|QOS|Def QOS|GrpJobs|GrpTRESRunMins|MaxJobs|MaxWall
        fox|root||||1|normal|||||
        fox|a|root|||1|high,normal|high||cpu=60|3|
        fox|a||ann||2|high,normal|||||
        fox|a||ann|gpu|2|high||1|||
        fox|b|root|||7|normal|||||
        fox|b||ann||5|normal|||||01:30:00
        other|b||bob||1|normal|||||";
    let (policy, omitted) = import_config(&conf, "", &[dump]);
    assert_eq!(import_config(&conf, "", &[associations, "User|Def Acct\nann|b"]).0, policy);
    assert!(omitted.is_empty(), "{omitted:?}");
    let shares = ["a", "b"].map(|account| policy.get_user_shares(&account.into(), &"ann".into()));
    assert_eq!((shares, policy.users["ann"].default_account.as_deref()), ([2, 5], Some("b")));
    assert_eq!(get_association(&policy, "a:ann:Gpu").qos, Some(vec!["high".into()]));
    assert_eq!(get_association(&policy, "a").limits[&LimitKind::RunMinutes].cpus, Some(60));
}

#[test]
fn partition_time_limit_moves_to_the_rules_that_a_qos_may_waive() {
    let conf = format!("{ENFORCE}PartitionName=p Nodes=ALL MaxTime=60 QOS=part State=DOWN");
    let qos = "Name|Flags\npart|\nlong|PartitionTimeLimit,NoReserve";
    let (policy, omitted) = import_config(&conf, "", &[qos]);
    let rules = &policy.external.partitions["p"];
    assert_eq!((policy.partitions["p"].max_time, rules.max_time), (None, Some(Duration::hours(1))));
    assert_eq!(rules.qos.as_deref(), Some("part"));
    assert_eq!(policy.external.qos["long"].flags, [QosFlag::PartitionTimeLimit]);
    assert_eq!(omitted, ["Flags=NoReserve of long", "State=DOWN of partition p"]);
}

#[test]
fn omitting_live_settings_keeps_only_the_scheduling_order() {
    let text =
        format!("{NODES}{ENFORCE}Licenses=a:1\nPartitionName=p Nodes=ALL\nPriorityWeightAge=9");
    let conf = SlurmConf::from_lines(parse_lines(&text, Path::new("slurm.conf")).unwrap()).unwrap();
    let entries = parse_dump(DUMP, Path::new("dump")).unwrap();
    let imported = import(&conf, &[], &entries, LiveSettings::Omit).unwrap();
    let policy = PolicyFile::parse(&imported.policy).unwrap().policy;
    let Policy {
        preset, priority, backfill, fair_share, billing, flood_control, placement, ..
    } = policy.clone();
    assert_eq!(priority.multifactor.age, 9.0);
    let expected = Policy {
        preset,
        priority,
        backfill,
        fair_share,
        billing,
        flood_control,
        placement,
        ..Policy::default()
    };
    assert_eq!(policy, expected);
}

#[test]
fn qos_dump_and_table_import_identically() {
    let conf = "AccountingStorageEnforce=safe\nPriorityWeightQOS=1000\nPreemptType=preempt/qos\nPreemptMode=REQUEUE";
    let lines = "QOS - 'high':Priority=40:Preempt='spot':MaxWallDurationPerJob=120:MaxTRESPerUser=gres/gpu=2\n\
                 QOS - 'spot':Priority=10:GraceTime=90:UsageFactor=0.5";
    let table = "Name|Priority|GraceTime|Preempt|PreemptMode|UsageFactor|MaxWall|MaxTRESPU\n\
                 high|40|00:00:00|spot|cluster|1.000000|02:00:00|gres/gpu=2\n\
                 spot|10|00:01:30||cluster|0.500000||";
    let (policy, _) = import_config(conf, "", &[DUMP, lines]);
    let spreadsheet_table =
        format!("Our QOS\n{}", table.replace('|', " ; ").replace("MaxWall", "Max Wall"));
    for table in [table, &spreadsheet_table] {
        assert_eq!(import_config(conf, "", &[DUMP, table]).0, policy);
    }
    let (high, spot) = (&policy.qos["high"], &policy.qos["spot"]);
    let rules = &policy.external.qos["high"];
    assert_eq!((high.priority, rules.max_time), (1000.0, Some(Duration::hours(2))));
    assert_eq!(rules.limits[&LimitKind::PerUser].gpus, Some(2));
    assert_eq!((spot.priority, spot.charge, spot.grace), (250.0, 0.5, Duration(90)));
    assert_eq!((spot.preempt, spot.tier), (Some(PreemptMode::Requeue), -1));
}

#[test]
fn invalid_dump_is_rejected_with_line_number() {
    let error = parse_dump("\nClusterName=fox", Path::new("dump")).unwrap_err().to_string();
    assert!(error.starts_with("dump: line 2: expected Cluster, Parent"), "{error}");
    let error_cause = |text| parse_dump(text, Path::new("dump")).unwrap_err().cause;
    assert!(error_cause("# nothing\n").contains("the file has no cluster"));
    assert!(
        error_cause("  Name Priority\n------ --------\nnormal        0").contains("--parsable2")
    );
}

const NAMED_RESOURCES: &str = "Licenses=MatLab:4,ansys@db\n\
    NodeName=f1 CPUs=8 Gres=gpu:2,fpga:xil:2,scratch:100G,shard:8,bw:no_consume:4\n";
const UNSUPPORTED_NODE_GRES: [&str; 2] = ["Gres=shard:8 of f1", "Gres=bw:4 of f1"];

#[test]
fn licenses_and_consumable_gres_are_not_omissions() {
    let gres_conf = "Name=fpga Type=xil Count=2\nName=fpga Type=alt\nName=shard Count=8\nName=nic";
    let (policy, omitted) = import_config(NAMED_RESOURCES, gres_conf, &[]);
    assert_eq!(format_map(&policy.licenses), "MatLab=4,ansys@db=1");
    assert_eq!(omitted[..2], UNSUPPORTED_NODE_GRES);
    assert_eq!(omitted[2..], ["Type=alt", "Name=shard", "Name=nic"]);
}

#[test]
fn gres_and_license_limits_are_imported() {
    let dump = "Account - 'lab':GrpTRES=gres/fpga:xil=1,gres/fpga=2,license/matlab=3,\
                license/remote@db=1,gres/shard=4,gres/bw=1,gres/gpumem=1G,billing=9,cpu=-1";
    let qos = "Name|MaxTRESPU\nq|gres/scratch=10G,license/ansys@db=1";
    let (policy, omitted) = import_config(&format!("{ENFORCE}{NAMED_RESOURCES}"), "", &[dump, qos]);
    let lab = &get_association(&policy, "lab").limits[&LimitKind::Total];
    let per_user = &policy.external.qos["q"].limits[&LimitKind::PerUser];
    assert_eq!(format_map(&lab.gres), "fpga=2,fpga:xil=1");
    assert_eq!((format_map(&lab.licenses), lab.cpus), ("MatLab=3".into(), None));
    assert_eq!(format_map(&per_user.gres), "scratch=10737418240");
    assert_eq!(format_map(&per_user.licenses), "ansys@db=1");
    let expected =
        ["license/remote@db=1", "gres/shard=4", "gres/bw=1", "gres/gpumem=1G", "billing=9"];
    assert_eq!(omitted[..5], expected.map(|item| format!("GrpTRES={item} of lab")));
}

#[test]
fn gres_and_license_weights_are_imported() {
    let import_weights = |weights: &str| {
        let partition = format!("PartitionName=p Nodes=ALL TRESBillingWeights={weights}");
        import_config(&format!("{NAMED_RESOURCES}{partition}"), "", &[])
    };
    let (Policy { billing, .. }, omitted) = import_weights(
        "CPU=1,GRES/fpga:xil=4,GRES/scratch=2K,License/matlab=1.5,License/remote=1,GRES/shard=3",
    );
    assert_eq!(format_map(&billing.gres), "fpga:xil=4,scratch=0.001953125");
    assert_eq!((format_map(&billing.licenses), billing.cpu), ("MatLab=1.5".into(), Some(1.0)));
    let expected = ["License/remote=1", "GRES/shard=3"];
    assert_eq!(omitted[..2], expected.map(|it| format!("TRESBillingWeights {it} of partition p")));
    assert_eq!(import_weights("License/matlab=1").0.billing.cpu, Some(0.0));
}

#[test]
fn configurations_that_slurm_accepts_are_imported() {
    for text in [
        "NodeName=m Gres=gpu:1g.5gb:7,gpu:2g.10gb:3,gpu:3g.20gb:2,gpu:4g.20gb:1,gpu:7g.40gb:1",
        "MaxNodeCount=99\nNodeSet=s Feature=f\nPartitionName=a Nodes=s\nPartitionName=b Nodes=ALL",
        "NodeName=a Weight=UNLIMITED\nDefMemPerCPU=UNLIMITED\nMaxMemPerCPU=INFINITE\n\
         PriorityWeightAge=2k\nPartitionName=p Nodes=a DefMemPerCPU=UNLIMITED MaxNodes=UNLIMITED",
    ] {
        let conf =
            SlurmConf::from_lines(parse_lines(text, Path::new("slurm.conf")).unwrap()).unwrap();
        let imported = import(&conf, &[], &[], LiveSettings::Include).unwrap();
        let policy = PolicyFile::parse(&imported.policy).unwrap().policy;
        assert_eq!(policy.partitions.len(), conf.partitions.len());
        assert!(policy.partitions.values().all(|it| it.default_memory_per_cpu.is_none()));
    }
}

#[test]
fn only_settings_that_do_not_affect_scheduling_are_passed_over() {
    let passed_over = "SlurmctldHost=h\nSlurmctldParameters=enable_configless\nMpiDefault=pmix\n\
        AccountingStorageEnforce=limits\nPrologFlags=Contain\nTopologyPlugin=topology/flat\n\
        PreemptType=preempt/none\nOverTimeLimit=0\nSelectTypeParameters=CR_Core_Memory\n\
        NodeSet=s Feature=f\nNodeName=x NodeAddr=x State=UNKNOWN TmpDisk=0\n\
        PartitionName=p Nodes=ALL Hidden=YES OverSubscribe=NO State=UP";
    assert_eq!(import_config(passed_over, "", &[]).1, [""; 0]);
    for setting in [
        "SelectTypeParameters=CR_Core",
        "SlurmctldParameters=max_powered_nodes=4",
        "AccountingStorageEnforce=wckeys",
        "PrologFlags=Serial",
        "OverTimeLimit=UNLIMITED",
        "JobRequeue=0",
        "MCSPlugin=mcs/group",
        "BurstBufferType=burst_buffer/lua",
        "Epilog=/etc/slurm/epilog",
        "DownNodes=c1",
        "KeyOfALaterRelease=1",
    ] {
        assert_eq!(import_config(setting, "", &[]).1, [setting]);
    }
    let lines = "NodeName=x Weight=9 TmpDisk=5\nPartitionName=p Nodes=x,g1 ExclusiveUser=YES QOS=q";
    let expected = [
        "QOS=q of partition p",
        "ExclusiveUser=YES of partition p",
        "Weight=9 of x",
        "TmpDisk=5 of x",
        "no partition has c[1-4]",
        "Flags=explicit of gpu",
    ];
    assert_eq!(import_config(lines, "Name=gpu Flags=explicit", &[]).1, expected);
}
