//! The triggers that fill the change log, and reading it back.

use super::{joined, quoted};
use crate::Result;
use crate::connector::Change;
use crate::mapping::Table;
use crate::native::Native;
use morhub_schemas::Timestamp;
use rusqlite::Connection;
use std::collections::BTreeMap;

/// It has no constraint, since the conflict policy of the application's statement would apply to it.
const LOG: &str = "CREATE TABLE morhub_log (id INTEGER PRIMARY KEY, type, old_key, new_key, columns, time)";
const NOW: &str = "CAST((julianday('now') - 2440587.5) * 86400000 + 0.5 AS INTEGER)";
const EVENTS: [&str; 3] = ["insert", "update", "delete"];
/// Follows each name in the log's list of columns.
const SEPARATOR: char = '\n';

/// The type that a trigger captures, if it is one of morhub's.
pub fn type_of(trigger: &str) -> Option<&str> {
    let (type_name, event) = trigger.strip_prefix("morhub_")?.rsplit_once('_')?;
    EVENTS.contains(&event).then_some(type_name)
}

pub fn watch(connection: &Connection, tables: &[Table]) -> Result<Vec<bool>> {
    let lost_log = !connection.table_exists(None, "morhub_log")?;
    if lost_log {
        connection.execute_batch(LOG)?;
    }
    let mut found: BTreeMap<String, String> = connection
        .prepare("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger'")?
        .query_map([], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?;
    found.retain(|name, _| type_of(name).is_some());
    let (mut gaps, mut missing) = (Vec::new(), Vec::new());
    for table in tables {
        let before = missing.len();
        for (name, sql) in EVENTS.map(|event| trigger(table, event)) {
            if found.get(&name) == Some(&sql) {
                found.remove(&name);
            } else {
                missing.push(sql);
            }
        }
        gaps.push(lost_log || missing.len() > before);
    }
    let drops = found.keys().map(|name| format!("DROP TRIGGER {}", quoted(name)));
    drops.chain(missing).try_for_each(|sql| connection.execute_batch(&sql))?;
    Ok(gaps)
}

fn trigger(table: &Table, event: &str) -> (String, String) {
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let key = |row| {
        joined(
            table.key().iter().map(|column| format!("quote({row}.{})", quoted(&column.name))),
            " || ',' || ",
        )
    };
    // Without the collation, a change of case in a NOCASE column would not count.
    let changed = table.columns[..table.watched_len].iter().map(|column| {
        let name = quoted(&column.name);
        (column, format!("NEW.{name} IS NOT OLD.{name} COLLATE BINARY"))
    });
    let null = || "NULL".to_owned();
    let (when, old, new, columns) = match event {
        "insert" => (String::new(), null(), key("NEW"), null()),
        "delete" => (String::new(), key("OLD"), null(), null()),
        _ => {
            let named = changed.clone().map(|(column, test)| {
                format!(
                    "CASE WHEN {test} THEN {} ELSE '' END",
                    literal(&format!("{}{SEPARATOR}", column.name))
                )
            });
            let when = format!("WHEN {} ", joined(changed.map(|(_, test)| test), " OR "));
            (when, key("OLD"), key("NEW"), joined(named, " || "))
        }
    };
    let name = format!("morhub_{}_{event}", table.type_name);
    let sql = format!(
        "CREATE TRIGGER {} AFTER {event} ON {} {when}BEGIN INSERT INTO morhub_log (type, old_key, new_key, columns, time) \
         VALUES ({}, {old}, {new}, {columns}, {NOW}); END",
        quoted(&name),
        quoted(&table.name),
        literal(&table.type_name),
    );
    (name, sql)
}

pub fn take_changes(connection: &Connection, limit: usize) -> Result<Vec<Change>> {
    let sql =
        format!("SELECT id, type, old_key, new_key, columns, time FROM morhub_log ORDER BY id LIMIT {limit}");
    let mut last = None;
    let changes = connection
        .prepare_cached(&sql)?
        .query_map([], |row| {
            last = Some(row.get::<_, i64>(0)?);
            let key = |at| Ok::<_, rusqlite::Error>(row.get_ref(at)?.as_bytes().ok().and_then(literals));
            let columns = row.get::<_, Option<String>>(4)?.unwrap_or_default();
            let columns = columns.split_terminator(SEPARATOR).map(str::to_owned).collect();
            Ok(Change {
                type_name: row.get(1)?,
                old: key(2)?,
                new: key(3)?,
                columns,
                time: Timestamp(row.get(5)?),
            })
        })?
        .collect::<rusqlite::Result<_>>()?;
    // This connection has the only write lock, so no entry can appear below the last one read.
    if let Some(last) = last {
        connection.prepare_cached("DELETE FROM morhub_log WHERE id <= ?")?.execute([last])?;
    }
    Ok(changes)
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
            Connection::open_in_memory().unwrap().query_row(sql, [], |row| row.get(0)).unwrap();
        let expected = [
            Native::Text("it's, '".into()),
            Native::Integer(-9_007_199_254_740_993),
            Native::Bytes(vec![0, 255]),
            Native::Null,
        ];
        assert_eq!(literals(text.as_bytes()).unwrap(), expected);
    }
}
