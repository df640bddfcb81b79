//! Takes one change batch of an adapter's requests, exactly once. A request that can never be carried out becomes a
//! problem, so that it holds up none behind it.
//!
//! What the requests need is read together, each request is decided in turn, and each record is written once.

use crate::ingest::documents::{self, UNREADABLE, Way};
use crate::ingest::intake::Intake;
use crate::ingest::{read_ahead, request, writing};
use crate::rules::change_batch::{Unreadable, read};
use crate::{Error, Result};
use morhub_schemas::document::Heading;
use morhub_schemas::wire::ChangeBatch;
use morhub_schemas::{ProblemKind, Request, json};

/// Applies a change batch if it is the next one of a system that reads this very log. Any other is sent again.
pub fn take(intake: &mut Intake, change_batch: &ChangeBatch) -> Result<()> {
    let store = intake.store;
    let system = &change_batch.system;
    if change_batch.hub != store.hub()
        || change_batch.after != store.systems().ack(system)?
        || !store.log().knows(change_batch.since)?
    {
        return Ok(());
    }
    // A change batch from another version of morhub stays unacknowledged in its outbox, where nothing is lost.
    let Some(items) = read(change_batch.requests.get()) else {
        let heading = Heading { system: Some(system.clone()), ..Heading::default() };
        documents::refuse(intake, &[], heading, ProblemKind::Document, UNREADABLE.to_owned(), Way::Direct)?;
        return Ok(());
    };
    store.in_batch(|| {
        read_ahead::for_adapter(intake, system, items.iter().flatten())?;
        carry_out(intake, change_batch, &items)
    })?;
    store.systems().put_ack(system, change_batch.sequence)
}

fn carry_out(
    intake: &mut Intake,
    change_batch: &ChangeBatch,
    items: &[Result<Request, Unreadable>],
) -> Result<()> {
    let system = &change_batch.system;
    for (place, item) in items.iter().enumerate() {
        match item {
            Ok(request) => match request::apply(intake, system, request) {
                Err(error @ Error::Damaged(_)) => {
                    let text = json::parts(change_batch.requests.get())?[place];
                    leave_out_if_its_record_is_damaged(intake, system, text, error)?;
                }
                applied => applied?,
            },
            Err(Unreadable { text, cause }) => {
                let reason =
                    format!("the master cannot read it ({cause}); correct the row in its application");
                leave_out(intake, system, text, &reason)?;
            }
        }
    }
    writing::make_deferred_moves(intake)
}

/// A request opens its row's record before it writes anything, so one that fails on that has left no trace. Any other
/// damage may have come in the middle of its work, and must undo the transaction.
fn leave_out_if_its_record_is_damaged(
    intake: &mut Intake,
    system: &str,
    text: &str,
    error: Error,
) -> Result<()> {
    let request: Request = serde_json::from_str(text)?;
    if let Some(row) = &request.native_id
        && let Some(id) = intake.store.links().current(system, &request.type_name, row)?
        && let Err(Error::Damaged(cause)) = intake.store.records().get(id)
    {
        let reason = format!("its record {id} is damaged ({cause}); restore the master store from a backup");
        return leave_out(intake, system, text, &reason);
    }
    Err(error)
}

fn leave_out(intake: &mut Intake, system: &str, text: &str, reason: &str) -> Result<()> {
    let heading = Heading { system: Some(system.to_owned()), ..Heading::of(text) };
    let message = format!("a change was left out, since {reason}, and then discard this problem");
    documents::refuse(intake, text.as_bytes(), heading, ProblemKind::Unreadable, message, Way::Direct)?;
    Ok(())
}
