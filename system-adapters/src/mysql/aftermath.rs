//! What a delete takes with it in MySQL, which counts the rows that statements remove but not from which tables.
//! Those are read from the triggers' source.

use super::MySql;
use crate::Result;
use crate::connector::Aftermath;
use crate::mapping::type_of_trigger;
use crate::native::Native;
use crate::sql::sources::{self, Trigger, Writes};
use crate::sql::{Dialect, Removals, Statement};

const TRIGGERS: &str = "SELECT trigger_name, event_object_table, event_manipulation, action_statement
    FROM information_schema.triggers WHERE event_object_schema = DATABASE()";
const TABLES: &str =
    "SELECT table_name, engine FROM information_schema.tables WHERE table_schema = DATABASE()";
const FULLTEXT: &str = "SELECT 1 FROM information_schema.statistics
    WHERE table_schema = DATABASE() AND table_name = ? AND index_type = 'FULLTEXT'";

pub fn aftermath(db: &mut MySql, table: &str) -> Result<Aftermath> {
    let mut triggers = Vec::new();
    for row in db.query(TRIGGERS)? {
        let [name, table, event, source] = Native::columns(row).map(Native::into_text);
        if type_of_trigger(&name).is_none() {
            triggers.push(Trigger { table, event, writes: Writes::of(&source) });
        }
    }
    let on_delete = sources::set_off_by_delete(&triggers, table);
    let calls = on_delete.iter().any(|trigger| trigger.writes.calls);
    let mut aftermath = Aftermath { calls, ..Aftermath::default() };
    if triggers.is_empty() {
        return Ok(aftermath);
    }
    for row in db.query(TABLES)? {
        let [name, engine] = Native::columns(row).map(Native::into_text);
        if sources::is_kept_by(&triggers, table, &name)
            && !db.query(Statement::with(FULLTEXT, &[&name]))?.is_empty()
        {
            aftermath.search_indexes.push(name.clone());
        }
        if on_delete.iter().any(|trigger| trigger.writes.deletes.contains(&name.to_lowercase())) {
            // Other engines cannot roll back. A view has none.
            aftermath.is_untriable |= !engine.is_empty() && engine != "InnoDB";
            aftermath.removes_from.push(name);
        }
    }
    Ok(aftermath)
}

pub fn removals(db: &mut MySql) -> Result<Removals> {
    let row = db.query("SHOW SESSION STATUS LIKE 'Handler_delete'")?.pop().unwrap_or_default();
    let [_, count] = Native::columns(row);
    Ok(Removals::Total(count.into_text().parse().unwrap_or(0)))
}
