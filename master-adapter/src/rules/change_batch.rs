//! Reads the requests in a change batch. Pure.

use morhub_schemas::{Request, json};

/// A request that this version has made, and that has a value which cannot be read.
pub struct Unreadable<'a> {
    pub text: &'a str,
    pub cause: String,
}

/// The elements of a change batch; `None` if another version of morhub has made it.
pub fn read(requests: &str) -> Option<Vec<Result<Request, Unreadable<'_>>>> {
    if let Ok(all) = serde_json::from_str::<Vec<Request>>(requests) {
        return Some(all.into_iter().map(Ok).collect());
    }
    if !requests.starts_with('[') {
        return None;
    }
    let mut items = Vec::new();
    for text in json::parts(requests).ok()? {
        match serde_json::from_str(text) {
            Ok(request) => items.push(Ok(request)),
            Err(error) if has_another_shape(&error) => return None,
            Err(error) => items.push(Err(Unreadable { text, cause: error.to_string() })),
        }
    }
    Some(items)
}

/// Whether the keys and types are not those of this version, which no row's values can bring about. serde_json tells
/// that only by its message.
fn has_another_shape(error: &serde_json::Error) -> bool {
    let message = error.to_string();
    let starts = ["unknown field", "unknown variant", "missing field", "invalid type", "invalid length"];
    starts.iter().any(|start| message.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_spoils_its_request_and_another_shape_the_whole_change_batch() {
        for (requests, expected) in [
            (r#"[{"type":"a"},{"type":"b"}]"#, Some(vec![true, true])),
            (r#"[{"type":"a"},{"type":"b","record":"none"}]"#, Some(vec![true, false])),
            (r#"[{"type":"a"},{"type":"b","novelty":1}]"#, None),
            (r#"[{"type":"a"},{}]"#, None),
            (r#"{"type":"a"}"#, None),
        ] {
            let readable = read(requests).map(|items| Vec::from_iter(items.iter().map(Result::is_ok)));
            assert_eq!(readable, expected, "{requests}");
        }
    }
}
