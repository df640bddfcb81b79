//! Pairs the rows of a first load with the records that are equal to them, where no match key does.

use morhub_schemas::{Digest, RecordId};
use std::collections::{HashMap, VecDeque};

/// What is compared of a record.
pub struct Likeness {
    pub id: RecordId,
    /// It has come with the load. Any other was there before.
    pub is_loaded: bool,
    /// Stands for all of its values but the references.
    pub values: Digest,
    /// The same without what a copy may have lost or gained, in each of the ways in which it may have.
    pub rough_values: Vec<Digest>,
    /// What each reference points at, in the same order for all records of a type.
    pub references: Vec<Option<RecordId>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub original: RecordId,
    pub double: RecordId,
}

impl Likeness {
    /// Reading 0 is the exact one.
    fn reading(&self, number: usize) -> Digest {
        let rough = number.checked_sub(1).and_then(|at| self.rough_values.get(at));
        *rough.unwrap_or(&self.values)
    }
}

/// Stands for all that refers to each record.
fn referrers(types: &[Vec<Likeness>], reading: usize) -> HashMap<RecordId, i64> {
    let mut sums = HashMap::<RecordId, i64>::new();
    for record in types.iter().flatten() {
        for target in record.references.iter().flatten() {
            let sum = sums.entry(*target).or_default();
            *sum = sum.wrapping_add(record.reading(reading).number());
        }
    }
    sums
}

/// The pairs of each type. Types come after those that they refer to, as far as they can.
pub fn pair_up(types: &[Vec<Likeness>]) -> Vec<Vec<Pair>> {
    let readings = 1 + types.iter().flatten().map(|record| record.rough_values.len()).max().unwrap_or(0);
    // Records that are equal in themselves, like two orders of one day, differ in what refers to them.
    let referrers = Vec::from_iter((0..readings).map(|reading| referrers(types, reading)));
    let mut unpaired = HashMap::<_, _>::from_iter(types.iter().flatten().map(|record| (record.id, record)));
    let mut originals = HashMap::new();
    let mut all = Vec::new();
    for records in types {
        let content = |record: &Likeness, reading: usize| {
            // A target whose own turn is yet to come counts by its values.
            let target = |id: &RecordId| match unpaired.get(id) {
                Some(target) => target.reading(reading),
                None => Digest::of(originals.get(id).unwrap_or(id)),
            };
            let targets = Vec::from_iter(record.references.iter().map(|id| id.as_ref().map(target)));
            Digest::of(&(record.reading(reading), targets))
        };
        let mut left = Vec::from_iter(records);
        let mut pairs = Vec::new();
        for (reading, referrers) in referrers.iter().enumerate() {
            let key = |record: &Likeness| Digest::of(&(content(record, reading), referrers.get(&record.id)));
            pairs.extend(take_pairs(&mut left, key));
        }
        for reading in 0..readings {
            pairs.extend(take_pairs(&mut left, |record| content(record, reading)));
        }
        for record in records {
            unpaired.remove(&record.id);
        }
        originals.extend(pairs.iter().map(|pair| (pair.double, pair.original)));
        all.push(pairs);
    }
    all
}

/// Takes out the pairs that have an equal `key`. Among several, the first goes with the first.
fn take_pairs(records: &mut Vec<&Likeness>, key: impl Fn(&Likeness) -> Digest) -> Vec<Pair> {
    let mut waiting = HashMap::<Digest, VecDeque<usize>>::new();
    for (at, record) in records.iter().enumerate().filter(|(_, record)| !record.is_loaded) {
        waiting.entry(key(record)).or_default().push_back(at);
    }
    let mut is_taken = vec![false; records.len()];
    let mut pairs = Vec::new();
    for (at, record) in records.iter().enumerate().filter(|(_, record)| record.is_loaded) {
        if let Some(original) = waiting.get_mut(&key(record)).and_then(VecDeque::pop_front) {
            is_taken[at] = true;
            is_taken[original] = true;
            pairs.push(Pair { original: records[original].id, double: record.id });
        }
    }
    let mut is_taken = is_taken.into_iter();
    records.retain(|_| is_taken.next() == Some(false));
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u8) -> RecordId {
        RecordId::from_bytes([number; 16])
    }

    /// Numbers from 100 on have come with the load.
    fn record(number: u8, values: &str, parent: Option<u8>) -> Likeness {
        Likeness {
            id: id(number),
            is_loaded: number >= 100,
            values: Digest::of(&values),
            rough_values: Vec::new(),
            references: vec![parent.map(id)],
        }
    }

    fn pairs(types: &[Vec<Likeness>]) -> Vec<(u8, u8)> {
        pair_up(types)
            .concat()
            .iter()
            .map(|pair| (pair.original.as_bytes()[0], pair.double.as_bytes()[0]))
            .collect()
    }

    #[test]
    fn each_record_is_paired_once() {
        let rows = [(1, "x"), (2, "x"), (3, "y"), (101, "x"), (102, "z"), (103, "y"), (104, "y")];
        assert_eq!(
            pairs(&[rows.map(|(number, values)| record(number, values, None)).into()]),
            [(1, 101), (3, 103)]
        );
    }

    #[test]
    fn equal_parents_are_told_apart_by_their_children() {
        let orders = [1, 2, 101, 102].map(|number| record(number, "order", None));
        let lines = [(3, "tea", 1), (4, "jam", 2), (103, "jam", 101), (104, "tea", 102)]
            .map(|(number, values, order)| record(number, values, Some(order)));
        assert_eq!(pairs(&[orders.into(), lines.into()]), [(2, 101), (1, 102), (4, 103), (3, 104)]);
    }

    #[test]
    fn a_reference_within_a_type_counts_by_its_values() {
        let nodes =
            [(1, "a", None), (2, "b", Some(1)), (101, "b", Some(102)), (102, "a", None), (103, "b", None)];
        let nodes = nodes.map(|(number, values, parent)| record(number, values, parent));
        assert_eq!(pairs(&[nodes.into()]), [(2, 101), (1, 102)]);
    }
}
