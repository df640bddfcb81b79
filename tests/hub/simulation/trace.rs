//! The one true clock of a run, and the account of what happened when.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const START: i64 = 1_800_000_000_000;

/// Milliseconds that pass only when a story says so. Its clones show the same time.
#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn now(&self) -> i64 {
        START + self.0.load(Relaxed)
    }

    pub fn wait(&self, millis: i64) {
        self.0.fetch_add(millis, Relaxed);
    }
}

/// Its clones add to the same lines.
#[derive(Clone, Default)]
pub struct Trace {
    pub clock: Clock,
    lines: Arc<Mutex<Vec<String>>>,
}

/// The lines of a run that kept the promises; or else those lines and the broken promise, as one text.
pub type Played = Result<Vec<String>, String>;

impl Trace {
    pub fn say(&self, who: &str, what: impl Display) {
        self.lines.lock().unwrap().push(format!("{:>7} {who:<8} {what}", self.clock.now() - START));
    }

    pub fn play(&self, story: impl FnOnce()) -> Played {
        let played = catch_unwind(AssertUnwindSafe(story));
        let lines = std::mem::take(&mut *self.lines.lock().unwrap());
        let Err(cause) = played else { return Ok(lines) };
        let cause = cause.downcast_ref::<String>().map_or("a panic", String::as_str);
        Err(format!("{}\n{cause}", lines.join("\n")))
    }
}
