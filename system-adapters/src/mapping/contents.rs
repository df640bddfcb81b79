//! Columns that would take a value that they cannot hold, and store another in its place. Pure.

use morhub_schemas::Value;

/// What a MySQL enum or set can hold. Given any other number, it would store the members at that place.
#[derive(Clone, Debug, PartialEq)]
pub struct Members {
    names: Vec<String>,
    is_set: bool,
}

impl Members {
    /// Reads a type as the catalogue shows it: `enum('a','it''s')`.
    pub fn of(declared: &str) -> Option<Self> {
        let (kind, list) = declared.split_once('(')?;
        if kind != "enum" && kind != "set" {
            return None;
        }
        let mut names = Vec::new();
        let mut name = None::<String>;
        let mut chars = list.chars().peekable();
        while let Some(c) = chars.next() {
            match (&mut name, c) {
                (None, '\'') => name = Some(String::new()),
                (None, _) => {}
                (Some(name), '\'') if chars.next_if_eq(&'\'').is_some() => name.push('\''),
                (Some(_), '\'') => names.extend(name.take()),
                (Some(name), '\\') => name.extend(chars.next().map(|escaped| match escaped {
                    'n' => '\n',
                    'r' => '\r',
                    '0' => '\0',
                    other => other,
                })),
                (Some(name), _) => name.push(c),
            }
        }
        Some(Self { names, is_set: kind == "set" })
    }

    /// Whether the column would store this text, letter case and trailing spaces aside.
    pub fn spell(&self, text: &str) -> bool {
        let is_member = |text: &str| {
            let text = text.trim_end_matches(' ').to_lowercase();
            // The catalogue shows a question mark for each character of four bytes.
            let shown = text.replace(|c: char| c.len_utf8() == 4, "?");
            self.names.iter().map(|name| name.to_lowercase()).any(|name| name == text || name == shown)
        };
        if self.is_set { text.is_empty() || text.split(',').all(is_member) } else { is_member(text) }
    }
}

/// What the items of a PostgreSQL array are in JSON. Given another kind, the array would take its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item {
    Text,
    Number,
    Boolean,
    /// JSON itself, or a row.
    Any,
}

impl Item {
    /// Whether a value is a list of such items, or of lists of them.
    pub fn makes_up(self, value: &Value) -> bool {
        let fits = |item: &Value| match (self, item) {
            (Self::Any, _) | (_, Value::Null) => true,
            // An array without items has no dimensions either.
            (_, Value::Array(inner)) => !inner.is_empty() && self.makes_up(item),
            (Self::Number, Value::String(text)) => ["NaN", "Infinity", "-Infinity"].contains(&text.as_str()),
            (Self::Text, Value::String(_))
            | (Self::Number, Value::Number(_))
            | (Self::Boolean, Value::Bool(_)) => true,
            _ => false,
        };
        value.as_array().is_some_and(|items| items.iter().all(fits))
    }

    pub fn described(self) -> &'static str {
        match self {
            Self::Text => "strings",
            Self::Number => "numbers",
            Self::Boolean => "true and false",
            Self::Any => "values",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::json;

    #[test]
    fn only_members_are_written_to_an_enum_or_a_set() {
        for (declared, text, expected) in [
            ("enum('0','12','25')", "12", true),
            ("enum('0','12','25')", "3", false),
            ("enum('0','12','25')", "012", false),
            ("enum('N','Y')", "y ", true),
            ("enum('N','Y')", "", false),
            ("enum('it''s, ok','a\\\\b')", "it's, ok", true),
            ("enum('it''s, ok','a\\\\b')", "a\\b", true),
            ("enum('?')", "🌲", true),
            ("set('a','b')", "b,a", true),
            ("set('a','b')", "", true),
            ("set('a','b')", "3", false),
        ] {
            assert_eq!(Members::of(declared).unwrap().spell(text), expected, "{text:?} in {declared}");
        }
        assert_eq!(Members::of("varchar(9)"), None);
    }

    #[test]
    fn only_a_list_of_its_items_is_written_to_an_array() {
        for (item, value, expected) in [
            (Item::Text, json!([]), true),
            (Item::Text, json!([["a", null], ["b", "c"]]), true),
            (Item::Text, json!(["a", 1]), false),
            (Item::Text, json!([[]]), false),
            (Item::Text, json!("{a}"), false),
            (Item::Number, json!([1.5, "NaN"]), true),
            (Item::Number, json!(["1"]), false),
            (Item::Any, json!([{ "a": 1 }]), true),
            (Item::Any, json!({}), false),
        ] {
            assert_eq!(item.makes_up(&value), expected, "{item:?} {value}");
        }
    }
}
