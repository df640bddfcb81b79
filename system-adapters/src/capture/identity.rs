//! Which row is which: telling a rewritten row from a stranger under its ID, and capturing deletes.

use super::likeness::Likeness;
use super::{Death, Grave};
use crate::Result;
use crate::apply::Former;
use crate::brake::{Loss, Sign, Verdict};
use crate::connector::{Row, Which};
use crate::mapping::Table;
use crate::shadow::{Shadow, Standing, claim_time};
use crate::work::Work;
use morhub_schemas::config::Capture;
use morhub_schemas::{DELETED, NativeId, Problem, ProblemKind, Request, Sequence, Timestamp, Upkeep, Value};
use std::collections::{BTreeSet, HashMap};

/// A row that exists, with its fields' values.
pub(super) type Present<'r> = (&'r NativeId, &'r Row, Vec<Result<Value, String>>);

/// How many rows are looked for to tell whether a table has been emptied.
const SAMPLE: usize = 100;

/// Whether a trigger saw a row go.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Logged,
    Unlogged,
}

impl<'a> Work<'a> {
    /// Reads rows, and parts each from a shadow that is another row's.
    pub(super) fn identify(
        &mut self,
        table: &'a Table,
        ids: &[NativeId],
        lock: bool,
    ) -> Result<HashMap<NativeId, Row>> {
        self.marks.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        self.shadows.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        let rows = self.steady_rows(table, ids, lock)?;
        // On SQLite an insert onto an ID in use is a REPLACE, unless the triggers have been away.
        let insert_means_new_row = !self.db.is_exclusive() || self.state.of(table).lapse.is_some();
        let is_reloaded = self.state.of(table).is_reloaded();
        let (mut replaced, mut vanished) = (Vec::new(), Vec::new());
        for id in ids {
            let name = table.note_name(id);
            if self.is_late(&name) {
                continue;
            }
            let (mark, shadow) = (self.marks.get(&name), self.shadows.get(&name));
            let ended = shadow.and_then(Shadow::missing_since).or(mark.and_then(|mark| mark.ended));
            let likeness = || {
                let (shadow, row) = shadow.filter(|shadow| !shadow.inserted).zip(rows.get(id))?;
                Some(Likeness::of(table, shadow, row, &table.read(row)))
            };
            let Some(ended) = ended else {
                // The row that had this ID went unseen, as with TRUNCATE. One that is partly alike is asked about.
                if let Some(inserted) = mark.filter(|mark| !mark.rewritten).and_then(|mark| mark.inserted)
                    && insert_means_new_row
                    && likeness().is_some_and(|likeness| {
                        likeness.has_other_key()
                            || likeness.shares_nothing()
                            || (is_reloaded && !likeness.is_same())
                    })
                {
                    vanished.push((id.clone(), inserted));
                }
                continue;
            };
            if rows.contains_key(id) {
                let at_once = mark.is_some_and(|mark| mark.rewritten)
                    && shadow.and_then(Shadow::missing_since).is_none();
                if !at_once && likeness().is_some_and(|likeness| !likeness.is_same()) {
                    replaced.push((id.clone(), ended));
                }
                if table.is_triggered()
                    && mark.is_none_or(|mark| mark.inserted.is_none())
                    && let Some(lapse) = &mut self.state.of(table).lapse
                {
                    lapse.has_returned_rows = true;
                }
                let inserted = if table.is_triggered() { ended } else { self.now };
                self.mark(table, id, |mark| {
                    mark.ended = None;
                    mark.was_deleted = true;
                    mark.inserted.get_or_insert(inserted);
                });
            } else if mark.is_some() {
                self.mark(table, id, |mark| (mark.ended, mark.inserted) = (Some(ended), None));
            }
        }
        self.retire(table, &replaced)?;
        self.retire_as(table, &vanished, Ending::Unlogged)?;
        Ok(rows)
    }

    /// Whether most of the table's other rows are gone, as after TRUNCATE, so that its IDs are being used again.
    pub(super) fn seems_emptied(&mut self, table: &Table, except: &NativeId) -> Result<bool> {
        if let Some(seems_emptied) = self.emptied.get(&table.rank) {
            return Ok(*seems_emptied);
        }
        let first = table.note_name(&NativeId::default());
        let names = self.shadows.read(self.db, Which::AfterName(&first, SAMPLE))?;
        let mut ids = Vec::from_iter(names.iter().filter_map(|(_, name)| table.id_in(name)));
        ids.retain(|id| id != except);
        let present = self.read_rows(table, &ids)?.len();
        let seems_emptied = present * 2 < ids.len() || self.state.of(table).is_reloaded();
        self.emptied.insert(table.rank, seems_emptied);
        Ok(seems_emptied)
    }

    /// Frees IDs that other rows have taken. A row may yet turn up under another ID, as when a table is reloaded
    /// in a new order, or the brake may hold its delete. So it waits under a stand-in ID.
    pub fn retire(&mut self, table: &'a Table, replaced: &[(NativeId, Timestamp)]) -> Result<()> {
        self.retire_as(table, replaced, Ending::Logged)
    }

    fn retire_as(
        &mut self,
        table: &'a Table,
        replaced: &[(NativeId, Timestamp)],
        ending: Ending,
    ) -> Result<()> {
        let (mut moved, mut deleted) = (Vec::new(), Vec::new());
        for (id, ended) in replaced {
            let Some(shadow) = self.shadows.get(&table.note_name(id)) else { continue };
            if !shadow.standing.has_link() || (shadow.keys.is_empty() && table.map.brake.is_none()) {
                deleted.push((id.clone(), Some(*ended)));
                continue;
            }
            let stand_in = self.displace(table, id);
            self.mark(table, &stand_in, |mark| {
                mark.ended = Some(*ended);
                mark.ended_unlogged = ending == Ending::Unlogged;
            });
            moved.push(id.clone());
        }
        self.resend_orphans(table, &moved)?;
        self.capture_deletes(table, &deleted)
    }

    /// Moves a shadow to an ID that names no row.
    pub(super) fn displace(&mut self, table: &Table, id: &NativeId) -> NativeId {
        let stand_in = NativeId(format!("{id} (replaced {})", self.outbox.newest(self.state.last)));
        self.rekey(table, id, &stand_in);
        self.shadows
            .get_mut(&table.note_name(&stand_in))
            .into_iter()
            .for_each(|shadow| shadow.displaced = true);
        stand_in
    }

    /// Gives a new row the shadow of a vanished one with an equal match key: it is the same, rewritten.
    /// SQLite's REPLACE removes such a row without firing any trigger, and a poll sees a changed key so.
    pub(super) fn adopt_twins(&mut self, table: &'a Table, present: &[Present]) -> Result<()> {
        let is_new = |work: &Self, id| work.shadows.get(&table.note_name(id)).is_none();
        let new = present.iter().filter(|(id, row, _)| is_new(self, id) && table.includes(row));
        let new = Vec::from_iter(new.map(|(id, _, values)| (*id, table.match_keys(values))));
        let mut found = self.rows_matching(table, new.iter().flat_map(|(_, keys)| keys))?;
        let alive =
            self.read_rows(table, &Vec::from_iter(BTreeSet::from_iter(found.values().flatten().cloned())))?;
        for (id, keys) in &new {
            let mut twins = keys.iter().filter_map(|key| found.get(&key.0)).flatten();
            if let Some(twin) = twins.find(|twin| alive.contains_key(twin) && self.has_raced(table, id, twin))
            {
                self.notice_twin(table, id, twin);
            }
        }
        found.values_mut().for_each(|twins| twins.retain(|twin| !alive.contains_key(twin)));
        let mut moved = Vec::new();
        for (id, keys) in new {
            let mut twins = keys.iter().filter_map(|key| found.get(&key.0)).flatten();
            if let Some(twin) = twins.find(|twin| !is_new(self, twin)) {
                let displaced =
                    self.shadows.get(&table.note_name(twin)).is_some_and(|shadow| shadow.displaced);
                self.marks.take(&table.note_name(twin));
                self.rekey(table, twin, id);
                moved.extend((!displaced).then(|| twin.clone()));
            }
        }
        self.resend_orphans(table, &moved)
    }

    /// Whether the adapter has made `twin` while the application's row `id` may have been there unseen: since the
    /// last poll, or while that row's transaction was open.
    fn has_raced(&self, table: &Table, id: &NativeId, twin: &NativeId) -> bool {
        let Some(shadow) = self.shadows.get(&table.note_name(twin)) else { return false };
        let mut key_fields =
            table.declared.matches.iter().flatten().filter_map(|name| shadow.fields.get(name));
        let is_later = if table.is_triggered() {
            // The entries of a long transaction make the application's clock look slow, so only a fast one is allowed for.
            let committed = shadow.committed.plus(self.state.soft.skew.max(0));
            let inserted = self.marks.get(&table.note_name(id)).and_then(|mark| mark.inserted);
            shadow.committed != Timestamp::NEVER && inserted.is_some_and(|inserted| inserted <= committed)
        } else {
            shadow.first > self.state.soft.scans[&table.type_name].looked_after
        };
        is_later && key_fields.all(|known| known.pending == Sequence::default())
    }

    /// Nothing can rule out that the application makes a row just before the adapter makes one with the same match key.
    fn notice_twin(&mut self, table: &Table, id: &NativeId, twin: &NativeId) {
        let message = format!(
            "the row has the match key of row {twin}, which morhub inserted at about the same time, so it became a \
             record of its own; `merge` them if they are the same, and discard this problem"
        );
        let problem =
            Problem { kind: ProblemKind::Duplicate, native_id: Some(id.clone()), property: None, message };
        self.notice(table, problem);
    }

    /// Deals with each row that has a shadow and is gone, with the time of its delete if the log gave one.
    pub fn capture_deletes(
        &mut self,
        table: &'a Table,
        gone: &[(NativeId, Option<Timestamp>)],
    ) -> Result<()> {
        let mut deleted = Vec::new();
        for (id, ended) in gone {
            let (Some(mut shadow), derived) = self.take_shadow(table, id) else { continue };
            let time = shadow.missing_since().unwrap_or_else(|| {
                claim_time(ended.or(self.state.of(table).as_of), shadow.newest_time(), self.now)
            });
            if shadow.missing_since().is_none() {
                self.expect_cascades(table);
                let is_dated = ended.or(self.state.of(table).as_of).is_some();
                let looked = self.state.scans_of(table).looked;
                shadow.unseen_since = (!is_dated).then(|| looked.max(shadow.newest_time()));
            }
            let about = Request::about(&table.type_name, id);
            match if self.may_claim(table) { self.verdict(table, &Loss::Row) } else { Verdict::PutBack } {
                // It lost its key, and not its row.
                _ if shadow.standing == Standing::Left && shadow.displaced => {
                    self.store_shadow(table, id, derived, Some(shadow));
                    continue;
                }
                _ if !shadow.standing.has_link() => {}
                _ if shadow.buried => _ = self.send(&about.with(Upkeep::Unlink)),
                Verdict::Wait => {
                    let unlogged = ended.is_none() && shadow.missing_since().is_none();
                    let sign = if shadow.missing_since().is_some() {
                        Sign::Nothing
                    } else if unlogged && self.state.of(table).may_have_lost(&shadow) {
                        Sign::Old
                    } else if shadow.came_from_elsewhere() {
                        Sign::Foreign
                    } else {
                        Sign::Nothing
                    };
                    let mut shadow = Shadow { standing: Standing::Missing(time), ..shadow };
                    shadow.fields.values_mut().for_each(|known| known.held = None);
                    self.store_shadow(table, id, derived, Some(shadow));
                    if unlogged {
                        self.await_scan(table, table, Some(&Loss::Row));
                    }
                    if sign != Sign::Nothing {
                        self.note_evidence(table, &Loss::Row, None, sign);
                    }
                    continue;
                }
                Verdict::Pass | Verdict::Approved => {
                    let mut request = Request { deleted: true, time: Some(time), hops: self.hops, ..about };
                    request.unseen_since.extend(shadow.unseen_since.map(|since| (DELETED.to_owned(), since)));
                    self.send(&request);
                    shadow.record.into_iter().for_each(|record| self.note_deletion(table, record, time));
                    self.note_grave(table, id, &shadow, Grave { deleted: time, cause: Death::DeletedHere });
                    self.state.floor = self.state.floor.max(time);
                    self.outbox.guards.extend(shadow.record.map(|record| record.to_string()));
                }
                // Without its link the record is inserted again.
                Verdict::PutBack => {
                    self.send(&about.with(Upkeep::Unlink));
                    if table.map.capture == Capture::Staging {
                        self.notice_direct(table, id, "deleted");
                    }
                }
            }
            if let Some(record) = shadow.record.filter(|_| shadow.standing.has_link() && !shadow.displaced) {
                self.formers.put(&record.to_string(), Former(id.clone(), None));
            }
            deleted.extend((shadow.standing.has_link() && !shadow.displaced).then(|| id.clone()));
            self.store_shadow(table, id, derived, None);
        }
        self.resend_orphans(table, &deleted)
    }

    /// Where foreign keys are off, rows may still point at an ID that has lost its row. Applying their
    /// records again makes them wait for it, as problems.
    pub(super) fn resend_orphans(&mut self, parent: &Table, ids: &[NativeId]) -> Result<()> {
        for table in self.tables.iter().filter(|_| !ids.is_empty()) {
            for field in table.fields.iter().filter(|field| field.target() == Some(&parent.type_name)) {
                for row in self.db.rows(table, &field.reads, ids)? {
                    if let Some(id) = table.id_of(&row) {
                        self.send(&Request::about(&table.type_name, &id).with(Upkeep::Resend));
                    }
                }
            }
        }
        Ok(())
    }
}
