//! Rows that may be others than their shadows', although no trigger saw those go. A person is asked.

use super::children;
use super::identity::Present;
use super::likeness::Likeness;
use super::moved_rows::Unclear;
use crate::Result;
use crate::connector::Which;
use crate::mapping::{Row, Table};
use crate::state::{Mark, NotedChange, Question, Shadow, Standing};
use crate::transaction::{Transaction, rows};
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Digest, NativeId, Problem, ProblemKind};

/// How many rows are looked at to tell what is common in a table, and whether it has been emptied.
const SAMPLE: usize = 100;

/// Fewer rows than this do not show what has happened to a table.
const FEW: usize = 3;

/// By rank, whether a table seems to have been emptied, once that has been looked into.
#[derive(Default)]
pub(super) struct Emptied(HashMap<usize, bool>);

/// What the fields outside its key hold in a row.
fn content_of_row(table: &Table, row: &Row) -> Digest {
    let fields = table.fields.iter().filter(|field| !table.is_id(field));
    Digest::of(&Vec::from_iter(fields.map(|field| Some(field.seen(row)))))
}

/// The same, as a shadow remembers it.
fn content_of_shadow(table: &Table, shadow: &Shadow) -> Digest {
    let fields = table.fields.iter().filter(|field| !table.is_id(field));
    Digest::of(&Vec::from_iter(fields.map(|field| Some(shadow.fields.get(&field.property)?.last_seen()))))
}

/// What an answer about a row is bound to: its match keys, or else all that it holds.
fn subject(table: &Table, (_, row, values): &Present) -> Digest {
    let keys = values.match_keys();
    if keys.is_empty() { content_of_row(table, row) } else { Digest::of(&keys) }
}

/// Sets aside the rows that a person must be asked about, and leaves the others. Of the `unclear` ones it is known
/// that they may be other shadows' rows.
pub(super) fn question_strangers(
    tx: &mut Transaction,
    emptied: &mut Emptied,
    table: &Table,
    present: &mut Vec<Present>,
    unclear: &Unclear,
) -> Result<()> {
    let mut in_doubt = Vec::new();
    for sight @ (id, row, _) in present.iter() {
        let name = table.entry_name(id);
        if let Some(shadow) = tx.shadows.get(&name)
            && (table.includes(row) || shadow.standing() != Standing::Left)
            && is_in_doubt(shadow, tx.marks.get(&name), || subject(table, sight))
        {
            in_doubt.push((sight, Likeness::of(table, shadow, row)));
        }
    }
    in_doubt.retain(|(_, likeness)| !likeness.is_same());
    let needs_sample = in_doubt.iter().any(|(_, likeness)| likeness.has_other_text());
    let sample = if needs_sample { sample(tx, table)? } else { Vec::new() };
    let shadows = in_doubt.iter().filter_map(|((id, ..), _)| tx.shadows.get(&table.entry_name(id)));
    let given_up = HashSet::<_>::from_iter(shadows.map(|shadow| content_of_shadow(table, shadow)));
    let lost_marks =
        |(sight, likeness): &(&Present, Likeness)| lost_marks(tx, table, sight.0, likeness, &sample);
    let lost_marks = Vec::from_iter(in_doubt.iter().map(lost_marks));
    let unrecognised = lost_marks.iter().filter(|lost| **lost >= 2).count();
    let is_widespread =
        unrecognised >= FEW && unrecognised * 2 > tx.row_limit().min(tx.state.of(table).rows as usize);
    let mut strangers = HashSet::default();
    // From the last ID down, for the sake of `may_be_reused`.
    for ((sight @ (id, row, _), likeness), lost_marks) in in_doubt.into_iter().zip(lost_marks).rev() {
        let is_unrecognised = match lost_marks {
            0 => false,
            _ if likeness.has_other_key() => true,
            // A key of several columns names a place, such as a line of an order, that other values may fill.
            _ if table.key_len > 1 => false,
            // It holds just what another row has given up, as when two without match keys change places.
            _ if given_up.contains(&content_of_row(table, row)) => true,
            lost => lost >= 2 && (is_widespread || may_be_reused(tx, table, id)?),
        };
        if !(unclear.contains_key(id)
            || is_unrecognised
            || may_be_stranger(tx, emptied, table, id, &likeness)?)
        {
            continue;
        } else if tx
            .shadows
            .get(&table.entry_name(id))
            .is_some_and(|shadow| shadow.standing() == Standing::Left)
        {
            part_from_leaver(tx, table, id);
        } else {
            ask_about(tx, table, sight, unclear.get(id));
            strangers.insert(*id);
        }
    }
    present.retain(|(id, ..)| !strangers.contains(id));
    Ok(())
}

/// Whether an application may have given an ID out again in daily use. SQLite does so with the last of a table.
fn may_be_reused(tx: &mut Transaction, table: &Table, id: &NativeId) -> Result<bool> {
    if table.is_triggered() || tx.state.of(table).may_have_gone_back() {
        return Ok(true);
    }
    if !tx.db.id_habits().reuses_highest {
        return Ok(false);
    }
    let Some(next) = id.0.parse::<i64>().ok().and_then(|number| number.checked_add(1)) else {
        return Ok(false);
    };
    let name = table.entry_name(&NativeId(next.to_string()));
    tx.shadows.load(tx.db, [name.clone()])?;
    Ok(tx.shadows.get(&name).is_none_or(Shadow::is_in_question))
}

/// A row that left `where` has no link that an answer could keep, so the one under its ID starts afresh.
fn part_from_leaver(tx: &mut Transaction, table: &Table, id: &NativeId) {
    tx.remove_shadow(table, id);
    let message = "a row with this ID had left the map's `where`, and this one is so unlike it that it counts as \
                       new; if they are the same, `merge` their records. Then discard this problem";
    let problem = Problem::new(ProblemKind::Duplicate, Some(id.clone()), None, message.into());
    tx.notice(table, problem);
}

/// Some of the table's rows. Their shadows are loaded.
pub(super) fn sample(tx: &mut Transaction, table: &Table) -> Result<Vec<NativeId>> {
    let first = table.entry_name(&NativeId::default());
    let names = tx.shadows.read(tx.db, Which::AfterName(&first, SAMPLE))?;
    Ok(names.iter().filter_map(|(_, name)| table.id_in(name)).collect())
}

/// See [`Likeness::lost_marks`].
pub(super) fn lost_marks(
    tx: &Transaction,
    table: &Table,
    id: &NativeId,
    likeness: &Likeness,
    sample: &[NativeId],
) -> usize {
    if !likeness.has_other_text() {
        return 0;
    }
    let others = sample.iter().filter(|other| *other != id);
    likeness.lost_marks(&Vec::from_iter(others.filter_map(|other| tx.shadows.get(&table.entry_name(other)))))
}

fn may_be_stranger(
    tx: &mut Transaction,
    emptied: &mut Emptied,
    table: &Table,
    id: &NativeId,
    likeness: &Likeness,
) -> Result<bool> {
    let name = table.entry_name(id);
    let was_asked = tx.shadows.get(&name).is_some_and(Shadow::is_in_question);
    let mark = tx.marks.get(&name).cloned().unwrap_or_default();
    // Wider than `Mark::is_replace`: a row that was deleted and inserted again is given the same benefit of the doubt.
    let is_replace = mark.is_rewritten_by_statement()
        || (mark.inserted().is_some() && tx.db.id_habits().logs_replace_as_insert);
    Ok(if mark.is_delete_in_doubt() {
        true
    } else if is_replace && !was_asked {
        likeness.shares_nothing() && likeness.is_telling()
    } else if likeness.has_other_key() {
        // After a restore, the table hands out the IDs of its lost rows again.
        let may_reuse_ids = tx.state.of(table).may_have_gone_back();
        was_asked || likeness.is_mostly_different() || (may_reuse_ids && likeness.has_other_fields())
    } else if mark.is_rewritten() && !was_asked {
        // One transaction may well delete one customer and add another.
        likeness.shares_nothing()
    } else {
        was_asked
            || mark.inserted().is_some()
            || (likeness.shares_nothing()
                && (likeness.is_telling() || seems_emptied(tx, emptied, table, id)?))
    })
}

fn ask_about(
    tx: &mut Transaction,
    table: &Table,
    sight @ (id, row, _): &Present,
    former_id: Option<&NativeId>,
) {
    let subject = subject(table, sight);
    let now = tx.now;
    let mark = tx.marks.take(&table.entry_name(id)).unwrap_or_default();
    let made = mark.updated().max(mark.inserted()).or(tx.state.of(table).as_of).unwrap_or(now);
    if tx.shadows.get(&table.entry_name(id)).is_some_and(Shadow::is_open) {
        // The shadow's own row may turn up under another ID, which would answer the question.
        tx.state.scans_of(table).want();
    }
    if let Some(shadow) = former_id.and_then(|former_id| tx.shadows.get_mut(&table.entry_name(former_id))) {
        shadow.possible_row = Some((*id).clone());
    }
    tx.change_shadow(table, id, |shadow| {
        let changed = table.fields.iter().filter(|field| {
            shadow.fields.get(&field.property).is_some_and(|known| known.last_seen() != field.seen(row))
        });
        let changed = changed.map(|field| field.property.clone()).collect();
        shadow.ask(Question { subject, changed, former_id: former_id.cloned(), since: now });
        for field in &table.fields {
            let Some(known) = shadow.fields.get_mut(&field.property) else { continue };
            let seen = field.seen(row);
            let time = known.questioned.take().and_then(|change| change.time_if_still(seen)).unwrap_or(made);
            known.questioned =
                if known.seen == seen { None } else { Some(Box::new(NotedChange { seen, time })) };
        }
    });
}

/// Whether most of the table's other rows are gone, as after TRUNCATE, so that its IDs are being used again.
fn seems_emptied(
    tx: &mut Transaction,
    emptied: &mut Emptied,
    table: &Table,
    except: &NativeId,
) -> Result<bool> {
    if let Some(seems_emptied) = emptied.0.get(&table.rank) {
        return Ok(*seems_emptied);
    }
    let mut ids = sample(tx, table)?;
    ids.retain(|id| id != except);
    let present = rows::read(tx, table, &ids)?.len();
    let seems_emptied = present * 2 < ids.len() || tx.state.of(table).is_reloaded();
    emptied.0.insert(table.rank, seems_emptied);
    Ok(seems_emptied)
}

/// A person's answer to a `replaced` problem. It counts only for the question that was shown.
pub fn decide_identity(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    problem: &Problem,
    same: bool,
) -> Result<()> {
    let name = table.entry_name(id);
    tx.marks.load(tx.db, [name.clone()])?;
    tx.shadows.load(tx.db, [name.clone()])?;
    if problem.property.is_some() {
        children::decide_reference(tx, table, id, problem, same);
    } else if tx.shadows.get(&name).is_some_and(|shadow| shadow.problems(id).contains(problem)) {
        tx.change_shadow(table, id, Shadow::note_answer);
        let question = tx.shadows.get(&name).and_then(|shadow| shadow.question());
        let since = question.map_or(tx.now, |question| question.since);
        tx.change_mark(table, id, |mark| if same { mark.withdraw_end() } else { mark.end(since) });
    }
    Ok(())
}

/// Whether nothing but its ID says that a row is its shadow's.
fn is_in_doubt(shadow: &Shadow, mark: Option<&Mark>, subject: impl FnOnce() -> Digest) -> bool {
    let is_inserted = mark.is_some_and(|mark| mark.inserted().is_some());
    let is_unvouched = match shadow.standing() {
        Standing::Suspect => true,
        Standing::Trusted => shadow.question().is_some_and(|asked| asked.subject != subject()),
        Standing::Linked | Standing::Left => shadow.is_unwatched() || !mark.is_some_and(Mark::is_update),
        _ => false,
    };
    is_unvouched && !shadow.is_unread() && (is_inserted || !shadow.has_losses())
}
