//! What is about to be written to the API, and what came of it. It is kept in a file of its own, since it must
//! outlast the transaction that it is made in.

use crate::Result;
use crate::connector::{Deed, Entries, Entry, Put, StateTable, Which};
use crate::connectors::mirror::{Local, open_private};
use crate::connectors::rest::doubts::doubt::Lead;
use crate::connectors::rest::http::{Fault, Reply, Request};
use crate::connectors::rest::resource::Resource;
use crate::connectors::sql::Sql;
use crate::connectors::sqlite::Sqlite;
use crate::mapping::Table;
use morhub_schemas::{NativeId, Value, to_json};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    pub number: u64,
    pub type_name: String,
    pub deed: Deed,
    pub id: Option<NativeId>,
    pub values: Vec<(String, Value)>,
    /// The row as it was written, once that is known to have happened.
    #[serde(default)]
    pub outcome: Option<Value>,
    /// For a create whose row has not been seen: the key that its reply gave.
    #[serde(default)]
    pub lead: Option<Lead>,
}

impl Intent {
    /// An intent gets its number when it is sent.
    pub fn new(table: &Table, deed: Deed, id: Option<NativeId>, values: Vec<(String, Value)>) -> Self {
        Self { number: 0, type_name: table.type_name.clone(), deed, id, values, outcome: None, lead: None }
    }

    pub fn columns(&self) -> Vec<String> {
        self.values.iter().map(|(column, _)| column.clone()).collect()
    }
}

/// The fact that holds the number of the last intent that a transaction has dealt with.
const INTENDED: &str = "intended";

pub struct Intents {
    path: PathBuf,
    file: Option<Sql<Sqlite>>,
    /// The number of the last intent that the open transaction knows of.
    last_in_transaction: Option<u64>,
    /// There may be intents of a transaction that did not commit.
    may_have_orphans: bool,
}

fn last_dealt_with(local: &mut Local) -> Result<u64> {
    Ok(local.recall(INTENDED)?.unwrap_or(0))
}

fn name(number: u64) -> String {
    format!("{number:020}")
}

impl Intents {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, last_in_transaction: None, may_have_orphans: true }
    }

    fn file(&mut self) -> Result<&mut Sql<Sqlite>> {
        let file = match self.file.take() {
            Some(file) => file,
            None => open_private(Some(&self.path), StateTable::Intents)?,
        };
        Ok(self.file.insert(file))
    }

    pub fn put(&mut self, intent: &Intent) -> Result<()> {
        let entry =
            Entry { name: name(intent.number), body: to_json(intent).into_bytes(), ..Entry::default() };
        self.file()?.write_entries(StateTable::Intents, Put::Either, vec![entry])
    }

    fn note_dealt_with(&mut self, number: u64, local: &mut Local) -> Result<()> {
        self.last_in_transaction = Some(number);
        local.remember(INTENDED, &number)
    }

    /// Sends a write under an intent, which stays only if the write may have happened.
    pub fn send(
        &mut self,
        resource: &mut Resource,
        intent: &mut Intent,
        request: &Request,
    ) -> Result<Reply, Fault> {
        intent.number = last_dealt_with(resource.local)? + 1;
        self.note_dealt_with(intent.number, resource.local)?;
        self.put(intent)?;
        let outcome = resource.client.send(request);
        let may_have_happened = match &outcome {
            Ok(reply) => reply.status.is_success(),
            Err(fault) => matches!(fault, Fault::Unknown(_)),
        };
        if !may_have_happened {
            self.file()?.remove_entries(StateTable::Intents, vec![name(intent.number)])?;
        }
        Ok(outcome?.unwrapped(resource.table.map.endpoint.item.as_deref()))
    }

    /// Hands each intent whose transaction did not commit to `recover`, and makes it the open transaction's.
    pub fn adopt_orphans(
        &mut self,
        local: &mut Local,
        mut recover: impl FnMut(Intent, &mut Local) -> Result<()>,
    ) -> Result<()> {
        if !self.may_have_orphans {
            return Ok(());
        }
        for intent in self.after(last_dealt_with(local)?)? {
            self.note_dealt_with(intent.number, local)?;
            recover(intent, local)?;
        }
        self.may_have_orphans = false;
        Ok(())
    }

    fn after(&mut self, number: u64) -> Result<Vec<Intent>> {
        let entries =
            self.file()?.read_entries(StateTable::Intents, Which::AfterName(&name(number), usize::MAX))?;
        entries
            .iter()
            .filter(|entry| !entry.body.is_empty())
            .map(|entry| Ok(serde_json::from_slice(&entry.body)?))
            .collect()
    }

    /// Drops the committed transaction's intents. An empty entry stays under the last number.
    pub fn note_commit(&mut self) -> Result<()> {
        let Some(number) = self.last_in_transaction.take() else { return Ok(()) };
        let entry = Entry { name: name(number), ..Entry::default() };
        self.file()?.write_entries(StateTable::Intents, Put::Either, vec![entry])?;
        self.file()?.trim_entries(StateTable::Intents, &name(number.saturating_sub(1)))
    }

    pub fn note_rollback(&mut self) {
        if self.last_in_transaction.take().is_some() {
            self.may_have_orphans = true;
        }
    }

    /// Whether `local` lacks a transaction that has committed. If so, it goes on from that transaction's last number.
    pub fn notice_older_file(&mut self, local: &mut Local) -> Result<bool> {
        let committed = self.last_committed()?;
        let is_older = committed > last_dealt_with(local)?;
        if is_older {
            local.remember(INTENDED, &committed)?;
        }
        Ok(is_older)
    }

    /// The number of the last intent whose transaction is known to have committed.
    fn last_committed(&mut self) -> Result<u64> {
        if !self.path.exists() {
            return Ok(0);
        }
        let entries = self.file()?.read_entries(StateTable::Intents, Which::AfterName("", usize::MAX))?;
        let ended = entries.iter().filter(|entry| entry.body.is_empty());
        Ok(ended.filter_map(|entry| entry.name.parse().ok()).max().unwrap_or(0))
    }
}
