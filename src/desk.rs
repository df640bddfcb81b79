//! Has commands run by whoever holds the hub's lock: this process itself, if nobody does.

use crate::failure::{Failure, Result};
use crate::hub::{BATCH, RealWorld};
use crate::project::Project;
use crate::storage::Lock;
use morhub_master_adapter::{Command, Master, Store};
use morhub_schemas::{Timestamp, Value};
use std::time::Duration;

pub const POLL: Duration = Duration::from_millis(5);

/// The pause before the next look for a reply.
pub fn longer(pause: Duration) -> Duration {
    (pause + POLL).min(POLL * 20)
}

pub struct Desk<'a> {
    project: &'a Project,
    pub store: Store,
    own: Option<(Master, Lock)>,
}

/// A master without a broker or adapters, unless another process runs one.
fn take_over(project: &Project) -> Result<Option<(Master, Lock)>> {
    let Some(lock) = (!project.is_running()?).then(|| project.lock()).transpose()?.flatten() else {
        return Ok(None);
    };
    Ok(Some((
        Master::new(project.create_store(&lock)?, project.config.clone(), BATCH, &mut RealWorld)?,
        lock,
    )))
}

/// A command's reply, once it has one.
pub fn reply(store: &Store, command: i64) -> Result<Option<Value>> {
    store.take_reply(command)?.transpose().map_err(Failure::Usage)
}

impl<'a> Desk<'a> {
    pub fn open(project: &'a Project) -> Result<Self> {
        loop {
            let own = take_over(project)?;
            project.check_running_hub()?;
            // Another process may be just making it.
            if let Some(store) = project.find_store()? {
                return Ok(Self { project, store, own });
            }
            std::thread::sleep(POLL);
        }
    }

    /// Runs a command that has a reply.
    pub fn ask(&mut self, command: Command) -> Result<Value> {
        self.ask_while(command, |_| Ok(()))
    }

    /// The same, but it gives up at the first error of `check`.
    pub fn ask_while(
        &mut self,
        command: Command,
        mut check: impl FnMut(&Store) -> Result<()>,
    ) -> Result<Value> {
        let (id, mut pause) = (self.store.submit(&[command], Timestamp::now())?, POLL);
        loop {
            if let Some((master, _)) = &mut self.own {
                master.run_commands(&mut RealWorld)?;
            }
            if let Some(reply) = reply(&self.store, id)? {
                return Ok(reply);
            }
            check(&self.store)?;
            std::thread::sleep(pause);
            pause = longer(pause);
            if self.own.is_none() {
                self.own = take_over(self.project)?;
            }
        }
    }
}
