//! What a shadow keeps of one field. Pure.

mod packed;

pub(super) use packed::PackedField;

use super::members::Members;
use super::{Counter, Loss, Unaccounted};
use crate::mapping::Field;
use morhub_schemas::wire::Winner;
use morhub_schemas::{Digest, NativeId, ProblemKind, Sequence, Timestamp, Value, is_default, millis};
use serde::{Deserialize, Serialize};
use std::sync::LazyLock;

/// How many former values of a field are remembered.
const PAST_VALUES: usize = 4;

/// A batch has very many, so what few of them need is boxed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FieldShadow {
    /// How the field was mapped when last read.
    #[serde(rename = "m")]
    pub mapping: Digest,
    /// What its columns held.
    #[serde(rename = "s")]
    pub seen: Digest,
    /// The canonical value that this stands for, which a column that rounds does not show.
    #[serde(rename = "a")]
    pub agreed: Digest,
    /// The time of the newest edit that has reached it.
    #[serde(rename = "t", default, with = "millis", skip_serializing_if = "is_default")]
    pub time: Timestamp,
    /// The request with its newest claim. That stays after the ack. It is zero if the value is not this system's, but has
    /// been written from the master's.
    #[serde(rename = "p", default, skip_serializing_if = "is_default")]
    pub claimed_in: Sequence,
    /// For a reference: the row that it names.
    #[serde(rename = "r", default, skip_serializing_if = "Option::is_none")]
    pub points_at: Option<NativeId>,
    /// See [`Field::home`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Digest>,
    /// Why what it holds was not sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Box<(ProblemKind, String)>>,
    /// It was changed at this time, and that waits for the brake. `seen` is still from before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held: Option<Box<(Loss, Timestamp)>>,
    /// See [`Waiting::unseen_since`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unseen_since: Option<Timestamp>,
    /// A change that waits while a person is asked whether its row is still the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub questioned: Option<Box<NotedChange>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub put_off: Option<Box<PutOff>>,
    /// What its columns held before, oldest first, by which a table that went back in time is known.
    #[serde(rename = "b", default, skip_serializing_if = "Vec::is_empty")]
    pub past: Vec<Digest>,
    /// What it holds makes no claim, and gives way to the master's value.
    #[serde(default, skip_serializing_if = "is_default")]
    overruled: bool,
    /// In a group: the value that it last claimed or was given. An edit of another member claims this, and not what
    /// the column made of it. The tuple keeps a null apart from `None` in JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exact: Option<(Value,)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unaccounted: Option<Box<Unaccounted>>,
    /// For a quantity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Box<Counter>>,
    /// For a set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<Box<Members>>,
    /// The digest of what the field's own `modified` column held.
    #[serde(rename = "stamp", default, skip_serializing_if = "is_default")]
    pub modified_digest: Digest,
    /// The adapter has just written it, and not yet read it back.
    #[serde(skip)]
    is_written: bool,
}

/// A change that waits for the brake.
pub struct Waiting {
    pub loss: Loss,
    pub time: Timestamp,
    /// If nothing dated it: when the field was last known not to have changed.
    pub unseen_since: Option<Timestamp>,
}

/// A change that has been seen and cannot be sent yet. It keeps the time at which it was made.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NotedChange {
    /// The digest of what the field's columns have come to hold.
    pub seen: Digest,
    pub time: Timestamp,
}

/// A change in a soft-deleted row, which waits for the row to come back.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PutOff {
    pub change: NotedChange,
    pub fate: Fate,
}

/// What is to become of a change in a soft-deleted row when the row comes back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Sent,
    /// It was made together with the delete, like a name that becomes "(deleted)". It is sent only if the application
    /// itself brings the row back, and leaves it there.
    AsTheDelete,
    PutBack,
}

impl NotedChange {
    /// Its time, unless the columns have been changed again, and now have another digest than `seen`.
    pub fn time_if_still(self, seen: Digest) -> Option<Timestamp> {
        if self.seen == seen { Some(self.time) } else { None }
    }
}

impl FieldShadow {
    /// Whether the master's value must stay out of the field for now, since the field may have a newer one.
    pub fn keeps_out(&self, winner: &Winner, ack: Sequence) -> bool {
        let has_edit_on_its_way = self.claimed_in > ack && self.counter.is_none();
        if has_edit_on_its_way || self.held.is_some() {
            return true;
        }
        if let Some(members) = &self.members {
            return match self.trouble() {
                Some((ProblemKind::Altered, _)) => members.written == Some(Digest::of(&winner.value)),
                // A write leaves alone what cannot be read.
                Some((ProblemKind::Unreadable, _)) | None => false,
                Some(_) => true,
            };
        }
        match self.trouble() {
            // Writing the same value again would only be altered again.
            Some((ProblemKind::Altered, _)) => self.agreed == Digest::of(&winner.value),
            // It has an edit that could not be sent.
            Some(_) => winner.time <= self.time,
            None => false,
        }
    }

    pub fn trouble(&self) -> Option<&(ProblemKind, String)> {
        self.trouble.as_deref()
    }

    pub fn note_trouble(&mut self, kind: ProblemKind, message: String) {
        self.trouble = Some(Box::new((kind, message)));
    }

    /// morhub has written its columns. What they hold when they are next read is then no edit, so the write does not echo.
    pub fn note_written(&mut self) {
        self.is_written = true;
    }

    pub fn awaits_read_back(&self) -> bool {
        self.is_written
    }

    /// Whether the next comparison has something to settle, even if the columns are as they were.
    pub fn has_open_matter(&self) -> bool {
        self.is_written
            || self.trouble.is_some()
            || self.held.is_some()
            || self.questioned.is_some()
            || self.put_off.is_some()
            || self.counter.is_some()
    }

    /// `seen` is the digest of what the columns have made of morhub's write.
    pub fn note_read_back(&mut self, seen: Digest) {
        self.is_written = false;
        self.advance(seen);
        self.trouble = None;
        self.overruled = false;
    }

    /// What it holds is to give way to the master's value. That lasts until it has, or until it makes a claim.
    pub fn overrule(&mut self) {
        self.overruled = true;
    }

    /// What it holds is to stay.
    pub fn let_stand(&mut self) {
        self.overruled = false;
    }

    pub fn is_overruled(&self) -> bool {
        self.overruled
    }

    /// What its columns held when its row was last compared, although a change may not have been sent.
    pub fn last_seen(&self) -> Digest {
        self.put_off.as_ref().map_or(self.seen, |put_off| put_off.change.seen)
    }

    pub fn hold(&mut self, Waiting { loss, time, unseen_since }: Waiting) {
        self.held = Some(Box::new((loss, time)));
        self.unseen_since = unseen_since;
    }

    /// Its change no longer waits for the brake, if it did.
    pub fn end_hold(&mut self) -> Option<Waiting> {
        let unseen_since = self.unseen_since.take();
        let (loss, time) = *self.held.take()?;
        Some(Waiting { loss, time, unseen_since })
    }

    /// The kind and time of its change that waits for the brake.
    pub fn held(&self) -> Option<&(Loss, Timestamp)> {
        self.held.as_deref()
    }

    /// When the change was made that waits for the brake, if one does.
    pub fn held_since(&self) -> Option<Timestamp> {
        self.held().map(|(_, time)| *time)
    }

    /// Whether it is a reference that waits for a word on the row that it names, or named.
    pub fn awaits_parent(&self) -> bool {
        matches!(self.trouble(), Some((ProblemKind::Parent | ProblemKind::Replaced, _)))
    }

    /// Whether it stands for NULL, for empty text, or for nothing. A digest does not show text that is only spaces.
    pub fn is_blank(&self) -> bool {
        static BLANKS: LazyLock<[Digest; 3]> =
            LazyLock::new(|| [Digest::of(&Value::Null), Digest::of(&""), Digest::default()]);
        BLANKS.contains(&self.agreed)
    }

    /// Notes what its columns hold now, and remembers what they held.
    pub fn advance(&mut self, seen: Digest) {
        let before = std::mem::replace(&mut self.seen, seen);
        if before != seen && before != Digest::default() {
            if self.past.len() == PAST_VALUES {
                // The first value stays, since a dump is often older than every edit.
                self.past.remove(1);
            }
            self.past.push(before);
        }
    }

    /// Whether what it holds is a value that it has come back to, as a flag does.
    pub fn goes_back_and_forth(&self) -> bool {
        self.past.contains(&self.seen)
    }

    /// Whether it has had more values than are remembered, or may have.
    pub fn has_forgotten_past(&self) -> bool {
        self.past.len() == PAST_VALUES
    }

    /// Notes that the field now stands for the master's value.
    pub fn take(&mut self, field: &Field, winner: &Winner, points_at: Option<NativeId>) {
        self.agreed = Digest::of(&winner.value);
        self.points_at = points_at;
        if field.declared.sum {
            self.counter.get_or_insert_default().hear(winner);
        } else {
            self.claimed_in = Sequence::default();
        }
        self.confirm(field, winner);
    }

    /// Notes that what it stands for already is the master's value.
    pub fn confirm(&mut self, field: &Field, winner: &Winner) {
        if field.declared.sum || winner.time > self.time {
            self.unaccounted = None;
        }
        self.overruled = false;
        self.time = self.time.max(winner.time);
        self.exact =
            (field.declared.group.is_some() && field.target().is_none()).then(|| (winner.value.clone(),));
    }
}
