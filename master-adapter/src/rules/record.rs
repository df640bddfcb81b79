//! A record's current state, and the log entry that each change to it leaves. Pure.

use crate::rules::absence::Absence;
use crate::rules::claim::{Claim, Rules};
use crate::rules::conflict;
use crate::rules::conflict::Rival;
use crate::rules::milestones;
use crate::rules::quantity::{Reservation, Tallies};
use crate::rules::regrouping::{How, Regrouping};
use morhub_schemas::inventory::{Kept, KeptShadow, ShownRow};
use morhub_schemas::wire::{Place, Placement};
use morhub_schemas::{
    DELETED, Digest, Event, NativeId, Offset, RecordId, RequestResult, Source, Status, Timestamp, Udm, Value,
    is_default, millis, set, slot, text_of,
};
use morhub_xref::{Candidate, Cause, Identity, Links, MatchKey, Part, match_keys};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The store packs the fields that every record has, and writes only the others as JSON. Format 1 has all as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(default = "no_id", skip_serializing)]
    pub id: RecordId,
    #[serde(rename = "type", default, skip_serializing)]
    pub type_name: String,
    /// Each property's winning claim, with the log entry that holds it. The newest delete is one too.
    #[serde(default, skip_serializing)]
    pub winners: BTreeMap<String, (Claim, Offset)>,
    /// The time of its newest edit, whether or not that won.
    #[serde(default, skip_serializing, deserialize_with = "millis::deserialize")]
    pub edited: Timestamp,
    #[serde(default, skip_serializing)]
    pub links: Links,
    /// References to rows that are not known yet. Their values are still native IDs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parked: Vec<Parked>,
    /// Systems whose first scan found it after it was deleted. They are not told of the delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<String>,
    /// Systems whose row of it has left the rows that they sync. They get no other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
    /// Systems that had a row of it when they were uninstalled. They get no other until a person has said so.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub absences: BTreeMap<String, Absence>,
    /// By uninstalled system: what its row showed when it was uninstalled.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inventories: BTreeMap<String, ShownRow>,
    /// By uninstalled system: its rows, in case they are outside `where` when it is installed again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kept_shadows: BTreeMap<String, Vec<KeptShadow>>,
    /// The time of the newest claim that takes back a soft delete.
    #[serde(default, with = "millis", skip_serializing_if = "is_default")]
    pub restored: Timestamp,
    /// What each program last said of each property, and when, against which its next snapshot is compared.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub said: BTreeMap<String, BTreeMap<String, (Digest, Timestamp)>>,
    /// How far each row's changes to a quantity have been counted, by property and system.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tallies: Tallies,
    /// Its reservations, and the requests that wait for one, oldest first.
    #[serde(rename = "holds", default, skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<Reservation>,
    /// The records that have been merged into it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// The record that it has been merged into.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_into: Option<RecordId>,
    /// The records that it has been split out of, whose histories have its values too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub split_from: Vec<RecordId>,
    /// If it began as a wrongly matched row of the first record in `split_from`: that row's system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub matched_in: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regrouped: Option<Regrouping>,
    /// Unlike `regrouped`, this is kept only by the record that was merged away or split out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Box<Placement>>,
    /// The losers of its conflicts that nobody has judged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Rival>,
    /// Its newest delete is in conflict with an edit, and nobody has judged that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubts_delete: bool,
    /// Once it is erased: the match keys that it had, which are hashes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erased: Option<BTreeSet<String>>,
    /// See [`milestones`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub milestones: Vec<Offset>,
    #[serde(default, skip_serializing)]
    pub version: Version,
    /// The entry that made the record.
    #[serde(default, skip_serializing)]
    pub first: Offset,
    /// The entry that made `version`.
    #[serde(default, skip_serializing)]
    pub offset: Offset,
    /// The newest entry of its history, and the master's time of that entry.
    #[serde(default, skip_serializing)]
    pub last: Offset,
    #[serde(default, skip_serializing, deserialize_with = "millis::deserialize")]
    pub last_at: Timestamp,
}

fn no_id() -> RecordId {
    RecordId::from_bytes([0; 16])
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub property: String,
    pub target: String,
    pub claim: Claim,
    /// A stronger claim has come, so it waits only for its place in the history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub beaten: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Version {
    pub number: u64,
    /// The next change makes a new version even if it changes no value.
    #[serde(skip)]
    pub is_due: bool,
    #[serde(default)]
    pub deleted: bool,
    pub merged_into: Option<RecordId>,
    pub changed: Vec<String>,
}

/// One step of a record's history. Entries are chained, so history is written in log order and an edit
/// costs the same however long that history is.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Entry {
    #[serde(skip)]
    pub offset: Offset,
    pub previous: Offset,
    /// The master's time. It grows strictly along a chain.
    #[serde(deserialize_with = "millis::deserialize")]
    pub at: Timestamp,
    /// Claims that became their property's value here.
    #[serde(default)]
    pub won: BTreeMap<String, Claim>,
    #[serde(default)]
    pub lost: BTreeMap<String, Claim>,
    /// Earlier claims that no longer count, by their entry and property.
    #[serde(default)]
    pub withdrawn: Vec<(Offset, String)>,
    /// `won` holds older claims, which a withdrawal or a change of rules has put in front.
    #[serde(default)]
    pub restated: bool,
    #[serde(default)]
    pub published: Option<Published>,
}

/// What it takes to rebuild the UDM of the version that an entry made.
#[derive(Clone, Debug, Deserialize)]
pub struct Published {
    pub event: Event,
    pub version: Version,
    pub links: Links,
    /// The earlier entries that hold the other winners.
    pub holders: BTreeMap<String, Offset>,
    /// See [`milestones`].
    #[serde(default)]
    pub milestones: Vec<Offset>,
}

impl Entry {
    /// Whether every system must hear of it. A new winner with the old value counts: an edit made over
    /// that value has to be dated after it.
    pub fn concerns_everyone(&self) -> bool {
        !self.won.is_empty() || self.published.is_some()
    }

    /// Whether it is in its record's chain, and not just word to one system.
    pub fn is_history(&self) -> bool {
        self.concerns_everyone() || !self.lost.is_empty() || !self.withdrawn.is_empty()
    }
}

impl Record {
    pub fn new(id: RecordId, type_name: &str) -> Self {
        Self {
            id,
            type_name: type_name.to_owned(),
            winners: BTreeMap::new(),
            edited: Timestamp::NEVER,
            links: Links::default(),
            parked: Vec::new(),
            spared: Vec::new(),
            left: Vec::new(),
            absences: BTreeMap::new(),
            inventories: BTreeMap::new(),
            kept_shadows: BTreeMap::new(),
            restored: Timestamp::NEVER,
            said: BTreeMap::new(),
            tallies: Tallies::new(),
            reservations: Vec::new(),
            parts: Vec::new(),
            merged_into: None,
            split_from: Vec::new(),
            matched_in: None,
            regrouped: None,
            placement: None,
            rivals: Vec::new(),
            doubts_delete: false,
            erased: None,
            milestones: Vec::new(),
            version: Version::default(),
            first: Offset::default(),
            offset: Offset::default(),
            last: Offset::default(),
            last_at: Timestamp::NEVER,
        }
    }

    /// Whether it has been made, and is not deleted.
    pub fn is_alive(&self) -> bool {
        self.version.number > 0 && !self.version.deleted
    }

    pub fn close_link(&mut self, system: &str, row: &NativeId) {
        self.links.close(system, row);
        for part in &mut self.parts {
            part.rows.close(system, row);
        }
    }

    /// Drops what it knows of a system that has no row of it.
    pub fn forget(&mut self, system: &str) {
        self.parked.retain(|parked| parked.claim.system != system);
        self.spared.retain(|other| other != system);
        self.left.retain(|other| other != system);
        self.absences.remove(system);
        self.said.remove(system);
    }

    pub fn value(&self, property: &str) -> &Value {
        self.winner(property).map_or(&Value::Null, |claim| &claim.value)
    }

    pub fn winner(&self, property: &str) -> Option<&Claim> {
        self.winners.get(property).map(|(claim, _)| claim)
    }

    pub fn match_keys(&self, rules: Rules) -> Vec<MatchKey> {
        match_keys(&self.type_name, rules.declared, |name| self.winner(name).map(|claim| &claim.value))
    }

    pub fn as_candidate(&self) -> Candidate<'_> {
        Candidate { id: self.id, links: &self.links, erased_at: self.erased.is_some().then(|| self.gone()) }
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity {
            id: self.id,
            type_name: &self.type_name,
            is_alive: self.is_alive(),
            links: &self.links,
            parts: &self.parts,
        }
    }

    /// The time of its newest delete.
    pub fn gone(&self) -> Timestamp {
        self.winner(DELETED).map_or(Timestamp::NEVER, |claim| claim.time)
    }

    pub fn values(&self) -> impl Iterator<Item = (&String, &Claim)> {
        self.winners.iter().filter(|(name, _)| *name != DELETED).map(|(name, (claim, _))| (name, claim))
    }

    pub fn owner(&self, rules: Rules) -> Option<RecordId> {
        if self.merged_into.is_some() {
            return None;
        }
        RecordId::in_value(self.value(rules.declared.owner()?))
    }

    pub fn absence_in(&self, system: &str) -> Option<&Absence> {
        if self.links.rows_in(system).is_empty() { self.absences.get(system) } else { None }
    }

    pub fn is_only_in(&self, system: &str) -> bool {
        self.links.by_system().len() == 1 && !self.links.rows_in(system).is_empty()
    }

    /// Notes that its next version is the outcome of a merge or an unmerge.
    pub fn regroup(&mut self, how: How) {
        self.regrouped = Some(Regrouping { version: self.version.number + 1, how });
    }

    pub fn was_last(&self, how: How) -> bool {
        self.regrouped.is_some_and(|last| last.how == how)
    }

    pub fn place(&mut self, place: Place, now: Timestamp) {
        let next = self.placed_at().plus(1);
        // A merge that only follows from another happens again when that one is repeated, and must not then
        // outdate a person's later unmerge.
        let follows = matches!(place, Place::Merged { cause: Cause::MatchKey, .. });
        let time = if follows { next } else { now.max(next) };
        let placement = Placement { type_name: self.type_name.clone(), record: self.id, time, place };
        self.placement = Some(Box::new(placement));
    }

    pub fn placed_at(&self) -> Timestamp {
        self.placement.as_ref().map_or(Timestamp::NEVER, |placement| placement.time)
    }

    /// A value can be guessed from its hash, so an erased record keeps no more of a shadow than it has anyway.
    pub fn strip_kept_shadows(&mut self) {
        let Some(keys) = &self.erased else { return };
        for shadow in self.kept_shadows.values_mut().flatten() {
            shadow.kept = Kept::Keys(keys.iter().cloned().collect());
        }
    }

    /// Takes new claims, as the log entry at `offset`.
    pub fn revise(
        &mut self,
        rules: Rules,
        claims: BTreeMap<String, Claim>,
        offset: Offset,
        now: Timestamp,
    ) -> Entry {
        let mut entry = Entry::default();
        if self.erased.is_some() {
            // Nothing brings an erased record or its values back.
            return self.enter(rules, entry, Vec::new(), offset, now);
        }
        for (property, claim) in claims {
            if property != DELETED {
                self.edited = self.edited.max(if claim.void { Timestamp::NEVER } else { claim.edited() });
            } else if claim.restores(&property) {
                self.edited = self.edited.max(claim.time);
                self.restored = self.restored.max(claim.time);
            }
            // Its sender needs a value to put back, even where there has been none.
            if claim.void && self.winner(&property).is_none() {
                entry.won.insert(property.clone(), Claim::blank());
            }
            match rules.resolve(&property, &claim, self.winner(&property)) {
                Some(claim) => entry.won.insert(property, claim),
                None => entry.lost.insert(property, claim),
            };
        }
        self.enter(rules, entry, Vec::new(), offset, now)
    }

    /// Replaces the winners with `entry.won`, which other rules or fewer claims have made of its history.
    pub fn restate(&mut self, rules: Rules, mut entry: Entry, offset: Offset, now: Timestamp) -> Entry {
        let dropped = self.winners.extract_if(.., |property, _| !entry.won.contains_key(property));
        let dropped = dropped.map(|(property, _)| property).filter(|property| property != DELETED).collect();
        entry.won.retain(|property, claim| self.winner(property) != Some(claim));
        self.enter(rules, Entry { restated: true, ..entry }, dropped, offset, now)
    }

    fn enter(
        &mut self,
        rules: Rules,
        mut entry: Entry,
        mut changed: Vec<String>,
        offset: Offset,
        now: Timestamp,
    ) -> Entry {
        for (property, claim) in &entry.won {
            let before = self.winners.insert(property.clone(), (claim.clone(), offset));
            let replaced = before.as_ref().map(|(before, _)| before);
            self.rivals.retain(|rival| rival.property != *property || !rival.ends_with(replaced, claim));
            if property != DELETED && before.map_or(Value::Null, |(claim, _)| claim.value) != claim.value {
                changed.push(property.clone());
            }
        }
        let deleted = self.gone() > self.edited || self.merged_into.is_some();
        if deleted {
            self.absences.clear();
        } else {
            self.spared.clear();
        }
        if self.doubts_delete && conflict::edit_against_delete(self, rules).is_none() {
            self.doubts_delete = false;
        }
        let winner = |property: &str| self.winners.get(property).map(|(claim, _)| claim);
        for parked in &mut self.parked {
            parked.beaten = !rules.beats(&parked.property, &parked.claim, winner(&parked.property));
        }
        let is_other = deleted != self.version.deleted || self.merged_into != self.version.merged_into;
        if self.version.number == 0 || self.version.is_due || !changed.is_empty() || is_other {
            entry.published = Some(self.publish(changed, deleted, offset));
        }
        if entry.is_history() {
            entry.previous = self.last;
            entry.at = now.max(self.last_at.plus(1));
            self.last = offset;
            self.last_at = entry.at;
        }
        entry
    }

    fn publish(&mut self, changed: Vec<String>, deleted: bool, offset: Offset) -> Published {
        let event = match (!self.is_alive(), deleted) {
            _ if self.merged_into.is_some() => Event::Merged,
            (_, true) => Event::Deleted,
            (true, false) => Event::Created,
            (false, false) => Event::Updated,
        };
        if self.version.number == 0 {
            self.first = offset;
        }
        self.version = Version {
            number: self.version.number + 1,
            is_due: false,
            deleted,
            merged_into: self.merged_into,
            changed,
        };
        self.offset = offset;
        let earlier = self.winners.iter().filter(|(name, (_, holder))| *holder != offset && *name != DELETED);
        let holders = earlier.map(|(name, (_, holder))| (name.clone(), *holder)).collect();
        let milestones = milestones::pass(&mut self.milestones, self.version.number, offset);
        Published { event, version: self.version.clone(), links: self.links.clone(), holders, milestones }
    }

    /// What came of the claims in an entry that has just been made.
    pub fn result(&self, id: Option<String>, entry: &Entry, rejection: Option<String>) -> RequestResult {
        let stands = |property: &str, claim: &Claim| match property {
            DELETED => claim.value == Value::Bool(self.version.deleted),
            _ => {
                !self.version.deleted
                    && self.winner(property).is_some_and(|winner| winner.value == claim.value)
            }
        };
        let claims = entry.won.iter().chain(&entry.lost);
        let beaten = Vec::from_iter(
            claims
                .filter(|(property, claim)| !stands(property, claim))
                .map(|(property, _)| slot::field(property)),
        );
        let mut names = beaten.clone();
        names.dedup();
        let reason =
            (!names.is_empty()).then(|| format!("a stronger claim stands against {}", names.join(", ")));
        let status = match beaten.len() {
            _ if rejection.is_some() => Status::Rejected,
            0 => Status::Applied,
            count if count < entry.won.len() + entry.lost.len() => Status::Partial,
            _ => Status::Superseded,
        };
        RequestResult {
            id,
            status,
            reason: rejection.or(reason).map(Into::into),
            record: Some(self.id),
            version: Some(self.version.number),
            waiting: None,
        }
    }

    pub fn udm(&self) -> Udm {
        let changed = BTreeSet::from_iter(self.version.changed.iter().map(|name| slot::property(name)));
        let source = |claim: &Claim| Source { system: claim.system.clone(), time: claim.time };
        let sets = Vec::from_iter(self.set_names().into_iter().map(|name| (name.to_owned(), self.set(name))));
        let singles = || self.values().filter(|(name, _)| !slot::is_member(name));
        let filled = sets.iter().filter(|(_, members)| !set::members(members).is_empty());
        let content =
            singles().map(|(name, claim)| (name, &claim.value)).chain(filled.map(|(name, set)| (name, set)));
        let mut udm = Udm {
            type_name: self.type_name.clone(),
            id: self.id,
            version: self.version.number,
            offset: self.offset,
            hash: Udm::hash(self.version.deleted, content),
            deleted: self.version.deleted,
            merged_into: self.version.merged_into,
            erased: self.erased.is_some(),
            properties: BTreeMap::new(),
            reserved: BTreeMap::new(),
            changed: changed.into_iter().map(str::to_owned).collect(),
            sources: BTreeMap::new(),
            links: self.links.by_system().clone(),
        };
        for (name, claim) in singles() {
            udm.show(name, &claim.value, source(claim));
        }
        for (name, members) in &sets {
            let claims = self.member_winners(name).map(|(_, (claim, _))| claim);
            if let Some(newest) = claims.max_by_key(|claim| claim.time) {
                udm.show(name, members, source(newest));
            }
        }
        udm
    }
}

impl Parked {
    pub fn row(&self) -> NativeId {
        NativeId(text_of(&self.claim.value))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::rules::claim::tests::{claim, config};
    use morhub_schemas::Origin;

    /// Plays edits of (property, time, value), all arriving in the same millisecond.
    pub fn play(edits: &[(&str, i64, &str)]) -> (Record, Vec<Entry>) {
        let config = config();
        let mut record = Record::new("00000000-0000-7000-8000-000000000001".parse().unwrap(), "customer");
        let entries = edits.iter().zip(1..).map(|(&(property, time, value), offset)| {
            let claims = [(property.to_owned(), claim("crm", Origin::Edit, time, value))];
            record.revise(Rules::of(&config, "customer"), claims.into(), Offset(offset), Timestamp(1000))
        });
        let entries = entries.collect();
        (record, entries)
    }

    #[test]
    fn unchanged_content_makes_no_version() {
        let (record, entries) = play(&[("phone", 10, "a"), ("phone", 20, "a"), ("phone", 5, "b")]);
        assert_eq!(record.version.number, 1);
        assert_eq!(Vec::from_iter(entries.iter().map(Entry::concerns_everyone)), [true, true, false]);
    }

    #[test]
    fn the_later_of_a_delete_and_an_edit_wins() {
        let (record, entries) =
            play(&[("phone", 10, "a"), (DELETED, 30, ""), ("city", 40, "x"), (DELETED, 35, "")]);
        let events = entries.iter().map(|entry| entry.published.as_ref().map(|published| published.event));
        assert_eq!(
            Vec::from_iter(events),
            [Some(Event::Created), Some(Event::Deleted), Some(Event::Created), None]
        );
        assert_eq!(record.udm().properties.len(), 2);
    }
}
