//! Which rows are to be read again, and when: those in which a write has yet to show, or a read was not believed.
//! The first reread is due at once, and the others after growing pauses.

use super::row_fact;
use crate::Result;
use crate::connectors::mirror::Local;
use crate::connectors::rest::report::Report;
use crate::mapping::Table;
use morhub_schemas::{NativeId, Timestamp};
use serde::{Deserialize, Serialize};

/// Begins the name of the fact that holds a row's [`Reread`].
const FACT: &str = "unsettled";
const MIN_PAUSE_MILLIS: i64 = 250;
pub const MAX_PAUSE_MILLIS: i64 = 4000;

#[derive(Serialize, Deserialize)]
pub struct Reread {
    pub type_name: String,
    pub id: NativeId,
    /// When the first reread was due.
    pub since: Timestamp,
    pub due: Timestamp,
}

impl Reread {
    /// Whether the row has been read again already, without that deciding anything.
    pub fn is_repeat(&self) -> bool {
        self.due != self.since
    }
}

/// A time further ahead than any pause is from before the clock was set back.
pub fn has_come(due: Timestamp, now: Timestamp) -> bool {
    due <= now || due.since(now) > MAX_PAUSE_MILLIS
}

/// When to read again what has been open `since` then.
pub fn next_due(since: Timestamp, now: Timestamp) -> Timestamp {
    now.plus((now.since(since) / 2).clamp(MIN_PAUSE_MILLIS, MAX_PAUSE_MILLIS))
}

pub fn of_row(table: &Table, id: &NativeId, local: &mut Local) -> Result<Option<Reread>> {
    local.recall(&row_fact(FACT, table, id))
}

/// Those of all tables, the one that is due first at the front.
pub fn all(local: &mut Local) -> Result<Vec<Reread>> {
    let facts = local.recall_all::<Reread>(&format!("{FACT} "))?;
    let mut rereads = Vec::from_iter(facts.into_iter().map(|(_, reread)| reread));
    rereads.sort_by_key(|reread| reread.due);
    Ok(rereads)
}

pub fn is_too_soon(table: &Table, id: &NativeId, local: &mut Local) -> Result<bool> {
    Ok(of_row(table, id, local)?.is_some_and(|reread| !has_come(reread.due, Timestamp::now())))
}

/// Has a row read again: the first time at once, and then after a pause.
pub fn schedule(table: &Table, id: &NativeId, local: &mut Local, report: &mut Report) -> Result<()> {
    let now = Timestamp::now();
    let reread = match of_row(table, id, local)? {
        Some(last) => Reread { due: next_due(last.since, Timestamp::now()), ..last },
        None => Reread { type_name: table.type_name.clone(), id: id.clone(), since: now, due: now },
    };
    report.plan_review(reread.due);
    local.remember(&row_fact(FACT, table, id), &reread)
}

/// Has the next review read a row, whatever pause it was in. Only a review can tell the engine of the row's changes.
pub fn restart(table: &Table, id: &NativeId, local: &mut Local, report: &mut Report) -> Result<()> {
    end(table, id, local)?;
    schedule(table, id, local, report)
}

/// Stops reading a row again, and returns the reread that was planned.
pub fn end(table: &Table, id: &NativeId, local: &mut Local) -> Result<Option<Reread>> {
    let planned = of_row(table, id, local)?;
    if planned.is_some() {
        local.forget(&row_fact(FACT, table, id))?;
    }
    Ok(planned)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_000_000);

    #[test]
    fn a_pause_is_half_the_time_so_far_within_bounds() {
        for (open_for, pause) in [(0, 250), (2000, 1000), (60_000, 4000), (-5000, 250)] {
            assert_eq!(next_due(NOW.plus(-open_for), NOW), NOW.plus(pause), "{open_for}");
        }
    }

    #[test]
    fn a_clock_that_is_set_back_delays_no_reread() {
        for (ahead, expected) in [(-1, true), (0, true), (1, false), (4000, false), (4001, true)] {
            assert_eq!(has_come(NOW.plus(ahead), NOW), expected, "{ahead}");
        }
    }
}
