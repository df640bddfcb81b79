//! One transaction of an adapter: the rows, shadows, outbox and state commit together or not at all.
//! `capture` and `apply` add the methods that do the work.

use crate::Result;
use crate::apply::Wait;
use crate::book::Book;
use crate::capture::Mark;
use crate::connector::{Connector, Row};
use crate::mapping::Table;
use crate::outbox::Outbox;
use crate::shadow::{Match, Shadow};
use crate::state::State;
use morhub_schemas::{NativeId, Problem, Request, Sequence, Timestamp, Upkeep, World};
use morhub_xref::MatchKey;
use std::collections::HashMap;

pub struct Work<'a> {
    pub db: &'a mut dyn Connector,
    pub world: &'a mut dyn World,
    /// Parents come before their children.
    pub tables: &'a [Table],
    pub state: State,
    /// By the master's clock.
    pub now: Timestamp,
    /// The most rows to capture.
    pub batch: usize,
    pub shadows: Book<Shadow>,
    pub matches: Book<Match>,
    pub marks: Book<Mark>,
    pub waits: Book<Wait>,
    pub outbox: Outbox,
    /// How many of the applications' triggers lie behind what is being captured.
    pub hops: u8,
    /// Something happened that may have cleared a wait.
    pub stirred: bool,
    /// The transaction has changed the database.
    pub wrote: bool,
}

impl<'a> Work<'a> {
    pub fn new(
        db: &'a mut dyn Connector,
        world: &'a mut dyn World,
        tables: &'a [Table],
        state: State,
        now: Timestamp,
        batch: usize,
    ) -> Self {
        Self {
            db,
            world,
            tables,
            now,
            batch,
            shadows: Book::new(false),
            matches: Book::new(false),
            marks: Book::new(!state.marked),
            waits: Book::new(false),
            outbox: Outbox::default(),
            state,
            hops: 0,
            stirred: false,
            wrote: false,
        }
    }

    /// Writes out all that is in memory but the state. Returns that, and whether the database has changed.
    pub fn flush(mut self) -> Result<(State, bool)> {
        self.wrote |= self.shadows.flush(self.db)?;
        self.wrote |= self.matches.flush(self.db)?;
        self.wrote |= self.marks.flush(self.db)?;
        self.wrote |= self.waits.flush(self.db)?;
        self.state.marked = !self.marks.bare;
        self.outbox.flush(self.db, self.world, self.batch, &mut self.state.last)?;
        Ok((self.state, self.wrote))
    }

    pub fn table(&self, type_name: &str) -> Option<&'a Table> {
        self.tables.iter().find(|table| table.type_name == type_name)
    }

    pub fn ack(&self) -> Sequence {
        self.state.acked.number
    }

    pub fn send(&mut self, request: &Request) -> Sequence {
        self.outbox.push(request, self.state.last)
    }

    /// Replaces the problems of a row.
    pub fn report(&mut self, table: &Table, id: &NativeId, problems: Vec<Problem>) {
        self.send(&Request::about(&table.type_name, id).with(Upkeep::Problems(problems)));
    }

    pub fn read_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Row>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let rows = self.db.rows(table, &Vec::from_iter(0..table.key_len), ids)?;
        Ok(rows.into_iter().filter_map(|row| Some((table.id_of(&row)?, row))).collect())
    }

    /// Takes a loaded shadow off its shelf, with its match keys and its problems.
    pub fn remove_shadow(&mut self, table: &Table, id: &NativeId) -> Option<Shadow> {
        let shadow = self.shadows.take(&table.note_name(id))?;
        self.index_keys(table, id, &shadow.keys, &[]);
        if !shadow.problems(id).is_empty() {
            self.report(table, id, Vec::new());
        }
        Some(shadow)
    }

    /// Moves a row's shadow, and its link, to an ID that has none.
    pub fn rekey(&mut self, table: &Table, old: &NativeId, new: &NativeId) {
        let Some(mut shadow) = self.remove_shadow(table, old) else { return };
        shadow.born = self.send(&Request::about(&table.type_name, old).with(Upkeep::Rekey(new.clone())));
        self.index_keys(table, new, &[], &shadow.keys);
        let problems = shadow.problems(new);
        if !problems.is_empty() {
            self.report(table, new, problems);
        }
        self.shadows.put(&table.note_name(new), shadow);
    }

    pub fn index_keys(&mut self, table: &Table, id: &NativeId, old: &[MatchKey], new: &[MatchKey]) {
        for place in (0..old.len().max(new.len())).filter(|place| old.get(*place) != new.get(*place)) {
            let name = format!("{}/{place}", table.note_name(id));
            match new.get(place) {
                Some(key) => self.matches.put(&name, Match(key.clone(), id.clone())),
                None => drop(self.matches.take(&name)),
            }
        }
    }
}
