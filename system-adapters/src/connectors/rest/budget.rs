//! Which requests the open local transaction may still start.

use std::time::{Duration, Instant};

/// A transaction starts no write after this long.
const TIME_FOR_WRITES: Duration = Duration::from_secs(2);
/// Rereads and retries get only the first part of that, so that they leave time for new writes.
const TIME_FOR_REPEATS: Duration = Duration::from_secs(1);

pub struct Budget {
    began: Instant,
    are_writes_postponed: bool,
}

impl Budget {
    pub fn begin() -> Self {
        Self { began: Instant::now(), are_writes_postponed: false }
    }

    /// Leaves all further writes to the next transaction.
    pub fn postpone_writes(&mut self) {
        self.are_writes_postponed = true;
    }

    pub fn allows_write(&self) -> bool {
        !self.are_writes_postponed && self.began.elapsed() <= TIME_FOR_WRITES
    }

    pub fn allows_repeat(&self) -> bool {
        self.began.elapsed() < TIME_FOR_REPEATS
    }
}
