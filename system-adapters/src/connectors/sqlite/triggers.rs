//! The triggers that fill the change log, and reading it back.

use super::Sqlite;
use crate::Result;
use crate::connector::Change;
use crate::connectors::sql::{
    Alteration, Execute, Introspect, Param, Statement, Syntax, TriggerPlan, Triggers, is_spared, joined,
    literal, void_entries,
};
use crate::mapping::{CLASH, EVENTS, Native, Row, Table, type_of_trigger};
use morhub_schemas::Timestamp;
use std::collections::BTreeMap;

/// They have no constraint, since the conflict policy of the application's statement would apply to it.
const TABLES: [(&str, &str); 2] = [
    ("morhub_log", "id INTEGER PRIMARY KEY, type, old_key, new_key, columns, time"),
    ("morhub_clashes", "type, old_key"),
];

impl Triggers for Sqlite {
    fn plan_triggers(&mut self, tables: &[Table], spared: &[String]) -> Result<TriggerPlan> {
        plan(self, tables, spared)
    }

    fn take_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        let entries = oldest_entries(self, limit)?;
        // This connection has the only write lock, so no entry can appear below the last one read.
        if let Some(last) = entries.last() {
            self.query(Statement {
                sql: "DELETE FROM morhub_log WHERE id <= ?".into(),
                params: vec![Param::One(last[0].clone())],
            })?;
        }
        Ok(entries.into_iter().map(change).collect())
    }

    fn peek_changes(&mut self, limit: usize) -> Result<Vec<Change>> {
        Ok(oldest_entries(self, limit)?.into_iter().map(change).collect())
    }

    fn cautions(&mut self, tables: &[Table]) -> Result<Vec<String>> {
        let Some((path, _)) = &self.file else { return Ok(Vec::new()) };
        let path = path.display().to_string();
        let mut cautions = vec![format!(
            "morhub is a second writer of {path}, so its application needs a busy timeout, and `BEGIN IMMEDIATE` for \
             transactions that read before they write, or some of those will fail as locked, and many during a load"
        )];
        if self.query("PRAGMA journal_mode")? == [[Native::Text("wal".into())]] {
            cautions.push(format!(
                "{path} is in WAL mode; with two writers, its application needs SQLite 3.51.3 or later (or 3.50.7, or \
                 3.44.6), since earlier ones have a rare bug that can then corrupt it"
            ));
        }
        if tables.iter().any(Table::is_triggered) {
            cautions.push(
                "while the tables morhub_log or morhub_clashes are missing, a mapped table takes no writes and no table can \
                 be renamed, until the hub has run; keep migration tools from dropping them, or use `capture = \"poll\"`"
                    .to_owned(),
            );
        }
        Ok(cautions)
    }
}

fn plan(db: &mut Sqlite, tables: &[Table], spared: &[String]) -> Result<TriggerPlan> {
    let present = db.table_names()?;
    let lost = TABLES.iter().filter(|(name, _)| present.iter().all(|other| other != name));
    let lost = Vec::from_iter(lost.map(|(name, columns)| format!("CREATE TABLE {name} ({columns})")));
    let found = db.query("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger'")?;
    let found = found.into_iter().map(|row| Native::columns(row).map(Native::into_text).into());
    let mut found: BTreeMap<String, String> = found.collect();
    found.retain(|name, _| type_of_trigger(name).is_some());
    let mut gaps = Vec::new();
    let mut missing = Vec::new();
    for table in tables {
        if !table.is_triggered() {
            gaps.push(false);
            continue;
        }
        let before = missing.len();
        let clashing = clashing_rows(db, table)?;
        let mut events = EVENTS.to_vec();
        if clashing.is_some() {
            events.push(CLASH);
        }
        for event in events {
            let (name, sql) = trigger(table, event, clashing.as_deref());
            if found.get(&name) == Some(&sql) {
                found.remove(&name);
            } else {
                missing.push(sql);
            }
        }
        if is_astray(db, table)? {
            missing.push(void_entries::<Sqlite>(&table.type_name));
        }
        gaps.push(!lost.is_empty() || missing.len() > before);
    }
    found.retain(|name, _| type_of_trigger(name).is_none_or(|type_name| !is_spared(spared, type_name)));
    let drops = found.keys().map(|name| format!("DROP TRIGGER {}", Sqlite::quote(name))).collect();
    let must_renew = !missing.is_empty() || (!tables.is_empty() && has_last_trigger(db)?);
    let mut statements = Vec::from_iter(lost.into_iter().chain(missing));
    // The schema gives the place of its last entry out again. With this table behind them, triggers that are dropped
    // and made again never get their old places, and so can be told from the old ones. It is empty between statements.
    if must_renew {
        let (name, columns) = TABLES[1];
        statements.extend([format!("DROP TABLE {name}"), format!("CREATE TABLE {name} ({columns})")]);
    }
    Ok(TriggerPlan {
        gaps,
        removals: vec![Alteration::own(drops)],
        additions: vec![Alteration::own(statements)],
    })
}

/// Whether the triggers of a table's type are on another table.
fn is_astray(db: &mut Sqlite, table: &Table) -> Result<bool> {
    let sql =
        "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND name = ? AND tbl_name <> ? COLLATE NOCASE";
    Ok(!db.query(Statement::with(sql, &[&table.trigger_name("update"), &table.name]))?.is_empty())
}

/// Whether one of morhub's triggers comes after `morhub_clashes` in the schema.
fn has_last_trigger(db: &mut Sqlite) -> Result<bool> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND name GLOB 'morhub_*'
        AND rowid > (SELECT rowid FROM sqlite_schema WHERE name = 'morhub_clashes')";
    Ok(!db.query(sql)?.is_empty())
}

fn key(table: &Table, row: &str) -> String {
    joined(
        table.key().iter().map(|column| format!("quote({row}.{})", Sqlite::quote(&column.name))),
        " || ',' || ",
    )
}

/// A query for one value, `expression`, which goes on working when one of these columns of these rows is dropped.
///
/// SQLite refuses to drop a column that a trigger then could not find. It looks for a name from the inside out, and finds
/// a trigger's rows at once. So the outer query has stand-ins, which are NULL, for the day when the real column is gone.
/// Being an aggregate over nothing, it gives one row and does not even compute them.
fn droppable(expression: &str, rows: [&str; 2], columns: &[&str]) -> String {
    let nulls = joined(columns.iter().map(|name| format!("NULL AS {}", Sqlite::quote(name))), ", ");
    let stand_ins = joined(rows.map(|row| format!("(SELECT {nulls}) AS {row}")), ", ");
    format!("SELECT ({expression}) AS value, count(*) FROM {stand_ins} WHERE 0")
}

/// A query for the keys of the rows that are equal to the new one in a unique index other than the key's.
fn clashing_rows(db: &mut Sqlite, table: &Table) -> Result<Option<String>> {
    let sql = r#"SELECT i.name, c.name, c.coll FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) c
                 WHERE i."unique" AND NOT i.partial AND c.key ORDER BY i.name, c.seqno"#;
    let parts = db.query(Statement::with(sql, &[&table.name]))?;
    let parts = Vec::from_iter(parts.into_iter().map(|row| Native::columns::<3>(row).map(Native::into_text)));
    let is_other = |index: &&[[String; 3]]| {
        let names = Vec::from_iter(index.iter().map(|[_, column, _]| column.clone()));
        // An expression has no name.
        !names.contains(&String::new()) && !table.key_names().iter().all(|key| names.contains(key))
    };
    let test = |[_, column, collation]: &[String; 3]| {
        format!("t.{0} = NEW.{0} COLLATE {1}", Sqlite::quote(column), Sqlite::quote(collation))
    };
    let clashing_row = |index: &[[String; 3]]| {
        let name = Sqlite::quote(&table.name);
        let tests = joined(index.iter().map(test), " AND ");
        let columns = Vec::from_iter(index.iter().map(|[_, column, _]| column.as_str()));
        droppable(&format!("SELECT {} FROM {name} t WHERE {tests}", key(table, "t")), ["t", "NEW"], &columns)
    };
    let rows = joined(parts.chunk_by(|a, b| a[0] == b[0]).filter(is_other).map(clashing_row), " UNION ");
    Ok((!rows.is_empty()).then(|| format!("SELECT value AS old_key FROM ({rows}) WHERE value IS NOT NULL")))
}

/// A query for the names of the watched columns that an update has changed.
fn changed_columns(table: &Table) -> String {
    let names = Vec::from_iter(table.columns[..table.watched_len].iter().map(|column| column.name.as_str()));
    // Without the collation, a change of case in a NOCASE column would not count.
    let named = |name: &&str| {
        let column = Sqlite::quote(name);
        let entry = literal(&format!("{name}{}", Change::SEPARATOR));
        format!("CASE WHEN NEW.{column} IS NOT OLD.{column} COLLATE BINARY THEN {entry} ELSE '' END")
    };
    droppable(&format!("SELECT {}", joined(names.iter().map(named), " || ")), ["OLD", "NEW"], &names)
}

/// REPLACE removes the rows that clash with the new one without firing a trigger. So those are noted before an
/// insert, and logged as deleted if they are gone after it.
fn trigger(table: &Table, event: &str, clashing: Option<&str>) -> (String, String) {
    let type_name = literal(&table.type_name);
    let now = Sqlite::TYPES.now;
    let into_log = "INSERT INTO morhub_log (type, old_key, new_key, columns, time)";
    let log = |old: &str, new: &str| format!("{into_log} VALUES ({type_name}, {old}, {new}, NULL, {now});");
    let old = key(table, "OLD");
    let new = key(table, "NEW");
    let forget = format!("DELETE FROM morhub_clashes WHERE type = {type_name};");
    let body = match (event, clashing) {
        (CLASH, Some(rows)) => {
            format!("{forget} INSERT INTO morhub_clashes SELECT {type_name}, old_key FROM ({rows});")
        }
        ("insert", Some(rows)) => {
            let gone = format!(
                "SELECT type, old_key, NULL, NULL, {now} FROM morhub_clashes WHERE type = {type_name} AND old_key NOT IN ({rows})"
            );
            format!("{into_log} {gone}; {forget} {}", log("NULL", &new))
        }
        ("insert", None) => log("NULL", &new),
        ("delete", _) => log(&old, "NULL"),
        _ => format!(
            "{into_log} SELECT {type_name}, {old}, {new}, value, {now} FROM ({}) WHERE value <> '';",
            changed_columns(table)
        ),
    };
    let name = table.trigger_name(event);
    let timing = if event == CLASH { "BEFORE insert".to_owned() } else { format!("AFTER {event}") };
    let sql = format!(
        "CREATE TRIGGER {} {timing} ON {} BEGIN {body} END",
        Sqlite::quote(&name),
        Sqlite::quote(&table.name)
    );
    (name, sql)
}

fn oldest_entries(db: &mut Sqlite, limit: usize) -> Result<Vec<Row>> {
    db.query(format!(
        "SELECT id, type, old_key, new_key, columns, time FROM morhub_log ORDER BY id LIMIT {limit}"
    ))
}

fn change(entry: Row) -> Change {
    let key = |logged| match logged {
        Native::Text(text) => literals(text.as_bytes()),
        Native::Garbled(bytes) => literals(&bytes),
        _ => None,
    };
    let [_, type_name, old, new, columns, time] = Native::columns(entry);
    let time = Timestamp(time.integer().unwrap_or_default());
    Change {
        type_name: type_name.into_text(),
        old: key(old),
        new: key(new),
        columns: columns.into_text(),
        time,
        together: None,
        own: true,
    }
}

/// Reads SQL literals with commas between them, as `quote()` writes them.
pub fn literals(text: &[u8]) -> Option<Vec<Native>> {
    let mut inside = false;
    let parts = text.split(|byte| {
        inside ^= *byte == b'\'';
        *byte == b',' && !inside
    });
    let literal = |part: &[u8]| match part {
        [b'\'', text @ .., b'\''] => {
            let mut skip = false;
            let once = text.iter().copied().filter(|byte| {
                skip = *byte == b'\'' && !skip;
                !skip
            });
            Some(Native::text(&Vec::from_iter(once)))
        }
        [b'X' | b'x', b'\'', digits @ .., b'\''] => hex::decode(digits).ok().map(Native::Bytes),
        _ if part.eq_ignore_ascii_case(b"NULL") => Some(Native::Null),
        _ => {
            let number = str::from_utf8(part).ok()?;
            number.parse().map(Native::Integer).or_else(|_| number.parse().map(Native::Real)).ok()
        }
    };
    parts.map(literal).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_keys_are_read_back() {
        let sql = "SELECT quote('it''s, ''') || ',' || quote(-9007199254740993) || ',' || quote(x'00ff') || ',' || quote(NULL)";
        let text: String =
            rusqlite::Connection::open_in_memory().unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
        let expected = [
            Native::Text("it's, '".into()),
            Native::Integer(-9_007_199_254_740_993),
            Native::Bytes(vec![0, 255]),
            Native::Null,
        ];
        assert_eq!(literals(text.as_bytes()).unwrap(), expected);
    }
}
