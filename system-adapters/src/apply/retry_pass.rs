//! A pass over all retry entries, a transaction at a time. It tries those of which nothing is known in the order in
//! which they are stored, and then those that [`Retries`] has a plan for.

use super::retries::{Outcome, Retries};
use super::{Apply, FeedPlace, retry_entries};
use crate::Result;
use crate::brake::Urgency;
use crate::connector::Which;
use crate::transaction::Transaction;
use morhub_schemas::{RecordId, Timestamp};
use std::sync::Arc;

/// How far it has come.
#[derive(Clone, Default)]
pub struct RetryPass {
    stage: Stage,
    /// How many retry entries there are.
    pub count: usize,
    /// See [`crate::apply::retries::Plan::next`].
    pub next: Option<Timestamp>,
}

#[derive(Clone)]
enum Stage {
    /// After this tag and name.
    Listing(String, String),
    Planning,
    /// The groups of the plan, and how many of them have been tried.
    Planned(Arc<[Vec<RecordId>]>, usize),
    Ended,
}

impl Default for Stage {
    fn default() -> Self {
        Self::Listing(String::new(), String::new())
    }
}

impl RetryPass {
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended)
    }
}

/// Tries the next retry entries again.
pub(super) fn advance(
    tx: &mut Transaction,
    apply: &mut Apply,
    retry_pass: &mut RetryPass,
    retries: &Retries,
    urgency: Urgency,
) -> Result<()> {
    tx.retry_entries.flush(tx.db)?;
    // A retry pass goes by the stored order, which the entries in memory are not in.
    tx.retry_entries.assume_incomplete();
    if matches!(retry_pass.stage, Stage::Planning) {
        let plan = retries.plan(tx.now, urgency);
        retry_pass.stage = Stage::Planned(plan.groups.into(), 0);
        retry_pass.next = plan.next;
    }
    retry_pass.stage = match &retry_pass.stage {
        Stage::Listing(tag, name) => {
            let (count, next) = retry_listed(tx, apply, tag, name, retries)?;
            retry_pass.count += count;
            next
        }
        Stage::Planned(groups, tried) => {
            let tried = tried + retry_groups(tx, apply, &groups[*tried..])?;
            if tried < groups.len() { Stage::Planned(groups.clone(), tried) } else { Stage::Ended }
        }
        Stage::Planning | Stage::Ended => Stage::Ended,
    };
    Ok(())
}

/// Returns how many retry entries it has passed, and where to go on.
fn retry_listed(
    tx: &mut Transaction,
    apply: &mut Apply,
    tag: &str,
    name: &str,
    retries: &Retries,
) -> Result<(usize, Stage)> {
    let limit = tx.row_limit();
    let page = tx.retry_entries.read(tx.db, Which::AfterTag(tag, name, limit))?;
    let mut records = Vec::new();
    let mut passed = 0;
    for (_, name) in &page {
        if records.len() == apply.report.pace.rows() {
            break;
        }
        passed += 1;
        records.extend(retry_entries::waiting_record(tx, name).filter(|record| !retries.has(record.id)));
    }
    apply.apply_in_time(tx, records, FeedPlace::Head)?;
    let is_hindered = |(_, outcome): &(_, Outcome)| matches!(outcome, Outcome::Refused(_) | Outcome::Tied(_));
    let next = if passed < page.len() || page.len() == tx.row_limit() {
        let (tag, name) = page[passed - 1].clone();
        Stage::Listing(tag, name)
    } else if retries.is_empty() && !apply.report.lessons.outcomes.iter().any(is_hindered) {
        Stage::Ended
    } else {
        Stage::Planning
    };
    Ok((passed, next))
}

/// Tries as many groups as fit a transaction, and returns how many those were. A cycle cannot be cut short.
fn retry_groups(tx: &mut Transaction, apply: &mut Apply, groups: &[Vec<RecordId>]) -> Result<usize> {
    let mut ids = Vec::<RecordId>::new();
    let mut taken = 0;
    for group in groups {
        if taken > 0 && ids.len() + group.len() > apply.report.pace.rows() {
            break;
        }
        ids.extend(group);
        taken += 1;
    }
    tx.retry_entries.load(tx.db, ids.iter().map(RecordId::to_string))?;
    let mut records = Vec::new();
    for id in &ids {
        match retry_entries::waiting_record(tx, &id.to_string()) {
            Some(record) => records.push(record),
            None => apply.report.lessons.outcomes.push((*id, Outcome::Unhindered)),
        }
    }
    apply.report.lessons.tried_in_order.extend(ids);
    if taken == 1 && records.len() > 1 {
        apply.apply(tx, records, FeedPlace::Head)?;
    } else {
        apply.apply_in_time(tx, records, FeedPlace::Head)?;
    }
    Ok(taken)
}
