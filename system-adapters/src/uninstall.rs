//! Takes all of morhub out of a database.

use crate::connector::{Attempts, Connector, StateTable, blocker};
use crate::transaction::saved;
use crate::{Error, Result};
use std::time::{Duration, Instant};

/// How long it tries to get the locks that dropping the triggers needs.
const PATIENCE: Duration = Duration::from_secs(30);
/// A lock is named in the log once it has been in the way for this long.
const NAME_AFTER: Duration = Duration::from_secs(1);

/// `keep` is first given each saved row, as JSON.
pub fn uninstall(db: &mut dyn Connector, mut keep: impl FnMut(&str) -> Result<()>) -> Result<()> {
    // The triggers go first, or the application's writes would fail in between.
    begin_without_triggers(db)?;
    if db.has_state_table(StateTable::Saved)? {
        saved::each(db, |entry| keep(str::from_utf8(&entry.body).map_err(Error::damaged)?))?;
    }
    db.drop_own_tables()?;
    db.commit()
}

fn begin_without_triggers(db: &mut dyn Connector) -> Result<()> {
    let started = Instant::now();
    let mut attempts = Attempts::default();
    let mut named = String::new();
    loop {
        match try_removing_triggers(db, attempts.patience()) {
            Err(Error::Busy) => db.roll_back()?,
            outcome => return outcome,
        }
        let blocker = blocker(db, &[])?.to_string();
        if started.elapsed() > PATIENCE {
            return Err(Error::Unavailable(format!("morhub cannot be removed from {blocker}")));
        } else if started.elapsed() > NAME_AFTER && blocker != named {
            tracing::warn!("waiting for {blocker}");
            named = blocker;
        }
        std::thread::sleep(attempts.fail());
    }
}

fn try_removing_triggers(db: &mut dyn Connector, patience: Duration) -> Result<()> {
    db.begin()?;
    db.installer().map_or(Ok(()), |installer| installer.remove_triggers(patience))
}
