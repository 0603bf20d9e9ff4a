//! Edits the text of a policy file, preserving its comments, layout and other keys.

use anyhow::Context;
use slotwise_replay::tuning::{Change, ParameterValue};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

pub fn apply_changes(text: &str, changes: &[Change]) -> anyhow::Result<String> {
    let mut document: DocumentMut = text.parse()?;
    for Change { key, tuned, .. } in changes {
        let value = match tuned {
            ParameterValue::Duration(_) => tuned.to_string().into(),
            ParameterValue::Real(_) | ParameterValue::Count(_) => tuned.to_string().parse()?,
        };
        set_value(document.as_table_mut(), key, value)
            .with_context(|| format!("cannot set {key}: one of its parents is not a table"))?;
    }
    Ok(document.to_string())
}

/// Creates the missing tables of `dotted_key`. Returns `None` if one exists with another type.
fn set_value(table: &mut dyn TableLike, dotted_key: &str, mut value: Value) -> Option<()> {
    if let Some((name, rest)) = dotted_key.split_once('.') {
        if !table.contains_key(name) {
            let mut child = Table::new();
            child.set_implicit(true);
            table.insert(name, Item::Table(child));
        }
        return set_value(table.get_mut(name)?.as_table_like_mut()?, rest, value);
    }
    match table.get_mut(dotted_key).and_then(Item::as_value_mut) {
        Some(existing) => {
            *value.decor_mut() = existing.decor().clone();
            *existing = value;
        }
        None => drop(table.insert(dotted_key, Item::Value(value))),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use slotwise_core::{Duration, PolicyFile};

    use super::*;

    fn apply_sample_changes(text: &str) -> String {
        let changes = [
            ("priority.learned.age", ParameterValue::Real(280.0)),
            ("backfill.slack", ParameterValue::Real(0.42)),
            ("fair_share.half_life", ParameterValue::Duration(Duration::days(10))),
        ];
        let changes = changes.map(|(key, tuned)| Change { key, start: tuned, tuned });
        apply_changes(text, &changes).unwrap()
    }

    #[test]
    fn comments_and_other_keys_are_preserved() {
        let text = "# Site\n[backfill]\n# Above\nslack  =  0.3 # Beside\nreservations = 2\n";
        let added = "\n[priority.learned]\nage = 280\n\n[fair_share]\nhalf_life = \"10d\"\n";
        assert_eq!(apply_sample_changes(text), text.replace("0.3", "0.42") + added);
    }

    #[test]
    fn values_are_set_in_every_table_syntax() {
        let expected = PolicyFile::parse(&apply_sample_changes("")).unwrap().policy;
        assert_eq!(expected.backfill.slack, 0.42);
        for text in [
            "priority.order = 'learned'\nbackfill.slack = 1",
            "priority = { order = 'learned' }\nfair_share = { half_life = 60 }",
            "[priority]\nlearned.age = 1\n[fair_share]",
        ] {
            let edited = apply_sample_changes(text);
            assert_eq!(PolicyFile::parse(&edited).unwrap().policy, expected, "{edited}");
        }
    }
}
