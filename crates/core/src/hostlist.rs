//! Slurm hostlist expressions, such as `r[1-2]n[01-08,11],big01`.

use std::fmt::Write;

use crate::Name;

/// The maximum number of names that one list may expand to.
pub const MAX_NAMES: usize = 200_000;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the brackets in node list {0:?} do not match")]
    Brackets(String),
    #[error("{0:?} is not a range of node numbers such as 01-08")]
    Range(String),
    #[error("a node list may hold at most {MAX_NAMES} names, of {MAX_NAME_BYTES} bytes each")]
    TooLarge,
}

pub fn expand(list: &str) -> Result<Vec<Name>, Error> {
    let mut is_in_brackets = false;
    let is_separator = |c: char| {
        is_in_brackets = c == '[' || (is_in_brackets && c != ']');
        !is_in_brackets && (c == ',' || c.is_whitespace())
    };
    let mut names = Vec::new();
    for pattern in list.split(is_separator).filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_pattern(pattern, MAX_NAMES - names.len())?.into_iter().map(Name::from));
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, max_count: usize) -> Result<Vec<String>, Error> {
    let bracket_error = || Error::Brackets(pattern.to_owned());
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let (parts, after) = match rest.strip_prefix('[') {
            Some(inner) => {
                let (ranges, after) = inner.split_once(']').ok_or_else(bracket_error)?;
                (expand_ranges(ranges, max_count)?, after)
            }
            None => match rest.split_at(rest.find('[').unwrap_or(rest.len())) {
                (text, _) if text.contains(']') => return Err(bracket_error()),
                (text, after) => (vec![text.to_owned()], after),
            },
        };
        let max_length = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if names.len() * parts.len() > max_count
            || max_length(&names) + max_length(&parts) > MAX_NAME_BYTES
        {
            return Err(Error::TooLarge);
        }
        let with_each_part = |name: &String| parts.iter().map(|part| name.clone() + part).collect();
        names = names.iter().flat_map::<Vec<_>, _>(with_each_part).collect();
        rest = after;
    }
    Ok(names)
}

fn expand_ranges(ranges: &str, max_count: usize) -> Result<Vec<String>, Error> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = match (low.parse::<u64>(), high.parse::<u64>()) {
            (Ok(first), Ok(last)) if first <= last => (first, last),
            _ => return Err(Error::Range(range.to_owned())),
        };
        if last - first >= (max_count - numbers.len()) as u64 || low.len() > MAX_NAME_BYTES {
            return Err(Error::TooLarge);
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
    }
    Ok(numbers)
}

/// The inverse of [`expand`]. Preserves the order of `names`.
pub fn compress(names: &[Name]) -> String {
    let parts: Vec<(&str, &str)> = names.iter().map(|name| split_numeric_suffix(name)).collect();
    let has_same_prefix =
        |a: &(&str, &str), b: &(&str, &str)| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty();
    let compressed: Vec<String> = parts.chunk_by(has_same_prefix).map(compress_group).collect();
    compressed.join(",")
}

fn split_numeric_suffix(name: &str) -> (&str, &str) {
    let (prefix, number) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    if number.parse::<u32>().is_ok() { (prefix, number) } else { (name, "") }
}

fn compress_group(group: &[(&str, &str)]) -> String {
    let (prefix, number) = group[0];
    if group.len() == 1 {
        return format!("{prefix}{number}");
    }
    let is_consecutive = |(_, a): &(&str, &str), (_, b): &(&str, &str)| {
        a.parse::<u64>()
            .is_ok_and(|number| format!("{:0width$}", number + 1, width = a.len()) == *b)
    };
    let mut text = format!("{prefix}[");
    for run in group.chunk_by(is_consecutive) {
        let _ = match run {
            [(_, first), .., (_, last)] => write!(text, "{first}-{last},"),
            _ => write!(text, "{},", run[0].1),
        };
    }
    text.pop();
    text + "]"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expand_and_compress_round_trip() {
        let names = expand("r[1-2]n[08-10,12], big01,login").unwrap();
        assert_eq!(names.len(), 10);
        assert_eq!((&*names[0], &*names[6]), ("r1n08", "r2n10"));
        assert_eq!(compress(&names), "r1n[08-10,12],r2n[08-10,12],big01,login");
        assert_eq!(compress(&expand("n[8-11],n012").unwrap()), "n[8-11,012]");
    }

    #[test]
    fn rejects_malformed_or_oversized_lists() {
        assert_eq!(expand("n[1-"), Err(Error::Brackets("n[1-".into())));
        assert_eq!(expand("n1]"), Err(Error::Brackets("n1]".into())));
        assert_eq!(expand("n[3-1]"), Err(Error::Range("3-1".into())));
        assert_eq!(expand("n[0-18446744073709551615]"), Err(Error::TooLarge));
        assert_eq!(expand("a[1-999]b[1-999]"), Err(Error::TooLarge));
    }
}
