//! Lets the losses that the brake releases go on, or puts them back, by looking at their rows again under its verdict.

use super::{Capture, Occasion, staging};
use crate::Result;
use crate::brake::Release;
use crate::transaction::{Transaction, holds};

pub(super) fn carry_out(tx: &mut Transaction, capture: &mut Capture, release: Release) -> Result<()> {
    let Release { table, loss, verdict, held } = release;
    let mut rows = Vec::new();
    for (name, held) in held {
        let shadow = tx.shadows.get(&table.entry_name(&held.row));
        if let Some(staged_request) = &held.staged_request {
            staging::release_staged_request(tx, table, &held.row, staged_request, verdict)?;
            holds::delist(tx, table, loss, name);
        } else if shadow.is_some_and(|shadow| shadow.time_of(loss).is_some()) {
            rows.push(held.row.clone());
        } else {
            // The shadows have come back from a backup that the list has not.
            holds::delist(tx, table, loss, name);
        }
    }
    let occasion = Occasion::Release { rank: table.rank, loss: loss.clone(), verdict };
    capture.on_occasion(occasion, |capture| capture.examine(tx, table, &rows))?;
    Ok(())
}
