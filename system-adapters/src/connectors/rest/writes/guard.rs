//! What updates and deletes share: the row is read just before, so that an edit is captured and not overwritten, and
//! a failure that may pass is tried again for a while.

use super::setbacks::TransientFailures;
use crate::connector::{Cause, Refusal};
use crate::connectors::rest::history::lag::Precondition;
use crate::connectors::rest::history::rereads;
use crate::connectors::rest::http::{Fault, Reply};
use crate::connectors::rest::listing::vanished::{Since, Vanished};
use crate::connectors::rest::resource::{Resource, Shown, unreadable};
use crate::mapping::Table;
use morhub_schemas::{NativeId, Value};
use reqwest::{StatusCode, Url, header};
use std::collections::HashSet;
use std::time::Duration;

/// A row that is as the engine knows it, just before it is written.
pub struct Fresh {
    pub url: Url,
    pub reply: Reply,
    /// As the copy has it.
    pub row: Value,
}

impl Fresh {
    /// A weak ETag never meets If-Match.
    pub fn strong_etag(&self) -> Option<&str> {
        self.reply.header(header::ETAG).filter(|etag| !etag.starts_with("W/"))
    }

    pub fn precondition(&self) -> Precondition {
        if self.strong_etag().is_some() { Precondition::IfMatch } else { Precondition::None }
    }
}

#[derive(Default)]
pub struct Guard {
    failures: TransientFailures,
    vanished: Vanished,
    /// The types of which the log has said that their rows have no strong ETag.
    warned_types: HashSet<String>,
    /// The quantities of which it has said that too, by type and property.
    warned_quantities: HashSet<(String, String)>,
}

impl Guard {
    pub fn vanished(&mut self) -> &mut Vanished {
        &mut self.vanished
    }

    /// Reads a row that is to be written. If it has changed, the write is left until that has been captured.
    pub fn read_fresh(
        &mut self,
        resource: &mut Resource,
        id: &NativeId,
    ) -> Result<Result<Fresh, Refusal>, Fault> {
        let table = resource.table;
        if rereads::is_too_soon(table, id, resource.local)?
            || self.failures.is_too_soon(&table.entry_name(id))
        {
            return Err(Fault::Later);
        }
        let moment = resource.moment();
        let reply = match resource.get(id)? {
            Shown::Row(reply) if !resource.has_become_tombstone(id, &reply.json)? => reply,
            Shown::Row(_) | Shown::Gone => return Ok(Err(self.refuse_gone(resource, id)?)),
            Shown::Failed(cause) => return Err(Fault::Failed(cause)),
        };
        self.vanished.note_fetched(table, id);
        let sighting = resource.judge_fetched(id, reply.json.clone(), None, moment)?;
        if sighting.is_old() {
            resource.take_in(sighting)?;
            return Err(Fault::Later);
        }
        if !sighting.is_plain() || sighting.differs() || sighting.recent.is_hidden() {
            rereads::restart(table, id, resource.local, resource.report)?;
            return Err(Fault::Later);
        }
        let row = sighting.read.clone().unwrap_or_default();
        resource.take_in(sighting)?;
        let url = resource.row_url(id).ok_or(Fault::Later)?;
        let fresh = Fresh { url, reply, row };
        if fresh.strong_etag().is_none() && self.warned_types.insert(table.type_name.clone()) {
            tracing::warn!(
                "{} gives no strong ETag, so an edit that is made there just before morhub writes the row can be \
                 overwritten",
                table.name
            );
        }
        Ok(Ok(fresh))
    }

    /// The GET of a row that is to be written says that it is gone. Only a listing without it shows that it is.
    fn refuse_gone(&mut self, resource: &mut Resource, id: &NativeId) -> Result<Refusal, Fault> {
        let absence = resource.judge(id, None, resource.moment())?;
        if absence.is_old() || absence.recent.deleting.is_some() {
            rereads::schedule(resource.table, id, resource.local, resource.report)?;
            return Err(Fault::Later);
        }
        match self.vanished.note_gone(resource.table, id) {
            Since::Listed => Err(Fault::Failed(unreadable(resource.table))),
            Since::NotListed => Ok(Refusal { cause: Cause::Unseen, message: String::new() }),
        }
    }

    /// For a write without an ETag. No later read can show that it has overwritten a change to a quantity.
    pub fn warn_of_unguarded_quantities(&mut self, table: &Table, values: &[(String, Value)]) {
        for field in values.iter().filter_map(|(column, _)| table.quantity_in(column)) {
            if self.warned_quantities.insert((table.type_name.clone(), field.property.clone())) {
                tracing::warn!(
                    "a change to `{}` that {} makes between morhub's read and its write is not counted, and leaves no \
                     trace; have the API give strong ETags, or count the quantity again now and then",
                    field.property,
                    table.name
                );
            }
        }
    }

    pub fn note_success(&mut self, table: &Table, id: &NativeId) {
        self.failures.forget(&table.entry_name(id));
    }

    /// A write has got no reply, and may have happened.
    pub fn note_no_reply(&mut self, table: &Table, id: &NativeId, cause: String) -> Fault {
        self.failures.note(table.entry_name(id), Duration::ZERO, cause)
    }

    /// The reply to a write is no success.
    pub fn note_rejection(&mut self, resource: &Resource, id: &NativeId, reply: &Reply) -> Fault {
        // The row has changed or gone since it was read, and reads may need `read_lag` to show that.
        if reply.status == StatusCode::PRECONDITION_FAILED || reply.is_gone() {
            let lag = Duration::from_millis(resource.client.read_lag_millis().unsigned_abs());
            return self.failures.note(resource.table.entry_name(id), lag, reply.summary());
        }
        Fault::Failed(reply.summary())
    }
}
