//! The table in which an application leaves its staged requests, and finds their results.

use super::encoding::escape_json;
use super::{Dialect, Purpose, Sql, Statement, joined};
use crate::Result;
use crate::connector::{StagedRequest, StagedResult, Staging};
use crate::mapping::{Column, Native, Table};
use morhub_schemas::{NativeId, Timestamp};

pub const TABLE: &str = "morhub_staging";

/// The statements that make the table, if it is missing. It has no constraint on what the application fills in: a
/// wrong request gets a result that says why.
pub fn missing_statements<D: Dialect>(db: &mut D) -> Result<Vec<String>> {
    if db.table_names()?.iter().any(|name| name == TABLE) {
        return Ok(Vec::new());
    }
    let super::Types { text, serial, now, options, .. } = D::TYPES;
    Ok(vec![
        format!(
            "CREATE TABLE {TABLE} (id {serial}, type {text}, native_id {text}, changes {text}, deleted BOOLEAN, expect {text}, \
             status {text}, result {text}, time BIGINT DEFAULT ({now}), sent INTEGER NOT NULL DEFAULT 0) {options}"
        ),
        format!("CREATE INDEX {TABLE}_unsent ON {TABLE} (sent, id)"),
    ])
}

impl<D: Dialect> Staging for Sql<D> {
    fn create_staging_table(&mut self) -> Result<()> {
        let statements = missing_statements(&mut self.db)?;
        self.db.install_all(&statements)
    }

    fn has_staged_requests(&mut self) -> Result<bool> {
        Ok(!self.db.query(format!("SELECT id FROM {TABLE} WHERE sent = 0 ORDER BY id LIMIT 1"))?.is_empty())
    }

    fn take_staged_requests(&mut self, limit: usize) -> Result<Vec<StagedRequest>> {
        let columns = "id, type, native_id, changes, CASE WHEN deleted THEN 1 ELSE 0 END, expect, time";
        let rows = self.db.query(format!(
            "SELECT {columns} FROM {TABLE} WHERE sent = 0 ORDER BY id LIMIT {limit} {}",
            D::LOCK
        ))?;
        let staged_request = |row| {
            let [id, type_name, native_id, changes, deleted, expect, time] = Native::columns(row);
            StagedRequest {
                id: id.integer().unwrap_or_default(),
                type_name: type_name.into_text(),
                native_id: native_id.id_part().map(NativeId),
                changes: changes.into_text(),
                deleted: deleted.integer() == Some(1),
                expect: expect.into_text(),
                time: time.integer().map(Timestamp),
            }
        };
        let staged_requests = Vec::from_iter(rows.into_iter().map(staged_request));
        if !staged_requests.is_empty() {
            let ids =
                joined(staged_requests.iter().map(|staged_request| staged_request.id.to_string()), ", ");
            self.db.script(&format!("UPDATE {TABLE} SET sent = 1 WHERE id IN ({ids})"))?;
        }
        Ok(staged_requests)
    }

    fn finish_staged_requests(&mut self, staged_results: &[StagedResult]) -> Result<()> {
        for StagedResult { staged_request, status, result, native_id } in staged_results {
            let mut statement = Statement::default();
            let result = escape_json(&mut self.db, result.clone())?;
            let native_id = native_id.clone().map_or(Native::Null, |id| Native::Text(id.0));
            let [status, result, native_id, staged_request] = [
                Native::Text(status.clone()),
                Native::Text(result),
                native_id,
                Native::Integer(*staged_request),
            ]
            .map(|value| D::bind(&mut statement, value));
            let id = Column { sql_type: "bigint".into(), ..Default::default() };
            statement.sql = format!(
                "UPDATE {TABLE} SET status = {status}, result = {result}, native_id = coalesce(native_id, {native_id}) WHERE id = {}",
                D::typed(&staged_request, &id, Purpose::Compare)
            );
            self.db.query(statement)?;
        }
        Ok(())
    }

    fn reopen_staged_requests(&mut self) -> Result<()> {
        Ok(self.db.script(&format!("UPDATE {TABLE} SET sent = 0 WHERE sent = 1 AND status IS NULL"))?)
    }

    fn forget_staged_requests(&mut self, table: &Table, id: &NativeId) -> Result<()> {
        let sql = format!(
            "DELETE FROM {TABLE} WHERE type = {} AND native_id = {} AND status IS NOT NULL",
            D::mark(1),
            D::mark(2)
        );
        self.db.query(Statement::with(sql, &[&table.type_name, &id.0]))?;
        Ok(())
    }
}
