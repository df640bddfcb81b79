//! One listing from its first page to its end, a request at a time: the pages, then the rows that need their own GET,
//! then the search for rows beyond it.

use super::caps::{Cap, Search, Searched};
use super::completeness::Signs;
use super::link_header;
use super::pages::{Page, Pages, Shortfall};
use super::paging;
use super::rows::{self, Unsure};
use super::vanished::Vanished;
use crate::Result;
use crate::connectors::rest::history::lag::Moment;
use crate::connectors::rest::http::Fault;
use crate::connectors::rest::resource::{Resource, id_in};
use reqwest::{StatusCode, Url};

pub struct Walk {
    began: Moment,
    next: Option<Url>,
    /// A page to try after all others.
    zeroth: Option<Url>,
    pages: Pages,
    /// The listing before this one had fewer rows than its total said.
    is_recount: bool,
    /// The rows to ask about one by one.
    unsure: Vec<Unsure>,
    /// All pages have come, and `unsure` has the rows that were not listed, too.
    is_whole: bool,
    search: Search,
}

pub enum Step {
    Next,
    Done,
    Trouble(String),
}

impl Walk {
    pub fn begin(resource: &Resource) -> Self {
        let endpoint = &resource.table.map.endpoint;
        let url = resource.listing_url();
        Self {
            began: resource.moment(),
            zeroth: paging::zeroth(&url, endpoint),
            next: Some(paging::first(url, endpoint)),
            pages: Pages::new(endpoint),
            is_recount: false,
            unsure: Vec::new(),
            is_whole: false,
            search: Search::default(),
        }
    }

    pub fn began(&self) -> Moment {
        self.began
    }

    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    /// Makes at most one request.
    pub fn advance(
        &mut self,
        resource: &mut Resource,
        vanished: &mut Vanished,
        searched: &mut Option<Searched>,
    ) -> Result<Step, Fault> {
        if self.next.is_none() {
            self.next = self.zeroth.take();
        }
        if let Some(url) = self.next.clone() {
            return match self.read_page(resource, &url, vanished) {
                Ok(()) => Ok(Step::Next),
                Err(Fault::Failed(cause)) => Ok(Step::Trouble(cause)),
                Err(fault) => Err(fault),
            };
        }
        if !self.is_whole {
            return Ok(self.check_whole(resource)?);
        }
        if let Some(unsure) = self.unsure.last() {
            rows::check(resource, unsure, self.began)?;
            self.unsure.pop();
            return Ok(Step::Next);
        }
        Ok(match self.search.advance(resource, &self.pages, searched)? {
            Cap::None => Step::Done,
            Cap::Open => Step::Next,
            Cap::Recount(search) => {
                *self = Self { search, ..Self::begin(resource) };
                Step::Next
            }
            Cap::Found(cause) => Step::Trouble(cause),
        })
    }

    fn read_page(
        &mut self,
        resource: &mut Resource,
        url: &Url,
        vanished: &mut Vanished,
    ) -> Result<(), Fault> {
        let table = resource.table;
        let endpoint = &table.map.endpoint;
        let moment = resource.moment();
        let has_read = self.pages.read > 0;
        let is_zeroth = paging::zeroth(url, endpoint).as_ref() == Some(url);
        let reply = resource.client.get(url)?;
        // Some APIs answer 404 for the page after the last.
        let is_past_end = reply.status == StatusCode::NOT_FOUND
            && paging::is_counted(endpoint)
            && (has_read || self.zeroth.is_some());
        if is_past_end || (is_zeroth && has_read && reply.status.is_client_error()) {
            self.next = None;
            if !is_zeroth {
                self.pages.end();
            }
            return Ok(());
        }
        let items = paging::items(&reply, url, endpoint).map_err(Fault::Failed)?;
        let mut ids = Vec::new();
        for item in items {
            let Some(id) = id_in(table, item).filter(|id| resource.row_url(id).is_some()) else {
                continue;
            };
            vanished.note_listed(table, &id);
            self.unsure.extend(rows::take_listed(resource, &id, item, moment)?);
            ids.push(id);
        }
        let keyless = items.len() - ids.len();
        if is_zeroth {
            self.pages.add_rows(&ids, keyless);
            self.next = None;
            return Ok(());
        }
        let mut signs = Signs::of(&reply.json, &reply.headers, endpoint.items.as_deref(), items.first());
        if link_header::next(&reply.headers) != Ok(None) {
            signs.note_next_link();
        }
        let next = paging::next(resource.client.base(), &reply, url, endpoint).map_err(Fault::Failed)?;
        let page =
            Page { url: url.clone(), ids, keyless, next, is_counted: paging::is_counted(endpoint), signs };
        self.next = self.pages.turn(page).map_err(|cause| {
            Fault::Failed(format!(
                "the listing does not end: {cause}; check `page`, or ask for larger pages in `path`"
            ))
        })?;
        Ok(())
    }

    /// After the last page.
    fn check_whole(&mut self, resource: &mut Resource) -> Result<Step> {
        match self.pages.shortfall() {
            None => {}
            Some(Shortfall::Count(_)) if !self.is_recount => {
                *self = Self { is_recount: true, ..Self::begin(resource) };
                return Ok(Step::Next);
            }
            Some(Shortfall::Count(sign)) => {
                return Ok(Step::Trouble(format!(
                    "the listing is incomplete: {sign}; set `page` so that it reaches them all, or `total = false` if \
                     that number counts something else"
                )));
            }
            Some(Shortfall::More(sign)) => {
                return Ok(Step::Trouble(format!(
                    "the listing is incomplete: on its last page, {sign}; set `page` so that it reaches the rest"
                )));
            }
        }

        let unlisted = rows::unlisted_rows(resource, &self.pages.seen)?;
        self.unsure.extend(unlisted.into_iter().map(Unsure::Unlisted));
        self.is_whole = true;
        Ok(Step::Next)
    }
}
