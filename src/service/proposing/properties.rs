//! Pairs the columns of tables that hold the same things. Pure.

use super::names;
use super::schema::Table;
use super::sources::{Link, Source};
use morhub_schemas::Kind;
use morhub_system_adapters::SurveyedColumn;
use std::collections::BTreeMap;

pub struct Property<'a> {
    pub name: String,
    pub kind: Kind,
    /// By the system's place.
    pub sources: BTreeMap<usize, Source<'a>>,
    /// Why it stays commented out.
    pub doubt: Option<String>,
}

/// The references that `enough` of the tables have. `target` names the type that a system's column refers to.
pub fn references<'a>(
    tables: &BTreeMap<usize, &'a Table>,
    enough: usize,
    target: impl Fn(usize, &SurveyedColumn) -> Option<String>,
) -> Vec<Property<'a>> {
    let mut properties = Vec::<Property>::new();
    for (system, table) in tables {
        for column in table.references() {
            let Some(target) = target(*system, column) else { continue };
            let (kind, source) = (Kind::Ref(vec![target]), Source::own(table, column));
            let is_only = table.references().filter(|other| other.parent == column.parent).count() == 1;
            let is_it = |other: &&mut Property| {
                !other.sources.contains_key(system)
                    && other.kind == kind
                    && (is_only || names::is_same(&other.name, &source.name))
            };
            if let Some(other) = properties.iter_mut().find(is_it) {
                other.sources.insert(*system, source);
            } else if !names::is_reserved(&source.name)
                && properties.iter().all(|other| other.name != source.name)
            {
                let name = source.name.clone();
                properties.push(Property { name, kind, sources: [(*system, source)].into(), doubt: None });
            }
        }
    }
    properties.retain(|property| property.sources.len() >= enough);
    properties
}

/// The values that `enough` of the systems offer, other than those named like one of the `references`.
pub fn values<'a>(
    mut offers: BTreeMap<usize, Vec<Source<'a>>>,
    enough: usize,
    references: &[Property],
) -> Vec<Property<'a>> {
    let mut properties = Vec::<Property>::new();
    for with_aliases in [false, true] {
        for name in Vec::from_iter(offers.values().flatten().map(|source| source.name.clone())) {
            let is_named = |property: &Property| names::is_same(&property.name, &name);
            let at = properties.iter().position(is_named);
            let mut sources = at.map(|at| properties[at].sources.clone()).unwrap_or_default();
            choose(&mut sources, &offers, |source| {
                names::is_same(&source.name, &name) && (with_aliases || !source.is_alias)
            });
            if sources.len() < enough || names::is_reserved(&name) || references.iter().any(is_named) {
                continue;
            }
            if at.is_none() && properties.iter().any(|other| share_lookups(&other.sources, &sources)) {
                continue;
            }
            for (system, left) in &mut offers {
                left.retain(|source| sources.get(system).is_none_or(|taken| !taken.is_at(source)));
            }
            match at {
                Some(at) => properties[at] = judged(properties[at].name.clone(), sources),
                None => properties.push(judged(name, sources)),
            }
        }
    }
    properties
}

/// Whether two properties would be of the same lookups everywhere. A row would then have to agree in both.
fn share_lookups<'a>(ours: &BTreeMap<usize, Source<'a>>, theirs: &BTreeMap<usize, Source<'a>>) -> bool {
    theirs.iter().all(|(system, source)| {
        source.link() == Some(Link::Lookup) && ours.get(system).is_some_and(|own| own.path == source.path)
    })
}

/// Adds the best of each system's offers. Of a lookup's name and codes, that is the one which the others hold.
/// Between lookups it is a code, since names are spelled in many ways.
fn choose<'a>(
    chosen: &mut BTreeMap<usize, Source<'a>>,
    offers: &BTreeMap<usize, Vec<Source<'a>>>,
    is_wanted: impl Fn(&Source) -> bool,
) {
    let firsts = offers.values().filter_map(|all| all.iter().find(|source| is_wanted(source)));
    let given = chosen.values().chain(firsts).find(|source| source.link() != Some(Link::Lookup));
    let lengths =
        |all: &Vec<Source>| Vec::from_iter(all.iter().filter(|source| is_wanted(source)).map(code_length));
    let offered = Vec::from_iter(offers.values().map(lengths).filter(|own| !own.is_empty()));
    let in_all = offered
        .iter()
        .flatten()
        .flatten()
        .find(|length| offered.iter().all(|own| own.contains(&Some(**length))));
    let length = given.map_or(in_all.copied(), code_length);
    for (system, all) in offers {
        let best = all.iter().filter(|source| is_wanted(source)).min_by_key(|source| {
            (source.doubt.is_some(), source.link() == Some(Link::Lookup) && code_length(source) != length)
        });
        if let Some(best) = best {
            chosen.entry(*system).or_insert_with(|| best.clone());
        }
    }
}

fn known_values<'a>(source: &Source<'a>) -> Vec<&'a str> {
    source.examples().into_iter().filter(|value| !value.is_empty()).collect()
}

/// The length of its values, if they are all codes like `NO` or `NOR`.
fn code_length(source: &Source) -> Option<usize> {
    let values = known_values(source);
    let length = values.first().map(|value| value.len()).or(source.column.max_chars)?;
    let is_code = |value: &&str| value.len() == length && value.chars().all(|c| c.is_ascii_uppercase());
    ((2..=3).contains(&length) && values.iter().all(is_code)).then_some(length)
}

/// Whether one system has `NO` where another has `Norway`, and a lookup would be searched for the wrong one.
fn mixes_codes_and_names(sources: &[&Source]) -> bool {
    sources.iter().any(|source| source.link() == Some(Link::Lookup))
        && sources.iter().any(|source| code_length(source) == Some(2))
        && sources.iter().any(|source| {
            let values = known_values(source);
            !values.is_empty() && values.iter().all(|value| value.len() > 2)
        })
}

fn judged<'a>(name: String, sources: BTreeMap<usize, Source<'a>>) -> Property<'a> {
    let all = Vec::from_iter(sources.values());
    let kind = common_kind(&name, &Vec::from_iter(all.iter().map(|source| source.column)));
    let is_setting = all.iter().all(|source| source.link() == Some(Link::Pairs)) && !names::is_fact(&name);
    let doubt = names::doubt(&name)
        .or(kind.is_none().then_some("its columns differ in type"))
        .or(is_setting.then_some("it may be a setting that each application keeps for itself"))
        .or(mixes_codes_and_names(&all).then_some("one system has codes, and another has names"))
        .map(str::to_owned)
        .or_else(|| all.iter().find_map(|source| source.doubt.clone()));
    Property { name, kind: kind.unwrap_or(Kind::String), sources, doubt }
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
