//! The list of problems. Each subject's problems are replaced as a set, so none outlives its cause.

use super::{Store, json};
use crate::{Error, Result};
use morhub_schemas::{Digest, NativeId, Problem, ProblemKind, RecordId, to_json};
use rusqlite::Row;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Table,
    /// Capturing a row.
    Reading(&'a NativeId),
    /// Applying a record.
    Writing(RecordId),
    /// Finding a new row's record.
    Matching(RecordId),
    /// What follows from a record's state in the master.
    State(RecordId),
    /// Something that happened once.
    Event(Digest),
}

impl Subject<'_> {
    fn columns(self) -> (String, Option<RecordId>) {
        match self {
            Self::Table => ("table".to_owned(), None),
            Self::Reading(row) => (format!("reading {row}"), None),
            Self::Writing(id) => (format!("writing {id}"), Some(id)),
            Self::Matching(id) => (format!("matching {id}"), Some(id)),
            Self::State(id) => (format!("state {id}"), Some(id)),
            Self::Event(digest) => (format!("event {digest}"), None),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct ListedProblem {
    pub id: i64,
    pub kind: ProblemKind,
    pub system: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub native_id: Option<NativeId>,
    pub record: Option<RecordId>,
    pub property: Option<String>,
    pub message: String,
}

fn listed(row: &Row) -> Result<ListedProblem> {
    let Problem { kind, native_id, property, message } = json(row, 4)?;
    let record = row.get::<_, Option<_>>(3)?.map(RecordId::from_bytes);
    Ok(ListedProblem {
        id: row.get(0)?,
        kind,
        system: row.get(1)?,
        type_name: row.get(2)?,
        native_id,
        record,
        property,
        message,
    })
}

impl Store {
    /// A problem that is in both the old set and the new keeps its ID.
    pub(crate) fn set_problems(
        &self,
        system: &str,
        type_name: &str,
        subject: Subject,
        problems: &[Problem],
    ) -> Result<()> {
        let (subject, record) = subject.columns();
        let sql = "SELECT id, problem FROM problems WHERE system = ? AND type = ? AND subject = ?";
        let old: Vec<(i64, Problem)> =
            self.all(sql, (system, type_name, &subject), |row| Ok((row.get(0)?, json(row, 1)?)))?;
        for (id, _) in old.iter().filter(|(_, problem)| !problems.contains(problem)) {
            self.discard_problem(*id)?;
        }
        for problem in problems.iter().filter(|problem| old.iter().all(|(_, other)| other != *problem)) {
            self.execute(
                "INSERT INTO problems (system, type, subject, record, problem) VALUES (?, ?, ?, ?, ?)",
                (system, type_name, &subject, record.map(RecordId::bytes), to_json(problem)),
            )?;
        }
        Ok(())
    }

    pub(crate) fn discard_problem(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM problems WHERE id = ?", [id])
    }

    pub fn problem(&self, id: i64) -> Result<Option<ListedProblem>> {
        self.one("SELECT id, system, type, record, problem FROM problems WHERE id = ?", [id], listed)
    }

    pub fn each_problem<E: From<Error>>(
        &self,
        visit: impl FnMut(ListedProblem) -> Result<(), E>,
    ) -> Result<(), E> {
        self.each("SELECT id, system, type, record, problem FROM problems ORDER BY id", [], listed, visit)
    }

    pub fn problem_counts(&self) -> Result<BTreeMap<String, i64>> {
        let counts =
            self.all("SELECT system, count(*) FROM problems GROUP BY 1", [], |row| Ok(row.try_into()?))?;
        Ok(counts.into_iter().collect())
    }
}
