//! A rollout follows a first load whose records were withheld. It gives the other systems those records a batch at a
//! time, so that their live edits need not wait for all of them. Pure.

use crate::rules::load::Load;
use crate::rules::record::Record;
use morhub_schemas::Offset;
use morhub_schemas::config::Config;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    /// The types that were withheld, and the part of the log in which they were.
    types: BTreeSet<String>,
    since: Offset,
    until: Offset,
    pass: Pass,
    /// The pass has dealt with the records that were made up to this offset.
    after: Offset,
}

/// Parents must come before what refers to them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pass {
    /// The records that were made during the load.
    New,
    /// Older ones, whose references to those have been left alone.
    Referrers,
}

fn can_refer(config: &Config, type_name: &str) -> bool {
    let declared = config.types.get(type_name);
    declared
        .is_some_and(|declared| declared.properties.values().any(|property| property.kind.target().is_some()))
}

impl Rollout {
    /// `head` is the end of the log.
    pub fn of(load: &Load, head: Offset) -> Self {
        Self {
            types: load.withheld.clone(),
            since: load.since,
            until: head,
            pass: Pass::New,
            after: load.since,
        }
    }

    pub fn after(&self) -> Offset {
        self.after
    }

    /// Whether a system may still be waiting for a record.
    pub fn may_owe(&self, record: &Record, system: &str) -> bool {
        self.types.contains(&record.type_name)
            && self.since < record.first
            && record.first <= self.until
            && record.links.rows_in(system).is_empty()
    }

    /// Takes the records that were made next after [`Self::after`], and returns those that the systems are to get.
    /// What is left of the rollout comes with them.
    pub fn step(mut self, config: &Config, mut records: Vec<Record>) -> (Vec<Record>, Option<Self>) {
        let end = if self.pass == Pass::New { self.until } else { self.since };
        records.retain(|record| record.first <= end);
        let Some(last) = records.last() else { return (records, self.next_pass(config)) };
        self.after = last.first;
        records.retain(|record| {
            let may_be_missed =
                self.pass == Pass::New || (record.last > self.since && can_refer(config, &record.type_name));
            self.types.contains(&record.type_name) && may_be_missed
        });
        (records, Some(self))
    }

    fn next_pass(self, config: &Config) -> Option<Self> {
        let has_referrers = self.pass == Pass::New && self.types.iter().any(|name| can_refer(config, name));
        has_referrers.then(|| Self { pass: Pass::Referrers, after: Offset::default(), ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::RecordId;

    #[test]
    fn the_new_records_come_first_and_then_the_older_ones_that_may_refer_to_them() {
        let types = "[types.city.properties]\nname = 'string'\n[types.note.properties]\ntext = 'string'
            [types.person.properties]\ncity = { ref = 'city' }";
        let config =
            Config::parse(&format!("{types}\n[systems]\ncrm = {{ url = 'sqlite://crm', map = {{}} }}"))
                .unwrap();
        // The load has lasted from offset 10 to 20.
        let all = [
            ("person", 1, 1),
            ("person", 2, 15),
            ("city", 3, 16),
            ("city", 11, 11),
            ("note", 12, 12),
            ("person", 13, 13),
            ("city", 21, 21),
        ];
        let all = all.map(|(type_name, first, last)| Record {
            first: Offset(first),
            last: Offset(last),
            ..Record::new(RecordId::from_bytes([0; 16]), type_name)
        });
        let withheld = ["city".into(), "person".into()].into();
        let mut left =
            Some(Rollout::of(&Load { withheld, since: Offset(10), ..Load::default() }, Offset(20)));
        let mut sent = Vec::new();
        while let Some(rollout) = left {
            let page = all.iter().filter(|record| record.first > rollout.after()).take(2).cloned().collect();
            let records;
            (records, left) = rollout.step(&config, page);
            sent.extend(records.iter().map(|record| record.first.0));
        }
        assert_eq!(sent, [11, 13, 2]);
    }
}
