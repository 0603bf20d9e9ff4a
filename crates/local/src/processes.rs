//! Finds, measures and signals processes through `/proc`. A process may exit at any time, so
//! unreadable entries are skipped.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::process::Pid;

/// The environment variable that identifies a run's processes if its supervisor is killed.
pub const MARKER_VARIABLE: &str = "SLOTWISE_RUN";

/// Starts a new session and closes all inherited descriptors above 2. An inherited pipe would block
/// its reader for as long as this process runs.
///
/// # Safety
/// The process must be single-threaded, and must own no descriptor above 2.
pub unsafe fn detach_from_parent() -> io::Result<()> {
    rustix::process::setsid()?;
    let open = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<i32> =
        open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: the caller guarantees that nothing owns `descriptor`.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Returns all descendants of this process, including orphans if it is a subreaper.
pub fn list_descendants() -> Vec<Pid> {
    with_descendants(list_children(rustix::process::getpid()))
}

/// Whether the kernel lists each process's children, without which no job could be stopped.
pub fn can_list_children() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

fn with_descendants(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut seen: HashSet<Pid> = found.iter().copied().collect();
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(list_children(parent).into_iter().filter(|&child| seen.insert(child)));
        next += 1;
    }
    found
}

fn list_children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists.flat_map(|list| parse_pids(&list)).collect()
}

pub fn parse_pids(list: &str) -> Vec<Pid> {
    list.split_ascii_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

pub fn send_signal(process: Pid, signal_number: i32) {
    // SAFETY: `kill` accesses no memory. Unlike rustix's wrapper, it accepts real-time signals.
    unsafe { libc::kill(process.as_raw_pid(), signal_number) };
}

/// Returns false if `leader` has no process group.
pub fn signal_group(leader: Pid, signal: i32) -> bool {
    // SAFETY: as in `send_signal`.
    unsafe { libc::killpg(leader.as_raw_pid(), signal) == 0 }
}

/// Kills the whole process group of each of `processes`, so that no concurrent `fork` escapes. A
/// run has its own sessions, so the groups contain no unrelated process.
pub fn kill_process_groups(processes: &[Pid]) {
    let own_group = rustix::process::getpgrp();
    for &process in processes {
        let group = rustix::process::getpgid(Some(process)).ok();
        let group = group.filter(|&group| group != own_group && !group.is_init());
        if !group.is_some_and(|group| signal_group(group, libc::SIGKILL)) {
            send_signal(process, libc::SIGKILL);
        }
    }
}

fn list_all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.flat_map(|entry| parse_pids(&entry.file_name().to_string_lossy()))
}

/// Whether the arguments of any process, after its program name, begin with `expected`.
pub fn has_process_with_arguments(expected: &[&OsStr]) -> bool {
    list_all().any(|process| {
        let command_line = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
        let arguments = command_line.split(|&byte| byte == 0).skip(1).map(OsStr::from_bytes);
        arguments.take(expected.len()).eq(expected.iter().copied())
    })
}

/// Kills the processes whose `MARKER_VARIABLE` equals `marker`, and their descendants. Returns once
/// they have exited.
pub fn kill_marked(marker: &str) {
    let entry = format!("{MARKER_VARIABLE}={marker}");
    let is_marked = |process: &Pid| {
        let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == entry.as_bytes())
    };
    // A process shows an empty environment during `exec`, so one scan is not enough.
    let mut empty_scan_count = 0;
    while empty_scan_count < 2 {
        let found = with_descendants(list_all().filter(is_marked).collect());
        found.iter().for_each(|&process| send_signal(process, libc::SIGKILL));
        empty_scan_count = if found.is_empty() { empty_scan_count + 1 } else { 0 };
        thread::sleep(Duration::from_millis(25));
    }
}

/// Returns the unreclaimable resident memory in kilobytes. Shared pages count in full for each
/// process.
pub fn read_rss_kb(process: Pid) -> Option<u64> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    sum_values(&String::from_utf8_lossy(&status), &["RssAnon:", "RssShmem:"])
}

/// Like `read_rss_kb`, but divides shared pages among their users. Much slower.
pub fn read_pss_kb(process: Pid) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).ok()?;
    sum_values(&rollup, &["Pss_Anon:", "Pss_Shmem:"])
}

/// Sums the values on the lines of `table` whose first field is in `keys`.
pub fn sum_values(table: &str, keys: &[&str]) -> Option<u64> {
    let value = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        words.next().filter(|key| keys.contains(key)).and(words.next())?.parse::<u64>().ok()
    };
    table.lines().filter_map(value).reduce(u64::saturating_add)
}

/// Returns the `comm` name of `process`, if it is visible.
pub fn read_process_name(process: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{process}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}
