//! Staging: the application writes its requests to a table of their own, and only the master's answer reaches the real
//! one.

use super::compare::blanking;
use crate::Result;
use crate::brake::{self, Verdict};
use crate::connector::{StagedRequest, StagedResult};
use crate::mapping::{Field, Native, Table};
use crate::state::{HeldRequest, Loss, Standing};
use crate::transaction::Transaction;
use morhub_schemas::config::{self, suggest};
use morhub_schemas::{
    DELETED, Dating, NativeId, Origin, Problem, Request, RequestResult, Status, Value, claim_time, text_of,
    to_json,
};
use std::collections::BTreeMap;

/// Staged requests whose times are this close count as made together.
const TOGETHER_MILLIS: i64 = 20;

/// The values of the fields whose columns a JSON object names. Those that go together must all be there, or a
/// staged request could undo part of another that is still on its way.
fn fields_in<'t>(table: &'t Table, json: &str) -> Result<Vec<(&'t Field, Value)>, String> {
    let object: BTreeMap<String, Value> = if json.trim().is_empty() {
        BTreeMap::new()
    } else {
        serde_json::from_str(json).map_err(|cause| format!("not a JSON object ({cause})"))?
    };
    let claiming = || table.fields.iter().filter(|field| field.claims);
    let (mut row, mut given) = (vec![Native::Null; table.watched_len], Vec::new());
    for (name, value) in &object {
        let mapped = || claiming().flat_map(|field| &field.reads);
        let place = table.place_of(name).filter(|place| mapped().any(|other| other == place));
        let place = place.ok_or_else(|| {
            format!(
                "{name:?} is not a mapped column; {}",
                suggest(name, mapped().map(|at| &table.columns[*at].name))
            )
        })?;
        row[place] = Native::from_value(value);
        given.push(place);
    }
    let is_named = |field: &Field| field.reads.iter().any(|place| given.contains(place));
    let in_named_group = |field: &Field| {
        field.declared.group.is_some()
            && claiming().any(|other| other.declared.group == field.declared.group && is_named(other))
    };
    let mut fields = Vec::new();
    for (field, value) in table
        .fields
        .iter()
        .zip(table.read(&row))
        .filter(|(field, _)| field.claims && (is_named(field) || in_named_group(field)))
    {
        if let Some(place) = field.reads.iter().find(|place| !given.contains(place)) {
            return Err(format!(
                "column {} goes together with another that is named, so it must be given too",
                table.columns[*place].name
            ));
        }
        fields.push((field, value?));
    }
    Ok(fields)
}

fn staged_result(result: &RequestResult, native_id: Option<NativeId>) -> StagedResult {
    StagedResult {
        staged_request: result.id.as_ref().and_then(|id| id.parse().ok()).unwrap_or_default(),
        status: result.status.to_string(),
        result: to_json(result),
        native_id,
    }
}

/// The master's results, as far as the row could be written.
pub fn staged_results(
    results: &[RequestResult],
    row: Option<NativeId>,
    problems: &[Problem],
) -> Vec<StagedResult> {
    let amended = |result: &RequestResult| match problems.first() {
        Some(problem) if result.status == Status::Applied => RequestResult {
            status: Status::Partial,
            reason: Some(problem.message.as_str().into()),
            ..result.clone()
        },
        _ => result.clone(),
    };
    results.iter().map(|result| staged_result(&amended(result), row.clone())).collect()
}

/// Turns a batch of staged requests into Request Updates, and rejects those that cannot be one. Tells whether more may
/// be there.
pub fn take_staged_requests(tx: &mut Transaction) -> Result<bool> {
    let limit = tx.row_limit();
    let Some(staging) = tx.db.staging() else { return Ok(false) };
    let staged_requests = staging.take_staged_requests(limit)?;
    let may_have_more = staged_requests.len() == limit;
    let mut requests = Vec::new();
    for staged_request in &staged_requests {
        tx.note_write();
        match request_for(tx, staged_request)? {
            Ok(request) => requests.push((staged_request, loss_in(tx, &request), request)),
            Err(reason) => reject_staged_request(tx, staged_request.id, reason),
        }
    }
    // Few losses are sent in their places among the other staged requests. Many, or those of a full batch, wait for the
    // rest.
    let mut counts = BTreeMap::<(usize, String), i64>::new();
    for (table, loss) in requests.iter().filter_map(|(_, loss, _)| loss.as_ref()) {
        *counts.entry((table.rank, loss.name())).or_default() += 1;
    }
    let mut admitted = BTreeMap::new();
    for (staged_request, loss, request) in requests {
        if let Some(((table, loss), row)) = loss.zip(request.native_id.clone()) {
            let kind = (table.rank, loss.name());
            let count = counts[&kind];
            if !*admitted
                .entry(kind)
                .or_insert_with(|| !may_have_more && brake::admit_staged_requests(tx, table, &loss, count))
            {
                let record = tx.shadows.get(&table.entry_name(&row)).and_then(|shadow| shadow.record);
                let held = HeldRequest { id: staged_request.id, record, request: to_json(&request) };
                // Staged requests that one statement made differ in their times by little, if at all.
                let commit = staged_request.time.unwrap_or_default().0 / TOGETHER_MILLIS;
                brake::hold_staged_request(tx, table, &loss, row, held, commit)?;
                continue;
            }
        }
        tx.send(&request);
    }
    Ok(may_have_more)
}

fn reject_staged_request(tx: &mut Transaction, id: i64, reason: String) {
    tx.finish_staged_requests([staged_result(&RequestResult::rejected(Some(id.to_string()), reason), None)]);
}

/// What a staged request would destroy, if the brake is to know of that. Its row's shadow is loaded.
fn loss_in<'a>(tx: &Transaction<'a>, request: &Request) -> Option<(&'a Table, Loss)> {
    let table = tx.table(&request.type_name).filter(|table| table.map.brake.is_some())?;
    let shadow = tx.shadows.get(&table.entry_name(request.native_id.as_ref()?))?;
    if request.changes.contains_key(DELETED) {
        return Some((table, Loss::Staged(None)));
    }
    let (property, _) = request.changes.iter().find(|(property, value)| {
        blanking(property, value).is_some()
            && shadow.fields.get(property).is_some_and(|known| !known.is_blank())
    })?;
    Some((table, Loss::Staged(Some(property.clone()))))
}

/// Sends or rejects a staged request that has waited for the brake. Its row's shadow is loaded.
pub(super) fn release_staged_request(
    tx: &mut Transaction,
    table: &Table,
    row: &NativeId,
    staged_request: &HeldRequest,
    verdict: Verdict,
) -> Result<()> {
    let shadow = tx.shadows.get(&table.entry_name(row));
    let is_same_row = shadow
        .is_some_and(|shadow| staged_request.record.is_none() || shadow.record == staged_request.record);
    if verdict == Verdict::PutBack {
        reject_staged_request(tx, staged_request.id, "the brake held it, and it was discarded".to_owned());
    } else if is_same_row {
        tx.send(&serde_json::from_str(&staged_request.request)?);
    } else {
        reject_staged_request(tx, staged_request.id, format!("{} has no synced row {row}", table.name));
    }
    Ok(())
}

fn request_for(tx: &mut Transaction, staged_request: &StagedRequest) -> Result<Result<Request, String>> {
    let staged = || tx.tables.iter().filter(|table| table.map.capture == config::Capture::Staging);
    let Some(table) = staged().find(|table| table.type_name == staged_request.type_name) else {
        return Ok(Err(format!(
            "unknown type {:?}; {}",
            staged_request.type_name,
            suggest(&staged_request.type_name, staged().map(|table| &table.type_name))
        )));
    };
    let read = |key: &str, json| fields_in(table, json).map_err(|cause| format!("`{key}`: {cause}"));
    let (mut changes, expect) =
        match (read("changes", &staged_request.changes), read("expect", &staged_request.expect)) {
            (Ok(changes), Ok(expect)) => (changes, expect),
            (Err(reason), _) | (_, Err(reason)) => return Ok(Err(reason)),
        };
    let row = match &staged_request.native_id {
        Some(id) if table.key_len > 1 => Some(id.respelled().unwrap_or(id.clone())),
        id => id.clone(),
    };
    let parents = changes.iter().filter(|(_, value)| !value.is_null());
    let parents =
        parents.filter_map(|(field, value)| Some((tx.table(field.target()?)?, NativeId(text_of(value)))));
    for (table, id) in Vec::from_iter(parents.chain(row.clone().map(|id| (table, id)))) {
        tx.shadows.load(tx.db, [table.entry_name(&id)])?;
        if tx.shadows.get(&table.entry_name(&id)).is_none_or(|shadow| shadow.standing() != Standing::Linked) {
            return Ok(Err(format!("{} has no synced row {id}", table.name)));
        }
    }
    if row.is_none() {
        changes.retain(|(_, value)| !value.is_null());
    }
    if staged_request.deleted != changes.is_empty()
        || (row.is_none() && (staged_request.deleted || !expect.is_empty()))
    {
        return Ok(Err(
            "give either `changes` or `deleted`; `deleted` and `expect` need a `native_id`".to_owned()
        ));
    }
    let mut request = Request {
        id: Some(staged_request.id.to_string()),
        type_name: table.type_name.clone(),
        native_id: row.clone(),
        ..Request::default()
    };
    request.expect = expect.into_iter().map(|(field, value)| (field.property.clone(), value)).collect();
    let claims = changes.into_iter().map(|(field, value)| (field.property.as_str(), value));
    let claims = Vec::from_iter(claims.chain(staged_request.deleted.then_some((DELETED, Value::Bool(true)))));
    let mut shadow = row.and_then(|id| tx.shadows.get_mut(&table.entry_name(&id)));
    let over = match &mut shadow {
        None => tx.state.floor,
        Some(shadow) if staged_request.deleted => shadow.newest_time(),
        Some(shadow) => {
            claims.iter().map(|(property, _)| shadow.field(property).time).max().unwrap_or_default()
        }
    };
    let time = claim_time(staged_request.time, over, tx.now);
    for (property, value) in claims {
        if let Some(shadow) = &mut shadow {
            shadow.field(property).time = time;
        }
        request.claim(property, value, Dating { origin: Origin::Edit, time });
    }
    Ok(Ok(request))
}
