//! Seeded simulations of the real master and adapters, on one thread, under edits, crashes and a bad broker.
//!
//! [`sqlite`] has real SQLite applications, skewed clocks, polls and restores. [`concurrent`] has applications that
//! write in the middle of morhub's transactions, as on a server, and a schema that each seed varies. [`joined`] has
//! joins and sets.
//!
//! `MORHUB_SEED=N` replays one seed and `MORHUB_SEEDS=A..B` runs a range. A failure is cut down to the few
//! steps that cause it, and printed.

mod cluster;
mod concurrent;
mod joined;
mod script;
mod sqlite;
mod trace;

/// Ends the run if a promise is broken. It skips the panic hook, so that shrinking a failure is silent.
macro_rules! require {
    ($kept:expr, $($message:tt)+) => {
        if !$kept {
            std::panic::resume_unwind(Box::new(format!($($message)+)))
        }
    };
}
use require;
