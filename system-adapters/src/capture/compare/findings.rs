//! What comes of comparing one row with its shadow.

use crate::brake::{Sign, Verdict};
use crate::mapping::fidelity::Outcome;
use crate::state::{Loss, Undone};
use morhub_schemas::{Dating, Timestamp, Value};

/// A property, its value and its time.
pub type Claim<'t> = (&'t str, Value, Dating);

#[derive(Default)]
pub struct Findings<'t> {
    // For the master.
    pub claims: Vec<Claim<'t>>,
    /// The claims on members of sets, by slot.
    pub members: Vec<(String, Value, Dating)>,
    /// A set may be written again, and the feed has passed it over meanwhile.
    pub has_missed_set: bool,
    /// The edits that nothing dated, each with the last time at which it had not been made.
    pub undated: Vec<(&'t str, Timestamp)>,
    /// The quantities whose tallies have grown.
    pub counted: Vec<&'t str>,
    /// The properties whose edits are to be put back.
    pub overruled: Vec<&'t str>,
    /// The properties that were changed while the row was soft-deleted. Those changes are no reaction to the write that
    /// has brought it back.
    pub put_off: Vec<&'t str>,

    // For the brake.
    /// What the changes that are seen for the first time say about a mass loss.
    pub evidence: Vec<(Loss, Sign)>,
    /// The losses that were waiting, and whose fields have been edited again.
    pub renewed: Vec<Loss>,
    /// The edits that the changes in `evidence` take back.
    pub undone: Option<Undone>,
    /// The blank fields that have been given a value.
    pub refilled: Vec<&'t str>,

    // For apply.
    /// The fields that were just written, and do not show exactly what they were given.
    pub inexact: Vec<(&'t str, Outcome)>,
}

impl Findings<'_> {
    pub(super) fn note_undone(&mut self, undone: Undone) {
        self.undone = Some(match self.undone {
            Some(other) => other.and(undone),
            None => undone,
        });
    }

    /// A person's answer is about the loss that was waiting, and not about an edit that has taken its place since.
    pub(super) fn unless_renewed(&self, loss: &Loss, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Approved | Verdict::PutBack if self.renewed.contains(loss) => Verdict::Wait,
            verdict => verdict,
        }
    }
}
