//! What some APIs answer for a deleted row in place of a 404, under the names that they commonly use. Pure.

use crate::connectors::mirror::document::pick;
use crate::connectors::rest::http::plain_name;
use crate::mapping::Table;
use morhub_schemas::Value;

const FLAGS: [&str; 2] = ["deleted", "isdeleted"];
const TIMES: [&str; 4] = ["deletedat", "deletedon", "deleteddatetime", "datedeleted"];
const STATES: [&str; 2] = ["status", "state"];

fn is_sign(name: &str, value: &Value) -> bool {
    let name = plain_name(name);
    let is_one_of = |names: &[&str]| names.contains(&name.as_str());
    match value {
        Value::Bool(is_set) => *is_set && is_one_of(&FLAGS),
        Value::Number(number) => {
            number.as_u64().is_some_and(|number| number > 0) && (is_one_of(&FLAGS) || is_one_of(&TIMES))
        }
        // Some languages spell a time that is not set as the first that they have.
        Value::String(text) if is_one_of(&TIMES) => {
            text.get(..4).and_then(|year| year.parse::<u16>().ok()).is_some_and(|year| year > 1970)
        }
        Value::String(text) => is_one_of(&STATES) && text.eq_ignore_ascii_case("deleted"),
        _ => false,
    }
}

/// Whether a row says that it is deleted, in a key to which its map gives no other meaning.
pub fn says_deleted(table: &Table, row: &Value) -> bool {
    let mut keys = row.as_object().into_iter().flat_map(|keys| keys.iter());
    keys.any(|(name, value)| is_sign(name, value) && table.place_of(name).is_none())
}

/// Whether a row has none of the mapped columns but its key.
pub fn is_bare(table: &Table, row: &Value) -> bool {
    let columns = &table.columns[table.key_len..table.watched_len];
    !columns.is_empty() && columns.iter().all(|column| pick(row, &column.name).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::json;

    #[test]
    fn only_a_sign_that_is_set_counts() {
        for (name, value, expected) in [
            ("deleted", json!(true), true),
            ("is_deleted", json!(1), true),
            ("deletedAt", json!("2026-01-01T00:00:00Z"), true),
            ("status", json!("DELETED"), true),
            ("deleted", json!(false), false),
            ("deleted_at", json!(null), false),
            ("deleted_at", json!("0001-01-01T00:00:00Z"), false),
            ("deleted_at", json!(0), false),
            ("archived", json!(true), false),
            ("name", json!("deleted"), false),
        ] {
            assert_eq!(is_sign(name, &value), expected, "{name}: {value}");
        }
    }
}
