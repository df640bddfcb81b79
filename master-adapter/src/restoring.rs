//! Puts a backup in the store's place, and keeps what people have decided since: a backup must not bring back an
//! erased person, nor part what was merged, nor start what was paused.

use crate::Result;
use crate::intake::Intake;
use crate::merging::Split;
use crate::store::{Stage, Store};
use morhub_schemas::config::Config;
use morhub_schemas::wire::Erasure;
use morhub_schemas::{RecordId, World};

/// The merges and unmerges that a store has and its backup has not.
#[derive(Default)]
struct Regroupings {
    /// Each part, with the record that it was merged into.
    merged: Vec<(RecordId, RecordId)>,
    split: Vec<RecordId>,
}

impl Regroupings {
    fn since(backup: &Store, store: &Store) -> Result<Self> {
        let mut found = Self::default();
        // The backup is the newer of the two.
        if backup.knows(store.head()?)? {
            return Ok(found);
        }
        for (part, whole) in backup.merges()? {
            if store
                .find_record(part)?
                .is_some_and(|now| now.erased.is_none() && now.merged_into != Some(whole))
            {
                found.split.push(part);
            }
        }
        for (part, whole) in store.merges()? {
            if backup.find_record(part)?.is_some_and(|then| then.merged_into != Some(whole)) {
                found.merged.push((part, whole));
            }
        }
        Ok(found)
    }

    /// Those that the backup's records allow no longer, or not yet, are left out.
    fn repeat(self, intake: &mut Intake) -> Result<()> {
        for part in self.split {
            if intake.store.record(part)?.merged_into.is_some() {
                intake.unmerge(part, Split::Record(part))?.ok();
            }
        }
        for (part, whole) in self.merged {
            intake.merge(whole, part)?.ok();
        }
        Ok(())
    }
}

impl Store {
    /// Replaces all that it holds with `backup`, in one transaction. `erasures` are those that the adapters know of.
    pub fn restore_keeping_decisions(
        &self,
        backup: &Self,
        mut erasures: Vec<Erasure>,
        config: &Config,
        world: &mut dyn World,
    ) -> Result<()> {
        self.write(|| {
            let own = self.erasures()?;
            let erased_links = self.closed_links_of(&own.iter().map(|erasure| erasure.record).collect())?;
            erasures.splice(..0, own);
            let regroupings = Regroupings::since(backup, self)?;
            let last_problem = self.last_problem()?;
            let mut paused = Vec::new();
            for name in config.systems.keys().chain(config.subscribers.keys()) {
                if self.is_paused(name)? {
                    paused.push(name);
                }
            }

            self.restore(backup)?;
            self.skip_problem_ids(last_problem)?;
            self.put_closed_links(&erased_links)?;
            for name in paused {
                if self.stage(name)? == Stage::Active {
                    self.put_stage(name, Stage::Paused)?;
                }
            }
            let mut intake = Intake::new(self, config, world)?;
            regroupings.repeat(&mut intake)?;
            erasures.iter().try_for_each(|erasure| intake.erase_again(erasure))
        })
    }
}
