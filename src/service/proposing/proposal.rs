//! Makes types of the tables that were paired. Pure.

use super::pairing::{Group, Reason};
use super::properties::{self, Property};
use super::schema::{Schema, Table};
use super::sources::{self, Source};
use super::{joins, names};
use morhub_system_adapters::SurveyedColumn as Column;
use std::collections::BTreeMap;

/// It leaves room for a join's name, which may be only so long together with its type's.
const MAX_NAME_CHARS: usize = 36;

pub struct Proposed<'a> {
    pub name: String,
    /// By the system's place.
    pub tables: BTreeMap<usize, &'a Table>,
    pub reason: Reason,
    pub properties: Vec<Property<'a>>,
    pub match_key: Vec<String>,
}

impl<'a> Proposed<'a> {
    /// The properties that are not commented out.
    pub fn settled(&self) -> impl Iterator<Item = &Property<'a>> {
        self.properties.iter().filter(|property| property.doubt.is_none())
    }

    /// Where one system keeps those.
    pub fn sources_in(&self, system: usize) -> Vec<&Source<'a>> {
        self.settled().filter_map(|property| property.sources.get(&system)).collect()
    }

    /// A link needs both its ends.
    fn has_substance(&self, schemas: &[Schema]) -> bool {
        let is_link = self.tables.iter().all(|(system, table)| schemas[*system].is_link(table));
        self.settled().count() > usize::from(is_link)
    }
}

/// A system's tables that are mapped beside `own`. What is commented out does not count.
pub fn mapped_tables<'a>(types: &[Proposed<'a>], own: &Proposed, system: usize) -> Vec<&'a Table> {
    beside(types, own).filter_map(|other| other.tables.get(&system).copied()).collect()
}

fn beside<'t, 'a>(types: &'t [Proposed<'a>], own: &Proposed) -> impl Iterator<Item = &'t Proposed<'a>> {
    types.iter().filter(|other| other.reason.is_sure || other.name == own.name)
}

/// The sure ones come first.
pub fn types<'a>(schemas: &'a [Schema], mut groups: Vec<Group<'a>>) -> Vec<Proposed<'a>> {
    groups.sort_by_key(|group| !group.reason.is_sure);
    let mut types = Vec::<Proposed>::new();
    for Group { tables, reason } in groups {
        let Some(first) = tables.values().next() else { continue };
        let is_shared = tables.values().all(|table| names::is_same(&table.name, &first.name));
        let is_prefixed = !is_shared && names::family(&first.noun).is_some();
        let wanted = if is_prefixed { &first.noun } else { &first.name };
        let name = names::coin(wanted, MAX_NAME_CHARS, |name| types.iter().any(|other| other.name == name));
        types.push(Proposed { name, tables, reason, properties: Vec::new(), match_key: Vec::new() });
    }
    // Dropping a type takes away the references to it, which may be all that another has.
    loop {
        let found = Vec::from_iter(types.iter().map(|one| properties_of(one, &types, schemas)));
        types.iter_mut().zip(found).for_each(|(one, properties)| one.properties = properties);
        let mut is_changed = false;
        types.retain_mut(|one| {
            if one.has_substance(schemas) || (one.reason.is_stated && !one.reason.is_sure) {
                return true;
            }
            is_changed = true;
            one.reason.is_sure = false;
            one.reason.text = "--pair says so, but too few columns are known to mean the same".to_owned();
            one.reason.is_stated
        });
        if !is_changed {
            types.sort_by_key(|one| !one.reason.is_sure);
            return types;
        }
    }
}

fn properties_of<'a>(own: &Proposed<'a>, types: &[Proposed<'a>], schemas: &'a [Schema]) -> Vec<Property<'a>> {
    let enough = schemas.len().min(2);
    let target = |system: usize, column: &Column| {
        let parent = schemas[system].parent(column)?;
        let has_it =
            |other: &&Proposed| other.tables.get(&system).is_some_and(|table| table.table == parent.table);
        beside(types, own).find(has_it).map(|other| other.name.clone())
    };
    let references = properties::references(&own.tables, enough, target);
    let offers = own.tables.iter().map(|(system, table)| {
        let is_reference = |column: &Column| {
            references
                .iter()
                .filter_map(|one| one.sources.get(system))
                .any(|one| std::ptr::eq(one.column, column))
        };
        let mut all = sources::of(&schemas[*system], table, &mapped_tables(types, own, *system));
        // Without a partner, nothing says which joins are wanted.
        all.retain(|source| source.path.first().is_none_or(|step| enough > 1 && !is_reference(step.column)));
        (*system, all)
    });
    let mut all = properties::values(offers.collect(), enough, &references);
    all.extend(references);
    // A join may stand on a property that has just been commented out.
    let objection = |all: &[Property<'a>]| {
        let settled = || all.iter().enumerate().filter(|(_, property)| property.doubt.is_none());
        own.tables.keys().find_map(|system| {
            let used = Vec::from_iter(settled().filter_map(|(_, property)| property.sources.get(system)));
            let mapped = mapped_tables(types, own, *system);
            let scope = joins::Scope { schema: &schemas[*system], mapped: &mapped, used: &used };
            settled().find_map(|(at, property)| Some((at, scope.objection(property.sources.get(system)?)?)))
        })
    };
    while let Some((at, why)) = objection(&all) {
        all[at].doubt = Some(why);
    }
    all
}
