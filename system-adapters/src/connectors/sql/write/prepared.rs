//! Turning the cells of a write into values that the database can be sent.

use crate::Result;
use crate::connector::Write;
use crate::connectors::sql::{Dialect, Role, Verb, select};
use crate::mapping::{Cell, Cells, Class, Native, Precision, Spelling, Table};
use foldhash::HashMap;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use morhub_schemas::config::Computed;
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
    /// More columns, each with the SQL for its value.
    pub computed: Vec<(usize, &'w str)>,
}

impl Prepared<'_> {
    pub fn changes_key(&self, table: &Table) -> bool {
        self.verb == Verb::Update && self.columns.iter().any(|at| *at < table.key_len)
    }

    /// A subquery would not see the rows that its own statement has written, and give all of them one value.
    pub fn has_subquery(&self) -> bool {
        self.computed.iter().any(|(_, sql)| sql.to_lowercase().contains("select"))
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

/// Works out the value of each cell. An update also gets what `on_write` sets.
pub fn prepare<'w, D: Dialect>(
    db: &mut D,
    spellings: &mut Spellings,
    table: &Table,
    writes: &'w [Write],
    stamps: &'w Cells,
) -> Result<Vec<Prepared<'w>>> {
    let mut all = Vec::new();
    let mut values = Values { db, spellings, table, greatest: BTreeMap::new(), now: None };
    for (at, write) in writes.iter().enumerate() {
        let (verb, key, cells, stamps) = match write {
            Write::Insert(_, cells) => (Verb::Insert, &[][..], &cells[..], &[][..]),
            Write::Update(key, cells) => (Verb::Update, &key[..], &cells[..], &stamps[..]),
            Write::Delete(key) => (Verb::Delete, &key[..], &[][..], &[][..]),
        };
        let stamps = stamps.iter().filter(|(place, _)| cells.iter().all(|(other, _)| other != place));
        let mut write = Prepared {
            at,
            verb,
            key,
            columns: Vec::with_capacity(cells.len()),
            values: Vec::with_capacity(cells.len()),
            computed: Vec::new(),
        };
        for (place, cell) in cells.iter().chain(stamps) {
            // A key that the database would not tell afterwards is worked out first.
            if let Cell::Computed(Computed::Sql(sql)) = cell
                && (*place >= table.key_len || values.db.can_return(verb))
            {
                write.computed.push((*place, sql));
            } else {
                write.columns.push(*place);
                write.values.push(values.of(*place, cell)?);
            }
        }
        if verb == Verb::Insert {
            values.db.complete_key(table, &mut write.columns, &mut write.values)?;
        }
        all.push(write);
    }
    Ok(all)
}

/// What the values of one batch are made from.
struct Values<'v, D> {
    db: &'v mut D,
    spellings: &'v mut Spellings,
    table: &'v Table,
    /// The last number of each column that has been given one.
    greatest: BTreeMap<usize, i64>,
    /// By the database's clock, in UTC.
    now: Option<DateTime>,
}

impl<D: Dialect> Values<'_, D> {
    fn of(&mut self, place: usize, cell: &Cell) -> Result<Native> {
        let column = &self.table.columns[place];
        match cell {
            Cell::Value(value) => Ok(value.clone()),
            Cell::Time { time, precision } => {
                Ok(self.spellings.of(self.db, self.table, place)?.spell(*time, *precision, &column.zone))
            }
            Cell::Next => {
                let last = match self.greatest.get(&place) {
                    Some(last) => *last,
                    None => greatest_number(self.db, self.table, place)?,
                };
                self.greatest.insert(place, last.saturating_add(1));
                Ok(Native::Integer(last.saturating_add(1)))
            }
            Cell::Computed(Computed::Now) if column.declared == "date" => {
                let now = Offset::UTC.to_timestamp(self.now()?).unwrap_or_default();
                self.of(
                    place,
                    &Cell::Time {
                        time: column.zone.to_datetime(now).date().into(),
                        precision: Precision::Date,
                    },
                )
            }
            Cell::Computed(Computed::Now) => {
                let time = self.now()?;
                self.of(place, &Cell::Time { time, precision: Precision::Time })
            }
            Cell::Computed(Computed::Sql(sql)) => {
                let query = format!("SELECT {}", D::selected(&D::computed(sql, column), column, Role::Key));
                Ok(self.db.query(query)?.into_iter().flatten().next().unwrap_or_default())
            }
        }
    }

    fn now(&mut self) -> Result<DateTime> {
        if self.now.is_none() {
            let millis = self.db.query_integer(format!("SELECT {}", D::TYPES.now))?.unwrap_or_default();
            self.now = Timestamp::from_millisecond(millis).ok().map(|now| Offset::UTC.to_datetime(now));
        }
        Ok(self.now.unwrap_or_default())
    }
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
