//! A list of jobs that can be searched and sorted in a few milliseconds, however long it is.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;

use serde::Deserialize;
use slotwise_api::JobView;
use slotwise_core::{Duration, JobRef, Name};

use super::error::HttpError;
use super::load::ResourceTotals;
use super::search::{Term, parse_terms};

/// The maximum number of ids in a search that are looked up in the history.
const MAX_SEARCHED_IDS: usize = 100;

pub struct JobIndex {
    /// Running jobs and then pending jobs by priority, or ended jobs by descending end time.
    entries: Vec<Entry>,
    /// Indexes into `entries`, sorted by id and task.
    by_id: Vec<u32>,
}

struct Entry {
    job: JobView,
    size: ResourceTotals,
    /// The searchable text for a word without a field name, in lower case.
    text: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SortOrder {
    #[default]
    Usual,
    Id,
    Name,
    User,
    Size,
    Limit,
    /// The run time or, for a pending job, the time since submission.
    Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Id,
    Name,
    User,
    Account,
    Qos,
    Partition,
    Node,
    State,
    Reason,
}

const FIELDS: [(&str, Field); 10] = [
    ("id", Field::Id),
    ("job", Field::Id),
    ("name", Field::Name),
    ("user", Field::User),
    ("account", Field::Account),
    ("qos", Field::Qos),
    ("partition", Field::Partition),
    ("node", Field::Node),
    ("state", Field::State),
    ("reason", Field::Reason),
];

fn matches_field(job: &JobView, field: Field, term: &Term<Field>) -> bool {
    let matches = |value: &str| term.matches_whole(value);
    match field {
        Field::Id => term.matches_job_id(job),
        Field::Name => matches(&job.name),
        Field::User => matches(&job.owner.name),
        Field::Account => matches(&job.account),
        Field::Qos => matches(&job.qos),
        Field::Partition => get_partitions(job).iter().any(|partition| matches(partition)),
        Field::Node => job.run.iter().flat_map(|run| &run.nodes).any(|it| matches(&it.node)),
        Field::State => {
            [job.state.name(), job.state.code(), get_tab_name(job)].into_iter().any(matches)
        }
        Field::Reason => job.pending.as_ref().is_some_and(|pending| matches(&pending.code)),
    }
}

/// Returns the queue page's word for the state of `job`.
fn get_tab_name(job: &JobView) -> &'static str {
    match (job.state.has_ended(), &job.run) {
        (true, _) => "ended",
        (false, Some(_)) => "running",
        (false, None) => "waiting",
    }
}

/// Returns the job ids in `search`.
pub fn parse_job_ids(search: &str) -> Result<Vec<JobRef>, HttpError> {
    let terms = parse_terms(search, &FIELDS)?.into_iter();
    let terms = terms.filter(|term| term.field.is_none_or(|field| field == Field::Id));
    Ok(terms.flat_map(|term| term.job_ids).take(MAX_SEARCHED_IDS).collect())
}

/// Formats the id as `squeue` does, such as `4_[3-9]` for the pending tasks of an array.
pub fn format_job_id(job: &JobView) -> String {
    match (&job.array, job.job.task) {
        (Some(array), None) => format!("{}_[{}]", job.job.id, array.tasks),
        _ => job.job.to_string(),
    }
}

pub fn get_partitions(job: &JobView) -> &[Name] {
    job.run.as_ref().map_or(&job.partitions, |run| std::slice::from_ref(&run.partition))
}

impl JobIndex {
    pub fn from_active(mut jobs: Vec<JobView>) -> JobIndex {
        jobs.sort_by(|left, right| {
            let sort_key = |job: &JobView| (job.run.is_none(), Reverse(job.tier));
            sort_key(left).cmp(&sort_key(right)).then(right.priority.total_cmp(&left.priority))
        });
        JobIndex::new(jobs)
    }

    pub fn from_ended(mut jobs: Vec<JobView>) -> JobIndex {
        jobs.sort_by_key(|job| Reverse((job.end.as_ref().map(|end| end.time), job.job)));
        JobIndex::new(jobs)
    }

    fn new(jobs: Vec<JobView>) -> JobIndex {
        let mut by_id: Vec<u32> = (0..jobs.len() as u32).collect();
        by_id.sort_by_key(|index| jobs[*index as usize].job);
        JobIndex { entries: jobs.into_iter().map(Entry::new).collect(), by_id }
    }

    pub fn get(&self, job: JobRef) -> Option<&JobView> {
        let job_at = |index: &u32| &self.entries[*index as usize].job;
        let found = self.by_id.binary_search_by_key(&job, |index| job_at(index).job).ok()?;
        Some(job_at(&self.by_id[found]))
    }

    /// Returns the job that is `job`, or else that represents the pending tasks of its array.
    pub fn get_representative(&self, job: JobRef) -> Option<&JobView> {
        self.get(job).or_else(|| self.get(job.id.into()))
    }

    /// Returns the jobs that match every term of `search`.
    pub fn search(&self, search: &str) -> Result<Matches<'_>, HttpError> {
        let mut terms = parse_terms(search, &FIELDS)?;
        self.join_name_terms(&mut terms);
        let found = self.entries.iter().filter(|it| terms.iter().all(|term| it.matches(term)));
        let has_id = |entry: &Entry| {
            terms.iter().any(|term| term.field.is_none() && term.matches_job_id(&entry.job))
        };
        Ok(Matches(found.map(|entry| Match { entry, has_searched_id: has_id(entry) }).collect()))
    }

    /// Reads `name:my job` as one term if a job has that name.
    fn join_name_terms(&self, terms: &mut Vec<Term<Field>>) {
        for start in (0..terms.len()).rev() {
            if terms[start].field != Some(Field::Name) {
                continue;
            }
            let plain_count = terms[start + 1..].iter().take_while(|it| it.field.is_none()).count();
            let joined = (start + 1..=start + plain_count).rev().find_map(|end| {
                let words = Vec::from_iter(terms[start..=end].iter().map(|term| &*term.text));
                let term = Term::new(Some(Field::Name), words.join(" "));
                self.entries.iter().any(|entry| entry.matches(&term)).then_some((end, term))
            });
            if let Some((end, term)) = joined {
                terms.splice(start..=end, [term]);
            }
        }
    }
}

impl Entry {
    fn new(job: JobView) -> Entry {
        let nodes = job.run.iter().flat_map(|run| &run.nodes).map(|allocation| &allocation.node);
        let names = [&job.name, &job.owner.name, &job.account, &job.qos].into_iter();
        let names = names.chain(get_partitions(&job)).chain(nodes);
        let names = names.chain(job.pending.iter().map(|pending| &pending.code));
        let id = format_job_id(&job);
        let others = [&*id, job.state.name(), get_tab_name(&job)];
        let words: Vec<&str> = names.map(|name| &**name).chain(others).collect();
        Entry { size: ResourceTotals::from_job(&job), text: words.join("\n").to_lowercase(), job }
    }

    fn matches(&self, term: &Term<Field>) -> bool {
        let matches = |field| matches_field(&self.job, field, term);
        match term.field {
            Some(field) => matches(field),
            None if self.text.contains(&term.text) => true,
            None if term.is_list() => FIELDS.iter().any(|(_, field)| matches(*field)),
            None => matches(Field::Id),
        }
    }

    fn compare(&self, other: &Entry, order: SortOrder) -> Ordering {
        let (left, right) = (&self.job, &other.job);
        let limit = |job: &JobView| job.time_limit.unwrap_or(Duration::MAX);
        let time = |job: &JobView| {
            let since = job.run.as_ref().map_or(job.submitted, |run| run.start);
            job.end.as_ref().map_or(0, |end| end.time.0) - since.0
        };
        match order {
            SortOrder::Usual => Ordering::Equal,
            SortOrder::Id => left.job.cmp(&right.job),
            SortOrder::Name => left.name.cmp(&right.name),
            SortOrder::User => left.owner.name.cmp(&right.owner.name),
            SortOrder::Size => {
                (self.size.gpus, self.size.cpus).cmp(&(other.size.gpus, other.size.cpus))
            }
            SortOrder::Limit => limit(left).cmp(&limit(right)),
            SortOrder::Time => time(left).cmp(&time(right)),
        }
    }
}

/// Search results, in the order of their indexes.
pub struct Matches<'a>(Vec<Match<'a>>);

struct Match<'a> {
    entry: &'a Entry,
    /// Such a job comes before those that only contain the digits.
    has_searched_id: bool,
}

impl<'a> Matches<'a> {
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = &'a JobView> {
        self.0.iter().map(|it| &it.entry.job)
    }

    pub fn retain(&mut self, keep: impl Fn(&JobView) -> bool) {
        self.0.retain(|it| keep(&it.entry.job));
    }

    pub fn append(&mut self, mut other: Matches<'a>) {
        self.0.append(&mut other.0);
    }

    /// Returns the jobs at `range` of the sorted results, without sorting all of them.
    pub fn get_sorted_range(
        self,
        range: Range<usize>,
        order: SortOrder,
        descending: bool,
    ) -> Vec<&'a JobView> {
        let mut matches = Vec::from_iter(self.0.into_iter().enumerate());
        let compare = |(left_index, left): &(usize, Match),
                       (right_index, right): &(usize, Match)| {
            let ordering = (left.entry.compare(right.entry, order))
                .then(right.has_searched_id.cmp(&left.has_searched_id))
                .then(left_index.cmp(right_index));
            if descending { ordering.reverse() } else { ordering }
        };
        if range.is_empty() {
            return Vec::new();
        }
        matches.select_nth_unstable_by(range.end - 1, compare);
        matches[..range.end].select_nth_unstable_by(range.start, compare);
        let page = &mut matches[range];
        page.sort_unstable_by(compare);
        page.iter().map(|(_, it)| &it.entry.job).collect()
    }
}

#[cfg(test)]
mod tests {
    use slotwise_api::JobAttributes;
    use slotwise_core::{JobId, Time};
    use slotwise_model::Owner;

    use super::*;
    use crate::dashboard::search::MAX_SEARCH_WORDS;

    fn build_index() -> JobIndex {
        let job = |id: u64| {
            let owner = Owner { name: format!("user{}", id % 12).into(), unix: None };
            JobView {
                job: JobId(id).into(),
                raw_id: JobId(id),
                name: format!("Étude:{}", id * 7 % 100).into(),
                submitted: Time(0),
                priority: (id % 10) as f64,
                attributes: JobAttributes { owner: owner.into(), ..JobAttributes::default() }
                    .into(),
            }
        };
        JobIndex::from_active((1..=120).map(job).collect())
    }

    #[test]
    fn words_match_substrings_and_fields_match_whole_values() {
        let count = |words| build_index().search(words).unwrap().jobs().len();
        assert_eq!(
            ["", "USER1", "user:User1", "user:user", "éTUDE:99"].map(count),
            [120, 30, 10, 0, 1]
        );
        assert_eq!(count("user:user9 étude:99"), 1);
        assert!(build_index().search(&"a ".repeat(MAX_SEARCH_WORDS + 1)).is_err());
    }

    #[test]
    fn concatenated_pages_equal_sorted_list() {
        let index = build_index();
        let mut expected: Vec<_> = index.search("").unwrap().jobs().collect();
        assert!(expected.is_sorted_by_key(|job| (Reverse(job.job.id.0 % 10), job.job)));
        expected.sort_by_key(|job| &job.owner.name);
        expected.reverse();
        let page = |start| {
            index.search("").unwrap().get_sorted_range(start..start + 8, SortOrder::User, true)
        };
        assert_eq!((0..120).step_by(8).flat_map(page).collect::<Vec<_>>(), expected);
    }
}
