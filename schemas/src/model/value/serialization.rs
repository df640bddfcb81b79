//! Reading and writing a [`Value`].
//!
//! serde_json passes an exact number around as an object with the key `$serde_json::private::Number`. Its own `Value`
//! takes a real object that starts with that key for a number too. This one tells them apart.

use super::Value;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;
use std::borrow::Cow;
use std::fmt;

const NUMBER_KEY: &str = "$serde_json::private::Number";

impl Value {
    /// One of morhub's own documents, which has travelled as a value.
    pub fn read_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.to_string())
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items.iter()),
            Self::Object(object) => serializer.collect_map(object.iter()),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Item::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Value {
    fn schema_name() -> Cow<'static, str> {
        serde_json::Value::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        serde_json::Value::json_schema(generator)
    }
}

/// A value as it is read.
enum Item {
    Value(Value),
    /// The parser lends every real string, and gives away only the digits of a number. That tells the two apart.
    OwnedText(String),
}

impl From<Item> for Value {
    fn from(item: Item) -> Self {
        match item {
            Item::Value(value) => value,
            Item::OwnedText(text) => Self::String(text),
        }
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemVisitor)
    }
}

struct ItemVisitor;

impl<'de> Visitor<'de> for ItemVisitor {
    type Value = Item;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Item, E> {
        Ok(Item::Value(Value::Null))
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Item, E> {
        Ok(Item::Value(flag.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Item, E> {
        Ok(Item::Value(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Item, E> {
        Ok(Item::Value(number.into()))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Item, E> {
        Ok(Item::Value(number.into()))
    }

    fn visit_u128<E>(self, number: u128) -> Result<Item, E> {
        Ok(Item::Value(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Item, E> {
        Ok(Item::Value(number.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Item, E> {
        Ok(Item::Value(text.into()))
    }

    fn visit_string<E>(self, text: String) -> Result<Item, E> {
        Ok(Item::OwnedText(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Item, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element::<Value>()? {
            items.push(item);
        }
        Ok(Item::Value(Value::Array(items.into())))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Item, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, item)) = access.next_entry::<String, Item>()? {
            if let Item::OwnedText(digits) = &item
                && key == NUMBER_KEY
                && entries.is_empty()
                && let Ok(number) = digits.parse::<Number>()
            {
                return Ok(Item::Value(Value::Number(number)));
            }
            entries.push((key, item.into()));
        }
        Ok(Item::Value(Value::Object(entries.into_iter().collect())))
    }
}
