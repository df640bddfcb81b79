//! One field of a packed shadow. See [`crate::state::packed`].

use super::FieldShadow;
use crate::Result;
use morhub_schemas::{Digest, NativeId, Sequence, Timestamp, is_default, to_json};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

#[derive(Serialize, Deserialize)]
pub enum PackedField<'a> {
    /// What an edit changes stands together, so that a journal's patch for it is short.
    Ordinary {
        mapping: Digest,
        seen: Digest,
        agreed: Digest,
        time: i64,
        claimed_in: i64,
        past: Cow<'a, [Digest]>,
        points_at: Option<&'a str>,
        home: Option<Digest>,
        modified_digest: Option<Digest>,
    },
    Json(#[serde(borrow)] Cow<'a, str>),
}

impl<'a> PackedField<'a> {
    pub fn of(field: &'a FieldShadow) -> Self {
        // No `..`, so that nothing new in a field can be forgotten here.
        let FieldShadow {
            mapping,
            seen,
            agreed,
            time,
            claimed_in,
            points_at,
            home,
            past,
            modified_digest,
            trouble: None,
            held: None,
            unseen_since: None,
            questioned: None,
            put_off: None,
            overruled: false,
            exact: None,
            unaccounted: None,
            counter: None,
            members: None,
            is_written: _,
        } = field
        else {
            return Self::Json(to_json(field).into());
        };
        Self::Ordinary {
            mapping: *mapping,
            seen: *seen,
            agreed: *agreed,
            time: time.0,
            claimed_in: claimed_in.0,
            past: Cow::Borrowed(past),
            points_at: points_at.as_ref().map(|id| id.0.as_str()),
            home: *home,
            modified_digest: (!is_default(modified_digest)).then_some(*modified_digest),
        }
    }

    pub fn unpack(self) -> Result<FieldShadow> {
        Ok(match self {
            Self::Ordinary {
                mapping,
                seen,
                agreed,
                time,
                claimed_in,
                past,
                points_at,
                home,
                modified_digest,
            } => FieldShadow {
                mapping,
                seen,
                agreed,
                time: Timestamp(time),
                claimed_in: Sequence(claimed_in),
                past: past.into_owned(),
                points_at: points_at.map(|id| NativeId(id.to_owned())),
                home,
                modified_digest: modified_digest.unwrap_or_default(),
                ..FieldShadow::default()
            },
            Self::Json(text) => serde_json::from_str(&text)?,
        })
    }
}
