//! A set has a slot for each member. A claim of the member itself includes it, and one of null excludes it, so an
//! addition in one system and a removal in another both stand.

use crate::model::{Digest, Kind, Value, slot, text_of};
use std::cmp::Ordering;

/// The most members that one row or one document may give a set.
pub const MAX_MEMBERS: usize = 10_000;

/// What names a member in its slot. That is a reference's ID, or else a digest, since an erasure reaches values and not
/// the names of slots.
pub fn key(kind: &Kind, member: &Value) -> String {
    let text = text_of(member);
    if kind.target().is_some() { text } else { Digest::of(&text).to_string() }
}

pub fn slot(set: &str, kind: &Kind, member: &Value) -> String {
    slot::member(set, &key(kind, member))
}

/// The members of a set as documents have it. Null is the empty set.
pub fn members(set: &Value) -> &[Value] {
    set.as_array().unwrap_or_default()
}

/// The set of some values: sorted, and without repeats or nulls.
pub fn of(values: impl IntoIterator<Item = Value>) -> Value {
    let mut members = Vec::from_iter(values.into_iter().filter(|value| !value.is_null()));
    members.sort_by(in_order);
    members.dedup();
    Value::from_iter(members)
}

/// Numbers go by their size, and text by its bytes.
fn in_order(a: &Value, b: &Value) -> Ordering {
    let size = |value: &Value| value.as_f64().unwrap_or_default();
    size(a).total_cmp(&size(b)).then_with(|| match (a, b) {
        (Value::String(a), Value::String(b)) => a.cmp(b),
        _ => text_of(a).cmp(&text_of(b)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    #[test]
    fn a_set_is_sorted_and_has_each_member_once() {
        assert_eq!(of(members(&json!([10, null, 9, -1, 10])).to_vec()), json!([-1, 9, 10]));
        assert_eq!(of(members(&json!(["b", "B", "a", "b"])).to_vec()), json!(["B", "a", "b"]));
    }

    #[test]
    fn a_members_slot_names_its_set_and_does_not_show_its_text() {
        let name = slot("a b", &Kind::String, &"ann] x[y]".into());
        assert_eq!((slot::field(&name), slot::split(&name)), ("a b", ("a b", None)));
        assert!(!name.contains("ann"));
        assert_eq!(
            slot::split(&slot("cast", &Kind::Ref(vec!["actor".into()]), &"x[y]".into())),
            ("cast", None)
        );
    }
}
