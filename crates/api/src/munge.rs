//! Authentication to a remote daemon with the MUNGE service of a Slurm cluster. The client sends
//! one credential, on its own line, before its first request.

use std::io::{self, Write};
use std::process::{Command, Stdio};

/// The maximum length of a credential line.
pub const MAX_CREDENTIAL_BYTES: usize = 1024;
/// The payload of each credential, so that a credential created for another service is rejected.
const CREDENTIAL_PAYLOAD: &str = "slotwise";
/// The environment variable that overrides the path of MUNGE's socket.
const SOCKET_VARIABLE: &str = "SLOTWISE_MUNGE_SOCKET";

/// Creates a single-use credential for this process's user, terminated by a newline.
pub fn create_credential() -> io::Result<String> {
    run_program("munge", &[], CREDENTIAL_PAYLOAD.as_bytes())
}

/// Verifies `credential` and returns its uid and gid.
pub fn verify_credential(credential: &[u8]) -> io::Result<(u32, u32)> {
    let decoded = run_program("unmunge", &["--keys=UID,GID"], credential)?;
    let (metadata, payload) = decoded.split_once("\n\n").unwrap_or_default();
    // Each metadata line has the form `UID:    alice (1000)`.
    let parse_id = |key: &str| {
        let line = metadata.lines().find(|line| line.starts_with(key))?;
        line.rsplit_once('(')?.1.strip_suffix(')')?.parse().ok()
    };
    let ids = parse_id("UID:").zip(parse_id("GID:")).filter(|_| payload == CREDENTIAL_PAYLOAD);
    ids.ok_or_else(|| io::Error::other("the credential was not made for Slotwise"))
}

fn run_program(program: &str, args: &[&str], input: &[u8]) -> io::Result<String> {
    let mut command = Command::new(program);
    if let Some(socket) = std::env::var_os(SOCKET_VARIABLE) {
        command.arg("--socket").arg(socket);
    }
    command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let spawn_error = |error| io::Error::other(format!("cannot run {program}: {error}"));
    let mut child = command.spawn().map_err(spawn_error)?;
    let write_result = child.stdin.take().map_or(Ok(()), |mut stdin| stdin.write_all(input));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    write_result.map(|()| String::from_utf8_lossy(&output.stdout).into_owned())
}
