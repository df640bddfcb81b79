//! Decides what another program's Request Update comes to, with the rules in [`programs`]. Pure.

use crate::rules::claim::{Claim, Rules};
use crate::rules::plan::{self, Edit, Facts, Plan};
use crate::rules::programs::{self, News, Row};
use crate::rules::record::Record;
use crate::rules::revision::Awaits;
use crate::rules::violations::{self, OnCycle};
use crate::rules::{edit, quantity};
use morhub_schemas::config::Config;
use morhub_schemas::{Amount, DELETED, MASTER, NativeId, RequestUpdate, Status, Timestamp, Value};

/// A Request Update, and where it stands.
#[derive(Clone, Copy)]
pub struct Submission<'a> {
    pub config: &'a Config,
    pub update: &'a RequestUpdate,
    pub row: Row,
    /// The record as it was in the update's `base_version`.
    pub base: Option<&'a Record>,
    pub now: Timestamp,
}

pub struct Accepted<'a> {
    pub plan: Plan<'a>,
    /// The request's status if it has values that are older than its program's last word.
    pub if_outdated: Status,
}

impl<'a> Submission<'a> {
    fn rules(self) -> Rules<'a> {
        Rules::of(self.config, &self.update.type_name)
    }

    /// Leaves in `edit` only the claims that say something new, and adds those for `add`. Returns the properties whose
    /// values are older than the program's last word.
    pub fn narrow(self, record: &mut Record, edit: &mut Edit) -> Vec<String> {
        let rules = self.rules();
        let News { changes, outdated } =
            programs::news(record, self.update, self.row, self.base, &edit.claims, self.now);
        edit.parked.retain(|parked| changes.contains_key(&parked.property));
        edit.claims.retain(|name, claim| {
            let is_same_total = rules.declared.is_sum(name) && claim.value == *record.value(name);
            changes.contains_key(name) && !is_same_total
        });
        for (name, amount) in &self.update.add {
            let claim = edit::claim(rules, edit.system, edit.request, name, Value::Null, self.now);
            edit.claims.insert(name.clone(), Claim { add: Amount::of(amount), ..claim });
        }
        if self.row == Row::New {
            quantity::demote_first_values(record, rules, &mut edit.claims);
        }
        outdated
    }

    /// Plans an edit that has been narrowed, or says why it is rejected.
    pub fn decide<'e>(
        self,
        record: &mut Record,
        mut edit: Edit<'e>,
        facts: &Facts,
    ) -> Result<Accepted<'e>, String> {
        let Self { config, update, base, now, .. } = self;
        let rules = self.rules();
        let system = edit.system;
        // Neither a snapshot nor a steward can ask to open a ledger.
        let opened = (update.snapshot.is_none() && system != MASTER).then_some(&update.open);
        if let Some(reason) = violations::rejection(
            record,
            rules,
            edit.request,
            &edit.claims,
            &edit.parked,
            opened,
            &facts.referents,
        ) {
            return Err(reason);
        }

        let mut closed = Vec::new();
        if update.deleted {
            match self.one_of_several_rows(record) {
                Some(row) => closed.push(row.clone()),
                None => {
                    let delete = edit::claim(rules, system, edit.request, DELETED, Value::Bool(true), now);
                    edit.claims.insert(DELETED.to_owned(), delete);
                }
            }
        }
        let waiting = edit.parked.iter_mut().map(|parked| (&parked.property, &mut parked.claim));
        for (name, claim) in edit.claims.iter_mut().chain(waiting) {
            claim.time = programs::date(update, name, record, base, now);
        }
        programs::complete_groups(rules.declared, &mut edit.claims, record, update);

        // A delete that is about to win closes a program's links. An adapter closes its own, once it has deleted the rows.
        let deletes = edit.claims.get(DELETED).is_some_and(|claim| claim.time > record.edited);
        if deletes && !config.has_adapter(system) {
            record.said.remove(system);
            closed = record.links.rows_in(system).to_vec();
        }
        for row in &closed {
            record.close_link(system, row);
        }

        let is_empty = edit.claims.is_empty() && edit.parked.is_empty();
        let plan = plan::of_edit(config, record, edit, Awaits::Result, facts, OnCycle::Void);
        let if_outdated = if is_empty { Status::Superseded } else { Status::Partial };
        Ok(Accepted { plan: Plan { closed, ..plan }, if_outdated })
    }

    /// The request's row, if its program has others of the record, which then outlives a delete of this one.
    fn one_of_several_rows(self, record: &Record) -> Option<&'a NativeId> {
        let RequestUpdate { system, native_id, .. } = self.update;
        let row = native_id.as_ref()?;
        let rows = record.links.rows_in(system);
        (rows.len() > 1 && rows.contains(row) && !self.config.has_adapter(system)).then_some(row)
    }
}
