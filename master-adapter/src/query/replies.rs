//! Completes a reply in which a request still waited for its reservation.

use crate::Result;
use crate::store::Store;
use morhub_schemas::{RequestResult, Timestamp, Value};
use std::sync::Arc;

/// Puts the Results that have come since into a reply. Tells whether none of its requests waits any longer.
pub fn complete(store: &Store, reply: &mut Value, now: Timestamp) -> Result<bool> {
    let results = match reply {
        Value::Array(results) => Arc::make_mut(results),
        result => std::slice::from_mut(result),
    };
    for result in results {
        let Some((system, id)) = result["waiting"].as_str().zip(result["id"].as_str()) else { continue };
        let lost = || RequestResult::rejected(Some(id.to_owned()), "the request is no longer known");
        match store.results().find(system, id, now)?.unwrap_or_else(lost) {
            RequestResult { waiting: Some(_), .. } => return Ok(false),
            last => *result = morhub_schemas::json!(last),
        }
    }
    Ok(true)
}
