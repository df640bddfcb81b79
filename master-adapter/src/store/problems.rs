//! The list of problems. Each subject's problems are replaced as a set, so none outlives its cause.

use super::batch::{Presence, presence};
use super::database::{Row, cells};
use super::{Count, PAGE, Store, key};
use crate::{Error, Result};
use morhub_schemas::{Dependents, Digest, NativeId, Problem, ProblemKind, RecordId, Timestamp, to_json};
use serde::Serialize;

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
    /// A system's first load.
    Load,
    /// Another copy of the store, which has synced the system since.
    OtherCopy,
    /// Something that happened once.
    Event(Digest),
}

impl Subject<'_> {
    fn columns(self) -> (String, Option<RecordId>) {
        match self {
            Self::Table => ("table".to_owned(), None),
            Self::OtherCopy => ("twin".to_owned(), None),
            Self::Load => ("load".to_owned(), None),
            Self::Reading(row) => (format!("reading {}", key(&row.0)), None),
            Self::Writing(id) => (format!("writing {id}"), Some(id)),
            Self::Matching(id) => (format!("matching {id}"), Some(id)),
            Self::State(id) => (format!("state {id}"), Some(id)),
            Self::Event(digest) => (format!("event {digest}"), None),
        }
    }
}

/// The problems of one kind with one type in one system.
#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct ProblemGroup {
    pub kind: ProblemKind,
    pub system: String,
    #[serde(rename = "type")]
    pub type_name: String,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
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
    /// See [`Problem::dependents`]. The message has them in words.
    #[serde(skip)]
    pub dependents: Dependents,
    /// The document that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

const SELECT: &str = "SELECT id, system, type, record, problem FROM problems";

fn listed(row: Row) -> Result<ListedProblem> {
    let Problem { kind, native_id, property, message, dependents } = row.json(4)?;
    Ok(ListedProblem {
        id: row.integer(0)?,
        kind,
        system: row.text(1)?.to_owned(),
        type_name: row.text(2)?.to_owned(),
        native_id,
        record: row.optional_record(3)?,
        property,
        message,
        dependents,
        body: None,
    })
}

#[derive(Clone, Copy)]
pub struct Problems<'a> {
    pub(super) store: &'a Store,
}

impl Problems<'_> {
    /// Finds out for the open batch which of these subjects have problems.
    pub(crate) fn read_ahead(self, system: &str, type_name: &str, subjects: &[Subject]) -> Result<()> {
        let subquery =
            "(SELECT 1 FROM problems WHERE system = ?1 AND type = ?2 AND subject = wanted.id LIMIT 1)";
        let keys = Vec::from_iter(subjects.iter().map(|subject| subject.columns().0));
        let found = self.store.look_up(subquery, cells![system, type_name], &keys, presence)?;
        self.store.tell_batch(|batch| batch.problems.add(system, type_name, keys.into_iter().zip(found)));
        Ok(())
    }

    /// A subject's problems, with their IDs.
    pub(crate) fn of(self, system: &str, type_name: &str, subject: Subject) -> Result<Vec<(i64, Problem)>> {
        let (subject, _) = subject.columns();
        if self.store.ask_batch(|batch| batch.problems.get(system, type_name, &subject))
            == Some(Presence::Absent)
        {
            return Ok(Vec::new());
        }
        let sql = "SELECT id, problem FROM problems WHERE system = ?1 AND type = ?2 AND subject = ?3";
        self.store.all(sql, cells![system, type_name, &subject], |row| Ok((row.integer(0)?, row.json(1)?)))
    }

    /// A problem that is in both the old set and the new keeps its ID.
    pub(crate) fn set(
        self,
        system: &str,
        type_name: &str,
        subject: Subject,
        problems: &[Problem],
    ) -> Result<()> {
        let old = self.of(system, type_name, subject)?;
        let (subject, record) = subject.columns();
        for (id, _) in old.iter().filter(|(_, problem)| !problems.contains(problem)) {
            self.discard(*id)?;
        }
        for problem in problems.iter().filter(|problem| old.iter().all(|(_, other)| other != *problem)) {
            let id = self.store.numbers().next("problem", 1)?;
            let kind = problem.kind.to_string();
            self.store
                .tell_batch(|batch| batch.problems.update(system, type_name, &subject, Presence::Present));
            self.store.db.execute(
                "INSERT INTO problems VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, NULL, NULL)",
                cells![id, system, type_name, &subject, record.as_ref(), &kind, &to_json(problem)],
            )?;
            self.store.counts().add(Count::Problems, system, 1);
        }
        Ok(())
    }

    /// Lists a problem unless one has been listed for this `cause` before, and perhaps been discarded.
    pub(crate) fn list_once(
        self,
        system: &str,
        type_name: &str,
        cause: Digest,
        problem: Problem,
    ) -> Result<()> {
        let name = format!("listed {cause}");
        if self.store.numbers().get(&name)? == 1 {
            return Ok(());
        }
        self.store.numbers().put(&name, 1)?;
        self.list_event(system, type_name, &problem)
    }

    /// Lists something that has happened and is over. The same again makes no second problem.
    pub(crate) fn list_event(self, system: &str, type_name: &str, problem: &Problem) -> Result<()> {
        self.set(system, type_name, Subject::Event(Digest::of(problem)), std::slice::from_ref(problem))
    }

    /// Keeps a document as a problem. The same one again makes no second.
    pub(crate) fn keep_document(
        self,
        system: &str,
        type_name: &str,
        problem: Problem,
        body: &[u8],
        arrived: Timestamp,
    ) -> Result<()> {
        let subject = Subject::Event(Digest::of(&(problem.kind, Digest::of_bytes(body))));
        self.set(system, type_name, subject, &[problem])?;
        self.store.db.execute(
            "UPDATE problems SET time = ?4, body = ?5 WHERE system = ?1 AND type = ?2 AND subject = ?3 AND time IS NULL",
            cells![system, type_name, &subject.columns().0, arrived.0, body],
        )
    }

    /// A problem's document, and when it arrived.
    pub(crate) fn document(self, problem: i64) -> Result<Option<(Vec<u8>, Timestamp)>> {
        let sql = "SELECT body, time FROM problems WHERE id = ?1 AND time IS NOT NULL";
        self.store.one(sql, cells![problem], |row| Ok((row.bytes(0)?.to_vec(), Timestamp(row.integer(1)?))))
    }

    /// Drops the problems that a system's adapter keeps track of.
    pub(crate) fn clear_of_adapter(self, system: &str, type_name: &str) -> Result<()> {
        let sql = "SELECT id FROM problems WHERE system = ?1 AND type = ?2
            AND (subject = 'table' OR subject LIKE 'reading %' OR subject LIKE 'writing %')";
        let ids = self.store.all(sql, cells![system, type_name], |row| row.integer(0))?;
        ids.into_iter().try_for_each(|id| self.discard(id))
    }

    /// Drops the problems that follow from the states of a type's records.
    pub(crate) fn clear_of_states(self, type_name: &str) -> Result<()> {
        let sql = "SELECT id FROM problems WHERE type = ?1 AND subject LIKE 'state %'";
        self.store
            .all(sql, cells![type_name], |row| row.integer(0))?
            .into_iter()
            .try_for_each(|id| self.discard(id))
    }

    pub(crate) fn discard(self, id: i64) -> Result<()> {
        let sql = "DELETE FROM problems WHERE id = ?1 RETURNING system";
        self.store.db.query(sql, cells![id], &mut |row| {
            row.text(0).map(|system| self.store.counts().add(Count::Problems, system, -1))
        })
    }

    pub fn find(self, id: i64) -> Result<Option<ListedProblem>> {
        self.store.one(&format!("{SELECT} WHERE id = ?1"), cells![id], listed)
    }

    /// Adds the document, if the problem has one.
    pub fn with_body(self, problem: ListedProblem) -> Result<ListedProblem> {
        let body = self.document(problem.id)?.map(|(body, _)| String::from_utf8_lossy(&body).into_owned());
        Ok(ListedProblem { body, ..problem })
    }

    /// The ID of the newest problem that there has been.
    pub fn last_id(self) -> Result<i64> {
        self.store.numbers().get("problem")
    }

    /// Makes sure that no ID up to `last` is given out again, where an answer to an earlier problem could meet it.
    pub(crate) fn skip_ids(self, last: i64) -> Result<()> {
        self.store.numbers().put("problem", last.max(self.last_id()?))
    }

    /// The first hundred groups, with the size of each.
    pub fn groups(self) -> Result<Vec<(ProblemGroup, i64)>> {
        let sql =
            "SELECT kind, system, type, count(*) FROM problems GROUP BY 1, 2, 3 ORDER BY 1, 2, 3 LIMIT 100";
        self.store.all(sql, &[], |row| {
            let kind = serde_json::from_value(row.text(0)?.into())?;
            Ok((
                ProblemGroup { kind, system: row.text(1)?.to_owned(), type_name: row.text(2)?.to_owned() },
                row.integer(3)?,
            ))
        })
    }

    /// The next problems after an ID, of one group or of all.
    pub fn after(
        self,
        group: Option<&ProblemGroup>,
        after: i64,
        at_most: usize,
    ) -> Result<Vec<ListedProblem>> {
        let select = |test| format!("{SELECT} WHERE id > ?1 {test} ORDER BY id LIMIT {at_most}");
        match group {
            Some(ProblemGroup { kind, system, type_name }) => {
                let sql = select("AND kind = ?2 AND system = ?3 AND type = ?4");
                self.store.all(
                    &sql,
                    cells![after, &kind.to_string(), &*key(system), &*key(type_name)],
                    listed,
                )
            }
            None => self.store.all(&select(""), cells![after], listed),
        }
    }

    pub fn each<E: From<Error>>(self, visit: impl FnMut(ListedProblem) -> Result<(), E>) -> Result<(), E> {
        let page = |after| self.after(None, after, PAGE as usize);
        self.store
            .each(|after| Ok(page(after)?.into_iter().map(|problem| (problem.id, problem)).collect()), visit)
    }
}
