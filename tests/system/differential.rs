//! Runs the same commands against Slotwise and a real Slurm with the same hardware and
//! configuration.

use std::path::Path;
use std::process::Command;
use std::thread;

use crate::harness::{CommandOutput, Sandbox};
use crate::lab::SlurmLab;

const SCRIPT: &str = include_str!("differential.sh");
const RESOURCES_SCRIPT: &str = include_str!("differential_resources.sh");
const OPTIONS_SCRIPT: &str = include_str!("differential_options.sh");
/// The release whose output Slotwise reproduces.
const EMULATED_RELEASE: &str = "22.05";
const SLURM_COMMANDS: &str =
    "sbatch srun salloc squeue sinfo scancel scontrol sacct sacctmgr sprio sshare";
/// Separates a script's functions from its commands.
const COMMANDS_MARKER: &str = "\n# Commands\n";
/// What the script's polling helper prints on timeout. It fails the test even if both sides print
/// it.
const TIMEOUT_MESSAGE: &str = "never printed";

const HARDWARE: &str = "CPUs=8 RealMemory=16384";
const SLURM_SETTINGS: [&str; 5] = [
    "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
    "AccountingStorageTRES=gres/gpu,gres/gpu:a100",
    "AccountingStoreFlags=job_comment",
    "EnforcePartLimits=ALL",
    "PriorityType=priority/multifactor",
];
const POLICY: &str = "
    accounts = { root.users = ['root'], default.users = ['nobody'] }
    partitions.batch = { max_time = '7d', default_time = '1h', default_memory_per_cpu = '1G' }";

#[test]
fn output_status_and_job_environment_match_slurm() {
    let settings = SLURM_SETTINGS.map(|setting| ["--set", setting]).concat();
    let cluster = ["--nodes", "1", "--gpus", "2", "--shape", HARDWARE, "--accounting"];
    let slurm = SlurmLab::start(&[&cluster[..], &settings].concat());
    let slotwise = Sandbox::with_policy(&format!("NodeName=n1 {HARDWARE} Gres=gpu:a100:2"), POLICY);
    assert_same_transcript(SCRIPT, &slurm, &slotwise);
}

#[test]
fn options_have_the_same_effect_as_in_slurm() {
    let settings = SLURM_SETTINGS.map(|setting| ["--set", setting]).concat();
    let cluster = ["--nodes", "1", "--gpus", "4", "--shape", HARDWARE, "--accounting"];
    let slurm = SlurmLab::start(&[&cluster[..], &settings].concat());
    let slotwise = Sandbox::with_policy(&format!("NodeName=n1 {HARDWARE} Gres=gpu:a100:4"), POLICY);
    assert_same_transcript(OPTIONS_SCRIPT, &slurm, &slotwise);
}

/// `--help` ends the command once the option before it is recognized and has its value.
#[test]
fn every_option_in_slurms_help_is_recognized() {
    let (slurm, slotwise) = (SlurmLab::start(&["--nodes", "1", "--accounting"]), Sandbox::new());
    let mut failures = Vec::new();
    for command in SLURM_COMMANDS.split(' ') {
        let help = slurm.run_checked(&format!("{command} --help 2>&1 || true"));
        let options: Vec<&str> = help.lines().flat_map(parse_help_line).collect();
        assert!(options.len() >= 10, "{command}: {options:?}");
        for option in options {
            // `--help` is the value of an option that takes one, so it is given twice.
            let output = slotwise.run_shell(&format!("{command} {option} --help --help"));
            if output.code != Some(0) {
                failures.push(format!("{command} {option}: {}", output.stderr));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Returns the option names that begin a line such as `  -t, --time=minutes   time limit`.
fn parse_help_line(line: &str) -> impl Iterator<Item = &str> {
    let is_option_column = line.len() - line.trim_start().len() < 10;
    let words = line.split([' ', ',']).filter(|word| !word.is_empty() && *word != "or");
    let names = words.take_while(move |word| is_option_column && word.starts_with('-'));
    let names = names.filter_map(|word| word.split(['=', '[', ':', '<']).next());
    names.filter(|name| name.trim_start_matches('-').starts_with(char::is_alphabetic))
}

#[test]
fn licenses_and_generic_resources_match_slurm() {
    let hardware = format!("{HARDWARE} Gres=fpga:3,nic:ib:2,nic:eth:1,scratch:4G");
    let resource_settings = [
        "GresTypes=gpu,fpga,nic,scratch",
        "Licenses=ansys:2048,matlab:3",
        "AccountingStorageTRES=gres/fpga,gres/nic,gres/nic:eth,gres/nic:ib,gres/scratch,\
         license/ansys,license/matlab",
    ];
    let mut options = vec!["--nodes", "1", "--gpus", "0", "--shape", &hardware, "--accounting"];
    options
        .extend(SLURM_SETTINGS.iter().chain(&resource_settings).flat_map(|line| ["--set", line]));
    let policy = format!("{POLICY}\nlicenses = {{ ansys = 2048, matlab = 3 }}");
    let slotwise = Sandbox::with_policy(&format!("NodeName=n1 {hardware}"), &policy);
    assert_same_transcript(RESOURCES_SCRIPT, &SlurmLab::start(&options), &slotwise);
}

/// A line of a script, without its release marker.
struct Case<'a> {
    command: &'a str,
    is_compared: bool,
}

/// Returns `None` for a comment, and for a line that `release` does not run.
fn parse_case<'a>(line: &'a str, release: &str) -> Option<Case<'a>> {
    if let Some(command) = line.strip_prefix(&format!("@{EMULATED_RELEASE} ")) {
        return Some(Case { command, is_compared: release.starts_with(EMULATED_RELEASE) });
    }
    let marked = line.strip_prefix("@since ").and_then(|rest| rest.split_once(' '));
    let (first_release, command) = marked.unwrap_or(("", line));
    let is_run = release >= first_release && !line.is_empty() && !line.starts_with('#');
    is_run.then_some(Case { command, is_compared: true })
}

/// Runs each command of `script` on both sides, with the functions of [`SCRIPT`].
fn assert_same_transcript(script: &str, slurm: &SlurmLab, slotwise: &Sandbox) {
    let (functions, _) = SCRIPT.split_once(COMMANDS_MARKER).expect("two parts");
    let (_, rest) = script.split_once(COMMANDS_MARKER).expect("two parts");
    let release = slurm.run_checked("sinfo --version | cut -d ' ' -f 2");
    let cases = || rest.lines().filter_map(|line| parse_case(line, &release));
    let transcript = |bash: &(dyn Fn() -> Command + Sync), work_directory: &Path| -> Vec<String> {
        cases()
            .map(|case| {
                run_script(bash(), &format!("{functions}\n{}", case.command), work_directory)
            })
            .collect()
    };
    let (expected, actual) = thread::scope(|scope| {
        let expected =
            scope.spawn(|| transcript(&|| slurm.build_command("bash"), &slurm.work_dir()));
        let actual = transcript(&|| slotwise.build_command("bash"), &slotwise.resolve_path("work"));
        (expected.join().expect("Slurm's answers"), actual)
    });

    let differing = cases().zip(expected.iter().zip(&actual)).filter(|(case, (a, b))| {
        (case.is_compared && a != b) || b.contains(TIMEOUT_MESSAGE) || a.contains(TIMEOUT_MESSAGE)
    });
    let report = |(Case { command: line, .. }, (expected, actual))| {
        format!("$ {line}\n--- Slurm\n{expected}\n--- Slotwise\n{actual}\n")
    };
    let differences: Vec<String> = differing.map(report).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

/// Returns stdout, the exit code and the last line of stderr. Only the last line is compared,
/// because Slotwise prints the cause before Slurm's message.
fn run_script(mut bash: Command, script: &str, work_directory: &Path) -> String {
    bash.env("TZ", "UTC").args(["-c", script]);
    let output = CommandOutput::capture(bash);
    let last_error = output.stderr.lines().last().unwrap_or_default();
    let result = format!("{}\n[{:?}] {last_error}", output.stdout, output.code);
    result.replace(&*work_directory.to_string_lossy(), "WORK")
}
