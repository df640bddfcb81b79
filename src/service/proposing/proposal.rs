//! Pairs tables and columns across systems, and chooses match keys. Pure.

use super::names;
use morhub_schemas::Kind;
use morhub_system_adapters::{Survey, SurveyedColumn};
use std::collections::BTreeMap;

pub struct Proposed<'a> {
    pub name: String,
    /// By the system's place.
    pub tables: BTreeMap<usize, &'a Survey>,
    /// Its tables have the same name, and not just a like one.
    pub is_sure: bool,
    pub properties: Vec<Property<'a>>,
    pub match_key: Vec<String>,
}

pub struct Property<'a> {
    pub name: String,
    pub kind: Kind,
    pub columns: BTreeMap<usize, &'a SurveyedColumn>,
    /// Why it stays commented out.
    pub doubt: Option<&'static str>,
}

/// With one system, each of its tables is a type. With several, each that two of them have.
pub fn types(systems: &[Vec<Survey>]) -> Vec<Proposed<'_>> {
    let enough = systems.len().min(2);
    let mut types = Vec::<Proposed>::new();
    for (system, table) in
        systems.iter().enumerate().flat_map(|(at, tables)| tables.iter().map(move |table| (at, table)))
    {
        let name = names::of_table(&table.table);
        match types.iter_mut().find(|other| names::is_same(&other.name, &name)) {
            _ if table.key.is_empty() => {}
            Some(other) => _ = other.tables.entry(system).or_insert(table),
            None => types.push(Proposed {
                name,
                tables: [(system, table)].into(),
                is_sure: true,
                properties: Vec::new(),
                match_key: Vec::new(),
            }),
        }
    }
    for lone in Vec::from_iter(types.extract_if(.., |one| one.tables.len() < enough)) {
        let is_like = |other: &&mut Proposed| {
            !other.is_sure
                && names::may_be_alike(&other.name, &lone.name)
                && lone.tables.keys().all(|system| !other.tables.contains_key(system))
        };
        match types.iter_mut().find(is_like) {
            Some(other) => other.tables.extend(lone.tables),
            None => types.push(Proposed { is_sure: false, ..lone }),
        }
    }
    // Dropping a type takes away the references to it, which may be all that another has.
    loop {
        let count = types.len();
        let found = Vec::from_iter(types.iter().map(|one| properties(one, &types, enough)));
        types.iter_mut().zip(found).for_each(|(one, properties)| one.properties = properties);
        types.retain(|one| one.properties.iter().any(|property| property.doubt.is_none()));
        if types.len() == count {
            return types;
        }
    }
}

fn properties<'a>(own: &Proposed<'a>, types: &[Proposed<'a>], enough: usize) -> Vec<Property<'a>> {
    let mut properties = Vec::<Property>::new();
    for (system, table) in &own.tables {
        let target = |column: &SurveyedColumn| {
            let is_parent = |other: &&Proposed| {
                (other.is_sure || other.name == own.name)
                    && other.tables.get(system).is_some_and(|parent| {
                        Some(&parent.table) == column.parent.as_ref() && parent.key.len() == 1
                    })
            };
            types.iter().find(is_parent).map(|parent| Kind::Ref(vec![parent.name.clone()]))
        };
        for column in &table.columns {
            let name =
                names::of_column(&column.name, &names::of_table(&table.table), column.parent.is_some());
            let target = target(column);
            let is_own_key = table.key.contains(&column.name) && !names::IDENTIFYING.contains(&name.as_str());
            if target.is_none() && (column.parent.is_some() || is_own_key) || names::is_private(&name) {
                continue;
            }
            let is_only_reference = target.is_some()
                && table.columns.iter().filter(|other| other.parent == column.parent).count() == 1;
            let is_it = |other: &&mut Property| match &target {
                Some(kind) => {
                    other.kind == *kind && (is_only_reference || names::is_same(&other.name, &name))
                }
                None => other.kind.target().is_none() && names::is_same(&other.name, &name),
            };
            if let Some(other) =
                properties.iter_mut().filter(|other| !other.columns.contains_key(system)).find(is_it)
            {
                other.columns.insert(*system, column);
            } else if properties.iter().all(|other| other.name != name) {
                let doubt = if target.is_none() { names::doubt(&name) } else { None };
                properties.push(Property {
                    name,
                    kind: target.unwrap_or(Kind::String),
                    columns: [(*system, column)].into(),
                    doubt,
                });
            }
        }
    }
    properties.retain(|property| property.columns.len() >= enough);
    for property in properties.iter_mut().filter(|property| property.kind.target().is_none()) {
        match common_kind(&property.name, &Vec::from_iter(property.columns.values().copied())) {
            Some(kind) => property.kind = kind,
            None => property.doubt = Some("its columns differ in type"),
        }
    }
    properties
}

/// The kind that one of the columns suggests and that fits them all. Of numbers, that is the widest.
fn common_kind(name: &str, columns: &[&SurveyedColumn]) -> Option<Kind> {
    use Kind::{Boolean, Bytes, Date, Decimal, Email, Float, Integer, Json, Phone, String, Timestamp};
    let is_suggested = |kind: &Kind| columns.iter().any(|column| column.kind == *kind);
    let is_number = |kind: &Kind| matches!(kind, Integer | Decimal | Float);
    let fits = |kind: &Kind| {
        // A number that is kept as text may have zeros in front.
        columns
            .iter()
            .all(|column| column.fits.contains(kind) && (!is_number(kind) || is_number(&column.kind)))
            && (*kind != String || columns.iter().all(|column| column.kind == String))
    };
    match (
        [Boolean, Date, Timestamp, Decimal, Float, Integer, Bytes, Json, String]
            .into_iter()
            .filter(is_suggested)
            .find(fits)?,
        name,
    ) {
        (String, "email") => Some(Email),
        (String, "phone" | "mobile" | "fax") => Some(Phone),
        (kind, _) => Some(kind),
    }
}

impl Proposed<'_> {
    /// Takes the first key that says more than a name does, and that no two rows of any one table share.
    /// `is_unique` is asked about a system's table and columns.
    pub fn choose_match<E>(
        &mut self,
        mut is_unique: impl FnMut(usize, &str, &[&str]) -> Result<Option<bool>, E>,
    ) -> Result<(), E> {
        let persons: [&[&str]; 2] = [&["first_name", "last_name", "birth_date"], &["name", "birth_date"]];
        for key in names::IDENTIFYING.iter().map(std::slice::from_ref).chain(persons) {
            let everywhere = |property: &&Property| {
                property.doubt.is_none() && property.columns.len() == self.tables.len()
            };
            let find = |name: &&str| {
                self.properties
                    .iter()
                    .filter(everywhere)
                    .find(|property| names::is_same(&property.name, name))
            };
            let Some(parts) = key.iter().map(find).collect::<Option<Vec<_>>>() else { continue };
            let ask = |(system, table): (&usize, &&Survey)| {
                is_unique(
                    *system,
                    &table.table,
                    &Vec::from_iter(parts.iter().map(|part| part.columns[system].name.as_str())),
                )
            };
            let answers = self.tables.iter().map(ask).collect::<Result<Vec<_>, E>>()?;
            if answers.contains(&Some(true)) && !answers.contains(&Some(false)) {
                self.match_key = parts.iter().map(|part| part.name.clone()).collect();
                break;
            }
        }
        Ok(())
    }
}
