//! Rows that have moved to another ID with no trigger saying so: a poll sees a changed key that way, and so does a scan
//! of a rebuilt table. A row's twin is the shadow, under another ID, that it really belongs to.

use super::Mark;
use super::identity::Present;
use super::likeness::Likeness;
use crate::Result;
use crate::connector::Row;
use crate::mapping::Table;
use crate::shadow::{Shadow, Standing};
use crate::work::Work;
use morhub_schemas::{NativeId, Problem, ProblemKind, Sequence, Timestamp, Value};
use morhub_xref::MatchKey;
use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap, HashSet};

/// A row that is new, or no longer what its shadow is known by.
struct Seeker<'r> {
    id: &'r NativeId,
    row: &'r Row,
    values: &'r [Result<Value, String>],
    keys: Vec<MatchKey>,
    /// Where its key has a reference in it: the IDs that it would have had before its parent moved.
    former_ids: Vec<NativeId>,
}

enum Kinship {
    Twin,
    /// It is as like its own shadow as the other.
    Unclear,
    None,
}

impl<'a> Work<'a> {
    /// Moves shadows, with their links, to the rows that they belong to. Returns the rows of which that is unclear.
    pub(super) fn adopt_twins(&mut self, table: &'a Table, present: &[Present]) -> Result<HashSet<NativeId>> {
        let seekers = Vec::from_iter(present.iter().filter_map(|present| self.seeker(table, present)));
        let matching = self.rows_matching(table, seekers.iter().flat_map(|seeker| &seeker.keys))?;
        let formers = || seekers.iter().flat_map(|seeker| &seeker.former_ids);
        self.shadows.load(self.db, formers().map(|id| table.note_name(id)))?;
        let others = BTreeSet::from_iter(matching.values().flatten().chain(formers()).cloned());
        self.marks.load(self.db, others.iter().map(|id| table.note_name(id)))?;
        let alive = self.read_rows(table, &Vec::from_iter(others))?;
        let (mut twins, mut taken, mut unclear) = (Vec::new(), HashSet::new(), HashSet::new());
        for seeker in &seekers {
            let by_key = || seeker.keys.iter().filter_map(|key| matching.get(&key.0)).flatten();
            if self.shadows.get(&table.note_name(seeker.id)).is_none()
                && let Some(twin) =
                    by_key().find(|twin| alive.contains_key(twin) && self.has_raced(table, seeker.id, twin))
            {
                self.notice_twin(table, seeker.id, twin);
            }
            for other in by_key().chain(&seeker.former_ids).filter(|other| *other != seeker.id) {
                match self.kinship(table, seeker, other, &alive) {
                    Kinship::Twin if taken.insert(other) => {
                        unclear.remove(seeker.id);
                        twins.push((other.clone(), seeker.id));
                        break;
                    }
                    Kinship::Unclear => _ = unclear.insert(seeker.id.clone()),
                    _ => {}
                }
            }
        }
        self.move_twins(table, &twins, &alive)?;
        Ok(unclear)
    }

    fn seeker<'r>(&self, table: &Table, (id, row, values): &'r Present) -> Option<Seeker<'r>> {
        let name = table.note_name(id);
        let (own, mark) = (self.shadows.get(&name), self.marks.get(&name));
        let is_settled = |own: &Shadow| {
            !matches!(own.standing, Standing::Linked | Standing::Suspect)
                || own.is_unread()
                || own.has_losses()
                || mark.is_some_and(Mark::is_update)
        };
        if !table.includes(row) || own.is_some_and(is_settled) {
            return None;
        }
        let keys = table.match_keys(values);
        if own.is_some_and(|own| keys.iter().any(|key| own.keys.contains(key))) {
            return None;
        }
        let is_logged = mark.is_some_and(|mark| mark.inserted.or(mark.updated).is_some());
        let former_ids =
            if is_logged { Vec::new() } else { self.ids_under_former_parents(table, id, values) };
        Some(Seeker { id, row, values, keys, former_ids })
    }

    /// `alive` has the rows that are under the other shadows' IDs now.
    fn kinship(
        &self,
        table: &Table,
        seeker: &Seeker,
        other: &NativeId,
        alive: &HashMap<NativeId, Row>,
    ) -> Kinship {
        let Some(shadow) = self.shadows.get(&table.note_name(other)) else { return Kinship::None };
        let follows_parent = seeker.former_ids.contains(other);
        if follows_parent && !self.has_same_parents(table, shadow, seeker.values) {
            return Kinship::None;
        }
        let distance = Likeness::of(table, shadow, seeker.row, seeker.values).distance();
        let own = self.shadows.get(&table.note_name(seeker.id));
        let mut is_clear = true;
        if let Some(row) = alive.get(other) {
            let occupant = Likeness::of(table, shadow, row, &table.read(row));
            if occupant.has_same_key() || !self.may_have_left(table, other, seeker.id) {
                return Kinship::None;
            }
            match distance.cmp(&occupant.distance()) {
                Ordering::Greater => return Kinship::None,
                Ordering::Equal => is_clear = follows_parent || shadow.standing == Standing::Suspect,
                Ordering::Less => {}
            }
        }
        let own = own.map(|own| Likeness::of(table, own, seeker.row, seeker.values).distance());
        match own.map(|own| distance.cmp(&own)) {
            Some(Ordering::Greater) => Kinship::None,
            Some(Ordering::Equal) if !follows_parent => Kinship::Unclear,
            _ if is_clear => Kinship::Twin,
            Some(_) => Kinship::Unclear,
            None => Kinship::None,
        }
    }

    /// Whether the log leaves room for the row of `from` to be under `to` now, although there is a row under `from`.
    fn may_have_left(&self, table: &Table, from: &NativeId, to: &NativeId) -> bool {
        let name = table.note_name(from);
        let is_inserted =
            |id| self.marks.get(&table.note_name(id)).is_some_and(|mark| mark.inserted.is_some());
        !self.is_late(&name)
            && !self.marks.get(&name).is_some_and(Mark::is_update)
            && self.shadows.get(&name).is_some_and(|shadow| !shadow.is_unread())
            && (is_inserted(from) || !is_inserted(to))
    }

    /// `twins` has each shadow's ID, and then its row's. Rows may have changed places.
    fn move_twins(
        &mut self,
        table: &'a Table,
        twins: &[(NativeId, &NativeId)],
        alive: &HashMap<NativeId, Row>,
    ) -> Result<()> {
        let (mut aside, mut moves, mut rewritten) = (HashMap::new(), Vec::new(), Vec::new());
        for (_, id) in twins {
            if self.shadows.get(&table.note_name(id)).is_some() {
                let stand_in = self.displace(table, id);
                moves.extend(self.last_move(table, &stand_in));
                aside.insert(*id, stand_in);
            }
        }
        for (twin, id) in twins {
            let from = aside.get(twin).unwrap_or(twin);
            let was_displaced =
                self.shadows.get(&table.note_name(from)).is_some_and(|shadow| shadow.displaced);
            if !alive.contains_key(twin) {
                self.marks.take(&table.note_name(twin));
            }
            self.rekey(table, from, id);
            let is_inserted =
                self.marks.get(&table.note_name(id)).is_some_and(|mark| mark.inserted.is_some());
            if !is_inserted || alive.contains_key(twin) {
                moves.extend(self.last_move(table, id));
            } else if !was_displaced {
                rewritten.push(twin.clone());
            }
        }
        // The scan finds the rows that have lost their shadows, and the shadows that no row has come for.
        if !moves.is_empty() {
            self.state.scans_of(table).want();
            self.stirred = true;
        }
        self.question_children(table, &moves)?;
        self.resend_orphans(table, &rewritten)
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
}
