//! A value in a row that the record's must not replace without a question. Pure.

use morhub_schemas::{Amount, Digest, Timestamp, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unaccounted {
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Source,
    pub found: Timestamp,
    /// It has not been claimed at all, since an early date would not keep it from counting.
    pub is_withheld: bool,
    /// The last question about it, and by how much a quantity then was above the total.
    pub asked: Option<(Digest, Amount)>,
}

/// Where the value may have come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// morhub may have written it itself. See [`super::Forgotten`].
    #[default]
    ForgottenWrite,
    /// A join has come to pick another row, which may have had it all along. An older value was meant for the former row.
    OtherRow,
}
