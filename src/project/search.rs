//! Finds records by the words in their values. The index is a file of its own that can be made again at any time, so
//! the sync never writes to it or waits for it.

use crate::failure::{Failure, Result};
use crate::project::Project;
use crate::project::storage::private_file;
use morhub_master_adapter::Store;
use morhub_master_adapter::query::browsing;
use morhub_master_adapter::query::browsing::Placed;
use morhub_schemas::{Kind, Offset, Position, RecordId, Udm, text_of, to_json};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use unicode_normalization::UnicodeNormalization;

pub const FILE: &str = "search.db";
const TABLES: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (type, text, content = '', contentless_delete = 1);
    CREATE VIRTUAL TABLE IF NOT EXISTS vocabulary USING fts5vocab (words, row);
    CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, state TEXT)";
/// So much of each value is indexed.
const MAX_CHARS: usize = 2000;
/// The start of a word stands for at most this many words.
const MAX_COMPLETIONS: usize = 30;
const MAX_WORDS: usize = 12;

pub struct Index(Connection);

#[derive(Serialize, Deserialize)]
struct Progress {
    since: Position<Offset>,
    /// While it is first being filled: the place of the last record read.
    filled: Option<Offset>,
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(format!("the search index: {error}; it is safe to delete {FILE}"))
    }
}

fn words(project: &Project, udm: &Udm) -> String {
    let kind =
        |name| project.config.types.get(&udm.type_name)?.properties.get(name).map(|property| &property.kind);
    let values =
        udm.properties.iter().filter(|(name, value)| !value.is_null() && kind(*name) != Some(&Kind::Bytes));
    values
        .flat_map(|(_, value)| text_of(value).chars().take(MAX_CHARS).chain([' ']).collect::<Vec<_>>())
        .collect()
}

fn phrase(text: &str) -> String {
    format!("\"{}\"", text.replace(['"', '\0'], " "))
}

impl Index {
    pub fn open(project: &Project) -> Result<Self> {
        let path = project.own_file(FILE)?;
        if !path.exists() {
            private_file(&path)?;
        }
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.execute_batch(TABLES)?;
        Ok(Self(connection))
    }

    fn progress(connection: &Connection) -> Result<Option<Progress>> {
        let state: Option<String> =
            connection.query_row("SELECT state FROM progress", [], |row| row.get(0)).optional()?;
        Ok(state.and_then(|state| serde_json::from_str(&state).ok()))
    }

    /// About how many records or changes it has yet to read.
    pub fn lag(&self, store: &Store) -> Result<i64> {
        let read = Self::progress(&self.0)?.map(|progress| progress.filled.unwrap_or(progress.since.number));
        Ok((store.log().head()?.number.0 - read.unwrap_or_default().0).abs())
    }

    /// Reads a little more of the store, and tells whether there was any.
    pub fn advance(&mut self, project: &Project, store: &Store) -> Result<bool> {
        let tx = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let next = match Self::progress(&tx)? {
            Some(Progress { since, filled: Some(place) }) => {
                let mut records = browsing::udms_after(store, place)?;
                for _ in 0..4 {
                    records.extend(
                        records
                            .last()
                            .map(|(place, _)| browsing::udms_after(store, *place))
                            .transpose()?
                            .into_iter()
                            .flatten(),
                    );
                }
                Some((Progress { since, filled: records.last().map(|(place, _)| *place) }, records))
            }
            Some(Progress { since, .. }) if since == store.log().head()? => return Ok(false),
            Some(Progress { since, .. }) => browsing::changed_since(store, since)?
                .map(|(records, since)| (Progress { since, filled: None }, records)),
            None => None,
        };
        // It is new, or the store has been restored.
        let (progress, records) = match next {
            Some(next) => next,
            None => {
                tx.execute("INSERT INTO words (words) VALUES ('delete-all')", [])?;
                (Progress { since: store.log().head()?, filled: Some(Offset::default()) }, Vec::new())
            }
        };
        let has_erased = records.iter().any(|(_, udm)| udm.erased) && progress.filled.is_none();
        for (place, udm) in records {
            let row = (place.0, hex::encode(&udm.type_name), words(project, &udm));
            tx.prepare_cached("INSERT OR REPLACE INTO words (rowid, type, text) VALUES (?1, ?2, ?3)")?
                .execute(row)?;
        }
        // Replacing a row leaves its words in the file until then.
        if has_erased {
            tx.execute("INSERT INTO words (words) VALUES ('optimize')", [])?;
        }
        tx.execute("INSERT OR REPLACE INTO progress VALUES (1, ?1)", [to_json(&progress)])?;
        Ok(tx.commit().map(|()| true)?)
    }

    /// Leaves no word in the file that the store no longer has.
    pub fn purge(project: &Project, store: &Store) -> Result<()> {
        if !project.own_file(FILE)?.exists() {
            return Ok(());
        }
        let mut index = Self::open(project)?;
        let head = store.log().head()?.number;
        let is_behind = |progress: Progress| progress.filled.is_some() || progress.since.number < head;
        while index.advance(project, store)? && Self::progress(&index.0)?.is_none_or(is_behind) {}
        let purge = "INSERT INTO words (words) VALUES ('optimize'); VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
        Ok(index.0.execute_batch(purge)?)
    }

    /// The newest records before a place that have all the words of `text`, of which the last may be unfinished.
    pub fn find(
        &self,
        store: &Store,
        text: &str,
        type_name: Option<&str>,
        before: Offset,
        at_most: usize,
    ) -> Result<Vec<Placed>> {
        let words = text.split_whitespace().filter(|word| word.contains(char::is_alphanumeric));
        let mut phrases = Vec::from_iter(words.take(MAX_WORDS).map(phrase));
        let Some(last) = phrases.pop() else { return Ok(Vec::new()) };
        // The index has dropped the accents of Latin letters.
        let plain =
            |letter: char| std::iter::once(letter).nfd().next().filter(char::is_ascii).unwrap_or(letter);
        let stem = String::from_iter(last.trim_matches('"').to_lowercase().nfc().map(plain));
        let (start, stem) = stem.split_at(stem.trim_end_matches(char::is_alphanumeric).len());
        let sql = format!(
            "SELECT term FROM vocabulary WHERE term > ?1 AND term < ?1 || char(1114111) LIMIT {MAX_COMPLETIONS}"
        );
        let mut endings = vec![last];
        if !stem.is_empty() && start.len() + stem.chars().count() >= 2 {
            for term in self.0.prepare_cached(&sql)?.query_map([stem], |row| row.get::<_, String>(0))? {
                endings.push(phrase(&format!("{start}{}", term?)));
            }
        }
        phrases.push(format!("({})", endings.join(" OR ")));
        let of_type =
            type_name.map(|name| format!("type : {} AND ", phrase(&hex::encode(name)))).unwrap_or_default();
        let query = format!("{of_type}text : ({})", phrases.join(" AND "));
        let sql = format!(
            "SELECT rowid FROM words WHERE words MATCH ?1 AND rowid < ?2 ORDER BY rowid DESC LIMIT {at_most}"
        );
        let mut found = Vec::new();
        for place in self.0.prepare_cached(&sql)?.query_map((query, before.0), |row| row.get::<_, i64>(0))? {
            found.extend(browsing::newest_udms(store, None, Offset(place? + 1), 1)?);
        }
        Ok(found)
    }
}

/// The records that `text` is the canonical or a native ID of, with or without `SYSTEM:` in front.
pub fn named(project: &Project, store: &Store, text: &str, only: Option<&str>) -> Result<Vec<Udm>> {
    let mut ids = Vec::from_iter(text.parse::<RecordId>());
    for type_name in project.config.types.keys() {
        for system in project.config.systems.keys() {
            let row =
                text.strip_prefix(system.as_str()).and_then(|rest| rest.strip_prefix(':')).unwrap_or(text);
            let id = store.links().last(system, type_name, &morhub_schemas::NativeId(row.to_owned()))?;
            ids.extend(id.filter(|id| !ids.contains(id)));
        }
    }
    let mut found = ids
        .into_iter()
        .filter_map(|id| store.records().udm(id).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    found.retain(|udm| only.is_none_or(|only| only == udm.type_name));
    Ok(found)
}
