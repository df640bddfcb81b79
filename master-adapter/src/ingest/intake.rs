//! The master's open transaction. Every change of a record goes the same way: [`Intake::draft`] reads the record,
//! [`revision::decide`] works out the change and all that follows from it, and [`Intake::save`] writes that.

use crate::Result;
use crate::command::Command;
use crate::ingest::tree;
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::derived::Derived;
use crate::rules::record::{Entry, Record};
use crate::rules::revision::{self, Audience, Delivery, Revision, Sender};
use crate::rules::tree::TreeChange;
use crate::rules::violations::Move;
use crate::rules::{conflict, edit};
use crate::store::{Count, Notice, Store, Subject};
use morhub_schemas::config::Config;
use morhub_schemas::wire::AdapterCommand;
use morhub_schemas::{Offset, Position, RecordId, Request, RequestResult, Timestamp, Value, World};
use std::collections::BTreeSet;

pub struct Intake<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub world: &'a mut dyn World,
    /// The end of the log, with what this transaction has appended.
    head: Offset,
    /// The stamp of each entry that it appends. One is enough, since a restore or a copy has all of a transaction or none.
    stamp: u64,
    /// Some type has an `owner`.
    has_trees: bool,
    erasures: usize,
    /// See [`OnCycle::Defer`](crate::rules::violations::OnCycle::Defer).
    deferred: Vec<Move>,
}

/// A record that is being changed.
pub struct Draft {
    pub record: Record,
    /// What the store has beside the record, so that only the differences are written.
    stored: Derived,
}

/// What is left for the caller of a write.
struct Written {
    result: Option<RequestResult>,
    tree_change: Option<TreeChange>,
}

impl<'a> Intake<'a> {
    pub fn new(store: &'a Store, config: &'a Config, world: &'a mut dyn World) -> Result<Self> {
        let has_trees = config.types.values().any(|declared| declared.owner().is_some());
        Ok(Self {
            store,
            config,
            stamp: store.log().new_stamp(world),
            world,
            head: store.log().head()?.number,
            has_trees,
            erasures: 0,
            deferred: Vec::new(),
        })
    }

    pub fn rules(&self, type_name: &str) -> Rules<'a> {
        Rules::of(self.config, type_name)
    }

    /// Leaves a command for a system's adapter, which gets it with its next feed.
    pub fn tell(&mut self, system: String, adapter_command: AdapterCommand) -> Result<()> {
        self.store.commands().enqueue(&Command::Tell(system, adapter_command), self.world.now())?;
        Ok(())
    }

    /// See [`edit::claim`].
    pub fn claim(&mut self, system: &str, request: &Request, property: &str, value: Value) -> Claim {
        edit::claim(self.rules(&request.type_name), system, request, property, value, self.world.now())
    }

    /// Notes that a record's values are being removed. The store's files and morhub's own copies still have them.
    pub fn note_erasure(&mut self) -> Result<()> {
        self.erasures += 1;
        self.store.erasures().owe_scrub()
    }

    /// How many records this transaction has erased so far.
    pub fn erasures(&self) -> usize {
        self.erasures
    }

    pub fn defer(&mut self, deferred: Move) {
        self.deferred.push(deferred);
    }

    pub fn take_deferred(&mut self) -> Vec<Move> {
        std::mem::take(&mut self.deferred)
    }

    pub fn draft(&self, id: RecordId) -> Result<Draft> {
        Ok(self.draft_of(self.store.records().get(id)?))
    }

    /// `record` must be as it is stored, or new.
    pub fn draft_of(&self, record: Record) -> Draft {
        Draft { stored: Derived::of(&record, self.rules(&record.type_name)), record }
    }

    /// Like [`Self::draft_of`], where the rules have changed, and what was derived from the record has been cleared.
    pub fn redraft(&self, record: Record) -> Result<Draft> {
        let id = record.id;
        self.put(Draft { record, stored: Derived::default() })?;
        self.draft(id)
    }

    /// Takes a system's claims, and puts the record into that system's feed even if there are none.
    pub fn revise(&mut self, system: &str, draft: Draft, claims: Claims) -> Result<()> {
        self.save(Some(Sender::awaiting_record(system)), draft, |record, rules, offset, now| {
            conflict::take_edits(record, rules, claims, offset, now)
        })?;
        Ok(())
    }

    /// Takes claims that the hub itself has made or moved.
    pub fn amend(&mut self, draft: Draft, claims: Claims) -> Result<()> {
        match self.amend_one(draft, claims)? {
            Some(change) => tree::follow(self, change),
            None => Ok(()),
        }
    }

    /// Like [`Self::amend`], but leaves it to the caller to bring the record's tree in line.
    pub fn amend_one(&mut self, draft: Draft, claims: Claims) -> Result<Option<TreeChange>> {
        let written =
            self.write(None, draft, |record, rules, offset, now| record.revise(rules, claims, offset, now))?;
        Ok(written.tree_change)
    }

    /// Makes a change, and stores all that follows from it. Returns the Result if the sender awaits that here.
    pub fn save(
        &mut self,
        sender: Option<Sender>,
        draft: Draft,
        change: impl FnOnce(&mut Record, Rules, Offset, Timestamp) -> Entry,
    ) -> Result<Option<RequestResult>> {
        let Written { result, tree_change } = self.write(sender, draft, change)?;
        if let Some(change) = tree_change {
            tree::follow(self, change)?;
        }
        Ok(result)
    }

    fn write(
        &mut self,
        sender: Option<Sender>,
        mut draft: Draft,
        change: impl FnOnce(&mut Record, Rules, Offset, Timestamp) -> Entry,
    ) -> Result<Written> {
        let record = &mut draft.record;
        let rules = self.rules(&record.type_name);
        let offset = Offset(self.head.0 + 1);
        let time = self.world.now();
        let system = sender.as_ref().map(|sender| sender.system);
        let Revision { entry, audience, delivery, added_records, conflicts, tree_change } =
            revision::decide(record, rules, sender, |record| change(record, rules, offset, time));
        tracing::debug!(
            record = %record.id,
            version = record.version.number,
            won = ?Vec::from_iter(entry.won.keys()),
            lost = ?Vec::from_iter(entry.lost.keys()),
            "resolved"
        );

        let counts = self.store.counts();
        counts.add(Count::Records, &record.type_name, added_records);
        if let Some(system) = system {
            counts.add(Count::Claims, system, (entry.won.len() + entry.lost.len()) as i64);
            counts.add(Count::Conflicts, system, conflicts);
        }
        let (direct, in_feed) = match delivery {
            Delivery::Direct(result) => (Some(result), None),
            Delivery::InFeed(system, result) => (None, Some((system, result))),
            Delivery::None => (None, None),
        };
        // A request may have changed what the log does not show, such as a link or a tally.
        let must_store = system.is_some() || audience.is_some();
        if let Some(audience) = audience {
            let position = Position { number: offset, stamp: self.stamp };
            let type_name = record.type_name.clone();
            let notice = Notice { position, time, record: record.id, type_name, audience, result: in_feed };
            self.store.log().append(&notice, &entry)?;
            self.head = offset;
        }
        if must_store {
            self.put(draft)?;
        }
        Ok(Written { result: direct, tree_change: if self.has_trees { tree_change } else { None } })
    }

    /// Puts a record into every feed as it is.
    pub fn announce(&mut self, record: RecordId, type_name: String) -> Result<()> {
        self.head = Offset(self.head.0 + 1);
        let position = Position { number: self.head, stamp: self.stamp };
        let time = self.world.now();
        let notice = Notice { position, time, record, type_name, audience: Audience::All, result: None };
        self.store.log().append(&notice, &Entry::default())
    }

    /// Stores a record and what is derived from it, without an entry in the log.
    pub fn put(&self, Draft { record, stored }: Draft) -> Result<()> {
        let derived = Derived::of(&record, self.rules(&record.type_name));
        self.store.lookups().reindex(&record, &stored.lookup_keys, &derived.lookup_keys)?;
        if derived.alarm != stored.alarm {
            self.store.alarms().set(record.id, derived.alarm)?;
        }
        for system in BTreeSet::from_iter(stored.problems.keys().chain(derived.problems.keys())) {
            if stored.problems.get(system) != derived.problems.get(system) {
                let problems = derived.problems.get(system).map_or(&[][..], Vec::as_slice);
                self.store.problems().set(system, &record.type_name, Subject::State(record.id), problems)?;
            }
        }
        self.store.records().put(record)
    }
}
