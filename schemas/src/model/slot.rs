//! A slot is what one claim is about. Most properties are one slot, under their own name. A property with `by` has
//! one for each key, like `label[en]`, and what is reserved of a quantity is `[reserved] stock`. A set has one for each
//! member, like `[in tags] KEY`: see [`super::set`].

const RESERVED: &str = "[reserved] ";
const MEMBER: &str = "[in ";

pub fn keyed(property: &str, key: &str) -> String {
    format!("{property}[{key}]")
}

pub fn reserved(property: &str) -> String {
    format!("{RESERVED}{property}")
}

pub fn is_reserved(slot: &str) -> bool {
    slot.starts_with(RESERVED)
}

pub fn member(set: &str, key: &str) -> String {
    format!("{MEMBER}{set}] {key}")
}

/// The set and the key of a member's slot.
pub fn split_member(slot: &str) -> Option<(&str, &str)> {
    slot.strip_prefix(MEMBER)?.split_once("] ")
}

pub fn is_member(slot: &str) -> bool {
    slot.starts_with(MEMBER)
}

/// The name under which a map has a slot. All the members of a set are one field.
pub fn field(slot: &str) -> &str {
    split_member(slot).map_or(slot, |(set, _)| set)
}

/// A slot's property, and its key if that has `by`. No property's name holds a bracket.
pub fn split(slot: &str) -> (&str, Option<&str>) {
    let slot = field(slot);
    match (slot.strip_prefix(RESERVED), slot.strip_suffix(']').and_then(|slot| slot.split_once('['))) {
        (Some(property), _) => (property, None),
        (None, Some((property, key))) => (property, Some(key)),
        (None, None) => (slot, None),
    }
}

pub fn property(slot: &str) -> &str {
    split(slot).0
}
