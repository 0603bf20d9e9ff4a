//! `qsub`, `qstat` and the rest, as workflow tools call them.

use serde_json::{Value, json};
use slotwise_core::JobId;
use slotwise_model::JobState::{Cancelled, Completed, Failed, Running};

use crate::harness::{Sandbox, wait_for};

const NODE: &str = "NodeName=n1 CPUs=4 RealMemory=4096 Gres=gpu:a100:2";

fn run_json(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.run_checked(command)).unwrap()
}

#[test]
fn job_runs_in_home_with_pbs_variables_and_writes_to_the_submit_directory() {
    let sandbox = Sandbox::with_node(NODE);
    let script = "#PBS -N calc -S /bin/bash -l select=2:ncpus=2:mem=1gb:ngpus=1 -v A,B='2,3'
        [[ $PWD == ~ ]] && cd $PBS_O_WORKDIR
        echo $PBS_JOBID $NCPUS $OMP_NUM_THREADS $CUDA_VISIBLE_DEVICES $A$B$C $(cat $PBS_NODEFILE); ls calc.*
        echo oops >&2; exit 3";
    sandbox.install_script("job", script);
    let outcome = sandbox.run_shell("A=1 C=3 qsub -W block=true ../bin/job");
    assert_eq!((outcome.code, &*outcome.stdout), (Some(3), "1.n1"), "{outcome:?}");
    assert_eq!(sandbox.read_file("calc.o1"), "1.n1 2 2 0,1 12,3 n1 n1\ncalc.e1\ncalc.o1");
    assert_eq!(sandbox.read_file("calc.e1"), "oops");

    let job = &run_json(&sandbox, "qstat -x -f -F json 1.n1")["Jobs"]["1.n1"];
    assert_eq!((&job["job_state"], &job["Exit_status"]), (&json!("F"), &json!(3)));
    assert_eq!(job["Resource_List"]["mem"], "2048mb");
    assert_eq!(
        [sandbox.run_shell("qstat 1").code, sandbox.run_shell("qstat 9").code],
        [Some(35), Some(153)]
    );
    assert_eq!(
        [sandbox.run_shell("qdel 1").code, sandbox.run_shell("qdel 9").code],
        [Some(35), Some(153)]
    );
    assert_eq!(sandbox.run_checked("qstat"), "");
}

#[test]
fn chunk_may_name_its_host() {
    let sandbox = Sandbox::with_node(NODE);
    for (valid, invalid) in [("nodes=n1:ppn=2", "nodes=n2"), ("select=1:host=n1", "select=host=n2")]
    {
        sandbox.run_checked(&format!("qsub -h -l {valid} -- true"));
        sandbox.run_shell(&format!("qsub -l {invalid} -- true")).assert_failure("no node named n2");
    }
    assert_eq!(sandbox.run_checked("squeue -S i -ho '%n %C'"), "n1 2\nn1 1");
}

#[test]
fn interactive_job_is_a_login_shell_on_a_terminal() {
    let sandbox = Sandbox::with_node(NODE);
    let input = "test -t 0 && echo $PBS_JOBID $PBS_ENVIRONMENT > $PBS_O_WORKDIR/seen; exit";
    sandbox.run_checked(&format!("echo '{input}' | script -qec 'qsub -I -l ncpus=2' /dev/null"));
    assert_eq!(sandbox.read_file("seen"), "1.n1 PBS_INTERACTIVE");
}

#[test]
fn output_can_be_joined_or_sent_to_a_directory() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("mkdir logs; echo 'echo a; echo b >&2' > job");
    sandbox.run_checked(
        "for to in '-j oe -o host:100%j' '-o logs -e logs/'; do qsub -W block=true $to job; done",
    );
    assert_eq!(
        ["100%j", "logs/2.n1.OU", "logs/2.n1.ER"].map(|file| sandbox.read_file(file)),
        ["a\nb", "a", "b"]
    );
}

#[test]
fn array_is_listed_as_one_job_unless_tasks_are_requested() {
    let sandbox = Sandbox::with_node(NODE);
    assert_eq!(
        sandbox.run_checked("echo 'wait_until go$PBS_ARRAY_INDEX' | qsub -V -J 1-4%1"),
        "1[].n1"
    );
    sandbox.release_barrier("go1");
    sandbox.wait_for_state(JobId(1).task(2), Running);
    let states = |options: &str| {
        sandbox.run_checked(&format!("qstat {options} | awk 'NR > 2 {{ print $1, $5 }}'"))
    };
    assert_eq!(states(""), "1[].n1 B");
    assert_eq!(states("-t"), "1[].n1 B\n1[1].n1 X\n1[2].n1 R\n1[3].n1 Q\n1[4].n1 Q");
    assert_eq!(states("'1[3]'"), "1[3].n1 Q");
    sandbox.run_checked("qdel '1[3].n1'");
    sandbox.wait_for_state(JobId(1).task(3), Cancelled);
    sandbox.run_checked("qdel '1[]'");
    sandbox.wait_for_empty_queue();
}

#[test]
fn holds_and_dependencies_show_with_the_schedulers_comment() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox
        .run_checked("first=$(echo false | qsub -h); echo true | qsub -W depend=afternotok:$first");
    sandbox.run_checked("echo true | qsub -a 209903010800; qhold 3; qrls 3");
    assert_eq!(sandbox.run_checked("qselect -s H; qselect -s W"), "1.n1\n2.n1\n3.n1");
    assert!(
        sandbox.run_checked("qstat -s 1").ends_with("H   -- \n   Not Running: held by its owner")
    );
    let full = sandbox.run_checked("qstat -f main");
    assert!(full.contains("Job Id: 1.n1\n") && full.contains("\n    comment = Not Running: held"));
    let count_jobs = |line| run_json(&sandbox, line)["Jobs"].as_object().unwrap().len();
    assert_eq!([count_jobs("qstat -f -F json"), count_jobs("qstat -f -F json -u bin")], [3, 0]);
    assert!(sandbox.run_checked("qstat -s1 1").ends_with("H   --  Not Running: held by its owner"));
    assert!(sandbox.run_checked("qstat -B -f").starts_with("Server: n1\n"));
    assert_eq!(sandbox.run_checked("qstat -f @n1"), full);

    sandbox.run_checked("qrls 1.n1");
    sandbox.wait_for_state(JobId(1), Failed);
    sandbox.wait_for_state(JobId(2), Completed);
}

#[test]
fn pbsnodes_shows_free_resources_and_takes_a_node_offline() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("echo 'wait_until go' | qsub -V -l nodes=1:ppn=3:gpus=1,mem=1gb");
    let free = || run_json(&sandbox, "pbsnodes -aSj -F json")["nodes"]["n1"].clone();
    let node = wait_for(free, |node| node["ncpus f/t"] == "1/4");
    assert_eq!((&node["ngpus f/t"], &node["mem f/t"]), (&json!("1/2"), &json!("3gb/4gb")));
    sandbox.run_checked("pbsnodes -o -C 'new fan' n1");
    let full = sandbox.run_checked("pbsnodes -a");
    assert!(
        full.contains("     state = offline\n") && full.contains("comment = new fan"),
        "{full}"
    );
    assert_eq!(sandbox.run_checked("pbsnodes -r n1; pbsnodes -l"), "");
}

#[test]
fn job_whose_dependency_fails_is_deleted() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("qsub -W block=true -- true; qsub -h -- false");
    sandbox.run_checked("qsub -W depend=afterok:1,afterok:2.n1,umask=077 -- true; qrls 2");
    sandbox.wait_for_state(JobId(3), Cancelled);
    let blocked = sandbox.run_shell("qsub -W depend=afterok:2,block=true -- true");
    assert_eq!(blocked.code, Some(3), "{blocked:?}");
}

#[test]
fn thread_variables_describe_the_first_chunk() {
    let sandbox = Sandbox::with_node(NODE);
    let cases = [
        ("-l select=2:ncpus=2:mpiprocs=2:ompthreads=1", "1\n1"),
        ("-l select=1:ncpus=3+1:ncpus=1", "3\n3"),
        ("-V", "1\n1"),
    ];
    for (options, expected) in cases {
        sandbox.run_checked(&format!(
            "NCPUS=9 qsub -W block=true -o out {options} -- printenv NCPUS OMP_NUM_THREADS"
        ));
        assert_eq!(sandbox.read_file("out"), expected, "{options}");
    }
}

#[test]
fn qrls_releases_only_the_named_hold_types_and_qdel_skips_malformed_ids() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked("qsub -h -a 209903010800 -- true; qrls -h o 1");
    assert_eq!(sandbox.run_checked("qselect -h u"), "1.n1");
    assert_eq!(sandbox.run_checked("qrls -h u 1; qhold -h n 1; qselect -h n"), "1.n1");
    sandbox.run_shell("qdel x 1").assert_failure("illegally formed job identifier: x");
    sandbox.wait_for_state(JobId(1), Cancelled);
}

#[test]
fn qselect_compares_attributes() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.run_checked(
        "qsub -h -P one -p -5 -r n -l ncpus=2,mem=1gb,walltime=600 -- true
         qsub -J 1-2 -a 209903010800 -l ncpus=4,mem=2gb -- true",
    );
    let cases = [
        ("-P one", "1.n1"),
        ("-p .lt.0", "1.n1"),
        ("-r y", "2[].n1"),
        ("-l ncpus.ge.2,mem.gt.1gb", "2[].n1"),
        ("-l walltime.eq.10:00", "1.n1"),
        ("-ta.gt.209801010000 -ta.lt.210001010000", "2[].n1"),
        ("-J -T -q @n1", "2[1].n1\n2[2].n1"),
        ("-H", ""),
    ];
    for (options, expected) in cases {
        assert_eq!(sandbox.run_checked(&format!("qselect {options}")), expected, "{options}");
    }
}

/// The expected rows have the layouts that OpenPBS prints.
#[test]
fn tables_have_the_columns_of_pbs() {
    let sandbox = Sandbox::with_policy(NODE, "partitions.workq.max_time = '12h'");
    sandbox.run_checked("qsub -h -N 'a|b' -l mem=2gb -- true; qsub -h -J 1-4 -- true; qdel '2[1]'");
    let cases = [
        (
            "qstat -Q",
            "workq                0     2 yes yes     0     0     2     0     0     0 Exec",
        ),
        ("qstat -B", "n1                   0     2     0     0     2     0     0     0 Active"),
        ("qstat -q", "workq              --      --    12:00:00  --      0     2   --   E R"),
        ("qstat -M 1", " 256mw "),
        ("qstat -f -F dsv 1", "Job Id: 1.n1|Job_Name=a\\|b|Job_Owner="),
        ("qstat -pJ", "       25 H workq"),
        (
            "pbsnodes -aSj",
            "n1              free                 0     0      0      4gb/4gb     4/4     0/0     2/2 --",
        ),
        (
            "pbsnodes -aS",
            "n1              free            --       --       n1              --              4gb       4       0       2 --",
        ),
    ];
    for (line, expected) in cases {
        let output = sandbox.run_checked(line);
        assert!(output.contains(expected), "{line}:\n{output}");
    }
    let list_ids =
        |options| sandbox.run_checked(&format!("qstat {options} | awk 'NR > 2 {{ print $1 }}'"));
    assert_eq!(
        ["'2[]' 1", "-E '2[]' 1", "-J"].map(list_ids),
        ["2[].n1\n1.n1", "1.n1\n2[].n1", "2[].n1"]
    );
}
