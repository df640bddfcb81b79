//! JSON as text: cutting it up, and carrying it unread. serde_json's `RawValue` cannot do that for every application's
//! values, since it refuses text that has the key `$serde_json::private::RawValue`.

use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

const WHITESPACE: [char; 4] = [' ', '\t', '\n', '\r'];

/// Checks the syntax only, so any depth and any escape will pass.
pub fn check(text: &str) -> serde_json::Result<()> {
    serde_json::from_str::<IgnoredAny>(text).map(drop)
}

/// The text of each element of an array, or of each key and value of an object in turn. None of them is read.
pub fn parts(container: &str) -> serde_json::Result<Vec<&str>> {
    check(container)?;
    let container = container.trim_matches(WHITESPACE);
    if !container.starts_with(['[', '{']) {
        return Err(de::Error::custom("expected an array or an object"));
    }
    cut(&container[1..container.len() - 1], &[',', ':'])
}

/// The text of each value in a row of them, such as JSON Lines.
pub fn sequence(text: &str) -> serde_json::Result<Vec<&str>> {
    cut(text, &[])
}

fn cut<'t>(mut text: &'t str, separators: &[char]) -> serde_json::Result<Vec<&'t str>> {
    let mut found = Vec::new();
    loop {
        text = text.trim_start_matches(|next| WHITESPACE.contains(&next) || separators.contains(&next));
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        if values.next().transpose()?.is_none() {
            return Ok(found);
        }
        let (value, rest) = text.split_at(values.byte_offset());
        found.push(value);
        text = rest;
    }
}

/// The text of an array or object that travels unread inside another document. It is written as it is, or as a
/// string where serde_json refuses that.
#[derive(Clone, Debug)]
pub struct Embedded(pub String);

impl Embedded {
    pub fn get(&self) -> &str {
        &self.0
    }
}

impl Serialize for Embedded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serde_json::from_str::<&RawValue>(&self.0) {
            Ok(raw) => raw.serialize(serializer),
            Err(_) => serializer.serialize_str(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Embedded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        if text.starts_with('"') {
            serde_json::from_str(&text).map(Self).map_err(de::Error::custom)
        } else {
            Ok(Self(text.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Value, to_json};

    fn parse(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    const ODD: [&str; 9] = [
        r#"{"$serde_json::private::Number":"1.5"}"#,
        r#"{"$serde_json::private::Number":"x","a":1}"#,
        r#"{"$serde_json::private::Number":1.50}"#,
        r#"{"$serde_json::private::Number":{"$serde_json::private::Number":"7"}}"#,
        r##"{"#":1,"$serde_json::private::Number":"2"}"##,
        r#"{"$serde_json::private::RawValue":"[1]"}"#,
        r#"[{"a":{"$serde_json::private::RawValue":null}}]"#,
        r#"[1.10,123456789012345678901234567890123456789012,1e+999999]"#,
        r#"{"\u0000":"\u0000"}"#,
    ];

    #[test]
    fn every_value_is_read_as_it_was_written() {
        for text in ODD {
            assert_eq!(to_json(&parse(text)), text);
        }
        let escaped = parse(r#"{"\u0024serde_json::private::Number":"\u0031"}"#);
        assert_eq!(escaped["$serde_json::private::Number"], "1".into());
    }

    /// Stored digests are of the values that serde_json read.
    #[test]
    fn ordinary_values_are_read_as_serde_json_reads_them() {
        let text = r#"[null,true,-0,0.10,1E5,-7,18446744073709551616,"é\n",{"b":1,"a":[],"b":2},{}]"#;
        let theirs: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(to_json(&parse(text)), to_json(&theirs));
        assert_eq!(
            Value::deserialize(&theirs).unwrap(),
            serde_json::Value::deserialize(&theirs).unwrap().into()
        );
    }

    #[test]
    fn text_is_cut_and_carried_whatever_it_holds() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let all = [&ODD[..], &[r#""\ud800, ]""#, "-1", "null", &deep]].concat();
        let array = format!(" [ {} ]\n", all.join(" ,"));
        assert_eq!(parts(&array).unwrap(), all);
        assert_eq!(sequence(&all.join("\n")).unwrap(), all);
        assert_eq!(parts(r#"{"a":1, "b" : {}}"#).unwrap(), [r#""a""#, "1", r#""b""#, "{}"]);
        for broken in ["[1,]", "[1 2]", "7", ""] {
            assert!(parts(broken).is_err(), "{broken}");
        }
        for text in ODD {
            let carried: Vec<Embedded> = serde_json::from_str(&to_json(&[Embedded(text.into())])).unwrap();
            assert_eq!(carried[0].get(), text);
        }
    }
}
