//! A row of an application, with what only the simulation knows of it, and a write to one.

use super::schema::{Column, Table};
use morhub_system_adapters::mapping::Native;
use std::fmt;
use std::ops::{Index, IndexMut};

/// The number of an application's insert, which all rows that stem from it share.
pub type Origin = usize;

/// Where a row is: its table, and the number that its key spells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub table: Table,
    pub key: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub place: Place,
    /// Tells it from every other row that its database has ever had, whatever becomes of its key.
    pub serial: usize,
    /// What [`Column::Origin`] named when it was inserted. A merge or a match changes only the column.
    pub origin: Origin,
    /// The origin of the row that [`Column::Customer`] points at.
    pub customer: Option<Origin>,
    pub cells: Cells,
}

impl Row {
    pub fn is_soft_deleted(&self) -> bool {
        self.cells[Column::Gone].is_true()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cells([Native; Column::ALL.len()]);

impl Cells {
    pub fn of_origin(origin: Origin) -> Self {
        let mut cells = Self::default();
        cells[Column::Origin] = Native::Text(format!("#{origin}."));
        cells[Column::Gone] = Native::Integer(0);
        cells
    }

    pub fn origin(&self) -> Option<Origin> {
        self[Column::Origin].id_part()?.trim_matches(['#', '.']).parse().ok()
    }
}

impl Index<Column> for Cells {
    type Output = Native;

    fn index(&self, column: Column) -> &Native {
        &self.0[column as usize]
    }
}

impl IndexMut<Column> for Cells {
    fn index_mut(&mut self, column: Column) -> &mut Native {
        &mut self.0[column as usize]
    }
}

/// One row's change. An insert has no `old`, and a delete no `new`.
#[derive(Clone)]
pub struct Write {
    pub time: i64,
    pub old: Option<Row>,
    pub new: Option<Row>,
    /// The row whose delete has taken this one along.
    pub cascade_from: Option<Place>,
}

impl Write {
    pub fn row(&self) -> &Row {
        self.new.as_ref().or(self.old.as_ref()).expect("a write has a row")
    }

    /// One write for each row, since nobody else sees what lies between the writes of one transaction. But a
    /// cascade to a row that has just been soft-deleted is not what deletes it, and so stays a write of its own.
    pub fn net_effect(writes: &[Self]) -> Vec<Self> {
        let mut net = Vec::<Self>::new();
        for write in writes {
            let mut earlier = net.iter().position(|earlier| earlier.row().serial == write.row().serial);
            if write.cascade_from.is_some() && write.row().is_soft_deleted() {
                earlier = None;
            }
            let old = earlier.map_or(write.old.clone(), |at| net.remove(at).old);
            if old.is_some() || write.new.is_some() {
                net.push(Self { old, ..write.clone() });
            }
        }
        net
    }

    pub fn changed_columns(&self) -> Vec<Column> {
        let Some((old, new)) = self.old.as_ref().zip(self.new.as_ref()) else { return Vec::new() };
        Column::ALL.into_iter().filter(|column| old.cells[*column] != new.cells[*column]).collect()
    }
}

impl fmt::Display for Write {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let row = self.row();
        let (verb, columns) = match (&self.old, &self.new) {
            (None, _) => ("inserts", Column::mapped(row.place.table).to_vec()),
            (_, None) if self.cascade_from.is_some() => ("cascades to", Vec::new()),
            (_, None) => ("deletes", Vec::new()),
            _ => ("updates", self.changed_columns()),
        };
        write!(out, "{verb} {} {} (#{})", row.place.table.name(), row.place.key, row.origin)?;
        if let Some(old) = self.old.as_ref().filter(|old| old.place != row.place) {
            write!(out, " from key {}", old.place.key)?;
        }
        for column in columns {
            write!(out, " {}={}", column.name(), row.cells[column].id_part().unwrap_or("NULL".into()))?;
        }
        Ok(())
    }
}
