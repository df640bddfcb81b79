//! The order in which to write rows that stand in each other's way. Pure.

use foldhash::{HashMap, HashSet};
use morhub_schemas::Digest;
use petgraph::Graph;
use petgraph::algo::kosaraju_scc;

/// The most rows that change places in one transaction.
const MAX_CYCLE: usize = 5000;

/// Whether a group of this many rows from [`in_order`] is a cycle that one transaction may write.
pub fn is_writable_cycle(rows: usize) -> bool {
    (2..=MAX_CYCLE).contains(&rows)
}

/// What the write of one row waits for, and what it would set free. That is a unique value, or for a delete that no
/// other row refers to it. These are only hints: the database alone knows its collations and indexes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ties {
    pub wants: Vec<Digest>,
    pub holds: Vec<Digest>,
}

impl Ties {
    pub fn add(&mut self, other: Self) {
        self.wants.extend(other.wants);
        self.holds.extend(other.holds);
    }
}

/// The places of the rows, each after those that hold what it wants. Rows that wait for each other in a closed cycle
/// are one group, and every other row is a group of its own. Rows without ties keep their order.
pub fn in_order<'t>(rows: impl DoubleEndedIterator<Item = &'t Ties> + ExactSizeIterator) -> Vec<Vec<usize>> {
    // A node for each value keeps the edges few where many rows share one.
    let (mut graph, mut values) = (Graph::<Option<usize>, ()>::new(), HashMap::default());
    for (at, ties) in rows.enumerate().rev() {
        let row = graph.add_node(Some(at));
        for wanted in &ties.wants {
            let value = *values.entry(*wanted).or_insert_with(|| graph.add_node(None));
            graph.add_edge(row, value, ());
        }
        for held in &ties.holds {
            let value = *values.entry(*held).or_insert_with(|| graph.add_node(None));
            graph.add_edge(value, row, ());
        }
    }
    let mut groups = Vec::new();
    for nodes in kosaraju_scc(&graph) {
        let mut group = Vec::from_iter(nodes.into_iter().filter_map(|node| graph[node]));
        group.sort_unstable();
        if !group.is_empty() {
            groups.push(group);
        }
    }
    groups
}

/// Hands out rows in rounds, each as soon as all that hold what it wants are out of its way.
pub struct Rounds<'t> {
    rows: &'t [Ties],
    /// For each value: how many rows still hold it, and the rows that want it.
    values: HashMap<Digest, (usize, Vec<usize>)>,
    /// For each row: how many of the values that it wants are still held.
    waits: Vec<usize>,
    ready: Vec<usize>,
}

impl<'t> Rounds<'t> {
    pub fn new(rows: &'t [Ties]) -> Self {
        let mut values = HashMap::<Digest, (usize, Vec<usize>)>::default();
        for held in rows.iter().flat_map(|ties| &ties.holds) {
            values.entry(*held).or_default().0 += 1;
        }
        let mut waits = vec![0; rows.len()];
        for (at, ties) in rows.iter().enumerate() {
            for wanted in &ties.wants {
                if let Some((_, wanting)) = values.get_mut(wanted) {
                    wanting.push(at);
                    waits[at] += 1;
                }
            }
        }
        let ready = (0..rows.len()).filter(|at| waits[*at] == 0).collect();
        Self { rows, values, waits, ready }
    }

    /// The places of the rows whose turn has come since the last round, in order.
    pub fn next_round(&mut self) -> Vec<usize> {
        self.ready.sort_unstable();
        std::mem::take(&mut self.ready)
    }

    /// A row no longer holds its values.
    pub fn note_gone(&mut self, at: usize) {
        for held in &self.rows[at].holds {
            let Some((holders, wanting)) = self.values.get_mut(held) else { continue };
            *holders -= 1;
            if *holders > 0 {
                continue;
            }
            for &other in &*wanting {
                self.waits[other] -= 1;
                if self.waits[other] == 0 {
                    self.ready.push(other);
                }
            }
        }
    }

    /// The places of the rows whose turn has not come: they are in a cycle, or behind a row that has stayed.
    pub fn waiting(&self) -> Vec<usize> {
        (0..self.rows.len()).filter(|at| self.waits[*at] > 0).collect()
    }
}

/// The places of the rows that neither want what another holds, nor hold what another wants.
pub fn untied(rows: &[Ties]) -> Vec<usize> {
    let wanted = HashSet::<_>::from_iter(rows.iter().flat_map(|ties| &ties.wants));
    let held = HashSet::<_>::from_iter(rows.iter().flat_map(|ties| &ties.holds));
    let is_tied = |ties: &Ties| {
        ties.wants.iter().any(|value| held.contains(value))
            || ties.holds.iter().any(|value| wanted.contains(value))
    };
    (0..rows.len()).filter(|at| !is_tied(&rows[*at])).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A row that moves from one value to another.
    pub fn moving(from: usize, to: usize) -> Ties {
        Ties { wants: vec![Digest::of(&to)], holds: vec![Digest::of(&from)] }
    }

    #[test]
    fn a_row_comes_after_the_one_whose_value_it_takes() {
        for (rows, expected) in [
            (vec![Ties::default(); 3], vec![vec![0], vec![1], vec![2]]),
            (vec![moving(1, 2), moving(2, 3), moving(3, 4)], vec![vec![2], vec![1], vec![0]]),
            (vec![moving(1, 2), moving(3, 1), moving(2, 3)], vec![vec![0, 1, 2]]),
            (vec![moving(9, 1), moving(1, 2), moving(2, 1)], vec![vec![1, 2], vec![0]]),
            (vec![moving(1, 1)], vec![vec![0]]),
        ] {
            assert_eq!(in_order(rows.iter()), expected);
        }
    }

    #[test]
    fn a_row_gets_its_round_once_all_in_its_way_have_gone() {
        // Each row is a parent's child, and cannot go before its own children. Row 4 stays, and 6 and 7 are a cycle.
        let parents = [9, 0, 0, 2, 5, 9, 7, 6];
        let rows = Vec::from_iter(parents.into_iter().enumerate().map(|(row, parent)| moving(parent, row)));
        let mut rounds = Rounds::new(&rows);
        for expected in [&[1, 3, 4][..], &[2], &[0], &[]] {
            let round = rounds.next_round();
            assert_eq!(round, expected);
            round.into_iter().filter(|at| *at != 4).for_each(|at| rounds.note_gone(at));
        }
        assert_eq!(rounds.waiting(), [5, 6, 7]);
    }

    #[test]
    fn a_long_chain_needs_no_deep_stack() {
        let rows = Vec::from_iter((0..50_000).map(|at| moving(at, at + 1)));
        assert_eq!(in_order(rows.iter()).concat(), Vec::from_iter((0..50_000).rev()));
    }
}
