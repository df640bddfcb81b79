//! Decides which members a row's set gains and loses to agree with its record. A member that the row cannot hold is left
//! out, and what the master has not been told of is left in. Pure.

use super::parents::Parents;
use super::{Rows, Task};
use crate::mapping::set::{Element, SetField};
use crate::mapping::{Cells, Field, Native};
use crate::state::FieldShadow;
use crate::state::members::{Gone, MemberList, Members, identity};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Digest, NativeId, ProblemKind, RecordId, Timestamp, Value, set, slot};
use std::collections::{BTreeMap, BTreeSet};

/// How many more members are tried in a column that is full. Each try spells the whole set.
const MAX_FITTING_TRIES: usize = 200;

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
        let key = |member: &Value| set::key(&field.declared.kind, member);
        members.held.extend(self.kept.clone());
        members.lacking = self.added.iter().map(key).collect();
        let Some(winner) = record.properties.get(&field.property) else { return };
        let times =
            BTreeMap::from_iter(set::members(&winner.value).iter().map(key).zip(&winner.member_times));
        for (key, record) in &self.kept {
            match times.get(&identity((key, record))).filter(|time| Timestamp(***time) > Timestamp::NEVER) {
                Some(time) => members.times.insert(key.clone(), **time),
                None => members.times.remove(key),
            };
        }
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
    /// The name of the saved copy with the rows of the members that it removes.
    pub copy: Option<String>,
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
            if let Some(record) = record.filter(|_| parent.is_none()) {
                // It is right that a deleted member has no row. It gets its place again if it comes back.
                if parents.is_deleted(&record) {
                    task.wait();
                } else {
                    orphan = orphan.or(Some(record));
                }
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
        let mut write = Self { set, revision, kept, additions, copy: None };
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
        // A shorter one may still fit.
        for addition in self.additions.split_off(fitting).into_iter().take(MAX_FITTING_TRIES) {
            self.additions.push(addition);
            if self.cells().is_err() {
                self.additions.pop();
            }
        }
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
        let Self { set: SetField { field, .. }, mut revision, additions, copy, .. } = self;
        let written = BTreeSet::from_iter(
            additions.iter().map(|addition| set::key(&field.declared.kind, &addition.member)),
        );
        revision.added.retain(|member| !written.contains(&set::key(&field.declared.kind, member)));
        revision.kept.extend(additions.into_iter().map(|addition| addition.entry));
        let members = known.members.get_or_insert_default();
        for (key, member) in members.held.iter().filter(|(key, _)| revision.removed.contains(*key)) {
            // All that is sure of the exclusion is that it came after the inclusion.
            let time = members.time_of(key).plus(1);
            members.gone.push(Gone {
                identity: identity((key, member)),
                time,
                is_own: false,
                copy: copy.clone(),
            });
        }
        members.hold(revision.kept.clone());
        members.written = Some(Digest::of(record.value(&field.property)));
        members.waiting.clear();
        revision.note_in(members, field, record);
    }

    /// The names of the saved copies with the rows that its additions had before.
    pub fn copies<'m>(&self, members: &'m Members) -> impl Iterator<Item = &'m String> + use<'m> {
        let added = BTreeSet::from_iter(
            self.additions.iter().map(|Addition { entry, .. }| identity((&entry.0, &entry.1))),
        );
        members
            .gone
            .iter()
            .filter(move |gone| added.contains(&gone.identity))
            .filter_map(|gone| gone.copy.as_ref())
    }
}
