//! What an adapter's request has the master do. Pure.

use morhub_schemas::wire::Erasure;
use morhub_schemas::{NativeId, Problem, RecordId, Request, Upkeep};

#[derive(Debug)]
pub enum Action<'a> {
    /// Take its claims, for the row's record or for one that has yet to be found.
    Edit,
    /// Close the row's link to this record.
    End(&'a NativeId, RecordId, Ending),
    /// Move the link to the row's new ID.
    Rekey {
        record: RecordId,
        from: &'a NativeId,
        to: &'a NativeId,
    },
    SetProblems(&'a [Problem]),
    ListEvent(&'a Problem),
    EraseAgain(&'a Erasure),
    /// A system that is installed again has found a former row outside `where`.
    NoteRecalled,
    Rejoin,
    /// With the properties whose values the sender only got from other systems.
    Restate(&'a [String]),
    /// It is about a link that is closed already.
    Nothing,
}

/// Why a row's link closes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The application has deleted the row.
    Deleted,
    /// The adapter has, as it was told.
    Unlinked,
    /// The row no longer meets `where`.
    Left,
}

/// `linked` is the record that the request's row is linked to.
pub fn action(request: &Request, linked: Option<RecordId>) -> Action<'_> {
    match (&request.upkeep, request.native_id.as_ref().zip(linked)) {
        (Some(Upkeep::Problems(problems)), _) => Action::SetProblems(problems),
        (Some(Upkeep::Notice(problem)), _) => Action::ListEvent(problem),
        (Some(Upkeep::Erased(erasure)), _) => Action::EraseAgain(erasure),
        (Some(Upkeep::Rejoin), _) => Action::Rejoin,
        (Some(Upkeep::Restate(relayed)), _) => Action::Restate(relayed),
        (Some(Upkeep::Leave), None) => Action::NoteRecalled,
        (Some(Upkeep::Leave), Some((row, id))) => Action::End(row, id, Ending::Left),
        (None | Some(Upkeep::Return), _) | (Some(Upkeep::Resend), Some(_)) if !request.deleted => {
            Action::Edit
        }
        (None | Some(Upkeep::Unlink), Some((row, id))) => {
            Action::End(row, id, if request.deleted { Ending::Deleted } else { Ending::Unlinked })
        }
        (Some(Upkeep::Rekey(to)), Some((from, record))) => Action::Rekey { record, from, to },
        _ => Action::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_counts_by_its_kind_and_by_whether_its_row_is_linked() {
        let row = NativeId("7".into());
        for (upkeep, deleted, if_linked, if_not) in [
            (None, false, "Edit", "Edit"),
            (None, true, "Deleted", "Nothing"),
            (Some(Upkeep::Return), false, "Edit", "Edit"),
            (Some(Upkeep::Return), true, "Nothing", "Nothing"),
            (Some(Upkeep::Resend), false, "Edit", "Nothing"),
            (Some(Upkeep::Unlink), false, "Unlinked", "Nothing"),
            (Some(Upkeep::Unlink), true, "Deleted", "Nothing"),
            (Some(Upkeep::Leave), true, "Left", "NoteRecalled"),
            (Some(Upkeep::Rekey(row.clone())), false, "Rekey", "Nothing"),
            (Some(Upkeep::Rejoin), false, "Rejoin", "Rejoin"),
        ] {
            let request = Request { native_id: Some(row.clone()), upkeep, deleted, ..Request::default() };
            let name = |linked| match action(&request, linked) {
                Action::End(.., ending) => format!("{ending:?}"),
                Action::Rekey { .. } => "Rekey".to_owned(),
                other => format!("{other:?}"),
            };
            assert_eq!(name(Some(RecordId::from_bytes([1; 16]))), if_linked, "{request:?}");
            assert_eq!(name(None), if_not, "{request:?}");
        }
    }
}
