//! Finds the claims in one row, by comparing each field with its shadow. Pure.

use super::children::left_behind;
use super::groups;
use super::losses::{FieldChange, blanking, must_wait};
use super::parents::Referent;
use crate::brake::{Sign, Verdict};
use crate::mapping::{Field, Row, Table};
use crate::state::{FieldShadow, Loss, Mark, Shadow, Undone};
use morhub_schemas::wire::Window;
use morhub_schemas::{
    Amount, DELETED, Dating, Digest, NativeId, Origin, ProblemKind, Timestamp, Value, claim_time, text_of,
};

pub const LOOP: &str = "the applications' triggers keep answering each other in a loop, so this change was not passed on; \
                        mend a trigger, then edit the row";

const PARENT_IN_QUESTION: &str =
    "it refers to a row that may have been replaced, so it waits; answer the `replaced` problem of that row";

/// How a row without a shadow came to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Birth {
    /// A first scan found it.
    Found,
    Created,
    /// The adapter inserted it.
    Inserted,
}

/// What becomes of one changed field, which may be several kinds of loss at once.
enum Ruling {
    Pass,
    PutBack,
    Wait(Loss),
}

/// What a field's columns hold.
pub struct Reading {
    pub value: Result<Value, String>,
    /// The digest of what that stands for.
    pub meaning: Digest,
    pub referent: Referent,
}

/// What is known of a row as a whole while its fields are compared.
pub struct Sighting<'s> {
    pub table: &'s Table,
    pub row: &'s Row,
    pub mark: &'s Mark,
    pub birth: Option<Birth>,
    /// The row's own timestamp, if that has moved.
    pub modified: Option<Timestamp>,
    /// When the table was as it is read, if that is not now.
    pub as_of: Option<Timestamp>,
    pub floor: Timestamp,
    pub now: Timestamp,
    pub looping: bool,
    /// Whether the application may edit the row. If not, its edits are put back.
    pub may_claim: bool,
    /// It is read back after a write, so what has changed is the application's answer to that.
    pub is_answer: bool,
    /// When the table was last looked at as a whole.
    pub looked: Timestamp,
    /// The row has lost a match key.
    pub is_rekeyed: bool,
    /// The table has been loaded from a dump.
    pub is_reloaded: bool,
    /// See [`FieldChange::is_suspected`].
    pub is_suspected: bool,
    /// The windows in which a person has withdrawn this system's edits.
    pub undone: &'s [Window],
    pub verdict: &'s dyn Fn(&Loss) -> Verdict,
}

#[derive(Default)]
pub struct Findings<'t> {
    pub claims: Vec<(&'t str, Value, Dating)>,
    /// The edits that nothing dated, each with the last time at which it had not been made.
    pub undated: Vec<(&'t str, Timestamp)>,
    /// What the changes that are seen for the first time tell the brake.
    pub evidence: Vec<(Loss, Sign)>,
    /// The losses that were waiting, and whose fields have been edited again.
    pub renewed: Vec<Loss>,
    /// Some changes are from while the row was soft-deleted, and so are no answer to the write that brought it back.
    pub has_put_off_edits: bool,
    /// The edits that the changes in `evidence` take back.
    pub undone: Option<Undone>,
    /// The blank fields that have been given a value.
    pub refilled: Vec<&'t str>,
    /// The fields that were just written, and do not show exactly what they were given.
    pub inexact: Vec<&'t str>,
    /// The quantities whose tallies have grown.
    pub counted: Vec<&'t str>,
    /// The properties whose edits are to be put back.
    pub overruled: Vec<&'t str>,
}

/// The time in a timestamp column, unless it is the one seen before: then it does not date this change.
pub fn moved(table: &Table, column: Option<usize>, row: &Row, seen: &mut Digest) -> Option<Timestamp> {
    let (at, now) = column.map(|at| (at, Digest::of(&row[at])))?;
    (std::mem::replace(seen, now) != now).then(|| table.time_in(at, row)).flatten()
}

impl<'s> Sighting<'s> {
    /// Brings a row's shadow up to date, and returns what has to be said of it.
    pub fn compare(&self, shadow: &mut Shadow, readings: Vec<Reading>) -> Findings<'s> {
        let mut findings = Findings::default();
        let deleted_at = self.soft_delete_time(shadow);
        let mut members = Vec::new();
        for (field, reading) in self.table.fields.iter().zip(readings) {
            if let Ok(value) = &reading.value
                && field.claims
                && field.declared.group.is_some()
            {
                members.push((field, value.clone()));
            }
            let known = shadow.field(&field.property);
            let is_put_off =
                |deleted_at| !known.written && !self.was_blanked_before(field, known, &reading, deleted_at);
            if deleted_at.is_some_and(is_put_off) {
                self.put_off_until_revival(field, known);
            } else if field.declared.sum {
                self.compare_quantity(field, known, reading, &mut findings);
            } else {
                known.counter = None;
                self.compare_field(field, known, reading, &mut findings);
            }
        }
        groups::complete(shadow, &members, &mut findings.claims);
        self.compare_soft_delete(shadow, deleted_at.is_some(), &mut findings);
        findings
    }

    /// When the row was soft-deleted, if it is.
    fn soft_delete_time(&self, shadow: &Shadow) -> Option<Timestamp> {
        if !self.table.is_soft_deleted(self.row) {
            return None;
        }
        let known = shadow.fields.get(DELETED);
        let held = known.and_then(|known| known.held.as_ref()).map(|(_, time)| *time);
        let logged = self.logged(self.table.tombstone.iter().map(|(at, _)| *at));
        let sent = if shadow.soft_deleted { known.map(|known| known.time) } else { None };
        Some(logged.or(held).or(sent).or(self.row_time()).unwrap_or(self.now))
    }

    /// Whether a field's blanking was waiting for the brake before its row was soft-deleted. It still gets its answer.
    fn was_blanked_before(
        &self,
        field: &Field,
        known: &FieldShadow,
        reading: &Reading,
        deleted_at: Timestamp,
    ) -> bool {
        let (Some((loss, time)), Ok(value)) = (&known.held, &reading.value) else { return false };
        *time < deleted_at
            && self.logged(field.reads.iter().copied()).is_none()
            && blanking(&field.property, value).as_ref() == Some(loss)
    }

    /// A change to a soft-deleted row may be only part of the delete, or would bring the record back. So it is sent only
    /// if the row comes back, and this notes when it was made.
    fn put_off_until_revival(&self, field: &Field, known: &mut FieldShadow) {
        let seen = field.seen(self.row);
        let held = known.held.take().map(|(_, time)| time);
        let noted = known.put_off.take().filter(|(noted, _)| *noted == seen).map(|(_, time)| time);
        if known.seen != seen && known.mapping == field.fingerprint {
            let logged = self.logged(field.reads.iter().copied());
            known.put_off = Some((seen, logged.or(noted).or(held).or(self.row_time()).unwrap_or(self.now)));
        }
    }

    fn logged(&self, columns: impl Iterator<Item = usize>) -> Option<Timestamp> {
        columns.filter_map(|at| self.mark.columns.get(&self.table.columns[at].name)).max().copied()
    }

    /// When the row as a whole is known to have changed.
    fn row_time(&self) -> Option<Timestamp> {
        self.mark.inserted.or(self.modified).or(self.mark.updated).or(self.as_of)
    }

    /// The kind of loss as which a soft-deleted row that is alive again must wait, if a rollback may have done that.
    fn doubt_of_revival(&self, is_logged: bool) -> Option<Loss> {
        if is_logged || self.mark.is_vague || self.is_answer || self.birth.is_some() {
            None
        } else if self.table.is_triggered() && (self.mark.inserted.is_none() || self.is_reloaded) {
            Some(Loss::Unlogged)
        } else {
            self.is_suspected.then_some(Loss::Reverted)
        }
    }

    fn compare_soft_delete(&self, shadow: &mut Shadow, soft_deleted: bool, findings: &mut Findings<'s>) {
        let held = shadow.fields.get_mut(DELETED).and_then(|known| known.held.take());
        let logged = self.logged(self.table.tombstone.iter().map(|(at, _)| *at));
        if soft_deleted == shadow.soft_deleted {
            return;
        }
        let held_as = held.as_ref().map(|(loss, _)| loss.clone());
        let time = match held {
            // Newer edits may have reached the row while this waited, and it was not made over those.
            Some((_, time)) if logged.is_none() => time,
            _ => claim_time(logged.or(self.row_time()), shadow.newest_time(), self.now),
        };
        if logged.is_some() && held_as == Some(Loss::Row) {
            findings.renewed.push(Loss::Row);
        }
        let loss = if soft_deleted {
            Some(Loss::Row)
        } else {
            held_as.clone().or(self.doubt_of_revival(logged.is_some()))
        };
        let verdict = match &loss {
            _ if !self.may_claim => Verdict::PutBack,
            Some(loss) => self.verdict_on(loss, findings),
            None => Verdict::Pass,
        };
        match verdict {
            Verdict::Wait => {
                if held_as.is_none() && loss == Some(Loss::Unlogged) {
                    findings.evidence.push((Loss::Unlogged, Sign::Old));
                }
                shadow.field(DELETED).held = loss.map(|loss| (loss, time));
                return;
            }
            Verdict::PutBack => findings.overruled.push(DELETED),
            Verdict::Pass | Verdict::Approved => {
                shadow.field(DELETED).time = time;
                findings.claims.push((
                    DELETED,
                    Value::Bool(soft_deleted),
                    Dating { origin: Origin::Edit, time },
                ));
            }
        }
        shadow.soft_deleted = soft_deleted;
    }

    /// An edit of a quantity adds to the row's tally. Only a first value is claimed as it is.
    fn compare_quantity(
        &self,
        field: &'s Field,
        known: &mut FieldShadow,
        Reading { value, meaning, referent }: Reading,
        findings: &mut Findings<'s>,
    ) {
        let is_same = known.mapping == field.fingerprint || field.former == Some(known.mapping);
        // It was not a quantity when it was last read, so an edit since is one under the old rule.
        let was_plain = is_same && known.counter.is_none() && self.birth.is_none();
        let shown = known.counter.get_or_insert_default().shown.clone();
        let before = if is_same { shown } else { None };
        let value = match value {
            Ok(Value::Null) if before.is_some() && !known.written => {
                Err("a quantity cannot be emptied; set it to 0".into())
            }
            value => value,
        };
        let amount = value.as_ref().ok().and_then(Amount::of);
        let claims = findings.claims.len();
        self.compare_field(field, known, Reading { value, meaning, referent }, findings);
        let counter = known.counter.get_or_insert_default();
        let claim = findings.claims.drain(claims..).next();
        match (claim, before.as_ref().zip(amount.clone())) {
            (Some((property, _, dating)), Some((before, after))) if *before != after => {
                counter.add(&(after - before), dating.time);
                findings.counted.push(property);
            }
            (Some((property, value, mut dating)), None) => {
                if !was_plain && self.birth != Some(Birth::Created) && dating.origin == Origin::Edit {
                    dating.origin = Origin::Baseline;
                }
                counter.rest = counter.rest.take().or(amount.clone());
                findings.claims.push((property, value, dating));
            }
            _ => {}
        }
        counter.shown = if known.trouble.is_some() || known.held.is_some() { before } else { amount };
    }

    fn compare_field(
        &self,
        field: &'s Field,
        known: &mut FieldShadow,
        Reading { value, meaning, referent }: Reading,
        findings: &mut Findings<'s>,
    ) {
        let seen = field.seen(self.row);
        let held = known.held.take();
        let held_unseen_since = known.unseen_since.take();
        // A renamed column goes on where it was. NULL may mean that it is a new column after all, and says nothing.
        let renamed = field.former == Some(known.mapping) && !matches!(value, Ok(Value::Null));
        let fresh = std::mem::replace(&mut known.mapping, field.fingerprint) != field.fingerprint && !renamed;
        let differs = known.seen != seen;
        let own_time = moved(self.table, field.modified, self.row, &mut known.modified_digest);
        let questioned = known.questioned.take().filter(|(held, _)| *held == seen);
        let own_time = match (own_time, self.modified) {
            (None, None) => questioned.map(|(_, time)| time),
            _ => own_time,
        };
        let is_approved =
            self.mark.approved.get(&field.property).is_some_and(|asked| *asked == left_behind(referent));
        let logged = self.logged(field.reads.iter().copied()).or(is_approved.then_some(self.now));
        let put_off = match known.put_off.take() {
            Some((noted, time)) if noted == seen && logged.is_none() => Some(time),
            _ => None,
        };
        findings.has_put_off_edits |= put_off.is_some();
        // An edit that was put off counts as logged only where a trigger can have logged it.
        let (logged, own_time) = if self.table.is_triggered() {
            (logged.or(put_off), own_time)
        } else {
            (logged, own_time.or(put_off))
        };
        // In a rewritten row, the same native ID may now mean another record.
        let repointed = (self.mark.inserted.is_some() || is_approved)
            && known.points_at.is_some()
            && known.agreed != meaning;
        if std::mem::take(&mut known.written) {
            known.is_unmoved = !differs;
            known.advance(seen);
            known.trouble = None;
            known.overruled = false;
            if known.agreed != meaning {
                findings.inexact.push(&field.property);
            }
            return;
        } else if !fresh && !differs && (logged.is_none() || self.is_reloaded) && !repointed {
            return self.check_parent(known, meaning, referent);
        } else if referent == Referent::InQuestion {
            // `seen` stays as it was, so the change is found again after the answer.
            known.time = self.dating(known, fresh, own_time, logged).time;
            known.trouble = Some((ProblemKind::Parent, PARENT_IN_QUESTION.to_owned()));
            return;
        } else if self.birth == Some(Birth::Inserted)
            && (value.is_err() || value.as_ref().ok() == self.table.default_of(field).as_ref())
        {
            // A default claims nothing, but it is not NULL: setting or receiving NULL is a change.
            known.seen = seen;
            known.agreed = meaning;
            return;
        }
        let mut losses = Vec::new();
        if let Ok(value) = &value
            && !fresh
            && known.agreed != meaning
        {
            let change = FieldChange {
                table: self.table,
                field,
                known,
                value,
                seen,
                mark: self.mark,
                is_logged: logged.is_some() || self.mark.is_vague || (self.is_answer && held.is_none()),
                held: held.as_ref().map(|(loss, _)| loss),
                is_rekeyed: self.is_rekeyed,
                is_reloaded: self.is_reloaded,
                is_suspected: self.is_suspected,
            };
            losses.extend(change.rollback());
            let begins_to_wait = held.is_none() && field.claims && self.may_claim;
            if begins_to_wait
                && losses.iter().any(|(loss, _)| *loss == Loss::Reverted)
                && let Some(undone) = change.undone()
            {
                findings.undone = Some(findings.undone.map_or(undone, |other| other.and(undone)));
            }
            losses.extend(change.destruction().map(|loss| (loss, Sign::Nothing)));
            if known.is_blank() && blanking(&field.property, value).is_none() {
                findings.refilled.push(&field.property);
            }
        }
        // A change that has waited keeps the time at which it was first seen, unless the field has been edited again.
        let mut held = held.filter(|(held, _)| losses.iter().any(|(loss, _)| loss == held));
        if let Some((loss, _)) = held.take_if(|(loss, _)| logged.is_some() && !loss.may_be_rollback()) {
            findings.renewed.push(loss);
        }
        let dating = self.dating(known, fresh, held.as_ref().map(|(_, time)| *time).or(own_time), logged);
        let unseen_since = if held.is_some() {
            held_unseen_since
        } else if own_time.or(logged).or(self.row_time()).is_none() && !self.is_answer {
            Some(self.looked.max(known.time))
        } else {
            None
        };
        let is_withdrawn = put_off.is_some_and(|time| self.is_undone(field, time));
        let may_claim = field.claims && (self.may_claim || fresh) && !is_withdrawn;
        let passes = may_claim
            && match self.ask_brake(losses, held.map(|(loss, _)| loss), findings) {
                Ruling::Pass => true,
                Ruling::PutBack => false,
                Ruling::Wait(loss) => {
                    known.held = Some((loss, dating.time));
                    known.unseen_since = unseen_since;
                    return;
                }
            };
        if passes && !fresh {
            known.advance(seen);
        } else {
            known.seen = seen;
        }
        let troubled = known.trouble.is_some() && !known.awaits_parent();
        known.trouble = None;
        // The same value in another spelling, such as a reference that followed a changed key.
        let respelled =
            value.is_ok() && known.agreed == meaning && (differs || fresh || !passes) && !troubled;
        match value {
            Ok(_) if passes && self.looping => known.trouble = Some((ProblemKind::Loop, LOOP.to_owned())),
            Err(cause) if passes => known.trouble = Some((ProblemKind::Unreadable, cause)),
            value => {
                let value = value.unwrap_or_default();
                known.points_at =
                    (field.target().is_some() && !value.is_null()).then(|| NativeId(text_of(&value)));
                if respelled {
                    return;
                }
                known.agreed = meaning;
                let exact = known.exact.take();
                if value.is_null() && fresh && logged.is_none() {
                    return;
                } else if !passes {
                    known.overruled = !field.writes.is_empty();
                    if known.overruled {
                        known.exact = exact;
                    }
                    return findings
                        .overruled
                        .extend((known.overruled && !fresh).then_some(field.property.as_str()));
                }
                known.overruled = false;
                if dating.origin == Origin::Edit && !field.declared.sum {
                    findings.undated.extend(unseen_since.map(|since| (field.property.as_str(), since)));
                }
                findings.claims.push((&field.property, value, dating));
            }
        }
        if dating.origin == Origin::Edit {
            debug_assert!(self.birth.is_some() || dating.time > known.time, "seen, then changed");
            known.time = dating.time;
        }
    }

    /// A column that is as it was means something else once its parent has moved, and the same again if that comes back.
    fn check_parent(&self, known: &mut FieldShadow, meaning: Digest, referent: Referent) {
        let was_left = matches!(known.trouble, Some((ProblemKind::Replaced, _)));
        if known.agreed == meaning {
            if known.awaits_parent() {
                known.trouble = None;
            }
        } else if was_left || self.mark.moved_parents.contains(&known.agreed) {
            known.trouble = Some((ProblemKind::Replaced, left_behind(referent)));
        }
    }

    fn is_undone(&self, field: &Field, time: Timestamp) -> bool {
        self.undone.iter().any(|window| {
            (window.since..=window.until).contains(&time)
                && window.concerns(&self.table.type_name, &field.property)
        })
    }

    /// A verdict is about what was waiting, and not about an edit that has taken its place since.
    fn verdict_on(&self, loss: &Loss, findings: &Findings) -> Verdict {
        match (self.verdict)(loss) {
            Verdict::Approved | Verdict::PutBack if findings.renewed.contains(loss) => Verdict::Wait,
            verdict => verdict,
        }
    }

    /// `held` is the kind of loss that the change has waited as so far.
    fn ask_brake(
        &self,
        losses: Vec<(Loss, Sign)>,
        held: Option<Loss>,
        findings: &mut Findings<'s>,
    ) -> Ruling {
        for (loss, sign) in losses {
            if !must_wait(&loss, sign) {
                findings.evidence.push((loss, sign));
                continue;
            }
            match self.verdict_on(&loss, findings) {
                Verdict::Pass => {}
                Verdict::Approved => return Ruling::Pass,
                Verdict::PutBack => return Ruling::PutBack,
                Verdict::Wait => {
                    if held.as_ref() != Some(&loss) {
                        findings.evidence.push((loss.clone(), sign));
                    }
                    return Ruling::Wait(loss);
                }
            }
        }
        Ruling::Pass
    }

    /// `own` is from the field's own timestamp, and `logged` from the trigger.
    fn dating(
        &self,
        known: &FieldShadow,
        fresh: bool,
        own: Option<Timestamp>,
        logged: Option<Timestamp>,
    ) -> Dating {
        let edit = |over| Dating {
            origin: Origin::Edit,
            time: claim_time(own.or(logged).or(self.row_time()), over, self.now),
        };
        match self.birth {
            Some(Birth::Inserted) => Dating { origin: Origin::MadeUp, time: self.now },
            Some(Birth::Found) if logged.is_none() && self.table.map.first_scan_edits => {
                edit(Timestamp::NEVER)
            }
            Some(Birth::Found) | None if logged.is_none() && fresh => match own.or(self.modified) {
                Some(time) => Dating {
                    origin: Origin::DatedBaseline,
                    time: claim_time(Some(time), Timestamp::NEVER, self.now),
                },
                None => Dating { origin: Origin::Baseline, time: self.now },
            },
            Some(_) => edit(self.floor),
            None => edit(known.time),
        }
    }
}

#[cfg(test)]
mod tests;
