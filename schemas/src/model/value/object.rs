//! A JSON object, in the order of its keys.

use super::Value;
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object(Arc<Vec<(String, Value)>>);

impl Object {
    fn place_of(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(key))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        Some(&self.0[self.place_of(key).ok()?].1)
    }

    /// A new key has NULL. Adding one moves all that sort after it, so many are better collected.
    pub fn get_or_add(&mut self, key: &str) -> &mut Value {
        let found = self.place_of(key);
        let entries = Arc::make_mut(&mut self.0);
        let place = found.unwrap_or_else(|place| {
            entries.insert(place, (key.to_owned(), Value::Null));
            place
        });
        &mut entries[place].1
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let place = self.place_of(key).ok()?;
        Some(Arc::make_mut(&mut self.0).remove(place).1)
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str, &Value) -> bool) {
        Arc::make_mut(&mut self.0).retain(|(key, item)| is_kept(key, item));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().map(|(key, item)| (key, item))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().map(|(_, item)| item)
    }
}

/// Of two entries with one key, the later counts.
impl FromIterator<(String, Value)> for Object {
    fn from_iter<I: IntoIterator<Item = (String, Value)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.reverse();
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        entries.dedup_by(|(a, _), (b, _)| a == b);
        entries.shrink_to_fit();
        Self(Arc::new(entries))
    }
}

#[cfg(test)]
mod tests {
    use crate::json;

    #[test]
    fn a_change_to_a_copy_leaves_the_original_alone() {
        let original = json!({ "b": { "c": 1 }, "d": 2 });
        let mut copy = original.clone();
        copy["b"]["a"] = true.into();
        copy["d"]["e"] = "x".into();
        copy["b"].as_object_mut().unwrap().remove("c");
        assert_eq!(copy.to_string(), r#"{"b":{"a":true},"d":{"e":"x"}}"#);
        assert_eq!(original.to_string(), r#"{"b":{"c":1},"d":2}"#);
    }
}
