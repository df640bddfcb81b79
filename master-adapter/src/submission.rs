//! Turns another program's Request Update into claims. Such a program keeps no shadow, so the master does for it
//! what an adapter does for itself: it finds what changed, and dates each edit after what it was made over.

use crate::Result;
use crate::claim::Claim;
use crate::intake::{Answer, Claims, Intake, Open};
use crate::record::{Parked, Record};
use morhub_schemas::config::Type;
use morhub_schemas::document::Values;
use morhub_schemas::wire::MAX_AHEAD_MILLIS;
use morhub_schemas::{
    DELETED, Digest, Origin, Request, RequestResult, RequestUpdate, Status, Timestamp, Value, size_of_value,
};

/// A record must fit into a message.
const MAX_RECORD_BYTES: usize = 8 << 20;

/// A request that is wrong, unlike one that is rejected on its merits, gives the reason.
type Outcome<T> = Result<Result<T, String>>;

impl Intake<'_> {
    pub fn submit(&mut self, update: RequestUpdate) -> Outcome<RequestResult> {
        let (system, declared) = (update.system.as_str(), &self.config.types[&update.type_name]);
        let values = update.changes.as_ref().or(update.snapshot.as_ref()).cloned().unwrap_or_default();
        let mut request = Request {
            type_name: update.type_name.clone(),
            native_id: update.native_id.clone(),
            changes: values,
            expect: update.expect.clone(),
            ..Request::default()
        };
        let (mut claims, mut parked) = self.claims(system, &request, &request.changes)?;
        let (found, is_linked) = match self.locate(&update)? {
            Ok(located) => located,
            Err(reason) => return Ok(Err(reason)),
        };
        let base = match self.base(&update, found.as_ref())? {
            Ok(base) => base,
            Err(reason) => return Ok(Err(reason)),
        };
        let nothing = Record::new(morhub_schemas::RecordId::from_bytes([0; 16]), &update.type_name);
        let record = found.as_ref().unwrap_or(&nothing);
        if let Some(reason) = self.unmet(system, &request, record)? {
            let (record, version) = found.map(|record| (record.id, record.version.number)).unzip();
            return Ok(Ok(RequestResult { record, version, ..RequestResult::rejected(update.id, reason) }));
        }
        let kept = record.values().filter(|(name, _)| !claims.contains_key(*name)).map(|(_, claim)| claim);
        if kept.chain(claims.values()).map(|claim| size_of_value(&claim.value)).sum::<usize>()
            > MAX_RECORD_BYTES
        {
            return Ok(Err(format!(
                "the record would be too large: the limit is {} MiB",
                MAX_RECORD_BYTES >> 20
            )));
        }

        let is_new_row = found.is_none();
        let mut open = match found {
            Some(record) => self.opened(record),
            None => self.identify(system, &request, &claims)?,
        };
        let said = open.record.said.entry(system.to_owned()).or_default();
        request.changes.retain(|name, value| {
            let before = said.insert(name.clone(), Digest::of(value));
            match (&update.snapshot, &base, before) {
                (Some(_), Some(base), _) => {
                    claims.get(name).is_none_or(|claim| claim.value != *base.value(name))
                }
                (Some(_), None, Some(before)) => before != Digest::of(value),
                (Some(_), None, None) => !value.is_null(),
                (None, ..) => !(is_new_row && value.is_null()),
            }
        });
        open.record.said.retain(|_, said| !said.is_empty());
        claims.retain(|name, _| request.changes.contains_key(name));
        parked.retain(|parked| request.changes.contains_key(&parked.property));
        if update.deleted {
            claims.insert(DELETED.to_owned(), self.claim(system, &request, DELETED, Value::Bool(true)));
        }
        let now = self.world.now();
        let waiting = parked.iter_mut().map(|parked| (&parked.property, &mut parked.claim));
        for (name, claim) in claims.iter_mut().chain(waiting) {
            claim.time = date(&update, name, &open.record, base.as_ref(), now);
        }
        complete_groups(declared, &mut claims, &open.record, &update.snapshot.clone().unwrap_or_default());
        self.finish(&update, request, open, (claims, parked), is_linked).map(Ok)
    }

    /// The record that a request names, if any, and whether its row needs no new link.
    fn locate(&mut self, update: &RequestUpdate) -> Outcome<(Option<Record>, bool)> {
        let RequestUpdate { system, type_name, native_id, .. } = update;
        let linked =
            native_id.as_ref().map(|row| self.store.linked(system, type_name, row)).transpose()?.flatten();
        match (native_id, linked, update.record) {
            (Some(row), Some(linked), Some(named)) if linked != named => {
                return Ok(Err(format!(
                    "`record`: {system} {row} is linked to {linked}, and not to {named}"
                )));
            }
            (Some(row), None, _) if self.config.has_adapter(system) => {
                return Ok(Err(format!(
                    "`native_id`: {system} has no row {row}, and only its adapter can link one"
                )));
            }
            _ => {}
        }
        if let Some(id) = linked.or(update.record) {
            let record = self.store.find_record(id)?.filter(|record| record.type_name == *type_name);
            let found = record.map(|record| (Some(record), linked.is_some() || update.deleted));
            return Ok(found.ok_or_else(|| format!("`record`: there is no {type_name} {id}")));
        }
        // A delete frees its ID. What was said before that is still about the old record.
        let former =
            native_id.as_ref().map(|row| self.store.last_linked(system, type_name, row)).transpose()?;
        let former = former.flatten().map(|id| self.store.record(id)).transpose()?;
        let newest =
            update.times.values().copied().chain(update.time).max().filter(|_| update.time.is_some());
        Ok(match former.filter(|old| update.deleted || newest.is_some_and(|time| time <= old.gone())) {
            None if update.deleted => {
                Err(format!("`native_id`: {system} has never told of this {type_name}"))
            }
            None => Ok((None, false)),
            old => Ok((old, true)),
        })
    }

    /// The record as it was in `base_version`.
    fn base(&self, update: &RequestUpdate, record: Option<&Record>) -> Outcome<Option<Record>> {
        let Some(number) = update.base_version else { return Ok(Ok(None)) };
        let find =
            |record| self.store.last_version(record, |_, _, published| published.version.number <= number);
        let base = record.map(find).transpose()?.flatten().filter(|base| base.version.number == number);
        Ok(base
            .map(Some)
            .ok_or_else(|| format!("`base_version`: the record has no version {number} that is kept")))
    }

    fn finish(
        &mut self,
        update: &RequestUpdate,
        request: Request,
        mut open: Open,
        (claims, parked): (Claims, Vec<Parked>),
        is_linked: bool,
    ) -> Result<RequestResult> {
        let (system, record) = (&update.system, &mut open.record);
        let deletes = claims.get(DELETED).is_some_and(|claim| claim.time > record.edited);
        // An adapter closes its own links, once it has deleted the rows.
        if deletes && !self.config.has_adapter(system) {
            record.said.remove(system);
            for row in record.links.rows_in(system).to_vec() {
                self.store.unlink(system, &row, record)?;
            }
        }
        let waits = parked.first().map(|parked| {
            format!("`{}` waits until {system} tells of {} {}", parked.property, parked.target, parked.row())
        });
        open.answer = Some(Answer::Direct);
        let mut result =
            self.enter(system, &request, is_linked, open, claims, parked)?.expect("an answer was asked for");
        if waits.is_some() && result.status == Status::Applied {
            (result.status, result.reason) = (Status::Partial, waits);
        }
        Ok(RequestResult { id: update.id.clone(), ..result })
    }
}

/// When an edit counts as made: at the time that it gives if that can be believed, but after all that its sender
/// is known to have seen. Without a time it comes after everything that has arrived.
fn date(
    update: &RequestUpdate,
    property: &str,
    record: &Record,
    base: Option<&Record>,
    now: Timestamp,
) -> Timestamp {
    let newest = |record: &Record| match property {
        DELETED => record.values().map(|(_, claim)| claim.edited()).fold(record.edited, Timestamp::max),
        _ => record.winner(property).map_or(Timestamp::NEVER, Claim::edited).max(record.gone()),
    };
    let given = update.times.get(property).copied().or(update.time);
    let seen = if given.is_none() || update.expect.contains_key(property) { Some(record) } else { base };
    let believed = given.filter(|time| time.since(now) <= MAX_AHEAD_MILLIS).unwrap_or(now);
    believed.max(seen.map_or(Timestamp::NEVER, newest).plus(1))
}

/// A claim on one property of a group is a claim on all, with one time. The others have the values of the
/// `snapshot`, or else keep their own.
fn complete_groups(declared: &Type, claims: &mut Claims, record: &Record, snapshot: &Values) {
    for (name, property) in declared.properties.iter().filter(|(_, property)| property.group.is_some()) {
        let mates = claims.iter().filter(|(other, _)| {
            declared.properties.get(*other).is_some_and(|other| other.group == property.group)
        });
        let Some(newest) = mates.map(|(_, claim)| claim).max_by_key(|claim| claim.time).cloned() else {
            continue;
        };
        let shown = snapshot.get(name).filter(|_| property.kind.target().is_none());
        let value =
            claims.get(name).map(|claim| &claim.value).or(shown).unwrap_or(record.value(name)).clone();
        claims.insert(name.clone(), Claim { value, origin: Origin::Edit, ..newest });
    }
}
