//! Decides which members a row's set gains and loses to agree with its record. A member that the row cannot hold is left
//! out, and what the master has not been told of is left in. Pure.

use super::parents::Parents;
use super::{Rows, Task};
use crate::mapping::set::{Element, SetField};
use crate::mapping::{Cells, Field, Native};
use crate::state::FieldShadow;
use crate::state::members::{MemberList, Members};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Digest, NativeId, ProblemKind, RecordId, Value, set, slot};
use std::collections::{BTreeMap, BTreeSet};

/// The records that a record's set refers to.
pub(super) fn member_records(record: &FeedRecord, field: &Field) -> impl Iterator<Item = RecordId> {
    let members = field.member_target().map_or(&[][..], |_| set::members(record.value(&field.property)));
    members.iter().filter_map(RecordId::in_value)
}

/// How a row's members differ from its record's.
#[derive(Clone, Default)]
pub(super) struct Revision {
    kept: MemberList,
    /// Their keys.
    removed: BTreeSet<String>,
    /// As the master has them.
    added: Vec<Value>,
}

impl Revision {
    pub fn new(field: &Field, held: &MemberList, record: &FeedRecord, rows: &Rows) -> Self {
        if field.member_target().is_some() {
            return Self::of_references(field, held, record, rows);
        }
        let key = |member: &Value| set::key(&field.declared.kind, member);
        let wanted = set::members(record.value(&field.property));
        let keys = BTreeSet::from_iter(wanted.iter().map(key));
        let (kept, removed): (MemberList, MemberList) =
            held.clone().into_iter().partition(|(key, _)| keys.contains(key));
        let added = wanted.iter().filter(|member| !held.contains_key(&key(member)));
        Self { kept, removed: removed.into_keys().collect(), added: added.cloned().collect() }
    }

    fn of_references(field: &Field, held: &MemberList, record: &FeedRecord, rows: &Rows) -> Self {
        let wanted = BTreeSet::from_iter(member_records(record, field));
        let by_row = BTreeMap::from_iter(
            wanted.iter().flat_map(|member| rows.of(*member).map(|row| (row.0, *member))),
        );
        let has_no_row = |member: &RecordId| rows.of(*member).next().is_none();
        let is_any_unplaced = wanted.iter().any(has_no_row);
        let mut revision = Self::default();
        for (key, known) in held {
            let stays = match (by_row.get(key), known) {
                (Some(_), _) => true,
                // Its row has gone, or is no longer synced.
                (None, Some(member)) if wanted.contains(member) => has_no_row(member),
                // Its row may be of a member whose link has yet to be heard of.
                (None, None) if is_any_unplaced => true,
                (None, _) => record.parked.contains(&slot::member(&field.property, key)),
            };
            if stays {
                revision.kept.insert(key.clone(), by_row.get(key).copied().or(*known));
            } else {
                revision.removed.insert(key.clone());
            }
        }
        let present = BTreeSet::from_iter(revision.kept.values().flatten().copied());
        revision.added = wanted.difference(&present).map(|member| Value::from(*member)).collect();
        revision
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    pub fn added_records(&self) -> impl Iterator<Item = RecordId> {
        self.added.iter().filter_map(RecordId::in_value)
    }

    /// Notes what a row has of a record's set before anything is written.
    pub fn note_in(&self, members: &mut Members, field: &Field, record: &FeedRecord) {
        members.held.extend(self.kept.clone());
        members.lacking = self.added.iter().map(|member| set::key(&field.declared.kind, member)).collect();
        members.heard = record.properties.get(&field.property).map(|winner| winner.time).unwrap_or_default();
    }
}

/// A member that a row is to get.
#[derive(Clone)]
pub(super) struct Addition {
    /// As the master has it.
    pub member: Value,
    /// Its entry in a [`MemberList`].
    entry: (String, Option<RecordId>),
    element: Element,
}

/// The write of a set.
#[derive(Clone)]
pub(super) struct SetWrite<'a> {
    set: SetField<'a>,
    revision: Revision,
    /// What stays in its column.
    kept: Vec<Element>,
    pub additions: Vec<Addition>,
}

impl<'a> SetWrite<'a> {
    /// `cell` is what the column holds. The task gets a problem if a member has to be left out.
    pub fn plan(
        task: &mut Task,
        row: Option<&NativeId>,
        set: SetField<'a>,
        cell: &Native,
        revision: Revision,
        parents: &Parents,
    ) -> Option<Self> {
        let field = set.field;
        let key = |member: &Value| set::key(&field.declared.kind, member);
        let mut kept = set
            .elements(cell)
            .map_err(|cause| task.fail(ProblemKind::Refused, row, Some(field), cause))
            .ok()?;
        kept.retain(|element| {
            !set.member(element).is_ok_and(|member| revision.removed.contains(&key(&member)))
        });
        let mut additions = Vec::new();
        let mut orphan = None;
        let mut unfit = None;
        for member in &revision.added {
            let record = field.member_target().and_then(|_| RecordId::in_value(member));
            let parent = record.and_then(|record| parents.get(&record));
            if record.is_some() && parent.is_none() {
                orphan = orphan.or(record);
                continue;
            }
            match set.element(member, parent.map(|(_, key)| key)) {
                Ok(element) => {
                    let key = parent.map_or_else(|| key(member), |(id, _)| id.0.clone());
                    additions.push(Addition { member: member.clone(), entry: (key, record), element });
                }
                Err(cause) => unfit = unfit.or(Some(cause)),
            }
        }
        let mut write = Self { set, revision, kept, additions };
        unfit = unfit.or(write.cut_to_fit());
        if let Some(parent) = orphan {
            task.orphaned(row, field, parent);
        }
        if let Some(cause) = unfit {
            task.fail(ProblemKind::Refused, row, Some(field), cause);
        }
        Some(write)
    }

    /// Leaves out the additions for which the column has no room, and says so.
    fn cut_to_fit(&mut self) -> Option<String> {
        let cause = self.cells_with(&self.additions).err()?;
        let counts = Vec::from_iter(1..=self.additions.len());
        let fitting = counts.partition_point(|count| self.cells_with(&self.additions[..*count]).is_ok());
        self.additions.truncate(fitting);
        Some(cause)
    }

    pub fn cells_with(&self, additions: &[Addition]) -> Result<Cells, String> {
        let elements = self.kept.iter().chain(additions.iter().map(|addition| &addition.element));
        Ok(vec![(self.set.at, self.set.cell(&Vec::from_iter(elements.cloned()))?)])
    }

    pub fn cells(&self) -> Result<Cells, String> {
        self.cells_with(&self.additions)
    }

    pub fn field(&self) -> &'a Field {
        self.set.field
    }

    pub fn removes(&self) -> bool {
        !self.revision.removed.is_empty()
    }

    /// Notes in a shadow what the row is to show when it is read back.
    pub fn note_in(self, known: &mut FieldShadow, record: &FeedRecord) {
        let Self { set: SetField { field, .. }, mut revision, additions, .. } = self;
        let written = BTreeSet::from_iter(
            additions.iter().map(|addition| set::key(&field.declared.kind, &addition.member)),
        );
        revision.added.retain(|member| !written.contains(&set::key(&field.declared.kind, member)));
        revision.kept.extend(additions.into_iter().map(|addition| addition.entry));
        let whole = Some(Digest::of(record.value(&field.property)));
        let members = known.members.insert(Box::new(Members { written: whole, ..Members::default() }));
        revision.note_in(members, field, record);
    }
}
