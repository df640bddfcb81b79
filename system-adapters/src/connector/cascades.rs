//! What else a delete takes with it, through foreign keys and the application's triggers.

use super::{Dependents, Write, Written};
use crate::Result;
use crate::mapping::Table;
use foldhash::{HashMap, HashSet};
use morhub_schemas::NativeId;

/// A connector that has this has [`super::Savepoints`] too, since deletes are tried and undone.
pub trait Cascades {
    /// What is known to stand against each delete without trying it. It leaves out the rows against which nothing does.
    fn foresee(
        &mut self,
        table: &Table,
        ids: &[NativeId],
        depth: Depth,
    ) -> Result<HashMap<NativeId, Dependents>>;
    /// Keeps locked rows from getting new children. Returns those that another transaction may be giving one.
    fn lock_out_children(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashSet<NativeId>>;
    /// What is known to stand against a soft delete of any row without trying it.
    fn foresee_soft(&mut self, table: &Table) -> Result<Dependents>;
    /// Does deletes, or else the updates that are soft deletes, like [`super::Rows::write`], and tells what else was seen
    /// to go with them. It may tell of too much if some of several were refused.
    fn delete(&mut self, table: &Table, deletes: &[Write]) -> Result<(Vec<Written>, Dependents)>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Children,
    /// Also what refers to the rows that a cascade would remove, and so on.
    Descendants,
}
