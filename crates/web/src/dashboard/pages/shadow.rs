//! The page of shadow mode.

use serde::Deserialize;
use serde_json::json;
use slotwise_api::ShadowJob;

use super::common::{PageResult, Paging};
use crate::dashboard::search::parse_terms;
use crate::dashboard::source::DataSource;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Id,
    Name,
    User,
}

const FIELDS: [(&str, Field); 3] =
    [("id", Field::Id), ("name", Field::Name), ("user", Field::User)];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ShadowQuery {
    q: String,
    show: Option<Selection>,
    page: usize,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Selection {
    Earlier,
    Later,
    Unplaced,
}

pub fn build_shadow_page(source: &DataSource, query: ShadowQuery) -> PageResult {
    let (report, terms) = (source.shadow.get()?, parse_terms(&query.q, &FIELDS)?);
    let is_selected = |job: &&ShadowJob| match query.show {
        None => true,
        Some(Selection::Earlier) => job.is_earlier(),
        Some(Selection::Later) => job.is_later(),
        Some(Selection::Unplaced) => job.unplaced_reason.is_some(),
    };
    let is_match = |job: &&ShadowJob| {
        terms.iter().all(|term| {
            let id = job.job.to_string();
            term.matches_any(&[
                (Field::Id, &id),
                (Field::Name, &job.name),
                (Field::User, &job.user),
            ])
        })
    };
    let jobs: Vec<&ShadowJob> =
        report.jobs.iter().rev().filter(is_selected).filter(is_match).collect();
    let paging = Paging::new(jobs.len(), query.page, 50);
    let build_row = |job: &&ShadowJob| json!({ "id": job.job.to_string(), "job": job });
    let rows: Vec<_> = jobs[paging.range()].iter().map(build_row).collect();
    let (start, end, summary) = (report.start, report.end, &report.summary);
    Ok(json!({ "start": start, "end": end, "summary": summary, "rows": rows, "paging": paging }))
}
