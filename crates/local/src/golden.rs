//! Supervisors outlive an upgrade, so their format 1 messages and files must remain readable.
//! See crates/store/tests/golden/README.md.

#[path = "../../../tests/golden/json.rs"]
mod json;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::directories::SupervisorDirectories;
use crate::processes::MARKER_VARIABLE;
use crate::protocol::{Command, Report, RunJournal};
use json::{assert_contains, assert_round_trip};
use slotwise_step::channel::Channel;
use slotwise_step::messages::{ClientRequest, Response};

const CLIENT_RESPONSES: &str = include_str!("../tests/golden/supervisor-to-client.jsonl");

#[track_caller]
fn assert_lines_round_trip<T: Serialize + DeserializeOwned>(lines: &str, expected_count: usize) {
    let messages: Vec<T> = lines.lines().map(assert_round_trip).collect();
    assert_eq!(messages.len(), expected_count);
}

fn parse_lines(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn daemon_to_supervisor_messages_round_trip() {
    let lines = include_str!("../tests/golden/daemon-to-supervisor.jsonl");
    assert_lines_round_trip::<Command>(lines, 17);
}

#[test]
fn supervisor_to_daemon_messages_round_trip() {
    let lines = include_str!("../tests/golden/supervisor-to-daemon.jsonl");
    assert_lines_round_trip::<Report>(lines, 13);
}

#[test]
fn client_to_supervisor_messages_round_trip() {
    let lines = include_str!("../tests/golden/client-to-supervisor.jsonl");
    assert_lines_round_trip::<ClientRequest>(lines, 9);
}

#[test]
fn supervisor_to_client_messages_round_trip() {
    assert_lines_round_trip::<Response>(CLIENT_RESPONSES, 8);
}

#[test]
fn framing_is_unchanged_in_both_directions() {
    let frames = include_bytes!("../tests/golden/supervisor-to-client.frames");
    let (mut peer, stream) = UnixStream::pair().unwrap();
    let mut channel = Channel::new(stream);
    peer.write_all(frames).unwrap();
    peer.shutdown(std::net::Shutdown::Write).unwrap();
    for expected in parse_lines(CLIENT_RESPONSES) {
        assert_eq!(channel.receive_blocking().unwrap(), Some(expected));
    }

    channel.send(&"Denied");
    drop(channel);
    let mut sent = Vec::new();
    peer.read_to_end(&mut sent).unwrap();
    assert_eq!(sent, b"\x08\0\0\0\"Denied\"");
}

#[test]
fn journal_yields_the_running_job_and_every_result() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/journal.jsonl");
    let entries = parse_lines(&std::fs::read_to_string(&path).unwrap());
    // Reading discards a refused start, because the job is retried under the same run id.
    let results: Vec<&Value> = (entries.iter().filter_map(|entry| entry.get("Ended")))
        .filter(|result| result["how"].get("Refused").is_none())
        .collect();
    assert_eq!(results.len(), 7);
    let expected = json!({ "current": entries.last().unwrap()["Begun"], "ended": results });
    let actual = serde_json::to_value(RunJournal::read(&path).unwrap()).unwrap();
    assert_contains(&actual, &expected, "journal");
}

/// A new daemon finds the supervisors and processes of the previous one by these names.
#[test]
fn file_names_and_the_process_marker_are_unchanged() {
    let directories = SupervisorDirectories { private: "private".into(), public: "public".into() };
    assert_eq!(directories.control_socket(), Path::new("private/control"));
    assert_eq!(directories.journal_path(), Path::new("private/ledger"));
    assert_eq!(MARKER_VARIABLE, "SLOTWISE_RUN");
}
