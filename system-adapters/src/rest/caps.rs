//! A listing may be cut off at the API's page size without a word. All that shows it is a round number of rows.

use super::Rest;
use super::pages::Pages;
use super::sighting::recent_of;
use crate::Result;
use crate::mapping::Table;
use crate::mirror::Local;
use morhub_schemas::NativeId;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

const PAGE_SIZES: [usize; 14] = [10, 15, 20, 25, 30, 50, 100, 200, 250, 500, 1000, 2000, 5000, 10_000];

/// The fewest and the most rows that a table's listings have had.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sizes {
    least: usize,
    most: usize,
}

#[derive(Debug, PartialEq)]
enum Cap {
    None,
    Possible,
    Likely,
}

impl Sizes {
    fn with(self, size: usize) -> Self {
        Self { least: self.least.min(size), most: self.most.max(size) }
    }

    /// For a listing of a round `size`, which these sizes include. Every table that grows passes through round numbers,
    /// and one that shrinks may have rows that are only archived.
    fn cap(self, size: usize, lacks_row: bool) -> Cap {
        match (self.most > size, lacks_row) {
            (true, false) => Cap::None,
            (true, true) => Cap::Possible,
            (false, false) if self.least < size => Cap::Possible,
            (false, _) => Cap::Likely,
        }
    }
}

impl Rest {
    /// Why a listing cannot be taken for whole, once the rows that it lacks have been asked about.
    pub(super) fn suspect_cap(
        &mut self,
        table: &Table,
        pages: &Pages,
        local: &mut Local,
    ) -> Result<Option<String>> {
        let size = pages.seen.len() + pages.keyless;
        let fact = format!("sizes {}", table.type_name);
        let sizes = local.recall(&fact)?.unwrap_or(Sizes { least: size, most: size }).with(size);
        local.remember(&fact, &sizes)?;
        let endpoint = &table.map.endpoint;
        let has_known_end = endpoint.page.is_some()
            || endpoint.is_unpaged
            || pages.has_spoken_of_end(!endpoint.ignores_total);
        if has_known_end || !PAGE_SIZES.contains(&size) {
            return Ok(None);
        }
        let finding = format!(
            "the listing has just {size} rows and no next page, as if it were cut off there; set `page` so that it \
             reaches the rest, or `page = false` if it is whole"
        );
        let cap = sizes.cap(size, self.lacks_row(table, &pages.seen, local)?);
        if cap == Cap::Possible && self.round_sizes.insert(table.type_name.clone(), size) != Some(size) {
            tracing::warn!("{}: {finding}", table.name);
        }
        Ok((cap == Cap::Likely).then_some(finding))
    }

    /// Whether a row is still there that the listing should have had.
    fn lacks_row(&self, table: &Table, listed: &HashSet<NativeId>, local: &mut Local) -> Result<bool> {
        let mut unlisted = Vec::new();
        local.each(&table.type_name, |id, _| {
            unlisted.extend((!listed.contains(&id)).then_some(id));
            Ok(())
        })?;
        for id in unlisted {
            let recent = recent_of(table, &id, local)?;
            if !recent.is_hidden && recent.deleting.is_none() && !self.moment().may_miss(recent.written) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_size_is_suspect_until_the_listing_has_passed_it() {
        for (least, most, expected) in [
            (100, 100, [Cap::Likely, Cap::Likely]),
            (0, 100, [Cap::Possible, Cap::Likely]),
            (100, 101, [Cap::None, Cap::Possible]),
        ] {
            assert_eq!([false, true].map(|lacks_row| Sizes { least, most }.cap(100, lacks_row)), expected);
        }
    }
}
