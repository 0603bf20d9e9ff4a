//! Errors in the body of a request.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use slotwise_api::limits::MAX_REQUEST_BYTES;

use crate::harness::{Daemon, STEERING};

/// Returns the whole response to a status call with a chunked `body`.
fn post_chunked(body: &str) -> String {
    let daemon = Daemon::start(STEERING);
    let mut stream = UnixStream::connect(daemon.home.socket_path()).unwrap();
    let headers = "Host: localhost\r\nConnection: close\r\nTransfer-Encoding: chunked";
    stream
        .write_all(format!("POST /v1/status HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes())
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn malformed_body_is_invalid() {
    let response = post_chunked("not a chunk size\r\n");
    assert!(response.starts_with("HTTP/1.1 400"), "{response}");
    assert!(response.contains("cannot read the request body"), "{response}");
}

#[test]
fn body_over_the_limit_is_too_large() {
    let size = MAX_REQUEST_BYTES + 1;
    let response = post_chunked(&format!("{size:x}\r\n{}", " ".repeat(size)));
    assert!(response.starts_with("HTTP/1.1 413"), "{response}");
}
