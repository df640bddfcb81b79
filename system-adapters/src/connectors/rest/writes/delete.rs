//! Deleting a row. It stays in the copy until a read has shown that it is gone.

use super::guard::Guard;
use super::intents::{Intent, Intents};
use super::refusal;
use crate::connector::{Cause, Deed, Written};
use crate::connectors::mirror::document;
use crate::connectors::rest::history::lag::{Deleting, Stage};
use crate::connectors::rest::history::{self, rereads};
use crate::connectors::rest::http::{Fault, Request};
use crate::connectors::rest::resource::{Resource, Shown};
use morhub_schemas::{NativeId, Value};
use reqwest::Method;

const IGNORED_DELETE: &str = "it answers a DELETE with success, but goes on listing the row; if it has marked the row, which no undo takes back, name the mark under `on_delete`";

pub fn delete(
    resource: &mut Resource,
    intents: &mut Intents,
    guard: &mut Guard,
    id: &NativeId,
) -> Result<Written, Fault> {
    let table = resource.table;
    let earlier = history::recent_of(table, id, resource.local)?.deleting;
    match earlier {
        Some(Deleting { stage: Stage::Accepted, .. }) => return Err(Fault::Later),
        Some(Deleting { stage: Stage::Ignored, sent }) if resource.moment().may_miss(sent) => {
            return Ok(refusal(Cause::Other, IGNORED_DELETE));
        }
        _ => {}
    }
    let fresh = match guard.read_fresh(resource, id)? {
        Ok(fresh) => fresh,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let request = Request { etag: fresh.strong_etag(), ..Request::new(Method::DELETE, &fresh.url) };
    let mut intent = Intent::new(table, Deed::Delete(fresh.row.clone()), Some(id.clone()), Vec::new());
    match intents.send(resource, &mut intent, &request) {
        Ok(reply) if reply.status.is_success() => {}
        Ok(reply) => return Err(guard.note_rejection(resource, id, &reply)),
        // An API that has just failed may answer 404 by mistake too, so only a listing can show this delete.
        Err(Fault::Unknown(cause)) => {
            note_sent(resource, id, stage_after(earlier, Stage::Unanswered))?;
            return Err(guard.note_no_reply(table, id, cause));
        }
        Err(fault) => return Err(fault),
    }
    if matches!(resource.get(id), Ok(Shown::Gone)) {
        guard.note_success(table, id);
        intents.put(&Intent { outcome: Some(Value::Null), ..intent })?;
        history::note_deleted(table, id, resource.local)?;
        return Ok(Ok(document::key(table, &fresh.row)));
    }
    let stage = stage_after(earlier, Stage::Accepted);
    note_sent(resource, id, stage)?;
    if stage == Stage::Ignored {
        return Ok(refusal(Cause::Other, IGNORED_DELETE));
    }
    rereads::restart(table, id, resource.local, resource.report)?;
    Err(Fault::Later)
}

/// Once the API has ignored a delete, sending it again does not end that problem.
fn stage_after(earlier: Option<Deleting>, reached: Stage) -> Stage {
    match earlier {
        Some(Deleting { stage: Stage::Ignored, .. }) => Stage::Ignored,
        _ => reached,
    }
}

fn note_sent(resource: &mut Resource, id: &NativeId, stage: Stage) -> crate::Result<()> {
    history::note_write(resource.table, id, resource.local, |recent, sent| {
        recent.deleting = Some(Deleting { sent, stage });
    })
}
