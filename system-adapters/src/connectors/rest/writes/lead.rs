//! Which key the reply to a create gives for the new row, and how firmly. Pure.

use crate::connectors::mirror::document;
use crate::connectors::rest::doubts::doubt::{Lead, Weight};
use crate::connectors::rest::http::Reply;
use crate::connectors::rest::resource::id_in;
use crate::mapping::Table;
use morhub_schemas::{NativeId, Value};
use percent_encoding::percent_decode_str;
use reqwest::{StatusCode, Url, header};

/// The key at the end of a reply's `Location`.
enum Location {
    /// The URL is that of a row of the table.
    Row(NativeId),
    /// The URL may be that of a job.
    Elsewhere(NativeId),
}

fn location(reply: &Reply, collection: &Url) -> Option<Location> {
    let url = collection.join(reply.header(header::LOCATION)?).ok()?;
    let (parent, last) = url.path().trim_end_matches('/').rsplit_once('/')?;
    let id = NativeId::from_parts(vec![percent_decode_str(last).decode_utf8_lossy().into_owned()]);
    let is_row = parent.rsplit('/').next() == collection.path().trim_end_matches('/').rsplit('/').next();
    Some(if is_row { Location::Row(id) } else { Location::Elsewhere(id) })
}

/// The key that a new row may have: from the reply's body, or its `Location`, or else as it was sent.
pub fn lead(table: &Table, sent: &[(String, Value)], reply: &Reply, collection: &Url) -> Option<Lead> {
    let mut weight = match reply.status {
        StatusCode::CREATED => Weight::Created,
        StatusCode::ACCEPTED => Weight::Mentioned,
        _ => Weight::Answered,
    };
    let mut key = document::with_values(Value::Null, sent);
    let mut is_in_body = false;
    for column in table.key() {
        if let Some(part) = document::pick(&reply.json, &column.name).filter(|part| !part.is_null()) {
            document::place(&mut key, &column.name, part.clone());
            is_in_body = true;
        }
    }
    let location = if table.key_len == 1 { location(reply, collection) } else { None };
    let id = match location {
        Some(Location::Row(id)) => id,
        Some(Location::Elsewhere(id)) if !is_in_body => {
            weight = Weight::Mentioned;
            id
        }
        _ => id_in(table, &key)?,
    };
    Some(Lead { id, weight })
}

#[cfg(test)]
mod tests {
    use super::Weight::{Answered, Created, Mentioned};
    use super::*;
    use crate::mapping::example::people;
    use morhub_schemas::json;

    #[test]
    fn a_rows_url_goes_before_the_body_and_the_body_before_any_other_url() {
        let collection = Url::parse("http://api.test/people").unwrap();
        for (status, location, body, expected) in [
            (201, None, json!({ "id": 7 }), Some(("7", Created))),
            (200, None, json!({ "id": 7 }), Some(("7", Answered))),
            (202, None, json!({ "id": 7 }), Some(("7", Mentioned))),
            (201, Some("/people/8"), json!({ "id": 7 }), Some(("8", Created))),
            (201, Some("/jobs/8"), json!({ "id": 7 }), Some(("7", Created))),
            (201, Some("/jobs/8"), json!({}), Some(("8", Mentioned))),
            (201, None, json!({ "id": null }), None),
        ] {
            let mut reply = Reply::example(status, body);
            if let Some(location) = location {
                reply.headers.insert(header::LOCATION, location.parse().unwrap());
            }
            let lead = lead(&people(), &[], &reply, &collection);
            assert_eq!(
                lead.as_ref().map(|lead| (lead.id.0.as_str(), lead.weight)),
                expected,
                "{status} {location:?}"
            );
        }
    }
}
