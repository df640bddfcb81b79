//! A shadow's fields, by property. Pure.
//!
//! A batch has thousands of shadows, each read a few times, so what counts is how few places in memory one takes. This
//! is one list, with the names inside it. Fields are mostly asked for in the order in which they were added, so each
//! search begins where the last one ended.

use super::FieldShadow;
use compact_str::CompactString;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize, Serializer};
use std::cell::Cell;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "IndexMap<String, FieldShadow>")]
pub struct Fields {
    list: Vec<(CompactString, FieldShadow)>,
    last_found: Cell<usize>,
}

impl Fields {
    pub fn with_capacity(fields: usize) -> Self {
        Self { list: Vec::with_capacity(fields), ..Self::default() }
    }

    fn place_of(&self, property: &str) -> Option<usize> {
        let start = self.last_found.get().min(self.list.len());
        let place = (start..self.list.len()).chain(0..start).find(|place| self.list[*place].0 == property)?;
        self.last_found.set(place);
        Some(place)
    }

    pub fn get(&self, property: &str) -> Option<&FieldShadow> {
        Some(&self.list[self.place_of(property)?].1)
    }

    pub fn get_mut(&mut self, property: &str) -> Option<&mut FieldShadow> {
        let place = self.place_of(property)?;
        Some(&mut self.list[place].1)
    }

    pub fn get_or_add(&mut self, property: &str) -> &mut FieldShadow {
        let place = self.place_of(property).unwrap_or_else(|| {
            self.push(property, FieldShadow::default());
            self.list.len() - 1
        });
        &mut self.list[place].1
    }

    /// For a property that it does not have.
    pub fn push(&mut self, property: &str, field: FieldShadow) {
        self.list.push((property.into(), field));
    }

    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.list.retain(|(property, _)| is_kept(property));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &FieldShadow)> {
        self.list.iter().map(|(property, field)| (property.as_str(), field))
    }

    pub fn values(&self) -> impl Iterator<Item = &FieldShadow> {
        self.list.iter().map(|(_, field)| field)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut FieldShadow> {
        self.list.iter_mut().map(|(_, field)| field)
    }
}

impl std::ops::Index<&str> for Fields {
    type Output = FieldShadow;

    fn index(&self, property: &str) -> &FieldShadow {
        self.get(property).expect("a row that has been compared has each of its table's fields")
    }
}

impl From<IndexMap<String, FieldShadow>> for Fields {
    fn from(fields: IndexMap<String, FieldShadow>) -> Self {
        Self {
            list: fields.into_iter().map(|(property, field)| (property.into(), field)).collect(),
            ..Self::default()
        }
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::Timestamp;

    #[test]
    fn a_field_is_found_wherever_the_last_search_ended() {
        let mut fields = Fields::default();
        for (property, time) in [("a", 1), ("b", 2), ("c", 3), ("b", 4)] {
            fields.get_or_add(property).time = Timestamp(time);
        }
        let time = |fields: &Fields, property| fields.get(property).map(|field| field.time.0);
        assert_eq!(
            ["c", "a", "x", "b", "c"].map(|name| time(&fields, name)),
            [Some(3), Some(1), None, Some(4), Some(3)]
        );
        fields.retain(|property| property == "a");
        assert_eq!(["a", "c"].map(|name| time(&fields, name)), [Some(1), None]);
    }
}
