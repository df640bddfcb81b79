//! The deletes that the hub makes or takes back by itself: for an erasure, an undo, a tree or an answer. Pure.
//!
//! A record is deleted while its newest delete is later than its newest edit, so each of these is dated to win.

use crate::rules::claim::{Claim, Claims};
use crate::rules::record::Record;
use morhub_schemas::{DELETED, MASTER, Origin, Timestamp, Value};

/// Now, unless a fast clock has dated one of the record's edits later.
pub fn after_edits(record: &Record, now: Timestamp) -> Timestamp {
    now.max(record.edited.plus(1))
}

/// Just after all that the record has. An edit or a delete that has been made since, and has yet to arrive, is later.
pub fn just_after(record: &Record) -> Timestamp {
    record.edited.max(record.gone()).plus(1)
}

pub fn delete(time: Timestamp) -> Claims {
    only(Claim::new(MASTER, Value::Bool(true), time, Origin::Edit))
}

/// It names the owner, so that the record can come back with that.
pub fn delete_with_owner(record: &Record, owner: &Record) -> Claims {
    let time = just_after(record).max(owner.gone());
    only(Claim { meant: Some(owner.id), ..Claim::new(MASTER, Value::Bool(true), time, Origin::Edit) })
}

pub fn bring_back(record: &Record) -> Claims {
    only(Claim::new(MASTER, Value::Bool(false), just_after(record), Origin::Edit))
}

fn only(claim: Claim) -> Claims {
    Claims::from([(DELETED.to_owned(), claim)])
}
