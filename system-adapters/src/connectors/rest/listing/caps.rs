//! A listing may be cut off at the API's page size without a word. A round number of rows is a reason to look for more,
//! and a row that the listing lacks shows that it is.

use super::pages::Pages;
use super::paging;
use super::rows::unlisted_rows;
use crate::Result;
use crate::connectors::rest::history::recent_of;
use crate::connectors::rest::http::Fault;
use crate::connectors::rest::reads::tombstones::says_deleted;
use crate::connectors::rest::resource::{Resource, Shown, id_in};
use morhub_schemas::NativeId;
use std::collections::HashSet;
use std::time::{Duration, Instant};

const PAGE_SIZES: [usize; 14] = [10, 15, 20, 25, 30, 50, 100, 200, 250, 500, 1000, 2000, 5000, 10_000];

/// While a listing keeps its round size, a search that has found nothing is repeated after this long.
const SEARCH_PAUSE: Duration = Duration::from_secs(60);

/// A request that may show a row beyond the end of a listing.
#[derive(Debug, PartialEq)]
enum Guess {
    /// The listing with this parameter.
    Page(&'static str, usize),
    Row(NativeId),
}

/// How far the search for rows beyond one listing has come.
#[derive(Default)]
pub struct Search {
    guesses: Option<Vec<Guess>>,
    /// A row that was found beyond the listing before this one.
    found: Option<NativeId>,
}

/// The last search of a table that has found nothing.
pub struct Searched {
    size: usize,
    ended: Instant,
}

pub enum Cap {
    /// Nothing shows that the listing is cut off.
    None,
    /// There is more to ask.
    Open,
    /// A row has been found, which may just be newer than the listing. The next listing tells, with this search.
    Recount(Search),
    /// The listing is cut off, as this message says.
    Found(String),
}

/// The usual ways to ask for a second page, and the keys just outside the listed ones if those are numbers.
fn guesses(listed: &HashSet<NativeId>, size: usize) -> Vec<Guess> {
    let mut guesses = vec![Guess::Page("page", 2), Guess::Page("offset", size)];
    let numbers: Option<Vec<u64>> = listed.iter().map(|id| id.0.parse().ok()).collect();
    let numbers = numbers.unwrap_or_default();
    let below = numbers.iter().min().and_then(|least| least.checked_sub(1)).filter(|key| *key > 0);
    let above = numbers.iter().max().and_then(|most| most.checked_add(1));
    guesses.extend(below.into_iter().chain(above).map(|key| Guess::Row(NativeId(key.to_string()))));
    guesses
}

fn finding(size: usize, evidence: &str) -> String {
    format!(
        "the listing has just {size} rows and no next page, {evidence}; set `page` so that it reaches the rest, \
         or `page = false` if it is whole"
    )
}

impl Search {
    /// Goes on looking for rows beyond a listing whose unlisted rows have been asked about. Makes at most one request.
    pub fn advance(
        &mut self,
        resource: &mut Resource,
        pages: &Pages,
        searched: &mut Option<Searched>,
    ) -> Result<Cap, Fault> {
        let table = resource.table;
        let size = pages.seen.len() + pages.keyless;
        let fact = format!("longest {}", table.type_name);
        let longest: usize = resource.local.recall(&fact)?.unwrap_or(0);
        if size > longest {
            resource.local.remember(&fact, &size)?;
        }
        let endpoint = &table.map.endpoint;
        let has_known_end = endpoint.page.is_some() || endpoint.is_unpaged || pages.has_spoken_of_end();
        if has_known_end || !PAGE_SIZES.contains(&size) {
            return Ok(Cap::None);
        }
        if self.guesses.is_none() {
            let mut proof = self.found.take().filter(|id| !pages.seen.contains(id));
            let lacking = lacking_row(resource, &pages.seen)?;
            // A listing that has been longer may lack rows that are only archived.
            let has_been_longer = longest > size;
            if proof.is_none() && !has_been_longer {
                proof.clone_from(&lacking);
            }
            if let Some(id) = proof {
                return Ok(Cap::Found(finding(size, &format!("but lacks row {id}"))));
            }
            let is_just_searched = searched
                .as_ref()
                .is_some_and(|last| last.size == size && last.ended.elapsed() < SEARCH_PAUSE);
            if (has_been_longer && lacking.is_none()) || is_just_searched {
                return Ok(Cap::None);
            }
        }
        let left = self.guesses.get_or_insert_with(|| guesses(&pages.seen, size));
        let Some(guess) = left.last() else {
            let last = searched.replace(Searched { size, ended: Instant::now() });
            if last.is_none_or(|last| last.size != size) {
                let finding = finding(size, "as if it were cut off, though no other row was found");
                tracing::warn!("{}: {finding}", table.name);
            }
            return Ok(Cap::None);
        };
        let found = try_guess(resource, guess, &pages.seen)?;
        left.pop();
        Ok(if found.is_some() { Cap::Recount(Search { guesses: None, found }) } else { Cap::Open })
    }
}

/// The unlisted row that a guess shows, if any. An API may well refuse a guess.
fn try_guess(
    resource: &mut Resource,
    guess: &Guess,
    listed: &HashSet<NativeId>,
) -> Result<Option<NativeId>, Fault> {
    let table = resource.table;
    match guess {
        Guess::Row(id) if resource.copy_of(id)?.is_some() => Ok(None),
        Guess::Row(id) => match resource.get(id)? {
            Shown::Row(reply) if !says_deleted(table, &reply.json) => Ok(Some(id.clone())),
            _ => Ok(None),
        },
        Guess::Page(name, number) => {
            let url = paging::with_param(&resource.listing_url(), name, &number.to_string());
            let reply = match resource.client.get(&url) {
                Err(Fault::Failed(_)) => return Ok(None),
                reply => reply?,
            };
            let items = paging::items(&reply, &url, &table.map.endpoint).unwrap_or_default();
            Ok(items.iter().filter_map(|item| id_in(table, item)).find(|id| !listed.contains(id)))
        }
    }
}

/// A row of the copy that is still there, and that the listing should have had.
fn lacking_row(resource: &mut Resource, listed: &HashSet<NativeId>) -> Result<Option<NativeId>> {
    for id in unlisted_rows(resource, listed)? {
        let recent = recent_of(resource.table, &id, resource.local)?;
        if !recent.is_hidden() && recent.deleting.is_none() && !resource.moment().may_miss(recent.written) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbered_rows_have_neighbours_to_ask_for() {
        let id = |key: &str| NativeId(key.to_owned());
        for (keys, expected) in [(["1", "7"], &["8"][..]), (["10", "9"], &["8", "11"]), (["1", "b"], &[])] {
            let guesses = guesses(&HashSet::from(keys.map(id)), 2);
            assert_eq!(guesses[..2], [Guess::Page("page", 2), Guess::Page("offset", 2)]);
            assert_eq!(guesses[2..], Vec::from_iter(expected.iter().map(|key| Guess::Row(id(key)))));
        }
    }
}
