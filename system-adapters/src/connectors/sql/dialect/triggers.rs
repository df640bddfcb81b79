//! Installing triggers, and reading the change log that they fill.

use super::{Execute, Syntax, literal};
use crate::connector::{Cause, Change, Refusal};
use crate::connectors::sql::Fault;
use crate::mapping::joins::split_part_name;
use crate::mapping::{Native, Table};
use crate::{Error, Result};
use morhub_schemas::Digest;
use std::time::Duration;

pub trait Triggers: Execute {
    /// What must be run so that these tables, and no others, have their triggers. Any that the `spared` types
    /// have stay as they are.
    fn plan_triggers(&mut self, tables: &[Table], spared: &[String]) -> Result<TriggerPlan>;

    /// Removes the oldest entries of the change log, and returns them.
    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>>;

    /// The oldest entries of the change log, which stay in it.
    fn peek_changes(&mut self, limit: usize) -> Result<Vec<Change>>;

    /// See [`crate::connector::ChangeLog::edition`].
    fn log_edition(&mut self) -> Result<Option<Digest>> {
        Ok(None)
    }

    /// Makes or drops something of morhub's.
    fn install(&mut self, sql: &str) -> Result<()> {
        self.script(sql).map_err(explain_refusal)
    }

    fn install_all(&mut self, statements: &[String]) -> Result<()> {
        for sql in statements {
            self.install(sql)?;
        }
        Ok(())
    }

    /// Runs a statement that may lock one of the application's tables, unless it must wait longer than `patience`.
    fn alter(&mut self, sql: &str, _patience: Duration) -> Result<(), Fault> {
        self.script(sql)
    }

    /// The statements that drop these tables of morhub's, and all else of morhub's but its triggers.
    fn drop_statements(&mut self, tables: &[&str]) -> Result<Vec<String>> {
        Ok(tables.iter().map(|table| format!("DROP TABLE {table}")).collect())
    }

    /// Leaves the rights on morhub's own tables and functions to it and to the owners of these tables.
    fn restrict_rights(&mut self, _tables: &[Table]) -> Result<()> {
        Ok(())
    }

    /// Why making morhub's tables would do harm, and the remedy.
    fn objection(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    /// What this database keeps the application from doing once morhub is installed, each with its remedy.
    fn cautions(&mut self, _tables: &[Table]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What is left for the database's owner to do, for the log when triggers have been made.
    fn advice_after_install(&mut self, _tables: &[Table]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// Statements that make, replace or drop something of morhub's, and that commit together where the database can do that.
#[derive(Default)]
pub struct Alteration {
    /// The application's table that they lock.
    pub table: Option<String>,
    pub statements: Vec<String>,
}

/// What leaves a database with the change log, and with exactly the triggers that some tables need.
#[derive(Default)]
pub struct TriggerPlan {
    /// For each table, whether its triggers are missing or wrong, so that changes may have been missed.
    pub gaps: Vec<bool>,
    /// These drop the triggers that are not wanted.
    pub removals: Vec<Alteration>,
    pub additions: Vec<Alteration>,
}

impl Alteration {
    pub fn on(table: &str, statements: Vec<String>) -> Self {
        Self { table: Some(table.to_owned()), statements }
    }

    /// One that locks none of the application's tables.
    pub fn own(statements: Vec<String>) -> Self {
        Self { table: None, statements }
    }
}

/// The statement for a type whose triggers have been found on another table than its own, as when that was swapped for a
/// copy. Nothing tells which of the two an entry is about, so each only asks for a scan.
pub fn void_entries<D: Syntax>(type_name: &str) -> String {
    let columns = D::quote("columns");
    let type_name = literal(type_name);
    format!("UPDATE morhub_log SET old_key = NULL, new_key = NULL, {columns} = NULL WHERE type = {type_name}")
}

/// Whether the triggers that log under this name are of one of the `spared` types, or of one of their joins.
pub fn is_spared(spared: &[String], name: &str) -> bool {
    spared.iter().any(|type_name| type_name == split_part_name(name).0)
}

impl TriggerPlan {
    pub fn alterations(self) -> Vec<Alteration> {
        let all = self.removals.into_iter().chain(self.additions);
        all.filter(|alteration| !alteration.statements.is_empty()).collect()
    }
}

/// The error of a statement that makes or drops something of morhub's.
pub fn explain_refusal(fault: Fault) -> Error {
    match fault {
        Fault::Refused(Refusal { cause, message }) if cause != Cause::Locked => Error::Unavailable(format!(
            "cannot make or drop morhub's tables and triggers ({message}); docs/databases.md lists the rights \
             that it needs"
        )),
        other => other.into(),
    }
}

/// A key that a trigger logged as a JSON array of strings.
pub fn key_in_json(logged: Native) -> Option<Vec<Native>> {
    if let Native::Garbled(bytes) = logged {
        // Each byte stands in as a character while the JSON is read.
        let parts: Vec<Option<String>> =
            serde_json::from_str(&String::from_iter(bytes.into_iter().map(char::from))).ok()?;
        let bytes = |part: String| Native::text(&Vec::from_iter(part.chars().map(|byte| byte as u8)));
        return Some(parts.into_iter().map(|part| part.map_or(Native::Null, bytes)).collect());
    }
    let parts: Vec<Option<String>> = serde_json::from_str(&logged.into_text()).ok()?;
    Some(parts.into_iter().map(|part| part.map_or(Native::Null, Native::Text)).collect())
}
