//! Identity: which row of which system is which record. Pure rules; the master's store keeps the result.

mod links;
mod matching;
mod merging;
mod pairing;
mod plans;
mod resemblance;

pub use links::Links;
pub use matching::{Candidate, Choice, MatchKey, NewRow, choose, match_keys};
pub use merging::{Part, part_of_row};
pub use morhub_schemas::wire::Cause;
pub use pairing::{Likeness, Pair, pair_up};
pub use plans::{Identity, Joins, Leaving, Split, plan_joins, plan_merge, plan_unmerge};
pub use resemblance::{Former, Found, FoundRow, Resemblance};
