//! A REST API as a system. No reply is taken on trust: a listing must be whole, and a write has happened only once
//! a read has shown it. The API's rows are kept in a local **copy**, which the engine polls.
//!
//! Each module uses only those below it:
//!
//! | | |
//! |---|---|
//! | `review`, `remnants`, `backups` | reading again what is still open; erased rows; a restored file |
//! | `writes` | creating, updating and deleting, each under an intent |
//! | `listing` | reading all of a table's rows |
//! | `resource` | one table of the API beside its copy |
//! | `reads` | judging one read of one row, and putting it into the copy |
//! | `doubts` | the creates whose rows have yet to be recognised |
//! | `history` | what morhub has lately written to each row |
//! | `http`, `report`, `budget` | requests; what the engine is told; a transaction's time |

mod backups;
mod budget;
mod doubts;
mod history;
mod http;
mod listing;
mod reads;
mod remnants;
mod report;
mod resource;
mod review;
mod writes;

use crate::Result;
use crate::connector::{Fetched, Remnant, Review, Write, Written};
use crate::connectors::mirror::{Boundary, Local, Source};
use crate::mapping::Table;
use budget::Budget;
use history::rereads;
use http::Client;
use listing::Lister;
use morhub_schemas::config::Api;
use morhub_schemas::{NativeId, RecordId, Timestamp};
use reads::Omissions;
use remnants::Remnants;
use resource::Connection;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use writes::{Intents, Writer};

pub struct Rest {
    connection: Connection,
    /// The adapter's file.
    file: PathBuf,
    /// By type.
    listers: HashMap<String, Lister>,
    writer: Writer,
    intents: Intents,
    remnants: Remnants,
}

impl Rest {
    pub fn new(url: &str, api: Api, file: &Path) -> Result<Self> {
        Ok(Self::with_client(Client::new(url, api)?, file))
    }

    fn with_client(client: Client, file: &Path) -> Self {
        Self {
            connection: Connection::new(client),
            file: file.to_owned(),
            listers: HashMap::new(),
            writer: Writer::default(),
            intents: Intents::new(file.with_extension("intents")),
            remnants: Remnants::default(),
        }
    }
}

impl Source for Rest {
    fn fetch(&mut self, table: &Table, local: &mut Local) -> Result<Option<Fetched>> {
        let lister = self.listers.entry(table.type_name.clone()).or_default();
        lister.list(&mut self.connection.resource(table, local), self.writer.vanished())
    }

    fn write(&mut self, table: &Table, write: &Write, local: &mut Local) -> Result<Written> {
        self.writer.write(&mut self.connection.resource(table, local), &mut self.intents, write)
    }

    fn learn_paths(&mut self, paths: &[&String]) {
        self.connection.client.learn_paths(paths);
    }

    fn review(&mut self, tables: &[Table], local: &mut Local) -> Result<Review> {
        if !local.is_dry_run() {
            writes::recover(&mut self.intents, tables, local, &mut self.connection.report)?;
            review::review(&mut self.connection, &self.listers, tables, local)?;
        }
        Ok(self.connection.report.take())
    }

    fn is_review_due(&self) -> bool {
        self.connection.report.next_review().is_some_and(|due| rereads::has_come(due, Timestamp::now()))
    }

    fn may_be_backup(&mut self, tables: &[Table], local: &mut Local) -> Result<bool> {
        backups::notice(&self.file, &mut self.intents, tables, local)
    }

    fn forget_doubt(&mut self, record: RecordId, local: &mut Local) -> Result<()> {
        doubts::forget(record, local)
    }

    fn note_erasure(
        &mut self,
        table: &Table,
        record: RecordId,
        rows: &[NativeId],
        local: &mut Local,
    ) -> Result<()> {
        doubts::erased::note_erasure(table, record, local)?;
        remnants::note_rows(record, rows, local)
    }

    fn remnants(
        &mut self,
        table: &Table,
        record: RecordId,
        local: &mut Local,
    ) -> Result<Option<Vec<Remnant>>> {
        self.remnants.find(&mut self.connection.resource(table, local), record)
    }

    fn follow_transaction(&mut self, boundary: Boundary) -> Result<()> {
        match boundary {
            Boundary::Begun => self.connection.budget = Budget::begin(),
            Boundary::Committed => self.intents.note_commit()?,
            Boundary::RolledBack => {
                self.intents.note_rollback();
                self.connection.report.discard();
                self.connection.omissions = Omissions::default();
            }
        }
        Ok(())
    }

    fn for_dry_run(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Self::with_client(self.connection.client.another()?, &self.file)))
    }
}
