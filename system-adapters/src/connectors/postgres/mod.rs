//! The dialect of PostgreSQL. Values travel as text, which every type can be cast from and to.

mod aftermath;
mod connect;
mod describe;
mod faults;
mod function;
mod locks;
mod pipeline;
mod publications;
mod rights;
pub mod sequences;
mod session;
pub mod store;
mod syntax;
mod transactions;
mod triggers;
mod undefined;
mod values;
pub mod views;

use crate::connectors::sql::{Done, Execute, Fault, Param, Statement, Transact};
use crate::{Error, Result};
use faults::{fault, write_fault};
use futures_util::TryStreamExt;
use lru::LruCache;
use pipeline::Pipeline;
use session::{Encoding, Route, Server};
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::pin::pin;
use tokio::runtime::Runtime;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

const MAX_PREPARED: NonZeroUsize = NonZeroUsize::new(500).unwrap();

pub struct Postgres {
    client: Client,
    prepared: LruCache<String, tokio_postgres::Statement>,
    runtime: Runtime,
    route: Route,
    server: Server,
    /// Whether the database's encoding has a character, for those that it has been asked about.
    characters: HashMap<char, bool>,
    in_transaction: bool,
    pipeline: Pipeline,
    dead_entries: transactions::DeadEntries,
    /// The transactions that had locks when [`locks::blocker`] last looked.
    lock_holders: Vec<String>,
}

impl Postgres {
    pub fn connect(url: &str, folder: &Path) -> Result<Self> {
        let connect::Connection { client, runtime, application_name, schema } =
            connect::connect(url, folder)?;
        let mut postgres = Self {
            client,
            prepared: LruCache::new(MAX_PREPARED),
            runtime,
            route: Route::Pooled { settings: String::new() },
            server: Server::default(),
            characters: HashMap::new(),
            in_transaction: false,
            pipeline: Pipeline::default(),
            dead_entries: transactions::DeadEntries::default(),
            lock_holders: Vec::new(),
        };
        session::prepare(&mut postgres, &application_name, schema.as_deref())?;
        rights::reclaim(&mut postgres)?;
        Ok(postgres)
    }

    fn send(&mut self, sql: &str) -> Result<(), Fault> {
        self.pipeline.send(&self.runtime, &self.client, self.client.batch_execute(sql))?.map_err(fault)
    }

    /// Like [`Execute::run_soon`], for statements that have no parameters.
    fn send_soon(&mut self, sql: String) -> Result<()> {
        if !self.may_pipeline() {
            return Ok(self.script(&sql)?);
        }
        self.pipeline.add_script(sql);
        Ok(())
    }

    fn may_pipeline(&self) -> bool {
        self.in_transaction && matches!(self.route, Route::Direct) && self.pipeline.has_room()
    }

    /// Opens a transaction with `begin`, and runs `first` in it.
    fn open(&mut self, begin: &str, first: &str) -> Result<(), Fault> {
        self.in_transaction = true;
        let settings = match &self.route {
            Route::Direct => "",
            Route::Pooled { settings } => settings,
        };
        self.send(&format!("{begin}; {settings} {first}"))
    }

    /// Through a pooler, morhub's settings hold only inside a transaction.
    fn with_settings<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.in_transaction || matches!(self.route, Route::Direct) {
            return work(self);
        }
        let outcome = self.open("BEGIN", "").and_then(|()| work(self));
        match outcome {
            Ok(_) => self.commit()?,
            Err(Fault::Error(Error::Silent)) => {}
            Err(_) => self.roll_back()?,
        }
        outcome
    }

    fn prepare(&mut self, statement: &Statement) -> Result<tokio_postgres::Statement, Fault> {
        if let Some(prepared) = self.prepared.get(&statement.sql) {
            return Ok(prepared.clone());
        }

        let types = Vec::from_iter(statement.params.iter().map(type_of));
        let prepare = self.client.prepare_typed(&statement.sql, &types);
        let prepared = self.pipeline.send(&self.runtime, &self.client, prepare)?.map_err(fault)?;
        self.prepared.put(statement.sql.clone(), prepared.clone());
        Ok(prepared)
    }

    fn execute(
        &mut self,
        statement: &Statement,
        max_bytes: usize,
        judge: fn(tokio_postgres::Error) -> Fault,
    ) -> Result<Done, Fault> {
        let prepared =
            if matches!(self.route, Route::Direct) { Some(self.prepare(statement)?) } else { None };
        let has_undefined = self.server.undefined.is_some();
        let params = values::params(statement, has_undefined);
        let params = Vec::from_iter(params.iter().map(Box::as_ref));
        let client = &self.client;
        let query = async {
            let rows = match prepared {
                Some(prepared) => client.query_raw(&prepared, params).await?,
                None => {
                    let typed = params.into_iter().zip(statement.params.iter().map(type_of));
                    client.query_typed_raw(&statement.sql, typed).await?
                }
            };
            let mut rows = pin!(rows);
            let mut done = Done::default();
            while let Some(row) = rows.try_next().await?
                && done.add(values::natives(&row, has_undefined)?, max_bytes).is_continue()
            {}
            Ok(done)
        };
        self.pipeline.send(&self.runtime, client, query)?.map_err(judge)
    }
}

impl Execute for Postgres {
    fn run_within(&mut self, statement: &Statement, max_bytes: usize) -> Result<Done, Fault> {
        self.with_settings(|db| db.execute(statement, max_bytes, fault))
    }

    fn run_write(&mut self, statement: &Statement) -> Result<Done, Fault> {
        self.execute(statement, usize::MAX, write_fault)
    }

    fn run_soon(&mut self, statement: Statement) -> Result<()> {
        if !self.may_pipeline() {
            return self.query(statement).map(drop);
        }
        let prepared = self.prepare(&statement)?;
        self.pipeline.add(prepared, statement, self.server.undefined.is_some());
        Ok(())
    }

    fn script(&mut self, sql: &str) -> Result<(), Fault> {
        self.with_settings(|db| db.send(sql))
    }

    fn is_narrow(&self) -> bool {
        self.server.encoding == Encoding::Narrow
    }

    fn can_encode(&mut self, character: char) -> Result<bool> {
        session::can_encode(self, character)
    }
}

fn type_of(param: &Param) -> Type {
    if matches!(param, Param::One(_)) { Type::TEXT } else { Type::TEXT_ARRAY }
}
