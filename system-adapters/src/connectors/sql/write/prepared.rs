//! Turning the cells of a write into values that the database can be sent.

use crate::Result;
use crate::connector::Write;
use crate::connectors::sql::{Dialect, Role, Verb, select};
use crate::mapping::{Cell, Class, Native, Spelling, Table};
use foldhash::HashMap;
use std::collections::BTreeMap;

/// A write whose cells have become values.
pub struct Prepared<'w> {
    /// Its place in the batch.
    pub at: usize,
    pub verb: Verb,
    /// Empty for an insert.
    pub key: &'w [Native],
    pub columns: Vec<usize>,
    pub values: Vec<Native>,
}

impl Prepared<'_> {
    pub fn changes_key(&self, table: &Table) -> bool {
        self.verb == Verb::Update && self.columns.iter().any(|at| *at < table.key_len)
    }

    pub fn makes_key(&self, table: &Table) -> bool {
        self.verb == Verb::Insert || self.changes_key(table)
    }

    /// Whether its statement gives the row as a later read would. A map's `where` may read other rows, or fail.
    pub fn returns_row(&self, table: &Table) -> bool {
        table.aftermath.is_inert
            && table.map.filter.is_none()
            && self.verb != Verb::Delete
            && !self.changes_key(table)
    }
}

/// Works out the value of each cell.
pub fn prepare<'w, D: Dialect>(
    db: &mut D,
    spellings: &mut Spellings,
    table: &Table,
    writes: &'w [Write],
) -> Result<Vec<Prepared<'w>>> {
    let mut all = Vec::new();
    let mut greatest = BTreeMap::new();
    for (at, write) in writes.iter().enumerate() {
        let (verb, key, cells) = match write {
            Write::Insert(_, cells) => (Verb::Insert, &[][..], &cells[..]),
            Write::Update(key, cells) => (Verb::Update, &key[..], &cells[..]),
            Write::Delete(key) => (Verb::Delete, &key[..], &[][..]),
        };
        let mut values = Vec::new();
        for (place, cell) in cells {
            values.push(match cell {
                Cell::Value(value) => value.clone(),
                Cell::Time { time, precision } => {
                    spellings.of(db, table, *place)?.spell(*time, *precision, &table.columns[*place].zone)
                }
                Cell::Next => {
                    let last = match greatest.get(place) {
                        Some(last) => *last,
                        None => greatest_number(db, table, *place)?,
                    };
                    greatest.insert(*place, last.saturating_add(1));
                    Native::Integer(last.saturating_add(1))
                }
            });
        }
        let mut columns = cells.iter().map(|(place, _)| *place).collect();
        if verb == Verb::Insert {
            db.complete_key(table, &mut columns, &mut values)?;
        }
        all.push(Prepared { at, verb, key, columns, values });
    }
    Ok(all)
}

fn greatest_number<D: Dialect>(db: &mut D, table: &Table, at: usize) -> Result<i64> {
    let column = select::column(db, table, at);
    let name = db.table(&table.name);
    let sql = match table.columns[at].class {
        Class::Number => format!(
            "SELECT {} FROM {name}",
            D::selected(&format!("max({column})"), &table.columns[at], Role::Value)
        ),
        // As text, the greatest number is among the longest. Other text is passed over below.
        _ => format!(
            "SELECT {column} FROM {name} WHERE substr({column}, 1, 1) BETWEEN '0' AND '9' ORDER BY length({column}) DESC, 1 DESC LIMIT 1000"
        ),
    };
    let number = |value: &Native| value.id_part()?.split('.').next()?.parse().ok();
    Ok(db.query(sql)?.iter().flatten().filter_map(number).max().unwrap_or(0))
}

/// How each column spells its times, once it has shown one. By table and column.
#[derive(Default)]
pub struct Spellings(HashMap<(String, String), Spelling>);

impl Spellings {
    fn of<D: Dialect>(&mut self, db: &mut D, table: &Table, at: usize) -> Result<Spelling> {
        let column = &table.columns[at];
        let key = (table.name.clone(), column.name.clone());
        if matches!(column.class, Class::Time | Class::Instant) {
            return Ok(column.spelling.clone());
        } else if let Some(spelling) = self.0.get(&key) {
            return Ok(spelling.clone());
        }
        let selected = select::list(db, table, [at]);
        let name = db.table(&table.name);
        let samples = db.query(format!(
            "SELECT {selected} FROM {name} WHERE {} IS NOT NULL LIMIT 50",
            select::column(db, table, at)
        ))?;
        let Some(spelling) = samples.iter().flatten().find_map(Spelling::of) else {
            return Ok(column.spelling.clone());
        };
        Ok(self.0.entry(key).or_insert(spelling).clone())
    }
}
