//! Decides which tables of different systems hold the same things. Pure.

use super::names;
use super::schema::{Schema, Table};
use super::sources::{self, Link, Source};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub system: usize,
    pub table: &'a Table,
}

impl PartialEq for Place<'_> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.table, other.table)
    }
}

/// Why tables were put together.
#[derive(Clone)]
pub struct Reason {
    pub text: String,
    pub is_sure: bool,
    pub is_stated: bool,
}

impl Reason {
    pub fn new(is_sure: bool, text: impl Into<String>) -> Self {
        Self { text: text.into(), is_sure, is_stated: false }
    }
}

pub struct Group<'a> {
    /// By the system's place.
    pub tables: BTreeMap<usize, &'a Table>,
    pub reason: Reason,
}

/// Two tables that have an identifying property in common, and so can be compared by its values.
pub struct Comparison<'a> {
    pub places: [Place<'a>; 2],
    pub sources: [Source<'a>; 2],
}

/// How many of one table's sampled values the other has.
#[derive(Clone, Copy)]
pub struct Overlap {
    pub found: usize,
    pub sampled: usize,
}

pub struct Pairing<'a> {
    schemas: &'a [Schema],
    groups: Vec<Group<'a>>,
}

impl<'a> Pairing<'a> {
    /// Pairs what the user has stated, and then the tables of the same name.
    pub fn by_name(schemas: &'a [Schema], stated: &[[Place<'a>; 2]]) -> Result<Self, String> {
        let mut pairing = Self { schemas, groups: Vec::new() };
        for places in stated {
            if !pairing
                .put_together(*places, Reason { is_stated: true, ..Reason::new(true, "--pair says so") })
            {
                let [a, b] = places.map(|place| &place.table.table);
                return Err(format!("with {a} and {b}, --pair puts two tables of one system together"));
            }
        }
        let by_name = |table: &Table, text| match names::is_internal(&table.name) || table.has_pairs() {
            true => Reason::new(false, "such a table is often the application's own business"),
            false => Reason::new(true, text),
        };
        if schemas.len() == 1 {
            let alone = |Place { system, table }| Group {
                tables: [(system, table)].into(),
                reason: by_name(table, "there is only one system"),
            };
            pairing.groups = pairing.places().map(alone).collect();
        }
        for [a, b] in couples(Vec::from_iter(pairing.places())) {
            if !a.table.name.is_empty() && names::is_same(&a.table.name, &b.table.name) {
                pairing.put_together([a, b], by_name(a.table, "they have the same name"));
            }
        }
        Ok(pairing)
    }

    /// A table of keys and values has secrets among its rows, and so is never a type unasked.
    fn places(&self) -> impl Iterator<Item = Place<'a>> + use<'a> {
        self.schemas.iter().enumerate().flat_map(|(system, schema)| {
            let is_meta = |table: &Table| table.has_pairs() && schema.is_part(table);
            let may_be_type = move |table: &&Table| !table.key.is_empty() && !is_meta(table);
            schema.tables.iter().filter(may_be_type).map(move |table| Place { system, table })
        })
    }

    /// The tables that may be paired although their names differ.
    fn wholes(&self) -> Vec<Place<'a>> {
        let is_whole = |Place { system, table }: &Place| {
            let schema = &self.schemas[*system];
            !schema.is_part(table) && !schema.is_link(table) && !names::is_internal(&table.name)
        };
        self.places().filter(is_whole).collect()
    }

    fn group_of(&self, place: Place) -> Option<usize> {
        let has_it =
            |group: &Group| group.tables.get(&place.system).is_some_and(|own| own.table == place.table.table);
        self.groups.iter().position(has_it)
    }

    /// The tables that are together with this one, itself among them.
    fn company(&self, place: Place<'a>) -> BTreeMap<usize, &'a Table> {
        self.group_of(place)
            .map_or_else(|| [(place.system, place.table)].into(), |at| self.groups[at].tables.clone())
    }

    /// A type has one table in each system.
    fn are_free(&self, [a, b]: [Place<'a>; 2]) -> bool {
        let others = self.company(b);
        self.company(a).keys().all(|system| !others.contains_key(system))
    }

    /// Returns whether they are together now. What is unsure never joins what is sure, which it would take out of use.
    fn put_together(&mut self, [a, b]: [Place<'a>; 2], reason: Reason) -> bool {
        let mut former = Vec::from_iter([a, b].into_iter().filter_map(|place| self.group_of(place)));
        if !self.are_free([a, b]) || former.iter().any(|at| self.groups[*at].reason.is_sure != reason.is_sure)
        {
            return matches!(former[..], [one, other] if one == other);
        }
        let tables = self.company(a).into_iter().chain(self.company(b)).collect();
        former.sort();
        match former[..] {
            [] => self.groups.push(Group { tables, reason }),
            [first, ..] => {
                let group = &mut self.groups[first];
                group.tables = tables;
                if !group.reason.text.contains(&reason.text) {
                    group.reason.text += &format!(", and {}", reason.text);
                }
            }
        }
        if let Some(second) = former.get(1) {
            self.groups.remove(*second);
        }
        true
    }

    /// What is worth looking up in the databases.
    pub fn comparisons(&self) -> Vec<Comparison<'a>> {
        let identifiers = |place: Place<'a>| {
            let mut all = sources::of(&self.schemas[place.system], place.table, &[]);
            all.retain(|source| {
                names::IDENTIFYING.contains(&source.name.as_str())
                    && source.doubt.is_none()
                    && source.link() != Some(Link::Lookup)
            });
            (place, all)
        };
        let known =
            Vec::from_iter(self.wholes().into_iter().map(identifiers).filter(|(_, all)| !all.is_empty()));
        let mut comparisons = Vec::new();
        for (at, (a, ours)) in known.iter().enumerate() {
            for (b, theirs) in known[at + 1..].iter().filter(|(b, _)| self.are_free([*a, *b])) {
                let in_common = ours.iter().find_map(|own| {
                    Some([own.clone(), theirs.iter().find(|other| other.name == own.name)?.clone()])
                });
                comparisons.extend(in_common.map(|sources| Comparison { places: [*a, *b], sources }));
            }
        }
        comparisons
    }

    /// Pairs the rest by their values, then by like names, and links by what they connect.
    pub fn finish(mut self, compared: &[(Comparison<'a>, [Overlap; 2])]) -> Vec<Group<'a>> {
        self.pair_by_values(compared);
        let mut couples = couples(self.wholes());
        couples
            .retain(|[a, b]| !a.table.noun.is_empty() && names::may_be_alike(&a.table.noun, &b.table.noun));
        couples.sort_by_key(|[a, b]| a.table.noun != b.table.noun);
        for places in couples {
            let why = "these tables have different names, and may not hold the same things";
            self.put_together(places, Reason::new(false, why));
        }
        self.pair_links();
        self.groups
    }

    fn pair_by_values(&mut self, compared: &[(Comparison<'a>, [Overlap; 2])]) {
        let weigh = |(comparison, overlaps): &(Comparison<'a>, [Overlap; 2])| {
            let [a, b] = comparison.places.map(|place| place.table.noun.as_str());
            let best = overlaps.iter().max_by_key(|overlap| (overlap.is_enough(a, b), overlap.found))?;
            let text = format!(
                "they share {} of {} sampled values of {}",
                best.found, best.sampled, comparison.sources[0].name
            );
            let weight = (best.is_enough(a, b), names::may_be_alike(a, b), best.found);
            (best.found > 0).then_some((comparison.places, weight, text))
        };
        let mut found = Vec::from_iter(compared.iter().filter_map(weigh));
        found.sort_by_key(|(_, weight, _)| Reverse(*weight));
        for (places, weight @ (is_enough, ..), text) in &found {
            let is_rival = |other: &[Place<'a>; 2]| {
                other.map(|place| place.system) == places.map(|place| place.system)
                    && (other[0] == places[0]) != (other[1] == places[1])
                    && self.are_free(*other)
            };
            let reason = match found.iter().any(|(other, its, _)| its == weight && is_rival(other)) {
                _ if !is_enough => Reason::new(false, format!("{text}, but may not hold the same things")),
                true => Reason::new(false, format!("{text}, but another table shares as many")),
                false => Reason::new(true, text),
            };
            self.put_together(*places, reason);
        }
    }

    fn pair_links(&mut self) {
        let schemas = self.schemas;
        let parents = move |Place { system, table }: Place<'a>| {
            let parents = table.references().filter_map(move |column| schemas[system].parent(column));
            parents.map(move |table| Place { system, table })
        };
        let ends = |place: Place<'a>| {
            let is_sure = |at: &usize| self.groups[*at].reason.is_sure;
            let ends = parents(place).map(|parent| self.group_of(parent).filter(is_sure));
            let [a, b] = <[usize; 2]>::try_from(ends.collect::<Option<Vec<_>>>()?).ok()?;
            (a != b).then_some([a.min(b), a.max(b)])
        };
        // `users_products` says no more than what it connects, whereas `favourites` and `purchases` differ.
        let is_plain = |place: Place<'a>| {
            let words = Vec::from_iter(place.table.name.split('_').map(names::of_table));
            parents(place).all(|parent| words.iter().any(|word| word == names::last_word(&parent.table.name)))
        };
        let links = self.places().filter(|place| self.schemas[place.system].is_link(place.table));
        let alike =
            couples(links.collect()).into_iter().filter(|[a, b]| ends(*a).is_some() && ends(*a) == ends(*b));
        let mut alike = Vec::from_iter(alike.map(|places| (places, places.into_iter().all(is_plain))));
        alike.sort_by_key(|(_, is_sure)| !is_sure);
        for (places, is_sure) in alike {
            let doubt = if is_sure { "" } else { ", but perhaps in another sense" };
            self.put_together(places, Reason::new(is_sure, format!("they link the same types{doubt}")));
        }
    }
}

impl Overlap {
    /// Whether it shows that the tables of these nouns hold the same things. Orders have their customers' addresses,
    /// and a few of the staff are customers too.
    fn is_enough(self, a: &str, b: &str) -> bool {
        let Self { found, sampled } = self;
        if names::may_be_alike(a, b) {
            found >= 5 || (found > 0 && found * 5 >= sampled)
        } else if names::family(a).is_some() && names::family(b).is_some() {
            false
        } else {
            found >= 2 && found * 2 >= sampled
        }
    }
}

/// Each two that are in different systems.
fn couples(places: Vec<Place>) -> Vec<[Place; 2]> {
    let with = |a| places.iter().map(move |b| [a, *b]).filter(|[a, b]: &[Place; 2]| a.system < b.system);
    places.iter().copied().flat_map(with).collect()
}

#[cfg(test)]
mod tests {
    use super::Overlap;

    #[test]
    fn the_less_alike_the_names_the_more_must_be_shared() {
        for (found, sampled, [a, b], expected) in [
            (1, 3, ["user", "customer"], true),
            (1, 200, ["user", "user"], false),
            (10, 200, ["user", "party"], true),
            (10, 200, ["kunde", "customer"], false),
            (150, 200, ["kunde", "customer"], true),
            (1, 1, ["kunde", "customer"], false),
            (200, 200, ["order", "customer"], false),
            (0, 0, ["user", "user"], false),
        ] {
            assert_eq!(Overlap { found, sampled }.is_enough(a, b), expected, "{found} {sampled} {a} {b}");
        }
    }
}
