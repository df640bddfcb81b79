//! What a database can tell of its adapter while that is not at work. Nothing here changes it.

use crate::Result;
use crate::connector::{Connector, StateTable, Which};
use crate::mapping::native_id;
use crate::state::{ERASED, State, next_erasures, outbox};
use morhub_schemas::wire::Erasure;
use morhub_schemas::{HubId, NativeId, Offset, Position, Request};
use std::collections::BTreeSet;

/// How many entries of the change log, marks and change batches are looked at.
const LIMIT: usize = 1000;

impl dyn Connector {
    /// The erasures that the database's adapter has heard of from this hub. It only reads.
    pub fn erasures(&mut self, hub: HubId) -> Result<Vec<Erasure>> {
        let mut all = Vec::new();
        if State::find(self)?.is_none_or(|state| state.hub != Some(hub)) {
            return Ok(all);
        }
        let mut after = ERASED.to_owned();
        loop {
            let erasures = next_erasures(self, &mut after, 1000)?;
            if erasures.is_empty() {
                return Ok(all);
            }
            all.extend(erasures);
        }
    }

    /// The hub that has synced it, and how far it had read that hub's log.
    pub fn last_read(&mut self) -> Result<Option<(HubId, Position<Offset>)>> {
        Ok(State::find(self)?.and_then(|state| Some((state.hub?, state.soft.since))))
    }

    /// The first rows, by type, whose changes the master is not known to have.
    pub fn unsent(&mut self) -> Result<BTreeSet<(String, NativeId)>> {
        let Some(state) = State::find(self)? else { return Ok(BTreeSet::new()) };
        // The log can only be read by taking from it.
        self.begin()?;
        let changes: Result<_> =
            self.change_log().map_or(Ok(Vec::new()), |log| Ok(log.take_changes(LIMIT)?.list));
        self.roll_back()?;
        let mut rows = BTreeSet::new();
        for change in changes? {
            let id = change.new.or(change.old).and_then(|key| native_id(&key));
            rows.extend(id.map(|id| (change.type_name, id)));
        }
        for mark in self.read_entries(StateTable::Marks, Which::AfterName("", LIMIT))? {
            let row = mark.name.split_once('/');
            rows.extend(row.map(|(type_name, id)| (type_name.to_owned(), NativeId(id.to_owned()))));
        }
        for change_batch in outbox::change_batches(self, state.acked.number, LIMIT)? {
            for request in serde_json::from_str::<Vec<Request>>(change_batch.requests.get())? {
                if request.deleted || !request.changes.is_empty() || !request.tallies.is_empty() {
                    rows.extend(request.native_id.map(|id| (request.type_name, id)));
                }
            }
        }
        Ok(rows)
    }
}
