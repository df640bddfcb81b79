//! Writes records to their tables. A row is written after those that it points at, and before those that point at it.

mod clearing;
mod draft;
mod lookup;
mod members;
mod on;
mod pairs;
mod restoring;
mod via;

use super::{Extent, Gathered, LockedRows};
use crate::Result;
use crate::connector::{Cause, Connector, Refusal, Savepoint, Write, Written, rows_by_id};
use crate::mapping::joins::{Direction, Joins, MAIN, Origin, Ownership, Slot};
use crate::mapping::{Cells, Native, Row, mentions, native_id};
use draft::Draft;
use foldhash::{HashMap, HashSet};
use morhub_schemas::{NativeId, RecordId};

/// See [`crate::connector::Rows::write`]. If a record is refused halfway, all are undone, and the others written again.
pub fn write(
    db: &mut dyn Connector,
    joins: &Joins,
    writes: &[Write],
    locked: &mut LockedRows,
) -> Result<Vec<Written>> {
    let mut outcomes: Vec<Option<Written>> = vec![None; writes.len()];
    // The links under which no row was left over.
    let mut unused = HashSet::default();
    loop {
        let open = Vec::from_iter((0..writes.len()).filter(|at| outcomes[*at].is_none()));
        if open.is_empty() {
            return Ok(outcomes.into_iter().flatten().collect());
        }
        let savepoint = Savepoint::open(db)?.expect("a connector that has links has savepoints");
        let drafts = drafts(db, joins, &Vec::from_iter(open.iter().map(|at| &writes[*at])))?;
        let mut writer = Writer { db, joins, drafts, locked, leaving: HashMap::default() };
        let chosen = writer.choose(0..open.len(), |draft| {
            draft.parts[MAIN].rows.is_empty() || draft.has_changes(joins, MAIN)
        });
        writer.write_part(MAIN, &chosen)?;
        let mut drafts = writer.drafts;
        for draft in &mut drafts {
            draft.found.retain(|found| !unused.contains(found));
        }
        let must_undo = drafts
            .iter()
            .any(|draft| (draft.refusal.is_some() && draft.has_traces) || !draft.found.is_empty());
        if must_undo {
            savepoint.undo(db)?
        } else {
            savepoint.release(db)?
        }
        refuse_leftovers(db, joins, &mut drafts, &mut unused)?;
        for (at, mut draft) in open.into_iter().zip(drafts) {
            outcomes[at] = match draft.refusal {
                Some(refusal) => Some(Err(refusal)),
                None if must_undo => None,
                None => Some(Ok(draft.parts.swap_remove(MAIN).key)),
            };
        }
    }
}

/// Refuses the drafts whose rows are still found now that they are undone, and notes the other links as `unused`.
fn refuse_leftovers(
    db: &mut dyn Connector,
    joins: &Joins,
    drafts: &mut [Draft],
    unused: &mut HashSet<(usize, NativeId)>,
) -> Result<()> {
    for join in &joins.list {
        let table = &joins.parts[join.part];
        let link_of = |draft: &Draft| {
            draft.found.iter().find(|(part, _)| *part == join.part).map(|(_, link)| link.clone())
        };
        let links = Vec::from_iter(drafts.iter().filter_map(link_of));
        let rows = if links.is_empty() { Vec::new() } else { db.rows(table, &join.columns, &links)? };
        let used = HashSet::from_iter(
            rows.iter().filter(|row| table.includes(row)).filter_map(|row| join.link_in(row)),
        );
        for draft in drafts.iter_mut() {
            match link_of(draft) {
                Some(link) if used.contains(&link) => {
                    let message = format!(
                        "it would get the ID {link}, under which {} still has rows of a deleted one; delete those",
                        table.name
                    );
                    draft.refuse(Cause::Other, message);
                }
                link => unused.extend(link.map(|link| (join.part, link))),
            }
        }
    }
    Ok(())
}

/// A write that has only columns of the main table, as a write to that alone.
pub fn on_main(joins: &Joins, write: &Write) -> Write {
    let own = |cells: &Cells| {
        let place = |at: usize| {
            if let Origin::Value(MAIN, Slot::Column(at)) = joins.origins[at] { Some(at) } else { None }
        };
        cells.iter().filter_map(|(at, cell)| Some((place(*at)?, cell.clone()))).collect()
    };
    match write {
        Write::Insert(record, cells) => Write::Insert(*record, own(cells)),
        Write::Update(key, cells) => Write::Update(key.clone(), own(cells)),
        Write::Delete(key) => Write::Delete(key.clone()),
    }
}

fn drafts(db: &mut dyn Connector, joins: &Joins, writes: &[&Write]) -> Result<Vec<Draft>> {
    let id_of = |write: &Write| if let Write::Update(key, _) = write { native_id(key) } else { None };
    let main = &joins.main().without_filter();
    let rows =
        db.rows(main, &main.key_places(), &Vec::from_iter(writes.iter().filter_map(|write| id_of(write))))?;
    let records = Gathered::all(db, joins, rows, Extent::Mapped)?;
    let mut by_id = HashMap::from_iter(
        records.into_iter().filter_map(|record| Some((main.id_of(record.main())?, record))),
    );
    Ok(writes
        .iter()
        .map(|write| Draft::new(joins, write, id_of(write).and_then(|id| by_id.remove(&id))))
        .collect())
}

/// Only a system that is no database asks whose row it is inserting.
fn insert(cells: Cells) -> Write {
    Write::Insert(RecordId::from_bytes([0; 16]), cells)
}

/// One attempt at some writes. Its methods take the places of the drafts that they are to work on.
struct Writer<'w> {
    db: &'w mut dyn Connector,
    joins: &'w Joins,
    drafts: Vec<Draft>,
    locked: &'w mut LockedRows,
    /// How many rows of a part, which has yet to be written, are to get a copy of a row with this table and ID.
    leaving: HashMap<(usize, &'w str, NativeId), u64>,
}

impl Writer<'_> {
    /// Those of some drafts that pass a test, and have not been refused.
    fn choose(
        &self,
        among: impl IntoIterator<Item = impl std::borrow::Borrow<usize>>,
        test: impl Fn(&Draft) -> bool,
    ) -> Vec<usize> {
        let places = among.into_iter().map(|at| *at.borrow());
        places.filter(|at| self.drafts[*at].refusal.is_none() && test(&self.drafts[*at])).collect()
    }

    /// Writes the first row of a part, and all that is reached through it.
    fn write_part(&mut self, part: usize, chosen: &[usize]) -> Result<()> {
        if chosen.is_empty() {
            return Ok(());
        }
        let joins = self.joins;
        for join in joins.starting_from(part).filter(|join| join.direction == Direction::Via) {
            match join.ownership {
                Ownership::Own => self.write_via(join, chosen)?,
                Ownership::Lookup { .. } => self.point_at_lookup(join, chosen)?,
                Ownership::Foreign => {}
            }
        }
        self.write_first_rows(part, chosen)?;
        for join in joins.starting_from(part).filter(|join| join.direction == Direction::On && join.is_own())
        {
            self.write_on(join, chosen)?;
        }
        Ok(())
    }

    fn write_first_rows(&mut self, part: usize, chosen: &[usize]) -> Result<()> {
        let table = &self.joins.parts[part];
        let mut writes = Vec::new();
        for at in self.choose(chosen, |_| true) {
            let draft = &mut self.drafts[at].parts[part];
            let cells = draft.cells(table);
            draft.is_new = draft.needs_new_row();
            if draft.is_new {
                writes.push((at, insert(cells)));
                continue;
            }
            draft.key = draft.rows[0][..table.key_len].to_vec();
            // An update without cells still sets what `on_write` has.
            if !cells.is_empty() || !table.stamps.is_empty() {
                let row = draft.rows[0].clone();
                writes.extend(self.update(at, part, &row, cells));
            }
        }
        let may_leave = |write: &Write| {
            let Write::Update(_, cells) = write else { return false };
            let mut columns = cells.iter().map(|(at, _)| at).chain(table.stamps.iter().map(|(at, _)| at));
            part != MAIN && columns.any(|at| mentions(&table.map, &table.columns[*at].name))
        };
        let doubtful = Vec::from_iter(writes.iter().filter(|(_, write)| may_leave(write)).map(|(at, _)| *at));
        for (at, key) in self.run(part, writes)? {
            self.drafts[at].parts[part].key = key;
        }
        self.refuse_unjoined(part, &doubtful)
    }

    /// A row that a write takes out of its join's `where` is lost to the record, and another may show in its place.
    fn refuse_unjoined(&mut self, part: usize, written: &[usize]) -> Result<()> {
        let table = &self.joins.parts[part];
        let written = self.choose(written, |_| true);
        if written.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(
            written.iter().map(|at| native_id(&self.drafts[*at].parts[part].key).unwrap_or_default()),
        );
        let rows = rows_by_id(self.db, table, &ids)?;
        for (at, id) in written.into_iter().zip(ids) {
            if !rows.get(&id).is_some_and(|row| table.includes(row)) {
                self.drafts[at].refuse(
                    Cause::Other,
                    format!("its row of {} would no longer meet the join's `where`", table.name),
                );
            }
        }
        Ok(())
    }

    /// The update of one of a draft's rows, if that may be changed.
    fn update(&mut self, at: usize, part: usize, row: &Row, cells: Cells) -> Option<(usize, Write)> {
        Some((at, Write::Update(self.key_to_change(at, part, row)?, cells)))
    }

    /// A joined row that the application has added since the record was examined may hold an edit that nobody has seen.
    fn key_to_change(&mut self, at: usize, part: usize, row: &Row) -> Option<Vec<Native>> {
        let table = &self.joins.parts[part];
        if part != MAIN && !self.db.is_exclusive() && !self.locked.has(table, row) {
            self.drafts[at].refuse(Cause::Later, format!("it has just got another row in {}", table.name));
            return None;
        }
        Some(row[..table.key_len].to_vec())
    }

    /// Makes writes to a part, each for a draft. Returns the keys of the rows that have been written.
    fn run(&mut self, part: usize, writes: Vec<(usize, Write)>) -> Result<Vec<(usize, Row)>> {
        let table = &self.joins.parts[part];
        let (places, writes): (Vec<_>, Vec<_>) =
            writes.into_iter().filter(|(at, _)| self.drafts[*at].refusal.is_none()).unzip();
        let mut keys = Vec::new();
        for (at, written) in places.into_iter().zip(self.db.write(table, &writes)?) {
            match written {
                Ok(key) => {
                    self.drafts[at].has_traces = true;
                    if part != MAIN {
                        self.locked.add(table, &key);
                    }
                    keys.push((at, key));
                }
                Err(Refusal { cause, message }) if part == MAIN => self.drafts[at].refuse(cause, message),
                Err(Refusal { cause, message }) => {
                    self.drafts[at].refuse(cause, format!("in {}: {message}", table.name))
                }
            }
        }
        Ok(keys)
    }
}
