//! The lists of names that packed records and log entries refer to. There is one for each configuration that a master
//! has run with, and none ever changes.

use super::Store;
use super::database::cells;
use super::packed::{self, NameList, NameListId};
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::config::Config;
use morhub_schemas::to_json;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct KnownLists {
    for_writing: Arc<NameList>,
    read: HashMap<NameListId, Arc<NameList>>,
}

#[derive(Clone, Copy)]
pub(crate) struct NameLists<'a> {
    pub(super) store: &'a Store,
}

impl NameLists<'_> {
    /// Has this connection write the configuration's names as numbers. Until then it spells them out. The connection
    /// must not be written to again if the open transaction fails.
    pub(crate) fn adopt(self, config: &Config) -> Result<()> {
        let list = NameList::of(config);
        let sql = "INSERT INTO name_lists VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.store.db.execute(sql, cells![list.id().0, &to_json(&list.names())])?;
        self.store.name_lists.borrow_mut().for_writing = Arc::new(list);
        Ok(())
    }

    pub(super) fn for_writing(self) -> Arc<NameList> {
        self.store.name_lists.borrow().for_writing.clone()
    }

    /// The list that some packed bytes refer to. It may have to be read, so no other query can be under way.
    pub(super) fn for_reading(self, bytes: &[u8]) -> Result<Arc<NameList>> {
        let id = packed::name_list_of(bytes)?;
        if let Some(list) = self.store.name_lists.borrow().read.get(&id) {
            return Ok(list.clone());
        }
        let sql = "SELECT names FROM name_lists WHERE id = ?1";
        let names = self.store.one(sql, cells![id.0], |row| row.json(0))?;
        let list = Arc::new(NameList::new(names.unwrap_or_default()));
        if list.id() != id {
            return Err(Error::Damaged("a list of names is missing or has been changed".to_owned()));
        }
        self.store.name_lists.borrow_mut().read.insert(id, list.clone());
        Ok(list)
    }
}
