//! What an adapter has done to a row, for `plan`.

use crate::mapping::Table;
use crate::work::Work;
use morhub_schemas::{NativeId, RecordId, Value};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Insert,
    Update,
    Delete,
}

#[derive(Debug)]
pub struct Effect {
    pub action: Action,
    pub type_name: String,
    pub record: RecordId,
    pub native_id: NativeId,
    /// What an update has replaced, by property.
    pub replaced: BTreeMap<String, Value>,
}

impl Work<'_> {
    pub fn note_effect(
        &mut self,
        action: Action,
        table: &Table,
        record: RecordId,
        id: &NativeId,
    ) -> Option<&mut Effect> {
        let effects = self.effects.as_mut()?;
        Some(effects.push_mut(Effect {
            action,
            type_name: table.type_name.clone(),
            record,
            native_id: id.clone(),
            replaced: BTreeMap::new(),
        }))
    }
}
