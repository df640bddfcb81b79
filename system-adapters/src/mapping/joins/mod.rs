//! A record that is spread over several tables. Pure.
//!
//! Capture and apply see one [`Table`], in which `JOIN.COLUMN` is a column like any other. [`Joins`] says where each of its
//! columns is really kept.

mod bind;
mod mistakes;
mod parts;

pub use bind::{Descriptions, bind_joined};

use super::set::Layout;
use super::{Class, DefaultValue, Field, Reference, Table, native_id};
use crate::mapping::Native;
use morhub_schemas::NativeId;
use std::borrow::Cow;

/// The place of the map's own table among the parts.
pub const MAIN: usize = 0;

#[derive(Clone)]
pub struct Joins {
    /// Each of the record's tables alone, without fields: the map's own, and then one for each join.
    pub parts: Vec<Table>,
    /// Each comes after the one that it starts from.
    pub list: Vec<Join>,
    /// By the places of the whole table's columns.
    pub origins: Vec<Origin>,
}

#[derive(Clone)]
pub struct Join {
    pub name: String,
    /// The places among the parts of its own table, and of the table that it starts from.
    pub part: usize,
    pub holder: usize,
    pub direction: Direction,
    /// A row is joined where these columns of its own equal those of the holder's row.
    pub columns: Vec<usize>,
    pub holder_columns: Vec<usize>,
    /// The order of several rows, before their keys. `true` is descending.
    pub order: Vec<(usize, bool)>,
    pub pairs: Option<Pairs>,
    /// The column with the members, if its rows are a set.
    pub members: Option<usize>,
    pub ownership: Ownership,
    /// Its row is made with its holder's, since it has `insert` and no field that could call for it.
    pub is_always_made: bool,
    /// The columns that fields write. A lookup's rows are found by them.
    pub written: Vec<usize>,
    /// Those that fields read.
    pub read: Vec<usize>,
    /// The columns that are unique alone, which a copy of a row cannot keep.
    pub unique: Vec<usize>,
    /// The columns through which any of the system's records can point at its rows.
    pub sharers: Vec<Reference>,
    /// How many of its first columns the change log has: the key, [`Self::columns`], and the key of a pair.
    logged_len: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// The holder's row points at the joined one.
    Via,
    /// The joined rows point at the holder's.
    On,
}

#[derive(Clone)]
pub struct Pairs {
    /// The places of the two columns.
    pub key: usize,
    pub value: usize,
    /// The keys that the map names.
    pub keys: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ownership {
    /// Its rows belong to the record.
    Own,
    /// Its rows are pointed at, and never changed.
    Lookup { creates: bool },
    /// Its rows are only read.
    Foreign,
}

/// Where a column of the whole table is kept. The number is a place among the parts.
#[derive(Clone, PartialEq)]
pub enum Origin {
    Value(usize, Slot),
    /// It is only written, with what `insert` gives the slot in a row that has to be made.
    Fill(usize, Slot),
    /// It is only written, with the rows that were saved when the record was deleted, as a JSON list. For a lookup
    /// that has the saved link.
    Saved(usize),
}

/// A place for a value in one part.
#[derive(Clone, PartialEq)]
pub enum Slot {
    Column(usize),
    /// The value of the pair that has this key.
    Pair(String),
    /// A column of all the joined rows, which holds the members of a set.
    Members(usize),
}

impl Joins {
    pub fn main(&self) -> &Table {
        &self.parts[MAIN]
    }

    /// The join of any part but the main one.
    pub fn join_of(&self, part: usize) -> &Join {
        &self.list[part - 1]
    }

    pub fn starting_from(&self, holder: usize) -> impl Iterator<Item = &Join> {
        self.list.iter().filter(move |join| join.holder == holder)
    }

    /// The lookup that a column of a part points at, if fields write that. The record's values then say what it holds.
    pub fn lookup_at(&self, part: usize, column: usize) -> Option<&Join> {
        self.starting_from(part).find(|join| {
            matches!(join.ownership, Ownership::Lookup { .. }) && join.holder_columns == [column]
        })
    }

    /// The foreign keys to the rows of a `via` join that are neither among its [`Join::sharers`], nor of the record's own rows.
    pub fn outside_referrers<'j>(&'j self, join: &'j Join) -> impl Iterator<Item = &'j Reference> {
        let is_known = |reference: &&Reference| {
            let mut below =
                self.starting_from(join.part).filter(|own| own.is_own() && own.direction == Direction::On);
            below.any(|own| self.parts[own.part].name == reference.table)
                || join.sharers.iter().any(|sharer| sharer.is_from(reference))
        };
        self.parts[join.part].referrers.iter().filter(move |reference| !is_known(reference))
    }

    /// Whether a part is `ancestor`, or is reached through that.
    pub fn is_under(&self, part: usize, ancestor: usize) -> bool {
        part == ancestor || (part != MAIN && self.is_under(self.join_of(part).holder, ancestor))
    }

    /// The joins that lead to a part, from the main table on.
    pub fn path_to(&self, part: usize) -> impl Iterator<Item = &Join> {
        self.list.iter().filter(move |join| self.is_under(part, join.part))
    }

    /// The part that has a column of the whole table.
    pub fn part_of(&self, column: usize) -> usize {
        match self.origins[column] {
            Origin::Value(part, _) | Origin::Fill(part, _) | Origin::Saved(part) => part,
        }
    }

    /// The column of the whole table that takes what `insert` gives another.
    pub fn fill_for(&self, column: usize) -> Option<usize> {
        let Origin::Value(part, slot) = &self.origins[column] else { return None };
        let fill = Origin::Fill(*part, slot.clone());
        self.origins.iter().position(|origin| *origin == fill)
    }

    /// The first lookup on the way to what a field writes. All its values together choose one row.
    fn lookup_of(&self, field: &Field) -> Option<usize> {
        let mut path = field.writes.iter().flat_map(|(at, _)| self.path_to(self.part_of(*at)));
        path.find(|join| matches!(join.ownership, Ownership::Lookup { .. })).map(|join| join.part)
    }

    /// The first join on the way to what a field writes, unless that has a row for each field.
    fn branch_of(&self, field: &Field) -> Option<usize> {
        let mut path = field.writes.iter().flat_map(|(at, _)| self.path_to(self.part_of(*at)));
        path.next().filter(|join| join.pairs.is_none()).map(|join| join.part)
    }

    /// A join's table as its triggers see it. All that leads from a row to its records counts as its key, since the change
    /// log keeps no other values.
    pub fn logged(&self, join: &Join) -> Table {
        Table { key_len: join.logged_len, ..self.parts[join.part].clone() }
    }
}

impl Join {
    /// What one of its rows has in common with its holder's.
    pub fn link_in(&self, row: &[Native]) -> Option<NativeId> {
        id_at(row, &self.columns)
    }

    /// The same, from the holder's row.
    pub fn link_from(&self, holder: &[Native]) -> Option<NativeId> {
        id_at(holder, &self.holder_columns)
    }

    pub fn is_own(&self) -> bool {
        self.ownership == Ownership::Own
    }
}

impl Pairs {
    pub fn has_key(&self, row: &[Native], key: &str) -> bool {
        row.get(self.key).and_then(Native::id_part).is_some_and(|own| own == key)
    }
}

/// A logged row may be short, if it was logged under another map.
fn id_at(row: &[Native], places: &[usize]) -> Option<NativeId> {
    native_id(&places.iter().map(|at| row.get(*at).cloned()).collect::<Option<Vec<_>>>()?)
}

impl Table {
    /// The tables that its records are kept in. That is itself, unless it has joins.
    pub fn parts(&self) -> &[Self] {
        self.joins.as_ref().map_or(std::slice::from_ref(self), |joins| &joins.parts)
    }

    /// The same, as their triggers see them.
    pub fn logged_parts(&self) -> Vec<Self> {
        let Some(joins) = &self.joins else { return vec![self.clone()] };
        [joins.main().clone()].into_iter().chain(joins.list.iter().map(|join| joins.logged(join))).collect()
    }

    pub fn is_joined(&self, column: usize) -> bool {
        self.joins.as_ref().is_some_and(|joins| joins.part_of(column) != MAIN)
    }

    pub fn reads_joined(&self, field: &Field) -> bool {
        field.reads.iter().any(|at| self.is_joined(*at))
    }

    /// The table that has a column, and its place there. `None` for the value of a pair.
    pub fn home_of(&self, column: usize) -> Option<(&Self, usize)> {
        let Some(joins) = &self.joins else { return Some((self, column)) };
        match joins.origins[column] {
            Origin::Value(part, Slot::Column(at) | Slot::Members(at)) => Some((&joins.parts[part], at)),
            _ => None,
        }
    }

    /// Whether taking a member out of a set deletes a row that may hold more than morhub would give a new one.
    pub fn has_data_beside(&self, set: &Field) -> bool {
        let Some(joins) = self.joins.as_ref().filter(|_| set.layout == Some(Layout::Rows)) else {
            return false;
        };
        let join = joins.join_of(joins.part_of(set.reads[0]));
        let table = &joins.parts[join.part];
        let is_frame = |at: usize| {
            let column = &table.columns[at];
            let is_time_of_change = column.default == DefaultValue::Computed
                && matches!(column.class, Class::Time | Class::Instant);
            at < table.key_len
                || join.columns.contains(&at)
                || join.members == Some(at)
                || column.generated
                || is_time_of_change
        };
        !(0..table.columns.len()).all(is_frame)
    }

    /// Splits fields into the smallest groups that can be written alone, and gives their places. The values of one lookup
    /// stay together, since some of them would choose a row that nobody wants.
    pub fn write_units<'f>(&self, fields: impl Iterator<Item = &'f Field>) -> Vec<Vec<usize>> {
        grouped(fields.map(|field| self.joins.as_ref()?.lookup_of(field)))
    }

    /// The same, where all that one join leads to stays together, since a new row may need several values at once.
    pub fn write_branches<'f>(&self, fields: impl Iterator<Item = &'f Field>) -> Vec<Vec<usize>> {
        grouped(fields.map(|field| self.joins.as_ref()?.branch_of(field)))
    }

    /// The column under which [`Self::fills`] has what `insert` gives this one.
    pub fn fill_place(&self, column: usize) -> usize {
        self.joins.as_ref().and_then(|joins| joins.fill_for(column)).unwrap_or(column)
    }
}

/// The places of the items that have the same label, and of each that has none.
fn grouped(labels: impl Iterator<Item = Option<usize>>) -> Vec<Vec<usize>> {
    let mut groups = Vec::<(Option<usize>, Vec<usize>)>::new();
    for (at, label) in labels.enumerate() {
        match groups.iter_mut().find(|(other, _)| label.is_some() && *other == label) {
            Some((_, places)) => places.push(at),
            None => groups.push((label, vec![at])),
        }
    }
    groups.into_iter().map(|(_, places)| places).collect()
}

/// Every table that the records of these are kept in.
pub fn all_parts(tables: &[Table]) -> Cow<'_, [Table]> {
    flatten(tables, |table| table.parts().to_vec())
}

/// The same, as their triggers see them.
pub fn all_logged_parts(tables: &[Table]) -> Cow<'_, [Table]> {
    flatten(tables, Table::logged_parts)
}

fn flatten(tables: &[Table], parts: impl Fn(&Table) -> Vec<Table>) -> Cow<'_, [Table]> {
    if tables.iter().all(|table| table.joins.is_none()) {
        return Cow::Borrowed(tables);
    }
    Cow::Owned(tables.iter().flat_map(parts).collect())
}

/// The type's name under which a join's table is logged. No type's own name has a dot.
pub fn part_name(type_name: &str, join: &str) -> String {
    format!("{type_name}.{join}")
}

/// The type and the join, if any, that a name in the change log stands for.
pub fn split_part_name(name: &str) -> (&str, Option<&str>) {
    name.split_once('.').map_or((name, None), |(type_name, join)| (type_name, Some(join)))
}
