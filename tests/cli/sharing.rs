//! A multi-user daemon: authorization, and isolation between clients.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use slotwise_api::{ApiError, ClientError, Submit, limits};
use slotwise_core::{Duration, Job};
use slotwise_model::JobState::{Cancelled, Pending, Running};
use slotwise_model::{Bytes, LaunchOptions, Payload};

use crate::harness::User::{Bin, Daemon, Root};
use crate::harness::{Sandbox, wait_for};

const NODE: &str = "NodeName=box CPUs=2 RealMemory=4000";

#[test]
#[ignore = "needs root"]
fn only_the_owner_or_an_admin_modifies_a_job() {
    let sandbox = Sandbox::with_site_daemon(NODE, "");
    let running = sandbox.submit_job_as(Daemon, "-t 10", "wait_until go");
    let held = sandbox.submit_job_as(Daemon, "-H", "true");
    sandbox.wait_for_state(running, Running);
    for line in [
        "scancel 1",
        "scancel -s USR1 1",
        "scancel -u daemon",
        "scontrol requeue 1",
        "scontrol release 2",
        "scontrol update job=2 Name=mine",
        "scontrol update node=box state=drain reason=x",
        "slotwise policy reload",
        "slotwise stop",
        "sbatch --nice=-5 --wrap true",
    ] {
        sandbox.run_shell_as(Bin, line).assert_failure("ermission denied");
    }
    assert_eq!((sandbox.get_job(running).state, sandbox.get_job(held).state), (Running, Pending));

    sandbox
        .run_shell_as(Daemon, "scontrol update job=1 TimeLimit=20")
        .assert_failure("ermission denied");
    sandbox.run_shell_as(Daemon, "scontrol update job=1 TimeLimit=5").assert_success();
    sandbox
        .run_shell_as(Root, "scontrol update job=1 TimeLimit=20; scontrol hold 2")
        .assert_success();
    assert_eq!(sandbox.get_job(running).time_limit, Some(Duration::minutes(20)));
    for line in ["scontrol release 2", "scontrol hold 2"] {
        sandbox.run_shell_as(Daemon, line).assert_failure("ermission denied");
    }
    sandbox.run_shell_as(Daemon, "scancel 2; scontrol requeue 2").assert_success();
    assert_eq!(sandbox.get_reason_code(held), "JobHeldAdmin");

    sandbox.set_policy("admin_group = 'bin'");
    sandbox.run_checked("slotwise policy reload");
    sandbox.run_shell_as(Bin, "scancel 1").assert_success();
    assert_eq!(
        sandbox.wait_for_state(running, Cancelled).end.as_ref().unwrap().cancelled_by,
        Some(2)
    );
}

#[test]
#[ignore = "needs root"]
fn peer_credentials_identify_the_caller_and_state_is_private() {
    let policy = "accounts.physics.groups = ['daemon']";
    let sandbox = Sandbox::with_site_daemon(NODE, policy);
    let job = sandbox.get_job(sandbox.submit_job_as(Daemon, "-H", "echo hunter2"));
    assert_eq!((&*job.owner.name, &*job.account), ("daemon", "physics"));
    sandbox
        .run_shell_as(Bin, "USER=daemon LOGNAME=daemon sbatch -A physics --wrap true")
        .assert_failure("bin may not");
    let accounts = sandbox
        .run_shell_as(Bin, "sacctmgr -nP show user daemon withassoc format=account")
        .assert_success();
    assert_eq!(accounts, "physics");
    assert_eq!(
        sandbox
            .run_shell_as(Bin, "grep -rls hunter2 ../home; scontrol show job 1 | grep hunter2")
            .stdout,
        ""
    );
    assert_ne!(sandbox.run_checked("grep -rls hunter2 ../home"), "");

    let forged = Job { user: "daemon".into(), groups: vec!["daemon".into()], ..Job::default() };
    let id =
        sandbox.create_client().submit(Submit { job: forged, ..Submit::default() }).unwrap().id;
    assert_eq!(
        (&*sandbox.get_job(id).owner.name, &*sandbox.get_job(id).account),
        ("root", "default")
    );
}

#[test]
#[ignore = "needs root"]
fn stalled_connections_of_one_user_do_not_block_others() {
    let sandbox = Sandbox::with_site_daemon(NODE, "");
    let file_limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let file_limit = rustix::process::Rlimit { current: file_limit.maximum, ..file_limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, file_limit).unwrap();
    let stalled = |number| {
        let mut stream = UnixStream::connect(sandbox.resolve_path("home/socket")).unwrap();
        let path = ["jobs/submit", "jobs/list"][number % 2];
        let _ = write!(stream, "POST /v1/{path} HTTP/1.1\r\nContent-Length: 100\r\n\r\n{{");
        stream
    };
    let connections: Vec<UnixStream> = (0..limits::MAX_CONNECTIONS + 10).map(stalled).collect();
    sandbox.run_shell_as(Root, "squeue").assert_failure("too many connections");
    assert_eq!(
        sandbox
            .run_shell_as(Bin, "sbatch -H --parsable --wrap true; squeue -h -o %u")
            .assert_success(),
        "1\nbin"
    );
    drop(connections);
    wait_for(|| sandbox.run_shell_as(Root, "squeue").code, |code| *code == Some(0));
}

#[test]
fn oversized_or_malformed_requests_are_rejected_with_the_cause() {
    let sandbox = Sandbox::with_node(NODE);
    let sized = |size: usize| Bytes(vec![b'x'; size + 1]);
    let script = |script| Payload { script: Some(script), ..Payload::default() };
    let comment = Some(sized(limits::MAX_DESCRIPTION_BYTES).to_string());
    let environment = vec![sized(limits::MAX_ENVIRONMENT_BYTES)];
    for (payload, comment, limit) in [
        (script(sized(limits::MAX_SCRIPT_BYTES)), None, limits::MAX_SCRIPT_BYTES),
        (script(sized(limits::MAX_REQUEST_BYTES)), None, limits::MAX_REQUEST_BYTES),
        (Payload { environment, ..Payload::default() }, None, limits::MAX_ENVIRONMENT_BYTES),
        (Payload::default(), comment, limits::MAX_DESCRIPTION_BYTES),
    ] {
        let options = LaunchOptions { comment, ..LaunchOptions::default() };
        let result = sandbox.create_client().submit(Submit {
            payload,
            details: options,
            ..Submit::default()
        });
        let Err(ClientError::Api(ApiError::TooLarge { limit: reported_limit, .. })) = result else {
            panic!("{result:?}");
        };
        assert_eq!(reported_limit, limit);
    }
    let nested =
        format!("{{\"job\":{{\"request\":{{\"constraint\":{}", "{\"any_of\":[".repeat(9999));
    for (path, body, status) in
        [("jobs/submit", &*nested, 400), ("jobs/list", "[", 400), ("nope", "", 404)]
    {
        let mut stream = UnixStream::connect(sandbox.resolve_path("home/socket")).unwrap();
        let head = format!("POST /v1/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
        stream.write_all((head + body).as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(
            reply.starts_with(&format!("HTTP/1.0 {status}")) && reply.contains("\"error\""),
            "{reply}"
        );
    }
    assert_eq!(sandbox.submit_job("", "true").0, 1);
}

#[test]
fn bulk_listing_matches_per_job_queries() {
    let sandbox = Sandbox::with_policy("CPUs=1 RealMemory=4000", "flood_control.per_user = 1");
    sandbox.submit_job("", "wait_until go");
    for options in ["-t5", "-t5", "-t5", "-t5 --nice=50", "-t5", "-t9", "-t9 -H", "-t9"] {
        sandbox.submit_job(options, "true");
    }
    // Job 2 is skipped: it is eligible, so its priority changes every second.
    let fields = "-h -S i -O JobID,PriorityLong,Reason,Explanation:200";
    let listing = sandbox.run_checked(&format!("squeue {fields} -j $(seq -s, 3 9)"));
    assert_eq!(
        listing,
        sandbox.run_checked(&format!("for job in $(seq 3 9); do squeue {fields} -j $job; done"))
    );
    assert_eq!(listing.matches("eligible jobs waiting").count(), 6, "{listing}");
}
