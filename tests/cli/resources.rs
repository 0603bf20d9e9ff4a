//! Licenses and generic resources: submission, listings, restarts and reloads.

use serde_json::{Value, json};
use slotwise_core::JobId;
use slotwise_model::JobState::{Completed, Running};

use crate::harness::Sandbox;
use crate::running::wait_for_file;

const NODE: &str = "NodeName=n1 CPUs=8 RealMemory=8192 Gres=gpu:a100:2,fpga:3,nic:ib:2,scratch:4G";
const POLICY: &str = "licenses = { matlab = 3, 'Ansys@db' = 2 }";
const PRINT_GPUS_SCRIPT: &str = "echo $CUDA_VISIBLE_DEVICES; wait_until go";

#[track_caller]
fn start_job(sandbox: &Sandbox, options: &str, script: &str) -> JobId {
    let job = sandbox.submit_job(options, script);
    sandbox.wait_for_state(job, Running);
    job
}

#[track_caller]
fn assert_output_contains(sandbox: &Sandbox, command_line: &str, expected: &[&str]) {
    let output = sandbox.run_checked(command_line);
    for text in expected {
        assert!(output.contains(text), "expected {text:?} in:\n{output}");
    }
}

fn restart_with_node(mut sandbox: Sandbox, node: &str, policy: &str) -> Sandbox {
    sandbox.kill_daemon();
    sandbox.with_daemon(&["--node", node], policy)
}

#[test]
fn job_is_pending_until_its_licenses_are_free() {
    let sandbox = Sandbox::with_policy(NODE, POLICY);
    let script = "#!/bin/sh\n#SBATCH -L matlab,Ansys@db:2,matlab\nwait_until go";
    sandbox.run_checked(&format!("echo '{script}' | sbatch"));
    sandbox.wait_for_state(JobId(1), Running);
    let second = sandbox.submit_job("--licenses=matlab:2 -o second", "echo $SLURM_JOB_LICENSES");
    assert_eq!(
        sandbox.run_checked("squeue -hS i -o '%i %r %W'"),
        "1 None Ansys@db:2,matlab:2\n2 Licenses matlab:2"
    );
    assert_eq!(
        sandbox.run_checked("scontrol show lic matlab"),
        "LicenseName=matlab\n    Total=3 Used=2 Free=1 Reserved=0 Remote=no"
    );
    let shortage = "It needs 2 matlab licenses; the cluster has 3, with 2 in use";
    assert_output_contains(
        &sandbox,
        "slotwise why 2",
        &[shortage, "`squeue -t running -L matlab`"],
    );
    assert_eq!(sandbox.run_checked("squeue -t running -L matlab -ho %i; squeue -hL other"), "1");
    assert_output_contains(&sandbox, "slotwise when -L matlab:2", &["It would wait", shortage]);
    assert_output_contains(
        &sandbox,
        "slotwise nodes",
        &["waiting for licenses", "License Ansys@db: 0 of 2 free", "License matlab: 1 of 3 free"],
    );

    sandbox.release_barrier("go");
    sandbox.wait_for_state(second, Completed);
    assert_eq!(sandbox.read_file("second"), "matlab:2");
    for command in ["srun", "salloc"] {
        let command_line = format!("{command} -Q -L matlab printenv SLURM_JOB_LICENSES");
        assert_eq!(sandbox.run_checked(&command_line), "matlab:1");
    }
}

#[test]
fn job_is_pending_until_its_gres_are_free() {
    let sandbox = Sandbox::with_node(NODE);
    start_job(&sandbox, "--gres=fpga:2,scratch:3G", "wait_until go");
    sandbox.run_checked("srun --gres=fpga,scratch:1G,nic:ib:2 true");
    let second = sandbox.submit_job("--gres=scratch:2G", "true");
    assert_eq!(sandbox.get_reason_code(second), "Resources");
    assert_output_contains(
        &sandbox,
        &format!("slotwise why {second}"),
        &["scratch, 1073741824 free"],
    );
    assert_output_contains(&sandbox, "slotwise when --gres=fpga:2", &["It needs 2 fpga"]);
    sandbox.release_barrier("go");
    sandbox.wait_for_state(second, Completed);
}

#[test]
fn invalid_request_is_rejected_with_the_cause_and_slurms_message() {
    let sandbox = Sandbox::with_policy(NODE, POLICY);
    let bad_license = "Batch job submission failed: Invalid license specification";
    let bad_gres = "error: Invalid generic resource (gres) specification";
    let cases = [
        ("-L MATLAB", "no license named MATLAB", bad_license),
        ("-L matlab:4", "requests 4 matlab licenses, and the cluster has 3", bad_license),
        ("-L matlab:x", "\"matlab:x\" is not a license", bad_license),
        ("-L 'matlab|Ansys@db'", "alternative licenses", bad_license),
        ("--gres=asic:1", "no generic resource named asic", bad_gres),
        ("--gres=nic:1,nic:ib:1", "requested twice", bad_gres),
        ("--gres=fpga:-1", "\"fpga:-1\" is not a generic resource", bad_gres),
        ("--gres=shard:1", "shard is not supported", bad_gres),
        ("--gres=gpu:1,mps:50", "mps is not supported", bad_gres),
        ("--gres=fpga:4", "fpga", "Requested node configuration is not available"),
        ("--gres=scratch:99999P", "scratch", "Requested node configuration is not available"),
    ];
    for (option, cause, summary) in cases {
        let output = sandbox.run_shell(&format!("sbatch {option} --wrap true"));
        output.assert_failure(cause);
        output.assert_failure(summary);
        sandbox.run_shell(&format!("slotwise when {option}")).assert_failure(cause);
    }
    sandbox.run_shell("sbatch -G 1,fpga:1 --wrap true").assert_failure("not a number of GPUs");
    assert_eq!(sandbox.run_checked("sacct -n"), "");
}

#[test]
fn licenses_are_ignored_with_a_warning_if_the_site_declares_none() {
    let sandbox = Sandbox::with_node(NODE);
    let command_lines = [
        "sbatch -W -L SCRATCH --wrap true",
        "sbatch --test-only -L SCRATCH --wrap true",
        "srun -L 'a|b' sh -c '! printenv SLURM_JOB_LICENSES'",
        "salloc -L a:2 true",
        "slotwise when -L SCRATCH",
    ];
    for command_line in command_lines {
        let output = sandbox.run_shell(command_line);
        assert!(output.stderr.contains("warning: --licenses has no effect here"), "{output:?}");
        output.assert_success();
    }
    assert_eq!(sandbox.run_checked("scontrol show licenses"), "No licenses configured in Slurm.");
}

#[test]
fn update_replaces_the_licenses_and_gres_of_a_pending_job() {
    let sandbox = Sandbox::with_policy(NODE, POLICY);
    let script = "echo $SLURM_JOB_LICENSES > licenses; wait_until go";
    let job = sandbox.submit_job("-H -L matlab --gres=gpu:1,fpga:1", script);
    let update = |keys| format!("scontrol update JobId={job} {keys}; squeue -ho '%W %b'");
    assert_eq!(sandbox.run_checked(&update("Licenses=")), "(null) gres:gpu:1,gres:fpga:1");
    assert_eq!(
        sandbox.run_checked(&update("Licenses=Ansys@db:2 Gres=nic:ib:1")),
        "Ansys@db:2 gres:nic:ib:1"
    );
    sandbox.run_shell(&update("Licenses=other")).assert_failure("Invalid license specification");
    sandbox.run_shell(&update("Gres=asic")).assert_failure("Invalid generic resource");
    sandbox.run_checked(&format!("scontrol release {job}"));
    sandbox.wait_for_text("licenses", "Ansys@db:2");
    sandbox.run_shell(&update("Licenses=")).assert_failure("no longer pending");
}

#[test]
fn advice_to_change_the_gpu_type_keeps_the_other_gres() {
    let sandbox = Sandbox::with_node("CPUs=8 Gres=gpu:a100:1,gpu:a40:1,fpga:2");
    start_job(&sandbox, "-t 600 --gres=gpu:a100:1", "wait_until go");
    sandbox.submit_job("-t 10 --gres=gpu:a100:1,fpga:2", "true");
    let command = "`scontrol update JobId=2 Gres=gpu:a40:1,fpga:2`";
    assert_output_contains(&sandbox, "slotwise why 2", &[command]);
}

#[test]
fn step_warns_about_licenses_and_gres_other_than_gpus() {
    let sandbox = Sandbox::with_policy(NODE, POLICY);
    let step = "srun -L matlab --gres=gpu:1,fpga:1 printenv CUDA_VISIBLE_DEVICES";
    let output = sandbox.run_shell(&format!("salloc -Q --gres=gpu:2,fpga:2 {step}"));
    for option in ["--gres=fpga:1", "--licenses"] {
        assert!(output.stderr.contains(&format!("{option} has no effect on a step")), "{output:?}");
    }
    assert_eq!(output.assert_success(), "0");
}

#[test]
fn listings_show_every_resource() {
    let limits = "gres = { fpga = 2, 'gpu:a100' = 1 }, licenses.matlab = 2, cpus = 4";
    let policy = format!("{POLICY}\nqos.normal.limits = {{ {limits} }}");
    let sandbox = Sandbox::with_policy(NODE, &policy);
    let options = "-c1 --mem=1G -L matlab:2 --gres=gpu:1,nic:1,fpga:2,scratch:1K";
    start_job(&sandbox, options, "wait_until go");
    let gres = "gres/fpga=2,gres/gpu=1,gres/gpu:a100=1,gres/nic=1,gres/nic:ib=1,gres/scratch=1024";
    let cases: [(&str, &[&str]); 11] = [
        (
            "scontrol show job",
            &[
                &format!("TRES=cpu=1,mem=1G,node=1,{gres},license/matlab=2\n"),
                " Licenses=matlab:2 ",
                "TresPerNode=gres:gpu:1,gres:nic:1,gres:fpga:2,gres:scratch:1K",
            ],
        ),
        ("scontrol show node", &[&format!("AllocTRES=cpu=1,mem=1G,{gres}")]),
        (
            "scontrol show partition",
            &["gres/scratch=4294967296,license/ansys@db=2,license/matlab=3"],
        ),
        ("scontrol show config", &["= gpu,fpga,nic,scratch\n", "= Ansys@db:2,matlab:3\n"]),
        ("sinfo -ho %G", &["gpu:a100:2,fpga:3,nic:ib:2,scratch:4G"]),
        ("sinfo -hO GresUsed:50", &["gpu:a100:1,fpga:2,nic:ib:1,scratch:1024"]),
        (
            "sacct -XnPo ReqTRES",
            &["cpu=1,gres/fpga=2,gres/gpu=1,gres/nic=1,gres/scratch=1024,license/matlab=2,mem=1G"],
        ),
        ("sacct -XnPo AllocTRES", &["gres/nic:ib=1,gres/nic=1,gres/scratch=1024,license/matlab=2"]),
        (
            "sacctmgr -nP show qos format=GrpTRES",
            &["cpu=4,gres/fpga=2,gres/gpu:a100=1,license/matlab=2"],
        ),
        ("qstat -f", &["Resource_List.fpga = 2\n", "Resource_List.matlab = 2\n"]),
        ("slotwise nodes", &["  1 of 3 fpga, 1 of 2 nic:ib, ", "1 fpga, 1 nic:ib"]),
    ];
    cases
        .iter()
        .for_each(|(command, expected)| assert_output_contains(&sandbox, command, expected));

    let read_json = |command| serde_json::from_str::<Value>(&sandbox.run_checked(command)).unwrap();
    let node = &read_json("pbsnodes -a -F json")["nodes"]["n1"];
    assert_eq!([&node["resources_available"]["nic"], &node["resources_assigned"]["nic"]], [2, 1]);
    assert_eq!(
        read_json("slotwise nodes --json")["licenses"][1],
        json!({ "name": "matlab", "total": 3, "used": 2 })
    );
}

#[test]
fn resource_named_like_a_pbs_attribute_does_not_replace_it() {
    let sandbox = Sandbox::with_policy("CPUs=8 Gres=ncpus:1", "licenses.'mem.v2' = 1");
    sandbox.submit_job("-H -c4 --gres=ncpus -L mem.v2", "true");
    assert_output_contains(&sandbox, "qstat -f -F json", &["\"ncpus\": 4", "\"mem.v2\": 1"]);
}

#[test]
fn policy_check_warns_about_an_unknown_gres_only_if_it_knows_the_nodes() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.set_policy("user_limits.gres = { fpga = 1, asic = 1 }");
    let warnings = sandbox.run_shell("slotwise policy check").stderr;
    assert!(warnings.contains("asic") && !warnings.contains("fpga"), "{warnings}");
    let output = sandbox.run_shell("slotwise policy check --any-nodes");
    assert_eq!((output.code, &*output.stderr), (Some(0), ""));
}

#[test]
fn each_of_six_gpu_types_has_its_own_devices() {
    let node = "CPUs=16 Gres=gpu:a:1,gpu:b:2,gpu:c:1,gpu:d:1,gpu:e:1,gpu:f:2";
    let sandbox = Sandbox::with_node(node);
    let requests = [("f:2", "6,7"), ("e:1", "5"), ("b:2", "1,2"), ("d:1", "4"), ("2", "0,3")];
    for (request, devices) in requests {
        let job = sandbox.submit_job(&format!("--gres=gpu:{request} -o %j"), PRINT_GPUS_SCRIPT);
        assert_eq!(wait_for_file(&sandbox, &job.to_string()), devices, "{request}");
    }
    assert_output_contains(
        &sandbox,
        "sacct -XnPo AllocTRES -j5",
        &["gpu:a=1,gres/gpu:c=1,gres/gpu=2"],
    );
    assert_output_contains(&sandbox, "slotwise nodes", &["0 of 1 gpu:e, 0 of 2 gpu:f"]);
}

#[test]
fn running_job_keeps_its_resources_across_a_restart_that_reorders_them() {
    let sandbox = Sandbox::with_policy("CPUs=8 Gres=gpu:a:1,gpu:b:2,fpga:2,nic:2", POLICY);
    sandbox.submit_job("-L matlab:3 --gres=gpu:a:1,fpga:2 -o first", PRINT_GPUS_SCRIPT);
    assert_eq!(wait_for_file(&sandbox, "first"), "0");
    let pending =
        ["-L matlab", "--gres=fpga", "--gres=gpu:a:1"].map(|it| sandbox.submit_job(it, "true"));

    let node = "CPUs=8 Gres=nic:2,gpu:b:2,gpu:a:1,fpga:2";
    let sandbox =
        restart_with_node(sandbox, node, "licenses = { matlab = 3, abaqus = 1, comsol = 1 }");
    assert_output_contains(&sandbox, "sinfo -hO GresUsed:50", &["gpu:b:0,gpu:a:1,nic:0,fpga:2"]);
    assert_output_contains(&sandbox, "scontrol -o show lic", &["matlab Total=3 Used=3"]);
    let srun = "srun -I60 -c1 -L abaqus,comsol --gres=gpu:b:2,nic:2 printenv CUDA_VISIBLE_DEVICES";
    assert_eq!(sandbox.run_checked(srun), "1,2");
    assert_eq!(sandbox.run_checked("squeue -ht PD -S i -o %i"), "2\n3\n4");

    sandbox.release_barrier("go");
    pending.into_iter().for_each(|job| drop(sandbox.wait_for_state(job, Completed)));
    assert_output_contains(&sandbox, "scontrol -o show lic", &["matlab Total=3 Used=0"]);
}

#[test]
fn gpu_indexes_keep_their_types_across_a_restart_that_reorders_them() {
    let sandbox = Sandbox::with_node("CPUs=8 Gres=gpu:a:2,gpu:b:2,gpu:c:1");
    let sandbox = restart_with_node(sandbox, "CPUs=8 Gres=gpu:d:1,gpu:c:1,gpu:b:2,gpu:a:2", "");
    let actual = ["a:2", "b:2", "c:1", "d:1"].map(|gpus| {
        sandbox.run_checked(&format!("srun --gres=gpu:{gpus} printenv CUDA_VISIBLE_DEVICES"))
    });
    assert_eq!(actual, ["0,1", "2,3", "4", "5"]);
}

#[test]
fn running_job_keeps_its_licenses_across_reloads_that_change_them() {
    let sandbox = Sandbox::with_policy(NODE, POLICY);
    let first = start_job(&sandbox, "-L matlab:3 --gres=fpga:3", "wait_until go");
    let second = sandbox.submit_job("-L matlab", "true");
    let reload = |policy| {
        sandbox.set_policy(policy);
        sandbox.run_checked("scontrol reconfigure; scontrol -o show lic matlab")
    };

    assert!(
        reload("licenses = { abaqus = 1, comsol = 1, matlab = 2 }")
            .contains("Total=2 Used=3 Free=0")
    );
    assert_eq!(sandbox.get_reason_code(second), "Licenses");
    sandbox.set_policy("licenses.abaqus = 1");
    assert!(!sandbox.run_checked("scontrol reconfigure; scontrol -o show lic").contains("matlab"));
    let why = format!("slotwise why {second}");
    assert_output_contains(&sandbox, &why, &["no license named matlab", "Licenses=LIST"]);
    reload("licenses.matlab = 4");
    sandbox.wait_for_state(second, Completed);
    assert_output_contains(&sandbox, "scontrol -o show lic", &["Total=4 Used=3 Free=1"]);
    assert_output_contains(&sandbox, "sinfo -hO GresUsed:50", &["fpga:3"]);

    sandbox.release_barrier("go");
    sandbox.wait_for_state(first, Completed);
    assert_output_contains(&sandbox, "scontrol -o show lic", &["Total=4 Used=0 Free=4"]);
}
