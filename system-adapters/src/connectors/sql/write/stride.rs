//! How many rows to try in the next savepoint. Each refusal costs the application a line in its server's log, and
//! perhaps numbers of a sequence, so where refusals are frequent the rows go one by one. Pure.

/// After a refusal, this many savepoints must pass before the stride begins to double.
const CAUTION: usize = 2;

pub struct Stride {
    rows: usize,
    /// How many savepoints in a row have passed.
    passed: usize,
}

impl Stride {
    pub fn new(rows: usize) -> Self {
        Self { rows, passed: 0 }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn note_refusal(&mut self, rows_tried: usize) {
        self.rows = rows_tried.div_ceil(4);
        self.passed = 0;
    }

    pub fn note_success(&mut self) {
        self.passed += 1;
        if self.passed > CAUTION {
            self.rows = self.rows.saturating_mul(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shrinks_at_once_and_grows_only_after_some_successes() {
        // `-` is a refusal, and `+` a success.
        for (outcomes, expected) in
            [("-", 25), ("--", 7), ("-----", 1), ("-++", 25), ("-++++", 100), ("-++-+", 7)]
        {
            let mut stride = Stride::new(100);
            for outcome in outcomes.chars() {
                match outcome {
                    '-' => stride.note_refusal(stride.rows()),
                    _ => stride.note_success(),
                }
            }
            assert_eq!(stride.rows(), expected, "{outcomes}");
        }
    }
}
