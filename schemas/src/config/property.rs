//! A type and its properties, as declared.

use crate::model::{Amount, Kind, Value, excerpt, slot};
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Type {
    /// Two rows that are equal on all of any one list are the same record.
    pub matches: Vec<Vec<String>>,
    pub properties: IndexMap<String, Property>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Property {
    pub kind: Kind,
    /// For the priority rule: the systems, strongest first. Empty for recency.
    pub priority: Vec<String>,
    /// The properties of a group win or lose together.
    pub group: Option<String>,
    /// The only values that it may have, if any are listed.
    pub one_of: Vec<Value>,
    /// It is a quantity: concurrent changes add up.
    pub sum: bool,
    pub min: Option<Amount>,
    pub ledger: Option<Ledger>,
    /// It has one value for each key.
    pub by: Option<By>,
    /// It is never empty.
    pub required: bool,
    /// It refers to the record's parent in a tree.
    pub owner: bool,
    /// It has any number of members of its kind. Stored digests of the configuration lack this where it is false.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub set: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Ledger {
    Forever,
    Transitory,
    Movable,
    Transient,
}

impl Ledger {
    pub const NAMED: [(&str, Self); 4] = [
        ("forever", Self::Forever),
        ("transitory", Self::Transitory),
        ("movable", Self::Movable),
        ("transient", Self::Transient),
    ];

    /// Whether a claim of null can close it.
    pub fn can_close(self) -> bool {
        self != Self::Forever
    }

    /// Whether it takes entries again once it has closed.
    pub fn can_reopen(self) -> bool {
        self != Self::Transitory
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum By {
    Text,
    /// A key is a record of this type.
    Record(String),
}

impl Type {
    /// The property that a slot belongs to, if that has such a slot.
    pub fn property(&self, name: &str) -> Option<&Property> {
        let (property, key) = slot::split(name);
        let fits = |property: &&Property| {
            property.by.is_some() == key.is_some()
                && property.set == slot::is_member(name)
                && (property.sum || !slot::is_reserved(name))
        };
        self.properties.get(property).filter(fits)
    }

    pub fn is_sum(&self, name: &str) -> bool {
        self.properties.get(name).is_some_and(|property| property.sum)
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.properties.get(name).is_some_and(|property| property.set)
    }

    /// The name of its `owner` reference.
    pub fn owner(&self) -> Option<&String> {
        self.properties.iter().find(|(_, property)| property.owner).map(|(name, _)| name)
    }
}

impl Property {
    pub(super) fn plain(kind: Kind) -> Self {
        Self {
            kind,
            priority: Vec::new(),
            group: None,
            one_of: Vec::new(),
            sum: false,
            min: None,
            ledger: None,
            by: None,
            required: false,
            owner: false,
            set: false,
        }
    }

    /// A value in canonical form, or why the property cannot have it.
    pub fn canonical(&self, value: Value) -> Result<Value, String> {
        self.kind.canonical(value).and_then(|value| self.allowed(value))
    }

    pub fn allowed(&self, value: Value) -> Result<Value, String> {
        if value.is_null() || self.one_of.is_empty() || self.one_of.contains(&value) {
            return Ok(value);
        }
        Err(format!("{} is not one of {}", excerpt(&value), Value::from_iter(self.one_of.clone())))
    }

    /// Why its keys do not go together.
    pub(super) fn misfit(&self) -> Option<&'static str> {
        let is_ref = self.kind.target().is_some();
        let is_ranked = self.group.is_some() || !self.priority.is_empty();
        let is_keyed = self.by.is_some();
        Some(match self {
            Self { set: true, sum, group, ledger, required, owner, .. }
                if *sum || group.is_some() || is_keyed || ledger.is_some() || *required || *owner =>
            {
                "a set goes with none of `group`, `by`, `ledger`, `required`, `owner` and the sum rule"
            }
            Self { set: true, kind, .. }
                if matches!(kind, Kind::Json | Kind::Bytes) || kind.targets().len() > 1 =>
            {
                "the members of a set are single values other than bytes, or references to one type"
            }
            Self { sum: true, kind, .. } if !matches!(kind, Kind::Integer | Kind::Decimal) => {
                "the sum rule needs the type `integer` or `decimal`"
            }
            Self { sum: true, ledger, one_of, .. }
                if is_ranked || is_keyed || ledger.is_some() || !one_of.is_empty() =>
            {
                "the sum rule goes with none of `group`, `by`, `ledger` and `one_of`"
            }
            Self { sum: false, min: Some(_), .. } => "`min` needs `rule = \"sum\"`",
            Self { required: true, .. } | Self { owner: true, .. } if !is_ref || is_keyed => {
                "`required` and `owner` are for a `ref` without `by`"
            }
            Self { required: true, ledger: Some(_), .. } => {
                "`required` does not go with `ledger`; one that never closes is `forever`"
            }
            Self { required: true, .. } | Self { ledger: Some(_), .. } if is_ranked => {
                "`required` and `ledger` go with neither `group` nor the priority rule"
            }
            Self { group: Some(_), owner, .. } if is_keyed || *owner => {
                "`group` goes with neither `by` nor `owner`"
            }
            _ => return None,
        })
    }
}
