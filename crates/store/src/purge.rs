//! Deletion of data whose retention period has expired.

use slotwise_core::{JobId, Time};

use crate::error::Result;
use crate::reader::LAST_PURGED_ID;
use crate::writer::Transaction;

/// Maximum number of records that one call deletes, so that a large purge does not block the daemon
/// for long.
const PURGE_BATCH_SIZE: u32 = 5000;

impl Transaction<'_> {
    /// Deletes the scripts, environments and tokens of jobs whose last run ended before `before`.
    pub fn delete_payloads(&mut self, before: Time) -> Result<()> {
        let deleted_count = self.db.execute(
            "DELETE FROM submissions WHERE id NOT IN (
                 SELECT id FROM jobs WHERE ended IS NULL
                 UNION ALL SELECT id FROM jobs WHERE ended >= ?)",
            [before.0],
        )?;
        if deleted_count > 0 {
            self.db.execute_batch(
                "DELETE FROM texts WHERE id NOT IN (SELECT script FROM submissions
                 UNION SELECT args FROM submissions UNION SELECT environment FROM submissions)",
            )?;
        }
        Ok(())
    }

    /// Deletes one batch of the records that ended before `before`, except those of the jobs and
    /// arrays in `retained_ids`. Returns whether more may remain. Stores `last_id` so that no id is
    /// reused.
    pub fn purge(&mut self, before: Time, retained_ids: &[JobId], last_id: JobId) -> Result<bool> {
        let retained_ids: Vec<u64> = retained_ids.iter().map(|id| id.0).collect();
        let removed_count = self.db.execute(
            "DELETE FROM jobs WHERE rowid IN (
                 SELECT rowid FROM jobs
                 WHERE ended < ? AND id NOT IN (SELECT value FROM json_each(?)) LIMIT ?)",
            (before.0, serde_json::to_string(&retained_ids)?, PURGE_BATCH_SIZE),
        )?;
        if removed_count == 0 {
            return Ok(false);
        }
        self.set_metadata(LAST_PURGED_ID, &last_id.0)?;
        let has_more = removed_count == PURGE_BATCH_SIZE as usize;
        if !has_more {
            self.db.execute_batch("DELETE FROM specs WHERE id NOT IN (SELECT spec FROM jobs)")?;
            self.clear_spec_cache();
        }
        Ok(has_more)
    }
}
