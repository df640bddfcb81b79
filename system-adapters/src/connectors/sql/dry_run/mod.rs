//! A private copy of a server's mapped tables in SQLite, on which `plan` runs a real sync. The copy has their rows as
//! the server gives them, their keys, defaults and required columns, and describes itself as the server does.

mod dialect;
mod filters;
mod tables;

use super::{
    Dialect, Execute, FileCopy, Param, Role, Sql, Statement, Syntax, Transact, joined, read, select, staging,
};
use crate::connector::{
    Entries, Installer, OwnTables, Permit, Put, Schema, Staging, StateTable, Transactions, Which,
};
use crate::connectors::sql::meter::Gauge;
use crate::connectors::sqlite::Sqlite;
use crate::mapping::joins::{all_logged_parts, all_parts};
use crate::mapping::{Row, Table, has_staging};
use crate::{Connector, Result};
use dialect::DryRun;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;
use tables::{create, shared_columns};

const PAGE: usize = 1000;

pub fn copy<D: Dialect>(original: &mut Sql<D>, tables: &[Table], file: &Path) -> Result<Box<dyn Connector>> {
    if original.db.copy_into(file)? == FileCopy::Made {
        return Sqlite::open(file).map(Sql::boxed);
    }
    let gaps = original.db.plan_triggers(&all_logged_parts(tables), &[])?.gaps;
    let parts = &all_parts(tables)[..];
    let present = original.db.table_names()?;
    let has = |table: &str| present.iter().any(|name| name == table);
    let mut copy = Sql::new(Sqlite::new(rusqlite::Connection::open(file)?)?);
    let mut descriptions = BTreeMap::new();
    copy.db.begin()?;
    copy.create_state_tables()?;
    if has_staging(tables) {
        copy.create_staging_table()?;
    }
    original.begin_snapshot()?;
    let mut by_name = BTreeMap::<&String, Vec<&Table>>::new();
    for table in parts {
        by_name.entry(&table.name).or_default().push(table);
    }
    for maps in by_name.values() {
        if let Some(mut description) = original.describe(&maps[0].map.table)? {
            // The copy of a view is a table. What a delete does beneath the real one is in the description already.
            if let Some(view) = &mut description.view {
                view.beneath.clear();
            }
            copy.db.script(&create(maps, &description))?;
            copy_rows(&mut original.db, maps, &mut copy.db)?;
            descriptions.extend(maps.iter().map(|table| (table.map.table.clone(), description.clone())));
        }
    }
    filters::keep_current(&mut copy.db, parts)?;
    copy_referrers(&mut original.db, parts, &mut copy.db)?;
    for table in StateTable::ALL {
        if has(table.name()) {
            copy_state_table(original, table, &mut copy)?;
        }
    }
    if has(staging::TABLE) && has_staging(tables) {
        let table = staging::TABLE;
        let columns = "id, type, native_id, changes, deleted, expect, time";
        insert(
            &mut copy.db,
            &format!("{table} ({columns})"),
            original.db.query(format!("SELECT {columns} FROM {table} WHERE sent = 0"))?,
        )?;
    }
    let pending = if has("morhub_log") { original.db.peek_changes(i32::MAX as usize)? } else { Vec::new() };
    original.roll_back()?;
    copy.install_triggers(tables, &[], Permit::Install { patience: Duration::ZERO })?;
    copy.db.commit()?;
    Ok(Sql::boxed(DryRun { db: copy.db, descriptions, gaps, pending: pending.into() }))
}

/// Copies each row that has the key of one of a table's maps.
fn copy_rows<D: Dialect>(db: &mut D, maps: &[&Table], copy: &mut Sqlite) -> Result<()> {
    let columns = shared_columns(maps).into_iter().map(|(table, at)| select::list(db, table, [at]));
    let selected = joined(columns.chain(filters::distinct(maps).into_iter().map(select::as_flag)), ", ");
    let start = format!("SELECT {selected} FROM {} WHERE", db.table(&maps[0].name));
    let mut keys = BTreeSet::new();
    for table in maps {
        if keys.insert(table.key_names()) {
            copy_by_key(db, table, &start, copy)?;
        }
    }
    Ok(())
}

fn copy_by_key<D: Dialect>(db: &mut D, table: &Table, start: &str, copy: &mut Sqlite) -> Result<()> {
    let key = table.key_places();
    let mut after = None;
    loop {
        let mut keys = read::page(db, table, &key, after.as_deref(), PAGE)?;
        let ids = Vec::from_iter(keys.iter().filter_map(|key| table.id_of(key)));
        insert(
            copy,
            &Sqlite::quote(&table.name),
            read::by_ids(db, &mut Gauge::unlimited(), start, table, &key, &ids, "")?,
        )?;
        after = keys.pop();
        if after.is_none() {
            return Ok(());
        }
    }
}

/// Of a table that is not mapped, only its foreign keys to mapped ones matter.
fn copy_referrers<D: Dialect>(db: &mut D, tables: &[Table], copy: &mut Sqlite) -> Result<()> {
    let mut referrers = BTreeMap::<&String, BTreeSet<&String>>::new();
    for reference in tables.iter().flat_map(|table| &table.referrers).filter(|reference| !reference.hidden) {
        if tables.iter().all(|table| table.name != reference.table) {
            referrers.entry(&reference.table).or_default().extend(&reference.columns);
        }
    }
    for (name, columns) in referrers {
        let described = db.describe(name)?.map(|description| description.columns).unwrap_or_default();
        let selected = |name: &&String| {
            let column = described.iter().find(|column| column.name == **name).cloned().unwrap_or_default();
            D::selected(&D::quote(name), &column, Role::Key)
        };
        let rows = db.query(format!(
            "SELECT DISTINCT {} FROM {}",
            joined(columns.iter().map(selected), ", "),
            db.table(name)
        ))?;
        let name = Sqlite::quote(name);
        let columns = joined(columns.iter().map(|name| Sqlite::quote(name)), ", ");
        copy.script(&format!("CREATE TABLE {name} ({columns})"))?;
        insert(copy, &name, rows)?;
    }
    Ok(())
}

fn copy_state_table(original: &mut impl Entries, table: StateTable, copy: &mut impl Entries) -> Result<()> {
    let mut after = String::new();
    loop {
        let page = original.read_entries(table, Which::AfterName(&after, PAGE))?;
        let Some(last) = page.last() else { return Ok(()) };
        after.clone_from(&last.name);
        copy.write_entries(table, Put::New, page)?;
    }
}

fn insert(copy: &mut Sqlite, into: &str, rows: Vec<Row>) -> Result<()> {
    for row in rows {
        let sql = format!("INSERT OR IGNORE INTO {into} VALUES ({})", vec!["?"; row.len()].join(", "));
        copy.query(Statement { sql, params: row.into_iter().map(Param::One).collect() })?;
    }
    Ok(())
}
