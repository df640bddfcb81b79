//! A row that holds the values of a soft delete counts as deleted, and claims nothing else until it comes back.

use super::dating::Clues;
use super::losses::blanking;
use super::{Findings, Reading, Sighting};
use crate::brake::{Sign, Verdict};
use crate::mapping::Field;
use crate::state::{Fate, FieldShadow, Loss, NotedChange, PutOff, Shadow, Waiting};
use morhub_schemas::{DELETED, Dating, Origin, Timestamp, Value, claim_time};

/// What tells when the row was soft-deleted or brought back.
fn clues(sighting: &Sighting, shadow: &Shadow) -> Clues {
    let logged = sighting.logged(sighting.table.tombstone.iter().map(|(at, _)| *at));
    let noted = shadow.fields.get(DELETED).and_then(FieldShadow::held_since);
    Clues { logged, noted, ..Clues::default() }
}

/// The soft delete of a row.
#[derive(Clone, Copy)]
pub(super) struct Deletion {
    time: Timestamp,
    /// If it has only now been found: the changes from this time on were made together with it.
    began: Option<Timestamp>,
}

/// `None` if the row is alive.
pub(super) fn find(sighting: &Sighting, shadow: &Shadow) -> Option<Deletion> {
    if !sighting.table.is_soft_deleted(sighting.row) {
        return None;
    }
    let mut clues = clues(sighting, shadow);
    let is_known = shadow.soft_deleted || clues.noted.is_some();
    if shadow.soft_deleted && clues.noted.is_none() {
        clues.noted = shadow.fields.get(DELETED).map(|known| known.time);
    }
    let time = sighting.source_time(clues).unwrap_or(sighting.now);
    let began = if shadow.is_tombstone_unread() {
        // The row was captured just before, so all that has changed is the reaction of its triggers.
        Some(Timestamp::NEVER)
    } else if is_known && clues.logged.is_none() {
        None
    } else {
        Some(sighting.mark.commit_began().map_or(time, |began| began.min(time)))
    };
    Some(Deletion { time, began })
}

/// Where morhub has taken a row's delete back, that takes back the changes that were made together with it.
pub(super) fn note_revival(shadow: &mut Shadow) {
    if !shadow.is_tombstone_unread() {
        return;
    }
    for put_off in shadow.fields.values_mut().filter_map(|known| known.put_off.as_mut()) {
        if put_off.fate == Fate::AsTheDelete {
            put_off.fate = Fate::PutBack;
        }
    }
}

/// A change to a soft-deleted row may be only part of the delete, or would bring the record back. So it is sent only if
/// the row comes back. But a blanking that was waiting for the brake before the delete still gets its answer.
pub(super) fn must_put_off(
    sighting: &Sighting,
    field: &Field,
    known: &FieldShadow,
    reading: &Reading,
    deletion: Deletion,
) -> bool {
    if known.awaits_read_back() {
        return false;
    }
    let (Some((loss, time)), Ok(value)) = (known.held(), &reading.value) else { return true };
    let is_same_blanking = sighting.logged(field.reads.iter().copied()).is_none()
        && blanking(&field.property, value).as_ref() == Some(loss);
    !(is_same_blanking && *time < deletion.time)
}

/// Notes when a field was changed, so that the change keeps that time if the row comes back.
pub(super) fn put_off(sighting: &Sighting, field: &Field, known: &mut FieldShadow, deletion: Deletion) {
    let seen = field.seen(sighting.row);
    let earlier = known.put_off.take().filter(|earlier| earlier.change.seen == seen);
    let noted = earlier.as_ref().map(|earlier| earlier.change.time).or(known.held_since());
    known.end_hold();
    if known.seen == seen || known.mapping != field.fingerprint {
        return;
    }
    let logged = sighting.logged(field.reads.iter().copied());
    let time = sighting.source_time(Clues { logged, noted, ..Clues::default() }).unwrap_or(sighting.now);
    let fate = match earlier {
        Some(earlier) if logged.is_none() => earlier.fate,
        _ if deletion.began.is_some_and(|began| time >= began) => Fate::AsTheDelete,
        _ => Fate::Sent,
    };
    known.put_off = Some(Box::new(PutOff { change: NotedChange { seen, time }, fate }));
}

/// Claims that the row has been soft-deleted or has come back, unless that must wait or be put back.
pub(super) fn compare(sighting: &Sighting, shadow: &mut Shadow, findings: &mut Findings) {
    let is_deleted = sighting.table.is_soft_deleted(sighting.row);
    let clues = clues(sighting, shadow);
    let held = shadow.fields.get_mut(DELETED).and_then(|known| known.end_hold()).map(|waiting| waiting.loss);
    shadow.note_tombstone_read_back();
    if is_deleted == shadow.soft_deleted {
        return;
    }
    let time = match clues.noted {
        // Newer edits may have reached the row while this waited, and it was not made over those.
        Some(time) if clues.logged.is_none() => time,
        _ => claim_time(sighting.source_time(clues), shadow.newest_time(), sighting.now),
    };
    if clues.logged.is_some() && held == Some(Loss::Row) {
        findings.renewed.push(Loss::Row);
    }
    let loss = if is_deleted { Some(Loss::Row) } else { held.clone().or(loss_in_revival(sighting, clues)) };
    let verdict = match &loss {
        _ if !sighting.may_claim() => Verdict::PutBack,
        Some(loss) => findings.unless_renewed(loss, sighting.occasion.verdict(sighting.table, loss)),
        None => Verdict::Pass,
    };
    match verdict {
        Verdict::Wait => {
            if held.is_none() && loss == Some(Loss::Unlogged) {
                findings.evidence.push((Loss::Unlogged, Sign::Old));
            }
            if let Some(loss) = loss {
                shadow.field(DELETED).hold(Waiting { loss, time, unseen_since: None });
            }
        }
        Verdict::PutBack => {
            shadow.soft_deleted = is_deleted;
            findings.overruled.push(DELETED);
            // The row is to be as its record has it, just like one that was really deleted.
            for put_off in shadow.fields.values_mut().filter_map(|known| known.put_off.as_mut()) {
                put_off.fate = Fate::PutBack;
            }
        }
        Verdict::Pass | Verdict::Approved => {
            shadow.soft_deleted = is_deleted;
            shadow.field(DELETED).time = time;
            findings.claims.push((DELETED, Value::Bool(is_deleted), Dating { origin: Origin::Edit, time }));
        }
    }
}

/// The kind of loss as which a soft-deleted row that is alive again must wait, if a rollback may have done that.
fn loss_in_revival(sighting: &Sighting, clues: Clues) -> Option<Loss> {
    let Sighting { table, mark, .. } = sighting;
    if clues.logged.is_some()
        || mark.is_vague()
        || sighting.occasion.is_reaction()
        || sighting.birth.is_some()
    {
        None
    } else if table.is_triggered() && (mark.inserted().is_none() || sighting.table_state().is_reloaded()) {
        Some(Loss::Unlogged)
    } else if sighting.is_suspected() {
        Some(Loss::Reverted)
    } else {
        None
    }
}
