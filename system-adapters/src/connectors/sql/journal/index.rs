//! A journal's entries as they are now, and an outline of each segment, in a local SQLite database.

use super::head::Head;
use super::index_file::IndexFile;
use super::segment::{Kind, Outline};
use crate::connector::{Entry, Which};
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::to_json;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use std::path::PathBuf;

/// Nothing waits for the disk: see [`super::index_file`]. The cache is 2 MiB.
const SETTINGS: &str =
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;
    PRAGMA cache_size = -2048";
/// `has_remnants` says that the file's unused bytes may hold entries that have been removed.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS entries (name TEXT NOT NULL UNIQUE, tag TEXT NOT NULL, body BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS entries_by_tag ON entries (tag, name);
    CREATE TABLE IF NOT EXISTS segments (number INTEGER PRIMARY KEY, is_snapshot, has_removals, first, last, bytes);
    CREATE TABLE IF NOT EXISTS facts (id INTEGER PRIMARY KEY, head TEXT, has_remnants);
    INSERT OR IGNORE INTO facts VALUES (1, NULL, false)";
const FIND: &str = "SELECT rowid, tag, body FROM entries WHERE name = ?1";

pub struct Index {
    /// Where it is to be kept, if anywhere, and that file once this process has it.
    path: Option<PathBuf>,
    file: Option<IndexFile>,
    /// `None` before it is first built or opened, and after a failure.
    db: Option<Connection>,
    /// Its file is to be rewritten once the open transaction has ended.
    must_be_rewritten: bool,
    /// What the open transaction has read by name, and not changed since. Most of that is about to be written.
    just_read: HashMap<String, Option<Found>>,
}

/// An entry as the index has it.
pub struct Found {
    row: i64,
    pub tag: String,
    pub body: Vec<u8>,
}

impl Index {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, file: None, db: None, must_be_rewritten: false, just_read: HashMap::default() }
    }

    /// Has it kept in its file from now on, if that can be had.
    pub fn keep(&mut self) {
        if self.file.is_none() {
            self.file = self.claim_file();
            self.db = if self.file.is_some() { self.open().ok() } else { self.db.take() };
        }
    }

    /// The head that it is current for. `None` if it must be rebuilt.
    pub fn head(&mut self) -> Option<Head> {
        let head =
            self.one("SELECT head FROM facts", [], |row| row.get::<_, Option<String>>(0)).ok()???;
        serde_json::from_str(&head).ok()
    }

    pub fn put_head(&mut self, head: Head) -> Result<()> {
        self.execute("UPDATE facts SET head = ?1", [to_json(&head)])
    }

    /// Begins again with nothing, and without a head.
    pub fn clear(&mut self) -> Result<()> {
        self.db = None;
        self.just_read.clear();
        if let Some(file) = &self.file {
            file.empty().map_err(|error| self.failure(error))?;
        }
        self.db = Some(self.open().map_err(|error| self.failure(error))?);
        Ok(())
    }

    pub fn remove(&mut self) {
        self.db = None;
        self.remove_file();
    }

    pub fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    pub fn roll_back(&mut self) {
        // A failure has it rebuilt, which comes to the same.
        self.end("ROLLBACK").ok();
    }

    pub fn read(&mut self, which: Which) -> Result<Vec<Entry>> {
        let most = |limit: usize| i64::try_from(limit).unwrap_or(i64::MAX);
        match which {
            Which::Named(names) => self.named(names),
            Which::Tagged(tags) => self.tagged(tags),
            Which::AfterName(name, limit) => self.all(
                "SELECT * FROM entries WHERE name > ?1 ORDER BY name LIMIT ?2",
                params![name, most(limit)],
                entry,
            ),
            Which::AfterTag(tag, name, limit) => self.all(
                "SELECT * FROM entries WHERE (tag, name) > (?1, ?2) ORDER BY tag, name LIMIT ?3",
                params![tag, name, most(limit)],
                entry,
            ),
        }
    }

    pub fn find(&mut self, name: &str) -> Result<Option<Found>> {
        match self.just_read.remove(name) {
            Some(found) => Ok(found),
            None => self.one(FIND, [name], found),
        }
    }

    /// `found` is what [`Self::find`] has given for the name.
    pub fn put(&mut self, found: Option<&Found>, name: &str, tag: &str, body: &[u8]) -> Result<()> {
        match found {
            None => self.execute("INSERT INTO entries VALUES (?1, ?2, ?3)", params![name, tag, body]),
            Some(found) if found.tag == tag => {
                self.execute("UPDATE entries SET body = ?2 WHERE rowid = ?1", params![found.row, body])
            }
            Some(found) => self.execute(
                "UPDATE entries SET tag = ?2, body = ?3 WHERE rowid = ?1",
                params![found.row, tag, body],
            ),
        }
    }

    /// Tells whether the entry was there.
    pub fn delete(&mut self, name: &str) -> Result<bool> {
        self.just_read.remove(name);
        self.execute("DELETE FROM entries WHERE name = ?1", [name])?;
        self.with(|db| Ok(db.changes() > 0))
    }

    pub fn count_entries(&mut self) -> Result<i64> {
        Ok(self.one("SELECT count(*) FROM entries", [], |row| row.get(0))?.unwrap_or(0))
    }

    /// Notes a segment that takes so many bytes on the server.
    pub fn put_segment(&mut self, number: i64, outline: &Outline, bytes: usize) -> Result<()> {
        let Outline { kind, has_removals, first, last } = outline;
        if *has_removals {
            self.execute("UPDATE facts SET has_remnants = true", [])?;
        }
        self.execute(
            "INSERT OR REPLACE INTO segments VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            params![number, *kind == Kind::Snapshot, has_removals, first, last, bytes as i64],
        )
    }

    /// Returns the bytes that it took on the server.
    pub fn delete_segment(&mut self, number: i64) -> Result<usize> {
        self.begin()?;
        let sql = "DELETE FROM segments WHERE number = ?1 RETURNING bytes";
        Ok(self.all(sql, [number], |row| row.get::<_, i64>(0))?.pop().unwrap_or(0) as usize)
    }

    pub fn segments_before(&mut self, end: i64) -> Result<Vec<i64>> {
        self.numbers("SELECT number FROM segments WHERE number < ?1", [end])
    }

    /// The segments before `end` that have no removal, and no name past `last`.
    pub fn segments_within(&mut self, end: i64, last: &str) -> Result<Vec<i64>> {
        let sql = "SELECT number FROM segments WHERE number < ?1 AND last <= ?2 AND NOT has_removals";
        self.numbers(sql, params![end, last])
    }

    pub fn segments_with_removals(&mut self) -> Result<Vec<i64>> {
        self.numbers("SELECT number FROM segments WHERE has_removals ORDER BY number", [])
    }

    /// The number, the least name and the greatest name of each segment up to `last`.
    pub fn ranges_up_to(&mut self, last: i64) -> Result<Vec<(i64, String, String)>> {
        self.all("SELECT number, first, last FROM segments WHERE number <= ?1", [last], |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?))
        })
    }

    /// The greatest name in the newest snapshot from `start` on.
    pub fn last_in_snapshots(&mut self, start: i64) -> Result<Option<String>> {
        let sql = "SELECT last FROM segments WHERE number >= ?1 AND is_snapshot ORDER BY number DESC LIMIT 1";
        self.one(sql, [start], |row| row.get(0))
    }

    /// Leaves nothing of removed entries in its file, once the transaction has ended.
    pub fn scrub(&mut self) -> Result<()> {
        // A file that could not be had at the start is out of date, and may have those entries too.
        if self.file.is_none() {
            self.remove_file();
        }
        self.must_be_rewritten =
            self.one("SELECT has_remnants FROM facts", [], |row| row.get(0))? == Some(true);
        Ok(())
    }

    fn claim_file(&self) -> Option<IndexFile> {
        let claimed = IndexFile::claim(self.path.as_ref()?);
        claimed.inspect_err(|error| tracing::debug!(%error, "the index's file cannot be had")).ok()
    }

    /// Does nothing while another process has the file.
    fn remove_file(&mut self) {
        let is_there = self.path.as_ref().is_some_and(|path| path.exists());
        if is_there && let Some(file) = self.file.take().or_else(|| self.claim_file()) {
            // Without its seal, it is emptied at its next use anyway.
            file.remove().ok();
        }
        self.file = None;
    }

    fn open(&self) -> rusqlite::Result<Connection> {
        let db = match &self.file {
            Some(file) => Connection::open(file.path())?,
            // Without a name, SQLite makes a temporary file once the cache is full.
            None if tempfile::tempfile().is_ok() => Connection::open("")?,
            None => Connection::open_in_memory()?,
        };
        db.set_prepared_statement_cache_capacity(32);
        db.execute_batch(SETTINGS)?;
        db.execute_batch(TABLES)?;
        Ok(db)
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        let place = match &self.file {
            Some(file) => file.path().display().to_string(),
            None => "in the temporary folder".to_owned(),
        };
        Error::Unavailable(format!(
            "the adapter's index {place} has failed ({cause}); check that disk's free space"
        ))
    }

    /// After a failure the index is closed, so that it is rebuilt and never sealed.
    fn with<T>(&mut self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let Some(db) = &self.db else { return Err(self.failure("it has been closed")) };
        work(db).map_err(|error| {
            self.db = None;
            // What is left of it is of no use, and no erasure would reach it.
            if let Some(file) = &self.file {
                file.empty().ok();
            }
            self.failure(error)
        })
    }

    fn begin(&mut self) -> Result<()> {
        self.with(|db| if db.is_autocommit() { db.execute_batch("BEGIN") } else { Ok(()) })
    }

    fn end(&mut self, verb: &str) -> Result<()> {
        self.just_read = HashMap::default();
        if self.db.as_ref().is_some_and(|db| !db.is_autocommit()) {
            self.with(|db| db.execute_batch(verb))?;
        }
        if std::mem::take(&mut self.must_be_rewritten) {
            let rewrite = "PRAGMA journal_mode = OFF; VACUUM; PRAGMA journal_mode = MEMORY;
                UPDATE facts SET has_remnants = false";
            self.with(|db| db.execute_batch(rewrite))?;
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str, params: impl Params) -> Result<()> {
        self.begin()?;
        self.with(|db| db.prepare_cached(sql)?.execute(params).map(drop))
    }

    fn one<T>(&mut self, sql: &str, params: impl Params, read: Read<T>) -> Result<Option<T>> {
        self.with(|db| db.prepare_cached(sql)?.query_row(params, read).optional())
    }

    fn all<T>(&mut self, sql: &str, params: impl Params, read: Read<T>) -> Result<Vec<T>> {
        self.with(|db| db.prepare_cached(sql)?.query_map(params, read)?.collect())
    }

    fn numbers(&mut self, sql: &str, params: impl Params) -> Result<Vec<i64>> {
        self.all(sql, params, |row| row.get(0))
    }

    fn named(&mut self, names: &[String]) -> Result<Vec<Entry>> {
        self.begin()?;
        let answers: Vec<Option<Found>> = self.with(|db| {
            let mut select = db.prepare_cached(FIND)?;
            names.iter().map(|name| select.query_row([name], found).optional()).collect()
        })?;
        self.just_read.reserve(names.len());
        let mut entries = Vec::with_capacity(names.len());
        for (name, answer) in names.iter().zip(answers) {
            if let Some(Found { tag, body, .. }) = &answer {
                entries.push(Entry { name: name.clone(), tag: tag.clone(), body: body.clone() });
            }
            self.just_read.insert(name.clone(), answer);
        }
        Ok(entries)
    }

    fn tagged(&mut self, tags: &[String]) -> Result<Vec<Entry>> {
        self.begin()?;
        self.with(|db| {
            let mut select = db.prepare_cached("SELECT * FROM entries WHERE tag = ?1")?;
            let mut entries = Vec::with_capacity(tags.len());
            for tag in tags {
                for found in select.query_map([tag], entry)? {
                    entries.push(found?);
                }
            }
            Ok(entries)
        })
    }
}

type Read<T> = fn(&Row) -> rusqlite::Result<T>;

fn entry(row: &Row) -> rusqlite::Result<Entry> {
    Ok(Entry { name: row.get(0)?, tag: row.get(1)?, body: row.get(2)? })
}

fn found(row: &Row) -> rusqlite::Result<Found> {
    Ok(Found { row: row.get(0)?, tag: row.get(1)?, body: row.get(2)? })
}

impl Drop for Index {
    fn drop(&mut self) {
        self.roll_back();
        let is_whole = self.db.take().is_some_and(|db| db.close().is_ok()) && !std::thread::panicking();
        if let Some(file) = self.file.take()
            && is_whole
        {
            // Without a seal, it is rebuilt at the next start.
            file.seal().ok();
        }
    }
}
