//! Job dependency specifications, as in `afterok:12:13,singleton` or `afterany:12?afterany:13`.

use slotwise_core::{Condition, Dependency, JobRef};

use crate::job_id;

type ConditionConstructor = fn(JobRef) -> Condition;

const DEPENDENCY_TYPES: [(&str, ConditionConstructor); 9] = [
    ("after", Condition::Started),
    ("afterok", Condition::Succeeded),
    ("afternotok", Condition::Failed),
    ("afterany", Condition::Ended),
    ("aftercorr", |job| Condition::Corresponding(job.id)),
    // Torque's equivalents for a whole array.
    ("afterstartarray", Condition::Started),
    ("afterokarray", Condition::Succeeded),
    ("afternotokarray", Condition::Failed),
    ("afteranyarray", Condition::Ended),
];

/// Parses a dependency list. An empty `text`, or `0`, yields no conditions.
pub fn parse(text: &str) -> Result<Dependency, String> {
    parse_with(text, job_id::parse)
}

/// Like [`parse`], but parses job ids with `parse_id`.
pub fn parse_with(text: &str, parse_id: fn(&str) -> Option<JobRef>) -> Result<Dependency, String> {
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err("a dependency may use ',' for all or '?' for any, but not both".into());
    }
    let mut conditions = Vec::new();
    for item in text.split([',', '?']).map(str::trim).filter(|item| !["", "0"].contains(item)) {
        // `squeue` appends a status such as `(unfulfilled)`.
        let item = item.split('(').next().unwrap_or(item);
        if item.eq_ignore_ascii_case("singleton") {
            conditions.push(Condition::Singleton);
            continue;
        }
        let (name, ids) = item.split_once(':').unwrap_or(("afterany", item));
        let constructor =
            DEPENDENCY_TYPES.iter().find(|(type_name, _)| type_name.eq_ignore_ascii_case(name));
        let (_, constructor) = constructor.ok_or_else(|| {
            format!("{name:?} is not after, afterok, afternotok, afterany, aftercorr or singleton")
        })?;
        for text in ids.split(':') {
            conditions.push(constructor(parse_id(text).ok_or_else(
                || match text.contains('+') {
                    true => format!("a delay as in {text:?} is not supported"),
                    false => format!("{text:?} is not a job id"),
                },
            )?));
        }
    }
    Ok(Dependency { any, conditions })
}

/// Formats `dependency`, appending `format_suffix(condition)` to each condition.
pub fn format_dependency(
    dependency: &Dependency,
    format_suffix: impl Fn(&Condition) -> String,
) -> String {
    let format_condition = |format_condition: &Condition| {
        let format_for_job = |job| {
            let (name, _) = DEPENDENCY_TYPES
                .iter()
                .find(|(_, constructor)| constructor(job) == *format_condition)?;
            Some(format!("{name}:{job}"))
        };
        format_condition.target().and_then(format_for_job).unwrap_or("singleton".into())
            + &format_suffix(format_condition)
    };
    let conditions: Vec<String> = dependency.conditions.iter().map(format_condition).collect();
    conditions.join(if dependency.any { "?" } else { "," })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_dependency_type() {
        let cases = [
            ("afterok:1:2_3,Singleton", "afterok:1,afterok:2_3,singleton"),
            ("after:1?afternotok:2_*", "after:1?afternotok:2"),
            ("aftercorr:4,5", "aftercorr:4,afterany:5"),
            ("afterok:7_*(unfulfilled),singleton(failed)", "afterok:7,singleton"),
            ("", ""),
        ];
        for (text, expected) in cases {
            assert_eq!(format_dependency(&parse(text).unwrap(), |_| String::new()), expected);
        }
        for text in ["afterok:", "afterok:$ID", "before:1", "after:1+5", "after:1,after:2?after:3"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
