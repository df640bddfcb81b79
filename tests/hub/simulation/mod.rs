//! A seeded simulation of the real master and adapters, on one thread, under edits, crashes and a bad broker.
//!
//! `MORHUB_SEED=N` replays one seed and `MORHUB_SEEDS=A..B` runs a range. A failure is cut down to the few
//! steps that cause it, and printed.

mod app;
mod hub;
mod outcome;
mod random;
mod survival;
mod timeline;
mod traces;

use hub::{Hub, Setup};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Ends the run if a promise is broken. It skips the panic hook, so that shrinking a failure is silent.
macro_rules! require {
    ($kept:expr, $($message:tt)+) => {
        if !$kept {
            std::panic::resume_unwind(Box::new(format!($($message)+)))
        }
    };
}
use require;

/// Plays a story, lets the hub go quiet and judges it. The error is the trace and the broken promise.
fn play(setup: &Setup, story: impl FnOnce(&mut Hub)) -> Result<Vec<String>, String> {
    let mut hub = Hub::new(setup);
    let played = catch_unwind(AssertUnwindSafe(|| {
        story(&mut hub);
        hub.settle();
    }));
    let Err(cause) = played else { return Ok(hub.trace) };
    let cause = cause.downcast_ref::<String>().map_or("a panic", String::as_str);
    let Setup { batch, app_skews, host_skews, brake, polled, .. } = setup;
    let trace = hub.trace.join("\n");
    Err(format!(
        "batches of {batch}, clocks ahead by {app_skews:?} and {host_skews:?}, brake {brake}, polled {polled:?}\n{trace}\n{cause}"
    ))
}
