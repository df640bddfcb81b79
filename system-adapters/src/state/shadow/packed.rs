//! A packed shadow. See [`crate::state::packed`].

use super::{Fields, Shadow, Standing};
use crate::Result;
use crate::state::field_shadow::PackedField;
use crate::state::packed;
use morhub_schemas::{Digest, RecordId, Sequence, Timestamp, is_default};
use morhub_xref::MatchKey;
use serde::{Deserialize, Serialize};

/// Room for all but the fields, and for each of those, which most shadows do not outgrow.
const HEAD_BYTES: usize = 80;
const FIELD_BYTES: usize = 48;

#[derive(Serialize, Deserialize)]
struct PackedShadow<'a> {
    record: Option<[u8; 16]>,
    born: i64,
    first: i64,
    soft_deleted: bool,
    modified_digest: Option<Digest>,
    modified_time: i64,
    committed: i64,
    #[serde(borrow)]
    keys: Vec<&'a str>,
    #[serde(borrow)]
    fields: Vec<(&'a str, PackedField<'a>)>,
}

/// `None` unless it is an ordinary shadow.
pub fn pack(shadow: &Shadow) -> Option<Vec<u8>> {
    // No `..`, so that nothing new in a shadow can be forgotten here.
    let Shadow {
        record,
        born,
        first,
        soft_deleted,
        modified_digest,
        modified_time,
        committed,
        keys,
        fields,
        former_keys,
        former_ids,
        standing: Standing::Linked,
        former_record: None,
        displaced: false,
        is_unwatched: false,
        unseen_since: None,
        question: None,
        possible_row: None,
        is_own_insert: _,
    } = shadow
    else {
        return None;
    };
    if !former_keys.is_empty() || !former_ids.is_empty() {
        return None;
    }
    let packed = PackedShadow {
        record: record.map(|record| *record.as_bytes()),
        born: born.0,
        first: first.0,
        soft_deleted: *soft_deleted,
        modified_digest: (!is_default(modified_digest)).then_some(*modified_digest),
        modified_time: modified_time.0,
        committed: committed.0,
        keys: keys.iter().map(|key| key.0.as_str()).collect(),
        fields: fields.iter().map(|(property, field)| (property, PackedField::of(field))).collect(),
    };
    Some(packed::pack(&packed, HEAD_BYTES + packed.fields.len() * FIELD_BYTES))
}

/// `None` if the body is not packed.
pub fn unpack(body: &[u8]) -> Result<Option<Shadow>> {
    let Some(packed) = packed::unpack::<PackedShadow>(body)? else { return Ok(None) };
    let mut fields = Fields::with_capacity(packed.fields.len());
    for (property, field) in packed.fields {
        fields.push(property, field.unpack()?);
    }
    Ok(Some(Shadow {
        record: packed.record.map(RecordId::from_bytes),
        born: Sequence(packed.born),
        first: Sequence(packed.first),
        soft_deleted: packed.soft_deleted,
        modified_digest: packed.modified_digest.unwrap_or_default(),
        modified_time: Timestamp(packed.modified_time),
        committed: Timestamp(packed.committed),
        keys: packed.keys.into_iter().map(|key| MatchKey(key.to_owned())).collect(),
        fields,
        ..Shadow::default()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::EntryBody;
    use morhub_schemas::to_json;

    const ORDINARY: &str = r#"{"record":"01900000-0000-7000-8000-000000000001","born":5,"first":3,"buried":true,
        "stamp":"AAAAAAAAAAk","stamp_time":70,"committed":80,"keys":["k"],"fields":{
        "city":{"m":"AAAAAAAAAAE","s":"AAAAAAAAAAI","a":"AAAAAAAAAAM","t":90,"p":6,"r":"7","b":["AAAAAAAAAAQ"],
            "stamp":"AAAAAAAAAAU"},
        "zip":{"m":"AAAAAAAAAAE","s":"AAAAAAAAAAI","a":"AAAAAAAAAAM","exact":[null]}}}"#;

    #[test]
    fn the_packed_form_stays_as_it_is() {
        let body = Shadow::from_body(ORDINARY.as_bytes()).unwrap().to_body();
        let zip = r#"{"m":"AAAAAAAAAAE","s":"AAAAAAAAAAI","a":"AAAAAAAAAAM","exact":[null]}"#;
        let expected = [
            "ff 01 01900000000070008000000000000001 0a 06 01 01 0000000000000009 8c01 a001 01 016b 02",
            "0463697479 00 0000000000000001 0000000000000002 0000000000000003 b401 0c 01 0000000000000004",
            "01 0137 00 01 0000000000000005",
            "037a6970 01 46",
            &hex::encode(zip),
        ];
        assert_eq!(hex::encode(body), expected.concat().replace(' ', ""));
    }

    #[test]
    fn a_shadow_comes_back_as_it_was_whether_or_not_it_can_be_packed() {
        for (more, is_packed) in [
            ("", true),
            (r#""standing":"Left","#, false),
            (r#""former_ids":["1"],"#, false),
            (r#""former_keys":["j"],"#, false),
            (r#""displaced":true,"#, false),
        ] {
            let shadow = Shadow::from_body(format!("{{{more}{}", &ORDINARY[1..]).as_bytes()).unwrap();
            assert_eq!(pack(&shadow).is_some(), is_packed, "{more}");
            assert_eq!(to_json(&Shadow::from_body(&shadow.to_body()).unwrap()), to_json(&shadow), "{more}");
        }
    }

    #[test]
    fn a_body_that_is_cut_or_lengthened_is_damaged() {
        let body = Shadow::from_body(ORDINARY.as_bytes()).unwrap().to_body();
        assert!((0..body.len()).all(|length| Shadow::from_body(&body[..length]).is_err()));
        assert!(Shadow::from_body(&[&body[..], &[0]].concat()).is_err());
    }
}
