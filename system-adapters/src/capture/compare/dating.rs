//! Where an edit gets its time.

use super::{Birth, Sighting};
use crate::mapping::{Field, Row, Table};
use crate::state::{FieldShadow, Shadow};
use morhub_schemas::{Dating, Digest, Origin, Timestamp, claim_time};

/// What has become of the time in a row's own `modified` column since the row was last read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowTimestamp {
    /// Also where there is no such column, or it holds no time. It then dates no change.
    Unmoved,
    Moved(Timestamp),
    WentBack(Timestamp),
}

impl RowTimestamp {
    /// Compares the column with the shadow, and notes there what it holds now.
    pub fn follow(table: &Table, row: &Row, shadow: &mut Shadow) -> Self {
        let Some(time) = follow_column(table, table.modified, row, &mut shadow.modified_digest) else {
            return Self::Unmoved;
        };
        let before = shadow.modified_time;
        shadow.modified_time = time;
        if time < before { Self::WentBack(time) } else { Self::Moved(time) }
    }

    pub(super) fn time(self) -> Option<Timestamp> {
        match self {
            Self::Unmoved => None,
            Self::Moved(time) | Self::WentBack(time) => Some(time),
        }
    }
}

/// The time in a timestamp column, unless it holds what it did before. Notes in `seen` what it holds now.
fn follow_column(table: &Table, column: Option<usize>, row: &Row, seen: &mut Digest) -> Option<Timestamp> {
    let column = column?;
    let digest = Digest::of(&row[column]);
    if *seen == digest {
        return None;
    }
    *seen = digest;
    table.time_in(column, row)
}

/// What may tell when one field was changed.
#[derive(Clone, Copy, Default)]
pub(super) struct Clues {
    /// The time that the change got when the brake first held it. Its clues were used up then.
    pub held: Option<Timestamp>,
    /// From the field's own timestamp column, if that has changed.
    pub own: Option<Timestamp>,
    /// From the change log's entry for the field's columns.
    pub logged: Option<Timestamp>,
    /// The time that was noted for a change which could not be sent when it was first seen.
    pub noted: Option<Timestamp>,
}

/// Whether a shadow has read a field before, under the map as it is now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Acquaintance {
    First,
    Known,
}

impl Sighting<'_, '_> {
    /// When a trigger last logged a change to any of these columns.
    pub(super) fn logged(&self, columns: impl IntoIterator<Item = usize>) -> Option<Timestamp> {
        self.mark.logged(self.table, columns)
    }

    /// The clues to a field's change. `put_off` is its time if it was made while the row was soft-deleted. The shadow's
    /// notes of the field's own timestamp and of a question about its row are used up.
    pub(super) fn take_clues(
        &self,
        field: &Field,
        known: &mut FieldShadow,
        seen: Digest,
        put_off: Option<Timestamp>,
    ) -> Clues {
        // What is logged of a joined table may be about another row than the field's, so it only dates a change.
        let has_changed = known.seen != Digest::default() && known.seen != seen;
        let reads = field.reads.iter().copied().filter(|at| has_changed || !self.table.is_joined(*at));
        let mut clues = Clues {
            own: follow_column(self.table, field.modified, self.row, &mut known.modified_digest),
            logged: self.logged(reads),
            ..Clues::default()
        };
        let questioned = known.questioned.take().and_then(|change| change.time_if_still(seen));
        if self.timestamp.time().is_none() {
            clues.noted = questioned;
        }
        if self.table.is_triggered() {
            // A trigger logged it when it was made, so the brake must not take it for an unlogged change.
            clues.logged = clues.logged.or(put_off);
        } else {
            clues.noted = clues.noted.or(put_off);
        }
        clues
    }

    /// When a change was made, by the best source that there is: the field's own, and then those of its row.
    pub(super) fn source_time(&self, clues: Clues) -> Option<Timestamp> {
        let sources = [
            clues.held,
            clues.own,
            clues.logged,
            clues.noted,
            self.mark.inserted(),
            self.timestamp.time(),
            self.mark.updated(),
            self.table_state().as_of,
        ];
        sources.into_iter().flatten().next()
    }

    /// The origin and time of a field's value. `over` is the time of the value that it has replaced.
    pub(super) fn date(&self, clues: Clues, acquaintance: Acquaintance, over: Timestamp) -> Dating {
        let edit_over =
            |over| Dating { origin: Origin::Edit, time: claim_time(self.source_time(clues), over, self.now) };
        let is_unlogged = clues.logged.is_none();
        match self.birth {
            Some(Birth::ByMorhub) => Dating { origin: Origin::MadeUp, time: self.now },
            Some(Birth::Found) if is_unlogged && self.table.map.first_scan_edits => {
                edit_over(Timestamp::NEVER)
            }
            Some(Birth::Found) | None if is_unlogged && acquaintance == Acquaintance::First => {
                self.baseline(clues)
            }
            Some(Birth::Found | Birth::ByApplication) => edit_over(self.state.floor),
            None => edit_over(over),
        }
    }

    /// For a value that was there before morhub first looked.
    fn baseline(&self, clues: Clues) -> Dating {
        match clues.own.or(self.timestamp.time()) {
            Some(time) => Dating {
                origin: Origin::DatedBaseline,
                time: claim_time(Some(time), Timestamp::NEVER, self.now),
            },
            None => Dating { origin: Origin::Baseline, time: self.now },
        }
    }

    /// For an edit that nothing dates: the last time at which it had not been made. `over` is as for [`Self::date`].
    pub(super) fn unseen_since(&self, clues: Clues, over: Timestamp) -> Option<Timestamp> {
        if self.source_time(clues).is_some() || self.occasion.is_reaction() {
            return None;
        }
        Some(self.state.soft.scans[&self.table.type_name].looked.max(over))
    }
}
