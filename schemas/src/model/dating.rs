//! When an edit counts as made. An adapter dates its application's edits by this, and the master those of programs.

use super::Timestamp;

/// A source time further ahead of the master's clock than this is not believed.
pub const MAX_AHEAD_MILLIS: i64 = 5000;

/// The time of an edit that its `source` may have dated, and that was made over a value with the time `over`.
///
/// A time in the future is cut before it is lifted. Otherwise a slow clock would make an edit lose to what its author
/// saw, and a fast one would make it unbeatable.
pub fn claim_time(source: Option<Timestamp>, over: Timestamp, now: Timestamp) -> Timestamp {
    let believed = source.filter(|time| time.since(now) <= MAX_AHEAD_MILLIS);
    believed.unwrap_or(now).max(over.plus(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_dated_by_its_source_if_that_is_believed_and_always_after_what_it_replaced() {
        let limit = 100 + MAX_AHEAD_MILLIS;
        for (source, over, expected) in [
            (Some(50), 10, 50),
            (Some(50), 70, 71),
            (None, 10, 100),
            (None, 200, 201),
            (Some(limit), 10, limit),
            (Some(limit + 1), 10, 100),
            (Some(limit + 1), 200, 201),
        ] {
            let time = claim_time(source.map(Timestamp), Timestamp(over), Timestamp(100));
            assert_eq!(time, Timestamp(expected), "{source:?} {over}");
        }
    }
}
