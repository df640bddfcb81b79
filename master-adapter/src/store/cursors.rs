//! How far the log has been published to each subscriber, and on the live topic.

use super::Store;
use super::database::cells;
use crate::Result;
use crate::rules::cursor::Cursor;
use morhub_schemas::to_json;

#[derive(Clone, Copy)]
pub struct Cursors<'a> {
    pub(super) store: &'a Store,
}

impl Cursors<'_> {
    pub fn get(self, name: &str) -> Result<Option<Cursor>> {
        self.store.one("SELECT state FROM cursors WHERE name = ?1", cells![name], |row| row.json(0))
    }

    pub(crate) fn put(self, name: &str, cursor: &Cursor) -> Result<()> {
        let sql =
            "INSERT INTO cursors VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.store.db.execute(sql, cells![name, &to_json(cursor)])
    }

    /// Tells whether it is now `new`. It is not if a command has moved it since `old` was read.
    pub fn replace(self, name: &str, old: Option<&Cursor>, new: &Cursor) -> Result<bool> {
        if old == Some(new) {
            return Ok(true);
        }
        self.store.write(|| {
            if self.get(name)?.as_ref() == old { self.put(name, new).map(|()| true) } else { Ok(false) }
        })
    }

    pub(super) fn distrust_all(self) -> Result<()> {
        let sql = "SELECT name, state FROM cursors WHERE name <> ?1";
        for (name, mut cursor) in
            self.store.all(sql, cells![""], |row| Ok((row.text(0)?.to_owned(), row.json::<Cursor>(1)?)))?
        {
            cursor.distrust();
            self.put(&name, &cursor)?;
        }
        Ok(())
    }
}
