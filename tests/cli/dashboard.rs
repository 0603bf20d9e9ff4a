//! `slotwise dashboard` as a server, `slotwise usage` and `slotwise openapi`. The pages are tested
//! in a browser, by `tests/system/browser.rs`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};

use serde_json::Value;
use slotwise_model::JobState;

use crate::harness::{Sandbox, wait_for};

const NODE: &str = "NodeName=box CPUs=8 RealMemory=8192 Gres=gpu:a100:2";
const PAGES: [&str; 7] = ["overview", "nodes", "plan", "queue", "job?id=1", "when", "shares"];

struct Dashboard {
    process: Child,
    address: SocketAddr,
    /// Empty unless the dashboard printed a token.
    token: String,
}

impl Dashboard {
    fn start(sandbox: &Sandbox, options: &str) -> Dashboard {
        let mut command = sandbox.build_shell(&format!("exec slotwise dashboard {options}"));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let link = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, rest) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
        let token = rest.trim_start_matches("#token=").to_owned();
        Dashboard { process, address: address.parse().unwrap(), token }
    }

    /// Returns the status code and the full response.
    fn send_request(&self, request_line: &str, host: &str, token: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.address).unwrap();
        let headers = format!("Host: {host}\r\nAuthorization: Bearer {token}\r\nConnection: close");
        stream
            .write_all(format!("{request_line} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response.split(' ').nth(1).unwrap().parse().unwrap(), response)
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.send_request(&format!("GET {path}"), "localhost", &self.token)
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn default_listener_is_loopback_and_data_requires_the_token() {
    let sandbox = Sandbox::with_node(NODE);
    sandbox.submit_job("-H", "true");
    let (dashboard, second) = (Dashboard::start(&sandbox, ""), Dashboard::start(&sandbox, ""));
    assert!(dashboard.address.ip().is_loopback() && second.address.ip().is_loopback());
    for path in PAGES.map(|page| format!("/data/{page}")).into_iter().chain(["/metrics".into()]) {
        let status = |token| dashboard.send_request(&format!("GET {path}"), "localhost", token).0;
        let tokens = ["", &dashboard.token[..31], &second.token, &dashboard.token];
        assert_eq!(tokens.map(status), [401, 401, 401, 200], "{path}");
        let post = dashboard.send_request(&format!("POST {path}"), "localhost", &dashboard.token);
        assert_eq!(post.0, 405, "{path}");
    }
    assert_eq!(dashboard.send_request("POST /v1/stop", "localhost", &dashboard.token).0, 404);
}

#[test]
fn unknown_host_header_is_rejected() {
    let sandbox = Sandbox::with_node(NODE);
    let dashboard = Dashboard::start(&sandbox, "--no-token --host queue.example");
    for path in ["GET /", "GET /metrics"] {
        let status = |host| dashboard.send_request(path, host, "").0;
        assert_eq!(["localhost:80", "[::1]:80", "Queue.Example"].map(status), [200; 3]);
        assert_eq!(["other.example", "localhost.other.example", ""].map(status), [421; 3]);
    }
}

#[test]
fn token_file_is_private_and_survives_a_restart() {
    let sandbox = Sandbox::with_node(NODE);
    assert_eq!(Dashboard::start(&sandbox, "--token-file token").token, "");
    assert_eq!(sandbox.run_checked("stat -c %a token"), "600");
    let token = sandbox.read_file("token");
    sandbox.run_checked(&format!(r"printf '\357\273\277{token}\r\n' > token"));
    let dashboard = Dashboard::start(&sandbox, "--token-file token");
    assert_eq!(dashboard.send_request("GET /data/nodes", "localhost", &token).0, 200);
    sandbox
        .run_shell("echo short > weak; slotwise dashboard --token-file weak")
        .assert_failure("16 to 256");
}

#[test]
fn no_page_exposes_scripts_environments_or_paths() {
    let sandbox = Sandbox::with_node(NODE);
    let submit = |options| {
        let private = "-o hush.out --comment hush --export ALL,KEY=hush";
        sandbox.submit_job(&format!("-J visible -G2 {private} {options}"), "wait_until go # hush")
    };
    sandbox.wait_for_state(submit("-t 10"), JobState::Running);
    submit("-t 20");
    let dashboard = Dashboard::start(&sandbox, "");
    for page in PAGES.into_iter().chain(["job?id=2", "queue?show=ended"]) {
        let (status, text) = dashboard.get(&format!("/data/{page}"));
        assert!(status == 200 && !text.contains("hush") && !text.contains("/tmp"), "{text}");
    }
    assert!(dashboard.get("/data/job?id=2").1.contains("visible"));
}

#[test]
fn invalid_queries_return_error_messages() {
    let sandbox = Sandbox::with_node(NODE);
    let dashboard = Dashboard::start(&sandbox, "");
    let cases = [
        ("job?id=x", 400, "is not a job's id"),
        ("job?id=77", 404, "77"),
        ("queue?sort=colour", 200, r#""ignored":["sort=colour"]"#),
        ("queue?page=-1", 200, r#""ignored":["page=-1"]"#),
        ("queue?page=1&page=2", 400, "repeated"),
        ("when?ask=true&memory=lots", 200, "Memory: "),
    ];
    for (page, expected, message) in cases {
        let (status, text) = dashboard.get(&format!("/data/{page}"));
        assert!(status == expected && text.contains(message), "{page}: {text}");
    }
}

#[test]
fn metrics_report_the_queue_and_daemon_availability() {
    let mut sandbox = Sandbox::with_node(NODE);
    sandbox.wait_for_state(sandbox.submit_job("-G1", "wait_until go"), JobState::Running);
    sandbox.submit_job("-H -a 1-5", "true");
    let dashboard = Dashboard::start(&sandbox, "");
    let scrape = || dashboard.get("/metrics").1;
    let text = scrape();
    let samples = [
        "up 1",
        "gpus_installed 2",
        "gpus_allocated 1",
        "starts_total 1",
        r#"gpus_idle{cause="no_demand"} 1"#,
        r#"jobs{state="running"} 1"#,
        r#"jobs_waiting{reason="JobHeldUser"} 5"#,
    ];
    for sample in samples {
        assert!(text.contains(&format!("\nslotwise_{sample}\n")), "{sample}: {text}");
    }
    sandbox.stop_daemon();
    wait_for(scrape, |text| text.ends_with("slotwise_up 0\n"));
    sandbox.start_daemon();
    wait_for(scrape, |text| text.ends_with("slotwise_up 1\n"));
}

#[test]
fn openapi_document_is_printed_and_served() {
    let sandbox = Sandbox::with_node(NODE);
    let printed = sandbox.run_checked("slotwise openapi");
    let document: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(document["paths"]["/v1/jobs/submit"]["post"]["operationId"], "Submit");
    assert!(Dashboard::start(&sandbox, "").get("/openapi.json").1.ends_with(&printed));
}

#[test]
fn usage_bills_allocated_resources_by_run_time() {
    let policy = "[billing]\ncpu = 1\ngpu = 100\n[accounts.'=lab']\nusers = ['*']";
    let sandbox = Sandbox::with_policy(NODE, policy);
    let job = sandbox
        .wait_for_state(sandbox.submit_job("-G2 -c3 -A =lab", "sleep 1"), JobState::Completed);
    let hours =
        (job.end.as_ref().unwrap().time - job.run.as_ref().unwrap().start).as_f64() / 3600.0;
    let usage = "slotwise usage --from 2020-01-01 --to 2099-12-31";

    let rows: Vec<Value> =
        serde_json::from_str(&sandbox.run_checked(&format!("{usage} --json"))).unwrap();
    let totals = ["billed_hours", "core_hours", "gpu_hours"].map(|name| rows[0][name].as_f64());
    assert_eq!(totals, [203.0, 3.0, 2.0].map(|rate| Some(rate * hours)));
    let [billed, cores, gpus] = totals.map(Option::unwrap);
    assert_eq!(
        sandbox.run_checked(&format!("{usage} --by account --csv")),
        format!(
            "from,to,account,user,runs,billed_hours,core_hours,gpu_hours\n\
             2020-01-01,2099-12-31,'=lab,,1,{billed:.4},{cores:.4},{gpus:.4}"
        )
    );
    assert_eq!(sandbox.run_checked(&format!("{usage} --json --user nobody")), "[]");
    sandbox.run_shell(&format!("{usage} --per day")).assert_failure("more than 1000 periods");
    sandbox
        .run_shell("slotwise usage --from 2026-02-01 --to 2026-01-01")
        .assert_failure("is after the last");
}

#[test]
fn metrics_and_the_what_if_form_cover_gres_and_licenses() {
    let sandbox = Sandbox::with_policy(&format!("{NODE},fpga:3"), "licenses.matlab = 3");
    let first = sandbox.submit_job("--gres=gpu:1,fpga:2 -L matlab:2", "wait_until go");
    sandbox.wait_for_state(first, JobState::Running);
    sandbox.submit_job("--gres=fpga:1 -L matlab:2", "true");
    let dashboard = Dashboard::start(&sandbox, "");
    let text = dashboard.get("/metrics").1;
    let samples = [
        r#"gres_installed{name="fpga",type=""} 3"#,
        r#"gres_allocated{name="fpga",type=""} 2"#,
        r#"gres_allocated{name="gpu",type="a100"} 1"#,
        r#"gres_idle{name="fpga",cause="licenses"} 1"#,
        r#"gres_idle{name="fpga",cause="no_demand"} 0"#,
        r#"gres_idle{name="gpu",cause="no_demand"} 1"#,
        r#"licenses_installed{name="matlab"} 3"#,
        r#"licenses_allocated{name="matlab"} 2"#,
    ];
    for sample in samples {
        assert!(text.contains(&format!("\nslotwise_{sample}\n")), "{sample}: {text}");
    }
    let answers = [
        ("gres=fpga:2", "It needs 2 fpga"),
        ("licenses=matlab:3", "It needs 3 matlab licenses"),
        ("gres=gpu:1", "GPUs have their own fields"),
        ("licenses=matlab:x", "is not a license"),
    ];
    for (query, expected) in answers {
        let response = dashboard.get(&format!("/data/when?ask=true&{query}")).1;
        assert!(response.contains(expected), "{query}: {response}");
    }
}
