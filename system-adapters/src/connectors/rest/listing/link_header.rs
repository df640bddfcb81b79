//! Finds the next page in a reply's Link headers. One that is missed would pass for the end of the listing.
//!
//! APIs stray from RFC 8288, and the crates for it then refuse the whole header, or cut its URL at a comma.

use reqwest::header::{HeaderMap, LINK};

/// The target of `rel="next"`. An `Err` says why it cannot be read.
pub fn next(headers: &HeaderMap) -> Result<Option<String>, String> {
    for header in headers.get_all(LINK) {
        if let Some(target) = next_in(&String::from_utf8_lossy(header.as_bytes()))? {
            return Ok(Some(target.to_owned()));
        }
    }
    Ok(None)
}

fn next_in(header: &str) -> Result<Option<&str>, String> {
    let mut target = None;
    let mut rest = header;
    while !rest.is_empty() {
        if let Some((url, after)) = rest.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
            target = Some(url);
            rest = after;
        } else if let Some(after) = rest.strip_prefix(',') {
            target = None;
            rest = after;
        } else if let Some(after) = rest.strip_prefix([';', '<']) {
            rest = after;
        } else {
            let Some(end) = end_of_parameter(rest) else {
                return if rest.to_ascii_lowercase().contains("next") { Err(unreadable()) } else { Ok(None) };
            };
            let (parameter, after) = rest.split_at(end);
            if is_rel_next(parameter) {
                let readable = target.filter(|url| !url.contains(char::REPLACEMENT_CHARACTER));
                return readable.map(Some).ok_or_else(unreadable);
            }
            rest = after;
        }
    }
    Ok(None)
}

fn unreadable() -> String {
    "a Link header names a next page, and cannot be read; set `page`".to_owned()
}

/// Where the first separator outside double quotes is, or else the end. `None` if a quote is never closed.
fn end_of_parameter(text: &str) -> Option<usize> {
    let mut is_quoted = false;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => drop(characters.next()),
            ';' | ',' | '<' if !is_quoted => return Some(at),
            _ => {}
        }
    }
    if is_quoted { None } else { Some(text.len()) }
}

fn is_rel_next(parameter: &str) -> bool {
    // A bare word is what is left of an unquoted list such as `rel=last,next`.
    let (name, relations) = parameter.split_once('=').unwrap_or(("rel", parameter));
    name.trim().eq_ignore_ascii_case("rel")
        && relations.split(['"', '\'', ' ', '\t', ',']).any(|relation| relation.eq_ignore_ascii_case("next"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use reqwest::header::HeaderValue;

    fn next_of(header: &str) -> Result<Option<String>, String> {
        next(&HeaderMap::from_iter([(LINK, HeaderValue::from_bytes(header.as_bytes()).unwrap())]))
    }

    #[test]
    fn the_next_link_is_found_however_it_is_spelled() {
        for (header, expected) in [
            (r#"</t?page=1>; rel="prev", </t?page=3>; rel="next""#, Some("/t?page=3")),
            ("</t?page=3>;REL=Next", Some("/t?page=3")),
            (r#"</t?page=3>; rel="next last""#, Some("/t?page=3")),
            (r#"</t?fields=a,b&all>; rel="next""#, Some("/t?fields=a,b&all")),
            ("</t?page=3>; rel='next'", Some("/t?page=3")),
            (r#"</t?page=3> rel="next""#, Some("/t?page=3")),
            (r#"</t?page=3>; rel = "next"; type=application/json;,"#, Some("/t?page=3")),
            (r#"</api>; rel=https://example.com/api, </t?page=3>; rel="next""#, Some("/t?page=3")),
            (r#"</t?q=Tromsø>; title="Næste"; rel="next""#, Some("/t?q=Tromsø")),
            (r#"</t?page=3>; title="<b>, \"; c"; rel="next""#, Some("/t?page=3")),
            (r#"</t?page=9>; title="a; rel=next", </t?page=3>; rel="next""#, Some("/t?page=3")),
            ("</_next/a.woff2>; rel=preload; type=font/woff2; crossorigin", None),
            (r#"</t?page=9>; rel="last"; title="next""#, None),
            ("<", None),
        ] {
            assert_eq!(next_of(header), Ok(expected.map(str::to_owned)), "{header}");
        }
    }

    #[test]
    fn a_next_link_that_cannot_be_read_is_an_error() {
        for header in [
            "/t?page=3; rel=next",
            "</t?page=1>; rel=prev, /t?page=3; rel=next",
            "</t; rel=next",
            "</t>; rel=last,next",
            r#"</t>; title=5"; rel="next""#,
            r#"</t>; title="C:\"; rel="next""#,
            r#"</t?page=1>; rel="prev, </t?page=3>; rel="next""#,
        ] {
            assert!(next_of(header).unwrap_err().contains("Link header"), "{header}");
        }
        let latin_1 = HeaderValue::from_bytes(b"</t?q=Troms\xF8>; rel=next").unwrap();
        assert!(next(&HeaderMap::from_iter([(LINK, latin_1)])).is_err());
    }
}
