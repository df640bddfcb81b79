//! What to believe of a read that comes soon after a write. An API's reads may lag behind its writes, and flip
//! between old and new, for as long as the system's `read_lag`. Pure.

use morhub_schemas::{Digest, Timestamp, Value};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A delete that the API has ignored is remembered for this long, so that trying it again keeps it a problem.
const IGNORED_DELETE_MILLIS: i64 = 86_400_000;

/// An update that got no reply may still happen for this long, as from a queue.
const STRAY_MILLIS: i64 = 3_600_000;

/// The value in each of a row's watched columns.
pub type Columns = BTreeMap<String, Value>;

/// Whether a value that was found in a column stands for one that was sent to it: `(column, sent, found)`.
pub type Shows<'a> = &'a dyn Fn(&str, &Value, &Value) -> bool;

/// What has lately happened to one row.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Recent {
    /// When morhub last wrote to the row in any way.
    pub written: Timestamp,
    created: Timestamp,
    deleted: Timestamp,
    formers: Vec<Former>,
    /// The columns that the last update was to change, and in which no read has shown that yet.
    unconfirmed: BTreeMap<String, Before>,
    /// That update carried `If-Match`, so there is no unseen edit from before it.
    was_guarded: bool,
    /// What reads have shown in those columns meanwhile that morhub has neither written nor seen before.
    strangers: Columns,
    /// By column: what was sent in an update that got no reply, and so may or may not have happened.
    unanswered: BTreeMap<String, Value>,
    /// Every such value that has not been seen to land, whatever has been written since.
    #[serde(default)]
    strays: Vec<Stray>,
    pub deleting: Option<Deleting>,
    /// Neither the listing nor the row's own GET says what has become of the row.
    is_hidden: bool,
}

/// A value that a column has had.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Former {
    column: String,
    value: Digest,
    replaced: Timestamp,
}

/// A value that was sent in an update that got no reply, and that may still land.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stray {
    column: String,
    value: Digest,
    sent: Timestamp,
}

impl Stray {
    fn is_of(&self, column: &str, value: &Value, moment: Moment) -> bool {
        self.column == column && self.value == Digest::of(value) && self.may_land(moment)
    }

    fn may_land(&self, moment: Moment) -> bool {
        !moment.asked.is_due(self.sent, STRAY_MILLIS)
    }
}

/// What a column held before an update.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Before {
    value: Digest,
    was_null: bool,
}

/// A delete that has been sent, and that no read has shown yet.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Deleting {
    pub sent: Timestamp,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Unanswered,
    Accepted,
    /// It was accepted, but the row was still listed after `read_lag`.
    Ignored,
}

/// What an update was made to depend on.
#[derive(Clone, Copy, PartialEq)]
pub enum Precondition {
    None,
    /// The row's strong ETag.
    IfMatch,
}

#[derive(Debug, PartialEq)]
pub enum Belief {
    /// The read may be from before morhub's own write.
    Old,
    Believed(Account),
}

/// The columns in which a read differs from the copy because of morhub's writes. Any other difference is an edit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    /// The API has tidied what was written.
    pub reworded: Vec<String>,
    /// The API has not kept what was written.
    pub ignored: Vec<String>,
    /// An update that got no reply has happened.
    pub landed: Vec<String>,
    /// The application has changed the column, before or after an update that got no reply. With what that sent.
    pub overtaken: Columns,
    /// The column has gone back to what such an update sent, which may have happened only now.
    pub late: Columns,
    /// Not a difference: the application's own values that an update has replaced before any read had shown them.
    pub overwritten: Columns,
}

/// When a read was asked for, and how far it may lag.
#[derive(Clone, Copy)]
pub struct Moment {
    pub asked: Timestamp,
    pub lag: i64,
}

impl Moment {
    /// Whether the read need not show what happened at `time`.
    pub fn may_miss(self, time: Timestamp) -> bool {
        time != Timestamp::NEVER && self.asked.since(time).abs() < self.lag
    }

    /// Whether the read is late enough to show what happened at `time`. A time that has yet to come is from before
    /// the clock was set back.
    pub fn must_show(self, time: Timestamp, now: Timestamp) -> bool {
        self.asked.since(time) >= self.lag.max(1) || time > now
    }
}

impl Recent {
    /// `copy` is the row as it was last believed, and `read` as it is shown now. `None` is no row.
    pub fn judge(
        &self,
        copy: Option<&Columns>,
        read: Option<&Columns>,
        moment: Moment,
        shows: Shows,
    ) -> Belief {
        match (copy, read) {
            (Some(copy), Some(read)) => self.judge_columns(copy, read, moment, shows),
            (Some(_), None) if self.deleting.is_none() && moment.may_miss(self.created) => Belief::Old,
            (None, Some(_)) if moment.may_miss(self.deleted) => Belief::Old,
            _ => Belief::Believed(Account::default()),
        }
    }

    fn judge_columns(&self, copy: &Columns, read: &Columns, moment: Moment, shows: Shows) -> Belief {
        let mut account = Account::default();
        for (column, found) in read {
            let known = copy.get(column).unwrap_or(&Value::Null);
            if found == known {
                if let Some(stranger) = self.strangers.get(column) {
                    account.overwritten.insert(column.clone(), stranger.clone());
                }
                continue;
            }
            if let Some(before) = self.unconfirmed.get(column) {
                let is_as_before = before.value == Digest::of(found);
                if is_as_before && moment.may_miss(self.written) {
                    return Belief::Old;
                }
                if shows(column, known, found) {
                    account.reworded.push(column.clone());
                    continue;
                }
                if is_as_before {
                    account.ignored.push(column.clone());
                    continue;
                }
                // It may be an edit that was made before the write, and that lagged too.
                if !self.was_guarded && moment.may_miss(self.written) {
                    return Belief::Old;
                }
            }
            if self.unanswered.get(column).is_some_and(|sent| shows(column, sent, found)) {
                account.landed.push(column.clone());
            } else if self.was_written_over(column, found, moment) {
                return Belief::Old;
            } else if self.strays.iter().any(|stray| stray.is_of(column, found, moment)) {
                account.late.insert(column.clone(), found.clone());
            } else if let Some(sent) = self.unanswered.get(column) {
                account.overtaken.insert(column.clone(), sent.clone());
            }
        }
        Belief::Believed(account)
    }

    fn was_written_over(&self, column: &str, value: &Value, moment: Moment) -> bool {
        let value = Digest::of(value);
        self.formers.iter().any(|former| {
            former.column == column
                && former.value == value
                && former.replaced <= self.written
                && moment.may_miss(former.replaced)
        })
    }

    /// Takes in a read that [`Self::judge`] has found old.
    pub fn note_old_read(&mut self, copy: &Columns, read: &Columns, shows: Shows) {
        for (column, found) in read {
            let value = Digest::of(found);
            let is_known = copy.get(column).is_some_and(|known| shows(column, known, found))
                || self.formers.iter().any(|former| former.column == *column && former.value == value);
            if self.unconfirmed.contains_key(column) && !self.was_guarded && !is_known {
                self.strangers.insert(column.clone(), found.clone());
            }
        }
    }

    /// Takes in a read that [`Self::judge`] has believed.
    pub fn note_believed_read(
        &mut self,
        copy: Option<&Columns>,
        read: Option<&Columns>,
        account: &Account,
        moment: Moment,
    ) {
        self.is_hidden = false;
        self.unconfirmed.clear();
        for (column, value) in std::mem::take(&mut self.strangers) {
            if account.overwritten.contains_key(&column) {
                self.note_former(&column, &value, self.written);
            }
        }
        let (Some(copy), Some(read)) = (copy, read) else {
            self.unanswered.clear();
            return;
        };
        self.note_changes(copy, read, moment.asked);
        for column in &account.landed {
            if let Some(sent) = self.unanswered.get(column).cloned() {
                self.end_stray(column, &sent, moment);
            }
        }
        for (column, value) in &account.late {
            self.end_stray(column, value, moment);
        }
        self.unanswered.retain(|column, _| !account.overtaken.contains_key(column));
        if !moment.may_miss(self.written) {
            self.unanswered.clear();
            if self.delete_stage() == Some(Stage::Unanswered) {
                self.deleting = None;
            }
        }
        for column in &account.landed {
            self.unanswered.remove(column);
            self.written = moment.asked;
        }
        self.formers.retain(|former| moment.may_miss(former.replaced));
    }

    fn end_stray(&mut self, column: &str, value: &Value, moment: Moment) {
        if let Some(at) = self.strays.iter().position(|stray| stray.is_of(column, value, moment)) {
            self.strays.remove(at);
        }
    }

    fn note_changes(&mut self, old: &Columns, new: &Columns, now: Timestamp) {
        for (column, value) in old {
            if new.get(column) != Some(value) {
                self.note_former(column, value, now);
            }
        }
    }

    fn note_former(&mut self, column: &str, value: &Value, replaced: Timestamp) {
        self.formers.push(Former { column: column.to_owned(), value: Digest::of(value), replaced });
    }

    pub fn note_create(&mut self, now: Timestamp) {
        let formers = std::mem::take(&mut self.formers);
        *self = Self { written: now, created: now, formers, ..Self::default() };
    }

    /// `after` is what the copy shows from now on. `written` names the columns that were sent.
    pub fn note_update(&mut self, before: &Columns, after: &Columns, written: &[String], now: Timestamp) {
        self.note_changes(before, after, now);
        self.written = now;
        self.deleting = None;
        self.was_guarded = false;
        for column in written {
            if let Some(sent) = self.unanswered.remove(column) {
                self.note_former(column, &sent, now);
            }
            let Some(old) = before.get(column) else { continue };
            if after.get(column) == Some(old) {
                // If it changes after all, it must not flip back.
                self.note_former(column, old, now);
            } else {
                let before = Before { value: Digest::of(old), was_null: old.is_null() };
                self.unconfirmed.insert(column.clone(), before);
            }
        }
    }

    /// Follows [`Self::note_update`].
    pub fn note_precondition(&mut self, precondition: Precondition) {
        self.was_guarded = precondition == Precondition::IfMatch;
    }

    pub fn note_unanswered_update(&mut self, values: &[(String, Value)], now: Timestamp) {
        self.written = now;
        self.strays.retain(|stray| stray.may_land(Moment { asked: now, lag: 0 }));
        for (column, value) in values {
            self.strays.push(Stray { column: column.clone(), value: Digest::of(value), sent: now });
            if let Some(earlier) = self.unanswered.insert(column.clone(), value.clone()) {
                self.note_former(column, &earlier, now);
            }
        }
    }

    /// The row is in a listing.
    pub fn note_listed(&mut self, moment: Moment) {
        if let Some(deleting) = &mut self.deleting
            && deleting.stage == Stage::Accepted
            && moment.asked > deleting.sent
            && !moment.may_miss(deleting.sent)
        {
            deleting.stage = Stage::Ignored;
        }
    }

    /// A read has shown that morhub's delete has happened.
    pub fn note_delete(&mut self, last: &Columns, now: Timestamp) {
        self.note_changes(last, &Columns::new(), now);
        let formers = std::mem::take(&mut self.formers);
        *self = Self { written: now, deleted: now, formers, ..Self::default() };
    }

    /// The columns that were NULL until an update that no read has shown. A read that leaves one out has not shown it.
    pub fn first_filled(&self) -> impl Iterator<Item = &String> {
        self.unconfirmed.iter().filter(|(_, before)| before.was_null).map(|(column, _)| column)
    }

    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }

    pub fn note_hidden(&mut self) {
        self.is_hidden = true;
    }

    pub fn delete_stage(&self) -> Option<Stage> {
        self.deleting.map(|deleting| deleting.stage)
    }

    /// Whether a write that the API has accepted has yet to show.
    pub fn awaits_read(&self) -> bool {
        !self.unconfirmed.is_empty() || self.delete_stage() == Some(Stage::Accepted)
    }

    /// Whether none of this can any longer bear on any read.
    pub fn is_spent(&self, moment: Moment) -> bool {
        let is_deleting =
            self.deleting.is_some_and(|deleting| !moment.asked.is_due(deleting.sent, IGNORED_DELETE_MILLIS));
        !is_deleting
            && !self.is_hidden
            && !self.awaits_read()
            && self.unanswered.is_empty()
            && !self.strays.iter().any(|stray| stray.may_land(moment))
            && !moment.may_miss(self.written)
            && !self.formers.iter().any(|former| moment.may_miss(former.replaced))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Timestamp = Timestamp(1_000_000);
    const SOON: Moment = Moment { asked: Timestamp(1_003_000), lag: 30_000 };
    const LATE: Moment = Moment { asked: Timestamp(1_030_000), lag: 30_000 };

    fn city(name: &str) -> Columns {
        Columns::from([("city".to_owned(), name.into())])
    }

    /// What is made of a read of `found`, in one word.
    fn word(recent: &Recent, copy: Option<&str>, found: Option<&str>, moment: Moment) -> &'static str {
        let shows = |_: &str, sent: &Value, found: &Value| {
            sent.as_str().unwrap().eq_ignore_ascii_case(found.as_str().unwrap().trim())
        };
        match recent.judge(copy.map(city).as_ref(), found.map(city).as_ref(), moment, &shows) {
            Belief::Old => "old",
            Belief::Believed(account) if !account.reworded.is_empty() => "reworded",
            Belief::Believed(account) if !account.ignored.is_empty() => "ignored",
            Belief::Believed(account) if !account.landed.is_empty() => "landed",
            Belief::Believed(_) => "believed",
        }
    }

    /// The application has made Oslo of Moss, and then morhub has written Lund.
    fn updated() -> Recent {
        let mut recent = Recent::default();
        let just_before = Moment { asked: WRITE.plus(-5), ..SOON };
        recent.note_believed_read(Some(&city("Moss")), Some(&city("Oslo")), &Account::default(), just_before);
        recent.note_update(&city("Oslo"), &city("Lund"), &["city".to_owned()], WRITE);
        recent
    }

    #[test]
    fn until_an_update_has_shown_nothing_else_is_believed() {
        for (found, soon, late) in [
            ("Lund", "believed", "believed"),
            ("LUND ", "reworded", "reworded"),
            ("Oslo", "old", "ignored"),
            ("Moss", "old", "believed"),
            ("Riga", "old", "believed"),
        ] {
            let words = [SOON, LATE].map(|moment| word(&updated(), Some("Lund"), Some(found), moment));
            assert_eq!(words, [soon, late], "{found}");
        }
    }

    #[test]
    fn once_it_has_shown_only_what_it_replaced_is_doubted() {
        let mut recent = updated();
        recent.note_believed_read(Some(&city("Lund")), Some(&city("Lund")), &Account::default(), SOON);
        for (found, soon) in [("Oslo", "old"), ("Moss", "old"), ("Riga", "believed")] {
            let words = [SOON, LATE].map(|moment| word(&recent, Some("Lund"), Some(found), moment));
            assert_eq!(words, [soon, "believed"], "{found}");
        }
        assert!(!recent.is_spent(SOON) && recent.is_spent(LATE));
    }

    #[test]
    fn a_created_row_is_not_gone_and_a_deleted_one_not_back() {
        let mut recent = Recent::default();
        recent.note_create(WRITE);
        assert_eq!([SOON, LATE].map(|moment| word(&recent, Some("Oslo"), None, moment)), ["old", "believed"]);
        recent.note_delete(&city("Oslo"), WRITE);
        assert_eq!([SOON, LATE].map(|moment| word(&recent, None, Some("Oslo"), moment)), ["old", "believed"]);
    }

    #[test]
    fn an_update_without_a_reply_is_recognised_however_late() {
        let mut recent = Recent::default();
        recent.note_unanswered_update(&[("city".to_owned(), "Lund".into())], WRITE);
        recent.note_believed_read(Some(&city("Oslo")), Some(&city("Oslo")), &Account::default(), SOON);
        assert_eq!(word(&recent, Some("Oslo"), Some("lund"), LATE), "landed");
        assert_eq!(word(&recent, Some("Oslo"), Some("Riga"), SOON), "believed");
    }

    #[test]
    fn the_application_may_take_its_own_edit_back_at_once() {
        let mut recent = Recent::default();
        recent.note_believed_read(Some(&city("Oslo")), Some(&city("Lund")), &Account::default(), SOON);
        assert_eq!(word(&recent, Some("Lund"), Some("Oslo"), SOON), "believed");
    }
}
