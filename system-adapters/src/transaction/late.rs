//! On a server the application goes on writing while a transaction of morhub's is open. A row that it has changed since
//! the change log was drained, or that it keeps locked, is late: what is read of it may not match its mark, so it is
//! left for the next transaction.

use foldhash::HashSet;

/// Rows go by the names of their entries.
#[derive(Default)]
pub struct LateRows {
    current: HashSet<String>,
    /// All that the application has changed late, even if they have been locked and read since.
    changed: HashSet<String>,
    /// The IDs whose rows it has deleted or moved away late.
    vacated: HashSet<String>,
    /// The IDs under which it has inserted or moved a row late.
    taken: HashSet<String>,
    has_uncounted_losses: bool,
}

impl LateRows {
    /// The log has shown a change to the row after it was drained.
    pub fn note_changed(&mut self, name: String) {
        self.changed.insert(name.clone());
        self.current.insert(name);
    }

    pub fn note_vacated(&mut self, name: String) {
        self.vacated.insert(name);
    }

    pub fn is_vacated(&self, name: &str) -> bool {
        self.vacated.contains(name)
    }

    pub fn note_taken(&mut self, name: String) {
        self.taken.insert(name);
    }

    pub fn has_changed_hands(&self, name: &str) -> bool {
        self.vacated.contains(name) || self.taken.contains(name)
    }

    pub fn has_vacated(&self) -> bool {
        !self.vacated.is_empty()
    }

    /// The row may be changing and has not been locked, or one that it depends on is.
    pub fn note_unsteady(&mut self, name: String) {
        self.current.insert(name);
    }

    /// The row is being read afresh, so only what happens from now on can make it late.
    pub fn clear(&mut self, name: &str) {
        self.current.remove(name);
    }

    pub fn contains(&self, name: &str) -> bool {
        !self.current.is_empty() && self.current.contains(name)
    }

    pub fn count(&self) -> usize {
        self.current.len()
    }

    /// A row has begun to wait for the brake.
    pub fn note_loss(&mut self, name: &str) {
        self.has_uncounted_losses |= self.changed.contains(name);
    }

    /// Whether a row that was changed late has shown a loss. The rest of what was committed with it is still late, so
    /// the brake knows only part of it.
    pub fn has_uncounted_losses(&self) -> bool {
        self.has_uncounted_losses
    }
}
