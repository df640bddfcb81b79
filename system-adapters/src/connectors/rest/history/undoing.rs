//! After `read_lag`, a read that takes morhub's own write back is believed. Nothing tells a person who has done that
//! from an API that lags for longer, so the log says when it happens.

use super::lag::Columns;
use super::{LAST_WRITE, row_fact};
use crate::Result;
use crate::connectors::mirror::Local;
use crate::mapping::Table;
use morhub_schemas::{Digest, NativeId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// morhub's last write to a row, with hashes of the values that it has replaced, by column.
#[derive(Serialize, Deserialize)]
pub enum LastWrite {
    Create,
    Update(BTreeMap<String, Digest>),
    Delete(BTreeMap<String, Digest>),
}

impl LastWrite {
    pub fn update(before: &Columns, after: &Columns) -> Self {
        let replaced = before.iter().filter(|(column, value)| after.get(*column) != Some(value));
        Self::Update(replaced.map(|(column, value)| (column.clone(), Digest::of(value))).collect())
    }

    pub fn delete(before: &Columns) -> Self {
        Self::Delete(before.iter().map(|(column, value)| (column.clone(), Digest::of(value))).collect())
    }

    pub fn note(&self, table: &Table, id: &NativeId, local: &mut Local) -> Result<()> {
        local.remember(&row_fact(LAST_WRITE, table, id), self)
    }

    /// How a read takes this write back, if it does. `None` is no row.
    fn undone_by(&self, read: Option<&Columns>) -> Option<&'static str> {
        let Some(read) = read else {
            return matches!(self, Self::Create).then_some("is gone, although morhub has just created it");
        };
        let is_back = |(column, old): (&String, &Digest)| read.get(column).map(Digest::of) == Some(*old);
        match self {
            Self::Update(replaced) if replaced.iter().any(is_back) => {
                Some("has a value again that morhub has just replaced")
            }
            Self::Delete(row) if row.iter().all(is_back) => {
                Some("is back, although morhub has just deleted it")
            }
            _ => None,
        }
    }
}

/// Warns if a read that differs from the copy, and is believed, takes morhub's last write back.
pub fn warn_of_undoing(
    table: &Table,
    id: &NativeId,
    read: Option<&Columns>,
    local: &mut Local,
) -> Result<()> {
    let fact = row_fact(LAST_WRITE, table, id);
    let Some(write) = local.recall::<LastWrite>(&fact)? else { return Ok(()) };
    let Some(finding) = write.undone_by(read) else { return Ok(()) };
    tracing::warn!(
        "row {} of {} {finding}; that is taken for the application's own change, so if the API only lags, raise the \
         system's `read_lag`",
        id.0,
        table.name
    );
    local.forget(&fact)
}
