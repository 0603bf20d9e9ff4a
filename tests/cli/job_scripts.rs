//! Runs the scripts in `crates/compat/job-scripts` on a node that satisfies their requests.

use crate::harness::Sandbox;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/crates/compat/job-scripts");
const NODE: &str = "NodeName=n1 CPUs=32 RealMemory=512000 Features=gpu,v100,a100 \
    Gres=gpu:a100:8,gpu:NVIDIA_L40S:4,gpu:nvidia_h100_80gb_hbm3_1g.10gb:1,gpu:tesla-k80:1";
const ACCOUNTS: &str = "course-2024 second m0000_g def-alice PROJ0001";
const QOS: &str = "batch preempt public";
const PARTITIONS: &str = "compute shared killable normal bigmem debug short_cpuQ gpu";

/// Script name prefix, extra submission options, and a glob for an output file.
const RUNS: [(&str, &str, &str); 29] = [
    ("s01", "", "n1-*.out"),
    ("s02", "", "align-*.o"),
    ("s03", "-a 126", "sort126-*.out"),
    ("s04", "", "both.log"),
    ("s05", "", "log.o*"),
    ("s06", "", "[0-9]*.out"),
    ("s07", "", "slurm-*.out"),
    ("s08", "", "fit.*.out"),
    ("s09", "", "logs/run-*_0.out"),
    ("s10", "", "slurm-*.out"),
    ("s11", "-x ''", "slurm_logs/s11-mig-slice.sh-*_8.out"),
    ("s12", "", "slurm-*_20.out"),
    ("s13", "", "part_099.out"),
    ("s14", "", "out-*_19-SC_%a.txt"),
    ("s15", "", "slurm-*.out"),
    ("s16", "-N 1", "slurm-*.out"),
    ("s17", "-b now", "slurm-*.out"),
    ("s18", "", "'$HOME/logs/${JOB_NAME}'-*.out"),
    ("s19", "", "hub_spawner_*.log"),
    ("s20", "", "slurm-*_11.out"),
    ("s21", "", "slurm-*.out"),
    ("s22", "", "log/slurm-*_13.out"),
    ("s23", "", "slurm-*.out"),
    ("p01", "", "forecast.o*"),
    ("p02", "", "logs/*.n1.OU"),
    ("p03", "", "p03-pro-gpu-array.pbs.o*.17"),
    ("p04", "", "anneal.o*"),
    ("p05", "", "sweep.o*.8"),
    ("p06", "", "plain.o*"),
];

const REJECTIONS: [(&str, &str); 4] = [
    ("s11", "Invalid node name specified"),
    ("s16", "Requested node configuration is not available"),
    ("s24", "mutually exclusive"),
    ("s25", "Invalid job array specification"),
];

fn create_sandbox() -> Sandbox {
    let declare = |table: &str, names: &str| -> String {
        names.split(' ').map(|name| format!("{table}.{name}.users = ['*']\n")).collect()
    };
    let rules =
        [declare("accounts", ACCOUNTS), declare("qos", QOS), declare("partitions", PARTITIONS)];
    let policy = format!("{}partitions.main.default = true", rules.concat());
    let sandbox = Sandbox::with_policy(NODE, &(policy + "\njobs.sendmail = '/bin/true'"));
    sandbox.run_checked(&format!("mkdir scripts; cp '{SCRIPTS}'/[ps][0-9]* scripts"));
    sandbox
}

#[test]
fn each_script_runs_and_writes_its_output_file() {
    let sandbox = create_sandbox();
    for (script, options, file) in RUNS {
        let submit = if script.starts_with('p') { "qsub -W block=true" } else { "sbatch -W" };
        let run = format!("mkdir -p {script}/log; cd {script}; {submit} {options}");
        sandbox.run_checked(&format!("{run} ../scripts/{script}*; grep '^job [0-9]' {file}"));
    }
}

#[test]
fn invalid_script_is_rejected() {
    let sandbox = create_sandbox();
    for (script, message) in REJECTIONS {
        sandbox.run_shell(&format!("sbatch scripts/{script}*")).assert_failure(message);
    }
    assert_eq!(sandbox.run_checked("sacct -n"), "");
}
