//! What a delete takes with it in PostgreSQL, which counts the rows that a transaction removes from each table.

use super::{Postgres, sequences};
use crate::Result;
use crate::connectors::sql::sources::{self, Trigger, Writes};
use crate::connectors::sql::{Execute, Removals, Statement, TableFile, Writing};
use crate::mapping::{Aftermath, Column, Losses, Native, Table};
use std::collections::BTreeMap;

/// A trigger's events are bits of its type.
const TRIGGERS: &str = "SELECT event, p.prosrc FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
    JOIN (VALUES (4, 'INSERT'), (8, 'DELETE'), (16, 'UPDATE')) events (bit, event) ON t.tgtype & bit <> 0
    WHERE t.tgrelid = $1::regclass AND NOT t.tgisinternal AND NOT starts_with(p.proname, 'morhub_')";
/// Partitions and heirs may have triggers of their own.
const HAS_NO_OTHER_ANSWERS: &str = "SELECT NOT (relhasrules OR relhassubclass OR relispartition)
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid AND confupdtype IN ('c', 'n', 'd'))
    FROM pg_class c WHERE oid = $1::regclass";
const TABLES: &str = "SELECT c.oid::regclass::text, c.relname::text,
        EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atttypid = 'tsvector'::regtype)
        OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND pg_get_indexdef(indexrelid) LIKE '%to_tsvector(%')
    FROM pg_class c WHERE c.relkind IN ('r', 'p') AND lower(c.relname) IN (SELECT json_array_elements_text($1::json))";
/// TRUNCATE gives a table a new file. Only a trigger or a rule of the application's can make a delete do that.
const FILES: &str = "SELECT coalesce(pg_partition_root(oid), oid)::regclass::text, relfilenode::int8
    FROM pg_class
    WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384 AND (
        EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
            WHERE NOT t.tgisinternal AND NOT starts_with(p.proname, 'morhub_'))
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_type <> '1' AND oid >= 16384))";

pub fn aftermath(db: &mut Postgres, table: &str) -> Result<Aftermath> {
    let mut triggers = Vec::new();
    for row in db.query(Statement::with(TRIGGERS, &[table]))? {
        let [event, source] = Native::columns(row).map(Native::into_text);
        triggers.push(Trigger { table: table.to_owned(), event, writes: Writes::of(&source) });
    }
    let is_counting = db.query_truth("SELECT current_setting('track_counts')::bool")?;
    let losses = Losses { is_untriable: !is_counting, ..Losses::default() };
    let mut aftermath = Aftermath { of_delete: losses.clone(), of_update: losses, ..Aftermath::default() };
    if triggers.is_empty() {
        aftermath.is_inert = db.query_truth(Statement::with(HAS_NO_OTHER_ANSWERS, &[table]))?;
        return Ok(aftermath);
    }
    aftermath.has_triggers = true;
    let named = triggers.iter().flat_map(|trigger| trigger.writes.inserts.union(&trigger.writes.deletes));
    for row in db.query(Statement::with(TABLES, &[&morhub_schemas::to_json(&Vec::from_iter(named))]))? {
        let [name, bare, is_searched] = Native::columns(row);
        let name = name.into_text();
        let bare = bare.into_text().to_lowercase();
        if is_searched.is_true() && sources::is_kept_by(&triggers, table, &bare) {
            aftermath.search_indexes.push(name.clone());
        }
        for (event, losses) in [("DELETE", &mut aftermath.of_delete), ("UPDATE", &mut aftermath.of_update)] {
            if sources::set_off(&triggers, table, event)
                .iter()
                .any(|trigger| trigger.writes.deletes.contains(&bare))
            {
                losses.removes_from.push(name.clone());
            }
        }
    }
    Ok(aftermath)
}

impl Writing for Postgres {
    const WATCHES_HIDDEN: bool = true;

    fn skip_numbers(&mut self, table: &Table, column: &Column) -> Result<()> {
        sequences::skip_numbers(self, table, column)
    }

    fn removals(&mut self, table: &Table) -> Result<Removals> {
        let mut counts = BTreeMap::new();
        for row in self.query(Statement::with(include_str!("removals.sql"), &[&table.name]))? {
            let [name, count] = Native::columns(row);
            counts.insert(name.into_text(), count.integer().unwrap_or(0));
        }
        Ok(Removals::ByTable(counts))
    }

    fn table_files(&mut self) -> Result<Vec<TableFile>> {
        let mut files = Vec::new();
        for row in self.query(FILES)? {
            let [table, number] = Native::columns(row);
            files.push(TableFile { table: table.into_text(), number: number.integer().unwrap_or(0) });
        }
        Ok(files)
    }
}
