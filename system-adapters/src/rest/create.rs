//! Creating rows. Until a read has shown its row, a create is a doubt, and is not repeated.

use super::client::{Fault, Reply, Request};
use super::doubt::{Doubt, Fit, Lead, Weight};
use super::intents::Intent;
use super::lag::{Moment, Verdict};
use super::likeness::recalls;
use super::review::settle;
use super::sighting::note_write;
use super::write::refusal;
use super::{Rest, Shown, id_in};
use crate::Result;
use crate::connector::{Cause, Cells, Deed, Written};
use crate::mapping::Table;
use crate::mirror::{Local, document};
use morhub_schemas::{NativeId, RecordId, Timestamp, Value};
use percent_encoding::percent_decode_str;
use reqwest::{Method, StatusCode, Url, header};

fn unconfirmed(doubt: &Doubt) -> Written {
    let answer = doubt.answer.as_deref().unwrap_or("no reply");
    let message = format!(
        "its create may have happened ({answer}), but no such row has been found; look in the application, and \
         approve this problem to create it again"
    );
    refusal(Cause::Unconfirmed, message)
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

/// The key at the end of a reply's `Location`, and whether that is the URL of a row under `table_url`.
fn located_key(reply: &Reply, table_url: &Url) -> Option<(NativeId, bool)> {
    let location = table_url.join(reply.header(header::LOCATION)?).ok()?;
    let (parent, last) = location.path().trim_end_matches('/').rsplit_once('/')?;
    let is_row = parent.rsplit('/').next() == table_url.path().trim_end_matches('/').rsplit('/').next();
    Some((NativeId::from_parts(vec![percent_decode_str(last).decode_utf8_lossy().into_owned()]), is_row))
}

/// The key that a new row may have: from the reply's body, or its `Location`, or else as it was sent.
fn lead(table: &Table, intent: &Intent, reply: &Reply, table_url: &Url) -> Option<Lead> {
    let mut weight = match reply.status {
        StatusCode::CREATED => Weight::Created,
        StatusCode::ACCEPTED => Weight::Mentioned,
        _ => Weight::Answered,
    };
    let mut key = document::with_values(Value::Null, &intent.values);
    let mut is_in_body = false;
    for column in table.key() {
        if let Some(part) = document::pick(&reply.json, &column.name).filter(|part| !part.is_null()) {
            document::place(&mut key, &column.name, part.clone());
            is_in_body = true;
        }
    }
    let location = if table.key_len == 1 { located_key(reply, table_url) } else { None };
    let id = match location {
        Some((id, true)) => {
            let is_contradicted = is_in_body && id_in(table, &key).as_ref() != Some(&id);
            if weight == Weight::Created && !is_contradicted {
                weight = Weight::Located;
            }
            id
        }
        Some((id, false)) if !is_in_body => {
            weight = Weight::Mentioned;
            id
        }
        _ => id_in(table, &key)?,
    };
    let mut echo = Vec::new();
    for (column, _) in &intent.values {
        if let Some(value) = document::pick(&reply.json, column) {
            echo.push((column.clone(), value.clone()));
        }
    }
    Some(Lead { id, weight, echo })
}

fn fit(table: &Table, doubt: &Doubt, id: &NativeId, row: &Value, known: Option<&Value>) -> Option<Fit> {
    let marker = table.map.endpoint.record.as_deref();
    match known {
        _ if doubt.type_name != table.type_name => None,
        Some(known) => doubt.fit_over(id, row, known, marker),
        None => doubt.fit(id, row, marker),
    }
}

/// The create in doubt that a row fits best. `known` is the row that the copy has under its key.
fn best_fit(
    table: &Table,
    id: &NativeId,
    row: &Value,
    known: Option<&Value>,
    local: &mut Local,
) -> Result<Option<(Fit, RecordId, Doubt)>> {
    let mut best: Option<(Fit, RecordId, Doubt)> = None;
    for (record, doubt) in local.recall_all::<Doubt>("doubt ")? {
        if let Some(fit) = fit(table, &doubt, id, row, known)
            && best.as_ref().is_none_or(|(other, ..)| fit > *other)
            && let Ok(record) = record.parse()
        {
            best = Some((fit, record, doubt));
        }
    }
    Ok(best)
}

impl Rest {
    pub(super) fn create(
        &mut self,
        table: &Table,
        record: RecordId,
        cells: &Cells,
        local: &mut Local,
    ) -> Result<Written, Fault> {
        match local.recall::<Doubt>(&format!("doubt {record}"))? {
            Some(doubt) if doubt.sought => return Ok(unconfirmed(&doubt)),
            Some(_) => return Err(Fault::Later),
            None => {}
        }
        // Each create that an outage swallows would be one more doubt.
        self.client.check_up(&self.listing_url(&table.name))?;
        let samples = self.samples.get(&table.type_name);
        let mut values = document::values(table, cells, |path| samples?.get(path));
        if let Some(marker) = &table.map.endpoint.record {
            values.push((marker.clone(), record.into()));
        }
        let mut intent = Intent::new(table, Deed::Insert(record), None, values);
        let mut doubt =
            Doubt { type_name: table.type_name.clone(), values: intent.values.clone(), ..Doubt::default() };
        match self.post(table, record, &mut intent, local) {
            Ok(reply) if reply.status == StatusCode::CONFLICT => {
                return Ok(refusal(Cause::Unique, reply.summary()));
            }
            Ok(reply) if !reply.status.is_success() => return Ok(refusal(Cause::Other, reply.summary())),
            Ok(reply) => {
                intent.lead = lead(table, &intent, &reply, &self.table_url(&table.name));
                doubt.lead.clone_from(&intent.lead);
                doubt.answer = Some(format!("it was answered {}", reply.summary()));
            }
            Err(Fault::Unknown(cause)) => doubt.answer = Some(cause),
            Err(fault) => return Err(fault),
        }
        if let Some(lead) = &doubt.lead {
            if let Some(row) = self.read_created(table, &doubt, &lead.id, local)? {
                self.intents.put(&Intent {
                    id: Some(lead.id.clone()),
                    outcome: Some(row.clone()),
                    ..intent
                })?;
                self.note_created(table, &lead.id, &row, local)?;
                return Ok(Ok(document::key(table, &row)));
            }
            self.intents.put(&intent)?;
        }
        self.doubt(record, doubt, local)?;
        Err(Fault::Later)
    }

    /// A row that comes back is offered with all that it had, and if the API will not take that, with what is mapped.
    fn post(
        &mut self,
        table: &Table,
        record: RecordId,
        intent: &mut Intent,
        local: &mut Local,
    ) -> Result<Reply, Fault> {
        let url = self.table_url(&table.name);
        if let Some(unmapped) = unmapped_fields(table, record, local)? {
            let body = document::with_values(unmapped, &intent.values);
            let request = Request { body: Some(&body), ..Request::new(Method::POST, &url) };
            match self.send(table, intent, &request, local) {
                Ok(reply) if !reply.status.is_success() => {}
                Err(Fault::Failed(_)) => {}
                outcome => return outcome,
            }
        }
        let body = document::with_values(Value::Object(Default::default()), &intent.values);
        self.send(table, intent, &Request { body: Some(&body), ..Request::new(Method::POST, &url) }, local)
    }

    /// The row with the key that a create's reply has given, if it is there already and is that create's.
    fn read_created(
        &mut self,
        table: &Table,
        doubt: &Doubt,
        id: &NativeId,
        local: &mut Local,
    ) -> Result<Option<Value>> {
        let moment = self.moment();
        let Ok(Shown::Row(reply)) = self.get(table, id) else { return Ok(None) };
        let known = local.document(table, id)?;
        let Some(own_fit) = fit(table, doubt, id, &reply.json, known.as_ref()) else { return Ok(None) };
        if own_fit < Fit::NamedAndEqual
            && best_fit(table, id, &reply.json, known.as_ref(), local)?.is_some_and(|(fit, ..)| fit > own_fit)
        {
            return Ok(None);
        }
        // It may be what is left of a row that morhub has just deleted, unless the API says that it has made it anew.
        let is_firm = doubt.lead.as_ref().is_some_and(|lead| lead.weight >= Weight::Created);
        if !is_firm && self.weigh(table, id, Some(reply.json.clone()), moment, local)?.verdict == Verdict::Old
        {
            return Ok(None);
        }
        Ok(Some(reply.json))
    }

    pub(super) fn note_created(
        &mut self,
        table: &Table,
        id: &NativeId,
        row: &Value,
        local: &mut Local,
    ) -> Result<()> {
        note_write(table, id, local, |recent, now| recent.note_create(now))?;
        settle(table, id, local)?;
        local.put(table, id, Some(row))
    }

    pub(super) fn doubt(&mut self, record: RecordId, doubt: Doubt, local: &mut Local) -> Result<()> {
        let now = Timestamp::now();
        self.plan_review(now);
        local.remember(&format!("doubt {record}"), &Doubt { sent: now, due: now, ..doubt })
    }

    /// Takes a row into the copy if it is that of a create in doubt, and tells whether it is.
    pub(super) fn claim_create(
        &mut self,
        table: &Table,
        id: &NativeId,
        row: &Value,
        known: Option<&Value>,
        local: &mut Local,
    ) -> Result<bool> {
        let Some((_, record, doubt)) = best_fit(table, id, row, known, local)? else { return Ok(false) };
        // A value that is not as it was sent has been edited since, or was not kept.
        let mut columns = Vec::new();
        for (column, sent) in doubt.values {
            if recalls(&sent, document::pick(row, &column).unwrap_or(&Value::Null)) {
                columns.push(column);
            }
        }
        self.report(table, id, Deed::Insert(record), columns);
        local.forget(&format!("doubt {record}"))?;
        self.note_created(table, id, row, local)?;
        Ok(true)
    }

    /// After a whole listing, which `began` then.
    pub(super) fn weigh_doubts(&mut self, table: &Table, began: Moment, local: &mut Local) -> Result<()> {
        for (record, doubt) in local.recall_all::<Doubt>("doubt ")? {
            if doubt.type_name == table.type_name && began.must_show(doubt.sent, Timestamp::now()) {
                local.remember(&format!("doubt {record}"), &Doubt { sought: true, ..doubt })?;
            }
        }
        Ok(())
    }
}
