//! What an adapter's request has the master do. Pure.

use morhub_schemas::wire::Erasure;
use morhub_schemas::{Control, NativeId, Problem, RecordId, Request};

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
    Resync,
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
    match (&request.control, request.native_id.as_ref().zip(linked)) {
        (Some(Control::Problems(problems)), _) => Action::SetProblems(problems),
        (Some(Control::Notice(problem)), _) => Action::ListEvent(problem),
        (Some(Control::Erased(erasure)), _) => Action::EraseAgain(erasure),
        (Some(Control::Resync), _) => Action::Resync,
        (Some(Control::Restate(relayed)), _) => Action::Restate(relayed),
        (Some(Control::Leave), None) => Action::NoteRecalled,
        (Some(Control::Leave), Some((row, id))) => Action::End(row, id, Ending::Left),
        (None | Some(Control::Return), _) | (Some(Control::Resend), Some(_)) if !request.deleted => {
            Action::Edit
        }
        (None | Some(Control::Unlink), Some((row, id))) => {
            Action::End(row, id, if request.deleted { Ending::Deleted } else { Ending::Unlinked })
        }
        (Some(Control::Rekey(to)), Some((from, record))) => Action::Rekey { record, from, to },
        _ => Action::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_counts_by_its_kind_and_by_whether_its_row_is_linked() {
        let row = NativeId("7".into());
        for (control, deleted, if_linked, if_not) in [
            (None, false, "Edit", "Edit"),
            (None, true, "Deleted", "Nothing"),
            (Some(Control::Return), false, "Edit", "Edit"),
            (Some(Control::Return), true, "Nothing", "Nothing"),
            (Some(Control::Resend), false, "Edit", "Nothing"),
            (Some(Control::Unlink), false, "Unlinked", "Nothing"),
            (Some(Control::Unlink), true, "Deleted", "Nothing"),
            (Some(Control::Leave), true, "Left", "NoteRecalled"),
            (Some(Control::Rekey(row.clone())), false, "Rekey", "Nothing"),
            (Some(Control::Resync), false, "Resync", "Resync"),
        ] {
            let request = Request { native_id: Some(row.clone()), control, deleted, ..Request::default() };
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
