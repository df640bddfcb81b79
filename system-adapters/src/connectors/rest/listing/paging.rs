//! Where the pages of a listing are, and the rows on each. An `Err` says what is wrong with a page.

use super::link_header;
use crate::connectors::mirror::document::pick;
use crate::connectors::rest::http::{Reply, urls};
use morhub_schemas::config::{Endpoint, Paging};
use morhub_schemas::{Value, text_of};
use reqwest::Url;

pub fn with_param(url: &Url, name: &str, value: &str) -> Url {
    let mut next = url.clone();
    next.query_pairs_mut()
        .clear()
        .extend_pairs(url.query_pairs().filter(|(other, _)| other != name))
        .append_pair(name, value);
    next
}

pub fn first(list: Url, endpoint: &Endpoint) -> Url {
    match &endpoint.page {
        Some(Paging { param: Some(param), next: None, start }) => {
            with_param(&list, param, &start.unwrap_or(1).to_string())
        }
        _ => list,
    }
}

/// Page 0, unless the map says where the count starts. Some APIs have one, and the others refuse it or repeat page 1.
pub fn zeroth(list: &Url, endpoint: &Endpoint) -> Option<Url> {
    match &endpoint.page {
        Some(Paging { param: Some(param), next: None, start: None }) => Some(with_param(list, param, "0")),
        _ => None,
    }
}

/// The last page may leave `next` out, so only a key that is one letter off shows that it is mistyped.
fn check_spelling(reply: &Value, path: &str) -> Result<(), String> {
    let mut at = reply;
    for name in path.split('.') {
        let mut keys = at.as_object().into_iter().flat_map(|keys| keys.keys());
        match (at.get(name), keys.find(|key| key.len() > 4 && strsim::osa_distance(key, name) == 1)) {
            (Some(inner), _) => at = inner,
            (None, Some(key)) => {
                return Err(format!("the reply has no {name:?} for `page.next`; did you mean `{key}`?"));
            }
            (None, None) => break,
        }
    }
    Ok(())
}

pub fn items<'a>(reply: &'a Reply, url: &Url, endpoint: &Endpoint) -> Result<&'a [Value], String> {
    if !reply.status.is_success() {
        return Err(format!("GET {} answers {}; check `path`", url.path(), reply.status));
    }
    let list = match &endpoint.items {
        Some(path) => pick(&reply.json, path),
        None => Some(&reply.json),
    };
    match (list, &reply.json) {
        (Some(Value::Array(items)), _) => Ok(items),
        (_, Value::Object(keys)) => Err(format!(
            "GET {} gives no list there; set `items` to one of {}",
            url.path(),
            Vec::from_iter(keys.keys().cloned()).join(", ")
        )),
        _ => Err(format!("GET {} gives no JSON list", url.path())),
    }
}

/// Whether pages go by their numbers, so that there always is a next one to ask for.
pub fn is_counted(endpoint: &Endpoint) -> bool {
    endpoint.page.as_ref().is_some_and(|page| page.next.is_none())
}

/// The page after the one at `url`, if there is any.
pub fn next(base: &Url, reply: &Reply, url: &Url, endpoint: &Endpoint) -> Result<Option<Url>, String> {
    let Some(Paging { param, next, .. }) = &endpoint.page else {
        return link_header::next(&reply.headers)?.map(|link| urls::follow(base, url, &link)).transpose();
    };
    let cursor = match next {
        Some(path) => {
            check_spelling(&reply.json, path)?;
            let cursor = pick(&reply.json, path);
            cursor
                .filter(|value| {
                    !value.is_null() && value.as_bool() != Some(false) && value.as_str() != Some("")
                })
                .map(text_of)
        }
        None => {
            let number = url.query_pairs().find(|(name, _)| Some(name.as_ref()) == param.as_deref());
            number.and_then(|(_, number)| number.parse::<u64>().ok()).map(|number| (number + 1).to_string())
        }
    };
    let Some(cursor) = cursor else { return Ok(None) };
    let is_url = cursor.starts_with("http://") || cursor.starts_with("https://");
    match param {
        Some(param) if !is_url => Ok(Some(with_param(url, param, &cursor))),
        _ => urls::follow(base, url, &cursor).map(Some),
    }
}
