//! A packed mark. See [`crate::state::packed`].

use super::{Conclusion, EndEvidence, Mark};
use crate::Result;
use crate::connector::Together;
use crate::state::packed;
use morhub_schemas::Timestamp;
use serde::{Deserialize, Serialize};

/// Most marks take no more.
const BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct PackedMark<'a> {
    rank: usize,
    since: i64,
    ended: Option<i64>,
    ended_in: Option<Together>,
    commit: Option<i64>,
    commit_began: Option<i64>,
    inserted: Option<i64>,
    updated: Option<i64>,
    overwritten: Option<i64>,
    #[serde(borrow)]
    columns: Vec<(&'a str, i64)>,
}

/// `None` unless it tells only of ordinary inserts, updates and deletes.
pub fn pack(mark: &Mark) -> Option<Vec<u8>> {
    // No `..`, so that nothing new in a mark can be forgotten here.
    let Mark {
        rank,
        since,
        ended,
        ended_in,
        commit,
        commit_began,
        inserted,
        updated,
        overwritten,
        columns,
        rewritten_columns,
        moved_parents,
        approved,
        rewritten: false,
        conclusion: Conclusion::None,
        end_evidence: EndEvidence::Logged,
        crowded: None,
        is_vague: false,
        settling: None,
    } = mark
    else {
        return None;
    };
    if !rewritten_columns.is_empty() || !moved_parents.is_empty() || !approved.is_empty() {
        return None;
    }
    let millis = |time: &Option<Timestamp>| time.map(|time| time.0);
    let packed = PackedMark {
        rank: *rank,
        since: since.0,
        ended: millis(ended),
        ended_in: *ended_in,
        commit: *commit,
        commit_began: millis(commit_began),
        inserted: millis(inserted),
        updated: millis(updated),
        overwritten: millis(overwritten),
        columns: columns.iter().map(|(column, time)| (column.as_str(), time.0)).collect(),
    };
    Some(packed::pack(&packed, BYTES))
}

/// `None` if the body is not packed.
pub fn unpack(body: &[u8]) -> Result<Option<Mark>> {
    let Some(packed) = packed::unpack::<PackedMark>(body)? else { return Ok(None) };
    let mut mark = Mark {
        rank: packed.rank,
        since: Timestamp(packed.since),
        ended: packed.ended.map(Timestamp),
        ended_in: packed.ended_in,
        commit: packed.commit,
        commit_began: packed.commit_began.map(Timestamp),
        inserted: packed.inserted.map(Timestamp),
        updated: packed.updated.map(Timestamp),
        overwritten: packed.overwritten.map(Timestamp),
        ..Mark::default()
    };
    for (column, time) in packed.columns {
        mark.columns.insert(column.to_owned(), Timestamp(time));
    }
    Ok(Some(mark))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::EntryBody;
    use morhub_schemas::to_json;

    #[test]
    fn the_packed_form_stays_as_it_is() {
        let mark = Mark::after(&[('d', 1), ('i', 2), ('x', 3), ('x', 4)]);
        let expected = "ff 00 00 0102 01000202 010a 0108 0104 0108 0106 01 0178 08";
        assert_eq!(hex::encode(mark.to_body()), expected.replace(' ', ""));
    }

    #[test]
    fn a_mark_comes_back_as_it_was_whether_or_not_it_can_be_packed() {
        for (story, is_packed) in [
            (&[('x', 1), ('y', 2), ('x', 3)][..], true),
            (&[('d', 1), ('i', 2)], true),
            (&[('d', 1), ('i', 1)], false),
        ] {
            let mark = Mark::after(story);
            assert_eq!(pack(&mark).is_some(), is_packed, "{story:?}");
            assert_eq!(to_json(&Mark::from_body(&mark.to_body()).unwrap()), to_json(&mark), "{story:?}");
        }
    }
}
