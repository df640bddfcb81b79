//! What a delete takes with it in MySQL, which counts the rows that statements remove but not from which tables.
//! Those are read from the triggers' source.

use super::{MySql, bundles, keys, sequences};
use crate::Result;
use crate::connectors::sql::sources::{self, Routines, Trigger, Writes};
use crate::connectors::sql::{Execute, Fault, Removals, Statement, Transact, Verb, Writing};
use crate::mapping::{Aftermath, Column, Losses, Native, Table, type_of_trigger};
use std::collections::BTreeSet;

const TRIGGERS: &str = "SELECT trigger_name, event_object_table, event_manipulation, action_statement
    FROM information_schema.triggers WHERE event_object_schema = DATABASE()";
const ROUTINES: &str = "SELECT routine_schema, routine_name, routine_definition
    FROM information_schema.routines WHERE routine_schema = DATABASE()";
/// MariaDB's own words, any of which may stand before a bracket.
const BUILT_IN: &str = "SELECT word FROM information_schema.keywords
    UNION ALL SELECT `function` FROM information_schema.sql_functions";
const TABLES: &str =
    "SELECT table_name, engine, table_type FROM information_schema.tables WHERE table_schema = DATABASE()";
const VERSIONED_BY_TRANSACTION: &str = "SELECT 1 FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = ? AND generation_expression = 'ROW END' AND data_type = 'bigint'";
const FULLTEXT: &str = "SELECT 1 FROM information_schema.statistics
    WHERE table_schema = DATABASE() AND table_name = ? AND index_type = 'FULLTEXT'";

/// What becomes of rows that a trial removes from a table.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Counted,
    /// MariaDB ends a row that is versioned by time with an update, so it is not counted as removed.
    Uncounted,
    /// Its engine cannot roll back.
    Irreversible,
    View,
}

pub fn aftermath(db: &mut MySql, table: &str) -> Result<Aftermath> {
    let triggers = triggers(db)?;
    if triggers.is_empty() {
        return Ok(Aftermath::default());
    }
    let tables = tables(db)?;
    let mut search_indexes = Vec::new();
    for (name, _) in &tables {
        if sources::is_kept_by(&triggers, table, name)
            && !db.query(Statement::with(FULLTEXT, &[name]))?.is_empty()
        {
            search_indexes.push(name.clone());
        }
    }
    Ok(Aftermath {
        is_inert: false,
        has_triggers: triggers.iter().any(|trigger| trigger.table.eq_ignore_ascii_case(table)),
        of_delete: losses(&sources::set_off(&triggers, table, "DELETE"), table, &tables),
        of_update: losses(&sources::set_off(&triggers, table, "UPDATE"), table, &tables),
        search_indexes,
        is_uncounted: tables.iter().any(|(name, kind)| name == table && *kind == Kind::Uncounted),
    })
}

fn losses(set_off: &[&Trigger], table: &str, tables: &[(String, Kind)]) -> Losses {
    let is_named =
        |name: &str| set_off.iter().any(|trigger| trigger.writes.deletes.contains(&name.to_lowercase()));
    let is_opaque = set_off.iter().any(|trigger| trigger.writes.is_opaque)
        || tables.iter().any(|(name, kind)| *kind == Kind::View && is_named(name));
    let mut losses = Losses { is_opaque, ..Losses::default() };
    for (name, kind) in tables {
        // A trigger cannot write to the table whose statement set it off.
        let is_suspect = is_opaque && name != table;
        match kind {
            Kind::Counted | Kind::View if is_named(name) => losses.removes_from.push(name.clone()),
            Kind::Irreversible if is_named(name) && !is_opaque => {
                losses.is_untriable = true;
                losses.removes_from.push(name.clone());
            }
            Kind::Uncounted | Kind::Irreversible if is_named(name) || is_suspect => {
                losses.unwatched.push(name.clone());
            }
            _ => {}
        }
    }
    losses
}

fn triggers(db: &mut MySql) -> Result<Vec<Trigger>> {
    let mut routines = Routines::new();
    for row in db.query(ROUTINES)? {
        let [schema, name, source] = Native::columns(row).map(Native::into_text);
        // The source is shown only to the routine's definer, and to those who may read every routine.
        let source = if source.is_empty() { None } else { Some(source) };
        for name in [format!("{schema}.{name}"), name] {
            routines.entry(name.to_lowercase()).or_default().push(source.clone());
        }
    }
    let known = known_words(db, &routines)?;
    let mut triggers = Vec::new();
    for row in db.query(TRIGGERS)? {
        let [name, table, event, source] = Native::columns(row).map(Native::into_text);
        if type_of_trigger(&name).is_none() {
            let mut writes = Writes::through(&source, &routines);
            if let Some(known) = &known {
                writes.is_opaque |= sources::calls_unknown_function(&source, known);
            }
            triggers.push(Trigger { table, event, writes });
        }
    }
    Ok(triggers)
}

/// The catalogue leaves out a stored function on which the user has no rights, so a call of one shows only as a name
/// that nothing else explains. MySQL does not list its own functions, so there that cannot be told.
fn known_words(db: &mut MySql, routines: &Routines) -> Result<Option<BTreeSet<String>>> {
    if !db.server.is_mariadb {
        return Ok(None);
    }
    let rows = match db.run(&BUILT_IN.into()) {
        Ok(done) => done.rows,
        // Older servers lack the lists.
        Err(Fault::Refused(_)) => return Ok(None),
        Err(Fault::Error(error)) => return Err(error),
    };
    let words = rows.into_iter().flatten().map(|word| word.into_text().to_lowercase());
    Ok(Some(words.chain(routines.keys().cloned()).collect()))
}

fn tables(db: &mut MySql) -> Result<Vec<(String, Kind)>> {
    let mut tables = Vec::new();
    for row in db.query(TABLES)? {
        let [name, engine, table_type] = Native::columns(row).map(Native::into_text);
        let kind = match table_type.as_str() {
            "SEQUENCE" => continue,
            "VIEW" => Kind::View,
            _ if engine != "InnoDB" => Kind::Irreversible,
            "SYSTEM VERSIONED"
                if db.query(Statement::with(VERSIONED_BY_TRANSACTION, &[&name]))?.is_empty() =>
            {
                Kind::Uncounted
            }
            _ => Kind::Counted,
        };
        tables.push((name, kind));
    }
    Ok(tables)
}

impl Writing for MySql {
    fn complete_key(
        &mut self,
        table: &Table,
        places: &mut Vec<usize>,
        values: &mut Vec<Native>,
    ) -> Result<()> {
        keys::complete(self, table, places, values)
    }

    fn can_return(&self, verb: Verb) -> bool {
        verb == Verb::Insert && self.server.is_mariadb
    }

    /// A rollback gives no AUTO_INCREMENT number back. So inserts share a savepoint only where nothing but a refused
    /// statement is likely to stop one, which leaves the others as they are.
    fn may_share_savepoint(&self, table: &Table, verb: Verb) -> bool {
        let is_key_known = self.can_return(verb) || table.key().iter().all(|column| column.range.is_some());
        let may_not_count = table.map.filter.is_some() || !table.tombstone.is_empty();
        verb != Verb::Insert || (self.undoes_refused_statements() && is_key_known && !may_not_count)
    }

    fn may_share_statement(&self, table: &Table, verb: Verb, places: &[usize], values: &[Native]) -> bool {
        bundles::may_share_statement(&self.server, table, verb, places, values)
    }

    fn skip_numbers(&mut self, table: &Table, column: &Column) -> Result<()> {
        sequences::skip_numbers(self, table, column)
    }

    fn removals(&mut self, _: &Table) -> Result<Removals> {
        let row = self.query("SHOW SESSION STATUS LIKE 'Handler_delete'")?.pop().unwrap_or_default();
        let [_, count] = Native::columns(row);
        Ok(Removals::Total(count.into_text().parse().unwrap_or(0)))
    }

    fn counts_cascades(&self) -> bool {
        self.server.cascades_in_sql
    }
}
