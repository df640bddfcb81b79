//! A review reads again the rows whose rereads are due, and looks for the rows of the creates in doubt.

use super::doubts::doubt::Doubt;
use super::doubts::{self, recognition::Found};
use super::history::lag::{Moment, Stage};
use super::history::rereads::{self, MAX_PAUSE_MILLIS, Reread, has_come};
use super::http::{Fault, unless_later};
use super::listing::{self, Lister};
use super::resource::{Connection, Resource, Shown};
use crate::Result;
use crate::connectors::mirror::Local;
use crate::mapping::Table;
use morhub_schemas::{RecordId, Timestamp, Value};
use std::collections::HashMap;
use std::time::Duration;

/// A review asks for no listing sooner than this after the last.
const LISTING_PAUSE: Duration = Duration::from_millis(500);

/// What a review needs after it has read one row.
#[derive(Debug, PartialEq)]
enum Need {
    Nothing,
    Listing,
}

/// Looks at all that is due, as far as there is time, and plans the next review. `listers` are by type.
pub fn review(
    connection: &mut Connection,
    listers: &HashMap<String, Lister>,
    tables: &[Table],
    local: &mut Local,
) -> Result<()> {
    connection.report.begin_review();
    let tables = listable(tables, local)?;
    let mut has_time = true;
    for reread in rereads::all(local)? {
        let Some(table) = tables.get(&reread.type_name) else { continue };
        let resource = &mut connection.resource(table, local);
        if has_time && has_come(reread.due, Timestamp::now()) && !resource.report.has_write(table, &reread.id)
        {
            if resource.may_reread()
                && let Some(need) = unless_later(review_row(resource, &reread))?
            {
                meet(need, resource, listers);
                continue;
            }
            has_time = false;
        }
        resource.report.plan_review(reread.due);
    }
    let mut doubts = doubts::all(local)?;
    doubts.retain(|(_, doubt)| !doubt.sought);
    doubts.sort_by_key(|(_, doubt)| doubt.due);
    for (record, doubt) in doubts {
        let Some(table) = tables.get(&doubt.type_name) else { continue };
        let resource = &mut connection.resource(table, local);
        if has_time && has_come(doubt.due, Timestamp::now()) {
            if resource.may_reread()
                && let Some(need) = unless_later(review_doubt(resource, record))?
            {
                meet(need, resource, listers);
                continue;
            }
            has_time = false;
        }
        resource.report.plan_review(doubt.due);
    }
    connection.report.end_review();
    Ok(())
}

/// The tables of which anything can be known now, by type.
fn listable<'t>(tables: &'t [Table], local: &mut Local) -> Result<HashMap<&'t String, &'t Table>> {
    let mut listable = HashMap::new();
    for table in tables {
        if !listing::has_failed(table, local)? {
            listable.insert(&table.type_name, table);
        }
    }
    Ok(listable)
}

fn meet(need: Need, resource: &mut Resource, listers: &HashMap<String, Lister>) {
    let lister = listers.get(&resource.table.type_name);
    if need == Need::Listing && lister.is_none_or(|lister| lister.is_idle_for(LISTING_PAUSE)) {
        resource.report.ask_for_listing(resource.table);
    }
}

fn review_row(resource: &mut Resource, reread: &Reread) -> Result<Need, Fault> {
    let id = &reread.id;
    let moment = resource.moment();
    let need = match resource.get(id)? {
        Shown::Row(reply) if resource.has_become_tombstone(id, &reply.json)? => {
            await_listing(resource, reread)?
        }
        Shown::Row(reply) => review_fetched(resource, reread, reply.json, moment)?,
        Shown::Gone => {
            let absence = resource.judge(id, None, moment)?;
            // Only a listing without the row shows that it is deleted, unless the API has accepted a DELETE.
            let is_expected = absence.recent.delete_stage() == Some(Stage::Accepted) || !absence.differs();
            if is_expected || absence.is_old() {
                resource.take_in(absence)?;
                Need::Nothing
            } else {
                await_listing(resource, reread)?
            }
        }
        Shown::Failed(_) if resource.copy_of(id)?.is_none() => {
            rereads::end(resource.table, id, resource.local)?;
            Need::Nothing
        }
        Shown::Failed(_) => await_listing(resource, reread)?,
    };
    Ok(need)
}

fn review_fetched(resource: &mut Resource, reread: &Reread, fetched: Value, moment: Moment) -> Result<Need> {
    let id = &reread.id;
    let sighting = resource.judge_fetched(id, fetched, None, moment)?;
    if !sighting.is_old() && sighting.copy.is_none() {
        // A deleted row that is only archived has a GET, so only a listing can bring one back.
        rereads::end(resource.table, id, resource.local)?;
        resource.report.ask_for_listing(resource.table);
        return Ok(Need::Nothing);
    }
    if sighting.is_edit() && reread.is_repeat() {
        // It may be one of many rows that have gone back, and the brake must see those together.
        return await_listing(resource, reread);
    }
    let deleting = sighting.recent.deleting;
    resource.take_in(sighting)?;
    match deleting {
        Some(deleting) if deleting.stage == Stage::Accepted => {
            rereads::schedule(resource.table, id, resource.local, resource.report)?;
            Ok(need_of_delete(deleting.sent, moment))
        }
        _ => Ok(Need::Nothing),
    }
}

/// Leaves the row as the copy has it, since only a listing can decide.
fn await_listing(resource: &mut Resource, reread: &Reread) -> Result<Need> {
    rereads::schedule(resource.table, &reread.id, resource.local, resource.report)?;
    Ok(Need::Listing)
}

/// For a row whose GET still answers after a delete that was `sent` then. A row that is only archived leaves the
/// listing, mostly at once. One whose delete was ignored is still in it after `read_lag`.
fn need_of_delete(sent: Timestamp, moment: Moment) -> Need {
    let is_early = moment.asked.since(sent) < MAX_PAUSE_MILLIS;
    if is_early || !moment.may_miss(sent) { Need::Listing } else { Need::Nothing }
}

fn review_doubt(resource: &mut Resource, record: RecordId) -> Result<Need, Fault> {
    let Some(doubt) = doubts::of_record(record, resource.local)? else { return Ok(Need::Nothing) };
    let moment = resource.moment();
    if let Some(lead) = &doubt.lead
        && doubt.candidate.is_none()
        && let Shown::Row(reply) = resource.get(&lead.id)?
        && !resource.judge(&lead.id, Some(reply.json.clone()), moment)?.is_old()
    {
        let known = resource.copy_of(&lead.id)?;
        let found = Found { id: &lead.id, row: &reply.json, known: known.as_ref() };
        resource.reads.recogniser().recognise(resource.table, found, resource.local, resource.report)?;
    }
    let Some(doubt) = doubts::of_record(record, resource.local)? else { return Ok(Need::Nothing) };
    let now = Timestamp::now();
    let need = need_of_doubt(&doubt, moment, now);
    let due = rereads::next_due(doubt.sent, now);
    resource.report.plan_review(due);
    doubts::store(record, &Doubt { due, ..doubt }, resource.local)?;
    Ok(need)
}

/// The row that a 201 has named is found by its GET, if the API has one. So listings are needed only at first, and
/// once they can decide.
fn need_of_doubt(doubt: &Doubt, moment: Moment, now: Timestamp) -> Need {
    let is_early = moment.asked.since(doubt.sent) < MAX_PAUSE_MILLIS;
    if !doubt.has_firm_lead() || is_early || doubt.is_decided_by(moment, now) {
        Need::Listing
    } else {
        Need::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::rest::doubts::doubt::{Lead, Weight};
    use morhub_schemas::NativeId;

    const SENT: Timestamp = Timestamp(1_000_000);

    fn after(millis: i64) -> Moment {
        Moment { asked: SENT.plus(millis), lag: 30_000 }
    }

    #[test]
    fn a_delete_is_looked_for_in_listings_at_first_and_after_the_lag() {
        for (millis, expected) in [(100, Need::Listing), (10_000, Need::Nothing), (30_000, Need::Listing)] {
            assert_eq!(need_of_delete(SENT, after(millis)), expected, "{millis}");
        }
    }

    #[test]
    fn only_a_firm_lead_spares_listings() {
        for (weight, millis, expected) in [
            (None, 10_000, Need::Listing),
            (Some(Weight::Answered), 10_000, Need::Listing),
            (Some(Weight::Created), 100, Need::Listing),
            (Some(Weight::Created), 10_000, Need::Nothing),
            (Some(Weight::Created), 30_000, Need::Listing),
        ] {
            let lead = weight.map(|weight| Lead { id: NativeId("7".into()), weight });
            let doubt = Doubt { lead, sent: SENT, ..Doubt::default() };
            assert_eq!(
                need_of_doubt(&doubt, after(millis), SENT.plus(millis)),
                expected,
                "{weight:?} {millis}"
            );
        }
    }
}
