//! Which inserts are one record: those that a person has merged, and those that share a match key.

use super::super::row::Origin;
use super::super::schema::Table;
use morhub_system_adapters::mapping::Native;
use std::collections::{BTreeMap, BTreeSet};

/// An application's committed insert.
pub struct Insert {
    pub table: Table,
    pub system: usize,
    pub time: i64,
    /// The latest time at which morhub may take it to have been made.
    pub latest: i64,
    pub email: Native,
    /// The systems that have had a row from it.
    pub held_by: BTreeSet<usize>,
    /// Another application has been told to enter the same person.
    pub is_offered: bool,
}

/// Two inserts with one match key. They are linked, unless something has come between.
#[derive(Clone, Copy)]
pub struct Twins {
    pub first: Origin,
    pub second: Origin,
    /// morhub may have copied the first into the second's system before it could see the second.
    pub is_raced: bool,
}

#[derive(Default)]
pub struct Identities {
    pub inserts: BTreeMap<Origin, Insert>,
    pub twins: Vec<Twins>,
    /// The sets of more than one origin that are known to be one record.
    joined: Vec<Vec<Origin>>,
    erased: BTreeSet<Origin>,
}

impl Identities {
    /// The origins that are known to share a record with this one, itself among them, in order.
    pub fn record_of(&self, origin: Origin) -> Vec<Origin> {
        self.joined.iter().find(|origins| origins.contains(&origin)).cloned().unwrap_or_else(|| vec![origin])
    }

    /// The same, and the origins that a match may have added unseen.
    pub fn kin_of(&self, origin: Origin) -> Vec<Origin> {
        let mut kin = BTreeSet::from_iter(self.record_of(origin));
        while let Some(twins) =
            self.twins.iter().find(|twins| kin.contains(&twins.first) != kin.contains(&twins.second))
        {
            kin.extend(self.record_of(twins.first));
            kin.extend(self.record_of(twins.second));
        }
        kin.into_iter().collect()
    }

    pub fn join(&mut self, one: Origin, other: Origin) {
        let both = BTreeSet::from_iter([self.record_of(one), self.record_of(other)].concat());
        self.joined.retain(|origins| !both.contains(&origins[0]));
        self.joined.push(both.into_iter().collect());
    }

    pub fn erase(&mut self, origin: Origin) {
        self.erased.insert(origin);
    }

    pub fn is_erased(&self, origins: &[Origin]) -> bool {
        origins.iter().any(|origin| self.erased.contains(origin))
    }
}
