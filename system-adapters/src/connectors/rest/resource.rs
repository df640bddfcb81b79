//! One table of the API beside its copy: what listing, writing and reviewing all work on.

use super::budget::Budget;
use super::history::lag::Moment;
use super::history::{self, rereads};
use super::http::{Client, Fault, Reply, urls};
use super::reads::{Omissions, Reads, Sighting, tombstones};
use super::report::Report;
use crate::Result;
use crate::connector::News;
use crate::connectors::mirror::{Local, document};
use crate::mapping::Table;
use morhub_schemas::{NativeId, Timestamp, Value};
use reqwest::Url;

/// The parts of the connector that every kind of request needs.
pub struct Connection {
    pub client: Client,
    pub budget: Budget,
    pub omissions: Omissions,
    pub reads: Reads,
    pub report: Report,
}

impl Connection {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            budget: Budget::begin(),
            omissions: Omissions::default(),
            reads: Reads::default(),
            report: Report::default(),
        }
    }

    pub fn resource<'a>(&'a mut self, table: &'a Table, local: &'a mut Local) -> Resource<'a> {
        let Self { client, budget, omissions, reads, report } = self;
        Resource { table, local, client, budget, omissions, reads, report }
    }
}

/// A [`Connection`], lent for the work on one table.
pub struct Resource<'a> {
    pub table: &'a Table,
    pub local: &'a mut Local,
    pub client: &'a mut Client,
    pub budget: &'a mut Budget,
    pub omissions: &'a mut Omissions,
    pub reads: &'a mut Reads,
    pub report: &'a mut Report,
}

/// What a GET says of one row.
pub enum Shown {
    Row(Reply),
    Gone,
    /// The API is up, and does not say.
    Failed(String),
}

pub fn id_in(table: &Table, row: &Value) -> Option<NativeId> {
    table.id_of(&document::key(table, row))
}

/// The message for a row that is listed, and whose GET says that it is gone.
pub fn unreadable(table: &Table) -> String {
    format!(
        "a row is listed, but GET {}/KEY does not find it, and a row is read before it is written",
        table.name
    )
}

impl Resource<'_> {
    pub fn listing_url(&self) -> Url {
        urls::listing(self.client.base(), &self.table.name)
    }

    pub fn row_url(&self, id: &NativeId) -> Option<Url> {
        urls::row(self.client.base(), self.table, id)
    }

    /// Whether there is time to read something again in this transaction.
    pub fn may_reread(&self) -> bool {
        self.budget.allows_repeat() && self.client.is_ready()
    }

    /// The moment of a read that is asked for now.
    pub fn moment(&self) -> Moment {
        Moment { asked: Timestamp::now(), lag: self.client.read_lag_millis() }
    }

    /// Asks the API for one row.
    pub fn get(&mut self, id: &NativeId) -> Result<Shown, Fault> {
        let table = self.table;
        let Some(url) = self.row_url(id) else { return Ok(Shown::Gone) };
        let reply = match self.client.get(&url) {
            Ok(reply) => reply.unwrapped(table.map.endpoint.item.as_deref()),
            Err(Fault::Failed(cause)) => return Ok(Shown::Failed(cause)),
            Err(fault) => return Err(fault),
        };
        if reply.is_gone() {
            return Ok(Shown::Gone);
        }
        if reply.status.is_success() && id_in(table, &reply.json).as_ref() == Some(id) {
            return Ok(Shown::Row(reply));
        }
        Ok(Shown::Failed(format!(
            "GET {}/KEY answers {} without the row, whose key is {}; check `path`, `key` and `item`",
            table.name,
            reply.status,
            table.key_names().join(", ")
        )))
    }

    /// The row as the copy has it.
    pub fn copy_of(&mut self, id: &NativeId) -> Result<Option<Value>> {
        self.local.document(self.table, id)
    }

    /// Whether a row's own GET has come to say that it is deleted. Some APIs go on listing such a row, so only a listing
    /// tells whether it is gone.
    pub fn has_become_tombstone(&mut self, id: &NativeId, fetched: &Value) -> Result<bool> {
        Ok(tombstones::says_deleted(self.table, fetched)
            && self.copy_of(id)?.is_some_and(|copy| !tombstones::says_deleted(self.table, &copy)))
    }

    /// See [`Reads::judge`].
    pub fn judge(&mut self, id: &NativeId, read: Option<Value>, moment: Moment) -> Result<Sighting> {
        self.reads.judge(self.table, id, read, moment, self.local)
    }

    /// Judges what a row's own GET has answered. `listed` is the row in a listing just before.
    pub fn judge_fetched(
        &mut self,
        id: &NativeId,
        fetched: Value,
        listed: Option<&Value>,
        moment: Moment,
    ) -> Result<Sighting> {
        let row = self.omissions.complete_fetched(self.table, fetched, listed, self.local)?;
        self.judge(id, Some(row), moment)
    }

    /// See [`Reads::take_in`].
    pub fn take_in(&mut self, sighting: Sighting) -> Result<()> {
        self.reads.take_in(self.table, sighting, self.local, self.report)
    }

    /// Neither the listing nor its own GET says what has become of a row, which makes that the row's problem.
    pub fn note_hidden(&mut self, id: &NativeId, message: String) -> Result<()> {
        let mut recent = history::recent_of(self.table, id, self.local)?;
        if !recent.is_hidden() {
            recent.note_hidden();
            history::store_recent(self.table, id, &recent, self.local)?;
            self.report.add_news(self.table, id, News::Hidden(message));
        }
        rereads::end(self.table, id, self.local)?;
        Ok(())
    }
}
