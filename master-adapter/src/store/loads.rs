//! The first loads that are under way, or held.

use super::Store;
use super::database::cells;
use crate::Result;
use crate::rules::load::Load;
use morhub_schemas::to_json;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(crate) struct Loads<'a> {
    pub(super) store: &'a Store,
}

impl Loads<'_> {
    /// Every feed needs them and only the master changes them, so the master reads them once.
    pub(crate) fn all(self) -> Result<Arc<[Load]>> {
        if let Some(loads) = &*self.store.loads.borrow() {
            return Ok(loads.clone());
        }
        if self.store.format()? < 2 {
            return Ok(Arc::default());
        }
        let loads =
            Arc::<[Load]>::from(
                self.store.all("SELECT state FROM loads ORDER BY system", &[], |row| row.json(0))?,
            );
        if self.store.is_master {
            self.store.loads.replace(Some(loads.clone()));
        }
        Ok(loads)
    }

    pub(crate) fn of(self, system: &str) -> Result<Option<Load>> {
        Ok(self.all()?.iter().find(|load| load.system == system).cloned())
    }

    pub(crate) fn put(self, load: &Load) -> Result<()> {
        self.store.loads.take();
        let sql =
            "INSERT INTO loads VALUES (?1, ?2) ON CONFLICT (system) DO UPDATE SET state = excluded.state";
        self.store.db.execute(sql, cells![&load.system, &to_json(load)])
    }

    pub(crate) fn remove(self, system: &str) -> Result<()> {
        self.store.loads.take();
        self.store.db.execute("DELETE FROM loads WHERE system = ?1", cells![system])
    }
}
