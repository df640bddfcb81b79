//! Cleans this host's search index after an `erase` on another host, which can reach only its own.

use crate::failure::Result;
use crate::project::Project;
use crate::project::search::Index;
use crate::project::storage::Place;
use morhub_master_adapter::Store;
use morhub_master_adapter::query::browsing;
use morhub_schemas::{Offset, Position};
use std::time::Duration;

const PAUSE: Duration = Duration::from_secs(2);

/// Watches until the process ends. A store in a file has all its masters on one host, and needs no watching.
pub fn watch(project: &Project) -> Result<()> {
    if matches!(project.place()?, Place::File(_)) {
        return Ok(());
    }
    let mut watcher = Watcher { project: project.clone(), store: None, since: None };
    let watch = move || {
        let mut has_failed = false;
        loop {
            let looked = watcher.look();
            if let Err(failure) = &looked
                && !has_failed
            {
                tracing::warn!("cannot clean the search index of erased records: {}", failure.message());
            }
            has_failed = looked.is_err();
            std::thread::sleep(PAUSE);
        }
    };
    std::thread::Builder::new().name("erasures".into()).spawn(watch)?;
    Ok(())
}

struct Watcher {
    project: Project,
    /// `None` until there is an index, and after a failure.
    store: Option<Store>,
    /// The index is free of all that was erased up to here.
    since: Option<Position<Offset>>,
}

impl Watcher {
    fn look(&mut self) -> Result<()> {
        if !self.project.own_file(crate::project::search::FILE)?.exists() {
            return Ok(());
        }
        let store = match self.store.take() {
            Some(store) => store,
            None => self.project.store()?,
        };
        let head = store.log().head()?;
        if self.may_hold_erased(&store, head)? {
            Index::purge(&self.project, &store)?;
        }
        self.since = Some(head);
        self.store = Some(store);
        Ok(())
    }

    fn may_hold_erased(&self, store: &Store, head: Position<Offset>) -> Result<bool> {
        let Some(mut since) = self.since else { return Ok(true) };
        while since != head {
            let Some((records, reached)) = browsing::changed_since(store, since)? else { return Ok(true) };
            if records.iter().any(|(_, udm)| udm.erased) {
                return Ok(true);
            }
            if reached == since || reached.number >= head.number {
                break;
            }
            since = reached;
        }
        Ok(false)
    }
}
