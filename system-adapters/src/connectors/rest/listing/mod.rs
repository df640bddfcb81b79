//! Listing a table's rows into the copy, a part in each transaction, and making sure of each row that has gone.

mod caps;
mod completeness;
mod link_header;
mod pages;
mod paging;
mod rows;
pub mod vanished;
mod walk;

use super::doubts::newcomers;
use super::history::forget_the_past;
use super::http::unless_later;
use super::resource::{Resource, Shown, unreadable};
use crate::Result;
use crate::connector::Fetched;
use crate::connectors::mirror::Local;
use crate::mapping::Table;
use caps::Searched;
use std::time::{Duration, Instant};
use vanished::Vanished;
use walk::{Step, Walk};

/// One call starts no more requests after this long.
const TIME_FOR_PART: Duration = Duration::from_millis(500);
/// A listing that has failed is not tried again for this long for each page that it took.
const PAUSE_PER_PAGE: Duration = Duration::from_millis(200);

/// Where the listings of one table stand.
#[derive(Default)]
pub struct Lister {
    current: Option<Walk>,
    last_ended: Option<Instant>,
    last_failure: Option<Failure>,
    searched: Option<Searched>,
    /// A dry run's copy has been given the rows. Listing them again would undo the dry run's writes.
    is_final: bool,
}

struct Failure {
    trouble: String,
    retry_at: Instant,
}

/// The name of the fact that says why a table's last listing failed.
fn trouble_fact(table: &Table) -> String {
    format!("unlisted {}", table.type_name)
}

/// Whether a table's last listing has failed.
pub fn has_failed(table: &Table, local: &mut Local) -> Result<bool> {
    Ok(local.recall::<String>(&trouble_fact(table))?.is_some())
}

impl Lister {
    /// Whether no listing is under way, or has been for this long.
    pub fn is_idle_for(&self, pause: Duration) -> bool {
        self.current.is_none() && self.last_ended.is_none_or(|ended| ended.elapsed() >= pause)
    }

    /// See [`crate::connector::Remote::fetch`].
    pub fn list(&mut self, resource: &mut Resource, vanished: &mut Vanished) -> Result<Option<Fetched>> {
        if let Some(Failure { trouble, retry_at }) = &self.last_failure
            && Instant::now() < *retry_at
        {
            return Ok(Some(Fetched { trouble: Some(trouble.clone()), ..Fetched::default() }));
        }
        if self.is_final {
            return Ok(Some(Fetched::default()));
        }
        let mut walk = self.current.take().unwrap_or_else(|| Walk::begin(resource));
        let started = Instant::now();
        while started.elapsed() < TIME_FOR_PART && resource.client.is_ready() {
            let trouble = match unless_later(walk.advance(resource, vanished, &mut self.searched))? {
                None | Some(Step::Next) => continue,
                Some(Step::Done) => self.conclude(resource, &walk)?,
                Some(Step::Trouble(cause)) => Some(self.give_up(resource, &walk, &cause)?),
            };
            self.last_ended = Some(Instant::now());
            return Ok(Some(Fetched { trouble, ..Fetched::default() }));
        }
        self.current = Some(walk);
        Ok(None)
    }

    /// Ends a whole listing. In a dry run, it returns what would keep the table's rows from being written.
    fn conclude(&mut self, resource: &mut Resource, walk: &Walk) -> Result<Option<String>> {
        let table = resource.table;
        resource.local.set_keyless(table, walk.pages().keyless)?;
        forget_the_past(resource.moment(), resource.local)?;
        newcomers::end_listing(table, resource.local)?;
        resource.reads.recogniser().end_listing(table, walk.began(), resource.local, resource.report)?;
        if has_failed(table, resource.local)? {
            resource.local.forget(&trouble_fact(table))?;
            resource.report.add_regained(table);
            // What has changed while the table could not be listed must be captured before any row is written.
            resource.budget.postpone_writes();
        }
        if !resource.local.is_dry_run() {
            return Ok(None);
        }
        self.is_final = true;
        match walk.pages().seen.iter().min() {
            Some(id) if table.map.mode.subscribes() => Ok(match unless_later(resource.get(id))? {
                Some(Shown::Gone) => Some(unreadable(table)),
                Some(Shown::Failed(cause)) => Some(cause),
                Some(Shown::Row(_)) | None => None,
            }),
            _ => Ok(None),
        }
    }

    fn give_up(&mut self, resource: &mut Resource, walk: &Walk, cause: &str) -> Result<String> {
        let trouble = format!("{} is not synced: {cause}", resource.table.name);
        resource.local.remember(&trouble_fact(resource.table), &trouble)?;
        let retry_at = Instant::now() + PAUSE_PER_PAGE * walk.pages().read as u32;
        self.last_failure = Some(Failure { trouble: trouble.clone(), retry_at });
        Ok(trouble)
    }
}
