//! The store rejects rows that format 1 cannot contain, and names the table and the job.

#![allow(clippy::unwrap_used, reason = "a failed step fails its test")]

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use rusqlite::Connection;
use slotwise_core::JobId;
use slotwise_store::{Query, Store};
use tempfile::TempDir;

use super::open_golden_store;

/// A JSON column, and the foreign key in `jobs` that selects a job's row of its table.
struct Column {
    table: &'static str,
    name: &'static str,
    foreign_key: &'static str,
}

const SPEC: Column = Column { table: "specs", name: "body", foreign_key: "spec" };
const PROGRESS: Column = Column { table: "jobs", name: "progress", foreign_key: "rowid" };

/// A copy of the golden database, with a second connection that corrupts it.
struct Fixture {
    store: Store,
    connection: Connection,
    _directory: TempDir,
}

impl Fixture {
    fn new() -> Fixture {
        let (directory, store) = open_golden_store();
        let connection = Connection::open(directory.path().join("golden.db")).unwrap();
        connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
        Fixture { store, connection, _directory: directory }
    }

    /// Reads every record, and returns the error message if that fails.
    fn get_read_error(&self) -> Option<String> {
        let query = Query { superseded: true, ..Query::for_jobs(&[]) };
        let scan_ended = |_| self.store.scan_ended(query, |_| ControlFlow::Continue(()));
        self.store.load_active().and_then(scan_ended).err().map(|error| error.to_string())
    }

    /// Returns each distinct JSON path in `column` whose `json_tree` row satisfies `condition`,
    /// with the id of a row that contains it.
    fn list_paths(&self, column: &Column, condition: &str) -> Vec<(String, i64)> {
        let Column { table, name, .. } = column;
        let sql = format!(
            "SELECT fullkey, min({table}.rowid) FROM {table}, json_tree({name})
             WHERE {condition} GROUP BY fullkey"
        );
        let mut statement = self.connection.prepare(&sql).unwrap();
        let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
        rows.map(Result::unwrap).collect()
    }

    /// Temporarily replaces `column` of row `row_id` with the SQL `expression`, and returns whether
    /// reading fails. Asserts that the error names the table and a job that uses the row.
    fn is_rejected(&self, column: &Column, row_id: i64, expression: &str) -> bool {
        let Column { table, name, foreign_key } = column;
        let select = format!("SELECT {name} FROM {table} WHERE rowid = {row_id}");
        let original: String = self.connection.query_row(&select, [], |row| row.get(0)).unwrap();
        let update = |value| format!("UPDATE {table} SET {name} = {value} WHERE rowid = {row_id}");
        self.connection.execute(&update(expression), []).unwrap();
        let error = self.get_read_error();
        self.connection.execute(&update("?"), [original]).unwrap();

        let Some(message) = error else { return false };
        let sql = format!(
            "SELECT 1 FROM jobs WHERE {foreign_key} = {row_id}
             AND instr(?, 'cannot read job ' || raw_id || ' from the `{table}` table: ') = 1"
        );
        assert!(self.connection.prepare(&sql).unwrap().exists([&message]).unwrap(), "{message}");
        true
    }
}

#[test]
fn unknown_key_is_rejected_in_every_object() {
    let fixture = Fixture::new();
    for column in [SPEC, PROGRESS] {
        let paths = fixture.list_paths(&column, "type = 'object'");
        assert!(paths.len() > 20, "object paths in {}: {paths:?}", column.table);
        for (path, row_id) in paths {
            let expression = format!("json_set({}, '{path}.unknown', 1)", column.name);
            assert!(fixture.is_rejected(&column, row_id, &expression), "{expression}");
        }
    }
}

/// Returns the keys of `column` that may be missing, each as `parent.key`.
fn find_optional_keys(column: &Column) -> BTreeSet<String> {
    let fixture = Fixture::new();
    let mut keys = BTreeSet::new();
    for (path, row_id) in fixture.list_paths(column, "typeof(key) = 'text'") {
        if !fixture.is_rejected(column, row_id, &format!("json_remove({}, '{path}')", column.name))
        {
            let path = path.replace(|c: char| c.is_ascii_digit() || "[]\"".contains(c), "");
            let segments: Vec<_> = path.split('.').collect();
            keys.insert(segments[segments.len() - 2..].join("."));
        }
    }
    keys
}

#[test]
fn only_keys_that_format_1_omits_are_optional() {
    let spec_keys = "
        succeeded.task ended.task details.command details.ulimits details.stdin details.stdout
        details.stderr details.warning details.mail details.comment details.wckey
        tasks.count tasks.per_node tasks.per_gpu tasks.cpus_per_task tasks.gpus_per_task";
    let progress_keys = "
        $.tasks $.run $.begun $.verdict $.end $.holder_pid $.boot $.foreign
        run.steps run.gpus_idle nodes.gpu_model devices.cpus devices.gpus devices.step_socket
        end.cause end.cancelled_by usage.user_cpu_ms usage.system_cpu_ms usage.peak_memory_kb
        usage.gpu_busy usage.peak_gpu_memory_mb";
    for (column, keys) in [(SPEC, spec_keys), (PROGRESS, progress_keys)] {
        let expected = keys.split_whitespace().map(String::from).collect();
        assert_eq!(find_optional_keys(&column), expected, "keys of {}", column.table);
    }
}

#[test]
fn error_names_table_job_and_cause() {
    for (assignment, table, cause) in [
        ("state = 'PD'", "jobs", "unknown state `PD`"),
        ("restarts = -1", "jobs", "out of range"),
        ("progress = '{'", "jobs", "EOF"),
        (r#"progress = '{"tasks":[{"first":1,"last":5,"step":0}]}'"#, "jobs", "task set"),
        ("spec = -1", "specs", "no rows"),
    ] {
        let fixture = Fixture::new();
        let sql = format!("UPDATE jobs SET {assignment} WHERE raw_id = 11");
        fixture.connection.execute_batch(&sql).unwrap();
        let message = fixture.get_read_error().unwrap();
        let prefix = format!("cannot read job 11 from the `{table}` table: ");
        assert!(message.starts_with(&prefix) && message.contains(cause), "{message}");
    }
}

#[test]
fn payload_error_names_table_and_job() {
    let fixture = Fixture::new();
    fixture.connection.execute_batch("UPDATE texts SET body = '[256]'").unwrap();
    let message = fixture.store.get_payload(JobId(12)).unwrap_err().to_string();
    assert!(message.starts_with("cannot read job 12 from the `texts` table: "), "{message}");
}
