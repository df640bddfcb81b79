//! Decides what a request comes to, before anything is written. Each function changes the record in memory, and returns
//! a [`Plan`] for the rest. Pure.

use crate::rules::action::Ending;
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::{Entry, Parked, Record};
use crate::rules::revision::{Awaits, Sender};
use crate::rules::violations::{self, Cycle, Move, OnCycle, Referents};
use crate::rules::{conflict, edit, ledger, quantity, sets};
use morhub_schemas::config::{Config, OnDelete};
use morhub_schemas::{
    Control, DELETED, Digest, NativeId, Offset, Problem, ProblemKind, RecordId, Request, Timestamp, Value,
};

#[cfg(test)]
mod tests;

/// What is to be written for one request, besides its record.
pub struct Plan<'a> {
    pub sender: Sender<'a>,
    pub claims: Claims,
    pub age: Age,
    /// The sender's rows that have lost their link to the record, and the one that has got one.
    pub closed: Vec<NativeId>,
    pub opened: Option<&'a NativeId>,
    pub problems: Vec<ProblemChange>,
    pub deferred: Option<Move>,
}

/// Whether the master has had a plan's claims before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    New,
    /// They have waited in the master, for a row or for a cycle to be broken.
    Waited,
    /// An adapter says them again after a restore.
    Restated,
}

#[derive(Debug)]
pub enum ProblemChange {
    /// Something has happened in this system.
    Event(String, Problem),
    /// The same, unless a problem with this cause has ever been listed.
    Once(String, Digest, Problem),
    /// The sender's row has got a record of its own, and may belong to another.
    Duplicate(Problem),
    /// The sender's row can no longer be a duplicate of another record.
    DropDuplicate,
}

/// A request whose references have been made canonical.
pub struct Edit<'a> {
    pub system: &'a str,
    pub request: &'a Request,
    /// The request's row, if that has yet to be linked.
    pub new_row: Option<&'a NativeId>,
    /// See [`ProblemChange::Duplicate`].
    pub duplicate: Option<Problem>,
    pub claims: Claims,
    /// Its references to rows that have no record yet.
    pub parked: Vec<Parked>,
}

/// All that the store has to say of an edit, besides its record.
#[derive(Default)]
pub struct Facts {
    pub referents: Referents,
    /// For a row of a deleted record that a first scan has found: the record that its ID was last linked to.
    pub former: Option<RecordId>,
}

impl<'a> Plan<'a> {
    /// It only has the sender told of the record.
    fn empty(sender: Sender<'a>) -> Self {
        Self {
            sender,
            claims: Claims::new(),
            age: Age::New,
            closed: Vec::new(),
            opened: None,
            problems: Vec::new(),
            deferred: None,
        }
    }

    /// Gives it claims, of which those that break a rule are void.
    fn admit(
        &mut self,
        record: &Record,
        rules: Rules,
        mut claims: Claims,
        mut cycle: Cycle,
        on_cycle: OnCycle,
    ) {
        if cycle == Cycle::Made && on_cycle == OnCycle::Defer {
            self.deferred = Move::take(record, rules, &mut claims);
            cycle = Cycle::None;
        }
        for (system, problem) in violations::make_void(record, rules, &mut claims, cycle) {
            self.problems.push(ProblemChange::Event(system, problem));
        }
        self.claims = claims;
    }
}

impl Age {
    /// Has claims of this age compete with the record's, as the entry at `offset` of the log.
    pub fn resolve(
        self,
        record: &mut Record,
        rules: Rules,
        mut claims: Claims,
        offset: Offset,
        now: Timestamp,
    ) -> Entry {
        match self {
            Self::New => {
                ledger::date_entries(record, rules, &mut claims, now);
                conflict::take_edits(record, rules, claims, offset, now)
            }
            Self::Waited => conflict::take_edits(record, rules, claims, offset, now),
            Self::Restated => record.revise(rules, claims, offset, now),
        }
    }
}

/// For an adapter's edit. `linked` is the record that its row was linked to. `unmet` is the first of its expectations
/// that the record does not meet.
pub fn of_adapter_edit<'a>(
    config: &Config,
    record: &mut Record,
    edit: Edit<'a>,
    linked: Option<RecordId>,
    unmet: Option<String>,
    facts: &Facts,
) -> Plan<'a> {
    let Edit { system, request, .. } = edit;
    let mut rejection = unmet;
    // Only a staged request has an ID. Any other edit has already happened in its application.
    if rejection.is_none() && request.id.is_some() && record.version.number > 0 {
        let rules = Rules::of(config, &record.type_name);
        rejection =
            violations::rejection(record, rules, request, &edit.claims, &edit.parked, None, &facts.referents);
    }
    if rejection.is_some() {
        let awaits = match request.id.clone() {
            Some(id) => Awaits::ResultInFeed { id, rejection },
            None => Awaits::Record,
        };
        return Plan::empty(Sender { system, awaits });
    }
    let awaits = edit::awaits(request, linked, record);
    of_edit(config, record, edit, awaits, facts, OnCycle::Defer)
}

/// Gives a record an edit's claims, and its row if that is new.
pub fn of_edit<'a>(
    config: &Config,
    record: &mut Record,
    edit: Edit<'a>,
    awaits: Awaits,
    facts: &Facts,
    on_cycle: OnCycle,
) -> Plan<'a> {
    let Edit { system, request, new_row, duplicate, mut claims, parked } = edit;
    let rules = Rules::of(config, &record.type_name);
    let mut plan = Plan::empty(Sender { system, awaits });
    plan.problems.extend(duplicate.map(ProblemChange::Duplicate));
    if matches!(request.control, Some(Control::Restate(_))) {
        plan.age = Age::Restated;
    }
    if new_row.is_some() {
        if config.has_adapter(system) && request.control.is_none() {
            for (name, claim) in quantity::uncounted(record, rules, &claims) {
                plan.problems.push(uncounted_problem(record, request, name, claim));
            }
        }
        quantity::demote_first_values(record, rules, &mut claims);
    }
    quantity::count_tallies(record, system, request, &mut claims);
    for (name, claim) in &claims {
        if quantity::may_count_twice(record, name, claim) {
            plan.problems.push(double_count_problem(record, name, claim));
        }
    }
    sets::spread_exclusions(rules, record, &mut claims);
    sets::cancel_parked(record, system, request);
    if let Some(row) = &request.native_id {
        edit::note_part(record, system, row, &mut claims);
    }
    edit::park(record, system, &claims, parked);
    if let Some(row) = new_row {
        record.links.open(system, row);
        plan.opened = Some(row);
        edit::note_new_row(record, system, row, request.record);
        if record.version.deleted && request.found && !was_kept(config, system, record, facts.former) {
            record.spared.push(system.to_owned());
        }
    }
    plan.admit(record, rules, claims, facts.referents.cycle, on_cycle);
    plan
}

/// For claims that have waited in the master.
pub fn of_waited<'a>(
    record: &Record,
    rules: Rules,
    system: &'a str,
    claims: Claims,
    cycle: Cycle,
    on_cycle: OnCycle,
) -> Plan<'a> {
    let mut plan = Plan { age: Age::Waited, ..Plan::empty(Sender::awaiting_record(system)) };
    plan.admit(record, rules, claims, cycle, on_cycle);
    plan
}

/// Closes a row's link. Only a system's last row of a record takes the record with it.
pub fn of_end<'a>(
    record: &mut Record,
    rules: Rules,
    system: &'a str,
    request: &Request,
    row: &NativeId,
    ending: Ending,
    now: Timestamp,
) -> Plan<'a> {
    let mut plan = Plan::empty(Sender::awaiting_record(system));
    record.close_link(system, row);
    plan.closed.push(row.clone());
    plan.problems.push(ProblemChange::DropDuplicate);
    if record.links.rows_in(system).is_empty() {
        record.forget(system);
        match ending {
            Ending::Deleted => {
                let delete = edit::claim(rules, system, request, DELETED, Value::Bool(true), now);
                plan.claims.insert(DELETED.to_owned(), delete);
            }
            Ending::Left => record.left.push(system.to_owned()),
            Ending::Unlinked => {}
        }
    }
    plan
}

/// Moves a link to its row's new ID.
pub fn of_rekey<'a>(record: &mut Record, system: &'a str, from: &NativeId, to: &'a NativeId) -> Plan<'a> {
    for part in &mut record.parts {
        if part.rows.rows_in(system).contains(from) {
            part.rows.open(system, to);
        }
    }
    record.close_link(system, from);
    record.links.open(system, to);
    Plan { closed: vec![from.clone()], opened: Some(to), ..Plan::empty(Sender::awaiting_record(system)) }
}

/// Whether a row of a deleted record is still there because its map says so. Its ID was last linked to `former`.
fn was_kept(config: &Config, system: &str, record: &Record, former: Option<RecordId>) -> bool {
    let keeps =
        config.map(system, &record.type_name).is_some_and(|map| matches!(map.on_delete, OnDelete::Keep));
    keeps && record.erased.is_none() && former == Some(record.id)
}

fn uncounted_problem(record: &Record, request: &Request, name: &str, claim: &Claim) -> ProblemChange {
    let message = format!(
        "the new row came with `{name}` = {} at {}, but its record had {} already, and a first value is not \
         added to that. So whatever was booked in the row before its first sync does not count: correct the \
         quantity, and discard this problem",
        claim.value,
        claim.time,
        record.value(name)
    );
    let native_id = request.native_id.clone();
    let problem = Problem::new(ProblemKind::Rule, native_id, Some(name.to_owned()), message);
    ProblemChange::Event(claim.system.clone(), problem)
}

/// It may be meant, so this is said once for each system and quantity.
fn double_count_problem(record: &Record, name: &str, claim: &Claim) -> ProblemChange {
    let message = format!(
        "`{name}` was changed by a trigger in answer to morhub's own write, first in record {}, and another \
         application changes it too. If both book the same sale, it counts twice: keep the trigger from firing \
         for morhub's writes, and correct the quantity. Then, or if they do not, discard this problem",
        record.id
    );
    let problem = Problem::new(ProblemKind::Loop, None, Some(name.to_owned()), message);
    let cause = Digest::of(&(&claim.system, &record.type_name, name));
    ProblemChange::Once(claim.system.clone(), cause, problem)
}
