//! Updating a row.

use super::guard::Guard;
use super::intents::{Intent, Intents};
use super::refusal;
use crate::connector::{Cause, Deed, Written};
use crate::connectors::mirror::document;
use crate::connectors::rest::history::{self, Update};
use crate::connectors::rest::http::{Fault, Reply, Request};
use crate::connectors::rest::resource::{Resource, Shown, id_in};
use crate::mapping::fidelity::{Outcome, shows_sent};
use crate::mapping::{Cells, Table};
use morhub_schemas::{NativeId, Value};
use reqwest::{Method, StatusCode};

pub fn update(
    resource: &mut Resource,
    intents: &mut Intents,
    guard: &mut Guard,
    id: &NativeId,
    cells: &Cells,
) -> Result<Written, Fault> {
    let table = resource.table;
    if cells.iter().any(|(at, _)| *at < table.key_len) {
        return Ok(refusal(Cause::Other, "a row's key cannot be changed through the API"));
    }
    let fresh = match guard.read_fresh(resource, id)? {
        Ok(fresh) => fresh,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let sample = |path: &str| match document::pick(&fresh.row, path) {
        None | Some(Value::Null) => resource.reads.sample(table, path),
        own => own,
    };
    let values = document::values(table, cells, sample);
    if fresh.strong_etag().is_none() {
        guard.warn_of_unguarded_quantities(table, &values);
    }
    let method = if table.map.endpoint.put { Method::PUT } else { Method::PATCH };
    let body = body(&method, &fresh.reply.json, &values);
    let request = Request { method, url: &fresh.url, body: Some(&body), etag: fresh.strong_etag() };
    let mut intent = Intent::new(table, Deed::Update, Some(id.clone()), values);
    let row = match intents.send(resource, &mut intent, &request) {
        Ok(reply) if reply.status.is_success() => {
            updated_row(resource, id, &fresh.row, &intent.values, reply)
        }
        Ok(reply) => return Err(guard.note_rejection(resource, id, &reply)),
        Err(Fault::Unknown(cause)) => {
            history::note_write(table, id, resource.local, |recent, now| {
                recent.note_unanswered_update(&intent.values, now);
            })?;
            return Err(guard.note_no_reply(table, id, cause));
        }
        Err(fault) => return Err(fault),
    };
    guard.note_success(table, id);
    let columns = intent.columns();
    intents.put(&Intent { outcome: Some(row.clone()), ..intent })?;
    let update = Update { row: &row, columns: &columns, precondition: fresh.precondition() };
    history::note_updated(table, id, update, resource.local, resource.report)?;
    Ok(Ok(document::key(table, &row)))
}

/// What to send so that a row that has just been `read` gets the `values`.
fn body(method: &Method, read: &Value, values: &[(String, Value)]) -> Value {
    let mut body = document::with_values(read.clone(), values);
    // An API may replace a nested object instead of merging into it, so each that is touched goes whole.
    if method == Method::PATCH
        && let Some(keys) = body.as_object_mut()
    {
        keys.retain(|key, _| {
            values.iter().any(|(path, _)| path == key || path.split('.').next() == Some(key))
        });
    }
    body
}

/// What an accepted update has made of a row: as its reply shows, or else a read. Where neither can tell yet,
/// it is what was sent, until a later read does.
fn updated_row(
    resource: &mut Resource,
    id: &NativeId,
    before: &Value,
    values: &[(String, Value)],
    reply: Reply,
) -> Value {
    let table = resource.table;
    let changes = changes(table, before, values);
    let shows_any = |row: &Value| changes.iter().any(|(path, _)| shows_change(row, before, path));
    let is_row = reply.status != StatusCode::ACCEPTED
        && id_in(table, &reply.json).as_ref() == Some(id)
        && values.iter().all(|(path, _)| document::pick(&reply.json, path).is_some());
    let mut row = if is_row { reply.json } else { before.clone() };
    let mut is_confirmed = is_row;
    // Some APIs answer with the row as it was before, so such a reply alone does not show that nothing was kept.
    if !shows_any(&row)
        && let Ok(Shown::Row(read)) = resource.get(id)
        && shows_any(&read.json)
    {
        row = read.json;
        is_confirmed = true;
    }
    for (path, sent) in values {
        let is_change = changes.iter().any(|(other, _)| other == path);
        if document::pick(&row, path).is_none() || (is_change && !is_confirmed) {
            document::place(&mut row, path, sent.clone());
        }
    }
    document::completed(table, row, Some(before))
}

/// The values that change a row, and not only the spelling of what it has.
fn changes<'v>(table: &Table, before: &Value, values: &'v [(String, Value)]) -> Vec<&'v (String, Value)> {
    let is_change = |(path, sent): &&(String, Value)| {
        let old = document::pick(before, path).unwrap_or(&Value::Null);
        !shows_sent(table, path, sent, old, Outcome::Unchanged)
    };
    values.iter().filter(is_change).collect()
}

fn shows_change(row: &Value, before: &Value, path: &str) -> bool {
    document::pick(row, path)
        .is_some_and(|found| found != document::pick(before, path).unwrap_or(&Value::Null))
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::json;

    #[test]
    fn a_patch_has_each_touched_object_whole_and_a_put_has_all() {
        let read = json!({ "name": "Ann", "address": { "city": "Oslo", "zip": "1" } });
        let moved = json!({ "city": "Lund", "zip": "1" });
        for (method, column, expected) in [
            (Method::PATCH, "name", json!({ "name": "Lund" })),
            (Method::PATCH, "address.city", json!({ "address": moved })),
            (Method::PUT, "address.city", json!({ "name": "Ann", "address": moved })),
        ] {
            assert_eq!(body(&method, &read, &[(column.to_owned(), json!("Lund"))]), expected);
        }
    }
}
