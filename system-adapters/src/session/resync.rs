//! After the application or the master store has been restored from a backup, the adapter says again all that its
//! shadows know, with the times that it first had, and reads the feed from the start. Whichever side is behind
//! then catches up by the usual rules.
//!
//! That takes many transactions, and begins again after a crash. Nothing is applied or sent until it has ended.

use crate::Result;
use crate::capture::Capture;
use crate::connector::{LAST_NAME, StateTable, Which};
use crate::mapping::{Field, Medium, Row, Table, has_staging};
use crate::state::members::Members;
use crate::state::{
    Certainty, Deletion, ERASED, Owed, PLACED, Restored, Shadow, Standing, TableState, next_erasures, outbox,
};
use crate::transaction::{Transaction, Unrestated, rows};
use foldhash::HashMap;
use morhub_schemas::wire::Placement;
use morhub_schemas::{
    Control, DELETED, Dating, Digest, NativeId, Origin, Position, Request, Sequence, Timestamp, Value, set,
    slot,
};

/// How far a resync has come. It begins after a transaction that has left nothing to capture.
pub struct Resync {
    /// The master's, from which it goes on.
    ack: Position<Sequence>,
    restored: Restored,
    /// Its place among [`stages`], and the last name that this stage has dealt with.
    stage: usize,
    after: Option<String>,
    overtaken: Unrestated,
}

#[derive(Clone, Copy)]
enum Stage<'t> {
    StartOver,
    Placements,
    CloseLinks,
    Erasures,
    RowsWithRecords(&'t Table),
    OtherRows(&'t Table),
    OvertakenRows,
    Deletions,
}

fn stages(tables: &[Table]) -> Vec<Stage<'_>> {
    // Merges and unmerges are repeated while the master still has its links, which say whose each row was.
    let mut stages = vec![Stage::StartOver, Stage::Placements, Stage::CloseLinks, Stage::Erasures];
    // Rows that know their records go first, so that no other takes one of those by its match key.
    stages.extend(tables.iter().flat_map(|table| [Stage::RowsWithRecords(table), Stage::OtherRows(table)]));
    stages.push(Stage::OvertakenRows);
    // A merge of two records that are newer than the backup had to wait for their rows.
    stages.extend([Stage::Placements, Stage::Deletions]);
    stages
}

impl Stage<'_> {
    /// The name after which its entries begin.
    fn start(self) -> String {
        match self {
            Self::Placements => PLACED.to_owned(),
            Self::Erasures => ERASED.to_owned(),
            Self::RowsWithRecords(table) | Self::OtherRows(table) => table.entry_name(&NativeId::default()),
            Self::StartOver | Self::CloseLinks | Self::OvertakenRows | Self::Deletions => String::new(),
        }
    }
}

impl Resync {
    pub fn new(ack: Position<Sequence>, restored: Restored) -> Self {
        Self { ack, restored, stage: 0, after: None, overtaken: Unrestated::default() }
    }

    /// Whether its next batch goes on with the stage of the last, which therefore was a full one.
    pub fn is_within_stage(&self) -> bool {
        self.after.is_some()
    }
}

/// Whether a row has changed or gone since its shadow was made.
fn has_changed(table: &Table, shadow: &Shadow, row: Option<&Row>) -> bool {
    let Some(row) = row else { return true };
    let differs =
        |field: &Field| shadow.fields.get(&field.property).is_some_and(|known| known.seen != field.seen(row));
    table.fields.iter().any(differs)
}

/// What a row's shadow stands for, as far as the row still shows it.
fn restatement(
    table: &Table,
    id: &NativeId,
    shadow: &Shadow,
    row: Option<&Row>,
    restored: Restored,
    now: Timestamp,
) -> Request {
    let mut request = Request { record: shadow.record, ..Request::about(&table.type_name, id) };
    let mut relayed = Vec::new();
    let values = row.map(|row| table.read(row)).unwrap_or_default();
    for (field, value) in
        table.fields.iter().zip(values).filter(|(field, _)| field.claims && !field.declared.sum)
    {
        let (Some(known), Some(row), Ok(value)) = (shadow.fields.get(&field.property), row, value) else {
            continue;
        };
        let is_current = known.mapping == field.fingerprint && known.seen == field.seen(row);
        if field.is_set() {
            if let Some(members) = known.members.as_ref().filter(|_| is_current && !known.is_overruled()) {
                restate_set(&mut request, field, members, &value, restored, now);
                relayed.push(field.property.clone());
            }
            continue;
        }
        let is_own = known.claimed_in != Sequence::default();
        let is_edit = known.time > Timestamp::NEVER;
        let is_exact = field.target().is_some() || known.agreed == Digest::of(&value);
        let is_filler = (!is_exact && known.agreed == Digest::of(&Value::Null))
            || (!is_edit
                && (value.is_null() || (!is_own && table.default_of(field).as_ref() == Some(&value))));
        if !is_current || is_filler || known.trouble.is_some() || known.is_overruled() {
            continue;
        }
        let dating = match (is_exact, is_edit) {
            (false, _) => Dating { origin: Origin::MadeUp, time: now },
            (true, false) => Dating { origin: Origin::Baseline, time: now },
            (true, true) => Dating { origin: Origin::Edit, time: known.time },
        };
        relayed.extend((!is_own).then(|| field.property.clone()));
        request.claim(&field.property, value, dating);
    }
    if let Some(known) =
        shadow.fields.get(DELETED).filter(|known| known.time > Timestamp::NEVER && table.map.mode.publishes())
    {
        request.claim(
            DELETED,
            Value::Bool(shadow.soft_deleted),
            Dating { origin: Origin::Edit, time: known.time },
        );
    }
    request.with(Control::Restate(relayed))
}

/// Each member has the time of its own inclusion. Only a master that has been restored can have forgotten an exclusion
/// which came from itself.
fn restate_set(
    request: &mut Request,
    field: &Field,
    members: &Members,
    value: &Value,
    restored: Restored,
    now: Timestamp,
) {
    let dating = |time: Timestamp| match time {
        Timestamp::NEVER => Dating { origin: Origin::Baseline, time: now },
        time => Dating { origin: Origin::Edit, time },
    };
    for gone in members.gone.iter().filter(|gone| gone.is_own || restored == Restored::Master) {
        request.claim(&slot::member(&field.property, &gone.identity), Value::Null, dating(gone.time));
    }
    for member in set::members(value) {
        let key = set::key(&field.declared.kind, member);
        request.claim(&slot::member(&field.property, &key), member.clone(), dating(members.time_of(&key)));
    }
}

fn restate_quantities(request: &mut Request, shadow: &Shadow, restored: Restored, now: Timestamp) {
    for (property, counter) in
        shadow.fields.iter().filter_map(|(name, known)| Some((name, known.counter.as_ref()?)))
    {
        if let Some(rest) = counter.rest.clone() {
            request.claim(property, rest.into(), Dating { origin: Origin::Baseline, time: now });
        }
        request.tallies.extend(counter.restated(restored).map(|tally| (property.to_owned(), tally)));
    }
}

/// Whether a stage has more to do after a batch.
#[derive(Clone, Copy, PartialEq)]
enum StageProgress {
    Ended,
    Unfinished,
}

impl StageProgress {
    fn ended_if(is_last_batch: bool) -> Self {
        if is_last_batch { Self::Ended } else { Self::Unfinished }
    }
}

/// Does the next batch of a resync, and gives it back unless that was the last.
pub fn go_on(tx: &mut Transaction, mut resync: Resync) -> Result<Option<Resync>> {
    let stages = stages(tx.tables);
    let stage = stages[resync.stage];
    let after = resync.after.get_or_insert_with(|| stage.start());
    tx.state.resyncing = Some(resync.restored);
    tx.unrestated = resync.overtaken;
    let progress = match stage {
        Stage::StartOver => {
            start_over(tx, resync.ack)?;
            StageProgress::Ended
        }
        Stage::Placements => restate_placements(tx, after)?,
        Stage::CloseLinks => {
            for table in tx.tables {
                close_links(tx, table);
            }
            StageProgress::Ended
        }
        Stage::Erasures => restate_erasures(tx, after)?,
        Stage::RowsWithRecords(table) => {
            restate_page(tx, table, |shadow| shadow.record.is_some(), resync.restored, after)?
        }
        Stage::OtherRows(table) => {
            restate_page(tx, table, |shadow| shadow.record.is_none(), resync.restored, after)?
        }
        Stage::OvertakenRows => restate_overtaken(tx, resync.restored)?,
        Stage::Deletions => restate_deletions(tx, after)?,
    };
    resync.overtaken = std::mem::take(&mut tx.unrestated);
    if progress == StageProgress::Ended {
        resync.stage += 1;
        resync.after = None;
    }
    if resync.stage < stages.len() {
        return Ok(Some(resync));
    }
    end_resync(tx, resync.restored);
    Ok(None)
}

/// Which side has come back from a backup, now or while a table was left out of an earlier resync.
fn restored_for(known: &TableState, restored: Restored) -> Restored {
    known.missed_resync.map_or(restored, |missed| missed.max(restored))
}

fn end_resync(tx: &mut Transaction, restored: Restored) {
    tx.state.resyncing = None;
    tx.state.scanned = tx.newest_request();
    for table in tx.tables {
        // A dump brings morhub's tables back before or after the application's, so the two may not agree yet.
        if restored_for(tx.state.of(table), restored) == Restored::Application {
            if table.is_triggered() {
                tx.state.of(table).expect_old_rows();
            }
            tx.state.owe(table, Owed::Blocking);
            if table.medium == Medium::Api || tx.state.of(table).forgotten.is_some() {
                tx.state.suspect_forgotten_writes(table, Certainty::Known);
            }
        }
    }
    for (type_name, known) in &mut tx.state.tables {
        let is_left_out = tx.tables.iter().all(|table| table.type_name != *type_name);
        known.missed_resync = if is_left_out { known.missed_resync.max(Some(restored)) } else { None };
    }
}

fn start_over(tx: &mut Transaction, ack: Position<Sequence>) -> Result<()> {
    outbox::acknowledge(tx.db, Sequence(i64::MAX))?;
    tx.db.trim_entries(StateTable::RetryEntries, LAST_NAME)?;
    if has_staging(tx.tables)
        && let Some(staging) = tx.db.staging()
    {
        staging.reopen_staged_requests()?;
    }
    tx.state.last = ack;
    tx.state.acked = ack;
    tx.state.soft.rewind(Position::default(), None);
    Ok(())
}

/// Has the master forget its links and problems of a table.
pub fn close_links(tx: &mut Transaction, table: &Table) {
    tx.state.of(table).note_links_closed();
    tx.send(&Request { type_name: table.type_name.clone(), ..Request::default() }.with(Control::Resync));
}

/// This and the others that take `after` go on from that name.
fn restate_placements(tx: &mut Transaction, after: &mut String) -> Result<StageProgress> {
    let mut placements = Vec::new();
    for entry in tx.db.read_entries(StateTable::Deletes, Which::AfterName(after, tx.row_limit()))? {
        placements.push(serde_json::from_slice(&entry.body)?);
        *after = entry.name;
    }
    if !placements.is_empty() {
        tx.send(&Placement::restatement(&placements));
    }
    Ok(StageProgress::ended_if(placements.len() < tx.row_limit()))
}

fn restate_erasures(tx: &mut Transaction, after: &mut String) -> Result<StageProgress> {
    let limit = tx.row_limit();
    let erasures = next_erasures(tx.db, after, limit)?;
    let is_last = erasures.is_empty();
    for erasure in erasures {
        let request = Request { type_name: erasure.type_name.clone(), ..Request::default() };
        tx.send(&request.with(Control::Erased(erasure)));
    }
    Ok(StageProgress::ended_if(is_last))
}

fn restate_page(
    tx: &mut Transaction,
    table: &Table,
    is_in_stage: fn(&Shadow) -> bool,
    restored: Restored,
    after: &mut String,
) -> Result<StageProgress> {
    let limit = tx.row_limit();
    let names = tx.shadows.read(tx.db, Which::AfterName(after, limit))?;
    let mut ids = Vec::from_iter(names.iter().map_while(|(_, name)| table.id_in(name)));
    let is_last = ids.len() < tx.row_limit();
    if let Some(last) = ids.last() {
        *after = table.entry_name(last);
    }
    ids.retain(|id| tx.shadows.get(&table.entry_name(id)).is_some_and(is_in_stage));
    let rows = rows::read(tx, table, &ids)?;
    let is_overtaken = |id: &mut NativeId| {
        let shadow = tx.shadows.get(&table.entry_name(id)).filter(|shadow| shadow.is_open());
        table.is_triggered() && shadow.is_some_and(|shadow| has_changed(table, shadow, rows.get(id)))
    };
    let overtaken = Vec::from_iter(ids.extract_if(.., is_overtaken));
    tx.unrestated.add(table, overtaken);
    restate_rows(tx, table, &ids, &rows, restored);
    Ok(StageProgress::ended_if(is_last))
}

/// Captures, and then restates a batch of the rows that were passed over.
fn restate_overtaken(tx: &mut Transaction, restored: Restored) -> Result<StageProgress> {
    if tx.unrestated.is_empty() {
        return Ok(StageProgress::Ended);
    } else if Capture::default().catch_up(tx)?.is_none() {
        return Ok(StageProgress::Unfinished);
    }
    let mut room = tx.row_limit();
    for table in tx.tables {
        let ids = tx.unrestated.take(table, room);
        room -= ids.len();
        tx.shadows.load(tx.db, ids.iter().map(|id| table.entry_name(id)))?;
        let rows = rows::read(tx, table, &ids)?;
        restate_rows(tx, table, &ids, &rows, restored);
    }
    Ok(StageProgress::ended_if(room > 0))
}

fn restate_rows(
    tx: &mut Transaction,
    table: &Table,
    ids: &[NativeId],
    rows: &HashMap<NativeId, Row>,
    restored: Restored,
) {
    let restored = restored_for(tx.state.of(table), restored);
    for id in ids {
        let name = table.entry_name(id);
        let Some(mut shadow) = tx.shadows.take(&name) else { continue };
        if shadow.standing().has_link() || (shadow.standing() == Standing::Left && shadow.record.is_some()) {
            let row = if shadow.is_open() { rows.get(id) } else { None };
            let mut request = restatement(table, id, &shadow, row, restored, tx.now);
            restate_quantities(&mut request, &shadow, restored, tx.now);
            shadow.born = tx.send(&request);
            let own = shadow.fields.values_mut().filter(|known| known.claimed_in != Sequence::default());
            for known in own {
                known.claimed_in = shadow.born;
            }
            if shadow.standing() == Standing::Left {
                tx.send(&Request::about(&table.type_name, id).with(Control::Leave));
            } else if !shadow.problems(id).is_empty() {
                tx.report(table, id, shadow.problems(id));
            }
        }
        tx.shadows.put(&name, shadow);
    }
}

fn restate_deletions(tx: &mut Transaction, after: &mut String) -> Result<StageProgress> {
    let entries = tx.db.read_entries(StateTable::Deletes, Which::AfterName(after, tx.row_limit()))?;
    let is_last = entries.len() < tx.row_limit();
    for entry in entries {
        if let Ok(record) = entry.name.parse() {
            let Deletion(type_name, time, _) = serde_json::from_slice(&entry.body)?;
            let record = Some(record);
            let time = Some(time);
            let request = Request { type_name, record, time, deleted: true, ..Request::default() };
            tx.send(&request.with(Control::Restate(vec![DELETED.to_owned()])));
        }
        *after = entry.name;
    }
    Ok(StageProgress::ended_if(is_last))
}
