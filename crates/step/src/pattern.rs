//! Filename patterns of input and output files, as in `slurm-%A_%3a.out`.

use slotwise_core::{JobId, JobRef, Name};

/// The value of `%a` outside an array.
const NO_TASK: u32 = 4_294_967_294;
const MAX_WIDTH: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct PatternFields {
    pub job: JobRef,
    pub raw_id: JobId,
    pub name: Name,
    pub user: Name,
    pub node: Name,
    /// None for the batch script.
    pub step: Option<u32>,
    pub rank: u32,
}

/// Returns the output pattern for a job that specifies none.
pub fn get_default_output(job: JobRef) -> &'static [u8] {
    if job.task.is_some() { b"slurm-%A_%a.out" } else { b"slurm-%j.out" }
}

/// As in Slurm, a backslash anywhere in `pattern` disables all expansion, and an unknown specifier
/// is kept.
pub fn expand(pattern: &[u8], fields: &PatternFields) -> Vec<u8> {
    if pattern.contains(&b'\\') {
        return pattern.iter().copied().filter(|&byte| byte != b'\\').collect();
    }
    let mut name = Vec::with_capacity(pattern.len() + 16);
    let mut rest = pattern;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match (byte == b'%').then(|| expand_specifier(after, fields)).flatten() {
            Some((text, after)) => {
                name.extend(text.as_bytes());
                rest = after;
            }
            None => name.push(byte),
        }
    }
    name
}

/// Expands the width and specifier at the start of `pattern`. Returns the text and the rest of
/// `pattern`.
fn expand_specifier<'a>(pattern: &'a [u8], fields: &PatternFields) -> Option<(String, &'a [u8])> {
    let (digits, rest) = pattern.split_at(pattern.iter().position(|b| !b.is_ascii_digit())?);
    let append_digit =
        |width: usize, digit: &u8| (width * 10 + usize::from(digit - b'0')).min(MAX_WIDTH);
    let width = digits.iter().fold(0, append_digit);
    let padded = |number: u64| format!("{number:0width$}");
    let task = fields.job.task.unwrap_or(NO_TASK);
    let text = match (rest[0], fields.step) {
        (b'%', _) => "%".into(),
        (b'A', _) => padded(fields.job.id.0),
        (b'a', _) => padded(task.into()),
        (b'b', _) => padded((task % 10).into()),
        (b'J', Some(step)) => format!("{}.{step}", padded(fields.raw_id.0)),
        (b'j' | b'J', _) => padded(fields.raw_id.0),
        (b'N', _) => fields.node.to_string(),
        (b'n', _) => padded(0),
        (b's', Some(step)) => padded(step.into()),
        (b's', None) => "batch".into(),
        (b't', _) => padded(fields.rank.into()),
        (b'u', _) => fields.user.to_string(),
        (b'x', _) => fields.name.to_string(),
        _ => return None,
    };
    Some((text, &rest[1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand_as_in_slurm() {
        let batch = PatternFields {
            job: JobId(12).task(3),
            raw_id: JobId(15),
            name: "fit-%j".into(),
            user: "ada".into(),
            node: "n1".into(),
            ..PatternFields::default()
        };
        let step = PatternFields { job: JobId(15).into(), step: Some(2), rank: 7, ..batch.clone() };
        for (pattern, fields, name) in [
            ("%A_%3a.%j.%J.%s", &batch, "12_003.15.15.batch"),
            ("%u/%x@%N:%n", &batch, "ada/fit-%j@n1:0"),
            ("%J.%2s.%t.%a", &step, "15.2.02.7.4294967294"),
            ("100%%j %q %5", &batch, "100%j %q %5"),
            ("%99999999999999999999999j", &batch, "0000000015"),
            ("a\\%j%j", &batch, "a%j%j"),
        ] {
            assert_eq!(String::from_utf8(expand(pattern.as_bytes(), fields)).unwrap(), name);
        }
    }
}
