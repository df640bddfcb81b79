//! Puts morhub's tables and triggers into a database, and takes them out, without keeping its application waiting.

use super::dialect::explain_refusal;
use super::write::Spellings;
use super::{Alteration, Dialect, Sql, entries, staging, state_tables};
use crate::connector::{Installed, Installer, OwnTables, Permit, StateTable};
use crate::mapping::joins::{all_logged_parts, all_parts};
use crate::mapping::{Table, has_staging};
use crate::{Error, Result};
use std::time::{Duration, Instant};

/// The locks that altering tables takes are given back after this long, even if more tables are to come.
const MAX_LOCKED: Duration = Duration::from_millis(100);

impl<D: Dialect> OwnTables for Sql<D> {
    fn missing_state_tables(&mut self) -> Result<Vec<StateTable>> {
        missing_state_tables(&mut self.db)
    }

    fn create_state_tables(&mut self) -> Result<()> {
        let statements = state_table_statements(&mut self.db)?;
        self.db.install_all(&statements)
    }

    fn upgrade_state_tables(&mut self) -> Result<()> {
        for journal in &self.journals {
            state_tables::tune(&mut self.db, journal.table())?;
        }
        self.open_state_tables()
    }

    fn open_state_tables(&mut self) -> Result<()> {
        for journal in &mut self.journals {
            journal.open(&mut entries::StoredRows(&mut self.db))?;
        }
        Ok(())
    }

    fn drop_own_tables(&mut self) -> Result<()> {
        for journal in &mut self.journals {
            journal.remove_index();
        }
        let others = ["morhub_log", "morhub_clashes", staging::TABLE];
        let own = StateTable::ALL.map(StateTable::name).into_iter().chain(others);
        let present = self.db.table_names()?;
        let tables = Vec::from_iter(own.filter(|table| present.iter().any(|name| name == table)));
        let statements = self.db.drop_statements(&tables)?;
        self.db.install_all(&statements)
    }
}

impl<D: Dialect> Installer for Sql<D> {
    fn pending_statements(&mut self, tables: &[Table], spared: &[String]) -> Result<Vec<String>> {
        let mut statements = table_statements(&mut self.db, tables)?;
        let alterations = self.db.plan_triggers(&all_logged_parts(tables), spared)?.alterations();
        statements.extend(alterations.into_iter().flat_map(|alteration| alteration.statements));
        Ok(statements)
    }

    fn objection(&mut self, tables: &[Table]) -> Result<Option<String>> {
        if table_statements(&mut self.db, tables)?.is_empty() { Ok(None) } else { self.db.objection() }
    }

    fn cautions(&mut self, tables: &[Table]) -> Result<Vec<String>> {
        self.db.cautions(&all_parts(tables))
    }

    fn gaps(&mut self, tables: &[Table]) -> Result<Vec<bool>> {
        let mut gaps = self.db.plan_triggers(&all_logged_parts(tables), &[])?.gaps.into_iter();
        let has_gap = |table: &Table| Vec::from_iter(gaps.by_ref().take(table.parts().len())).contains(&true);
        Ok(tables.iter().map(has_gap).collect())
    }

    fn install_triggers(&mut self, tables: &[Table], spared: &[String], permit: Permit) -> Result<Installed> {
        // The schema may have changed, and with it how a column spells its times.
        self.spellings = Spellings::default();
        let alterations = self.db.plan_triggers(&all_logged_parts(tables), spared)?.alterations();
        match permit {
            Permit::Install { patience } => alter(&mut self.db, &alterations, patience, &mut self.contended)?,
            Permit::RunOnly if alterations.is_empty() => self.contended = None,
            Permit::RunOnly => return Err(Error::Again),
        }
        let tables = &all_parts(tables)[..];
        // Who may read all mapped tables cannot be told while some are missing.
        self.db.restrict_rights(if spared.is_empty() { tables } else { &[] })?;
        if alterations.is_empty() {
            return Ok(Installed::Already);
        }
        for advice in self.db.advice_after_install(tables)? {
            tracing::info!("{advice}");
        }
        Ok(Installed::JustNow)
    }

    fn remove_triggers(&mut self, patience: Duration) -> Result<()> {
        let removals = self.db.plan_triggers(&[], &[])?.removals;
        alter(&mut self.db, &removals, patience, &mut self.contended)
    }
}

fn missing_state_tables<D: Dialect>(db: &mut D) -> Result<Vec<StateTable>> {
    let present = db.table_names()?;
    let is_missing = |table: &StateTable| present.iter().all(|name| name != table.name());
    Ok(StateTable::ALL.into_iter().filter(is_missing).collect())
}

/// The statements that make the missing state tables.
fn state_table_statements<D: Dialect>(db: &mut D) -> Result<Vec<String>> {
    // `morhub_state` comes last: once it is there, so are the others.
    Ok(missing_state_tables(db)?.into_iter().rev().flat_map(entries::create::<D>).collect())
}

/// The same, and those for the staging table if one of the maps needs it.
fn table_statements<D: Dialect>(db: &mut D, tables: &[Table]) -> Result<Vec<String>> {
    let mut statements = state_table_statements(db)?;
    if has_staging(tables) {
        statements.extend(staging::missing_statements(db)?);
    }
    Ok(statements)
}

/// Runs the alterations. If one of them has failed for a lock, its table is left in `contended`.
fn alter<D: Dialect>(
    db: &mut D,
    alterations: &[Alteration],
    patience: Duration,
    contended: &mut Option<String>,
) -> Result<()> {
    *contended = None;
    let mut locked_since: Option<Instant> = None;
    for Alteration { table, statements } in alterations {
        // SQLite's lock is the same however many tables are altered, and its triggers must stay in order.
        if !D::EXCLUSIVE && locked_since.is_some_and(|since| since.elapsed() > MAX_LOCKED) {
            locked_since = None;
            db.commit()?;
            db.begin()?;
        }
        if table.is_some() {
            locked_since.get_or_insert_with(Instant::now);
        }
        for sql in statements {
            let outcome = db.alter(sql, patience).map_err(explain_refusal);
            if matches!(outcome, Err(Error::Busy)) {
                contended.clone_from(table);
            }
            outcome?;
        }
    }
    Ok(())
}
