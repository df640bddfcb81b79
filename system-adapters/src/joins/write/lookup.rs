//! Points records at the rows of a lookup that have the wanted values.

use super::draft::{Part, cells_of, first_of_each};
use super::{Writer, insert};
use crate::Result;
use crate::connector::{Cause, rows_by_id};
use crate::mapping::joins::{Join, Ownership, Slot};
use crate::mapping::{Cell, Class, Native, Row, Table, native_id};
use foldhash::HashMap;
use morhub_schemas::{Kind, excerpt, text_of};
use std::collections::{BTreeMap, BTreeSet};

/// A value for each of the columns by which rows are found, as they are compared.
type Spelling = Vec<Option<String>>;

/// A row that some drafts want.
struct Wanted {
    values: Vec<Native>,
    drafts: Vec<usize>,
    /// The keys of the rows that have those values.
    found: Vec<Native>,
}

struct Lookup<'l> {
    table: &'l Table,
    columns: Vec<usize>,
}

impl Lookup<'_> {
    /// Text must be the same to the letter, whatever the column's collation, or what is read would not be what was written.
    fn spelling<'v>(&self, values: impl Iterator<Item = &'v Native>) -> Spelling {
        let spell = |(at, value): (&usize, &Native)| match Kind::Decimal.canonical(value.to_value()) {
            Ok(number) if self.table.columns[*at].class == Class::Number && !number.is_null() => {
                Some(text_of(&number))
            }
            _ => value.id_part(),
        };
        self.columns.iter().zip(values).map(spell).collect()
    }

    /// What a record reads that points at a row.
    fn shown_by(&self, row: &Row) -> Spelling {
        let is_joined = self.table.includes(row);
        self.spelling(self.columns.iter().map(|at| if is_joined { &row[*at] } else { &Native::Null }))
    }

    /// What is written, and otherwise what the present row has. `None` if a value is not text or a number.
    fn values_for(&self, part: &Part) -> Option<Vec<Native>> {
        let value = |at: &usize| match cells_of(&part.values).find(|(column, _)| column == at) {
            Some((_, cell)) => cell.into_value(),
            None => Some(
                part.rows
                    .first()
                    .and_then(|row| row[..self.table.watched_len].get(*at))
                    .cloned()
                    .unwrap_or_default(),
            ),
        };
        self.columns.iter().map(value).collect()
    }

    fn described(&self, values: &[Native]) -> String {
        let test = |(at, value): (&usize, &Native)| {
            format!("{} = {}", self.table.columns[*at].name, excerpt(&value.to_value()))
        };
        Vec::from_iter(self.columns.iter().zip(values).map(test)).join(" and ")
    }
}

impl Writer<'_> {
    /// Sets the link in each holder for which a value of the lookup has changed.
    pub(super) fn point_at_lookup(&mut self, join: &Join, holders: &[usize]) -> Result<()> {
        let joins = self.joins;
        let chosen = self.choose(holders, |draft| draft.has_changes(joins, join.part));
        let mut lookup = Lookup { table: &joins.parts[join.part], columns: join.written.clone() };
        for own in joins.starting_from(join.part).filter(|own| own.ownership != Ownership::Foreign) {
            self.point_at_lookup(own, &chosen)?;
            lookup.columns.push(own.holder_columns[0]);
        }
        let link = Slot::Column(join.holder_columns[0]);
        let mut wanted = BTreeMap::<Spelling, Wanted>::new();
        let chosen = self.relink_former_rows(join, &lookup, &chosen)?;
        for at in self.choose(&chosen, |_| true) {
            let draft = &mut self.drafts[at];
            match lookup.values_for(&draft.parts[join.part]) {
                None => draft.refuse(
                    Cause::Other,
                    format!("the rows of {} are found only by text and numbers", lookup.table.name),
                ),
                Some(values) if values.iter().all(|value| *value == Native::Null) => {
                    draft.set(joins, join.holder, link.clone(), Cell::Value(Native::Null));
                }
                Some(values) => {
                    let spelling = lookup.spelling(values.iter());
                    wanted
                        .entry(spelling)
                        .or_insert(Wanted { values, drafts: Vec::new(), found: Vec::new() })
                        .drafts
                        .push(at);
                }
            }
        }
        self.find(&lookup, &mut wanted)?;
        let creates = join.ownership == Ownership::Lookup { creates: true };
        if creates {
            self.create(join, &lookup, &wanted)?;
            self.find(&lookup, &mut wanted)?;
        }
        for Wanted { values, drafts, found } in wanted.values() {
            for at in drafts {
                match &found[..] {
                    [key] => self.drafts[*at].set(joins, join.holder, link.clone(), Cell::Value(key.clone())),
                    _ => self.drafts[*at]
                        .refuse(Cause::Other, trouble(join, &lookup, values, found.len(), creates)),
                }
            }
        }
        Ok(())
    }

    /// A record that comes back points at its former row again, if that shows the record's values. Other rows may show them
    /// too, and one outside `where` shows NULL. Returns the drafts for which a row must still be found.
    fn relink_former_rows(&mut self, join: &Join, lookup: &Lookup, chosen: &[usize]) -> Result<Vec<usize>> {
        let former_id = |part: &Part| native_id(&[Native::from_value(part.saved.first()?)]);
        let ids =
            Vec::from_iter(chosen.iter().filter_map(|at| former_id(&self.drafts[*at].parts[join.part])));
        let rows = if ids.is_empty() { HashMap::default() } else { rows_by_id(self.db, lookup.table, &ids)? };
        let mut others = Vec::new();
        for at in chosen {
            let draft = &mut self.drafts[*at];
            let part = &draft.parts[join.part];
            let wanted = lookup.values_for(part).map(|values| lookup.spelling(values.iter()));
            let former = former_id(part)
                .and_then(|id| rows.get(&id))
                .filter(|row| Some(lookup.shown_by(row)) == wanted);
            if let Some(row) = former {
                draft.set(
                    self.joins,
                    join.holder,
                    Slot::Column(join.holder_columns[0]),
                    Cell::Value(row[0].clone()),
                );
            } else if part.saved.is_empty() || wanted.is_none_or(|values| values.iter().any(Option::is_some))
            {
                others.push(*at);
            }
        }
        Ok(others)
    }

    /// Looks for those that have not been found yet. Only the columns that are not NULL can be asked for.
    fn find(&mut self, lookup: &Lookup, wanted: &mut BTreeMap<Spelling, Wanted>) -> Result<()> {
        let mut searches = BTreeMap::<Vec<usize>, BTreeSet<_>>::new();
        for Wanted { values, .. } in wanted.values().filter(|wanted| wanted.found.is_empty()) {
            let given = lookup.columns.iter().copied().zip(values.iter().cloned());
            let (by, values): (Vec<_>, Row) = given.filter(|(_, value)| *value != Native::Null).unzip();
            searches.entry(by).or_default().extend(native_id(&values));
        }
        for (by, ids) in searches {
            for row in self.db.rows(lookup.table, &by, &Vec::from_iter(ids))? {
                if lookup.table.includes(&row)
                    && let Some(Wanted { found, .. }) = wanted.get_mut(&lookup.shown_by(&row))
                    && !found.contains(&row[0])
                {
                    found.push(row[0].clone());
                }
            }
        }
        Ok(())
    }

    fn create(&mut self, join: &Join, lookup: &Lookup, wanted: &BTreeMap<Spelling, Wanted>) -> Result<()> {
        let missing = Vec::from_iter(wanted.values().filter(|wanted| wanted.found.is_empty()));
        let write = |Wanted { values, drafts, .. }: &&Wanted| {
            let given = lookup.columns.iter().copied().zip(values.iter().cloned().map(Cell::Value));
            let fills = cells_of(&self.drafts[drafts[0]].parts[join.part].fills);
            (drafts[0], insert(first_of_each(given.chain(fills))))
        };
        self.run(join.part, missing.iter().map(write).collect())?;
        for Wanted { drafts, .. } in missing {
            let refusal = self.drafts[drafts[0]].refusal.clone();
            for at in &drafts[1..] {
                self.drafts[*at].refusal.clone_from(&refusal);
            }
        }
        Ok(())
    }
}

/// Why no one row could be pointed at.
fn trouble(join: &Join, lookup: &Lookup, values: &[Native], found: usize, creates: bool) -> String {
    let table = &lookup.table.name;
    let values = lookup.described(values);
    if found > 1 {
        format!("{table} has {found} rows with {values}; merge them, or map a column that tells them apart")
    } else if creates {
        format!("a new row of {table} does not keep {values}, so it could not be found again")
    } else {
        format!("{table} has no row with {values}; add one, or give join `{}` `create = true`", join.name)
    }
}
