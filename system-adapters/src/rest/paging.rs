//! Reading a listing page by page.

use super::client::{Client, Reply};
use crate::mirror::document::pick;
use crate::{Error, Result};
use morhub_schemas::config::{Endpoint, Paging};
use morhub_schemas::{Value, text_of};
use reqwest::{Url, header};

fn with_param(url: &Url, name: &str, value: &str) -> Url {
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
fn check_spelling(reply: &Value, path: &str) -> Result<()> {
    let mut at = reply;
    for name in path.split('.') {
        let mut keys = at.as_object().into_iter().flat_map(|keys| keys.keys());
        match (at.get(name), keys.find(|key| key.len() > 4 && strsim::osa_distance(key, name) == 1)) {
            (Some(inner), _) => at = inner,
            (None, Some(key)) => {
                return Err(Error::Unavailable(format!(
                    "the reply has no {name:?} for `page.next`; did you mean `{key}`?"
                )));
            }
            (None, None) => break,
        }
    }
    Ok(())
}

pub fn items<'a>(reply: &'a Reply, url: &Url, endpoint: &Endpoint) -> Result<&'a [Value]> {
    let list = endpoint.items.as_ref().map_or(Some(&reply.json), |path| pick(&reply.json, path));
    list.and_then(Value::as_array).map(Vec::as_slice).filter(|_| reply.status.is_success()).ok_or_else(|| {
        let cause = match (&reply.json, reply.status) {
            (_, status) if !status.is_success() => format!("answers {status}; check `path`"),
            (Value::Object(keys), _) => format!(
                "gives no list there; set `items` to one of {}",
                Vec::from_iter(keys.keys().cloned()).join(", ")
            ),
            _ => "gives no JSON list".to_owned(),
        };
        Error::Unavailable(format!("GET {} {cause}", url.path()))
    })
}

/// The page after the one at `url`, if there is any. `is_news` says that this one had rows, and other ones than the last.
pub fn next(
    client: &Client,
    reply: &Reply,
    url: &Url,
    endpoint: &Endpoint,
    is_news: bool,
) -> Result<Option<Url>> {
    let Some(Paging { param, next, .. }) = &endpoint.page else {
        let links = reply.headers.get_all(header::LINK).iter().filter_map(|value| value.to_str().ok());
        return links.into_iter().find_map(next_link).map(|link| client.follow(url, link)).transpose();
    };
    let cursor = match (next, param) {
        (Some(path), _) => check_spelling(&reply.json, path)
            .map(|()| pick(&reply.json, path))?
            .filter(|value| !value.is_null() && **value != false && **value != "")
            .map(text_of),
        (None, param) => {
            let number = url
                .query_pairs()
                .find(|(name, _)| Some(name.as_ref()) == param.as_deref())
                .and_then(|(_, number)| number.parse::<u64>().ok());
            number.filter(|_| is_news).map(|number| (number + 1).to_string())
        }
    };
    let page = |cursor: String| match param
        .as_ref()
        .filter(|_| !cursor.starts_with("http://") && !cursor.starts_with("https://"))
    {
        Some(param) => Ok(with_param(url, param, &cursor)),
        None => client.follow(url, &cursor),
    };
    cursor.map(page).transpose()
}

/// The target of `rel="next"` in a Link header.
fn next_link(header: &str) -> Option<&str> {
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, values)| {
            name.trim().eq_ignore_ascii_case("rel")
                && values.split(['"', ' ', ',']).any(|value| value.eq_ignore_ascii_case("next"))
        })
    };
    header
        .split('<')
        .filter_map(|link| link.split_once('>'))
        .find(|(_, rest)| rest.split(';').any(is_next))
        .map(|(target, _)| target)
}
