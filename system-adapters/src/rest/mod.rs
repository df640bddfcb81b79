//! A REST API as a system: listing its rows into the copy, and making sure of each that has gone.

mod client;
mod intents;
mod paging;
mod write;

use crate::connector::{Fetched, Transact, Unfinished, Write, Written};
use crate::mapping::Table;
use crate::mirror::{Local, Source, document};
use crate::{Error, Result};
use client::{Client, Fault, Reply};
use intents::Intents;
use morhub_schemas::config::Api;
use morhub_schemas::{Digest, NativeId, Timestamp, Value};
use reqwest::{Method, StatusCode, Url};
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

/// A transaction starts no more requests after this long.
const BUDGET: Duration = Duration::from_secs(2);
/// For this long after a write, a listing may still show the row as it was.
const LAG_MILLIS: i64 = 600_000;

pub struct Rest {
    client: Client,
    intents: Intents,
    /// The last intent that the open transaction knows of.
    intended: Option<u64>,
    /// There may be intents of a transaction that did not end.
    is_suspect: bool,
    /// The creates whose rows have turned up.
    found: Vec<Unfinished>,
    began: Instant,
    /// By type.
    listings: HashMap<String, Listing>,
    /// The rows whose GET has said that they are gone, and whether they have been listed since.
    vanished: HashMap<String, bool>,
    /// The types that a scratch copy has been given. Listing one again would undo what was pretended.
    shown: HashSet<String>,
    /// A value that has been seen in each column, by type.
    samples: HashMap<String, HashMap<String, Value>>,
}

#[derive(Default)]
struct Listing {
    next: Option<Url>,
    visited: HashSet<Url>,
    /// Stands for the keys on the last page.
    last_page: Digest,
    seen: HashSet<NativeId>,
    keyless: i64,
    /// A page to try after all others.
    zeroth: Option<Url>,
    /// The rows to ask about one by one; `None` until all pages are read.
    unsure: Option<Vec<NativeId>>,
    lagging: Vec<NativeId>,
}

fn later<T>(fault: Fault) -> Result<Option<T>> {
    match fault {
        Fault::Later => Ok(None),
        Fault::Unknown { error, .. } | Fault::Down(error) => Err(error),
    }
}

impl Rest {
    pub fn new(url: &str, api: Api, state: &Path) -> Result<Self> {
        Ok(Self {
            client: Client::new(url, api)?,
            intents: Intents::new(state.with_extension("intents")),
            intended: None,
            is_suspect: true,
            found: Vec::new(),
            began: Instant::now(),
            listings: HashMap::new(),
            vanished: HashMap::new(),
            shown: HashSet::new(),
            samples: HashMap::new(),
        })
    }

    /// The URL of a table, or of one of its rows. The query in `path` is for the listing alone.
    fn url(&self, table: &Table, id: Option<&NativeId>) -> Option<Url> {
        let (mut url, (path, _)) =
            (self.client.base.clone(), table.name.split_once('?').unwrap_or((&table.name, "")));
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
        if let Some(id) = id {
            let parts = id
                .parts(table.key_len)
                .filter(|parts| parts.iter().all(|part| !["", ".", ".."].contains(&part.as_str())))?;
            url.path_segments_mut()
                .ok()?
                .pop_if_empty()
                .extend(parts)
                .extend(path.ends_with('/').then_some(""));
        }
        Some(url)
    }

    /// A row and its reply, or `None` if the API says that it is gone.
    fn get(&mut self, table: &Table, id: &NativeId) -> Result<Option<Reply>, Fault> {
        let Some(url) = self.url(table, Some(id)) else { return Ok(None) };
        match self.client.send(Method::GET, &url, None, None)?.unwrapped(table.map.endpoint.item.as_deref()) {
            reply if reply.is_gone() => Ok(None),
            reply
                if reply.status.is_success()
                    && table.id_of(&document::key(table, &reply.json)).as_ref() == Some(id) =>
            {
                Ok(Some(reply))
            }
            reply => Err(Error::Unavailable(format!(
                "GET {}/KEY answers {} without the row, whose key is {}; check `path`, `key` and `item`",
                table.name,
                reply.status,
                table.key_names().join(", ")
            ))
            .into()),
        }
    }

    /// Puts a row as the API has given it into the copy.
    fn keep(&mut self, table: &Table, id: &NativeId, row: Option<Value>, local: &mut Local) -> Result<()> {
        let old = local.document(table, id)?;
        let Some(row) = row else { return old.map_or(Ok(()), |_| local.put(table, id, None)) };
        let samples = self.samples.entry(table.type_name.clone()).or_default();
        for column in &table.columns {
            if let Some(value) = document::pick(&row, &column.name)
                .filter(|value| !value.is_null() && !samples.contains_key(&column.name))
            {
                samples.insert(column.name.clone(), value.clone());
            }
        }
        if old.is_none() {
            self.claim_create(table, id, &row, local)?;
        }
        local.put(table, id, Some(&document::completed(table, row, old.as_ref())))
    }

    fn read_page(
        &mut self,
        table: &Table,
        url: &Url,
        listing: &mut Listing,
        local: &mut Local,
    ) -> Result<(), Fault> {
        let (reply, endpoint) = (self.client.send(Method::GET, url, None, None)?, &table.map.endpoint);
        let is_zeroth = paging::zeroth(url, endpoint).as_ref() == Some(url);
        // Some APIs end a count of pages so.
        let is_past_end = reply.status == StatusCode::NOT_FOUND
            && (!listing.visited.is_empty() || listing.zeroth.is_some())
            && endpoint.page.as_ref().is_some_and(|page| page.next.is_none());
        if is_past_end || (is_zeroth && reply.status.is_client_error() && !listing.visited.is_empty()) {
            listing.next = None;
            return Ok(());
        }
        let mut ids = Vec::new();
        for item in paging::items(&reply, url, endpoint)? {
            let id = table.id_of(&document::key(table, item));
            let Some(id) = id.filter(|id| self.url(table, Some(id)).is_some()) else {
                listing.keyless += 1;
                continue;
            };
            let old = local.document(table, &id)?;
            self.vanished.entry(table.note_name(&id)).and_modify(|is_listed| *is_listed = true);
            let differs = old.as_ref().is_none_or(|old| {
                document::row(table, &document::completed(table, item.clone(), Some(old)))
                    != document::row(table, old)
            });
            if differs && local.recall::<Timestamp>(&written_fact(table, &id))?.is_some() {
                listing.lagging.push(id.clone());
            } else {
                self.keep(table, &id, Some(item.clone()), local)?;
            }
            ids.push(id);
        }
        let is_news = !ids.is_empty()
            && std::mem::replace(&mut listing.last_page, Digest::of(&ids)) != Digest::of(&ids);
        listing.seen.extend(ids);
        listing.visited.insert(url.clone());
        listing.next = paging::next(&self.client, &reply, url, endpoint, is_news)?
            .filter(|next| !is_zeroth && !listing.visited.contains(next));
        Ok(())
    }

    /// Takes one step, and tells whether the listing is then complete.
    fn advance(&mut self, table: &Table, listing: &mut Listing, local: &mut Local) -> Result<bool, Fault> {
        listing.next = listing.next.take().or_else(|| listing.zeroth.take());
        if let Some(url) = listing.next.clone() {
            return self.read_page(table, &url, listing, local).map(|()| false);
        }
        if listing.unsure.is_none() {
            let mut unsure = std::mem::take(&mut listing.lagging);
            local.each(&table.type_name, |id, _| {
                unsure.extend(Some(id).filter(|id| !listing.seen.contains(id)));
                Ok(())
            })?;
            listing.unsure = Some(unsure);
        }
        let unsure = listing.unsure.get_or_insert_default();
        let Some(id) = unsure.last() else { return Ok(true) };
        let row = self.get(table, id)?.map(|reply| reply.json);
        self.keep(table, id, row, local)?;
        unsure.pop();
        Ok(false)
    }

    /// What would keep a table's rows from being written, as far as reading one of them shows.
    fn probe(&mut self, table: &Table, listing: &Listing) -> Result<Option<String>> {
        let Some(id) = listing.seen.iter().min().filter(|_| table.map.mode.subscribes()) else {
            return Ok(None);
        };
        let row = self.get(table, id).map(Some).or_else(later)?;
        Ok(row.is_some_and(|row| row.is_none()).then(|| unreadable(table)))
    }

    fn is_spent(&self) -> bool {
        self.began.elapsed() > BUDGET
    }
}

fn unreadable(table: &Table) -> String {
    format!(
        "a row is listed, but GET {}/KEY does not find it, and a row is read before it is written",
        table.name
    )
}

/// The name under which the time of the last write to a row is kept, for a while.
fn written_fact(table: &Table, id: &NativeId) -> String {
    format!("written {}", Digest::wide(&table.note_name(id)))
}

impl Source for Rest {
    fn fetch(&mut self, table: &Table, local: &mut Local) -> Result<Option<Fetched>> {
        if self.shown.contains(&table.type_name) {
            return Ok(Some(Fetched::default()));
        }
        let mut listing = self.listings.remove(&table.type_name).unwrap_or_else(|| {
            let mut list = self.url(table, None);
            let query = table
                .name
                .split_once('?')
                .map(|(_, query)| query)
                .into_iter()
                .chain(self.client.base.query());
            let query = Vec::from_iter(query).join("&");
            list.iter_mut()
                .for_each(|list| list.set_query(Some(query.as_str()).filter(|query| !query.is_empty())));
            let zeroth = list.as_ref().and_then(|list| paging::zeroth(list, &table.map.endpoint));
            Listing {
                zeroth,
                next: list.map(|list| paging::first(list, &table.map.endpoint)),
                ..Listing::default()
            }
        });
        let started = Instant::now();
        while started.elapsed() < BUDGET / 4 && self.client.is_ready() {
            if self.advance(table, &mut listing, local).map(Some).or_else(later)? == Some(true) {
                local.remember(&format!("keyless {}", table.type_name), &listing.keyless)?;
                for (name, time) in local.recall_all::<Timestamp>("written ")? {
                    if Timestamp::now().is_due(time, LAG_MILLIS) {
                        local.forget(&format!("written {name}"))?;
                    }
                }
                self.weigh_doubts(table, local)?;
                self.shown.extend(local.is_pretend.then(|| table.type_name.clone()));
                let trouble = if local.is_pretend { self.probe(table, &listing)? } else { None };
                return Ok(Some(Fetched { trouble, ..Fetched::default() }));
            }
        }
        self.listings.insert(table.type_name.clone(), listing);
        Ok(None)
    }

    fn write(&mut self, table: &Table, write: &Write, local: &mut Local) -> Result<Written> {
        self.write_row(table, write, local)
    }

    fn unfinished(&mut self, tables: &[Table], local: &mut Local) -> Result<Vec<Unfinished>> {
        if self.is_suspect && !local.is_pretend {
            self.take_up_intents(tables, local)?;
        }
        Ok(std::mem::take(&mut self.found))
    }

    fn transact(&mut self, step: Transact) -> Result<()> {
        match step {
            Transact::Begin => self.began = Instant::now(),
            Transact::Commit => self.intended.take().map_or(Ok(()), |number| self.intents.trim(number))?,
            Transact::Rollback => {
                self.is_suspect |= self.intended.take().is_some();
                self.found.clear();
            }
            Transact::Try | Transact::Keep | Transact::Undo => {}
        }
        Ok(())
    }

    fn twin(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Self::new(self.client.base.as_str(), self.client.api.clone(), &self.intents.path)?))
    }
}
