//! The plans for a merge and for an unmerge: which rows move, and whose claims go with them.

use crate::{Cause, Links, MatchKey, Part, part_of_row};
use morhub_schemas::{NativeId, RecordId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// All that identity knows of a record.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub id: RecordId,
    pub type_name: &'a str,
    pub is_alive: bool,
    pub links: &'a Links,
    pub parts: &'a [Part],
}

/// What `whole` gets and remembers of `part`, or why the two cannot be merged.
pub fn plan_merge(whole: Identity, part: Identity, cause: Cause) -> Result<Part, String> {
    if whole.id == part.id {
        Err("both are the same record already".into())
    } else if !whole.is_alive || !part.is_alive || whole.type_name != part.type_name {
        Err("only records of one type that are not deleted can be merged".into())
    } else {
        Ok(Part { cause, ..Part::new(part.id, part.parts, part.links.clone()) })
    }
}

/// What to split out of a record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// The record itself, or one that was merged into it.
    Record(RecordId),
    Row(String, NativeId),
}

/// The part that a split means, or why there is none. A row that was never merged, only matched, becomes a part with
/// the ID `fresh`.
pub fn plan_unmerge(whole: Identity, split: &Split, fresh: RecordId) -> Result<Part, String> {
    let named = match split {
        Split::Record(id) => whole.parts.iter().find(|part| part.includes(Some(*id))),
        Split::Row(system, row) => part_of_row(whole.parts, system, row),
    };
    if let Some(part) = named {
        return Ok(part.clone());
    }
    match (whole.parts, split) {
        ([only], _) => Ok(only.clone()),
        ([], Split::Row(system, row))
            if whole.links.rows_in(system).contains(row) && whole.links.all().len() > 1 =>
        {
            Ok(Part::of_row(fresh, system, row))
        }
        ([], _) => {
            Err("nothing was merged into it; to split out a row that was matched with others, name that row"
                .into())
        }
        (several, _) => {
            let ids = Vec::from_iter(several.iter().map(|part| part.id.to_string())).join(", ");
            Err(format!("several records were merged into it; name one of them ({ids}), or one of its rows"))
        }
    }
}

/// A part that is being split out.
pub struct Leaving {
    pub part: Part,
    /// If it is one row that was only matched, and has never had a record of its own: that row's system.
    pub matched_in: Option<String>,
}

impl Leaving {
    pub fn merged(part: Part) -> Self {
        Self { part, matched_in: None }
    }

    pub fn matched(part: Part) -> Self {
        Self { matched_in: part.rows.all().pop().map(|(system, _)| system), part }
    }

    /// Whether a claim goes with it, which `system` has made in or about the part `of`, if any.
    pub fn takes(&self, system: &str, of: Option<RecordId>) -> bool {
        match &self.matched_in {
            Some(matched_in) => system == matched_in,
            None => self.part.includes(of),
        }
    }
}

/// The merges that follow when a merge of their parents has given records the same match key.
#[derive(Debug, PartialEq)]
pub struct Joins {
    /// All that have the key. The first is to be the whole.
    pub equals: Vec<RecordId>,
    /// Those that are to be merged into that.
    pub parts: Vec<RecordId>,
    /// Some of them were equal before and yet apart, so nothing tells which belong together, and a person must.
    pub is_ambiguous: bool,
}

/// `equals` are the records with `key`. `gainers` are those that have just got it, each with the key that it had.
pub fn plan_joins(
    key: &MatchKey,
    mut equals: Vec<RecordId>,
    gainers: &BTreeMap<RecordId, MatchKey>,
) -> Option<Joins> {
    equals.sort_by_key(|id| gainers.contains_key(id));
    let former_keys = BTreeSet::from_iter(equals.iter().map(|id| gainers.get(id).unwrap_or(key)));
    if former_keys.len() < 2 {
        return None;
    }
    let parts = equals[1..].iter().copied().filter(|id| gainers.contains_key(id)).collect();
    Some(Joins { is_ambiguous: former_keys.len() < equals.len(), equals, parts })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u8) -> RecordId {
        RecordId::from_bytes([number; 16])
    }

    fn row(text: &str) -> NativeId {
        NativeId(text.to_owned())
    }

    fn links(rows: &[&str]) -> Links {
        let mut links = Links::default();
        for text in rows {
            links.open("crm", &row(text));
        }
        links
    }

    fn record<'a>(number: u8, links: &'a Links, parts: &'a [Part]) -> Identity<'a> {
        Identity { id: id(number), type_name: "customer", is_alive: true, links, parts }
    }

    #[test]
    fn only_two_living_records_of_one_type_are_merged() {
        let rows = links(&["a"]);
        let inner = [Part::of_row(id(3), "crm", &row("a"))];
        let whole = record(1, &rows, &[]);
        let part = record(2, &rows, &inner);
        for (whole, part, expected) in [
            (whole, part, Some(vec![id(2), id(3)])),
            (whole, whole, None),
            (Identity { is_alive: false, ..whole }, part, None),
            (whole, Identity { is_alive: false, ..part }, None),
            (whole, Identity { type_name: "order", ..part }, None),
        ] {
            assert_eq!(
                plan_merge(whole, part, Cause::Person).ok().map(|part| part.ids().collect()),
                expected
            );
        }
    }

    #[test]
    fn an_unmerge_takes_the_named_part_or_the_only_one_or_a_matched_row() {
        let parts = [Part::of_row(id(2), "crm", &row("b")), Part::of_row(id(3), "crm", &row("c"))];
        let by_row = |text| Split::Row("crm".into(), row(text));
        for (rows, parts, split, expected) in [
            (&["a", "b", "c"][..], &parts[..], Split::Record(id(3)), Some(3)),
            (&["a", "b", "c"], &parts, by_row("b"), Some(2)),
            (&["a", "b", "c"], &parts, by_row("a"), None),
            (&["a", "b"], &parts[..1], Split::Record(id(1)), Some(2)),
            (&["a", "b"], &[], by_row("b"), Some(9)),
            (&["a", "b"], &[], by_row("x"), None),
            (&["a", "b"], &[], Split::Record(id(1)), None),
            (&["a"], &[], by_row("a"), None),
        ] {
            let plan = plan_unmerge(record(1, &links(rows), parts), &split, id(9));
            assert_eq!(plan.ok().map(|part| part.id), expected.map(id), "{rows:?} {split:?}");
        }
    }

    #[test]
    fn a_merged_part_takes_its_own_claims_and_a_matched_row_those_of_its_system() {
        let part = Part::of_row(id(2), "crm", &row("b"));
        for (system, of, if_merged, if_matched) in
            [("crm", None, false, true), ("shop", Some(2), true, false), ("shop", Some(3), false, false)]
        {
            assert_eq!(Leaving::merged(part.clone()).takes(system, of.map(id)), if_merged);
            assert_eq!(Leaving::matched(part.clone()).takes(system, of.map(id)), if_matched);
        }
    }

    #[test]
    fn records_that_gain_a_key_join_unless_some_were_equal_before() {
        let key = |text: &str| MatchKey(text.to_owned());
        for (gainers, expected) in [
            (vec![(1, "x"), (2, "y")], Some((3, vec![1, 2], false))),
            (vec![(1, "x"), (2, "y"), (3, "z")], Some((1, vec![2, 3], false))),
            (vec![(1, "x")], Some((2, vec![1], true))),
            (vec![(1, "x"), (2, "x"), (3, "x")], None),
        ] {
            let gainers = gainers.into_iter().map(|(number, had)| (id(number), key(had))).collect();
            let plan = plan_joins(&key("new"), vec![id(1), id(2), id(3)], &gainers);
            let expected = expected.map(|(whole, parts, is_ambiguous)| {
                (id(whole), Vec::from_iter(parts.into_iter().map(id)), is_ambiguous)
            });
            assert_eq!(plan.map(|plan| (plan.equals[0], plan.parts, plan.is_ambiguous)), expected);
        }
    }
}
