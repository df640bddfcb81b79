//! Finds the joined rows of some records, with one query for each join.

use super::links;
use crate::Result;
use crate::connector::Connector;
use crate::mapping::joins::{Join, Joins, MAIN, Origin, Slot};
use crate::mapping::{Class, Native, Row, Table, set};
use foldhash::HashMap;
use std::cmp::Ordering;
use std::collections::BTreeSet;

/// Which joined rows are wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Those that fields may read.
    Mapped,
    /// Those that belong to the record, whatever keys they have as pairs.
    Owned,
    /// Those too that belong to a joined row which is not the first of its kind. They could not be put back, so only an
    /// erasure takes them.
    All,
}

/// The rows of one record, by part. Of each part's, the one that fields read comes first.
pub struct Gathered(pub Vec<Vec<Row>>);

impl Gathered {
    /// Gives one for each of the `main` rows, in their order.
    pub fn all(db: &mut dyn Connector, joins: &Joins, main: Vec<Row>, extent: Extent) -> Result<Vec<Self>> {
        let mut records = Vec::from_iter(main.into_iter().map(|row| Self(vec![vec![row]])));
        for join in &joins.list {
            let is_wanted = extent == Extent::Mapped || join.is_own();
            let followed = |record: &Self| match (is_wanted, extent) {
                (false, _) => 0,
                (true, Extent::All) => record.0[join.holder].len(),
                (true, _) => record.0[join.holder].len().min(1),
            };
            let holders =
                records.iter().flat_map(|record| record.0[join.holder][..followed(record)].iter().map(Some));
            let mut found = joined_rows(db, joins, join, &Vec::from_iter(holders), extent)?.into_iter();
            for record in &mut records {
                let rows = found.by_ref().take(followed(record)).flatten().collect();
                record.0.push(rows);
            }
        }
        Ok(records)
    }

    pub fn main(&self) -> &Row {
        &self.0[MAIN][0]
    }

    /// The record as a row of the whole table.
    pub fn row(&self, table: &Table, joins: &Joins) -> Row {
        let value = |origin: &Origin| match origin {
            Origin::Value(part, Slot::Members(at)) => {
                set::packed(self.0[*part].iter().map(|row| row[*at].clone()))
            }
            Origin::Value(part, slot) => {
                value_in(joins, *part, &self.0[*part], slot).cloned().unwrap_or_default()
            }
            Origin::Fill(..) | Origin::Saved(_) => Native::Null,
        };
        let meets_where = self.main().get(joins.main().watched_len).cloned();
        joins.origins[..table.watched_len].iter().map(value).chain(meets_where).collect()
    }
}

/// What the joined `rows` of a part hold in a slot. `None` if no one row has it, or if it is not read.
pub(super) fn value_in<'r>(joins: &Joins, part: usize, rows: &'r [Row], slot: &Slot) -> Option<&'r Native> {
    match slot {
        Slot::Column(at) => rows.first()?[..joins.parts[part].watched_len].get(*at),
        Slot::Members(_) => None,
        Slot::Pair(key) => {
            let pairs = joins.join_of(part).pairs.as_ref()?;
            Some(&rows.iter().find(|row| pairs.has_key(row, key))?[pairs.value])
        }
    }
}

/// The rows that are joined to each of the `holders`, in order.
pub fn joined_rows(
    db: &mut dyn Connector,
    joins: &Joins,
    join: &Join,
    holders: &[Option<&Row>],
    extent: Extent,
) -> Result<Vec<Vec<Row>>> {
    let wanted = Vec::from_iter(holders.iter().map(|holder| join.link_from(holder.as_ref()?)));
    let ids = Vec::from_iter(BTreeSet::from_iter(wanted.iter().flatten().cloned()));
    let table = &joins.parts[join.part];
    let mut rows = match &join.pairs {
        _ if ids.is_empty() => Vec::new(),
        Some(pairs) if extent == Extent::Mapped => {
            links(db).rows_among(table, &join.columns, &ids, pairs.key, &pairs.keys)?
        }
        _ => db.rows(table, &join.columns, &ids)?,
    };
    rows.retain(|row| table.includes(row));
    let mut by_link = HashMap::<_, Vec<Row>>::default();
    for row in rows {
        by_link.entry(join.link_in(&row)).or_default().push(row);
    }
    for rows in by_link.values_mut() {
        rows.sort_by(|a, b| in_order(table, join, a, b));
        rows.dedup();
    }
    let rows_for = |link: &Option<_>| link.as_ref().and(by_link.get(link)).cloned().unwrap_or_default();
    Ok(wanted.iter().map(rows_for).collect())
}

/// By `first`, and then by key.
fn in_order(table: &Table, join: &Join, a: &Row, b: &Row) -> Ordering {
    let order = join.order.iter().copied().chain((0..table.key_len).map(|at| (at, false)));
    let by_column = |(at, is_descending): (usize, bool)| {
        let ordering = compare(table.columns[at].class, &a[at], &b[at]);
        if is_descending { ordering.reverse() } else { ordering }
    };
    order.map(by_column).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// NULL is least, and text goes by its bytes. Databases differ in both.
fn compare(class: Class, a: &Native, b: &Native) -> Ordering {
    let number = |value: &Native| match value {
        Native::Integer(number) => Some(*number as f64),
        Native::Real(number) => Some(*number),
        Native::Text(digits) if class == Class::Number => digits.parse().ok(),
        _ => None,
    };
    match (a, b, number(a).zip(number(b))) {
        (Native::Integer(a), Native::Integer(b), _) => a.cmp(b),
        (.., Some((x, y))) => x.total_cmp(&y).then_with(|| a.id_part().cmp(&b.id_part())),
        // Only SQLite mixes the two, and there a number is less than any text.
        _ => (*a != Native::Null, number(a).is_none(), a.id_part()).cmp(&(
            *b != Native::Null,
            number(b).is_none(),
            b.id_part(),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_sorts_first_and_numbers_by_their_size() {
        let text = |text: &str| Native::Text(text.to_owned());
        let sorted = [Native::Null, text("-3"), Native::Integer(9), text("9.50"), text("10"), text("x")];
        for (at, a) in sorted.iter().enumerate() {
            for (other, b) in sorted.iter().enumerate() {
                assert_eq!(compare(Class::Number, a, b), at.cmp(&other), "{a:?} and {b:?}");
            }
        }
        assert_eq!(compare(Class::Text, &text("10"), &text("9")), Ordering::Less);
    }
}
