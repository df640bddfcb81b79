//! Three SQLite applications that write between morhub's steps, with skewed clocks, polls and restores. Its oracle also
//! checks the master's history against what the applications did.

mod app;
mod hub;
mod outcome;
mod random;
mod survival;
mod timeline;
mod traces;

use super::require;
use super::trace::{Played, Trace};
pub use app::connect;
use hub::{Hub, Setup};

/// Plays a story, lets the hub go quiet and judges it.
fn play(setup: &Setup, story: impl FnOnce(&mut Hub)) -> Played {
    let trace = Trace::default();
    let Setup { batch, app_skews, host_skews, brake, polled, .. } = setup;
    let clocks = format!("clocks ahead by {app_skews:?} and {host_skews:?}");
    trace.say("setup", format!("batches of {batch}, {clocks}, brake {brake}, polled {polled:?}"));
    trace.play(|| {
        let mut hub = Hub::new(setup, &trace);
        story(&mut hub);
        hub.settle();
    })
}
