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
    DiscardLosses {
        system: usize,
        time: i64,
    },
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
    identities: Identities,
    edits: Edits,
    deltas: Vec<Delta>,
    slips: Vec<Slip>,
    approved_cascades: BTreeSet<(usize, Place)>,
    /// By system: when a person has last discarded losses there.
    discards: BTreeMap<usize, i64>,
    last_rest: Option<i64>,
    /// The system, serial and place of each live row at that time.
    in_step: BTreeSet<(usize, usize, Place)>,
}

impl Oracle {
    pub fn new(schema: Schema) -> Self {
        Self {
            schema,
            identities: Identities::default(),
            edits: Edits::default(),
            deltas: Vec::new(),
            slips: Vec::new(),
            approved_cascades: BTreeSet::new(),
            discards: BTreeMap::new(),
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
        // A transaction that was open during a discard has made its losses before that.
        if writes.iter().any(|write| Some(&write.time) <= self.discards.get(&system)) {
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
        let is_merged = self.identities.kin_of(old.origin).len() > 1;
        for (slot, fact) in self.changes(write) {
            let mut edit = Edit::new(system, old, slot, fact, write.time);
            if edit.fact == Fact::Deleted {
                // Deleting one of a record's several rows in a system only unlinks it.
                if is_merged {
                    edit.make_optional();
                }
                let last_rest = self.last_rest;
                let is_unseen = |delta: &&mut Delta| {
                    (delta.system, delta.row) == (system, old.serial) && Some(delta.time) > last_rest
                };
                self.deltas
                    .iter_mut()
                    .filter(is_unseen)
                    .for_each(|delta| delta.standing = Standing::Optional);
            }
            // A move from one row of a record to another is no edit.
            if matches!(edit.fact, Fact::Customer(parent) if self.identities.kin_of(parent).len() > 1) {
                edit.standing = Standing::Optional;
            }
            if edit.fact == Fact::Alive {
                self.note_revival(old.origin, write.time);
            }
            self.edits.add(edit, slot.in_row(old));
        }
        self.note_delta(system, write);
    }

    /// A row that was soft-deleted before morhub saw it is a new row when it comes back.
    fn note_revival(&mut self, origin: Origin, time: i64) {
        let insert = self.identities.inserts.get_mut(&origin).unwrap();
        if insert.held_by.len() == 1 {
            insert.latest = time;
            self.edits.of_mut(origin).iter_mut().for_each(|edit| edit.latest = i64::MAX);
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
            Deed::DiscardLosses { system, time } => {
                self.discards.insert(system, time);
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

    pub fn judge(&mut self, databases: &[Database], state_tables: &[StateTables], now: i64) {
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
