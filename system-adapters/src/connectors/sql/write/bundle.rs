//! How many writes go into one statement, where each value needs a parameter of its own. Pure.

use super::prepared::Prepared;
use crate::mapping::Native;
use std::mem::discriminant;

const MAX_ROWS: usize = 64;
/// Well within what the drivers and the servers' packets take.
const MAX_PARAMETERS: usize = 8000;
const MAX_BYTES: usize = 256 << 10;

/// A refused insert uses up as many of a table's numbers as it has rows. So the statements of a batch begin with one
/// row, and double while none is refused. After a refusal they stay at one.
pub struct Bundling {
    most: usize,
    has_been_refused: bool,
}

impl Default for Bundling {
    fn default() -> Self {
        Self { most: 1, has_been_refused: false }
    }
}

impl Bundling {
    /// How many of the first writes go together. It is a power of two, so that few statements have to be prepared.
    pub fn count(&self, writes: &[Prepared], may_share: impl Fn(&Prepared) -> bool) -> usize {
        let first = &writes[0];
        let parameters_each = (first.values.len() + 1) * (first.key.len() + 1);
        // The server gives all values of one column a common type, which would round a whole number that is beside a float.
        let mut kinds = vec![None; first.values.len()];
        let mut bytes = 0;
        let fits = |write: &&Prepared| {
            bytes += write.values.iter().chain(write.key).map(Native::size).sum::<usize>();
            let mut values = write.values.iter().zip(&mut kinds).filter(|(value, _)| **value != Native::Null);
            bytes <= MAX_BYTES
                && write.columns == first.columns
                && may_share(write)
                && values.all(|(value, kind)| *kind.get_or_insert(discriminant(value)) == discriminant(value))
        };
        let count =
            writes.iter().take(self.most.min(MAX_PARAMETERS / parameters_each)).take_while(fits).count();
        1 << count.max(1).ilog2()
    }

    pub fn note_success(&mut self) {
        if !self.has_been_refused {
            self.most = MAX_ROWS.min(self.most * 2);
        }
    }

    pub fn note_refusal(&mut self) {
        *self = Self { most: 1, has_been_refused: true };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::sql::Verb;

    fn inserts(values: impl IntoIterator<Item = (usize, Native)>) -> Vec<Prepared<'static>> {
        let insert = |(column, value)| Prepared {
            computed: Vec::new(),
            at: 0,
            verb: Verb::Insert,
            key: &[],
            columns: vec![column],
            values: vec![value],
        };
        values.into_iter().map(insert).collect()
    }

    #[test]
    fn statements_double_until_one_is_refused() {
        let writes = inserts(vec![(0, Native::Integer(1)); 100]);
        let mut bundling = Bundling::default();
        let mut counts = Vec::new();
        for is_refused in [false, false, false, true, false, false] {
            counts.push(bundling.count(&writes, |_| true));
            if is_refused { bundling.note_refusal() } else { bundling.note_success() }
        }
        assert_eq!(counts, [1, 2, 4, 8, 1, 1]);
    }

    #[test]
    fn only_small_writes_of_one_shape_go_together() {
        let bundling = Bundling { most: MAX_ROWS, has_been_refused: false };
        let whole = || (0, Native::Integer(1));
        let large = || (0, Native::Text("x".repeat(MAX_BYTES / 3)));
        for (case, writes, expected) in [
            ("alike", vec![whole(); 7], 4),
            ("a NULL among them", vec![(0, Native::Null), whole(), (0, Native::Null), whole()], 4),
            ("a float among them", vec![(0, Native::Null), whole(), (0, Native::Real(0.5)), whole()], 2),
            ("another column", vec![whole(), (1, Native::Integer(1))], 1),
            ("large", vec![large(); 4], 2),
        ] {
            assert_eq!(bundling.count(&inserts(writes), |_| true), expected, "{case}");
        }
    }
}
