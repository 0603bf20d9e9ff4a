//! Read queries. Any number of readers run concurrently with the writer, and neither blocks the
//! other.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use slotwise_core::{Job, JobId, JobRef, Time};
use slotwise_model::{JobState, Payload};

use crate::error::Result;
use crate::format::{self, Spec};
use crate::record::{JobMetadata, JobRecord};
use crate::watermark::Position;

/// Metadata key of the highest job id at the time of the last purge.
pub(crate) const LAST_PURGED_ID: &str = "last_purged_id";
/// Metadata key of the database's [`Position`].
pub(crate) const POSITION: &str = "position";
/// Maximum number of parsed specs that one query caches.
const SPEC_CACHE_CAPACITY: usize = 10_000;

macro_rules! select {
    ($($rest:literal)*) => {
        concat!(
            "SELECT raw_id, submitted, restarts, id, task, name, state, superseded, spec, progress
             FROM jobs ",
            $($rest),*
        )
    };
}

pub struct Reader {
    pub(crate) db: Connection,
}

/// Selects the ended jobs to read.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// Selects records that cover one of these jobs. Empty selects all records.
    pub jobs: &'a [JobRef],
    /// Minimum end time.
    pub since: Time,
    /// Maximum submission time.
    pub until: Time,
    /// Whether to include runs after which the job was requeued.
    pub superseded: bool,
}

/// The fields of a record that are available without parsing its run state.
pub struct RowSummary<'a> {
    pub name: &'a str,
    pub state: JobState,
    pub metadata: &'a JobMetadata,
}

impl<'a> Query<'a> {
    /// Selects the last run of each of `jobs`.
    pub fn for_jobs(jobs: &'a [JobRef]) -> Query<'a> {
        Query { jobs, since: Time::MIN, until: Time::MAX, superseded: false }
    }

    /// Whether the query would return `record` if it were stored.
    pub fn matches(&self, record: &JobRecord) -> bool {
        let is_selected = self.jobs.is_empty() || self.jobs.iter().any(|&job| record.covers(job));
        is_selected && self.matches_bounds(record)
    }

    fn matches_bounds(&self, record: &JobRecord) -> bool {
        record.run_state.end.as_ref().is_none_or(|end| end.time >= self.since)
            && record.job.submitted <= self.until
            && (self.superseded || !record.superseded)
    }
}

impl Reader {
    pub fn open(path: &Path) -> Result<Reader> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Ok(Reader::from_connection(Connection::open_with_flags(path, flags)?))
    }

    pub(crate) fn from_connection(db: Connection) -> Reader {
        db.set_prepared_statement_cache_capacity(32);
        Reader { db }
    }

    /// Starts a read transaction. Until [`Reader::end_snapshot`], queries see the store as it is
    /// now.
    pub fn begin_snapshot(&self) -> Result<()> {
        self.db.prepare_cached("BEGIN")?.execute([])?;
        self.db.prepare_cached("SELECT 1 FROM facts")?.exists([])?;
        Ok(())
    }

    pub fn end_snapshot(&self) -> Result<()> {
        self.db.prepare_cached("COMMIT")?.execute([])?;
        Ok(())
    }

    /// Returns the pending and running jobs, in unspecified order.
    pub fn load_active(&self) -> Result<Vec<JobRecord>> {
        let mut records = Vec::new();
        let _ = RowDecoder::new(self, &|_| true).run_query(
            select!("WHERE ended IS NULL"),
            [],
            &mut |record| {
                records.push(record);
                ControlFlow::Continue(())
            },
        )?;
        Ok(records)
    }

    /// Calls `visit` once for each match. If `query.jobs` is empty, the order is by descending end
    /// time.
    pub fn scan_ended(
        &self,
        query: Query,
        visit: impl FnMut(JobRecord) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan_ended_filtered(query, &|_| true, visit)
    }

    /// Like [`Reader::scan_ended`], but skips rows that fail `predicate` without parsing them.
    pub fn scan_ended_filtered(
        &self,
        query: Query,
        predicate: &dyn Fn(RowSummary) -> bool,
        mut visit: impl FnMut(JobRecord) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut decoder = RowDecoder::new(self, predicate);
        if query.jobs.is_empty() {
            let sql = select!("WHERE ended >= ? AND submitted <= ? AND superseded <= ? "
                              "ORDER BY ended DESC");
            let bounds = (query.since.0, query.until.0, query.superseded);
            return decoder.run_query(sql, bounds, &mut visit).map(drop);
        }
        let mut seen = BTreeSet::new();
        for &job in query.jobs {
            let (first, last) = job.task.map_or((0, u32::MAX), |task| (task, task));
            let sql = select!("WHERE +ended >= ?4 AND (raw_id = ?1 OR "
                              "(id = ?1 AND id != raw_id AND task BETWEEN ?2 AND ?3))");
            let flow = decoder.run_query(
                sql,
                (job.id.0 as i64, first, last, query.since.0),
                &mut |record| {
                    if record.covers(job)
                        && query.matches_bounds(&record)
                        && seen.insert(record.key())
                    {
                        return visit(record);
                    }
                    ControlFlow::Continue(())
                },
            )?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Returns `None` if the payload has been deleted or the job is external.
    pub fn get_payload(&self, job: JobId) -> Result<Option<Payload>> {
        let mut statement = self.db.prepare_cached(
            "SELECT s.body, a.body, e.body FROM submissions JOIN texts s ON s.id = script
             JOIN texts a ON a.id = args JOIN texts e ON e.id = environment
             WHERE submissions.id = ?",
        )?;
        let mut rows = statement.query([job.0 as i64])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let decode =
            || format::decode_payload([get_text(row, 0)?, get_text(row, 1)?, get_text(row, 2)?]);
        decode().map(Some).map_err(|error| error.with_row("texts", job))
    }

    /// Returns the job that user `uid` submitted with the idempotency token `token`.
    pub fn find_job_by_token(&self, uid: u32, token: &str) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM submissions WHERE token = ? AND uid = ?";
        let id = self.db.prepare_cached(sql)?.query_row((token, uid), |row| get_job_id(row, 0));
        Ok(id.optional()?)
    }

    pub(crate) fn has_submission(&self, job: JobId) -> Result<bool> {
        let mut statement = self.db.prepare_cached("SELECT 1 FROM submissions WHERE id = ?")?;
        Ok(statement.exists([job.0 as i64])?)
    }

    /// Returns the highest job id ever assigned, or zero.
    pub fn get_last_id(&self) -> Result<JobId> {
        Ok(JobId(self.get_position()?.last_id))
    }

    pub(crate) fn get_position(&self) -> Result<Position> {
        // Formats 1 and 2 store no position.
        let sql = "SELECT ifnull(max(raw_id), 0) FROM jobs";
        let last_stored_id = self.db.query_row(sql, [], |row| get_job_id(row, 0))?;
        let last_id = last_stored_id.0.max(self.get_metadata(LAST_PURGED_ID)?.unwrap_or(0));
        let position: Position = self.get_metadata(POSITION)?.unwrap_or_default();
        Ok(position.merge(Position { write_count: 0, last_id }))
    }

    /// Returns the value stored by [`Transaction::set_metadata`](crate::Transaction::set_metadata).
    pub fn get_metadata<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let mut statement = self.db.prepare_cached("SELECT value FROM facts WHERE key = ?")?;
        let mut rows = statement.query([key])?;
        rows.next()?.map(|row| Ok(serde_json::from_str(get_text(row, 0)?)?)).transpose()
    }
}

/// Decodes rows into records. Rows with the same spec share its parsed values.
struct RowDecoder<'a> {
    db: &'a Connection,
    predicate: &'a dyn Fn(RowSummary) -> bool,
    spec_cache: FxHashMap<i64, Spec>,
    /// The previous record's job and spec id, which the next task of the same array reuses.
    last_job: Option<(Arc<Job>, i64)>,
}

impl<'a> RowDecoder<'a> {
    fn new(reader: &'a Reader, predicate: &'a dyn Fn(RowSummary) -> bool) -> RowDecoder<'a> {
        RowDecoder { db: &reader.db, predicate, spec_cache: FxHashMap::default(), last_job: None }
    }

    fn run_query(
        &mut self,
        sql: &str,
        parameters: impl Params,
        visit: &mut impl FnMut(JobRecord) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let mut statement = self.db.prepare_cached(sql)?;
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()? {
            if self.decode_record(row)?.is_some_and(|record| visit(record).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns `None` if the row fails the predicate.
    fn decode_record(&mut self, row: &Row) -> Result<Option<JobRecord>> {
        if self.spec_cache.len() > SPEC_CACHE_CAPACITY {
            self.spec_cache.clear();
        }
        let (raw_id, spec_id) = (get_job_id(row, 0)?, row.get(8)?);
        let spec = match self.spec_cache.entry(spec_id) {
            Entry::Occupied(cached) => cached.into_mut(),
            Entry::Vacant(entry) => {
                let spec = load_spec(self.db, spec_id);
                entry.insert(spec.map_err(|error| error.with_row("specs", raw_id))?)
            }
        };
        let mut decode_columns = || -> Result<_> {
            let (name, state) = (get_text(row, 5)?, format::decode_state(get_text(row, 6)?)?);
            if !(self.predicate)(RowSummary { name, state, metadata: &spec.metadata }) {
                return Ok(None);
            }
            let (id, submitted) = (get_job_id(row, 3)?, Time(row.get(1)?));
            let is_same_job = |(job, spec): &(Arc<Job>, i64)| {
                (job.id, &*job.name, job.submitted, *spec) == (id, name, submitted, spec_id)
            };
            let build_job =
                || Arc::new(Job { id, name: name.into(), submitted, ..spec.job.clone() });
            let job =
                self.last_job.take().filter(is_same_job).map_or_else(build_job, |(job, _)| job);
            self.last_job = Some((job.clone(), spec_id));
            Ok(Some(JobRecord {
                job,
                task: row.get::<_, i64>(4)?.try_into().ok(),
                raw_id,
                restarts: row.get(2)?,
                state,
                superseded: row.get(7)?,
                metadata: spec.metadata.clone(),
                run_state: format::decode_run_state(get_text(row, 9)?)?,
            }))
        };
        decode_columns().map_err(|error| error.with_row("jobs", raw_id))
    }
}

fn load_spec(db: &Connection, spec_id: i64) -> Result<Spec> {
    let mut statement = db.prepare_cached("SELECT body FROM specs WHERE id = ?")?;
    statement.query_row([spec_id], |row| get_text(row, 0).map(format::decode_spec))?
}

fn get_job_id(row: &Row, column: usize) -> rusqlite::Result<JobId> {
    row.get(column).map(|id: i64| JobId(id as u64))
}

fn get_text<'a>(row: &'a Row, column: usize) -> rusqlite::Result<&'a str> {
    let value: ValueRef<'a> = row.get_ref(column)?;
    Ok(value.as_str()?)
}
