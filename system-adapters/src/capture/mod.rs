//! Capture: from the change log to requests in the outbox.
//!
//! The log is first folded, in order, into a mark for each row. Rows are read only once the log is empty, since only
//! then does an ID mean the same row in the marks as in the table. Each row is then compared with its shadow, and what
//! differs is an edit.

mod children;
mod compare;
mod continuity;
mod course;
mod deletes;
mod direct;
mod examine;
mod fold;
mod foreign_log;
mod forgotten;
mod identity;
mod joined;
mod late;
mod likeness;
mod marks;
mod moved_rows;
mod occasion;
mod parents;
mod release;
mod returns;
mod review;
mod row;
mod scan;
mod set_aside;
mod settling;
mod staging;
mod steady;
mod strangers;

pub use children::resend_orphans;
pub use forgotten::decide_unaccounted;
pub use identity::{displace, retire};
pub use late::{late_rows, uncaptured_keys};
pub use occasion::Occasion;
pub use parents::may_have_changed_unseen;
pub use returns::note_grave;
pub use review::review;
pub use row::Inexact;
pub use scan::is_scan_due;
pub use staging::staged_results;
pub use strangers::decide_identity;

use crate::brake::{self, Urgency};
use crate::connector::Changes;
use crate::mapping::Medium;
use crate::state::Mark;
use crate::transaction::Transaction;
use crate::{Error, Result};
use fold::Portion;
use strangers::Emptied;

/// A transaction folds this many times as many log entries as it reads rows.
const FOLD_FACTOR: usize = 4;
/// It is given up if this many batches of rows have changed while it was open.
const MAX_LATE_BATCHES: usize = 10;

/// What capture keeps for the length of one transaction.
#[derive(Default)]
pub struct Capture {
    occasion: Occasion,
    /// The log has been empty once, so whatever comes from it now is late.
    has_drained_log: bool,
    emptied: Emptied,
    inexact: Vec<Inexact>,
    has_unconfirmed_writes: bool,
}

/// A capture that has left nothing to capture. Applying records, releasing losses and scanning all need one: otherwise
/// they might write over an edit that has not been sent, or judge only part of a mass loss.
pub struct CaughtUp<'c>(&'c mut Capture);

impl Capture {
    /// Captures up to a batch of rows. `None` if more are left for another transaction.
    pub fn catch_up(&mut self, tx: &mut Transaction) -> Result<Option<CaughtUp<'_>>> {
        if self.has_drained_log {
            self.drain(tx)?;
        } else {
            self.fold_next(tx)?;
            if !self.has_drained_log {
                return Ok(None);
            }
        }
        let mut room = tx.row_limit();
        while let Some((tag, table, ids)) = marks::next_marks(tx, room.max(1))? {
            if room == 0 {
                return Ok(None);
            }
            room -= ids.len();
            if tag.starts_with(Mark::REUSED) {
                identity::identify(tx, self, table, &ids, Access::Read)?;
            } else {
                self.examine(tx, table, &ids)?;
            }
        }
        Ok(Some(CaughtUp(self)))
    }

    /// Reads back the rows that morhub has just written and marked, and captures the reactions of the application's
    /// triggers. `hops` is that of the values that were written.
    pub fn capture_reactions(&mut self, tx: &mut Transaction, hops: u8) -> Result<()> {
        // A file is written anew as its next scan begins.
        for table in tx.tables.iter().filter(|table| table.medium == Medium::Export) {
            tx.state.scans_of(table).want();
        }
        tx.note_write();
        tx.signal_retry();
        self.on_occasion(Occasion::Reaction { hops: hops.saturating_add(1) }, |capture| {
            while capture.catch_up(tx)?.is_none() {}
            Ok(())
        })
    }

    /// The rows that have been read back since the last call, and do not show exactly what was written.
    pub fn take_inexact(&mut self) -> Vec<Inexact> {
        std::mem::take(&mut self.inexact)
    }

    /// Whether a remote system has yet to show what came of some writes.
    pub fn has_unconfirmed_writes(&self) -> bool {
        self.has_unconfirmed_writes
    }

    fn on_occasion<T>(&mut self, occasion: Occasion, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.occasion, occasion);
        let outcome = work(self);
        self.occasion = outer;
        outcome
    }

    /// Folds the oldest entries of the log into marks, and tells whether those were all.
    fn fold_next(&mut self, tx: &mut Transaction) -> Result<bool> {
        let Changes { mut list, is_drained } = match set_aside::take_back(tx)? {
            Some(list) => Changes { list, is_drained: false },
            None => take_changes(tx)?,
        };
        let portion = match (self.has_drained_log, is_drained) {
            (true, _) => Portion::Late,
            (false, true) => Portion::Last,
            (false, false) => Portion::Backlog,
        };
        foreign_log::void(tx, &mut list, portion)?;
        fold::fold(tx, &self.occasion, list, portion)?;
        if portion == Portion::Last {
            self.has_drained_log = true;
            tx.state.soft.drained = tx.now;
            foreign_log::end(tx);
        }
        Ok(is_drained)
    }

    /// Empties the log once more. If the application has flooded it meanwhile, that is for a new transaction to deal with.
    fn drain(&mut self, tx: &mut Transaction) -> Result<()> {
        while !self.fold_next(tx)? {
            if tx.late.count() > tx.batch() * MAX_LATE_BATCHES {
                return Err(Error::Again);
            }
        }
        Ok(())
    }
}

/// What rows are read for.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    /// They are about to be written, so they are locked until the commit.
    Write,
}

/// The oldest entries of the log, less those of suspended tables.
fn take_changes(tx: &mut Transaction) -> Result<Changes> {
    let limit = tx.small_item_limit() * FOLD_FACTOR;
    let Some(log) = tx.db.change_log() else { return Ok(Changes { list: Vec::new(), is_drained: true }) };
    let changes = log.take_changes(limit)?;
    Ok(Changes { list: set_aside::keep_changes(tx, changes.list)?, ..changes })
}

impl CaughtUp<'_> {
    /// For those who go on to write rows, and must read them back.
    pub fn capture(&mut self) -> &mut Capture {
        self.0
    }

    /// Acts on up to a batch of the losses that the brake no longer holds.
    pub fn release_losses(&mut self, tx: &mut Transaction, urgency: Urgency) -> Result<()> {
        brake::release_losses(tx, urgency, &mut |tx, release| release::carry_out(tx, self.0, release))
    }

    /// Turns a batch of staged requests into Request Updates, and tells whether more may be there.
    pub fn take_staged_requests(&mut self, tx: &mut Transaction) -> Result<bool> {
        staging::take_staged_requests(tx)
    }

    /// Takes the next step of each scan and poll that is due.
    pub fn scan(&mut self, tx: &mut Transaction) -> Result<()> {
        scan::scan(tx, self.0)
    }
}
