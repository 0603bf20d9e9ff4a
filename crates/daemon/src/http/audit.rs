//! The calls that read and extend the audit log.

use slotwise_api::{ApiError, AuditEntry, AuditEvent, ListAuditEntries, RecordHandBack, limits};

use crate::audit::{Actor, read_latest_entries};
use crate::caller::Caller;
use crate::error::ApiResult;
use crate::handle::{DaemonHandle, run_blocking};
use crate::state::State;

pub async fn list_audit_entries(
    daemon: DaemonHandle,
    caller: Caller,
    call: ListAuditEntries,
) -> ApiResult<Vec<AuditEntry>> {
    for (what, count, limit) in [
        ("the number of entries", call.latest, limits::MAX_AUDIT_ENTRIES),
        (
            "the number of filters",
            call.jobs.len() + call.users.len() + call.events.len(),
            limits::MAX_AUDIT_FILTERS,
        ),
    ] {
        if count > limit {
            return Err(ApiError::TooLarge { what: what.into(), limit });
        }
    }
    let (requester, files) = daemon
        .read(move |state| (state.authorize(&caller), state.audit_log().open_files()))
        .await?;
    run_blocking(move || {
        let is_visible = |entry: &AuditEntry| {
            requester.is_admin() || entry.owner_uid == Some(requester.caller().uid)
        };
        let matches = |entry: &AuditEntry| is_visible(entry) && call.matches(entry);
        let mut entries = files
            .and_then(|files| read_latest_entries(files, call.latest, matches))
            .map_err(|error| ApiError::Invalid(format!("cannot read the audit log: {error}")))?;
        if requester.visibility().private_jobs {
            entries.iter_mut().for_each(|entry| entry.preemptor = None);
        }
        Ok(entries)
    })
    .await?
}

pub async fn record_hand_back(
    daemon: DaemonHandle,
    caller: Caller,
    _: RecordHandBack,
) -> ApiResult<()> {
    let record = move |state: &mut State| {
        state.authorize(&caller).require_admin("hand the cluster back")?;
        let reason = format!("handed the cluster back to {}", state.engine_name());
        state.audit_log().record(AuditEvent::Admin, Actor::User(&caller), reason);
        Ok(())
    };
    daemon.change(record).await
}
