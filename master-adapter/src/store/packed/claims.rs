//! Packed claims. The claims of one edit differ only in their slots and values, so the rest is written once for a run.

use super::damaged;
use super::names::{Name, NameReader, NameWriter};
use crate::Result;
use crate::rules::claim::Claim;
use morhub_schemas::{Amount, Offset, Origin, RecordId, Timestamp, Value, to_json};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Neighbouring claims with the same source.
#[derive(Serialize, Deserialize)]
pub struct Run<'a> {
    #[serde(borrow)]
    source: Source<'a>,
    #[serde(borrow)]
    values: Vec<(Name, PackedValue<'a>)>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Source<'a> {
    system: Name,
    time: i64,
    origin: Origin,
    /// In a record: the log entry that holds the claims.
    holder: i64,
    #[serde(borrow)]
    details: Option<Details<'a>>,
}

/// What most claims lack.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Details<'a> {
    unseen_since: Option<i64>,
    overwritten: Option<i64>,
    hops: u8,
    via: Option<[u8; 16]>,
    meant: Option<[u8; 16]>,
    target: Option<&'a str>,
    add: Option<String>,
    added_at: Option<i64>,
    void: bool,
    is_erased: bool,
    is_unwatched: bool,
}

#[derive(Serialize, Deserialize)]
enum PackedValue<'a> {
    Null,
    False,
    True,
    /// As it is spelled, so that no digit is lost.
    Number(&'a str),
    Text(&'a str),
    Json(#[serde(borrow)] Cow<'a, str>),
}

impl<'a> PackedValue<'a> {
    fn of(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(false) => Self::False,
            Value::Bool(true) => Self::True,
            Value::Number(number) => Self::Number(number.as_str()),
            Value::String(text) => Self::Text(text),
            Value::Array(_) | Value::Object(_) => Self::Json(to_json(value).into()),
        }
    }

    fn unpack(self) -> Result<Value> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::False => Value::Bool(false),
            Self::True => Value::Bool(true),
            Self::Number(text) => serde_json::from_str(text)?,
            Self::Text(text) => Value::String(text.to_owned()),
            Self::Json(text) => serde_json::from_str(&text)?,
        })
    }
}

impl<'a> Source<'a> {
    fn of(claim: &'a Claim, holder: Offset, names: &mut NameWriter<'a>) -> Self {
        // No `..`, so that a new field of a claim cannot be forgotten here.
        let Claim {
            value: _,
            system,
            time,
            unseen_since,
            overwritten,
            origin,
            hops,
            via,
            meant,
            target,
            add,
            added_at,
            void,
            is_erased,
            is_unwatched,
        } = claim;
        let details = Details {
            unseen_since: unseen_since.map(|time| time.0),
            overwritten: overwritten.map(|time| time.0),
            hops: *hops,
            via: via.map(|id| *id.as_bytes()),
            meant: meant.map(|id| *id.as_bytes()),
            target: target.as_deref(),
            add: add.as_ref().map(Amount::to_string),
            added_at: added_at.map(|time| time.0),
            void: *void,
            is_erased: *is_erased,
            is_unwatched: *is_unwatched,
        };
        Self {
            system: names.name(system),
            time: time.0,
            origin: *origin,
            holder: holder.0,
            details: (details != Details::default()).then_some(details),
        }
    }

    fn claim(&self, value: Value, names: &NameReader) -> Result<Claim> {
        let none = Details::default();
        let details = self.details.as_ref().unwrap_or(&none);
        Ok(Claim {
            value,
            system: names.text(self.system)?,
            time: Timestamp(self.time),
            unseen_since: details.unseen_since.map(Timestamp),
            overwritten: details.overwritten.map(Timestamp),
            origin: self.origin,
            hops: details.hops,
            via: details.via.map(RecordId::from_bytes),
            meant: details.meant.map(RecordId::from_bytes),
            target: details.target.map(str::to_owned),
            add: details.add.clone().map(Amount::try_from).transpose().map_err(|_| damaged())?,
            added_at: details.added_at.map(Timestamp),
            void: details.void,
            is_erased: details.is_erased,
            is_unwatched: details.is_unwatched,
        })
    }
}

/// Each claim is given with its slot and its holder.
pub fn pack_claims<'a>(
    claims: impl Iterator<Item = (&'a String, &'a Claim, Offset)>,
    names: &mut NameWriter<'a>,
) -> Vec<Run<'a>> {
    let mut runs = Vec::<Run>::new();
    for (slot, claim, holder) in claims {
        let source = Source::of(claim, holder, names);
        let value = (names.name(slot), PackedValue::of(&claim.value));
        match runs.last_mut() {
            Some(run) if run.source == source => run.values.push(value),
            _ => runs.push(Run { source, values: vec![value] }),
        }
    }
    runs
}

/// Hands `take` each claim that `is_wanted` by its slot and its holder, with those.
pub fn unpack_claims(
    runs: Vec<Run>,
    names: &NameReader,
    is_wanted: impl Fn(&str, Offset) -> bool,
    mut take: impl FnMut(String, Claim, Offset),
) -> Result<()> {
    for Run { source, values } in runs {
        for (slot, value) in values {
            let slot = names.borrow(slot)?;
            let holder = Offset(source.holder);
            if is_wanted(slot, holder) {
                take(slot.to_owned(), source.claim(value.unpack()?, names)?, holder);
            }
        }
    }
    Ok(())
}
