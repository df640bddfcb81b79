//! Values, IDs, time and the UDM, and the rules about them that the master and the adapters share.

mod charset;
mod dating;
mod digest;
mod expression;
mod ids;
pub mod json;
pub(crate) mod kind;
mod quantity;
pub mod set;
pub mod slot;
mod suggestion;
mod time;
mod udm;
pub mod unreadable;
mod value;

pub use charset::Charset;
pub use dating::{MAX_AHEAD_MILLIS, claim_time};
pub use digest::Digest;
pub use expression::{Expression, Operand};
pub use ids::{HubId, NativeId, Offset, Position, RecordId, Sequence, World};
pub use kind::{
    Kind, decode_bytes, encode_bytes, excerpt, is_blank, size_of_value, spreadsheet_text, text_of,
};
pub use quantity::{Amount, Counted, Tally};
pub use suggestion::suggest;
pub use time::{Timestamp, canonical_instant, millis, parse_span};
pub use udm::{Event, Source, Udm};
pub use value::{Object, Value};
