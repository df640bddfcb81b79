//! Every read of a row comes this way into the copy: it is judged against what morhub has lately written, and
//! the engine is told of whatever in it is not an edit.

mod omissions;
mod samples;
mod sighting;
pub mod tombstones;

pub use omissions::Omissions;
pub use sighting::Sighting;

use crate::Result;
use crate::connector::{Deed, News};
use crate::connectors::mirror::Local;
use crate::connectors::rest::doubts::recognition::{Found, Recogniser, Recognition};
use crate::connectors::rest::doubts::{erased, newcomers};
use crate::connectors::rest::history::lag::{Account, Belief, Moment};
use crate::connectors::rest::history::undoing::warn_of_undoing;
use crate::connectors::rest::history::{self, rereads};
use crate::connectors::rest::report::Report;
use crate::mapping::Table;
use crate::mapping::fidelity::may_show_sent;
use morhub_schemas::{NativeId, Timestamp, Value};
use samples::Samples;
use std::collections::HashMap;

#[derive(Default)]
pub struct Reads {
    /// By type: the time of the newest write that a read has lagged behind.
    lagging_since: HashMap<String, Timestamp>,
    samples: Samples,
    recogniser: Recogniser,
}

impl Reads {
    pub fn sample(&self, table: &Table, column: &str) -> Option<&Value> {
        self.samples.of(table, column)
    }

    pub fn recogniser(&mut self) -> &mut Recogniser {
        &mut self.recogniser
    }

    /// Judges a read, and changes nothing. `None` is no row.
    pub fn judge(
        &self,
        table: &Table,
        id: &NativeId,
        read: Option<Value>,
        moment: Moment,
        local: &mut Local,
    ) -> Result<Sighting> {
        let copy = local.document(table, id)?;
        let recent = history::recent_of(table, id, local)?;
        let mut sighting = Sighting::new(table, id, copy, read, recent, moment);
        // Rows that were doubted together are believed together, or a table that has gone back in time would reach
        // the brake row by row.
        if sighting.is_edit()
            && self.lagging_since.get(&table.type_name).is_some_and(|newest| moment.may_miss(*newest))
            && let Some(reread) = rereads::of_row(table, id, local)?
            && reread.is_repeat()
            && moment.may_miss(reread.since)
            && !moment.may_miss(sighting.recent.written)
        {
            sighting.belief = Belief::Old;
        }
        Ok(sighting)
    }

    /// Puts a read into the copy if it is believed, or else has the row read again later.
    pub fn take_in(
        &mut self,
        table: &Table,
        sighting: Sighting,
        local: &mut Local,
        report: &mut Report,
    ) -> Result<()> {
        let account = match &sighting.belief {
            Belief::Old => return self.take_in_old(table, sighting, local, report),
            Belief::Believed(account) => account.clone(),
        };
        let id = &sighting.id;
        if sighting.recent.is_hidden() {
            report.add_news(table, id, News::Shown);
        }
        match (&sighting.copy, &sighting.read) {
            (None, None) => {
                rereads::end(table, id, local)?;
                return Ok(());
            }
            (Some(whole), None) if sighting.recent.deleting.is_some() => {
                report.add_write(table, id, Deed::Delete(whole.clone()), Vec::new());
                return history::note_deleted(table, id, local);
            }
            (Some(_), None) => {}
            (copy, Some(row)) => {
                self.samples.learn(table, row);
                let found = Found { id, row, known: copy.as_ref() };
                if sighting.differs()
                    && self.recogniser.recognise(table, found, local, report)? != Recognition::Foreign
                {
                    return Ok(());
                }
                if copy.is_none() {
                    erased::recognise(table, id, row, local, report)?;
                    newcomers::note(table, id, local)?;
                }
            }
        }
        store(table, sighting, account, local, report)
    }

    fn take_in_old(
        &mut self,
        table: &Table,
        sighting: Sighting,
        local: &mut Local,
        report: &mut Report,
    ) -> Result<()> {
        let Sighting { id, copy_columns, read_columns, mut recent, .. } = sighting;
        let newest = self.lagging_since.entry(table.type_name.clone()).or_default();
        *newest = recent.written.max(*newest);
        if let (Some(copy), Some(read)) = (&copy_columns, &read_columns) {
            recent
                .note_old_read(copy, read, &|column, sent, found| may_show_sent(table, column, sent, found));
            history::store_recent(table, &id, &recent, local)?;
        }
        rereads::schedule(table, &id, local, report)
    }
}

/// Puts a believed read into the copy.
fn store(
    table: &Table,
    sighting: Sighting,
    account: Account,
    local: &mut Local,
    report: &mut Report,
) -> Result<()> {
    let differs = sighting.differs();
    let Sighting { id, copy, read, copy_columns, read_columns, mut recent, moment, .. } = sighting;
    // A write that has never shown becomes a problem, and needs no warning.
    if differs && account.ignored.is_empty() && account.late.is_empty() {
        warn_of_undoing(table, &id, read_columns.as_ref(), local)?;
    }
    recent.note_believed_read(copy_columns.as_ref(), read_columns.as_ref(), &account, moment);
    if recent != history::recent_of(table, &id, local)? {
        history::store_recent(table, &id, &recent, local)?;
    }
    let ended_reread = if recent.awaits_read() { None } else { rereads::end(table, &id, local)? };
    report_account(table, &id, account, report);
    if differs
        && copy.is_some()
        && let Some(reread) = ended_reread
    {
        if reread.is_repeat() {
            report.add_news(table, &id, News::HeldSince(recent.written));
        } else if read.is_some() {
            report.add_news(table, &id, News::Edited);
        }
    }
    local.put(table, &id, read.as_ref())
}

fn report_account(table: &Table, id: &NativeId, account: Account, report: &mut Report) {
    if !account.landed.is_empty() {
        report.add_write(table, id, Deed::Update, account.landed);
    }
    if !account.reworded.is_empty() {
        report.add_news(table, id, News::Reworded(account.reworded));
    }
    for (column, value) in account.overwritten {
        report.add_news(table, id, News::Overwritten(column, value));
    }
    for (column, sent) in account.overtaken {
        report.add_news(table, id, News::Overtaken(column, sent));
    }
    for (column, value) in account.late {
        report.add_news(table, id, News::Late(column, value));
    }
    if !account.ignored.is_empty() {
        report.add_news(table, id, News::Ignored(account.ignored));
    }
}
