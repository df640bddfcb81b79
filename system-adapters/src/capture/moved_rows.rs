//! Rows that have moved to another ID with no trigger saying so: a poll sees a changed key that way, and so does a scan
//! of a rebuilt table. A moved row belongs to its former shadow, which is still under its former ID.

use super::identity::{self, Present};
use super::likeness::{Likeness, distance};
use super::{Capture, Occasion, children, late, parents, strangers};
use crate::Result;
use crate::mapping::{Row, RowValues, Table};
use crate::state::{Mark, Shadow, Standing};
use crate::transaction::{Transaction, rows};
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Control, NativeId, Problem, ProblemKind, Request, Sequence, Timestamp};
use morhub_xref::MatchKey;
use std::collections::BTreeSet;

/// People do hand a match key from one row to another. With so many such rows at once, the table is being renumbered.
const RENUMBERING: usize = 3;

/// The rows that may belong to their own shadows or to another, each with the ID of that other.
pub(super) type Unclear = HashMap<NativeId, NativeId>;

/// What may lead from a row to its former shadow.
struct Leads {
    keys: Vec<MatchKey>,
    /// Where its key has a reference in it: the IDs that it would have had before its parent moved.
    former_ids: Vec<NativeId>,
}

/// A row that is new, or no longer what its shadow is known by.
struct Seeker<'r> {
    id: &'r NativeId,
    row: &'r Row,
    values: &'r RowValues<'r>,
    leads: &'r Leads,
}

/// The shadows that some rows may belong to, and what has become of those shadows' IDs.
pub(super) struct Search {
    /// Only those that lead to some ID.
    leads: HashMap<NativeId, Leads>,
    /// The IDs of the shadows that have each match key.
    matching: HashMap<String, Vec<NativeId>>,
    /// The rows that are under the IDs which were led to.
    alive: HashMap<NativeId, Row>,
}

/// A shadow that a seeker has the match key or the parents of, and is at least as like as its own.
struct Candidate<'c> {
    seeker: &'c Seeker<'c>,
    former_id: &'c NativeId,
    /// The row that is under the former ID now.
    occupant: Option<&'c Row>,
}

impl Leads {
    fn ids<'l>(&'l self, matching: &'l HashMap<String, Vec<NativeId>>) -> impl Iterator<Item = &'l NativeId> {
        self.ids_by_key(matching).chain(&self.former_ids)
    }

    fn ids_by_key<'l>(
        &'l self,
        matching: &'l HashMap<String, Vec<NativeId>>,
    ) -> impl Iterator<Item = &'l NativeId> {
        self.keys.iter().filter_map(|key| matching.get(&key.0)).flatten()
    }
}

/// Reads what [`follow_moved_rows`] needs. That may make any of the present rows late.
pub(super) fn search(
    tx: &mut Transaction,
    capture: &mut Capture,
    table: &Table,
    present: &[Present],
) -> Result<Search> {
    let mut leads = Vec::from_iter(present.iter().filter_map(|row| Some((row.0, leads_of(tx, table, row)?))));
    let matching = tx.rows_matching(table, leads.iter().flat_map(|(_, leads)| &leads.keys))?;
    leads.retain(|(_, leads)| leads.ids(&matching).next().is_some());
    let former_ids = leads.iter().flat_map(|(_, leads)| &leads.former_ids);
    let others = BTreeSet::from_iter(matching.values().flatten().chain(former_ids).cloned());
    tx.shadows.load(tx.db, others.iter().map(|id| table.entry_name(id)))?;
    tx.marks.load(tx.db, others.iter().map(|id| table.entry_name(id)))?;
    let alive = rows::read(tx, table, &Vec::from_iter(others))?;
    if !leads.is_empty() && !tx.db.is_exclusive() {
        // A row that the application has just renumbered looks as if it were gone, until the log has told of that.
        capture.drain(tx)?;
        let is_outdated = |leads: &Leads| leads.ids(&matching).any(|id| tx.is_in_flux(&table.entry_name(id)));
        for (id, _) in Vec::from_iter(leads.extract_if(.., |(_, leads)| is_outdated(leads))) {
            late::make_late(tx, table, id);
        }
    }
    let leads = HashMap::from_iter(leads.into_iter().map(|(id, leads)| (id.clone(), leads)));
    Ok(Search { leads, matching, alive })
}

/// Moves shadows, with their links, to the rows that they belong to.
pub(super) fn follow_moved_rows(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    present: &[Present],
    Search { leads, matching, alive }: &Search,
) -> Result<Unclear> {
    let seekers = present
        .iter()
        .filter_map(|(id, row, values)| Some(Seeker { id, row, values, leads: leads.get(*id)? }));
    let seekers = Vec::from_iter(seekers);
    let keeps_key = |tx: &Transaction, id: &NativeId| {
        let both = tx.shadows.get(&table.entry_name(id)).zip(alive.get(id));
        both.is_some_and(|(shadow, row)| shadow.shares_key(&RowValues::new(table, row).match_keys()))
    };
    let mut candidates = Vec::new();
    let mut taken = HashSet::default();
    for seeker in &seekers {
        if tx.shadows.get(&table.entry_name(seeker.id)).is_none()
            && let Some(inserted_id) = seeker.leads.ids_by_key(matching).find(|inserted_id| {
                keeps_key(tx, inserted_id) && has_raced(tx, table, seeker.id, inserted_id)
            })
        {
            notice_duplicate(tx, table, seeker.id, inserted_id);
        }
        let others = seeker.leads.ids(matching).filter(|former_id| *former_id != seeker.id);
        let mut others =
            others.map(|former_id| Candidate { seeker, former_id, occupant: alive.get(former_id) });
        candidates
            .extend(others.find(|other| is_plausible(tx, table, other) && taken.insert(other.former_id)));
    }
    let (moved_rows, unclear) = judge_candidates(tx, table, &candidates)?;
    move_shadows(tx, occasion, table, &moved_rows, alive)?;
    Ok(unclear)
}

/// `None` unless the row is a seeker.
fn leads_of(tx: &Transaction, table: &Table, (id, row, values): &Present) -> Option<Leads> {
    let name = table.entry_name(id);
    let own = tx.shadows.get(&name);
    let mark = tx.marks.get(&name);
    let is_settled = |own: &Shadow| {
        !matches!(own.standing(), Standing::Linked | Standing::Suspect | Standing::Left)
            || own.is_unread()
            || own.has_losses()
            || mark.is_some_and(Mark::is_update)
    };
    if own.map_or(!table.includes(row), is_settled) {
        return None;
    }
    let keys = values.match_keys();
    if own.is_some_and(|own| own.shares_key(&keys)) {
        return None;
    }
    let is_logged = mark.is_some_and(|mark| mark.inserted().or(mark.updated()).is_some());
    let former_ids =
        if is_logged { Vec::new() } else { children::ids_under_former_parents(tx, table, id, values) };
    Some(Leads { keys, former_ids })
}

/// Whether the former shadow has lost its row, and no other pairing of these rows and shadows fits better.
fn is_plausible(
    tx: &Transaction,
    table: &Table,
    Candidate { seeker, former_id, occupant }: &Candidate,
) -> bool {
    let Some(shadow) = tx.shadows.get(&table.entry_name(former_id)) else { return false };
    if seeker.leads.former_ids.contains(former_id)
        && !children::has_same_parents(tx, table, shadow, seeker.values)
    {
        return false;
    }
    let readings = parents::readings(tx, table, seeker.values.clone(), |_| true);
    let to_former = distance(table, shadow, seeker.row, &readings);
    let has_lost_row = occupant.is_none_or(|row| {
        let values = RowValues::new(table, row);
        !shadow.shares_key(&values.match_keys())
            && may_have_left(tx, table, former_id, seeker.id)
            && to_former <= distance(table, shadow, row, &parents::readings(tx, table, values, |_| true))
    });
    let own = tx.shadows.get(&table.entry_name(seeker.id));
    has_lost_row && own.is_none_or(|own| to_former <= distance(table, own, seeker.row, &readings))
}

/// Returns the shadows to move, each with its row's ID. A few rows are moved only where nothing else explains them:
/// an application also merges one row into another, or renames one and makes a new one under its name.
fn judge_candidates<'c>(
    tx: &mut Transaction,
    table: &Table,
    candidates: &[Candidate<'c>],
) -> Result<(Vec<(NativeId, &'c NativeId)>, Unclear)> {
    let sought = HashSet::<_>::from_iter(candidates.iter().map(|candidate| candidate.former_id));
    // A row that takes the key of a deleted one, and whose own shadow nobody wants, may be the survivor of a merge.
    let is_in_chain = |Candidate { seeker, occupant, .. }: &&Candidate| {
        tx.shadows.get(&table.entry_name(seeker.id)).is_some()
            && (sought.contains(seeker.id) || occupant.is_some())
    };
    if candidates.iter().filter(is_in_chain).count() >= RENUMBERING {
        tx.state.scans_of(table).note_renumbering();
    }
    let is_renumbering = tx.state.scans_of(table).is_renumbering();
    let needs_sample = !is_renumbering && candidates.iter().any(|candidate| candidate.occupant.is_some());
    let sample = if needs_sample { strangers::sample(tx, table)? } else { Vec::new() };
    let seeking = HashSet::<_>::from_iter(candidates.iter().map(|candidate| candidate.seeker.id));
    let mut moved_rows = Vec::new();
    let mut unclear = Unclear::default();
    for Candidate { seeker, former_id, occupant } in candidates {
        let is_certain = match (tx.shadows.get(&table.entry_name(seeker.id)), occupant) {
            // Such a key holds the ID of a parent that may have moved too, and so proves nothing.
            (Some(_), _) if is_renumbering && is_matched_by_own_parent(table) => false,
            _ if is_renumbering || seeker.leads.former_ids.contains(former_id) => true,
            // Its own shadow must get another row in turn, or the move would delete a record.
            (Some(own), _) => {
                !own.standing().has_link()
                    || sought.contains(seeker.id)
                    || occupant.is_some_and(|row| own.shares_key(&RowValues::new(table, row).match_keys()))
            }
            (None, Some(row)) => {
                seeking.contains(former_id) || is_stranger(tx, table, former_id, row, &sample)
            }
            (None, None) => true,
        };
        if is_certain {
            moved_rows.push(((*former_id).clone(), seeker.id));
        } else if tx.shadows.get(&table.entry_name(seeker.id)).is_some() {
            unclear.insert(seeker.id.clone(), (*former_id).clone());
        }
    }
    // A row cannot give up its own shadow to one that may not take it.
    let kept = HashSet::<_>::from_iter(unclear.values().cloned());
    unclear.extend(
        moved_rows
            .extract_if(.., |(_, id)| kept.contains(*id))
            .map(|(former_id, id)| (id.clone(), former_id)),
    );
    Ok((moved_rows, unclear))
}

/// Whether a row that has lost its match key to another is also too unlike its shadow to have been edited.
fn is_stranger(tx: &Transaction, table: &Table, id: &NativeId, row: &Row, sample: &[NativeId]) -> bool {
    tx.shadows.get(&table.entry_name(id)).is_some_and(|shadow| {
        let likeness = Likeness::of(table, shadow, row);
        shadow.is_in_question() || strangers::lost_marks(tx, table, id, &likeness, sample) > 0
    })
}

fn is_logged_insert(tx: &Transaction, table: &Table, id: &NativeId) -> bool {
    tx.marks.get(&table.entry_name(id)).is_some_and(|mark| mark.inserted().is_some())
}

/// Whether the log leaves room for the row of `from` to be under `to` now, although there is a row under `from`.
fn may_have_left(tx: &Transaction, table: &Table, from: &NativeId, to: &NativeId) -> bool {
    let name = table.entry_name(from);
    !tx.is_late(&name)
        && !tx.marks.get(&name).is_some_and(Mark::is_update)
        && tx.shadows.get(&name).is_some_and(|shadow| !shadow.is_unread())
        && (is_logged_insert(tx, table, from) || !is_logged_insert(tx, table, to))
}

/// `moved_rows` has each shadow's ID, and then its row's. Rows may have changed places.
fn move_shadows(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    moved_rows: &[(NativeId, &NativeId)],
    alive: &HashMap<NativeId, Row>,
) -> Result<()> {
    let mut aside = HashMap::default();
    let mut moves = Vec::new();
    let mut rewritten = Vec::new();
    for (_, id) in moved_rows {
        if tx.shadows.get(&table.entry_name(id)).is_some() {
            let stand_in = identity::displace(tx, table, id)?;
            moves.extend(children::last_move(tx, table, &stand_in));
            aside.insert(*id, stand_in);
        }
    }
    for (former_id, id) in moved_rows {
        let from = aside.get(former_id).unwrap_or(former_id);
        let was_displaced =
            tx.shadows.get(&table.entry_name(from)).is_some_and(|shadow| shadow.is_displaced());
        if !alive.contains_key(former_id) {
            tx.marks.take(&table.entry_name(former_id));
        }
        tx.rekey(table, from, id)?;
        // The edits of its record that came while a person was asked have found no row.
        if tx.shadows.get_mut(&table.entry_name(id)).and_then(|shadow| shadow.possible_row.take()).is_some() {
            tx.send(&Request::about(&table.type_name, id).with(Control::Resend));
        }
        if !is_logged_insert(tx, table, id) || alive.contains_key(former_id) {
            moves.extend(children::last_move(tx, table, id));
        } else if !was_displaced {
            rewritten.push(former_id.clone());
        }
    }
    // The scan finds the rows that have lost their shadows, and the shadows that no row has come for.
    if !moves.is_empty() {
        tx.state.scans_of(table).want();
        tx.signal_retry();
    }
    children::question_children(tx, occasion, table, &moves)?;
    children::resend_orphans(tx, table, &rewritten)
}

/// Whether the adapter has made `inserted_id` while the application's row `id` may have been there unseen: since the
/// last poll, or while that row's transaction was open.
fn has_raced(tx: &Transaction, table: &Table, id: &NativeId, inserted_id: &NativeId) -> bool {
    let Some(shadow) = tx.shadows.get(&table.entry_name(inserted_id)) else { return false };
    let mut key_fields = table.declared.matches.iter().flatten().filter_map(|name| shadow.fields.get(name));
    let is_later = if table.is_triggered() {
        // The entries of a long transaction make the application's clock look slow, so only a fast one is allowed for.
        let committed = shadow.committed.plus(tx.state.soft.skew.max(0));
        let inserted = tx.marks.get(&table.entry_name(id)).and_then(|mark| mark.inserted());
        shadow.committed != Timestamp::NEVER && inserted.is_some_and(|inserted| inserted <= committed)
    } else {
        shadow.first > tx.state.soft.scans[&table.type_name].looked_after
    };
    is_later && key_fields.all(|known| known.claimed_in == Sequence::default())
}

/// Nothing can rule out that the application makes a row just before the adapter makes one with the same match key.
fn notice_duplicate(tx: &mut Transaction, table: &Table, id: &NativeId, inserted_id: &NativeId) {
    let message = format!(
        "the row has the match key of row {inserted_id}, which morhub inserted at about the same time, so it became a \
             record of its own; `merge` them if they are the same, and discard this problem"
    );
    let problem = Problem::new(ProblemKind::Duplicate, Some(id.clone()), None, message);
    tx.notice(table, problem);
}

fn is_matched_by_own_parent(table: &Table) -> bool {
    let mut parents = table.fields.iter().filter(|field| field.target() == Some(&table.type_name));
    parents.any(|field| table.is_in_match_key(field))
}
