//! How many rows a transaction takes on, so that it gives the application's locks back soon. Pure.

use std::time::Duration;

/// How long the reading of a transaction, or its writing, is meant to take.
const TARGET_MILLIS: i64 = 150;
/// Writes that have not been made after this many times as long are left for another transaction.
const DEADLINE_FACTOR: u32 = 3;
/// How many bytes of rows it is meant to read.
const TARGET_BYTES: usize = 8 << 20;
/// Rows may be far larger than those before them. One read of this many bytes has the transaction given up.
const MAX_READ_BYTES: usize = 2 * TARGET_BYTES;
/// The rows of the first transaction, when nothing is known of their cost.
const FIRST_ROWS: usize = 250;
const MAX_GROWTH: usize = 4;
/// Capture tells a renumbering from edits by how many rows of one batch show it.
pub const FEWEST_READ: usize = 50;

/// What the reading or the writing of one transaction has cost.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// How many rows it took on.
    pub rows: usize,
    pub millis: i64,
    pub bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    rows: usize,
    /// Time alone makes a transaction no smaller than `fewest`.
    fewest: usize,
    most: usize,
    /// What even the smallest transaction takes, as with a distant server. Fewer rows would not make that shorter.
    overhead_millis: i64,
    is_fixed: bool,
}

/// A transaction first reads what the application has changed, and then writes what others have.
#[derive(Clone, Copy)]
pub struct Paces {
    /// The most rows that either ever takes on.
    pub batch: usize,
    pub reading: Pace,
    pub writing: Pace,
}

impl Paces {
    pub fn new(batch: usize) -> Self {
        Self { batch, reading: Pace::new(FEWEST_READ, batch), writing: Pace::new(1, batch) }
    }

    /// For a system in which morhub holds no locks.
    pub fn fixed(batch: usize) -> Self {
        let pace = Pace { rows: batch, is_fixed: true, ..Pace::new(batch, batch) };
        Self { batch, reading: pace, writing: pace }
    }

    /// The most bytes that one read may bring. There is no limit once the transaction cannot be made any smaller.
    pub fn read_limit(&self) -> Option<usize> {
        let can_shrink = |pace: &Pace| pace.rows > 1 && !pace.is_fixed;
        (can_shrink(&self.reading) || can_shrink(&self.writing)).then_some(MAX_READ_BYTES)
    }

    /// A read has passed that limit with so many `rows`.
    pub fn note_overflow(&mut self, rows: usize) {
        for pace in [&mut self.reading, &mut self.writing] {
            pace.rows = (pace.rows.min(rows) / 2).max(1);
        }
    }
}

impl Pace {
    fn new(fewest: usize, most: usize) -> Self {
        Self {
            rows: most.min(FIRST_ROWS),
            fewest: fewest.min(most),
            most,
            overhead_millis: 0,
            is_fixed: false,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    fn target_millis(&self) -> i64 {
        TARGET_MILLIS.max(2 * self.overhead_millis)
    }

    /// How long writing this many rows may go on. One row takes as long as it takes.
    pub fn deadline(&self, rows: usize) -> Option<Duration> {
        let target = Duration::from_millis(self.target_millis().unsigned_abs());
        (rows > 1 && !self.is_fixed).then_some(target * DEADLINE_FACTOR)
    }

    pub fn learn(&mut self, Cost { rows, millis, bytes }: Cost) {
        if rows == 0 || self.is_fixed {
            return;
        }
        let is_full = rows >= self.rows;
        if is_full {
            self.overhead_millis =
                if self.rows <= self.fewest { millis } else { self.overhead_millis.min(millis) };
        }
        let is_cut_short = self.deadline(rows).is_some_and(|deadline| millis >= deadline.as_millis() as i64);
        let by_time = rows * self.target_millis() as usize / millis.max(1) as usize;
        // What was left undone would have taken longer still.
        let by_time = if is_cut_short { by_time / 2 } else { by_time };
        let fitting = by_time.max(self.fewest).min(rows * TARGET_BYTES / bytes.max(1)).max(1);
        if fitting < rows {
            self.rows = self.rows.min(fitting);
        } else if is_full {
            self.rows = fitting.min(self.rows * MAX_GROWTH).min(self.most);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size at which the pace settles, where a transaction takes `fixed` ms, and each row `micros` and `bytes`.
    fn settled(fixed: usize, micros: usize, bytes: usize) -> usize {
        let mut pace = Pace::new(1, 1000);
        for _ in 0..40 {
            let rows = pace.rows();
            pace.learn(Cost { rows, millis: (fixed + rows * micros / 1000) as i64, bytes: rows * bytes });
        }
        pace.rows()
    }

    #[test]
    fn a_transaction_has_the_rows_that_fit_its_time_and_bytes() {
        for (case, fixed, micros, bytes, expected) in [
            ("ordinary rows", 5, 50, 100, 1000..=1000),
            ("a trigger of 10 ms", 5, 10_000, 100, 10..=15),
            ("a trigger of 2 s", 5, 2_000_000, 100, 1..=2),
            ("a distant server", 600, 50, 100, 1000..=1000),
            ("rows of 1 MiB", 5, 50, 1 << 20, 8..=8),
        ] {
            let rows = settled(fixed, micros, bytes);
            assert!(expected.contains(&rows), "{case}: {rows}");
        }
    }

    #[test]
    fn overflows_shrink_a_transaction_until_it_has_no_limit() {
        let mut paces = Paces::new(1000);
        let mut sizes = Vec::new();
        while paces.read_limit().is_some() {
            paces.note_overflow(34);
            sizes.push(paces.reading.rows());
        }
        assert_eq!(sizes, [17, 8, 4, 2, 1]);
        assert_eq!(Paces::fixed(1000).read_limit(), None);
    }

    #[test]
    fn a_few_quick_rows_say_nothing_of_many() {
        let mut pace = Pace::new(1, 1000);
        pace.learn(Cost { rows: 250, millis: 375, bytes: 0 });
        pace.learn(Cost { rows: 1, millis: 20, bytes: 0 });
        assert_eq!(pace.rows(), 100);
        assert_eq!((pace.deadline(1), pace.deadline(2)), (None, Some(Duration::from_millis(450))));
    }
}
