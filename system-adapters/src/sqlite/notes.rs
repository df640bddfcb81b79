//! The adapter's shelves as tables in the application's file.

use crate::Result;
use crate::connector::{Note, Shelf, Which};
use rusqlite::{Connection, Params};

/// The application's own SQLite must be able to read this schema, so it uses nothing recent.
pub fn furnish(connection: &Connection) -> Result<()> {
    for shelf in Shelf::ALL {
        let table = shelf.table();
        connection.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {table} (name TEXT NOT NULL PRIMARY KEY, tag TEXT NOT NULL, body TEXT NOT NULL)"
        ))?;
        if shelf.is_indexed() {
            connection.execute_batch(&format!(
                "CREATE INDEX IF NOT EXISTS {table}_by_tag ON {table} (tag, name)"
            ))?;
        }
    }
    Ok(())
}

pub fn read(connection: &Connection, shelf: Shelf, which: Which) -> Result<Vec<Note>> {
    let (filter, keys) = match which {
        Which::Named(names) => ("name = ?", names),
        Which::Tagged(tags) => ("tag = ?", tags),
        Which::AfterName(..) => ("name > ? ORDER BY name LIMIT ?", &[][..]),
        Which::AfterTag(..) => ("(tag, name) > (?, ?) ORDER BY tag, name LIMIT ?", &[][..]),
    };
    let mut statement = connection
        .prepare_cached(&format!("SELECT name, tag, body FROM {} WHERE {filter}", shelf.table()))?;
    let mut notes = Vec::new();
    let count = |limit: usize| i64::try_from(limit).unwrap_or(-1);
    match which {
        Which::AfterName(name, limit) => collect(&mut statement, (name, count(limit)), &mut notes)?,
        Which::AfterTag(tag, name, limit) => collect(&mut statement, (tag, name, count(limit)), &mut notes)?,
        _ => keys.iter().try_for_each(|key| collect(&mut statement, [key], &mut notes))?,
    }
    Ok(notes)
}

fn collect(statement: &mut rusqlite::Statement, params: impl Params, notes: &mut Vec<Note>) -> Result<()> {
    for note in statement
        .query_map(params, |row| Ok(Note { name: row.get(0)?, tag: row.get(1)?, body: row.get(2)? }))?
    {
        notes.push(note?);
    }
    Ok(())
}

pub fn write(connection: &Connection, shelf: Shelf, put: &[Note], remove: &[String]) -> Result<()> {
    let table = shelf.table();
    let mut delete = connection.prepare_cached(&format!("DELETE FROM {table} WHERE name = ?"))?;
    remove.iter().try_for_each(|name| delete.execute([name]).map(drop))?;
    let sql = format!(
        "INSERT INTO {table} VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET tag = excluded.tag, body = excluded.body"
    );
    let mut upsert = connection.prepare_cached(&sql)?;
    Ok(put.iter().try_for_each(|note| upsert.execute((&note.name, &note.tag, &note.body)).map(drop))?)
}
