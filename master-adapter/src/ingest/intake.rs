//! Applies Request Updates to the store, inside the master's transaction.

use crate::Result;
use crate::command::Command;
use crate::ingest::{erasure, found, recall, references, rejoin, tree, validation};
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::conflict::go_together;
use crate::rules::record::{Entry, Parked, Record};
use crate::rules::{conflict, derived, ledger, quantity};
use crate::store::{Audience, Count, Notice, Store, Subject};
use morhub_schemas::config::{Config, Map};
use morhub_schemas::wire::Order;
use morhub_schemas::{
    DELETED, Dating, Digest, NativeId, Offset, Origin, Problem, ProblemKind, RecordId, Request,
    RequestResult, Timestamp, Upkeep, Value, World, excerpt,
};
use morhub_xref::{Choice, MatchKey, choose, match_keys, part_of_row};
use std::collections::{BTreeMap, BTreeSet};

/// A match key that more records than this share says nothing about which of them a row is.
const MAX_CANDIDATES: usize = 20;

pub struct Intake<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub world: &'a mut dyn World,
    head: Offset,
    /// The records whose trees are being brought in line, each with its former owner.
    pub untended: Vec<(RecordId, Option<Claim>)>,
    has_trees: bool,
    /// While a parcel is taken: the moves that would make a cycle, unless a later row of it breaks that.
    pub crossing: Option<Vec<(RecordId, String, Claim)>>,
    /// It has removed the values of a record, which the store's files may still hold.
    pub has_erased: bool,
}

/// A record being changed, with what the store's indexes say of it so far.
pub struct Draft {
    pub record: Record,
    keys: BTreeSet<String>,
    problems: BTreeMap<String, Vec<Problem>>,
    alarm: Option<Timestamp>,
    pub answer: Option<Answer>,
    /// The sender knows the record and has asked for nothing, so it needs no word if all its claims win.
    content: bool,
}

/// How a request gets its Result.
pub enum Answer {
    /// In its sender's feed, under this ID. With a reason, it is rejected.
    Feed(String, Option<String>),
    Direct,
}

impl<'a> Intake<'a> {
    pub fn new(store: &'a Store, config: &'a Config, world: &'a mut dyn World) -> Result<Self> {
        let has_trees = config.types.values().any(|declared| declared.owner().is_some());
        Ok(Self {
            store,
            config,
            world,
            head: store.log().head()?.number,
            untended: Vec::new(),
            has_trees,
            crossing: None,
            has_erased: false,
        })
    }

    pub fn tell(&mut self, system: String, order: Order) -> Result<()> {
        self.store.commands().enqueue(&Command::Tell(system, order), self.world.now()).map(drop)
    }

    pub fn map_of(&self, system: &str, type_name: &str) -> Option<&'a Map> {
        self.config.systems.get(system)?.maps.get(type_name)
    }

    pub fn apply(&mut self, system: &str, request: Request) -> Result<()> {
        let type_name = request.type_name.as_str();
        let row = request.native_id.as_ref();
        let native_id = row.map(|row| row.0.as_str());
        let _span = tracing::debug_span!("master", system, r#type = type_name, row = native_id).entered();
        let linked = row.map(|row| self.store.links().current(system, type_name, row)).transpose()?.flatten();
        match (&request.upkeep, row.zip(linked)) {
            (Some(Upkeep::Problems(problems)), _) => {
                let subject = request.record.map(Subject::Writing).or(row.map(Subject::Reading));
                self.store.problems().set(system, type_name, subject.unwrap_or(Subject::Table), problems)
            }
            (Some(Upkeep::Notice(problem)), _) => {
                self.store.problems().list_event(system, type_name, problem)
            }
            (Some(Upkeep::Erased(erasure)), _) => erasure::erase_again(self, erasure),
            (Some(Upkeep::Leave), None) => recall::note_recalled(self, system, &request),
            (Some(Upkeep::Rejoin), _) => rejoin::rejoin(self, system, type_name),
            (Some(Upkeep::Restate(relayed)), _) => rejoin::restate(self, system, &request, relayed),
            (Some(Upkeep::Resend), Some(_)) | (None | Some(Upkeep::Return), _) if !request.deleted => {
                self.edit(system, linked, &request)
            }
            (None | Some(Upkeep::Unlink | Upkeep::Leave), Some((row, id))) => {
                self.end(system, row, id, &request)
            }
            (Some(Upkeep::Rekey(new)), Some((row, id))) => {
                let mut draft = self.draft(id)?;
                let parts =
                    draft.record.parts.iter_mut().filter(|part| part.rows.rows_in(system).contains(row));
                parts.for_each(|part| part.rows.open(system, new));
                self.store.links().close(system, row, &mut draft.record)?;
                self.store.links().open(system, new, &mut draft.record)?;
                self.revise(system, draft, Claims::new())?;
                references::unpark(self, system, type_name, new, id)
            }
            _ => Ok(()),
        }
    }

    fn edit(&mut self, system: &str, linked: Option<RecordId>, request: &Request) -> Result<()> {
        let (mut claims, parked) = references::claims(self, system, request, &request.changes)?;
        let mut draft = match linked {
            Some(id) => self.draft(id)?,
            None if request.found => found::identify_found(self, system, request, &mut claims)?,
            None => self.identify(system, request, &claims)?,
        };
        let mut rejection = self.unmet(system, request, &draft.record)?;
        if request.id.is_some() && rejection.is_none() && draft.record.version.number > 0 {
            rejection = validation::refusal(self, &draft.record, request, (&claims, &parked), None)?;
        }
        draft.answer = request.id.clone().map(|id| Answer::Feed(id, rejection.clone()));
        if rejection.is_some() {
            return self.revise(system, draft, Claims::new());
        }
        draft.content = request.upkeep.is_none()
            && request.id.is_none()
            && request.tallies.is_empty()
            && (linked.is_some() || request.record == Some(draft.record.id));
        self.enter(system, request, linked.is_some(), draft, claims, parked).map(drop)
    }

    /// Gives a record a request's claims, and its row unless that `is_linked`.
    pub fn enter(
        &mut self,
        system: &str,
        request: &Request,
        is_linked: bool,
        mut draft: Draft,
        mut claims: Claims,
        parked: Vec<Parked>,
    ) -> Result<Option<RequestResult>> {
        let id = draft.record.id;
        let record = &mut draft.record;
        let new_row = request.native_id.as_ref().filter(|_| !is_linked);
        let rules = Rules::of(self.config, &request.type_name);
        if new_row.is_some() && self.config.has_adapter(system) && request.upkeep.is_none() {
            self.tell_of_uncounted(record, request, &claims)?;
        }
        quantity::count_tallies(record, rules, system, request, new_row.is_some(), &mut claims);
        if request.hops > 0 {
            self.tell_of_double_counts(record, &claims)?;
        }
        if let Some(part) = request.native_id.as_ref().and_then(|row| part_of_row(&record.parts, system, row))
        {
            claims.values_mut().for_each(|claim| claim.via = Some(part.id));
        }
        // A program's requests may come in any order, and the later choice must stay.
        let is_replaced = |old: &Parked| {
            let waiting = parked.iter().find(|new| new.property == old.property).map(|new| &new.claim);
            claims.get(&old.property).or(waiting).is_some_and(|new| new.edited() >= old.claim.edited())
        };
        record.parked.retain(|old| old.claim.system != system || !is_replaced(old));
        record.parked.extend(parked.into_iter().filter(|_| record.erased.is_none()));
        if let Some(row) = new_row {
            let is_spared =
                record.version.deleted && request.found && !found::was_kept(self, system, row, record)?;
            self.store.links().open(system, row, record)?;
            // The adapter made this row for a record that has been merged meanwhile.
            let parts = record.parts.iter_mut().filter(|part| part.includes(request.record));
            parts.for_each(|part| part.rows.open(system, row));
            record.left.retain(|other| other != system);
            if is_spared {
                record.spared.push(system.to_owned());
            }
        }
        validation::void_violations(self, record, &mut claims)?;
        let result = self.save(Some(system), draft, |record, rules, offset, now| {
            if matches!(request.upkeep, Some(Upkeep::Restate(_))) {
                return record.revise(rules, claims, offset, now);
            }
            ledger::date_entries(record, rules, &mut claims, now);
            conflict::take_edits(record, rules, claims, offset, now)
        })?;
        new_row.map_or(Ok(()), |row| references::unpark(self, system, &request.type_name, row, id))?;
        Ok(result)
    }

    fn tell_of_uncounted(&self, record: &Record, request: &Request, claims: &Claims) -> Result<()> {
        for (name, claim) in quantity::uncounted(record, Rules::of(self.config, &record.type_name), claims) {
            let message = format!(
                "the new row came with `{name}` = {} at {}, but its record had {} already, and a first value is not \
                 added to that. So whatever was booked in the row before its first sync does not count: correct the \
                 quantity, and discard this problem",
                claim.value,
                claim.time,
                record.value(name)
            );
            let native_id = request.native_id.clone();
            let property = Some(name.clone());
            let problem = Problem { kind: ProblemKind::Rule, native_id, property, message };
            self.store.problems().list_event(&claim.system, &record.type_name, &problem)?;
        }
        Ok(())
    }

    /// It may be meant, so this is said once for each system and quantity.
    fn tell_of_double_counts(&self, record: &Record, claims: &Claims) -> Result<()> {
        for (name, claim) in
            claims.iter().filter(|(name, claim)| quantity::may_count_twice(record, name, claim))
        {
            let system = &claim.system;
            let type_name = &record.type_name;
            let message = format!(
                "`{name}` was changed by a trigger in answer to morhub's own write, first in record {}, and another \
                 application changes it too. If both book the same sale, it counts twice: keep the trigger from firing \
                 for morhub's writes, and correct the quantity. Then, or if they do not, discard this problem",
                record.id
            );
            let problem =
                Problem { kind: ProblemKind::Loop, native_id: None, property: Some(name.clone()), message };
            self.store.problems().list_once(
                system,
                type_name,
                Digest::of(&(system, type_name, name)),
                problem,
            )?;
        }
        Ok(())
    }

    /// The first of a request's expectations that the record does not meet.
    pub fn unmet(&mut self, system: &str, request: &Request, record: &Record) -> Result<Option<String>> {
        let (expected, unknown) = references::claims(self, system, request, &request.expect)?;
        let actual = |property: &str| record.value(property);
        let unmet = expected
            .iter()
            .filter(|(property, claim)| *actual(property) != claim.value)
            .map(|(property, _)| property);
        let first = unmet.chain(unknown.iter().map(|parked| &parked.property)).next();
        Ok(first.map(|property| {
            format!("`{property}` is {}, which is not what was expected", excerpt(actual(property)))
        }))
    }

    /// A delete, or the adapter's word that it has carried one out.
    fn end(&mut self, system: &str, row: &NativeId, id: RecordId, request: &Request) -> Result<()> {
        let mut draft = self.draft(id)?;
        let record = &mut draft.record;
        self.store.links().close(system, row, record)?;
        self.store.problems().set(system, &record.type_name, Subject::Matching(id), &[])?;
        let mut claims = Claims::new();
        if record.links.rows_in(system).is_empty() {
            record.forget(system);
            if matches!(request.upkeep, Some(Upkeep::Leave)) {
                record.left.push(system.to_owned());
            } else if request.deleted {
                claims.insert(DELETED.to_owned(), self.claim(system, request, DELETED, Value::Bool(true)));
            }
        }
        self.revise(system, draft, claims)
    }

    /// Lets a delete reach a system that was spared it.
    pub fn approve_delete(&mut self, system: &str, id: RecordId) -> Result<()> {
        let mut draft = self.draft(id)?;
        draft.record.spared.retain(|other| other != system);
        self.revise(system, draft, Claims::new())
    }

    pub fn claim(&mut self, system: &str, request: &Request, property: &str, value: Value) -> Claim {
        let Dating { origin, time } = request.dating(property, self.world.now());
        // A group is claimed as a whole, so all of it is as undated as the property that was edited.
        let rules = Rules::of(self.config, &request.type_name);
        let looks = request.unseen_since.iter().filter(|(name, _)| go_together(rules, name, property));
        let unseen_since = looks.map(|(_, look)| *look).max();
        let overwritten = request.overwritten.filter(|earlier| *earlier < time);
        Claim { hops: request.hops, unseen_since, overwritten, ..Claim::new(system, value, time, origin) }
    }

    /// Finds or makes the record for a row that has no link.
    pub fn identify(&mut self, system: &str, request: &Request, claims: &Claims) -> Result<Draft> {
        let type_name = request.type_name.as_str();
        let returning = request.native_id.as_ref().filter(|_| matches!(request.upkeep, Some(Upkeep::Return)));
        let former =
            returning.map(|row| self.store.links().last(system, type_name, row)).transpose()?.flatten();
        // An adapter names the record of a new row itself where that can match nothing.
        if let Some(id) = request.record.or(former) {
            return Ok(self
                .draft_of(self.store.records().survivor(id)?.unwrap_or_else(|| Record::new(id, type_name))));
        }
        self.find_match(system, request, claims)
    }

    /// The records that share a match key with a row.
    pub fn candidates(&self, system: &str, request: &Request, claims: &Claims) -> Result<Vec<Record>> {
        let type_name = request.type_name.as_str();
        let declared = Rules::of(self.config, type_name).declared;
        let mut candidates = Vec::new();
        for key in match_keys(type_name, declared, |name| claims.get(name).map(|claim| &claim.value)) {
            let found = self.store.lookups().find(&key.0, Some(MAX_CANDIDATES + 1))?;
            if found.len() > MAX_CANDIDATES {
                self.tell_of_crowd(system, type_name, &key)?;
                continue;
            }
            for id in found {
                candidates.extend(self.store.records().survivor(id)?);
            }
        }
        Ok(candidates)
    }

    /// Thousands of rows may share a placeholder such as "n/a", so there is one problem for all of them.
    fn tell_of_crowd(&self, system: &str, type_name: &str, key: &MatchKey) -> Result<()> {
        let message = format!(
            "more than {MAX_CANDIDATES} records share a match key, as with a placeholder, so it matches nothing: each \
             row with it becomes a record of its own, even where another system has the same. Give those rows keys of \
             their own, `merge` those that are the same, and discard this problem"
        );
        let problem = Problem { kind: ProblemKind::Duplicate, native_id: None, property: None, message };
        self.store.problems().list_once(system, type_name, Digest::of(key), problem)
    }

    /// The record with a row's match key, or else a new one.
    pub fn find_match(&mut self, system: &str, request: &Request, claims: &Claims) -> Result<Draft> {
        let type_name = request.type_name.as_str();
        let mut candidates = self.candidates(system, request, claims)?;
        if let Some(erased) = erasure::erased_twin(self, system, request, claims, &candidates)? {
            return Ok(self.draft_of(erased));
        }
        candidates.retain(|record| record.erased.is_none());
        let choice = choose(system, candidates.iter().map(|record| (record.id, &record.links)));
        if let Choice::Same(id) = choice {
            return self.draft(id);
        }
        let id = request.record.unwrap_or_else(|| RecordId::new(self.world));
        if let Choice::Ambiguous(others) = choice {
            let others = Vec::from_iter(others.iter().map(RecordId::to_string)).join(" and ");
            let message = format!(
                "the row matches {others}, so it became a record of its own; `merge` those that are the same, or \
                 discard this problem"
            );
            let problem = Problem {
                kind: ProblemKind::Duplicate,
                native_id: request.native_id.clone(),
                property: None,
                message,
            };
            self.store.problems().set(system, type_name, Subject::Matching(id), &[problem])?;
        }
        Ok(self.draft_of(Record::new(id, type_name)))
    }

    pub fn draft(&self, id: RecordId) -> Result<Draft> {
        Ok(self.draft_of(self.store.records().get(id)?))
    }

    pub fn draft_of(&self, record: Record) -> Draft {
        let rules = Rules::of(self.config, &record.type_name);
        let keys = derived::lookup_keys(&record, rules);
        let problems = derived::problems(&record, rules);
        let alarm = quantity::alarm(&record, rules);
        Draft { keys, problems, alarm, record, answer: None, content: false }
    }

    pub fn revise(&mut self, sender: &str, draft: Draft, claims: Claims) -> Result<()> {
        self.save(Some(sender), draft, |record, rules, offset, now| {
            conflict::take_edits(record, rules, claims, offset, now)
        })
        .map(drop)
    }

    /// Makes a change and stores all that follows from it. `sender` hears of it even if nobody else
    /// needs to, so that a loser is corrected.
    pub fn save(
        &mut self,
        sender: Option<&str>,
        mut draft: Draft,
        change: impl FnOnce(&mut Record, Rules, Offset, Timestamp) -> Entry,
    ) -> Result<Option<RequestResult>> {
        let record = &mut draft.record;
        let answer = draft.answer.take();
        let content = draft.content;
        let rules = Rules::of(self.config, &record.type_name);
        let offset = Offset(self.head.0 + 1);
        let time = self.world.now();
        let was_alive = record.is_alive();
        // A system applies no property of a deleted record, so it needs them all when that comes back.
        let content = content && !record.version.deleted;
        let owner = |record: &Record| rules.declared.owner().and_then(|name| record.winner(name)).cloned();
        let former = self.has_trees.then(|| owner(record)).flatten();
        let was_new = record.version.number == 0;
        let entry = change(record, rules, offset, time);
        tracing::debug!(
            record = %record.id,
            version = record.version.number,
            won = ?Vec::from_iter(entry.won.keys()),
            lost = ?Vec::from_iter(entry.lost.keys()),
            "resolved"
        );
        let stirs =
            self.has_trees && (owner(record) != former || (record.is_alive() != was_alive && !was_new));
        let id = record.id;
        self.store.counts().add(
            Count::Records,
            &record.type_name,
            i64::from(record.is_alive()) - i64::from(was_alive),
        );
        if let Some(sender) = sender {
            let beaten = |(name, claim): &(&String, &Claim)| {
                claim.origin == Origin::Edit && claim.value != *record.value(name)
            };
            self.store.counts().add(Count::Claims, sender, (entry.won.len() + entry.lost.len()) as i64);
            self.store.counts().add(
                Count::Conflicts,
                sender,
                entry.lost.iter().filter(beaten).count() as i64,
            );
        }
        let (direct, in_feed) = match answer {
            Some(Answer::Direct) => (Some(record.result(None, &entry, None)), None),
            Some(Answer::Feed(id, rejection)) => (None, Some(record.result(Some(id), &entry, rejection))),
            None => (None, None),
        };
        let all_won = entry.lost.is_empty() && record.parked.is_empty() && !entry.won.contains_key(DELETED);
        let content = content && all_won && !record.version.deleted;
        let audience = match (sender.map(str::to_owned), entry.concerns_everyone()) {
            (Some(sender), true) if content && record.links.rows_in(&sender).len() == 1 => {
                Some(Audience::AllBut(sender))
            }
            (_, true) => Some(Audience::All),
            (None, false) => entry.is_history().then(|| Audience::Only(String::new())),
            (sender, false) => sender.filter(|_| !content).map(Audience::Only),
        };
        let changed = sender.is_some() || audience.is_some();
        if let Some(audience) = audience {
            let result = sender.map(str::to_owned).zip(in_feed);
            let position = self.store.log().stamped(offset, self.world);
            self.store.log().append(
                &Notice {
                    position,
                    time,
                    record: record.id,
                    type_name: record.type_name.clone(),
                    audience,
                    result,
                },
                &entry,
            )?;
            self.head = offset;
        }
        if changed {
            self.put(draft)?;
        }
        if stirs {
            tree::tend(self, id, former)?;
        }
        Ok(direct)
    }

    /// Puts a record into every feed as it is.
    pub fn announce(&mut self, record: RecordId, type_name: String) -> Result<()> {
        self.head = Offset(self.head.0 + 1);
        let position = self.store.log().stamped(self.head, self.world);
        let notice = Notice {
            position,
            time: self.world.now(),
            record,
            type_name,
            audience: Audience::All,
            result: None,
        };
        self.store.log().append(&notice, &Entry::default())
    }

    /// Opens a record whose rules have changed, so that nothing derived from it can be taken as stored.
    pub fn redraft(&self, record: Record) -> Result<Draft> {
        let draft =
            Draft { keys: BTreeSet::new(), problems: BTreeMap::new(), alarm: None, ..self.draft_of(record) };
        let id = draft.record.id;
        self.put(draft)?;
        self.draft(id)
    }

    /// Stores a record, with its lookup keys and the problems that follow from it.
    pub fn put(&self, Draft { record, keys, problems, alarm, .. }: Draft) -> Result<()> {
        let rules = Rules::of(self.config, &record.type_name);
        self.store.lookups().reindex(&record, &keys, &derived::lookup_keys(&record, rules))?;
        if quantity::alarm(&record, rules) != alarm {
            self.store.alarms().set(record.id, quantity::alarm(&record, rules))?;
        }
        let now = derived::problems(&record, rules);
        for system in BTreeSet::from_iter(problems.keys().chain(now.keys())) {
            if problems.get(system) != now.get(system) {
                let problems = now.get(system).map_or(&[][..], Vec::as_slice);
                self.store.problems().set(system, &record.type_name, Subject::State(record.id), problems)?;
            }
        }
        self.store.records().put(record)
    }
}
