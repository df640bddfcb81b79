//! Compares what a first load has brought with the records that its system has no row of.

mod leeway;
mod varying;

use crate::Result;
use crate::query::versions;
use crate::rules::claim::Rules;
use crate::rules::load::Load;
use crate::rules::record::Record;
use crate::store::Store;
pub use leeway::may_be_stored_as;
use leeway::{Census, Leeway, ROUNDINGS, Rounding, USUAL_ROUNDING, filler, plain};
use morhub_schemas::config::Config;
use morhub_schemas::{Digest, Kind, Offset, RecordId, Value, slot};
use morhub_xref::{Likeness, Pair, pair_up};
use std::collections::{BTreeSet, HashMap, HashSet};
use varying::{Series, varying};

/// So many rows with a blank match key may be equal by chance.
const FEW: usize = 10;

/// How the two sides stand for one type.
#[derive(Default)]
pub struct Comparison {
    type_name: String,
    pub pairs: Vec<Pair>,
    /// How many records the load has brought, and those of them that have no match key.
    loaded: usize,
    keyless: HashSet<RecordId>,
    /// How many records have no row in its system, and how many have one there and elsewhere.
    others: usize,
    shared: usize,
    /// The system maps all of a match key, so only rows with a blank in that have none.
    can_match: bool,
    /// The properties of which both sides have values.
    compared: Vec<String>,
    /// The leeway of each compared property that is no reference.
    leeways: Vec<Leeway>,
    /// Those in which records may differ altogether, and still be a pair if they have no better one.
    varying: BTreeSet<String>,
}

impl Comparison {
    /// Whether most rows without a match key, of either side, are equal to one of the other. A few blank keys say
    /// nothing unless most of one side, with or without a key, has turned out to be on the other.
    pub fn is_suspect(&self) -> bool {
        let equal = self.pairs.iter().filter(|pair| self.keyless.contains(&pair.double)).count();
        if equal * 2 <= self.keyless.len().min(self.others) {
            return false;
        }
        let unmatched = self.loaded.min(self.others) - equal;
        !self.can_match || equal > FEW || self.shared + equal > unmatched
    }

    fn paired(&self) -> HashSet<RecordId> {
        self.pairs.iter().flat_map(|pair| [pair.original, pair.double]).collect()
    }

    /// The compared properties that are not among the `plain` ones.
    fn references(&self, plain: &[(&String, &Kind)]) -> Vec<&String> {
        self.compared.iter().filter(|name| !plain.iter().any(|(other, _)| other == name)).collect()
    }

    /// A record's values in the `plain` properties, without what their leeways leave out.
    fn rough_values(
        &self,
        plain: &[(&String, &Kind)],
        record: &Record,
        rounding: Rounding,
    ) -> Vec<Option<Value>> {
        let mut values = Vec::new();
        for ((name, kind), leeway) in plain.iter().zip(&self.leeways) {
            values.push(leeway.read(kind, record.value(name), rounding));
        }
        values
    }

    fn count(&self) -> String {
        let count = format!("{} of {} in `{}`", self.pairs.len(), self.loaded, self.type_name);
        if self.varying.is_empty() {
            return count;
        }
        let names = Vec::from_iter(self.varying.iter().map(|name| format!("`{name}`")));
        format!("{count}, but for {}, of which linking keeps one side's value", names.join(" and "))
    }
}

/// The message of a `doubles` problem.
pub fn describe(system: &str, comparisons: &[Comparison]) -> String {
    let with_pairs = comparisons.iter().filter(|one| !one.pairs.is_empty());
    let counts = Vec::from_iter(with_pairs.map(Comparison::count));
    format!(
        "the first scan of {system} found rows that no match key links, and that are equal to records which the hub \
         has already ({}), so no such row is copied to or from {system} yet; discard this problem to link the equal \
         rows and copy only the rest, or approve it to copy all of them",
        counts.join("; ")
    )
}

/// The withheld types, each after those that it refers to, as far as cycles allow.
fn parents_first<'a>(config: &Config, load: &'a Load) -> Vec<&'a String> {
    let mut left = Vec::from_iter(&load.withheld);
    let mut sorted = Vec::new();
    while !left.is_empty() {
        let is_ready = |name: &&String| {
            let properties = Rules::of(config, name).declared.properties.values();
            let mut targets = properties.flat_map(|property| property.kind.targets());
            targets.all(|target| target == *name || !left.contains(&target))
        };
        let next = left.iter().position(is_ready).unwrap_or(0);
        sorted.push(left.remove(next));
    }
    sorted
}

struct Sides<'a> {
    store: &'a Store,
    config: &'a Config,
    load: &'a Load,
    as_of: Offset,
}

impl Sides<'_> {
    /// Visits the records of both sides as they were at `as_of`, and tells of each whether the load has brought it.
    /// Returns how many are on neither side, since they are linked already.
    fn each(&self, type_name: &str, mut visit: impl FnMut(&Record, bool)) -> Result<usize> {
        let mut shared = 0;
        self.store.records().each(type_name, |record| -> Result<()> {
            if !record.is_alive()
                || record.first > self.as_of
                || self.load.equals_of_erased.contains(&record.id)
            {
                return Ok(());
            }
            let is_loaded = self.load.has_brought(&record);
            if !is_loaded && !record.links.rows_in(&self.load.system).is_empty() {
                if record.links.by_system().len() > 1 {
                    shared += 1;
                }
            } else if record.offset <= self.as_of {
                visit(&record, is_loaded);
            } else {
                let then = versions::last_version(self.store, &record, |offset, _, _| offset <= self.as_of)?;
                visit(&then.unwrap_or(record), is_loaded);
            }
            Ok(())
        })?;
        Ok(shared)
    }

    fn survey(&self, type_name: &str) -> Result<Comparison> {
        let rules = Rules::of(self.config, type_name);
        let mut comparison = Comparison { type_name: type_name.to_owned(), ..Comparison::default() };
        let mut in_load = BTreeSet::new();
        let mut in_others = BTreeSet::new();
        let shared = self.each(type_name, |record, is_loaded| {
            let filled = if is_loaded { &mut in_load } else { &mut in_others };
            for (name, claim) in record.values() {
                if !filled.contains(name)
                    && !slot::is_reserved(name)
                    && !slot::is_member(name)
                    && plain(&claim.value).is_some()
                {
                    filled.insert(name.clone());
                }
            }
            if !is_loaded {
                comparison.others += 1;
                return;
            }
            comparison.loaded += 1;
            if record.match_keys(rules).is_empty() {
                comparison.keyless.insert(record.id);
            }
        })?;
        let map = self.config.map(&self.load.system, type_name);
        let is_mapped = |name: &String| map.is_some_and(|map| map.fields.contains_key(name));
        comparison.can_match = rules.declared.matches.iter().any(|key| key.iter().all(is_mapped));
        comparison.shared = shared;
        comparison.compared = in_load.intersection(&in_others).cloned().collect();
        Ok(comparison)
    }

    /// The compared properties that are no references.
    fn plain_properties<'c>(&'c self, comparison: &'c Comparison) -> Vec<(&'c String, &'c Kind)> {
        let declared = Rules::of(self.config, &comparison.type_name).declared;
        let mut properties = Vec::new();
        for name in &comparison.compared {
            match declared.property(name) {
                Some(property) if property.kind.target().is_some() => {}
                Some(property) => properties.push((name, &property.kind)),
                None => properties.push((name, &Kind::String)),
            }
        }
        properties
    }

    /// What the records that have no pair yet hold in each plain property, on either side.
    fn censuses(&self, comparison: &Comparison) -> Result<Vec<[Census; 2]>> {
        let properties = self.plain_properties(comparison);
        let paired = comparison.paired();
        let mut censuses = Vec::from_iter(properties.iter().map(|_| <[Census; 2]>::default()));
        if properties.is_empty() {
            return Ok(censuses);
        }
        self.each(&comparison.type_name, |record, is_loaded| {
            if paired.contains(&record.id) {
                return;
            }
            for ((name, kind), sides) in properties.iter().zip(&mut censuses) {
                sides[usize::from(is_loaded)].count(kind, record.value(name));
            }
        })?;
        Ok(censuses)
    }

    /// Notes the defaults that keep the remaining records from being equal, and tells whether there are any.
    fn find_fillers(&self, comparison: &mut Comparison) -> Result<bool> {
        let keys = &Rules::of(self.config, &comparison.type_name).declared.matches;
        let mut fillers = Vec::new();
        for ((name, _), [one, other]) in
            self.plain_properties(comparison).iter().zip(self.censuses(comparison)?)
        {
            let is_in_key = keys.iter().any(|key| key.contains(name));
            fillers.push(if is_in_key { None } else { filler(&one, &other) });
        }
        for (leeway, filler) in comparison.leeways.iter_mut().zip(&fillers) {
            leeway.filler = *filler;
        }
        Ok(fillers.iter().any(Option::is_some))
    }

    /// The properties that alone keep the remaining records without a match key from being equal. `originals` has the
    /// pairs of all types, by their doubles.
    fn find_varying(
        &self,
        comparison: &Comparison,
        originals: &HashMap<RecordId, RecordId>,
    ) -> Result<BTreeSet<String>> {
        let rules = Rules::of(self.config, &comparison.type_name);
        let properties = self.plain_properties(comparison);
        let references = comparison.references(&properties);
        let is_in_key = |name: &String| rules.declared.matches.iter().any(|key| key.contains(name));
        let mut all =
            Vec::from_iter(properties.iter().map(|(name, kind)| Series::new(kind, is_in_key(name))));
        all.extend(references.iter().map(|_| Series::of_reference()));
        let paired = comparison.paired();
        self.each(&comparison.type_name, |record, is_loaded| {
            if paired.contains(&record.id) || !record.match_keys(rules).is_empty() {
                return;
            }
            let mut values = comparison.rough_values(&properties, record, USUAL_ROUNDING);
            for name in &references {
                let target = RecordId::in_value(record.value(name));
                values.push(target.map(|id| Value::from(*originals.get(&id).unwrap_or(&id))));
            }
            for (series, value) in all.iter_mut().zip(&values) {
                series.push(usize::from(is_loaded), value.as_ref());
            }
        })?;
        Ok(varying(&all).into_iter().map(|at| properties[at].0.clone()).collect())
    }

    fn likenesses(&self, comparison: &Comparison) -> Result<Vec<Likeness>> {
        let mut found = Vec::new();
        if comparison.compared.is_empty() {
            return Ok(found);
        }
        let properties = self.plain_properties(comparison);
        let references = comparison.references(&properties);
        let has_leeway = comparison.leeways.iter().any(|leeway| *leeway != Leeway::default());
        let roundings = if has_leeway || !comparison.varying.is_empty() { &ROUNDINGS[..] } else { &[] };
        self.each(&comparison.type_name, |record, is_loaded| {
            let references =
                Vec::from_iter(references.iter().map(|name| RecordId::in_value(record.value(name))));
            let says_something = |values: &[Option<Value>]| {
                values.iter().any(Option::is_some) || references.iter().any(Option::is_some)
            };
            let exact = Vec::from_iter(properties.iter().map(|(name, _)| plain(record.value(name))));
            if !says_something(&exact) {
                return;
            }
            let mut rough_values = Vec::new();
            let mut without_varying = Vec::new();
            for rounding in roundings {
                let mut values = comparison.rough_values(&properties, record, *rounding);
                if says_something(&values) {
                    rough_values.push(Digest::of(&values));
                }
                for ((name, _), value) in properties.iter().zip(&mut values) {
                    if comparison.varying.contains(*name) {
                        *value = None;
                    }
                }
                if !comparison.varying.is_empty() && says_something(&values) {
                    without_varying.push(Digest::of(&values));
                }
            }
            rough_values.extend(without_varying);
            found.push(Likeness {
                id: record.id,
                is_loaded,
                values: Digest::of(&exact),
                rough_values,
                references,
            });
        })?;
        Ok(found)
    }

    fn pair(&self, comparisons: &mut [Comparison]) -> Result<()> {
        let mut likenesses = Vec::new();
        for comparison in comparisons.iter() {
            likenesses.push(self.likenesses(comparison)?);
        }
        for (comparison, pairs) in comparisons.iter_mut().zip(pair_up(&likenesses)) {
            comparison.pairs = pairs;
        }
        Ok(())
    }
}

/// Compares the records as they were at `as_of`, so that an answer covers the pairs that its problem counted.
pub fn compare(store: &Store, config: &Config, load: &Load, as_of: Offset) -> Result<Vec<Comparison>> {
    let sides = Sides { store, config, load, as_of };
    let mut comparisons = Vec::new();
    for type_name in parents_first(config, load) {
        let mut comparison = sides.survey(type_name)?;
        for [one, other] in sides.censuses(&comparison)? {
            comparison.leeways.push(Leeway::between(&one, &other));
        }
        comparisons.push(comparison);
    }
    sides.pair(&mut comparisons)?;
    // A default may be rare among all the records, but stands out among those that are left over.
    let mut has_fillers = false;
    for comparison in &mut comparisons {
        has_fillers |= sides.find_fillers(comparison)?;
    }
    if has_fillers {
        sides.pair(&mut comparisons)?;
    }
    // Parents come first, so that their new pairs count in the references of their children.
    for at in 0..comparisons.len() {
        if comparisons[at].pairs.len() == comparisons[at].loaded.min(comparisons[at].others) {
            continue;
        }
        let pairs = comparisons.iter().flat_map(|comparison| &comparison.pairs);
        let originals = HashMap::from_iter(pairs.map(|pair| (pair.double, pair.original)));
        comparisons[at].varying = sides.find_varying(&comparisons[at], &originals)?;
        if !comparisons[at].varying.is_empty() {
            sides.pair(&mut comparisons)?;
        }
    }
    Ok(comparisons)
}
