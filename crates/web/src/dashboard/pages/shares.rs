//! The fair-share page.

use serde::Deserialize;
use serde_json::json;
use slotwise_api::ShareView;
use slotwise_render::format_billing_note;

use super::common::{PageResult, Paging};
use crate::dashboard::search::parse_terms;
use crate::dashboard::source::DataSource;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    User,
    Account,
}

const FIELDS: [(&str, Field); 2] = [("user", Field::User), ("account", Field::Account)];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SharesQuery {
    q: String,
    page: usize,
}

pub fn build_shares_page(source: &DataSource, query: SharesQuery) -> PageResult {
    let (all, terms) = (source.shares.get()?, parse_terms(&query.q, &FIELDS)?);
    let is_listed = |share: &&ShareView| {
        let user = share.user.as_deref().unwrap_or_default();
        let values = [(Field::User, user), (Field::Account, &*share.account)];
        share.depth > 0 && terms.iter().all(|term| term.matches_any(&values))
    };
    let rows: Vec<_> = all.iter().filter(is_listed).collect();
    let paging = Paging::new(rows.len(), query.page, 200);
    let billing_note = format_billing_note(&source.policy.get()?.billing);
    Ok(json!({ "rows": rows[paging.range()], "paging": paging, "billing_note": billing_note }))
}
