//! Tests of the GRES and TRES parsers.

use super::*;

fn normalize_list(list: &str) -> String {
    parse_list(list).unwrap().iter().map(Gres::to_string).collect::<Vec<_>>().join(" ")
}

#[test]
fn parses_old_and_new_gres_syntax() {
    for text in ["gpu:a100:2", "gres:gpu:a100:2", "gres/gpu:a100:2", "gres/gpu:a100=2"] {
        assert_eq!(normalize_list(text), "gpu:a100:2");
    }
    assert_eq!(normalize_list("gpu,gpu:2080ti,mps:1K"), "gpu:1 gpu:2080ti:1 mps:1024");
    assert_eq!(normalize_list("gpu:a40:2(IDX:0,3),gpu:(null):1(IDX:N/A)"), "gpu:a40:2 gpu:1");
    assert_eq!(normalize_list("(null)"), "");
    for text in ["gpu:", "gpu:-1", "gpu:a100:two", "gres/gpu=x", "a:b:c:1"] {
        assert!(parse_list(text).is_err(), "{text}");
    }
}

#[test]
fn groups_node_gpus_by_model() {
    let list = parse_list("gpu:a100_80gb:2(S:0),shard:8,gpu:a100_80gb:2(S:1),gpu:t4").unwrap();
    let groups = group_gpus_by_model(&list).unwrap();
    assert_eq!(format_gpus(&groups), "gpu:a100_80gb:4,gpu:t4:1");
    assert_eq!((groups[0].memory_mb, groups[1].memory_mb), (Some(81_920), None));
}

#[test]
fn counts_typed_gpus_once() {
    let text = "cpu=32,gres/gpu:a100=4,gres/gpu=4,mem=128G,node=1";
    let tres: Tres = format!("billing=78,gres/gpumem=9G,{text}").parse().unwrap();
    assert_eq!(tres.to_string(), text);
    assert_eq!("gres/gpu:t4=1,gres/gpu:a40=2".parse::<Tres>().unwrap().gpus, Some(3));
    assert_eq!("cpu=1.50K,mem=0.50G".parse::<Tres>().unwrap().to_string(), "cpu=1536,mem=512M");
    assert!("cpu=many".parse::<Tres>().is_err());
}

#[test]
fn node_list_yields_any_number_of_gpu_types_and_summed_counters() {
    let gpus = (1..=6).map(|index| format!("gpu:g{index}:1")).collect::<Vec<_>>().join(",");
    let node: NodeGres =
        format!("fpga:xil:1(S:0),{gpus},FPGA:XIL:2(S:1),fpga:1,nic:0,tmp:100G").parse().unwrap();
    assert_eq!(format_gpus(&node.gpus), gpus);
    assert_eq!(format_list(node.gres), "fpga:xil:3,fpga:1,tmp:107374182400");
    assert_eq!(node.unsupported, []);
}

#[test]
fn gpu_shares_and_non_consumable_resources_are_not_counters() {
    let list =
        "gpu:no_consume:2,shard:a100:8,MPS:200,bw:lustre:no_consume:4,bw:nfs:1,os:no_consume";
    let node: NodeGres = list.parse().unwrap();
    assert_eq!((format_gpus(&node.gpus), node.gres), ("gpu:2".into(), vec![]));
    let causes: Vec<_> = node.unsupported.iter().map(|(_, cause)| *cause).collect();
    use UnsupportedGres::*;
    assert_eq!(
        causes,
        [NonConsumableGpu, GpuShare, GpuShare, NonConsumable, NonConsumable, NonConsumable]
    );
}

#[test]
fn overlapping_items_merge_into_the_wider_id() {
    let merge = |list| format_list(merge_overlapping(parse_list(list).unwrap()));
    assert_eq!(merge("nic:a:1,nic:b:2,NIC:A:3,fpga:0"), "nic:b:2,nic:a:4");
    assert_eq!(merge("nic:a:1,nic:b:2,nic:4"), "nic:7");
    assert_eq!(merge("nic:4,nic:a:1"), "nic:5");
}

#[test]
fn tres_prints_gres_and_licenses_in_sorted_order() {
    let text = "cpu=1,gres/fpga:xil=1,gres/fpga=1,gres/gpu:a100=1,gres/gpu=1,gres/mem=3,\
                license/ansys@db=1,license/matlab=2,mem=1G,node=1";
    let reversed = text.rsplit(',').collect::<Vec<_>>().join(",");
    let tres: Tres = format!("gres/gpuutil=97,fs/disk=1M,{reversed}").parse().unwrap();
    assert_eq!(tres.to_string(), text);
    assert_eq!((tres.memory_mb, tres.licenses["matlab"]), (Some(1024), 2));
    for text in ["gres/fpga=two", "license/a=-1", "license/a=5G"] {
        assert_eq!(text.parse::<Tres>(), Err(Error::Tres(text.into())));
    }
}

#[test]
fn disjoint_gres_counts_each_resource_once() {
    let list = |text: &str| format_list(text.parse::<Tres>().unwrap().list_disjoint_gres());
    assert_eq!(
        list("gres/nic:a=1,gres/nic:b=2,gres/nic=3,gres/tmp=1K"),
        "nic:a:1,nic:b:2,tmp:1024"
    );
    assert_eq!(list("gres/nic:a=1,gres/nic=3"), "nic:3");
    assert_eq!(list("gres/nic:a=1,gres/bw=0"), "nic:a:1,bw:0");
}
