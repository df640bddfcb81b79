//! Answers a system's pull from the log.

use crate::Result;
use crate::feed::membership::Membership;
use crate::feed::settling::Round;
use crate::rules::claim::Rules;
use crate::rules::load::Load;
use crate::rules::record::Record;
use crate::rules::revision::Audience;
use crate::rules::view::{Extent, Wants, view};
use crate::store::{Notice, Prefetched, Store};
use foldhash::{HashMap, HashSet};
use morhub_schemas::config::Config;
use morhub_schemas::verify::VerifyRequest;
use morhub_schemas::wire::{Feed, FeedRecord, Halt, MESSAGE_BYTES, Pull};
use morhub_schemas::{DELETED, Offset, RecordId, Timestamp, slot};
use std::collections::BTreeMap;

/// The feed for `pull`, unless there is no news for it yet. It covers at most `limit` log entries.
pub fn answer_pull(
    store: &Store,
    config: &Config,
    pull: &Pull,
    membership: &Membership,
    round: Option<&Round>,
    clock: Timestamp,
    limit: usize,
) -> Result<Option<Feed>> {
    let probe = round.map_or(0, |round| round.probe);
    let mut feed = Feed {
        hub: store.hub(),
        correlation_id: pull.correlation_id,
        clock,
        halt: membership.halt(&pull.system, pull.contract),
        ack: store.systems().ack(&pull.system)?,
        reached: None,
        at_head: false,
        records: Vec::new(),
        probe,
        thorough: round.is_some_and(Round::is_thorough),
        commands: Vec::new(),
        verify_request: None,
    };
    if feed.halt.is_some() {
        return Ok((!pull.halted || feed.halt == Some(Halt::Dismissed)).then_some(feed));
    }
    if pull.hub.is_some_and(|hub| hub != store.hub()) || !store.log().knows(pull.since)? {
        return Ok(Some(feed));
    }
    feed.reached = Some(pull.since);
    feed.commands = store.commands().for_adapter(&pull.system, pull.obeyed)?;
    if pull.wants_records && !feed.is_recall() {
        store
            .read(|| fill(store, config, pull, &membership.members[&pull.system].wants, limit, &mut feed))?;
    }
    let news = feed.reached != Some(pull.since)
        || feed.ack != pull.ack
        || !feed.commands.is_empty()
        || (probe != 0 && probe != pull.probe_heard);
    Ok((news || pull.at_once || pull.halted).then_some(feed))
}

fn fill(
    store: &Store,
    config: &Config,
    pull: &Pull,
    wants: &BTreeMap<String, Wants>,
    limit: usize,
    feed: &mut Feed,
) -> Result<()> {
    let mut places = HashMap::default();
    let mut bytes = 0;
    let loads = store.loads().all()?;
    let notices = store.log().notices(pull.since.number, limit)?;
    let wanted =
        notices.iter().filter(|notice| wants.contains_key(&notice.type_name) && is_for(pull, notice));
    let needed_whole = HashSet::from_iter(
        wanted.clone().filter(|notice| !notice.audience.is_of_plain_edit()).map(|notice| notice.record),
    );
    let takes_changes = !pull.replaying && !pull.wants_whole_records && loads.is_empty();
    let records = store.records().prefetch(wanted.take(pull.max_records).map(|notice| notice.record))?;
    for notice in notices {
        feed.reached = Some(notice.position);
        let Some(wants) = wants.get(&notice.type_name) else { continue };
        if !is_for(pull, &notice) {
            continue;
        }
        let place = *places.entry(notice.record).or_insert(feed.records.len());
        if place == feed.records.len() {
            let is_plain = takes_changes && !needed_whole.contains(&notice.record);
            let caught_up_to = is_plain.then_some(pull.since.number);
            let (record, extent, size) =
                read_needed(&records, notice.record, &pull.system, wants, caught_up_to)?;
            bytes += size.max(wants.bytes_in(&record));
            let mut record = view(config, record, &pull.system, wants, extent);
            withhold(store, config, &loads, &pull.system, &mut record)?;
            feed.records.push(record);
        }
        feed.records[place]
            .results
            .extend(notice.result.filter(|(system, _)| *system == pull.system).map(|(_, result)| result));
        if bytes >= MESSAGE_BYTES || feed.records.len() >= pull.max_records {
            break;
        }
    }
    feed.at_head = feed.reached == Some(store.log().head()?);
    add_owed_parents(store, config, &pull.system, wants, pull.max_records, &mut feed.records)
}

/// A record with the winners that a system needs of it, their extent, and the bytes of the whole record. Unpacking is
/// most of what a feed costs, so the winners of the likely extent are tried first.
fn read_needed(
    records: &Prefetched,
    id: RecordId,
    system: &str,
    wants: &Wants,
    caught_up_to: Option<Offset>,
) -> Result<(Record, Extent, usize)> {
    let read =
        |extent| records.get_some(id, |slot, holder| slot == DELETED || wants.needs(extent, slot, holder));
    let likely = caught_up_to.map_or(Extent::Whole, Extent::ChangesAfter);
    let (record, size) = read(likely)?;
    let extent = Extent::needed(&record, system, caught_up_to);
    let record = if extent == Extent::Whole && likely != extent { read(extent)?.0 } else { record };
    Ok((record, extent, size))
}

/// A live edit may refer to a record that a rollout has yet to send. That record then comes with it, and so do its own
/// parents, up to as many records and bytes again as a feed has.
fn add_owed_parents(
    store: &Store,
    config: &Config,
    system: &str,
    wants: &BTreeMap<String, Wants>,
    max_records: usize,
    records: &mut Vec<FeedRecord>,
) -> Result<()> {
    let rollouts = store.rollouts().all()?;
    if rollouts.is_empty() {
        return Ok(());
    }
    let loads = store.loads().all()?;
    let most = records.len() + max_records;
    let mut known = HashSet::from_iter(records.iter().map(|record| record.id));
    let mut wanted =
        Vec::from_iter(records.iter().flat_map(|record| references(config, record)).map(|(_, id)| id));
    let mut bytes = 0;
    while let Some(id) = wanted.pop()
        && records.len() < most
        && bytes < MESSAGE_BYTES
    {
        if known.insert(id)
            && let Some(parent) = store.records().find(id)?
            && let Some(wants) = wants.get(&parent.type_name)
            && rollouts.iter().any(|(_, rollout)| rollout.may_owe(&parent, system))
        {
            bytes += wants.bytes_in(&parent);
            let mut parent = view(config, parent, system, wants, Extent::Whole);
            withhold(store, config, &loads, system, &mut parent)?;
            wanted.extend(references(config, &parent).map(|(_, id)| id));
            records.push(parent);
        }
    }
    Ok(())
}

/// The records that a record refers to.
fn references<'r>(
    config: &'r Config,
    record: &'r FeedRecord,
) -> impl Iterator<Item = (&'r String, RecordId)> {
    let declared = Rules::of(config, &record.type_name).declared;
    let is_reference = |name: &str| {
        declared.properties.get(slot::property(name)).is_some_and(|property| property.kind.target().is_some())
    };
    record.properties.iter().filter(move |(name, _)| is_reference(name)).flat_map(|(name, winner)| {
        let values = winner.value.as_array().unwrap_or(std::slice::from_ref(&winner.value));
        values.iter().filter_map(move |value| Some((name, RecordId::in_value(value)?)))
    })
}

/// Whether a system has to hear of a log entry about a type that it maps.
fn is_for(pull: &Pull, notice: &Notice) -> bool {
    if let Some((only, until)) = &pull.only
        && *only != notice.type_name
        && notice.position.number <= *until
    {
        return false;
    }
    match &notice.audience {
        Audience::All => true,
        Audience::AllBut(system) => *system != pull.system || pull.replaying,
        Audience::Only(system) => *system == pull.system,
        Audience::Nobody => false,
    }
}

/// Fills in the records that a verify request names, as a system's feed would have them.
pub fn fill_verify_request(
    store: &Store,
    config: &Config,
    system: &str,
    verify_request: VerifyRequest<RecordId>,
) -> Result<VerifyRequest> {
    let wants =
        BTreeMap::from_iter(config.systems[system].maps.iter().map(|(name, map)| (name, Wants::of(map))));
    let loads = store.loads().all()?;
    let seen = |id| -> Result<Option<FeedRecord>> {
        let record = store.records().get(id)?;
        let Some(wants) = wants.get(&record.type_name) else { return Ok(None) };
        let mut seen = view(config, record, system, wants, Extent::Whole);
        withhold(store, config, &loads, system, &mut seen)?;
        Ok(Some(seen))
    };
    Ok(match verify_request {
        VerifyRequest::Records(ids) => VerifyRequest::Records(
            store.read(|| ids.into_iter().filter_map(|id| seen(id).transpose()).collect())?,
        ),
        VerifyRequest::Rows(type_name, after) => VerifyRequest::Rows(type_name, after),
    })
}

/// Keeps a system from copying what a first load may double, and from looking for the rows of that.
fn withhold(
    store: &Store,
    config: &Config,
    loads: &[Load],
    system: &str,
    record: &mut FeedRecord,
) -> Result<()> {
    if record.deleted || !loads.iter().any(|load| load.withheld.contains(&record.type_name)) {
        return Ok(());
    }
    let is_withheld = |id| -> Result<bool> {
        let found = store.records().find(id)?;
        Ok(found.is_some_and(|record| loads.iter().any(|load| load.withholds(&record, system))))
    };
    record.withheld |= is_withheld(record.id)?;
    let mut parked = Vec::new();
    for (name, target) in references(config, record) {
        if is_withheld(target)? {
            parked.push(name.clone());
        }
    }
    record.withheld |= !parked.is_empty() && record.links.is_empty();
    record.parked.append(&mut parked);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::claim;
    use crate::rules::rollout::Rollout;
    use crate::store::tests::{Still, in_memory};
    use morhub_schemas::{NativeId, Origin};

    #[test]
    fn a_record_brings_the_ancestors_that_a_rollout_owes_its_system() {
        let config = "[types.team.properties]\nparent = { ref = 'team' }
            [systems.crm]\nurl = 'sqlite://crm'\nmap.team = { table = 'teams', fields = { parent = 'parent' } }";
        let config = Config::parse(config).unwrap();
        let wants = BTreeMap::from([("team".to_owned(), Wants::of(&config.systems["crm"].maps["team"]))]);
        let id = |number| RecordId::from_bytes([number; 16]);
        let store = Store::create(in_memory(), &mut Still).unwrap();
        // Each team is under the one before it, and the CRM has a row of team 2.
        for number in 1..=5 {
            let mut team = Record::new(id(number), "team");
            let parent = [("parent".to_owned(), claim("shop", Origin::Edit, 1, id(number - 1)))];
            team.revise(Rules::of(&config, "team"), parent.into(), Offset(number.into()), Timestamp(1));
            if number == 2 {
                team.links.open("crm", &NativeId("2".into()));
            }
            store.write(|| store.records().put(team)).unwrap();
        }
        let sent = |most| {
            let mut records = vec![view(
                &config,
                store.records().get(id(5)).unwrap(),
                "crm",
                &wants["team"],
                Extent::Whole,
            )];
            add_owed_parents(&store, &config, "crm", &wants, most, &mut records).unwrap();
            Vec::from_iter(records.iter().map(|record| record.id.as_bytes()[0]))
        };
        assert_eq!(sent(9), [5]);
        let load = Load { withheld: ["team".to_owned()].into(), ..Load::default() };
        store.write(|| store.rollouts().add(&Rollout::of(&load, Offset(4)))).unwrap();
        assert_eq!([sent(9), sent(1)], [vec![5, 4, 3], vec![5, 4]]);
    }
}
