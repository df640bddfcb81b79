//! What a page of a listing says of the rest, under the names that APIs commonly use. Pure.

use crate::connectors::rest::http::plain_name;
use morhub_schemas::Value;
use reqwest::header::HeaderMap;

/// Names are compared in lower case, and by their letters alone.
const TRUE_IF_MORE: [&str; 10] = [
    "hasmore",
    "hasmoreresults",
    "hasnext",
    "hasnextpage",
    "more",
    "moreresults",
    "morerecords",
    "moreitemsincollection",
    "truncated",
    "istruncated",
];
const TRUE_IF_LAST: [&str; 6] = ["last", "islast", "lastpage", "islastpage", "done", "endofstream"];
const NEXT: [&str; 13] = [
    "next",
    "nextpage",
    "nextcursor",
    "nexttoken",
    "nextpagetoken",
    "nexturl",
    "nextpageurl",
    "nextlink",
    "nextoffset",
    "nextrecordsurl",
    "odatanextlink",
    "continuationtoken",
    "xnextpage",
];
const TOTAL: [&str; 13] = [
    "total",
    "totalcount",
    "totalitems",
    "totalresults",
    "totalrecords",
    "totalentries",
    "totalelements",
    "totalsize",
    "odatacount",
    "xtotal",
    "xtotalcount",
    "xwptotal",
    "contentrange",
];
const PAGES: [&str; 5] = ["totalpages", "pagecount", "lastpage", "xtotalpages", "xwptotalpages"];
/// The objects in a reply that speak of the listing, and not of something else that comes with it.
const ENVELOPES: [&str; 11] = [
    "meta",
    "metadata",
    "responsemetadata",
    "additionaldata",
    "info",
    "page",
    "pages",
    "pageinfo",
    "paging",
    "pagination",
    "links",
];

/// What one page says of the pages after it. Each sign is kept with its name in the reply, for messages.
#[derive(Clone, Default)]
pub struct Signs {
    more: Option<String>,
    says_last: bool,
    next: Option<String>,
    /// The reply has a key for the next page, whether or not there is one.
    knows_next: bool,
    pub total: Option<(String, u64)>,
    pages: Option<(String, u64)>,
}

/// A number may come as text, as in a header. `Content-Range` has it after a slash.
fn whole_number(value: &Value) -> Option<u64> {
    match value {
        Value::String(text) => text.rsplit('/').next()?.trim().parse().ok(),
        other => other.as_u64(),
    }
}

fn leads_on(next: &Value) -> bool {
    match next {
        Value::Null | Value::Array(_) => false,
        Value::Bool(is_set) => *is_set,
        Value::Number(_) => next.as_u64().is_some_and(|number| number > 0),
        Value::String(text) => !["", "0", "-1"].contains(&text.as_str()),
        Value::Object(parts) => parts.values().any(leads_on),
    }
}

impl Signs {
    /// `items` is the map's key of that name, and `row` one of the page's rows.
    pub fn of(reply: &Value, headers: &HeaderMap, items: Option<&str>, row: Option<&Value>) -> Self {
        let mut signs = Self::default();
        signs.search(reply, &Vec::from_iter(items.unwrap_or_default().split('.')));
        // Beside rows that each have a `total`, one for the listing is their sum.
        if let Some((name, _)) = &signs.total
            && row.is_some_and(|row| row.get(name).is_some())
        {
            signs.total = None;
        }
        for (name, value) in headers {
            signs.note(name.as_str(), &value.to_str().unwrap_or_default().into());
        }
        signs
    }

    fn search(&mut self, envelope: &Value, way_to_items: &[&str]) {
        let Some(entries) = envelope.as_object() else { return };
        for (name, value) in entries.iter() {
            self.note(name, value);
            if way_to_items.contains(&name.as_str()) || ENVELOPES.contains(&plain_name(name).as_str()) {
                self.search(value, way_to_items);
            }
        }
    }

    fn note(&mut self, name: &str, value: &Value) {
        let plain = plain_name(name);
        let is_one_of = |names: &[&str]| names.contains(&plain.as_str());
        if let Some(is_true) = value.as_bool()
            && (is_one_of(&TRUE_IF_MORE) || is_one_of(&TRUE_IF_LAST))
        {
            if is_true == is_one_of(&TRUE_IF_MORE) {
                self.more = Some(format!("`{name}` is {is_true}"));
            } else {
                self.says_last = true;
            }
        }
        self.knows_next |= is_one_of(&NEXT);
        if is_one_of(&NEXT) && leads_on(value) {
            self.next = Some(format!("it has `{name}`"));
        }
        let Some(number) = whole_number(value) else { return };
        // Beside a total, a count is that of one page.
        if is_one_of(&TOTAL) || (plain == "count" && self.total.is_none()) {
            self.total = Some((name.to_owned(), number));
        }
        if is_one_of(&PAGES) {
            self.pages = Some((name.to_owned(), number));
        }
    }

    pub fn note_next_link(&mut self) {
        self.next = Some("it has a `Link` header to the next page".to_owned());
    }

    /// Many APIs name a next page even after the last row, so that alone says nothing once it has been followed.
    pub fn forget_next(&mut self) {
        self.next = None;
    }

    pub fn speaks_of_pages(&self) -> bool {
        self.says_last || self.knows_next || self.pages.is_some()
    }

    pub fn says_last(&self) -> bool {
        self.says_last
    }

    pub fn says_more(&self) -> bool {
        self.more.is_some()
    }

    /// What shows that there is more, if these are the signs on the last page and so many pages had new rows.
    pub fn of_more(&self, pages: usize) -> Option<String> {
        if self.more.is_some() || self.says_last {
            return self.more.clone();
        }
        match &self.pages {
            Some((name, count)) if pages == 1 && *count > 1 => Some(format!("`{name}` is {count}")),
            _ => self.next.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::json;

    fn signs(reply: &Value) -> Signs {
        Signs::of(reply, &HeaderMap::new(), Some("data.rows"), Some(&json!({ "id": 1, "count": 3 })))
    }

    #[test]
    fn a_page_that_says_there_is_more_is_told_from_a_last_one() {
        for (reply, expected) in [
            (json!({ "has_more": true }), true),
            (json!({ "data": { "pageInfo": { "hasNextPage": true } } }), true),
            (json!({ "paging": { "next": { "after": "x" } } }), true),
            (json!({ "_links": { "next": { "href": "/t?page=2" } } }), true),
            (json!({ "@odata.nextLink": "/t?skip=2" }), true),
            (json!({ "last": false }), true),
            (json!({ "meta": { "total_pages": 3 } }), true),
            (json!({ "has_more": false, "links": { "next": "/t?after=9" } }), false),
            (json!({ "next": null, "next_cursor": "", "next_page": 0 }), false),
            (json!({ "links": { "next": { "href": null } }, "last_page": 1 }), false),
            (json!({ "plan": { "next": "gold", "more": true } }), false),
            (json!({ "data": { "rows": [{ "next": 2, "has_more": true }], "last": 20 } }), false),
            (json!([{ "next": 2 }]), false),
        ] {
            assert_eq!(signs(&reply).of_more(1).is_some(), expected, "{reply}");
        }
    }

    #[test]
    fn a_total_is_one_of_rows() {
        for (reply, expected) in [
            (json!({ "meta": { "totalCount": 50, "count": 20 } }), Some(50)),
            (json!({ "total": "50" }), Some(50)),
            (json!({ "total": 12.5 }), None),
            (json!({ "count": 900 }), None),
            (json!({ "quota": { "total": 5000 } }), None),
        ] {
            assert_eq!(signs(&reply).total.map(|(_, total)| total), expected, "{reply}");
        }
    }
}
