//! Knows what the applications and the operator have done, and from that alone what morhub may do.
//!
//! [`writes`] checks each of morhub's commits, and [`rest`] checks the rows once the hub has come to rest.

mod edits;
mod identities;
mod quantities;
mod rest;
mod slips;
mod writes;

use super::database::Database;
use super::row::{Origin, Place, Row, Write};
use super::schema::{Column, MatchKey, Schema, Table};
use super::state_tables::StateTables;
use crate::simulation::trace::Clock;
use edits::{Edit, Edits, Fact, Slot, Standing};
use identities::{Identities, Insert, Twins};
use morhub_system_adapters::mapping::Native;
use quantities::Delta;
use slips::Slip;
use std::collections::{BTreeMap, BTreeSet};

/// What the operator has done.
#[derive(Clone, Copy, Debug)]
pub enum Deed {
    ApproveLosses(usize),
    DiscardLosses(usize),
    /// Lets the delete of the customer with this key take its orders along.
    ApproveCascade {
        system: usize,
        key: i64,
    },
    Merge(Origin, Origin),
    Erase(Origin),
    Undo {
        system: usize,
        since: i64,
        until: i64,
    },
}

/// Whether morhub had a transaction open in a database when its application committed.
#[derive(Clone, Copy, PartialEq)]
pub enum Morhub {
    AtWork,
    Away,
}

pub struct Oracle {
    schema: Schema,
    clock: Clock,
    identities: Identities,
    edits: Edits,
    deltas: Vec<Delta>,
    slips: Vec<Slip>,
    approved_cascades: BTreeSet<(usize, Place)>,
    /// By system: when a person has last discarded losses there.
    discards: BTreeMap<usize, i64>,
    /// The same for an undo.
    undos: BTreeMap<usize, i64>,
    last_rest: Option<i64>,
    /// The system, serial and place of each live row at that time.
    in_step: BTreeSet<(usize, usize, Place)>,
}

impl Oracle {
    pub fn new(schema: Schema, clock: Clock) -> Self {
        Self {
            schema,
            clock,
            identities: Identities::default(),
            edits: Edits::default(),
            deltas: Vec::new(),
            slips: Vec::new(),
            approved_cascades: BTreeSet::new(),
            discards: BTreeMap::new(),
            undos: BTreeMap::new(),
            last_rest: None,
            in_step: BTreeSet::new(),
        }
    }

    pub fn last_rest(&self) -> Option<i64> {
        self.last_rest
    }

    pub fn was_in_step(&self, system: usize, row: &Row) -> bool {
        self.in_step.contains(&(system, row.serial, row.place))
    }

    pub fn has_twins(&self) -> bool {
        !self.identities.twins.is_empty()
    }

    /// The match key of someone whom a system has yet to get.
    pub fn offer_match_key(&mut self, system: usize, table: Table) -> Option<Native> {
        // What a first scan finds ranks below all edits, and the oracle has no rule for that.
        if self.schema.type_of(table).match_key == MatchKey::None || self.last_rest.is_none() {
            return None;
        }
        let is_fit = |insert: &&mut Insert| {
            insert.table == table && !insert.is_offered && !insert.held_by.contains(&system)
        };
        let insert = self.identities.inserts.values_mut().rfind(is_fit)?;
        insert.is_offered = true;
        Some(insert.email.clone())
    }

    /// Whether a system has had rows of both of two twins, and has deleted one. morhub may then take the other for the
    /// same row, saved anew, and all that differs for edits. Only agreement among the systems is asked of such a record.
    fn may_have_swapped_rows(&self, origins: &[Origin]) -> bool {
        let inserts = &self.identities.inserts;
        let mut twins = self.identities.twins.iter();
        twins.any(|Twins { first, second, .. }| {
            let both = [*first, *second];
            let has_swapped = |system: usize| {
                let is_delete_there = |edit: &Edit| edit.system == system && edit.fact == Fact::Deleted;
                both.iter().all(|origin| inserts[origin].held_by.contains(&system))
                    && self.edits.of(&both).any(is_delete_there)
            };
            both.iter().any(|origin| origins.contains(origin))
                && both.iter().any(|origin| has_swapped(inserts[origin].system))
        })
    }

    fn slots(&self, table: Table) -> Vec<Slot> {
        Slot::all(table, self.schema.type_of(table))
    }

    pub fn note_application_commit(&mut self, system: usize, writes: &[Write], morhub: Morhub) {
        for write in writes {
            match &write.old {
                None => self.note_insert(system, write, morhub),
                Some(old) => self.note_change(system, old, write),
            }
        }
        self.note_slips(system, writes);
        // A discard takes a while. It covers what an open transaction had done before it, and the blank half of an
        // address whose other half is edited meanwhile.
        let discarded = self.discards.get(&system).copied().filter(|time| Some(*time) > self.last_rest);
        let has_half_address = |write: &Write| {
            self.changes(write).iter().any(|(slot, fact)| *slot == Slot::Address && fact.is_loss_in(*slot))
        };
        if discarded
            .is_some_and(|time| writes.iter().any(|write| write.time <= time || has_half_address(write)))
        {
            self.note_discard(system);
        }
    }

    fn note_insert(&mut self, system: usize, write: &Write, morhub: Morhub) {
        let row = write.row();
        let email = row.cells[Column::Email].clone();
        let first = self.identities.inserts.iter().find(|(_, insert)| insert.email == email);
        let twins = first.map(|(first, insert)| Twins {
            first: *first,
            second: row.origin,
            is_raced: morhub == Morhub::AtWork || insert.held_by.contains(&system),
        });
        self.identities.twins.extend(twins);
        let table = row.place.table;
        let held_by = [system].into();
        let insert = Insert {
            table,
            system,
            time: write.time,
            latest: write.time,
            email,
            held_by,
            is_offered: twins.is_some(),
        };
        self.identities.inserts.insert(row.origin, insert);
        for slot in self.slots(table) {
            let fact = slot.in_row(row);
            if fact != Fact::Blank {
                // A new row is dated after the newest delete that its adapter has seen when it is captured.
                let edit = Edit { latest: i64::MAX, ..Edit::new(system, row, slot, fact, write.time) };
                self.edits.add(edit, Fact::Blank);
            }
        }
        self.note_delta(system, write);
    }

    fn note_change(&mut self, system: usize, old: &Row, write: &Write) {
        if write.changed_columns().contains(&Column::Customer) {
            self.edits.note_logged(system, old, Slot::Column(Column::Customer), write.time);
        }
        for (slot, fact) in self.changes(write) {
            let mut edit = Edit::new(system, old, slot, fact, write.time);
            if self.may_not_count(&edit) {
                edit.make_optional();
            }
            edit.latest = self.latest_time(&edit, old);
            match edit.fact {
                Fact::Deleted => self.note_delete(system, old),
                Fact::Alive => {
                    self.edits.note_revival(system, old);
                    self.note_revival(old.origin, write.time);
                    self.note_revival_during_undo(system, old);
                }
                _ => {}
            }
            self.edits.add(edit, slot.in_row(old));
        }
        self.note_delta(system, write);
    }

    fn may_not_count(&self, edit: &Edit) -> bool {
        let has_kin = |origin| self.identities.kin_of(origin).len() > 1;
        match edit.fact {
            // Deleting one of a record's several rows in a system only unlinks it.
            Fact::Deleted => has_kin(edit.origin),
            // It may be a move from one row of a record to another, or to a row that morhub has never seen.
            Fact::Customer(parent) => {
                has_kin(parent) || self.edits.of(&[parent]).any(|other| other.fact == Fact::Deleted)
            }
            // It may be part of a new row's first value, which is not added to its record's.
            _ => edit.slot == Slot::Quantity && has_kin(edit.origin),
        }
    }

    /// While its transaction was open, another system may have claimed what the row showed already. morhub writes nothing
    /// for such a claim, so no lock keeps it out, and the edit counts as made over it.
    fn latest_time(&self, edit: &Edit, old: &Row) -> i64 {
        let kin = self.identities.kin_of(edit.origin);
        let is_replaced = |other: &&Edit| other.slot == edit.slot || edit.slot == Slot::Existence;
        let is_shown = |other: &&Edit| match (&other.fact, other.slot.in_row(old)) {
            (Fact::Customer(one), Fact::Customer(shown)) => self.identities.kin_of(*one).contains(&shown),
            (fact, shown) => *fact == shown,
        };
        let arrived = self
            .edits
            .of(&kin)
            .filter(|other| other.system != edit.system)
            .filter(is_replaced)
            .filter(is_shown);
        arrived.map(|other| other.latest.min(self.clock.now()) + 1).fold(edit.time, i64::max)
    }

    /// morhub may never see the row's last changes, nor the row itself, and a reference to that is no edit.
    fn note_delete(&mut self, system: usize, row: &Row) {
        for delta in &mut self.deltas {
            if (delta.system, delta.row) == (system, row.serial) && Some(delta.time) > self.last_rest {
                delta.standing = Standing::Optional;
            }
        }
        if self.identities.inserts[&row.origin].held_by.len() == 1 {
            self.edits
                .all_mut()
                .filter(|edit| edit.fact == Fact::Customer(row.origin))
                .for_each(Edit::make_optional);
        }
    }

    /// A row that was soft-deleted before morhub saw it is a new row when it comes back.
    fn note_revival(&mut self, origin: Origin, time: i64) {
        let insert = self.identities.inserts.get_mut(&origin).unwrap();
        if insert.held_by.len() == 1 {
            insert.latest = time;
            self.edits.of_mut(origin).iter_mut().for_each(|edit| edit.latest = i64::MAX);
        }
    }

    /// The edits that wait in a soft-deleted row are sent when it comes back. An undo that its adapter has yet to hear
    /// of then comes too late for them.
    fn note_revival_during_undo(&mut self, system: usize, row: &Row) {
        if self.undos.get(&system).copied() <= self.last_rest {
            return;
        }
        for edit in self.edits.of_mut(row.origin) {
            if (edit.system, edit.row, edit.standing) == (system, row.serial, Standing::Withdrawn) {
                edit.standing = Standing::Optional;
            }
        }
        for delta in &mut self.deltas {
            if (delta.system, delta.row, delta.standing) == (system, row.serial, Standing::Withdrawn) {
                delta.standing = Standing::Optional;
            }
        }
    }

    /// What a write gives the slots that it changes.
    fn changes(&self, write: &Write) -> Vec<(Slot, Fact)> {
        let Some(new) = &write.new else { return vec![(Slot::Existence, Fact::Deleted)] };
        let slots = self.slots(new.place.table).into_iter().chain([Slot::Existence]);
        let mut changes = Vec::from_iter(slots.map(|slot| (slot, slot.in_row(new))));
        changes.retain(|(slot, fact)| write.old.as_ref().is_none_or(|old| slot.in_row(old) != *fact));
        changes
    }

    fn note_delta(&mut self, system: usize, write: &Write) {
        let Some(new) = &write.new else { return };
        let stock = |row: &Row| row.cells[Column::Stock].integer().unwrap_or(0);
        let amount = stock(new) - write.old.as_ref().map_or(0, stock);
        let standing = Standing::Owed;
        self.deltas.push(Delta {
            system,
            row: new.serial,
            origin: new.origin,
            time: write.time,
            amount,
            standing,
        });
    }

    fn note_slips(&mut self, system: usize, writes: &[Write]) {
        let mut lost = BTreeMap::<(Table, Slot), Vec<Origin>>::new();
        for write in writes {
            let Some(old) = write.old.as_ref().filter(|old| self.was_in_step(system, old)) else { continue };
            for (slot, fact) in self.changes(write) {
                if slot != Slot::Address && matches!(fact, Fact::Blank | Fact::Deleted) {
                    lost.entry((old.place.table, slot)).or_default().push(old.origin);
                }
            }
        }
        for ((table, slot), origins) in lost {
            let table_size = self.identities.inserts.values().filter(|insert| insert.table == table).count();
            let slip = Slip { system, slot, origins, table_size };
            if slip.must_be_held(slip.origins.len()) {
                self.slips.push(slip);
            }
        }
    }

    pub fn note_deed(&mut self, deed: Deed) {
        match deed {
            Deed::ApproveLosses(system) => self.slips.retain(|slip| slip.system != system),
            Deed::DiscardLosses(system) => {
                self.discards.insert(system, self.clock.now());
                self.note_discard(system);
            }
            Deed::ApproveCascade { system, key } => {
                self.approved_cascades.insert((system, Place { table: Table::Customer, key }));
            }
            Deed::Merge(one, other) => self.note_merge(one, other),
            Deed::Erase(origin) => self.identities.erase(origin),
            Deed::Undo { system, since, until } => self.note_undo(system, since, until),
        }
    }

    /// A delete that is on its way may now be of one of several rows, and a new reference may be to the same record.
    fn note_merge(&mut self, one: Origin, other: Origin) {
        self.identities.join(one, other);
        let kin = self.identities.kin_of(one);
        let last_rest = self.last_rest;
        for edit in self.edits.all_mut().filter(|edit| Some(edit.time) > last_rest) {
            match edit.fact {
                Fact::Deleted if kin.contains(&edit.origin) => edit.make_optional(),
                Fact::Customer(parent) if kin.contains(&parent) => edit.make_optional(),
                _ => {}
            }
        }
    }

    /// The oracle does not know which of a system's losses the brake has held.
    fn note_discard(&mut self, system: usize) {
        let last_rest = self.last_rest;
        for edit in self.edits.all_mut().filter(|edit| edit.system == system && Some(edit.time) > last_rest) {
            if edit.fact.is_loss_in(edit.slot) || edit.standing == Standing::Replaced {
                edit.make_optional();
            }
        }
    }

    /// A record that was made in the window keeps what it was made with, or is deleted if nobody else has edited it.
    fn note_undo(&mut self, system: usize, since: i64, until: i64) {
        self.undos.insert(system, self.clock.now());
        let inserts = self.identities.inserts.iter();
        let made = inserts.filter(|(_, insert)| insert.system == system && insert.latest > since);
        let made = BTreeSet::from_iter(made.map(|(origin, _)| *origin));
        let undone = |origin| if made.contains(&origin) { Standing::Optional } else { Standing::Withdrawn };
        for edit in self.edits.all_mut().filter(|edit| edit.system == system && edit.time > since) {
            edit.standing = undone(edit.origin);
        }
        for delta in self.deltas.iter_mut().filter(|delta| delta.system == system && delta.time > since) {
            delta.standing = undone(delta.origin);
        }
        for origin in made {
            let kin = self.identities.kin_of(origin);
            let is_own = self.edits.of(&kin).all(|edit| edit.system == system);
            let is_certain = is_own && kin.len() == 1 && self.identities.inserts[&origin].time > since;
            let standing = if is_certain { Standing::Owed } else { Standing::Optional };
            let edits = self.edits.of_mut(origin);
            let (slot, fact) = (Slot::Existence, Fact::Deleted);
            edits.push(Edit { slot, fact, time: until, latest: until, standing, ..edits[0].clone() });
        }
    }

    pub fn check_morhub_commit(&mut self, system: usize, writes: &[Write]) {
        for write in Write::net_effect(writes) {
            writes::check(self, system, &write);
        }
    }

    pub fn judge(&mut self, databases: &[Database], state_tables: &[StateTables]) {
        let now = self.clock.now();
        self.edits.note_rest(now);
        rest::check(self, databases, state_tables);
        self.slips.clear();
        self.approved_cascades.clear();
        self.last_rest = Some(now);
        self.in_step.clear();
        for (system, db) in databases.iter().enumerate() {
            let live = db.committed_rows().filter(|row| !row.is_soft_deleted());
            self.in_step.extend(live.map(|row| (system, row.serial, row.place)));
        }
    }
}
