//! Every edit that an application has committed, and whether morhub owes it to the others.
//!
//! morhub logs no values, so it cannot see an edit that is replaced before it looks, and the oracle does not know when it
//! looks. So some edits must count, and of others either outcome is right.

use super::super::row::{Origin, Row};
use super::super::schema::{Column, Table, Type};
use morhub_system_adapters::mapping::Native;
use std::collections::{BTreeMap, BTreeSet};

/// What wins or loses as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Column(Column),
    /// Street and city, where they are a group.
    Address,
    Quantity,
    Existence,
}

impl Slot {
    /// Those that hold a row's values.
    pub fn all(table: Table, declared: Type) -> Vec<Self> {
        let mut slots = Vec::from_iter(Column::mapped(table).iter().map(|column| match column {
            Column::Street | Column::City if declared.has_group => Self::Address,
            Column::Stock if declared.has_quantity => Self::Quantity,
            other => Self::Column(*other),
        }));
        slots.dedup();
        slots
    }

    pub fn in_row(self, row: &Row) -> Fact {
        let cells = |columns: &[Column]| {
            Fact::of_cells(columns.iter().map(|column| row.cells[*column].clone()).collect())
        };
        match self {
            Self::Column(Column::Customer) => row.customer.map_or(Fact::Blank, Fact::Customer),
            Self::Column(column) => cells(&[column]),
            Self::Address => cells(&[Column::Street, Column::City]),
            Self::Quantity => cells(&[Column::Stock]),
            Self::Existence if row.is_soft_deleted() => Fact::Deleted,
            Self::Existence => Fact::Alive,
        }
    }
}

/// What a slot holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Blank,
    Cells(Vec<Native>),
    Customer(Origin),
    Alive,
    Deleted,
}

impl Fact {
    fn of_cells(cells: Vec<Native>) -> Self {
        if cells.iter().all(|cell| *cell == Native::Null) { Self::Blank } else { Self::Cells(cells) }
    }

    /// Whether the brake may hold an edit that gives this to a slot.
    pub fn is_loss_in(&self, slot: Slot) -> bool {
        match self {
            Self::Blank | Self::Deleted => true,
            Self::Cells(cells) => slot == Slot::Column(Column::Email) || cells.contains(&Native::Null),
            Self::Customer(_) | Self::Alive => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Only a newer edit may take its place.
    Owed,
    /// morhub may never have seen it, or a person may have taken it back.
    Optional,
    /// Its application has replaced it. It may show for a while, and cannot be the last word.
    Replaced,
    Withdrawn,
}

#[derive(Clone, Debug)]
pub struct Edit {
    pub system: usize,
    /// The serial of the row in which it was made.
    pub row: usize,
    pub origin: Origin,
    pub slot: Slot,
    pub fact: Fact,
    pub time: i64,
    /// The latest time that morhub may give it.
    pub latest: i64,
    pub standing: Standing,
    /// morhub has certainly looked at its row since.
    pub is_looked_at: bool,
}

impl Edit {
    pub fn new(system: usize, row: &Row, slot: Slot, fact: Fact, time: i64) -> Self {
        Self {
            system,
            row: row.serial,
            origin: row.origin,
            slot,
            fact,
            time,
            latest: time,
            standing: Standing::Owed,
            is_looked_at: false,
        }
    }

    /// From now on it may count or not.
    pub fn make_optional(&mut self) {
        if self.standing != Standing::Withdrawn {
            self.standing = Standing::Optional;
        }
    }
}

#[derive(Default)]
pub struct Edits {
    by_origin: BTreeMap<Origin, Vec<Edit>>,
    /// For a system, a row's serial and a slot: all that morhub may have seen there last.
    maybe_seen: BTreeMap<(usize, usize, Slot), Vec<Fact>>,
    /// The systems and serials of the rows that show an address which a person has taken back. morhub writes nothing
    /// to the rows of a deleted record, so that can last.
    unrestored: BTreeSet<(usize, usize)>,
    /// For a system and a row's serial: the addresses that its application has replaced there.
    former_addresses: BTreeMap<(usize, usize), Vec<Fact>>,
}

impl Edits {
    pub fn of<'a>(&'a self, origins: &'a [Origin]) -> impl Iterator<Item = &'a Edit> + Clone {
        origins.iter().filter_map(|origin| self.by_origin.get(origin)).flatten()
    }

    pub fn of_mut(&mut self, origin: Origin) -> &mut Vec<Edit> {
        self.by_origin.entry(origin).or_default()
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Edit> {
        self.by_origin.values_mut().flatten()
    }

    /// `replaced` is what the slot held before.
    pub fn add(&mut self, mut edit: Edit, replaced: Fact) {
        let restored =
            if edit.slot == Slot::Address { self.restored_addresses(&edit, &replaced) } else { Vec::new() };
        let maybe_seen = self.maybe_seen.entry((edit.system, edit.row, edit.slot)).or_default();
        maybe_seen.push(replaced);
        if maybe_seen.contains(&edit.fact) {
            edit.standing = Standing::Optional;
        }
        let unblanked =
            if edit.slot == Slot::Address { unblanked(&edit.fact, maybe_seen) } else { Vec::new() };
        for earlier in self.unseen_in_row(edit.system, edit.origin, edit.row) {
            if earlier.slot == edit.slot {
                earlier.standing = Standing::Replaced;
            } else if edit.fact == Fact::Deleted {
                earlier.make_optional();
            } else if earlier.fact == Fact::Alive {
                // A row's return is dated after all the edits that are captured with it.
                earlier.latest = earlier.latest.max(edit.latest.saturating_add(1));
            }
        }
        for fact in unblanked {
            self.of_mut(edit.origin).push(Edit { fact, standing: Standing::Replaced, ..edit.clone() });
        }
        for fact in restored {
            self.of_mut(edit.origin).push(Edit { fact, standing: Standing::Optional, ..edit.clone() });
        }
        self.of_mut(edit.origin).push(edit);
    }

    /// What an edit of a street or city claims if a person has taken back the other half, which the row still shows:
    /// that half's former value.
    fn restored_addresses(&mut self, edit: &Edit, replaced: &Fact) -> Vec<Fact> {
        self.former_addresses.entry((edit.system, edit.row)).or_default().push(replaced.clone());
        let is_taken_back = |other: &Edit| {
            (other.system, other.row, other.slot) == (edit.system, edit.row, Slot::Address)
                && other.fact == *replaced
                && other.is_looked_at
                && matches!(other.standing, Standing::Optional | Standing::Withdrawn)
        };
        if self.of(&[edit.origin]).any(is_taken_back) {
            self.unrestored.insert((edit.system, edit.row));
        }
        if !self.unrestored.contains(&(edit.system, edit.row)) {
            return Vec::new();
        }
        let mut facts = Vec::new();
        for unedited in (0..2).filter(|at| half(&edit.fact, *at) == half(replaced, *at)) {
            for former in &self.former_addresses[&(edit.system, edit.row)] {
                let mut cells = vec![half(&edit.fact, 0), half(&edit.fact, 1)];
                cells[unedited] = half(former, unedited);
                facts.push(Fact::of_cells(cells));
            }
        }
        facts.retain(|fact| *fact != edit.fact);
        facts
    }

    fn unseen_in_row(
        &mut self,
        system: usize,
        origin: Origin,
        row: usize,
    ) -> impl Iterator<Item = &mut Edit> {
        let edits = self.of_mut(origin).iter_mut();
        edits.filter(move |edit| edit.system == system && edit.row == row && !edit.is_looked_at)
    }

    /// A column has been logged as changed, if only to follow its parent's key. That dates any edit of it that is unread.
    pub fn note_logged(&mut self, system: usize, row: &Row, slot: Slot, time: i64) {
        for edit in self.unseen_in_row(system, row.origin, row.serial).filter(|edit| edit.slot == slot) {
            edit.latest = edit.latest.max(time);
        }
    }

    /// A change to a quantity that has waited in a soft-deleted row is counted, and so dated, when the row comes back.
    pub fn note_revival(&mut self, system: usize, row: &Row) {
        for edit in self.of_mut(row.origin) {
            let is_in_row = edit.system == system && edit.row == row.serial;
            if is_in_row && edit.slot == Slot::Quantity && edit.standing != Standing::Owed {
                edit.latest = i64::MAX;
            }
        }
    }

    /// morhub has written a slot, which it does only after capturing it.
    pub fn note_look(&mut self, system: usize, row: &Row, slot: Slot) {
        self.maybe_seen.remove(&(system, row.serial, slot));
        if slot == Slot::Address {
            self.unrestored.remove(&(system, row.serial));
        }
        for edit in self.unseen_in_row(system, row.origin, row.serial).filter(|edit| edit.slot == slot) {
            edit.is_looked_at = true;
        }
    }

    pub fn note_rest(&mut self, now: i64) {
        self.maybe_seen.clear();
        for edit in self.all_mut() {
            edit.is_looked_at = true;
            edit.latest = edit.latest.min(now);
        }
    }
}

/// The street, at 0, or the city.
fn half(address: &Fact, at: usize) -> Native {
    if let Fact::Cells(cells) = address { cells[at].clone() } else { Native::Null }
}

/// What an edit of an address claims while the brake holds the blanking of its street or city: their former values.
fn unblanked(address: &Fact, former: &[Fact]) -> Vec<Fact> {
    let choices = |at| match half(address, at) {
        Native::Null => Vec::from_iter(former.iter().chain([address]).map(|fact| half(fact, at))),
        value => vec![value],
    };
    let mut facts = Vec::new();
    for street in choices(0) {
        for city in choices(1) {
            let fact = Fact::of_cells(vec![street.clone(), city]);
            if fact != *address && !facts.contains(&fact) {
                facts.push(fact);
            }
        }
    }
    facts
}

fn newest_owed<'a>(edits: impl Iterator<Item = &'a Edit>) -> Option<i64> {
    edits.filter(|edit| edit.standing == Standing::Owed).map(|edit| edit.time).max()
}

/// What a slot may end with, given all the edits of its record.
pub fn possible_winners<'a>(edits: impl Iterator<Item = &'a Edit> + Clone, slot: Slot) -> Vec<Fact> {
    let edits = edits.filter(|edit| edit.slot == slot);
    let owed = newest_owed(edits.clone());
    let standing = edits.filter(|edit| matches!(edit.standing, Standing::Owed | Standing::Optional));
    let mut facts =
        Vec::from_iter(standing.filter(|edit| Some(edit.latest) >= owed).map(|edit| edit.fact.clone()));
    if owed.is_none() {
        facts.push(Fact::Blank);
    }
    facts
}

/// A record is deleted if its newest delete is newer than all its edits.
pub fn may_be_deleted<'a>(edits: impl Iterator<Item = &'a Edit> + Clone) -> bool {
    may_be_newest(edits, |edit| edit.fact == Fact::Deleted)
}

pub fn may_be_alive<'a>(edits: impl Iterator<Item = &'a Edit> + Clone) -> bool {
    may_be_newest(edits, |edit| edit.fact != Fact::Deleted)
}

fn may_be_newest<'a>(mut edits: impl Iterator<Item = &'a Edit> + Clone, is_meant: fn(&Edit) -> bool) -> bool {
    let rival = newest_owed(edits.clone().filter(|edit| !is_meant(edit)));
    edits.any(|edit| is_meant(edit) && edit.standing != Standing::Withdrawn && Some(edit.latest) >= rival)
}
