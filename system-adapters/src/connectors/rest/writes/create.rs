//! Creating a row. Until a read has shown its row, a create is a doubt, and is not repeated.

use super::intents::{Intent, Intents};
use super::lead::lead;
use super::refusal;
use crate::Result;
use crate::connector::{Cause, Deed, Written};
use crate::connectors::mirror::{Local, document};
use crate::connectors::rest::doubts::doubt::{Doubt, Fit};
use crate::connectors::rest::doubts::recognition::{Found, best_fit, fit_of};
use crate::connectors::rest::doubts::{self, newcomers};
use crate::connectors::rest::history;
use crate::connectors::rest::http::{Fault, Reply, Request, urls};
use crate::connectors::rest::resource::{Resource, Shown};
use crate::mapping::{Cells, Table};
use morhub_schemas::{NativeId, RecordId, Value};
use reqwest::{Method, StatusCode, Url};

pub fn create(
    resource: &mut Resource,
    intents: &mut Intents,
    record: RecordId,
    cells: &Cells,
) -> Result<Written, Fault> {
    let table = resource.table;
    match doubts::of_record(record, resource.local)? {
        Some(doubt) if doubt.sought => return Ok(unconfirmed(&doubt)),
        Some(_) => return Err(Fault::Later),
        None => {}
    }
    // Each create that an outage swallows would be one more doubt.
    resource.client.check_up(&resource.listing_url())?;
    let mut values = document::values(table, cells, |path| resource.reads.sample(table, path));
    if let Some(marker) = &table.map.endpoint.record {
        values.push((marker.clone(), record.into()));
    }
    let mut intent = Intent::new(table, Deed::Insert(record), None, values);
    let mut doubt =
        Doubt { type_name: table.type_name.clone(), values: intent.values.clone(), ..Doubt::default() };
    doubt.like = newcomers::take_like_row(table, record, &doubt.values, resource.local)?;
    if doubt.like.is_some() {
        doubt.sought = true;
        doubts::store(record, &doubt, resource.local)?;
        return Ok(unconfirmed(&doubt));
    }
    let url = urls::collection(resource.client.base(), &table.name);
    match post(resource, intents, &url, record, &mut intent) {
        Ok(reply) if reply.status == StatusCode::CONFLICT => {
            return Ok(refusal(Cause::Unique, reply.summary()));
        }
        Ok(reply) if !reply.status.is_success() => return Ok(refusal(Cause::Other, reply.summary())),
        Ok(reply) => {
            intent.lead = lead(table, &intent.values, &reply, &url);
            doubt.lead.clone_from(&intent.lead);
            doubt.answer = Some(format!("it was answered {}", reply.summary()));
        }
        Err(Fault::Unknown(cause)) => doubt.answer = Some(cause),
        Err(fault) => return Err(fault),
    }
    if let Some(lead) = &doubt.lead {
        if let Some(row) = read_created(resource, &doubt, &lead.id)? {
            intents.put(&Intent { id: Some(lead.id.clone()), outcome: Some(row.clone()), ..intent })?;
            history::note_created(table, &lead.id, &row, resource.local)?;
            return Ok(Ok(document::key(table, &row)));
        }
        intents.put(&intent)?;
    }
    doubts::open(record, doubt, resource.local, resource.report)?;
    Err(Fault::Later)
}

/// A row that comes back is offered with all that it had, and if the API will not take that, with what is mapped.
fn post(
    resource: &mut Resource,
    intents: &mut Intents,
    url: &Url,
    record: RecordId,
    intent: &mut Intent,
) -> Result<Reply, Fault> {
    let table = resource.table;
    if let Some(unmapped) = unmapped_fields(table, record, resource.local)? {
        let body = document::with_values(unmapped, &intent.values);
        let request = Request { body: Some(&body), ..Request::new(Method::POST, url) };
        match intents.send(resource, intent, &request) {
            Ok(reply) if !reply.status.is_success() => {}
            Err(Fault::Failed(_)) => {}
            outcome => return outcome,
        }
        tracing::warn!(
            "{} does not take back the unmapped fields of record {record}, so it is offered without them; they \
                 stay in morhub_saved",
            table.name
        );
    }
    let body = document::with_values(Value::Object(Default::default()), &intent.values);
    intents.send(resource, intent, &Request { body: Some(&body), ..Request::new(Method::POST, url) })
}

/// The row with the key that a create's reply has given, if it is there already and is that create's.
fn read_created(resource: &mut Resource, doubt: &Doubt, id: &NativeId) -> Result<Option<Value>> {
    let table = resource.table;
    let moment = resource.moment();
    let Ok(Shown::Row(reply)) = resource.get(id) else { return Ok(None) };
    let known = resource.copy_of(id)?;
    let found = Found { id, row: &reply.json, known: known.as_ref() };
    match fit_of(table, doubt, found, resource.local)? {
        None | Some(Fit::Likely) => return Ok(None),
        Some(Fit::NamedAndEqual | Fit::Marked) => {}
        Some(own_fit) => {
            if best_fit(table, found, resource.local)?.is_some_and(|best| best.fit > own_fit) {
                return Ok(None);
            }
        }
    }
    // It may be what is left of a row that morhub has just deleted, unless the API says that it has made it anew.
    if !doubt.has_firm_lead() && resource.judge(id, Some(reply.json.clone()), moment)?.is_old() {
        return Ok(None);
    }
    Ok(Some(reply.json))
}

/// What a row that comes back had before in the fields that are not mapped, if it had anything.
fn unmapped_fields(table: &Table, record: RecordId, local: &mut Local) -> Result<Option<Value>> {
    let Some(mut row) = local.saved_row(record)? else { return Ok(None) };
    for column in &table.columns {
        document::remove(&mut row, &column.name);
    }
    let Some(fields) = row.as_object_mut() else { return Ok(None) };
    fields.retain(|_, value| !value.is_null());
    Ok((!fields.is_empty()).then_some(row))
}

/// The refusal of a create whose row has been looked for in vain.
fn unconfirmed(doubt: &Doubt) -> Written {
    if let Some(id) = &doubt.like {
        let message = format!(
            "the adapter's file has been put back or moved, and row {} is like this record, so morhub may have created \
             it before; if they are the same, merge that row's record with this one, and delete the second row \
             in the other systems; or else approve this problem to create another row",
            id.0
        );
        return refusal(Cause::Unconfirmed, message);
    }
    let answer = doubt.answer.as_deref().unwrap_or("no reply");
    let finding = match &doubt.lead {
        Some(lead) => format!(
            "no row is clearly the new one (the reply names {}, which the API may have written over if it was there \
             before)",
            lead.id.0
        ),
        None => "no such row has been found".to_owned(),
    };
    let message = format!(
        "its create may have happened ({answer}), but {finding}; look in the application, and if the row is there, \
         merge its record with this one, or else approve this problem to create it again"
    );
    refusal(Cause::Unconfirmed, message)
}
