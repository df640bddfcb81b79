//! The way through one listing: whether to go on after a page, and whether it was whole in the end. Pure.

use super::completeness::Signs;
use morhub_schemas::config::Endpoint;
use morhub_schemas::{Digest, NativeId};
use reqwest::Url;
use std::collections::HashSet;

/// An API that filters after paging may give some pages in a row that bring nothing, but not this many.
const MAX_BARREN_PAGES: usize = 50;
const MAX_PAGES: usize = 10_000;

pub struct Page {
    pub url: Url,
    /// The keys of its rows, and how many rows have none.
    pub ids: Vec<NativeId>,
    pub keyless: usize,
    pub next: Option<Url>,
    /// `next` is only one number further, and not the API's word.
    pub is_counted: bool,
    pub signs: Signs,
}

#[derive(Default)]
pub struct Pages {
    pub seen: HashSet<NativeId>,
    pub keyless: usize,
    pub read: usize,
    /// How many pages had new rows, and how many in a row have had none.
    fruitful: usize,
    barren: usize,
    /// A row that moves may come twice, while another is missed. Both count, since the next listing mends that.
    received: usize,
    visited: HashSet<Url>,
    /// A hash of the keys on the last page.
    last_page: Digest,
    last_signs: Signs,
    /// Rows come and go meanwhile, so the least total that any page has given.
    total: Option<(String, u64)>,
    /// The map says that a total is not the number of rows.
    ignores_total: bool,
}

/// Why the pages that have been read are not all.
#[derive(Debug, PartialEq)]
pub enum Shortfall {
    More(String),
    /// This may be only because a row came or went while the API counted.
    Count(String),
}

impl Pages {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { ignores_total: endpoint.ignores_total, ..Self::default() }
    }

    /// Takes in a page's rows, and tells whether any was new.
    pub fn add_rows(&mut self, ids: &[NativeId], keyless: usize) -> bool {
        let known = self.seen.len();
        self.seen.extend(ids.iter().cloned());
        let is_news = self.seen.len() > known || self.read == 0;
        if is_news {
            self.received += ids.len() + keyless;
            self.keyless += keyless;
            self.fruitful += 1;
        }
        self.read += 1;
        is_news
    }

    /// Takes in a page, and returns the one to read next; or why the listing would never end.
    pub fn turn(&mut self, page: Page) -> Result<Option<Url>, String> {
        let is_empty = page.ids.is_empty() && page.keyless == 0;
        let is_news = self.add_rows(&page.ids, page.keyless) && !is_empty;
        self.barren = if is_news { 0 } else { self.barren + 1 };
        let repeats = !is_empty && !is_news && self.last_page == Digest::of(&page.ids);
        self.last_page = Digest::of(&page.ids);
        let is_first_visit = self.visited.insert(page.url.clone());
        if let Some((name, total)) = page.signs.total.clone()
            && (!is_empty || self.read == 1)
            && self.total.as_ref().is_none_or(|(_, least)| total < *least)
        {
            self.total = Some((name, total));
        }
        self.last_signs = page.signs;
        if is_empty {
            self.last_signs.forget_next();
        }

        let Some(next) = page.next else { return Ok(None) };
        if page.is_counted {
            if repeats || (is_empty && !self.last_signs.says_more()) {
                return Ok(None);
            }
        } else if !is_news && self.last_signs.says_last() {
            return Ok(None);
        } else if !is_news && next == page.url {
            if repeats && is_first_visit {
                return Err("its cursor leads to the same page again".into());
            }
            // The last page points at itself.
            self.last_signs.forget_next();
            return Ok(None);
        } else if next != page.url && self.visited.contains(&next) {
            return Err("its pages go round in a circle".into());
        }
        if self.barren >= MAX_BARREN_PAGES {
            return Err(format!("{MAX_BARREN_PAGES} pages in a row have brought no new row"));
        }
        if self.read >= MAX_PAGES {
            return Err(format!("it has over {MAX_PAGES} pages"));
        }
        Ok(Some(next))
    }

    /// The API has answered that there is no such page.
    pub fn end(&mut self) {
        self.last_signs.forget_next();
    }

    /// Whether the API has said in any way where its listing ends.
    pub fn has_spoken_of_end(&self) -> bool {
        self.read > 1 || self.last_signs.speaks_of_pages() || (!self.ignores_total && self.total.is_some())
    }

    /// Why the listing is not whole, if its last page has been read.
    pub fn shortfall(&self) -> Option<Shortfall> {
        if let Some(sign) = self.last_signs.of_more(self.fruitful) {
            return Some(Shortfall::More(sign));
        }
        match &self.total {
            Some((name, total)) if !self.ignores_total && *total > self.received as u64 => {
                Some(Shortfall::Count(format!("`{name}` is {total}, but {} rows came", self.received)))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use morhub_schemas::{Value, json};
    use reqwest::header::HeaderMap;

    /// Follows the cursors that `api` gives with the rows of each page, and says how that ends.
    fn walk(api: impl Fn(usize) -> (Vec<usize>, Option<usize>, Value)) -> String {
        let url = |cursor: usize| Url::parse(&format!("http://api.test/t?{cursor}")).unwrap();
        let mut pages = Pages::default();
        let mut at = url(0);
        loop {
            let (rows, next, reply) = api(at.query().unwrap().parse().unwrap());
            let ids = rows.iter().map(|id| NativeId(id.to_string())).collect();
            let signs = Signs::of(&reply, &HeaderMap::new(), None, None);
            match pages.turn(Page { url: at, ids, keyless: 0, next: next.map(url), is_counted: false, signs })
            {
                Ok(Some(next)) => at = next,
                Ok(None) => return format!("{} rows, {:?}", pages.seen.len(), pages.shortfall()),
                Err(cause) => return cause,
            }
        }
    }

    #[test]
    fn whole_listings_raise_no_alarm() {
        let plain = |n| (vec![n], (n < 2).then_some(n + 1), json!({ "total": 3 }));
        let last_points_at_itself = |n: usize| (vec![n], Some((n + 1).min(2)), json!({ "next": "x" }));
        let some_are_empty =
            |n| (Vec::from_iter((n % 5 == 0).then_some(n)), (n < 10).then_some(n + 1), json!({}));
        let cursor_outlasts_rows =
            |n| (Vec::from_iter((n < 3).then_some(n)), Some(n + 1), json!({ "has_more": n < 2 }));
        let grows_meanwhile = |n| (vec![n], (n < 2).then_some(n + 1), json!({ "total": 3 + n }));
        let ends = [
            walk(plain),
            walk(last_points_at_itself),
            walk(some_are_empty),
            walk(cursor_outlasts_rows),
            walk(grows_meanwhile),
        ];
        assert_eq!(ends, ["3 rows, None"; 5]);
    }

    #[test]
    fn short_and_endless_listings_are_named() {
        for (end, words) in [
            (walk(|_| (vec![1], None, json!({ "has_more": true }))), "`has_more` is true"),
            (walk(|_| (vec![1], None, json!({ "total": 9 }))), "`total` is 9, but 1 rows came"),
            (walk(|_| (vec![1, 2], Some(2), json!({}))), "same page again"),
            (walk(|n| (vec![n], Some((n + 1) % 3), json!({}))), "circle"),
            (walk(|n| (vec![1], Some(n + 1), json!({}))), "no new row"),
            (walk(|n| (vec![n], Some(n + 1), json!({}))), "over 10000 pages"),
        ] {
            assert!(end.contains(words), "{end}");
        }
    }
}
