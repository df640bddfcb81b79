//! What the open transaction has used, how much it may read at once, and until when it may write.

use crate::connector::Usage;
use crate::mapping::{Native, Row};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Gauge {
    deadline: Option<Instant>,
    read_limit: Option<usize>,
    usage: Usage,
}

impl Gauge {
    /// For a read that counts for no transaction.
    pub fn unlimited() -> Self {
        Self::default()
    }

    pub fn set_deadline(&mut self, time_left: Option<Duration>) {
        self.deadline = time_left.map(|time_left| Instant::now() + time_left);
    }

    /// `None` if there is no deadline, and zero once it has passed.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn is_out_of_time(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    pub fn suspend_deadline(&mut self) -> Option<Instant> {
        self.deadline.take()
    }

    pub fn resume_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn count_read(&mut self, rows: &[Row]) {
        self.count_bytes(rows.iter().flatten().map(Native::size).sum());
    }

    pub fn count_bytes(&mut self, bytes: usize) {
        self.usage.bytes_read += bytes;
    }

    pub fn limit_reads(&mut self, bytes: usize) {
        self.read_limit = Some(bytes);
    }

    pub fn read_limit(&self) -> usize {
        self.read_limit.unwrap_or(usize::MAX)
    }

    pub fn note_overflow(&mut self, rows: usize) {
        self.usage.overflowed_at = Some(rows);
    }

    /// Time spent waiting for the application's locks puts the deadline off.
    pub fn count_wait(&mut self, wait: Duration) {
        self.usage.waited += wait;
        if let Some(deadline) = &mut self.deadline {
            *deadline += wait;
        }
    }
}
