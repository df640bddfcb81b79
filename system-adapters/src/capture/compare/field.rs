//! Compares one field with its shadow.

use super::dating::{Acquaintance, Clues};
use super::losses::{FieldChange, blanking, must_wait};
use super::{Birth, Findings, LOOP, Reading, Referent, Sighting};
use crate::brake::{Sign, Verdict};
use crate::capture::children::left_behind;
use crate::mapping::Field;
use crate::mapping::fidelity::Outcome;
use crate::state::{Fate, FieldShadow, Loss, PutOff, Waiting};
use morhub_schemas::{Dating, Digest, NativeId, Origin, ProblemKind, Timestamp, Value, text_of};

const PARENT_IN_QUESTION: &str =
    "it refers to a row that may have been replaced, so it waits; answer the `replaced` problem of that row";

pub(super) fn compare<'t>(
    sighting: &Sighting<'t, '_>,
    field: &'t Field,
    known: &mut FieldShadow,
    reading: Reading,
    findings: &mut Findings<'t>,
) {
    let look = Look::take(sighting, field, known, reading);
    if look.put_off.is_some() {
        findings.put_off.push(&field.property);
    }
    match look.case(known) {
        Case::Written => look.read_back(known, findings),
        Case::Unchanged => look.check_parent(known),
        Case::ParentInQuestion => {
            // `seen` stays as it was, so the change is found again after the answer.
            known.time = sighting.date(look.clues, look.acquaintance, known.time).time;
            known.note_trouble(ProblemKind::Parent, PARENT_IN_QUESTION.to_owned());
        }
        Case::Default => {
            // A default claims nothing, but it is not NULL: setting or receiving NULL is a change.
            known.seen = look.seen;
            known.agreed = look.reading.meaning;
        }
        Case::Changed => look.take_change(known, findings),
    }
}

enum Case {
    /// morhub has just written the field, so whatever it shows is no edit.
    Written,
    Unchanged,
    /// It has been pointed at a row that may have been replaced.
    ParentInQuestion,
    /// morhub has just inserted the row, and the database has filled the field in.
    Default,
    Changed,
}

/// What becomes of a changed field, which may be several kinds of loss at once.
enum Ruling {
    Claim,
    PutBack,
    Wait(Loss),
}

/// One field as it is found, with what its shadow had noted of changes that were not sent.
struct Look<'t, 's> {
    sighting: &'s Sighting<'t, 's>,
    field: &'t Field,
    reading: Reading,
    /// The digest of what its columns hold, and that of what they held.
    seen: Digest,
    seen_before: Digest,
    acquaintance: Acquaintance,
    clues: Clues,
    waiting: Option<Waiting>,
    /// Its change, if that was made while the row was soft-deleted.
    put_off: Option<PutOff>,
}

/// Whether a person has said that a reference which was left behind is right as it stands.
fn is_approved(sighting: &Sighting, field: &Field, referent: Referent) -> bool {
    sighting.mark.approved(&field.property).is_some_and(|question| question == left_behind(referent))
}

impl<'t, 's> Look<'t, 's> {
    /// Takes the notes out of the shadow. A change that must go on waiting is noted anew.
    fn take(
        sighting: &'s Sighting<'t, 's>,
        field: &'t Field,
        known: &mut FieldShadow,
        reading: Reading,
    ) -> Self {
        let seen = field.seen(sighting.row);

        // A renamed column goes on where it was. NULL may mean that it is a new column after all, and says nothing.
        let is_renamed = field.former == Some(known.mapping) && !matches!(reading.value, Ok(Value::Null));
        let is_known = known.mapping == field.fingerprint || is_renamed;
        let acquaintance = if is_known { Acquaintance::Known } else { Acquaintance::First };
        known.mapping = field.fingerprint;

        let waiting = known.end_hold();

        let is_logged = sighting.logged(field.reads.iter().copied()).is_some();
        let is_approved = is_approved(sighting, field, reading.referent);
        let put_off = match known.put_off.take() {
            Some(put_off) if put_off.change.seen == seen && !is_logged && !is_approved => Some(*put_off),
            _ => None,
        };
        let mut clues = sighting.take_clues(field, known, seen, put_off.map(|put_off| put_off.change.time));
        if is_approved && !is_logged {
            // The approval is the edit, and stands in for its log entry.
            clues.logged = Some(sighting.now);
        }
        Self {
            sighting,
            field,
            reading,
            seen,
            seen_before: known.seen,
            acquaintance,
            clues,
            waiting,
            put_off,
        }
    }

    fn is_first(&self) -> bool {
        self.acquaintance == Acquaintance::First
    }

    fn case(&self, known: &FieldShadow) -> Case {
        if known.awaits_read_back() {
            Case::Written
        } else if !self.may_have_changed(known) {
            Case::Unchanged
        } else if self.reading.referent == Referent::InQuestion {
            Case::ParentInQuestion
        } else if self.sighting.birth == Some(Birth::ByMorhub) && self.is_default() {
            Case::Default
        } else {
            Case::Changed
        }
    }

    fn may_have_changed(&self, known: &FieldShadow) -> bool {
        let Self { sighting, field, reading, .. } = self;
        // A value that was changed and changed back is an edit. But the entry may be older than a dump.
        let is_logged = self.clues.logged.is_some() && !sighting.table_state().is_reloaded();
        // In a row that has been written anew, the same native ID may now mean another record.
        let is_meant_anew =
            sighting.mark.inserted().is_some() || is_approved(sighting, field, reading.referent);
        let is_repointed = is_meant_anew && known.points_at.is_some() && known.agreed != reading.meaning;
        self.is_first() || self.seen != self.seen_before || is_logged || is_repointed
    }

    fn is_default(&self) -> bool {
        match &self.reading.value {
            Ok(value) => self.sighting.table.default_of(self.field).as_ref() == Some(value),
            Err(_) => true,
        }
    }

    /// What the columns have made of morhub's write goes into `seen`, and so the write does not echo.
    fn read_back(self, known: &mut FieldShadow, findings: &mut Findings<'t>) {
        known.note_read_back(self.seen);
        if known.agreed != self.reading.meaning {
            let outcome = if self.seen == self.seen_before { Outcome::Unchanged } else { Outcome::Changed };
            findings.inexact.push((&self.field.property, outcome));
        }
    }

    /// A column that is as it was means something else once its parent has moved, and the same again if that comes back.
    fn check_parent(self, known: &mut FieldShadow) {
        let was_left = matches!(known.trouble(), Some((ProblemKind::Replaced, _)));
        if known.agreed == self.reading.meaning {
            if known.awaits_parent() {
                known.trouble = None;
            }
        } else if was_left || self.sighting.mark.has_moved_parent(known.agreed) {
            known.note_trouble(ProblemKind::Replaced, left_behind(self.reading.referent));
        }
    }

    /// Dates a change, and then claims it, has it put back, or keeps it for the brake.
    fn take_change(mut self, known: &mut FieldShadow, findings: &mut Findings<'t>) {
        let losses = self.losses(known, findings);
        let waiting = self.still_waiting(&losses, findings);
        // A change that has waited keeps the time at which it was first seen.
        let (clues, unseen_since) = match &waiting {
            Some(waiting) => (Clues { held: Some(waiting.time), ..self.clues }, waiting.unseen_since),
            None => (self.clues, self.sighting.unseen_since(self.clues, known.time)),
        };
        let dating = self.sighting.date(clues, self.acquaintance, known.time);
        let ruling = if self.may_be_claimed() {
            self.ask_brake(losses, waiting.map(|waiting| waiting.loss), findings)
        } else {
            Ruling::PutBack
        };
        match ruling {
            Ruling::Claim => self.claim(known, dating, unseen_since, findings),
            Ruling::PutBack => self.put_back(known, findings),
            Ruling::Wait(loss) => known.hold(Waiting { loss, time: dating.time, unseen_since }),
        }
    }

    /// The kinds of loss that the change may be, each with what it says about a rollback.
    fn losses(&self, known: &FieldShadow, findings: &mut Findings<'t>) -> Vec<(Loss, Sign)> {
        let Self { sighting, field, .. } = *self;
        let Ok(value) = &self.reading.value else { return Vec::new() };
        if self.is_first() || known.agreed == self.reading.meaning {
            return Vec::new();
        }
        let held = self.waiting.as_ref().map(|waiting| &waiting.loss);
        let is_reaction = sighting.occasion.is_reaction() && held.is_none();
        let is_updated = self.clues.logged.is_some() && !sighting.mark.has_rewritten(sighting.table, field);
        let is_logged = is_updated || sighting.mark.is_vague() || is_reaction;
        let loses_members = self.reading.loses_members;
        let change =
            FieldChange { sighting, field, known, value, seen: self.seen, is_logged, held, loses_members };
        let mut losses = Vec::from_iter(change.rollback());
        let is_revert = losses.iter().any(|(loss, _)| *loss == Loss::Reverted);
        let begins_to_wait = held.is_none() && field.claims && sighting.may_claim();
        if is_revert
            && begins_to_wait
            && let Some(undone) = change.undone()
        {
            findings.note_undone(undone);
        }
        if let Some(loss) = change.destruction() {
            losses.push((loss, Sign::Nothing));
        }
        if known.is_blank() && blanking(&field.property, value).is_none() {
            findings.refilled.push(&field.property);
        }
        losses
    }

    /// The change that was waiting for the brake, unless the field has been edited again since.
    fn still_waiting(&mut self, losses: &[(Loss, Sign)], findings: &mut Findings) -> Option<Waiting> {
        let waiting = self.waiting.take()?;
        if losses.iter().all(|(loss, _)| *loss != waiting.loss) {
            None
        } else if self.clues.logged.is_some() && !waiting.loss.is_suspect_change() {
            findings.renewed.push(waiting.loss);
            None
        } else {
            Some(waiting)
        }
    }

    fn may_be_claimed(&self) -> bool {
        let Self { sighting, field, .. } = self;
        let type_name = &sighting.table.type_name;
        let is_withdrawn = self.put_off.is_some_and(|PutOff { change, fate }| {
            fate == Fate::PutBack || sighting.state.is_undone(type_name, &field.property, change.time)
        });
        field.claims && (sighting.may_claim() || self.is_first()) && !is_withdrawn
    }

    /// `held` is the kind of loss that the change has waited as so far.
    fn ask_brake(&self, losses: Vec<(Loss, Sign)>, held: Option<Loss>, findings: &mut Findings) -> Ruling {
        let Sighting { occasion, table, .. } = self.sighting;
        for (loss, sign) in losses {
            if !must_wait(&loss, sign) {
                findings.evidence.push((loss, sign));
                continue;
            }
            match findings.unless_renewed(&loss, occasion.verdict(table, &loss)) {
                Verdict::Pass => {}
                Verdict::Approved => return Ruling::Claim,
                Verdict::PutBack => return Ruling::PutBack,
                Verdict::Wait => {
                    if held.as_ref() != Some(&loss) {
                        findings.evidence.push((loss.clone(), sign));
                    }
                    return Ruling::Wait(loss);
                }
            }
        }
        Ruling::Claim
    }

    /// Whether the columns stand for the value that the master has already.
    fn is_agreed(&self, known: &FieldShadow) -> bool {
        let was_unsent = known.trouble.is_some() && !known.awaits_parent();
        self.reading.value.is_ok() && known.agreed == self.reading.meaning && !was_unsent
    }

    /// Whether it is read for the first time and has no value, which says nothing.
    fn is_unset(&self) -> bool {
        let has_value = self.reading.value.as_ref().is_ok_and(|value| !value.is_null());
        self.is_first() && !has_value && self.clues.logged.is_none()
    }

    /// For a reference: the row that it names.
    fn points_at(&self) -> Option<NativeId> {
        self.field.target()?;
        match &self.reading.value {
            Ok(Value::Null) | Err(_) => None,
            Ok(value) => Some(NativeId(text_of(value))),
        }
    }

    fn claim(
        self,
        known: &mut FieldShadow,
        dating: Dating,
        unseen_since: Option<Timestamp>,
        findings: &mut Findings<'t>,
    ) {
        let Self { sighting, field, .. } = self;
        // The same value in another spelling, such as a reference that has followed a changed key.
        let is_respelled = self.is_agreed(known) && (self.seen != self.seen_before || self.is_first());
        if self.is_first() {
            known.seen = self.seen;
        } else {
            known.advance(self.seen);
        }
        match &self.reading.value {
            Err(cause) => known.note_trouble(ProblemKind::Unreadable, cause.clone()),
            Ok(_) if sighting.occasion.is_looping() && sighting.birth.is_none() => {
                known.note_trouble(ProblemKind::Loop, LOOP.to_owned())
            }
            Ok(_) => known.trouble = None,
        }
        if known.trouble.is_none() {
            known.points_at = self.points_at();
            if is_respelled {
                return;
            }
            known.agreed = self.reading.meaning;
            known.exact = None;
            if self.is_unset() {
                return;
            }
            known.let_stand();
            if let Some(since) = unseen_since
                && dating.origin == Origin::Edit
                && !field.declared.sum
            {
                findings.undated.push((&field.property, since));
            }
            findings.claims.push((&field.property, self.reading.value.unwrap_or_default(), dating));
        }
        // An edit that cannot be sent gets its time too, so that no older value is written over it.
        if dating.origin == Origin::Edit {
            debug_assert!(sighting.birth.is_some() || dating.time > known.time, "seen, then changed");
            known.time = dating.time;
        }
    }

    /// The field makes no claim, and gives way to the master's value if morhub may write it.
    fn put_back(self, known: &mut FieldShadow, findings: &mut Findings<'t>) {
        let is_agreed = self.is_agreed(known);
        known.seen = self.seen;
        known.trouble = None;
        known.points_at = self.points_at();
        if is_agreed {
            return;
        }
        known.agreed = self.reading.meaning;
        if self.is_unset() {
            known.exact = None;
        } else if self.field.writes.is_empty() {
            known.exact = None;
            known.let_stand();
        } else {
            known.overrule();
            if !self.is_first() {
                findings.overruled.push(&self.field.property);
            }
        }
    }
}
