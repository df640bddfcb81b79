//! Chooses a type's match key. Pure.

use super::names;
use super::properties::Property;
use super::proposal::Proposed;
use super::sources::{Link, Source};
use morhub_system_adapters::connector::Selection;

const PERSONS: [&[&str]; 2] = [&["first_name", "last_name", "birth_date"], &["name", "birth_date"]];

/// Takes the first key that says more than a name does, and that no two rows of any one table share. `is_unique` is
/// asked about a system's rows and columns, and has no answer where those are empty.
pub fn choose<E>(
    proposed: &Proposed,
    mut is_unique: impl FnMut(usize, &Selection, &[&str]) -> Result<Option<bool>, E>,
) -> Result<Vec<String>, E> {
    for key in candidates(proposed) {
        let mut answers = Vec::new();
        for system in proposed.tables.keys() {
            let sources = Vec::from_iter(key.iter().filter_map(|part| part.sources.get(system)));
            let columns = Vec::from_iter(sources.iter().map(|source| source.column.name.as_str()));
            answers.push(match sources.first().filter(|_| are_in_one_row(&sources)) {
                Some(first) => {
                    is_unique(*system, &first.rows(), &columns)?.or(is_declared(&sources).then_some(true))
                }
                None => Some(false),
            });
        }
        if answers.contains(&Some(true)) && !answers.contains(&Some(false)) {
            return Ok(key.iter().map(|part| part.name.clone()).collect());
        }
    }
    Ok(Vec::new())
}

fn candidates<'p, 'a>(proposed: &'p Proposed<'a>) -> Vec<Vec<&'p Property<'a>>> {
    let everywhere =
        Vec::from_iter(proposed.settled().filter(|property| property.sources.len() == proposed.tables.len()));
    let find = |name: &&str| everywhere.iter().copied().find(|property| names::is_same(&property.name, name));
    let is_vocabulary = proposed.tables.values().all(|table| names::is_vocabulary(&table.noun));
    let named = names::IDENTIFYING.iter().map(std::slice::from_ref).chain(PERSONS);
    let terms = ["code", "name", &proposed.name];
    let named = named.chain(terms.iter().map(std::slice::from_ref).filter(|_| is_vocabulary));
    let mut keys = Vec::from_iter(named.filter_map(|key| key.iter().map(find).collect::<Option<Vec<_>>>()));

    // Two references identify a row that is nothing else, or whose table says so. An order's two do not.
    let references =
        Vec::from_iter(everywhere.iter().copied().filter(|property| property.kind.target().is_some()));
    for (at, a) in references.iter().enumerate() {
        for b in &references[at + 1..] {
            let is_key = |(a, b): (&Source, &Source)| {
                is_declared(&[a, b])
                    || (a.table.references().count() == 2 && a.table.values().next().is_none())
            };
            if a.sources.values().zip(b.sources.values()).any(is_key) {
                keys.push(vec![a, b]);
            }
        }
    }
    keys
}

/// Only then does one query tell whether two records are alike in them. Many records share a lookup's row.
fn are_in_one_row(sources: &[&Source]) -> bool {
    sources.iter().all(|source| match source.link() {
        Some(Link::Lookup) => false,
        Some(Link::Pairs) => sources.len() == 1,
        _ => source.path == sources[0].path,
    })
}

/// Whether a unique index has just these columns.
fn is_declared(sources: &[&Source]) -> bool {
    let has_all = |index: &Vec<String>| {
        index.len() == sources.len() && sources.iter().all(|source| index.contains(&source.column.name))
    };
    sources.first().is_some_and(|first| first.table.unique.iter().any(has_all))
}
