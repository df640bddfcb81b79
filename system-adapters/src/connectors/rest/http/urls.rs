//! The URLs of a map's rows, under the API's `base`. Pure.

use crate::mapping::Table;
use morhub_schemas::NativeId;
use reqwest::Url;

/// Where the rows of a map's `path` are created. The query of `path` is for the listing alone.
pub fn collection(base: &Url, path: &str) -> Url {
    let path = path.split_once('?').map_or(path, |(path, _)| path);
    let mut url = base.clone();
    url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
    url
}

pub fn listing(base: &Url, path: &str) -> Url {
    let mut queries = Vec::new();
    queries.extend(path.split_once('?').map(|(_, query)| query));
    queries.extend(base.query());
    let query = queries.join("&");
    let mut url = collection(base, path);
    url.set_query(if query.is_empty() { None } else { Some(&query) });
    url
}

/// `None` for a key that no URL can hold.
pub fn row(base: &Url, table: &Table, id: &NativeId) -> Option<Url> {
    let mut segments = id.parts(table.key_len)?;
    if segments.iter().any(|part| ["", ".", ".."].contains(&part.as_str())) {
        return None;
    }
    let mut url = collection(base, &table.name);
    if url.path().ends_with('/') {
        segments.push(String::new());
    }
    url.path_segments_mut().ok()?.pop_if_empty().extend(segments);
    Some(url)
}

/// A `link` that the API has given in its reply to `from`, unless it leads to another origin: the credentials would go
/// there too.
pub fn follow(base: &Url, from: &Url, link: &str) -> Result<Url, String> {
    match from.join(link) {
        Ok(url) if url.origin() == base.origin() => Ok(url),
        _ => Err(format!(
            "{} points to another origin, which is not followed; set `url` to the API's own address",
            from.path()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::people;

    fn url(text: &str) -> Url {
        Url::parse(text).unwrap()
    }

    #[test]
    fn the_query_of_a_path_is_for_the_listing_alone() {
        for (base, path, expected_collection, expected_listing) in [
            ("http://api.test", "/t", "/t", "/t"),
            ("http://api.test/v1/", "t?limit=9", "/v1/t", "/v1/t?limit=9"),
            ("http://api.test?key=k", "/t?limit=9", "/t?key=k", "/t?limit=9&key=k"),
        ] {
            assert_eq!(
                collection(&url(base), path).as_str(),
                format!("http://api.test{expected_collection}")
            );
            assert_eq!(listing(&url(base), path).as_str(), format!("http://api.test{expected_listing}"));
        }
    }

    #[test]
    fn a_key_stays_one_segment_of_a_path() {
        for (path, key, expected) in [
            ("/t", "7", Some("/t/7")),
            ("/t/", "7", Some("/t/7/")),
            ("/t", "a/b", Some("/t/a%2Fb")),
            ("/t", "..", None),
            ("/t", "", None),
        ] {
            let mut table = people();
            table.name = path.to_owned();
            let found = row(&url("http://api.test"), &table, &NativeId::from_parts(vec![key.to_owned()]));
            assert_eq!(found.as_ref().map(Url::path), expected, "{key}");
        }
    }

    #[test]
    fn links_are_followed_only_within_the_origin() {
        let base = url("https://api.test/v1");
        for (link, expected) in [
            ("?page=2", true),
            ("https://api.test/v2", true),
            ("http://api.test/v1", false),
            ("//other.test/v1", false),
        ] {
            assert_eq!(follow(&base, &base, link).is_ok(), expected, "{link}");
        }
    }
}
