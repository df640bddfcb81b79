//! A progress bar on stderr, for work that takes a while at a terminal.

use crate::failure::Result;
use crate::project::Project;
use indicatif::{ProgressBar, ProgressStyle};
use morhub_master_adapter::Store;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

const QUIET_FOR: Duration = Duration::from_millis(400);

pub struct Progress {
    started: Instant,
    /// How far the slowest system had read its feed at the start.
    from: Option<i64>,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new() -> Self {
        Self { started: Instant::now(), from: None, bar: None }
    }

    /// Shows how many changes have reached every system, out of those known so far.
    pub fn update(&mut self, project: &Project, store: &Store) -> Result<()> {
        if !std::io::stderr().is_terminal() {
            return Ok(());
        }
        let states = store.systems().states()?;
        let systems =
            || project.config.adapters().map(|system| states.get(system).cloned().unwrap_or_default());
        let reached = systems().map(|state| state.since.0).min().unwrap_or(0);
        let from = *self.from.get_or_insert(reached);
        if self.started.elapsed() >= QUIET_FOR {
            let style = || {
                ProgressStyle::with_template(
                    "{spinner} syncing {wide_bar} {human_pos}/{human_len} changes, {elapsed}",
                )
            };
            let bar = self.bar.get_or_insert_with(|| {
                ProgressBar::new(0).with_style(style().unwrap_or_else(|_| ProgressStyle::default_bar()))
            });
            bar.set_length(
                store.log().head()?.number.0.abs_diff(from)
                    + systems().map(|state| state.health.unsent).sum::<u64>(),
            );
            bar.set_position(reached.abs_diff(from));
            bar.tick();
        }
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
