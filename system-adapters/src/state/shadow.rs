//! The shadow: what the adapter last saw of a row, and what that stood for. A field that differs from its
//! shadow is an edit. The adapter reads its own writes back into the shadow in the same transaction, so a later capture
//! finds no difference. The rules here are pure.

mod packed;

use super::fields::Fields;
use super::{EntryBody, FieldShadow, Loss};
use crate::Result;
use crate::connector::StateTable;
use crate::mapping::{Field, Row, Table};
use morhub_schemas::{
    DELETED, Digest, NativeId, Problem, ProblemKind, RecordId, Sequence, Timestamp, is_default, millis,
};
use morhub_xref::MatchKey;
use serde::{Deserialize, Serialize};

/// How many former IDs of a row are remembered. A swap takes a row through two.
const PAST_IDS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shadow {
    /// Unknown until the feed has named the row.
    pub record: Option<RecordId>,
    /// Its record before the last merge or unmerge, which the shadows of rows that refer to it may still stand for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_record: Option<RecordId>,
    /// The request that told the master of the row under this ID. An earlier link means another row.
    pub born: Sequence,
    /// The request that told the master of the row under any ID.
    pub first: Sequence,
    #[serde(default, skip_serializing_if = "is_default")]
    standing: Standing,
    /// The row holds the values of a soft delete.
    #[serde(rename = "buried", default, skip_serializing_if = "is_default")]
    pub soft_deleted: bool,
    /// Another row has taken its ID, and this one is a stand-in that names no row.
    #[serde(default, skip_serializing_if = "is_default")]
    displaced: bool,
    /// Its row may have been replaced while the system was uninstalled, which no trigger logged.
    #[serde(default, skip_serializing_if = "is_default")]
    is_unwatched: bool,
    /// For a missing row whose delete nothing dated: when it was last known to be there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unseen_since: Option<Timestamp>,
    /// The digest of what the row's `modified` column held.
    #[serde(rename = "stamp", default, skip_serializing_if = "is_default")]
    pub modified_digest: Digest,
    /// The time in that column, by which a row that has gone back is known.
    #[serde(rename = "stamp_time", default, with = "millis", skip_serializing_if = "is_default")]
    pub modified_time: Timestamp,
    /// When the transaction ended in which the adapter inserted the row, if the application could make a duplicate of
    /// it unseen.
    #[serde(default, with = "millis", skip_serializing_if = "is_default")]
    pub committed: Timestamp,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<MatchKey>,
    /// While a field waits for the brake: the match keys that the master knows it by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_keys: Vec<MatchKey>,
    /// The IDs that the row has had, oldest first, by which rows with its ID in their key are followed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_ids: Vec<NativeId>,
    /// What a person has been asked about a row that is suspect or trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    question: Option<Question>,
    /// A row under another ID that may be its own. While a person is asked about that, its row does not count as deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub possible_row: Option<NativeId>,
    pub fields: Fields,
    /// The adapter has just inserted the row, and not yet read it back.
    #[serde(skip)]
    is_own_insert: bool,
}

/// What a reference to a row may have as its `agreed`. None of these depends on the row's key, so a reference that
/// follows a changed key is no edit.
pub struct Meanings {
    current: Digest,
    /// Serves until the row's record is known.
    provisional: Digest,
    /// If the row has been given another record: the digest of its former one, and the row's former IDs.
    before_merge: Option<(Digest, Vec<NativeId>)>,
}

impl Meanings {
    pub fn current(&self) -> Digest {
        self.current
    }

    pub fn digests(&self) -> [Digest; 2] {
        [self.current, self.provisional]
    }

    /// Whether a reference stood for this row when it was last read.
    pub fn include(&self, reference: &FieldShadow) -> bool {
        if self.digests().contains(&reference.agreed) {
            return true;
        }
        // After an unmerge, another row may have the former record. So the reference must have named this one.
        let (Some((record, ids)), Some(id)) = (&self.before_merge, &reference.points_at) else {
            return false;
        };
        *record == reference.agreed && ids.contains(id)
    }
}

/// Whether the row under an ID is still the same one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    /// Tells the row that was asked about from one that has taken the ID since.
    pub subject: Digest,
    pub changed: Vec<String>,
    /// The row whose match key it has taken.
    #[serde(rename = "twin")]
    pub former_id: Option<NativeId>,
    pub since: Timestamp,
}

impl Question {
    fn shown(&self) -> String {
        let former_id = self
            .former_id
            .as_ref()
            .map(|former_id| format!(", and it has the match key that row {former_id} had"));
        format!(
            ": at {} it differed in {}{}",
            self.since,
            self.changed.join(", "),
            former_id.unwrap_or_default()
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Linked,
    /// It was deleted at this time, and that waits for the brake.
    Missing(Timestamp),
    /// A scan found it so changed that it may be another row.
    Suspect,
    /// A person has given the word on that, and it has not been read since.
    Trusted,
    /// It no longer meets the map's `where`.
    Left,
    /// It is in a table that only subscribes, and no record has matched it.
    Local,
    /// It is just like a row that was deleted, and waits to see whether its table has gone back in time. The master
    /// has not heard of it.
    Returned { since: Timestamp, was_erased: bool },
}

impl Standing {
    pub fn has_link(self) -> bool {
        !matches!(self, Self::Left | Self::Local | Self::Returned { .. })
    }
}

impl EntryBody for Shadow {
    const TABLE: StateTable = StateTable::Shadows;

    fn tag(&self) -> String {
        self.linked_record().map(|record| record.to_string()).unwrap_or_default()
    }

    fn pack(&self) -> Option<Vec<u8>> {
        packed::pack(self)
    }

    fn unpack(body: &[u8]) -> Result<Option<Self>> {
        packed::unpack(body)
    }
}

/// Finds a row by one of its match keys.
#[derive(Serialize, Deserialize)]
pub struct Match(pub MatchKey, pub NativeId);

impl EntryBody for Match {
    const TABLE: StateTable = StateTable::Matches;

    fn tag(&self) -> String {
        self.0.0.clone()
    }
}

impl Shadow {
    /// For a row of which nothing has been read yet.
    pub fn new(record: Option<RecordId>, standing: Standing) -> Self {
        Self { record, standing, ..Self::default() }
    }

    /// For a row that the adapter has just inserted. It is that until [`Self::note_found`].
    pub fn of_own_insert(table: &Table, record: RecordId) -> Self {
        let mut shadow = Self { record: Some(record), is_own_insert: true, ..Self::default() };
        shadow.begin_fields(table);
        shadow
    }

    /// Gives a shadow without fields all those of its table, as unread. That is quicker than adding them one by one.
    pub fn begin_fields(&mut self, table: &Table) {
        if self.fields.iter().next().is_none() {
            self.fields = Fields::with_capacity(table.fields.len());
            for field in &table.fields {
                self.fields.push(&field.property, FieldShadow::default());
            }
        }
    }

    pub fn standing(&self) -> Standing {
        self.standing
    }

    /// A row that no record had matched has got one, of which the request `born` tells the master.
    pub fn link(&mut self, record: RecordId, born: Sequence) {
        self.standing = Standing::Linked;
        self.record = Some(record);
        self.born = born;
    }

    /// Its row was deleted at this time, and that waits for the brake.
    pub fn note_missing(&mut self, time: Timestamp) {
        self.standing = Standing::Missing(time);
        self.drop_held_fields();
    }

    /// Its row is no longer synced.
    pub fn note_left(&mut self) {
        self.standing = Standing::Left;
        self.drop_held_fields();
        self.drop_values();
    }

    /// A person is to say whether the row under its ID is still its own. An earlier question about that very row stays.
    pub fn ask(&mut self, question: Question) {
        if self.question.as_ref().is_none_or(|asked| asked.subject != question.subject) {
            self.question = Some(question);
        }
        self.standing = Standing::Suspect;
        self.drop_held_fields();
    }

    pub fn question(&self) -> Option<&Question> {
        self.question.as_ref()
    }

    pub fn note_answer(&mut self) {
        self.standing = Standing::Trusted;
    }

    pub fn is_own_insert(&self) -> bool {
        self.is_own_insert
    }

    /// It has been moved to a stand-in ID, where it is until [`Self::leave_id`].
    pub fn displace(&mut self) {
        self.displaced = true;
    }

    pub fn is_displaced(&self) -> bool {
        self.displaced
    }

    /// `install` has found its row outside the map's `where`. It is unwatched until [`Self::note_found`].
    pub fn note_left_unwatched(&mut self) {
        self.standing = Standing::Left;
        self.is_unwatched = true;
    }

    pub fn is_unwatched(&self) -> bool {
        self.is_unwatched
    }

    pub fn field(&mut self, property: &str) -> &mut FieldShadow {
        self.fields.get_or_add(property)
    }

    /// A renamed property starts with baselines, like any new one. But an edit that was waiting in its column when the
    /// name changed is still an edit.
    pub fn follow_renamed_properties(&mut self, table: &Table, row: &Row) {
        let is_gone = |property: &str| property != DELETED && !table.map.fields.contains_key(property);
        if !self.fields.iter().any(|(property, _)| is_gone(property)) {
            return;
        }
        for field in &table.fields {
            let former =
                self.fields.iter().find(|(name, known)| is_gone(name) && known.mapping == field.fingerprint);
            if let Some((_, known)) = former
                && self.fields.get(&field.property).is_none()
                && known.seen != field.seen(row)
            {
                let mut known = known.clone();
                known.end_hold();
                self.fields.push(&field.property, known);
            }
        }
        self.fields.retain(|property| !is_gone(property));
    }

    /// Whether the master has yet to hear of, or to answer, one of its edits.
    pub fn is_pending(&self, ack: Sequence) -> bool {
        self.fields.values().any(|field| field.claimed_in > ack || field.held().is_some())
    }

    /// Whether the adapter may write to the row.
    pub fn is_open(&self) -> bool {
        self.standing == Standing::Linked
    }

    pub fn shares_key(&self, keys: &[MatchKey]) -> bool {
        keys.iter().any(|key| self.keys.contains(key))
    }

    /// Whether its ID may mean another row than the master takes it for.
    pub fn is_in_question(&self) -> bool {
        matches!(self.standing, Standing::Suspect | Standing::Trusted)
    }

    pub fn meanings(&self) -> Meanings {
        let provisional = Digest::of(&self.first);
        Meanings {
            current: self.record.as_ref().map_or(provisional, Digest::of),
            provisional,
            before_merge: self.former_record.map(|record| (Digest::of(&record), self.former_ids.clone())),
        }
    }

    /// Gives it the match keys that its row has now. If the master knows it by one that it has lost, this returns
    /// all that the master knows it by.
    pub fn replace_keys(&mut self, keys: Vec<MatchKey>) -> Option<Vec<MatchKey>> {
        let mut known_by = std::mem::replace(&mut self.keys, keys);
        if !self.former_keys.is_empty() {
            known_by = std::mem::take(&mut self.former_keys);
        }
        if known_by.iter().all(|key| self.keys.contains(key)) { None } else { Some(known_by) }
    }

    /// Its row has been read, and there is no doubt any more that it is this row.
    pub fn note_found(&mut self, standing: Standing) {
        self.standing = standing;
        self.is_own_insert = false;
        self.is_unwatched = false;
        self.unseen_since = None;
        self.question = None;
        self.possible_row = None;
    }

    /// Notes that it is leaving an ID. A stand-in never named its row.
    pub fn leave_id(&mut self, id: &NativeId) {
        if !std::mem::take(&mut self.displaced) {
            self.former_ids.push(id.clone());
            self.former_ids.drain(..self.former_ids.len().saturating_sub(PAST_IDS));
        }
    }

    /// Its record, unless the link to that has closed.
    pub fn linked_record(&self) -> Option<RecordId> {
        self.record.filter(|_| self.standing.has_link())
    }

    /// Whether the adapter has written to the row, and not yet read it back.
    pub fn is_unread(&self) -> bool {
        self.is_own_insert || self.fields.values().any(|field| field.awaits_read_back())
    }

    /// Whether the adapter has soft-deleted the row or brought it back, and not yet read it back.
    pub fn is_tombstone_unread(&self) -> bool {
        self.fields.get(DELETED).is_some_and(FieldShadow::awaits_read_back)
    }

    pub fn note_tombstone_read_back(&mut self) {
        if self.is_tombstone_unread() {
            self.field(DELETED).note_read_back(Digest::default());
        }
    }

    /// Whether comparing the row with it would find nothing, and change nothing in it.
    pub fn mirrors(&self, table: &Table, row: &Row) -> bool {
        let modified_digest =
            |column: Option<usize>| column.map(|at| Digest::of(&row[at])).unwrap_or_default();
        let mirrored = |field: &Field| {
            let known = self.fields.get(&field.property);
            known.is_some_and(|known| {
                known.mapping == field.fingerprint
                    && known.counter.is_some() == field.declared.sum
                    && known.seen == field.seen(row)
                    && !known.awaits_parent()
                    && known.modified_digest == modified_digest(field.modified)
            })
        };
        self.is_open()
            && !self.is_unread()
            && !self.has_losses()
            && table.includes(row)
            && table.is_soft_deleted(row) == self.soft_deleted
            && self.modified_digest == modified_digest(table.modified)
            && table.fields.iter().all(mirrored)
    }

    pub fn missing_since(&self) -> Option<Timestamp> {
        if let Standing::Missing(time) = self.standing { Some(time) } else { None }
    }

    fn waiting(&self) -> impl Iterator<Item = (&Loss, Timestamp)> {
        let fields = self.fields.values().filter_map(|field| field.held());
        let whole = match self.standing {
            Standing::Missing(time) => Some((&Loss::Row, time)),
            Standing::Returned { since, .. } => Some((&Loss::Returned, since)),
            _ => None,
        };
        fields.map(|(loss, time)| (loss, *time)).chain(whole)
    }

    /// Its row is gone or no longer synced, so no erasure would come back for the values that it keeps.
    pub fn drop_values(&mut self) {
        for known in self.fields.values_mut() {
            known.exact = None;
        }
    }

    /// Its fields' changes no longer wait for the brake, since the row as a whole has gone or is in question.
    pub fn drop_held_fields(&mut self) {
        for known in self.fields.values_mut() {
            known.end_hold();
        }
    }

    /// Whether any of it waits for the brake.
    pub fn has_losses(&self) -> bool {
        self.waiting().next().is_some()
    }

    /// The kinds of loss with which it waits, each once.
    pub fn losses(&self) -> Vec<Loss> {
        let mut losses = Vec::new();
        for (loss, _) in self.waiting() {
            if !losses.contains(loss) {
                losses.push(loss.clone());
            }
        }
        losses
    }

    /// When its loss of this kind was made, if it has one.
    pub fn time_of(&self, loss: &Loss) -> Option<Timestamp> {
        self.waiting().filter(|(other, _)| *other == loss).map(|(_, time)| time).min()
    }

    /// Whether it is the row of a record that another system made after the first scan.
    pub fn came_from_elsewhere(&self) -> bool {
        let mut filled = self.fields.values().filter(|field| !field.is_blank()).peekable();
        filled.peek().is_some()
            && filled.all(|field| field.claimed_in == Sequence::default() && field.time > Timestamp::NEVER)
    }

    /// When its record was made, unless a first scan found that.
    pub fn inserted_after_first_scan(&self) -> Option<Timestamp> {
        let filled = self.fields.values().filter(|field| !field.is_blank());
        filled.map(|field| field.time).min().filter(|time| *time > Timestamp::NEVER)
    }

    /// The time of the newest edit that a restore to before it would have changed, and that is still there.
    pub fn newest_lasting_edit(&self) -> Timestamp {
        let lasting =
            self.fields.values().filter(|field| field.held().is_none() && !field.goes_back_and_forth());
        lasting.map(|field| field.time).max().unwrap_or_default()
    }

    pub fn newest_time(&self) -> Timestamp {
        self.fields.values().map(|field| field.time).max().unwrap_or_default()
    }

    pub fn problems(&self, id: &NativeId) -> Vec<Problem> {
        let problem = |(property, field): (&str, &FieldShadow)| {
            let (kind, message) = field.trouble().cloned()?;
            Some(Problem::new(kind, Some(id.clone()), Some(property.to_owned()), message))
        };
        match self.standing {
            Standing::Linked | Standing::Trusted => self.fields.iter().filter_map(problem).collect(),
            Standing::Suspect => {
                let former_id = self.question.as_ref().and_then(|question| question.former_id.as_ref());
                let message = format!(
                    "the row has changed, with no update logged, as if its ID had been used again{}. It is not synced, \
                     nor is any new row that refers to it; approve this problem if the row that had this ID was edited, \
                     or discard it if this is {}",
                    self.question.as_ref().map(Question::shown).unwrap_or_default(),
                    former_id.map_or("another row".to_owned(), |former_id| format!(
                        "row {former_id} under a new ID, or another row"
                    ))
                );
                vec![Problem::new(ProblemKind::Replaced, Some(id.clone()), None, message)]
            }
            Standing::Missing(_) | Standing::Left | Standing::Local | Standing::Returned { .. } => Vec::new(),
        }
    }
}

#[cfg(test)]
impl Shadow {
    /// That of a linked row which is in step with its record, and whose fields were all last edited at `time`.
    pub fn in_step_with(table: &Table, row: &Row, time: Timestamp) -> Self {
        let values = table.read(row);
        let mut shadow = Self { keys: table.match_keys(&values), ..Self::default() };
        for (field, value) in table.fields.iter().zip(values) {
            let known = shadow.field(&field.property);
            known.mapping = field.fingerprint;
            known.seen = field.seen(row);
            known.agreed = Digest::of(&value.unwrap());
            known.time = time;
        }
        shadow
    }
}
