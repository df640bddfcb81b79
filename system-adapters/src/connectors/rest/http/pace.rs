//! When an API may next be asked: after the spacing that its `rate` sets, and after a pause that grows with failures.
//!
//! A caller must know how long the wait is before it takes its turn, since it sits out no long one within a transaction.
//! A rate limiter such as `governor` tells that only by taking the turn.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// By the API's URL. It outlasts the adapter, which is made anew after a failure.
static SCHEDULES: Mutex<BTreeMap<String, Schedule>> = Mutex::new(BTreeMap::new());

struct Schedule {
    next_request: Instant,
    failures_in_a_row: u32,
}

pub struct Pace {
    api_url: String,
}

fn backoff(failures: u32) -> Duration {
    (Duration::from_millis(100) * 2_u32.saturating_pow(failures).min(1000)).min(MAX_BACKOFF)
}

impl Pace {
    pub fn of(api_url: String) -> Self {
        Self { api_url }
    }

    fn with_schedule<T>(&self, work: impl FnOnce(&mut Schedule) -> T) -> T {
        let mut schedules = SCHEDULES.lock().unwrap_or_else(PoisonError::into_inner);
        let first = Schedule { next_request: Instant::now(), failures_in_a_row: 0 };
        work(schedules.entry(self.api_url.clone()).or_insert(first))
    }

    pub fn time_to_wait(&self) -> Duration {
        self.with_schedule(|schedule| schedule.next_request.saturating_duration_since(Instant::now()))
    }

    /// Sleeps until a request may be sent, and lets the next one follow `spacing` later.
    pub fn wait_for_turn(&self, spacing: Duration) {
        std::thread::sleep(self.time_to_wait());
        self.with_schedule(|schedule| schedule.next_request = Instant::now() + spacing);
    }

    /// Counts a failure and puts the next request off. Returns how many requests in a row have failed.
    pub fn back_off(&self, retry_after: Option<Duration>) -> u32 {
        self.with_schedule(|schedule| {
            schedule.failures_in_a_row += 1;
            let pause = retry_after.unwrap_or(backoff(schedule.failures_in_a_row));
            schedule.next_request = schedule.next_request.max(Instant::now() + pause);
            schedule.failures_in_a_row
        })
    }

    pub fn failures_in_a_row(&self) -> u32 {
        self.with_schedule(|schedule| schedule.failures_in_a_row)
    }

    pub fn forget_failures(&self) {
        self.with_schedule(|schedule| schedule.failures_in_a_row = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_a_minute() {
        for (failures, millis) in [(1, 200), (2, 400), (9, 51_200), (10, 60_000), (u32::MAX, 60_000)] {
            assert_eq!(backoff(failures), Duration::from_millis(millis));
        }
    }
}
