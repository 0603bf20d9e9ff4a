//! Reads values and directory listings from sysfs.

use std::fs;
use std::path::Path;
use std::str::FromStr;

/// Parses a sysfs file that holds one value.
pub fn read_value<T: FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Returns the sorted numbers N of the entries of `dir` that are named `prefix` followed by N.
pub fn list_numbered_entries(dir: &Path, prefix: &str) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let number =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
    let mut numbers: Vec<u32> = entries.filter_map(number).collect();
    numbers.sort_unstable();
    numbers
}
