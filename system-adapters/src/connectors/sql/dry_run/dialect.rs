//! The copy as a dialect: SQLite, which describes its tables as the server does.

use super::{filters, tables};
use crate::connector::Change;
use crate::connector::IdHabits;
use crate::connectors::sql::{
    Done, Execute, Fault, Introspect, Removals, Statement, Syntax, Transact, TriggerPlan, Triggers, Types,
    Writing,
};
use crate::connectors::sqlite::Sqlite;
use crate::mapping::{Column, Description, Native, Reference, Table};
use crate::{Error, Result};
use morhub_schemas::Digest;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

pub struct DryRun {
    pub db: Sqlite,
    /// By the name that each map gives.
    pub descriptions: BTreeMap<String, Description>,
    /// The server's [`TriggerPlan::gaps`].
    pub gaps: Vec<bool>,
    /// What the server's change log held.
    pub pending: VecDeque<Change>,
}

impl Execute for DryRun {
    fn run_within(&mut self, statement: &Statement, max_bytes: usize) -> Result<Done, Fault> {
        self.db.run_within(statement, max_bytes)
    }

    fn script(&mut self, sql: &str) -> Result<(), Fault> {
        self.db.script(sql)
    }
}

impl Transact for DryRun {
    const EXCLUSIVE: bool = true;

    fn begin(&mut self) -> Result<()> {
        self.db.begin()
    }

    fn commit(&mut self) -> Result<()> {
        self.db.commit()
    }

    fn roll_back(&mut self) -> Result<()> {
        self.db.roll_back()
    }

    fn before_write(&mut self, table: Option<&Table>, _: Option<Duration>) -> Result<()> {
        self.open_savepoint()?;
        table.map_or(Ok(()), |table| filters::note_writer(&mut self.db, table))
    }
}

impl Syntax for DryRun {
    const LOCK: &str = "";

    const TYPES: Types = Sqlite::TYPES;

    fn filter(sql: &str) -> String {
        filters::column(sql)
    }

    /// The server's SQL is not run, since it may use up a sequence's numbers.
    fn computed(_: &str, column: &Column) -> String {
        tables::made_up(column).to_owned()
    }

    fn candidates(column: &Column, part: String) -> Vec<Native> {
        Sqlite::candidates(column, part)
    }
}

impl Introspect for DryRun {
    fn table_names(&mut self) -> Result<Vec<String>> {
        self.db.table_names()
    }

    fn describe(&mut self, table: &str) -> Result<Option<Description>> {
        Ok(self.descriptions.get(table).cloned())
    }

    /// The copy has too little of the other tables to follow a cascade further.
    fn referrers(&mut self, _: &str) -> Result<Vec<Reference>> {
        Ok(Vec::new())
    }

    fn schema_version(&mut self, _: &[Table]) -> Result<Digest> {
        Ok(Digest::default())
    }

    fn missing_rights(&mut self, _: Option<&str>, _: &[&str]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

impl Writing for DryRun {
    const ID_HABITS: IdHabits = IdHabits::SQLITE;

    /// The copy has none of the application's triggers.
    fn removals(&mut self, _: &Table) -> Result<Removals> {
        Ok(Removals::Total(0))
    }
}

impl Triggers for DryRun {
    fn plan_triggers(&mut self, _: &[Table], _: &[String]) -> Result<TriggerPlan> {
        Ok(TriggerPlan { gaps: self.gaps.clone(), ..Default::default() })
    }

    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        let mut changes = Vec::from_iter(self.pending.drain(..limit.min(self.pending.len())));
        changes.extend(self.db.take_changes(limit - changes.len())?);
        Ok(changes)
    }

    /// The log is only peeked at to make a copy like this one.
    fn peek_changes(&mut self, _: usize) -> Result<Vec<Change>> {
        Err(Error::Stop("the copy of a dry run cannot be copied again".into()))
    }
}
