//! GPU handling, against a fake NVML library and fake AMD sysfs files.

use std::fs;
use std::process::Command;

use slotwise_api::{GetCluster, NodeView};
use slotwise_model::JobState;

use crate::harness::{Sandbox, User, wait_for};
use crate::running::{DETACH_SCRIPT, get_end_cause, is_alive, wait_for_file};

const PRINT_GPUS_SCRIPT: &str = "echo $CUDA_VISIBLE_DEVICES; wait_until go";

fn write_file(sandbox: &Sandbox, path: &str, text: impl ToString) {
    let path = sandbox.resolve_path(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path.with_extension("new"), text.to_string()).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

/// Returns a serial number unique to this test, because GPU locks are machine-wide.
fn get_unique_serial(sandbox: &Sandbox) -> u64 {
    std::os::unix::fs::MetadataExt::ino(&sandbox.resolve_path("").metadata().unwrap()) * 100
}

/// Installs the fake NVML library. `fake_nvml.c` documents its control files in `system/nvml`.
pub fn install_fake_nvml(sandbox: &Sandbox, gpu_count: u32, serial: u64) {
    write_file(sandbox, "system/nvml/cards", gpu_count);
    write_file(sandbox, "system/nvml/serial", serial);
    write_file(sandbox, "system/lib/nvml.c", include_str!("fake_nvml.c"));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"]);
    assert!(compile.current_dir(sandbox.resolve_path("system/lib")).status().unwrap().success());
}

fn start_gpu_daemon(sandbox: Sandbox, gpu_count: u32, policy: &str) -> Sandbox {
    sandbox.with_daemon(&["--node", &format!("CPUs=8 Gres=gpu:a100:{gpu_count}")], policy)
}

fn create_nvidia_sandbox(gpu_count: u32, policy: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    install_fake_nvml(&sandbox, gpu_count, get_unique_serial(&sandbox));
    start_gpu_daemon(sandbox, gpu_count, policy)
}

fn get_node(sandbox: &Sandbox) -> NodeView {
    sandbox.create_client().call(&GetCluster {}).unwrap().nodes.remove(0)
}

#[test]
fn gpu_used_by_an_external_process_is_skipped_and_the_process_survives() {
    let sandbox = create_nvidia_sandbox(2, "");
    let external_pid = sandbox.run_checked("wait_until never > /dev/null 2>&1 & echo $!");
    write_file(&sandbox, "system/nvml/0/pid", &external_pid);
    sandbox.submit_job("--gres=gpu:1 -o first", PRINT_GPUS_SCRIPT);
    assert_eq!(wait_for_file(&sandbox, "first"), "1");
    let second = sandbox.submit_job("--gres=gpu:1 -o second", PRINT_GPUS_SCRIPT);
    for command in ["sinfo -R", "slotwise nodes"] {
        let output = sandbox.run_checked(command);
        assert!(output.contains("GPU 0"), "{output}");
    }
    assert!(
        get_node(&sandbox).withheld[0]
            .cause
            .contains(&format!("process {external_pid} (wait_until)"))
    );
    assert_eq!(sandbox.get_job(second).state, JobState::Pending);
    assert!(is_alive(&external_pid));
    write_file(&sandbox, "system/nvml/0/pid", 0);
    assert_eq!(wait_for_file(&sandbox, "second"), "0");
}

#[test]
fn gpu_left_occupied_by_a_job_is_withheld_until_free() {
    let sandbox = create_nvidia_sandbox(1, "");
    let first =
        sandbox.submit_job("--gres=gpu:1", "mkdir ../system/nvml/0; echo 1 > ../system/nvml/0/pid");
    let second = sandbox.submit_job("--gres=gpu:1", "cat ../system/nvml/0/pid > found");
    sandbox.wait_for_state(first, JobState::Completed);
    assert_eq!(
        (get_node(&sandbox).withheld.len(), sandbox.get_job(second).state),
        (1, JobState::Pending)
    );
    write_file(&sandbox, "system/nvml/0/pid", 0);
    assert_eq!(wait_for_file(&sandbox, "found"), "0");
}

#[test]
#[ignore = "needs root"]
fn site_reassigns_a_gpu_only_after_its_processes_exit() {
    let sandbox = Sandbox::for_all_users();
    install_fake_nvml(&sandbox, 2, get_unique_serial(&sandbox));
    let external_pid = sandbox
        .run_shell_as(User::Bin, "wait_until never > /dev/null 2>&1 & echo $!")
        .assert_success();
    write_file(&sandbox, "system/nvml/0/pid", &external_pid);
    let sandbox =
        sandbox.with_daemon(&["--site", "--node", "CPUs=8 Gres=gpu:a100:2"], "jobs.kill_wait = 1");
    let leaky = format!("echo $CUDA_VISIBLE_DEVICES; {DETACH_SCRIPT}; wait_until never");
    let first = sandbox.submit_job_as(User::Bin, "--gres=gpu:1 -o first", &leaky);
    let worker = wait_for_file(&sandbox, &format!("escaped-{first}"));
    write_file(&sandbox, "system/nvml/1/pid", &worker);
    let check_script = format!("echo $CUDA_VISIBLE_DEVICES; ls /proc | grep -cx {worker} || true");
    let second = sandbox.submit_job_as(User::Daemon, "--gres=gpu:1 -o second", &check_script);
    let output = sandbox.run_shell_as(User::Daemon, "slotwise nodes").assert_success();
    assert!(output.contains(&format!("GPU 0: held by process {external_pid} ")), "{output}");
    sandbox.run_shell_as(User::Bin, &format!("scancel {first}")).assert_success();
    sandbox.wait_for_state(second, JobState::Completed);
    assert_eq!(sandbox.read_file("first").lines().next(), Some("1"));
    assert_eq!(sandbox.read_file("second"), "1\n0");
    assert!(is_alive(&external_pid));
}

#[test]
fn gpu_with_an_unreadable_process_list_is_withheld() {
    let sandbox = create_nvidia_sandbox(2, "");
    write_file(&sandbox, "system/nvml/0/error", 999);
    assert_eq!(sandbox.run_checked("srun --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES"), "1");
    assert!(get_node(&sandbox).withheld[0].cause.starts_with("driver error"));
}

#[test]
fn srun_waits_for_a_slow_driver() {
    let sandbox = create_nvidia_sandbox(1, "");
    write_file(&sandbox, "system/nvml/delay", 1500);
    assert_eq!(sandbox.run_checked("srun -G 1 sh -c 'rm ../system/nvml/delay; echo ran'"), "ran");
}

#[test]
fn daemon_respects_its_own_cuda_visible_devices() {
    let sandbox = Sandbox::new();
    install_fake_nvml(&sandbox, 4, get_unique_serial(&sandbox));
    let list_visible_gpus = |allowed: &str, count| {
        sandbox.run_checked(&format!(
            "CUDA_VISIBLE_DEVICES={allowed} slotwise nodes > nodes; trap 'slotwise stop >&2' EXIT
             srun -G {count} printenv CUDA_VISIBLE_DEVICES"
        ))
    };
    assert_eq!(
        list_visible_gpus(&format!("3,GPU-fake-{}", get_unique_serial(&sandbox) + 2), 2),
        "1,3"
    );
    let nodes = sandbox.read_file("nodes");
    assert!(nodes.contains("2 of 2") && nodes.contains("with CUDA_VISIBLE_DEVICES=3,"), "{nodes}");
    assert_eq!(list_visible_gpus("", 4), "0,1,2,3");
}

#[test]
fn desktop_process_does_not_occupy_a_gpu() {
    let sandbox = create_nvidia_sandbox(1, "");
    sandbox.run_checked("cp ../bin/wait_until ../bin/gnome-shell");
    let desktop = sandbox.run_checked("gnome-shell never > /dev/null 2>&1 & echo $!");
    wait_for(
        || fs::read_to_string(format!("/proc/{desktop}/comm")).unwrap(),
        |name| name.trim() == "gnome-shell",
    );
    write_file(&sandbox, "system/nvml/0/pid", desktop);
    sandbox.wait_for_state(sandbox.submit_job("--gres=gpu:1", "true"), JobState::Completed);
}

#[test]
fn gpus_are_detected_and_pairs_follow_nvlink() {
    let sandbox = Sandbox::new();
    install_fake_nvml(&sandbox, 4, get_unique_serial(&sandbox));
    let sandbox = sandbox.with_daemon(&[], "");
    let group = get_node(&sandbox).node.gpus.remove(0);
    assert_eq!(
        (group.model.as_deref(), group.count, group.memory_mb),
        (Some("a100"), 4, Some(81_920))
    );
    write_file(&sandbox, "system/nvml/0/pid", 1);
    sandbox.submit_job("--gres=gpu:a100:2 -c 1 -o pair", PRINT_GPUS_SCRIPT);
    assert_eq!(wait_for_file(&sandbox, "pair"), "2,3");
}

#[test]
#[ignore = "needs root"]
fn personal_daemons_never_allocate_the_same_gpu() {
    let sandbox = Sandbox::for_all_users();
    install_fake_nvml(&sandbox, 2, get_unique_serial(&sandbox));
    let run_personal = |user: User, line: &str| {
        sandbox
            .run_shell_as(user, &format!("export SLOTWISE_HOME=$WORK/{user:?}; {line}"))
            .assert_success()
    };
    let submit = |user, name: &str| {
        run_personal(
            user,
            &format!("sbatch --gres=gpu:1 -c 1 -o {name} --wrap '{PRINT_GPUS_SCRIPT}'"),
        )
    };
    submit(User::Bin, "first");
    assert_eq!(wait_for_file(&sandbox, "first"), "0");
    // The GPU lock belongs to the job, so it outlives the daemon.
    run_personal(User::Bin, "slotwise stop");
    submit(User::Daemon, "second");
    let second = wait_for_file(&sandbox, "second");
    let nodes = run_personal(User::Daemon, "slotwise nodes; slotwise stop");
    assert_eq!(second, "1");
    assert!(nodes.contains("another Slotwise daemon"), "{nodes}");
}

#[test]
fn idle_gpus_warn_once_and_missing_readings_never() {
    let sandbox = create_nvidia_sandbox(4, "[jobs.idle_gpus]\nwarn_after = 1\n");
    write_file(&sandbox, "system/nvml/0/busy", 0);
    write_file(&sandbox, "system/nvml/1/busy", 80);
    let jobs = ["idle", "busy", "unread"].map(|name| {
        let job =
            sandbox.submit_job(&format!("--gres=gpu:1 -o {name}"), "echo began; wait_until go");
        wait_for_file(&sandbox, name);
        job
    });
    wait_for(
        || sandbox.get_job(jobs[0]).run.clone().unwrap().gpus_idle,
        |idle| idle.is_some_and(|duration| duration.0 >= 3),
    );
    sandbox.release_barrier("go");
    let usage =
        jobs.map(|job| sandbox.wait_for_state(job, JobState::Completed).end.clone().unwrap().usage);
    assert_eq!(usage.map(|usage| usage.gpu_busy), [Some(0.0), Some(0.8), None]);
    assert_eq!(usage[1].peak_gpu_memory_mb, Some(2048));
    assert_eq!(
        ["idle", "busy", "unread"].map(|name| sandbox.read_file(name).matches("warning").count()),
        [1, 0, 0]
    );
}

#[test]
fn job_that_only_encodes_or_decodes_video_is_not_idle() {
    let sandbox = create_nvidia_sandbox(4, "[jobs.idle_gpus]\nwarn_after = 1\ncancel_after = 2\n");
    for (file, percent) in [("0/nvenc", 40), ("1/nvdec", 40), ("2/nvenc", 0), ("2/nvdec", 0)] {
        write_file(&sandbox, &format!("system/nvml/{file}"), percent);
    }
    (0..3).for_each(|gpu_index| write_file(&sandbox, &format!("system/nvml/{gpu_index}/busy"), 0));
    let [encoding, decoding, idle] = ["0", "1", "2"].map(|index| {
        let script = "echo $CUDA_VISIBLE_DEVICES > gpu$SLURM_JOB_NAME; wait_until go";
        let job = sandbox.submit_job(&format!("--gres=gpu:1 -J {index} -o log{index}"), script);
        sandbox.wait_for_text(&format!("gpu{index}"), index);
        job
    });
    sandbox.wait_for_state(idle, JobState::Cancelled);
    sandbox.release_barrier("go");
    for job in [encoding, decoding] {
        sandbox.wait_for_state(job, JobState::Completed);
    }
    assert_eq!([sandbox.read_file("log0"), sandbox.read_file("log1")], ["", ""]);
}

#[test]
fn idle_gpu_warning_reaches_salloc_and_srun() {
    let sandbox = create_nvidia_sandbox(2, "[jobs.idle_gpus]\nwarn_after = 1\n");
    (0..2).for_each(|gpu_index| write_file(&sandbox, &format!("system/nvml/{gpu_index}/busy"), 0));
    let commands = ["salloc", "srun"];
    let start = |command| {
        sandbox.build_shell(&format!("{command} -G 1 wait_until go 2> {command}")).spawn().unwrap()
    };
    let running = commands.map(start);
    for command in commands {
        wait_for(
            || sandbox.read_file(command),
            |output| output.contains("has left its GPUs unused"),
        );
    }
    sandbox.release_barrier("go");
    assert_eq!(running.map(|mut child| child.wait().unwrap().success()), [true; 2]);
}

#[test]
fn idle_gpu_jobs_are_cancelled_unless_exempt() {
    let rules = "[qos.debug]\nusers = ['*']\n[jobs.idle_gpus]\nwarn_after = 1\ncancel_after = 2\nexempt_qos = ['debug']\n";
    let sandbox = create_nvidia_sandbox(2, rules);
    (0..2).for_each(|gpu_index| write_file(&sandbox, &format!("system/nvml/{gpu_index}/busy"), 0));
    let exempt = sandbox.submit_job("--gres=gpu:1 --qos=debug -o exempt", "wait_until go");
    let idle = sandbox.wait_for_state(
        sandbox.submit_job("--gres=gpu:1 -o idle", "wait_until go"),
        JobState::Cancelled,
    );
    assert!(get_end_cause(&idle).contains("unused"), "{idle:?}");
    assert!(
        sandbox.read_file("idle").contains("will be cancelled"),
        "{}",
        sandbox.read_file("idle")
    );
    assert_eq!(
        (sandbox.get_job(exempt).state, &*sandbox.read_file("exempt")),
        (JobState::Running, "")
    );
}

#[test]
fn amd_gpus_are_detected_and_monitored() {
    let sandbox = Sandbox::new();
    let (kfd, serial) = ("system/sys/class/kfd/kfd", get_unique_serial(&sandbox));
    write_file(&sandbox, &format!("{kfd}/topology/nodes/0/gpu_id"), 0);
    for (node, minor) in [(1, 128), (2, 129)] {
        write_file(&sandbox, &format!("{kfd}/topology/nodes/{node}/gpu_id"), serial + node);
        write_file(
            &sandbox,
            &format!("{kfd}/topology/nodes/{node}/properties"),
            format!("simd_count 416\ndrm_render_minor {minor}\n"),
        );
        write_file(
            &sandbox,
            &format!("system/sys/class/drm/renderD{minor}/device/product_name"),
            "AMD Instinct MI210\n",
        );
        write_file(
            &sandbox,
            &format!("system/sys/class/drm/renderD{minor}/device/mem_info_vram_total"),
            68_702_699_520_u64,
        );
        write_file(
            &sandbox,
            &format!("{kfd}/proc/1/vram_{}", serial + node),
            if node == 1 { 4096 } else { 0 },
        );
    }
    let sandbox = sandbox.with_daemon(&[], "");
    let group = get_node(&sandbox).node.gpus.remove(0);
    assert_eq!(
        (group.model.as_deref(), group.count, group.memory_mb),
        (Some("mi210"), 2, Some(65_536))
    );
    sandbox.submit_job(
        "--gres=gpu:mi210:1 -o out",
        "echo $ROCR_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES",
    );
    assert_eq!(wait_for_file(&sandbox, "out"), "1 0");
}
