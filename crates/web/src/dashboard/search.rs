//! The syntax of every search box: words, `"quoted words"` and `field:value`, in any letter case.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use slotwise_api::JobView;
use slotwise_core::{JobRef, hostlist};
use slotwise_formats::job_id;

use super::error::HttpError;

pub const MAX_SEARCH_WORDS: usize = 16;

/// One condition of a search. `F` identifies a page's fields.
pub struct Term<F> {
    pub field: Option<F>,
    /// In lower case, without the field's name and the quotes.
    pub text: String,
    /// `text`, and its items if it is a list such as `ann,bob` or `n[1-4]`.
    values: FxHashSet<String>,
    /// The `values` that are job ids.
    pub job_ids: BTreeSet<JobRef>,
}

impl<F> Term<F> {
    pub fn new(field: Option<F>, text: String) -> Term<F> {
        // A malformed list is plain text: it may be a job's name, or still being typed.
        let items = hostlist::expand(&text).ok().filter(|_| !text.contains(char::is_whitespace));
        let items = items.into_iter().flatten().map(|item| item.to_string());
        let values: FxHashSet<String> = items.chain([text.clone()]).collect();
        let job_ids = values.iter().filter_map(|value| job_id::parse(value)).collect();
        Term { field, text, values, job_ids }
    }

    pub fn is_list(&self) -> bool {
        self.values.len() > 1
    }

    /// Whether the term, or an item of its list, equals `value`.
    pub fn matches_whole(&self, value: &str) -> bool {
        match value.contains(char::is_uppercase) {
            true => self.values.contains(&value.to_lowercase()),
            false => self.values.contains(value),
        }
    }

    /// Like [`Term::matches_whole`], but a term without a field also matches a substring.
    pub fn matches(&self, value: &str) -> bool {
        self.matches_whole(value)
            || (self.field.is_none() && value.to_lowercase().contains(&self.text))
    }

    /// Whether the term matches its field's entry in `values` or, if it has no field, any entry.
    pub fn matches_any(&self, values: &[(F, &str)]) -> bool
    where
        F: PartialEq,
    {
        let applies = |field| self.field.as_ref().is_none_or(|own| own == field);
        values.iter().any(|(field, value)| applies(field) && self.matches(value))
    }

    /// Whether the term has the id of `job`, of its array, or of a task that it represents.
    pub fn matches_job_id(&self, job: &JobView) -> bool {
        let represents = |task| job.array.as_ref().is_some_and(|it| it.tasks.contains(task));
        let later_ids = self.job_ids.range(JobRef::from(job.job.id)..);
        self.job_ids.contains(&job.raw_id.into())
            || (later_ids.take_while(|id| id.id == job.job.id))
                .any(|id| *id == job.job || id.task.is_none_or(represents))
    }
}

/// Parses `search`. A word whose prefix is not in `fields` is plain text, colon included.
pub fn parse_terms<F: Copy>(search: &str, fields: &[(&str, F)]) -> Result<Vec<Term<F>>, HttpError> {
    let (search, mut is_quoted) = (search.to_lowercase(), false);
    let is_separator = |character: char| {
        is_quoted ^= character == '"';
        !is_quoted && character.is_whitespace()
    };
    let words: Vec<&str> = search.split(is_separator).filter(|word| !word.is_empty()).collect();
    if words.len() > MAX_SEARCH_WORDS {
        let message = format!("a search may have at most {MAX_SEARCH_WORDS} words");
        return Err(HttpError::bad_request(message));
    }
    let parse_word = |word: &str| {
        let find_field = |(name, value)| {
            let (_, field) = fields.iter().find(|(known, _)| *known == name)?;
            Some((Some(*field), value))
        };
        let (field, text) = word.split_once(':').and_then(find_field).unwrap_or((None, word));
        Term::new(field, text.replace('"', ""))
    };
    Ok(words.into_iter().map(parse_word).filter(|term| !term.text.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_words_and_unknown_fields_are_text() {
        let terms =
            parse_terms(r#"User:Ann user: gpu:a100 user:"a b" "user:c" "d e"#, &[("user", 1)]);
        let terms = terms.unwrap();
        assert_eq!(
            Vec::from_iter(terms.iter().map(|term| (term.field, &*term.text))),
            [
                (Some(1), "ann"),
                (None, "gpu:a100"),
                (Some(1), "a b"),
                (None, "user:c"),
                (None, "d e")
            ]
        );
    }

    #[test]
    fn list_matches_its_items_and_malformed_list_is_text() {
        let term = Term::<()>::new(None, "n[08-10],big".into());
        assert_eq!(
            ["N09", "big", "n11", "n9"].map(|it| term.matches(it)),
            [true, true, false, false]
        );
        assert!(Term::<()>::new(None, "run[1".into()).matches("my run[12]"));
    }
}
