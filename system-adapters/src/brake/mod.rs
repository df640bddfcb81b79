//! The brake. Every change that could be part of a mass loss first waits in its row's shadow. Once capture has seen
//! all there is, the waiting changes go on together, or are held together for a person to answer.
//!
//! [`evidence`], [`measure`] and [`rollbacks`] gather what is known of each hold. [`limits`], [`suspicion`] and
//! [`judgement`] decide whether it may go on. [`questions`] and [`answers`] are the exchange with a person. [`release`]
//! then reads its losses, has [`coverage`] decide on each, and hands them to capture.

mod answers;
mod coverage;
mod evidence;
mod judgement;
mod limits;
mod measure;
mod questions;
mod release;
mod rollbacks;
mod suspicion;

pub use answers::{decide_losses, put_back_losses};
pub use evidence::{
    admit_staged_requests, hold_staged_request, note_evidence, note_newcomer, note_refill, note_rest,
    ripen_losses,
};
pub use judgement::due;
pub use limits::Sign;
pub use questions::show_holds;
pub use release::{Release, release_losses};
pub use rollbacks::{note_backdated, note_kept, note_reverts, note_rewritten, note_undone};

use morhub_schemas::Timestamp;

/// Whether anyone is waiting for the brake's judgement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    /// There is time to see whether deleted rows come back, or a hold goes on growing.
    Routine,
    /// A `sync` is waiting.
    Awaited,
}

/// What is to become of one change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// The brake has nothing against it, as a loss of this kind.
    Pass,
    /// A person has let it through.
    Approved,
    PutBack,
}

/// For this long after morhub's own tables have come back from a backup, a table that is loaded from a dump counts as
/// part of the same restore.
const RESTORE_MILLIS: i64 = 3_600_000;

fn is_restore_under_way(restored: Timestamp, now: Timestamp) -> bool {
    restored != Timestamp::NEVER && !now.is_due(restored, RESTORE_MILLIS)
}
