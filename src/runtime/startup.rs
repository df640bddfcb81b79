//! Which parts a hub is still waiting for before it is ready, and what a part's failure means meanwhile. Pure.

use super::Parts;
use crate::failure::{Failure, Policy};
use morhub_schemas::MASTER;
use std::collections::BTreeSet;

pub struct Startup {
    /// The systems that have neither started nor been left out.
    awaited: BTreeSet<String>,
    failed: BTreeSet<String>,
}

/// What follows from a part's failure.
#[derive(Debug, PartialEq)]
pub enum Reaction {
    /// Another process runs the adapter, which keeps this one from nothing.
    RunsElsewhere,
    /// Another process runs the part, and this one is not ready until it takes over.
    StandBy,
    TryAgain,
    GiveUp,
}

impl Startup {
    pub fn new(parts: &Parts) -> Self {
        Self { awaited: parts.systems.iter().cloned().collect(), failed: BTreeSet::new() }
    }

    pub fn is_over(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn has_failed(&self, system: &str) -> bool {
        self.failed.contains(system)
    }

    pub fn note_ready(&mut self, system: &str) {
        self.awaited.remove(system);
    }

    pub fn note_failure(&mut self, parts: &Parts, part: &str, failure: &Failure) -> Reaction {
        if failure.policy() == Policy::StandBy {
            if !parts.master || part == MASTER {
                return Reaction::StandBy;
            }
            self.awaited.remove(part);
            return Reaction::RunsElsewhere;
        }
        if parts.systems.iter().any(|system| system == part) {
            self.failed.insert(part.to_owned());
            let may_others_work = parts.starts_with_some && self.failed.len() < parts.systems.len();
            if may_others_work && failure.is_passing() {
                self.awaited.remove(part);
                return Reaction::TryAgain;
            }
        }
        if parts.patient || failure.policy() == Policy::Wait { Reaction::TryAgain } else { Reaction::GiveUp }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hub_starts_without_a_system_only_if_it_has_worked_before() {
        let first = || Parts { systems: vec!["crm".into(), "shop".into()], ..Parts::master() };
        let later = || Parts { starts_with_some: true, ..first() };
        let alone = || Parts { master: false, patient: true, ..first() };
        let down = Failure::Failed(String::new());
        let taken = Failure::Taken(String::new());
        for (case, parts, failure, reaction, is_ready) in [
            ("perhaps a wrong URL", first(), &down, Reaction::GiveUp, false),
            ("a lock", first(), &Failure::Locked(String::new()), Reaction::TryAgain, false),
            ("an outage", later(), &down, Reaction::TryAgain, true),
            ("a wrong map", later(), &Failure::Usage(String::new()), Reaction::GiveUp, false),
            ("its adapter runs on another host", later(), &taken, Reaction::RunsElsewhere, true),
            ("a spare adapter", alone(), &taken, Reaction::StandBy, false),
        ] {
            let mut startup = Startup::new(&parts);
            startup.note_ready("shop");
            assert_eq!(startup.note_failure(&parts, "crm", failure), reaction, "{case}");
            assert_eq!(startup.is_over(), is_ready, "{case}");
        }
    }
}
