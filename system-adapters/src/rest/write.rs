//! Writing to the API. A row is read again just before, and an intent is kept of each write until the adapter's
//! transaction has ended. A create whose outcome is unknown becomes a doubt, and is not repeated while that stands.

use super::client::{Fault, Reply};
use super::intents::Intent;
use super::{Rest, written_fact};
use crate::connector::{Cause, Cells, Deed, Refusal, Unfinished, Write, Written};
use crate::mapping::Table;
use crate::mirror::{Local, document};
use crate::native::{Native, native_id};
use crate::{Error, Result};
use morhub_schemas::{NativeId, RecordId, Timestamp, Value, text_of};
use reqwest::{Method, StatusCode, header};
use serde::{Deserialize, Serialize};

/// The fact that holds the number of the last intent that a transaction has dealt with.
const INTENDED: &str = "intended";

#[derive(Serialize, Deserialize)]
struct Doubt {
    type_name: String,
    values: Vec<(String, Value)>,

    /// A whole listing has not had the row.
    sought: bool,
}

fn refusal(cause: Cause, message: impl Into<String>) -> Written {
    Err(Refusal { cause, message: message.into() })
}

fn refused(reply: &Reply, cause: Cause) -> Written {
    refusal(
        cause,
        format!("{} {}", reply.status, reply.text.split_whitespace().collect::<Vec<_>>().join(" ")),
    )
}

fn with_values(mut row: Value, values: &[(String, Value)]) -> Value {
    values.iter().for_each(|(path, value)| document::place(&mut row, path, value.clone()));
    row
}

/// Whether a row has a value that was written to it, as an API may have tidied it.
fn has_value(row: &Value, (path, value): &(String, Value)) -> bool {
    let plain =
        |value: &Value| if value.is_null() { String::new() } else { text_of(value).trim().to_lowercase() };
    let found = document::pick(row, path).unwrap_or(&Value::Null);
    plain(found) == plain(value) || (value.is_number() && Native::from_value(found).is(value))
}

impl Rest {
    pub(super) fn write_row(&mut self, table: &Table, write: &Write, local: &mut Local) -> Result<Written> {
        let outcome = match write {
            _ if self.is_spent() => Err(Fault::Later),
            Write::Insert(record, cells) => self.create(table, *record, cells, local),
            Write::Update(key, cells) => self.change(table, key, Some(cells), local),
            Write::Delete(key) => self.change(table, key, None, local),
        };
        outcome.or_else(|fault| super::later::<()>(fault).map(|_| refusal(Cause::Later, "")))
    }

    /// Sends a write under an intent, which stays only if it may have happened.
    fn send(
        &mut self,
        intent: &mut Intent,
        request: (Method, &reqwest::Url, Option<&Value>, Option<&str>),
        local: &mut Local,
    ) -> Result<Reply, Fault> {
        intent.number = local.recall(INTENDED)?.unwrap_or(0) + 1;
        self.intended = Some(intent.number);
        local.remember(INTENDED, &intent.number)?;
        self.intents.put(intent)?;
        let outcome = self.client.send(request.0, request.1, request.2, request.3);
        if !matches!(&outcome, Err(Fault::Unknown { .. }))
            && !outcome.as_ref().is_ok_and(|reply| reply.status.is_success())
        {
            self.intents.withdraw(intent)?;
        }
        outcome
    }

    /// Notes what a write has made of a row: as the reply has it, or as it is read now, or else as it was sent.
    fn conclude(
        &mut self,
        table: &Table,
        mut intent: Intent,
        id: NativeId,
        sent: Value,
        reply: Reply,
        local: &mut Local,
    ) -> Result<Written> {
        let is_row = table.id_of(&document::key(table, &reply.json)).as_ref() == Some(&id);
        let is_whole =
            is_row && intent.values.iter().all(|(path, _)| document::pick(&reply.json, path).is_some());
        intent.id = Some(id.clone());
        let read = if is_whole {
            Some(reply.json)
        } else {
            self.get(table, &id).ok().flatten().map(|reply| reply.json)
        };
        let row = document::completed(table, read.unwrap_or_else(|| sent.clone()), Some(&sent));
        intent.outcome = Some(row.clone());
        self.intents.put(&intent)?;
        local.remember(&written_fact(table, &id), &Timestamp::now())?;
        local.put(table, &id, Some(&row)).map(|()| Ok(document::key(table, &row)))
    }

    fn create(
        &mut self,
        table: &Table,
        record: RecordId,
        cells: &Cells,
        local: &mut Local,
    ) -> Result<Written, Fault> {
        match local.recall::<Doubt>(&format!("doubt {record}"))? {
            Some(Doubt { sought: false, .. }) => return Ok(refusal(Cause::Unseen, "")),
            Some(_) => {
                let message = "its create got an error or no reply, and no such row has been found; look in the application, \
                    and approve this problem to create it again";
                return Ok(refusal(Cause::Unconfirmed, message));
            }
            None => {}
        }
        let samples = self.samples.get(&table.type_name);
        let mut values = document::values(table, cells, |path| samples?.get(path));
        values.extend(table.map.endpoint.record.clone().map(|path| (path, record.into())));
        let (body, url) = (
            with_values(Value::Object(Default::default()), &values),
            self.url(table, None).ok_or(Error::Again)?,
        );
        let mut intent = Intent {
            number: 0,
            type_name: table.type_name.clone(),
            deed: Deed::Insert(record),
            id: None,
            values,
            outcome: None,
        };
        let sent = self.send(&mut intent, (Method::POST, &url, Some(&body), None), local);
        match sent.map(|reply| reply.unwrapped(table.map.endpoint.item.as_deref())) {
            Ok(reply) if reply.status == StatusCode::CONFLICT => return Ok(refused(&reply, Cause::Unique)),
            Ok(reply) if !reply.status.is_success() => return Ok(refused(&reply, Cause::Other)),
            Ok(reply) => {
                let mut sent = body;
                table.key().iter().for_each(|column| {
                    document::place(
                        &mut sent,
                        &column.name,
                        created_key(&column.name, &reply, table.key_len, &intent),
                    )
                });
                if let Some(id) = native_id(&document::key(table, &sent)) {
                    return Ok(self.conclude(table, intent, id, sent, reply, local)?);
                }
            }
            // Even an error may come from a gateway, and the row be made all the same.
            Err(Fault::Unknown { .. }) => {}
            Err(fault) => return Err(fault),
        }
        self.doubt(intent, record, local)?;
        Ok(refusal(Cause::Unseen, ""))
    }

    fn doubt(
        &mut self,
        Intent { type_name, values, .. }: Intent,
        record: RecordId,
        local: &mut Local,
    ) -> Result<()> {
        // Only a listing that begins from now on can tell.
        self.listings.remove(&type_name);
        local.remember(&format!("doubt {record}"), &Doubt { type_name, values, sought: false })
    }

    /// Updates a row, or without `cells` deletes it, unless it has changed since it was last captured.
    fn change(
        &mut self,
        table: &Table,
        key: &[Native],
        cells: Option<&Cells>,
        local: &mut Local,
    ) -> Result<Written, Fault> {
        let id = native_id(key).unwrap_or_default();
        if cells.is_some_and(|cells| cells.iter().any(|(at, _)| *at < table.key_len)) {
            return Ok(refusal(Cause::Other, "a row's key cannot be changed through the API"));
        }
        let (known, fresh) = (local.document(table, &id)?, self.get(table, &id)?);
        // Only a listing without the row shows that it is gone.
        let Some(fresh) = fresh else {
            return Ok(match self.vanished.entry(table.note_name(&id)).or_default() {
                true => refusal(Cause::Other, super::unreadable(table)),
                false => refusal(Cause::Unseen, ""),
            });
        };
        self.vanished.remove(&table.note_name(&id));
        self.keep(table, &id, Some(fresh.json.clone()), local)?;
        let current = local.document(table, &id)?;
        let [before, now] = [&known, &current].map(|row| row.as_ref().map(|row| document::row(table, row)));
        let (Some(current), Some(url), true) = (current, self.url(table, Some(&id)), before == now) else {
            return Err(Fault::Later);
        };
        let samples = self.samples.get(&table.type_name);
        let sample = |path: &str| {
            document::pick(&current, path).filter(|value| !value.is_null()).or_else(|| samples?.get(path))
        };
        let values = cells.map(|cells| document::values(table, cells, sample)).unwrap_or_default();
        let mut body = with_values(fresh.json.clone(), &values);
        // An API may replace a nested object instead of merging into it, so each that is touched goes whole.
        if let Some(keys) = body.as_object_mut().filter(|_| !table.map.endpoint.put) {
            keys.retain(|key, _| {
                values.iter().any(|(path, _)| path == key || path.split('.').next() == Some(key))
            });
        }
        let (method, deed, body) = match cells {
            Some(_) => {
                (if table.map.endpoint.put { Method::PUT } else { Method::PATCH }, Deed::Update, Some(&body))
            }
            None => (Method::DELETE, Deed::Delete(current.clone()), None),
        };
        let (etag, sent) = (fresh.header(header::ETAG), with_values(current, &values));
        let mut intent = Intent {
            number: 0,
            type_name: table.type_name.clone(),
            deed,
            id: Some(id.clone()),
            values,
            outcome: None,
        };
        let is_same = |rest: &mut Self| {
            let again = rest.get(table, &id)?;
            Ok::<_, Fault>(
                again.is_some_and(|again| again.header(header::ETAG) == etag && again.json == fresh.json),
            )
        };
        // A weak ETag never meets If-Match.
        let strong = etag.filter(|etag| !etag.starts_with("W/"));
        let reply = match self.send(&mut intent, (method, &url, body, strong), local) {
            // The API is up, and fails at this one row.
            Err(Fault::Unknown { answered: true, error }) if is_same(self).unwrap_or(false) => {
                self.intents.withdraw(&intent)?;
                return Ok(refusal(Cause::Other, error.to_string()));
            }
            sent => sent?.unwrapped(table.map.endpoint.item.as_deref()),
        };
        if reply.status == StatusCode::PRECONDITION_FAILED || reply.is_gone() {
            return if is_same(self)? { Ok(refused(&reply, Cause::Other)) } else { Err(Fault::Later) };
        } else if !reply.status.is_success() {
            return Ok(refused(&reply, Cause::Other));
        } else if cells.is_some() {
            return Ok(self.conclude(table, intent, id, sent, reply, local)?);
        }
        self.intents.put(&Intent { outcome: Some(Value::Null), ..intent })?;
        local.remember(&written_fact(table, &id), &Timestamp::now())?;
        local.put(table, &id, None)?;
        Ok(Ok(key.to_vec()))
    }

    /// Finds out what came of the intents that no transaction has dealt with.
    pub(super) fn take_up_intents(&mut self, tables: &[Table], local: &mut Local) -> Result<()> {
        for intent in self.intents.after(local.recall(INTENDED)?.unwrap_or(0))? {
            self.intended = Some(intent.number);
            local.remember(INTENDED, &intent.number)?;
            let Some(table) = tables.iter().find(|table| table.type_name == intent.type_name) else {
                continue;
            };
            let (Some(id), outcome) = (intent.id.clone(), intent.outcome.clone()) else {
                if let Deed::Insert(record) = intent.deed {
                    self.doubt(intent, record, local)?;
                }
                continue;
            };
            let Intent { type_name, deed, mut values, .. } = intent;
            let row = match outcome {
                Some(row) => Some(row).filter(|row| !row.is_null()),
                None => {
                    match (self.get(table, &id).map(Some).or_else(super::later)?.ok_or(Error::Again)?, &deed)
                    {
                        (None, Deed::Delete(_)) => None,
                        (Some(reply), Deed::Update) => {
                            values.retain(|value| has_value(&reply.json, value));
                            let read = |(path, _): &(String, Value)| {
                                (path.clone(), document::pick(&reply.json, path).cloned().unwrap_or_default())
                            };
                            local
                                .document(table, &id)?
                                .map(|row| with_values(row, &Vec::from_iter(values.iter().map(read))))
                        }
                        _ => continue,
                    }
                }
            };
            local.remember(&written_fact(table, &id), &Timestamp::now())?;
            local.put(table, &id, row.as_ref())?;
            self.found.push(Unfinished {
                type_name,
                id,
                deed,
                columns: values.into_iter().map(|(path, _)| path).collect(),
            });
        }
        self.is_suspect = false;
        Ok(())
    }

    /// Takes a row that has not been seen before for a create in doubt, if it has that one's record or all its values.
    pub(super) fn claim_create(
        &mut self,
        table: &Table,
        id: &NativeId,
        row: &Value,
        local: &mut Local,
    ) -> Result<()> {
        let marker = table.map.endpoint.record.as_ref().filter(|path| document::pick(row, path).is_some());
        let is_telling = |(path, _): &&(String, Value)| {
            marker.map_or(Some(path) != table.map.endpoint.record.as_ref(), |marker| marker == path)
        };
        for (record, Doubt { type_name, values, .. }) in local.recall_all("doubt ")? {
            if type_name == table.type_name
                && values.iter().filter(is_telling).all(|value| has_value(row, value))
                && let Ok(created) = record.parse()
            {
                // A value that is not as it was sent has been edited since.
                let columns =
                    values.into_iter().filter(|value| has_value(row, value)).map(|(path, _)| path).collect();
                self.found.push(Unfinished {
                    type_name,
                    id: id.clone(),
                    deed: Deed::Insert(created),
                    columns,
                });
                return local.forget(&format!("doubt {record}"));
            }
        }
        Ok(())
    }

    /// After a whole listing.
    pub(super) fn weigh_doubts(&mut self, table: &Table, local: &mut Local) -> Result<()> {
        for (record, doubt) in local.recall_all::<Doubt>("doubt ")? {
            if doubt.type_name == table.type_name {
                local.remember(&format!("doubt {record}"), &Doubt { sought: true, ..doubt })?;
            }
        }
        Ok(())
    }
}

/// A column of a new row's key: from the reply's body, or its Location, or else as it was sent.
fn created_key(column: &str, reply: &Reply, key_len: usize, intent: &Intent) -> Value {
    let located = || {
        let last =
            reply.header(header::LOCATION)?.split('?').next()?.trim_end_matches('/').rsplit('/').next()?;
        (key_len == 1).then(|| percent_encoding::percent_decode_str(last).decode_utf8_lossy().into())
    };
    let sent = || intent.values.iter().find(|(path, _)| path == column).map(|(_, value)| value.clone());
    document::pick(&reply.json, column).cloned().or_else(located).or_else(sent).unwrap_or_default()
}
