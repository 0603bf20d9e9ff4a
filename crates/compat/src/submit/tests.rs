//! Tests that realistic job scripts and options produce the expected submissions.

use std::ffi::OsString;
use std::fs;

use slotwise_api::Submit;
use slotwise_core::{Cpus, Memory, hostlist};
use slotwise_formats::{array, constraint, dependency, duration, gres};
use slotwise_model::Bytes;

use super::Submission;
use super::environment::PasswdEntry;
use super::script::Script;
use crate::failure::Failure;
use crate::parsers::mail;
use crate::pbs::qsub;
use crate::slurm::sbatch;
use crate::{job, timestamp};

const SCRIPT_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/job-scripts");

/// `readings.txt` lists each script's name, followed by the expected output of
/// [`describe_submission`].
#[test]
fn sample_scripts_match_expected_descriptions() {
    let expectations = fs::read_to_string(format!("{SCRIPT_DIRECTORY}/readings.txt")).unwrap();
    let mut unchecked_files: Vec<OsString> =
        fs::read_dir(SCRIPT_DIRECTORY).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    for entry in expectations.split("\n\n") {
        let (name, expected) = entry.trim_end().split_once('\n').unwrap();
        let describe = if name.ends_with(".pbs") { describe_qsub } else { describe_sbatch };
        let content = fs::read(format!("{SCRIPT_DIRECTORY}/{name}")).unwrap();
        assert_eq!(describe("", &content), expected, "{name}");
        unchecked_files.retain(|other| other != name);
    }
    unchecked_files.sort();
    assert_eq!(unchecked_files, [".gitattributes", "readings.txt"]);
}

#[test]
fn windows_line_endings_and_bom_are_normalized() {
    let normalize = |content: &[u8]| Script::new("job".into(), content).map(|script| script.text);
    let content = "\u{feff}#!/bin/sh\r\n#SBATCH -t 5\r\nprintf 'a\rb'\r\n";
    assert_eq!(normalize(content.as_bytes()).unwrap(), b"#!/bin/sh\n#SBATCH -t 5\nprintf 'a\rb'\n");
    assert!(normalize(b"\xff\xfe#\0!\0").unwrap_err().to_string().contains("UTF-16"));
    assert!(normalize(b"#!/bin/sh\rtrue\r").unwrap_err().to_string().contains("carriage returns"));
}

#[test]
fn command_line_overrides_directives() {
    let script = b"#!/bin/sh\n#SBATCH --mem=8G -t 5 --array=1-TASKS -J old\ntrue";
    assert_eq!(
        describe_sbatch("--mem-per-cpu=1G -a 1-2 --job=new", script),
        "name=new; time=00:05:00; memory=PerCpu(1024); array=1-2"
    );
}

#[test]
fn task_cpu_and_gpu_options_resolve_to_per_node_amounts() {
    let cases = [
        ("-n 6 -N 2 -c 4", "nodes=2; cpus=12; tasks=6"),
        ("-n 5 --ntasks-per-node 2", "nodes=3; cpus>=2; tasks=5"),
        ("-G a100:3 -N 2", "nodes=2; gpus=a100:2"),
        ("-n 4 --gpus-per-task 2 --cpus-per-gpu 3", "cpus=24; gpus=8; tasks=4"),
        ("-n 4 --ntasks-per-gpu 2", "cpus>=4; gpus=2; tasks=4"),
        ("-w n[1-3] --mincpus 2 --gres=none", "nodes=3; cpus=2"),
        ("-n 5 -N 2 --ntasks-per-node 2", "error: --ntasks exceeds 2 nodes × 2 tasks per node"),
        ("--gres=fpga,gpu:2,nic:ib:1K,tmp:0 -G3", "gpus=3; gres=fpga:1,nic:ib:1024"),
        ("--mem-per-gpu 1G", "error: --mem-per-gpu needs a GPU"),
    ];
    for (options, expected) in cases {
        assert_eq!(
            describe_sbatch(options, b"#!/bin/sh").trim_start_matches("name=sbatch; "),
            expected
        );
    }
}

#[test]
fn malformed_directives_produce_warnings() {
    let count_warnings = |lines: &str| {
        describe_sbatch("", format!("#!/bin/sh\n{lines}").as_bytes()).lines().count() - 1
    };
    for malformed in
        ["#sbatch -t 5", "#SBTACH -t 5", "#!SBATCH -t 5", "\t#SBATCH -t 5", "#SBATCH -o $(id)"]
    {
        assert_eq!(count_warnings(malformed), 1, "{malformed}");
    }
    let intentional =
        ["##SBATCH -t 5", "# sbatch -t 5 job.sh", "#note -t 5", "sbatch <<E\n#SBATCH -t 5\nE"];
    assert_eq!(intentional.map(count_warnings), [0; 4]);
    assert_eq!(count_warnings(&format!("true\n{}", "#SBATCH -t 5\n".repeat(1000))), 10);
}

#[test]
fn directive_errors_include_line_number() {
    let errors = [
        ("-J 'open", "the quote ' is not closed"),
        ("\u{2013}-time=5", "Invalid directive found in batch script: \u{2013}-time=5"),
        ("--frob", "unrecognized option '--frob'"),
        ("-n", "option '--ntasks' requires an argument"),
        ("--help", "this option belongs on the command line"),
    ];
    for (directive, cause) in errors {
        let script = format!("#!/bin/sh\n\n#SBATCH {directive}\n");
        assert_eq!(describe_sbatch("", script.as_bytes()), format!("error: job line 3: {cause}"));
    }
}

#[test]
fn last_pbs_option_wins_but_the_first_value_of_a_resource_does() {
    let script = b"#!/bin/sh\n#PBS -N first -l ncpus=2\n#PBS -N second -l ncpus=4,walltime=60\n";
    assert_eq!(
        describe_sbatch("", script),
        "name=second; time=00:01:00; cpus=2\n\
         warning: -l ncpus=4 has no effect: an earlier directive sets that resource"
    );
    assert_eq!(describe_sbatch("--ignore-pbs", script), "name=sbatch");
    assert!(describe_qsub("-l ncpus=8", script).starts_with("name=second; time=00:01:00; cpus=8;"));
}

#[test]
fn quoted_commas_stay_in_a_pbs_value() {
    for option in [r#"-v A=1,RTYPE="x,y""#, "-vRTYPE='x,y'", r#"-v "A=1,RTYPE='x,y'""#] {
        let description = describe_qsub("", format!("#PBS {option}\n").as_bytes());
        assert!(description.ends_with("; RTYPE=x,y"), "{option}: {description}");
    }
    let script = br#"#PBS -l select="1:ncpus=3" -W max_run_subjobs="2" -J 1-9"#;
    assert!(describe_qsub("", script).contains("cpus=3; array=1-9%2;"));
}

#[test]
fn qsub_reads_directives_with_the_given_prefix() {
    assert!(describe_qsub("-C #MY", b"#PBS -N other\n#MY -N mine\n").starts_with("name=mine;"));
}

fn describe_sbatch(options: &str, script: &[u8]) -> String {
    describe_submission(
        sbatch::parse_submission(split_args(options), || Script::new("job".into(), script))
            .map(|it| it.1),
    )
}

fn describe_qsub(options: &str, script: &[u8]) -> String {
    describe_submission(
        qsub::parse_submission(split_args(options), || Script::new("job".into(), script))
            .map(|it| it.1),
    )
}

fn split_args(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(OsString::from).collect()
}

/// Describes the attributes that differ from a default job, followed by each warning.
fn describe_submission(submission: Result<Submission, Failure>) -> String {
    let Submission { submit, warnings, licenses } = match submission {
        Ok(submission) => submission,
        Err(failure) => return format!("error: {failure}"),
    };
    let attributes =
        [describe_request(&submit), vec![("licenses", licenses)], describe_launch(&submit)]
            .concat();
    let attributes =
        attributes.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?)));
    let warnings = warnings.iter().map(|warning| format!("\nwarning: {warning}"));
    attributes.collect::<Vec<_>>().join("; ") + &warnings.collect::<String>()
}

type Attributes = Vec<(&'static str, Option<String>)>;

fn to_nonempty_string(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty())
}

fn describe_request(Submit { job, .. }: &Submit) -> Attributes {
    let request = &job.request;
    let model = request.gpu_model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
    vec![
        ("name", to_nonempty_string(Some(&job.name))),
        ("account", to_nonempty_string(job.account.as_ref())),
        ("qos", to_nonempty_string(job.qos.as_ref())),
        ("partition", to_nonempty_string(Some(job::join_names(&job.partitions)))),
        ("time", job.time_limit.map(duration::format_padded)),
        ("nodes", to_nonempty_string((request.nodes > 1).then_some(request.nodes))),
        match request.cpus {
            Cpus::Exactly(cpus) => ("cpus", to_nonempty_string(Some(cpus))),
            Cpus::Share { at_least } => {
                ("cpus>", to_nonempty_string((at_least > 1).then_some(at_least)))
            }
        },
        ("memory", (request.memory != Memory::Share).then(|| format!("{:?}", request.memory))),
        ("gpus", (request.gpus > 0).then(|| format!("{model}{}", request.gpus))),
        ("gres", to_nonempty_string(Some(gres::format_list(request.gres.clone())))),
        ("exclusive", to_nonempty_string(request.exclusive.then_some(true))),
        ("constraint", request.constraint.as_ref().map(constraint::format_constraint)),
        ("exclude", to_nonempty_string(Some(hostlist::compress(&request.exclude)))),
        ("array", job.array.as_ref().map(array::format_array)),
        (
            "dependency",
            job.dependency.as_ref().map(|it| dependency::format_dependency(it, |_| String::new())),
        ),
        ("begin", to_nonempty_string(job.begin.map(|time| time - timestamp::now()))),
        ("nice", to_nonempty_string((job.nice != 0).then_some(job.nice))),
        ("requeue", to_nonempty_string(job.no_requeue.then_some(false))),
    ]
}

fn describe_launch(Submit { details, payload, .. }: &Submit) -> Attributes {
    let (submit_dir, home) =
        (details.submit_dir.to_string(), PasswdEntry::from_effective_uid().home);
    let path = |path: Option<&Bytes>| Some(path?.to_string().replace(&submit_dir, "."));
    let work_dir =
        if details.work_dir.as_path() == home { "HOME".into() } else { details.work_dir.clone() };
    let get_variable = |name: &str| {
        let prefix = format!("{name}=");
        payload
            .environment
            .iter()
            .find_map(|it| Some(it.to_string().strip_prefix(&prefix)?.to_owned()))
    };
    let warning = details
        .warning
        .map(|it| format!("{}{}@{}", if it.to_shell { "B:" } else { "" }, it.signal, it.before.0));
    let mail = details
        .mail
        .as_ref()
        .map(|it| format!("{} to {}", mail::format_slurm_types(it), it.to.join(",")));
    vec![
        ("tasks", to_nonempty_string(details.tasks.count)),
        ("dir", path(Some(&work_dir)).filter(|dir| dir != ".")),
        ("out", path(details.stdout.as_ref())),
        ("err", path(details.stderr.as_ref())),
        ("append", to_nonempty_string(details.append.then_some(true))),
        ("signal", warning),
        ("mail", mail),
        ("comment", details.comment.clone()),
        ("wckey", details.wckey.clone()),
        ("export", get_variable("SLURM_EXPORT_ENV")),
        ("RTYPE", get_variable("RTYPE")),
    ]
}
