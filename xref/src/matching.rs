//! Match keys, and the choice of a record for a row that has none yet.

use crate::Links;
use morhub_schemas::config::Type;
use morhub_schemas::{Digest, Kind, RecordId, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The hash of a type's name and the normalised values of one of its `match` lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MatchKey(pub String);

/// The keys of a record or row. A list with a missing or blank value gives none.
pub fn match_keys<'a>(
    type_name: &str,
    declared: &Type,
    value_of: impl Fn(&str) -> Option<&'a Value>,
) -> Vec<MatchKey> {
    let key = |list: &Vec<String>| {
        let part = |name: &String| normalised(&declared.properties.get(name)?.kind, value_of(name)?);
        let values: Vec<Value> = list.iter().map(part).collect::<Option<_>>()?;
        Some(MatchKey(Digest::wide(&(type_name, list, values))))
    };
    declared.matches.iter().filter_map(key).collect()
}

fn normalised(kind: &Kind, value: &Value) -> Option<Value> {
    let Value::String(text) = value else { return (!value.is_null()).then(|| value.clone()) };
    let text = match kind {
        Kind::Email => text.trim().to_lowercase(),
        Kind::Phone => text.chars().filter(char::is_ascii_digit).collect(),
        _ => text.clone(),
    };
    (!text.trim().is_empty()).then_some(Value::String(text))
}

#[derive(Debug, PartialEq)]
pub enum Choice {
    New,
    Same(RecordId),
    /// Gets a record of its own: a wrong merge is much harder to undo than a duplicate.
    Ambiguous(Vec<RecordId>),
}

/// A row that has no link.
pub struct NewRow<'a> {
    pub system: &'a str,
    pub keys: &'a [MatchKey],
    /// The time of its newest edit; `None` if it has no values at all.
    pub edited: Option<Timestamp>,
    /// The erased record that had its ID before, with the keys that this has had. It is given where the row's system
    /// does not hear of erasures, and so may give what is old a new date.
    pub erased_under_its_id: Option<(RecordId, &'a BTreeSet<String>)>,
}

/// A record that shares a match key with the row.
pub struct Candidate<'a> {
    pub id: RecordId,
    pub links: &'a Links,
    pub erased_at: Option<Timestamp>,
}

/// Chooses the record for a row. An old copy of an erased record goes to that, where it says nothing. Someone who
/// comes back after an erasure is a new record.
pub fn choose(row: &NewRow, candidates: &[Candidate]) -> Choice {
    for candidate in candidates {
        if let Some(erased_at) = candidate.erased_at
            && row.edited.is_none_or(|edited| edited < erased_at)
        {
            return Choice::Same(candidate.id);
        }
    }
    if let Some((id, had)) = row.erased_under_its_id
        && (row.keys.is_empty() || row.keys.iter().any(|key| had.contains(&key.0)))
    {
        return Choice::Same(id);
    }
    let mut free = BTreeSet::new();
    for candidate in candidates {
        if candidate.erased_at.is_none() && candidate.links.rows_in(row.system).is_empty() {
            free.insert(candidate.id);
        }
    }
    let free = Vec::from_iter(free);
    match free[..] {
        [] => Choice::New,
        [only] => Choice::Same(only),
        _ => Choice::Ambiguous(free),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::NativeId;
    use morhub_schemas::config::Config;

    fn keys(email: Option<&str>, name: &str, phone: &str) -> Vec<MatchKey> {
        let text = r#"
            types.c = { match = [["email"], ["name", "phone"]], properties = { email = "email", name = "string", phone = "phone" } }
            systems.a = { url = "sqlite://a", map = {} }"#;
        let values = [("email", Value::from(email)), ("name", name.into()), ("phone", phone.into())];
        let value_of = |name: &str| values.iter().find(|(other, _)| *other == name).map(|(_, value)| value);
        match_keys("c", &Config::parse(text).unwrap().types["c"], value_of)
    }

    #[test]
    fn emails_and_phones_match_however_they_are_typed() {
        assert_eq!(keys(Some(" Ann@X.no"), "Ann", "+47 555-01"), keys(Some("ann@x.no"), "Ann", "4755501"));
        assert_ne!(keys(None, "Ann", "1"), keys(None, "ann", "1"));
    }

    #[test]
    fn null_and_blank_match_nothing() {
        assert_eq!(keys(None, "", "1"), []);
        assert_eq!(keys(Some(" "), "Ann", "n/a"), []);
    }

    fn id(number: u8) -> RecordId {
        RecordId::from_bytes([number; 16])
    }

    #[test]
    fn only_a_sole_record_without_a_row_in_the_system_is_chosen() {
        let free = Links::default();
        let mut taken = Links::default();
        taken.open("a", &NativeId("1".into()));
        for (system, candidates, expected) in [
            ("a", vec![(1, &taken)], Choice::New),
            ("a", vec![(1, &taken), (2, &free), (2, &free)], Choice::Same(id(2))),
            ("b", vec![(1, &taken), (2, &free)], Choice::Ambiguous(vec![id(1), id(2)])),
        ] {
            let row = NewRow { system, keys: &[], edited: None, erased_under_its_id: None };
            let candidate = |(number, links)| Candidate { id: id(number), links, erased_at: None };
            assert_eq!(choose(&row, &Vec::from_iter(candidates.into_iter().map(candidate))), expected);
        }
    }

    #[test]
    fn only_an_old_copy_goes_to_an_erased_record() {
        let links = Links::default();
        let had = BTreeSet::from(["ann".to_owned()]);
        let erased = [Candidate { id: id(1), links: &links, erased_at: Some(Timestamp(10)) }];
        for (key, edited, former, expected) in [
            (Some("ann"), 9, None, Choice::Same(id(1))),
            (Some("ann"), 10, None, Choice::New),
            (Some("ann"), 20, Some(2), Choice::Same(id(2))),
            (None, 20, Some(2), Choice::Same(id(2))),
            (Some("bo"), 20, Some(2), Choice::New),
        ] {
            let keys = Vec::from_iter(key.map(|key| MatchKey(key.to_owned())));
            let erased_under_its_id = former.map(|number| (id(number), &had));
            let row =
                NewRow { system: "a", keys: &keys, edited: Some(Timestamp(edited)), erased_under_its_id };
            assert_eq!(choose(&row, &erased), expected, "{key:?} {edited} {former:?}");
        }
    }
}
