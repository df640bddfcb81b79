//! Keeps the questions that are open when the store is restored. No system knows of them, so none would be asked again.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::rules::conflict::Rival;
use crate::rules::record::Record;
use crate::store::{ListedProblem, Store};
use morhub_schemas::ProblemKind;
use std::collections::HashSet;

#[derive(Default)]
pub struct Questions {
    records: Vec<Record>,
    problems: Vec<ListedProblem>,
}

/// Whether it is listed because of something that has happened once, and not for as long as a cause lasts.
fn is_asked_once(kind: ProblemKind) -> bool {
    use ProblemKind::{Conflict, Deleted, Direct, Document, Duplicate, Rule, Sender};
    matches!(kind, Conflict | Deleted | Direct | Document | Duplicate | Rule | Sender)
}

/// What stays the same when a question is listed under another ID, and with other values.
fn topic(problem: &ListedProblem) -> String {
    let ListedProblem { kind, system, record, property, message, .. } = problem;
    let subject = record.map_or_else(|| message.clone(), |id| id.to_string());
    format!("{kind} {system} {property:?} {subject}")
}

impl Questions {
    pub fn of(store: &Store) -> Result<Self> {
        let mut problems = Vec::new();
        store.problems().each(|problem| -> Result<()> {
            if is_asked_once(problem.kind) {
                problems.push(problem);
            }
            Ok(())
        })?;
        let ids = HashSet::<_>::from_iter(problems.iter().filter_map(|problem| problem.record));
        let records = ids.into_iter().filter_map(|id| store.records().find(id).transpose());
        Ok(Self { records: records.collect::<Result<_>>()?, problems })
    }

    /// Returns those that the restored store has no means to ask.
    pub fn ask_again(self, intake: &mut Intake) -> Result<Vec<ListedProblem>> {
        let mut kept = HashSet::new();
        for asked in self.records {
            let Some(record) = intake.store.records().find(asked.id)?.filter(Record::is_alive) else {
                continue;
            };
            let mut draft = intake.draft_of(record);
            let record = &mut draft.record;
            for rival in asked.rivals {
                // It must outlast the winner, which the systems are about to bring back.
                kept.insert((record.id, rival.claim.system.clone(), Some(rival.property.clone())));
                record.rivals.retain(|other| {
                    other.property != rival.property || other.claim.system != rival.claim.system
                });
                record.rivals.push(Rival { is_lasting: true, ..rival });
            }
            for (system, absence) in asked.absences {
                if absence.is_missed && asked.links.rows_in(&system).is_empty() {
                    for row in record.links.rows_in(&system).to_vec() {
                        intake.store.links().close(&system, &row, record)?;
                    }
                    record.absences.insert(system, absence);
                }
            }
            intake.put(draft)?;
        }
        let mut listed = HashSet::new();
        intake.store.problems().each(|problem| -> Result<()> {
            listed.insert(topic(&problem));
            Ok(())
        })?;
        let mut dropped = Vec::new();
        for problem in self.problems {
            let is_taken_care_of = match problem.record {
                Some(id) => {
                    kept.contains(&(id, problem.system.clone(), problem.property.clone()))
                        || intake.store.records().find(id)?.is_some_and(|record| record.erased.is_some())
                }
                None => false,
            };
            if !is_taken_care_of && !listed.contains(&topic(&problem)) {
                dropped.push(problem);
            }
        }
        Ok(dropped)
    }
}
