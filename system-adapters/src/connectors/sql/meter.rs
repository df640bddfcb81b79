//! What the open transaction has used, and until when it may write.

use crate::connector::Usage;
use crate::mapping::{Native, Row};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Gauge {
    deadline: Option<Instant>,
    usage: Usage,
}

impl Gauge {
    pub fn set_deadline(&mut self, time_left: Option<Duration>) {
        self.deadline = time_left.map(|time_left| Instant::now() + time_left);
    }

    /// `None` if there is no deadline, and zero once it has passed.
    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn count_read(&mut self, rows: &[Row]) {
        self.usage.bytes_read += rows.iter().flatten().map(Native::size).sum::<usize>();
    }

    /// Time spent waiting for the application's locks puts the deadline off.
    pub fn count_wait(&mut self, wait: Duration) {
        self.usage.waited += wait;
        if let Some(deadline) = &mut self.deadline {
            *deadline += wait;
        }
    }
}
